//! Reads the binlog as a replica does.
//!
//! A row image has no names, and the server describes a table only as it is now. So the names come from the log if it
//! has them (`binlog_row_metadata = FULL`), or else from the position, or else from the table if it fits the image.

use std::time::Duration;

use foldhash::HashMap;
use freshet_data::{Error, Result};
use futures::{FutureExt, StreamExt};
use mysql_async::binlog::events::{Event, EventData, OptionalMetaExtractor, RowsEventData, TableMapEvent};
use mysql_async::{BinlogStream, BinlogStreamRequest};

use super::statement::{Effect, changed_columns, effects};
use super::values::{Logged, Spelling};
use super::{Binlog, OFFSET_BITS, SQL, check_place, place, privileged};
use crate::cdc::Capture;
use crate::cdc::changes::{Captured, Changes, Images, keeps_values};
use crate::cdc::position::{Origin, Position, Transaction};
use crate::cdc::reading::Reading;
use crate::database::{Cells, Connection, Outlet, Stored, TableName, mysql_error, within};

/// The server sends a heartbeat every second.
const SILENCE: Duration = Duration::from_secs(60);
const TABLE_MAP: u8 = 19;
const INCIDENT: u8 = 26;
const HEARTBEATS: [u8; 2] = [27, 41];
const MARIADB_GTID: u8 = 162;
/// MariaDB's events of compressed statements and rows.
const COMPRESSED: std::ops::RangeInclusive<u8> = 165..=171;

pub(in crate::cdc) async fn follow(
    capture: &Capture,
    binlog: Binlog,
    position: Position,
    outlet: Outlet,
) -> Result<()> {
    let (address, at) = (&capture.server.address, position.mark.at);
    let mut connection = Connection::open(&capture.server).await?;
    check_place(&mut connection, &binlog, at).await?;
    let settings = "SET @master_heartbeat_period = 1000000000, @source_heartbeat_period = 1000000000, @mariadb_slave_capability = 4";
    connection.execute(settings).await?;
    let (connection, file) = (connection.into_mysql()?, binlog.file(at));
    // A server drops a replica when another comes with its id. People choose small ones.
    let request =
        BinlogStreamRequest::new(fastrand::u32(1 << 30..)).with_filename(file.as_bytes()).with_pos((at as u32).into());
    let stream = async { connection.get_binlog_stream(request).await.map_err(mysql_error) };
    let log = Log {
        capture,
        changes: Changes::new(capture, position, outlet),
        binlog,
        end: at,
        has_format: false,
        group: None,
        ids: HashMap::default(),
        tables: HashMap::default(),
    };
    let read = async { log.read(within(address, address.time_to_connect(), stream).await?).await };
    read.await.map_err(privileged(&address.user))
}

struct Log<'a> {
    capture: &'a Capture,
    changes: Changes<'a>,
    binlog: Binlog,
    /// Of the last event that has a place.
    end: u64,
    /// Until the first description of the format, a checksum cannot be told from the end of a file's name.
    has_format: bool,
    /// The open transaction.
    group: Option<Group>,
    /// The captured tables among those that it has mapped.
    ids: HashMap<u64, TableName>,
    /// With the event that last mapped each. The mapping is made at its first change that counts.
    tables: HashMap<TableName, (Event, Option<Mapping>)>,
}

#[derive(Default)]
struct Group {
    /// Logged when it is prepared, and perhaps rolled back later.
    is_xa: bool,
    has_rows: bool,
}

struct Mapping {
    table: Captured,
    logged: Vec<Logged>,
    /// The image's column for each cell.
    cells: Vec<(usize, Spelling)>,
    images: Cells,
}

fn broken(_: std::io::Error) -> Error {
    Reading::broken()
}

impl Log<'_> {
    async fn read(mut self, mut stream: BinlogStream) -> Result<()> {
        let address = &self.capture.server.address;
        loop {
            let event = match stream.next().now_or_never() {
                Some(event) => event,
                None => {
                    self.changes.flush(self.group.is_none()).await;
                    within(address, address.socket_timeout.unwrap_or(SILENCE), stream.next().map(Ok)).await?
                }
            };
            let event = event
                .ok_or_else(|| Error::unavailable("the server is shutting down"))
                .and_then(|event| event.map_err(mysql_error));
            self.take(event.map_err(|error| error.context(address))?).await?;
        }
    }

    async fn take(&mut self, event: Event) -> Result<()> {
        let header = event.header();
        // Events inside a compressed transaction have no place, and one past 4 GiB has a wrong one.
        let end = self.end >> OFFSET_BITS << OFFSET_BITS | u64::from(header.log_pos());
        let is_placed = end >= self.end || header.log_pos() == 0;
        if !HEARTBEATS.contains(&header.event_type_raw()) {
            self.end = self.end.max(end);
        }
        let millis = i64::from(header.timestamp()) * 1000;
        let transaction = Transaction { at: self.end - 1, id: 0, millis };
        match header.event_type_raw() {
            TABLE_MAP => return self.note_table(event),
            MARIADB_GTID => {
                let flags = event.data().get(12).copied().unwrap_or(0);
                self.group = (flags & 1 == 0).then_some(Group { is_xa: flags & 64 != 0, has_rows: false });
                self.begin(millis).await;
                return Ok(());
            }
            INCIDENT => self.capture.unlogged("the server has noted in its binlog that it lost events".into())?,
            code if COMPRESSED.contains(&code) => {
                return Err(Error::failed("the binlog was written with log_bin_compress on"));
            }
            // The client cannot read some events that say nothing about rows. It unpacks a compressed transaction (40),
            // but passes over one that it cannot read.
            2 | 4 | 15 | 16 | 18 | 23..=25 | 30..=32 | 38..=40 => {}
            _ => return Ok(()),
        }
        let ends_group = match event.read_data().map_err(broken)? {
            Some(EventData::FormatDescriptionEvent(_)) => {
                self.has_format = true;
                return Ok(());
            }
            Some(EventData::RotateEvent(rotate)) if self.has_format => {
                (self.end, self.group) = (self.end.max(place(&rotate.name(), rotate.position() as u32)?.1), None);
                self.changes.advance(self.end).await;
                return Ok(());
            }
            Some(EventData::RowsEvent(rows)) => return self.rows(&rows, transaction).await,
            Some(EventData::QueryEvent(query)) => self.statement(&query.query(), &query.schema(), transaction).await?,
            Some(EventData::ExecuteLoadQueryEvent(load)) => {
                self.statement(&load.query(), &load.schema(), transaction).await?
            }
            Some(EventData::XidEvent(_) | EventData::XaPrepareLogEvent(_)) => true,
            _ => false,
        };
        if ends_group {
            self.group = None;
            self.ids.clear();
            if is_placed {
                self.changes.advance(self.end).await;
            }
        }
        Ok(())
    }

    async fn save(&mut self) {
        self.changes.set_origin(Origin::Mysql(self.binlog.clone())).await;
    }

    async fn begin(&mut self, millis: i64) {
        if self.binlog.since.take_if(|since| millis / 1000 >= *since).is_some() {
            self.save().await;
        }
    }

    /// Returns whether the log is now between transactions.
    async fn statement(&mut self, text: &str, database: &str, transaction: Transaction) -> Result<bool> {
        if text == "BEGIN" || text.starts_with("XA START") {
            self.group = Some(Group { is_xa: text != "BEGIN", has_rows: false });
            self.begin(transaction.millis).await;
            return Ok(false);
        }
        if text.starts_with("ROLLBACK") && self.group.as_ref().is_some_and(|group| group.has_rows) {
            return Err(Error::failed(
                "the binlog has changes that were rolled back, since their transaction also wrote a table that cannot be",
            ));
        }
        if text == "COMMIT" || text == "ROLLBACK" {
            return Ok(true);
        }
        for (table, effect) in effects(text, database) {
            let is_database = table.name.is_empty() && self.capture.choices.schemas.matches(&table.schema);
            if self.binlog.since.is_some() || !(is_database || self.capture.matches(&table)) {
                continue;
            }
            let is_past = self.changes.is_past(&table, transaction);
            match effect {
                Effect::Emptied(statement) => self.changes.removed(&table, statement, transaction)?,
                Effect::Renamed if !is_past => {
                    return Err(Error::failed(format!(
                        "a table was renamed from or to {table}, and the log does not have its rows"
                    ))
                    .with_hint("start the job afresh, for a new snapshot"));
                }
                Effect::Written if !is_past => {
                    return Err(Error::failed(format!(
                        "a change to {table} was logged as a statement, without its rows"
                    ))
                    .with_hint("every session must keep binlog_format = ROW; then start the job afresh"));
                }
                Effect::Altered | Effect::Reshaped if !is_past => self.altered(&table, text).await?,
                _ => {}
            }
            self.tables.clear();
            if !matches!(effect, Effect::Altered | Effect::Written | Effect::Emptied("TRUNCATE" | "ALTER TABLE")) {
                self.binlog.forget(&table);
                self.save().await;
            }
        }
        Ok(self.group.is_none())
    }

    /// An `ALTER TABLE` logs no rows, also where it changes their values.
    async fn altered(&mut self, table: &TableName, statement: &str) -> Result<()> {
        let mut changed = changed_columns(statement);
        changed
            .retain(|(name, _)| self.capture.table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name)));
        if changed.is_empty() {
            return Ok(());
        }
        // MySQL logs the statement a moment before it shows its effect, and holds the table's lock until then.
        self.changes.connection().await?.query(&format!("SELECT 1 FROM {} LIMIT 0", table.quoted(SQL))).await?;
        let decoder = self.changes.describe(table).await?.decoder;
        for Stored { name, kind, .. } in decoder.stored() {
            let is_rounded =
                |(other, column, old): &(_, String, _)| other == table && column == name && !keeps_values(old, kind);
            if changed.iter().any(|(column, goes)| *goes && column.eq_ignore_ascii_case(name)) {
                self.capture.unlogged(format!("column \"{name}\" of {table} was replaced by another of that name"))?;
            } else if self.binlog.fractions.iter().any(is_rounded) {
                self.capture.unlogged(format!("ALTER TABLE rewrote column \"{name}\" of {table}"))?;
            }
        }
        self.binlog.note_types(&decoder);
        self.save().await;
        Ok(())
    }

    fn note_table(&mut self, event: Event) -> Result<()> {
        let map: TableMapEvent<'_> = event.read_event().map_err(broken)?;
        let (id, name) =
            (map.table_id(), TableName { schema: map.database_name().into(), name: map.table_name().into() });
        let known = self.tables.get(&name).map(|(known, _)| known.data() == event.data());
        if known.is_none() && (name.schema == "mysql" || !self.capture.matches(&name)) {
            return Ok(());
        }
        if known != Some(true) {
            self.tables.insert(name.clone(), (event, None));
        }
        self.ids.insert(id, name);
        Ok(())
    }

    async fn mapping(&mut self, name: &TableName, event: &Event) -> Result<Mapping> {
        let (map, table): (TableMapEvent<'_>, _) =
            (event.read_event().map_err(broken)?, self.changes.describe(name).await?);
        let logged = |column| Logged::new(map.get_column_type(column).ok()??, map.get_column_metadata(column)?);
        let logged = (0..map.columns_count() as usize).map(logged).collect::<Option<Vec<_>>>().ok_or_else(|| {
            Error::failed(format!(
                "{name} has a compressed column, or a time in the format of MySQL 5.5, which cannot be captured"
            ))
        })?;
        let extras = OptionalMetaExtractor::new(map.iter_optional_meta()).map_err(broken)?;
        let mut names = extras
            .iter_column_name()
            .map(|name| Ok(name?.name().into_owned()))
            .collect::<Result<Vec<_>, _>>()
            .map_err(broken)?;
        let (schema, known) =
            (&table.decoder.schema, self.binlog.shape(name).filter(|known| known.len() <= logged.len()));
        let current: Vec<_> = schema.columns.iter().map(|column| column.name.clone()).collect();
        if names.is_empty() {
            let fits = logged.len() == current.len()
                && logged.iter().zip(&schema.columns).all(|(logged, column)| logged.agrees_with(column));
            names = match known {
                Some(known) if !current.starts_with(known) => known.to_vec(),
                Some(_) => current,
                None if fits => {
                    self.binlog.learn(schema);
                    self.save().await;
                    current
                }
                None => Vec::new(),
            };
        }
        let cell = |column: &Stored| {
            let place = names.iter().position(|name| *name == column.name);
            let place = place
                .filter(|&place| logged.get(place).is_some_and(|logged| logged.agrees_with(column)))
                .ok_or_else(|| {
                    Error::failed(format!(
                        "{name} has been altered, and column \"{}\" cannot be found in its earlier rows in the binlog",
                        column.name
                    ))
                    .with_hint("start the job afresh; with binlog_row_metadata = FULL the binlog names its columns")
                })?;
            Ok((place, Spelling::new(column, name)?))
        };
        let cells = table.decoder.stored().map(cell).collect::<Result<Vec<_>>>()?;
        Ok(Mapping { images: Cells::new(cells.len()), table, logged, cells })
    }

    async fn rows(&mut self, rows: &RowsEventData<'_>, transaction: Transaction) -> Result<()> {
        let counts = |name: &&TableName| self.binlog.since.is_none() && !self.changes.is_past(name, transaction);
        let Some(name) = self.ids.get(&rows.table_id()).filter(counts).cloned() else { return Ok(()) };
        let (before, after) = (rows.columns_before_image(), rows.columns_after_image());
        if matches!(rows, RowsEventData::PartialUpdateRowsEvent(_))
            || before.into_iter().chain(after).any(|columns| !columns.all())
        {
            return Err(Error::failed(format!("a change to {name} was logged without its whole rows"))
                .with_hint("every session must keep binlog_row_image = FULL, and binlog_row_value_options empty"));
        }
        let group = self.group.get_or_insert_default();
        if group.is_xa {
            return Err(Error::failed(format!("an XA transaction changed {name}; such changes cannot be captured")));
        }
        group.has_rows = true;
        let (event, mapping) = self.tables.remove(&name).ok_or_else(Reading::broken)?;
        let mut mapping = match mapping {
            Some(mapping) => mapping,
            None => self.mapping(&name, &event).await?,
        };
        let kind = match (before, after) {
            (Some(_), Some(_)) => Images::Update,
            (Some(_), None) => Images::Delete,
            _ => Images::Insert,
        };
        let (mut data, mut values) = (Reading(rows.rows_data()), Vec::new());
        while !data.0.is_empty() {
            mapping.images.clear();
            for _ in 0..if kind == Images::Update { 2 } else { 1 } {
                mapping.take_image(&mut data, &mut values).map_err(|error| error.context(&name))?;
            }
            self.changes.record(&mapping.table, transaction, kind, &mapping.images).await?;
        }
        self.tables.insert(name, (event, Some(mapping)));
        Ok(())
    }
}

impl Mapping {
    fn take_image<'a>(&mut self, data: &mut Reading<'a>, values: &mut Vec<Option<&'a [u8]>>) -> Result<()> {
        let nulls = data.bytes(self.logged.len().div_ceil(8))?;
        values.clear();
        for (place, logged) in self.logged.iter().enumerate() {
            values.push(if nulls[place / 8] >> (place % 8) & 1 == 1 { None } else { Some(logged.take(data)?) });
        }
        for (place, spelling) in &self.cells {
            match values[*place] {
                Some(value) => self.images.push_with(|out| spelling.write(&self.logged[*place], value, out))?,
                None => self.images.push(None),
            }
        }
        if self.cells.is_empty() {
            self.images.push(None);
        }
        Ok(())
    }
}
