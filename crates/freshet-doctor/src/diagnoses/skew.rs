//! One task of a keyed operator that gets most of its rows, and the keys that bring them.
//!
//! Keys are sampled where they arrive, so a hot key that a local aggregate has already combined is not reported. A few
//! keys that fall unevenly on tasks are reported only if that is what slows the job.

use std::collections::{BTreeMap, BTreeSet};

use freshet_api::{Finding, FindingKind, HotKey, Severity};
use freshet_plan::proto::{KeySample, TaskMeasures};
use freshet_plan::{Exchange, Operator, Phase};

use super::bottleneck::Slowest;
use crate::chart::{Chart, load};
use crate::words::{count, percent};

/// With fewer rows in the window, chance decides where they go.
const LEAST_ROWS: u64 = 300;
/// How many times the mean of the other tasks' rows the busiest must get.
const LOPSIDED: f64 = 2.0;
const SHOWN_SHARE: f64 = 0.05;
const SHOWN_KEYS: usize = 5;

pub fn find(chart: &Chart, slowest: Option<&Slowest>) -> Vec<Finding> {
    chart.graph.chains.iter().filter_map(|chain| skew(chart, chain.nodes[0], slowest)).collect()
}

fn skew(chart: &Chart, node: usize, slowest: Option<&Slowest>) -> Option<Finding> {
    let planned = &chart.graph.nodes[node];
    let (input, keys) = planned.inputs.iter().find_map(|input| match &input.exchange {
        Exchange::Hash(keys) if !keys.is_empty() => Some((input.node, keys)),
        _ => None,
    })?;
    let (tasks, rows) = (chart.tasks(node).count(), chart.tasks(node).map(|(_, part)| part.rows_in).sum::<u64>());
    let (hottest, part) = chart.tasks(node).max_by_key(|(_, part)| part.rows_in)?;
    if tasks < 2
        || rows < LEAST_ROWS
        || (part.rows_in as f64) < LOPSIDED * (rows - part.rows_in) as f64 / (tasks - 1) as f64
    {
        return None;
    }
    let (hot_keys, distinct) = hot_keys(chart, node);
    let top = hot_keys.first().map_or(0.0, |key| key.share);
    // What reaches the second phase of an aggregate, or follows from one, is a few rows for each key, however hot.
    let is_combined = matches!(&planned.operator, Operator::Aggregate(own) if own.phase == Phase::Global)
        || chart.graph.nodes[input].updating && rows as f64 * 2.0 < rows_read(chart, node);
    let stands_out = !is_combined && (top >= 0.65 || top >= 0.15 && top * distinct >= 5.0);
    let slows_job = slowest.is_some_and(|slowest| slowest.task.task == hottest.task);
    if !stands_out && !slows_job {
        return None;
    }

    let (name, share) = (chart.name(node), percent(part.rows_in as f64 / rows as f64));
    let names: Vec<_> = keys.iter().map(|&key| chart.graph.nodes[input].schema[key].name.as_str()).collect();
    let key = if names.iter().any(|name| name.starts_with('$')) { "its key".to_owned() } else { names.join(", ") };
    let cause = if stands_out {
        format!("one value of {key} is in {} of them", percent(top))
    } else {
        format!("{key} has few values")
    };
    let summary =
        format!("The load on {name} is skewed: one of its {tasks} tasks gets {share} of the rows, since {cause}.");
    let severity = if slows_job || load(hottest) >= 0.5 || top >= 0.5 { Severity::Warning } else { Severity::Info };
    let mut found = chart.finding(node, FindingKind::Skew, severity, summary);
    let others = chart.tasks(node).filter(|(task, _)| task.task != hottest.task);
    let (most_rows, most_load) =
        others.fold((0, 0.0_f64), |most, (task, part)| (part.rows_in.max(most.0), load(task).max(most.1)));
    found.evidence = vec![
        format!(
            "In {} task {} got {} rows, and no other more than {}.",
            chart.window(),
            chart.slot(hottest),
            count(part.rows_in as f64),
            count(most_rows as f64)
        ),
        format!("It was busy {} of the time, and no other more than {}.", percent(load(hottest)), percent(most_load)),
    ];
    found
        .advice
        .push("If a hot key is NULL or a placeholder, filter those rows out first, or handle them apart.".into());
    found.advice.push(
        match &planned.operator {
            Operator::Aggregate(_) | Operator::FiringAggregate(_) | Operator::TopN(_) => {
                "Work in two steps: first by the key and `MOD(other_column, 64)`, and then by the key alone."
            }
            Operator::Join(_) | Operator::IntervalJoin(_) | Operator::TemporalJoin(_) => {
                "Join on more columns, or look the smaller table up with `FOR SYSTEM_TIME AS OF` a processing time."
            }
            _ => "Add a column with many values to the key, if the query allows it.",
        }
        .to_owned(),
    );
    found.advice.push("More parallelism will not help, since one key's rows all go to one task.".to_owned());
    Some(Finding { hot_keys, ..found })
}

/// By the sources of `node`, in the window.
fn rows_read(chart: &Chart, node: usize) -> f64 {
    chart.sources_of(node).iter().map(|(source, _)| chart.run.sum(*source, &chart.recent).rows_out as f64).sum()
}

fn samples(task: &TaskMeasures) -> impl Iterator<Item = &KeySample> {
    task.clues.iter().flat_map(|clues| &clues.keys)
}

/// The frequent keys of the window, and at least how many keys there were.
fn hot_keys(chart: &Chart, node: usize) -> (Vec<HotKey>, f64) {
    let (mut rows, mut by_key, mut distinct) = (0.0, BTreeMap::<&str, f64>::new(), 0.0);
    let later = chart.run.samples.iter().filter(|sample| Some(sample.at_ms) > chart.since_ms);
    for (task, _) in chart.tasks(node) {
        let (id, mut most) = (task.task as usize, 0);
        let mut seen: BTreeSet<_> = samples(&chart.before[id]).map(|sample| (sample.input, sample.period)).collect();
        let in_window = later.clone().map(|sample| &sample.tasks[id]).chain([task]).flat_map(samples);
        for sample in in_window.filter(|sample| seen.insert((sample.input, sample.period))) {
            (rows, most) = (rows + sample.rows as f64, most.max(sample.distinct));
            for key in &sample.frequent {
                let share = f64::from(key.count) / f64::from(sample.sampled.max(1));
                *by_key.entry(&key.text).or_default() += share * sample.rows as f64;
            }
        }
        distinct += f64::from(most);
    }
    let keys = by_key.into_iter().map(|(key, own)| HotKey { key: Some(key.to_owned()), share: own / rows });
    let mut keys: Vec<_> = keys.filter(|key| key.share >= SHOWN_SHARE).collect();
    keys.sort_by(|left, right| right.share.total_cmp(&left.share));
    keys.truncate(SHOWN_KEYS);
    (keys, distinct)
}
