//! The `avro`, `avro-confluent` and `debezium-avro-confluent` formats.

mod binary;
mod codec;
mod debezium;
mod decode;
mod encode;
mod file;
mod json;
mod message;
mod registry;
mod schema;

use std::sync::Arc;

use freshet_data::{ChangeBatch, Column, Field, Result, SqlType, TypeKind, column};
use freshet_plan::{Changelog, TableColumn};

use self::codec::Codec;
use self::registry::Registry;
use self::schema::Schema;
use super::convert::check_types;
use super::{Container, Format, FormatSpec, Messages, physical};
use crate::options::{Carrier, Options, Use, defaulted, optional};

pub const SPEC: FormatSpec = FormatSpec {
    name: "avro",
    carrier: None,
    options: &[&[
        defaulted("codec", "snappy", "How files are compressed: `snappy`, `deflate`, `zstandard` or `null`.")
            .one_of(&["snappy", "deflate", "zstandard", "null"])
            .only(Use::Sink),
        defaulted("encoding", "binary", "How messages are encoded: `binary` or `json`.").one_of(&["binary", "json"]),
        defaulted("timestamp_mapping.legacy", "true", "Mark a `TIMESTAMP` as `timestamp-*`, not `local-timestamp-*`."),
        optional("schema", "The schema, in place of the one that the columns give."),
    ]],
    configure: |fields, options| {
        let codec = options.choice("codec", &Codec::NAMES)?;
        let framing = Framing::Bare { codec, json: options.choice("encoding", &[("binary", false), ("json", true)])? };
        configure(fields, options, framing, false)
    },
};

pub const CONFLUENT: FormatSpec = FormatSpec {
    name: "avro-confluent",
    carrier: Some(Carrier::Messages),
    options: &[registry::OPTIONS],
    configure: |fields, options| configure(fields, options, Framing::Registered(Registry::new(options)?.into()), false),
};

pub const DEBEZIUM: FormatSpec = FormatSpec {
    name: "debezium-avro-confluent",
    carrier: Some(Carrier::Messages),
    options: &[registry::OPTIONS],
    configure: |fields, options| configure(fields, options, Framing::Registered(Registry::new(options)?.into()), true),
};

#[derive(Clone)]
struct Avro {
    fields: Arc<[Field]>,
    /// Whether rows lie in Debezium's envelope.
    changes: bool,
    /// What is written, and what gives defaults to what is read.
    schema: Arc<Schema>,
    framing: Framing,
}

#[derive(Clone)]
enum Framing {
    /// A message is a value of the table's own schema.
    Bare { codec: Codec, json: bool },
    /// A message starts with the number of its schema.
    Registered(Arc<Registry>),
}

fn configure(fields: &[Field], options: &Options<'_>, framing: Framing, changes: bool) -> Result<Arc<dyn Format>> {
    check_types("avro", fields, schema::holds)?;
    let (name, legacy) = match framing {
        Framing::Bare { .. } => ("schema", options.flag("timestamp_mapping.legacy")?),
        Framing::Registered(_) => (registry::spelling(options, "schema"), true),
    };
    let fields: Arc<[Field]> = fields.into();
    let schema = match options.text(name).filter(|_| !options.is_deferred(name)) {
        Some(text) => {
            Schema::parse(text).map_err(|error| options.invalid(name, &format!("is wrong: {}", error.message())))?
        }
        None => schema::derive(&record_type(fields.clone(), changes), legacy)?,
    };
    Ok(Arc::new(Avro { fields, changes, schema: schema.into(), framing }))
}

/// The type of a whole record that holds `fields`.
fn record_type(fields: Arc<[Field]>, changes: bool) -> SqlType {
    if changes { debezium::envelope(fields) } else { TypeKind::Row(fields).not_null() }
}

impl Avro {
    fn wanted(&self, columns: &[TableColumn]) -> Arc<[Field]> {
        physical(columns).map(|index| self.fields[index].clone()).collect()
    }

    /// For each row, gives `each` a function that appends it.
    fn encode(
        &self,
        batch: &ChangeBatch,
        mut each: impl FnMut(&mut dyn FnMut(&mut Vec<u8>) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let records = if self.changes { debezium::wrap(batch)? } else { records(batch)? };
        let kind = record_type(self.fields.clone(), self.changes).kind;
        let write = encode::writer(&self.schema, self.schema.root, &records, &kind, self.word())?;
        (0..batch.len()).try_for_each(|row| each(&mut |out| write(row, out)))
    }

    /// What the members of a record are called.
    fn word(&self) -> &'static str {
        if self.changes { "field" } else { "column" }
    }

    /// Whether the schema holds the table's columns.
    fn check_writable(&self) -> Result<()> {
        let columns = self.fields.iter().map(|field| column::nulls(&field.ty.layout(), 0));
        self.encode(&ChangeBatch::inserts(columns.collect(), 0), |_| Ok(()))
    }
}

fn records(batch: &ChangeBatch) -> Result<Column> {
    column::from_structs(batch.columns().to_vec(), batch.len(), None)
}

impl Format for Avro {
    fn changelog(&self) -> Changelog {
        if self.changes { Changelog::Retract } else { Changelog::InsertOnly }
    }

    fn messages(&self) -> Option<&dyn Messages> {
        Some(self)
    }

    fn container(&self) -> Option<&dyn Container> {
        matches!(self.framing, Framing::Bare { .. }).then_some(self)
    }
}
