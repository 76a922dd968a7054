//! One job in one process: the driver that a cluster uses, with one worker at the other end of two channels.

use std::sync::Arc;

use freshet_data::{Error, Result};
use freshet_net::Storage;
use freshet_plan::proto::{Goal, Join, WorkerCommand, WorkerEvent};
use freshet_plan::{JobGraph, MAX_PARALLELISM};
use freshet_upgrade::{Fitted, Report};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::sync::{oneshot, watch};

use crate::cluster::Cluster;
use crate::history::History;
use crate::job::{Input, Job, Request, View, check_parallelism};
use crate::layout::SCRIPT;
use crate::manifest::{self, Plan};

pub struct LocalJob {
    pub storage: Storage,
    /// How many jobs come before it in its script.
    pub index: usize,
    pub graph: JobGraph,
    pub parallelism: u32,
    /// Stops the job with a checkpoint once each of its readers has read this many rows, or has ended.
    pub stop_after_rows: Option<u64>,
    /// Whether to go on even if an edit of the query loses state.
    pub allow_state_loss: bool,
    /// Whether the storage is temporary, so that nothing can continue the job once it has ended.
    pub disposable: bool,
    pub view: watch::Sender<View>,
    /// Closed when the job is over.
    pub commands: UnboundedSender<WorkerCommand>,
    pub events: UnboundedReceiver<WorkerEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    /// An earlier run on this storage finished the job, so nothing was done.
    AlreadyFinished,
    /// The job took a checkpoint and stopped. The script's later statements must not run.
    Stopped,
}

pub(crate) async fn open_history(storage: &Storage, index: usize) -> Result<(String, History)> {
    let folder = format!("{SCRIPT}/{}", index + 1);
    let history = <History>::open(&storage.join(&folder), None).await?;
    history.damage().cloned().map_or(Ok((folder, history)), Err)
}

/// What running `graph` would do to the state of the job that has `index` others before it, if that has any.
pub async fn preview_locally(storage: &Storage, index: usize, graph: &JobGraph) -> Result<Option<Report>> {
    let (_, history) = open_history(storage, index).await?;
    let stored = history.record().checkpoint.as_ref().filter(|checkpoint| checkpoint.id > 0);
    stored.map(|stored| Ok(freshet_upgrade::fit(stored, graph)?.report)).transpose()
}

/// Runs the job, or continues it. Once `stop` resolves, the job takes a checkpoint and stops.
///
/// The state of an edited job is not touched until the new version has completed a checkpoint or listed a new source.
pub async fn run_locally(local: LocalJob, stop: impl Future<Output = ()>) -> Result<Outcome> {
    let LocalJob {
        storage,
        index,
        graph,
        parallelism,
        stop_after_rows,
        allow_state_loss,
        disposable,
        view,
        commands,
        mut events,
    } = local;
    storage.join(SCRIPT).keep_private()?;
    let (folder, mut history) = open_history(&storage, index).await?;
    if disposable {
        history.update(|record, _| record.disposable = true).await?;
    }
    if let Some(stored) = &history.record().checkpoint {
        let Fitted { checkpoint, report, .. } = freshet_upgrade::fit(stored, &graph)?;
        if checkpoint.id > 0 {
            report.check(allow_state_loss)?;
        } else if report.edited {
            // Nothing was read for good, so it starts afresh.
            history.update(|record, _| record.checkpoint = None).await?;
        }
        if history.record().goal() == Goal::Finished {
            if manifest::is_listed(&checkpoint) {
                return Ok(Outcome::AlreadyFinished);
            }
            history.update(|record, _| record.set_goal(Goal::Stopped)).await?;
        }
    }

    let cluster = Cluster::default();
    let worker = cluster.attach(Join { slots: MAX_PARALLELISM, ..Join::default() }, commands);
    cluster.admit();
    let name = graph.settings.name.clone().unwrap_or_else(|| (index + 1).to_string());
    let mut job = Job::new(name, storage, folder, history, cluster.clone());
    job.view = view;
    job.plans.1 = vec![Arc::new(Plan::new(graph)?)];
    (job.parallelism, job.stop_after_rows) = (Some(check_parallelism(parallelism)?), stop_after_rows);

    let inputs = job.inputs.clone();
    let stopping = async {
        stop.await;
        drop(inputs.send(Input::Request(Request::Stop { savepoint: false }, oneshot::channel().0)));
        std::future::pending().await
    };
    let listening = async {
        while let Some(event) = events.recv().await {
            cluster.receive(worker, event);
        }
        Err(Error::internal("the worker has gone"))
    };
    tokio::select! {
        outcome = drive(job) => outcome,
        never = stopping => never,
        gone = listening => gone,
    }
}

async fn drive(mut job: Job) -> Result<Outcome> {
    if !job.is_active() {
        job.resume().await?;
    }
    job.reconcile().await?;
    while job.is_active() || job.is_owed() {
        job.react().await?;
        job.reconcile().await?;
    }
    job.settle().await;
    match job.history.record().goal() {
        Goal::Finished => Ok(Outcome::Finished),
        Goal::Stopped => Ok(Outcome::Stopped),
        _ => Err(job.error.take().unwrap_or_else(|| Error::failed(job.history.record().error.clone()))),
    }
}
