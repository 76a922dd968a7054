//! Lookup joins: temporal joins on processing time. The right side is not read as a stream, but asked by key.
//!
//! A key is a column of the table that the condition equates with a constant or an expression of the left side. Any
//! filters and projections above the table become part of the join.

use freshet_data::{Error, Field, Result, TypeKind};
use freshet_expr::{Expr, comparison_type, try_cast};
use freshet_plan::{Dimension, JoinKind, LookupJoin, Operator, TableColumn};

use super::roles::{Clock, Role};
use super::{Lowered, Lowering};
use crate::logical::{LookupHint, Plan, Rel, Scan};
use crate::planner::exprs::{size, without_widening};

/// Each of a chain of views can double an expression.
const LARGEST_EXPRESSION: usize = 10_000;

/// A table under filters and projections. Expressions are over what its connector gives.
struct Flattened<'a> {
    scan: &'a Scan,
    columns: Vec<Expr>,
    filters: Vec<Expr>,
}

struct Key {
    /// Of the table.
    column: usize,
    /// Over the left side.
    value: Expr,
    /// The conjunct that holds for every row that it finds, if one does.
    settles: Option<usize>,
}

impl Lowering<'_> {
    pub(super) fn lookup_join(
        &mut self,
        plan: &Plan,
        kind: JoinKind,
        condition: &Expr,
        hint: LookupHint,
    ) -> Result<Lowered> {
        let (left, left_columns) = (self.input(plan)?, plan.inputs()[0].columns());
        let Flattened { scan, columns: values, filters } = flatten(&plan.inputs()[1])?;
        let (table, width) = (&scan.table, scan.read.len());
        let shifted = left_columns.iter().map(|column| column.remap(|column| width + column));
        let condition = substitute(condition, &shifted.chain(values.iter().cloned()).collect::<Vec<_>>())?;
        let conjuncts = filters.iter().chain([&condition]).flat_map(|test| self.settings.fold(test).conjuncts());
        let mut conjuncts: Vec<_> = conjuncts.collect();

        let mut keys: Vec<_> = (0..conjuncts.len()).filter_map(|at| key(&conjuncts, at, scan)).collect();
        keys.sort_by_key(|key| (key.column, key.value.columns().is_empty()));
        keys.dedup_by_key(|key| key.column);
        let traits = self.connectors.lookup(table, &keys.iter().map(|key| key.column).collect::<Vec<_>>())?;
        keys.retain(|key| traits.keys.contains(&key.column));
        if keys.is_empty() {
            return Err(Error::invalid(format!(
                "a lookup join needs an equality on a column of table \"{}\"",
                table.name
            ))
            .with_hint("put the column alone on one side of =, and any cast or function on the other"));
        }
        let mut places = 0..;
        conjuncts.retain(|_| places.next().is_some_and(|at| keys.iter().all(|key| key.settles != Some(at))));

        let (asked, key_values): (Vec<_>, Vec<_>) = keys.into_iter().map(|key| (key.column, key.value)).unzip();
        let (input, keys) = self.with_columns(left.step, &key_values, plan.span());
        let remembers = self.steps[input].updating;
        let varying = keys.iter().zip(&key_values).filter(|(_, value)| !value.columns().is_empty());
        let varying: Vec<_> = varying.map(|(&key, _)| key).collect();
        let partition = match self.steps[input].upsert_keys.first() {
            _ if hint.retry.is_some() => Some(keys.clone()),
            _ if hint.shuffle && !varying.is_empty() => Some(varying),
            // Rows are nearly always divided by it already, and it stays an upsert key.
            Some(key) if remembers => Some(key.clone()),
            _ => remembers.then(|| keys.clone()),
        };
        let field = |(column, ty): &(TableColumn, _)| {
            let name = match column {
                TableColumn::Physical(index) => &table.columns[*index].name,
                TableColumn::Metadata(key) => key,
            };
            (column.clone(), Field::new(name, Clone::clone(ty)))
        };
        let has_primary_key = table.primary_key.as_ref().is_some_and(|key| key.iter().all(|at| asked.contains(at)));
        let join = LookupJoin {
            dimension: Dimension { table: table.clone(), keys: asked, columns: scan.read.iter().map(field).collect() },
            keys,
            condition: (!conjuncts.is_empty()).then(|| Expr::and(conjuncts)),
            keep: (0..left_columns.len()).collect(),
            values: values.iter().map(|value| self.settings.fold(value)).collect(),
            outer: kind == JoinKind::Left,
            unique: has_primary_key && traits.keeps_primary_key,
            remembers,
            retry: hint.retry,
            partition,
        };
        // It holds the watermark for the rows that it delays, but cannot hold the clock.
        let role =
            |role: &Role| Role { window: role.window.filter(|(_, window)| window.clock == Clock::Event), ..*role };
        Ok(self.emit(plan, Operator::LookupJoin(Box::new(join)), &[input], left.roles.iter().map(role).collect()))
    }
}

fn flatten(plan: &Plan) -> Result<Flattened<'_>> {
    match plan.rel() {
        Rel::Scan(scan) => {
            let columns = scan.columns.iter().map(|(_, expr)| expr.clone()).collect();
            Ok(Flattened { scan, columns, filters: Vec::new() })
        }
        Rel::Project(exprs) => {
            let below = flatten(&plan.inputs()[0])?;
            let columns = exprs.iter().map(|expr| substitute(expr, &below.columns)).collect::<Result<_>>()?;
            Ok(Flattened { columns, ..below })
        }
        Rel::Filter(condition) => {
            let mut below = flatten(&plan.inputs()[0])?;
            below.filters.push(substitute(condition, &below.columns)?);
            Ok(below)
        }
        _ => Err(Error::invalid("a lookup join needs a table, or a view that only filters and projects one")
            .with_hint("to join to the latest rows of a query, use a regular join")),
    }
}

fn substitute(expr: &Expr, columns: &[Expr]) -> Result<Expr> {
    if size(expr, &|column| size(&columns[column], &|_| 1)) > LARGEST_EXPRESSION + size(expr, &|_| 1) {
        return Err(Error::invalid(format!("the views above the table of this lookup join expand to more than can be planned, which is {LARGEST_EXPRESSION} parts"))
            .with_hint("join to the table itself, and work the columns out afterwards"));
    }
    Ok(expr.substitute(columns))
}

/// The key that a conjunct gives. It is over the table's columns, then the left side's.
fn key(conjuncts: &[Expr], at: usize, scan: &Scan) -> Option<Key> {
    let [a, b] = conjuncts[at].args_of("=").filter(|_| conjuncts[at].is_deterministic())? else { return None };
    let width = scan.read.len();
    [(a, b), (b, a)].into_iter().find_map(|(own, other)| {
        let (TableColumn::Physical(column), ty) = scan.read.get(without_lossless_cast(own).as_column()?)? else {
            return None;
        };
        if ty.kind.is_nested() || other.columns().first().is_some_and(|&column| column < width) {
            return None;
        }
        let value = without_widening(other).remap(|column| column - width);
        let (from, to) = (&value.ty.kind, &ty.kind);
        // A cast would cut or pad text, which sources do not do.
        let is_same_bytes = from == to || from.is_text() && to.is_text() || from.is_binary() && to.is_binary();
        let fits = from.integer_range().zip(to.integer_range()).is_some_and(|(from, to)| from.end() <= to.end());
        if is_same_bytes || fits {
            return Some(Key { column: *column, value, settles: Some(at) });
        }
        // Only the nearest value of the column's type can be equal, and the condition tests whether it is.
        is_same_family(from, to).then_some(Key {
            column: *column,
            value: try_cast(value.clone(), to).ok()?,
            settles: None,
        })
    })
}

/// Looks through the cast with which `=` gives its sides one type.
fn without_lossless_cast(expr: &Expr) -> &Expr {
    let expr = without_widening(expr);
    match expr.args_of("CAST") {
        Some([inner])
            if is_same_family(&inner.ty.kind, &expr.ty.kind)
                && comparison_type(&inner.ty.kind, &expr.ty.kind).as_ref() == Some(&expr.ty.kind) =>
        {
            inner
        }
        _ => expr,
    }
}

fn is_same_family(a: &TypeKind, b: &TypeKind) -> bool {
    a.is_numeric() && b.is_numeric() || std::mem::discriminant(a) == std::mem::discriminant(b)
}
