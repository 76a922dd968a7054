//! What a job makes of its workers' events, and what its run then asks of it: to store a checkpoint, or to conclude.
//!
//! Invariant: a run hears that a checkpoint is durable only once it is in the job's history, so no sink commits sooner.

use std::time::Duration;

use freshet_api::now_ms;
use freshet_data::{Error, Result};
use freshet_metrics::Completed;
use freshet_net::decode_error;
use freshet_plan::proto::worker_event::Kind as WorkerEvent;
use freshet_plan::proto::{Checkpoint, CheckpointInfo, Goal, JobRecord};

use super::{Activity, Job, ResultPart, abandon};
use crate::checkpointer::{Ending, Event};
use crate::run::Duty;
use crate::scheduler::WorkerId;
use crate::{history, manifest};

impl Job {
    pub(super) async fn hear(&mut self, worker: WorkerId, number: u64, event: WorkerEvent) -> Result<()> {
        let run = match (&mut self.activity, &event) {
            (Activity::Running(run), _) if run.id.number == number => run,
            (Activity::Listing(lister, asked), WorkerEvent::Listing(listing)) if *asked == number => {
                let lister = lister.clone();
                self.activity = Activity::Idle;
                let Some(plan) = self.plan().cloned() else { return Ok(()) };
                self.launch(&plan, Some(listing)).await?;
                self.close_listing(&lister, number, matches!(self.activity, Activity::Running(_)));
                return Ok(());
            }
            (Activity::Listing(_, asked), WorkerEvent::Failed(error)) if *asked == number => {
                return self.suffer(decode_error(error)).await;
            }
            _ => return Ok(()),
        };
        match event {
            WorkerEvent::Started(_) => {
                run.task_started();
                if run.is_running() {
                    tracing::info!(job = self.name, "running");
                    self.crashed = false;
                    self.shorten_trial();
                }
            }
            WorkerEvent::Paused(task) => return self.step(Event::Paused { task }).await,
            WorkerEvent::Ended(task) => return self.step(Event::Ended { task }).await,
            WorkerEvent::Committed(id) => return self.step(Event::Committed { id, worker }).await,
            WorkerEvent::Ack(ack) => {
                let duty = run.acked(ack);
                return self.perform(duty).await;
            }
            WorkerEvent::Decline(decline) => {
                self.metrics.lock().checkpoint_declined(decline.checkpoint, &decline.reason, now_ms());
                if !decline.reason.is_empty() {
                    let error = Error::unavailable(decline.reason).context("a checkpoint was missed");
                    if self.error.replace(error.clone()).is_none() {
                        tracing::warn!(job = self.name, "{error}");
                    }
                }
                return self.step(Event::Declined { id: decline.checkpoint }).await;
            }
            WorkerEvent::Failed(error) => return self.suffer(decode_error(&error)).await,
            WorkerEvent::Progress(progress) => run.note(progress),
            WorkerEvent::Result(batch) => {
                let part = ResultPart::new(self.history.record().step, batch, run.slots[0].clone(), run.id.clone());
                if let Some(results) = &self.results {
                    drop(results.send(Ok(Some(part))));
                }
            }
            WorkerEvent::Join(_) | WorkerEvent::Drain(_) | WorkerEvent::Listing(_) | WorkerEvent::Measures(_) => {}
            WorkerEvent::Log(_) | WorkerEvent::Samples(_) => {}
        }
        Ok(())
    }

    pub(super) async fn step(&mut self, event: Event) -> Result<()> {
        let Activity::Running(run) = &mut self.activity else { return Ok(()) };
        let duty = run.step(event);
        let last = self.history.record().checkpoint.as_ref().filter(|last| last.id == run.checkpointer.committed);
        self.committed = last.map(|last| (last.lineage, last.id)).or(self.committed);
        self.perform(duty).await
    }

    async fn perform(&mut self, duty: Option<Duty>) -> Result<()> {
        match duty {
            None => Ok(()),
            Some(Duty::Store(checkpoint, took)) => self.store(checkpoint, took).await,
            Some(Duty::Conclude(Ending::Stopped)) if self.stop_after_rows.is_some() => self.end(Goal::Stopped).await,
            Some(Duty::Conclude(Ending::Stopped)) => {
                self.activity = Activity::Idle;
                Ok(())
            }
            Some(Duty::Conclude(Ending::Finished)) if self.record().step as usize + 1 < self.plans.1.len() => {
                self.activity = Activity::Idle;
                self.history.update(|record, _| next_step(record)).await
            }
            Some(Duty::Conclude(Ending::Finished)) => self.end(Goal::Finished).await,
        }
    }

    async fn store(&mut self, checkpoint: Checkpoint, took: Duration) -> Result<()> {
        let Activity::Running(run) = &mut self.activity else { return Ok(()) };
        let (id, size, retained) =
            (checkpoint.id, manifest::size(&checkpoint), run.plan.graph.settings.retained_checkpoints);
        let duration_ms = took.as_millis() as u64;
        let complete = |record: &mut JobRecord, number: u64| {
            let path = history::path(&self.folder, number);
            record.checkpoints.push(CheckpointInfo { id, path, completed_ms: now_ms(), duration_ms, size });
            record.checkpoints.drain(..record.checkpoints.len().saturating_sub(retained.max(1) as usize));
            abandon::note_ended_sources(record, &checkpoint);
            (record.checkpoint, record.last_checkpoint) = (Some(checkpoint.clone()), id);
            record.fallback = None;
        };
        self.history.update(complete).await?;
        self.metrics.lock().checkpoint_completed(Completed { id, at_ms: now_ms(), duration_ms, size_bytes: size });
        self.metrics.lock().stored(&checkpoint);
        run.step(Event::Durable { id });
        (self.completed, self.backoff, self.error) = (Some((run.id.number, id)), Duration::ZERO, None);
        self.overdue = None;
        Ok(())
    }

    /// The checkpoint without the rows that it holds for sinks, if those are known to have them. A sink may not be able
    /// to tell that for ever.
    pub(super) fn settled(&self, checkpoint: Option<&Checkpoint>) -> Option<Checkpoint> {
        let mut checkpoint = checkpoint?.clone();
        if self.committed == Some((checkpoint.lineage, checkpoint.id)) {
            checkpoint.nodes.iter_mut().for_each(|node| node.committables.retain(|rows| rows.attachment.is_none()));
        }
        Some(checkpoint)
    }
}

fn next_step(record: &mut JobRecord) {
    let earlier = record.earlier_steps.get_or_insert_default();
    for node in record.checkpoint.take().iter().flat_map(|last| &last.nodes) {
        earlier.rows_read += node.rows_read;
        earlier.bad_records += node.bad_records;
        earlier.late_rows += node.late_rows;
        earlier.stray_retractions += node.stray_retractions;
    }
    record.step += 1;
}
