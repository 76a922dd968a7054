//! Whether a step's output is updating, and its upsert keys.
//!
//! An upsert key is unique, and its changes are known to arrive in order. An exchange keeps that order only if the key
//! holds every column that rows are divided by: otherwise two versions of a row can take different paths.

use std::collections::HashMap;

use freshet_expr::Expr;
use freshet_plan::{Changelog, JoinKind, Matching, Operator, RankFunction, Source, TableColumn};

use super::{Step, Steps};
use crate::planner::exprs::copied_column;

/// Joins multiply keys; a few are enough.
const MOST_KEYS: usize = 6;

pub fn is_updating(step: &Step, steps: &Steps) -> bool {
    originates_updates(step)
        || match &step.operator {
            Operator::Aggregate(aggregate) if aggregate.window.is_some() => false,
            Operator::Session(_) | Operator::FiringAggregate(_) => false,
            Operator::TemporalJoin(_) => steps[step.inputs[0]].updating,
            _ => step.inputs.iter().any(|&input| steps[input].updating),
        }
}

/// Whether it updates rows even when it is given only inserts.
fn originates_updates(step: &Step) -> bool {
    match &step.operator {
        Operator::Source(_) => step.changelog != Changelog::InsertOnly,
        // Under a time to live, an unchanged row is sent again as an update.
        Operator::Aggregate(aggregate) => {
            aggregate.window.is_none() && (!aggregate.calls.is_empty() || step.ttl[0].is_some())
        }
        Operator::Join(join) => {
            join.windows.is_none() && !matches!(join.matching.kind, JoinKind::Inner | JoinKind::Semi)
        }
        Operator::TopN(top) => top.window.is_none() && !top.order.is_empty(),
        Operator::Over(over) => over.time.is_none(),
        Operator::Lead(_) => true,
        Operator::FiringAggregate(aggregate) => aggregate.firing.updates(),
        Operator::Deduplicate(deduplicate) => deduplicate.keep_last,
        Operator::Values(_)
        | Operator::Calc(_)
        | Operator::Union
        | Operator::Expand(_)
        | Operator::Unnest(_)
        | Operator::Replicate
        | Operator::MarkDistinct(_)
        | Operator::MarkLate(_)
        | Operator::Anchor(_)
        | Operator::WindowAssign(_)
        | Operator::Session(_)
        | Operator::IntervalJoin(_)
        | Operator::TemporalJoin(_)
        | Operator::LookupJoin(_)
        | Operator::Sort(_)
        | Operator::MatchRecognize(_)
        | Operator::Normalize { .. }
        | Operator::Materialize { .. }
        | Operator::Sink(_) => false,
    }
}

impl Steps {
    /// For an updating step, where its updates come from, in the user's terms.
    pub fn cause_of_updates(&self, step: usize) -> Option<String> {
        let mut step = Some(&self[step]).filter(|step| step.updating)?;
        while !originates_updates(step) {
            step = step.inputs.iter().map(|&input| &self[input]).find(|input| input.updating)?;
        }
        Some(match &step.operator {
            Operator::Source(source) => format!("table \"{}\"", source.table.name),
            Operator::Aggregate(_) => "an aggregate without a window".to_owned(),
            Operator::Join(join) if join.matching.kind == JoinKind::Anti => "NOT EXISTS or NOT IN".to_owned(),
            Operator::Join(_) => "an outer join without time bounds".to_owned(),
            Operator::TopN(_) => "a Top-N".to_owned(),
            Operator::Over(_) => "an OVER that is not ordered by a time attribute or reads later rows".to_owned(),
            Operator::Lead(_) => "LEAD".to_owned(),
            Operator::FiringAggregate(_) => "a window that fires early or late".to_owned(),
            _ => "a deduplication that keeps the last row".to_owned(),
        })
    }
}

/// Each is sorted, and none holds another.
pub fn upsert_keys(step: &Step, steps: &Steps) -> Vec<Vec<usize>> {
    let input_keys = |side: usize| &steps[step.inputs[side]].upsert_keys;
    let surviving = |side: usize, divided_by: &[usize]| {
        input_keys(side).iter().filter(|key| is_subset(divided_by, key)).cloned().collect::<Vec<_>>()
    };
    let width = step.fields.len();
    let mut keys = match &step.operator {
        // Nothing enforces the key of a table of inserts, and operators would lose its repeats.
        Operator::Source(source) if step.changelog != Changelog::InsertOnly => {
            primary_key(source).into_iter().collect()
        }
        Operator::Calc(calc) => input_keys(0).iter().filter_map(|key| key_through(key, &calc.projections)).collect(),
        Operator::Aggregate(aggregate) => {
            let bounds = if aggregate.window.is_some() { width - 3..width - 1 } else { 0..0 };
            vec![(0..aggregate.keys.len()).chain(bounds).collect()]
        }
        Operator::FiringAggregate(aggregate) => vec![(0..aggregate.keys.len()).chain(width - 3..width - 1).collect()],
        Operator::Normalize { keys } | Operator::Materialize { keys } => vec![keys.clone()],
        Operator::Deduplicate(deduplicate) => vec![deduplicate.keys.clone()],
        Operator::TopN(top) => {
            // With the rank in it, a row that moves is for a moment in two places.
            let mut keys = if top.emit_rank { Vec::new() } else { surviving(0, &top.partition) };
            if top.function == RankFunction::RowNumber && (top.emit_rank || top.first == top.last) {
                let bounds = top.window.iter().flat_map(|window| [window.start, window.end]);
                keys.push(
                    top.partition.iter().copied().chain(bounds).chain(top.emit_rank.then(|| width - 1)).collect(),
                );
            }
            keys
        }
        Operator::Join(join) if join.windows.is_none() && !step.broadcast => {
            let columns = [0, 1].map(|side| join.matching.key_columns(side));
            let is_unique = [0, 1].map(|side| input_keys(side).iter().any(|key| is_subset(key, &columns[side])));
            let left_width = steps[step.inputs[0]].fields.len();
            join_keys(&join.matching, [0, 1].map(|side| surviving(side, &columns[side])), is_unique, left_width)
        }
        Operator::TemporalJoin(join) => {
            let kept = surviving(0, &join.matching.key_columns(0));
            kept.iter().filter_map(|key| positions(key, &join.matching.output)).collect()
        }
        Operator::LookupJoin(join) if join.unique => {
            let kept = surviving(0, join.partition.as_deref().unwrap_or_default());
            kept.iter().filter_map(|key| positions(key, &join.keep)).collect()
        }
        _ => Vec::new(),
    };
    for key in &mut keys {
        key.sort_unstable();
        key.dedup();
    }
    keys.sort_by_key(Vec::len);
    let mut least: Vec<Vec<usize>> = Vec::new();
    for key in keys {
        if least.len() < MOST_KEYS && !least.iter().any(|smaller| is_subset(smaller, &key)) {
            least.push(key);
        }
    }
    least
}

/// `is_unique` says whether an input has at most one row for each value of the join key.
fn join_keys(
    matching: &Matching,
    mut kept: [Vec<Vec<usize>>; 2],
    is_unique: [bool; 2],
    left_width: usize,
) -> Vec<Vec<usize>> {
    let kind = matching.kind;
    kept[1].iter_mut().flatten().for_each(|column| *column += left_width);
    let mut keys = Vec::new();
    let is_semi = matches!(kind, JoinKind::Semi | JoinKind::Anti);
    for side in 0..2 {
        if if is_semi { side == 0 } else { is_unique[1 - side] && !kind.keeps_unmatched(1 - side) } {
            keys.extend_from_slice(&kept[side]);
        }
    }
    if !is_semi && kind != JoinKind::Full {
        keys.extend(kept[0].iter().flat_map(|left| kept[1].iter().map(move |right| [&left[..], right].concat())));
    }
    // In an inner join either column of an equality will do.
    let in_terms_of = |key: &[usize], side: usize| -> Vec<usize> {
        let pairs = matching.keys.iter().map(|pair| [pair.left, left_width + pair.right]);
        let equal =
            |column: usize| pairs.clone().find(|pair| pair[1 - side] == column).map_or(column, |pair| pair[side]);
        key.iter().map(|&column| equal(column)).collect()
    };
    if kind == JoinKind::Inner {
        keys = keys.iter().flat_map(|key| [in_terms_of(key, 0), in_terms_of(key, 1), key.clone()]).collect();
    }
    keys.iter().filter_map(|key| positions(key, &matching.output)).collect()
}

/// The primary key among a source's columns, if it reads all of it.
pub fn primary_key(source: &Source) -> Option<Vec<usize>> {
    let place = |&column: &usize| source.columns.iter().position(|read| *read == TableColumn::Physical(column));
    source.table.primary_key.as_ref()?.iter().map(place).collect()
}

/// Where a projection has the columns of `key`, if it has them all.
pub fn key_through(key: &[usize], projections: &[Expr]) -> Option<Vec<usize>> {
    places(key, projections.iter().map(copied_column))
}

/// Where `output` has the columns of `key`, if it has them all.
pub fn positions(key: &[usize], output: &[usize]) -> Option<Vec<usize>> {
    places(key, output.iter().copied().map(Some))
}

/// The first place of each column of `key`.
fn places(key: &[usize], output: impl Iterator<Item = Option<usize>>) -> Option<Vec<usize>> {
    let mut first: HashMap<_, _> = key.iter().map(|&column| (column, None)).collect();
    for (place, column) in output.enumerate() {
        if let Some(found) = column.and_then(|column| first.get_mut(&column)) {
            found.get_or_insert(place);
        }
    }
    key.iter().map(|column| first[column]).collect()
}

pub fn is_subset(part: &[usize], whole: &[usize]) -> bool {
    positions(part, whole).is_some()
}
