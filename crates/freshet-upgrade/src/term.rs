//! What a column's values are, in terms that two versions of a query share.
//!
//! A term's digest ignores names, positions, casts that lose nothing, and the order of operands where that makes no
//! difference. Terms with one digest have the same value in every row that the old version has processed.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use freshet_data::{Field, Scalar, SqlType, TypeKind};
use freshet_expr::{Expr, ExprKind, decimal};
use freshet_plan::widens;

/// No larger expression is worked out from stored columns.
const MOST_PARTS: usize = 256;

#[derive(Clone)]
pub struct Term {
    pub digest: u64,
    /// A digest that also ignores how many decimal places a quotient has, which follows from its operands' types.
    rough: u64,
    pub ty: SqlType,
    pub gaps: Gaps,
    shape: Shape,
    parts: usize,
}

#[derive(Clone)]
enum Shape {
    /// A column of the old version's input.
    Stored(usize),
    Constant(Rc<Expr>),
    Call(Rc<str>, Rc<[Term]>),
    /// A row whose fields are known one by one, though as a whole it is new.
    Fields(Rc<[Term]>),
    /// Known only by its digest.
    Opaque,
}

/// What is amiss with a term's values in rows from before the edit.
#[derive(Clone, Copy, Default)]
pub struct Gaps {
    /// It reads a column that the old version did not have.
    pub new: bool,
    /// Rows that are yet to be emitted may have NULL for that column.
    pub null: bool,
    /// They have NULL only because the column was not stored.
    pub unstored: bool,
    /// It reads a column whose type has changed, and not for a wider one.
    pub retyped: bool,
    /// It reads a column that may be NULL in this version, and is `NOT NULL` in the other.
    pub lax: bool,
}

impl Gaps {
    pub fn of<'a>(terms: impl IntoIterator<Item = &'a Term>) -> Self {
        terms.into_iter().fold(Self::default(), |all, Term { gaps, .. }| Self {
            new: all.new || gaps.new,
            null: all.null || gaps.null,
            unstored: all.unstored || gaps.unstored,
            retyped: all.retyped || gaps.retyped,
            lax: all.lax || gaps.lax,
        })
    }
}

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Term {
    pub fn opaque(digest: u64, ty: &SqlType, gaps: Gaps) -> Self {
        Self { digest, rough: digest, ty: ty.clone(), gaps, shape: Shape::Opaque, parts: 1 }
    }

    /// Unlike any other.
    pub fn unique(ty: &SqlType) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        Self::opaque(digest(MADE.fetch_add(1, Relaxed)), ty, Gaps::default())
    }

    /// A new column, which has this constant in rows from before the edit.
    pub fn blank(value: Option<Expr>, ty: &SqlType, gaps: Gaps) -> Self {
        let value = value.unwrap_or_else(|| Expr::literal(Scalar::Null, ty.with_nullable(true)));
        Self { shape: Shape::Constant(Rc::new(value)), gaps: Gaps { new: true, ..gaps }, ..Self::unique(ty) }
    }

    pub fn with_gaps(self, gaps: Gaps) -> Self {
        Self { gaps, ..self }
    }

    /// What a source's column of the old version is, once it is read as `ty`. `zone` is the old version's time zone.
    /// With `by_name`, a row's fields are found by their names, so they may be added, dropped and reordered.
    pub fn read_as(&self, ty: &SqlType, by_name: bool, zone: &str) -> Self {
        let retyped = Self::unique(ty).with_gaps(Gaps { retyped: true, ..Gaps::default() });
        match (&self.ty.kind, &ty.kind) {
            (from, to) if converts(from, to) => self.cast(ty),
            (TypeKind::Row(old), TypeKind::Row(new)) if by_name => {
                let field = |field: &Field| match old.iter().position(|other| other.name == field.name) {
                    Some(place) => {
                        let position = Expr::literal(Scalar::Int(place as i64), TypeKind::Int.not_null());
                        let args = vec![self.clone(), Self::of(&position, &[], zone)];
                        Self::call("FIELD", args, &old[place].ty, zone).read_as(&field.ty, by_name, zone)
                    }
                    None => Self::unique(&field.ty),
                };
                Self { shape: Shape::Fields(new.iter().map(field).collect()), ..retyped }
            }
            _ => retyped,
        }
    }

    /// The same values, as a column of the old version's input.
    pub fn stored_at(&self, column: usize) -> Self {
        Self { shape: Shape::Stored(column), parts: 1, ..self.clone() }
    }

    /// The same values in another type that holds them.
    pub fn cast(&self, ty: &SqlType) -> Self {
        if self.ty.kind == ty.kind {
            return self.clone();
        }
        let shape = Shape::Call("CAST".into(), [self.clone()].into());
        Self { ty: ty.with_nullable(true), shape, parts: self.parts.saturating_add(1), ..*self }
    }

    /// `zone` is the session's time zone.
    pub fn of(expr: &Expr, columns: &[Self], zone: &str) -> Self {
        match &expr.kind {
            ExprKind::Column(column) => columns[*column].clone(),
            ExprKind::Literal(value) => {
                let digest = digest_of_literal(value, &expr.ty.kind);
                Self {
                    shape: Shape::Constant(Rc::new(expr.clone())),
                    ..Self::opaque(digest, &expr.ty, Gaps::default())
                }
            }
            ExprKind::Call { function, args } => {
                let args: Vec<_> = args.iter().map(|arg| Self::of(arg, columns, zone)).collect();
                match (&**function, &args[..]) {
                    ("CAST" | "TRY_CAST" | "$PLAIN", [arg]) if converts(&arg.ty.kind, &expr.ty.kind) => {
                        arg.cast(&expr.ty)
                    }
                    (
                        "FIELD",
                        [Self { shape: Shape::Fields(fields), .. }, Self { shape: Shape::Constant(place), .. }],
                    ) if let Some(&Scalar::Int(place)) = place.as_literal() => fields[place as usize].clone(),
                    _ => Self::call(function, args, &expr.ty, zone),
                }
            }
        }
    }

    fn call(function: &str, args: Vec<Self>, ty: &SqlType, zone: &str) -> Self {
        let mut digests: Vec<_> = args.iter().map(|arg| (arg.rough, arg.digest)).collect();
        let is_exact = |ty: &SqlType| ty.kind.is_integer() || matches!(ty.kind, TypeKind::Decimal { .. });
        let name = match function {
            ">" | ">=" => {
                digests.reverse();
                function.replace('>', "<")
            }
            "+" | "*" | "=" | "<>" | "AND" | "OR" | "IS DISTINCT FROM" | "IS NOT DISTINCT FROM" => {
                digests.sort_unstable();
                function.to_owned()
            }
            "IN" => {
                digests[1..].sort_unstable();
                function.to_owned()
            }
            // What these give depends on types that the digests of their arguments leave out.
            "/" => format!("/ {}", family(&ty.kind)),
            "CAST" | "TRY_CAST" if is_exact(&args[0].ty) && ty.kind.is_numeric() => {
                format!("{function} exact {}", family(&ty.kind))
            }
            "CAST" | "TRY_CAST" | "$LEGACY_TEXT" => {
                format!("{function} {} {}", family(&args[0].ty.kind), family(&ty.kind))
            }
            _ => function.to_owned(),
        };
        let is_instant = |ty: &SqlType| matches!(ty.kind, TypeKind::TimestampLtz(_));
        let is_zoned = is_instant(ty) != args.iter().any(|arg| is_instant(&arg.ty)) && ty.kind != TypeKind::Boolean
            || args.iter().any(|arg| is_instant(&arg.ty)) && ["FLOOR", "CEIL"].contains(&function)
            || function.contains("UNIX");
        let (roughs, digests): (Vec<_>, Vec<_>) = digests.into_iter().unzip();
        let is_rounded = function == "/" && matches!(ty.kind, TypeKind::Decimal { .. });
        let zone = is_zoned.then_some(zone);
        Self {
            digest: digest((&name, digests, zone)),
            rough: digest((if is_rounded { function } else { &name }, roughs, zone)),
            ty: ty.clone(),
            gaps: Gaps::of(&args),
            parts: args.iter().fold(1, |parts, arg| arg.parts.saturating_add(parts)),
            shape: Shape::Call(function.into(), args.into()),
        }
    }

    /// Whether the two have the same values, but for the decimal places of quotients.
    pub fn is_about(&self, other: &Self) -> bool {
        self.rough == other.rough
    }

    /// Over the old version's input, if it has nothing opaque.
    pub fn expr(&self) -> Option<Expr> {
        Some(match &self.shape {
            Shape::Stored(column) => Expr::column(*column, self.ty.with_nullable(true)),
            Shape::Constant(value) => Expr::clone(value),
            Shape::Call(function, args) => {
                let args = args.iter().map(Self::expr).collect::<Option<_>>()?;
                Expr { kind: ExprKind::Call { function: (**function).into(), args }, ty: self.ty.with_nullable(true) }
            }
            Shape::Fields(_) | Shape::Opaque => return None,
        })
    }

    /// As it is after an outer join, which may put NULL in its place.
    pub fn padded(self) -> Self {
        match &self.shape {
            Shape::Constant(value) if value.is_null() => self,
            _ => Self { shape: Shape::Opaque, parts: 1, ..self },
        }
    }

    /// A new column has a digest of its own, but may take the place of a constant that it equals so far.
    fn has_values_of(&self, other: &Self) -> bool {
        self.digest == other.digest || self.constant().is_some_and(|own| Some(own) == other.constant())
    }

    /// The digest of its value, if that is a literal so far.
    fn constant(&self) -> Option<u64> {
        let Shape::Constant(value) = &self.shape else { return None };
        value.as_literal().map(|literal| digest_of_literal(literal, &value.ty.kind))
    }

    /// Whether working this call out again, for any stored row, gives the same value and no error but an overflow.
    fn is_repeatable(&self, function: &str, args: &[Self]) -> bool {
        let shallow = |arg: &Self| match &arg.shape {
            Shape::Constant(value) => Expr::clone(value),
            _ => Expr::column(0, arg.ty.clone()),
        };
        let kind = ExprKind::Call { function: function.into(), args: args.iter().map(shallow).collect() };
        let call = Expr { kind, ty: self.ty.clone() };
        let is_lossless = args.first().is_some_and(|arg| arg.digest == self.digest);
        call.is_deterministic() && (is_lossless || ["+", "-", "*"].contains(&function) || !call.can_fail())
    }
}

/// Columns from which others can be worked out.
pub struct Known<'a> {
    branches: Vec<&'a [Term]>,
    columns: &'a [Option<Term>],
    zone: &'a str,
    /// The columns that have a digest, or a constant, in the first branch.
    places: HashMap<u64, Vec<usize>>,
}

impl<'a> Known<'a> {
    /// The rows come from several `branches`, each with its terms for the columns. What is worked out is over `columns`,
    /// which has those that may be used.
    pub fn new(branches: &[&'a [Term]], columns: &'a [Option<Term>], zone: &'a str) -> Self {
        let mut places = HashMap::<_, Vec<_>>::new();
        for (index, term) in branches.first().into_iter().copied().flatten().enumerate() {
            term.constant().into_iter().chain([term.digest]).for_each(|key| places.entry(key).or_default().push(index));
        }
        Self { branches: branches.to_vec(), columns, zone, places }
    }

    /// `wanted` has a column's term in each branch.
    pub fn express(&self, wanted: &[&Term]) -> Option<Term> {
        let (first, gaps) = (*wanted.first()?, Gaps::of(wanted.iter().copied()));
        let is_it = |&(index, column): &(usize, &Term)| {
            (converts(&column.ty.kind, &first.ty.kind) || widens(&first.ty.kind, &column.ty.kind))
                && wanted.iter().zip(&self.branches).all(|(wanted, known)| known[index].has_values_of(wanted))
        };
        let found = first.constant().into_iter().chain([first.digest]).filter_map(|key| {
            self.places
                .get(&key)?
                .iter()
                .filter_map(|&index| Some((index, self.columns.get(index)?.as_ref()?)))
                .find(is_it)
        });
        if let Some((_, column)) = found.min_by_key(|(index, _)| *index) {
            return Some(column.cast(&first.ty).with_gaps(Gaps::of(wanted.iter().copied().chain([column]))));
        }
        match &first.shape {
            Shape::Constant(_) => {
                wanted.iter().all(|other| other.has_values_of(first)).then(|| first.clone().with_gaps(gaps))
            }
            Shape::Call(function, args) if first.parts <= MOST_PARTS && first.is_repeatable(function, args) => {
                let arg = |index: usize| {
                    let each = wanted.iter().map(|term| match &term.shape {
                        Shape::Call(other, more) if other == function && more.len() == args.len() => Some(&more[index]),
                        _ => None,
                    });
                    self.express(&each.collect::<Option<Vec<_>>>()?)
                };
                let worked_out: Vec<_> = (0..args.len()).map(arg).collect::<Option<_>>()?;
                Some(match args.first().is_some_and(|arg| arg.digest == first.digest) {
                    true => worked_out[0].cast(&first.ty),
                    false => Term::call(function, worked_out, &first.ty, self.zone),
                })
            }
            _ => None,
        }
    }
}

/// Whether a cast from one type to the other keeps every value. Any number may become a `DOUBLE`.
pub fn converts(from: &TypeKind, to: &TypeKind) -> bool {
    use TypeKind::{Array, Binary, Decimal, Double, Map, Multiset, Row, Time, Timestamp, TimestampLtz, Varbinary};
    let digits = |kind: &TypeKind| match *kind {
        Decimal { precision, scale } => Some((precision - scale, scale)),
        _ => kind.integer_range().map(|range| (range.end().ilog10() as u8 + 1, 0)),
    };
    match (from, to) {
        _ if widens(from, to) => true,
        (_, Double) => from.is_numeric(),
        (_, Decimal { .. }) => digits(from).zip(digits(to)).is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
        (Time(from), Time(to)) | (Timestamp(from), Timestamp(to)) | (TimestampLtz(from), TimestampLtz(to)) => {
            from <= to
        }
        (Binary(from) | Varbinary(from), Varbinary(to)) => from <= to,
        (Array(from), Array(to)) => converts(&from.kind, &to.kind),
        (Multiset(from), Multiset(to)) => widens(&from.kind, &to.kind),
        (Map(key, value), Map(to_key, to)) => widens(&key.kind, &to_key.kind) && converts(&value.kind, &to.kind),
        (Row(from), Row(to)) => {
            let is_same = |(from, to): (&Field, &Field)| from.name == to.name && converts(&from.ty.kind, &to.ty.kind);
            from.len() == to.len() && from.iter().zip(to.iter()).all(is_same)
        }
        _ => false,
    }
}

/// Whether equal values of the two types are stored, hashed and ordered as the same bytes.
pub fn same_bytes(a: &SqlType, b: &SqlType) -> bool {
    widens(&a.kind, &b.kind) || widens(&b.kind, &a.kind)
}

/// What is left of a type once widening is set aside.
fn family(kind: &TypeKind) -> String {
    match kind {
        _ if kind.is_integer() => "integer".into(),
        TypeKind::Decimal { scale, .. } => format!("decimal {scale}"),
        _ => kind.to_string(),
    }
}

fn digest_of_literal(value: &Scalar, kind: &TypeKind) -> u64 {
    let (mut number, mut scale) = match (value, kind) {
        (&Scalar::Wide(number), &TypeKind::Decimal { scale, .. }) => (number, scale),
        (&Scalar::Int(number), _) if kind.is_integer() => (number.into(), 0),
        (&Scalar::Float(bits), _) => {
            let (float, scale) = (f64::from_bits(bits), 9);
            match decimal::from_f64(float, scale).filter(|&number| decimal::to_f64(number, scale) == float) {
                Some(number) => (number, scale),
                None => return digest(value),
            }
        }
        (Scalar::Int(_) | Scalar::Wide(_), _) => return digest((value, std::mem::discriminant(kind))),
        _ => return digest(value),
    };
    while scale > 0 && number % 10 == 0 {
        (number, scale) = (number / 10, scale - 1);
    }
    digest(("number", number, scale))
}
