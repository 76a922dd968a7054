//! Reads version 1 of `pgoutput` from a slot, and tells the server how far checkpoints have come.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use freshet_data::{Error, Result};
use futures::FutureExt;
use postgres_protocol::message::frontend::{self, CopyData};

use super::watch::Watch;
use super::wire::{self, Incoming, Outgoing};
use super::{SQL, Slot};
use crate::cdc::Capture;
use crate::cdc::changes::{Captured, Changes, Images};
use crate::cdc::position::{Origin, Position, Transaction};
use crate::cdc::reading::Reading;
use crate::database::{Cells, Outlet, TableName, within};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// The server is asked for an answer with each status, but may be busy with a large transaction.
const SILENCE: Duration = Duration::from_secs(120);
/// How often the catalog is asked about changes that the log does not have.
const WATCH_INTERVAL: Duration = Duration::from_secs(3);
/// From 1970 to 2000.
const EPOCH_MILLIS: i64 = 946_684_800_000;

pub(in crate::cdc) async fn follow(capture: &Capture, slot: &Slot, position: Position, outlet: Outlet) -> Result<()> {
    let (address, at) = (&capture.server.address, position.mark.at);
    super::take_over(capture, slot, at).await?;
    let mut log = Log {
        capture,
        changes: Changes::new(capture, position, outlet),
        slot: slot.clone(),
        watch: Watch::default(),
        watched: Instant::now(),
        relations: HashMap::default(),
        transaction: None,
    };
    log.watch().await?;
    let start = format!(
        "START_REPLICATION SLOT {} LOGICAL {:X}/{:X} (proto_version '1', publication_names {})",
        SQL.name(&slot.name),
        at >> 32,
        at as u32,
        SQL.text(&SQL.name(&slot.publication))
    );
    let connect = async {
        let (mut incoming, mut outgoing) = wire::connect(&capture.server, &slot.reader).await?;
        outgoing.send(|out| frontend::query(&start, out)).await?;
        incoming.expect(b'W').await.map(|_| (incoming, outgoing))
    };
    let (incoming, outgoing) = within(address, address.time_to_connect(), connect).await?;
    let received = AtomicU64::new(at);
    // The status goes out also while the job holds the reader back, or the server would give up on it.
    tokio::select! {
        biased;
        ended = log.read(incoming, &received) => ended,
        ended = report(capture, outgoing, &received) => ended.map_err(|error| error.context(address)),
    }
}

async fn report(capture: &Capture, mut outgoing: Outgoing, received: &AtomicU64) -> Result<()> {
    let mut confirmed = capture.confirmed.subscribe();
    confirmed.mark_changed();
    loop {
        // Between confirmations it says that nothing is flushed. A server that is shutting down then waits only until
        // all has been received, and not for the next checkpoint.
        let is_new = tokio::time::timeout(STATUS_INTERVAL, confirmed.changed()).await.is_ok();
        let flushed = if is_new { *confirmed.borrow_and_update() } else { 0 };
        let numbers = [received.load(Ordering::Relaxed), flushed, flushed, 0].map(u64::to_be_bytes);
        let status = [b"r", numbers.as_flattened(), &[1]].concat();
        outgoing.send(|out| CopyData::new(status.as_slice()).map(|message| message.write(out))).await?;
    }
}

struct Relation {
    name: TableName,
    columns: Vec<String>,
    /// Made at its first change that counts.
    mapping: Option<Mapping>,
}

struct Mapping {
    table: Captured,
    /// The relation's column for each cell.
    places: Vec<usize>,
    images: Cells,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    /// A large value that an update left as it was.
    Unchanged,
    Text(&'a [u8]),
}

struct Log<'a> {
    capture: &'a Capture,
    changes: Changes<'a>,
    slot: Slot,
    watch: Watch,
    watched: Instant,
    relations: HashMap<u32, Relation>,
    transaction: Option<Transaction>,
}

impl Log<'_> {
    async fn read(mut self, mut incoming: Incoming, received: &AtomicU64) -> Result<()> {
        let address = &self.capture.server.address;
        loop {
            match incoming.buffered().map_err(|error| error.context(address))? {
                Some((b'd', body)) => self.take(Reading(&body), received).await?,
                Some((b'c' | b'C', _)) => return Err(Error::unavailable(format!("{address} is shutting down"))),
                Some(_) => {}
                None => match incoming.receive().now_or_never() {
                    Some(arrived) => arrived.map_err(|error| error.context(address))?,
                    None => {
                        self.changes.flush(self.transaction.is_none()).await;
                        within(address, address.socket_timeout.unwrap_or(SILENCE), incoming.receive()).await?;
                    }
                },
            }
        }
    }

    async fn watch(&mut self) -> Result<()> {
        if self.watch.check(self.capture, self.changes.connection().await?, &mut self.slot).await? {
            self.changes.set_origin(Origin::Postgres(self.slot.clone())).await;
        }
        self.watched = Instant::now();
        Ok(())
    }

    async fn take(&mut self, mut message: Reading<'_>, received: &AtomicU64) -> Result<()> {
        if message.byte()? == b'k' {
            // How far the server has read its log, which is how a slot advances while its tables are quiet.
            let end = message.big(8)?;
            received.fetch_max(end, Ordering::Relaxed);
            if self.transaction.is_none() {
                self.changes.advance(end).await;
            }
            return if self.watched.elapsed() > WATCH_INTERVAL { self.watch().await } else { Ok(()) };
        }
        message.bytes(24)?;
        match message.byte()? {
            b'B' => {
                let (at, micros, id) = (message.big(8)?, message.big(8)? as i64, message.big(4)? as u32);
                self.transaction = Some(Transaction { at, id, millis: micros.div_euclid(1000) + EPOCH_MILLIS });
            }
            b'C' => {
                message.bytes(9)?;
                self.transaction = None;
                self.changes.advance(message.big(8)?).await;
            }
            b'R' => {
                let id = message.big(4)? as u32;
                let name = TableName { schema: message.name()?, name: message.name()? };
                // A table is described again after each ALTER, so this comes before any rewritten row is retracted.
                if self.transaction.is_none_or(|transaction| transaction.at >= self.watch.reached) {
                    self.watch().await?;
                }
                message.byte()?;
                let count = message.big(2)?;
                let column =
                    |_| message.byte().and_then(|_| message.name()).and_then(|name| message.bytes(8).map(|_| name));
                self.relations.insert(
                    id,
                    Relation { name, columns: (0..count).map(column).collect::<Result<_>>()?, mapping: None },
                );
            }
            b'T' => {
                let (count, _) = (message.big(4)?, message.byte()?);
                for _ in 0..count {
                    let relation = self.relations.get(&(message.big(4)? as u32));
                    if let Some(Relation { name, .. }) =
                        relation.filter(|relation| self.capture.matches(&relation.name))
                    {
                        self.changes.removed(name, "TRUNCATE", self.transaction.unwrap_or_default())?;
                    }
                }
            }
            tag @ (b'I' | b'U' | b'D') => self.change(tag, message).await?,
            _ => {}
        }
        Ok(())
    }

    async fn change(&mut self, tag: u8, mut message: Reading<'_>) -> Result<()> {
        let (relation, choices) = (self.relations.get_mut(&(message.big(4)? as u32)), &self.capture.choices);
        let (Relation { name, columns, mapping }, transaction) =
            relation.zip(self.transaction).ok_or_else(Reading::broken)?;
        if mapping.is_none() && !self.capture.matches(name) {
            // The job's own publication has no other tables.
            let is_own = choices.publication.is_none();
            return if is_own { Err(Error::failed(format!("a captured table was renamed to {name}"))) } else { Ok(()) };
        }
        if self.changes.is_past(name, transaction) {
            return Ok(());
        }
        let Mapping { table, places, images } = match mapping {
            Some(mapping) => mapping,
            None => {
                let table = self.changes.describe(name).await?;
                let place = |wanted: &str| {
                    let missing =
                        || Error::failed(format!("the log has changes of {name} without its column \"{wanted}\""));
                    columns.iter().position(|column| column == wanted).ok_or_else(missing)
                };
                let places = table.decoder.stored().map(|column| place(&column.name)).collect::<Result<Vec<_>>>()?;
                mapping.insert(Mapping { images: Cells::new(places.len()), table, places })
            }
        };
        let first = message.byte()?;
        let mut rows = vec![tuple(&mut message, columns.len())?];
        if tag == b'U' && first != b'N' {
            message.byte()?;
            rows.push(tuple(&mut message, columns.len())?);
        }
        if tag != b'I' && first != b'O' && !choices.upserts {
            return Err(Error::failed(format!("the log does not hold the old row of a change to {name}"))
                .with_hint("its REPLICA IDENTITY must stay FULL; restore that, and start the job afresh"));
        }
        images.clear();
        for row in &rows {
            for &place in places.iter() {
                images.push(match (row[place], rows[0][place]) {
                    (Value::Null, _) => None,
                    (Value::Text(text), _) | (Value::Unchanged, Value::Text(text)) => Some(text),
                    _ => {
                        let column = &columns[place];
                        return Err(Error::failed(format!(
                            "an update of {name} left a large (TOAST) value of column \"{column}\" out of the log"
                        ))
                        .with_hint("set the table's REPLICA IDENTITY to FULL, and start the job afresh"));
                    }
                });
            }
            if places.is_empty() {
                images.push(None);
            }
        }
        let kind = match (tag, rows.len()) {
            (b'I', _) => Images::Insert,
            (b'D', _) => Images::Delete,
            (_, 1) => Images::Replace,
            _ => Images::Update,
        };
        self.changes.record(table, transaction, kind, images).await
    }
}

fn tuple<'a>(message: &mut Reading<'a>, width: usize) -> Result<Vec<Value<'a>>> {
    if message.big(2)? != width as u64 {
        return Err(Reading::broken());
    }
    let mut values = Vec::with_capacity(width);
    for _ in 0..width {
        values.push(match message.byte()? {
            b'n' => Value::Null,
            b'u' => Value::Unchanged,
            _ => Value::Text(message.big(4).and_then(|length| message.bytes(length as usize))?),
        });
    }
    Ok(values)
}
