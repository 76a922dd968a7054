//! A coordinator while it leads: its jobs' drivers and its workers. All of it ends with the term.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use freshet_api::{self as api, CheckpointKind, JobStatus, WorkerStatus, timestamp};
use freshet_data::{Error, Result};
use freshet_log::Listener;
use freshet_net::Storage;
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{CheckpointInfo, JobDefinition, Join, Welcome, WorkerCommand, WorkerEvent};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{oneshot, watch};
use tokio::time::sleep;
use tonic::Streaming;
use tracing::Instrument;

use crate::cluster::Cluster;
use crate::document::Document;
use crate::history::History;
use crate::job::{Answer, Input, Job, Request, Results, Submission, View, definition_file};
use crate::layout::JOBS;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::records::read;
use crate::sweep::Sweeper;

/// What the name of a job starts with, if it was given none.
pub const QUERY: &str = "query-";
/// The name of the document that holds the [`Teams`].
pub const TEAMS: &str = "teams";
/// Workers that join within this time of each other are put to use together.
const ADMISSION: Duration = Duration::from_millis(200);

pub type Teams = BTreeMap<String, api::Quota>;

pub struct Leader {
    pub term: u64,
    pub storage: Storage,
    mirror: Option<Arc<Mirror>>,
    pub cluster: Cluster,
    pub metrics: Metrics,
    jobs: Mutex<BTreeMap<String, JobHandle>>,
    deposed: watch::Sender<bool>,
    _listener: Arc<Listener>,
}

#[derive(Clone)]
pub struct JobHandle {
    inputs: UnboundedSender<Input>,
    pub view: watch::Receiver<View>,
}

impl JobHandle {
    pub async fn ask(&self, request: Request) -> Result<Answer> {
        let (reply, answer) = oneshot::channel();
        drop(self.inputs.send(Input::Request(request, reply)));
        answer.await.unwrap_or_else(|_| Err(replaced()))
    }

    pub fn status(&self) -> JobStatus {
        self.view.borrow().status.clone().unwrap_or_default()
    }

    pub fn versions(&self) -> Vec<api::Version> {
        let (present, view) = (self.status().version, self.view.borrow());
        let describe = |version: &freshet_plan::proto::Version| api::Version {
            version: version.number,
            present: version.number == present,
            started_at: timestamp(version.started_ms),
            cause: version.cause.clone(),
            error: Some(version.error.clone()).filter(|error| !error.is_empty()),
        };
        view.versions.iter().map(describe).collect()
    }
}

pub fn replaced() -> Error {
    Error::unavailable("the leader has been replaced")
}

impl Leader {
    /// Reads every job's history, and starts its driver.
    pub(crate) async fn recover(storage: &Storage, mirror: Option<&Storage>, term: u64) -> Result<Arc<Self>> {
        let names = storage.join(JOBS).folders().await?;
        let open = |name: String| async move {
            let history = History::open(&storage.join(&folder(&name)), Some(term)).await?;
            Ok::<_, Error>((name, history))
        };
        let histories: Vec<_> = stream::iter(names).map(open).buffer_unordered(16).try_collect().await?;
        let (storage, deposed) = (storage.clone(), watch::Sender::new(false));
        let cluster = Cluster::default();
        // Jobs must not start beyond their quotas. If these cannot be read, the API says so, and sets them once it can.
        cluster.set_quotas(&Document::read(&storage, TEAMS).await.unwrap_or_default());
        let logs = cluster.logs.clone();
        let _listener = freshet_log::listen(move |job, record| logs.add(job, None, record));
        let (metrics, jobs) = Default::default();
        let mirror = mirror.map(|target| Arc::new(Mirror::new(storage.clone(), target.clone())));
        let leader = Arc::new(Self { term, storage, mirror, cluster, metrics, jobs, deposed, _listener });
        leader.spawn(Sweeper::new(leader.storage.clone()).run());
        if let Some(mirror) = leader.mirror.clone() {
            leader.spawn(async move { mirror.maintain().await });
        }
        for (name, history) in histories {
            leader.adopt(name, history);
        }
        Ok(leader)
    }

    pub(crate) fn depose(&self) {
        self.deposed.send_replace(true);
    }

    /// Open each at most once in a term.
    pub async fn document<T: Clone + Default + Serialize + DeserializeOwned>(&self, name: &str) -> Result<Document<T>> {
        Document::claim(&self.storage, name, self.term).await
    }

    /// Runs `work` until the term ends.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut deposed = self.deposed.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                _ = deposed.wait_for(|&deposed| deposed) => {}
                () = work => {}
            }
        });
    }

    /// Starts the job's driver, unless it has one.
    fn adopt(self: &Arc<Self>, name: String, history: History) -> JobHandle {
        let start = || {
            let mut job = Job::new(name.clone(), self.storage.clone(), folder(&name), history, self.cluster.clone());
            self.mirror.iter().for_each(|mirror| job.mirror_to(mirror.clone()));
            self.metrics.add_job(&name, &job.metrics);
            let handle = JobHandle { inputs: job.inputs.clone(), view: job.view.subscribe() };
            let (leader, name) = (self.clone(), name.clone());
            self.cluster.logs.open(&name);
            self.spawn(async move {
                let view = job.view.clone();
                match AssertUnwindSafe(drive(job)).catch_unwind().instrument(freshet_log::span(&name)).await {
                    Ok(Ok(())) => {
                        leader.cluster.logs.close(&name);
                        leader.jobs.lock().remove(&name);
                    }
                    Ok(Err(error)) => tracing::warn!(job = name, "{error}"),
                    Err(_) => view.send_modify(View::note_panic),
                }
            });
            handle
        };
        self.jobs.lock().entry(name.clone()).or_insert_with(start).clone()
    }

    pub async fn submit(self: &Arc<Self>, request: Submission, results: Option<Results>) -> Result<JobHandle> {
        let name = request.name.clone().unwrap_or_else(|| format!("{QUERY}{:016x}", request.id));
        freshet_api::check_name(&name, "job", "-_.").map_err(|error| error.context(format_args!("{name:?}")))?;
        let known = self.jobs.lock().get(&name).cloned();
        let job = match known {
            Some(job) => job,
            None => self.adopt(name.clone(), History::open(&self.storage.join(&folder(&name)), Some(self.term)).await?),
        };
        job.ask(Request::Submit(Box::new(request), results)).await?;
        Ok(job)
    }

    pub fn job(&self, name: &str) -> Result<JobHandle> {
        let job = self.jobs.lock().get(name).filter(|job| job.view.borrow().status.is_some()).cloned();
        job.ok_or_else(|| {
            let others = self.statuses();
            Error::failed(format!("there is no job named \"{name}\""))
                .suggest(name, others.iter().map(|job| job.name.as_str()))
        })
    }

    pub async fn definition(&self, name: &str, number: u32) -> Result<JobDefinition> {
        let version = self.job(name)?.view.borrow().versions.iter().find(|version| version.number == number).cloned();
        let version = version.ok_or_else(|| Error::invalid(format!("job \"{name}\" has no version {number}")))?;
        read(&definition_file(&self.storage.join(&folder(name)), version.definition)).await
    }

    /// The job's retained checkpoints and its savepoints, oldest first.
    pub fn checkpoints(&self, job: &JobHandle) -> Vec<api::Checkpoint> {
        let view = job.view.borrow();
        let checkpoints = view.checkpoints.iter().map(|info| (CheckpointKind::Checkpoint, info));
        let savepoints = view.savepoints.iter().map(|info| (CheckpointKind::Savepoint, info));
        let describe = |(kind, info): (_, &CheckpointInfo)| api::Checkpoint {
            id: info.id,
            kind,
            completed_at: timestamp(info.completed_ms),
            duration_ms: info.duration_ms,
            bytes: info.size,
            url: self.storage.join(&info.path).to_string(),
        };
        let mut all: Vec<_> = checkpoints.chain(savepoints).map(describe).collect();
        all.sort_by_key(|checkpoint| checkpoint.completed_at);
        all
    }

    /// The URLs of the storage and its mirror, which jobs may not touch.
    pub fn stores(&self) -> impl Iterator<Item = String> {
        [self.storage.to_string()].into_iter().chain(self.mirror_url())
    }

    fn mirror_url(&self) -> Option<String> {
        self.mirror.as_ref().map(|mirror| mirror.target.to_string())
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        self.cluster.workers()
    }

    /// The local folders that jobs may use on some worker.
    pub fn folders(&self) -> Vec<std::path::PathBuf> {
        self.cluster.folders()
    }

    pub fn statuses(&self) -> Vec<JobStatus> {
        self.jobs.lock().values().filter_map(|job| job.view.borrow().status.clone()).collect()
    }

    /// Takes a worker in, for as long as its `events` come. `caller` is where its call came from.
    pub(crate) fn welcome(
        &self,
        mut join: Join,
        caller: Option<IpAddr>,
        mut events: Streaming<WorkerEvent>,
    ) -> Result<UnboundedReceiver<WorkerCommand>> {
        let version = env!("CARGO_PKG_VERSION");
        if join.version != version {
            return Err(Error::unavailable(format!(
                "the leader is of version {version}, and the worker of {}",
                join.version
            )));
        } else if join.term >= self.term {
            return Err(Error::unavailable("the worker already has this leader, or a later one"));
        }
        if let Some((address, caller)) = join.address.parse::<SocketAddr>().ok().zip(caller)
            && address.ip().is_unspecified()
        {
            join.address = SocketAddr::new(caller.to_canonical(), address.port()).to_string();
        }
        let (commands, outgoing) = unbounded_channel();
        let welcome = Welcome { term: self.term, storage: self.storage.to_string(), mirror: self.mirror_url() };
        drop(commands.send(WorkerCommand { run: None, kind: Some(Command::Welcome(welcome)) }));
        let (cluster, address) = (self.cluster.clone(), Arc::<str>::from(&*join.address));
        tracing::info!("the worker at {address} has joined, with {} slots", join.slots);
        let membership = Membership { worker: cluster.attach(join, commands), cluster: cluster.clone() };
        self.spawn(async move {
            sleep(ADMISSION).await;
            cluster.admit();
        });
        let metrics = self.metrics.clone();
        self.spawn(async move {
            while let Ok(Some(event)) = events.message().await {
                match event.kind {
                    Some(Event::Measures(measures)) => metrics.receive(membership.worker, &address, measures),
                    _ => membership.cluster.receive(membership.worker, event),
                }
            }
            metrics.forget_worker(membership.worker);
            tracing::info!("the worker at {address} has left");
            drop(membership);
        });
        Ok(outgoing)
    }
}

/// Dropping it ends the worker's call, once no run holds a link to the worker any more.
struct Membership {
    cluster: Cluster,
    worker: u64,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.cluster.detach(self.worker);
    }
}

fn folder(name: &str) -> String {
    format!("{JOBS}/{name}")
}

/// Returns when a transient job has ended and been deleted, and fails when the job has been fenced.
async fn drive(mut job: Job) -> Result<()> {
    job.reconcile().await?;
    while !job.can_be_forgotten() {
        job.react().await?;
        job.reconcile().await?;
    }
    job.settle().await;
    job.place().delete_all().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_refused_query_leaves_no_driver() {
        let folder = tempfile::tempdir().unwrap();
        let leader = Leader::recover(&Storage::local(folder.path(), false).unwrap(), None, 1).await.unwrap();
        let (definition, owner, labels) = Default::default();
        let without_jobs = Submission {
            id: 1,
            name: None,
            definition,
            parallelism: None,
            from: None,
            allow_state_loss: false,
            replaces: false,
            owner,
            labels,
        };
        assert!(leader.submit(without_jobs, None).await.is_err());
        let forgotten = async {
            while !leader.jobs.lock().is_empty() {
                sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), forgotten).await.unwrap();
    }
}
