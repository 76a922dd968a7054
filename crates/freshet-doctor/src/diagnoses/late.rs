//! Rows that were dropped because their window had closed. Those that go to a table of late rows are not lost.

use freshet_api::{Finding, FindingKind, JobState, Severity};
use freshet_plan::proto::TaskMeasures;
use freshet_plan::{Operator, Source};

use crate::chart::{Chart, MINUTE, reader_clues, watermark_delay};
use crate::words::{interval, percent, some, span, time};

/// Of the rows read. Any stream has a few stragglers.
const LEAST_SHARE: f64 = 0.001;
/// How long after a job has finished its losses are still told.
const AFTERWARDS_MS: i64 = 15 * 60_000;
const DAY_MS: i64 = 86_400_000;

pub fn find(chart: &Chart) -> Vec<Finding> {
    let is_fresh = |ended: i64| chart.patient.now_ms - ended < AFTERWARDS_MS;
    let has_finished = chart.patient.status.state == JobState::Finished && chart.run.ended_ms.is_some_and(is_fresh);
    let has_any = chart.run.latest.iter().flat_map(|task| &task.nodes).any(|part| part.late_rows > 0);
    if !has_any || !(chart.is_running() || has_finished) {
        return Vec::new();
    }
    let counted = chart.run.over(MINUTE);
    let nodes =
        chart.graph.nodes.iter().enumerate().filter(|(_, node)| !matches!(node.operator, Operator::MarkLate(_)));
    nodes.filter_map(|(node, _)| dropped(chart, node, &counted)).collect()
}

fn dropped(chart: &Chart, node: usize, counted: &[TaskMeasures]) -> Option<Finding> {
    let late = Some(chart.run.sum(node, counted).late_rows).filter(|late| *late > 0)?;
    let sources = chart.sources_of(node);
    let read: u64 = sources.iter().map(|(source, _)| chart.run.sum(*source, counted).rows_out).sum();
    let share = Some(late as f64 / read.max(late) as f64).filter(|share| *share >= LEAST_SHARE)?;
    let summary = format!("{} is dropping late rows: {} of those read.", chart.name(node), percent(share));
    let mut found = chart.finding(node, FindingKind::LateRows, Severity::Warning, summary);
    let period =
        if chart.is_running() { format!("the last {}", span(chart.age_ms().min(60_000))) } else { "all".into() };
    found.evidence.push(format!("In {period}, {} came too late, of {}.", some(late, "row"), some(read, "row")));

    let timed = sources.iter().filter(|(_, source)| source.watermark.is_some());
    let worst = timed.map(|&(at, source)| (behind_ms(chart, at), at, source)).max_by_key(|(behind, ..)| *behind);
    if let Some((behind, at, source)) = worst {
        found.table = Some(source.table.name.clone());
        explain(chart, &mut found, at, source, behind);
    }
    found
        .advice
        .push("To keep such rows apart, name a table for them: `SET 'freshet.late-rows-table' = 'late';`.".into());
    Some(found)
}

fn explain(chart: &Chart, found: &mut Finding, node: usize, source: &Source, behind: Option<i64>) {
    let (table, readers) = (&source.table.name, chart.run.of_node(node, &chart.run.latest));
    let highest = readers.filter_map(|(task, _)| reader_clues(task)?.highest).max();
    let column = source.watermark.as_ref().map_or("", |own| &chart.graph.nodes[node].schema[own.time].name);
    if let Some(future) = highest.filter(|highest| *highest > chart.patient.now_ms + DAY_MS && behind > Some(DAY_MS)) {
        found
            .evidence
            .push(format!("A row from the future has moved the watermark of table \"{table}\" to {}.", time(future)));
        found.advice.push(format!(
            "A watermark never goes back. Cap \"{column}\" in a computed column, and submit the job again from a \
             checkpoint taken before that row."
        ));
    } else if let Some(behind) = behind {
        found.evidence.push(format!("Rows of table \"{table}\" were up to {} behind its watermark.", span(behind)));
        let wider = match watermark_delay(source) {
            Some(delay) => {
                format!(
                    "`WATERMARK FOR {column} AS {column} - {}`",
                    interval(delay.saturating_add(behind).saturating_add(1))
                )
            }
            None => format!("a watermark that trails by {} more", span(behind)),
        };
        let then =
            if chart.is_running() { format!("`freshet upgrade {} FILE`", chart.job()) } else { "run it again".into() };
        found.advice.push(format!("To wait for them, give table \"{table}\" {wider}, and {then}."));
    } else if source.watermark.as_ref().is_some_and(|own| own.idle_timeout.is_some()) {
        found
            .advice
            .push("Time may have gone on while a partition was idle: raise `'scan.watermark.idle-timeout'`.".into());
    } else {
        found.advice.push(format!("Let the watermark of table \"{table}\" trail \"{column}\" by more."));
    }
}

/// The furthest that a source's rows were behind its watermark, as far back as the samples go.
fn behind_ms(chart: &Chart, node: usize) -> Option<i64> {
    let samples = &chart.run.samples;
    let is_whole = !chart.is_running() || chart.age_ms() <= MINUTE.as_millis() as i64;
    let of_task = |(task, _): (&TaskMeasures, _)| {
        let id = task.task as usize;
        let seen = samples.iter().map(|sample| &sample.tasks[id]).chain([task]).filter_map(reader_clues);
        let earlier = if is_whole { 0 } else { seen.clone().next()?.behind_rows };
        seen.filter(|clues| clues.behind_rows > earlier).map(|clues| clues.behind_ms).max()
    };
    chart
        .run
        .of_node(node, &chart.run.latest)
        .filter_map(of_task)
        .max()
        .map(|most| i64::try_from(most).unwrap_or(i64::MAX))
}
