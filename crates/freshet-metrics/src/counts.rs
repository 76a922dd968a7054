//! Sums and differences of measures. Only counts take part: levels stay as they are.

use freshet_plan::proto::{NodeMeasures, TaskMeasures};

pub trait Counts: Clone {
    /// Shows `combine` each of its counts, with the same count of `other`.
    fn combine(&mut self, other: &Self, combine: fn(u64, u64) -> u64);

    fn add(&mut self, other: &Self) {
        self.combine(other, u64::saturating_add);
    }

    /// What has been counted since `earlier`.
    #[must_use]
    fn since(&self, earlier: &Self) -> Self {
        let mut change = self.clone();
        change.combine(earlier, u64::saturating_sub);
        change
    }
}

macro_rules! combine {
    ($combine:ident, $own:ident, $other:ident: $($count:ident),+) => {
        $($own.$count = $combine($own.$count, $other.$count);)+
    };
}

impl Counts for NodeMeasures {
    fn combine(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        combine!(combine, self, other: rows_in, rows_out, busy_us, late_rows, bad_records, lookups, lookup_misses);
        combine!(combine, self, other: state_lookups, state_misses, evictions, evicted_bytes);
    }
}

impl Counts for TaskMeasures {
    fn combine(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        combine!(combine, self, other: idle_us, blocked_us, cpu_us);
        self.nodes.iter_mut().zip(&other.nodes).for_each(|(own, other)| own.combine(other, combine));
    }
}

/// How a task's time divides.
pub trait Shares {
    fn busy_us(&self) -> u64;

    /// The time over which it was measured.
    fn elapsed_us(&self) -> u64;

    /// The part of that time that `micros` are, from 0 to 1.
    fn share(&self, micros: u64) -> f64 {
        micros as f64 / self.elapsed_us().max(1) as f64
    }

    fn per_second(&self, count: u64) -> f64 {
        self.share(count) * 1e6
    }
}

impl Shares for TaskMeasures {
    fn busy_us(&self) -> u64 {
        self.nodes.iter().map(|node| node.busy_us).sum()
    }

    fn elapsed_us(&self) -> u64 {
        self.busy_us() + self.blocked_us + self.idle_us
    }
}
