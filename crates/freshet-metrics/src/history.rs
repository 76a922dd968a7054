//! A job's course over time, fine for the last minutes and coarser for hours.
//!
//! Points hold running totals, so a coarser level is just fewer of them and still gives true mean rates.

use std::collections::VecDeque;
use std::sync::Arc;

use freshet_plan::Fingerprint;

/// The step of each level, and how many points it keeps: 2 minutes, half an hour and 12 hours.
const LEVELS: [(i64, usize); 3] = [(0, 120), (10_000, 180), (300_000, 144)];

/// Counts are over all the job's runs in this leader's term.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Point {
    pub at_ms: i64,
    pub rows_read: u64,
    pub rows_written: u64,
    pub bad_records: u64,
    /// The busy time of whichever task was busiest at each moment, and likewise the blocked time.
    pub busy_us: u64,
    pub blocked_us: u64,
    pub watermark: Option<i64>,
    pub lag: Option<u64>,
    /// In the order of the nodes of the graph of that time.
    pub operators: Box<[OperatorPoint]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OperatorPoint {
    pub id: Fingerprint,
    pub rows_in: u64,
    pub rows_out: u64,
    pub late_rows: u64,
    /// In whichever of its tasks it took the most time at each moment.
    pub busy_us: u64,
    /// In memory.
    pub state_bytes: u64,
    pub state_keys: u64,
    /// In the last checkpoint.
    pub stored_bytes: u64,
}

impl Point {
    pub fn operator(&self, id: Fingerprint) -> Option<&OperatorPoint> {
        self.operators.iter().find(|operator| operator.id == id)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct History([VecDeque<Arc<Point>>; LEVELS.len()]);

impl History {
    pub(crate) fn last(&self) -> Option<&Point> {
        self.0[0].back().map(Arc::as_ref)
    }

    /// Passes over a point that is not after the last, as when the clock has been set back.
    pub(crate) fn push(&mut self, point: Point) {
        if self.last().is_some_and(|last| last.at_ms >= point.at_ms) {
            return;
        }
        let point = Arc::new(point);
        for (level, (step, most)) in self.0.iter_mut().zip(LEVELS) {
            if level.back().is_none_or(|last| point.at_ms - last.at_ms >= step) {
                level.drain(..level.len().saturating_sub(most - 1));
                level.push_back(point.clone());
            }
        }
    }

    /// Oldest first, each stretch from the finest level that still has it.
    pub(crate) fn since(&self, from_ms: i64) -> Vec<Arc<Point>> {
        let mut points: Vec<Arc<Point>> = Vec::new();
        for level in &self.0 {
            let before = points.last().map_or(i64::MAX, |point| point.at_ms);
            points.extend(level.iter().rev().filter(|point| (from_ms..before).contains(&point.at_ms)).cloned());
        }
        points.reverse();
        points
    }
}
