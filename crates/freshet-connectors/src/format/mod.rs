//! Formats turn bytes into change batches and back. They never know where the bytes are kept.
//!
//! A format has up to three faces: [`Lines`] for text files, [`Messages`] for brokers and services, and [`Container`]
//! for files that describe themselves.
//!
//! Decoding text takes two passes over a stretch of input. The first finds where each wanted value lies and notes that in
//! a [`Cell`]; the second parses one column at a time, so its loops never ask for a type.

mod advice;
mod avro;
mod cell;
mod container;
mod convert;
mod csv;
pub(crate) mod java;
mod json;
mod lines;
mod messages;
mod notation;
mod parquet;
pub(crate) mod parse;
mod protobuf;
mod raw;
mod records;
pub(crate) mod render;

use std::sync::Arc;

use freshet_data::{Error, Field, Result, SqlType};
use freshet_plan::{Changelog, TableColumn};

use self::cell::Cell;
pub(crate) use self::container::{ByteSource, Container, ContainerReader, ContainerWriter, Mark, Output};
pub use self::json::write_json_rows;
pub(crate) use self::lines::{BadLine, Cutter, DecodedLines, Decoder, Footer, Lines};
pub(crate) use self::messages::{BadMessage, DecodedMessages, Encoded, MessageDecoder, MessageEncoder, Messages};
pub(crate) use self::records::BadInput;
use self::records::{Faults, Records};
use crate::options::{Carrier, Options, Specs};

/// A new format needs only a line here.
pub(crate) const FORMATS: &[&FormatSpec] = &[
    &csv::SPEC,
    &json::SPEC,
    &json::DEBEZIUM,
    &json::CANAL,
    &json::MAXWELL,
    &json::OGG,
    &raw::SPEC,
    &parquet::SPEC,
    &avro::SPEC,
    &avro::CONFLUENT,
    &avro::DEBEZIUM,
    &protobuf::SPEC,
];

pub(crate) struct FormatSpec {
    pub name: &'static str,
    /// Unless both files and messages can hold it.
    pub carrier: Option<Carrier>,
    pub options: Specs,
    configure: Configure,
}

type Configure = fn(&[Field], &Options<'_>) -> Result<Arc<dyn Format>>;

/// The format that a connector's option `name` chooses, for records of `fields`. The options of the format that
/// `value.format` chooses start with `value.`, then the format's name.
pub(crate) fn configure(options: &Options<'_>, name: &str, fields: &[Field]) -> Result<Arc<dyn Format>> {
    let spec = options.select(name, &Vec::from_iter(FORMATS.iter().map(|&spec| (spec.name, spec))))?;
    let prefix = format!("{}{}.", name.strip_suffix("format").unwrap_or_default(), spec.name);
    (spec.configure)(fields, &options.table.declare(&prefix, spec.options))
}

pub(crate) trait Format: Send + Sync {
    fn changelog(&self) -> Changelog {
        Changelog::InsertOnly
    }

    fn metadata(&self) -> Vec<(&'static str, SqlType)> {
        Vec::new()
    }

    /// Refuses options under which it would misread what it writes.
    fn writable(&self) -> Result<()> {
        Ok(())
    }

    fn lines(&self) -> Option<&dyn Lines> {
        None
    }

    fn messages(&self) -> Option<&dyn Messages> {
        None
    }

    fn container(&self) -> Option<&dyn Container> {
        None
    }
}

/// The fields among `columns`.
fn physical(columns: &[TableColumn]) -> impl Iterator<Item = usize> + Clone {
    columns.iter().filter_map(|column| if let TableColumn::Physical(index) = column { Some(*index) } else { None })
}

/// A change record's `key` should hold a row.
fn no_row(key: &str) -> Error {
    let error = Error::failed(format!("the record's \"{key}\" holds no row"));
    let hint = "the database must log whole old rows; in PostgreSQL, set the table's REPLICA IDENTITY to FULL";
    if key == "before" { error.with_hint(hint) } else { error }
}

/// Some of the input, quoted for a message.
pub(crate) fn excerpt(text: &[u8]) -> String {
    const MOST: usize = 80;
    let mut shown = String::from('"');
    for chunk in text[..text.len().min(MOST)].utf8_chunks() {
        for c in chunk.valid().chars() {
            if matches!(c, '"' | '\'' | '\\') { shown.push(c) } else { shown.extend(c.escape_debug()) }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown + if text.len() > MOST { "...\"" } else { "\"" }
}

/// The rest of the line at `offset`, without its line break.
fn line_at(input: &[u8], offset: usize) -> &[u8] {
    let rest = &input[offset.min(input.len())..];
    &rest[..memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len())]
}
