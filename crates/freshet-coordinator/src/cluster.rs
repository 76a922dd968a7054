//! The workers that a leader has, the slots that each job has on them, and the routing of workers' events to jobs.

mod slots;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use freshet_api::WorkerStatus;
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{Join, RunId, WorkerCommand, WorkerEvent};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use crate::job::Input;
use crate::logs::Logs;
use crate::scheduler::{Claim, Demand, Quotas, WorkerId};

/// The way to one worker, for as long as it stays connected.
#[derive(Clone)]
pub struct WorkerLink {
    pub id: WorkerId,
    pub address: Arc<str>,
    commands: UnboundedSender<WorkerCommand>,
}

impl WorkerLink {
    pub fn send(&self, run: &RunId, command: Command) {
        // A worker that has gone is reported through `Cluster::detach`.
        drop(self.commands.send(WorkerCommand { run: Some(run.clone()), kind: Some(command) }));
    }
}

impl PartialEq for WorkerLink {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[derive(Clone, Default)]
pub struct Cluster {
    state: Arc<Mutex<State>>,
    pub logs: Logs,
}

#[derive(Default)]
struct State {
    last_id: WorkerId,
    workers: BTreeMap<WorkerId, Member>,
    jobs: BTreeMap<String, Tenant>,
    quotas: Quotas,
}

struct Member {
    link: WorkerLink,
    join: Join,
    admitted: bool,
    draining: bool,
    /// The questions that it has yet to answer, by the number that they were sent with.
    asked: HashMap<u64, oneshot::Sender<Event>>,
}

struct Tenant {
    inputs: UnboundedSender<Input>,
    submitted: i64,
    claim: Claim,
    /// Why it has too few slots, if it has.
    waiting: Option<String>,
}

impl Cluster {
    /// The worker gets no job before [`Cluster::admit`].
    pub fn attach(&self, join: Join, commands: UnboundedSender<WorkerCommand>) -> WorkerId {
        let mut state = self.state.lock();
        state.last_id += 1;
        let link = WorkerLink { id: state.last_id, address: join.address.as_str().into(), commands };
        state.workers.insert(link.id, Member { link, join, admitted: false, draining: false, asked: HashMap::new() });
        state.last_id
    }

    /// Puts all attached workers to use at once, so that elastic jobs grow in one step.
    pub fn admit(&self) {
        let mut state = self.state.lock();
        state.workers.values_mut().for_each(|member| member.admitted = true);
        state.schedule();
        state.notify_all();
    }

    pub fn detach(&self, worker: WorkerId) {
        let mut state = self.state.lock();
        state.workers.remove(&worker);
        state.schedule();
        // A job that is moving away from the worker may still be running on it.
        state.notify_all();
    }

    pub fn is_attached(&self, worker: &WorkerLink) -> bool {
        self.state.lock().workers.contains_key(&worker.id)
    }

    pub fn receive(&self, worker: WorkerId, event: WorkerEvent) {
        let mut state = self.state.lock();
        match (event.run, event.kind) {
            (_, Some(Event::Drain(_))) => {
                state.workers.entry(worker).and_modify(|member| member.draining = true);
                state.schedule();
            }
            (Some(run), Some(Event::Log(record))) => {
                self.logs.add(&run.job, state.workers.get(&worker).map(|member| &*member.link.address), record);
            }
            (Some(run), Some(event)) => {
                if let Some(asker) = state.workers.get_mut(&worker).and_then(|member| member.asked.remove(&run.number))
                {
                    drop(asker.send(event));
                } else if let Some(tenant) = state.jobs.get(&run.job) {
                    drop(tenant.inputs.send(Input::Worker { worker, run: run.number, event }));
                }
            }
            _ => {}
        }
    }

    pub fn links(&self) -> Vec<WorkerLink> {
        self.state.lock().workers.values().map(|member| member.link.clone()).collect()
    }

    /// Sends a command that belongs to no run, and gives the worker's answer; `None` if it leaves first.
    pub async fn ask(&self, worker: &WorkerLink, job: &str, command: Command) -> Option<Event> {
        // Runs are numbered from 1.
        let (number, (asker, answer)) = (fastrand::u64(1 << 63..), oneshot::channel());
        self.state.lock().workers.get_mut(&worker.id)?.asked.insert(number, asker);
        worker.send(&RunId { job: job.into(), number }, command);
        answer.await.ok()
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        let state = self.state.lock();
        let folders: BTreeSet<_> = state.workers.values().flat_map(|member| &member.join.folders).collect();
        folders.into_iter().map(PathBuf::from).collect()
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        let state = self.state.lock();
        let status = |(id, member): (&WorkerId, &Member)| {
            let tenants = state.jobs.iter().filter(|(_, tenant)| tenant.claim.needs.demand != Demand::Preview);
            let slots = tenants.flat_map(|(job, tenant)| tenant.claim.held.iter().map(move |held| (job, held)));
            let jobs: Vec<_> = slots.filter(|(_, held)| *held == id).map(|(job, _)| job.clone()).collect();
            WorkerStatus {
                address: member.join.address.clone(),
                slots: member.join.slots,
                free_slots: member.join.slots - jobs.len() as u32,
                memory: member.join.memory,
                draining: member.draining,
                labels: member.join.labels.clone().into_iter().collect(),
                jobs: BTreeSet::from_iter(jobs).into_iter().collect(),
            }
        };
        state.workers.iter().filter(|(_, member)| member.admitted).map(status).collect()
    }
}

impl State {
    fn notify_all(&self) {
        self.jobs.values().for_each(|tenant| drop(tenant.inputs.send(Input::Changed)));
    }
}
