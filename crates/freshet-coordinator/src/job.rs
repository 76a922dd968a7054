//! The driver of one job, in a cluster or in one process: it keeps the job's tasks in step with its goal and its slots.
//!
//! Each run first claims a record in the job's history, and then restores the checkpoint that this record holds. To
//! move to other slots a run stops with a checkpoint; after a failure that a retry can mend, the next starts from the
//! last completed one. The driver handles one input at a time, and waits for the store in between.

mod abandon;
mod cleaning;
mod endings;
mod events;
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

use freshet_data::{Error, Result};
use freshet_net::Storage;
use freshet_plan::proto::worker_event::Kind as WorkerEvent;
use freshet_plan::proto::{Goal, JobDefinition, JobRecord};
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
use crate::checkpointer::Event;
use crate::cleanup::Upload;
use crate::cluster::{Cluster, WorkerLink};
use crate::history::{History, Patience};
use crate::manifest::Plan;
use crate::metrics::Recorder;
use crate::records::read;
use crate::run::Run;
use crate::scheduler::WorkerId;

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
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cluster.release(&self.name);
    }
}
