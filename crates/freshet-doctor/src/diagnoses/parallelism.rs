//! A job that needs more tasks, or holds slots that it does not use.
//!
//! More tasks help only if the bottleneck is the job's own work, and is spread over the tasks that it has. Too many are
//! reported only of a job that asked for its number, and a few spare ones only after a long time or if others want them.

use freshet_api::{Finding, FindingKind, Severity};
use freshet_metrics::Shares;
use freshet_plan::MAX_PARALLELISM;
use freshet_plan::proto::TaskMeasures;

use super::bottleneck::Slowest;
use super::finding;
use crate::chart::{Chart, load};
use crate::words::{count, percent, some};

/// The load that a slot should have at most, to leave room for peaks.
const COMFORTABLE: f64 = 0.4;
/// How many spare slots are worth a word: at once, and after a long time.
const MANY_SPARE: usize = 7;
const SOME_SPARE: usize = 3;
const LONG_MS: i64 = 15 * 60_000;

pub fn find(chart: &Chart, slowest: Option<&Slowest>) -> Option<Finding> {
    match slowest {
        Some(slowest) => too_little(chart, slowest),
        None => too_much(chart),
    }
}

fn too_little(chart: &Chart, slowest: &Slowest) -> Option<Finding> {
    let (node, job, slots) = (slowest.node, chart.job(), chart.run.slots.len() as u32);
    let chain = &chart.graph.chains[chart.run.tasks[slowest.task.task as usize].chain];
    let (tasks, least) = (chain.tasks(slots), chart.tasks(node).map(|(task, _)| load(task)).fold(1.0, f64::min));
    let is_shared = chart.tasks(node).count() == tasks as usize && least >= 0.6;
    if slowest.is_outside || !slowest.falls_behind || chain.single || !is_shared || tasks == MAX_PARALLELISM {
        return None;
    }
    let (name, wanted) = (chart.name(node), (2 * tasks).min(MAX_PARALLELISM));
    let summary = format!("The job needs more parallelism: it cannot keep up with {}.", some(tasks.into(), "task"));
    let mut found = chart.finding(node, FindingKind::TooLittleParallelism, Severity::Warning, summary);
    found.evidence.push(format!(
        "In {} every task of {name} was busy at least {} of the time.",
        chart.window(),
        percent(least)
    ));
    found.evidence.extend(slowest.evidence.iter().cloned());
    if tasks < slots {
        let id = chart.graph.nodes[chain.nodes[0]].fingerprint;
        found.advice.push(format!("Let it use all the job's slots: `freshet tune {job} {id}.parallelism={slots}`."));
        return Some(found);
    }
    found.advice.push(format!("Give it more: `freshet rescale {job} --parallelism {wanted}`."));
    let free = chart.patient.cluster.free_slots;
    if free < wanted - tasks {
        found.advice.push(format!("Start another worker first: the cluster has {} free.", some(free.into(), "slot")));
    }
    if slowest.task.reader.as_ref().is_some_and(|reader| reader.splits.len() == 1) {
        found.advice.push("Add partitions to its table too, since each is read by one task.".to_owned());
    }
    Some(found)
}

fn too_much(chart: &Chart) -> Option<Finding> {
    let (slots, latest) = (chart.run.slots.len(), &chart.run.latest);
    let rate: f64 = chart.graph.sources().map(|(node, _)| chart.per_second(node, |part| part.rows_out)).sum();
    if chart.patient.status.elastic || chart.graph.settings.batch || rate == 0.0 {
        return None;
    }
    // Time off a core counts too, since tasks that wait for a server do so side by side.
    let work = |tasks: &[TaskMeasures]| tasks.iter().filter(|task| !task.ended).map(load).sum::<f64>();
    let work = work(&chart.recent).max(work(latest));
    let mut is_used = vec![false; slots];
    for task in latest.iter().filter(|task| !task.ended || task.nodes.iter().any(|part| part.rows_out > 0)) {
        is_used[chart.slot(task)] = true;
    }
    let unused = is_used.iter().filter(|is_used| !**is_used).count();
    let enough = ((work / COMFORTABLE).ceil() as usize).clamp(1, (slots - unused).max(1));
    let is_endless = chart.graph.sources().any(|(_, source)| !source.bounded);
    let is_missed = chart.patient.cluster.is_crowded || chart.age_ms() >= LONG_MS;
    let is_light = 4 * enough <= slots && slots - enough >= if is_missed { SOME_SPARE } else { MANY_SPARE };
    let is_blocked = chart.recent.iter().any(|task| task.share(task.blocked_us) > COMFORTABLE);
    if !(is_light && !is_blocked || is_endless && unused >= SOME_SPARE) {
        return None;
    }
    let summary = format!("The job has more parallelism than it uses: {slots} slots, where {enough} would do.");
    let mut found = finding(FindingKind::TooMuchParallelism, Severity::Info, summary);
    let (rate, work) = (count(rate), percent(work));
    found.evidence.push(format!("At {rate} rows a second, all its tasks together have {work} of one task's work."));
    if unused > 0 {
        found
            .evidence
            .push(format!("{} can get no rows: its tables have too few partitions.", some(unused as u64, "slot")));
    }
    found
        .advice
        .push(format!("Unless it has peaks to meet: `freshet rescale {} --parallelism {enough}`.", chart.job()));
    Some(found)
}
