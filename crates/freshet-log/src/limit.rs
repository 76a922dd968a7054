//! Bounds how fast a job's lines are passed on. Each level is counted apart, so that chatter cannot hide an error.

use std::time::{Duration, Instant};

use freshet_plan::proto::LogRecord;

const PERIOD: Duration = Duration::from_secs(10);
const MOST_LINES: u32 = 100;

#[derive(Default)]
pub struct Limit {
    since: Option<Instant>,
    /// By level.
    lines: [u32; 4],
}

impl Limit {
    /// The first record too many is replaced by one that says so.
    pub fn admit(&mut self, record: LogRecord, now: Instant) -> Option<LogRecord> {
        if self.since.is_none_or(|since| now >= since + PERIOD) {
            *self = Self { since: Some(now), ..Self::default() };
        }
        let lines = &mut self.lines[record.severity() as usize];
        *lines = lines.saturating_add(1);
        match lines.checked_sub(MOST_LINES + 1) {
            None => Some(record),
            Some(0) => {
                let message = format!(
                    "more than {MOST_LINES} lines of this level in {} s: the rest are only in the process's own log",
                    PERIOD.as_secs()
                );
                Some(LogRecord { message, ..record })
            }
            Some(_) => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use freshet_plan::proto::Severity;

    use super::*;

    #[test]
    fn a_flood_is_cut_with_a_word_and_hides_no_other_level() {
        let (mut limit, start) = (Limit::default(), Instant::now());
        let record = |severity: Severity| LogRecord { at_us: 0, severity: severity.into(), message: "text".into() };
        let passed: Vec<_> = (0..1000).filter_map(|_| limit.admit(record(Severity::Warn), start)).collect();
        assert_eq!(passed.len(), 101);
        assert!(passed[99].message == "text" && passed[100].message.starts_with("more than 100 lines"));
        assert_eq!(limit.admit(record(Severity::Error), start), Some(record(Severity::Error)));
        assert_eq!(limit.admit(record(Severity::Warn), start + PERIOD), Some(record(Severity::Warn)));
    }
}
