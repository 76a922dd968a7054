//! What the runtime asks of a sink: a commit in two phases.
//!
//! At a barrier each writer prepares its rows, and the checkpoint stores the resulting [`Committable`]s, with any
//! earlier ones not yet known to be committed. They are committed once the checkpoint is complete, and the next barrier
//! comes only when every worker has done so.
//! Invariant: committing twice, or from another task or process, has the effect of committing once.

use std::sync::Arc;

use freshet_data::{ChangeBatch, Result};
use freshet_plan::proto::Gauges;
use tempfile::TempPath;

/// One sink in one run of a job. With a writer's number and a checkpoint's, it names a pending commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SinkId {
    /// Drawn at random when a job starts afresh or from a savepoint, and kept over restarts and rescales.
    pub lineage: u64,
    /// Tells the job's sinks apart, and is kept over restarts.
    pub sink: u64,
    /// Rises each time the lineage's tasks are started.
    pub run: u64,
}

/// Prepared rows. Only the connector can read it.
#[derive(Clone, Debug)]
pub struct Committable {
    /// Goes into the checkpoint's manifest, so it is small.
    pub data: Vec<u8>,
    /// A local file of any size. The runtime keeps a copy with the checkpoint, and a restore fetches that. It is only for
    /// a sink that does not commit centrally.
    pub attachment: Option<Arc<TempPath>>,
}

impl From<Vec<u8>> for Committable {
    fn from(data: Vec<u8>) -> Self {
        Self { data, attachment: None }
    }
}

/// Each worker opens one for all its writers. The worker that has writer 0 is called the first.
pub trait Sink: Send + Sync {
    /// The writer of task `index` of `parallelism`.
    fn writer(&self, index: u32, parallelism: u32) -> Result<Box<dyn SinkWriter>>;

    /// Makes prepared rows durable, before a checkpoint names them. May block, and may be called from any thread, again,
    /// and after their commit.
    fn persist(&self, _committables: &[Committable]) -> Result<()> {
        Ok(())
    }

    /// Whether the first worker commits for all writers. Otherwise each worker commits for its own.
    fn commits_centrally(&self) -> bool {
        false
    }

    /// Makes prepared rows visible, in the order given. May block, and may be called from any thread.
    fn commit(&self, _committables: &[Committable]) -> Result<()> {
        Ok(())
    }

    /// Follows each commit and each recovery, on the first worker: the checkpoint's writers had all seen this watermark.
    /// It is `i64::MAX` once the input has ended, and otherwise moves only if the sink's traits say that it uses event time.
    fn advance(&self, _watermark: i64) -> Result<()> {
        Ok(())
    }

    /// Commits `restored`, then discards whatever else earlier runs of this lineage left unfinished. `restored` holds
    /// the committables of **all** the sink's writers in the restored checkpoint, and is empty without one.
    /// In each run the first worker calls it, before it opens a writer and before any worker commits. Others may be writing.
    fn recover(&self, restored: &[Committable]) -> Result<()> {
        self.commit(restored)
    }

    /// No job goes on from the checkpoint that holds `last`, of all writers: show whatever its commit holds back. It is
    /// called in place of a run, and perhaps again.
    fn abandon(&self, _last: &[Committable]) -> Result<()> {
        Ok(())
    }
}

/// Synchronous code that runs on its task's thread.
pub trait SinkWriter: Send {
    /// Takes the table's physical columns, in order.
    fn write(&mut self, batch: &ChangeBatch) -> Result<()>;

    /// The task is about to wait for input: pass on whatever is shown without a commit.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// The next checkpoint may be restored long after, and after others have been: its commit must hold no rows back.
    fn release(&mut self) {}

    /// For a table of gauges: all that it holds. Each checkpoint keeps that, and the leader shows it.
    fn gauges(&self) -> Option<Gauges> {
        None
    }

    /// Gives it, before its first row, what the restored checkpoint kept.
    fn restore_gauges(&mut self, _gauges: &Gauges) {}

    /// Hands over every row so far. A job's last rows need this too, at its final checkpoint.
    fn prepare(&mut self, checkpoint: u64) -> Result<Vec<Committable>>;
}
