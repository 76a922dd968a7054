//! How a run is given up, and how a job ends.
//!
//! After a failure that a retry can mend, the job pauses, for longer each time until a checkpoint completes. Any other
//! failure ends it, unless it has just been upgraded and can fall back.

use std::time::Duration;

use freshet_api::now_ms;
use freshet_data::{Error, ErrorKind, Result};
use freshet_plan::proto::{Goal, JobRecord};
use tokio::time::Instant;

use super::requests::Waiter;
use super::{Activity, Job, abandon, view};
use crate::manifest;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

impl Job {
    /// A worker has reported that the run, or its listing, failed.
    pub(super) async fn suffer(&mut self, error: Error) -> Result<()> {
        if self.fails_trial() { self.fail(error).await } else { self.crash(error).await }
    }

    /// Gives the run up, and fails the job unless a retry can help.
    pub(super) async fn crash(&mut self, error: Error) -> Result<()> {
        // Whoever waits for a preview wants to know at once.
        if error.kind() != ErrorKind::Unavailable || self.plan().is_some_and(|plan| plan.graph.settings.preview) {
            return self.fail(error).await;
        }
        if matches!(&self.activity, Activity::Running(run) if run.plan.graph.has_result()) {
            let why = format!("the query cannot go on without repeating rows of its result: {}", error.message());
            return self.fail(Error::failed(why)).await;
        }
        tracing::warn!(job = self.name, "restarting: {error}");
        self.metrics.lock().crashes.add(&error.to_string(), now_ms());
        self.backoff = (self.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        (self.activity, self.crashed, self.error) =
            (Activity::BackingOff(Instant::now() + self.backoff), true, Some(error));
        Ok(())
    }

    pub(super) async fn fail(&mut self, error: Error) -> Result<()> {
        if self.record().fallback.is_some() {
            return self.fall_back(&error).await;
        }
        self.error = Some(error);
        self.end(Goal::Failed).await
    }

    /// Drops the run, and forgets its troubles.
    pub(super) fn start_afresh(&mut self) {
        if let Activity::Listing(worker, number) = &self.activity {
            self.close_listing(worker, *number, false);
        }
        (self.activity, self.crashed, self.backoff, self.error) = (Activity::Idle, false, Duration::ZERO, None);
    }

    pub(super) async fn end(&mut self, goal: Goal) -> Result<()> {
        let error = self.error.take().filter(|_| goal == Goal::Failed);
        self.start_afresh();
        self.error = error;
        let (last, settled) = (self.record().checkpoint.clone(), self.settled(self.record().checkpoint.as_ref()));
        let error = self.error.as_ref().map(Error::to_string).unwrap_or_default();
        let is_saved = goal == Goal::Stopped && self.waiters.iter().any(Waiter::saves);
        let end = |record: &mut JobRecord, _| {
            record.disposable &= !is_saved && goal != Goal::Finished;
            if goal == Goal::Cancelled || record.disposable {
                abandon::note_end(record);
            }
            record.set_goal(goal);
            record.error.clone_from(&error);
            if record.checkpoint == last {
                record.checkpoint.clone_from(&settled);
            }
            if std::mem::take(&mut record.disposable) {
                record.checkpoint.iter_mut().flat_map(|last| &mut last.nodes).for_each(|node| node.holds.clear());
            }
            record.checkpoint.iter_mut().filter(|last| last.id == 0).for_each(manifest::forget_bounded_splits);
        };
        self.history.update(end).await?;
        let ending = view::ending(goal);
        // In one process, the command shows the error.
        if goal == Goal::Failed && self.parallelism.is_none() {
            tracing::error!(job = self.name, "{ending}: {error}");
        } else {
            tracing::info!(job = self.name, "{ending}");
        }
        if let Some(results) = self.results.take() {
            // The client is told what the status says was left out.
            self.publish();
            let error = self.error.clone().unwrap_or_else(|| Error::failed(format!("the job was {ending}")));
            drop(results.send(if goal == Goal::Finished { Ok(None) } else { Err(error) }));
        }
        Ok(())
    }
}
