//! The aggregate functions: what each takes, and the type that it gives.

use freshet_data::{Error, Result, Scalar, SortOrder, SqlType, TypeKind};
use freshet_expr::{Expr, call, cast, literal, sorted_by};
use freshet_plan::{AggregateCall, AggregateFunction};

use super::expr::{Rows, check_arity};
use super::{Binder, over, sketch, window};
use crate::logical::split_position;
use crate::syntax::ast::{self, Call, ExprKind};
use crate::syntax::unsupported;

const FUNCTIONS: &[&str] = &[
    "ARRAY_AGG",
    "AVG",
    "COLLECT",
    "COUNT",
    "FIRST_VALUE",
    "JSON_ARRAYAGG",
    "JSON_OBJECTAGG",
    "LAST_VALUE",
    "LISTAGG",
    "MAX",
    "MIN",
    "PERCENTILE",
    "SINGLE_VALUE",
    "STDDEV",
    "STDDEV_POP",
    "STDDEV_SAMP",
    "SUM",
    "$SUM0",
    "VARIANCE",
    "VAR_POP",
    "VAR_SAMP",
];

/// These read the grouping set of a row, not the rows of its group.
pub const GROUPING_FUNCTIONS: &[&str] = &["GROUPING", "GROUPING_ID", "GROUP_ID"];

pub fn is_aggregate(name: &str) -> bool {
    [FUNCTIONS, GROUPING_FUNCTIONS, sketch::FUNCTIONS].iter().any(|names| names.contains(&name))
}

/// Every function that SQL can call, in order.
pub fn function_names() -> Vec<&'static str> {
    let ours = [
        FUNCTIONS,
        GROUPING_FUNCTIONS,
        sketch::FUNCTIONS,
        over::FUNCTIONS,
        window::SHAPES,
        window::PROPERTIES,
        &["CURRENT_DATABASE"],
    ];
    let mut names = [freshet_expr::function_names(), ours.concat()].concat();
    names.sort_unstable();
    names.dedup();
    names
}

/// A call whose arguments are not yet columns.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Aggregate {
    function: AggregateFunction,
    args: Vec<Expr>,
    distinct: bool,
    filter: Option<Expr>,
    /// For an `ARRAY_AGG` with `ORDER BY`, which gathers rows of a value and its keys.
    orders: Vec<SortOrder>,
    pub ty: SqlType,
}

impl Aggregate {
    pub fn place(&self, mut position: impl FnMut(&Expr) -> usize) -> AggregateCall {
        AggregateCall {
            function: self.function.clone(),
            args: self.args.iter().map(&mut position).collect(),
            distinct: self.distinct,
            filter: self.filter.as_ref().map(position),
            ty: self.ty.clone(),
        }
    }

    /// The value of the call as it was written, given the column that holds the aggregate's result.
    pub fn value(&self, position: usize) -> Result<Expr> {
        let result = Expr::column(position, self.ty.clone());
        if self.orders.is_empty() { Ok(result) } else { sorted_by(result, &self.orders) }
    }
}

impl Binder<'_> {
    /// `never_empty` says that every group has a row, so that values that are never NULL give no NULL.
    pub(super) fn aggregate(&mut self, rows: &mut Rows, written: &Call, never_empty: bool) -> Result<Aggregate> {
        use AggregateFunction::*;
        let name = written.name.text.as_str();
        check_clauses(written)?;
        let filter = written.filter.as_ref().map(|filter| self.condition(rows, filter)).transpose()?;
        let mut distinct = written.distinct;
        let other = if sketch::FUNCTIONS.contains(&name) {
            let (function, value, ty) = self.sketch(rows, written)?;
            distinct &= !function.ignores_repeats();
            Some((Sketch(function), vec![value], ty))
        } else {
            self.user_aggregate(rows, written)?
        };
        if let Some((function, args, ty)) = other {
            check_own_rows(&args)?;
            return Ok(Aggregate { function, args, distinct, filter, orders: Vec::new(), ty });
        }
        if name == "COUNT" {
            let is_star = matches!(&written.args[..], [arg] if matches!(arg.kind, ExprKind::Star(None))) && !distinct;
            if written.args.is_empty() {
                return Err(Error::invalid("COUNT needs an argument")
                    .with_hint("write COUNT(*)")
                    .at(written.name.span));
            }
            let mut args = if is_star { Vec::new() } else { self.exprs(rows, &written.args)? };
            check_own_rows(&args)?;
            args.retain(|arg| distinct || arg.ty.nullable);
            let ty = TypeKind::BigInt.not_null();
            return Ok(Aggregate { function: Count, args, distinct, filter, orders: Vec::new(), ty });
        }
        let arity = match name {
            "LISTAGG" => 1..=2,
            "PERCENTILE" => 2..=3,
            "JSON_OBJECTAGG" => 2..=2,
            _ => 1..=1,
        };
        check_arity(written, arity)?;
        let mut args = vec![self.expr(rows, &written.args[0])?];
        check_own_rows(&args)?;
        if !written.order.is_empty() {
            args = vec![self.with_order_keys(rows, args.remove(0), written)?];
        }
        let value = args[0].ty.clone();
        let require = |holds: bool, what: &str| {
            let error = || Error::invalid(format!("{name} takes {what}, not {}", value.kind)).at(written.args[0].span);
            holds.ok_or_else(error)
        };
        let like_value = |kind| SqlType { kind, nullable: value.nullable || !never_empty || filter.is_some() };
        let widened = |least_scale: u8| match value.kind {
            TypeKind::Decimal { scale, .. } => TypeKind::Decimal { precision: 38, scale: scale.max(least_scale) },
            ref other => other.clone(),
        };
        let (function, ty) = match name {
            "MIN" | "MAX" => {
                let nested = matches!(value.layout(), freshet_data::Layout::List(_) | freshet_data::Layout::Struct(_));
                require(!nested, "a number, text, a time or a boolean")?;
                distinct = false;
                (if name == "MIN" { Min } else { Max }, like_value(value.kind.clone()))
            }
            "FIRST_VALUE" => (FirstValue, like_value(value.kind.clone())),
            "LAST_VALUE" => (LastValue, like_value(value.kind.clone())),
            "SINGLE_VALUE" => (SingleValue, value.with_nullable(true)),
            "COLLECT" => (Collect, TypeKind::Multiset(value.clone().into()).not_null()),
            "ARRAY_AGG" => {
                let ignore_nulls = written.ignore_nulls == Some(true);
                (ArrayAgg { ignore_nulls }, like_value(TypeKind::Array(value.clone().into())))
            }
            "LISTAGG" => {
                require(value.kind.is_text(), "text")?;
                (ListAgg { separator: self.separator(written)? }, like_value(TypeKind::STRING))
            }
            "JSON_ARRAYAGG" => {
                args = vec![json_text(args.remove(0), written)?];
                (JsonArrayAgg, TypeKind::STRING.not_null())
            }
            "JSON_OBJECTAGG" => {
                require(value.kind.is_text(), "text as its key")?;
                args.push(json_text(self.expr(rows, &written.args[1])?, written)?);
                (JsonObjectAgg, TypeKind::STRING.not_null())
            }
            _ => {
                require(value.kind.is_numeric(), "a number")?;
                match name {
                    "SUM" => (Sum, like_value(widened(0))),
                    "$SUM0" => (Sum0, widened(0).not_null()),
                    "AVG" => (Avg, like_value(widened(6))),
                    "VAR_POP" => (VarPop, like_value(widened(6))),
                    "STDDEV_POP" => (StddevPop, like_value(widened(6))),
                    "VAR_SAMP" | "VARIANCE" => (VarSamp, widened(6).nullable()),
                    "STDDEV_SAMP" | "STDDEV" => (StddevSamp, widened(6).nullable()),
                    "PERCENTILE" => self.percentile(rows, written, &mut args)?,
                    _ => return Err(Error::internal(format!("the aggregate {name} has no type rule"))),
                }
            }
        };
        let orders = written.order.iter().map(over::sort_order).collect();
        Ok(Aggregate { function, args, distinct, filter, orders, ty })
    }

    /// A row of `value` and the call's keys. Under `IGNORE NULLS` it is NULL where the value is.
    fn with_order_keys(&mut self, rows: &mut Rows, value: Expr, written: &Call) -> Result<Expr> {
        let mut fields = vec![value.clone()];
        for key in &written.order {
            let field = self.expr(rows, &key.expr)?;
            if written.distinct && field != value {
                return Err(Error::invalid("with DISTINCT, ORDER BY can use only the argument").at(key.expr.span));
            }
            fields.push(field);
        }
        let row = call("ROW", fields)?;
        if written.ignore_nulls != Some(true) {
            return Ok(row);
        }
        call("CASE", vec![call("IS NOT NULL", vec![value])?, row])
    }

    fn separator(&mut self, written: &Call) -> Result<String> {
        let Some(separator) = written.args.get(1) else { return Ok(",".into()) };
        match self.constant(separator, "the separator")?.as_literal() {
            Some(Scalar::Text(text)) => Ok(text.clone()),
            _ => Err(Error::invalid("the separator must be text").at(separator.span)),
        }
    }

    fn percentile(
        &mut self,
        rows: &mut Rows,
        call: &Call,
        args: &mut Vec<Expr>,
    ) -> Result<(AggregateFunction, SqlType)> {
        args[0] = cast(args[0].clone(), &TypeKind::Double)?;
        if let Some(written) = call.args.get(2) {
            let frequency = self.expr(rows, written)?;
            if !frequency.ty.kind.is_integer() {
                return Err(Error::invalid("the frequency must be a whole number").at(written.span));
            }
            args.push(frequency);
        }
        let (fractions, kind) = self.fractions(&call.args[1])?;
        Ok((AggregateFunction::Percentile { fractions }, kind.nullable()))
    }

    /// The percentiles that a call asks for, and the type of its result.
    pub(super) fn fractions(&mut self, written: &ast::Expr) -> Result<(Scalar, TypeKind)> {
        let wrong = || Error::invalid("a percentile is a number from 0 to 1, or an array of them").at(written.span);
        let fractions = self.constant(written, "the percentile")?;
        let kind = match &fractions.ty.kind {
            TypeKind::Array(element) if element.kind.is_numeric() => {
                TypeKind::Array(TypeKind::Double.nullable().into())
            }
            kind if kind.is_numeric() => TypeKind::Double,
            _ => return Err(wrong()),
        };
        let fractions = self.fold(&cast(fractions, &kind)?).as_literal().cloned().ok_or_else(wrong)?;
        let each = if let Scalar::List(list) = &fractions { &list[..] } else { std::slice::from_ref(&fractions) };
        if !each.iter().all(|one| matches!(one, Scalar::Float(bits) if (0.0..=1.0).contains(&f64::from_bits(*bits)))) {
            return Err(wrong());
        }
        Ok((fractions, kind))
    }
}

fn check_clauses(written: &Call) -> Result<()> {
    let name = written.name.text.as_str();
    let refuse = |what| Err(Error::invalid(format!("{name} does not take {what}")).at(written.name.span));
    if GROUPING_FUNCTIONS.contains(&name) {
        refuse("OVER, and cannot be used in a pattern")
    } else if !written.parameters.is_empty() {
        refuse("named arguments")
    } else if written.ignore_nulls.is_some() && name != "ARRAY_AGG" && !name.starts_with("JSON_") {
        refuse("IGNORE NULLS or RESPECT NULLS")
    } else {
        Ok(())
    }
}

/// In SQL such an aggregate belongs to the outer query, and would silently mean something else here.
fn check_own_rows(args: &[Expr]) -> Result<()> {
    let depths: Vec<_> = args.iter().flat_map(Expr::columns).map(|position| split_position(position).0).collect();
    if depths.is_empty() || depths.contains(&0) {
        return Ok(());
    }
    Err(unsupported("an aggregate of only an outer query's columns").with_hint("work it out in that query"))
}

fn json_text(value: Expr, written: &Call) -> Result<Expr> {
    let text = call("JSON_STRING", vec![value])?;
    if written.ignore_nulls == Some(true) { Ok(text) } else { call("COALESCE", vec![text, literal::string("null")]) }
}
