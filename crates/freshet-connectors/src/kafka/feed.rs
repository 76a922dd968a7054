//! The records of one partition that have been fetched and not yet read, and the threads that decode them ahead.
//!
//! Records wait in runs. Whoever first needs a run decodes it, a helper or the reader, so helpers change no order.
//! Invariant: every record from `position` up to `fetched` is in `runs`.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::thread::Thread;

use freshet_data::Result;
use freshet_plan::TableColumn;
use parking_lot::Mutex;

use super::client::Partition;
use super::decode::{Decoded, Decoder};
use super::records::Records;
use super::shape::Shape;
use crate::registry::Setting;

/// What a format decodes best in one call.
pub const RUN_BYTES: usize = 256 << 10;
/// A smaller run is not worth waking a helper for.
const HELPED_BYTES: usize = 32 << 10;
/// No more than these keep up with the one thread that fetches.
const MOST_HELPERS: usize = 7;

pub struct Feed {
    pub partition: Partition,
    pub state: Mutex<FeedState>,
}

#[derive(Default)]
pub struct FeedState {
    pub runs: VecDeque<Arc<Run>>,
    /// How many rows and bad records of the first run have been read.
    pub taken: (usize, usize),
    /// Where the reader goes on.
    pub position: i64,
    pub fetched: i64,
    /// The first offset not to read.
    pub end: Option<i64>,
    /// Where the partition ended when the broker last said.
    pub high: Option<i64>,
    /// The broker has failed to say since.
    pub stale: bool,
    /// The client has reached the end of a partition of this number, in this topic or another.
    pub maybe_drained: bool,
    /// The reader has said so.
    pub ended: bool,
    pub waker: Option<Waker>,
}

impl FeedState {
    pub fn is_complete(&self) -> bool {
        self.end.is_some_and(|end| self.fetched >= end)
    }

    /// Whether the partition is known to have nothing more to fetch.
    pub fn is_drained(&self) -> bool {
        !self.stale && self.high.is_some_and(|high| self.fetched >= high)
    }

    /// Notes that no record lies before `offset`: only markers of transactions, or gaps left by compaction.
    pub fn pass_to(&mut self, offset: i64) {
        self.fetched = self.fetched.max(self.end.map_or(offset, |end| end.min(offset)));
    }
}

impl Feed {
    pub fn new(partition: Partition, position: i64, end: Option<i64>) -> Self {
        Self { partition, state: Mutex::new(FeedState { position, fetched: position, end, ..FeedState::default() }) }
    }

    /// Changes the state, and wakes the reader if it would now be told something else.
    pub fn update(&self, change: impl FnOnce(&mut FeedState)) {
        let told = |state: &FeedState| (state.runs.is_empty(), state.fetched, state.is_complete(), state.is_drained());
        let mut state = self.state.lock();
        let before = told(&state);
        change(&mut state);
        let waker = state.waker.clone().filter(|_| before.0 && told(&state) != before);
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    pub fn append(self: &Arc<Self>, records: &Records, budget: &Arc<Budget>, decoders: &Decoders) {
        let Some(end) = records.end() else { return };
        self.update(|state| {
            (state.fetched, state.maybe_drained) = (end, false);
            let is_open = |run: &mut Arc<Run>| {
                Arc::get_mut(run).is_some_and(|run| run.decoded.get().is_none() && run.records.size() < HELPED_BYTES)
            };
            if !state.runs.back_mut().is_some_and(is_open) {
                state.runs.push_back(Arc::new(Run {
                    records: Records::default(),
                    decoded: OnceLock::new(),
                    budget: budget.clone(),
                }));
            }
            let last = state.runs.back_mut().expect("there is an open run");
            Arc::get_mut(last).expect("an open run is not shared").records.extend(records);
            budget.used.fetch_add(records.size(), Ordering::Relaxed);
            if last.records.size() >= HELPED_BYTES {
                decoders.offer(self, last);
            }
        });
    }
}

/// Bounds the bytes in the runs of all of a fetcher's partitions.
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// The fetcher's, to be woken when there is room again.
    pub thread: OnceLock<Thread>,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0), thread: OnceLock::new() }
    }

    pub fn is_spent(&self) -> bool {
        self.used.load(Ordering::Relaxed) >= self.limit
    }

    pub fn wake(&self) {
        self.thread.get().into_iter().for_each(Thread::unpark);
    }
}

pub struct Run {
    pub records: Records,
    decoded: OnceLock<Result<Decoded>>,
    budget: Arc<Budget>,
}

impl Drop for Run {
    fn drop(&mut self) {
        if self.budget.used.fetch_sub(self.records.size(), Ordering::Relaxed) >= self.budget.limit {
            self.budget.wake();
        }
    }
}

type Job = (Arc<Feed>, Weak<Run>);

/// A source's decoders, which its partitions share. The helpers end when it is dropped.
pub struct Decoders {
    pool: Arc<Pool>,
    helpers: AtomicUsize,
    offers: Sender<Job>,
}

struct Pool {
    shape: Shape,
    columns: Vec<TableColumn>,
    setting: Setting,
    idle: Mutex<Vec<Decoder>>,
    jobs: Mutex<Receiver<Job>>,
}

impl Pool {
    fn decode<'a>(&self, feed: &Feed, run: &'a Run) -> Result<&'a Decoded> {
        let decode = || {
            let idle = self.idle.lock().pop();
            let mut decoder = idle.map_or_else(|| Decoder::new(&self.shape, &self.columns, &self.setting), Ok)?;
            let decoded = decoder.decode(&feed.partition, &run.records)?;
            self.idle.lock().push(decoder);
            Ok(decoded)
        };
        run.decoded.get_or_init(decode).as_ref().map_err(Clone::clone)
    }
}

impl Decoders {
    pub fn new(shape: Shape, columns: &[TableColumn], setting: Setting) -> Self {
        let (offers, jobs) = channel();
        let pool = Pool { shape, columns: columns.to_vec(), setting, idle: Mutex::default(), jobs: Mutex::new(jobs) };
        Self { pool: Arc::new(pool), helpers: AtomicUsize::new(0), offers }
    }

    /// Waits for a helper that has begun it.
    pub fn decode<'a>(&self, feed: &Feed, run: &'a Run) -> Result<&'a Decoded> {
        self.pool.decode(feed, run)
    }

    /// The reader's own thread is one of `cores`.
    pub fn spread_over(&self, cores: usize) {
        let wanted = cores.saturating_sub(1).min(MOST_HELPERS);
        for _ in self.helpers.fetch_max(wanted, Ordering::Relaxed)..wanted {
            let pool = self.pool.clone();
            let help = move || {
                let next = || pool.jobs.lock().recv();
                while let Ok((feed, run)) = next() {
                    // An error stays in the run, for the reader.
                    _ = run.upgrade().map(|run| pool.decode(&feed, &run).is_ok());
                }
            };
            // Without helpers the reader does it all.
            drop(freshet_log::thread("decoder").spawn(help));
        }
    }

    fn offer(&self, feed: &Arc<Feed>, run: &Arc<Run>) {
        if self.helpers.load(Ordering::Relaxed) > 0 {
            drop(self.offers.send((feed.clone(), Arc::downgrade(run))));
        }
    }
}
