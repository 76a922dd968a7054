//! Makes sure that every retraction finds the row that it retracts.
//!
//! - `NOW()`, `RAND()`, a change's metadata and the like give a retraction other values than its row had. So their values
//!   are stored with the row, under its upsert key. With no such key, or in a join's condition, the query is refused.
//! - A sink that writes by primary key needs each key's changes in order. Unless that key holds an upsert key of its input,
//!   a `Materialize` stands before it.

use freshet_data::{Error, Field, Result};
use freshet_expr::Expr;
use freshet_plan::{AggregateFunction, Calc, Changelog, Operator, Sink};

use super::changelog::is_subset;
use super::{OF_CHANGE, Step, Steps, calc_exprs};
use crate::planner::exprs::{null, with_args};
use crate::planner::{PlanSettings, UpsertMaterialize};

const DECLARE: &str = "if its result depends only on its arguments, declare it DETERMINISTIC";

pub fn make_updates_safe(old: &Steps, settings: &PlanSettings) -> Result<Steps> {
    let old = &old.rewrite(&mut |steps, _, mut step| {
        if let Some(key) = sink_key(&step).map(<[usize]>::to_vec)
            && needs_materialize(&steps[step.inputs[0]], &key, settings.upsert_materialize)
        {
            step.inputs[0] = add_materialize(steps, step.inputs[0], key, settings);
        }
        steps.add(step)
    });
    let readers = old.readers();
    let mut needs_storing = vec![false; old.list.len()];
    // Readers come later, so going backwards a sink is seen before its input.
    let mut is_read_by_key = needs_storing.clone();
    for (index, step) in old.list.iter().enumerate().rev().filter(|(index, step)| readers[*index] > 0 && step.updating)
    {
        check_aggregates(step)?;
        // An upsert sink looks only at the key of a retraction, so values that it alone reads need not be stored.
        if let Some(key) = sink_key(step).filter(|_| step.changelog == Changelog::Upsert) {
            let input = step.inputs[0];
            is_read_by_key[input] = readers[input] == 1
                && old[input].upsert_keys.iter().any(|own| is_subset(own, key) && is_subset(key, own));
        }
        let (exprs, can_store): (Vec<_>, _) = match &step.operator {
            Operator::Calc(calc) => {
                let exprs =
                    if is_read_by_key[index] { calc.filter.iter().collect() } else { calc_exprs(calc).collect() };
                (exprs, !old[step.inputs[0]].upsert_keys.is_empty())
            }
            other => (other.matching().iter().flat_map(|matching| &matching.condition).collect(), false),
        };
        match exprs.into_iter().find(|expr| !expr.is_deterministic()) {
            Some(expr) if !can_store => return Err(refusal(expr, step, old)),
            found => needs_storing[index] = found.is_some(),
        }
    }
    Ok(old.rewrite(&mut |steps, index, mut step| {
        if let (true, Operator::Calc(calc)) = (needs_storing[index], &mut step.operator) {
            step.inputs[0] = add_stored(steps, step.inputs[0], calc, settings);
        }
        steps.add(step)
    }))
}

/// The primary key of a sink that takes changes.
pub fn sink_key(step: &Step) -> Option<&[usize]> {
    match &step.operator {
        Operator::Sink(Sink::Table(table)) if step.changelog != Changelog::InsertOnly => table.primary_key.as_deref(),
        _ => None,
    }
}

fn needs_materialize(input: &Step, key: &[usize], setting: UpsertMaterialize) -> bool {
    input.updating
        && match setting {
            UpsertMaterialize::Auto => !input.upsert_keys.iter().any(|own| is_subset(own, key)),
            UpsertMaterialize::Force => true,
            UpsertMaterialize::None => false,
        }
}

fn add_keyed(steps: &mut Steps, operator: Operator, input: usize, settings: &PlanSettings) -> usize {
    let step = Step::new(operator, &[input], steps[input].fields.clone(), steps[input].span);
    steps.add(Step { ttl: [settings.state_ttl, None], ..step })
}

/// Gives the rows of `input`, with `keys` as an upsert key. If `input` works out values that cannot be repeated, it does so
/// afterwards, when there is a key to store them under.
fn add_materialize(steps: &mut Steps, input: usize, keys: Vec<usize>, settings: &PlanSettings) -> usize {
    let mut last = steps[input].clone();
    let calc = match &mut last.operator {
        Operator::Calc(calc)
            // A change's metadata differs in the input itself, so there no retraction would find its row.
            if !calc.projections.iter().all(Expr::is_deterministic)
                && !calc_exprs(calc).any(|expr| expr.any(&|part| part.args_of(OF_CHANGE).is_some()))
                && keys.iter().all(|&key| calc.projections[key].is_deterministic()) =>
        {
            calc
        }
        _ => return add_keyed(steps, Operator::Materialize { keys }, input, settings),
    };
    let source = &steps[last.inputs[0]];
    let (mut projections, mut fields, mut places) = (source.columns(), source.fields.clone(), Vec::new());
    for key in keys {
        let expr = &mut calc.projections[key];
        if expr.as_column().is_none() {
            fields.push(last.fields[key].clone());
            let column = Expr::column(projections.len(), expr.ty.clone());
            projections.push(std::mem::replace(expr, column));
        }
        places.extend(expr.as_column());
    }
    let first = Operator::Calc(Calc { filter: calc.filter.take(), projections });
    let first = steps.add(Step::new(first, &last.inputs, fields, last.span));
    last.inputs[0] = add_keyed(steps, Operator::Materialize { keys: places }, first, settings);
    steps.add(last)
}

/// Adds to `input` a stored column for each unrepeatable call in `calc`, and has `calc` read those.
fn add_stored(steps: &mut Steps, input: usize, calc: &mut Calc, settings: &PlanSettings) -> usize {
    let (mut projections, mut fields) = (steps[input].columns(), steps[input].fields.clone());
    let mut store = |part: &Expr| {
        is_unrepeatable_call(part).then(|| {
            fields.push(Field::new(format!("$stored{}", fields.len()), part.ty.clone()));
            projections.push(part.clone());
            Expr::column(projections.len() - 1, part.ty.clone())
        })
    };
    calc.filter.iter_mut().chain(&mut calc.projections).for_each(|expr| *expr = expr.replace(&mut store));
    let keys = steps[input].upsert_keys[0].clone();
    let values = Operator::Calc(Calc { filter: None, projections });
    let values = steps.add(Step::new(values, &[input], fields, steps[input].span));
    add_keyed(steps, Operator::Normalize { keys }, values, settings)
}

/// Whether it is the function itself that cannot be repeated, whatever its arguments are.
fn is_unrepeatable_call(expr: &Expr) -> bool {
    expr.as_call().is_some()
        && !with_args(expr, expr.args().iter().map(|arg| null(&arg.ty)).collect()).is_deterministic()
}

/// The result that an update retracts is not stored, but worked out again.
fn check_aggregates(step: &Step) -> Result<()> {
    step.operator.clone().aggregate_calls().into_iter().try_for_each(|call| match &call.function {
        AggregateFunction::User(function) if !function.deterministic => Err(Error::invalid(format!(
            "{} may give another value each time, so its results could not be retracted",
            function.name
        ))
        .with_hint(DECLARE)
        .at(step.span)),
        _ => Ok(()),
    })
}

fn refusal(expr: &Expr, step: &Step, steps: &Steps) -> Error {
    let mut call = expr;
    expr.visit(&mut |part| call = if is_unrepeatable_call(part) { part } else { call });
    if call.args_of(OF_CHANGE).is_some() {
        return Error::invalid(
            "metadata such as the time or kind of a change differs between a row and its retraction",
        )
        .with_hint("declare the table's PRIMARY KEY, under which each row's own metadata is then kept")
        .at(step.span);
    }
    let (function, hint) = match call.as_user_call() {
        Some((function, _)) => (format!("{} may give", function.name), DECLARE),
        None => (
            format!("{} gives", call.as_call().map_or("", |(name, _)| name)),
            "work the value out before rows are updated, or on rows that have a primary or grouping key",
        ),
    };
    let cause = step.inputs.iter().find_map(|&input| steps.cause_of_updates(input));
    let cause = cause.unwrap_or_else(|| "this join".to_owned());
    Error::invalid(format!("{function} another value each time, so rows that {cause} updates could not be retracted"))
        .with_hint(hint)
        .at(step.span)
}
