//! Has a worker show the rows that a job's sinks held back, once the job has been cancelled or replaced.
//!
//! Those rows are in a completed checkpoint, so they count as written, but no run will commit them. The job ends at once;
//! what is owed goes into its record, and stays there through any crash until a worker has done it.

use std::time::Duration;

use freshet_data::{Error, ErrorKind, Result};
use freshet_net::{Storage, decode_error};
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{Abandon, Goal, JobRecord};
use freshet_upgrade::{Fitted, fit};

use super::{Job, definition_file, requests, upgrade};
use crate::cluster::Cluster;
use crate::records::read;

const PAUSE: Duration = Duration::from_secs(1);

/// For a record whose job is about to be cancelled or replaced.
pub fn note_held_rows(record: &mut JobRecord) {
    // A version on trial has committed nothing.
    let proven = record.fallback.as_deref().unwrap_or(record);
    let is_owed = !matches!(record.goal(), Goal::Cancelled | Goal::Finished);
    let Some(mut checkpoint) = proven.checkpoint.clone().filter(|_| is_owed) else { return };
    checkpoint.snapshots.clear();
    // A sink with attachments writes all of them at each commit.
    checkpoint.nodes.iter_mut().for_each(|node| node.committables.retain(|rows| rows.attachment.is_none()));
    if checkpoint.nodes.iter().any(|node| !node.committables.is_empty()) {
        let (definition, step) = (proven.definition, record.step);
        record.abandoned.push(JobRecord { definition, step, checkpoint: Some(checkpoint), ..JobRecord::default() });
    }
}

impl Job {
    pub(super) fn start_abandoning(&mut self) {
        let Some(owed) = self.record().abandoned.first().filter(|_| self.abandoning.is_empty()).cloned() else {
            return;
        };
        let (cluster, name, place, run) =
            (self.cluster.clone(), self.name.clone(), self.place(), self.history.number());
        self.abandoning.spawn(async move {
            let mut is_first = true;
            while let Err(error) = attempt(&cluster, &name, &place, &owed, run).await {
                let is_passing = error.kind() == ErrorKind::Unavailable;
                if std::mem::take(&mut is_first) || !is_passing {
                    tracing::warn!(job = name, "cannot show the rows that its sinks held back: {error}");
                }
                if !is_passing {
                    break;
                }
                tokio::time::sleep(PAUSE).await;
            }
            owed
        });
    }

    pub(super) async fn abandoned(&mut self, done: JobRecord) -> Result<()> {
        self.history.update(|record, _| record.abandoned.retain(|owed| *owed != done)).await
    }
}

/// Not every worker may be allowed into the sinks' folders, so an error is for good only if each of them has one.
async fn attempt(cluster: &Cluster, job: &str, place: &Storage, owed: &JobRecord, run: u64) -> Result<()> {
    let plans = requests::plans(&read(&definition_file(place, owed.definition)).await?)?;
    let plan = upgrade::plan_of_step(&plans, owed.step, job)?;
    let Fitted { graph, checkpoint, .. } = fit(&owed.checkpoint.clone().unwrap_or_default(), &plan.graph)?;
    let command = Command::Abandon(Abandon { graph: graph.to_json()?, checkpoint: Some(checkpoint), run });
    let mut errors = Vec::new();
    for worker in cluster.links() {
        match cluster.ask(&worker, job, command.clone()).await {
            Some(Event::Failed(error)) => errors.push(decode_error(&error)),
            Some(_) => return Ok(()),
            None => errors.push(Error::unavailable(format!("lost the worker at {}", worker.address))),
        }
    }
    let mildest = errors.into_iter().max_by_key(|error| error.kind() == ErrorKind::Unavailable);
    Err(mildest.unwrap_or_else(|| Error::unavailable("the cluster has no workers")))
}
