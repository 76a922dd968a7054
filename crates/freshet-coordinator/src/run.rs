//! One run of a job, as the coordinator sees it: its tasks on their workers, and their checkpoints.
//!
//! This is the shell around the [`Checkpointer`] for all that needs no storage. Dropping it cancels the run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_api::{JobStatus, now_ms};
use freshet_metrics::RunMetrics;
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::{Ack, Checkpoint, Commit, Deploy, NodeState, Nothing, Progress, RunId, TaskProgress};
use freshet_plan::{Operator, Task};
use tokio::time::Instant;

use crate::checkpointer::{Action, Checkpointer, Ending, Event};
use crate::cluster::WorkerLink;
use crate::manifest::{self, Plan};
use crate::metrics::Recorder;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// What the job has to do for its run.
pub enum Duty {
    /// Store the manifest, which took this long to gather, and then say that it is durable.
    Store(Checkpoint, Duration),
    Conclude(Ending),
}

pub struct Run {
    pub id: RunId,
    pub plan: Arc<Plan>,
    pub slots: Vec<WorkerLink>,
    workers: Vec<WorkerLink>,
    tasks: Vec<Task>,
    restored: Checkpoint,
    pub checkpointer: Checkpointer,
    acks: Vec<Ack>,
    /// Of the checkpoint that is being stored.
    to_commit: Vec<NodeState>,
    started: usize,
    injected: Instant,
    /// When to send [`Event::Due`].
    pub due: Option<Instant>,
    progress: BTreeMap<u32, TaskProgress>,
    metrics: Recorder,
}

impl Run {
    /// `deploy` gives the folder, the row limit, and the checkpoint to start from.
    pub fn deploy(
        id: RunId,
        plan: Arc<Plan>,
        slots: Vec<WorkerLink>,
        mut deploy: Deploy,
        next_checkpoint: u64,
        metrics: Recorder,
    ) -> Self {
        let addresses = slots.iter().map(|slot| slot.address.clone()).collect();
        metrics.lock().start(RunMetrics::new(id.number, Arc::new(plan.graph.clone()), addresses, now_ms()));
        deploy.checkpoint.iter().for_each(|checkpoint| metrics.lock().stored(checkpoint));
        let mut workers: Vec<WorkerLink> = Vec::new();
        for slot in &slots {
            deploy.slots.push(workers.iter().take_while(|worker| *worker != slot).count() as u32);
            if !workers.contains(slot) {
                workers.push(slot.clone());
            }
        }
        deploy.graph.clone_from(&plan.json);
        deploy.workers = workers.iter().map(|worker| worker.address.to_string()).collect();
        for (worker, link) in (0..).zip(&workers) {
            link.send(&id, Command::Deploy(Deploy { worker, ..deploy.clone() }));
        }
        let tasks = plan.graph.tasks(slots.len() as u32);
        let readers = (0..).zip(&tasks).filter(|(_, task)| plan.graph.is_read(task.chain)).map(|(id, _)| id).collect();
        Self {
            checkpointer: Checkpointer::new(next_checkpoint, tasks.len(), readers, workers.len()),
            id,
            plan,
            slots,
            workers,
            tasks,
            restored: deploy.checkpoint.unwrap_or_default(),
            acks: Vec::new(),
            to_commit: Vec::new(),
            started: 0,
            injected: Instant::now(),
            due: None,
            progress: BTreeMap::new(),
            metrics,
        }
    }

    /// Whether every task has restored its state.
    pub fn is_running(&self) -> bool {
        self.started == self.tasks.len()
    }

    pub fn task_started(&mut self) {
        self.started += 1;
        if self.is_running() {
            self.arm();
        }
    }

    pub fn acked(&mut self, ack: Ack) -> Option<Duty> {
        let (id, task) = (ack.checkpoint, ack.task);
        if !self.checkpointer.awaits(id, task) || task as usize >= self.tasks.len() {
            return None;
        }
        self.acks.push(ack);
        self.metrics.lock().checkpoint_acked(task);
        self.step(Event::Acked { id, task })
    }

    pub fn step(&mut self, event: Event) -> Option<Duty> {
        let mut duty = None;
        for action in self.checkpointer.step(event) {
            match action {
                Action::Inject(barrier) => {
                    self.acks.clear();
                    self.injected = Instant::now();
                    self.metrics.lock().checkpoint_began(barrier.checkpoint, now_ms());
                    self.arm();
                    self.broadcast(&Command::Barrier(barrier));
                }
                Action::Retry => self.due = Some(Instant::now() + RETRY_PAUSE),
                Action::WriteManifest(id) => {
                    let acks = std::mem::take(&mut self.acks);
                    let checkpoint = manifest::assemble(id, &self.plan.graph, &self.tasks, &self.restored, acks);
                    let to_commit = |node: &NodeState| NodeState {
                        committables: node.committables.clone(),
                        watermark: node.watermark,
                        ..NodeState::default()
                    };
                    self.to_commit = checkpoint.nodes.iter().map(to_commit).collect();
                    duty = Some(Duty::Store(checkpoint, self.injected.elapsed()));
                }
                Action::Commit(checkpoint) => {
                    for worker in &self.workers {
                        // Only the first gets any.
                        let nodes = std::mem::take(&mut self.to_commit);
                        worker.send(&self.id, Command::Commit(Commit { checkpoint, nodes }));
                    }
                }
                Action::Conclude(ending) => duty = Some(Duty::Conclude(ending)),
            }
        }
        if matches!(event, Event::Committed { .. }) {
            self.metrics.lock().checkpoint_committed(self.checkpointer.committed);
        }
        duty
    }

    fn arm(&mut self) {
        let settings = &self.plan.graph.settings;
        self.due = Instant::now().checked_add(settings.checkpoint_interval).filter(|_| !settings.batch);
    }

    pub fn broadcast(&self, command: &Command) {
        self.workers.iter().for_each(|worker| worker.send(&self.id, command.clone()));
    }

    pub fn note(&mut self, progress: Progress) {
        self.progress.extend(progress.tasks.into_iter().map(|task| (task.task, task)));
    }

    /// Fills in what only a run knows.
    pub fn describe(&self, status: &mut JobStatus) {
        let sum = |count: fn(&TaskProgress) -> u64| self.progress.values().map(count).sum::<u64>();
        status.parallelism = self.slots.len() as u32;
        let raise = |shown: &mut u64, before: fn(&NodeState) -> u64, since: fn(&TaskProgress) -> u64| {
            *shown = (manifest::total(&self.restored, before) + sum(since)).max(*shown);
        };
        raise(&mut status.rows_read, |node| node.rows_read, |task| task.rows_read);
        raise(&mut status.bad_records, |node| node.bad_records, |task| task.bad_records);
        raise(&mut status.late_rows, |node| node.late_rows, |task| task.late_rows);
        raise(&mut status.stray_retractions, |node| node.stray_retractions, |task| task.stray_retractions);
        for (table, lag) in self.progress.values().filter_map(|task| self.table_read_by(task.task).zip(task.lag)) {
            *status.lag.entry(table).or_default() += lag;
        }
        let on_standby = self.plan.graph.sources().filter(|(node, _)| self.restored.nodes[*node].on_standby);
        status.on_standby = on_standby.map(|(_, source)| source.table.name.clone()).collect();
        status.progress = self.share_read();
        status.workers = self.workers.iter().map(|worker| worker.address.to_string()).collect();
        let behind = self.progress.values().filter_map(|task| Some((task.watermark?, task.task))).min();
        if let Some((watermark, task)) = behind
            && let Some(table) = self.table_read_by(task)
        {
            status.time_held_by = Some(table);
            status.watermark = jiff::Timestamp::from_millisecond(watermark).ok();
        }
    }

    /// Of what was left to read when the run began, if all of it ends.
    fn share_read(&self) -> Option<f64> {
        let graph = &self.plan.graph;
        let readers = (0..).zip(&self.tasks).filter(|(_, task)| graph.is_read(task.chain));
        let left = readers.map(|(task, _)| self.progress.get(&task)?.left).sum::<Option<f64>>();
        let whole: f64 =
            self.restored.nodes.iter().flat_map(|node| &node.splits).map(|split| split.size.max(1) as f64).sum();
        let share = left.map_or(0.0, |left| (1.0 - left / whole.max(1.0)).max(0.0));
        graph.sources().all(|(_, source)| source.bounded).then_some((share * 1e3).floor() / 1e3)
    }

    fn table_read_by(&self, task: u32) -> Option<String> {
        let graph = &self.plan.graph;
        let head = &graph.nodes[graph.chains[self.tasks.get(task as usize)?.chain].nodes[0]];
        if let Operator::Source(source) = &head.operator { Some(source.table.name.clone()) } else { None }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.broadcast(&Command::Cancel(Nothing {}));
        self.metrics.lock().end(self.id.number, now_ms());
    }
}
