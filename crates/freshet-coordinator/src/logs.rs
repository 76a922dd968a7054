//! The latest lines that each job has logged, on its workers or in this process. They last as long as the term.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use freshet_api::{LogLevel, LogLine, LogPage};
use freshet_log::Limit;
use freshet_plan::proto::{LogRecord, Severity};
use jiff::Timestamp;
use parking_lot::Mutex;

const MOST_LINES: usize = 1000;
const MOST_BYTES: usize = 512 << 10;

#[derive(Clone, Default)]
pub struct Logs(Arc<Mutex<HashMap<String, Log>>>);

#[derive(Default)]
struct Log {
    lines: VecDeque<LogLine>,
    bytes: usize,
    /// Each worker keeps to a limit too, but a job may have many.
    from_workers: Limit,
}

impl Logs {
    /// Lines are kept only between this and [`Logs::close`], so that late ones leave nothing behind.
    pub(crate) fn open(&self, job: &str) {
        self.0.lock().entry(job.into()).or_default();
    }

    pub(crate) fn close(&self, job: &str) {
        self.0.lock().remove(job);
    }

    pub(crate) fn add(&self, job: &str, worker: Option<&str>, record: LogRecord) {
        let mut logs = self.0.lock();
        let Some(log) = logs.get_mut(job) else { return };
        let record = if worker.is_some() { log.from_workers.admit(record, Instant::now()) } else { Some(record) };
        let Some(record) = record else { return };
        let level = match record.severity() {
            Severity::Debug => LogLevel::Debug,
            Severity::Info => LogLevel::Info,
            Severity::Warn => LogLevel::Warn,
            Severity::Error => LogLevel::Error,
        };
        // Taken from the clock, ids go on rising under the next leader.
        let id = Timestamp::now().as_microsecond().unsigned_abs().max(log.last_id() + 1);
        let at = Timestamp::from_microsecond(record.at_us).unwrap_or_default();
        log.bytes += record.message.len();
        log.lines.push_back(LogLine { id, at, level, worker: worker.map(Into::into), message: record.message });
        while log.lines.len() > MOST_LINES || log.bytes > MOST_BYTES {
            log.bytes -= log.lines.pop_front().map_or(0, |line| line.message.len());
        }
    }

    /// All the lines that follow the one with this id.
    pub fn after(&self, job: &str, id: u64) -> Vec<LogLine> {
        self.page(job, None, Some(id), MOST_LINES).lines
    }

    /// The first lines that follow the one with the id `start`, or without it the last lines.
    pub fn page(&self, job: &str, level: Option<LogLevel>, start: Option<u64>, limit: usize) -> LogPage {
        let (logs, after) = (self.0.lock(), start.unwrap_or(0));
        let Some(log) = logs.get(job) else { return LogPage { lines: Vec::new(), next: after } };
        let later = log.lines.range(log.lines.partition_point(|line| line.id <= after)..);
        let wanted: Vec<_> = later.filter(|line| level.is_none_or(|least| line.level >= least)).collect();
        let limit = limit.min(wanted.len());
        let (page, left) = match start {
            Some(_) => wanted.split_at(limit),
            None => (&wanted[wanted.len() - limit..], &[][..]),
        };
        let next = left.first().map_or(log.last_id().max(after), |line| line.id - 1);
        LogPage { lines: page.iter().map(|&line| line.clone()).collect(), next }
    }
}

impl Log {
    fn last_id(&self) -> u64 {
        self.lines.back().map_or(0, |line| line.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(severity: Severity, message: impl ToString) -> LogRecord {
        LogRecord { at_us: 0, severity: severity.into(), message: message.to_string() }
    }

    #[test]
    fn pages_give_each_kept_line_of_a_level_once() {
        let logs = Logs::default();
        logs.open("job");
        (0..1500).for_each(|n| logs.add("job", None, record([Severity::Info, Severity::Warn][n % 2], n)));
        let numbers =
            |page: &LogPage| page.lines.iter().map(|line| line.message.parse().unwrap()).collect::<Vec<u32>>();
        assert_eq!(numbers(&logs.page("job", Some(LogLevel::Warn), None, 3)), [1495, 1497, 1499]);
        let (mut all, mut after) = (Vec::new(), 0);
        for _ in 0..200 {
            let page = logs.page("job", Some(LogLevel::Warn), Some(after), 3);
            all.extend(numbers(&page));
            after = page.next;
        }
        assert_eq!(all, Vec::from_iter((501..1500).step_by(2)));
    }

    #[test]
    fn workers_cannot_crowd_out_the_coordinator_or_fill_the_memory() {
        let logs = Logs::default();
        logs.open("job");
        logs.add("job", None, record(Severity::Warn, "restarting"));
        (0..5000).for_each(|n| logs.add("job", Some(&n.to_string()), record(Severity::Warn, "noise")));
        assert_eq!(logs.after("job", 0)[0].message, "restarting");
        (0..1000).for_each(|_| logs.add("job", None, record(Severity::Info, "x".repeat(4096))));
        assert_eq!(logs.after("job", 0).len(), 128);
        logs.close("job");
        logs.add("job", None, record(Severity::Warn, "late"));
        assert!(logs.0.lock().is_empty());
    }
}
