//! Keeps each job's slots as the scheduler would have them, and tells a job when they change.

use std::collections::{BTreeMap, BTreeSet};

use freshet_api::Team;
use freshet_data::{Error, Result};
use tokio::sync::mpsc::UnboundedSender;

use super::{Cluster, Member, State, Tenant, WorkerLink};
use crate::job::Input;
use crate::leader::Teams;
use crate::scheduler::{Claim, Demand, Needs, Offer, WorkerId, allocate, why_waiting};

/// On each worker, beside its slots: a preview that took a slot would make an elastic job restart twice.
const PREVIEW_PLACES: u32 = 2;

impl Cluster {
    /// Says what the job needs, and returns the slots that it has. It is sent [`Input::Changed`] when they change.
    pub fn claim(&self, job: &str, needs: Needs, submitted: i64, inputs: &UnboundedSender<Input>) -> Vec<WorkerLink> {
        let mut state = self.state.lock();
        if state.jobs.get(job).is_none_or(|tenant| tenant.claim.needs != needs) {
            let held = state.jobs.remove(job).map(|tenant| tenant.claim.held).unwrap_or_default();
            let tenant = Tenant { inputs: inputs.clone(), submitted, claim: Claim { needs, held }, waiting: None };
            state.jobs.insert(job.into(), tenant);
            state.schedule();
        }
        state.jobs[job].claim.held.iter().map(|worker| state.workers[worker].link.clone()).collect()
    }

    pub fn release(&self, job: &str) {
        let mut state = self.state.lock();
        if state.jobs.remove(job).is_some() {
            state.schedule();
        }
    }

    pub fn waiting(&self, job: &str) -> Option<String> {
        self.state.lock().jobs.get(job)?.waiting.clone()
    }

    /// Each worker on which the job has slots.
    pub fn workers_of(&self, job: &str) -> Vec<WorkerLink> {
        let state = self.state.lock();
        let held: BTreeSet<_> = state.jobs.get(job).iter().flat_map(|tenant| &tenant.claim.held).collect();
        held.into_iter().map(|worker| state.workers[worker].link.clone()).collect()
    }

    pub fn set_quotas(&self, teams: &Teams) {
        let mut state = self.state.lock();
        state.quotas = teams.iter().filter_map(|(team, quota)| Some((team.clone(), quota.slots?))).collect();
        state.schedule();
    }

    pub fn check_quota(&self, team: &str, slots: u32) -> Result<()> {
        let Some(quota) = self.state.lock().quotas.get(team).copied().filter(|&quota| slots > quota) else {
            return Ok(());
        };
        Err(Error::failed(format!("team \"{team}\" has a quota of {quota} slots, and this needs {slots}"))
            .with_hint("lower the parallelism, or ask an admin to raise the quota with `freshet team set`"))
    }

    pub fn team(&self, name: &str) -> Team {
        let state = self.state.lock();
        let is_member = |Claim { needs, .. }: &Claim| needs.team == name && needs.demand != Demand::Preview;
        let members = state.jobs.iter().filter(|(_, tenant)| is_member(&tenant.claim));
        Team {
            name: name.into(),
            slots: state.quotas.get(name).copied(),
            used_slots: members.clone().map(|(_, tenant)| tenant.claim.held.len() as u32).sum(),
            jobs: members.map(|(job, _)| job.clone()).collect(),
        }
    }
}

impl State {
    pub(super) fn schedule(&mut self) {
        self.share(false, |member| member.join.slots);
        self.share(true, |_| PREVIEW_PLACES);
    }

    /// Shares what each worker has to `offer` among the previews, or else among all other jobs.
    fn share(&mut self, previews: bool, offer: impl Fn(&Member) -> u32) {
        let offer =
            |member: &Member| Offer { slots: offer(member), labels: member.join.labels.clone().into_iter().collect() };
        let usable = self.workers.iter().filter(|(_, member)| member.admitted && !member.draining);
        let workers: BTreeMap<WorkerId, Offer> = usable.map(|(&id, member)| (id, offer(member))).collect();
        let mut tenants = Vec::from_iter(&mut self.jobs);
        tenants.retain(|(_, tenant)| (tenant.claim.needs.demand == Demand::Preview) == previews);
        tenants.sort_by_key(|(_, tenant)| tenant.submitted);
        let claims: Vec<_> = tenants.iter().map(|(_, tenant)| tenant.claim.clone()).collect();
        let allocated = allocate(&workers, &self.quotas, &claims);
        let mut used = BTreeMap::<&str, u32>::new();
        for (Claim { needs, .. }, slots) in claims.iter().zip(&allocated) {
            *used.entry(&needs.team).or_default() += slots.len() as u32;
        }
        for ((job, tenant), slots) in tenants.into_iter().zip(allocated) {
            let (needs, has) = (&tenant.claim.needs, slots.len() as u32);
            let why = || why_waiting(&workers, &self.quotas, needs, used[needs.team.as_str()] - has);
            let waiting = (has < needs.demand.least()).then(why);
            if let Some(waiting) = waiting.as_ref().filter(|_| waiting != tenant.waiting) {
                tracing::info!(job, "{waiting}");
            }
            if (&slots, &waiting) != (&tenant.claim.held, &tenant.waiting) {
                (tenant.claim.held, tenant.waiting) = (slots, waiting);
                drop(tenant.inputs.send(Input::Changed));
            }
        }
    }
}
