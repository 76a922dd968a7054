//! The driver of one job, in a cluster or in one process: it keeps the job's tasks in step with its goal and its slots.
//!
//! Each run first claims a record in the job's history, and then restores the checkpoint that this record holds. To
//! move to other slots a run stops with a checkpoint; after a failure that a retry can mend, the next starts from the
//! last completed one. The driver handles one input at a time, and waits for the store in between.

mod abandon;
mod cleaning;
mod launch;
mod mirroring;
mod overdue;
mod requests;
mod slots;
mod tables;
mod tune;
mod upgrade;
mod view;

use std::sync::Arc;
use std::time::Duration;

use freshet_api::now_ms;
use freshet_data::{Error, ErrorKind, Result};
use freshet_metrics::Completed;
use freshet_net::{Storage, decode_error};
use freshet_plan::proto::worker_event::Kind as WorkerEvent;
use freshet_plan::proto::{Checkpoint, CheckpointInfo, Goal, JobDefinition, JobRecord};
use futures::future::OptionFuture;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::mirroring::Mirroring;
pub use self::requests::{Answer, Reply, Request, ResultPart, Results, Submission, check_parallelism, compare};
use self::requests::{Export, Waiter};
pub use self::slots::Owner;
use self::upgrade::Upgrade;
pub use self::upgrade::{Edit, Target};
pub use self::view::View;
use crate::checkpointer::{Ending, Event};
use crate::cleanup::Upload;
use crate::cluster::{Cluster, WorkerLink};
use crate::history::{self, History, Patience};
use crate::manifest::{self, Plan};
use crate::metrics::Recorder;
use crate::records::read;
use crate::run::{Duty, Run};
use crate::scheduler::WorkerId;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

pub enum Input {
    /// The job's slots may have changed, or a worker may have gone.
    Changed,
    Worker {
        worker: WorkerId,
        run: u64,
        event: WorkerEvent,
    },
    Request(Request, Reply),
}

pub struct Job {
    name: String,
    storage: Storage,
    /// Its folder in `storage`.
    folder: String,
    pub history: History,
    cluster: Cluster,
    pub metrics: Recorder,
    pub inputs: UnboundedSender<Input>,
    received: UnboundedReceiver<Input>,
    pub view: watch::Sender<View>,
    /// A definition's id, and its graphs.
    pub plans: (u64, Vec<Arc<Plan>>),
    /// Set for a job run in one process, whose parallelism is not stored.
    pub parallelism: Option<u32>,
    pub stop_after_rows: Option<u64>,
    /// Why it failed, or else what last went wrong since a checkpoint completed.
    pub error: Option<Error>,

    slots: Vec<WorkerLink>,
    activity: Activity,
    /// Whether the last run ended without a checkpoint.
    crashed: bool,
    backoff: Duration,
    /// The lineage and id of the last checkpoint that every sink is known to have committed.
    committed: Option<(u64, u64)>,
    upgrade: Option<Upgrade>,
    trial_failures: u32,
    /// Whether it was made for a query without a name, which was then refused.
    is_refused_query: bool,
    waiters: Vec<Waiter>,
    results: Option<Results>,
    exports: JoinSet<Export>,
    cleanup: JoinSet<()>,
    /// The last record for which a clean-up was started, and whether that spared files for the mirror.
    cleaned: (u64, bool),
    /// The last checkpoint that this driver has completed.
    completed: Option<Upload>,
    mirroring: Option<Mirroring>,
    abandoning: JoinSet<JobRecord>,
    /// When to stop waiting for the checkpoint at which the run is to end.
    overdue: Option<Instant>,
}

enum Activity {
    Idle,
    BackingOff(Instant),
    /// A worker is listing the sources' splits. The number tells its answer from those to earlier requests.
    Listing(WorkerLink, u64),
    Running(Box<Run>),
}

/// `job` is the job's folder.
pub fn definition_file(job: &Storage, id: u64) -> Storage {
    job.join(&format!("definitions/{id:016x}"))
}

impl Job {
    pub fn new(name: String, storage: Storage, folder: String, history: History, cluster: Cluster) -> Self {
        let (inputs, received) = unbounded_channel();
        let record = history.record();
        let mut job = Self {
            crashed: record.goal() == Goal::Run && record.checkpoint.is_some(),
            cleaned: (history.number(), false),
            name,
            storage,
            folder,
            history,
            cluster,
            metrics: Recorder::default(),
            inputs,
            received,
            view: watch::Sender::default(),
            plans: (0, Vec::new()),
            parallelism: None,
            stop_after_rows: None,
            error: None,
            slots: Vec::new(),
            activity: Activity::Idle,
            backoff: Duration::ZERO,
            committed: None,
            upgrade: None,
            trial_failures: 0,
            is_refused_query: false,
            waiters: Vec::new(),
            results: None,
            exports: JoinSet::new(),
            cleanup: JoinSet::new(),
            completed: None,
            mirroring: None,
            abandoning: JoinSet::new(),
            overdue: None,
        };
        let view = job.view.clone();
        job.history.on_outage = Some(Box::new(move |error| view.send_modify(|view| view.note_outage(error))));
        job.publish();
        job
    }

    fn record(&self) -> &JobRecord {
        self.history.record()
    }

    /// Whether it has been submitted, and is meant to be running.
    pub fn is_active(&self) -> bool {
        self.record().goal() == Goal::Run && (self.record().definition != 0 || self.parallelism.is_some())
    }

    /// Whether it is a query without a name that has nothing left to do.
    pub fn can_be_forgotten(&self) -> bool {
        self.is_refused_query || !self.is_active() && self.record().transient && !self.is_owed()
    }

    fn plan(&self) -> Option<&Arc<Plan>> {
        self.plans.1.get(self.record().step as usize)
    }

    pub fn place(&self) -> Storage {
        self.storage.join(&self.folder)
    }

    /// Does what can be done now. Like every method here, it fails only when the job has been fenced.
    pub async fn reconcile(&mut self) -> Result<()> {
        loop {
            let before = self.history.number();
            self.pursue_upgrade().await?;
            if self.is_active() {
                self.pursue().await?;
            }
            if self.history.number() == before {
                break;
            }
        }
        if !self.is_active() {
            self.cluster.release(&self.name);
            // A link that is held keeps the call of a worker that has been given up from ending.
            self.slots.clear();
        }
        self.publish();
        self.serve_waiters();
        self.watch_ending();
        self.start_abandoning();
        self.start_mirroring();
        self.start_cleanup();
        Ok(())
    }

    /// Waits for something to happen, and deals with it.
    pub async fn react(&mut self) -> Result<()> {
        let timer = match &self.activity {
            Activity::BackingOff(until) => Some(*until),
            Activity::Running(run) => run.due,
            _ => None,
        };
        tokio::select! {
            Some(input) = self.received.recv() => match input {
                Input::Changed => Ok(()),
                Input::Worker { worker, run, event } => self.hear(worker, run, event).await,
                Input::Request(request, reply) => self.serve(request, reply).await,
            },
            Some(()) = OptionFuture::from(timer.map(sleep_until)) => {
                match &mut self.activity {
                    Activity::Running(run) => run.due = None,
                    activity => *activity = Activity::Idle,
                }
                self.step(self.due()).await
            }
            Some(Ok(export)) = self.exports.join_next() => self.exported(export).await,
            Some(_) = self.cleanup.join_next() => Ok(()),
            Some(Ok(done)) = self.abandoning.join_next() => self.abandoned(done).await,
            Some(()) = OptionFuture::from(self.mirroring.as_mut().map(|own| own.progress(&self.name))) => Ok(()),
            Some(()) = OptionFuture::from(self.overdue.map(sleep_until)) => self.give_up_waiting().await,
            Some(()) = OptionFuture::from(self.results.as_ref().map(Results::closed)) => self.end(Goal::Cancelled).await,
        }
    }

    async fn pursue(&mut self) -> Result<()> {
        if self.record().attached && self.results.is_none() {
            return self.end(Goal::Cancelled).await;
        }
        let plan = match self.load_plan().await {
            Ok(plan) => plan,
            Err(error) => return self.fail(error).await,
        };
        let slots = self.cluster.claim(&self.name, self.needs(&plan.graph), self.record().submitted_ms, &self.inputs);
        let moved = std::mem::replace(&mut self.slots, slots) != self.slots;
        let stopping = self.waiters.iter().any(Waiter::stops);
        let in_use = match &self.activity {
            Activity::Running(run) => run.slots.as_slice(),
            Activity::Listing(worker, _) => std::slice::from_ref(worker),
            _ => &[],
        };
        if let Some(lost) = in_use.iter().find(|worker| !self.cluster.is_attached(worker)) {
            self.crash(Error::unavailable(format!("lost the worker at {}", lost.address))).await?;
            self.activity = Activity::Idle;
        }
        match &self.activity {
            _ if !self.is_active() => return Ok(()),
            Activity::Running(run) if !stopping && run.slots == self.slots => return Ok(()),
            Activity::Running(_) if !plan.graph.settings.batch => return self.step(Event::Stop).await,
            _ if stopping => return self.end(Goal::Stopped).await,
            Activity::Running(_) => self.crash(Error::unavailable("a batch job had to move to other slots")).await?,
            Activity::Listing(..) => return Ok(()),
            Activity::BackingOff(_) if !moved => return Ok(()),
            _ => {}
        }
        self.activity = Activity::Idle;
        if self.is_active() { self.launch(&plan, None).await } else { Ok(()) }
    }

    fn definition_file(&self, id: u64) -> Storage {
        definition_file(&self.place(), id)
    }

    async fn load_plan(&mut self) -> Result<Arc<Plan>> {
        let (id, mut patience) = (self.record().definition, Patience::default());
        while self.plans.0 != id {
            match read::<JobDefinition>(&self.definition_file(id)).await {
                Ok(definition) => self.plans = (id, requests::plans(&definition)?),
                Err(error) => patience.wait(error).await?,
            }
        }
        self.plan().cloned().ok_or_else(|| Error::internal("the job is past its last statement"))
    }

    async fn hear(&mut self, worker: WorkerId, number: u64, event: WorkerEvent) -> Result<()> {
        let run = match (&mut self.activity, &event) {
            (Activity::Running(run), _) if run.id.number == number => run,
            (Activity::Listing(lister, asked), WorkerEvent::Listing(listing)) if *asked == number => {
                let lister = lister.clone();
                self.activity = Activity::Idle;
                let Some(plan) = self.plan().cloned() else { return Ok(()) };
                self.launch(&plan, Some(listing)).await?;
                self.close_listing(&lister, number, matches!(self.activity, Activity::Running(_)));
                return Ok(());
            }
            (Activity::Listing(_, asked), WorkerEvent::Failed(error)) if *asked == number => {
                return self.suffer(decode_error(error)).await;
            }
            _ => return Ok(()),
        };
        match event {
            WorkerEvent::Started(_) => {
                run.task_started();
                if run.is_running() {
                    tracing::info!(job = self.name, "running");
                    self.crashed = false;
                    self.shorten_trial();
                }
            }
            WorkerEvent::Paused(task) => return self.step(Event::Paused { task }).await,
            WorkerEvent::Ended(task) => return self.step(Event::Ended { task }).await,
            WorkerEvent::Committed(id) => return self.step(Event::Committed { id, worker }).await,
            WorkerEvent::Ack(ack) => {
                let duty = run.acked(ack);
                return self.perform(duty).await;
            }
            WorkerEvent::Decline(decline) => {
                self.metrics.lock().checkpoint_declined(decline.checkpoint, &decline.reason, now_ms());
                if !decline.reason.is_empty() {
                    let error = Error::unavailable(decline.reason).context("a checkpoint was missed");
                    if self.error.replace(error.clone()).is_none() {
                        tracing::warn!(job = self.name, "{error}");
                    }
                }
                return self.step(Event::Declined { id: decline.checkpoint }).await;
            }
            WorkerEvent::Failed(error) => return self.suffer(decode_error(&error)).await,
            WorkerEvent::Progress(progress) => run.note(progress),
            WorkerEvent::Result(batch) => {
                let part = ResultPart::new(self.history.record().step, batch, run.slots[0].clone(), run.id.clone());
                if let Some(results) = &self.results {
                    drop(results.send(Ok(Some(part))));
                }
            }
            WorkerEvent::Join(_) | WorkerEvent::Drain(_) | WorkerEvent::Listing(_) | WorkerEvent::Measures(_) => {}
            WorkerEvent::Log(_) | WorkerEvent::Samples(_) => {}
        }
        Ok(())
    }

    async fn step(&mut self, event: Event) -> Result<()> {
        let Activity::Running(run) = &mut self.activity else { return Ok(()) };
        let duty = run.step(event);
        let last = self.history.record().checkpoint.as_ref().filter(|last| last.id == run.checkpointer.committed);
        self.committed = last.map(|last| (last.lineage, last.id)).or(self.committed);
        self.perform(duty).await
    }

    async fn perform(&mut self, duty: Option<Duty>) -> Result<()> {
        match duty {
            None => Ok(()),
            Some(Duty::Store(checkpoint, took)) => self.store(checkpoint, took).await,
            Some(Duty::Conclude(Ending::Stopped)) if self.stop_after_rows.is_some() => self.end(Goal::Stopped).await,
            Some(Duty::Conclude(Ending::Stopped)) => {
                self.activity = Activity::Idle;
                Ok(())
            }
            Some(Duty::Conclude(Ending::Finished)) if self.record().step as usize + 1 < self.plans.1.len() => {
                self.activity = Activity::Idle;
                self.history.update(|record, _| (record.step, record.checkpoint) = (record.step + 1, None)).await
            }
            Some(Duty::Conclude(Ending::Finished)) => self.end(Goal::Finished).await,
        }
    }

    async fn store(&mut self, checkpoint: Checkpoint, took: Duration) -> Result<()> {
        let Activity::Running(run) = &mut self.activity else { return Ok(()) };
        let (id, size, retained) =
            (checkpoint.id, manifest::size(&checkpoint), run.plan.graph.settings.retained_checkpoints);
        let complete = |record: &mut JobRecord, number: u64| {
            let path = history::path(&self.folder, number);
            let duration_ms = took.as_millis() as u64;
            record.checkpoints.push(CheckpointInfo { id, path, completed_ms: now_ms(), duration_ms, size });
            record.checkpoints.drain(..record.checkpoints.len().saturating_sub(retained.max(1) as usize));
            abandon::note_ended_sources(record, &checkpoint);
            (record.checkpoint, record.last_checkpoint) = (Some(checkpoint.clone()), id);
            record.fallback = None;
        };
        self.history.update(complete).await?;
        let duration_ms = took.as_millis() as u64;
        self.metrics.lock().checkpoint_completed(Completed { id, at_ms: now_ms(), duration_ms, size_bytes: size });
        self.metrics.lock().stored(&checkpoint);
        run.step(Event::Durable { id });
        (self.completed, self.backoff, self.error) = (Some((run.id.number, id)), Duration::ZERO, None);
        self.overdue = None;
        Ok(())
    }

    /// The checkpoint without the rows that it holds for sinks, if those are known to have them. A sink may not be able
    /// to tell that for ever.
    fn settled(&self, checkpoint: Option<&Checkpoint>) -> Option<Checkpoint> {
        let mut checkpoint = checkpoint?.clone();
        if self.committed == Some((checkpoint.lineage, checkpoint.id)) {
            checkpoint.nodes.iter_mut().for_each(|node| node.committables.retain(|rows| rows.attachment.is_none()));
        }
        Some(checkpoint)
    }

    /// A worker has reported that the run, or its listing, failed.
    async fn suffer(&mut self, error: Error) -> Result<()> {
        if self.fails_trial() { self.fail(error).await } else { self.crash(error).await }
    }

    /// Gives the run up, and fails the job unless a retry can help.
    async fn crash(&mut self, error: Error) -> Result<()> {
        // Whoever waits for a preview wants to know at once.
        if error.kind() != ErrorKind::Unavailable || self.plan().is_some_and(|plan| plan.graph.settings.preview) {
            return self.fail(error).await;
        }
        if matches!(&self.activity, Activity::Running(run) if run.plan.graph.has_result()) {
            let why = format!("the query cannot go on without repeating rows of its result: {}", error.message());
            return self.fail(Error::failed(why)).await;
        }
        tracing::warn!(job = self.name, "restarting: {error}");
        self.metrics.lock().crashes.add(&error.to_string(), now_ms());
        self.backoff = (self.backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        (self.activity, self.crashed, self.error) =
            (Activity::BackingOff(Instant::now() + self.backoff), true, Some(error));
        Ok(())
    }

    async fn fail(&mut self, error: Error) -> Result<()> {
        if self.record().fallback.is_some() {
            return self.fall_back(&error).await;
        }
        self.error = Some(error);
        self.end(Goal::Failed).await
    }

    /// Drops the run, and forgets its troubles.
    fn start_afresh(&mut self) {
        if let Activity::Listing(worker, number) = &self.activity {
            self.close_listing(worker, *number, false);
        }
        (self.activity, self.crashed, self.backoff, self.error) = (Activity::Idle, false, Duration::ZERO, None);
    }

    async fn end(&mut self, goal: Goal) -> Result<()> {
        let error = self.error.take().filter(|_| goal == Goal::Failed);
        self.start_afresh();
        self.error = error;
        let (last, settled) = (self.record().checkpoint.clone(), self.settled(self.record().checkpoint.as_ref()));
        let error = self.error.as_ref().map(Error::to_string).unwrap_or_default();
        let is_saved = goal == Goal::Stopped && self.waiters.iter().any(Waiter::saves);
        let end = |record: &mut JobRecord, _| {
            record.disposable &= !is_saved && goal != Goal::Finished;
            if goal == Goal::Cancelled || record.disposable {
                abandon::note_end(record);
            }
            record.set_goal(goal);
            record.error.clone_from(&error);
            if record.checkpoint == last {
                record.checkpoint.clone_from(&settled);
            }
            if std::mem::take(&mut record.disposable) {
                record.checkpoint.iter_mut().flat_map(|last| &mut last.nodes).for_each(|node| node.holds.clear());
            }
            record.checkpoint.iter_mut().filter(|last| last.id == 0).for_each(manifest::forget_bounded_splits);
        };
        self.history.update(end).await?;
        let ending = view::ending(goal);
        // In one process, the command shows the error.
        if goal == Goal::Failed && self.parallelism.is_none() {
            tracing::error!(job = self.name, "{ending}: {error}");
        } else {
            tracing::info!(job = self.name, "{ending}");
        }
        if let Some(results) = self.results.take() {
            // The client is told what the status says was left out.
            self.publish();
            let error = self.error.clone().unwrap_or_else(|| Error::failed(format!("the job was {ending}")));
            drop(results.send(if goal == Goal::Finished { Ok(None) } else { Err(error) }));
        }
        Ok(())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cluster.release(&self.name);
    }
}
