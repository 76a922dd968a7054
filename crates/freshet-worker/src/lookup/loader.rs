//! Keeps a whole table in memory for a worker's tasks, from a thread of its own.
//!
//! A bounded table is loaded beside the copy in use, which it then replaces. A log is followed, and its changes applied
//! in place. No lookup is answered before the first load has ended, or the log has been read to its end.

use std::collections::{HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use freshet_connectors::{Load, Read, Reload, RowOrder, Source, Split, SplitReader, wall_clock};
use freshet_data::{ChangeBatch, Column, Error, ErrorKind, Layout, Result};
use freshet_operators::{Lookups, Matches};
use parking_lot::RwLock;
use tokio::sync::watch;

use super::Waiter;
use super::held::Held;
use crate::bell::{Bell, Reason};
use crate::meter::Probe;

/// The longest sleep before the wall clock, or a quiet log, is looked at again.
const NAP: Duration = Duration::from_secs(1);

/// Dropping it stops its thread.
pub struct Loader {
    table: Arc<RwLock<Held>>,
    /// `None` until the table is ready.
    health: watch::Receiver<Option<Result<()>>>,
    bell: Arc<Bell>,
}

struct Thread {
    source: Arc<dyn Source>,
    table: Arc<RwLock<Held>>,
    health: watch::Sender<Option<Result<()>>>,
    waiter: Waiter,
    memory: usize,
    skips_bad_records: bool,
}

/// One task's lookups.
pub struct Loaded {
    loader: Arc<Loader>,
    name: String,
    probe: Probe,
    answers: VecDeque<Matches>,
}

impl Loader {
    pub fn start(load: Load, layouts: Vec<Layout>, memory: usize) -> Result<Self> {
        let Load { source, keys, primary_key, reload, retries, skips_bad_records } = load;
        let table = Arc::new(RwLock::new(Held::new(layouts, keys, primary_key)));
        let (bell, (health, healthy)) = (Arc::<Bell>::default(), watch::channel(None));
        let thread = Thread {
            source,
            table: table.clone(),
            health,
            waiter: Waiter::new(bell.clone(), String::new()),
            memory,
            skips_bad_records,
        };
        let spawned = freshet_log::thread("lookup-table").spawn(move || {
            let work = AssertUnwindSafe(|| reload.map_or_else(|| thread.follow(), |when| thread.reload(when, retries)));
            let outcome = catch_unwind(work).unwrap_or_else(|_| Err(Error::internal("its loader panicked")));
            thread.health.send_replace(Some(outcome));
        });
        spawned.map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
        Ok(Self { table, health: healthy, bell })
    }

    /// Waits until the table is ready.
    pub(super) fn lookups(self: Arc<Self>, waiter: Waiter, probe: Probe) -> Result<Loaded> {
        waiter.wait(async {
            drop(self.health.clone().wait_for(Option::is_some).await);
            self.check()
        })?;
        Ok(Loaded { loader: self, name: waiter.name, probe, answers: VecDeque::new() })
    }

    fn check(&self) -> Result<()> {
        self.health.borrow().clone().unwrap_or_else(|| Err(Error::internal("it was used before it was loaded")))
    }
}

impl Drop for Loader {
    fn drop(&mut self) {
        self.bell.cancel();
    }
}

impl Lookups for Loaded {
    fn ask(&mut self, keys: Vec<Column>, _now: i64) -> Result<()> {
        self.loader.check().map_err(|error| error.context(&self.name))?;
        self.probe.looked_up(keys[0].len(), 0);
        self.answers.push_back(self.loader.table.read().look_up(&keys)?);
        Ok(())
    }

    fn answer(&mut self, _wait: bool) -> Result<Option<Matches>> {
        Ok(self.answers.pop_front())
    }
}

impl Thread {
    fn reload(&self, mut schedule: Reload, retries: usize) -> Result<()> {
        let (mut failures, mut had_files) = (0, false);
        loop {
            let start = wall_clock();
            let loaded = self.source.splits(1, RowOrder::Matters).and_then(|splits| {
                // Between deleting the old files and writing the new, every row would miss.
                if splits.is_empty() && had_files && failures < retries {
                    return Err(Error::failed("its files are gone"));
                }
                had_files = !splits.is_empty();
                self.load(splits)
            });
            let due = match loaded {
                Ok(table) => {
                    self.replace(&self.table, table);
                    self.health.send_replace(Some(Ok(())));
                    failures = 0;
                    schedule.after(start, wall_clock())
                }
                Err(error) if self.may_pass(&error) && failures < retries => {
                    self.waiter.bell.check()?;
                    tracing::warn!("a lookup table will be loaded again: {error}");
                    failures += 1;
                    Some(wall_clock() + (200 << failures.min(6)))
                }
                Err(error) => return Err(error),
            };
            let Some(due) = due else { return Ok(()) };
            while let left @ 1.. = due - wall_clock() {
                self.sleep(Duration::from_millis(left.unsigned_abs()))?;
            }
        }
    }

    /// A table that has been loaded once may be in the middle of being replaced: missing, half written, or changed
    /// since it was listed.
    fn may_pass(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::Unavailable || self.health.borrow().is_some()
    }

    fn load(&self, splits: Vec<Split>) -> Result<Held> {
        let table = RwLock::new(self.table.read().blank());
        for split in splits {
            let mut reader = self.source.open(&split)?;
            reader.wake_with(self.waiter.waker.clone());
            loop {
                match self.read(reader.as_mut(), &table)? {
                    Read::Batch(_) => {}
                    Read::Wait(time) | Read::Busy(time) => self.sleep(time)?,
                    Read::End => break,
                }
            }
        }
        Ok(table.into_inner())
    }

    fn follow(&self) -> Result<()> {
        let (mut new, mut known, mut looked) =
            (self.source.splits(1, RowOrder::Matters)?, HashSet::new(), Instant::now());
        let interval = self.source.discovery().and_then(|discovery| discovery.interval);
        // Each with whether it has reached the end of its log at some time.
        let mut readers = Vec::new();
        loop {
            for split in new.drain(..) {
                let mut reader = self.source.open(&split)?;
                reader.wake_with(self.waiter.waker.clone());
                readers.push((reader, false));
                known.insert(split.id);
            }
            let mut nap = NAP;
            for (reader, has_caught_up) in &mut readers {
                match self.read(reader.as_mut(), &self.table)? {
                    Read::Batch(_) => nap = Duration::ZERO,
                    Read::Wait(time) | Read::Busy(time) => nap = nap.min(time),
                    Read::End => *has_caught_up = true,
                }
                *has_caught_up |= reader.lag() == Some(0);
            }
            if self.health.borrow().is_none() && readers.iter().all(|(_, has_caught_up)| *has_caught_up) {
                self.health.send_replace(Some(Ok(())));
            }
            if interval.is_some_and(|interval| looked.elapsed() >= interval) {
                (new, looked) = (self.source.discover(&mut |id| !known.contains(id))?, Instant::now());
            }
            self.sleep(nap)?;
        }
    }

    /// Reads once, and applies any changes to `table`.
    fn read(&self, reader: &mut dyn SplitReader, table: &RwLock<Held>) -> Result<Read> {
        self.waiter.bell.check()?;
        let read = reader.read(ChangeBatch::TARGET_ROWS)?;
        // Every worker reads the table again and again, so it has no dead letters.
        if let Some(bad) = reader.take_bad_records().into_iter().find(|bad| !bad.ignored && !self.skips_bad_records) {
            return Err(bad.error.context(bad.position));
        }
        if let Read::Batch(batch) = &read {
            table.write().apply(batch)?;
            let compacted = table.read().compacted(self.memory)?;
            compacted.into_iter().for_each(|compacted| self.replace(table, compacted));
            if table.read().size() > self.memory {
                let message = format!("it takes more than the {} MiB that a lookup may hold", self.memory >> 20);
                return Err(Error::failed(message).with_hint(
                    "raise --memory to four times the table's size, or use a partial cache or a regular join",
                ));
            }
        }
        Ok(read)
    }

    /// Frees the old copy once lookups can go on.
    fn replace(&self, table: &RwLock<Held>, new: Held) {
        let old = std::mem::replace(&mut *table.write(), new);
        drop(old);
    }

    fn sleep(&self, time: Duration) -> Result<()> {
        self.waiter.bell.wait(Reason::Room, Some(Instant::now() + time.min(NAP)))
    }
}
