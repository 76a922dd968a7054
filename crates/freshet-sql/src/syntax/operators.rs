//! Operators, and calls in the ordinary form: from sqlparser's tree to ours.

use freshet_data::{Error, Result, Span};
use freshet_expr::literal;
use sqlparser::ast::{self as sql, BinaryOperator};

use super::MAX_NESTING;
use super::ast::{Bound, Call, Expr, ExprKind, Frame, OrderKey, Path, Window, between, too_deep};
use super::cursor::{Cursor, symbol};
use super::dialect::{Flink, name, path, unsupported};
use super::tokens::span;

pub fn operator(name: &'static str, args: Vec<Expr>, span: Span) -> Result<Expr> {
    Expr::new(ExprKind::Operator(name, args), span)
}

/// A keyword that [`freshet_expr::call`] takes as an argument.
pub fn flag(word: &str, span: Span) -> Result<Expr> {
    Expr::new(ExprKind::Literal(literal::string(word)), span)
}

fn negate(expr: Expr, negated: bool) -> Result<Expr> {
    let span = expr.span;
    if negated { operator("NOT", vec![expr], span) } else { Ok(expr) }
}

impl Cursor<'_, '_> {
    /// The operators after `left` that sqlparser lacks or would nest without limit; `None` leaves the operator to it.
    pub fn infix(&mut self, left: &sql::Expr, level: u8) -> Result<Option<Expr>> {
        if std::iter::successors(Some(left), |expr| left_operand(expr)).nth(MAX_NESTING).is_some() {
            return Err(too_deep().at(self.here()));
        }
        if let Some(connective) = ["AND", "OR"].into_iter().find(|word| self.sees(word)) {
            let mut operands = vec![self.flink.expr(left)?];
            while self.eat(connective) {
                operands.push(self.operand(level)?);
            }
            let span = self.since(operands[0].span);
            return operator(connective, operands, span).map(Some);
        }
        if let Some(form) = self.eat_any(&[
            "BETWEEN SYMMETRIC",
            "BETWEEN ASYMMETRIC",
            "NOT BETWEEN SYMMETRIC",
            "NOT BETWEEN ASYMMETRIC",
        ]) {
            let mut args = vec![self.flink.expr(left)?, self.operand(level)?];
            self.expect("AND")?;
            args.push(self.operand(level)?);
            let (name, span) =
                (if form.ends_with(" SYMMETRIC") { "BETWEEN SYMMETRIC" } else { "BETWEEN" }, self.since(args[0].span));
            return negate(operator(name, args, span)?, form.starts_with("NOT")).map(Some);
        }
        if let Some(form) = self.eat_any(&["IN", "NOT IN"]) {
            let value = self.flink.expr(left)?;
            return negate(self.some(value, "=")?, form == "NOT IN").map(Some);
        }
        let opposites = [("=", "<>"), ("<>", "="), ("<", ">="), (">=", "<"), (">", "<="), ("<=", ">")];
        if let Some((comparison, opposite)) = opposites.into_iter().find(|pair| symbol(self.token(0)) == Some(pair.0))
            && self.word(1).is_some_and(|word| ["SOME", "ANY", "ALL"].iter().any(|w| w.eq_ignore_ascii_case(word)))
        {
            self.parser.advance_token();
            let (value, all) = (self.flink.expr(left)?, self.eat_any(&["SOME", "ANY", "ALL"]) == Some("ALL"));
            return negate(self.some(value, if all { opposite } else { comparison })?, all).map(Some);
        }
        if self.sees("NOT NULL") || *self.token(0) == sqlparser::tokenizer::Token::DoubleEq {
            return Err(self.expected("an operator such as = or IS NOT NULL"));
        }
        Ok(None)
    }

    /// Whether `comparison` holds for some member of the list or the subquery that comes next.
    fn some(&mut self, value: Expr, comparison: &'static str) -> Result<Expr> {
        let start = value.span;
        let kind = if self.sees_subquery() {
            ExprKind::Some { value: value.into(), comparison, set: self.subquery()? }
        } else {
            let parts = std::iter::once(value).chain(self.bracketed(Self::expr)?).collect();
            if comparison == "=" { ExprKind::Operator("IN", parts) } else { ExprKind::SomeOf(comparison, parts) }
        };
        Expr::new(kind, self.since(start))
    }
}

fn left_operand(expr: &sql::Expr) -> Option<&sql::Expr> {
    use sql::Expr::*;
    match expr {
        IsNull(left) | IsNotNull(left) | IsTrue(left) | IsNotTrue(left) | IsFalse(left) | IsNotFalse(left) => {
            Some(left)
        }
        IsUnknown(left) | IsNotUnknown(left) | IsDistinctFrom(left, _) | IsNotDistinctFrom(left, _) => Some(left),
        BinaryOp { left, .. } => Some(left),
        Between { expr, .. } | Like { expr, .. } | SimilarTo { expr, .. } | IsJson { expr, .. } => Some(expr),
        _ => None,
    }
}

impl Flink {
    pub fn expr(&self, expr: &sql::Expr) -> Result<Expr> {
        match expr {
            sql::Expr::Value(value) => match &value.value {
                sql::Value::Placeholder(key) => self.redeem(key).ok_or_else(|| unsupported("a parameter")),
                sql::Value::Number(digits, false) => {
                    Expr::new(ExprKind::Literal(literal::number(digits)?), span(value.span))
                }
                sql::Value::SingleQuotedString(text) if self.text(span(value.span)).starts_with(':') => {
                    Expr::new(self.parameter(text, span(value.span)).expect("it has a colon"), span(value.span))
                }
                _ => Err(Error::invalid("expected a number").at(span(value.span))),
            },
            sql::Expr::CompoundFieldAccess { root, access_chain } => {
                access_chain.iter().try_fold(self.expr(root)?, |value, access| self.access(value, access))
            }
            sql::Expr::BinaryOp { left, op, right } => self.binary(self.expr(left)?, op, self.expr(right)?),
            sql::Expr::IsNull(value) => self.postfix("IS NULL", value),
            sql::Expr::IsNotNull(value) => self.postfix("IS NOT NULL", value),
            sql::Expr::IsTrue(value) => self.postfix("IS TRUE", value),
            sql::Expr::IsNotTrue(value) => self.postfix("IS NOT TRUE", value),
            sql::Expr::IsFalse(value) => self.postfix("IS FALSE", value),
            sql::Expr::IsNotFalse(value) => self.postfix("IS NOT FALSE", value),
            sql::Expr::IsUnknown(value) => self.postfix("IS UNKNOWN", value),
            sql::Expr::IsNotUnknown(value) => self.postfix("IS NOT UNKNOWN", value),
            sql::Expr::IsDistinctFrom(left, right) => self.chain("IS DISTINCT FROM", &[left, right], None),
            sql::Expr::IsNotDistinctFrom(left, right) => self.chain("IS NOT DISTINCT FROM", &[left, right], None),
            sql::Expr::IsJson { expr, kind, unique_keys: None, negated } => {
                let value = self.expr(expr)?;
                let span = self.extend(value.span, 2 + usize::from(*negated) + usize::from(kind.is_some()));
                let kind = flag(&kind.as_ref().map_or("VALUE".into(), ToString::to_string), span)?;
                negate(operator("IS JSON", vec![value, kind], span)?, *negated)
            }
            sql::Expr::Between { expr, negated, low, high } => {
                negate(self.chain("BETWEEN", &[expr, low, high], None)?, *negated)
            }
            sql::Expr::Like { negated, any: false, expr, pattern, escape_char } => {
                negate(self.chain("LIKE", &[expr, pattern], escape_char.as_deref())?, *negated)
            }
            sql::Expr::SimilarTo { negated, expr, pattern, escape_char } => {
                negate(self.chain("SIMILAR TO", &[expr, pattern], escape_char.as_deref())?, *negated)
            }
            sql::Expr::Like { expr, .. } => Err(unsupported("LIKE ANY").at(self.extend(self.expr(expr)?.span, 2))),
            sql::Expr::Interval(_) => Err(Error::invalid("an interval starts with INTERVAL")),
            _ => Err(unsupported("this form of expression")),
        }
    }

    pub fn exprs(&self, exprs: &[sql::Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn optional(&self, expr: Option<&sql::Expr>) -> Result<Option<Expr>> {
        expr.map(|expr| self.expr(expr)).transpose()
    }

    fn postfix(&self, name: &'static str, value: &sql::Expr) -> Result<Expr> {
        let value = self.expr(value)?;
        let span = self.extend(value.span, name.split(' ').count());
        operator(name, vec![value], span)
    }

    fn chain(&self, name: &'static str, operands: &[&sql::Expr], last: Option<&sql::Expr>) -> Result<Expr> {
        let args = operands.iter().copied().chain(last).map(|arg| self.expr(arg)).collect::<Result<Vec<_>>>()?;
        let span = between(args[0].span, args[args.len() - 1].span);
        operator(name, args, span)
    }

    fn binary(&self, left: Expr, op: &BinaryOperator, right: Expr) -> Result<Expr> {
        let span = between(left.span, right.span);
        let name = match op {
            BinaryOperator::Plus => "+",
            BinaryOperator::Minus => "-",
            BinaryOperator::Multiply => "*",
            BinaryOperator::Divide => "/",
            BinaryOperator::Modulo => "%",
            BinaryOperator::StringConcat => "||",
            BinaryOperator::Eq => "=",
            BinaryOperator::NotEq => "<>",
            BinaryOperator::Lt => "<",
            BinaryOperator::LtEq => "<=",
            BinaryOperator::Gt => ">",
            BinaryOperator::GtEq => ">=",
            BinaryOperator::Overlaps => {
                return match (left.kind, right.kind) {
                    (ExprKind::Operator("ROW", a), ExprKind::Operator("ROW", b)) if a.len() == 2 && b.len() == 2 => {
                        operator("OVERLAPS", a.into_iter().chain(b).collect(), span)
                    }
                    _ => Err(Error::invalid("OVERLAPS compares two periods, each written (start, end)").at(span)),
                };
            }
            other => return Err(unsupported(format!("the operator {other}")).at(span)),
        };
        operator(name, vec![left, right], span)
    }

    fn access(&self, value: Expr, access: &sql::AccessExpr) -> Result<Expr> {
        let start = value.span;
        match access {
            sql::AccessExpr::Dot(sql::Expr::Identifier(field)) => {
                let field = name(field)?;
                let span = between(start, field.span);
                match value.kind {
                    ExprKind::Path(Path(mut names)) if names.len() < MAX_NESTING => {
                        names.push(field);
                        Expr::new(ExprKind::Path(Path(names)), span)
                    }
                    _ => Expr::new(ExprKind::Field(value.into(), field), span),
                }
            }
            sql::AccessExpr::Subscript(sql::Subscript::Index { index }) => {
                let index = self.expr(index)?;
                let span = self.extend(between(start, index.span), 1);
                operator("ITEM", vec![value, index], span)
            }
            sql::AccessExpr::Subscript(_) => Err(unsupported("a slice").with_hint("use ARRAY_SLICE").at(start)),
            sql::AccessExpr::Dot(_) => Err(unsupported("a function of a catalog").at(self.extend(start, 2))),
        }
    }

    pub fn function(&self, function: &sql::Function) -> Result<Call> {
        let sql::Function {
            name,
            uses_odbc_syntax: _,
            parameters: _,
            args,
            within_group,
            filter,
            null_treatment,
            over,
        } = function;
        let sql::FunctionArguments::List(list) = args else { return Err(unsupported("this form of call")) };
        let mut call = self.call(name, &list.args)?;
        let mut nulls = *null_treatment;
        for clause in &list.clauses {
            match clause {
                sql::FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
                sql::FunctionArgumentClause::OrderBy(keys) if call.name.text == "ARRAY_AGG" && over.is_none() => {
                    call.order = keys.iter().map(|key| self.order_key(key)).collect::<Result<_>>()?;
                }
                sql::FunctionArgumentClause::OrderBy(_) => {
                    return Err(unsupported("ORDER BY inside a call other than a group's ARRAY_AGG"));
                }
                _ => return Err(unsupported("this clause inside a call")),
            }
        }
        if !within_group.is_empty() {
            return Err(unsupported("WITHIN GROUP"));
        }
        call.distinct = list.duplicate_treatment == Some(sql::DuplicateTreatment::Distinct);
        call.filter = self.optional(filter.as_deref())?;
        call.ignore_nulls = nulls.map(|nulls| nulls == sql::NullTreatment::IgnoreNulls);
        // sqlparser gives the IGNORE NULLS of `ARRAY_AGG(UPPER(x) IGNORE NULLS)` to the inner call.
        if let [Expr { kind: ExprKind::Call(inner), .. }] = &mut call.args[..]
            && call.name.text == "ARRAY_AGG"
            && inner.over.is_none()
            && !inner.name.text.starts_with("JSON_")
        {
            call.ignore_nulls = call.ignore_nulls.or(inner.ignore_nulls.take());
        }
        call.over = match over {
            None => None,
            Some(sql::WindowType::WindowSpec(window)) => Some(self.window(window)?),
            Some(sql::WindowType::NamedWindow(base)) => {
                Some(Window { base: Some(self::name(base)?), partition: Vec::new(), order: Vec::new(), frame: None })
            }
        };
        Ok(call)
    }

    pub fn call(&self, function: &sql::ObjectName, args: &[sql::FunctionArg]) -> Result<Call> {
        let function = path(function)?;
        let [function] = &function.0[..] else {
            return Err(unsupported("a function of a catalog").at(function.span()));
        };
        let mut call = Call::new(function.clone(), Vec::new());
        for arg in args {
            let value = match arg {
                sql::FunctionArg::Unnamed(value) => value,
                sql::FunctionArg::Named { name: parameter, arg, operator: sql::FunctionArgOperator::RightArrow } => {
                    call.parameters.push(name(parameter)?);
                    arg
                }
                _ => return Err(unsupported("this form of argument").at(function.span)),
            };
            call.args.push(match value {
                sql::FunctionArgExpr::Expr(value) => self.expr(value)?,
                sql::FunctionArgExpr::QualifiedWildcard(table) => {
                    let table = path(table)?;
                    Expr::new(ExprKind::Star(Some(table.last().clone())), self.extend(table.span(), 2))?
                }
                _ => Expr::new(ExprKind::Star(None), self.extend(function.span, 3))?,
            });
        }
        if !call.parameters.is_empty() && call.parameters.len() != call.args.len() {
            return Err(Error::invalid("either all arguments have names, or none").at(call.parameters[0].span));
        }
        Ok(call)
    }

    pub fn window(&self, window: &sql::WindowSpec) -> Result<Window> {
        let bound = |bound: &sql::WindowFrameBound| -> Result<Bound> {
            Ok(match bound {
                sql::WindowFrameBound::CurrentRow => Bound::Current,
                sql::WindowFrameBound::Preceding(distance) => Bound::Preceding(self.optional(distance.as_deref())?),
                sql::WindowFrameBound::Following(distance) => Bound::Following(self.optional(distance.as_deref())?),
            })
        };
        let frame = |frame: &sql::WindowFrame| -> Result<Frame> {
            let end = frame.end_bound.as_ref().map_or(Ok(Bound::Current), bound)?;
            Ok(Frame { rows: frame.units == sql::WindowFrameUnits::Rows, start: bound(&frame.start_bound)?, end })
        };
        Ok(Window {
            base: window.window_name.as_ref().map(name).transpose()?,
            partition: self.exprs(&window.partition_by)?,
            order: window.order_by.iter().map(|key| self.order_key(key)).collect::<Result<_>>()?,
            frame: window.window_frame.as_ref().map(frame).transpose()?,
        })
    }

    pub fn order_key(&self, key: &sql::OrderByExpr) -> Result<OrderKey> {
        let descending = key.options.sort == Some(sql::OrderBySort::Desc);
        Ok(OrderKey { expr: self.expr(&key.expr)?, descending, nulls_first: key.options.nulls_first })
    }
}
