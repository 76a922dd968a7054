//! The `jdbc` connector: tables of PostgreSQL, MySQL and MariaDB, scanned, looked up and written.

pub(crate) mod catalog;
mod fence;
mod lookup;
mod pushdown;
mod ranges;
mod scan;
mod sink;

use std::sync::Arc;

use freshet_data::{Field, Result};
use freshet_plan::{Changelog, SinkTraits, SourceTraits, Table};

use self::ranges::Ranges;
use crate::batching::{self, Batching};
use crate::database::{Address, Server};
use crate::lookup::{Lookup, Searchable};
use crate::options::{Options, Use, defaulted, ignored, optional};
use crate::registry::{Connector, ConnectorSpec, Readable, Setting, Writable};
use crate::{PathPolicy, Sink, SinkId, Source, Wanted};

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "jdbc",
    uses: &[Use::Source, Use::Sink, Use::Lookup],
    options: &[
        &[
            optional("url", "`jdbc:postgresql://host:port/database`, `jdbc:mysql://...` or `jdbc:mariadb://...`.")
                .required(),
            optional("table-name", "A table or view: `name` or `schema.name`.").required(),
            optional("username", "The user.").usual(),
            optional("password", "The user's password.").usual(),
            defaulted("connection.max-retry-timeout", "60 s", "How long connecting may take, unless the URL says.")
                .duration(),
            optional("scan.partition.column", "Read ranges of this number, date or timestamp in parallel."),
            optional("scan.partition.num", "How many ranges, up to 10,000.").number(),
            optional("scan.partition.lower-bound", "The least value that is read."),
            optional("scan.partition.upper-bound", "The greatest value that is read."),
            defaulted("filter.handling.policy", "always", "`never` keeps filters from the database.")
                .one_of(&["always", "never"])
                .only(Use::Source),
            ignored("scan.fetch-size", "No effect: a scan always streams."),
            ignored("scan.auto-commit", "No effect."),
            ignored("driver", "No effect."),
        ],
        &batching::options("100", "1 s"),
    ],
    configure,
};

/// A declared table, and where it is.
struct Declared {
    server: Arc<Server>,
    name: String,
    columns: Vec<Field>,
    key: Option<Vec<usize>>,
}

struct Jdbc {
    /// An error while it names a secret.
    address: Result<Address>,
    name: String,
    table: Table,
    ranges: Option<Ranges>,
    push_filters: bool,
    batching: Batching,
}

/// From the option `url`, and `username` and `password`.
fn address(options: &Options<'_>, url: &str) -> Result<Address> {
    let parsed = Address::parse(options.required(url)?);
    let mut address = parsed.map_err(|error| error.context(format_args!("the option \"{url}\"")))?;
    address.user = options.text("username").unwrap_or(&address.user).to_owned();
    address.password = options.text("password").unwrap_or(&address.password).to_owned();
    if address.user.is_empty() {
        options.required("username")?;
    }
    Ok(address)
}

fn configure(table: &Table, options: &Options<'_>) -> Result<Box<dyn Connector>> {
    let timeout = options.duration("connection.max-retry-timeout")?.filter(|timeout| !timeout.is_zero());
    let address = match address(options, "url") {
        Err(error) if !options.is_deferred("url") => return Err(error),
        address => address.map(|address| Address { connect_timeout: address.connect_timeout.or(timeout), ..address }),
    };
    Ok(Box::new(Jdbc {
        address,
        name: options.required("table-name")?.to_owned(),
        table: table.clone(),
        ranges: Ranges::new(table, options)?,
        push_filters: options.choice("filter.handling.policy", &[("always", true), ("never", false)])?,
        batching: Batching::new(table, options)?,
    }))
}

impl Jdbc {
    fn declared(&self, setting: &Setting) -> Result<Arc<Declared>> {
        Ok(Arc::new(Declared {
            server: self.address.clone()?.server(setting),
            name: self.name.clone(),
            columns: self.table.columns.clone(),
            key: self.table.primary_key.clone(),
        }))
    }
}

impl Connector for Jdbc {
    fn as_source(&self) -> Option<&dyn Readable> {
        Some(self)
    }

    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(self)
    }

    fn as_lookup(&self) -> Option<&dyn Searchable> {
        Some(self)
    }
}

impl Readable for Jdbc {
    fn traits(&self) -> Result<SourceTraits> {
        Ok(SourceTraits { changelog: Changelog::InsertOnly, bounded: true, single_reader: false, metadata: Vec::new() })
    }

    fn estimate_rows(&self, _paths: &PathPolicy) -> Option<u64> {
        None
    }

    fn source(&self, wanted: Wanted<'_>, setting: Setting) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(scan::Scan::new(self.declared(&setting)?, wanted, self.ranges, self.push_filters)))
    }
}

impl Searchable for Jdbc {
    fn lookup(&self, keys: &[usize], columns: &[usize], setting: Setting) -> Result<Arc<dyn Lookup>> {
        Ok(Arc::new(lookup::Finder::new(self.declared(&setting)?, keys, columns)))
    }
}

impl Writable for Jdbc {
    fn traits(&self) -> Result<SinkTraits> {
        Ok(self.batching.traits())
    }

    fn sink(&self, id: SinkId, setting: Setting) -> Result<Arc<dyn Sink>> {
        let declared = self.declared(&setting)?;
        Ok(self.batching.sink(move || Box::new(sink::Writer::new(declared.clone(), id.clone()))))
    }
}
