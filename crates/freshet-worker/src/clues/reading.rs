//! What a reader notices: whether it ever runs dry, which split leads in event time, and how far behind rows come.

use std::time::{Duration, Instant};

use freshet_operators::START_OF_TIME;
use freshet_plan::proto::ReaderClues;

/// How long the worst delay is kept from being replaced by a lesser one. It is longer than from one sample to the next.
const MEMORY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Reading {
    pub clues: ReaderClues,
    worst_at: Option<Instant>,
}

impl Reading {
    pub fn reached(&mut self, split: &str, watermark: i64) {
        if watermark > self.clues.highest.unwrap_or(START_OF_TIME) {
            self.clues.highest = Some(watermark);
            split.clone_into(&mut self.clues.leader);
        }
    }

    /// A batch had this many rows behind the watermark, the worst by `millis`.
    pub fn behind(&mut self, rows: u64, millis: i64) {
        if rows > 0 {
            let (now, millis) = (Instant::now(), millis.unsigned_abs());
            if millis >= self.clues.behind_ms || self.worst_at.is_none_or(|then| now - then >= MEMORY) {
                (self.clues.behind_ms, self.worst_at) = (millis, Some(now));
            }
            self.clues.behind_rows += rows;
        }
    }
}
