//! All that is measured of one job in a leader's term.
//!
//! Invariant: no total ever falls. An ended run's counts are kept by operator, and the next run's are added to them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use freshet_plan::Fingerprint;
use freshet_plan::proto::{Checkpoint, Gauges, NodeMeasures, RunMeasures, TaskMeasures};

use crate::history::History;
use crate::{Counts, OperatorPoint, Point, RunMetrics, Shares, Usage, table_of};

const CHECKPOINTS: usize = 100;
const FAILURES: usize = 20;
/// The most characters of an error that are kept.
const ERROR_LENGTH: usize = 2000;

#[derive(Clone, Debug, Default)]
pub struct JobMetrics {
    /// The run under way, or else the last.
    pub run: Option<RunMetrics>,
    pub checkpoints: Checkpoints,
    /// What made it restart.
    pub crashes: Failures,
    /// What its `prometheus` sinks held at the last checkpoint.
    pub gauges: Arc<[Gauges]>,
    /// Of the runs before `run`, for the operators that `run` has.
    earlier: BTreeMap<Fingerprint, Totals>,
    /// By table, the counts of operators that an upgrade has removed, or has given another id.
    removed: BTreeMap<(Usage, String), NodeMeasures>,
    history: History,
    /// The workers that have reported since the last point, and the run's measures at that point.
    heard: BTreeSet<Arc<str>>,
    before: Vec<TaskMeasures>,
}

/// One operator's counts over all its tasks and runs, with its present levels.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub node: NodeMeasures,
    /// Of the tasks that have run it.
    pub blocked_us: u64,
    pub elapsed_us: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Checkpoints {
    /// The latest, oldest first.
    pub recent: VecDeque<Completed>,
    /// How many have completed, and the sum of their durations.
    pub count: u64,
    pub duration_ms: u64,
    pub failures: Failures,
    pub pending: Option<Pending>,
    /// When the last one completed, or the job was started if that was later. A restart does not count as a start.
    pub since_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completed {
    pub id: u64,
    pub at_ms: i64,
    pub duration_ms: u64,
    pub size_bytes: u64,
}

/// A checkpoint under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pending {
    pub id: u64,
    pub began_ms: i64,
    pub phase: Phase,
    /// The tasks that have not done their part, by their place in [`RunMetrics::tasks`].
    pub awaited: BTreeSet<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Tasks are passing the barrier and uploading their state.
    Collecting,
    /// The leader is writing its manifest.
    Storing,
    /// It is complete, and sinks are committing.
    Committing,
}

#[derive(Clone, Debug, Default)]
pub struct Failures {
    pub count: u64,
    /// How many have come since a checkpoint last completed, and the first of those.
    pub streak: u64,
    pub first: Option<Failure>,
    /// The latest, oldest first.
    pub recent: VecDeque<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub at_ms: i64,
    pub error: String,
}

impl Failures {
    pub fn add(&mut self, error: &str, now_ms: i64) {
        let failure = Failure { at_ms: now_ms, error: error.chars().take(ERROR_LENGTH).collect() };
        (self.count, self.streak) = (self.count + 1, self.streak + 1);
        self.first.get_or_insert_with(|| failure.clone());
        self.recent.drain(..self.recent.len().saturating_sub(FAILURES - 1));
        self.recent.push_back(failure);
    }
}

impl JobMetrics {
    /// The run, unless it has ended.
    pub fn running(&self) -> Option<&RunMetrics> {
        self.run.as_ref().filter(|run| run.ended_ms.is_none())
    }

    pub fn start(&mut self, run: RunMetrics) {
        let mut earlier = BTreeMap::new();
        if let Some(ended) = &self.run {
            for (index, (node, &id)) in ended.graph.nodes.iter().zip(&ended.ids).enumerate() {
                let totals = self.totals(index);
                if run.ids.contains(&id) {
                    earlier.insert(id, totals);
                } else if let Some(usage) = Usage::of(node) {
                    let table = table_of(node).unwrap_or_default().to_owned();
                    self.removed.entry((usage, table)).or_default().add(&totals.node);
                }
            }
        }
        self.earlier = earlier;
        (self.before, self.checkpoints.pending) = (run.latest.clone(), None);
        if self.crashes.streak == 0 || self.run.is_none() {
            self.checkpoints.since_ms = run.started_ms;
        }
        self.run = Some(run);
        self.heard.clear();
    }

    pub fn end(&mut self, number: u64, now_ms: i64) {
        if self.running().is_some_and(|run| run.number == number) {
            self.mark(now_ms);
            (self.before, self.checkpoints.pending) = (Vec::new(), None);
            self.run.iter_mut().for_each(|run| (run.ended_ms, run.samples) = (Some(now_ms), VecDeque::new()));
        }
    }

    /// `worker` is given with a report of each second. Once every worker has sent one, a sample is taken.
    pub fn measured(&mut self, measures: RunMeasures, worker: Option<&Arc<str>>, now_ms: i64) {
        let Some(run) = self.run.as_mut().filter(|run| run.number == measures.run && run.ended_ms.is_none()) else {
            return;
        };
        measures.tasks.into_iter().for_each(|task| run.take(task));
        let Some(worker) = worker else { return };
        // A worker that reports twice has not waited for a silent one, and neither does the history.
        if !self.heard.insert(worker.clone()) || run.slots.iter().all(|slot| self.heard.contains(slot)) {
            run.sample(now_ms);
            self.heard.clear();
            self.mark(now_ms);
        }
    }

    pub fn checkpoint_began(&mut self, id: u64, now_ms: i64) {
        let awaited = (0..self.run.as_ref().map_or(0, |run| run.tasks.len() as u32)).collect();
        self.checkpoints.pending = Some(Pending { id, began_ms: now_ms, phase: Phase::Collecting, awaited });
    }

    pub fn checkpoint_acked(&mut self, task: u32) {
        if let Some(pending) = &mut self.checkpoints.pending
            && pending.awaited.remove(&task)
            && pending.awaited.is_empty()
        {
            pending.phase = Phase::Storing;
        }
    }

    /// Counts once for a checkpoint, however many tasks give it up. Without a reason, a task has only ended.
    pub fn checkpoint_declined(&mut self, id: u64, reason: &str, now_ms: i64) {
        if self.checkpoints.pending.take_if(|pending| pending.id == id).is_some() && !reason.is_empty() {
            self.checkpoints.failures.add(reason, now_ms);
        }
    }

    pub fn checkpoint_completed(&mut self, completed: Completed) {
        let checkpoints = &mut self.checkpoints;
        checkpoints.count += 1;
        checkpoints.pending.iter_mut().for_each(|pending| pending.phase = Phase::Committing);
        (checkpoints.duration_ms, checkpoints.since_ms) =
            (checkpoints.duration_ms + completed.duration_ms, completed.at_ms);
        checkpoints.recent.drain(..checkpoints.recent.len().saturating_sub(CHECKPOINTS - 1));
        checkpoints.recent.push_back(completed);
        for failures in [&mut checkpoints.failures, &mut self.crashes] {
            (failures.streak, failures.first) = (0, None);
        }
    }

    pub fn checkpoint_committed(&mut self, id: u64) {
        self.checkpoints.pending.take_if(|pending| pending.id == id);
    }

    /// Takes the sizes of state, and the gauges, from the run's latest checkpoint or the one that it starts from.
    pub fn stored(&mut self, checkpoint: &Checkpoint) {
        self.gauges = checkpoint.nodes.iter().filter_map(|node| node.gauges.clone()).collect();
        let sizes = self.run.iter_mut().flat_map(|run| &mut run.stored_bytes);
        for (size, node) in sizes.zip(&checkpoint.nodes) {
            *size = checkpoint.snapshots.iter().filter_map(|snapshot| snapshot.sizes.get(&node.state_id)).sum();
        }
    }

    /// For a node of the graph of `run`.
    pub fn totals(&self, node: usize) -> Totals {
        let Some(run) = &self.run else { return Totals::default() };
        let earlier = self.earlier.get(&run.ids[node]).copied().unwrap_or_default();
        let mut totals = Totals { node: run.sum(node, &run.latest), ..earlier };
        totals.node.add(&earlier.node);
        for (task, _) in run.of_node(node, &run.latest) {
            totals.blocked_us += task.blocked_us;
            totals.elapsed_us += task.elapsed_us();
        }
        totals
    }

    /// Oldest first: one a second for 2 minutes, then every 10 seconds to half an hour, then every 5 minutes to 12 hours.
    pub fn points(&self, from_ms: i64) -> Vec<Arc<Point>> {
        self.history.since(from_ms)
    }

    pub fn last_point(&self) -> Option<&Point> {
        self.history.last()
    }

    /// The counts of all the operators that have used `table` in this way, or without one any table, a `VALUES` or a client.
    pub fn table_totals(&self, usage: Usage, table: Option<&str>) -> NodeMeasures {
        let (mut sum, fits) = (NodeMeasures::default(), |name: &str| table.is_none_or(|table| table == name));
        for (_, removed) in self.removed.iter().filter(|((used, name), _)| *used == usage && fits(name)) {
            sum.add(removed);
        }
        for (index, node) in self.run.iter().flat_map(|run| run.graph.nodes.iter().enumerate()) {
            if Usage::of(node) == Some(usage) && fits(table_of(node).unwrap_or_default()) {
                sum.add(&self.totals(index).node);
            }
        }
        sum
    }

    fn mark(&mut self, now_ms: i64) {
        let Some(run) = &self.run else { return };
        let changes: Vec<_> = run.latest.iter().zip(&self.before).map(|(now, then)| now.since(then)).collect();
        let last = self.history.last();
        let operator = |(index, &id): (usize, &Fingerprint)| {
            let totals = self.totals(index).node;
            let earlier = last.and_then(|last| {
                last.operators.get(index).filter(|operator| operator.id == id).or_else(|| last.operator(id))
            });
            let busiest = run.of_node(index, &changes).map(|(_, part)| part.busy_us).max().unwrap_or(0);
            OperatorPoint {
                id,
                rows_in: totals.rows_in,
                rows_out: totals.rows_out,
                late_rows: totals.late_rows,
                busy_us: earlier.map_or(0, |earlier| earlier.busy_us) + busiest,
                state_bytes: totals.state_bytes,
                state_keys: totals.state_keys,
                stored_bytes: run.stored_bytes[index],
            }
        };
        let most = |time: fn(&TaskMeasures) -> u64| changes.iter().map(time).max().unwrap_or(0);
        let [read, written] = [Usage::Read, Usage::Written].map(|usage| self.table_totals(usage, None));
        let point = Point {
            at_ms: now_ms,
            rows_read: read.rows_out,
            rows_written: written.rows_in,
            bad_records: read.bad_records,
            busy_us: last.map_or(0, |last| last.busy_us) + most(Shares::busy_us),
            blocked_us: last.map_or(0, |last| last.blocked_us) + most(|task| task.blocked_us),
            watermark: run.watermark(),
            lag: run.graph.sources().filter_map(|(node, _)| run.lag(node)).reduce(u64::saturating_add),
            operators: run.ids.iter().enumerate().map(operator).collect(),
        };
        self.before.clone_from(&run.latest);
        self.history.push(point);
    }
}
