//! The partition, file or table that keeps event time from moving, so that windows stay open.
//!
//! It is measured against the splits whose rows it meets, in its own table or another. So a job whose whole input is
//! quiet is passed over, and so is one whose readers are held up by the job itself.
//!
//! A task counts a row at once, and shows the watermark that it left a moment later. So the newest rows prove nothing.

use std::collections::BTreeSet;
use std::time::Duration;

use freshet_api::{Finding, FindingKind, Severity};
use freshet_plan::proto::{SplitMeasures, TaskMeasures};
use freshet_plan::{Cut, Operator, Source, Table, Window, Windowing};

use crate::chart::{Chart, MINUTE, idleness, reader_clues, watermark_delay};
use crate::words::{some, span, time};

/// A smaller gap in event time is never worth a word.
const LEAST_GAP_MS: i64 = 8000;
const QUIET_MS: i64 = 5000;
/// A split that moves may trail by this much.
const TRAILING_MS: i64 = 60_000;
/// With new rows in this many samples, a whole period lies between the first row and the last.
const LEAST_ARRIVALS: usize = 3;

/// The split of a source that is furthest behind.
struct Holder<'a> {
    task: &'a TaskMeasures,
    /// `None` for a reader that waits for a new file.
    split: Option<&'a SplitMeasures>,
    watermark: Option<i64>,
}

impl Holder<'_> {
    fn quiet_ms(&self) -> i64 {
        self.split.map_or(0, |split| split.quiet_ms as i64)
    }
}

/// The split that is furthest ahead.
struct Leader<'a> {
    node: usize,
    split: &'a str,
    /// Its watermark, with the declared delay added back.
    time: i64,
}

pub fn find(chart: &Chart) -> Vec<Finding> {
    let reaches: Vec<_> = chart.graph.sources().map(|(node, source)| (node, source, reach(chart, node))).collect();
    let held = reaches.iter().filter_map(|(node, source, own)| {
        let peers = reaches.iter().filter(|(.., other)| !other.is_disjoint(own));
        let peers: Vec<_> = peers.map(|(node, source, _)| (*node, *source)).collect();
        let grain = own.iter().filter_map(|&node| step(&chart.graph.nodes[node].operator)).min();
        standing(chart, *node, source, &peers).filter(|standing| matters(chart, standing, grain))
    });
    held.map(|standing| describe(chart, &standing)).collect()
}

/// The source, and the nodes that its event time reaches.
fn reach(chart: &Chart, source: usize) -> BTreeSet<usize> {
    let mut reached = BTreeSet::from([source]);
    for (index, node) in chart.graph.nodes.iter().enumerate().skip(source) {
        let drops_time = matches!(&node.operator, Operator::Join(join) if join.windows.is_none());
        if !drops_time && node.inputs.iter().any(|input| reached.contains(&input.node)) {
            reached.insert(index);
        }
    }
    reached
}

/// From one of its windows to the next.
fn step(operator: &Operator) -> Option<i64> {
    let window: &Window = match operator {
        Operator::Aggregate(freshet_plan::Aggregate { window: Some(Windowing::Assign(window)), .. })
        | Operator::FiringAggregate(freshet_plan::FiringAggregate { cut: Cut::Fixed(window), .. })
        | Operator::WindowAssign(window) => window,
        _ => return None,
    };
    Some(if window.months.is_some_and(|months| months.step) { 30 * 86_400_000 } else { window.shape.step() })
}

fn holder<'a>(chart: &Chart, node: usize, measures: &'a [TaskMeasures]) -> Option<Holder<'a>> {
    let holders = chart.run.of_node(node, measures).filter(|(task, _)| !task.ended).filter_map(|(task, part)| {
        let split = task.reader.as_ref().filter(|reader| reader.timed && !reader.idle)?.holding.as_ref();
        Some(Holder { task, split, watermark: split.map_or(part.watermark, |split| split.watermark) })
    });
    holders.min_by_key(|holder| holder.watermark)
}

fn leader<'a>(chart: &Chart, peers: &[(usize, &Source)], measures: &'a [TaskMeasures]) -> Option<Leader<'a>> {
    let leaders = peers.iter().flat_map(|&(node, source)| {
        chart.run.of_node(node, measures).filter_map(move |(task, _)| {
            let clues = reader_clues(task)?;
            let time = clues.highest?.saturating_add(watermark_delay(source).unwrap_or(0));
            Some(Leader { node, split: &clues.leader, time })
        })
    });
    leaders.max_by_key(|leader| leader.time)
}

/// How a source's holder stands to the leader.
struct Standing<'a> {
    node: usize,
    source: &'a Source,
    holder: Holder<'a>,
    leader: Leader<'a>,
    /// In event time. `None` while the holder has no watermark.
    gap: Option<i64>,
    /// How far the holder, and the leader, moved in the window.
    moved: i64,
    others_moved: i64,
    /// Whether it has nothing to give.
    is_quiet: bool,
    /// The time from one row to the next, if a rate limit is what sets that.
    pace_ms: Option<i64>,
}

fn standing<'a>(chart: &'a Chart, node: usize, source: &'a Source, peers: &[(usize, &Source)]) -> Option<Standing<'a>> {
    let (now, then) = (holder(chart, node, &chart.recent)?, holder(chart, node, chart.before)?);
    let (ahead, was_ahead) = (leader(chart, peers, &chart.recent)?, leader(chart, peers, chart.before)?);
    let (clues, earlier) = (reader_clues(now.task)?, reader_clues(&chart.before[now.task.task as usize])?);
    let pace_ms = clues.rate_limit.filter(|_| clues.dry_reads == earlier.dry_reads).map(|rate| (1000.0 / rate) as i64);
    let has_time = idleness(now.task) >= 0.5;
    let is_quiet = pace_ms.is_none() && (now.quiet_ms() >= QUIET_MS || now.task.nodes[0].rows_out == 0 && has_time);
    let delay = watermark_delay(source).unwrap_or(0);
    (is_quiet || has_time).then(|| Standing {
        node,
        source,
        gap: now.watermark.map(|own| ahead.time.saturating_sub(own).saturating_sub(delay)),
        moved: now.watermark.unwrap_or(i64::MIN).saturating_sub(then.watermark.unwrap_or(i64::MIN)),
        others_moved: ahead.time.saturating_sub(was_ahead.time),
        holder: now,
        leader: ahead,
        is_quiet,
        pace_ms,
    })
}

/// `grain` is the shortest step of the windows that wait for it, if there are any.
fn matters(chart: &Chart, standing: &Standing, grain: Option<i64>) -> bool {
    let &Standing { node, source, gap, moved, others_moved, is_quiet, pace_ms, .. } = standing;
    let rows = standing.holder.task.nodes[0].rows_out;
    if is_quiet && idle_timeout(source).is_some_and(|timeout| timeout <= MINUTE) {
        return false;
    } else if moved == 0 && !is_quiet && !source.bounded && has_never_moved(chart, node, &standing.holder) {
        return true;
    }
    // The files of a table need not cover the same time, and tables that are replayed do not keep in step.
    let is_replayed = source.bounded || pace_ms.is_some();
    let is_next_row_due = (rows == 0 || rows == 1 && moved == 0) && pace_ms.is_some_and(|pace| pace < TRAILING_MS);
    if is_next_row_due || is_replayed && standing.leader.node == node {
        return false;
    }
    let window = chart.window_ms();
    let follows_clock = |moved: i64| (window / 2..window * 2).contains(&moved);
    match gap {
        None => true,
        Some(gap) if moved == 0 && others_moved > 0 => gap >= LEAST_GAP_MS.max(grain.unwrap_or(0) / 10),
        Some(gap) if moved == 0 => is_quiet && gap >= LEAST_GAP_MS.max(grain.unwrap_or(TRAILING_MS)),
        Some(gap) if gap < TRAILING_MS.max(grain.unwrap_or(0)) => false,
        Some(_) if is_replayed => moved < others_moved / 10 || follows_clock(moved) && follows_clock(others_moved),
        Some(gap) => {
            let is_caught_up = standing.holder.split.and_then(|split| split.lag).is_none_or(|lag| lag <= rows);
            is_caught_up && moved.saturating_sub(others_moved) < gap / 20
        }
    }
}

fn idle_timeout(source: &Source) -> Option<Duration> {
    source.watermark.as_ref()?.idle_timeout
}

fn describe(chart: &Chart, standing: &Standing) -> Finding {
    let Standing { node, source, holder, leader, gap, is_quiet, .. } = standing;
    let (job, table, is_stuck) = (chart.job(), &source.table.name, standing.moved == 0);
    let (split, rows) = (holder.split.map(|split| split.id.as_str()), holder.task.nodes[0].rows_out);
    let why = match (is_quiet, holder.watermark, split) {
        (true, _, None) => "no new file has come".to_owned(),
        (_, None, _) => "it has had no rows".to_owned(),
        (true, ..) => "it has gone quiet".to_owned(),
        (false, ..) if is_stuck => "its event time does not rise".to_owned(),
        (false, ..) => format!("its rows are {} behind the others", span(gap.unwrap_or(0))),
    };
    let held = place(&source.table, split);
    let summary = format!("The watermark is held back by {held}: {why}. Results that go by event time wait for it.");
    let severity = if is_stuck { Severity::Critical } else { Severity::Warning };
    let mut found = chart.finding(*node, FindingKind::StalledWatermark, severity, summary);
    found.split = split.map(str::to_owned);
    found.evidence.push(match holder.watermark {
        Some(own) if is_stuck => format!("Its watermark has stood at {} for {} at least.", time(own), chart.window()),
        Some(own) => format!("Its watermark is {}.", time(own)),
        None => "It has no watermark yet.".to_owned(),
    });
    if let Some(leading) = chart.table(leader.node).filter(|_| gap.is_none_or(|gap| gap >= LEAST_GAP_MS)) {
        let by = gap.map_or(String::new(), |gap| format!(", which is {} further", span(gap)));
        let (reached, leading) = (time(leader.time), place(leading, Some(leader.split)));
        found.evidence.push(format!("Event time has reached {reached} in {leading}{by}."));
    }
    if *is_quiet {
        let quiet = Some(holder.quiet_ms()).filter(|quiet| *quiet > 0);
        found.evidence.extend(quiet.map(|quiet| format!("It has had nothing to give for {}.", span(quiet))));
        let present = idle_timeout(source).map(|timeout| format!(" in place of {}", span(timeout.as_millis() as i64)));
        found.advice = vec![
            format!(
                "Let time go on without it: give table \"{table}\" `'scan.watermark.idle-timeout' = '10 s'`{}, and \
                 `freshet upgrade {job} FILE`. Rows that it gets later may then be late.",
                present.unwrap_or_default()
            ),
            "If it should have rows, see what has become of whoever writes it.".to_owned(),
        ];
    } else {
        found.evidence.push(format!("Its task read {} in {}.", some(rows, "row"), chart.window()));
        found
            .advice
            .push("Check the clock and time zone of whoever writes it, and the unit of its time column.".into());
        let lift = format!("If its rate limit is what keeps it behind: `freshet rate-limit {job} {table} none`.");
        found.advice.extend(standing.pace_ms.map(|_| lift));
    }
    found
}

/// Whether rows have kept coming, none of them late, and left the watermark where it is.
fn has_never_moved(chart: &Chart, node: usize, now: &Holder) -> bool {
    let samples = chart.run.samples.iter();
    let mut seen = samples.clone().filter_map(|sample| holder(chart, node, &sample.tasks)?.watermark);
    let has_late_rows = chart.recent.iter().flat_map(|task| &task.nodes).any(|part| part.late_rows > 0);
    let counts: BTreeSet<_> = samples.map(|sample| sample.tasks[now.task.task as usize].nodes[0].rows_out).collect();
    let keeps_reading = counts.len() > LEAST_ARRIVALS && now.task.nodes[0].rows_out > 0;
    !has_late_rows && keeps_reading && seen.all(|seen| Some(seen) == now.watermark)
}

/// Such as `table "orders", partition 3 (orders-3)`.
fn place(table: &Table, split: Option<&str>) -> String {
    let (table, connector) = (&table.name, table.options.get("connector").map_or("", String::as_str));
    match (split, split.and_then(|split| split.rsplit_once('-'))) {
        (Some(split), Some((_, number))) if connector.ends_with("kafka") => {
            format!("table \"{table}\", partition {number} ({split})")
        }
        (Some(split), _) if connector == "filesystem" => format!("table \"{table}\", file {split}"),
        (Some(split), _) => format!("table \"{table}\" ({split})"),
        (None, _) => format!("table \"{table}\""),
    }
}

#[cfg(test)]
mod tests;
