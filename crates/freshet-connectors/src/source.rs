//! What the runtime asks of a source.
//!
//! A job lists a source's splits once, keeps them in its checkpoints, and deals them to any number of tasks. A source
//! that gains splits later says so with a [`Discovery`].
//! Invariant: a reader opened at a position gives exactly the rows that followed that position.

use std::task::Waker;
use std::time::Duration;

use freshet_data::{ChangeBatch, Error, Result};
use freshet_expr::Expr;
use freshet_plan::TableColumn;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// What a job wants of a table.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted<'a> {
    /// In the order in which batches must have them.
    pub columns: &'a [TableColumn],
    /// Conditions over `columns`. The job applies them itself, so a source may leave out any rows that fail one.
    pub filters: &'a [Expr],
    /// The job needs no more rows than this.
    pub limit: Option<u64>,
}

/// A part of a table that is read in order, and has a watermark of its own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Split {
    /// Unique in its source, and fit to show to the user.
    pub id: String,
    /// How much work it is, compared with the source's other splits.
    pub size: u64,
    /// Where to go on from. Only the connector can read it.
    pub position: Vec<u8>,
}

/// What the order of a table's rows means to a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowOrder {
    /// Nothing, and the job never resumes a split.
    Hidden,
    /// It decides no more than the order of results, ties, and how floating-point sums round.
    Shows,
    /// It decides which rows are late, first or last.
    Matters,
}

/// How a source gains splits while it is read. Such a source never ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Discovery {
    /// How often to look. Readers always look when they start.
    pub interval: Option<Duration>,
    /// Whether each split comes to an end, as a file does.
    pub splits_end: bool,
}

/// Each task opens one of its own, so its readers can share a connection. Any method may block for a bounded time.
pub trait Source: Send + Sync {
    /// The splits at their start positions, in the order in which a single reader should take them. `parallelism` is
    /// a hint, for a source that is free to choose how many it has, and `order` says whether it may have more by giving
    /// up the order of its rows.
    fn splits(&self, parallelism: u32, order: RowOrder) -> Result<Vec<Split>>;

    /// If it has one, that lists its split.
    fn holder(&self) -> Option<&dyn Holder> {
        None
    }

    fn discovery(&self) -> Option<Discovery> {
        None
    }

    /// Asks `is_new` about the id of **every** split that the table has now, and returns the new ones, in order. A
    /// finished split that is not asked about is forgotten. It is not called on the task's thread.
    fn discover(&self, _is_new: &mut dyn FnMut(&str) -> bool) -> Result<Vec<Split>> {
        Ok(Vec::new())
    }

    /// A reader holds a file or a connection and a buffer, so open one when it is about to be read. It may be dropped
    /// at any time and opened again at its position.
    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>>;

    /// A checkpoint that holds these positions of the task's splits is complete, so no run will ask for earlier rows.
    /// Splits that have ended since the last call are among them. It is not called on the task's thread.
    fn confirm(&self, _splits: &[Split]) -> Result<()> {
        Ok(())
    }

    /// The source's own bound on the rows a second of all its readers. The runtime enforces it.
    fn rate_limit(&self) -> Option<f64> {
        None
    }
}

/// A source whose one split can be read only while something that it has made stays in its store, at a cost there.
pub trait Holder {
    /// Makes that, and gives the split and what it holds in words. It takes the place only of what was made for the same
    /// `job`, which is the URL of that job's folder, or `None` for one that nothing can continue.
    fn hold(&self, job: Option<&str>) -> Result<(Split, String)>;

    /// Drops it, unless another job has taken it over. `split` is from the last complete checkpoint. It may be repeated.
    fn release(&self, split: &Split) -> Result<()>;
}

pub enum Read {
    /// At least one row, with the columns that were asked for.
    Batch(ChangeBatch),
    /// Nothing yet: ask again after this long, or when woken.
    Wait(Duration),
    /// Nothing yet, but not for want of data: as [`Read::Wait`], except that the split does not become idle.
    Busy(Duration),
    End,
}

/// A record that cannot be decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRecord {
    /// Such as `topic "orders", partition 3, offset 17`.
    pub position: String,
    pub key: Option<Vec<u8>>,
    pub bytes: Vec<u8>,
    /// Why, without the position.
    pub error: Error,
    /// Whether the format was told to ignore such errors, so that it never fails the job.
    pub ignored: bool,
}

/// Synchronous code that runs on its task's thread. A barrier waits for it, so it should not wait for data.
pub trait SplitReader: Send {
    /// Gives at most `max_rows` rows, except that the changes of one record are never parted.
    fn read(&mut self, max_rows: usize) -> Result<Read>;

    /// The records that the last read passed over. The runtime fails the job, counts them or keeps them.
    fn take_bad_records(&mut self) -> Vec<BadRecord> {
        Vec::new()
    }

    /// Where this row of the last batch is, if it can say more than the split's id does.
    fn place(&self, _row: usize) -> Option<String> {
        None
    }

    /// The [`Split::position`] just after the last read.
    fn position(&self) -> Vec<u8>;

    /// Says that it may keep this many cores busy, since other readers have little to read.
    fn spread_over(&mut self, _cores: usize) {}

    /// Gives it, before the first read, a way to end a wait early.
    fn wake_with(&mut self, _waker: Waker) {}

    /// About how much of the split lies before its position, from 0 to 1.
    fn share_read(&self) -> f64 {
        0.0
    }

    /// How many records lie beyond its position, if it knows without asking.
    fn lag(&self) -> Option<u64> {
        None
    }
}

/// The stored form of a position or a committable.
pub(crate) fn store(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("plain data")
}

pub(crate) fn load<T: DeserializeOwned>(stored: &[u8]) -> Result<T> {
    serde_json::from_slice(stored)
        .map_err(|error| Error::failed(format!("the checkpoint was taken with another connector: {error}")))
}
