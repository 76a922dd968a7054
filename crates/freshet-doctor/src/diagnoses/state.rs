//! State that nothing limits, and that does keep growing.
//!
//! The plan says which operators could grow. One whose keys come from a fixed set grows ever more slowly, and is passed
//! over: growth counts only if the later half of the time watched has added about as much as the earlier.

use std::borrow::Cow;

use freshet_api::{Finding, FindingKind, Severity};
use freshet_metrics::OperatorPoint;
use freshet_plan::{Growth, JobGraph, Operator, Source, size_text};

use crate::chart::{Chart, idleness};
use crate::words::{count, span};

const WATCHED_MS: i64 = 30 * 60_000;
const LEAST_KEYS: u64 = 500;
const LEAST_BYTES: u64 = 32 << 10;
/// The part of the earlier half's growth that the later must have. Over minutes, the rate of input varies more.
const STEADY: f64 = 0.95;
const STEADY_FOR_LONG: (i64, f64) = (5 * 60_000, 0.75);
const HOUR_MS: f64 = 3_600_000.0;

type Level = fn(&OperatorPoint) -> u64;

pub fn find(chart: &Chart) -> Vec<Finding> {
    let growths = as_streams(chart).unlimited_state();
    if growths.is_empty() {
        return Vec::new();
    }
    let points = chart.patient.metrics.points((chart.run.started_ms + 1000).max(chart.patient.now_ms - WATCHED_MS));
    let judge = |growth: &Growth| {
        let id = chart.run.ids[growth.node];
        let course: Vec<_> = points.iter().filter_map(|point| Some((point.at_ms, point.operator(id)?))).collect();
        let (first, last) = (*course.first()?, *course.last()?);
        let middle = *course.iter().find(|(at_ms, _)| *at_ms >= first.0.midpoint(last.0))?;
        growing(chart, growth, [first, middle, last])
    };
    growths.iter().filter_map(judge).collect()
}

/// The graph, in which a table that is paced to last for hours counts as one without an end.
fn as_streams<'a>(chart: &Chart<'a>) -> Cow<'a, JobGraph> {
    let mut graph = Cow::Borrowed(chart.graph);
    for (node, source) in chart.graph.sources().filter(|(_, source)| source.bounded) {
        let (rate, read) =
            (chart.per_second(node, |part| part.rows_out), chart.patient.metrics.totals(node).node.rows_out);
        let lasts = |rows: u64| rows.saturating_sub(read) as f64 / rate * 1000.0 > HOUR_MS;
        if rate > 0.0
            && chart.tasks(node).all(|(task, _)| idleness(task) >= 0.5)
            && (chart.patient.rows_of)(&source.table).is_some_and(lasts)
            && let Operator::Source(Source { bounded, .. }) = &mut graph.to_mut().nodes[node].operator
        {
            *bounded = false;
        }
    }
    graph
}

/// Whether one key can hold any amount. A frame or a top that is still filling up cannot.
fn can_swell(operator: &Operator) -> bool {
    match operator {
        Operator::Aggregate(aggregate) => !aggregate.calls.iter().all(|call| call.combine(false)),
        Operator::Over(over) => over.time.is_none(),
        _ => matches!(operator, Operator::Join(_) | Operator::MatchRecognize(_)),
    }
}

fn growing(chart: &Chart, growth: &Growth, course: [(i64, &OperatorPoint); 3]) -> Option<Finding> {
    let (node, [first, middle, last]) = (&chart.graph.nodes[growth.node], course);
    let watched = last.0 - first.0;
    let steady = if watched >= STEADY_FOR_LONG.0 { STEADY_FOR_LONG.1 } else { STEADY };
    let gain = |level: Level| level(last.1).saturating_sub(level(first.1));
    let is_steady = |level: Level, least: u64| {
        let [early, late] = [(first, middle), (middle, last)].map(|(from, to)| {
            let gained = level(to.1).saturating_sub(level(from.1)) as f64;
            (gained / (to.0 - from.0).max(1) as f64, gained / to.1.rows_in.saturating_sub(from.1.rows_in).max(1) as f64)
        });
        gain(level) >= least && early.0 > 0.0 && (late.0 >= steady * early.0 || late.1 >= steady * early.1)
    };
    let (keys, bytes, stored): (Level, Level, Level) =
        (|point| point.state_keys, |point| point.state_bytes, |point| point.stored_bytes);
    let has_spilled = chart.run.sum(growth.node, &chart.run.latest).evictions > 0;
    let level = if has_spilled { stored } else { bytes };
    // Nothing ever leaves a join of inserts. Other operators take memory in steps, which only their keys smooth out.
    let only_adds = matches!(node.operator, Operator::Join(_))
        && node.inputs.iter().all(|input| input.ttl.is_none() && !chart.graph.nodes[input.node].updating);
    let keys_swell = can_swell(&node.operator)
        && gain(keys) == 0
        && bytes(first.1) < bytes(middle.1)
        && bytes(middle.1) + LEAST_BYTES <= bytes(last.1);
    let grows = match has_spilled {
        _ if only_adds => gain(level) >= LEAST_BYTES,
        true => is_steady(stored, LEAST_BYTES),
        false => is_steady(keys, LEAST_KEYS) || keys_swell,
    };
    if !grows || chart.run.sum(growth.node, &chart.recent).rows_in == 0 {
        return None;
    }

    let keeps = if keys_swell && !only_adds { "more and more for each key" } else { &growth.keeps };
    let summary = format!("The state of {} grows without bound: it keeps {keeps}.", chart.name(growth.node));
    let severity = if growth.is_copy { Severity::Info } else { Severity::Warning };
    let mut found = chart.finding(growth.node, FindingKind::UnboundedState, severity, summary);
    let (from, to, period) = (size_text(level(first.1)), size_text(level(last.1)), span(watched));
    if gain(level) > 0 {
        let daily = size_text((gain(level) as f64 / watched.max(1) as f64 * 24.0 * HOUR_MS) as u64);
        found.evidence.push(format!("In {period} it grew from {from} to {to}. At that pace it gains {daily} a day."));
    }
    if !has_spilled && gain(keys) > 0 {
        let (from, to) = (count(keys(first.1) as f64), count(keys(last.1) as f64));
        found.evidence.push(format!("In {period} its keys went from {from} to {to}."));
    }
    found.evidence.push(format!("Table \"{}\" keeps feeding it, and no window or TTL clears it.", growth.table));
    let job = chart.job();
    // An aggregate's marks of DISTINCT values cannot be tuned, and must be planned anew.
    let has_marks = chart.graph.nodes.iter().any(|node| matches!(node.operator, Operator::MarkDistinct(_)));
    if node.operator.can_expire() && !(has_marks && matches!(node.operator, Operator::Aggregate(_))) {
        let id = node.fingerprint;
        found
            .advice
            .push(format!("If old state may be forgotten, give it a TTL: `freshet tune {job} \"{id}.ttl=1 d\"`."));
    }
    found.advice.push(format!("In the SQL, {}. Then `freshet upgrade {job} FILE`.", growth.remedy));
    Some(found)
}
