//! Expressions, and the subqueries in them.

use std::collections::HashMap;

use freshet_data::{Error, Result, Scalar, Span, TypeKind};
use freshet_expr::{Expr, call, literal};

use super::scope::{Level, Outer, Scope};
use super::{Binder, check_depth, count, over, window};
use crate::logical::{Plan, Subquery};
use crate::syntax::ast::{self, Call, ExprKind, Path};
use crate::syntax::function::FunctionKind;
use crate::syntax::unsupported;

const MAX_TYPE_PARTS: usize = 20_000;
const MAX_TYPE_LEVELS: usize = 64;

/// The rows that an expression is worked out for.
pub struct Rows<'a> {
    /// Each subquery adds a column to it.
    pub plan: Plan,
    pub level: Level<'a>,
    /// Where the expression stands, for errors.
    pub clause: &'static str,
    /// The names of the select list, in the clauses that see them.
    pub aliases: Option<&'a HashMap<&'a str, &'a ast::Expr>>,
    /// Whether some group key is more than a column.
    pub has_computed_keys: bool,
    /// Parts that are already columns of `plan`, by their address.
    known: HashMap<*const ast::Expr, Expr>,
}

impl<'a> Rows<'a> {
    pub fn new(plan: &Plan, scope: &'a Scope, outer: Outer<'a>, clause: &'static str) -> Self {
        let (plan, level) = (plan.clone(), Level::new(scope, outer));
        Self { plan, level, clause, aliases: None, has_computed_keys: false, known: HashMap::new() }
    }

    pub fn know(&mut self, part: &ast::Expr, value: Expr) {
        self.known.insert(part, value);
    }

    fn alias(&self, expr: &ast::Expr) -> Option<&'a ast::Expr> {
        self.aliases?.get(expr.as_name()?.text.as_str()).copied()
    }

    fn apply(&mut self, subquery: Plan, kind: Subquery, span: Span) -> Result<Expr> {
        self.plan = check_depth(self.plan.clone().apply(subquery, kind, span)?)?;
        Ok(self.plan.column(self.plan.width() - 1))
    }
}

/// Views that each wrap the last one's column, once or twice, make types that nobody could write.
fn check_type(value: Expr) -> Result<Expr> {
    fn fits(kind: &TypeKind, levels: usize, parts: &mut usize) -> bool {
        *parts += 1;
        let is_small = *parts <= MAX_TYPE_PARTS;
        let mut holds = |inner: &TypeKind| levels > 0 && fits(inner, levels - 1, parts);
        is_small
            && match kind {
                TypeKind::Array(element) | TypeKind::Multiset(element) => holds(&element.kind),
                TypeKind::Map(key, value) => holds(&key.kind) && holds(&value.kind),
                TypeKind::Row(fields) => fields.iter().all(|field| holds(&field.ty.kind)),
                _ => true,
            }
    }
    if fits(&value.ty.kind, MAX_TYPE_LEVELS, &mut 0) {
        return Ok(value);
    }
    Err(Error::invalid(format!("this has a type of more than {MAX_TYPE_PARTS} parts or {MAX_TYPE_LEVELS} levels")))
}

/// The input of a query without `FROM`.
pub fn one_row(span: Span) -> Plan {
    Plan::values(Vec::new(), vec![Vec::new()], span)
}

impl Binder<'_> {
    pub(super) fn expr(&mut self, rows: &mut Rows, expr: &ast::Expr) -> Result<Expr> {
        if let Some(value) = rows.known.get(&std::ptr::from_ref(expr)) {
            return Ok(value.clone());
        }
        if let Some(item) = rows.alias(expr) {
            let aliases = rows.aliases.take();
            let value = self.expr(rows, item);
            rows.aliases = aliases;
            return value;
        }
        if let Some(key) = self.computed_key(rows, expr)? {
            return Ok(key);
        }
        self.compute(rows, expr).and_then(check_type).map_err(|error| error.at(expr.span))
    }

    pub(super) fn exprs(&mut self, rows: &mut Rows, exprs: &[ast::Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(rows, expr)).collect()
    }

    pub(super) fn condition(&mut self, rows: &mut Rows, expr: &ast::Expr) -> Result<Expr> {
        let condition = self.expr_as(rows, expr, &TypeKind::Boolean)?;
        match &condition.ty.kind {
            TypeKind::Boolean => Ok(condition),
            TypeKind::Null => freshet_expr::cast(condition, &TypeKind::Boolean),
            other => Err(Error::invalid(format!("{} needs a BOOLEAN, not {other}", rows.clause)).at(expr.span)),
        }
    }

    /// An expression that names no column, worked out to a literal.
    pub(super) fn constant(&mut self, expr: &ast::Expr, what: &str) -> Result<Expr> {
        let refusal = || Error::invalid(format!("{what} must be a constant")).at(expr.span);
        if expr.any(&|part| part.is_subquery() || matches!(part.kind, ExprKind::Path(_))) {
            return Err(refusal());
        }
        let scope = Scope::default();
        let value = self.expr(&mut Rows::new(&one_row(expr.span), &scope, None, "a constant"), expr)?;
        Some(self.fold(&value)).filter(|value| value.as_literal().is_some()).ok_or_else(refusal)
    }

    pub(super) fn whole_number(&mut self, expr: &ast::Expr, what: &str, least: i64) -> Result<i64> {
        let value = self.constant_as(expr, what, &TypeKind::BigInt)?;
        match value.as_literal() {
            Some(&Scalar::Int(number)) if value.ty.kind.is_integer() && number >= least => Ok(number),
            _ => Err(Error::invalid(format!("{what} must be a whole number, {least} or more")).at(expr.span)),
        }
    }

    pub(super) fn milliseconds(&mut self, expr: &ast::Expr, what: &str) -> Result<i64> {
        let value = self.constant(expr, what)?;
        match (value.as_literal(), &value.ty.kind) {
            (Some(&Scalar::Int(millis)), TypeKind::IntervalDayTime) => Ok(millis),
            _ => Err(Error::invalid(format!("{what} must be an interval of days, hours, minutes or seconds"))
                .with_hint("write it like INTERVAL '10' MINUTE")
                .at(expr.span)),
        }
    }

    /// The group key that is this whole expression, if there is one.
    fn computed_key(&mut self, rows: &Rows, expr: &ast::Expr) -> Result<Option<Expr>> {
        let Some(keys) = rows.level.keys.filter(|_| rows.has_computed_keys) else { return Ok(None) };
        let is_after_grouping = |part: &ast::Expr| {
            part.is_subquery() || rows.known.contains_key(&std::ptr::from_ref(part)) || rows.alias(part).is_some()
        };
        if matches!(expr.kind, ExprKind::Path(_) | ExprKind::Literal(_)) || expr.any(&is_after_grouping) {
            return Ok(None);
        }
        let value = self.expr(&mut Rows::new(&rows.plan, rows.level.scope, rows.level.outer, rows.clause), expr)?;
        self.repeat(size(&value), expr.span)?;
        Ok(keys.get(&value).filter(|_| value.as_literal().is_none()).cloned())
    }

    fn compute(&mut self, rows: &mut Rows, expr: &ast::Expr) -> Result<Expr> {
        match &expr.kind {
            ExprKind::Path(path) => column(rows, path),
            ExprKind::Literal(value) => Ok(value.clone()),
            ExprKind::Parameter(parameter) => Ok(parameter.text()),
            ExprKind::Operator("GROUPING SETS" | "GROUP BY DISTINCT", _) => {
                Err(Error::invalid("this belongs at the start of GROUP BY"))
            }
            ExprKind::Operator(name, args) => self.built_in(rows, name, args),
            ExprKind::Call(function) => self.scalar_call(rows, function),
            ExprKind::Cast { value, to, lenient } => {
                let value = self.expr(rows, value)?;
                if to.is_timestamp() && value.ty.kind == *to && value.as_column().is_some() {
                    // The cast changes no value, but its result is no longer a time attribute.
                    return call("$PLAIN", vec![value]);
                }
                match lenient {
                    _ if self.settings.legacy_casts => freshet_expr::legacy_cast(value, to),
                    true => freshet_expr::try_cast(value, to),
                    false => freshet_expr::cast(value, to),
                }
            }
            ExprKind::Field(row, name) => {
                freshet_expr::field(self.expr(rows, row)?, &name.text).map_err(|error| error.at(name.span))
            }
            ExprKind::Switch(parts) => self.switch(rows, &parts[0], &parts[1..]),
            ExprKind::Subquery(query) | ExprKind::Exists(query) => {
                let subquery = self.query(query, Some(&rows.level))?;
                let kind = if matches!(expr.kind, ExprKind::Exists(_)) { Subquery::Exists } else { Subquery::Scalar };
                rows.apply(subquery, kind, expr.span).inspect(|column| rows.know(expr, column.clone()))
            }
            ExprKind::Some { value, comparison, set } => {
                let subquery = self.query(set, Some(&rows.level))?;
                let test = self.member_test(rows, value, comparison, &subquery)?;
                rows.apply(subquery, Subquery::Any(test), expr.span).inspect(|column| rows.know(expr, column.clone()))
            }
            ExprKind::SomeOf(comparison, parts) => {
                let value = self.expr(rows, &parts[0])?;
                self.some_of(rows, &value, comparison, &parts[1..])
            }
            ExprKind::Star(_) => Err(Error::invalid("* is not a value, except alone in COUNT(*)")),
            ExprKind::Table(..) => Err(Error::invalid("a table is not a value").with_hint("use it in FROM")),
        }
    }

    fn switch(&mut self, rows: &mut Rows, value: &ast::Expr, parts: &[ast::Expr]) -> Result<Expr> {
        let value = self.expr(rows, value)?;
        let mut args = Vec::new();
        for part in parts {
            let ExprKind::Operator("WHEN", alternatives) = &part.kind else {
                args.push(self.expr(rows, part)?);
                continue;
            };
            args.push(self.some_of(rows, &value, "=", alternatives)?);
        }
        call("CASE", args)
    }

    fn some_of(&mut self, rows: &mut Rows, value: &Expr, comparison: &str, members: &[ast::Expr]) -> Result<Expr> {
        let size = size(value);
        let test = |member: &ast::Expr| {
            self.repeat(size, member.span)?;
            call(comparison, vec![value.clone(), self.expr_as(rows, member, &value.ty.kind)?])
                .map_err(|error| error.at(member.span))
        };
        Ok(Expr::or(members.iter().map(test).collect::<Result<Vec<_>>>()?))
    }

    /// Compares a value, or each value of a row, with a row of the subquery.
    fn member_test(&mut self, rows: &mut Rows, value: &ast::Expr, comparison: &str, set: &Plan) -> Result<Expr> {
        let values = match &value.kind {
            ExprKind::Operator("ROW", parts) if set.width() > 1 => &parts[..],
            ExprKind::Call(row) if row.name.text == "ROW" && set.width() > 1 => &row.args[..],
            _ => std::slice::from_ref(value),
        };
        if values.len() != set.width() {
            let (ours, theirs) = (count(values.len(), "value"), count(set.width(), "column"));
            return Err(Error::invalid(format!("cannot compare {ours} with a subquery of {theirs}")));
        }
        if values.len() > 1 && !matches!(comparison, "=" | "<>") {
            return Err(unsupported(format!("{comparison} between rows")));
        }
        let values = values.iter().zip(set.fields()).map(|(value, field)| self.expr_as(rows, value, &field.ty.kind));
        let values = values.collect::<Result<Vec<_>>>()?;
        let members = set.columns().into_iter().map(|member| member.remap(|position| position + rows.plan.width()));
        let tests = values.into_iter().zip(members).map(|(value, member)| call(comparison, vec![value, member]));
        let tests = tests.collect::<Result<Vec<_>>>()?;
        Ok(if comparison == "<>" { Expr::or(tests) } else { Expr::and(tests) })
    }

    fn scalar_call(&mut self, rows: &mut Rows, function: &Call) -> Result<Expr> {
        let (name, clause) = (function.name.text.as_str(), rows.clause);
        if function.over.is_some() {
            let error = Error::invalid(format!("a window function cannot be used in {clause}"));
            return Err(error.with_hint("work it out in a subquery, or filter on it with QUALIFY"));
        }
        if self.is_aggregate(&function.name) {
            let error = Error::invalid(format!("the aggregate {name} cannot be used in {clause}"));
            let hint = if clause == "WHERE" { "use HAVING" } else { "work it out in a subquery" };
            return Err(error.with_hint(hint));
        }
        if over::FUNCTIONS.contains(&name) {
            return Err(Error::invalid(format!("{name} needs an OVER clause")));
        }
        if let Some(shape) = window::shape_of_property(name) {
            return Err(Error::invalid(format!("{name} needs GROUP BY {shape}(...), and cannot be used in {clause}")));
        }
        if window::SHAPES.contains(&name) {
            return Err(Error::invalid(format!("{name} is a window, not a value")).with_hint("use it in FROM"));
        }
        if self.catalog.function(&function.name).is_some() {
            return self.user_call(rows, function, FunctionKind::Scalar);
        }
        if !freshet_expr::is_function(name) && !["CURRENT_DATABASE", "SOURCE_WATERMARK"].contains(&name) {
            let error = Error::invalid(format!("unknown function \"{name}\"")).at(function.name.span);
            return Err(
                error.suggest(name, self.catalog.function_names().chain(super::function_names().iter().copied()))
            );
        }
        check_plain(function)?;
        match name {
            "CURRENT_DATABASE" if function.args.is_empty() => {
                freshet_expr::cast(literal::string(&self.catalog.current()[1]), &TypeKind::STRING)
            }
            "SOURCE_WATERMARK" => {
                Err(unsupported(name).with_hint("no connector has watermarks of its own; write one as an expression"))
            }
            _ => self.built_in(rows, name, &function.args),
        }
    }
}

fn column(rows: &Rows, path: &Path) -> Result<Expr> {
    match rows.level.find(path)? {
        Some(column) => Ok(column),
        None if path.0.len() == 1 && freshet_expr::is_bare_function(&path.last().text) => {
            call(&path.last().text, Vec::new())
        }
        None => Err(rows.level.unknown(path)),
    }
}

/// Refuses the clauses that only aggregates and table functions take.
pub fn check_plain(function: &Call) -> Result<()> {
    let clauses = [
        (function.distinct, "DISTINCT"),
        (function.filter.is_some(), "FILTER"),
        (function.ignore_nulls.is_some(), "IGNORE NULLS or RESPECT NULLS"),
        (!function.parameters.is_empty(), "named arguments"),
    ];
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, clause)) => {
            Err(Error::invalid(format!("{} does not take {clause}", function.name.text)).at(function.name.span))
        }
        None => Ok(()),
    }
}

pub fn check_arity(function: &Call, allowed: std::ops::RangeInclusive<usize>) -> Result<()> {
    if allowed.contains(&function.args.len()) {
        return Ok(());
    }
    let most = count(*allowed.end(), "argument");
    let wanted = if allowed.start() == allowed.end() { most } else { format!("{} to {most}", allowed.start()) };
    let message = format!("{} takes {wanted}, not {}", function.name.text, function.args.len());
    Err(Error::invalid(message).at(function.name.span))
}

pub fn size(expr: &Expr) -> usize {
    1 + expr.args().iter().map(size).sum::<usize>()
}
