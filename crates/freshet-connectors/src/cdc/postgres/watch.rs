//! Notices the changes that PostgreSQL makes to a table's rows without logging them, by comparing its catalog with what
//! that held before: a table that is dropped, a column that is rewritten or added anew, a partition that comes or goes.

use freshet_data::{Result, TypeKind};
use serde::{Deserialize, Serialize};

use super::{SQL, Slot, end_of_log, in_publication, relation, unpublished};
use crate::cdc::Capture;
use crate::cdc::changes::keeps_values;
use crate::database::{Connection, TableName};

/// A captured table, as the catalog last showed it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::cdc) struct Footprint {
    table: TableName,
    id: u32,
    /// The table itself, or its partitions: each one's id, and that of its file.
    files: Vec<(u32, u32)>,
    /// Those that are read.
    columns: Vec<Column>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Column {
    name: String,
    number: i16,
    /// The transaction that last altered it.
    altered: u32,
    kind: TypeKind,
}

/// For each table, a text that changes whenever its footprint may have, and is blank if there is no such table.
async fn survey(connection: &mut Connection, tables: &[TableName]) -> Result<Vec<String>> {
    let relations: Vec<_> = tables.iter().map(relation).collect();
    let sql = format!(
        "SELECT concat(t, (SELECT string_agg(xmin::text, ',' ORDER BY attnum) FROM pg_attribute WHERE attrelid = t), ' ',
           pg_relation_filenode(t), (SELECT string_agg(relfilenode::text, ',' ORDER BY oid) FROM pg_class
             WHERE oid IN (SELECT relid FROM pg_partition_tree(t))))
         FROM unnest(ARRAY[{}]::oid[]) WITH ORDINALITY AS list (t, place) ORDER BY place",
        relations.join(", ")
    );
    let found = connection.query(&sql).await?;
    Ok((0..found.len()).map(|row| found.text(row, 0)).collect())
}

impl Footprint {
    pub async fn take(capture: &Capture, connection: &mut Connection, table: &TableName) -> Result<Self> {
        // The lock keeps an ALTER from falling between the questions.
        connection.execute(&format!("BEGIN; LOCK {} IN ACCESS SHARE MODE", table.quoted(SQL))).await?;
        let (decoder, relation) = (capture.decoder(connection, table).await?, relation(table));
        let files = format!(
            "SELECT oid, relfilenode FROM pg_class WHERE relkind = 'r' \
             AND (oid = {relation} OR oid IN (SELECT relid FROM pg_partition_tree({relation}))) ORDER BY oid"
        );
        let files = connection.query(&files).await?;
        let files = (0..files.len()).map(|row| Ok((files.number(row, 0)?, files.number(row, 1)?)));
        let found = format!("SELECT attname, attnum, xmin, attrelid FROM pg_attribute WHERE attrelid = {relation}");
        let found = connection.query(&found).await?;
        connection.execute("COMMIT").await?;
        let mut columns = Vec::new();
        for row in 0..found.len() {
            let name = found.text(row, 0);
            let Some(kind) = decoder.stored().find(|column| column.name == name).map(|column| column.kind.clone())
            else {
                continue;
            };
            columns.push(Column { name, number: found.number(row, 1)?, altered: found.number(row, 2)?, kind });
        }
        Ok(Self { table: table.clone(), id: found.number(0, 3)?, files: files.collect::<Result<_>>()?, columns })
    }

    /// What has happened to its rows between this and `now`, if the log does not show it.
    async fn unlogged(&self, now: &Self, connection: &mut Connection) -> Result<Option<String>> {
        let table = &self.table;
        let file_of = |footprint: &Self, id| footprint.files.iter().find(|file| file.0 == id).map(|file| file.1);
        if now.id != self.id {
            return Ok(Some(format!("{table} was dropped and made again")));
        } else if self.files.iter().any(|&(id, _)| file_of(now, id).is_none()) {
            return Ok(Some(format!("a partition of {table} was dropped or detached")));
        }
        let is_rewritten =
            self.files.iter().all(|&(id, file)| file_of(now, id) != Some(file)) && !self.files.is_empty();
        let mut is_altered = false;
        for (old, new) in
            self.columns.iter().filter_map(|old| Some((old, now.columns.iter().find(|new| new.name == old.name)?)))
        {
            // A rewrite that leaves the type as it was has no other purpose than its USING.
            let is_widened = old.kind != new.kind && keeps_values(&old.kind, &new.kind);
            if old.number != new.number {
                return Ok(Some(format!("column \"{}\" of {table} was replaced by another of that name", old.name)));
            } else if is_rewritten && old.altered != new.altered && !is_widened {
                return Ok(Some(format!("ALTER TABLE rewrote column \"{}\" of {table}", old.name)));
            }
            is_altered |= old.altered != new.altered;
        }
        for &(id, file) in now.files.iter().filter(|file| file.0 != now.id) {
            match file_of(self, id) {
                None if self.has_rows_before(connection, id, "pg_inherits WHERE inhrelid").await? => {
                    return Ok(Some(format!("a partition that had rows was attached to {table}")));
                }
                Some(old) if old != file && !is_altered && self.was_truncated(connection, id).await? => {
                    return Ok(Some(format!("TRUNCATE removed the rows of a partition of {table}")));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    /// A publication via the root leaves that out. `VACUUM FULL` also gives a new file, but keeps the rows and counts them.
    async fn was_truncated(&self, connection: &mut Connection, partition: u32) -> Result<bool> {
        let counted = connection.query(&format!("SELECT reltuples FROM pg_class WHERE oid = {partition}")).await?;
        let counted: f64 = counted.number(0, 0)?;
        Ok(counted < 0.0 || counted > 0.0 && !self.has_rows_before(connection, partition, "pg_class WHERE oid").await?)
    }

    /// Whether the partition has rows that are older than its entry in `catalog`. The user may only read it via the root.
    async fn has_rows_before(&self, connection: &mut Connection, partition: u32, catalog: &str) -> Result<bool> {
        let bounds = format!("SELECT coalesce(pg_get_partition_constraintdef({partition}), 'true')");
        let bounds = connection.query(&bounds).await?.text(0, 0);
        let sql = format!(
            "SELECT EXISTS (SELECT FROM {} WHERE ({bounds}) AND tableoid = {partition} \
             AND age(xmin) > (SELECT max(age(xmin)) FROM {catalog} = {partition}))",
            self.table.quoted(SQL)
        );
        Ok(connection.query(&sql).await?.flag(0, 0))
    }
}

/// Looks at the catalog again and again, and closely only at a table whose entries have changed.
#[derive(Default)]
pub(super) struct Watch {
    surveyed: Vec<String>,
    /// The end of the log when it last looked.
    pub reached: u64,
}

impl Watch {
    /// Fails if rows have changed unseen, or will. Otherwise it brings `slot` up to date, and says whether that changed it.
    pub async fn check(&mut self, capture: &Capture, connection: &mut Connection, slot: &mut Slot) -> Result<bool> {
        self.reached = end_of_log(connection).await?;
        let tables: Vec<_> = slot.footprints.iter().map(|footprint| footprint.table.clone()).collect();
        let (surveyed, mut changed) = (survey(connection, &tables).await?, false);
        let published = in_publication(capture, connection, slot, &tables).await?;
        for (index, table) in tables.iter().enumerate() {
            if surveyed[index].trim().is_empty() {
                capture.unlogged(format!("{table} was dropped or renamed"))?;
                continue;
            } else if self.surveyed.get(index) != Some(&surveyed[index]) {
                let now = Footprint::take(capture, connection, table).await?;
                if let Some(what) = slot.footprints[index].unlogged(&now, connection).await? {
                    capture.unlogged(what)?;
                }
                changed |= std::mem::replace(&mut slot.footprints[index], now) != slot.footprints[index];
            }
            if published.binary_search(table).is_err() {
                return Err(unpublished(slot, table));
            }
        }
        self.surveyed = surveyed;
        Ok(changed)
    }
}
