//! Columns from the text that a database gives for them.
//!
//! A value is read exactly, but for digits past its declared type's precision. One that the type cannot hold makes its
//! row a bad record. MySQL's zero dates are NULL.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::Array;
use arrow_buffer::{NullBuffer, OffsetBuffer};
use freshet_data::column::{self, View};
use freshet_data::{Column, ColumnBuilder, Error, Field, Layout, Result, TypeKind};
use freshet_expr::Zone;

use super::sql::Key;
use super::{Cells, Dialect, Form, Schema, Stored, Use};
use crate::BadRecord;
use crate::format::excerpt;
use crate::format::parse::{Parser, Texts};

/// Which columns of one table are fetched, and what becomes of them.
pub(crate) struct Decoder {
    pub schema: Arc<Schema>,
    /// The table's column for each cell of a row.
    pub cells: Vec<usize>,
    /// The cells that order the rows. There may be none.
    pub key: Vec<usize>,
    pub outputs: Vec<Output>,
    zone: Zone,
}

#[derive(Clone)]
pub(crate) enum Output {
    /// The value of a cell.
    Field(usize, Field),
    Constant(String),
    /// When the change was made.
    Time,
    /// `+I`, `-U`, `+U` or `-D`.
    Kind,
}

/// The first fault of each row that has one.
pub(crate) type Faults = std::collections::BTreeMap<usize, Error>;

impl Decoder {
    pub fn new(schema: Arc<Schema>, fields: &[Field], key: &[usize], zone: &Zone) -> Result<Self> {
        let places = schema.matching(fields, Use::Read)?;
        let mut cells = Vec::new();
        let mut cell = |place: &usize| {
            cells.iter().position(|other| other == place).unwrap_or_else(|| {
                cells.push(*place);
                cells.len() - 1
            })
        };
        let outputs =
            places.iter().zip(fields).map(|(place, field)| Output::Field(cell(place), field.clone())).collect();
        let key = key.iter().map(cell).collect();
        Ok(Self { schema, cells, key, outputs, zone: zone.clone() })
    }

    /// The column of each cell.
    pub fn stored(&self) -> impl Iterator<Item = &Stored> {
        self.cells.iter().map(|&place| &self.schema.columns[place])
    }

    pub fn key_of(&self, cells: &Cells, row: usize) -> Key {
        self.key.iter().map(|&cell| cells.get(row, cell).unwrap_or_default().to_vec()).collect()
    }

    /// Reads one cell of `rows`. A bad value becomes NULL, and a fault of its row.
    pub fn column(
        &self,
        cells: &Cells,
        rows: Range<usize>,
        cell: usize,
        field: &Field,
        faults: &mut Faults,
    ) -> Result<Column> {
        let stored = &self.schema.columns[self.cells[cell]];
        let mut values = Values {
            cells,
            rows: rows.clone(),
            cell,
            trim: stored.form == Form::Padded && matches!(field.ty.kind, TypeKind::Varchar(_)),
            zero_dates: stored.kind.is_timestamp() || stored.kind == TypeKind::Date,
        };
        let column = self.values(&mut values, &field.ty.kind, stored)?;
        for row in values.unread(&column) {
            let value = excerpt(values.get(row).unwrap_or_default());
            let message = format!("column \"{}\": cannot read {value} as {}", field.name, field.ty.kind);
            faults
                .entry(rows.start + row)
                .or_insert_with(|| Error::failed(message).with_hint("declare a type that holds it"));
        }
        Ok(column)
    }

    pub fn bad_record(&self, cells: &Cells, row: usize, error: Error) -> BadRecord {
        let key = self.key_of(cells, row).join(&b", "[..]);
        let known = (!self.key.is_empty()).then_some(key);
        let of_key = known.as_ref().map(|key| format!(", the row with key {}", excerpt(key))).unwrap_or_default();
        let bytes = cells.row(row).map(|value| value.unwrap_or(b"\\N")).collect::<Vec<_>>().join(&b'\t');
        BadRecord { position: format!("{}{of_key}", self.schema.table), key: known, bytes, error, ignored: false }
    }

    fn values(&self, values: &mut Values<'_>, kind: &TypeKind, stored: &Stored) -> Result<Column> {
        let parse = |values: &mut Values<'_>, kind: &TypeKind, zone: Zone| {
            Parser::new(true, zone).column(kind, values).map_err(|bad| bad.error)
        };
        match kind {
            TypeKind::Array(element) => self.lists(values, &element.kind, element.nullable, stored),
            TypeKind::Boolean => values.build(&Layout::Bool, |text, out| out.push_bool(!matches!(text, b"0" | b"f"))),
            _ if kind.is_binary() && self.schema.dialect == Dialect::Mysql => {
                values.build(&Layout::Bytes, |bytes, out| out.push_bytes(bytes))
            }
            _ if kind.is_binary() => values.build(&Layout::Bytes, |text, out| {
                let digit = |digit: u8| (digit & 15) + 9 * (digit >> 6);
                let pairs = text.as_chunks::<2>().0.iter().skip(1);
                out.push_with(|bytes| bytes.extend(pairs.map(|&[high, low]| digit(high) << 4 | digit(low))));
            }),
            TypeKind::Timestamp(_) if stored.is_instant() => {
                Ok(to_wall(&parse(values, kind, Zone::utc())?, self.zone.clone()))
            }
            _ => parse(values, kind, if stored.is_instant() { Zone::utc() } else { self.zone.clone() }),
        }
    }

    fn lists(&self, values: &Values<'_>, element: &TypeKind, nullable: bool, stored: &Stored) -> Result<Column> {
        let (mut elements, mut ends, mut valid) = (Cells::new(1), vec![0], Vec::new());
        for row in 0..values.len() {
            valid.push(values.get(row).is_some_and(|text| match stored.form {
                Form::Set => {
                    text.split(|byte| *byte == b',')
                        .filter(|_| !text.is_empty())
                        .for_each(|one| elements.push(Some(one)));
                    true
                }
                _ => split_array(text, &mut elements).is_some(),
            }));
            ends.push(elements.len() as i32);
        }
        let trim = stored.form == Form::Padded && matches!(element, TypeKind::Varchar(_));
        let mut elements = Values { cells: &elements, rows: 0..elements.len(), cell: 0, trim, zero_dates: false };
        let column = self.values(&mut elements, element, stored)?;
        for index in
            (0..column.len()).filter(|&index| column.is_null(index) && (!nullable || elements.get(index).is_some()))
        {
            valid[ends.partition_point(|&end| end as usize <= index) - 1] = false;
        }
        Ok(column::from_lists(OffsetBuffer::new(ends.into()), column, Some(NullBuffer::from(valid))))
    }
}

/// One cell of some rows.
struct Values<'a> {
    cells: &'a Cells,
    rows: Range<usize>,
    cell: usize,
    trim: bool,
    zero_dates: bool,
}

impl Values<'_> {
    #[inline]
    fn get(&self, row: usize) -> Option<&[u8]> {
        let text = self.cells.get(self.rows.start + row, self.cell)?;
        if self.trim {
            return Some(&text[..text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]);
        }
        (!self.zero_dates || !text.starts_with(b"0000-00-00")).then_some(text)
    }

    fn build(&self, layout: &Layout, push: impl Fn(&[u8], &mut ColumnBuilder)) -> Result<Column> {
        let mut out = ColumnBuilder::new(layout, self.len());
        for row in 0..self.len() {
            match self.get(row) {
                Some(text) => push(text, &mut out),
                None => out.push_null(),
            }
        }
        out.finish()
    }

    /// The rows that have a value here, but none in `column`.
    fn unread(&self, column: &Column) -> impl Iterator<Item = usize> {
        let nulls = column.nulls().into_iter().flat_map(|nulls| nulls.iter().enumerate());
        nulls.filter(|&(row, valid)| !valid && self.get(row).is_some()).map(|(row, _)| row)
    }
}

impl Texts for Values<'_> {
    const BLANK_IS_NULL: bool = false;

    fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    fn text(&mut self, row: usize) -> Option<&[u8]> {
        self.get(row)
    }

    fn offset(&self, row: usize) -> usize {
        row
    }
}

fn to_wall(instants: &Column, mut zone: Zone) -> Column {
    let nulls = instants.nulls().cloned();
    if let View::Int(millis) = column::view(instants) {
        return column::from_ints(millis.values().iter().map(|&millis| zone.to_wall(millis)).collect(), nulls);
    }
    let shift = |&nanos: &i128| {
        let millis = nanos.div_euclid(1_000_000) as i64;
        nanos + i128::from(zone.to_wall(millis) - millis) * 1_000_000
    };
    column::from_wides(column::wides(instants).values().iter().map(shift).collect(), nulls)
}

/// Takes PostgreSQL's text for an array, if it has one dimension.
fn split_array(text: &[u8], elements: &mut Cells) -> Option<()> {
    // Bounds come first if they are unusual.
    let mut rest = text[memchr::memchr(b'{', text)? + 1..].strip_suffix(b"}")?;
    while let Some(&first) = rest.first() {
        let end = match first {
            b'{' => return None,
            b'"' => elements.push_with(|out| {
                let mut at = 1;
                while *rest.get(at)? != b'"' {
                    at += usize::from(rest[at] == b'\\');
                    out.push(*rest.get(at)?);
                    at += 1;
                }
                Some(at + 1)
            })?,
            _ => {
                let end = memchr::memchr(b',', rest).unwrap_or(rest.len());
                elements.push(Some(&rest[..end]).filter(|element| *element != b"NULL"));
                end
            }
        };
        rest = rest.get(end + 1..).unwrap_or_default();
    }
    Some(())
}
