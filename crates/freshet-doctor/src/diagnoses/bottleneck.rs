//! The operator that sets the job's pace.
//!
//! A busy task is not enough: batches grow with the load, so a task can be busy all the time and still keep up. A source
//! before it must also have more to give. Even then, a job that works through a backlog is meant to run flat out, and is
//! passed over unless one operator is very slow for each row.

use freshet_api::{Finding, FindingKind, Severity};
use freshet_metrics::Shares;
use freshet_plan::proto::TaskMeasures;
use freshet_plan::{Operator, Sink, Source};

use crate::chart::{Chart, MINUTE, idleness, load, reader_clues};
use crate::words::{count, percent, some, span};

pub const BUSY: f64 = 0.8;
/// A reader that gets this part of its rate limit keeps up.
const ENOUGH: f64 = 0.85;
/// Microseconds for each row that are far beyond the usual: of waiting for a server, and of a core.
const SLOW_WAIT_US: f64 = 50.0;
const SLOW_WORK_US: f64 = 20.0;
/// A backlog that will be gone this soon is no trouble.
const SOON_MS: f64 = 60_000.0;
/// A source that cannot tell its lag is taken to be catching up for this long.
const CATCH_UP_MS: i64 = 10 * 60_000;
/// A source is given this long to reach its server.
const CONNECTING_MS: i64 = 20_000;
const SERVERLESS: [&str; 5] = ["blackhole", "datagen", "filesystem", "print", "prometheus"];

pub struct Slowest<'a> {
    pub node: usize,
    pub task: &'a TaskMeasures,
    /// Whether the node waits for a server, and does not itself work.
    pub is_outside: bool,
    /// Whether a stream is left further and further behind.
    pub falls_behind: bool,
    /// That the job does not keep up.
    pub evidence: Vec<String>,
}

/// How a source fares that has more to give than is taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Backlog {
    /// It ends, or will soon be gone.
    Passing,
    Shrinking,
    Growing,
}

pub fn slowest<'a>(chart: &'a Chart) -> Option<Slowest<'a>> {
    let mut busy: Vec<_> = chart.recent.iter().filter(|task| !task.ended && load(task) >= BUSY).collect();
    busy.sort_by(|left, right| load(right).total_cmp(&load(left)));
    let mut chains = std::collections::BTreeSet::new();
    busy.retain(|task| chains.insert(chart.run.tasks[task.task as usize].chain));
    busy.into_iter().find_map(|task| judge(chart, task))
}

fn judge<'a>(chart: &Chart, task: &'a TaskMeasures) -> Option<Slowest<'a>> {
    let nodes = &chart.graph.chains[chart.run.tasks[task.task as usize].chain].nodes;
    let (place, part) = task.nodes.iter().enumerate().max_by_key(|(_, part)| part.busy_us)?;
    let (node, on_core) = (nodes[place], (task.cpu_us as f64 / task.busy_us().max(1) as f64).min(1.0));
    let operator = &chart.graph.nodes[node].operator;
    let connector = chart.table(node).and_then(|table| table.options.get("connector"));
    let has_server = connector.is_some_and(|name| !SERVERLESS.contains(&name.as_str()));
    let is_outside = has_server && on_core < 0.5;
    let so_far = &chart.run.latest[task.task as usize].nodes[place];
    // A lookup may first have to load its whole table.
    if matches!(operator, Operator::LookupJoin(_)) && so_far.rows_out == 0 && chart.age_ms() < MINUTE.as_millis() as i64
    {
        return None;
    }

    let rows = part.rows_in.max(part.rows_out);
    let row_us = part.busy_us as f64 / rows.max(1) as f64;
    let is_slow = task.share(part.busy_us) >= 0.6
        && !matches!(operator, Operator::Source(_))
        && if is_outside { row_us >= SLOW_WAIT_US } else { rows > 0 && row_us * on_core >= SLOW_WORK_US };
    let sources = chart.sources_of(node).into_iter();
    let backlogs: Vec<_> = sources.filter_map(|(at, source)| backlog(chart, at, source)).collect();
    let worst = backlogs.iter().map(|(backlog, _)| *backlog).max();
    let is_stuck = is_outside && rows == 0 && (so_far.rows_in > 0 || chart.age_ms() >= CONNECTING_MS);
    if !(is_stuck || worst.is_some_and(|worst| is_slow || worst > Backlog::Passing)) {
        return None;
    }
    let evidence = backlogs.into_iter().map(|(_, evidence)| evidence).collect();
    Some(Slowest { node, task, is_outside, falls_behind: worst == Some(Backlog::Growing), evidence })
}

fn backlog(chart: &Chart, node: usize, source: &Source) -> Option<(Backlog, String)> {
    let (rate, table) = (chart.per_second(node, |part| part.rows_out), &source.table.name);
    let lag = chart.lag(node, &chart.recent).filter(|&lag| lag as f64 > (2.0 * rate).max(100.0));
    let is_held_up = |task: &TaskMeasures| {
        let (now, then) = (reader_clues(task)?, reader_clues(&chart.before[task.task as usize])?);
        let has_its_rate =
            now.rate_limit.is_some_and(|limit| task.per_second(task.nodes[0].rows_out) >= ENOUGH * limit);
        Some(!has_its_rate && idleness(task) < 1.0 - BUSY && (lag.is_some() || now.dry_reads == then.dry_reads))
    };
    let (reader, _) = chart.tasks(node).find(|(task, _)| is_held_up(task) == Some(true))?;
    let limit = chart.tasks(node).map(|(task, _)| reader_clues(task)?.rate_limit).sum::<Option<f64>>();
    let read = format!("Table \"{table}\" is read at {} rows a second", count(rate));
    let (backlog, evidence) = match (lag, limit) {
        (Some(lag), _) => {
            let gain = chart.lag(node, chart.before).unwrap_or(0) as f64 - lag as f64;
            let left_ms = lag as f64 / gain * reader.elapsed_us() as f64 / 1000.0;
            let (backlog, outlook) = match gain > 0.0 {
                true if left_ms < SOON_MS => (Backlog::Passing, String::new()),
                true => (Backlog::Shrinking, format!(", which will take {}", span(left_ms as i64))),
                false => (Backlog::Growing, ", and not catching up".to_owned()),
            };
            (backlog, format!("{read}. It is {} behind{outlook}.", some(lag, "record")))
        }
        (None, Some(limit)) => (Backlog::Growing, format!("{read}, of the {} that it may give.", count(limit))),
        (None, None) => {
            let backlog = if chart.age_ms() < CATCH_UP_MS { Backlog::Passing } else { Backlog::Shrinking };
            (backlog, format!("{read}, and always has more."))
        }
    };
    Some((if source.bounded { Backlog::Passing } else { backlog }, evidence))
}

pub fn describe(chart: &Chart, slowest: &Slowest) -> Finding {
    let &Slowest { node, task, is_outside, .. } = slowest;
    let (job, name, operator) = (chart.job(), chart.name(node), &chart.graph.nodes[node].operator);
    let cause = if is_outside { "it waits for that table's server" } else { "it works without a pause" };
    let summary = format!("{name} is the bottleneck: {cause}, and holds back the rest of the job.");
    let mut found = chart.finding(node, FindingKind::Bottleneck, Severity::Warning, summary);
    let own = chart.tasks(node).find(|(other, _)| other.task == task.task).map(|(_, part)| *part).unwrap_or_default();
    let pace = match own.rows_in.max(own.rows_out) {
        0 => "and took no row".to_owned(),
        rows => format!("at {} µs for each row", count(own.busy_us as f64 / rows as f64)),
    };
    let (window, busy, share) = (chart.window(), percent(load(task)), percent(task.share(own.busy_us)));
    found
        .evidence
        .push(format!("In {window} its busiest task was busy {busy} of the time. It spent {share} here, {pace}."));
    let blocked = chart.recent.iter().map(|task| task.share(task.blocked_us)).fold(0.0, f64::max);
    if blocked >= 0.1 {
        found.evidence.push(format!("Tasks before it waited for it up to {} of the time.", percent(blocked)));
    }
    found.evidence.extend(slowest.evidence.iter().cloned());

    match operator {
        Operator::Sink(Sink::Client) => found.advice.push("Read the result faster, or ask for fewer rows.".to_owned()),
        Operator::Sink(_) if is_outside => {
            let connector = chart.table(node).and_then(|table| table.options.get("connector"));
            let options = match connector.map_or("", String::as_str) {
                "http" | "http-async-sink" => "`'http.sink.request.batch.size'` and `'sink.requests.max-inflight'`",
                "kafka" | "upsert-kafka" => "`'properties.linger.ms'` and `'properties.batch.size'`",
                _ => "`'sink.buffer-flush.max-rows'`",
            };
            found.advice.push("Find out why the table's server is slow to take rows.".to_owned());
            found.advice.push(format!("Write more at a time: raise the table's {options}."));
        }
        Operator::Source(_) if is_outside => {
            found.advice.push(format!("Check that the table's server answers. `freshet logs {job}` may say why not."));
        }
        Operator::LookupJoin(_) if is_outside => {
            let fetched = percent(own.lookup_misses as f64 / own.lookups.max(1) as f64);
            found.evidence.extend((own.lookups > 0).then(|| format!("{fetched} of its keys had to be fetched.")));
            found.advice.push(
                "Cache the table, or more of it: `'lookup.cache' = 'PARTIAL', 'lookup.partial-cache.max-rows' = '100000'`."
                    .to_owned(),
            );
            found
                .advice
                .push("Find out why its server is slow to answer; a database needs an index on the key.".to_owned());
        }
        _ => {
            if task.cpu_us > 0 && task.cpu_us * 2 < task.busy_us() {
                let (worker, cpu) = (&chart.run.slots[chart.slot(task)], percent(task.share(task.cpu_us)));
                found.evidence.push(format!("The task had a core for only {cpu} of the time."));
                found
                    .advice
                    .push(format!("See whether the worker at {worker} is short of cores, or waits for its disk."));
            }
            found.advice.push("Give it less to do: filter rows before it, or simplify its expressions.".to_owned());
            found.advice.push(format!("`freshet profile {job}` shows where the time goes."));
        }
    }
    found
}
