//! A worker: obeys a coordinator's commands, and runs the tasks of any number of jobs within one memory budget.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use freshet_connectors::{Registry, Room, Source, Wanted};
use freshet_data::{ChangeBatch, Error, Result};
use freshet_net::{Storage, encode_error};
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{Commit, Measures, Progress, RunId, RunMeasures, WorkerCommand, WorkerEvent, WorkerMeasures};
use freshet_plan::{JobGraph, Operator, secret};
use freshet_state::MemoryBudget;
use futures::{Stream, StreamExt};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tracing::Instrument;

use crate::event_time::TimeUse;
use crate::panics::contain;
use crate::peers::Port;
use crate::process::measure_process;
use crate::profile::profile;
use crate::run::Run;
use crate::stage::name;
use crate::values::Values;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(200);
const MEASURES_INTERVAL: Duration = Duration::from_secs(1);

/// Takes the result of a `SELECT`. It is called on the job's own thread, so a slow reader slows the job.
pub type Results = Arc<dyn Fn(ChangeBatch) -> Result<()> + Send + Sync>;

pub struct WorkerConfig {
    pub registry: Registry,
    /// In bytes.
    pub memory: usize,
    /// Where state spills.
    pub dir: PathBuf,
    /// Without it, results go to the coordinator.
    pub results: Option<Results>,
}

pub struct Worker {
    pub(crate) registry: Registry,
    pub(crate) memory: usize,
    pub(crate) budget: MemoryBudget,
    pub(crate) dir: PathBuf,
    pub(crate) results: Option<Results>,
    /// `None` for a worker that is the only one.
    pub(crate) port: Option<Port>,
    /// How many runs it has a part in.
    pub(crate) load: watch::Sender<usize>,
}

/// Dropping it cancels the run.
struct Deployed {
    run: Arc<Run>,
    commits: UnboundedSender<Commit>,
    reported: Progress,
}

impl Drop for Deployed {
    fn drop(&mut self) {
        self.run.cancel();
    }
}

impl Deployed {
    fn report_progress(&mut self) {
        let progress = self.run.progress();
        if progress != self.reported {
            self.reported = progress.clone();
            self.run.report(Event::Progress(progress));
        }
    }
}

impl Worker {
    pub fn new(config: WorkerConfig) -> Self {
        let WorkerConfig { registry, memory, dir, results } = config;
        Self {
            registry: registry.with_room(Room { scratch: dir.clone(), memory: memory / 8 }),
            memory,
            budget: MemoryBudget::new(memory),
            dir,
            results,
            port: None,
            load: watch::Sender::new(0),
        }
    }

    /// Obeys `commands` until they end. Then cancels every run, and returns once their threads have gone.
    pub async fn obey(
        self: Arc<Self>,
        storage: Storage,
        commands: impl Stream<Item = WorkerCommand>,
        events: UnboundedSender<WorkerEvent>,
    ) {
        let mut commands = std::pin::pin!(commands);
        let mut runs: HashMap<RunId, Deployed> = HashMap::new();
        // By job: tells its listing that the coordinator has stored it.
        let mut listings: HashMap<String, oneshot::Sender<()>> = HashMap::new();
        let mut executions = JoinSet::new();
        let mut ticks = interval_at(Instant::now() + PROGRESS_INTERVAL, PROGRESS_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut seconds = interval_at(Instant::now(), MEASURES_INTERVAL);
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let command = tokio::select! {
                command = commands.next() => command,
                Some(_) = executions.join_next() => continue,
                _ = ticks.tick(), if !runs.is_empty() => {
                    runs.values_mut().for_each(Deployed::report_progress);
                    continue;
                }
                _ = seconds.tick(), if self.port.is_some() => {
                    let runs = runs.values().map(|deployed| deployed.run.measures()).collect();
                    drop(events.send(WorkerEvent { run: None, kind: Some(self.measures(runs)) }));
                    continue;
                }
            };
            let Some(WorkerCommand { run: Some(id), kind: Some(command) }) = command else { break };
            let reply = {
                let (events, run) = (events.clone(), Some(id.clone()));
                move |outcome: Result<Event>| {
                    let kind = Some(outcome.unwrap_or_else(|error| failure(&error)));
                    drop(events.send(WorkerEvent { run, kind }));
                }
            };
            let span = freshet_log::span(&id.job);
            let _job = span.enter();
            match (command, runs.get_mut(&id)) {
                (Command::ListSplits(request), _) => {
                    let (worker, (taken, verdict)) = (self.clone(), oneshot::channel());
                    // Only a listing that may have to be undone is waited for when the commands end.
                    let may_undo = request.job.is_none() && self.may_hold(&request);
                    let list = freshet_log::carry(move || worker.list(&request, reply, may_undo.then_some(verdict)));
                    if may_undo {
                        listings.retain(|_, taken| !taken.is_closed());
                        listings.insert(id.job, taken);
                        executions.spawn_blocking(list);
                    } else {
                        spawn_blocking(list);
                    }
                }
                (Command::Abandon(request), _) => {
                    let worker = self.clone();
                    spawn_blocking(freshet_log::carry(move || reply(contain(|| worker.abandon(request)))));
                }
                (Command::Deploy(deploy), _) => {
                    match contain(|| Run::new(self.clone(), id.clone(), &deploy, &storage, events.clone())) {
                        Ok(run) => {
                            let (run, (commits, completed)) = (Arc::new(run), unbounded_channel());
                            let execution = run.clone().failing_on_panic(run.clone().execute(deploy, completed));
                            executions.spawn(execution.instrument(span.clone()));
                            runs.insert(id, Deployed { run, commits, reported: Progress::default() });
                        }
                        Err(error) => reply(Err(error)),
                    }
                }
                (Command::Profile(millis), _) => {
                    let (duration, dir) = (Duration::from_millis(millis), self.dir.clone());
                    spawn_blocking(move || reply(Ok(Event::Samples(profile(&id.job, duration, &dir)))));
                }
                (Command::Barrier(barrier), Some(deployed)) => deployed.run.inject(barrier),
                (Command::Commit(commit), Some(deployed)) => {
                    // The last commit is the last chance to say how far a job came.
                    deployed.report_progress();
                    deployed.run.report_measures();
                    let _ = deployed.commits.send(commit);
                }
                (Command::RateLimits(limits), Some(deployed)) => {
                    deployed.run.limit_rates(&limits).unwrap_or_else(|error| deployed.run.fail(&error));
                }
                (Command::ResultTaken(_), Some(deployed)) => {
                    deployed.run.tasks.iter().for_each(|task| task.result_credits.give(1));
                }
                (Command::ResultTaken(_), None) => drop(listings.remove(&id.job).map(|taken| taken.send(()))),
                (Command::Cancel(_), _) => drop((runs.remove(&id), listings.remove(&id.job))),
                (Command::Welcome(_), _) | (_, None) => {}
            }
            self.load.send_replace(runs.len());
        }
        runs.clear();
        listings.clear();
        self.load.send_replace(0);
        while executions.join_next().await.is_some() {}
    }

    fn measures(&self, runs: Vec<RunMeasures>) -> Event {
        let (budget_bytes, state_bytes) = (self.memory as u64, self.budget.cached() as u64);
        let worker = WorkerMeasures { budget_bytes, state_bytes, process: measure_process() };
        Event::Measures(Measures { worker: Some(worker), runs })
    }

    /// What a node without inputs reads, for one of the `readers` on this worker, and whether that is bounded.
    pub(crate) fn source(
        &self,
        graph: &JobGraph,
        node: usize,
        time_use: TimeUse,
        readers: usize,
    ) -> Result<(Arc<dyn Source>, bool)> {
        let (node, environment) = (&graph.nodes[node], &graph.settings.environment);
        match &node.operator {
            Operator::Source(source) => {
                // Rows that a filter drops still move the watermark, and so decide which others are late.
                let filters =
                    if time_use == TimeUse::None || source.watermark.is_none() { &source.filters[..] } else { &[] };
                let wanted = Wanted { columns: &source.columns, filters, limit: source.limit };
                let opened = self.registry.shared_by(readers).open_source(&source.table, wanted, environment);
                Ok((opened.map_err(|error| error.context(name(node)))?, source.bounded))
            }
            Operator::Values(rows) => Ok((
                Arc::new(Values { rows: rows.clone(), layouts: node.layouts(), environment: environment.clone() }),
                true,
            )),
            _ => Err(Error::internal("a node without inputs is not a source")),
        }
    }
}

/// A library's error may quote the password that it was given.
pub(crate) fn failure(error: &Error) -> Event {
    Event::Failed(encode_error(&error.clone().map_text(|text| secret::scrub(text).into())))
}

#[cfg(test)]
pub(crate) mod tests;
