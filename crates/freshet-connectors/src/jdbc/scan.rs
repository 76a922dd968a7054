//! Scans. Each split is one query, whose rows stream.
//!
//! A table with a key is read in its order, and a restore goes on after the last key. Any other is read again from its
//! start, and the rows already given are passed over. Their checksum proves that they are the same rows.

use std::sync::Arc;

use freshet_data::{Error, Field, Result};
use freshet_plan::TableColumn;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Declared;
use super::pushdown::condition;
use super::ranges::{Range, Ranges};
use crate::database::sql::Key;
use crate::database::{Cells, Chunk, Connection, Decoder, Dialect, Encoder, Feed, Outlet, Use};
use crate::predicate::Predicate;
use crate::source::{load, store};
use crate::{RowOrder, Source, Split, SplitReader, Wanted};

/// A task opens its next range whenever those before it have nothing yet, and a server takes only so many connections.
const QUERIES_AT_ONCE: usize = 2;

#[derive(Clone)]
pub(super) struct Scan {
    table: Arc<Declared>,
    fields: Vec<Field>,
    predicates: Vec<Predicate>,
    limit: Option<u64>,
    ranges: Option<Ranges>,
    turns: Arc<Semaphore>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Position {
    range: Option<Range>,
    /// The names of the key's columns, and the last row's values in them.
    after: Option<(Vec<String>, Key)>,
    /// These two are kept only without a key.
    rows: u64,
    checksum: u64,
}

impl Position {
    fn count(&mut self, cells: &Cells, rows: std::ops::Range<usize>) {
        for row in rows {
            let hash =
                cells.row(row).fold(0_u64, |hash, value| value.map_or(!hash, |value| xxh3_64_with_seed(value, hash)));
            (self.rows, self.checksum) = (self.rows + 1, self.checksum.wrapping_add(hash));
        }
    }
}

impl Scan {
    pub fn new(table: Arc<Declared>, wanted: Wanted<'_>, ranges: Option<Ranges>, push_filters: bool) -> Self {
        let field = |column: &TableColumn| match column {
            TableColumn::Physical(index) => Some(table.columns[*index].clone()),
            TableColumn::Metadata(_) => None,
        };
        Self {
            fields: wanted.columns.iter().filter_map(field).collect(),
            predicates: if push_filters { Predicate::implied_by(wanted.filters) } else { Vec::new() },
            limit: wanted.limit.filter(|_| wanted.filters.is_empty()),
            ranges,
            turns: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
            table,
        }
    }

    async fn fetch(self, start: Position, outlet: Outlet) -> Result<()> {
        let _turn = self.turns.acquire().await;
        let mut connection = Connection::open(&self.table.server).await?;
        let (schema, zone) = (Arc::new(connection.require(&self.table.name).await?), &self.table.server.zone);
        let places = schema.matching(&self.table.columns, Use::Read)?;
        connection.prepare_for(&schema, &[&places, schema.key().unwrap_or_default()].concat()).await?;
        let changed = || {
            Error::failed(format!("{} has changed since the checkpoint, so its scan cannot go on", schema.table))
                .with_hint("start the job afresh; a table with a primary key may change while it is read")
        };
        let key = match &start.after {
            Some((names, _)) => {
                names.iter().map(|name| schema.position(name)).collect::<Option<_>>().ok_or_else(changed)?
            }
            None => schema.key().filter(|_| start.rows == 0).unwrap_or_default().to_vec(),
        };
        let decoder = Arc::new(Decoder::new(schema.clone(), &self.fields, &key, zone)?);
        let encoder = Encoder { schema: schema.clone(), zone: zone.clone() };
        let mut conditions: Vec<_> =
            self.predicates.iter().filter_map(|part| condition(part, &self.fields, &encoder)).collect();
        conditions.extend(start.range.as_ref().map(|range| range.condition(&encoder)).transpose()?);
        conditions.extend(start.after.as_ref().map(|(_, key)| decoder.after(key)));
        let mut select = decoder.select(false, &conditions);
        if !key.is_empty() {
            select += &format!(" ORDER BY {}", decoder.order());
        } else if schema.dialect == Dialect::Postgres {
            // Either would give the rows in another order each time.
            connection.execute("SET synchronize_seqscans = off; SET max_parallel_workers_per_gather = 0").await?;
        }
        select.extend(self.limit.map(|limit| format!(" LIMIT {}", limit.min(i64::MAX as u64))));

        let names: Vec<_> = key.iter().map(|&place| schema.columns[place].name.clone()).collect();
        let mut reached = Position { rows: 0, checksum: 0, ..start.clone() };
        let (mut rows, mut cells, mut more) = (connection.scan(&select).await?, Cells::new(decoder.cells.len()), true);
        while more {
            more = rows.fill(&mut cells).await?;
            if reached.rows < start.rows {
                let again = cells.len().min((start.rows - reached.rows) as usize);
                reached.count(&cells, 0..again);
                cells = cells.split_off(again);
                if if reached.rows < start.rows { !more } else { reached.checksum != start.checksum } {
                    return Err(changed());
                }
            }
            if cells.is_empty() {
                continue;
            }
            let (before, names, keys) = (reached.clone(), names.clone(), decoder.clone());
            if key.is_empty() {
                reached.count(&cells, 0..cells.len());
            }
            let position = move |cells: &Cells, rows: usize| {
                let mut position = before.clone();
                match names.is_empty() {
                    true => position.count(cells, 0..rows),
                    false => position.after = Some((names.clone(), keys.key_of(cells, rows - 1))),
                }
                store(&position)
            };
            let next = cells.split_off(cells.len());
            outlet.send(Chunk::inserts(&decoder, std::mem::replace(&mut cells, next), Box::new(position))).await;
        }
        Ok(())
    }
}

impl Source for Scan {
    fn splits(&self, _parallelism: u32, _order: RowOrder) -> Result<Vec<Split>> {
        let split = |id, range| Split { id, size: 1, position: store(&Position { range, ..Position::default() }) };
        let Some(ranges) = self.ranges else { return Ok(vec![split("all rows".into(), None)]) };
        let ranges = ranges.cut(&self.table.columns).into_iter().zip(1..);
        Ok(ranges.map(|(range, number)| split(format!("range {number}"), Some(range))).collect())
    }

    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>> {
        let start = load(&split.position)?;
        Ok(Feed::start(&split.position, |outlet| self.clone().fetch(start, outlet)))
    }
}
