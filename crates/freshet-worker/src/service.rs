//! A worker as a process in a cluster: serves its port, finds the leader, and drains when it is asked to stop.
//!
//! It keeps calling every coordinator, also while it has a leader, and follows the highest term. So it leaves a leader
//! that was deposed without knowing it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use freshet_connectors::{PathPolicy, Registry};
use freshet_data::{Error, ErrorKind, Result};
use freshet_net::{Access, MAX_MESSAGE, Storage, from_status};
use freshet_plan::Labels;
use freshet_plan::proto::control_client::ControlClient;
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{Join, Nothing, RunId, Welcome, WorkerCommand, WorkerEvent};
use freshet_state::MemoryBudget;
use futures::StreamExt;
use futures::future::try_join_all;
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::peers::Port;
use crate::worker::{Worker, WorkerConfig};

const RETRY_WITHOUT_LEADER: Duration = Duration::from_millis(100);
const RETRY_WITH_LEADER: Duration = Duration::from_secs(1);
const JOIN_TIME: Duration = Duration::from_secs(2);
/// Longer than the leader waits for a silent worker, and than the second between looks at the clock.
const ABSENCE: Duration = Duration::from_secs(6);
/// Below the 30 s after which Kubernetes kills a pod.
const DRAIN_TIME: Duration = Duration::from_secs(25);

pub struct Service {
    /// In bytes.
    pub memory: usize,
    /// Where state spills.
    pub dir: PathBuf,
    /// The local folders that jobs may use.
    pub allowed: Vec<PathBuf>,
    /// What they may not use even there, besides the cluster's storage.
    pub denied: Vec<PathBuf>,
    pub access: Access,
    pub listener: TcpListener,
    /// Where other workers reach it. The leader replaces an unspecified IP address with the one that it is called from.
    pub address: String,
    pub coordinators: Vec<String>,
    pub slots: u32,
    pub labels: Labels,
}

struct Member {
    budget: MemoryBudget,
    dir: PathBuf,
    allowed: Vec<PathBuf>,
    denied: Vec<PathBuf>,
    port: Port,
    access: Access,
    join: Join,
    leader: watch::Sender<Option<Leader>>,
}

struct Leader {
    term: u64,
    events: UnboundedSender<WorkerEvent>,
    /// How many of its runs are here.
    load: watch::Receiver<usize>,
}

/// Works for the cluster until `shutdown` resolves and its jobs have moved away.
pub async fn serve(service: Service, shutdown: impl Future<Output = ()>) -> Result<()> {
    let Service { memory, dir, allowed, denied, access, listener, address, coordinators, slots, labels } = service;
    freshet_connectors::start_runtime();
    // Its first reading is the one that it keeps to.
    freshet_connectors::wall_clock();
    let port = Port::new(access.clone());
    let version = env!("CARGO_PKG_VERSION").into();
    let folders = allowed.iter().filter_map(|folder| Some(folder.canonicalize().ok()?.to_str()?.to_owned())).collect();
    let labels = labels.into_iter().collect();
    let join = Join { address, slots, labels, memory: memory as u64, version, folders, ..Join::default() };
    let budget = MemoryBudget::new(memory);
    let member = Member { budget, dir, allowed, denied, port, access, join, leader: watch::Sender::new(None) };
    let leader = member.leader.subscribe();
    let ready = move || {
        std::future::ready(match *leader.borrow() {
            Some(_) => (StatusCode::OK, "ready\n"),
            None => (StatusCode::SERVICE_UNAVAILABLE, "no leader\n"),
        })
    };
    let probes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    tokio::select! {
        served = member.access.serve(listener, member.port.routes(), probes) => served,
        called = try_join_all(coordinators.iter().map(|address| member.call(address))) => called.map(drop),
        () = async { shutdown.await; member.drain().await } => Ok(()),
    }
}

impl Member {
    /// Only ends on an error that calling again cannot mend.
    async fn call(&self, address: &str) -> Result<()> {
        let mut complaint = None;
        loop {
            let joined = timeout(JOIN_TIME, self.join(address)).await;
            match joined.unwrap_or_else(|_| Err(Error::unavailable("it does not answer"))) {
                Ok((welcome, commands, events)) => {
                    complaint = None;
                    self.follow(address, welcome, commands, events).await?;
                }
                Err(error) if error.kind() != ErrorKind::Unavailable => {
                    return Err(error.context(format!("cannot join the coordinator at {address}")));
                }
                Err(error) if self.leader.borrow().is_none() && complaint.as_ref() != Some(&error) => {
                    tracing::info!("waiting for the coordinator at {address}: {error}");
                    complaint = Some(error);
                }
                Err(_) => {}
            }
            sleep(RETRY_WITHOUT_LEADER).await;
            drop(timeout(RETRY_WITH_LEADER, self.leader.subscribe().wait_for(Option::is_none)).await);
        }
    }

    async fn join(&self, address: &str) -> Result<(Welcome, Streaming<WorkerCommand>, UnboundedSender<WorkerEvent>)> {
        let (events, outgoing) = unbounded_channel();
        let join = Join { term: self.leader.borrow().as_ref().map_or(0, |leader| leader.term), ..self.join.clone() };
        drop(events.send(WorkerEvent { run: None, kind: Some(Event::Join(join)) }));
        let mut client = ControlClient::new(self.access.connect(address)?).max_decoding_message_size(MAX_MESSAGE);
        let mut commands =
            client.attend(UnboundedReceiverStream::new(outgoing)).await.map_err(from_status)?.into_inner();
        match commands.message().await.map_err(from_status)?.and_then(|command| command.kind) {
            Some(Command::Welcome(welcome)) => Ok((welcome, commands, events)),
            _ => Err(Error::unavailable("it ended the call")),
        }
    }

    async fn follow(
        &self,
        address: &str,
        Welcome { term, storage, mirror }: Welcome,
        commands: Streaming<WorkerCommand>,
        events: UnboundedSender<WorkerEvent>,
    ) -> Result<()> {
        let leads = move |leader: &Option<Leader>| leader.as_ref().is_some_and(|leader| leader.term == term);
        if self.leader.borrow().as_ref().is_some_and(|leader| leader.term >= term) {
            return Ok(());
        }
        let paths = PathPolicy::restricted(&self.allowed, &self.denied)?
            .without(mirror.into_iter().chain([storage.clone()]))?;
        let storage = Storage::open(&storage)?;
        // Checkpoints would seem to work in a folder of this machine's own, until another worker had to restore one.
        if let Some(folder) = storage.local_path().filter(|folder| !folder.is_dir()) {
            return Err(Error::failed(format!("this worker cannot see the cluster's storage, {}", folder.display()))
                .with_hint(
                    "mount that folder at the same path, or give the coordinators an s3://, gs:// or az:// URL",
                ));
        }
        tracing::info!("joined the leader at {address}, in term {term}");
        let registry = Registry::new(paths);
        let config = WorkerConfig { registry, memory: self.join.memory as usize, dir: self.dir.clone(), results: None };
        let worker = Worker { budget: self.budget.clone(), port: Some(self.port.clone()), ..Worker::new(config) };
        self.leader.send_replace(Some(Leader { term, events: events.clone(), load: worker.load.subscribe() }));
        let lines = events.clone();
        let _listener =
            freshet_log::listen(move |job, record| {
                drop(lines.send(WorkerEvent {
                    run: Some(RunId { job: job.into(), number: 0 }),
                    kind: Some(Event::Log(record)),
                }));
            });
        let (forward, forwarded) = unbounded_channel();
        // Tasks that are slow to go must not keep the worker from joining again.
        tokio::spawn(Arc::new(worker).obey(storage, UnboundedReceiverStream::new(forwarded), events));
        let mut leader = self.leader.subscribe();
        let deposed = async move { drop(leader.wait_for(|leader| !leads(leader)).await) };
        // A worker that no longer obeys must not look alive.
        let mut commands =
            std::pin::pin!(commands.take_until(deposed).take_until(forward.closed()).take_until(was_absent()));
        while let Some(Ok(command)) = commands.next().await {
            drop(forward.send(command));
        }
        tracing::warn!("lost the leader at {address}");
        self.leader.send_if_modified(|leader| leads(leader) && leader.take().is_some());
        Ok(())
    }

    async fn drain(&self) {
        tracing::info!("draining");
        let leader = self.leader.borrow().as_ref().map(|leader| (leader.events.clone(), leader.load.clone()));
        let Some((events, mut load)) = leader else { return };
        drop(events.send(WorkerEvent { run: None, kind: Some(Event::Drain(Nothing {})) }));
        if timeout(DRAIN_TIME, load.wait_for(|&runs| runs == 0)).await.is_err() {
            tracing::warn!("jobs did not stop in time, and will restart from their last checkpoints");
        }
    }
}

/// Resolves once this process has been paused for so long that the leader has given it up, whatever its connection says.
async fn was_absent() {
    loop {
        let asleep = Instant::now();
        sleep(Duration::from_secs(1)).await;
        if asleep.elapsed() > ABSENCE {
            return;
        }
    }
}
