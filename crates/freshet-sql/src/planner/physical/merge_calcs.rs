//! Merges a filter or projection into the one before it, and drops those that change nothing.
//!
//! Two are merged only if nothing would then be worked out twice. So the plan never grows, and a chain of views that each
//! use the last one's column several times stays a chain of steps.

use freshet_expr::Expr;
use freshet_plan::{Calc, Operator};

use super::{Step, Steps, calc_exprs};
use crate::planner::PlanSettings;
use crate::planner::exprs::depth;

/// Expressions are evaluated and stored by recursion, so merging does not nest them deeper than this.
const DEEPEST: usize = 48;

pub fn merge_calcs(steps: &Steps, settings: &PlanSettings) -> Steps {
    // The first pass makes equal what was written differently. The second merges what that left with one reader.
    merge_once(&merge_once(steps, settings), settings)
}

fn merge_once(old: &Steps, settings: &PlanSettings) -> Steps {
    let old_readers = old.readers();
    // For each new step, how many steps will read it.
    let mut readers: Vec<usize> = Vec::new();
    old.rewrite(&mut |steps, index, mut step| {
        let mut replaced = None;
        while let Operator::Calc(calc) = &step.operator {
            let (input, is_only_reader) = (step.inputs[0], readers[step.inputs[0]] == 1);
            if let Operator::Calc(first) = &steps[input].operator
                && (is_only_reader || selection(first).is_some())
                && let Some(merged) = merge(first, calc, settings)
            {
                step.operator = Operator::Calc(merged);
                step.inputs.clone_from(&steps[input].inputs);
                readers[input] -= 1;
                readers[step.inputs[0]] += usize::from(!is_only_reader);
                continue;
            }
            replaced = selection(calc).and_then(|columns| absorb(steps, input, &columns, &step, is_only_reader));
            readers[input] -= usize::from(replaced.is_some());
            break;
        }
        let place = replaced.unwrap_or_else(|| steps.add(step));
        readers.resize(steps.list.len(), 0);
        readers[place] += old_readers[index];
        place
    })
}

/// The columns that it copies, if it does nothing else.
fn selection(calc: &Calc) -> Option<Vec<usize>> {
    calc.projections.iter().map(Expr::as_column).collect::<Option<_>>().filter(|_| calc.filter.is_none())
}

fn merge(first: &Calc, second: &Calc, settings: &PlanSettings) -> Option<Calc> {
    let mut uses = vec![0; first.projections.len()];
    calc_exprs(second)
        .for_each(|expr| expr.visit(&mut |part| part.as_column().into_iter().for_each(|at| uses[at] += 1)));
    if first.projections.iter().zip(uses).any(|(expr, uses)| uses > 1 && expr.as_call().is_some()) {
        return None;
    }
    let mut too_deep = false;
    let mut inline = |expr: &Expr| {
        let inlined = expr.substitute(&first.projections);
        too_deep |= expr.as_call().is_some() && depth(&inlined) > depth(expr).max(DEEPEST);
        if expr.as_call().is_some() { settings.fold(&inlined) } else { inlined }
    };
    let filter = Expr::and(first.filter.clone().into_iter().chain(second.filter.as_ref().map(&mut inline)));
    let projections = second.projections.iter().map(inline).collect();
    (!too_deep).then(|| Calc { filter: Some(filter).filter(|filter| !filter.is_true()), projections })
}

/// The step that gives what `selecting` does without it: its input if it copies every column in order, or a join that
/// emits just those columns.
fn absorb(steps: &mut Steps, input: usize, columns: &[usize], selecting: &Step, is_only_reader: bool) -> Option<usize> {
    if columns.iter().copied().eq(0..steps[input].fields.len()) {
        return Some(input);
    }
    let has_repeats = (1..columns.len()).any(|at| columns[..at].contains(&columns[at]));
    let mut join = (is_only_reader && !has_repeats).then_some(&steps[input])?.clone();
    let matching = join.operator.matching_mut()?;
    matching.output = columns.iter().map(|&column| matching.output[column]).collect();
    join.fields.clone_from(&selecting.fields);
    Some(steps.add(join))
}
