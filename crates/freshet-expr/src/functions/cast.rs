//! Conversions between types. One routine serves both casts: it gives NULL for a value that does not convert, and
//! `CAST` then fails on the first NULL that is new.

use arrow_array::Array;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use freshet_data::{Field, Scalar};

use super::nested::Lists;
use super::prelude::*;
use super::strings::{prefix, write_repeated};
use crate::coercion::{exact_digits, is_interval, is_subtype, is_temporal, max_length, parts_match, time_precision};
use crate::text::{self, Style, Timestamp, ValueWriter, lenient};
use crate::{Zone, calendar, decimal};

pub const FUNCTIONS: &[Function] = &[
    function("CAST", "CAST(value AS type)", "Converts a value, or fails if it does not fit the type.", |call| {
        Err(call.mismatch())
    })
    .kernel(|args| {
        let result = convert(args)?;
        match lost(&args.columns[0], &result).and_then(|lost| args.find(&|row| lost.value(row))) {
            Some(row) => Err(args
                .fail(row, "the value does not fit that type")
                .with_hint("TRY_CAST gives NULL for such a value instead")),
            None => Ok(result),
        }
    })
    .fails_if(|expr| !always_converts(&expr.args()[0].ty.kind, &expr.ty.kind)),
    function("TRY_CAST", "TRY_CAST(value AS type)", "As `CAST`, but NULL where that would fail.", |call| {
        Err(call.mismatch())
    })
    .kernel(convert),
    function("TYPEOF", "TYPEOF(value[, in_full])", "The name of a value's type.", |call| {
        let call = call.takes_optional(&[Any], &[Boolean])?;
        let ty = &call.args[0].ty;
        let name = if call.args.get(1).is_some_and(Expr::is_true) { full_name(ty) } else { ty.to_string() };
        Ok(Expr::literal(Scalar::Text(name), STRING.nullable()))
    }),
    internal("$LEGACY_TEXT").kernel(|args| {
        let mut writer = ValueWriter::new(&args.columns[0], args.kind(0), Style::LegacyCast, args.zone);
        args.write(|row, out| writer.write(row, out))
    }),
    // The value itself, which the planner no longer takes for a time attribute.
    function("$PLAIN", "", "", |call| call.takes(&[Any])?.gives_same()).kernel(|args| Ok(args.columns[0].clone())),
];

/// A type's name with no shorthand.
fn full_name(ty: &SqlType) -> String {
    let name = match &ty.kind {
        TypeKind::Varchar(length) => format!("VARCHAR({length})"),
        TypeKind::Varbinary(length) => format!("VARBINARY({length})"),
        TypeKind::TimestampLtz(precision) => format!("TIMESTAMP({precision}) WITH LOCAL TIME ZONE"),
        TypeKind::Array(element) => format!("ARRAY<{}>", full_name(element)),
        TypeKind::Multiset(element) => format!("MULTISET<{}>", full_name(element)),
        TypeKind::Map(key, value) => format!("MAP<{}, {}>", full_name(key), full_name(value)),
        TypeKind::Row(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|field| format!("`{}` {}", field.name, full_name(&field.ty))).collect();
            format!("ROW<{}>", fields.join(", "))
        }
        kind => kind.to_string(),
    };
    name + if ty.nullable { "" } else { " NOT NULL" }
}

/// `CAST(expr AS to)`, nullable if `expr` is. A cast to the same type gives `expr` back.
pub fn cast(expr: Expr, to: &TypeKind) -> Result<Expr> {
    if expr.ty.kind == *to {
        return Ok(expr);
    }
    check(&expr.ty.kind, to)?;
    let ty = SqlType { kind: to.clone(), nullable: expr.ty.nullable };
    let keeps_value = expr.is_null() || expr.as_literal().is_some() && is_subtype(&expr.ty.kind, to);
    Ok(if keeps_value { Expr { ty, ..expr } } else { Expr::raw("CAST", vec![expr], ty) })
}

pub fn try_cast(expr: Expr, to: &TypeKind) -> Result<Expr> {
    check(&expr.ty.kind, to)?;
    Ok(Expr::raw("TRY_CAST", vec![expr], to.clone().nullable()))
}

/// Either cast under `table.exec.legacy-cast-behaviour`: it never fails, and neither cuts nor pads.
pub fn legacy_cast(expr: Expr, to: &TypeKind) -> Result<Expr> {
    let from = &expr.ty.kind;
    let is_spelled_otherwise = *from == BOOLEAN || from.is_nested();
    match to {
        _ if to.is_text() && is_spelled_otherwise => {
            let ty = SqlType { kind: STRING, nullable: expr.ty.nullable };
            Ok(Expr::raw("$LEGACY_TEXT", vec![expr], ty))
        }
        _ if to.is_text() => cast(expr, &STRING),
        _ if to.is_binary() => cast(expr, &TypeKind::BYTES),
        _ if always_converts(from, to) => cast(expr, to),
        _ => try_cast(expr, to),
    }
}

fn check(from: &TypeKind, to: &TypeKind) -> Result<()> {
    if is_castable(from, to) {
        return Ok(());
    }
    let error = Error::invalid(format!("a value of type {from} cannot be cast to {to}"));
    Err(match (from, to) {
        _ if from.is_numeric() && to.is_timestamp() => error.with_hint("use TO_TIMESTAMP_LTZ(number, precision)"),
        _ if from.is_timestamp() && to.is_numeric() => error.with_hint("use UNIX_TIMESTAMP(CAST(value AS STRING))"),
        _ => error,
    })
}

fn is_castable(from: &TypeKind, to: &TypeKind) -> bool {
    let is_number = |kind: &TypeKind| kind.is_numeric() || *kind == BOOLEAN;
    match (from, to) {
        _ if from == to || *from == TypeKind::Null || to.is_text() => true,
        _ if from.is_text() => is_number(to) || is_temporal(to) || to.is_binary(),
        (TypeKind::Date, TypeKind::Time(_)) | (TypeKind::Time(_), TypeKind::Date) => false,
        _ => {
            is_number(from) && is_number(to)
                || is_temporal(from) && is_temporal(to)
                || from.is_binary() && to.is_binary()
                || from.is_integer() && is_interval(to)
                || parts_match(from, to, is_castable)
        }
    }
}

fn always_converts(from: &TypeKind, to: &TypeKind) -> bool {
    match (exact_digits(from), exact_digits(to)) {
        _ if is_subtype(from, to) || *from == TypeKind::Null || to.is_text() || to.is_binary() => true,
        _ if from.is_text() => false,
        // Rounding can carry into one more digit.
        (Some((p1, s1)), Some((p2, s2))) => p1 - s1 + u8::from(s1 > s2 || to.is_integer()) <= p2 - s2,
        _ => to.is_floating() || is_temporal(to) || *to == BOOLEAN || parts_match(from, to, always_converts),
    }
}

/// The values that became NULL, if any did.
fn lost(before: &Column, after: &Column) -> Option<BooleanBuffer> {
    let len = before.len();
    (after.null_count() > before.null_count()).then(|| &kernel::present(before, len) & &!&kernel::present(after, len))
}

fn convert(args: &Args) -> Result<Column> {
    let (from, to) = (args.kind(0), &args.result.kind);
    match to {
        _ if *from == TypeKind::Null => Ok(column::nulls(&to.layout(), args.len)),
        _ if is_subtype(from, to) => Ok(args.columns[0].clone()),
        _ if to.is_text() => to_text(args),
        _ if to.is_binary() => to_bytes(args),
        _ if from.is_text() => from_text(args),
        _ if is_temporal(to) => between_times(args),
        TypeKind::Array(_) | TypeKind::Map(..) | TypeKind::Multiset(_) => between_lists(args),
        TypeKind::Row(_) => between_rows(args),
        _ => between_numbers(args),
    }
}

/// Converts a part of a nested value.
fn convert_part(args: &Args, column: &Column, from: &SqlType, to: &SqlType) -> Result<Column> {
    let (columns, types) = (std::slice::from_ref(column), std::slice::from_ref(from));
    convert(&Args { columns, types, result: to, len: column.len(), live: None, ..*args })
}

fn to_text(args: &Args) -> Result<Column> {
    let (length, pads) = (max_length(&args.result.kind) as usize, matches!(args.result.kind, TypeKind::Char(_)));
    let mut writer = ValueWriter::new(&args.columns[0], args.kind(0), Style::Cast, args.zone);
    args.try_write(|row, out| {
        let start = out.len();
        writer.write(row, out);
        if pads || out.len() - start > length {
            let (bytes, chars) = prefix(&out[start..], length);
            out.truncate(start + bytes);
            write_repeated(out, b" ", if pads { length - chars } else { 0 })?;
        }
        Ok(true)
    })
}

fn to_bytes(args: &Args) -> Result<Column> {
    let (length, pads) = (max_length(&args.result.kind) as usize, matches!(args.result.kind, TypeKind::Binary(_)));
    let values = args.octets(0);
    args.try_write(|row, out| {
        let value = values.at(row);
        out.extend_from_slice(&value[..length.min(value.len())]);
        write_repeated(out, &[0], if pads { length.saturating_sub(value.len()) } else { 0 }).map(|()| true)
    })
}

fn from_text(args: &Args) -> Result<Column> {
    let (texts, to) = (args.octets(0), &args.result.kind);
    match *to {
        TypeKind::Boolean => args.map(|row| lenient::boolean(texts.at(row))),
        TypeKind::Float => args.map(|row| text::parse_float(texts.at(row).trim_ascii())),
        TypeKind::Double => args.map(|row| text::parse_double(texts.at(row).trim_ascii())),
        TypeKind::Decimal { precision, scale } => {
            args.map(|row| text::parse_decimal(texts.at(row).trim_ascii(), precision, scale))
        }
        TypeKind::Date => args.map(|row| lenient::date(texts.at(row))),
        TypeKind::Time(_) => args.map_moments(|row| Ok(lenient::time(texts.at(row)).map(Timestamp::from_millis))),
        TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => {
            let mut zone = result_zone(args);
            let parse = |row| lenient::timestamp(texts.at(row), calendar::clamped_days);
            args.map_moments(|row| Ok(parse(row).map(|wall| wall.with_millis(zone.to_instant(wall.millis)))))
        }
        _ => {
            let range = to.integer_range().unwrap_or(i64::MIN..=i64::MAX);
            args.map(|row| lenient::integer(texts.at(row)).filter(|value| range.contains(value)))
        }
    }
}

fn result_zone(args: &Args) -> Zone {
    if matches!(args.result.kind, TypeKind::TimestampLtz(_)) { args.zone.clone() } else { Zone::utc() }
}

fn between_times(args: &Args) -> Result<Column> {
    let (mut from, mut to) = match (args.kind(0), &args.result.kind) {
        // By way of the wall clock, an instant in a repeated hour would move.
        (TypeKind::TimestampLtz(_), TypeKind::TimestampLtz(_)) => (Zone::utc(), Zone::utc()),
        _ => (args.zone_of(0), result_zone(args)),
    };
    let precisions = time_precision(args.kind(0))..=time_precision(&args.result.kind);
    let in_utc = from.fixed_offset() == Some(0) && to.fixed_offset() == Some(0);
    if in_utc && precisions == (3..=3) && args.kind(0).is_timestamp() && args.result.kind.is_timestamp() {
        return Ok(args.columns[0].clone());
    }
    let values = args.moments(0);
    args.map_moments(|row| {
        let value = values.at(row);
        Ok(Some(value.with_millis(to.to_instant(from.to_wall(value.millis)))))
    })
}

fn between_numbers(args: &Args) -> Result<Column> {
    let to = &args.result.kind;
    match args.types[0].layout() {
        Layout::Bool => {
            let truths = args.truths(0);
            from_exact(args, 0, |row| truths.value(row).into())
        }
        Layout::Int => {
            let values = args.ints(0);
            from_exact(args, 0, |row| values.at(row).into())
        }
        Layout::Wide => {
            let values = args.wides(0);
            from_exact(args, exact_digits(args.kind(0)).map_or(0, |(_, scale)| scale), |row| values.at(row))
        }
        _ => {
            let values = args.floats(0);
            match *to {
                TypeKind::Boolean => args.test(|row| values.at(row) != 0.0),
                TypeKind::Float => args.map(|row| f64::from(values.at(row) as f32)),
                TypeKind::Decimal { precision, scale } => args.map(|row| {
                    decimal::from_f64(values.at(row), scale).filter(|value| decimal::fits(*value, precision))
                }),
                _ => {
                    let narrow = to_integer(to);
                    args.map(|row| narrow(values.at(row) as i128).filter(|_| !values.at(row).is_nan()))
                }
            }
        }
    }
}

#[inline]
pub fn to_integer(kind: &TypeKind) -> impl Fn(i128) -> Option<i64> {
    let range = kind.integer_range().unwrap_or(i64::MIN..=i64::MAX);
    move |value| i64::try_from(value).ok().filter(|value| range.contains(value))
}

/// From unscaled values with `from` digits after the point.
fn from_exact(args: &Args, from: u8, value: impl Fn(usize) -> i128) -> Result<Column> {
    let every_row = 0..args.len;
    match args.result.kind {
        TypeKind::Boolean => args.test(|row| value(row) != 0),
        TypeKind::Float => args.map(|row| f64::from(decimal::to_f64(value(row), from) as f32)),
        TypeKind::Double => {
            Ok(column::from_floats(every_row.map(|row| decimal::to_f64(value(row), from)).collect(), args.nulls()))
        }
        TypeKind::Decimal { scale, .. } if scale >= from && always_converts(args.kind(0), &args.result.kind) => {
            let factor = decimal::pow10(scale - from);
            Ok(column::from_wides(every_row.map(|row| value(row).wrapping_mul(factor)).collect(), args.nulls()))
        }
        TypeKind::Decimal { precision, scale } => {
            args.map(|row| decimal::rescale(value(row), from, scale).filter(|value| decimal::fits(*value, precision)))
        }
        ref kind => {
            let (narrow, unit) = (to_integer(kind), decimal::pow10(from));
            args.map(|row| narrow(if from == 0 { value(row) } else { value(row) / unit }))
        }
    }
}

/// The type of what a list of this type holds.
fn element_type(kind: &TypeKind) -> SqlType {
    let pair = |key: &SqlType, value: &SqlType| {
        TypeKind::Row([Field::new("key", key.clone()), Field::new("value", value.clone())].into()).not_null()
    };
    match kind {
        TypeKind::Map(key, value) => pair(key, value),
        TypeKind::Multiset(element) => pair(element, &Int.not_null()),
        TypeKind::Array(element) => SqlType::clone(element),
        _ => TypeKind::Null.nullable(),
    }
}

fn between_lists(args: &Args) -> Result<Column> {
    let lists = Lists::new(&args.columns[0]);
    let elements = convert_part(args, &lists.elements, &element_type(args.kind(0)), &element_type(&args.result.kind))?;
    let whole = lost(&lists.elements, &elements)
        .map(|lost| (0..args.len).map(|row| !lists.at(row).any(|index| lost.value(index))).collect());
    let nulls = NullBuffer::union(args.nulls().as_ref(), whole.as_ref());
    Ok(column::from_lists(lists.offsets, elements, nulls))
}

fn between_rows(args: &Args) -> Result<Column> {
    let (TypeKind::Row(from), TypeKind::Row(to)) = (args.kind(0), &args.result.kind) else {
        return Err(Error::internal("only a ROW casts to a ROW"));
    };
    let (mut fields, mut nulls) = (Vec::new(), args.nulls());
    for (index, field) in column::structs(&args.columns[0]).columns().iter().enumerate() {
        let converted = convert_part(args, field, &from[index].ty, &to[index].ty)?;
        nulls = NullBuffer::union(nulls.as_ref(), lost(field, &converted).map(|lost| NullBuffer::new(!&lost)).as_ref());
        fields.push(converted);
    }
    column::from_structs(fields, args.len, nulls)
}
