//! A table as its database has it, and how a declared table's columns match that.

use std::fmt;

use freshet_data::{Error, Field, Result, TypeKind};
use serde::{Deserialize, Serialize};

use super::{Connection, Dialect, mysql, postgres};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct TableName {
    /// For MySQL, the database.
    pub schema: String,
    pub name: String,
}

#[derive(Clone)]
pub(crate) struct Schema {
    pub dialect: Dialect,
    pub table: TableName,
    pub columns: Vec<Stored>,
    /// Each set of columns that is unique, the primary key first.
    pub unique: Vec<Vec<usize>>,
    pub has_primary_key: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub name: String,
    /// Its type as the database shows it.
    pub shown: String,
    /// Its type without a length, so that a cast to it cuts nothing off.
    pub base: String,
    /// The type that holds its values best.
    pub kind: TypeKind,
    pub form: Form,
    pub nullable: bool,
    pub generated: bool,
    /// MySQL's. It is empty where there is none, as is the collation.
    pub charset: String,
    pub collation: String,
}

/// What a [`Stored::kind`] leaves unsaid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Plain,
    /// Text that is read with spaces after it, which do not count.
    Padded,
    /// A number that may have more digits than a `DECIMAL`.
    LongNumber,
    Uuid,
    Enum,
    Set,
    /// It has a spelling, and nothing else is known.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Use {
    Read,
    Write,
}

impl TableName {
    pub fn quoted(&self, dialect: Dialect) -> String {
        format!("{}.{}", dialect.name(&self.schema), dialect.name(&self.name))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table \"{}.{}\"", self.schema, self.name)
    }
}

impl Connection {
    /// The tables and views that the user can see, in order, without the server's own. With `schema`, only its own.
    pub async fn tables(&mut self, schema: Option<&str>, with_views: bool) -> Result<Vec<TableName>> {
        let mut sql = match self.dialect() {
            Dialect::Postgres => format!(
                "SELECT * FROM (SELECT nspname AS table_schema, relname FROM pg_class JOIN pg_namespace n \
                 ON n.oid = relnamespace WHERE relkind IN ('r', 'p'{}) AND NOT relispartition) t \
                 WHERE table_schema !~ '^(pg_|information_schema$)'",
                if with_views { ", 'v', 'm', 'f'" } else { "" }
            ),
            Dialect::Mysql => format!(
                "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED'{}) \
                 AND table_schema NOT IN ('mysql', 'sys', 'performance_schema')",
                if with_views { ", 'VIEW'" } else { "" }
            ),
        };
        sql.extend(schema.map(|schema| format!(" AND table_schema = {}", self.dialect().text(schema))));
        let found = self.query(&sql).await?;
        let mut tables: Vec<_> =
            (0..found.len()).map(|row| TableName { schema: found.text(row, 0), name: found.text(row, 1) }).collect();
        tables.sort();
        Ok(tables)
    }

    /// The table that `written` names: `table` or `schema.table`, with either part in quotes or not.
    pub async fn find(&mut self, written: &str) -> Result<Option<Schema>> {
        let (dialect, mut quoted) = (self.dialect(), false);
        let is_dot = |c| {
            quoted ^= matches!(c, '"' | '`');
            c == '.' && !quoted
        };
        let unquoted = |part: &str| {
            let inside = |quote: &str| Some(part.strip_circumfix(quote, quote)?.replace(&quote.repeat(2), quote));
            inside("\"").or_else(|| inside("`")).unwrap_or_else(|| part.to_owned())
        };
        let mut parts: Vec<_> = written.splitn(2, is_dot).map(unquoted).collect();
        let (name, schema) = (parts.pop().unwrap_or_default(), parts.pop());
        let table = if dialect == Dialect::Mysql {
            TableName { schema: schema.unwrap_or_else(|| self.server.address.database.clone()), name }
        } else {
            // Flink leaves names unquoted, so PostgreSQL takes them in lower case.
            let either = |name: &str| format!("IN ({0}, lower({0}))", dialect.text(name));
            let sql = format!(
                "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
                 WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relname {} AND {} ORDER BY relname = {} DESC, nspname",
                either(&name),
                schema.map_or("pg_table_is_visible(c.oid)".into(), |schema| format!("nspname {}", either(&schema))),
                dialect.text(&name)
            );
            let found = self.query(&sql).await?;
            if found.is_empty() {
                return Ok(None);
            }
            TableName { schema: found.text(0, 0), name: found.text(0, 1) }
        };
        self.describe(&table).await
    }

    /// As [`Self::find`], for a table that must exist.
    pub async fn require(&mut self, written: &str) -> Result<Schema> {
        if let Some(schema) = self.find(written).await? {
            return Ok(schema);
        }
        let (tables, address) = (self.tables(None, true).await?, &self.server.address);
        let message = format!("{address} has no table \"{written}\" that user \"{}\" can see", address.user);
        Err(Error::failed(message).suggest(written, tables.iter().map(|table| table.name.as_str())))
    }

    pub async fn describe(&mut self, table: &TableName) -> Result<Option<Schema>> {
        let dialect = self.dialect();
        let (columns, sql) = match dialect {
            Dialect::Postgres => (postgres::columns(self, table).await?, postgres::unique_keys(table)),
            Dialect::Mysql => (mysql::columns(self, table).await?, mysql::unique_keys(table)),
        };
        let found = self.query(&sql).await?;
        let rows: Vec<_> = (0..found.len()).collect();
        let place = |&row: &usize| columns.iter().position(|column| column.name == found.text(row, 2));
        let unique =
            rows.chunk_by(|&a, &b| found.same([a, b], &[0])).filter_map(|rows| rows.iter().map(place).collect());
        let (unique, has_primary_key) = (unique.collect(), !found.is_empty() && found.flag(0, 1));
        Ok((!columns.is_empty()).then(|| Schema { dialect, table: table.clone(), columns, unique, has_primary_key }))
    }

    /// Makes MySQL spell the instants of `columns` in UTC, where none is ambiguous. Otherwise the session keeps the
    /// server's zone, which views, triggers and defaults may depend on.
    pub async fn prepare_for(&mut self, schema: &Schema, columns: &[usize]) -> Result<()> {
        if self.dialect() == Dialect::Mysql && columns.iter().any(|&place| schema.columns[place].is_instant()) {
            self.execute("SET time_zone = '+00:00'").await?;
        }
        Ok(())
    }
}

impl Schema {
    /// A name in another case will do, as it does for the databases.
    pub fn position(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase()))
    }

    /// Columns that tell all rows apart.
    pub fn key(&self) -> Option<&[usize]> {
        self.unique.iter().find(|key| key.iter().all(|&column| !self.columns[column].nullable)).map(Vec::as_slice)
    }

    /// The column for each of `fields`, or an error that has a line for each that does not match.
    pub fn matching<'a>(&self, fields: impl IntoIterator<Item = &'a Field>, purpose: Use) -> Result<Vec<usize>> {
        let (mut places, mut faults) = (Vec::new(), String::new());
        for Field { name, ty } in fields {
            let fault = match self.position(name).map(|place| (place, &self.columns[place])) {
                None => match freshet_data::closest(name, self.columns.iter().map(|column| column.name.as_str())) {
                    Some(meant) => format!("is not there; did you mean \"{meant}\"?"),
                    None => "is not there".into(),
                },
                Some((_, stored)) if purpose == Use::Write && stored.generated => {
                    "is generated, so it cannot be written".into()
                }
                Some((place, stored)) if stored.fits(&ty.kind, purpose) => {
                    places.push(place);
                    continue;
                }
                Some((_, Stored { shown, kind, .. })) => {
                    format!("is declared {}, but is {shown}; declare it {kind}", ty.kind)
                }
            };
            faults += &format!("\n  column \"{name}\" {fault}");
        }
        if faults.is_empty() {
            return Ok(places);
        }
        Err(Error::failed(format!("the database's {} does not match its declaration:{faults}", self.table)))
    }
}

impl Stored {
    pub fn is_instant(&self) -> bool {
        matches!(self.element(), TypeKind::TimestampLtz(_))
    }

    /// The type of an array's elements, or of any other column's values.
    pub fn element(&self) -> &TypeKind {
        if let TypeKind::Array(element) = &self.kind { &element.kind } else { &self.kind }
    }

    fn fits(&self, declared: &TypeKind, purpose: Use) -> bool {
        let (stored, declared) = match (&self.kind, declared) {
            (TypeKind::Array(stored), TypeKind::Array(declared)) => (&stored.kind, &declared.kind),
            (TypeKind::Array(_), _) => return declared.is_text(),
            both => both,
        };
        if self.form == Form::LongNumber {
            return declared.is_numeric() || declared.is_text();
        }
        let (from, to) = if purpose == Use::Read { (stored, declared) } else { (declared, stored) };
        let is_whole = from.is_integer() || matches!(from, TypeKind::Decimal { scale: 0, .. });
        match to {
            _ if from.is_nested() || to.is_nested() => false,
            _ if from.is_binary() || to.is_binary() => from.is_binary() && to.is_binary(),
            // The database converts text, and anything to text.
            _ if purpose == Use::Write && (from.is_text() || to.is_text()) => true,
            // MySQL's BOOLEAN is a number, and may hold any small one.
            _ if *from == TypeKind::Boolean => from == to || (to.is_integer() && self.base != "boolean"),
            TypeKind::Boolean => from.is_integer(),
            _ if to.is_integer() => is_whole,
            _ if to.is_numeric() => from.is_numeric(),
            _ if to.is_text() => from.is_text() || matches!(from, TypeKind::Decimal { .. }),
            _ if to.is_timestamp() => from.is_timestamp(),
            _ => std::mem::discriminant(from) == std::mem::discriminant(to),
        }
    }
}
