//! A job that fails again and again, and the error behind that.
//!
//! One lost worker can fail several starts in a second or two, so failures that close together count as one trouble.

use freshet_api::{Finding, FindingKind, Severity};
use freshet_metrics::Failure;

use super::finding;
use crate::Patient;
use crate::words::{some, span};

const LOOP: usize = 3;
const MEMORY_MS: i64 = 15 * 60_000;
/// Failures without a checkpoint between them are a loop once they have gone on this long.
const PERSISTENCE_MS: i64 = 3000;
/// A loop is over when the job has lasted this long, and twice as long as its runs did.
const CALM_MS: i64 = 15_000;

pub fn find(patient: Patient<'_>) -> Option<Finding> {
    let (crashes, now) = (&patient.metrics.crashes, patient.now_ms);
    let recent: Vec<&Failure> = crashes.recent.iter().filter(|crash| now - crash.at_ms <= MEMORY_MS).collect();
    let gaps: Vec<_> = recent.windows(2).map(|pair| pair[1].at_ms - pair[0].at_ms).collect();
    let (last, usual_gap) = (recent.last()?, *gaps.iter().rev().take(LOOP - 1).min()?);
    let streak = crashes.first.as_ref().filter(|first| last.at_ms - first.at_ms >= PERSISTENCE_MS);
    let streak = streak.filter(|_| crashes.streak >= LOOP as u64);
    // The failures that a completed checkpoint parts from the one before, and that follow each other without a long calm.
    let checkpoints = &patient.metrics.checkpoints.recent;
    let has_recovered = |pair: &&[&Failure]| {
        pair[1].at_ms - pair[0].at_ms >= CALM_MS
            || checkpoints.iter().any(|done| (pair[0].at_ms..pair[1].at_ms).contains(&done.at_ms))
    };
    let relapses: Vec<_> = recent.windows(2).filter(has_recovered).map(|pair| pair[1].at_ms - pair[0].at_ms).collect();
    let pace = if streak.is_some() { usual_gap } else { *relapses.iter().rev().take(LOOP - 1).min()? };
    if streak.is_none() && relapses.len() + 1 < LOOP || now - last.at_ms > CALM_MS.max(2 * pace) {
        return None;
    }

    let (first, times) = streak.map_or((recent[0], recent.len() as u64), |first| (first, crashes.streak));
    let since: Vec<_> = recent.iter().filter(|crash| crash.at_ms >= first.at_ms).collect();
    let repeats = |error: &str| since.iter().filter(|crash| crash.error == error).count();
    // Of errors that are as frequent, this takes the earliest.
    let root = since.iter().rev().map(|crash| crash.error.as_str()).max_by_key(|error| repeats(error))?;
    let mut found = finding(FindingKind::RestartLoop, Severity::Critical, format!("The job keeps restarting: {root}"));
    let progress = if streak.is_some() { "without completing a checkpoint" } else { "with checkpoints in between" };
    found.evidence.push(format!(
        "It has failed {} in {}, {progress}; the last was {} ago.",
        some(times, "time"),
        span(now - first.at_ms),
        span(now - last.at_ms),
    ));
    for (which, crash) in [("first", first), ("latest", *last)].into_iter().filter(|(_, crash)| crash.error != root) {
        found.evidence.push(format!("The {which} error was: {}", crash.error));
    }
    let job = &patient.status.name;
    found.advice = vec![
        "Bring back what the error names. The job then recovers by itself, from its last checkpoint.".to_owned(),
        format!("If an address or a password in the SQL is wrong: `freshet upgrade {job} FILE`."),
        format!("`freshet logs {job}` shows what led to each failure."),
    ];
    Some(found)
}
