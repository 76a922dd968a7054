//! The `raw` format: each line or message is the value of the table's one column. Numbers are in binary.

use std::sync::Arc;

use arrow_array::Array;
use freshet_data::column::{self, View};
use freshet_data::{ChangeBatch, ColumnBuilder, Error, Field, Layout, Result, TypeKind};
use freshet_plan::TableColumn;

use super::lines::after_line;
use super::records::Sifted;
use super::render::Render;
use super::{
    BadInput, Cutter, DecodedLines, DecodedMessages, Decoder, Encoded, Faults, Format, FormatSpec, Lines,
    MessageDecoder, MessageEncoder, Messages, Records, excerpt,
};
use crate::options::{Options, defaulted};
use crate::registry::Setting;

pub const SPEC: FormatSpec = FormatSpec {
    name: "raw",
    carrier: None,
    options: &[&[
        defaulted("charset", "UTF-8", "The encoding of text: `UTF-8` or `ISO-8859-1`.").one_of(&[
            "UTF-8",
            "UTF8",
            "ISO-8859-1",
        ]),
        defaulted("endianness", "big-endian", "The byte order of numbers: `big-endian` or `little-endian`.")
            .one_of(&["big-endian", "little-endian"]),
    ]],
    configure,
};

#[derive(Clone)]
struct Raw {
    field: Field,
    /// The bytes in a number or a boolean.
    width: Option<usize>,
    latin1: bool,
    big_endian: bool,
    /// Whether the column is read, and not only counted.
    wanted: bool,
}

fn configure(fields: &[Field], options: &Options<'_>) -> Result<Arc<dyn Format>> {
    let [field] = fields else {
        return Err(Error::invalid(format!(
            "the \"format\" 'raw' needs exactly one physical column, not {}",
            fields.len()
        )));
    };
    let width = match &field.ty.kind {
        kind if kind.is_text() || kind.is_binary() => None,
        TypeKind::Boolean | TypeKind::TinyInt => Some(1),
        TypeKind::SmallInt => Some(2),
        TypeKind::Int | TypeKind::Float => Some(4),
        TypeKind::BigInt | TypeKind::Double => Some(8),
        kind => return Err(Error::invalid(format!("the \"format\" 'raw' cannot hold {kind}"))),
    };
    Ok(Arc::new(Raw {
        field: field.clone(),
        width,
        latin1: options.choice("charset", &[("UTF-8", false), ("UTF8", false), ("ISO-8859-1", true)])?,
        big_endian: options.choice("endianness", &[("big-endian", true), ("little-endian", false)])?,
        wanted: true,
    }))
}

impl Raw {
    /// Returns `None` if the line is not such a value.
    fn push(&self, line: &[u8], out: &mut ColumnBuilder) -> Option<()> {
        let Some(width) = self.width else {
            match out.layout() {
                Layout::Text if self.latin1 => out.push_with(|text| {
                    line.iter().for_each(|&byte| text.extend(char::from(byte).encode_utf8(&mut [0; 2]).bytes()));
                }),
                Layout::Text => out.push_bytes(str::from_utf8(line).ok()?.as_bytes()),
                _ => out.push_bytes(line),
            }
            return Some(());
        };
        let mut bytes = [0; 8];
        bytes[..width].copy_from_slice(Some(line).filter(|line| line.len() == width)?);
        if !self.big_endian {
            bytes[..width].reverse();
        }
        let value = i64::from_be_bytes(bytes) >> (64 - 8 * width);
        match self.field.ty.kind {
            TypeKind::Boolean => out.push_bool(value != 0),
            TypeKind::Float => out.push_float(f32::from_bits(value as u32).into()),
            TypeKind::Double => out.push_float(f64::from_bits(value as u64)),
            _ => out.push_int(value),
        }
        Some(())
    }

    fn write_number(&self, bits: u64, out: &mut Vec<u8>) {
        let bytes = &bits.to_le_bytes()[..self.width.unwrap_or_default()];
        if self.big_endian { out.extend(bytes.iter().rev()) } else { out.extend(bytes) }
    }

    /// `end` is called after each row.
    fn write(&self, batch: &ChangeBatch, out: &mut Vec<u8>, mut end: impl FnMut(&mut Vec<u8>)) -> Result<()> {
        let column = batch.column(0);
        let write: Render<'_> = match column::view(column) {
            View::Text(values) if self.latin1 => {
                if let Some(text) = values.iter().flatten().find(|text| text.chars().any(|c| u8::try_from(c).is_err()))
                {
                    return Err(Error::failed(format!("cannot write {} in ISO-8859-1", excerpt(text.as_bytes()))));
                }
                Box::new(|row, out| out.extend(values.value(row).chars().map(|c| c as u8)))
            }
            View::Text(values) => Box::new(|row, out| out.extend_from_slice(values.value(row).as_bytes())),
            View::Bytes(values) => Box::new(|row, out| out.extend_from_slice(values.value(row))),
            View::Bool(values) => Box::new(|row, out| out.push(values.value(row).into())),
            View::Float(values) if self.width == Some(4) => {
                Box::new(|row, out| self.write_number((values.value(row) as f32).to_bits().into(), out))
            }
            View::Float(values) => Box::new(|row, out| self.write_number(values.value(row).to_bits(), out)),
            _ => {
                let values = column::ints(column);
                Box::new(|row, out| self.write_number(values.value(row) as u64, out))
            }
        };
        for row in 0..batch.len() {
            if column.is_valid(row) {
                write(row, out);
            }
            end(out);
        }
        Ok(())
    }

    /// Reads the record that lies at `start` in the input.
    fn read(&self, value: &[u8], start: usize, out: &mut ColumnBuilder, records: &mut Records) {
        if self.push(value, out).is_some() {
            return records.add(start..start + value.len(), out.len());
        }
        let error = Error::failed(format!("cannot read {} as {}", excerpt(value), self.field.ty.kind));
        let hint = match self.width {
            Some(width) => format!("the raw format holds it in binary, in {width} bytes; for digits use csv"),
            None => "the text is not UTF-8; set 'raw.charset', or read it as BYTES".to_owned(),
        };
        records.add_broken(start..start + value.len(), BadInput { offset: start, error: error.with_hint(hint) });
    }

    fn finish(&self, mut out: ColumnBuilder, records: Records) -> Result<Sifted> {
        let rows = out.len();
        let batch = ChangeBatch::inserts(if self.wanted { vec![out.finish()?] } else { Vec::new() }, rows);
        records.sift(batch, [].iter(), Faults::default(), false)
    }
}

impl Format for Raw {
    fn lines(&self) -> Option<&dyn Lines> {
        Some(self)
    }

    fn messages(&self) -> Option<&dyn Messages> {
        Some(self)
    }
}

impl Lines for Raw {
    fn decoder(&self, columns: &[TableColumn], _setting: &Setting) -> Result<Box<dyn Decoder>> {
        Ok(Box::new(Self { wanted: !columns.is_empty(), ..self.clone() }))
    }

    fn encode(&self, batch: &ChangeBatch, out: &mut Vec<u8>) -> Result<()> {
        self.write(batch, out, |out| out.push(b'\n'))
    }

    fn cutter(&self) -> Option<Cutter> {
        self.width.is_none().then_some(after_line)
    }
}

impl Messages for Raw {
    fn decoder(&self, columns: &[TableColumn], _setting: &Setting) -> Result<Box<dyn MessageDecoder>> {
        Ok(Box::new(Self { wanted: !columns.is_empty(), ..self.clone() }))
    }

    fn encoder(&self, _subject: Option<&str>, _setting: &Setting) -> Result<Box<dyn MessageEncoder>> {
        Ok(Box::new(self.clone()))
    }

    fn missing_is_null(&self) -> bool {
        true
    }
}

impl MessageEncoder for Raw {
    fn encode(&mut self, batch: &ChangeBatch, out: &mut Encoded) -> Result<()> {
        let first = out.ends.len();
        out.missing.extend((0..batch.len()).filter(|&row| batch.column(0).is_null(row)).map(|row| first + row));
        self.write(batch, &mut out.bytes, |bytes| out.ends.push(bytes.len()))
    }
}

impl Decoder for Raw {
    fn decode(&mut self, input: &[u8], _last: bool, max_rows: usize) -> Result<DecodedLines> {
        let (mut out, mut records) = (ColumnBuilder::new(&self.field.ty.layout(), 0), Records::default());
        let mut start = 0;
        while out.len() < max_rows {
            // A number's own bytes may look like a line break.
            let from = start + self.width.unwrap_or_default();
            let Some(length) = input.get(from..).and_then(|rest| memchr::memchr(b'\n', rest)) else { break };
            let line = &input[start..from + length];
            self.read(line.strip_suffix(b"\r").filter(|_| length > 0).unwrap_or(line), start, &mut out, &mut records);
            start = from + length + 1;
        }
        Ok(self.finish(out, records)?.lines(start))
    }
}

impl MessageDecoder for Raw {
    fn decode(&mut self, messages: &[&[u8]]) -> Result<DecodedMessages> {
        let (mut out, mut records) = (ColumnBuilder::new(&self.field.ty.layout(), messages.len()), Records::default());
        messages.iter().for_each(|message| self.read(message, 0, &mut out, &mut records));
        Ok(self.finish(out, records)?.messages())
    }
}
