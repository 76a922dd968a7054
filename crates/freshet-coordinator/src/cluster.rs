//! The workers that a leader has, the slots that each job has on them, and the routing of workers' events to jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use freshet_api::WorkerStatus;
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{Join, RunId, WorkerCommand, WorkerEvent};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use crate::job::Input;
use crate::scheduler::{Claim, Demand, WorkerId, allocate};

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
pub struct Cluster(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    last_id: WorkerId,
    workers: BTreeMap<WorkerId, Member>,
    jobs: BTreeMap<String, Tenant>,
}

struct Member {
    link: WorkerLink,
    join: Join,
    admitted: bool,
    draining: bool,
}

struct Tenant {
    inputs: UnboundedSender<Input>,
    submitted: i64,
    claim: Claim,
}

impl Cluster {
    /// The worker gets no job before [`Cluster::admit`].
    pub fn attach(&self, join: Join, commands: UnboundedSender<WorkerCommand>) -> WorkerId {
        let mut state = self.0.lock();
        state.last_id += 1;
        let link = WorkerLink { id: state.last_id, address: join.address.as_str().into(), commands };
        state.workers.insert(link.id, Member { link, join, admitted: false, draining: false });
        state.last_id
    }

    /// Puts all attached workers to use at once, so that elastic jobs grow in one step.
    pub fn admit(&self) {
        let mut state = self.0.lock();
        state.workers.values_mut().for_each(|member| member.admitted = true);
        state.schedule();
        state.notify_all();
    }

    pub fn detach(&self, worker: WorkerId) {
        let mut state = self.0.lock();
        state.workers.remove(&worker);
        state.schedule();
        // A job that is moving away from the worker may still be running on it.
        state.notify_all();
    }

    pub fn is_attached(&self, worker: &WorkerLink) -> bool {
        self.0.lock().workers.contains_key(&worker.id)
    }

    pub fn receive(&self, worker: WorkerId, event: WorkerEvent) {
        let mut state = self.0.lock();
        match (event.run, event.kind) {
            (_, Some(Event::Drain(_))) => {
                state.workers.entry(worker).and_modify(|member| member.draining = true);
                state.schedule();
            }
            (Some(run), Some(event)) => {
                if let Some(tenant) = state.jobs.get(&run.job) {
                    drop(tenant.inputs.send(Input::Worker { worker, run: run.number, event }));
                }
            }
            _ => {}
        }
    }

    /// Says what the job needs, and returns the slots that it has. It is sent [`Input::Changed`] when they change.
    pub fn claim(&self, job: &str, demand: Demand, submitted: i64, inputs: &UnboundedSender<Input>) -> Vec<WorkerLink> {
        let mut state = self.0.lock();
        if state.jobs.get(job).is_none_or(|tenant| tenant.claim.demand != demand) {
            let held = state.jobs.remove(job).map(|tenant| tenant.claim.held).unwrap_or_default();
            state.jobs.insert(job.into(), Tenant { inputs: inputs.clone(), submitted, claim: Claim { demand, held } });
            state.schedule();
        }
        state.jobs[job].claim.held.iter().map(|worker| state.workers[worker].link.clone()).collect()
    }

    pub fn release(&self, job: &str) {
        let mut state = self.0.lock();
        if state.jobs.remove(job).is_some() {
            state.schedule();
        }
    }

    /// How many slots the workers in use have.
    pub fn capacity(&self) -> u32 {
        self.0.lock().usable().values().fold(0, |sum, &slots| sum.saturating_add(slots))
    }

    pub fn folders(&self) -> Vec<PathBuf> {
        let state = self.0.lock();
        let folders: BTreeSet<_> = state.workers.values().flat_map(|member| &member.join.folders).collect();
        folders.into_iter().map(PathBuf::from).collect()
    }

    pub fn workers(&self) -> Vec<WorkerStatus> {
        let state = self.0.lock();
        let status = |(id, member): (&WorkerId, &Member)| {
            let slots =
                state.jobs.iter().flat_map(|(job, tenant)| tenant.claim.held.iter().map(move |held| (job, held)));
            let jobs: Vec<_> = slots.filter(|(_, held)| *held == id).map(|(job, _)| job.clone()).collect();
            WorkerStatus {
                address: member.join.address.clone(),
                slots: member.join.slots,
                free_slots: member.join.slots - jobs.len() as u32,
                memory: member.join.memory,
                draining: member.draining,
                jobs: BTreeSet::from_iter(jobs).into_iter().collect(),
            }
        };
        state.workers.iter().filter(|(_, member)| member.admitted).map(status).collect()
    }
}

impl State {
    fn usable(&self) -> BTreeMap<WorkerId, u32> {
        let usable = self.workers.iter().filter(|(_, member)| member.admitted && !member.draining);
        usable.map(|(&id, member)| (id, member.join.slots)).collect()
    }

    fn schedule(&mut self) {
        let workers = self.usable();
        let mut tenants: Vec<_> = self.jobs.values_mut().collect();
        tenants.sort_by_key(|tenant| tenant.submitted);
        let claims: Vec<_> = tenants.iter().map(|tenant| tenant.claim.clone()).collect();
        for (tenant, slots) in tenants.into_iter().zip(allocate(&workers, &claims)) {
            if tenant.claim.held != slots {
                tenant.claim.held = slots;
                drop(tenant.inputs.send(Input::Changed));
            }
        }
    }

    fn notify_all(&self) {
        self.jobs.values().for_each(|tenant| drop(tenant.inputs.send(Input::Changed)));
    }
}
