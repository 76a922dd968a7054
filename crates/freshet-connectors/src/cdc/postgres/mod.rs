//! PostgreSQL's side of a capture: its publication, its replication slot and its views.

mod claim;
mod log;
mod release;
mod watch;
mod wire;

use std::time::Duration;

use freshet_data::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use self::claim::claim;
pub(super) use self::log::follow;
pub(super) use self::release::release;
use self::release::{drop_own, end_readers};
use self::watch::Footprint;
use super::Capture;
use super::options::Startup;
use super::position::{Origin, View};
use crate::database::{Address, Connection, Decoder, Dialect, TableName};

const SQL: Dialect = Dialect::Postgres;
const PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Slot {
    name: String,
    publication: String,
    /// What this job's connections call themselves, so that one left over from an earlier run can be told and ended.
    reader: String,
    /// Of the captured tables, in order.
    #[serde(default)]
    footprints: Vec<Footprint>,
}

impl Slot {
    pub fn describe(&self, address: &Address) -> String {
        format!("the replication slot \"{}\" of {address}", self.name)
    }

    fn lock(&self) -> u64 {
        xxh3_64(self.name.as_bytes()) >> 1
    }

    /// Keeps other jobs from replacing or dropping it during a snapshot, when nothing reads it yet.
    pub async fn hold(&self, connection: &mut Connection) -> Result<()> {
        connection.execute(&format!("SELECT pg_advisory_lock_shared({})", self.lock())).await
    }
}

fn relation(table: &TableName) -> String {
    format!("to_regclass({})", SQL.text(&table.quoted(SQL)))
}

/// Makes a new slot, or for `committed-offset` takes the one that is there.
pub(super) async fn start(capture: &Capture, connection: &mut Connection, job: Option<&str>) -> Result<(Origin, u64)> {
    let (address, choices) = (&capture.server.address, &capture.choices);
    let level = connection.query("SHOW wal_level").await?.text(0, 0);
    if level != "logical" {
        return Err(Error::failed(format!("{address} is not set up for change capture: wal_level is {level}"))
            .with_hint("run ALTER SYSTEM SET wal_level = logical, and restart the server"));
    }
    let tables = capture.tables(connection).await?;
    let mut footprints = Vec::new();
    for table in &tables {
        let decoder = capture.decoder(connection, table).await?;
        check_table(capture, connection, &decoder).await?;
        footprints.push(Footprint::take(capture, connection, table).await?);
    }
    let slot = Slot { footprints, ..claim(capture, connection, job).await? };
    let keeps = choices.startup == Startup::Committed;
    if keeps && let Some(at) = confirmed(connection, &slot).await? {
        // It cannot be made now: the slot's earlier changes would be looked for in it.
        check_publication(capture, connection, &slot, &tables).await?;
        return Ok((Origin::Postgres(slot), at));
    }
    let made = make_slot(capture, connection, &slot, &tables).await;
    if made.is_err() && !keeps {
        // No checkpoint will name what has been made so far. The first error is the one that says why.
        drop(drop_own(capture, connection, &slot).await);
    }
    Ok((Origin::Postgres(slot), made?))
}

/// Replaces any slot of its name, and gives the place in the log at which it starts.
async fn make_slot(capture: &Capture, connection: &mut Connection, slot: &Slot, tables: &[TableName]) -> Result<u64> {
    let (address, choices, name) = (&capture.server.address, &capture.choices, SQL.text(&slot.name));
    let privileged = |error: Error| match error.kind() {
        ErrorKind::Failed => {
            error.with_hint(format!("the user needs REPLICATION: ALTER ROLE {} REPLICATION", SQL.name(&address.user)))
        }
        _ => error,
    };
    slot.remove(connection).await.map_err(privileged)?;
    publish(capture, connection, slot, tables).await?;
    let create = format!("SELECT lsn - '0/0' FROM pg_create_logical_replication_slot({name}, 'pgoutput')");
    let at = connection.query(&create).await.map_err(privileged)?.number(0, 0)?;
    if choices.startup.takes_snapshot() {
        // A commit is logged before it is shown. One from just before the slot would be in neither the log nor a view.
        let now: u64 = connection.query("SELECT txid_current()").await?.number(0, 0)?;
        if !wait_until(connection, &format!("txid_snapshot_xmin(txid_current_snapshot()) > {now}"), 1200).await? {
            return Err(Error::unavailable(format!(
                "{address}: the snapshot is waiting for a long transaction to end"
            )));
        }
    }
    Ok(at)
}

async fn wait_until(connection: &mut Connection, condition: &str, pauses: usize) -> Result<bool> {
    for _ in 0..pauses {
        if connection.query(&format!("SELECT {condition}")).await?.flag(0, 0) {
            return Ok(true);
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(false)
}

async fn check_table(capture: &Capture, connection: &mut Connection, decoder: &Decoder) -> Result<()> {
    let (schema, table) = (&decoder.schema, relation(&decoder.schema.table));
    if let Some(column) = decoder.stored().find(|column| column.generated) {
        return Err(Error::failed(format!(
            "column \"{}\" of {} is generated, so the log leaves it out",
            column.name, schema.table
        ))
        .with_hint("declare it as a computed column"));
    }
    let declared =
        capture.table.primary_key.iter().flatten().filter_map(|&key| schema.position(&capture.table.columns[key].name));
    let declared: Vec<_> = declared.collect();
    let primary = schema.unique.first().filter(|_| schema.has_primary_key);
    let same_key =
        primary.is_some_and(|key| key.len() == declared.len() && key.iter().all(|place| declared.contains(place)));
    let enough = if capture.choices.upserts && same_key { "'f', 'd'" } else { "'f'" };
    let lacking = format!(
        "SELECT oid::regclass FROM pg_class WHERE (oid = {table} OR oid IN (SELECT relid FROM pg_partition_tree({table}))) \
         AND relreplident NOT IN ({enough}) ORDER BY oid"
    );
    let lacking = connection.query(&lacking).await?;
    if lacking.is_empty() {
        return Ok(());
    }
    let statements: Vec<_> = (0..lacking.len().min(5))
        .map(|row| format!("ALTER TABLE {} REPLICA IDENTITY FULL", lacking.text(row, 0)))
        .collect();
    Err(Error::failed(format!("the log does not hold the old rows of {}", schema.table)).with_hint(format!(
        "run {}, or declare its primary key and set 'changelog-mode' = 'upsert'",
        statements.join("; ")
    )))
}

/// Makes the publication if it is missing. One that is the job's own is also brought up to date.
async fn publish(capture: &Capture, connection: &mut Connection, slot: &Slot, tables: &[TableName]) -> Result<()> {
    let exists = format!("SELECT FROM pg_publication WHERE pubname = {}", SQL.text(&slot.publication));
    let exists = connection.query(&format!("SELECT EXISTS ({exists})")).await?.flag(0, 0);
    let list: Vec<_> = tables.iter().map(|table| format!("ONLY {}", table.quoted(SQL))).collect();
    let (name, list) = (SQL.name(&slot.publication), list.join(", "));
    let statement = match exists {
        true if capture.choices.publication.is_some() => {
            return check_publication(capture, connection, slot, tables).await;
        }
        true => format!("ALTER PUBLICATION {name} SET TABLE {list}"),
        false => format!("CREATE PUBLICATION {name} FOR TABLE {list} WITH (publish_via_partition_root)"),
    };
    let hint = format!("have the tables' owner run {statement}, and name it in \"debezium.publication.name\"");
    connection
        .execute(&statement)
        .await
        .map_err(|error| if error.kind() == ErrorKind::Failed { error.with_hint(hint) } else { error })
}

/// Those of `tables` all of whose changes are published.
async fn in_publication(
    capture: &Capture,
    connection: &mut Connection,
    slot: &Slot,
    tables: &[TableName],
) -> Result<Vec<TableName>> {
    let sql = format!(
        "SELECT schemaname, tablename FROM pg_publication_tables t JOIN pg_publication USING (pubname) WHERE pubname = {} \
         AND pubinsert AND pubupdate AND pubdelete AND (pubtruncate OR {}) AND to_jsonb(t) ->> 'rowfilter' IS NULL",
        SQL.text(&slot.publication),
        capture.choices.skips_truncate
    );
    let found = connection.query(&sql).await?;
    let found = (0..found.len()).map(|row| TableName { schema: found.text(row, 0), name: found.text(row, 1) });
    let mut found: Vec<_> = found.filter(|table| tables.binary_search(table).is_ok()).collect();
    found.sort();
    Ok(found)
}

fn unpublished(slot: &Slot, table: &TableName) -> Error {
    Error::failed(format!("the publication \"{}\" is missing, or lacks changes of {table}", slot.publication)).with_hint(
        "it must publish the table's inserts, updates, deletes and truncates with no row filter, and any partitions via their root",
    )
}

async fn check_publication(
    capture: &Capture,
    connection: &mut Connection,
    slot: &Slot,
    tables: &[TableName],
) -> Result<()> {
    let found = in_publication(capture, connection, slot, tables).await?;
    tables
        .iter()
        .find(|table| found.binary_search(table).is_err())
        .map_or(Ok(()), |table| Err(unpublished(slot, table)))
}

/// The tables that are captured: one made after the job started may match, and yet not be published.
pub(super) async fn published(capture: &Capture, connection: &mut Connection, slot: &Slot) -> Result<Vec<TableName>> {
    let tables = capture.tables(connection).await?;
    let found = in_publication(capture, connection, slot, &tables).await?;
    if found.is_empty() { Err(unpublished(slot, &tables[0])) } else { Ok(found) }
}

/// The first place that the slot can still give, if there is a slot.
async fn confirmed(connection: &mut Connection, slot: &Slot) -> Result<Option<u64>> {
    let sql = format!(
        "SELECT confirmed_flush_lsn - '0/0', wal_status = 'lost' FROM pg_replication_slots WHERE slot_name = {}",
        SQL.text(&slot.name)
    );
    let found = connection.query(&sql).await?;
    match found.is_empty() {
        true => Ok(None),
        false if found.flag(0, 1) => Err(lost(slot, "fell behind by more than max_slot_wal_keep_size")),
        false => found.number(0, 0).map(Some),
    }
}

async fn end_of_log(connection: &mut Connection) -> Result<u64> {
    connection.query("SELECT pg_current_wal_insert_lsn() - '0/0'").await?.number(0, 0)
}

fn lost(slot: &Slot, how: &str) -> Error {
    Error::failed(format!("the replication slot \"{}\" {how}, so changes have been lost", slot.name)).with_hint(
        "start the job afresh; each job, and each reading of a table with other hints, needs its own \"slot.name\"",
    )
}

/// Checks that the slot can go on from `at`, and takes it from any earlier run of the job.
async fn take_over(capture: &Capture, slot: &Slot, at: u64) -> Result<()> {
    let mut connection = Connection::open(&capture.server).await?;
    match confirmed(&mut connection, slot).await? {
        None => return Err(lost(slot, "was dropped")),
        // The server would silently start from there.
        Some(first) if first > at => return Err(lost(slot, "has been moved past this checkpoint, or made anew")),
        Some(_) => {}
    }
    // So would one that was put back to an earlier state of its disk, once it had written as much again.
    if end_of_log(&mut connection).await? < at {
        return Err(lost(slot, "is on a server whose log ends before this checkpoint"));
    }
    end_readers(&mut connection, slot).await
}

/// Starts a transaction that sees `table` as it is now.
pub(super) async fn begin_view(connection: &mut Connection, table: &TableName) -> Result<View> {
    // TRUNCATE shows in earlier views unless the lock comes first. Row security would hide rows that the log does not.
    let table = table.quoted(SQL);
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL row_security = off; LOCK {table} IN ACCESS SHARE MODE"
    );
    connection.execute(&begin).await?;
    let view = "SELECT pg_current_wal_insert_lsn() - '0/0', txid_snapshot_xmax(s), x \
                FROM txid_current_snapshot() s LEFT JOIN txid_snapshot_xip(s) x ON true";
    let found = connection.query(view).await?;
    let id = |row, column| found.number::<u64>(row, column).map(|id| id as u32);
    let running = (0..found.len()).filter(|&row| found.get(row, 2).is_some()).map(|row| id(row, 2));
    Ok(View { until: found.number(0, 0)?, unseen: Some((id(0, 1)?, running.collect::<Result<_>>()?)) })
}

/// Whether other tables inherit from it, and are not its partitions.
pub(super) async fn has_heirs(connection: &mut Connection, table: &TableName) -> Result<bool> {
    let sql = format!(
        "SELECT EXISTS (SELECT FROM pg_class WHERE oid = {} AND relkind = 'r' AND relhassubclass)",
        relation(table)
    );
    Ok(connection.dialect() == SQL && connection.query(&sql).await?.flag(0, 0))
}
