//! A server's databases and tables, as a catalog of `jdbc` tables. Each question is asked of the server anew.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_data::{Field, Result, SqlType};
use freshet_plan::{ExternalCatalog, Table};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::database::{Address, Connection, Dialect, TableName};
use crate::options::{OptionSpec, TableOptions, optional};
use crate::registry::Setting;
use crate::runtime::RUNTIME;
use crate::secrets;

pub(crate) const OPTIONS: &[OptionSpec] = &[
    optional("type", "`jdbc`.").required(),
    optional("base-url", "A table's `url`, with or without its database.").required(),
    optional("default-database", "The database that `USE CATALOG` starts in, if the URL has none."),
    optional("username", "The user."),
    optional("password", "The user's password."),
];

/// Shorter than a job's, since other scripts wait while a coordinator plans.
const CONNECT_TIME: Duration = Duration::from_secs(5);

struct Catalog {
    /// As they were written, so that the tables name the same secrets.
    options: BTreeMap<String, String>,
    default_database: String,
    setting: Setting,
}

/// Does no I/O.
pub(crate) fn open(written: &BTreeMap<String, String>, setting: Setting) -> Result<Arc<dyn ExternalCatalog>> {
    secrets::check_written(written)?;
    let all = TableOptions::new(written);
    let options = all.declare("", &[OPTIONS]);
    all.refuse_unknown()?;
    // A secret may stand for a part of the URL, since each table's is made from it.
    let in_url = match super::address(&options, "base-url") {
        Err(error) if !options.is_deferred("base-url") || !options.required("base-url")?.contains("://") => {
            return Err(error);
        }
        address => address.map(|address| address.database).unwrap_or_default(),
    };
    let default_database = match options.text("default-database") {
        None if !in_url.is_empty() => in_url,
        Some(named) if !in_url.is_empty() && named != in_url => {
            return Err(options.invalid("default-database", "names another database than \"base-url\" does"));
        }
        _ => options.required("default-database")?.into(),
    };
    Ok(Arc::new(Catalog { options: written.clone(), default_database, setting }))
}

impl Catalog {
    fn ask<T>(&self, database: &str, ask: impl AsyncFnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let resolved = secrets::resolve(&self.options)?;
        let address = super::address(&TableOptions::resolved(&resolved).declare("", &[OPTIONS]), "base-url")?;
        let connect_timeout = address.connect_timeout.or(Some(CONNECT_TIME));
        let server = Address { database: database.into(), connect_timeout, ..address }.server(&self.setting);
        RUNTIME.block_on(async { ask(&mut Connection::open(&server).await?).await })
    }

    fn url(&self, database: &str) -> String {
        let base = self.options["base-url"].trim();
        let (front, parameters) = base.split_at(base.find('?').unwrap_or(base.len()));
        let server: Vec<_> = front.splitn(4, '/').take(3).collect();
        format!(
            "{}/{}{parameters}",
            server.join("/"),
            utf8_percent_encode(database, NON_ALPHANUMERIC).to_string().replace("%5F", "_")
        )
    }
}

/// As [`Connection::find`] takes it.
fn written(table: &TableName, dialect: Dialect) -> String {
    let part = |name: &str| if name.contains(['.', '"', '`']) { dialect.name(name) } else { name.into() };
    if dialect == Dialect::Postgres {
        format!("{}.{}", part(&table.schema), part(&table.name))
    } else {
        part(&table.name)
    }
}

impl ExternalCatalog for Catalog {
    fn default_database(&self) -> &str {
        &self.default_database
    }

    fn databases(&self) -> Result<Vec<String>> {
        let found = self.ask(&self.default_database, async |connection| {
            connection
                .query(match connection.dialect() {
                    Dialect::Postgres => "SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate",
                    Dialect::Mysql => {
                        "SELECT schema_name FROM information_schema.schemata \
                     WHERE schema_name NOT IN ('information_schema', 'mysql', 'performance_schema', 'sys')"
                    }
                })
                .await
        })?;
        Ok((0..found.len()).map(|row| found.text(row, 0)).collect())
    }

    fn tables(&self, database: &str) -> Result<Vec<String>> {
        self.ask(database, async |connection| {
            let dialect = connection.dialect();
            let tables = connection.tables((dialect == Dialect::Mysql).then_some(database), true).await?;
            Ok(tables.iter().map(|table| written(table, dialect)).collect())
        })
    }

    fn table(&self, database: &str, name: &str) -> Result<Option<Table>> {
        let found = self.ask(database, async |connection| connection.find(name).await)?;
        let Some(schema) =
            found.filter(|schema| schema.dialect == Dialect::Postgres || schema.table.schema == database)
        else {
            return Ok(None);
        };
        let mut options = self.options.clone();
        options.retain(|key, _| ["username", "password"].contains(&key.as_str()));
        let own = [
            ("connector", "jdbc".into()),
            ("url", self.url(database)),
            ("table-name", written(&schema.table, schema.dialect)),
        ];
        options.extend(own.map(|(key, value)| (key.into(), value)));
        let columns = schema.columns.iter();
        Ok(Some(Table {
            name: name.into(),
            columns: columns
                .map(|own| Field::new(&own.name, SqlType { kind: own.kind.clone(), nullable: own.nullable }))
                .collect(),
            primary_key: schema.unique.first().filter(|_| schema.has_primary_key).cloned(),
            partition_keys: Vec::new(),
            options,
        }))
    }
}
