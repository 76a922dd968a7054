//! MySQL's and MariaDB's side of a capture: their settings, places in their binlogs, and their views.

mod json;
mod log;
mod statement;
mod values;

use freshet_data::{Error, ErrorKind, Result, TypeKind};
use serde::{Deserialize, Serialize};

pub(super) use self::log::follow;
pub use self::values::fuzz_binlog_value;
use super::Capture;
use super::options::{CASCADES, Choices, Startup};
use super::position::{Origin, View};
use crate::database::{Cells, Connection, Decoder, Dialect, Schema, TableName};

const SQL: Dialect = Dialect::Mysql;
/// A place in the log is a file's number, and then so many bits for an offset in the file.
const OFFSET_BITS: u32 = 32;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Binlog {
    /// Places mean nothing on another server.
    server: String,
    /// Of the files' names.
    stem: String,
    /// Transactions are left out until one is this late, in seconds.
    since: Option<i64>,
    /// Rows are logged without the names of their columns. These are the names at this place in the log, where they
    /// are known, each list with the tables that have it.
    shapes: Vec<(Vec<String>, Vec<TableName>)>,
    /// The types of the columns that are read and that an `ALTER` could round.
    #[serde(default)]
    fractions: Vec<(TableName, String, TypeKind)>,
}

impl Binlog {
    fn file(&self, at: u64) -> String {
        format!("{}.{:06}", self.stem, at >> OFFSET_BITS)
    }

    fn shape(&self, table: &TableName) -> Option<&[String]> {
        self.shapes.iter().find(|(_, tables)| tables.contains(table)).map(|(names, _)| names.as_slice())
    }

    fn forget(&mut self, table: &TableName) {
        self.shapes.iter_mut().for_each(|(_, tables)| {
            tables.retain(|other| {
                !other.name.eq_ignore_ascii_case(&table.name) || !other.schema.eq_ignore_ascii_case(&table.schema)
            })
        });
        self.shapes.retain(|(_, tables)| !tables.is_empty());
    }

    fn note_types(&mut self, decoder: &Decoder) {
        let table = &decoder.schema.table;
        self.fractions.retain(|(other, ..)| other != table);
        let is_exact = |kind: &TypeKind| kind.is_integer() || kind.is_text() || kind.is_binary();
        let columns = decoder.stored().filter(|column| !is_exact(&column.kind));
        self.fractions.extend(columns.map(|column| (table.clone(), column.name.clone(), column.kind.clone())));
    }

    fn learn(&mut self, schema: &Schema) {
        self.forget(&schema.table);
        let names: Vec<_> = schema.columns.iter().map(|column| column.name.clone()).collect();
        match self.shapes.iter_mut().find(|(known, _)| *known == names) {
            Some((_, tables)) => tables.push(schema.table.clone()),
            None => self.shapes.push((names, vec![schema.table.clone()])),
        }
    }
}

/// A file's stem, and the place of `offset` in it.
fn place(file: &str, offset: u32) -> Result<(&str, u64)> {
    let parts = file.rsplit_once('.').and_then(|(stem, number)| Some((stem, number.parse::<u32>().ok()?)));
    let (stem, number) = parts.ok_or_else(|| Error::failed(format!("\"{file}\" is not the name of a binlog file")))?;
    Ok((stem, u64::from(number) << OFFSET_BITS | u64::from(offset)))
}

fn privileged(user: &str) -> impl Fn(Error) -> Error {
    move |error| match error.kind() {
        ErrorKind::Failed if error.message().contains("denied") => error.with_hint(format!(
            "run GRANT SELECT, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {}",
            SQL.text(user)
        )),
        _ => error,
    }
}

/// Checks the server's settings, and returns what tells it from others.
async fn check_server(connection: &mut Connection) -> Result<String> {
    const NEEDED: [(&str, &str); 5] = [
        ("log_bin", "ON"),
        ("binlog_format", "ROW"),
        ("binlog_row_image", "FULL"),
        ("binlog_row_value_options", ""),
        ("log_bin_compress", "OFF"),
    ];
    let names: Vec<_> = NEEDED
        .iter()
        .map(|(name, _)| *name)
        .chain(["server_id", "server_uuid", "log_slave_updates", "log_replica_updates"])
        .collect();
    let found =
        connection.query(&format!("SHOW GLOBAL VARIABLES WHERE variable_name IN ('{}')", names.join("', '"))).await?;
    let value = |name: &str| (0..found.len()).find(|&row| found.text(row, 0) == name).map(|row| found.text(row, 1));
    let fault = |(name, needed): &(&str, &str)| {
        value(name).filter(|value| value != needed).map(|value| format!("{name} is '{value}', and must be '{needed}'"))
    };
    let mut faults: Vec<_> = NEEDED.iter().filter_map(fault).collect();
    let unlogged = ["log_replica_updates", "log_slave_updates"]
        .into_iter()
        .find(|name| value(name).is_some_and(|value| value == "OFF"));
    if let Some(name) = unlogged
        && is_replica(connection).await?
    {
        faults.push(format!("it is a replica, so {name} must be 'ON'"));
    }
    if !faults.is_empty() {
        let address = &connection.server.address;
        return Err(Error::failed(format!("{address} is not set up for change capture: {}", faults.join("; "))));
    }
    Ok(value("server_uuid").or(value("server_id")).unwrap_or_default())
}

async fn is_replica(connection: &mut Connection) -> Result<bool> {
    // MariaDB shows its replication only to users with one more privilege, and MySQL 8 has no such variables.
    let found =
        connection.query("SHOW GLOBAL STATUS WHERE variable_name IN ('Slaves_running', 'Slave_running')").await?;
    if found.is_empty() {
        return Ok(!connection.query("SHOW REPLICA STATUS").await?.is_empty());
    }
    Ok((0..found.len()).any(|row| !["0", "OFF"].contains(&found.text(row, 1).as_str())))
}

/// A row that has the last file, the offset of its end, and the databases that are logged and those that are not.
async fn log_status(connection: &mut Connection) -> Result<Cells> {
    let version = connection.query("SELECT VERSION()").await?.text(0, 0);
    let is_old = connection.is_mariadb() || ["5.", "8.0.", "8.1."].iter().any(|old| version.starts_with(old));
    connection.query(if is_old { "SHOW MASTER STATUS" } else { "SHOW BINARY LOG STATUS" }).await
}

async fn check_filters(connection: &mut Connection, tables: &[TableName]) -> Result<()> {
    let status = log_status(connection).await?;
    let [only, never] = [2, 3].map(|column| status.text(0, column));
    let has = |list: &str, table: &TableName| list.split(',').any(|database| database == table.schema);
    let left_out = |table: &&TableName| if only.is_empty() { has(&never, table) } else { !has(&only, table) };
    tables.iter().find(left_out).map_or(Ok(()), |table| {
        Err(Error::failed(format!("the binlog leaves out the database of {table}"))
            .with_hint("change the server's binlog-do-db or binlog-ignore-db"))
    })
}

async fn files(connection: &mut Connection) -> Result<Vec<String>> {
    let found = connection.query("SHOW BINARY LOGS").await.map_err(privileged(&connection.server.address.user))?;
    Ok((0..found.len()).map(|row| found.text(row, 0)).collect())
}

/// The end of the log. For MariaDB, its end as the open transaction sees the tables.
async fn end_of_log(connection: &mut Connection) -> Result<(String, u32)> {
    if connection.is_mariadb() {
        let found = connection.query("SHOW STATUS LIKE 'binlog_snapshot_%'").await?;
        return found.number(1, 1).map(|offset| (found.text(0, 1), offset));
    }
    let found = log_status(connection).await?;
    found.number(0, 1).map(|offset| (found.text(0, 0), offset))
}

async fn begin(connection: &mut Connection) -> Result<()> {
    connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").await?;
    connection.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY").await
}

pub(super) async fn start(capture: &Capture, connection: &mut Connection) -> Result<(Origin, u64)> {
    let (server, choices) = (check_server(connection).await?, &capture.choices);
    let oldest = files(connection).await?.into_iter().next().unwrap_or_default();
    let is_now = matches!(choices.startup, Startup::Initial | Startup::Latest);
    let (file, offset) = match choices.startup {
        _ if is_now => {
            begin(connection).await?;
            let end = end_of_log(connection).await?;
            connection.execute("COMMIT").await.map(|()| end)?
        }
        Startup::Specific => choices.offset.clone(),
        _ => (oldest, 4),
    };
    let (stem, at) = place(&file, offset)?;
    let since = choices.start_millis.map(|millis| millis.div_euclid(1000));
    let mut binlog = Binlog { server, stem: stem.into(), since, shapes: Vec::new(), fractions: Vec::new() };
    let tables = capture.tables(connection).await?;
    check_filters(connection, &tables).await?;
    for table in tables {
        let decoder = capture.decoder(connection, &table).await?;
        decoder.stored().try_for_each(|column| values::Spelling::new(column, &table).map(drop))?;
        check_table(connection, &table, choices).await?;
        binlog.note_types(&decoder);
        if is_now {
            binlog.learn(&decoder.schema);
        }
    }
    Ok((Origin::Mysql(binlog), at))
}

async fn check_table(connection: &mut Connection, table: &TableName, choices: &Choices) -> Result<()> {
    let (schema, name) = (SQL.text(&table.schema), SQL.text(&table.name));
    let engine =
        format!("SELECT engine FROM information_schema.tables WHERE table_schema = {schema} AND table_name = {name}");
    let engine = connection.query(&format!("SELECT ({engine})")).await?.text(0, 0);
    if choices.startup.takes_snapshot() && engine != "InnoDB" {
        return Err(Error::failed(format!(
            "{table} is stored in {engine}, and only InnoDB gives a consistent snapshot"
        )));
    }
    // The server's list of constraints is hidden from a user who may only read.
    let definition = connection.query(&format!("SHOW CREATE TABLE {}", table.quoted(SQL))).await?.text(0, 1);
    if definition.lines().any(|line| line.starts_with(") ") && line.contains(" WITH SYSTEM VERSIONING")) {
        return Err(Error::failed(format!(
            "{table} is system-versioned, so its binlog mixes its rows with their history"
        )));
    }
    let cascades = |line: &&str| {
        line.starts_with("  CONSTRAINT ") && [" CASCADE", " SET NULL"].iter().any(|rule| line.contains(rule))
    };
    let Some(key) = definition.lines().find(cascades).filter(|_| !choices.ignores_cascades) else { return Ok(()) };
    let setting = connection.query("SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'").await?;
    if !setting.is_empty() && setting.text(0, 1) == "OFF" {
        return Ok(());
    }
    let key = key.trim_matches([' ', ',']);
    Err(Error::failed(format!("the binlog leaves out the changes that a foreign key makes to {table}: {key}"))
        .with_hint(format!("if the key never cascades, set '{CASCADES}' = 'true'; MySQL 9.6 logs such changes")))
}

/// Checks that the server can go on from `at`.
async fn check_place(connection: &mut Connection, binlog: &Binlog, at: u64) -> Result<()> {
    let (server, file) = (check_server(connection).await?, binlog.file(at));
    let fault = if server != binlog.server {
        format!("is not the server that the job started on ({server}, not {})", binlog.server)
    } else if !files(connection).await?.contains(&file) {
        format!("does not have the binlog file {file}; if it was purged, changes have been lost")
    } else {
        return Ok(());
    };
    Err(Error::failed(format!("{} {fault}", connection.server.address))
        .with_hint("start the job afresh, for a new snapshot"))
}

/// Starts a transaction that sees `table` as it is now.
pub(super) async fn begin_view(connection: &mut Connection, table: &TableName, binlog: &Binlog) -> Result<View> {
    let server = connection.server.clone();
    // MySQL does not say which place in the log a view has, so the table's writers are held for a moment.
    let mut holder = None;
    if !connection.is_mariadb() {
        let holder = holder.insert(Connection::open(&server).await?);
        holder.execute("SET lock_wait_timeout = 2, wait_timeout = 5").await?;
        let locked = holder.execute(&format!("LOCK TABLES {} READ", table.quoted(SQL))).await;
        locked
            .map_err(privileged(&server.address.user))
            .map_err(|error| error.context(format!("cannot start the snapshot of {table}")))?;
    }
    begin(connection).await?;
    let (file, offset) = end_of_log(connection).await?;
    if let Some(holder) = &mut holder {
        holder.execute("UNLOCK TABLES").await?;
    }
    let until = place(&file, offset)?.1;
    check_place(connection, binlog, until).await.map(|()| View { until, unseen: None })
}
