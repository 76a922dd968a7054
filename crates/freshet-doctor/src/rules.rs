//! Users' own rules: whether one is sound, and for which jobs it holds.

use std::collections::{HashMap, VecDeque};

use freshet_api::{Comparison, LogLine, Rule, RuleCondition};
use freshet_data::{Error, Result};
use regex::{Regex, RegexBuilder};

use crate::measure::measure;
use crate::words::{count, some, span};
use crate::{Patient, Raised};

const LONGEST_PATTERN: usize = 1000;
const MOST_LINES: u32 = 10_000;
const LONGEST_MS: u64 = 7 * 86_400_000;
/// The characters of a log line that an alert quotes.
const QUOTED: usize = 300;

/// Whether `job` fits a pattern in which `*` stands for any text.
pub fn matches_job(pattern: &str, job: &str) -> bool {
    let Some(((first, _), (_, last))) = pattern.split_once('*').zip(pattern.rsplit_once('*')) else {
        return pattern == job;
    };
    let inner = job.strip_circumfix(first, last);
    let mut parts = pattern[first.len()..pattern.len() - last.len()].split('*');
    inner.and_then(|inner| parts.try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

pub fn check_rule(rule: &Rule) -> Result<()> {
    let (RuleCondition::Metric { for_ms: period, .. } | RuleCondition::Log { within_ms: period, .. }) = rule.when;
    let problem = match &rule.when {
        _ if period > LONGEST_MS => "its period may be 7 days at most".to_owned(),
        RuleCondition::Metric { threshold, .. } if !threshold.is_finite() => {
            "its threshold must be a number".to_owned()
        }
        RuleCondition::Metric { .. } => return Ok(()),
        RuleCondition::Log { count: 1..=MOST_LINES, pattern, .. } if period >= 1000 => {
            return compile(pattern).map(drop);
        }
        RuleCondition::Log { count: 1..=MOST_LINES, .. } => "its period must be a second or more".to_owned(),
        RuleCondition::Log { .. } => format!("its count must be from 1 to {MOST_LINES}"),
    };
    Err(Error::invalid(format!("the rule cannot be kept: {problem}")))
}

fn compile(pattern: &str) -> Result<Regex> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(Error::invalid(format!("the rule's pattern is longer than {LONGEST_PATTERN} bytes")));
    }
    RegexBuilder::new(pattern).size_limit(1 << 20).build().map_err(|error| {
        Error::invalid(format!("the rule's pattern cannot be used: {error}")).with_hint(
            "it is a regular expression, so put a backslash before any of \\.+*?()|[]{}^$ that is plain text",
        )
    })
}

/// Such as `lag > 1000 for 5 min`.
pub fn describe_rule(rule: &Rule) -> String {
    match &rule.when {
        RuleCondition::Metric { metric, comparison, threshold, for_ms } => {
            let lasting = if *for_ms > 0 { format!(" for {}", span(*for_ms as i64)) } else { String::new() };
            format!("{metric} {comparison} {threshold}{lasting}")
        }
        RuleCondition::Log { level, pattern, count, within_ms } => {
            let matching = if pattern.is_empty() { String::new() } else { format!(" matching /{pattern}/") };
            format!(
                "{} of {level} or graver{matching} in {}",
                some((*count).into(), "log line"),
                span(*within_ms as i64)
            )
        }
    }
}

/// A rule, and what it remembers of each job.
pub struct RuleWatch {
    name: String,
    rule: Rule,
    pattern: Option<Regex>,
    jobs: HashMap<String, Memory>,
}

#[derive(Default)]
struct Memory {
    /// Since when the metric has been past the threshold.
    since_ms: Option<i64>,
    /// The id of the last log line that was looked at.
    cursor: u64,
    /// When the latest lines that count were logged, and the last one's text.
    lines: VecDeque<i64>,
    quote: String,
}

impl RuleWatch {
    pub fn new(name: &str, rule: &Rule) -> Self {
        let pattern = if let RuleCondition::Log { pattern, .. } = &rule.when { compile(pattern).ok() } else { None };
        Self { name: name.to_owned(), rule: rule.clone(), pattern, jobs: HashMap::new() }
    }

    pub fn rule(&self) -> &Rule {
        &self.rule
    }

    pub fn retain_jobs(&mut self, exists: impl Fn(&str) -> bool) {
        self.jobs.retain(|job, _| exists(job));
    }

    /// `logs_after` gives the job's lines after an id. An alert that `is_firing` need not wait out its period again.
    pub fn look(
        &mut self,
        patient: Patient<'_>,
        is_firing: bool,
        logs_after: impl FnOnce(u64) -> Vec<LogLine>,
    ) -> Option<Raised> {
        let (job, now) = (&patient.status.name, patient.now_ms);
        if !matches_job(&self.rule.jobs, job) {
            return None;
        }
        let memory = self.jobs.entry(job.clone()).or_default();
        let (value, detail) = match self.rule.when {
            RuleCondition::Metric { metric, comparison, threshold, for_ms } => {
                let value = measure(patient, metric).filter(|&value| holds(comparison, value, threshold));
                memory.since_ms = value.map(|_| memory.since_ms.unwrap_or(now));
                let has_lasted = is_firing || now - memory.since_ms? >= for_ms as i64;
                let value = value.filter(|_| has_lasted)?;
                (value, format!("it is {}", if value.abs() < 10.0 { format!("{:.2}", value) } else { count(value) }))
            }
            RuleCondition::Log { level, count, within_ms, .. } => {
                let pattern = self.pattern.as_ref()?;
                for line in logs_after(memory.cursor) {
                    memory.cursor = line.id;
                    if line.level >= level && pattern.is_match(&line.message) {
                        memory.lines.push_back(line.at.as_millisecond().min(now));
                        memory.quote = line.message.chars().take(QUOTED).collect();
                    }
                }
                memory.lines.drain(..memory.lines.len().saturating_sub(MOST_LINES as usize));
                memory.lines.retain(|at_ms| now - at_ms < within_ms as i64);
                let lines = Some(memory.lines.len()).filter(|&lines| lines >= count as usize)?;
                (lines as f64, format!("the last was: {}", memory.quote))
            }
        };
        let text = format!("Rule \"{}\" ({}): {detail}", self.name, describe_rule(&self.rule));
        Some(Raised::of_rule(job, &self.name, self.rule.severity, text, value))
    }
}

fn holds(comparison: Comparison, value: f64, threshold: f64) -> bool {
    match comparison {
        Comparison::Above => value > threshold,
        Comparison::AtLeast => value >= threshold,
        Comparison::Below => value < threshold,
        Comparison::AtMost => value <= threshold,
        Comparison::Equal => value == threshold,
    }
}

#[cfg(test)]
mod tests {
    use freshet_api::{JobStatus, LogLevel, RuleMetric};
    use jiff::Timestamp;

    use super::*;

    fn watch(when: RuleCondition) -> RuleWatch {
        RuleWatch::new("r", &Rule { jobs: "*".into(), when, severity: Default::default(), webhooks: Vec::new() })
    }

    fn look(watch: &mut RuleWatch, seconds: i64, restarts: u32, log: &[LogLine]) -> bool {
        let patient = Patient {
            status: &JobStatus { restarts, ..JobStatus::default() },
            metrics: &Default::default(),
            now_ms: seconds * 1000,
            waiting_ms: 0,
            cluster: &Default::default(),
            label: &|_| String::new(),
            rows_of: &|_| None,
        };
        let logged =
            |after| log.iter().filter(|line| line.id > after && line.at.as_second() <= seconds).cloned().collect();
        watch.look(patient, false, logged).is_some()
    }

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, job) in [("*", "a"), ("a", "a"), ("a*", "a"), ("*-eu", "x-eu"), ("a*b*c", "abbcc"), ("**", "")] {
            assert!(matches_job(pattern, job), "{pattern} {job}");
        }
        for (pattern, job) in [("a", "ab"), ("a*a", "a"), ("a*b*c", "acb"), ("a*b*bc", "abc"), ("a.", "ab")] {
            assert!(!matches_job(pattern, job), "{pattern} {job}");
        }
    }

    #[test]
    fn a_metric_must_stay_past_its_threshold() {
        let (metric, comparison) = (RuleMetric::Restarts, Comparison::Above);
        let mut watch = watch(RuleCondition::Metric { metric, comparison, threshold: 1.0, for_ms: 2000 });
        let held: Vec<_> =
            (0..).zip([2, 2, 1, 2, 2, 2, 1]).map(|(at, value)| look(&mut watch, at, value, &[])).collect();
        assert_eq!(held, [false, false, false, false, false, true, false]);
    }

    #[test]
    fn log_lines_count_once_by_level_and_pattern_within_the_period() {
        let (level, pattern) = (LogLevel::Warn, "^time.*out".to_owned());
        let mut watch = watch(RuleCondition::Log { level, pattern, count: 2, within_ms: 5000 });
        let lines =
            [(level, "timed out"), (LogLevel::Info, "timeout"), (level, "refused"), (LogLevel::Error, "timeout")];
        let line = |(id, (level, message)): (u64, (LogLevel, &str))| {
            let at = Timestamp::from_second(id as i64).unwrap();
            LogLine { id, at, level, worker: None, message: message.into() }
        };
        let log: Vec<_> = (1..).zip(lines).map(line).collect();
        assert_eq!(Vec::from_iter((0..10).filter(|&at| look(&mut watch, at, 0, &log))), [4, 5]);
    }
}
