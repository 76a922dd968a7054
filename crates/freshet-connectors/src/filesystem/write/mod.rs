//! The exactly-once file sink.
//!
//! Rows go to pieces in the table's folder, named `.part-LINEAGE-SINK-RUN-CHECKPOINT-WRITER-N.inprogress` after the
//! writer's last checkpoint. The next checkpoint makes them durable, and its commit publishes them in their partitions'
//! folders without the dot and the ending. So the names of one lineage sort in the order of writing. No two runs share
//! a name, so a writer that was replaced can never touch its successor's files.
//!
//! A sink that joins pieces, commits partitions or removes files does so on the first worker. What it must remember
//! goes into the next checkpoint with writer 0's pieces, as a [`Ledger`].

mod blocks;
mod ledger;
mod lines;
mod options;
mod pieces;
mod publish;
mod remove;
mod restore;
mod trigger;
mod webhook;
mod writer;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use freshet_data::Result;
use parking_lot::Mutex;
use serde_json::json;

use self::ledger::{Ledger, Prepared};
pub use self::options::Writing;
pub use self::trigger::Trigger;
use super::FileTable;
use super::store::{REQUESTS, Store, in_parallel, join};
use crate::registry::Setting;
use crate::source::load;
use crate::{Committable, Sink, SinkId, SinkWriter};

const UNFINISHED: &str = ".inprogress";

/// The name of the piece or draft that a file of the table's folder is.
fn piece_name(file: &str) -> Option<&str> {
    file.strip_circumfix('.', UNFINISHED)
}

/// Gives the milliseconds since 1970.
pub type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// Where and how one run of a sink writes.
#[derive(Clone)]
pub struct Target {
    pub table: FileTable,
    pub writing: Writing,
    pub id: SinkId,
    pub setting: Setting,
    pub store: Arc<dyn Store>,
    pub root: String,
    pub clock: Clock,
}

impl Target {
    /// How the names of this sink's files start, in every run.
    fn stem(&self) -> String {
        format!("part-{:016x}-{:x}-", self.id.lineage, self.id.sink)
    }

    /// The path of the piece with this name.
    fn hidden(&self, name: &str) -> String {
        join(&self.root, &format!(".{name}{UNFINISHED}"))
    }

    fn folder(&self, folder: &str) -> String {
        if folder.is_empty() { self.root.clone() } else { join(&self.root, folder) }
    }

    /// Tells those who wait for these partitions.
    fn announce(&self, folders: &[String]) -> Result<()> {
        if let Some(name) = &self.writing.success_file {
            let write = |folder: &String| self.store.install(self.draft()?, &join(&self.folder(folder), name));
            in_parallel(folders, REQUESTS, write)?;
            self.sync(folders)?;
        }
        let body = |folder: &String| {
            let values = self.writing.time.values(folder).map(|(key, value)| (key.to_owned(), value.into()));
            let values: serde_json::Map<_, _> = values.collect();
            json!({ "table": self.table.name, "path": self.folder(folder), "partition": values })
        };
        match &self.writing.webhook {
            Some(url) if !folders.is_empty() => webhook::post(url, folders.iter().map(body), &self.setting),
            _ => Ok(()),
        }
    }
}

pub struct FileSink(Arc<Shared>);

/// What a worker's writers and its commits have in common.
struct Shared {
    target: Target,
    /// As the last commit left it.
    ledger: Mutex<Ledger>,
    /// How many writers share the memory.
    writers: AtomicUsize,
    last_expiry: Mutex<Option<Instant>>,
}

impl FileSink {
    pub fn new(target: Target) -> Self {
        Self(Arc::new(Shared { target, ledger: Mutex::default(), writers: 0.into(), last_expiry: Mutex::default() }))
    }
}

fn decode(committables: &[Committable]) -> Result<Vec<Prepared>> {
    committables.iter().map(|committable| load(&committable.data)).collect()
}

/// Publishes what a checkpoint has finished, and returns what is left.
fn settle(target: &Target, prepared: Vec<Prepared>) -> Result<Ledger> {
    let overwrite = prepared.iter().find_map(|prepared| prepared.overwrite.clone());
    let mut ledger = Ledger::of(prepared);
    let written = ledger.partitions.keys().cloned().collect();
    target.publish(&ledger.roll(), ledger.rules)?;
    overwrite.map_or(Ok(()), |marker| target.overwrite(&marker, &written))?;
    Ok(ledger)
}

impl Sink for FileSink {
    fn writer(&self, index: u32, _parallelism: u32) -> Result<Box<dyn SinkWriter>> {
        self.0.target.store.create_folder(&self.0.target.root)?;
        Ok(Box::new(writer::FileWriter::new(self.0.clone(), index)))
    }

    fn persist(&self, committables: &[Committable]) -> Result<()> {
        let (target, prepared) = (&self.0.target, decode(committables)?);
        let pieces = prepared.iter().flat_map(|prepared| prepared.partitions.values()).flat_map(|own| &own.pieces);
        let names = pieces.map(|piece| &piece.name).chain(prepared.iter().flat_map(|prepared| &prepared.overwrite));
        let paths: Vec<_> = names.map(|name| target.hidden(name)).collect();
        if paths.is_empty() { Ok(()) } else { target.store.persist(&target.root, &paths) }
    }

    fn commits_centrally(&self) -> bool {
        self.0.target.writing.is_central()
    }

    fn commit(&self, committables: &[Committable]) -> Result<()> {
        let prepared = decode(committables)?;
        if !prepared.is_empty() {
            let mut ledger = self.0.ledger.lock();
            *ledger = settle(&self.0.target, prepared)?;
        }
        Ok(())
    }

    fn advance(&self, watermark: i64) -> Result<()> {
        let (target, mut ledger) = (&self.0.target, self.0.ledger.lock());
        let mut next = ledger.clone();
        let (groups, folders) = next.reach(watermark);
        target.publish(&groups, next.rules)?;
        target.announce(&folders)?;
        *ledger = next;

        let (Some(expiry), mut last) = (target.writing.expiry, self.0.last_expiry.lock()) else { return Ok(()) };
        if watermark == i64::MAX || last.is_none_or(|last| last.elapsed() >= expiry.check_interval) {
            target.expire((target.clock)() - expiry.age, &ledger.partitions)?;
            *last = Some(Instant::now());
        }
        Ok(())
    }

    fn recover(&self, restored: &[Committable]) -> Result<()> {
        self.0.target.store.create_folder(&self.0.target.root)?;
        *self.0.ledger.lock() = self.0.target.restore(decode(restored)?, false)?;
        Ok(())
    }

    fn abandon(&self, last: &[Committable]) -> Result<()> {
        self.0.target.restore(decode(last)?, true).map(drop)
    }
}
