//! `GROUP BY`: its keys, grouping sets and window, and the calls that read its groups.

use std::collections::{BTreeSet, HashMap};

use freshet_data::{Error, Result, Scalar, Span, TypeKind};
use freshet_expr::{Expr, call};

use super::aggregate::{Aggregate, GROUPING_FUNCTIONS};
use super::expr::{Rows, check_arity, check_plain};
use super::hints::Ttl;
use super::window::{self, GroupWindow};
use super::{Binder, Extension};
use crate::logical::Plan;
use crate::syntax::ast::{self, Call, ExprKind};

const MAX_GROUPING_SETS: usize = 4096;

/// Positions among the keys.
type Sets = Vec<BTreeSet<usize>>;

pub struct Groups<'a> {
    pub plan: Plan,
    /// The column of `plan` that holds each key.
    pub keys: HashMap<Expr, Expr>,
    /// The value of each call, over `plan`.
    pub calls: Vec<(&'a ast::Expr, Expr)>,
}

#[derive(Default)]
struct Keys {
    list: Vec<Expr>,
    positions: HashMap<Expr, usize>,
    window: Option<GroupWindow>,
}

/// Whether it is a call that makes its query an aggregation.
pub fn reads_group(binder: &Binder, expr: &ast::Expr) -> bool {
    expr.as_call().is_some_and(|call| {
        call.over.is_none() && (binder.is_aggregate(&call.name) || window::shape_of_property(&call.name.text).is_some())
    })
}

impl Binder<'_> {
    /// `calls` are the parts of the query for which [`reads_group`] holds.
    pub(super) fn group<'e>(
        &mut self,
        mut rows: Rows,
        by: &[ast::Expr],
        calls: &[&'e ast::Expr],
        ttl: Ttl,
        span: Span,
    ) -> Result<Groups<'e>> {
        let mut keys = Keys::default();
        let sets = self.grouping_sets(&mut rows, by, &mut keys)?;
        let never_empty = keys.window.is_some() || sets.iter().all(|set| !set.is_empty());
        let first_bound = keys.list.len();
        let set_column = first_bound + if keys.window.is_some() { 3 } else { 0 };
        let first_result = set_column + usize::from(sets.len() > 1);

        rows.clause = "the argument of an aggregate";
        let aliases = rows.aliases.take();
        let mut aggregates: Vec<Aggregate> = Vec::new();
        let mut results = HashMap::new();
        let mut values = Vec::new();
        for &expr in calls {
            let Some(written) = expr.as_call() else { continue };
            let value = if GROUPING_FUNCTIONS.contains(&written.name.text.as_str()) {
                rows.aliases = aliases;
                let value = self.grouping_function(&mut rows, written, &keys, &sets, set_column);
                rows.aliases = None;
                value
            } else if self.is_aggregate(&written.name) {
                self.aggregate(&mut rows, written, never_empty).and_then(|aggregate| {
                    let position = *results.entry(aggregate.clone()).or_insert_with(|| {
                        aggregates.push(aggregate.clone());
                        first_result + aggregates.len() - 1
                    });
                    aggregate.value(position)
                })
            } else {
                self.window_property(&mut rows, written, keys.window.as_ref(), first_bound)
            };
            values.push((expr, value.map_err(|error| error.at(expr.span))?));
        }

        let mut input = Extension::new(&rows.plan);
        let mut key_columns = input.positions(&keys.list);
        let calls = aggregates.iter().map(|aggregate| aggregate.place(|arg| input.position(arg))).collect();
        let mut plan = match &keys.window {
            Some(window) => window.assign(input, &key_columns)?,
            None => input.finish(span),
        };
        key_columns.extend(plan.width() - (set_column - first_bound)..plan.width());
        plan = if sets.len() == 1 {
            plan.aggregate(key_columns, calls, span)
        } else {
            let sets: Vec<_> =
                sets.into_iter().map(|set| set.into_iter().chain(first_bound..set_column).collect()).collect();
            plan.grouping_sets(&key_columns, &sets, calls, span)
        };
        let keys = keys.list.into_iter().zip(plan.columns()).collect();
        Ok(Groups { plan: plan.with_ttl([ttl, None]), keys, calls: values })
    }

    fn grouping_sets(&mut self, rows: &mut Rows, by: &[ast::Expr], keys: &mut Keys) -> Result<Sets> {
        let mut sets = vec![BTreeSet::new()];
        let mut distinct = false;
        for (index, mut element) in by.iter().enumerate() {
            if let (0, ExprKind::Operator("GROUP BY DISTINCT", first)) = (index, &element.kind) {
                (element, distinct) = (&first[0], true);
            }
            if let Some(window) = element.as_call().filter(|call| window::SHAPES.contains(&call.name.text.as_str())) {
                if keys.window.replace(self.group_window(rows, window, &window.name.text)?).is_some() {
                    return Err(Error::invalid("GROUP BY takes at most one window").at(element.span));
                }
                continue;
            }
            let more = self.grouping_element(rows, element, keys)?;
            check_set_count(sets.len() * more.len(), element.span)?;
            if let [only] = &more[..] {
                sets.iter_mut().for_each(|set| set.extend(only));
            } else {
                sets = sets.iter().flat_map(|set| more.iter().map(move |other| set | other)).collect();
            }
        }
        let mut seen = BTreeSet::new();
        sets.retain(|set| !distinct || seen.insert(set.clone()));
        Ok(sets)
    }

    fn grouping_element(&mut self, rows: &mut Rows, element: &ast::Expr, keys: &mut Keys) -> Result<Sets> {
        match &element.kind {
            ExprKind::Operator("GROUPING SETS", elements) => {
                let mut sets = Vec::new();
                for element in elements {
                    sets.extend(self.grouping_element(rows, element, keys)?);
                    check_set_count(sets.len(), element.span)?;
                }
                Ok(sets)
            }
            ExprKind::Call(call) if matches!(call.name.text.as_str(), "ROLLUP" | "CUBE") && call.over.is_none() => {
                check_plain(call)?;
                let parts = call.args.iter().map(|part| self.key_set(rows, part, keys)).collect::<Result<Sets>>()?;
                let union = |keep: &dyn Fn(usize) -> bool| {
                    parts
                        .iter()
                        .enumerate()
                        .filter(|(index, _)| keep(*index))
                        .flat_map(|(_, part)| part)
                        .copied()
                        .collect()
                };
                if call.name.text == "ROLLUP" {
                    check_set_count(parts.len() + 1, element.span)?;
                    return Ok((0..=parts.len()).rev().map(|length| union(&|index| index < length)).collect());
                }
                check_set_count(1 << parts.len().min(20), element.span)?;
                Ok((0..1_usize << parts.len()).rev().map(|mask| union(&|index| mask >> index & 1 == 1)).collect())
            }
            _ => Ok(vec![self.key_set(rows, element, keys)?]),
        }
    }

    /// One key, or a list of them in brackets.
    fn key_set(&mut self, rows: &mut Rows, element: &ast::Expr, keys: &mut Keys) -> Result<BTreeSet<usize>> {
        if let ExprKind::Operator("ROW", parts) = &element.kind {
            let sets = parts.iter().map(|part| self.key_set(rows, part, keys)).collect::<Result<Sets>>()?;
            return Ok(sets.into_iter().flatten().collect());
        }
        let key = self.expr(rows, element)?;
        let position = *keys.positions.entry(key.clone()).or_insert_with(|| {
            keys.list.push(key);
            keys.list.len() - 1
        });
        Ok([position].into())
    }

    /// Looks its value up by the number of the row's grouping set.
    fn grouping_function(
        &mut self,
        rows: &mut Rows,
        call: &Call,
        keys: &Keys,
        sets: &Sets,
        column: usize,
    ) -> Result<Expr> {
        let name = &call.name.text;
        check_plain(call)?;
        check_arity(call, if name == "GROUP_ID" { 0..=0 } else { 1..=62 })?;
        let mut values = vec![0; sets.len()];
        for arg in &call.args {
            let Some(key) = keys.positions.get(&self.expr(rows, arg)?) else {
                return Err(Error::invalid(format!("{name} takes only expressions of GROUP BY")).at(arg.span));
            };
            values.iter_mut().zip(sets).for_each(|(value, set)| *value = *value << 1 | i64::from(!set.contains(key)));
        }
        if name == "GROUP_ID" {
            let mut repeats = HashMap::new();
            values = sets.iter().map(|set| *repeats.entry(set).and_modify(|seen| *seen += 1).or_insert(0)).collect();
        }
        lookup(&values, column)
    }
}

fn lookup(values: &[i64], column: usize) -> Result<Expr> {
    let ty = TypeKind::BigInt.not_null();
    if values.iter().all(|value| *value == values[0]) {
        return Ok(Expr::literal(Scalar::Int(values[0]), ty));
    }
    let table = Scalar::List(values.iter().copied().map(Scalar::Int).collect());
    let table = Expr::literal(table, TypeKind::Array(ty.clone().into()).not_null());
    let index = call("+", vec![Expr::column(column, TypeKind::Int.not_null()), freshet_expr::literal::integer(1)])?;
    Ok(Expr { ty, ..call("ITEM", vec![table, index])? })
}

fn check_set_count(count: usize, span: Span) -> Result<()> {
    if count <= MAX_GROUPING_SETS {
        return Ok(());
    }
    Err(Error::invalid(format!("this makes more than {MAX_GROUPING_SETS} grouping sets")).at(span))
}
