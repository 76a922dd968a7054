//! Shares the workers' slots among jobs: a function of the workers, the teams' quotas, the jobs' needs and the previous
//! answer, without I/O.
//!
//! A job gets all the slots that it needs, or none, on workers that have its labels and within its team's quota. One
//! that has slots is not put out for one that has none, and keeps its size until it can have the size that it asks for.
//! What is left goes evenly to the elastic jobs. Slots move only when they must, or to free a worker whose labels another
//! job needs, and new ones are spread over the workers.

mod board;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use freshet_plan::{Labels, MAX_PARALLELISM, write_labels};

use self::board::Board;

pub type WorkerId = u64;

/// By team: the most slots that its jobs may hold together.
pub type Quotas = BTreeMap<String, u32>;

#[derive(Clone, Debug)]
pub struct Offer {
    pub slots: u32,
    pub labels: Labels,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    Exactly(u32),
    /// At least one slot, and as many as its share.
    Elastic,
    /// One place, of those that workers keep for previews beside their slots.
    Preview,
}

impl Demand {
    pub fn least(self) -> u32 {
        if let Self::Exactly(slots) = self { slots } else { 1 }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Needs {
    pub demand: Demand,
    /// A batch job would have to start again to move or to change its size, so it stays as it is first placed.
    pub batch: bool,
    /// Empty for none.
    pub team: String,
    pub labels: Labels,
}

impl Needs {
    fn suits(&self, worker: &Offer) -> bool {
        self.labels.iter().all(|(key, value)| worker.labels.get(key) == Some(value))
    }
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub needs: Needs,
    /// A worker for each slot that it was last given.
    pub held: Vec<WorkerId>,
}

/// A claim in terms of the workers that there are now, which are numbered from 0.
struct Bid {
    /// The workers of the slots that it holds and can still use.
    kept: Vec<usize>,
    /// Whether those are all that it held, and it held some.
    intact: bool,
    least: usize,
    most: usize,
    /// Whether it stays exactly where it is.
    pinned: bool,
}

/// The slots of each claim. `workers` are those that can be used, and older claims come first.
pub fn allocate(workers: &BTreeMap<WorkerId, Offer>, quotas: &Quotas, claims: &[Claim]) -> Vec<Vec<WorkerId>> {
    let (ids, offers): (Vec<WorkerId>, Vec<&Offer>) = workers.iter().map(|(&id, offer)| (id, offer)).unzip();
    let suited = |claim: &Claim| (0..ids.len()).filter(|&worker| claim.needs.suits(offers[worker])).collect();
    let suited: Vec<Vec<usize>> = claims.iter().map(suited).collect();
    let mut for_pinned = quotas.clone();
    let bid = |(Claim { needs, held }, suited): (&Claim, &Vec<usize>)| {
        let kept: Vec<_> =
            held.iter().filter_map(|id| ids.binary_search(id).ok()).filter(|worker| suited.contains(worker)).collect();
        let intact = !held.is_empty() && kept.len() == held.len();
        let is_settled = needs.demand == Demand::Elastic || needs.demand.least() as usize == held.len();
        let pinned = needs.batch && intact && is_settled && spend(&mut for_pinned, &needs.team, held.len());
        let (least, most) = match needs.demand {
            _ if pinned => (held.len(), held.len()),
            Demand::Elastic => (1, MAX_PARALLELISM as usize),
            fixed => (fixed.least() as usize, fixed.least() as usize),
        };
        Bid { kept, intact, least, most, pinned }
    };
    let bids: Vec<_> = claims.iter().zip(&suited).map(bid).collect();
    let mut board = Board::new(offers.iter().map(|offer| offer.slots).collect(), &suited);
    let sizes = sizes(board.clone(), quotas, claims, &bids);

    for (job, bid) in bids.iter().enumerate() {
        bid.kept.iter().for_each(|&worker| board.take(job, worker));
        board.shrink(job, sizes[job]);
    }
    let changes_anyway = |job: usize| !bids[job].intact || sizes[job] != bids[job].kept.len();
    for (job, &size) in sizes.iter().enumerate() {
        while board.size(job) < size && (board.grow(job, changes_anyway) || board.grow(job, |job| !bids[job].pinned)) {}
    }
    let slots = |(job, bid): (usize, &Bid)| board.slots(job, &bid.kept).into_iter().map(|worker| ids[worker]).collect();
    bids.iter().enumerate().map(slots).collect()
}

/// How many slots each claim gets. `board` is empty, and only serves to find out what can be placed.
fn sizes(mut board: Board<'_>, quotas: &Quotas, claims: &[Claim], bids: &[Bid]) -> Vec<usize> {
    let mut allowed = quotas.clone();
    let mut sizes = vec![0; claims.len()];
    let mut resize = |sizes: &mut [usize], job: usize, size: usize| {
        let more = size - sizes[job];
        if bids[job].pinned && more > 0 {
            bids[job].kept.iter().for_each(|&worker| board.take(job, worker));
        }
        while board.size(job) < size && board.grow(job, |other| !bids[other].pinned) {}
        if board.size(job) < size || !spend(&mut allowed, &claims[job].needs.team, more) {
            board.shrink(job, sizes[job]);
            return false;
        }
        sizes[job] = size;
        true
    };

    let mut holders: Vec<_> = (0..claims.len()).filter(|&job| !claims[job].held.is_empty()).collect();
    holders.sort_by_key(|&job| (!bids[job].pinned, !bids[job].intact));
    let to_go_on = holders.into_iter().map(|job| (job, bids[job].least.min(claims[job].held.len())));
    for (job, size) in to_go_on.chain(bids.iter().map(|bid| bid.least).enumerate()) {
        resize(&mut sizes, job, size);
    }
    let mut growing: Vec<_> = (0..claims.len()).filter(|&job| sizes[job] >= bids[job].least).collect();
    growing.sort_by_key(|&job| Reverse(claims[job].held.len()));
    while !growing.is_empty() {
        growing.retain(|&job| {
            let size = sizes[job] + 1;
            size <= bids[job].most && resize(&mut sizes, job, size)
        });
    }
    sizes
}

/// Takes `slots` from what is left of the team's quota, if that is enough.
fn spend(left: &mut Quotas, team: &str, slots: usize) -> bool {
    left.get_mut(team).is_none_or(|left| left.checked_sub(slots as u32).map(|rest| *left = rest).is_some())
}

/// Why a job has too few slots. `teammates` is how many the other jobs of its team hold.
pub fn why_waiting(workers: &BTreeMap<WorkerId, Offer>, quotas: &Quotas, needs: &Needs, teammates: u32) -> String {
    let (needed, team, labels) = (needs.demand.least(), &needs.team, write_labels(&needs.labels));
    let suited = workers.values().filter(|worker| needs.suits(worker));
    let capacity = suited.fold(0u32, |sum, worker| sum.saturating_add(worker.slots));
    let nobody_has =
        |&(key, value): &(&String, &String)| workers.values().all(|has| has.labels.get(key) != Some(value));
    let missing = write_labels(needs.labels.iter().filter(nobody_has));
    let why = match quotas.get(team) {
        _ if workers.is_empty() => "the cluster has no workers".into(),
        _ if !missing.is_empty() => format!("no worker has the label {missing}"),
        _ if capacity == 0 => format!("no worker has all of the labels {labels}"),
        Some(&quota) if needed > quota => format!("it needs {needed}, and team \"{team}\" has a quota of {quota}"),
        _ if capacity < needed && labels.is_empty() => format!("it needs {needed}, and the cluster has {capacity}"),
        _ if capacity < needed => format!("it needs {needed}, and the workers with {labels} have {capacity}"),
        Some(&quota) if needed + teammates > quota => {
            format!("it needs {needed}, and other jobs of team \"{team}\" hold {teammates} of its quota of {quota}")
        }
        _ if needs.demand == Demand::Preview => "other previews hold all the places that workers keep for them".into(),
        _ if labels.is_empty() => format!("it needs {needed}, and other jobs hold too many"),
        _ => format!("it needs {needed}, and other jobs hold too many on the workers with {labels}"),
    };
    format!("waiting for slots: {why}")
}

#[cfg(test)]
mod tests;
