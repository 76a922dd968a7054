//! Which job has how many slots on which worker, as a bipartite matching. Jobs and workers are numbered from 0.

use std::cmp::Reverse;
use std::collections::VecDeque;

#[derive(Clone)]
pub struct Board<'a> {
    /// By job: the workers that it can use.
    suited: &'a [Vec<usize>],
    /// By worker.
    free: Vec<u32>,
    /// By job, and then by worker.
    taken: Vec<Vec<u32>>,
}

impl<'a> Board<'a> {
    pub fn new(free: Vec<u32>, suited: &'a [Vec<usize>]) -> Self {
        Self { taken: vec![vec![0; free.len()]; suited.len()], suited, free }
    }

    pub fn size(&self, job: usize) -> usize {
        self.taken[job].iter().sum::<u32>() as usize
    }

    pub fn take(&mut self, job: usize, worker: usize) {
        self.free[worker] -= 1;
        self.taken[job][worker] += 1;
    }

    fn leave(&mut self, job: usize, worker: usize) {
        self.free[worker] += 1;
        self.taken[job][worker] -= 1;
    }

    /// Gives up slots where the job has the most, until it has no more than `size`.
    pub fn shrink(&mut self, job: usize, size: usize) {
        for _ in size..self.size(job) {
            let crowded = (0..self.free.len()).max_by_key(|&worker| self.taken[job][worker]);
            crowded.into_iter().for_each(|worker| self.leave(job, worker));
        }
    }

    /// Gives the job one more slot, if that can be done by moving only slots of `movable` jobs. It moves the fewest.
    pub fn grow(&mut self, job: usize, movable: impl Fn(usize) -> bool) -> bool {
        // For each job that might move: the job that would get its slot, and on which worker.
        let mut heirs: Vec<Option<(usize, usize)>> = vec![None; self.taken.len()];
        let mut searched = vec![false; self.free.len()];
        let mut askers = VecDeque::from([job]);
        while let Some(mut asker) = askers.pop_front() {
            let open = self.suited[asker].iter().copied().filter(|&worker| self.free[worker] > 0);
            if let Some(worker) = open.min_by_key(|&worker| (self.taken[asker][worker], Reverse(self.free[worker]))) {
                self.take(asker, worker);
                while let Some((heir, worker)) = heirs[asker] {
                    self.leave(asker, worker);
                    self.take(heir, worker);
                    asker = heir;
                }
                return true;
            }
            for &worker in self.suited[asker].iter().filter(|&&worker| !std::mem::replace(&mut searched[worker], true))
            {
                for (other, heir) in heirs.iter_mut().enumerate() {
                    if other != job && heir.is_none() && self.taken[other][worker] > 0 && movable(other) {
                        *heir = Some((asker, worker));
                        askers.push_back(other);
                    }
                }
            }
        }
        false
    }

    /// A worker for each of the job's slots: those of `before` that it still has, in order, and then the new by turns.
    pub fn slots(&self, job: usize, before: &[usize]) -> Vec<usize> {
        let mut left = self.taken[job].clone();
        let turns = before.iter().chain(self.suited[job].iter().cycle()).copied();
        let has_left = |&worker: &usize| left[worker].checked_sub(1).map(|fewer| left[worker] = fewer).is_some();
        turns.filter(has_left).take(self.size(job)).collect()
    }
}
