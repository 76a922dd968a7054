//! One task's measures: its thread writes them for each batch, and the worker reads them once a second.
//!
//! Every moment of the task's life is on exactly one [`Account`]. A reading includes the span under way, so a task that
//! is stuck shows where.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use freshet_plan::proto::{NodeMeasures, TaskMeasures};
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    Idle,
    Blocked,
    /// By its place in the chain.
    Node(usize),
}

pub struct Meter {
    time: Mutex<Books>,
    nodes: Box<[Flow]>,
    /// All but times and flows, as the task last published it.
    published: Mutex<TaskMeasures>,
}

#[derive(Clone)]
struct Books {
    open: Account,
    since: Instant,
    /// In nanoseconds, by [`Account::index`].
    spent: Vec<u64>,
}

#[derive(Default)]
struct Flow {
    rows_in: Count,
    rows_out: Count,
    lookups: Count,
    lookup_misses: Count,
}

/// Only the task's thread adds to it, so that needs no locked instruction.
#[derive(Default)]
struct Count(AtomicU64);

/// One node's way to its task's meter.
#[derive(Clone)]
pub struct Probe {
    meter: Arc<Meter>,
    pub place: usize,
}

impl Account {
    fn index(self) -> usize {
        match self {
            Self::Idle => 0,
            Self::Blocked => 1,
            Self::Node(place) => 2 + place,
        }
    }
}

impl Books {
    fn settle(&mut self) {
        let now = Instant::now();
        self.spent[self.open.index()] += (now - std::mem::replace(&mut self.since, now)).as_nanos() as u64;
    }

    fn micros(&self, account: Account) -> u64 {
        self.spent[account.index()] / 1000
    }
}

impl Count {
    fn add(&self, count: usize) {
        self.0.store(self.get() + count as u64, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Default for Meter {
    /// For a thread that is no task's.
    fn default() -> Self {
        Self::new(0, 0)
    }
}

impl Meter {
    /// For a chain of this many nodes. It starts idle.
    pub fn new(task: u32, nodes: usize) -> Self {
        let published = TaskMeasures { task, nodes: vec![NodeMeasures::default(); nodes], ..TaskMeasures::default() };
        Self {
            time: Books { open: Account::Idle, since: Instant::now(), spent: vec![0; 2 + nodes] }.into(),
            nodes: (0..nodes).map(|_| Flow::default()).collect(),
            published: published.into(),
        }
    }

    pub fn probe(self: &Arc<Self>, place: usize) -> Probe {
        Probe { meter: self.clone(), place }
    }

    /// Puts the time from now on to `account`, and returns the one that had it. Never inlined, so that a profile
    /// shows what measuring costs.
    #[inline(never)]
    pub fn switch(&self, account: Account) -> Account {
        let mut books = self.time.lock();
        if books.open != account {
            books.settle();
        }
        std::mem::replace(&mut books.open, account)
    }

    pub fn during<T>(&self, account: Account, work: impl FnOnce() -> T) -> T {
        let outer = self.switch(account);
        let result = work();
        self.switch(outer);
        result
    }

    pub fn publish<T>(&self, update: impl FnOnce(&mut TaskMeasures) -> T) -> T {
        update(&mut self.published.lock())
    }

    pub fn read(&self) -> TaskMeasures {
        let books = {
            let mut books = self.time.lock();
            books.settle();
            books.clone()
        };
        let mut measures = self.published.lock().clone();
        (measures.idle_us, measures.blocked_us) = (books.micros(Account::Idle), books.micros(Account::Blocked));
        for (place, (node, flow)) in measures.nodes.iter_mut().zip(&self.nodes).enumerate() {
            node.busy_us = books.micros(Account::Node(place));
            (node.rows_in, node.rows_out) = (flow.rows_in.get(), flow.rows_out.get());
            (node.lookups, node.lookup_misses) = (flow.lookups.get(), flow.lookup_misses.get());
        }
        measures
    }
}

impl Probe {
    /// The time of `work` is the node's, but for what that puts to other accounts.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        self.meter.during(Account::Node(self.place), work)
    }

    pub fn took(&self, rows: usize) {
        self.meter.nodes[self.place].rows_in.add(rows);
    }

    pub fn gave(&self, rows: usize) {
        self.meter.nodes[self.place].rows_out.add(rows);
    }

    pub fn looked_up(&self, keys: usize, misses: usize) {
        let flow = &self.meter.nodes[self.place];
        flow.lookups.add(keys);
        flow.lookup_misses.add(misses);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads until the account that is open has grown.
    fn grown(meter: &Meter, time: fn(&TaskMeasures) -> u64) -> TaskMeasures {
        let before = time(&meter.read());
        std::iter::repeat_with(|| meter.read()).find(|measures| time(measures) > before + 100).unwrap()
    }

    #[test]
    fn time_goes_to_the_innermost_account_while_it_is_open() {
        let started = Instant::now();
        let meter = Arc::new(Meter::new(0, 2));
        meter.probe(0).time(|| {
            meter.probe(1).time(|| {
                let outer = grown(&meter, |task| task.nodes[1].busy_us);
                let inner = meter.during(Account::Blocked, || [(); 2].map(|()| grown(&meter, |task| task.blocked_us)));
                assert_eq!(inner[0].nodes, inner[1].nodes);
                assert_eq!((outer.idle_us, outer.nodes[0]), (inner[1].idle_us, inner[1].nodes[0]));
            });
            grown(&meter, |task| task.nodes[0].busy_us);
        });
        let last = grown(&meter, |task| task.idle_us);
        let sum = last.idle_us + last.blocked_us + last.nodes[0].busy_us + last.nodes[1].busy_us;
        assert!(u128::from(sum) <= started.elapsed().as_micros());
    }
}
