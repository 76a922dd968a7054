//! One run's measures, task by task: the latest, and samples of the last minute.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use freshet_plan::proto::{NodeMeasures, SplitMeasures, TaskMeasures};
use freshet_plan::{Fingerprint, JobGraph, Node, Task};

use crate::Counts;

/// With the latest, they cover a minute.
const SAMPLES: usize = 31;
/// A little under two of the workers' periods, which are never exact.
const SAMPLE_STEP_MS: i64 = 1500;

/// Every task's measures at about one time.
#[derive(Debug)]
pub struct Sample {
    pub at_ms: i64,
    /// In the order of [`RunMetrics::tasks`].
    pub tasks: Vec<TaskMeasures>,
}

#[derive(Clone, Debug)]
pub struct RunMetrics {
    pub number: u64,
    /// As it is run: laid out, and fitted to its checkpoint. It holds tables' options, so never show it whole.
    pub graph: Arc<JobGraph>,
    /// By node: its fingerprint, made unique where an upgrade has added a node that shares another's.
    pub ids: Vec<Fingerprint>,
    pub tasks: Vec<Task>,
    /// The address of the worker of each slot. Task `i` of every chain runs in slot `i`.
    pub slots: Vec<Arc<str>>,
    pub started_ms: i64,
    pub ended_ms: Option<i64>,
    /// In the order of `tasks`. All zero for a task that has not reported.
    pub latest: Vec<TaskMeasures>,
    /// Oldest first, two seconds apart, and none once the run has ended.
    pub samples: VecDeque<Arc<Sample>>,
    /// By node: about the bytes that its state takes in the last checkpoint.
    pub stored_bytes: Vec<u64>,
    /// By node: its chain's first task, and its own place in the chain.
    places: Vec<(usize, usize)>,
}

/// What holds a source's event time back.
#[derive(Clone, Copy, Debug)]
pub struct Holder<'a> {
    /// A place in [`RunMetrics::tasks`].
    pub task: usize,
    pub split: &'a SplitMeasures,
}

impl RunMetrics {
    pub fn new(number: u64, graph: Arc<JobGraph>, slots: Vec<Arc<str>>, now_ms: i64) -> Self {
        let tasks = graph.tasks(slots.len() as u32);
        let mut places = vec![(0, 0); graph.nodes.len()];
        for (id, task) in tasks.iter().enumerate().filter(|(_, task)| task.index == 0) {
            graph.chains[task.chain].nodes.iter().enumerate().for_each(|(place, &node)| places[node] = (id, place));
        }
        let blank = |(id, task): (u32, &Task)| TaskMeasures {
            task: id,
            nodes: vec![NodeMeasures::default(); graph.chains[task.chain].nodes.len()],
            ..TaskMeasures::default()
        };
        let mut taken = BTreeSet::new();
        let unique = |node: &Node| {
            let mut id = node.fingerprint;
            while !taken.insert(id) {
                id.0 = id.0.wrapping_add(1);
            }
            id
        };
        Self {
            number,
            ids: graph.nodes.iter().map(unique).collect(),
            latest: (0..).zip(&tasks).map(blank).collect(),
            stored_bytes: vec![0; graph.nodes.len()],
            graph,
            tasks,
            slots,
            started_ms: now_ms,
            ended_ms: None,
            samples: VecDeque::new(),
            places,
        }
    }

    /// Passes over what does not fit the graph.
    pub(crate) fn take(&mut self, task: TaskMeasures) {
        if let Some(old) = self.latest.get_mut(task.task as usize).filter(|old| old.nodes.len() == task.nodes.len()) {
            *old = task;
        }
    }

    pub(crate) fn sample(&mut self, now_ms: i64) {
        if self.samples.back().is_none_or(|last| last.at_ms.abs_diff(now_ms) >= SAMPLE_STEP_MS as u64) {
            self.samples.drain(..self.samples.len().saturating_sub(SAMPLES - 1));
            self.samples.push_back(Arc::new(Sample { at_ms: now_ms, tasks: self.latest.clone() }));
        }
    }

    /// For each task, what it has counted in about the last `window`, with its latest levels. A younger run is taken whole.
    pub fn over(&self, window: Duration) -> Vec<TaskMeasures> {
        let from = self.samples.back().map_or(0, |last| last.at_ms).saturating_sub_unsigned(window.as_millis() as u64);
        let oldest = self.samples.front().filter(|_| self.samples.len() == SAMPLES);
        match self.samples.iter().rfind(|sample| sample.at_ms <= from).or(oldest) {
            Some(earlier) => self.latest.iter().zip(&earlier.tasks).map(|(now, then)| now.since(then)).collect(),
            None => self.latest.clone(),
        }
    }

    /// Of `measures`, which are in the order of `tasks`, those of the tasks that run `node`, each with the node's part.
    pub fn of_node<'a>(
        &self,
        node: usize,
        measures: &'a [TaskMeasures],
    ) -> impl Iterator<Item = (&'a TaskMeasures, &'a NodeMeasures)> + Clone + use<'a> {
        let (first, place) = self.places[node];
        let tasks = self.graph.chains[self.tasks[first].chain].tasks(self.slots.len() as u32) as usize;
        measures[first..first + tasks].iter().map(move |task| (task, &task.nodes[place]))
    }

    /// The node's counts and state over all its tasks, with the least watermark of those that are not idle readers.
    pub fn sum(&self, node: usize, measures: &[TaskMeasures]) -> NodeMeasures {
        let mut sum = NodeMeasures::default();
        for (_, part) in self.of_node(node, measures) {
            sum.add(part);
            (sum.state_bytes, sum.state_keys) = (sum.state_bytes + part.state_bytes, sum.state_keys + part.state_keys);
        }
        let timed = self.of_node(node, measures).filter(|(task, _)| !task.ended);
        let is_idle = |task: &TaskMeasures| task.reader.as_ref().is_some_and(|reader| reader.idle);
        // `None` is the least, and a task in which time has not begun does hold it there.
        let active = timed.clone().filter(|(task, _)| !is_idle(task)).map(|(_, part)| part.watermark).min();
        sum.watermark = active.unwrap_or_else(|| timed.filter_map(|(_, part)| part.watermark).max());
        sum
    }

    /// The splits of a source that can tell their lag.
    pub fn splits(&self, node: usize) -> impl Iterator<Item = &SplitMeasures> {
        let is_read = self.graph.nodes[node].inputs.is_empty();
        let readers = self.of_node(node, &self.latest).filter_map(|(task, _)| task.reader.as_ref());
        readers.filter(move |_| is_read).flat_map(|reader| &reader.splits)
    }

    /// The records that a source has yet to read, if it can tell.
    pub fn lag(&self, node: usize) -> Option<u64> {
        self.splits(node).filter_map(|split| split.lag).reduce(u64::saturating_add)
    }

    /// The split of a source that is furthest behind, of those that are not idle.
    pub fn holder(&self, node: usize) -> Option<Holder<'_>> {
        let tasks = self.of_node(node, &self.latest).filter(|_| self.graph.nodes[node].inputs.is_empty());
        let holders = tasks.filter_map(|(task, _)| {
            Some(Holder { task: task.task as usize, split: task.reader.as_ref()?.holding.as_ref()? })
        });
        holders.min_by_key(|holder| holder.split.watermark)
    }

    /// The least watermark of its sources, without those that are idle or have ended.
    pub fn watermark(&self) -> Option<i64> {
        let readers = self.latest.iter().filter(|task| !task.ended);
        let holding = readers.filter(|task| task.reader.as_ref().is_some_and(|reader| reader.timed && !reader.idle));
        holding.map(|task| task.nodes[0].watermark).min()?
    }
}
