//! What a task reads from: a source's splits, or the channels of its exchanges.

use std::sync::Arc;
use std::time::Instant;

use freshet_connectors::{Source, Split};
use freshet_data::{ChangeBatch, Result};
use freshet_plan::proto::{Barrier, NodeState, TaskMeasures, TaskProgress, Time};

#[derive(Debug)]
pub enum Step {
    Batch {
        input: usize,
        batch: ChangeBatch,
    },
    /// Rows for a source's dead-letter table.
    DeadLetters(ChangeBatch),
    /// The watermark has risen, or the input has gone idle or become active.
    Time(Time),
    /// Everything before the barrier has been handed over, and nothing after it.
    Barrier(Barrier),
    /// One of several inputs has ended.
    InputEnded(usize),
    /// All have. Only barriers follow.
    Ended,
    /// A reader has read as many rows as it may. Only barriers follow.
    Paused,
    /// There is nothing to do until the bell rings or `until` comes. With `flush`, that is for want of data at a source.
    Wait {
        flush: bool,
        until: Option<Instant>,
    },
}

pub trait Input {
    /// Never blocks for input. `preferred` is the input to read first.
    fn next(&mut self, now: Instant, preferred: Option<usize>) -> Result<Step>;

    /// Adds what it must remember, at a barrier, to the state of the chain's first node.
    fn save(&self, _node: &mut NodeState) {}

    /// The source, and the positions to confirm to it once the checkpoint of this barrier is complete.
    fn positions(&mut self) -> Option<(Arc<dyn Source>, Vec<Split>)> {
        None
    }

    /// Fills in what it knows of a source.
    fn report(&self, _progress: &mut TaskProgress) {}

    /// Likewise, in more detail and less often.
    fn measure(&self, _task: &mut TaskMeasures, _now: Instant) {}

    /// Whether its last [`Step::Wait`] is for rows that a source is fetching, so that the source is what takes the time.
    fn is_fetching(&self) -> bool {
        false
    }
}
