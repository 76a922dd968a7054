//! Conditions in the form that other rules look for, and the conditions that follow from them.

use std::collections::HashSet;

use freshet_data::Result;
use freshet_expr::{Expr, call};

use crate::planner::PlanSettings;
use crate::planner::exprs::{Equality, Reads, reads};

/// The conjuncts of a condition: folded, with `BETWEEN` as two comparisons, and with what all branches of an `OR` have in
/// common taken out of it.
pub fn split(condition: &Expr, settings: &PlanSettings) -> Result<Vec<Expr>> {
    let mut conjuncts = Vec::new();
    let mut pending = settings.fold(condition).conjuncts();
    pending.reverse();
    while let Some(conjunct) = pending.pop() {
        let parts = match conjunct.as_call() {
            Some(("BETWEEN", [value, low, high])) if value.is_deterministic() => {
                let bound = |operator, bound: &Expr| call(operator, vec![value.clone(), bound.clone()]);
                vec![settings.fold(&bound(">=", low)?), settings.fold(&bound("<=", high)?)]
            }
            Some(("IS TRUE", [inner])) => inner.clone().conjuncts(),
            Some(("NOT", [inner])) if inner.args_of("IS DISTINCT FROM").is_some() => {
                vec![call("IS NOT DISTINCT FROM", inner.args().to_vec())?]
            }
            Some(("OR", branches)) if let Some(parts) = factor(branches) => parts,
            _ => {
                conjuncts.push(conjunct);
                continue;
            }
        };
        pending.extend(parts.into_iter().rev());
    }
    Ok(conjuncts)
}

/// `(a AND b) OR (a AND c)` as `a`, `b OR c`. A part that can fail stays behind whatever guards it.
fn factor(branches: &[Expr]) -> Option<Vec<Expr>> {
    let mut branches: Vec<_> = branches.iter().map(|branch| branch.clone().conjuncts()).collect();
    let in_all = |part: &&Expr| branches[1..].iter().all(|branch| branch.contains(part));
    let movable = |part: &&Expr| part.is_deterministic() && !part.can_fail();
    let mut common: Vec<_> = branches.first()?.iter().filter(in_all).filter(movable).cloned().collect();
    if common.is_empty() {
        return None;
    }
    branches.iter_mut().for_each(|branch| branch.retain(|part| !common.contains(part)));
    if branches.iter().all(|branch| !branch.is_empty()) {
        common.push(Expr::or(branches.into_iter().map(Expr::and)));
    }
    Some(common)
}

/// Drops repeats, and keeps the order.
pub fn distinct(mut conditions: Vec<Expr>) -> Vec<Expr> {
    if conditions.len() > 1 {
        let mut seen = HashSet::new();
        conditions.retain(|condition| !condition.is_deterministic() || seen.insert(condition.clone()));
    }
    conditions
}

/// What an `OR` over both inputs of a join says about one of them: `(l1 AND r1) OR (l2 AND r2)` gives `l1 OR l2`.
pub fn implied_by_branches(condition: &Expr, side: Reads, left_width: usize) -> Option<Expr> {
    let branches = condition.args_of("OR").filter(|_| reads(condition, left_width) == Reads::Both)?;
    let own_part = |branch: &Expr| {
        let mut parts = branch.clone().conjuncts();
        parts.retain(|part| reads(part, left_width) == side && part.is_deterministic() && !part.can_fail());
        (!parts.is_empty()).then(|| Expr::and(parts))
    };
    branches.iter().map(own_part).collect::<Option<Vec<_>>>().map(Expr::or)
}

/// What `known` says about single columns of one input of a join, said of the other input's columns that `matching`
/// makes equal to them: `l = 5` and `l = r` give `r = 5`.
pub fn implied_by_equalities(known: &[Expr], matching: &[Expr], side: Reads, left_width: usize) -> Vec<Expr> {
    let (mut implied, mut about) = (Vec::new(), std::collections::HashMap::<_, Vec<_>>::new());
    for condition in known.iter().filter(|known| known.is_deterministic() && !known.can_fail()) {
        if let [column] = Vec::from_iter(condition.columns())[..] {
            about.entry(column).or_default().push(condition);
        }
    }
    for equality in matching.iter().filter_map(|condition| Equality::across(condition, left_width)) {
        let [from, to] = if side == Reads::Right { equality.sides } else { [equality.sides[1], equality.sides[0]] };
        // 0.0 equals -0.0, yet a condition can tell them apart.
        let Some(column) = from.as_column().filter(|_| from.ty.kind == to.ty.kind && !from.ty.kind.is_floating())
        else {
            continue;
        };
        let conditions = about.get(&column).into_iter().flatten();
        if to.as_column().is_some() {
            implied.extend(
                conditions.map(|condition| condition.replace(&mut |part| part.as_column().map(|_| to.clone()))),
            );
        }
    }
    implied
}
