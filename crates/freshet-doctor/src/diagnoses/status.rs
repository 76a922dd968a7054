//! A job that does not run: it has failed, or it waits for slots.

use freshet_api::{Finding, FindingKind, JobState, Severity};

use super::finding;
use crate::Patient;
use crate::words::{some, span};

/// Workers take a moment to find a new leader, and other jobs to yield slots.
const PATIENCE_MS: i64 = 5000;

pub fn failed(patient: Patient<'_>) -> Option<Finding> {
    let status = Some(patient.status).filter(|status| status.state == JobState::Failed)?;
    let (job, error) = (&status.name, status.error.as_deref().unwrap_or("no reason was stored"));
    let mut found = finding(FindingKind::Failed, Severity::Critical, format!("The job has failed: {error}"));
    found.evidence.push("A restart would meet the same error, so none is tried.".to_owned());
    found.evidence.extend(status.last_checkpoint.map(|id| format!("Its state is safe in checkpoint {id}.")));
    found.advice = vec![
        format!("Mend the cause, and go on from the last checkpoint: `freshet start {job}`."),
        format!("If the SQL must change: `freshet upgrade {job} FILE`."),
    ];
    Some(found)
}

pub fn waiting(patient: Patient<'_>) -> Option<Finding> {
    let (status, free) = (patient.status, patient.cluster.free_slots);
    let why = status.waiting.as_ref().filter(|_| patient.waiting_ms >= PATIENCE_MS)?;
    let (severity, summary) = match status.state {
        JobState::Running => (Severity::Warning, format!("The job runs at its old size, and is {why}.")),
        _ => (Severity::Critical, format!("The job is not running. It is {why}.")),
    };
    let mut found = finding(FindingKind::WaitingForSlots, severity, summary);
    found.evidence =
        vec![format!("It has waited for {}, with {} free.", span(patient.waiting_ms), some(free.into(), "slot"))];
    found
        .advice
        .push("Start another worker: `freshet worker --slots N`, with any labels that the job requires.".into());
    if free > 0 && free < status.parallelism {
        found.advice.push(format!("Or ask for less: `freshet rescale {} --parallelism {free}`.", status.name));
    }
    found.advice.push("`freshet workers` shows which jobs hold the slots.".to_owned());
    Some(found)
}
