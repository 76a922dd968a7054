//! A job's run as the diagnoses read it: what each task did in the last few seconds, and what its nodes are called.

use std::collections::BTreeSet;
use std::time::Duration;

use freshet_api::{Finding, FindingKind, Severity};
use freshet_metrics::{Counts, RunMetrics, Shares};
use freshet_plan::proto::{NodeMeasures, ReaderClues, TaskMeasures};
use freshet_plan::{JobGraph, Operator, Sink, Source, Table};

use crate::Patient;
use crate::diagnoses::finding;
use crate::words::span;

/// The least time over which load is judged.
const WINDOW_MS: i64 = 5000;
/// The start of a run says nothing of the rest.
const WARM_UP_MS: i64 = 1500;
/// For what happens now and then. The samples reach no further back.
pub const MINUTE: Duration = Duration::from_secs(60);

pub struct Chart<'a> {
    pub patient: Patient<'a>,
    pub run: &'a RunMetrics,
    pub graph: &'a JobGraph,
    /// Each task's measures at the start of the window.
    pub before: &'a [TaskMeasures],
    /// What each task has counted in the window, with its present levels.
    pub recent: Vec<TaskMeasures>,
    /// When the window began. `None` while the run is too young to have one.
    pub since_ms: Option<i64>,
}

impl<'a> Chart<'a> {
    pub fn new(patient: Patient<'a>) -> Option<Self> {
        let run = patient.metrics.run.as_ref()?;
        let last = run.samples.back().map_or(i64::MIN, |sample| sample.at_ms);
        let fits = |at_ms: i64| at_ms + WINDOW_MS <= last && at_ms >= run.started_ms + WARM_UP_MS;
        let start = run.samples.iter().rfind(|sample| fits(sample.at_ms));
        let before = start.map_or(&run.latest[..], |sample| &sample.tasks[..]);
        let recent = run.latest.iter().zip(before).map(|(now, then)| now.since(then)).collect();
        Some(Self { patient, run, graph: &run.graph, before, recent, since_ms: start.map(|sample| sample.at_ms) })
    }

    pub fn is_running(&self) -> bool {
        self.run.ended_ms.is_none() && self.patient.status.state.is_active()
    }

    /// Whether its load can be judged.
    pub fn is_ripe(&self) -> bool {
        self.is_running() && self.since_ms.is_some()
    }

    pub fn age_ms(&self) -> i64 {
        (self.patient.now_ms - self.run.started_ms).max(0)
    }

    pub fn window_ms(&self) -> i64 {
        self.since_ms.map_or(0, |since| self.patient.now_ms - since)
    }

    /// Such as `the last 6 s`.
    pub fn window(&self) -> String {
        format!("the last {}", span(self.window_ms()))
    }

    pub fn job(&self) -> &str {
        &self.patient.status.name
    }

    /// The tasks of `node` that have not ended, each with the node's part, in the window.
    pub fn tasks(&self, node: usize) -> impl Iterator<Item = (&TaskMeasures, &NodeMeasures)> + Clone {
        self.run.of_node(node, &self.recent).filter(|(task, _)| !task.ended)
    }

    /// Of `node` over all its tasks, in the window.
    pub fn per_second(&self, node: usize, count: fn(&NodeMeasures) -> u64) -> f64 {
        self.tasks(node).map(|(task, part)| task.per_second(count(part))).sum()
    }

    pub fn slot(&self, task: &TaskMeasures) -> usize {
        self.run.tasks[task.task as usize].index as usize
    }

    /// The table that a node reads, looks up or writes.
    pub fn table(&self, node: usize) -> Option<&'a Table> {
        match &self.graph.nodes[node].operator {
            Operator::Source(Source { table, .. }) | Operator::Sink(Sink::Table(table)) => Some(table),
            Operator::LookupJoin(join) => Some(&join.dimension.table),
            _ => None,
        }
    }

    /// Such as `#4 Sink (table "totals")`.
    pub fn name(&self, node: usize) -> String {
        let table = self.table(node).map_or(String::new(), |table| format!(" (table \"{}\")", table.name));
        format!("{}{table}", (self.patient.label)(node))
    }

    /// The sources whose rows reach `node`.
    pub fn sources_of(&self, node: usize) -> Vec<(usize, &'a Source)> {
        let mut upstream = BTreeSet::from([node]);
        for at in (0..=node).rev() {
            if upstream.contains(&at) {
                upstream.extend(self.graph.nodes[at].inputs.iter().map(|input| input.node));
            }
        }
        self.graph.sources().filter(|(at, _)| upstream.contains(at)).collect()
    }

    /// The records that a source had yet to read, when `measures` were taken, if it can tell.
    pub fn lag(&self, source: usize, measures: &[TaskMeasures]) -> Option<u64> {
        let readers = self.run.of_node(source, measures).filter_map(|(task, _)| task.reader.as_ref());
        readers.flat_map(|reader| &reader.splits).filter_map(|split| split.lag).reduce(u64::saturating_add)
    }

    /// A finding about one node.
    pub fn finding(&self, node: usize, kind: FindingKind, severity: Severity, summary: String) -> Finding {
        Finding {
            operator: Some(self.run.ids[node].to_string()),
            table: self.table(node).map(|table| table.name.clone()),
            ..finding(kind, severity, summary)
        }
    }
}

pub fn reader_clues(task: &TaskMeasures) -> Option<&ReaderClues> {
    task.clues.as_ref()?.reader.as_ref()
}

/// The part of its time in which a task had nothing to do.
pub fn idleness(task: &TaskMeasures) -> f64 {
    task.share(task.idle_us)
}

pub fn load(task: &TaskMeasures) -> f64 {
    task.share(task.busy_us())
}

/// How far a source's watermark is declared to trail its event time, if that is a plain interval.
pub fn watermark_delay(source: &Source) -> Option<i64> {
    let expr = &source.watermark.as_ref()?.expr;
    match expr.args_of("-").and_then(|args| args.last()?.as_literal()) {
        Some(freshet_data::Scalar::Int(delay)) => Some(*delay),
        _ => expr.as_column().map(|_| 0),
    }
}
