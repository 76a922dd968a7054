//! The part of a job's filters that a store can test by itself: columns compared with literals.
//!
//! Invariant: a predicate holds for every row that passes the filter it came from. It may hold for others too.

use freshet_data::{Scalar, TypeKind};
use freshet_expr::{Expr, decimal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// A value is never NULL, and is one that its column's own type holds. No list is empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Predicate {
    Compare { column: usize, op: Comparison, value: Scalar },
    In { column: usize, values: Vec<Scalar> },
    IsNull { column: usize },
    IsNotNull { column: usize },
    And(Vec<Self>),
    Or(Vec<Self>),
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        ["=", "<>", "<", "<=", ">", ">="][self as usize]
    }

    fn named(symbol: &str) -> Option<Self> {
        [Self::Eq, Self::Ne, Self::Lt, Self::Le, Self::Gt, Self::Ge].into_iter().find(|op| op.symbol() == symbol)
    }

    /// With the sides exchanged.
    fn mirrored(self) -> Self {
        [Self::Eq, Self::Ne, Self::Gt, Self::Ge, Self::Lt, Self::Le][self as usize]
    }

    fn negated(self) -> Self {
        [Self::Ne, Self::Eq, Self::Ge, Self::Gt, Self::Le, Self::Lt][self as usize]
    }
}

impl Predicate {
    /// Predicates that all hold wherever `filters` all do.
    pub fn implied_by(filters: &[Expr]) -> Vec<Self> {
        let parts = |predicate| if let Self::And(parts) = predicate { parts } else { vec![predicate] };
        filters.iter().filter_map(|filter| Self::where_it_is(true, filter)).flat_map(parts).collect()
    }

    /// What holds wherever `expr` is `truth`, and not NULL.
    fn where_it_is(truth: bool, expr: &Expr) -> Option<Self> {
        if let Some(column) = expr.as_column() {
            return Some(Self::Compare { column, op: Comparison::Eq, value: Scalar::Bool(truth) });
        }
        match expr.as_call()? {
            ("NOT", [inner]) => Self::where_it_is(!truth, inner),
            ("IS TRUE", [inner]) if truth => Self::where_it_is(true, inner),
            ("IS FALSE", [inner]) if truth => Self::where_it_is(false, inner),
            (connective @ ("AND" | "OR"), args) => {
                let parts = args.iter().map(|arg| Self::where_it_is(truth, arg));
                if (connective == "AND") == truth {
                    Self::all(parts.flatten().collect())
                } else {
                    parts.collect::<Option<_>>().map(Self::Or)
                }
            }
            (test @ ("IS NULL" | "IS NOT NULL"), [inner]) => {
                let (column, _) = column_in(inner)?;
                Some(if (test == "IS NULL") == truth { Self::IsNull { column } } else { Self::IsNotNull { column } })
            }
            ("IN", [inner, list @ ..]) => {
                let (column, kind) = column_in(inner)?;
                let values = list.iter().filter(|item| !item.is_null()).map(|item| literal_as(kind, item));
                if truth {
                    let values: Vec<_> = values.collect::<Option<_>>()?;
                    (!values.is_empty()).then_some(Self::In { column, values })
                } else {
                    Self::all(
                        values.flatten().map(|value| Self::Compare { column, op: Comparison::Ne, value }).collect(),
                    )
                }
            }
            (symbol, [left, right]) => {
                let op = Comparison::named(symbol)?;
                let (op, inner, literal) =
                    if left.as_literal().is_some() { (op.mirrored(), right, left) } else { (op, left, right) };
                let (column, kind) = column_in(inner)?;
                // NaN is neither less than a value nor at least that.
                let op = if truth { op } else { (!kind.is_floating()).then_some(op.negated())? };
                Some(Self::Compare { column, op, value: literal_as(kind, literal)? })
            }
            _ => None,
        }
    }

    fn all(mut parts: Vec<Self>) -> Option<Self> {
        if parts.len() > 1 { Some(Self::And(parts)) } else { parts.pop() }
    }
}

/// The column that `expr` is, seen through casts that change no value.
fn column_in(expr: &Expr) -> Option<(usize, &TypeKind)> {
    match expr.args_of("CAST") {
        Some([inner]) if keeps_values(&inner.ty.kind, &expr.ty.kind) => column_in(inner),
        _ => Some((expr.as_column()?, &expr.ty.kind)),
    }
}

/// The digits that an exact type has before its point, and after it.
fn digits(kind: &TypeKind) -> Option<(u8, u8)> {
    match *kind {
        TypeKind::Decimal { precision, scale } => Some((precision - scale, scale)),
        _ => Some((kind.integer_range()?.end().ilog10() as u8 + 1, 0)),
    }
}

fn keeps_values(from: &TypeKind, to: &TypeKind) -> bool {
    use TypeKind::*;
    match (from, to) {
        (Float, Double) => true,
        (Char(from) | Varchar(from), Varchar(to)) => from == to || *to == TypeKind::MAX_LENGTH,
        (Time(from), Time(to)) | (Timestamp(from), Timestamp(to)) | (TimestampLtz(from), TimestampLtz(to)) => {
            from <= to
        }
        (Decimal { .. }, _) if to.is_integer() => false,
        _ => digits(from).zip(digits(to)).is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
    }
}

/// The value of `literal` in the type `kind`, if that holds it exactly.
fn literal_as(kind: &TypeKind, literal: &Expr) -> Option<Scalar> {
    const NANOS: i128 = 1_000_000;
    let (value, from) = (literal.as_literal()?, &literal.ty.kind);
    let number = match *value {
        Scalar::Int(number) => number.into(),
        Scalar::Wide(number) => number,
        Scalar::Float(bits) => {
            let number = f64::from_bits(bits);
            let fits = *kind == TypeKind::Double || (*kind == TypeKind::Float && f64::from(number as f32) == number);
            return (fits && number.is_finite()).then(|| value.clone());
        }
        Scalar::Bool(_) | Scalar::Text(_) | Scalar::Bytes(_) => {
            return (kind.layout() == from.layout()).then(|| value.clone());
        }
        Scalar::Null | Scalar::List(_) | Scalar::Struct(_) => return None,
    };
    if let (Some((_, from)), Some((whole, scale))) = (digits(from), digits(kind)) {
        let scaled = decimal::rescale(number, from, scale)?;
        if decimal::rescale(scaled, scale, from)? != number || !decimal::fits(scaled, whole + scale) {
            return None;
        }
        return match kind.integer_range() {
            Some(range) => i64::try_from(scaled).ok().filter(|scaled| range.contains(scaled)).map(Scalar::Int),
            None => Some(Scalar::Wide(scaled)),
        };
    }
    if std::mem::discriminant(kind) != std::mem::discriminant(from) {
        return None;
    }
    match *kind {
        TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision) | TypeKind::Time(precision) => {
            let nanos = if matches!(value, Scalar::Int(_)) { number * NANOS } else { number };
            let exact = nanos % decimal::pow10(9 - precision) == 0;
            let wide = precision > 3 && kind.is_timestamp();
            exact.then_some(if wide { Scalar::Wide(nanos) } else { Scalar::Int((nanos / NANOS) as i64) })
        }
        _ => Some(value.clone()),
    }
}

#[cfg(test)]
mod tests {
    use freshet_expr::{Environment, call, cast};

    use super::*;

    const MONEY: TypeKind = TypeKind::Decimal { precision: 10, scale: 2 };

    fn column(index: usize) -> Expr {
        let kinds = [TypeKind::Int, MONEY, TypeKind::Double, TypeKind::Timestamp(3), TypeKind::Boolean];
        Expr::column(index, kinds[index].clone().nullable())
    }

    fn int(value: i64) -> Expr {
        Expr::literal(Scalar::Int(value), TypeKind::BigInt.not_null())
    }

    fn tenths(value: i128) -> Expr {
        Expr::literal(Scalar::Wide(value), TypeKind::Decimal { precision: 5, scale: 1 }.not_null())
    }

    fn apply<const N: usize>(name: &str, args: [Expr; N]) -> Expr {
        call(name, args.into()).unwrap()
    }

    #[test]
    fn only_what_follows_from_a_filter_is_kept() {
        let nanos = |value| Expr::literal(Scalar::Wide(value), TypeKind::Timestamp(9).not_null());
        let opaque = || apply("=", [column(0), apply("ABS", [column(0)])]);
        let small = || apply("<", [column(0), int(5)]);
        let less = "Compare { column: 0, op: Lt, value: Int(5) }";
        for (filter, expected) in [
            (apply(">", [int(5), column(0)]), less),
            (apply("<", [column(0), tenths(50)]), less),
            (apply("<", [column(0), tenths(55)]), ""),
            (apply("<", [column(0), int(1 << 40)]), ""),
            (apply("<", [cast(column(0), &TypeKind::TinyInt).unwrap(), int(5)]), ""),
            (apply("=", [cast(column(1), &TypeKind::BigInt).unwrap(), int(5)]), ""),
            (apply("=", [column(1), int(5)]), "Compare { column: 1, op: Eq, value: Wide(500) }"),
            (apply("AND", [opaque(), small()]), less),
            (apply("OR", [opaque(), small()]), ""),
            (apply("NOT", [apply("AND", [opaque(), small()])]), ""),
            (apply("NOT", [apply("OR", [opaque(), small()])]), "Compare { column: 0, op: Ge, value: Int(5) }"),
            (apply("NOT", [apply("<", [column(2), int(5)])]), ""),
            (apply("NOT", [apply("IS NULL", [column(2)])]), "IsNotNull { column: 2 }"),
            (apply("NOT", [column(4)]), "Compare { column: 4, op: Eq, value: Bool(false) }"),
            (apply("IN", [column(0), int(1), int(2)]), "In { column: 0, values: [Int(1), Int(2)] }"),
            (apply("IN", [column(0), int(1), column(0)]), ""),
            (apply(">", [column(3), nanos(7_000_000)]), "Compare { column: 3, op: Gt, value: Int(7) }"),
            (apply(">", [column(3), nanos(7_000_001)]), ""),
        ] {
            let found = Predicate::implied_by(&[filter.fold(&Environment::default())]);
            assert_eq!(format!("{found:?}"), format!("[{expected}]"), "{filter:?}");
        }
    }
}
