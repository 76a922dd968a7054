//! Has a worker do what is owed for a job that will not go on.
//!
//! Rows that its sinks held back are in a completed checkpoint, so they count as written, but no run will commit them.
//! What its sources hold in their stores is dropped only if no checkpoint can be restored that needs it. The job ends at
//! once; what is owed goes into its record, and stays there through any crash until a worker has done it.

use std::sync::Arc;
use std::time::Duration;

use freshet_data::{Error, ErrorKind, Result};
use freshet_net::{Storage, decode_error};
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{Abandon, Checkpoint, Goal, JobRecord, NodeState};
use freshet_upgrade::{Fitted, fit};

use super::tables::choose_standbys;
use super::{Job, definition_file, requests, upgrade};
use crate::cluster::Cluster;
use crate::manifest::Plan;
use crate::records::read;

const PAUSE: Duration = Duration::from_secs(1);

/// For a record whose job is about to be cancelled or replaced, or is disposable and about to end.
pub fn note_end(record: &mut JobRecord) {
    if matches!(record.goal(), Goal::Cancelled | Goal::Finished) {
        return;
    }
    let disposable = record.disposable;
    note(record, |node| {
        // A sink with attachments writes all of them at each commit.
        node.committables.retain(|rows| rows.attachment.is_none());
        if !disposable {
            node.holds.clear();
        }
    });
}

/// For a record that is about to get the `next` checkpoint. A source that has ended there, at a `LIMIT`, reads no more.
pub fn note_ended_sources(record: &mut JobRecord, next: &Checkpoint) {
    let has_ended = |node: &NodeState| {
        !node.holds.is_empty() && next.nodes.iter().any(|now| now.state_id == node.state_id && now.holds.is_empty())
    };
    if record.checkpoint.iter().flat_map(|last| &last.nodes).any(has_ended) {
        // The new version has now proved itself.
        record.fallback = None;
        note(record, |node| {
            node.committables.clear();
            if !has_ended(node) {
                node.holds.clear();
            }
        });
    }
}

/// `choose` leaves in a node only what is owed.
fn note(record: &mut JobRecord, choose: impl Fn(&mut NodeState)) {
    // A version on trial has committed nothing.
    let proven = record.fallback.as_deref().unwrap_or(record);
    let Some(mut checkpoint) = proven.checkpoint.clone() else { return };
    checkpoint.snapshots.clear();
    checkpoint.nodes.iter_mut().for_each(choose);
    if checkpoint.nodes.iter().any(|node| !node.committables.is_empty() || !node.holds.is_empty()) {
        let (definition, step, standby) = (proven.definition, record.step, record.standby.clone());
        let checkpoint = Some(checkpoint);
        record.abandoned.push(JobRecord { definition, step, standby, checkpoint, ..JobRecord::default() });
    }
}

impl Job {
    /// Whether a worker has yet to do something for a job that has had its name.
    pub fn is_owed(&self) -> bool {
        !self.record().abandoned.is_empty()
    }

    pub(super) fn start_abandoning(&mut self) {
        let Some(owed) = self.record().abandoned.first().filter(|_| self.abandoning.is_empty()).cloned() else {
            return;
        };
        let (cluster, name, place, run) =
            (self.cluster.clone(), self.name.clone(), self.place(), self.history.number());
        // In one process there is no stored definition, and somebody is waiting for the command to end.
        let local = self.parallelism.map(|_| self.plans.1.clone());
        self.abandoning.spawn(async move {
            let mut is_first = true;
            while let Err(error) = attempt(&cluster, (&name, &place), local.clone(), &owed, run).await {
                let is_passing = error.kind() == ErrorKind::Unavailable && local.is_none();
                if std::mem::take(&mut is_first) || !is_passing {
                    tracing::warn!(job = name, "its tables still hold rows back, or hold something for it: {error}");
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
async fn attempt(
    cluster: &Cluster,
    (job, place): (&str, &Storage),
    plans: Option<Vec<Arc<Plan>>>,
    owed: &JobRecord,
    run: u64,
) -> Result<()> {
    let plans = match plans {
        Some(plans) => plans,
        None => requests::plans(&read(&definition_file(place, owed.definition)).await?)?,
    };
    let plan = upgrade::plan_of_step(&plans, owed.step, job)?;
    let Fitted { mut graph, mut checkpoint, .. } = fit(&owed.checkpoint.clone().unwrap_or_default(), &plan.graph)?;
    choose_standbys(&mut graph, &mut checkpoint, &owed.standby);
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
