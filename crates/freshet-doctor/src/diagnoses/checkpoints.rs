//! Checkpoints that fail, hang or are slow. One that fails or is slow between good ones is passed over.

use std::time::Duration;

use freshet_api::{Finding, FindingKind, Severity};
use freshet_metrics::{Completed, Pending, Phase, Shares};
use freshet_plan::size_text;

use super::finding;
use crate::chart::{Chart, MINUTE, load};
use crate::words::{percent, some, span};

/// A checkpoint is slow if it outlasts its interval, within these bounds.
const SLOW_MS: (i64, i64) = (2000, 60_000);
/// One under way is not called slow sooner, since it may be the only such one.
const OVERDUE_MS: i64 = 8000;
/// One that takes this many times too long is taken to hang.
const HANGING: i64 = 4;
const FAILING_MS: i64 = 2000;
const COST: &str = "Until one completes, sinks commit nothing, and a restart goes back further and further.";
const CHECK_STORAGE: &str = "Check that the coordinator and every worker can reach the storage, and write to it.";

pub fn find(chart: &Chart) -> Option<Finding> {
    failing(chart).or_else(|| slow(chart))
}

fn failing(chart: &Chart) -> Option<Finding> {
    let (failures, now) = (&chart.patient.metrics.checkpoints.failures, chart.patient.now_ms);
    let (first, last) = (failures.first.as_ref()?, failures.recent.back()?);
    if failures.streak < 2 || now - first.at_ms < FAILING_MS {
        return None;
    }
    let summary = format!("Checkpoints are failing: {}", last.error);
    let mut found = finding(FindingKind::FailingCheckpoints, Severity::Critical, summary);
    let failed =
        format!("{} in a row have failed in {}.", some(failures.streak, "checkpoint"), span(now - first.at_ms));
    found.evidence = vec![failed, COST.to_owned()];
    found.advice =
        vec![CHECK_STORAGE.to_owned(), "Check that the storage and the workers' disks have room.".to_owned()];
    Some(found)
}

fn slow(chart: &Chart) -> Option<Finding> {
    let (checkpoints, now) = (&chart.patient.metrics.checkpoints, chart.patient.now_ms);
    let interval = i64::try_from(chart.graph.settings.checkpoint_interval.as_millis()).unwrap_or(i64::MAX);
    let limit = interval.clamp(SLOW_MS.0, SLOW_MS.1);
    let pending = checkpoints.pending.as_ref().map(|pending| (pending, now - pending.began_ms));
    let pending = pending.filter(|(_, taken)| *taken > limit && !chart.graph.settings.batch);
    let done: Vec<_> = checkpoints.recent.iter().rev().take_while(|done| done.at_ms >= chart.run.started_ms).collect();
    // A duration leaves out the sinks' commit, which shows in how late the next checkpoint begins.
    let took = |at: usize| {
        let began = |done: &Completed| done.at_ms - done.duration_ms as i64;
        let period = done.get(at + 1).map(|before| began(done[at]) - began(before));
        let period = period.filter(|period| *period > interval.saturating_add(limit));
        period.unwrap_or(0).max(done[at].duration_ms as i64)
    };
    let slow: Vec<_> = (0..done.len()).map(took).take_while(|took| *took > limit).take(5).collect();
    let longest = slow.iter().copied().chain(pending.map(|(_, taken)| taken)).max()?;
    if slow.len() + usize::from(pending.is_some()) < 2 && longest < OVERDUE_MS {
        return None;
    }

    let mut found = match pending.filter(|(_, taken)| *taken >= HANGING * limit.max(OVERDUE_MS)) {
        Some((pending, taken)) => {
            let summary = format!("Checkpoint {} has not completed in {}.", pending.id, span(taken));
            finding(FindingKind::FailingCheckpoints, Severity::Critical, summary)
        }
        None => {
            let (longest, interval) = (span(longest), span(interval));
            let summary = format!("Checkpoints are slow: they take up to {longest}, and are due every {interval}.");
            finding(FindingKind::SlowCheckpoints, Severity::Warning, summary)
        }
    };
    if let Some(last) = done.first().filter(|_| !slow.is_empty()) {
        let durations: Vec<_> = slow.iter().rev().map(|took| span(*took)).collect();
        let held = size_text(last.size_bytes);
        found.evidence.push(format!("The latest took {}. The last one holds {held}.", durations.join(", ")));
    }
    found.evidence.extend(pending.map(|(pending, taken)| {
        format!("Checkpoint {} began {} ago, and {}.", pending.id, span(taken), awaited(chart, pending))
    }));
    found.evidence.push(COST.to_owned());
    let counted = chart.run.over(MINUTE.min(Duration::from_millis(2 * longest.unsigned_abs())));
    let nodes = 0..chart.graph.nodes.len();
    let nodes = nodes.flat_map(|node| chart.run.of_node(node, &counted).map(move |part| (node, part)));
    let busiest = nodes.filter(|(_, (task, _))| load(task) >= 0.5).max_by_key(|(_, (_, part))| part.busy_us);
    if let Some((node, (task, part))) = busiest {
        let (name, share) = (chart.name(node), percent(task.share(part.busy_us)));
        found
            .advice
            .push(format!("A checkpoint waits behind {name}, which is busy {share} of the time. Relieve that."));
    }
    found.advice.extend([
        "Check how quickly the storage and the sinks' servers answer.".to_owned(),
        format!(
            "If that is as it should be, take fewer: `SET 'execution.checkpointing.interval' = '{} s';`.",
            (3 * longest / 1000).max(interval / 500)
        ),
    ]);
    Some(found)
}

fn awaited(chart: &Chart, pending: &Pending) -> String {
    // The tasks after the first may only be waiting for that one.
    let Some(task) = pending.awaited.first().and_then(|&task| chart.run.tasks.get(task as usize)) else {
        let what = if pending.phase == Phase::Committing { "the sinks to commit it" } else { "the leader to store it" };
        return format!("waits for {what}");
    };
    let (head, worker) = (chart.graph.chains[task.chain].nodes[0], &chart.run.slots[task.index as usize]);
    let tasks = some(pending.awaited.len() as u64, "task");
    format!("waits for {tasks} to pass it on or to upload, the first at {} on {worker}", chart.name(head))
}
