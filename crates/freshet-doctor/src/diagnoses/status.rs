//! What a job's status alone tells: it has failed, it waits for slots, or its mirror fails.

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
    if let Some(team) = status.team.as_ref().filter(|_| why.contains(" quota of ")) {
        found.advice.push(format!(
            "Stop or shrink one of the team's jobs, or raise its quota: `freshet team set {team} --slots N`."
        ));
        return Some(found);
    }
    found
        .advice
        .push("Start another worker: `freshet worker --slots N`, with any labels that the job requires.".into());
    if free > 0 && free < status.parallelism {
        found.advice.push(format!("Or ask for less: `freshet rescale {} --parallelism {free}`.", status.name));
    }
    found.advice.push("`freshet workers` shows which jobs hold the slots.".to_owned());
    Some(found)
}

pub fn mirror(patient: Patient<'_>) -> Option<Finding> {
    let mirror = patient.status.mirror.as_ref()?;
    let behind_ms = patient.now_ms - mirror.completed_at.unwrap_or(patient.status.submitted_at).as_millisecond();
    let error = mirror.error.as_ref().filter(|_| behind_ms >= PATIENCE_MS)?;
    let mut found =
        finding(FindingKind::FailingMirror, Severity::Warning, format!("Checkpoints do not reach the mirror: {error}"));
    found.evidence.push(match mirror.checkpoint {
        Some(id) => format!("The mirror's last checkpoint is {id}, from {} ago.", span(behind_ms)),
        None => "This leader has seen no checkpoint whole in the mirror.".to_owned(),
    });
    found.advice = vec![
        "Mend the cause; copying then goes on by itself.".to_owned(),
        "If another site has restored the job, stop one of the two, since both write to its sinks.".to_owned(),
    ];
    Some(found)
}
