//! The `redis` connector: a table as strings or hashes on one server, looked up by key and written in pipelines.
//!
//! Every write sets or removes whole values, so repeating one does no harm.

mod lookup;
mod server;
mod sink;

use std::sync::Arc;

use freshet_data::{Error, Field, Result};
use freshet_plan::{SinkTraits, Table};

use self::server::Address;
use crate::batching::{self, Batching};
use crate::lookup::{Lookup, Searchable};
use crate::options::{Carrier, OptionSpec, Options, Use, defaulted, ignored, optional};
use crate::payload::Payload;
use crate::registry::{Connector, ConnectorSpec, Setting, Writable};
use crate::{Sink, SinkId, certificates};

const OPTIONS: &[OptionSpec] = &[
    optional("host", "The server.").required(),
    defaulted("port", "6379", "Its port.").number().usual(),
    defaulted("redis-mode", "single", "Only `single`: no cluster or sentinel.").one_of(&["single"]),
    defaulted("database", "0", "The database's number.").number(),
    optional("username", "The user of an access control list."),
    optional("password", "The password.").usual(),
    defaulted("ssl", "false", "Use TLS. Any `ssl.*` option implies it."),
    defaulted("timeout", "30 s", "How long connecting, or a pipeline of commands, may take.").duration(),
    optional("command", "`set`, `hset` or `hmset`; or `get`, `hget` or `hmget`, which mean the same.")
        .one_of(&["set", "hset", "hmset", "get", "hget", "hmget"])
        .required(),
    optional("key-prefix", "Text that starts every key."),
    optional("format", "For `set` and `hset`: the format in which one value holds all the other columns.")
        .format_for(Carrier::Messages)
        .usual(),
    optional("ttl", "Seconds until a key expires, counted from each write to it.").number().only(Use::Sink),
    ignored("io.pool.size", "No effect."),
    ignored("event.pool.size", "No effect."),
];

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "redis",
    uses: &[Use::Sink, Use::Lookup],
    options: &[OPTIONS, certificates::OPTIONS, &batching::options("1000", "10 ms")],
    configure: |table, options| Ok(Box::new(Redis::new(table, options)?)),
};

/// Where a row lies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// A string under its key.
    String,
    /// A field of a hash.
    Field,
    /// A hash, with a field for each column.
    Hash,
}

#[derive(Clone)]
struct Redis {
    address: Address,
    shape: Shape,
    fields: Vec<Field>,
    /// The column of the key, and for [`Shape::Field`] that of the field.
    keys: Vec<usize>,
    /// The other columns.
    values: Vec<usize>,
    prefix: String,
    format: Option<Payload>,
    ttl: Option<u32>,
    batching: Batching,
}

impl Redis {
    fn new(table: &Table, options: &Options<'_>) -> Result<Self> {
        let commands = [("set", Shape::String), ("hset", Shape::Field), ("hmset", Shape::Hash)];
        let readings = [("get", Shape::String), ("hget", Shape::Field), ("hmget", Shape::Hash)];
        let shape = options.choice("command", &[commands, readings].concat())?;
        let (count, needed) =
            if shape == Shape::Field { (2, "two columns: a key and a field") } else { (1, "one column") };
        let keys = table.primary_key.clone().unwrap_or_else(|| (0..count).collect());
        let values: Vec<_> = (0..table.columns.len()).filter(|column| !keys.contains(column)).collect();
        if keys.len() != count || values.is_empty() {
            return Err(options
                .invalid("command", &format!("needs a primary key of {needed}, and at least one other column"))
                .with_hint("to make one key of several columns, join them with CONCAT_WS in the query"));
        }
        let held: Vec<_> = values.iter().map(|&column| table.columns[column].clone()).collect();
        let format = options.is_set("format").then(|| Payload::new(options, &held)).transpose()?;
        match (&format, shape) {
            (Some(_), Shape::Hash) => return Err(options.invalid("format", "has no meaning with 'hmset'")),
            (Some(format), _) => format.require_rows()?,
            (None, Shape::String | Shape::Field) if values.len() > 1 => {
                return Err(options
                    .invalid(
                        "command",
                        &format!("stores one value, but the table has {} besides its key", values.len()),
                    )
                    .with_hint("add a 'format', such as 'json', or use 'hmset' for a field for each column"));
            }
            (None, _) => {}
        }
        let mut as_text = keys.iter().chain(values.iter().filter(|_| format.is_none())).map(|&at| &table.columns[at]);
        if let Some(field) = as_text.find(|field| field.ty.kind.is_nested()) {
            return Err(Error::invalid(format!(
                "column \"{}\" is {}, which has no plain text",
                field.name, field.ty.kind
            ))
            .with_hint("keep it out of the key, and use 'set' or 'hset' with 'format' = 'json'"));
        }
        Ok(Self {
            address: Address::new(options)?,
            shape,
            fields: table.columns.clone(),
            keys,
            values,
            prefix: options.text("key-prefix").unwrap_or_default().into(),
            format,
            ttl: options.number("ttl", "a whole number of seconds above 0", |&seconds| seconds > 0)?,
            batching: Batching::new(table, options)?,
        })
    }

    /// The keys, and any fields, in `columns`, which are in the order of [`Redis::keys`].
    fn names(&self, columns: &[freshet_data::Column]) -> Vec<freshet_data::Rows> {
        let parts = self.keys.iter().zip(columns).zip([self.prefix.as_str(), ""]);
        parts.map(|((&key, column), prefix)| crate::payload::texts(column, &self.fields[key].ty.kind, prefix)).collect()
    }
}

impl Connector for Redis {
    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(self)
    }

    fn as_lookup(&self) -> Option<&dyn Searchable> {
        Some(self)
    }
}

impl Searchable for Redis {
    fn keys(&self, offered: &[usize]) -> Result<Vec<usize>> {
        match self.keys.iter().find(|key| !offered.contains(key)) {
            Some(&key) => {
                Err(Error::invalid(format!("Redis needs an equality on column \"{}\"", self.fields[key].name)))
            }
            None => Ok(self.keys.clone()),
        }
    }

    fn lookup(&self, keys: &[usize], columns: &[usize], setting: Setting) -> Result<Arc<dyn Lookup>> {
        Ok(Arc::new(lookup::Reading::new(self.clone(), keys, columns, &setting)?))
    }
}

impl Writable for Redis {
    fn traits(&self) -> Result<SinkTraits> {
        Ok(self.batching.traits())
    }

    fn sink(&self, _id: SinkId, setting: Setting) -> Result<Arc<dyn Sink>> {
        let writing = Arc::new(sink::Writing::new(self.clone(), &setting)?);
        Ok(self.batching.sink(move || Box::new(writing.clone())))
    }
}
