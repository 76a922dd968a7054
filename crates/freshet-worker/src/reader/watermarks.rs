//! The watermark that a reader's rows, and its silences, leave.
//!
//! Each split has a watermark, which it publishes after a row that moves it by more than the interval, and when that
//! much wall time passes without a row. The reader's watermark is the least of its splits', so an unread split holds it
//! back. A batch is cut only before a row that must see a watermark published within the batch, so results do not
//! depend on the size of batches.
//!
//! A split is idle only when it has itself had nothing to give for the idle timeout: time spent on other splits, under
//! back-pressure or under the rate limit does not count.

use std::time::{Duration, Instant};

use arrow_array::Array;
use freshet_data::{ChangeBatch, ChangeKind, Result, column};
use freshet_operators::{END_OF_TIME, START_OF_TIME};
use freshet_plan::proto::{SplitState, Time};

use super::{Reader, UNTIL_RUNG, rejects};
use crate::input::Step;

impl Reader {
    /// With no split left, it waits for the finder to ring, and becomes idle as a quiet split would.
    pub(super) fn await_splits(&mut self, now: Instant) -> Instant {
        self.noticed.clues.dry_reads += 1;
        match self.clock.as_ref().and_then(|clock| clock.idle_timeout).map(|timeout| self.quiet_since + timeout) {
            Some(idle_at) if now < idle_at => return idle_at,
            Some(_) => self.publish(self.passed, true),
            None => {}
        }
        now + UNTIL_RUNG
    }

    pub(super) fn starve(&mut self, index: usize, now: Instant, pause: Duration) {
        self.noticed.clues.dry_reads += 1;
        let cursor = &mut self.splits[index];
        let since = cursor.waiting.map_or(now, |(since, _)| since.min(now));
        let mut until = now + pause.max(Duration::from_micros(1));
        if let Some(clock) = &self.clock {
            let mut elapsed = |period: Duration| {
                let passed = now - since >= period;
                if !passed && period < until - since {
                    until = since + period;
                }
                passed
            };
            if elapsed(clock.interval) {
                cursor.state.watermark = cursor.state.highest;
            }
            cursor.idle = clock.idle_timeout.is_some_and(elapsed);
        }
        cursor.waiting = Some((since, until));
        self.merge_time();
    }

    pub(super) fn wait_for_throttle(&mut self, now: Instant, until: Instant) -> Instant {
        let Some(clock) = &self.clock else { return until };
        if now - self.quiet_since < clock.interval {
            return now + (until - now).min(clock.interval - (now - self.quiet_since));
        }
        self.splits.iter_mut().for_each(|cursor| cursor.state.watermark = cursor.state.highest);
        self.merge_time();
        until
    }

    pub(super) fn merge_time(&mut self) {
        if self.clock.is_some() {
            let least = self.splits.iter().filter(|cursor| !cursor.idle).map(|cursor| cursor.state.watermark).min();
            let merged = least.or_else(|| self.splits.iter().map(|cursor| cursor.state.watermark).max());
            // The next file may hold any time after the last, so waiting for one is not idleness.
            let idle = if self.splits.is_empty() && self.splits_end { self.time.idle } else { least.is_none() };
            self.publish(merged.unwrap_or(self.passed), idle);
        }
    }

    fn publish(&mut self, watermark: i64, idle: bool) {
        let time = Time { watermark: watermark.max(self.time.watermark), idle };
        if time != self.time {
            self.time = time;
            self.ready.push_back(Step::Time(time));
        }
    }

    /// Queues the batch, with the watermarks that it leaves.
    pub(super) fn hand_over(&mut self, index: usize, mut batch: ChangeBatch) -> Result<()> {
        if let Some(computed) = &mut self.computed {
            let columns = [batch.columns(), &computed.evaluate(&batch)?].concat();
            batch = batch.with_columns(columns);
        }
        if let Some((time, fields)) = &self.event_time {
            let bad =
                rejects::without_time(&mut batch, fields, *time, self.upserts, |row| self.splits[index].place(row))?;
            self.reject(bad)?;
            if batch.is_empty() {
                return Ok(());
            }
        }
        let (Some(clock), Some((time, _))) = (&mut self.clock, &self.event_time) else {
            self.ready.push_back(Step::Batch { input: 0, batch });
            return Ok(());
        };
        let (exact, interval) = (clock.exact, i64::try_from(clock.interval.as_millis()).unwrap_or(i64::MAX));
        let marks = clock.evaluator.evaluate(&batch)?.remove(0);
        let (times, marks) = (column::ints(batch.column(*time)).values().clone(), column::ints(&marks));
        self.publish(START_OF_TIME, false);

        let others = self.splits.iter().enumerate().filter(|(other, cursor)| *other != index && !cursor.idle);
        // Only the end of the input may end time.
        let ceiling = others.map(|(_, cursor)| cursor.state.watermark).fold(END_OF_TIME - 1, i64::min);
        let SplitState { mut watermark, mut highest, .. } = self.splits[index].state;
        let (mut start, mut reached) = (0, watermark.min(ceiling));
        let (mut behind, mut worst) = (0, 0);
        for (row, (&time, &mark)) in times.iter().zip(marks.values()).enumerate() {
            if time <= reached && marks.is_valid(row) {
                (behind, worst) = (behind + 1, worst.max(highest.min(ceiling).saturating_sub(time)));
            }
            if (exact || time <= reached) && reached > self.time.watermark && batch.kind(row) != ChangeKind::UpdateAfter
            {
                if row > start {
                    self.ready.push_back(Step::Batch { input: 0, batch: batch.slice(start, row - start) });
                }
                self.publish(reached, false);
                start = row;
            }
            if mark > highest && marks.is_valid(row) {
                highest = mark;
                if highest.saturating_sub(watermark) > interval {
                    (watermark, reached) = (highest, highest.min(ceiling));
                }
            }
        }
        let state = &mut self.splits[index].state;
        (state.watermark, state.highest) = (watermark, highest);
        self.noticed.reached(&state.id, highest);
        self.noticed.behind(behind, worst);
        let rest = if start == 0 { batch } else { batch.slice(start, batch.len() - start) };
        self.ready.push_back(Step::Batch { input: 0, batch: rest });
        self.publish(reached, false);
        Ok(())
    }
}
