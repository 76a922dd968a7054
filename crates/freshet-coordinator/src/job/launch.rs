//! Starts a run: fits the last checkpoint to the job's graph, has new sources listed, claims a record, and deploys.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_data::Result;
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::{Checkpoint, Deploy, Goal, JobRecord, ListSplits, Listing, Nothing, RateLimits, RunId};
use freshet_upgrade::{Fitted, fit, initial};

use super::tables::choose_standbys;
use super::{Activity, Job};
use crate::cluster::WorkerLink;
use crate::manifest::{self, Plan};
use crate::run::Run;

impl Job {
    /// The plan to run for the one that was `submitted`, and the checkpoint to run it from.
    fn starting_point(&self, submitted: &Plan) -> Result<(Plan, Checkpoint)> {
        let last = self.settled(self.record().checkpoint.as_ref());
        let last = last.map_or_else(|| initial(&submitted.graph, fastrand::u64(..)), Ok)?;
        let Fitted { mut graph, mut checkpoint, .. } = fit(&last, &submitted.graph)?;
        choose_standbys(&mut graph, &mut checkpoint, &self.record().standby);
        Ok((Plan::new(graph.laid_out()?)?, checkpoint))
    }

    /// Tells the worker whether its listing with this number is in the job's record.
    pub(super) fn close_listing(&self, worker: &WorkerLink, number: u64, is_stored: bool) {
        let verdict = if is_stored { Command::ResultTaken } else { Command::Cancel };
        worker.send(&RunId { job: self.name.clone(), number }, verdict(Nothing {}));
    }

    /// `listing` is a worker's answer to an earlier call, which found sources without splits.
    pub(super) async fn launch(&mut self, submitted: &Plan, listing: Option<&Listing>) -> Result<()> {
        let Some(worker) = self.slots.first() else { return Ok(()) };
        let (plan, mut checkpoint) = match self.starting_point(submitted) {
            Ok(start) => start,
            Err(error) => return self.fail(error).await,
        };
        let parallelism = self.slots.len() as u32;
        let nodes: Vec<_> = (0..).zip(&checkpoint.nodes).filter(|(_, node)| node.unlisted).map(|(at, _)| at).collect();
        if let Some(listing) = listing {
            manifest::add_listing(&mut checkpoint, listing);
        } else if !nodes.is_empty() {
            let id = RunId { job: self.name.clone(), number: fastrand::u64(..) };
            let job = (!self.record().disposable).then(|| self.place().to_string());
            worker.send(&id, Command::ListSplits(ListSplits { graph: plan.json, parallelism, nodes, job }));
            self.activity = Activity::Listing(worker.clone(), id.number);
            return Ok(());
        }

        // An earlier leader may change the job just before the claim, and then all of this is worked out again.
        let basis = self.record().clone();
        // All but a listing can be worked out again, so an edit that is run in one process and fails has changed nothing.
        let to_store = if listing.is_some() { Some(checkpoint.clone()) } else { basis.checkpoint.clone() };
        let is_as_planned = |record: &JobRecord| {
            (record.definition, record.step, &record.standby) == (basis.definition, basis.step, &basis.standby)
                && record.goal() == Goal::Run
        };
        let claim = |record: &mut JobRecord, _| {
            (record.restarts, record.last_parallelism) = (record.restarts + u32::from(self.crashed), parallelism);
            if is_as_planned(record) && record.checkpoint == basis.checkpoint {
                record.checkpoint.clone_from(&to_store);
            }
        };
        self.history.update(claim).await?;
        let record = self.history.record();
        if !is_as_planned(record) || record.checkpoint != to_store {
            return Ok(());
        }
        let id = RunId { job: self.name.clone(), number: self.history.number() };
        let workers = Vec::from_iter(BTreeSet::from_iter(self.slots.iter().map(|slot| &*slot.address))).join(", ");
        let place = if workers.is_empty() { workers } else { format!(", on {workers}") };
        tracing::info!(job = self.name, "starting from checkpoint {} in {parallelism} slots{place}", checkpoint.id);
        let deploy = Deploy {
            folder: self.folder.clone(),
            checkpoint: Some(checkpoint),
            stop_after_rows: self.stop_after_rows,
            rate_limits: Some(RateLimits { tables: record.rate_limits.clone() }),
            ..Deploy::default()
        };
        let (next_checkpoint, metrics) = (record.last_checkpoint + 1, self.metrics.clone());
        let run = Run::deploy(id, Arc::new(plan), self.slots.clone(), deploy, next_checkpoint, metrics);
        self.activity = Activity::Running(Box::new(run));
        Ok(())
    }
}
