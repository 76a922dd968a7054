//! The envelopes in which change-data-capture tools wrap rows: Debezium's, Canal's, Maxwell's and GoldenGate's.
//!
//! An update gives `-U` with the whole old row, then `+U`. Canal and Maxwell send only the old values that changed, so
//! the old row is the new one with those laid over it.

use std::sync::Arc;

use arrow_array::Array;
use freshet_data::{ChangeKind, Column, Error, Field, TypeKind, column};
use regex::bytes::Regex;

use super::columns::{ColumnReader, Values};
use super::decode::{Fault, Tape};
use super::object::{ObjectReader, slots};
use super::scan;
use crate::format::{Cell, excerpt, no_row};

#[derive(Clone)]
pub enum Envelope {
    Debezium { with_schema: bool },
    Canal { database: Option<Regex>, table: Option<Regex> },
    Maxwell,
    Ogg,
}

pub struct Metadata {
    pub key: &'static str,
    /// The keys that lead to it in the envelope.
    path: &'static [&'static str],
    form: Form,
}

#[derive(Clone, Copy)]
enum Form {
    Text,
    Texts,
    TextMap,
    IntMap,
    Seconds,
    Millis,
    /// A timestamp in UTC.
    Written,
}

const fn metadata(key: &'static str, path: &'static [&'static str], form: Form) -> Metadata {
    Metadata { key, path, form }
}

const DEBEZIUM: &[Metadata] = &[
    metadata("schema", &["schema"], Form::Text),
    metadata("ingestion-timestamp", &["ts_ms"], Form::Millis),
    metadata("source.timestamp", &["source", "ts_ms"], Form::Millis),
    metadata("source.database", &["source", "db"], Form::Text),
    metadata("source.schema", &["source", "schema"], Form::Text),
    metadata("source.table", &["source", "table"], Form::Text),
    metadata("source.properties", &["source"], Form::TextMap),
];
const CANAL: &[Metadata] = &[
    metadata("database", &["database"], Form::Text),
    metadata("table", &["table"], Form::Text),
    metadata("sql-type", &["sqlType"], Form::IntMap),
    metadata("pk-names", &["pkNames"], Form::Texts),
    metadata("ingestion-timestamp", &["ts"], Form::Millis),
    metadata("event-timestamp", &["es"], Form::Millis),
];
const MAXWELL: &[Metadata] = &[
    metadata("database", &["database"], Form::Text),
    metadata("table", &["table"], Form::Text),
    metadata("primary-key-columns", &["primary_key_columns"], Form::Texts),
    metadata("ingestion-timestamp", &["ts"], Form::Seconds),
];
const OGG: &[Metadata] = &[
    metadata("table", &["table"], Form::Text),
    metadata("primary-keys", &["primary_keys"], Form::Texts),
    metadata("ingestion-timestamp", &["current_ts"], Form::Written),
    metadata("event-timestamp", &["op_ts"], Form::Written),
];

impl Metadata {
    pub fn kind(&self) -> TypeKind {
        let text = || Arc::new(TypeKind::STRING.nullable());
        match self.form {
            Form::Text => TypeKind::STRING,
            Form::Texts => TypeKind::Array(text()),
            Form::TextMap => TypeKind::Map(text(), text()),
            Form::IntMap => TypeKind::Map(text(), Arc::new(TypeKind::Int.nullable())),
            Form::Seconds | Form::Millis => TypeKind::TimestampLtz(3),
            Form::Written => TypeKind::TimestampLtz(6),
        }
    }

    pub fn column(&self, reader: &mut ColumnReader, values: Values<'_>) -> Result<Column, Error> {
        match self.form {
            Form::Seconds => {
                let seconds = reader.column(&TypeKind::BigInt, values)?;
                let millis = column::ints(&seconds).values().iter().map(|seconds| seconds.saturating_mul(1000));
                Ok(column::from_ints(millis.collect(), seconds.nulls().cloned()))
            }
            Form::Millis => reader.column(&TypeKind::BigInt, values),
            Form::Written => reader.column(&TypeKind::Timestamp(6), values),
            _ => reader.column(&self.kind(), values),
        }
    }
}

impl Envelope {
    pub fn metadata(&self) -> &'static [Metadata] {
        match self {
            Self::Debezium { .. } => DEBEZIUM,
            Self::Canal { .. } => CANAL,
            Self::Maxwell => MAXWELL,
            Self::Ogg => OGG,
        }
    }

    /// The keys of the operation, the old row and the new row.
    fn keys(&self) -> [&'static str; 3] {
        match self {
            Self::Debezium { .. } => ["op", "before", "after"],
            Self::Canal { .. } | Self::Maxwell => ["type", "old", "data"],
            Self::Ogg => ["op_type", "before", "after"],
        }
    }

    /// What is written before and after a row that arrives or leaves.
    pub fn wrapping(&self, retraction: bool) -> [&'static str; 2] {
        match (self, retraction) {
            (Self::Debezium { .. }, false) => [r#"{"before":null,"after":"#, r#","op":"c"}"#],
            (Self::Debezium { .. }, true) => [r#"{"before":"#, r#","after":null,"op":"d"}"#],
            (Self::Canal { .. }, false) => [r#"{"data":["#, r#"],"type":"INSERT"}"#],
            (Self::Canal { .. }, true) => [r#"{"data":["#, r#"],"type":"DELETE"}"#],
            (Self::Maxwell, false) => [r#"{"data":"#, r#","type":"insert"}"#],
            (Self::Maxwell, true) => [r#"{"data":"#, r#","type":"delete"}"#],
            (Self::Ogg, false) => [r#"{"before":null,"after":"#, r#","op_type":"I"}"#],
            (Self::Ogg, true) => [r#"{"before":"#, r#","after":null,"op_type":"D"}"#],
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Insert,
    Update,
    Delete,
}

pub struct ChangeReader {
    envelope: Envelope,
    /// A whole record, as a `ROW`.
    shape: TypeKind,
    reader: ObjectReader,
    /// The slots of [`Envelope::keys`].
    slots: [usize; 3],
    /// Canal's filters, each with the slot that it tests.
    filters: Vec<(usize, Regex)>,
    scratch: Vec<u8>,
}

impl ChangeReader {
    pub fn new(envelope: &Envelope, row: &TypeKind) -> Self {
        let field = |name: &str, kind: &TypeKind| Field::new(name, kind.clone().nullable());
        let text = |name: &str| field(name, &TypeKind::STRING);
        let [operation, old, new] = envelope.keys();
        let mut fields = match envelope {
            Envelope::Debezium { .. } | Envelope::Ogg => vec![text(operation), field(old, row), field(new, row)],
            Envelope::Maxwell => vec![text(operation), text(old), field(new, row)],
            Envelope::Canal { .. } => vec![text(operation), text(old), text(new)],
        };
        if let Envelope::Debezium { with_schema } = envelope {
            fields.extend([
                text("ts_ms"),
                field("source", &TypeKind::Row(["ts_ms", "db", "schema", "table"].map(text).into())),
            ]);
            if *with_schema {
                fields = vec![field("payload", &TypeKind::Row(fields.into()))];
            }
            fields.push(text("schema"));
        } else {
            fields.extend(envelope.metadata().iter().map(|metadata| text(metadata.path[0])));
        }
        let shape = TypeKind::Row(fields.into());
        let slot = |key| find(&shape, &[key]).expect("a key of the envelope");
        let filters = match envelope {
            Envelope::Canal { database, table } => [("database", database), ("table", table)]
                .into_iter()
                .filter_map(|(key, pattern)| Some((slot(key), pattern.clone()?)))
                .collect(),
            _ => Vec::new(),
        };
        let (reader, slots) = (ObjectReader::new(&shape), envelope.keys().map(slot));
        Self { envelope: envelope.clone(), shape, reader, slots, filters, scratch: Vec::new() }
    }

    pub fn metadata(&self, key: &str) -> Option<(usize, &'static Metadata)> {
        let metadata = self.envelope.metadata().iter().find(|metadata| metadata.key == key)?;
        Some((find(&self.shape, metadata.path)?, metadata))
    }

    /// Reads the record at `at` onto the tape, and returns where it ends. `row` reads the table's columns.
    pub fn record(&mut self, input: &[u8], at: usize, row: &mut ObjectReader, tape: &mut Tape) -> Result<usize, Fault> {
        let record = tape.cells.len();
        let end = self.reader.append(input, at, &mut tape.cells)?;
        let Some(operation) = self.operation(input, &tape.cells[record..])? else {
            tape.cells.truncate(record);
            return Ok(end);
        };
        let [_, old, new] = self.slots.map(|slot| record + slot);
        let [_, old_key, new_key] = self.envelope.keys();
        let mut changes = Changes { input, tape, record, row };
        match self.envelope {
            Envelope::Debezium { .. } | Envelope::Ogg => match operation {
                Operation::Insert => changes.push(ChangeKind::Insert, new, new_key)?,
                Operation::Delete => changes.push(ChangeKind::Delete, old, old_key)?,
                Operation::Update => {
                    changes.push(ChangeKind::UpdateBefore, old, old_key)?;
                    changes.push(ChangeKind::UpdateAfter, new, new_key)?;
                }
            },
            Envelope::Maxwell => changes.overlaid(operation, new, Some(changes.tape.cells[old].start()))?,
            Envelope::Canal { .. } => changes.listed(operation, new, old)?,
        }
        Ok(end)
    }

    /// `None` for a record that changes no row: a tombstone, DDL, or one that a filter leaves out.
    fn operation(&mut self, input: &[u8], cells: &[Cell]) -> Result<Option<Operation>, Fault> {
        let whole = cells[0].raw(input).unwrap_or_default();
        let scratch = &mut self.scratch;
        let excluded = |(slot, pattern): &(usize, Regex)| {
            !pattern.is_match(scan::text(input, cells[*slot], scratch).unwrap_or_default())
        };
        if whole == b"null" || self.filters.iter().any(excluded) {
            return Ok(None);
        }
        let key = self.envelope.keys()[0];
        let Some(name) = scan::text(input, cells[self.slots[0]], &mut self.scratch) else {
            let error = Error::failed(format!("the record has no \"{key}\": {}", excerpt(whole)));
            return Err(Fault::Record(match self.envelope {
                Envelope::Debezium { .. } => {
                    error.with_hint("set 'debezium-json.schema-include' exactly if records have a \"payload\"")
                }
                _ => error,
            }));
        };
        use Envelope::{Canal, Debezium, Maxwell, Ogg};
        Ok(Some(match (&self.envelope, name) {
            (Debezium { .. }, b"c" | b"r") | (Canal { .. }, b"INSERT") | (Maxwell, b"insert") | (Ogg, b"I") => {
                Operation::Insert
            }
            (Debezium { .. }, b"u") | (Canal { .. }, b"UPDATE") | (Maxwell, b"update") | (Ogg, b"U") => {
                Operation::Update
            }
            (Debezium { .. }, b"d") | (Canal { .. }, b"DELETE") | (Maxwell, b"delete") | (Ogg, b"D") => {
                Operation::Delete
            }
            (Canal { .. }, b"CREATE") => return Ok(None),
            _ => {
                let error =
                    Error::failed(format!("the \"{key}\" {} is not an insert, an update or a delete", excerpt(name)));
                return Err(Fault::Record(error));
            }
        }))
    }
}

/// The slot at `path`, which may lie under Debezium's `payload`.
fn find(shape: &TypeKind, path: &[&str]) -> Option<usize> {
    let (TypeKind::Row(fields), [key, rest @ ..]) = (shape, path) else { return Some(0) };
    let under = |key: &str, path| {
        let (field, slot) = slots(fields).find(|(field, _)| field.name == key)?;
        Some(slot + find(&field.ty.kind, path)?)
    };
    under(key, rest).or_else(|| under("payload", path))
}

/// Adds the rows of one record to the tape.
struct Changes<'a> {
    input: &'a [u8],
    tape: &'a mut Tape,
    record: usize,
    row: &'a mut ObjectReader,
}

impl Changes<'_> {
    /// `slots` is where the slots of the row under `key` start.
    fn push(&mut self, kind: ChangeKind, slots: usize, key: &str) -> Result<(), Fault> {
        if scan::byte(self.input, self.tape.cells[slots].start()) != b'{' {
            return Err(Fault::Record(no_row(key)));
        }
        self.tape.rows.push(slots as u32);
        self.tape.kinds.push(kind);
        self.tape.records.push(self.record as u32);
        Ok(())
    }

    /// The row whose slots start at `new`. `old` is where its changed values may be in the input.
    fn overlaid(&mut self, operation: Operation, new: usize, old: Option<usize>) -> Result<(), Fault> {
        match operation {
            Operation::Insert => self.push(ChangeKind::Insert, new, "data"),
            Operation::Delete => self.push(ChangeKind::Delete, new, "data"),
            Operation::Update => {
                let Some(old) = old.filter(|&old| scan::byte(self.input, old) == b'{') else {
                    return Err(Fault::Record(Error::failed("the update's \"old\" holds no row")));
                };
                let before = self.tape.cells.len();
                self.tape.cells.extend_from_within(new..new + self.row.width);
                self.row.read(self.input, old, &mut self.tape.cells[before..])?;
                self.push(ChangeKind::UpdateBefore, before, "old")?;
                self.push(ChangeKind::UpdateAfter, new, "data")
            }
        }
    }

    /// The rows of the array in the slot `new`, each with the changed values at its place in the array in `old`.
    fn listed(&mut self, operation: Operation, new: usize, old: usize) -> Result<(), Fault> {
        // The starts of the old and new rows wait on the tape, which saves an allocation for each record.
        let mut list = |slot: usize| {
            let (open, first) = (self.tape.cells[slot].start(), self.tape.cells.len());
            if scan::byte(self.input, open) == b'[' {
                scan::elements(self.input, open, |at| {
                    let cell = scan::value(self.input, at)?;
                    self.tape.cells.push(cell);
                    Ok::<_, Fault>(cell.end())
                })?;
            }
            Ok::<_, Fault>(first..self.tape.cells.len())
        };
        let (rows, mut olds) = (list(new)?, list(old)?);
        if scan::byte(self.input, self.tape.cells[new].start()) != b'[' {
            return Err(Fault::Record(Error::failed("the record's \"data\" holds no array of rows")));
        }
        for row in rows {
            let (slots, old) = (self.tape.cells.len(), olds.next().map(|old| self.tape.cells[old].start()));
            self.row.append(self.input, self.tape.cells[row].start(), &mut self.tape.cells)?;
            self.overlaid(operation, slots, old)?;
        }
        Ok(())
    }
}
