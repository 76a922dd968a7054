//! The `csv` format.

mod decode;
mod encode;
mod explain;
mod frame;
mod tokenize;

use std::sync::Arc;

use freshet_data::{ChangeBatch, Error, Field, Result, TypeKind};
use freshet_plan::TableColumn;

use self::frame::Frame;
pub(super) use self::frame::loosely;
use super::lines::after_line;
use super::notation::{self, Notation};
use super::{Cutter, Decoder, Encoded, Format, FormatSpec, Lines, MessageDecoder, MessageEncoder, Messages};
use crate::options::{Options, Use, defaulted, optional};
use crate::registry::Setting;

pub const SPEC: FormatSpec = FormatSpec {
    name: "csv",
    carrier: None,
    options: &[
        &[
            defaulted("field-delimiter", ",", "The character between cells. `\\t` and `\\u0001` are understood."),
            defaulted("quote-character", "\"", "The character that encloses a cell."),
            defaulted("disable-quote-character", "false", "Never treat a character as a quote."),
            optional("escape-character", "The character that makes the next one plain."),
            optional("null-literal", "The text that stands for NULL."),
            defaulted("array-element-delimiter", ";", "The text between the members of an `ARRAY` or a `ROW`."),
            defaulted("allow-comments", "false", "Skip lines that start with `#`.").only(Use::Source),
            defaulted("ignore-parse-errors", "false", "Read a bad or missing value as NULL, and skip a broken row.")
                .only(Use::Source),
            optional("trim-spaces", "Drop the spaces around unquoted cells. By default, if a header has them too.")
                .one_of(&["true", "false"])
                .only(Use::Source),
            defaulted("empty-string-as-null", "false", "Read an empty cell as NULL in text columns too.")
                .only(Use::Source),
            defaulted("allow-trailing-comma", "true", "Allow a delimiter after a row's last cell.").only(Use::Source),
            defaulted("ignore-trailing-unmappable", "false", "Drop the cells past the table's last column.")
                .only(Use::Source),
            defaulted(
                "fail-on-missing-columns",
                "false",
                "With `ignore-parse-errors`, skip a short row instead of padding it.",
            )
            .only(Use::Source),
            defaulted("write-bigdecimal-in-scientific-notation", "true", "Write the decimal 100.00 as `1E+2`.")
                .only(Use::Sink),
            defaulted(FIRST_LINES, "0", "So many lines at a file's start hold no rows. A header among them counts.")
                .number()
                .only(Use::Source),
            optional(LAST_LINES, "The same at its end, not counting empty ones.").number().only(Use::Source),
            defaulted("keep-empty-rows", "false", "Read a line of only delimiters as a row below a header too.")
                .only(Use::Source),
            defaulted(notation::DECIMAL, ".", "What is read as the decimal point: `.` or `,`.")
                .one_of(&[".", ","])
                .only(Use::Source),
            optional(notation::THOUSANDS, "What is read between groups of digits: `,`, `.`, `'` or any space.")
                .only(Use::Source),
        ],
        notation::PATTERNS,
    ],
    configure,
};

const FIRST_LINES: &str = "skip-first-lines";
const LAST_LINES: &str = "skip-last-lines";

#[derive(Clone)]
struct Csv {
    fields: Vec<Field>,
    /// One character.
    delimiter: String,
    quote: Option<u8>,
    escape: Option<u8>,
    null: Option<String>,
    element_delimiter: String,
    comments: bool,
    lenient: bool,
    trim: Option<bool>,
    empty_is_null: bool,
    trailing_delimiter: bool,
    extra_cells: bool,
    pad_short_rows: bool,
    plain_decimals: bool,
    first_lines: usize,
    last_lines: Option<usize>,
    keep_empty_rows: bool,
    notation: Arc<Notation>,
    /// A decoder's own copy has that of its file.
    frame: Frame,
}

fn configure(fields: &[Field], options: &Options<'_>) -> Result<Arc<dyn Format>> {
    if let Some(field) = fields.iter().find(|field| !fits(&field.ty.kind)) {
        let message =
            format!("the \"format\" 'csv' cannot hold the column `{}`, of type {}", field.name, field.ty.kind);
        return Err(
            Error::invalid(message).with_hint("it holds scalars, and arrays and rows of them; 'json' holds any type")
        );
    }
    let ascii = |name| {
        options.parsed(name, "one ASCII character", |text| match *text.as_bytes() {
            [byte] if !matches!(byte, b'\n' | b'\r') => Some(byte),
            _ => None,
        })
    };
    let unquoted = options.flag("disable-quote-character")?;
    if unquoted && options.is_set("quote-character") {
        return Err(options.invalid("quote-character", "cannot be set when quotes are disabled"));
    }
    let quote = ascii("quote-character")?.filter(|_| !unquoted);
    // A doubled quote is always understood, so a quote that escapes itself needs nothing more.
    let escape = ascii("escape-character")?.filter(|&escape| Some(escape) != quote);
    let delimiter = options.parsed("field-delimiter", "one character", character)?.unwrap_or_default().to_string();
    if [quote, escape, Some(b'\n'), Some(b'\r')].contains(&delimiter.bytes().next()) {
        return Err(options.invalid("field-delimiter", "must not be the quote, the escape or a line break"));
    }
    let element_delimiter = options
        .parsed("array-element-delimiter", "at least one character", |text| (!text.is_empty()).then_some(text))?;
    let lenient = options.flag("ignore-parse-errors")?;
    let trim = options
        .is_set("trim-spaces")
        .then(|| options.choice("trim-spaces", &[("true", true), ("false", false)]))
        .transpose()?;
    let lines = |name| options.number(name, "a number of lines up to 10000", |lines: &usize| *lines <= 10_000);
    Ok(Arc::new(Csv {
        fields: fields.to_vec(),
        delimiter,
        quote,
        escape,
        null: options.text("null-literal").map(str::to_owned),
        element_delimiter: element_delimiter.unwrap_or_default().to_owned(),
        comments: options.flag("allow-comments")?,
        lenient,
        trim,
        empty_is_null: options.flag("empty-string-as-null")?,
        trailing_delimiter: options.flag("allow-trailing-comma")?,
        extra_cells: options.flag("ignore-trailing-unmappable")?,
        pad_short_rows: !options.flag("fail-on-missing-columns")? && lenient,
        plain_decimals: !options.flag("write-bigdecimal-in-scientific-notation")?,
        first_lines: lines(FIRST_LINES)?.unwrap_or_default(),
        last_lines: lines(LAST_LINES)?,
        keep_empty_rows: options.flag("keep-empty-rows")?,
        notation: Notation::with_numbers(options)?.into(),
        frame: Frame::plain(fields.len(), trim == Some(true)),
    }))
}

fn fits(kind: &TypeKind) -> bool {
    match kind {
        TypeKind::Array(element) => !element.kind.is_nested(),
        TypeKind::Row(fields) => fields.iter().all(|field| !field.ty.kind.is_nested()),
        _ => !kind.is_nested(),
    }
}

/// A character, perhaps escaped as in Java.
fn character(text: &str) -> Option<char> {
    let code = |digits, radix| char::from_u32(u32::from_str_radix(digits, radix).ok()?);
    match text.strip_prefix('\\') {
        None | Some("") => text.parse().ok(),
        Some("t") => Some('\t'),
        Some("b") => Some('\u{8}'),
        Some("f") => Some('\u{c}'),
        Some("\\") => Some('\\'),
        Some(rest) => rest.strip_prefix('u').map_or_else(|| code(rest, 8), |hex| code(hex, 16)),
    }
}

impl Format for Csv {
    fn writable(&self) -> Result<()> {
        match (self.first_lines, self.last_lines) {
            (1.., _) => Err(self.notation.only_for_reading(FIRST_LINES)),
            (_, Some(1..)) => Err(self.notation.only_for_reading(LAST_LINES)),
            _ => self.notation.writable(),
        }
    }

    fn lines(&self) -> Option<&dyn Lines> {
        Some(self)
    }

    fn messages(&self) -> Option<&dyn Messages> {
        Some(self)
    }
}

impl Lines for Csv {
    fn decoder(&self, columns: &[TableColumn], setting: &Setting) -> Result<Box<dyn Decoder>> {
        Ok(Box::new(decode::CsvDecoder::new(self.clone(), columns, &setting.zone)))
    }

    fn encode(&self, batch: &ChangeBatch, out: &mut Vec<u8>) -> Result<()> {
        encode::encode(self, batch, out, |out| out.push(b'\n'))
    }

    fn cutter(&self) -> Option<Cutter> {
        // Whether a line break is quoted can be told only by reading from the start.
        (self.quote.is_none() && self.escape.is_none()).then_some(after_line)
    }
}

impl Messages for Csv {
    fn decoder(&self, columns: &[TableColumn], setting: &Setting) -> Result<Box<dyn MessageDecoder>> {
        Ok(Box::new(decode::CsvDecoder::new(self.clone(), columns, &setting.zone)))
    }

    fn encoder(&self, _subject: Option<&str>, _setting: &Setting) -> Result<Box<dyn MessageEncoder>> {
        self.writable()?;
        Ok(Box::new(self.clone()))
    }
}

impl MessageEncoder for Csv {
    fn encode(&mut self, batch: &ChangeBatch, out: &mut Encoded) -> Result<()> {
        encode::encode(self, batch, &mut out.bytes, |bytes| out.ends.push(bytes.len()))
    }
}
