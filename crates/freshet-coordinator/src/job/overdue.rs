//! Ends a run that cannot take the checkpoint at which it is to end, as when a sink is blocked.
//!
//! Otherwise a stop, a move or an upgrade would wait for ever, and an upgrade may be the very cure. The job goes on from
//! its last completed checkpoint, as after any failure.

use std::time::Duration;

use freshet_data::{Error, Result};
use tokio::time::Instant;

use super::requests::Waiter;
use super::{Activity, Job};

const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// A job with much state is also given this many times as long as its last checkpoint took.
const SLOWDOWN: u32 = 10;

impl Job {
    pub(super) fn watch_ending(&mut self) {
        let is_to_end = match &self.activity {
            // A query cannot be restarted, and may only be waiting for its client.
            Activity::Running(run) if !run.plan.graph.has_result() => {
                self.waiters.iter().any(Waiter::stops) || run.slots != self.slots || self.awaits_upgrade()
            }
            _ => false,
        };
        let last = Duration::from_millis(self.record().checkpoints.last().map_or(0, |last| last.duration_ms));
        self.overdue = is_to_end.then(|| self.overdue.unwrap_or(Instant::now() + LEAST_PATIENCE + last * SLOWDOWN));
    }

    pub(super) async fn give_up_waiting(&mut self) -> Result<()> {
        self.overdue = None;
        let error =
            Error::unavailable("the job could not end at a checkpoint in time, so it falls back to its last one");
        self.crash(error.with_hint("a sink may be blocked, or the storage slow")).await
    }
}
