//! Gives a parameter's value a type. It is that of what it is compared with or written to. Anywhere else it is text,
//! unless a function or an operator refuses text there: then it is the number, date, time or truth that it spells.

use freshet_data::{Error, Result, Scalar, TypeKind};
use freshet_expr::{Expr, call, literal};

use super::Binder;
use super::expr::Rows;
use crate::syntax::ast::{self, Body, ExprKind, Item, Parameter, Query};

const ORDERINGS: [&str; 8] = ["<", "<=", ">", ">=", "BETWEEN", "BETWEEN SYMMETRIC", "GREATEST", "LEAST"];

/// The other calls whose arguments are all of one kind.
const ALIKE: [&str; 9] =
    ["=", "<>", "IN", "IS DISTINCT FROM", "IS NOT DISTINCT FROM", "COALESCE", "IFNULL", "NULLIF", "ARRAY"];

/// Each of a call's parameters may be text or not, and every choice is tried for so many of them.
const MOST_TRIED: usize = 4;

impl Parameter {
    pub(super) fn text(&self) -> Expr {
        Expr::literal(Scalar::Text(self.value.as_str().into()), TypeKind::STRING.not_null())
    }

    /// As a literal that can be compared with `kind`.
    fn typed(&self, kind: &TypeKind) -> Result<Expr> {
        let text = self.value.trim();
        let (value, what) = match kind {
            _ if kind.is_numeric() => (number(text, kind), "a number"),
            _ if kind.is_timestamp() => (timestamp(text), "a timestamp such as 2027-01-04 09:30:00"),
            TypeKind::Date => (literal::date(text).ok(), "a date such as 2027-01-04"),
            TypeKind::Time(_) => (literal::time(text).ok(), "a time such as 09:30:00"),
            TypeKind::Boolean => (text.to_lowercase().parse().ok().map(literal::boolean), "true or false"),
            _ => return Ok(self.text()),
        };
        value.ok_or_else(|| {
            let Self { name, value } = self;
            Error::invalid(format!("the parameter \"{name}\" must be {what} here, but is {value:?}"))
        })
    }

    fn spelt(&self) -> Option<Expr> {
        let kinds = [TypeKind::Int, TypeKind::Date, TypeKind::Timestamp(3), TypeKind::Time(0), TypeKind::Boolean];
        kinds.iter().find_map(|kind| self.typed(kind).ok())
    }
}

fn number(text: &str, kind: &TypeKind) -> Option<Expr> {
    if !text.parse::<f64>().is_ok_and(f64::is_finite) {
        return None;
    }
    match (text.parse::<i64>(), kind.integer_range()) {
        (Ok(value), Some(range)) if range.contains(&value) => {
            Some(Expr::literal(Scalar::Int(value), kind.clone().not_null()))
        }
        _ => literal::number(text.trim_start_matches('+')).ok(),
    }
}

fn timestamp(text: &str) -> Option<Expr> {
    literal::timestamp(&text.replacen('T', " ", 1)).ok()
}

/// `None` unless `expr` is a parameter.
pub fn typed(expr: &ast::Expr, kind: &TypeKind) -> Option<Result<Expr>> {
    let ExprKind::Parameter(parameter) = &expr.kind else { return None };
    Some(parameter.typed(kind).map_err(|error| error.at(expr.span)))
}

/// `None` unless that column of the query's result, which has `width`, is a parameter in every row.
pub fn typed_column(query: &Query, index: usize, width: usize, kind: &TypeKind) -> Option<Result<Expr>> {
    match &query.body {
        Body::Values(rows) if rows.len() == 1 => typed(&rows[0].0[index], kind),
        Body::Select(select) => {
            let is_star = |item: &Item| matches!(item, Item::Star(..));
            let (first, last) = (select.items.iter().position(is_star), select.items.iter().rposition(is_star));
            let item = match first.zip(last) {
                Some((first, last)) if index >= first => {
                    (index + select.items.len()).checked_sub(width).filter(|item| *item > last)?
                }
                _ => index,
            };
            let Item::Expr(expr, _) = select.items.get(item)? else { return None };
            typed(expr, kind)
        }
        _ => None,
    }
}

impl Binder<'_> {
    /// An expression where one of `kind` is wanted. Only a parameter heeds that.
    pub(super) fn expr_as(&mut self, rows: &mut Rows, expr: &ast::Expr, kind: &TypeKind) -> Result<Expr> {
        typed(expr, kind).unwrap_or_else(|| self.expr(rows, expr))
    }

    pub(super) fn constant_as(&mut self, expr: &ast::Expr, what: &str, kind: &TypeKind) -> Result<Expr> {
        typed(expr, kind).unwrap_or_else(|| self.constant(expr, what))
    }

    /// A call of a built-in function or an operator.
    pub(super) fn built_in(&mut self, rows: &mut Rows, name: &str, args: &[ast::Expr]) -> Result<Expr> {
        let mut values = self.exprs(rows, args)?;
        let parameter = |index: usize| match &args[index].kind {
            ExprKind::Parameter(parameter) => Some(parameter),
            _ => None,
        };
        if (0..args.len()).all(|index| parameter(index).is_none()) {
            return call(name, values);
        }
        let is_alike = |index: usize| match name {
            "CASE" => index % 2 == 1 || index + 1 == args.len(),
            "IF" => index > 0,
            _ => ALIKE.contains(&name) || ORDERINGS.contains(&name),
        };
        let others = (0..args.len()).filter(|&index| is_alike(index) && parameter(index).is_none());
        let kind = others.map(|index| &values[index].ty.kind).find(|kind| **kind != TypeKind::Null).cloned();
        if name == "DATE_FORMAT"
            && let Some(Ok(time)) = args.first().and_then(|arg| typed(arg, &TypeKind::Timestamp(3)))
        {
            // It takes text too, but gives NULL for a date without a time.
            values[0] = time;
            return call(name, values);
        }
        let mut open = Vec::new();
        for (index, arg) in args.iter().enumerate() {
            match kind.as_ref().filter(|_| is_alike(index)).and_then(|kind| typed(arg, kind)) {
                Some(value) => values[index] = value?,
                None => open.extend(parameter(index).and_then(Parameter::spelt).map(|spelt| (index, spelt))),
            }
        }
        open.truncate(MOST_TRIED);
        let attempt = |choice: u32| {
            let mut values = values.clone();
            let chosen = open.iter().enumerate().filter(|(bit, _)| (choice >> bit) & 1 == 1);
            chosen.for_each(|(_, (index, spelt))| values[*index] = spelt.clone());
            call(name, values)
        };
        let mut choices: Vec<u32> = (0..1 << open.len()).collect();
        choices.sort_by_key(|choice| choice.count_ones());
        if ORDERINGS.contains(&name) {
            // As text, 10 would come before 9.
            choices.reverse();
        }
        choices.into_iter().find_map(|choice| attempt(choice).ok()).map_or_else(|| attempt(0), Ok)
    }
}
