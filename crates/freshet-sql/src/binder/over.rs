//! Calls with `OVER`, and the `WINDOW` clause.

use freshet_data::{Error, Layout, Result, Scalar, SortOrder, TypeKind};
use freshet_expr::{Expr, cast};
use freshet_plan::{Frame, OverCall, SortKey};

use super::aggregate::Aggregate;
use super::expr::{Rows, check_arity, check_plain};
use super::scope::unknown;
use super::{Binder, Extension, check_depth};
use crate::syntax::ast::{self, Bound, Call, Name, OrderKey, Window};
use crate::syntax::unsupported;

/// The functions that exist only with `OVER`.
pub const FUNCTIONS: &[&str] =
    &["ROW_NUMBER", "RANK", "DENSE_RANK", "PERCENT_RANK", "CUME_DIST", "NTILE", "LAG", "LEAD"];

pub fn is_over(expr: &ast::Expr) -> bool {
    expr.as_call().is_some_and(|call| call.over.is_some())
}

pub fn sort_order(key: &OrderKey) -> SortOrder {
    SortOrder { descending: key.descending, nulls_first: key.nulls_first.unwrap_or(!key.descending) }
}

/// A call whose arguments are not yet columns.
#[derive(PartialEq)]
pub struct WindowCall {
    keys: Keys,
    function: Function,
}

#[derive(PartialEq)]
struct Keys {
    partition: Vec<Expr>,
    order: Vec<(Expr, SortOrder)>,
}

#[derive(PartialEq)]
enum Function {
    Aggregate(Aggregate, Frame),
    Rank(OverCall),
    Shift { value: Expr, offset: i64, default: Option<Expr> },
}

/// A window with the parts that it takes from others.
#[derive(Default)]
struct Resolved<'a> {
    partition: &'a [ast::Expr],
    order: &'a [OrderKey],
    frame: Option<&'a ast::Frame>,
}

fn resolve<'a>(mut window: &'a Window, named: &'a [(Name, Window)]) -> Result<Resolved<'a>> {
    let mut resolved = Resolved { partition: &window.partition, order: &window.order, frame: window.frame.as_ref() };
    for _ in 0..=named.len() {
        let Some(name) = &window.base else { return Ok(resolved) };
        let found = named.iter().find(|(candidate, _)| candidate.text == name.text);
        window = &found.ok_or_else(|| unknown("window", name, named.iter().map(|(name, _)| name.text.as_str())))?.1;
        let reorders = !resolved.order.is_empty() && !window.order.is_empty();
        if !resolved.partition.is_empty() || reorders || resolved.frame.is_some() && window.frame.is_some() {
            let message =
                format!("a window that builds on \"{}\" can only add an order or a frame that it lacks", name.text);
            return Err(Error::invalid(message).at(name.span));
        }
        let order = if window.order.is_empty() { resolved.order } else { &window.order };
        resolved = Resolved { partition: &window.partition, order, frame: resolved.frame.or(window.frame.as_ref()) };
    }
    Err(Error::invalid("windows are defined by each other"))
}

/// Adds a column for each call. Calls with the same keys share one node.
pub fn add_columns(rows: &mut Rows, calls: &[(&ast::Expr, WindowCall)]) -> Result<()> {
    let mut rest: Vec<_> = calls.iter().collect();
    while let Some(&(first, WindowCall { keys, .. })) = rest.first() {
        let (group, others): (Vec<_>, _) = rest.into_iter().partition(|(_, call)| call.keys == *keys);
        rest = others;
        let mut input = Extension::new(&rows.plan);
        let partition = input.positions(&keys.partition);
        let order =
            keys.order.iter().map(|(key, order)| SortKey { column: input.position(key), order: *order }).collect();
        let mut placed = Vec::new();
        let mut results = Vec::new();
        for (_, call) in &group {
            let call = match &call.function {
                Function::Aggregate(aggregate, frame) => {
                    OverCall::Aggregate { call: aggregate.place(|arg| input.position(arg)), frame: frame.clone() }
                }
                Function::Rank(call) => call.clone(),
                Function::Shift { value, offset, default } => {
                    let (value, default) = (input.position(value), default.as_ref().map(|expr| input.position(expr)));
                    OverCall::Shift { value, offset: *offset, default }
                }
            };
            results.push(placed.iter().position(|other| *other == call).unwrap_or(placed.len()));
            placed.extend(results.last().filter(|&&result| result == placed.len()).map(|_| call));
        }
        let input = input.finish(first.span);
        let width = input.width();
        rows.plan = check_depth(input.over(partition, order, placed, first.span))?;
        for ((expr, _), result) in group.into_iter().zip(results) {
            rows.know(expr, rows.plan.column(width + result));
        }
    }
    Ok(())
}

impl Binder<'_> {
    pub(super) fn window_call(&mut self, rows: &mut Rows, call: &Call, named: &[(Name, Window)]) -> Result<WindowCall> {
        let window = call.over.as_ref().map(|window| resolve(window, named)).transpose()?.unwrap_or_default();
        let partition = self.exprs(rows, window.partition)?;
        let order = window.order.iter().map(|key| Ok((self.expr(rows, &key.expr)?, sort_order(key))));
        let keys = Keys { partition, order: order.collect::<Result<_>>()? };
        let name = call.name.text.as_str();
        if self.is_aggregate(&call.name) {
            let frame = self.frame(window.frame, &keys.order)?;
            return Ok(WindowCall { keys, function: Function::Aggregate(self.aggregate(rows, call, false)?, frame) });
        }
        if !FUNCTIONS.contains(&name) {
            let error = Error::invalid(format!("{name} is not an aggregate or a window function")).at(call.name.span);
            return Err(error.suggest(name, super::function_names().into_iter().filter(|other| *other != name)));
        }
        if call.ignore_nulls == Some(true) {
            return Err(unsupported(format!("{name} with IGNORE NULLS")));
        }
        if call.ignore_nulls.is_none() || call.distinct || call.filter.is_some() || !call.parameters.is_empty() {
            check_plain(call)?;
        }
        if matches!(name, "LAG" | "LEAD") {
            return Ok(WindowCall { keys, function: self.shift(rows, call)? });
        }
        if window.frame.is_some() {
            return Err(Error::invalid(format!("{name} does not take ROWS or RANGE")));
        }
        if keys.order.is_empty() {
            return Err(Error::invalid(format!("{name} needs ORDER BY in its window")));
        }
        check_arity(call, if name == "NTILE" { 1..=1 } else { 0..=0 })?;
        let function = match name {
            "ROW_NUMBER" => OverCall::RowNumber,
            "RANK" => OverCall::Rank,
            "DENSE_RANK" => OverCall::DenseRank,
            "PERCENT_RANK" => OverCall::PercentRank,
            "CUME_DIST" => OverCall::CumeDist,
            _ => OverCall::Ntile(self.whole_number(&call.args[0], "the number of tiles", 1)?),
        };
        Ok(WindowCall { keys, function: Function::Rank(function) })
    }

    fn shift(&mut self, rows: &mut Rows, call: &Call) -> Result<Function> {
        check_arity(call, 1..=3)?;
        let value = self.expr(rows, &call.args[0])?;
        let distance = call.args.get(1).map_or(Ok(1), |arg| self.whole_number(arg, "the offset", i32::MIN.into()))?;
        // A default longer than a CHAR or VARCHAR value is not cut.
        let kind =
            if value.ty.kind.is_text() && call.args.len() == 3 { TypeKind::STRING } else { value.ty.kind.clone() };
        let default =
            call.args.get(2).map(|arg| cast(self.expr(rows, arg)?, &kind).map_err(|error| error.at(arg.span)));
        let offset = if call.name.text == "LAG" { -distance } else { distance };
        Ok(Function::Shift { default: default.transpose()?, value: cast(value, &kind)?, offset })
    }

    fn frame(&mut self, frame: Option<&ast::Frame>, order: &[(Expr, SortOrder)]) -> Result<Frame> {
        let running = ast::Frame { rows: false, start: Bound::Preceding(None), end: Bound::Current };
        let ast::Frame { rows, start, end } = frame.unwrap_or(&running);
        let rank = |bound: &Bound| match bound {
            Bound::Preceding(_) => 0,
            Bound::Current => 1,
            Bound::Following(_) => 2,
        };
        if rank(start) > rank(end) || matches!(start, Bound::Following(None)) || matches!(end, Bound::Preceding(None)) {
            return Err(Error::invalid("this frame starts after it ends"));
        }
        if *rows {
            let mut offset = |bound| {
                let Some((distance, sign)) = distance(bound) else { return Ok(None) };
                distance.map_or(Ok(0), |expr| self.whole_number(expr, "a number of rows", 0)).map(|n| Some(n * sign))
            };
            return Ok(Frame::Rows { start: offset(start)?, end: offset(end)? });
        }
        let mut offset = |bound| match (distance(bound), order) {
            (None, _) | (Some((None, _)), []) => Ok(None),
            (Some((None, _)), [(key, _), ..]) => Ok(Some(zero(key))),
            (Some((Some(expr), sign)), [(key, _)]) => {
                self.range_offset(expr, sign, key).map(Some).map_err(|e| e.at(expr.span))
            }
            (Some((Some(expr), _)), _) => {
                Err(Error::invalid("RANGE with a distance needs one ORDER BY key").at(expr.span))
            }
        };
        let (start, end) = (offset(start)?, offset(end)?);
        Ok(if order.is_empty() { Frame::Rows { start: None, end: None } } else { Frame::Range { start, end } })
    }

    /// In the layout and units of `key`.
    fn range_offset(&mut self, expr: &ast::Expr, sign: i64, key: &Expr) -> Result<Scalar> {
        let distance = match &key.ty.kind {
            TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) | TypeKind::Time(_) | TypeKind::Date => {
                let millis = self.milliseconds(expr, "the distance")?;
                match (&key.ty.kind, key.ty.layout()) {
                    (TypeKind::Date, _) => Scalar::Int(millis.div_euclid(86_400_000)),
                    (_, Layout::Wide) => Scalar::Wide(i128::from(millis) * 1_000_000),
                    _ => Scalar::Int(millis),
                }
            }
            kind if kind.is_numeric() => {
                let distance = self.constant(expr, "the distance")?;
                if !distance.ty.kind.is_numeric() {
                    return Err(Error::invalid(format!("the distance must be a number, since the order is by {kind}")));
                }
                let wide = match kind {
                    TypeKind::Decimal { scale, .. } => TypeKind::Decimal { precision: 38, scale: *scale },
                    _ if kind.is_floating() => TypeKind::Double,
                    _ => TypeKind::BigInt,
                };
                self.fold(&cast(distance, &wide)?).as_literal().cloned().unwrap_or(Scalar::Null)
            }
            other => {
                return Err(Error::invalid(format!("RANGE with a distance needs a number or a time, not {other}")));
            }
        };
        match distance {
            Scalar::Int(value @ 0..) => Ok(Scalar::Int(value * sign)),
            Scalar::Wide(value @ 0..) => Ok(Scalar::Wide(value * i128::from(sign))),
            Scalar::Float(bits) if f64::from_bits(bits) >= 0.0 => {
                Ok(Scalar::float(f64::from_bits(bits) * sign as f64 + 0.0))
            }
            _ => Err(Error::invalid("the distance must be zero or more")),
        }
    }
}

/// `None` if unbounded; else the distance, unless it is the current row, and its sign.
fn distance(bound: &Bound) -> Option<(Option<&ast::Expr>, i64)> {
    match bound {
        Bound::Current => Some((None, 0)),
        Bound::Preceding(distance) => distance.as_ref().map(|expr| (Some(expr), -1)),
        Bound::Following(distance) => distance.as_ref().map(|expr| (Some(expr), 1)),
    }
}

fn zero(key: &Expr) -> Scalar {
    match key.ty.layout() {
        Layout::Wide => Scalar::Wide(0),
        Layout::Float => Scalar::float(0.0),
        _ => Scalar::Int(0),
    }
}
