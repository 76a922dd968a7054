//! Takes the outer references out of a subquery, so that it can be joined to the rows that they name.
//!
//! Correlated filters and projections are lifted to the top. They pass an aggregate, a rank or a limit when they are
//! equalities, whose inner sides become keys of that operator. Anything else is first joined to the *domain*: the
//! distinct values of the outer columns, after which the only correlation left is equality with those.

use std::collections::{BTreeSet, HashSet};

use freshet_data::{Error, Field, Result, Span};
use freshet_expr::{Expr, call};
use freshet_plan::{AggregateCall, JoinKind, OverCall};

use super::{append, filter, select};
use crate::logical::{Plan, Rel, WindowKind, outer, split_position};
use crate::planner::exprs::{Equality, bigint, boolean, size, with_args};

/// A subquery, as: for each outer row, `outputs` of the rows of `plan` that meet `conditions`. Both are over the columns
/// of `plan` and the outer references; `plan` has none.
pub struct Lifted {
    pub plan: Plan,
    pub conditions: Vec<Expr>,
    pub outputs: Vec<Expr>,
    /// Whether an outer row that no row meets still gets `outputs`, of a row of NULLs. That is how an aggregate without
    /// keys gives a count of 0.
    pub padded: bool,
}

/// A subquery whose plan has its columns first and then keys. Its conditions read those keys, and only as equalities.
struct Keyed {
    plan: Plan,
    width: usize,
    conditions: Vec<Expr>,
}

/// Nodes that one subquery may take to lift. Correlated `WITH` queries that use each other twice would take for ever.
const MOST_STEPS: usize = 20_000;
/// An output larger than this is worked out in the plan, so that chains of projections do not grow without bound.
const LARGEST_OUTPUT: usize = 256;

pub struct Lifter<'a> {
    input: &'a Plan,
    level: usize,
    span: Span,
    /// The input's columns that the subquery names.
    named: Vec<usize>,
    domain: Option<Plan>,
    steps: usize,
}

/// Whether this is one row of no columns.
pub fn is_unit(plan: &Plan) -> bool {
    plan.width() == 0 && matches!(plan.rel(), Rel::Values(rows) if rows.len() == 1)
}

impl<'a> Lifter<'a> {
    pub fn new(input: &'a Plan, subquery: &Plan, level: usize, span: Span) -> Self {
        let (mut named, mut seen, mut pending) = (BTreeSet::new(), HashSet::new(), vec![subquery]);
        while let Some(plan) = pending.pop() {
            if plan.reach() == level && seen.insert(plan.id()) {
                let positions = plan.rel().exprs().into_iter().flat_map(Expr::columns).map(split_position);
                named.extend(positions.filter(|at| at.0 == level).map(|at| at.1));
                pending.extend(plan.inputs());
            }
        }
        Self { input, level, span, named: named.into_iter().collect(), domain: None, steps: 0 }
    }

    /// The result is never padded.
    pub fn lift(&mut self, plan: &Plan) -> Result<Lifted> {
        if plan.reach() < self.level {
            return Ok(Lifted { plan: plan.clone(), conditions: Vec::new(), outputs: plan.columns(), padded: false });
        }
        let lifted = self.lift_node(plan)?;
        if lifted.padded { self.join_domain(lifted) } else { Ok(lifted) }
    }

    /// Lifts projections of one constant row, or of an aggregate without keys, which is left padded.
    pub fn lift_one_row(&mut self, plan: &Plan) -> Result<Lifted> {
        match plan.rel() {
            Rel::Project(exprs) => {
                let input = self.lift_one_row(&plan.inputs()[0])?;
                self.project(input, exprs)
            }
            _ => self.lift_node(plan),
        }
    }

    fn lift_node(&mut self, plan: &Plan) -> Result<Lifted> {
        self.steps += 1;
        if self.steps > MOST_STEPS {
            return Err(Error::invalid(format!(
                "this correlated subquery is too large to plan in the limit of {MOST_STEPS} steps"
            ))
            .at(self.span));
        }
        let span = plan.span();
        match (plan.rel(), plan.inputs()) {
            (Rel::Values(rows), _) => {
                let unit = Plan::values(Vec::new(), vec![Vec::new()], span);
                if let [row] = &rows[..] {
                    return Ok(Lifted { plan: unit, conditions: Vec::new(), outputs: row.clone(), padded: false });
                }
                self.union(&rows.iter().map(|row| select(unit.clone(), row.clone(), span)).collect::<Vec<_>>())
            }
            (Rel::Project(exprs), [input]) => {
                let input = self.lift(input)?;
                self.project(input, exprs)
            }
            (Rel::Filter(condition), [input]) => {
                let input = self.lift(input)?;
                Ok(self.filter(input, condition))
            }
            (Rel::Join { kind, condition }, [left, right]) => self.join(left, right, *kind, condition),
            (Rel::Union, inputs) => self.union(inputs),
            (Rel::Aggregate { keys, calls }, [input]) => {
                let mut read: BTreeSet<_> = keys.iter().copied().collect();
                read.extend(calls.iter().flat_map(|call| call.args.iter().copied().chain(call.filter)));
                let input = self.keyed(input, &|column| read.contains(&column))?;
                aggregate(input, keys, calls, span)
            }
            (Rel::Sort { offset: 0, limit: None, .. }, [input]) => self.lift(input),
            (Rel::Match(_) | Rel::TemporalJoin { .. }, _) | (_, [] | [_, _, ..]) => {
                let message = "MATCH_RECOGNIZE and temporal joins cannot read the columns of an enclosing query";
                Err(Error::invalid(message).at(span))
            }
            (_, [input]) => {
                let input = self.keyed(input, &|_| true)?;
                per_key(plan, input)
            }
        }
    }

    fn is_correlated(&self, expr: &Expr) -> bool {
        expr.any(&|part| part.as_column().is_some_and(|position| split_position(position).0 == self.level))
    }

    fn project(&mut self, mut input: Lifted, exprs: &[Expr]) -> Result<Lifted> {
        if input.outputs.iter().any(|output| size(output, &|_| 1) > LARGEST_OUTPUT) {
            input = self.with_plain_outputs(input)?;
        }
        input.outputs = exprs.iter().map(|expr| substitute(expr, &input.outputs)).collect();
        Ok(input)
    }

    fn filter(&self, mut input: Lifted, condition: &Expr) -> Lifted {
        let conjuncts = substitute(condition, &input.outputs).conjuncts();
        let (correlated, local): (Vec<_>, _) = conjuncts.into_iter().partition(|conjunct| self.is_correlated(conjunct));
        input.conditions.extend(correlated);
        Lifted { plan: filter(input.plan, local, self.span), ..input }
    }

    /// Makes every output a column of the plan.
    pub fn with_plain_outputs(&mut self, mut lifted: Lifted) -> Result<Lifted> {
        if lifted.padded || lifted.outputs.iter().any(|output| self.is_correlated(output)) {
            lifted = self.join_domain(lifted)?;
        }
        let mut added = Vec::new();
        for output in &mut lifted.outputs {
            if output.as_column().is_none_or(|position| split_position(position).0 > 0) {
                let column = Expr::column(lifted.plan.width() + added.len(), output.ty.clone());
                added.push(std::mem::replace(output, column));
            }
        }
        Ok(Lifted { plan: append(lifted.plan, added, self.span), ..lifted })
    }

    /// Joins the plan to the domain. The result's conditions are [`Lifter::equals_domain`] of its first columns.
    fn join_domain(&mut self, lifted: Lifted) -> Result<Lifted> {
        let (input, named, span) = (self.input, &self.named, self.span);
        let domain =
            self.domain.get_or_insert_with(|| input.clone().aggregate(named.clone(), Vec::new(), span)).clone();
        let bind = |expr: &Expr| {
            expr.remap(|position| match split_position(position) {
                (0, column) => named.len() + column,
                (level, column) if level == self.level => named.partition_point(|&other| other < column),
                _ => position,
            })
        };
        let conditions: Vec<_> = lifted.conditions.iter().map(bind).collect();
        let plan = match (lifted.padded, is_unit(&lifted.plan)) {
            (true, _) => domain.join(lifted.plan, JoinKind::Left, Expr::and(conditions), span),
            (false, true) => filter(domain, conditions, span),
            (false, false) => domain.join(lifted.plan, JoinKind::Inner, Expr::and(conditions), span),
        };
        let outputs = lifted.outputs.iter().map(bind).collect();
        Ok(Lifted { conditions: self.equals_domain(0)?, plan, outputs, padded: false })
    }

    /// That the columns from `first` on hold the outer row's values.
    fn equals_domain(&self, first: usize) -> Result<Vec<Expr>> {
        let equality = |(index, &column): (usize, &usize)| {
            let ty = &self.input.fields()[column].ty;
            let sides = vec![outer(self.level, column, ty.clone()), Expr::column(first + index, ty.clone())];
            call(if ty.nullable { "IS NOT DISTINCT FROM" } else { "=" }, sides)
        };
        self.named.iter().enumerate().map(equality).collect()
    }

    /// A plan of the subquery's columns, then the domain's.
    fn over_domain(&mut self, plan: &Plan) -> Result<Plan> {
        let lifted = self.lift(plan)?;
        let Lifted { plan, mut outputs, .. } = self.join_domain(lifted)?;
        outputs.extend((0..self.named.len()).map(|column| plan.column(column)));
        Ok(select(plan, outputs, self.span))
    }

    /// Lifts the input of an operator that works on whole groups of rows, and reads the columns that `is_read` picks.
    fn keyed(&mut self, plan: &Plan, is_read: &dyn Fn(usize) -> bool) -> Result<Keyed> {
        let mut lifted = self.lift(plan)?;
        for (_, output) in lifted.outputs.iter_mut().enumerate().filter(|(column, _)| !is_read(*column)) {
            *output = boolean(true);
        }
        let passes = |condition: &Expr| !reads_plan(condition) || self.inner_side(condition).is_some();
        if !lifted.conditions.iter().all(passes) || lifted.outputs.iter().any(|output| self.is_correlated(output)) {
            lifted = self.join_domain(lifted)?;
        }
        let Lifted { plan, mut conditions, mut outputs, .. } = lifted;
        let width = outputs.len();
        for condition in &mut conditions {
            if let Some(side) = self.inner_side(condition) {
                let mut args = condition.args().to_vec();
                let key = Expr::column(outputs.len(), args[side].ty.clone());
                outputs.push(std::mem::replace(&mut args[side], key));
                *condition = with_args(condition, args);
            }
        }
        Ok(Keyed { plan: select(plan, outputs, self.span), width, conditions })
    }

    /// For an equality of the outer row with the plan's, the argument that reads the plan.
    fn inner_side(&self, condition: &Expr) -> Option<usize> {
        let sides = Equality::of(condition)?.sides;
        (0..2).find(|&side| reads_plan(sides[side]) && !self.is_correlated(sides[side]) && !reads_plan(sides[1 - side]))
    }

    fn union(&mut self, inputs: &[Plan]) -> Result<Lifted> {
        let branches = inputs.iter().map(|input| self.over_domain(input)).collect::<Result<_>>()?;
        let (plan, width) = (Plan::union(branches, self.span), inputs[0].width());
        let outputs = plan.columns()[..width].to_vec();
        Ok(Lifted { conditions: self.equals_domain(width)?, plan, outputs, padded: false })
    }

    fn join(&mut self, left: &Plan, right: &Plan, kind: JoinKind, condition: &Expr) -> Result<Lifted> {
        if kind == JoinKind::Inner {
            let (mut left, right) = (self.lift(left)?, self.lift(right)?);
            let width = left.plan.width();
            left.conditions.extend(right.conditions.iter().map(|condition| shift(condition, width)));
            left.outputs.extend(right.outputs.iter().map(|output| shift(output, width)));
            let plan = match (is_unit(&left.plan), is_unit(&right.plan)) {
                (true, _) => right.plan,
                (_, true) => left.plan,
                _ => left.plan.join(right.plan, kind, boolean(true), self.span),
            };
            return Ok(self.filter(Lifted { plan, ..left }, condition));
        }
        if kind.keeps_unmatched(1) {
            return self.join_over_domain(left, right, kind, condition);
        }
        let (mut left, right) = (self.lift(left)?, self.lift(right)?);
        let right = self.with_plain_outputs(right)?;
        let needs_domain = !right.conditions.is_empty() || {
            let outputs: Vec<_> = left.outputs.iter().chain(&right.outputs).cloned().collect();
            self.is_correlated(&substitute(condition, &outputs))
        };
        if needs_domain {
            left = self.join_domain(left)?;
        }
        let width = left.plan.width();
        let right_outputs = right.outputs.iter().map(|output| shift(output, width));
        let both: Vec<_> = left.outputs.iter().cloned().chain(right_outputs).collect();
        let correlation = right.conditions.iter().map(|condition| shift(condition, width));
        let condition = self.read_domain(&Expr::and(correlation.chain([substitute(condition, &both)])), 0);
        let plan = left.plan.join(right.plan, kind, condition, self.span);
        if kind == JoinKind::Left {
            let padded = both[left.outputs.len()..].iter().filter_map(Expr::as_column);
            left.outputs.extend(padded.map(|column| plan.column(column)));
        }
        Ok(Lifted { plan, ..left })
    }

    /// Reads the outer row's values from the columns from `first` on.
    fn read_domain(&self, expr: &Expr, first: usize) -> Expr {
        expr.remap(|position| match split_position(position) {
            (level, column) if level == self.level => first + self.named.partition_point(|&other| other < column),
            _ => position,
        })
    }

    /// A right or full join, of inputs that each carry the domain.
    fn join_over_domain(&mut self, left: &Plan, right: &Plan, kind: JoinKind, condition: &Expr) -> Result<Lifted> {
        let (left_width, right_width, keys) = (left.width(), right.width(), self.named.len());
        let (left, right) = (self.over_domain(left)?, self.over_domain(right)?);
        let right_keys = left.width() + right_width;
        let place = |column: usize| if column < left_width { column } else { column + keys };
        let condition = condition.remap(|at| if split_position(at).0 == 0 { place(at) } else { at });
        let mut conditions = vec![self.read_domain(&condition, left_width)];
        for key in 0..keys {
            let other = Expr::column(right_keys + key, right.fields()[right_width + key].ty.clone());
            conditions.push(call("IS NOT DISTINCT FROM", vec![left.column(left_width + key), other])?);
        }
        let joined = left.join(right, kind, Expr::and(conditions), self.span);
        let mut columns: Vec<_> = (0..left_width + right_width).map(|column| joined.column(place(column))).collect();
        for key in 0..keys {
            columns.push(call("COALESCE", vec![joined.column(left_width + key), joined.column(right_keys + key)])?);
        }
        let plan = select(joined, columns, self.span);
        let outputs = plan.columns()[..left_width + right_width].to_vec();
        Ok(Lifted { conditions: self.equals_domain(outputs.len())?, plan, outputs, padded: false })
    }
}

fn aggregate(input: Keyed, keys: &[usize], calls: &[AggregateCall], span: Span) -> Result<Lifted> {
    let all_keys: Vec<_> = keys.iter().copied().chain(input.width..input.plan.width()).collect();
    let first_call = all_keys.len();
    let conditions = move_keys(&input, keys.len());
    let plan = input.plan.aggregate(all_keys, calls.to_vec(), span);
    let mut outputs: Vec<_> = (0..keys.len()).map(|key| plan.column(key)).collect();
    for (index, aggregate) in calls.iter().enumerate() {
        let mut result = plan.column(first_call + index);
        result.ty.nullable |= keys.is_empty();
        outputs.push(match aggregate.value_of_no_rows().filter(|_| keys.is_empty()) {
            Some(value) => call("COALESCE", vec![result, value])?,
            None => result,
        });
    }
    Ok(Lifted { plan, conditions, outputs, padded: keys.is_empty() })
}

/// Does what `node` does, apart for each value of the input's keys.
fn per_key(node: &Plan, input: Keyed) -> Result<Lifted> {
    let (span, width, keyed_width) = (node.span(), input.width, input.plan.width());
    let with_keys = |columns: &[usize]| columns.iter().copied().chain(width..keyed_width).collect::<Vec<_>>();
    let key_columns = input.plan.columns().split_off(width);
    // Where the keys are in the result. The node's own columns are on both sides of them.
    let mut first_key = width;
    let plan = match node.rel() {
        Rel::Over { partition, order, calls } => {
            input.plan.clone().over(with_keys(partition), order.clone(), calls.clone(), span)
        }
        Rel::Sort { order, offset, limit } => {
            let numbered = input.plan.clone().over(with_keys(&[]), order.clone(), vec![OverCall::RowNumber], span);
            let bound = |operator, rows: u64| {
                call(operator, vec![numbered.column(keyed_width), bigint(i64::try_from(rows).unwrap_or(i64::MAX))])
            };
            let last = limit.map_or(u64::MAX, |limit| limit.saturating_add(*offset));
            let bounds = vec![bound(">", *offset)?, bound("<=", last)?];
            filter(numbered, bounds, span)
        }
        Rel::Window(window) if window.kind.partition().is_some() => {
            let mut window = window.clone();
            if let WindowKind::Session { partition, .. } | WindowKind::Anchored { partition, .. } = &mut window.kind {
                *partition = with_keys(partition);
            }
            input.plan.clone().window(window, span)?
        }
        Rel::Expand(projections) => {
            first_key = node.width();
            let projections = projections.iter().map(|exprs| [exprs, &key_columns[..]].concat()).collect();
            let fields = [node.fields(), &input.plan.fields()[width..]].concat();
            Plan::new(Rel::Expand(projections), vec![input.plan.clone()], fields, span)
        }
        Rel::Replicate => {
            first_key = node.width();
            let mut columns = input.plan.columns();
            columns[first_key..].rotate_left(1);
            let copies_last = select(input.plan.clone(), columns, span);
            let fields = copies_last.fields()[..keyed_width - 1].to_vec();
            Plan::new(Rel::Replicate, vec![copies_last], fields, span)
        }
        rel => {
            let fields: Vec<Field> = [input.plan.fields(), &node.fields()[width..]].concat();
            Plan::new(rel.clone(), vec![input.plan.clone()], fields, span)
        }
    };
    let place = |column: usize| if column < first_key { column } else { column + key_columns.len() };
    let outputs = (0..node.width()).map(|column| plan.column(place(column))).collect();
    Ok(Lifted { conditions: move_keys(&input, first_key), plan, outputs, padded: false })
}

/// The conditions, for a plan that has the keys from `first` on.
fn move_keys(input: &Keyed, first: usize) -> Vec<Expr> {
    let place =
        |position: usize| if split_position(position).0 == 0 { position - input.width + first } else { position };
    input.conditions.iter().map(|condition| condition.remap(place)).collect()
}

fn reads_plan(expr: &Expr) -> bool {
    expr.any(&|part| part.as_column().is_some_and(|position| split_position(position).0 == 0))
}

/// Like [`Expr::substitute`], but leaves outer references.
fn substitute(expr: &Expr, columns: &[Expr]) -> Expr {
    expr.replace(&mut |part| columns.get(part.as_column()?).cloned())
}

fn shift(expr: &Expr, by: usize) -> Expr {
    expr.remap(|position| if split_position(position).0 == 0 { position + by } else { position })
}
