//! What clients see of a job. It is published, so that reading it never waits for the driver or the store.

use freshet_api::{JobState, JobStatus, Rate, RateWord, timestamp};
use freshet_data::Error;
use freshet_plan::proto::{CheckpointInfo, Goal, NodeState, Version};

use super::{Activity, Job};
use crate::manifest;
use crate::scheduler::Demand;

#[derive(Clone, Default, PartialEq)]
pub struct View {
    /// `None` until the job has been submitted.
    pub status: Option<JobStatus>,
    pub checkpoints: Vec<CheckpointInfo>,
    pub savepoints: Vec<CheckpointInfo>,
    pub versions: Vec<Version>,
    /// Which of its script's jobs it is at.
    pub step: u32,
    /// Whether it is a query, whose result goes to the client that submitted it.
    pub attached: bool,
    /// Whether it is a query without a name.
    pub transient: bool,
}

impl View {
    /// The driver publishes nothing while it waits for the store.
    pub(super) fn note_outage(&mut self, error: &Error) {
        self.status.iter_mut().for_each(|status| status.error = Some(error.to_string()));
    }

    /// The job's driver has gone, and its run with it. Its history is as it was.
    pub(crate) fn note_panic(&mut self) {
        self.note_outage(&Error::internal("its driver panicked").with_hint("restart the coordinator to continue it"));
        self.status.iter_mut().for_each(|status| status.state = JobState::Failed);
    }
}

pub fn ending(goal: Goal) -> &'static str {
    match goal {
        Goal::Run => "active",
        Goal::Stopped => "stopped",
        Goal::Finished => "finished",
        Goal::Failed => "failed",
        Goal::Cancelled => "cancelled",
    }
}

impl Job {
    pub(super) fn publish(&self) {
        let record = self.record();
        let status = (self.history.number() > 0).then(|| self.status());
        let view = View {
            status,
            checkpoints: record.checkpoints.clone(),
            savepoints: record.savepoints.clone(),
            versions: record.versions.clone(),
            step: record.step,
            attached: record.attached,
            transient: record.transient,
        };
        self.view.send_if_modified(|old| std::mem::replace(old, view) != *old);
    }

    fn status(&self) -> JobStatus {
        let record = self.record();
        let state = match (record.goal(), &self.activity) {
            (Goal::Stopped, _) => JobState::Stopped,
            (Goal::Finished, _) => JobState::Finished,
            (Goal::Failed, _) => JobState::Failed,
            (Goal::Cancelled, _) => JobState::Cancelled,
            (Goal::Run, Activity::Running(run)) if run.is_running() => JobState::Running,
            (Goal::Run, _) if self.crashed && !self.slots.is_empty() => JobState::Recovering,
            (Goal::Run, _) => JobState::Scheduling,
        };
        let needs = self.plan().map(|plan| self.needs(&plan.graph));
        let demand = needs.as_ref().map(|needs| needs.demand).or(record.parallelism.map(Demand::Exactly));
        let wanted = demand.filter(|&demand| demand != Demand::Elastic).map(Demand::least);
        let named = |name: &String| Some(name.clone()).filter(|name| !name.is_empty());
        let stored_error = Some(record.error.clone()).filter(|error| !error.is_empty());
        let limit = |rate: f64| if rate.is_finite() { Rate::Rows(rate) } else { Rate::Word(RateWord::None) };
        let total =
            |count: fn(&NodeState) -> u64| record.checkpoint.as_ref().map_or(0, |last| manifest::total(last, count));
        let mut status = JobStatus {
            name: self.name.clone(),
            state,
            parallelism: wanted.unwrap_or(record.last_parallelism),
            elastic: wanted.is_none(),
            restarts: record.restarts,
            rows_read: total(|node| node.rows_read),
            bad_records: total(|node| node.bad_records),
            late_rows: total(|node| node.late_rows),
            stray_retractions: total(|node| node.stray_retractions),
            holds: record
                .checkpoint
                .iter()
                .flat_map(|last| &last.nodes)
                .filter_map(|node| named(&node.holds))
                .collect(),
            version: record
                .versions
                .iter()
                .rfind(|version| version.definition == record.definition)
                .map_or(0, |version| version.number),
            rate_limits: record.rate_limits.iter().map(|(table, &rate)| (table.clone(), limit(rate))).collect(),
            last_checkpoint: Some(record.last_checkpoint).filter(|&id| id > 0),
            error: stored_error.or_else(|| self.error.as_ref().map(ToString::to_string)),
            waiting: self.cluster.waiting(&self.name),
            submitted_by: named(&record.submitted_by),
            team: named(&record.team),
            requires: needs.map(|needs| needs.labels).unwrap_or_default(),
            mirror: self.mirroring.as_ref().filter(|_| !record.transient).map(|mirroring| mirroring.status.clone()),
            submitted_at: timestamp(record.submitted_ms),
            ..JobStatus::default()
        };
        if let Activity::Running(run) = &self.activity {
            run.describe(&mut status);
        }
        if let Some(earlier) = &record.earlier_steps {
            status.rows_read += earlier.rows_read;
            status.bad_records += earlier.bad_records;
            status.late_rows += earlier.late_rows;
            status.stray_retractions += earlier.stray_retractions;
        }
        status
    }
}
