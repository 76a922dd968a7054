//! This worker's part in one run of a job.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use freshet_connectors::SinkId;
use freshet_data::{Error, Result};
use freshet_net::Storage;
use freshet_plan::proto::worker_event::Kind;
use freshet_plan::proto::{
    Barrier, Checkpoint, Commit, Deploy, Measures, Progress, RateLimits, RunId, RunMeasures, TaskProgress, WorkerEvent,
};
use freshet_plan::{JobGraph, Node, Operator, Sink, Table};
use futures::future::try_join_all;
use object_store::ObjectStore;
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use crate::bell::Bell;
use crate::channel::Credits;
use crate::commits::Commits;
use crate::event_time::{TimeUse, time_uses};
use crate::lookup::Dimensions;
use crate::meter::Meter;
use crate::panics::{contain, contain_async};
use crate::stage::name;
use crate::task::{Ends, Task};
use crate::wiring::wire;
use crate::worker::{Worker, failure};

/// Chains and expressions are walked by recursion. Only the pages that are touched take memory.
const STACK: usize = 64 << 20;
/// The batches of a result that may be on their way to a client.
const RESULT_CREDITS: usize = 8;

pub struct Run {
    pub id: RunId,
    pub worker: Arc<Worker>,
    pub graph: JobGraph,
    pub parallelism: u32,
    pub time_uses: Vec<TimeUse>,
    /// Its nodes are in the order of the graph's.
    pub restored: Checkpoint,
    pub stop_after_rows: Option<u64>,
    /// The job's folder.
    pub store: Arc<dyn ObjectStore>,
    pub runtime: tokio::runtime::Handle,
    /// The tasks that run here.
    pub tasks: Vec<TaskHandle>,
    pub dimensions: Dimensions,
    pub commits: Commits,
    /// `None` once the run has failed or been cancelled here: what goes wrong after that is only a consequence.
    events: Mutex<Option<UnboundedSender<WorkerEvent>>>,
}

pub struct TaskHandle {
    /// Its place in [`JobGraph::tasks`].
    pub id: u32,
    pub task: freshet_plan::Task,
    pub bell: Arc<Bell>,
    pub progress: Mutex<TaskProgress>,
    pub result_credits: Arc<Credits>,
}

/// A sink's table, or a source's dead-letter table.
pub fn written_table(node: &Node) -> Option<&Table> {
    match &node.operator {
        Operator::Sink(Sink::Table(table)) => Some(table),
        Operator::Source(source) => source.dead_letters(),
        _ => None,
    }
}

impl Run {
    /// Does no I/O.
    pub fn new(
        worker: Arc<Worker>,
        id: RunId,
        deploy: &Deploy,
        storage: &Storage,
        events: UnboundedSender<WorkerEvent>,
    ) -> Result<Self> {
        let graph = crate::link_functions(JobGraph::from_json(&deploy.graph)?, storage, worker.budget.clone());
        let restored = deploy.checkpoint.clone().filter(|checkpoint| checkpoint.nodes.len() == graph.nodes.len());
        let restored = restored.ok_or_else(|| Error::internal("the checkpoint does not fit the job graph"))?;
        let parallelism = deploy.slots.len() as u32;
        let handle = |(id, task): (u32, freshet_plan::Task)| {
            let bell = Arc::new(Bell::new(Meter::new(id, graph.chains[task.chain].nodes.len())));
            let result_credits = Arc::new(Credits::new(RESULT_CREDITS, bell.clone()));
            TaskHandle {
                id,
                task,
                bell,
                progress: TaskProgress { task: id, ..Default::default() }.into(),
                result_credits,
            }
        };
        let here = |(_, task): &(u32, freshet_plan::Task)| deploy.slots[task.index as usize] == deploy.worker;
        let tasks: Vec<_> = (0..).zip(graph.tasks(parallelism)).filter(here).map(handle).collect();
        let mut sinks = HashMap::new();
        for &node in tasks.iter().flat_map(|handle| &graph.chains[handle.task.chain].nodes) {
            if let (Some(table), Entry::Vacant(entry)) = (written_table(&graph.nodes[node]), sinks.entry(node)) {
                let id =
                    SinkId { lineage: restored.lineage, sink: restored.nodes[node].state_id.into(), run: id.number };
                let name = format!("table \"{}\"", table.name);
                let updating = matches!(graph.nodes[node].operator, Operator::Sink(_)) && graph.nodes[node].updating;
                let sink = worker.registry.open_sink_for(updating, table, id, &graph.settings.environment);
                entry.insert((sink.map_err(|error| error.context(&name))?, name));
            }
        }
        let store = storage.join(&deploy.folder).store();
        let run = Self {
            id,
            time_uses: time_uses(&graph, &worker.registry)?,
            worker,
            stop_after_rows: deploy.stop_after_rows.filter(|_| !graph.settings.batch),
            graph,
            parallelism,
            restored,
            commits: Commits::new(sinks, deploy.worker == 0, store.clone()),
            store,
            runtime: tokio::runtime::Handle::current(),
            tasks,
            dimensions: Dimensions::default(),
            events: Some(events).into(),
        };
        run.limit_rates(&deploy.rate_limits.clone().unwrap_or_default())?;
        Ok(run)
    }

    /// Runs until `commits`, the checkpoints that have completed, is closed; and then until its threads have gone.
    pub async fn execute(self: Arc<Self>, deploy: Deploy, mut commits: UnboundedReceiver<Commit>) {
        let (ends, peers) = wire(&self, &deploy.slots);
        let exchanges = try_join_all(peers.into_iter().map(|(other, peer)| {
            let (run, deploy) = (&self, &deploy);
            async move {
                let port = run.worker.port.as_ref().ok_or_else(|| Error::internal("this worker has no port"))?;
                peer.carry(port, &run.id, deploy.worker, other, &deploy.workers[other as usize]).await
            }
        }));
        let (alive, mut gone) = tokio::sync::mpsc::channel::<()>(1);
        let work = async {
            // Old commits are finished before any checkpoint can complete, so no later manifest needs to hold them.
            let started = self.commits.recover(&self.restored.nodes, &self.worker.dir).await;
            let started =
                started.and_then(|()| (0..).zip(ends).try_for_each(|(at, ends)| self.spawn(at, ends, alive.clone())));
            started.unwrap_or_else(|error| self.fail(&error));
            while let Some(commit) = commits.recv().await {
                let checkpoint = commit.checkpoint;
                match self.commits.commit(commit).await {
                    Ok(()) => self.report(Kind::Committed(checkpoint)),
                    Err(error) => self.fail(&error),
                }
            }
        };
        let exchange = async {
            exchanges.await.map(drop).unwrap_or_else(|error| self.fail(&error));
            std::future::pending().await
        };
        tokio::select! {
            () = work => {}
            () = exchange => {}
        }
        drop(alive);
        gone.recv().await;
    }

    fn spawn(self: &Arc<Self>, at: usize, ends: Ends, alive: tokio::sync::mpsc::Sender<()>) -> Result<()> {
        let (run, task) = (self.clone(), self.tasks[at].task);
        let thread = freshet_log::thread(&format!("task-{}-{}", task.chain, task.index)).stack_size(STACK);
        let spawned = thread.spawn(move || {
            contain(|| Task::open(&run, &run.tasks[at], ends)?.run()).unwrap_or_else(|error| run.fail(&error));
            drop((run, alive));
        });
        spawned.map(drop).map_err(|error| {
            let (tasks, stack) = (self.tasks.len(), STACK >> 20);
            Error::unavailable(format!(
                "cannot start the threads of {tasks} tasks, each with {stack} MiB of address space: {error}"
            ))
            .with_hint("lower the parallelism, or raise `ulimit -v` or `ulimit -u`")
        })
    }

    /// What `work` logs belongs to the job, wherever it is spawned.
    pub async fn failing_on_panic(self: Arc<Self>, work: impl Future<Output = ()>) {
        let work = tracing::Instrument::instrument(work, freshet_log::span(&self.id.job));
        contain_async(work).await.unwrap_or_else(|error| self.fail(&error));
    }

    pub fn report(&self, kind: Kind) {
        if let Some(events) = &*self.events.lock() {
            // When nobody listens any more, the run is about to be cancelled.
            drop(events.send(WorkerEvent { run: Some(self.id.clone()), kind: Some(kind) }));
        }
    }

    pub fn fail(&self, error: &Error) {
        self.report_measures();
        self.report(failure(error));
        self.cancel();
    }

    pub fn cancel(&self) {
        *self.events.lock() = None;
        self.tasks.iter().for_each(|task| task.bell.cancel());
    }

    pub fn inject(&self, barrier: Barrier) {
        self.tasks.iter().filter(|task| self.graph.is_read(task.task.chain)).for_each(|task| task.bell.inject(barrier));
    }

    pub fn progress(&self) -> Progress {
        Progress { tasks: self.tasks.iter().map(|task| *task.progress.lock()).collect() }
    }

    pub fn measures(&self) -> RunMeasures {
        let tasks = self.tasks.iter().map(|task| task.bell.meter.read()).collect();
        RunMeasures { job: self.id.job.clone(), run: self.id.number, tasks }
    }

    /// For a run that may end before the worker's next report. Only in a cluster does anyone look.
    pub fn report_measures(&self) {
        if self.worker.port.is_some() {
            self.report(Kind::Measures(Measures { worker: None, runs: vec![self.measures()] }));
        }
    }

    /// Gives each reader the limit that `limits` has for its table, or else the table's own.
    pub fn limit_rates(&self, limits: &RateLimits) -> Result<()> {
        for handle in &self.tasks {
            let head = &self.graph.nodes[self.graph.chains[handle.task.chain].nodes[0]];
            if let Operator::Source(source) = &head.operator {
                let own = self.worker.registry.rate_limit(&source.table).map_err(|error| error.context(name(head)))?;
                handle.bell.limit_rate(limits.tables.get(&source.table.name).copied().or(own).unwrap_or(f64::INFINITY));
            }
        }
        Ok(())
    }
}
