//! Change capture: `postgres-cdc` and `mysql-cdc`. One reader gives a snapshot of each table, and then the log.
//!
//! The log's start is fixed before any row is read. Each table is then read in the order of its key, from a consistent
//! view whose place in the log is known exactly. After a restore the rest of a table comes from a later view, so a table
//! may consist of several parts. A change in the log is given unless the view of its row's part already held it.
//! Invariant: every retraction equals a row that was given before, and no change is given twice.

mod changes;
mod mysql;
mod options;
mod position;
mod postgres;
mod reading;
mod snapshot;

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_data::{Error, Field, Result, SqlType, TypeKind};
use freshet_plan::{Changelog, SourceTraits, Table, TableColumn};
use tokio::sync::watch;

pub use self::mysql::fuzz_binlog_value;
use self::options::{Choices, Startup};
pub(crate) use self::options::{MYSQL, POSTGRES};
use self::position::{Origin, Position};
use crate::database::{Address, Connection, Decoder, Dialect, Feed, Outlet, Output, Server, TableName, Use};
use crate::registry::{Connector, Readable, Setting};
use crate::runtime::RUNTIME;
use crate::source::{load, store};
use crate::{Holder, PathPolicy, RowOrder, Source, Split, SplitReader, Wanted};

struct Cdc {
    address: Address,
    table: Table,
    choices: Choices,
}

impl Connector for Cdc {
    fn as_source(&self) -> Option<&dyn Readable> {
        Some(self)
    }
}

impl Readable for Cdc {
    fn traits(&self) -> Result<SourceTraits> {
        const TEXT: SqlType = TypeKind::STRING.not_null();
        let mut metadata = vec![("table_name", TEXT), ("database_name", TEXT), ("row_kind", TEXT)];
        metadata.push(("op_ts", TypeKind::TimestampLtz(3).not_null()));
        metadata.extend((self.address.dialect == Dialect::Postgres).then_some(("schema_name", TEXT)));
        let bounded = self.choices.startup == Startup::Snapshot;
        let changelog = match () {
            () if bounded || self.choices.appends => Changelog::InsertOnly,
            () if self.choices.upserts => Changelog::Upsert,
            () => Changelog::Retract,
        };
        Ok(SourceTraits { changelog, bounded, single_reader: true, metadata })
    }

    fn estimate_rows(&self, _paths: &PathPolicy) -> Option<u64> {
        None
    }

    fn source(&self, wanted: Wanted<'_>, setting: Setting) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(Arc::new(Capture {
            server: self.address.server(&setting),
            table: self.table.clone(),
            choices: self.choices.clone(),
            wanted: wanted.columns.to_vec(),
            confirmed: watch::Sender::new(0),
        })))
    }

    fn for_preview(&self, options: &mut BTreeMap<String, String>) -> Option<&'static str> {
        if self.address.dialect != Dialect::Postgres || self.choices.startup == Startup::Snapshot {
            return None;
        }
        options.remove("debezium.snapshot.mode");
        options.insert("scan.startup.mode".into(), "snapshot".into());
        Some("is read as it is now, without later changes, since those need a replication slot")
    }
}

struct Capture {
    server: Arc<Server>,
    table: Table,
    choices: Choices,
    wanted: Vec<TableColumn>,
    /// The place in the log up to which checkpoints are complete.
    confirmed: watch::Sender<u64>,
}

impl Capture {
    fn matches(&self, table: &TableName) -> bool {
        self.choices.schemas.matches(&table.schema) && self.choices.tables.matches(&table.name)
    }

    /// `what` has changed rows, and the log does not have the changes.
    fn unlogged(&self, what: String) -> Result<()> {
        if self.choices.skips_truncate {
            return Ok(());
        }
        Err(Error::failed(format!("{what}, and the log does not say how each row changed")).with_hint(
            "start the job afresh, or set 'debezium.skipped.operations' = 't' to go on with the rows as they were",
        ))
    }

    /// The tables that match now, in order. There is at least one.
    async fn tables(&self, connection: &mut Connection) -> Result<Vec<TableName>> {
        let (tables, others): (Vec<_>, Vec<_>) =
            connection.tables(None, false).await?.into_iter().partition(|table| self.matches(table));
        if !tables.is_empty() {
            return Ok(tables);
        }
        let (address, Choices { schemas, tables, .. }) = (&self.server.address, &self.choices);
        let message = format!(
            "{address} has no table \"{}.{}\" that user \"{}\" can see",
            schemas.text, tables.text, address.user
        );
        Err(Error::failed(message).suggest(&tables.text, others.iter().map(|table| table.name.as_str())))
    }

    /// For the table as it is now, which must match the declaration.
    async fn decoder(&self, connection: &mut Connection, table: &TableName) -> Result<Arc<Decoder>> {
        let schema = connection.describe(table).await?;
        let schema = Arc::new(schema.ok_or_else(|| Error::failed(format!("{table} was dropped or renamed")))?);
        schema.matching(&self.table.columns, Use::Read)?;
        let key = match (schema.key(), &self.choices.key_column) {
            (Some(key), _) => key.to_vec(),
            (None, Some(name)) => vec![snapshot::key_column(&schema, name)?],
            (None, None) if self.choices.startup.takes_snapshot() => {
                return Err(Error::failed(format!(
                    "{table} has no primary key, by which its snapshot could be resumed"
                ))
                .with_hint("name a NOT NULL column in \"scan.incremental.snapshot.chunk.key-column\""));
            }
            (None, None) => Vec::new(),
        };
        let physical = |column: &TableColumn| match column {
            TableColumn::Physical(index) => Some(self.table.columns[*index].clone()),
            TableColumn::Metadata(_) => None,
        };
        let fields: Vec<Field> = self.wanted.iter().filter_map(physical).collect();
        let mut decoder = Decoder::new(schema, &fields, &key, &self.server.zone)?;
        for (place, column) in self.wanted.iter().enumerate() {
            let TableColumn::Metadata(key) = column else { continue };
            let output = match key.as_str() {
                "op_ts" => Output::Time,
                "row_kind" => Output::Kind,
                "table_name" => Output::Constant(table.name.clone()),
                "database_name" if connection.dialect() == Dialect::Postgres => {
                    Output::Constant(self.server.address.database.clone())
                }
                _ => Output::Constant(table.schema.clone()),
            };
            decoder.outputs.insert(place, output);
        }
        Ok(Arc::new(decoder))
    }

    async fn start(&self, job: Option<&str>) -> Result<Position> {
        let mut connection = Connection::open(&self.server).await?;
        let (origin, at) = match connection.dialect() {
            _ if self.choices.startup == Startup::Snapshot => (Origin::None, 0),
            Dialect::Postgres => postgres::start(self, &mut connection, job).await?,
            Dialect::Mysql => mysql::start(self, &mut connection).await?,
        };
        Ok(Position::new(origin, at, self.choices.startup.takes_snapshot()))
    }

    async fn fetch(self: Arc<Self>, mut position: Position, outlet: Outlet) -> Result<()> {
        if position.in_snapshot {
            snapshot::read(&self, &mut position, &outlet).await?;
        }
        match position.origin.clone() {
            Origin::None => Ok(()),
            Origin::Postgres(slot) => postgres::follow(&self, &slot, position, outlet).await,
            Origin::Mysql(binlog) => mysql::follow(&self, binlog, position, outlet).await,
        }
    }
}

fn split_at(position: &Position) -> Split {
    Split { id: "changes".into(), size: 1, position: store(position) }
}

impl Holder for Capture {
    fn hold(&self, job: Option<&str>) -> Result<(Split, String)> {
        let position = RUNTIME.block_on(self.start(job))?;
        let Origin::Postgres(slot) = &position.origin else { return Err(Error::internal("a capture has no slot")) };
        Ok((split_at(&position), slot.describe(&self.server.address)))
    }

    fn release(&self, split: &Split) -> Result<()> {
        let Position { origin: Origin::Postgres(slot), mark, .. } = load(&split.position)? else { return Ok(()) };
        RUNTIME.block_on(postgres::release(self, &slot, mark.at))
    }
}

impl Source for Arc<Capture> {
    fn splits(&self, _parallelism: u32, _order: RowOrder) -> Result<Vec<Split>> {
        Ok(vec![split_at(&RUNTIME.block_on(self.start(Some("")))?)])
    }

    fn holder(&self) -> Option<&dyn Holder> {
        let has_slot = self.server.address.dialect == Dialect::Postgres && self.choices.startup != Startup::Snapshot;
        has_slot.then_some(&**self)
    }

    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>> {
        let position = load(&split.position)?;
        Ok(Feed::start(&split.position, |outlet| self.clone().fetch(position, outlet)))
    }

    fn confirm(&self, splits: &[Split]) -> Result<()> {
        for split in splits {
            self.confirmed.send_replace(load::<Position>(&split.position)?.mark.at);
        }
        Ok(())
    }
}
