//! Drops every column and aggregate call that no sink depends on, so that it is not decoded, exchanged or stored.
//!
//! From the sinks down, each step is narrowed to what its readers need, and says what it needs in turn. Then the steps are
//! copied with their columns renumbered; a reader that needs fewer columns than its input has gets a projection.

use std::collections::BTreeSet;

use freshet_expr::Expr;
use freshet_plan::{Aggregate, Calc, FiringAggregate, Operator, Source};

use super::columns::map_columns;
use super::{Step, Steps, calc_exprs};

/// A step that emits less. All positions are the old ones, in rising order.
struct Narrowed {
    /// `None` if nothing is left for it to do.
    operator: Option<Operator>,
    emits: Vec<usize>,
    /// By input.
    reads: Vec<Vec<usize>>,
}

pub fn prune(old: &Steps) -> Steps {
    let readers = old.readers();
    let mut needed = vec![BTreeSet::new(); old.list.len()];
    let mut narrowed: Vec<_> = old.list.iter().map(|_| None).collect();
    for (index, step) in old.list.iter().enumerate().rev().filter(|(index, _)| readers[*index] > 0) {
        let narrow = narrow(step, old, std::mem::take(&mut needed[index]));
        step.inputs.iter().zip(&narrow.reads).for_each(|(&input, reads)| needed[input].extend(reads));
        narrowed[index] = Some(narrow);
    }

    let mut emitted = vec![Vec::new(); old.list.len()];
    old.rewrite(&mut |steps, index, mut step| {
        let Some(Narrowed { operator, emits, reads }) = narrowed[index].take() else { return steps.add(step) };
        for ((input, &old_input), reads) in step.inputs.iter_mut().zip(&old[index].inputs).zip(&reads) {
            *input = select(steps, *input, &emitted[old_input], reads);
        }
        step.fields = emits.iter().map(|&column| step.fields[column].clone()).collect();
        emitted[index] = emits;
        let Some(operator) = operator else { return step.inputs[0] };
        step.operator = operator;
        let left_widths = old[index].inputs.first().map_or([0; 2], |&left| [old[left].fields.len(), reads[0].len()]);
        map_columns(&mut step.operator, left_widths, &mut |input, column| place(&reads[input], column));
        steps.add(step)
    })
}

/// The `wanted` ones of a step that has the columns `present`.
fn select(steps: &mut Steps, input: usize, present: &[usize], wanted: &[usize]) -> usize {
    if present == wanted {
        return input;
    }
    let fields = &steps[input].fields;
    let column = |&old: &usize| {
        let index = place(present, old);
        (Expr::column(index, fields[index].ty.clone()), fields[index].clone())
    };
    let (projections, fields) = wanted.iter().map(column).unzip();
    steps.add(Step::new(Operator::Calc(Calc { filter: None, projections }), &[input], fields, steps[input].span))
}

fn place(columns: &[usize], column: usize) -> usize {
    columns.partition_point(|&other| other < column)
}

fn narrow(step: &Step, steps: &Steps, mut needed: BTreeSet<usize>) -> Narrowed {
    let mut operator = step.operator.clone();
    let width = step.fields.len();
    let input_width = step.inputs.first().map_or(0, |&input| steps[input].fields.len());
    // Whether its output starts with the columns of its input.
    let mut passes_on = false;
    let mut also_reads = if operator == Operator::Replicate { vec![width] } else { Vec::new() };
    match &mut operator {
        Operator::Source(source) => narrow_source(source, &mut needed),
        Operator::Values(rows) | Operator::Expand(rows) => rows.iter_mut().for_each(|row| keep(row, 0, &needed)),
        Operator::Calc(calc) => {
            keep(&mut calc.projections, 0, &needed);
            // A value that cannot be worked out again is stored under the row's key, so that it can be retracted.
            if step.updating && !calc_exprs(calc).all(Expr::is_deterministic) {
                also_reads = steps[step.inputs[0]].upsert_keys.first().cloned().unwrap_or_default();
            }
        }
        Operator::Unnest(unnest) => {
            needed.extend(unnest.keep.len()..width);
            keep(&mut unnest.keep, 0, &needed);
        }
        Operator::LookupJoin(join) => {
            keep(&mut join.values, join.keep.len(), &needed);
            keep(&mut join.keep, 0, &needed);
            join.drop_unread_columns();
        }
        Operator::Aggregate(Aggregate { keys, calls, .. })
        | Operator::FiringAggregate(FiringAggregate { keys, calls, .. }) => {
            needed.extend((0..keys.len()).chain(keys.len() + calls.len()..width));
            keep(calls, keys.len(), &needed);
        }
        Operator::Over(_) | Operator::Lead(_) | Operator::MarkDistinct(_)
            if needed.last().is_none_or(|&last| last < input_width) =>
        {
            let emits: Vec<_> = needed.into_iter().collect();
            return Narrowed { operator: None, reads: vec![emits.clone()], emits };
        }
        Operator::Over(over) | Operator::Lead(over) => {
            keep(&mut over.calls, input_width, &needed);
            passes_on = true;
        }
        Operator::MarkDistinct(mark) => {
            keep(&mut mark.filters, input_width, &needed);
            passes_on = true;
        }
        Operator::TopN(top) => {
            top.emit_rank &= needed.contains(&input_width);
            passes_on = true;
        }
        Operator::MatchRecognize(_) => needed.extend(0..width),
        Operator::Sink(_) => {
            needed.extend(0..width);
            passes_on = true;
        }
        Operator::WindowAssign(_) | Operator::Session(_) | Operator::Anchor(_) | Operator::MarkLate(_) => {
            needed.extend(input_width..width);
            passes_on = true;
        }
        other => match other.matching_mut() {
            Some(matching) => keep(&mut matching.output, 0, &needed),
            None => passes_on = true,
        },
    }

    let passed: BTreeSet<_> = needed.iter().copied().filter(|&column| passes_on && column < input_width).collect();
    let mut reads = vec![passed; step.inputs.len()];
    map_columns(&mut operator, [input_width; 2], &mut |input, column| {
        reads[input].insert(column);
        column
    });
    if passes_on {
        needed.extend(&reads[0]);
    }
    also_reads.into_iter().for_each(|column| _ = reads[0].insert(column));
    let reads = reads.into_iter().map(Vec::from_iter).collect();
    Narrowed { operator: Some(operator), emits: needed.into_iter().collect(), reads }
}

/// Keeps the items whose place, counted from `first`, is needed.
fn keep<T>(items: &mut Vec<T>, first: usize, needed: &BTreeSet<usize>) {
    let mut places = first..;
    items.retain(|_| places.next().is_some_and(|place| needed.contains(&place)));
}

fn narrow_source(source: &mut Source, needed: &mut BTreeSet<usize>) {
    if let Some(watermark) = &source.watermark {
        needed.extend(watermark.expr.columns().into_iter().chain([watermark.time]));
    }
    keep(&mut source.computed, source.columns.len(), needed);
    needed.extend(source.computed.iter().flat_map(Expr::columns));
    keep(&mut source.columns, 0, needed);

    let kept: Vec<_> = needed.iter().copied().collect();
    let watermark_expr = source.watermark.iter_mut().map(|watermark| {
        watermark.time = place(&kept, watermark.time);
        &mut watermark.expr
    });
    source.computed.iter_mut().chain(watermark_expr).for_each(|expr| *expr = expr.remap(|column| place(&kept, column)));
}
