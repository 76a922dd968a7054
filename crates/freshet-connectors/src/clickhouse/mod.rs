//! The `clickhouse` connector: a sink that inserts large blocks over HTTP, into one table or straight into its shards.
//!
//! It only ever inserts. An update is a newer version of a row, which a `ReplacingMergeTree` keeps in place of the old.

mod native;
mod server;
mod types;
mod writer;

use std::sync::Arc;

use freshet_data::{Error, Field, Result};
use freshet_plan::{SinkTraits, Table};
use reqwest::Method;
use url::Url;

use self::server::{Name, Session};
use self::writer::Writer;
use crate::batching::{self, Batching};
use crate::certificates::{self, Certificates};
use crate::http::client::{Client, ClientOptions};
use crate::lookup::positive_duration;
use crate::options::{OptionSpec, Options, Use, defaulted, optional};
use crate::registry::{Connector, ConnectorSpec, Setting, Writable};
use crate::{Sink, SinkId};

const STRATEGY: &str = "sink.partition-strategy";
const KEY: &str = "sink.partition-key";
const UPDATES: &str = "sink.update-strategy";
const DELETE_COLUMN: &str = "sink.delete-column";
const IGNORE_DELETE: &str = "sink.ignore-delete";

const OPTIONS: &[OptionSpec] = &[
    optional(
        "url",
        "`clickhouse://host:8123` or `https://host:8443`, with `,` between replicas and `;` between shards.",
    )
    .required(),
    defaulted("username", "default", "The user.").usual(),
    optional("password", "The password.").usual(),
    defaulted("database-name", "default", "The database.").usual(),
    optional("table-name", "The table.").required(),
    defaulted(
        "use-local",
        "false",
        "The table is `Distributed`: write to its shards' own tables, at the port in `url`.",
    ),
    optional(
        STRATEGY,
        "`hash`, the default with a key; or `balanced` or `shuffle`, which give shards a write each in turn.",
    )
    .one_of(&["hash", "balanced", "shuffle"]),
    optional(KEY, "The columns that choose a row's shard, separated by commas. By default, the primary key."),
    optional(UPDATES, "`insert` lets a table with a primary key have any engine, which then keeps old versions too.")
        .one_of(&["insert", "update"]),
    optional(DELETE_COLUMN, "A `UInt8` column of the ClickHouse table alone. A delete is inserted with 1 in it."),
    defaulted(IGNORE_DELETE, "false", "Leave deletes out. Without this or a delete column, one fails the job."),
    defaulted("sink.timeout", "60 s", "How long one request may take.").duration(),
    optional("sink.batch-size", "Another name for `sink.buffer-flush.max-rows`.").number(),
    optional("sink.flush-interval", "Another name for `sink.buffer-flush.interval`.").duration(),
];

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "clickhouse",
    uses: &[Use::Sink],
    options: &[OPTIONS, certificates::OPTIONS, &batching::options("100000", "1 s")],
    configure: |table, options| Ok(Box::new(ClickHouse::new(table, options)?)),
};

#[derive(Clone)]
struct ClickHouse {
    /// The replicas of each.
    shards: Vec<Vec<Url>>,
    username: String,
    password: Option<String>,
    client: ClientOptions,
    name: Name,
    use_local: bool,
    fields: Vec<Field>,
    /// The columns that choose a shard.
    key: Option<Vec<usize>>,
    must_replace: bool,
    delete_column: Option<String>,
    ignores_deletes: bool,
    batching: Batching,
}

impl ClickHouse {
    fn new(table: &Table, options: &Options<'_>) -> Result<Self> {
        let shards = match parse_shards(options.required("url")?) {
            None if !options.is_deferred("url") => {
                return Err(options
                    .invalid("url", "must be like 'clickhouse://host:8123' or 'https://host:8443'")
                    .with_hint("the user, the password and the database have options of their own"));
            }
            shards => shards.unwrap_or_default(),
        };
        if options.flag("use-local")? && shards.len() > 1 {
            return Err(options.invalid("use-local", "finds the shards itself, so 'url' must name only one"));
        }
        let inserts_versions =
            options.is_set(UPDATES) && options.choice(UPDATES, &[("insert", true), ("update", false)])?;
        let rows = options.number("sink.batch-size", "a whole number above 0", |&rows| rows > 0)?;
        Ok(Self {
            shards,
            username: options.required("username")?.into(),
            password: options.text("password").map(str::to_owned),
            client: ClientOptions {
                method: Method::POST,
                timeout: positive_duration(options, "sink.timeout")?.unwrap_or_default(),
                limit: 16 << 20,
                certificates: Certificates::new(options, certificates::OPTIONS)?,
                trusts_anyone: false,
            },
            name: Name {
                database: options.required("database-name")?.into(),
                table: options.required("table-name")?.into(),
            },
            use_local: options.flag("use-local")?,
            fields: table.columns.clone(),
            key: shard_key(table, options)?,
            must_replace: table.primary_key.is_some() && !inserts_versions,
            delete_column: options.text(DELETE_COLUMN).map(str::to_owned),
            ignores_deletes: options.flag(IGNORE_DELETE)?,
            batching: Batching::new(table, options)?
                .overridden(rows, positive_duration(options, "sink.flush-interval")?),
        })
    }
}

fn parse_shards(text: &str) -> Option<Vec<Vec<Url>>> {
    let (scheme, hosts) = text.trim().trim_start_matches("jdbc:").split_once("://")?;
    let is_own = matches!(scheme, "clickhouse" | "ch");
    let scheme = if is_own { "http" } else { Some(scheme).filter(|scheme| matches!(*scheme, "http" | "https"))? };
    let replica = |host: &str| {
        let host = host.trim().trim_end_matches('/');
        let port = if is_own && (host.ends_with(']') || !host.contains(':')) { ":8123" } else { "" };
        Url::parse(&format!("{scheme}://{host}{port}")).ok().filter(|_| !host.contains(['/', '@', '?', '#']))
    };
    hosts.split(';').map(|shard| shard.split(',').map(replica).collect()).collect()
}

fn shard_key(table: &Table, options: &Options<'_>) -> Result<Option<Vec<usize>>> {
    let names = || table.columns.iter().map(|field| field.name.as_str());
    let column = |name: &str| {
        let unknown = || options.invalid(KEY, &format!("names no column with '{name}'")).suggest(name, names());
        names().position(|column| column == name.trim()).ok_or_else(unknown)
    };
    let named: Option<Vec<_>> = options.text(KEY).map(|text| text.split(',').map(column).collect()).transpose()?;
    let mut key = named.or_else(|| table.primary_key.clone());
    if options.is_set(STRATEGY) {
        match options.choice(STRATEGY, &[("hash", true), ("balanced", false), ("shuffle", false)])? {
            true if key.is_none() => return Err(options.invalid(STRATEGY, &format!("needs '{KEY}' or a primary key"))),
            true => {}
            false => key = None,
        }
    }
    let is_within = |primary: &Vec<usize>| key.as_ref().is_some_and(|key| key.iter().all(|at| primary.contains(at)));
    if !table.primary_key.as_ref().is_none_or(is_within) {
        return Err(Error::invalid(format!(
            "with this \"{STRATEGY}\" and \"{KEY}\", versions of a row could reach different shards"
        ))
        .with_hint("use 'hash', on columns of the primary key"));
    }
    Ok(key)
}

impl Connector for ClickHouse {
    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(self)
    }
}

impl Writable for ClickHouse {
    fn traits(&self) -> Result<SinkTraits> {
        Ok(self.batching.traits())
    }

    fn sink(&self, _id: SinkId, setting: Setting) -> Result<Arc<dyn Sink>> {
        let client = Client::new(&self.client, self.shards[0][0].scheme() == "https", &setting)?;
        let session = Arc::new(Session { client, username: self.username.clone(), password: self.password.clone() });
        let table = self.clone();
        Ok(self.batching.sink(move || Box::new(Writer::new(table.clone(), session.clone()))))
    }
}
