//! The typed expression tree that plans carry.

use std::collections::BTreeSet;
use std::sync::Arc;

use freshet_data::{Scalar, SqlType, TypeKind};
use serde::{Deserialize, Serialize};

use crate::Sandbox;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Expr {
    pub kind: ExprKind,
    pub ty: SqlType,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ExprKind {
    /// A column of the input, by position.
    Column(usize),
    Literal(Scalar),
    /// Any operator or function, with implicit casts already made explicit.
    Call {
        function: Arc<str>,
        args: Vec<Expr>,
    },
}

impl Expr {
    pub fn column(index: usize, ty: SqlType) -> Self {
        Self { kind: ExprKind::Column(index), ty }
    }

    pub fn literal(value: Scalar, ty: SqlType) -> Self {
        Self { kind: ExprKind::Literal(value), ty }
    }

    /// A call whose arguments and type are already right.
    pub(crate) fn raw(function: &str, args: Vec<Self>, ty: SqlType) -> Self {
        Self { kind: ExprKind::Call { function: function.into(), args }, ty }
    }

    pub fn as_column(&self) -> Option<usize> {
        match self.kind {
            ExprKind::Column(index) => Some(index),
            _ => None,
        }
    }

    pub fn as_literal(&self) -> Option<&Scalar> {
        match &self.kind {
            ExprKind::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub(crate) fn as_text(&self) -> Option<&str> {
        match self.as_literal()? {
            Scalar::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The function's name, in upper case, and its arguments.
    pub fn as_call(&self) -> Option<(&str, &[Self])> {
        match &self.kind {
            ExprKind::Call { function, args } => Some((function, args)),
            _ => None,
        }
    }

    /// The arguments, if this calls `name`.
    pub fn args_of(&self, name: &str) -> Option<&[Self]> {
        self.as_call().filter(|(function, _)| *function == name).map(|(_, args)| args)
    }

    /// None for a column or a literal.
    pub fn args(&self) -> &[Self] {
        self.as_call().map_or(&[], |(_, args)| args)
    }

    pub fn is_true(&self) -> bool {
        self.as_literal() == Some(&Scalar::Bool(true))
    }

    pub fn is_null(&self) -> bool {
        self.as_literal() == Some(&Scalar::Null)
    }

    /// Visits this expression and every one inside it, parents first.
    pub fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        visit(self);
        self.args().iter().for_each(|arg| arg.visit(visit));
    }

    /// Whether `test` holds for this expression or any inside it.
    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.args().iter().any(|arg| arg.any(test))
    }

    /// The columns that it reads.
    pub fn columns(&self) -> BTreeSet<usize> {
        let mut columns = BTreeSet::new();
        self.visit(&mut |expr| columns.extend(expr.as_column()));
        columns
    }

    /// Replaces each outermost part for which `replace` gives something, which must be of the same [`TypeKind`].
    #[must_use]
    pub fn replace(&self, replace: &mut dyn FnMut(&Self) -> Option<Self>) -> Self {
        replace(self).unwrap_or_else(|| match &self.kind {
            ExprKind::Call { function, args } => {
                let args = args.iter().map(|arg| arg.replace(replace)).collect();
                Self { kind: ExprKind::Call { function: function.clone(), args }, ty: self.ty.clone() }
            }
            _ => self.clone(),
        })
    }

    /// Renumbers the columns.
    #[must_use]
    pub fn remap(&self, mut position: impl FnMut(usize) -> usize) -> Self {
        self.replace(&mut |expr| Some(Self::column(position(expr.as_column()?), expr.ty.clone())))
    }

    /// Puts `columns[i]` in place of column `i`.
    #[must_use]
    pub fn substitute(&self, columns: &[Self]) -> Self {
        self.replace(&mut |expr| Some(columns[expr.as_column()?].clone()))
    }

    /// The conditions that must all hold. `TRUE` has none.
    pub fn conjuncts(self) -> Vec<Self> {
        self.operands("AND", true)
    }

    /// Joins `BOOLEAN` conditions with `AND`. None give `TRUE`.
    pub fn and(conditions: impl IntoIterator<Item = Self>) -> Self {
        Self::connect("AND", true, conditions.into_iter().collect())
    }

    /// Joins `BOOLEAN` conditions with `OR`. None give `FALSE`.
    pub fn or(conditions: impl IntoIterator<Item = Self>) -> Self {
        Self::connect("OR", false, conditions.into_iter().collect())
    }

    fn operands(self, connective: &str, neutral: bool) -> Vec<Self> {
        match self.kind {
            ExprKind::Call { function, args } if *function == *connective => args,
            ExprKind::Literal(Scalar::Bool(value)) if value == neutral => Vec::new(),
            _ => vec![self],
        }
    }

    fn connect(connective: &str, neutral: bool, conditions: Vec<Self>) -> Self {
        // Growing the first operand's own list keeps `a OR b OR c ...`, built pair by pair, from being copied each time.
        let nullable = conditions.iter().any(|condition| condition.ty.nullable);
        let mut parts = conditions.into_iter().map(|condition| condition.operands(connective, neutral));
        let mut args = parts.next().unwrap_or_default();
        args.extend(parts.flatten());
        match args.len() {
            0 => Self::literal(Scalar::Bool(neutral), TypeKind::Boolean.not_null()),
            1 => args.remove(0),
            _ => Self::raw(connective, args, SqlType { kind: TypeKind::Boolean, nullable }),
        }
    }
}

/// The session's settings that change what an expression gives.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    /// `table.local-time-zone`
    pub time_zone: String,
    #[serde(default)]
    pub sandbox: Sandbox,
}

impl Environment {
    pub fn in_zone(time_zone: &str) -> Self {
        Self { time_zone: time_zone.into(), sandbox: Sandbox::default() }
    }
}

impl Default for Environment {
    fn default() -> Self {
        Self::in_zone("UTC")
    }
}
