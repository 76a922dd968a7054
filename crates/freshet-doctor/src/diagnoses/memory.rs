//! State that does not fit a worker's memory, and keeps being moved to disk. A single move is passed over.

use freshet_api::{Finding, FindingKind, Severity};
use freshet_plan::size_text;

use crate::chart::{Chart, MINUTE};
use crate::words::{percent, some, span};

/// After a single move, this many keys looked for on disk in the window show that it still hurts.
const MANY_MISSES: u64 = 10_000;

pub fn find(chart: &Chart) -> Option<Finding> {
    if chart.run.latest.iter().flat_map(|task| &task.nodes).all(|part| part.evictions == 0) {
        return None;
    }
    let counted = chart.run.over(MINUTE);
    let sums = (0..chart.graph.nodes.len()).map(|node| (node, chart.run.sum(node, &counted)));
    let (node, sum) = sums.max_by_key(|(_, sum)| (sum.evicted_bytes, sum.state_misses))?;
    let (task, part) = chart.run.of_node(node, &counted).max_by_key(|(_, part)| (part.evictions, part.state_misses))?;
    let recent = chart.run.sum(node, &chart.recent);
    if task.ended || part.evictions < 2 && (part.evictions == 0 || recent.state_misses < MANY_MISSES) {
        return None;
    }

    let (name, address) = (chart.name(node), &chart.run.slots[chart.slot(task)]);
    let summary = format!("The worker at {address} is short of memory: the state of {name} keeps being moved to disk.");
    let mut found = chart.finding(node, FindingKind::MemoryPressure, Severity::Warning, summary);
    let (period, moved) = (span(chart.age_ms().min(60_000)), size_text(sum.evicted_bytes));
    found
        .evidence
        .push(format!("In the last {period} it was moved out {}, {moved} in all.", some(sum.evictions, "time")));
    if recent.state_misses > 0 {
        let share = percent(recent.state_misses as f64 / recent.state_lookups.max(recent.state_misses) as f64);
        found.evidence.push(format!("In {}, {share} of its keys had to be looked for on disk.", chart.window()));
    }
    let worker = chart.patient.cluster.workers.iter().find(|(other, _)| other == address);
    let budget = worker.map_or(0, |(_, worker)| worker.budget_bytes);
    if budget > 0 {
        let budget = size_text(budget);
        found.evidence.push(format!("The worker has {budget}, half of which is for the state of all its jobs."));
    }
    let stored: u64 = chart.run.stored_bytes.iter().sum();
    let wanted = (4 * budget.max(stored)).div_ceil(1 << 30).max(1);
    found.advice = vec![
        format!(
            "Start the worker with more, such as `freshet worker --memory {wanted}g`, or spread the job over more workers."
        ),
        "Keep less: select only the columns that are needed, or `SET 'table.exec.state.ttl' = '1 d';`.".to_owned(),
    ];
    Some(found)
}
