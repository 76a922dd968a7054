//! Columns of scalars from their text, for every text format.
//!
//! A value is read exactly or refused; only digits past a type's precision are given up. Both the SQL and the ISO
//! spelling of a timestamp are read. One with an offset goes into a `TIMESTAMP` as UTC, and one without an offset goes
//! into a `TIMESTAMP_LTZ` as the session's local time.

use std::sync::Arc;

use arrow_array::{Array, BinaryArray};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use freshet_data::{Column, ColumnBuilder, Error, Layout, Result, TypeKind, column};
use freshet_expr::Zone;
use freshet_expr::text::{self, Timestamp};

use super::advice::not_a;
use super::notation::Notation;
use super::{BadInput, Faults};

/// The values of one column, as text.
pub trait Texts {
    /// Whether a blank stands for NULL in a column that is not text.
    const BLANK_IS_NULL: bool;

    fn len(&self) -> usize;

    /// `None` for NULL.
    fn text(&mut self, row: usize) -> Option<&[u8]>;

    /// Where the value is in the input.
    fn offset(&self, row: usize) -> usize;
}

#[derive(Clone)]
pub struct Parser {
    /// Whether a bad value becomes NULL.
    pub lenient: bool,
    zone: Zone,
    notation: Option<Arc<Notation>>,
}

/// A column's values once they are spelled as SQL does, and where they were.
struct Respelled<'a>(&'a BinaryArray, Vec<usize>);

impl Texts for Respelled<'_> {
    const BLANK_IS_NULL: bool = true;

    fn len(&self) -> usize {
        self.1.len()
    }

    fn text(&mut self, row: usize) -> Option<&[u8]> {
        self.0.is_valid(row).then(|| self.0.value(row))
    }

    fn offset(&self, row: usize) -> usize {
        self.1[row]
    }
}

impl Parser {
    pub fn new(lenient: bool, zone: Zone) -> Self {
        Self { lenient, zone, notation: None }
    }

    pub(super) fn in_notation(self, notation: Arc<Notation>) -> Self {
        Self { notation: Some(notation), ..self }
    }

    /// Fails at the first bad value.
    pub fn column<T: Texts>(&mut self, kind: &TypeKind, texts: &mut T) -> Result<Column, BadInput> {
        let mut faults = Faults::default();
        let column = self.sift(kind, texts, &mut faults).map_err(|error| BadInput { offset: 0, error })?;
        faults.0.into_iter().next().map_or(Ok(column), Err)
    }

    /// Reads a bad value as NULL, and adds it to `faults` unless lenient.
    pub(super) fn sift<T: Texts>(&mut self, kind: &TypeKind, texts: &mut T, faults: &mut Faults) -> Result<Column> {
        let Some(notation) = self.notation.as_deref().filter(|notation| notation.covers(kind)) else {
            return self.parse(kind, texts, faults);
        };
        let (offsets, mut plain) = ((0..texts.len()).map(|row| texts.offset(row)).collect(), Vec::new());
        let mut run =
            Run { kind, layout: Layout::Bytes, lenient: self.lenient, notation: Some(notation), texts, faults };
        let respelled = run.each(|text, out| {
            plain.clear();
            notation.respell(kind, text, &mut plain).map(|()| out.push_bytes(&plain))
        })?;
        self.parse(kind, &mut Respelled(column::bytes(&respelled), offsets), faults)
    }

    fn parse<T: Texts>(&mut self, kind: &TypeKind, texts: &mut T, faults: &mut Faults) -> Result<Column> {
        let notation = self.notation.as_deref().filter(|notation| !notation.covers(kind));
        let mut run = Run { kind, layout: kind.layout(), lenient: self.lenient, notation, texts, faults };
        let zone = &mut self.zone;
        match *kind {
            TypeKind::Char(_) | TypeKind::Varchar(_) => {
                // The builder checks a whole column's UTF-8 at once. Only if that fails is each value looked at.
                let all = run.each(|text, out| {
                    out.push_bytes(text);
                    Some(())
                });
                all.or_else(|_| run.each(|text, out| str::from_utf8(text).ok().map(|_| out.push_bytes(text))))
            }
            TypeKind::Binary(_) | TypeKind::Varbinary(_) => {
                let mut bytes = Vec::new();
                run.each(|text, out| {
                    bytes.clear();
                    STANDARD.decode_vec(text, &mut bytes).ok().map(|()| out.push_bytes(&bytes))
                })
            }
            TypeKind::Boolean => run.each(|text, out| boolean(text).map(|value| out.push_bool(value))),
            TypeKind::Float => run.each(|text, out| text::parse_float(text).map(|value| out.push_float(value))),
            TypeKind::Double => run.each(|text, out| text::parse_double(text).map(|value| out.push_float(value))),
            TypeKind::Decimal { precision, scale } => {
                run.each(|text, out| text::parse_decimal(text, precision, scale).map(|value| out.push_wide(value)))
            }
            TypeKind::Date => run.each(|text, out| text::parse_date(text).map(|days| out.push_int(days))),
            TypeKind::Time(precision) => {
                run.each(|text, out| text::parse_time(text, precision).map(|time| out.push_int(time)))
            }
            TypeKind::Timestamp(precision) | TypeKind::TimestampLtz(precision) => {
                let zone = matches!(kind, TypeKind::TimestampLtz(_)).then_some(zone);
                let mut timestamps = Timestamps { zone, minute: None };
                if kind.layout() == Layout::Int {
                    run.each(|text, out| timestamps.parse(text).map(|value| out.push_int(value.to_millis(precision))))
                } else {
                    run.each(|text, out| timestamps.parse(text).map(|value| out.push_wide(value.to_nanos(precision))))
                }
            }
            TypeKind::Null => run.each(|_, out| {
                out.push_null();
                Some(())
            }),
            _ => {
                let (min, max) = kind.integer_range().map_or((i64::MIN, i64::MAX), |range| range.into_inner());
                run.each(|text, out| {
                    let value = text::parse_int(text).or_else(|| whole_number(text))?;
                    (min <= value && value <= max).then(|| out.push_int(value))
                })
            }
        }
    }
}

struct Run<'a, T> {
    kind: &'a TypeKind,
    layout: Layout,
    lenient: bool,
    /// For advice.
    notation: Option<&'a Notation>,
    texts: &'a mut T,
    faults: &'a mut Faults,
}

impl<T: Texts> Run<'_, T> {
    /// `push` adds the value, or adds nothing and returns `None`.
    #[inline(never)]
    fn each(&mut self, mut push: impl FnMut(&[u8], &mut ColumnBuilder) -> Option<()>) -> Result<Column> {
        let (kind, lenient, texts) = (self.kind, self.lenient, &mut *self.texts);
        let mut out = ColumnBuilder::new(&self.layout, texts.len());
        if *out.layout() == Layout::Text {
            let sample: usize = (0..texts.len()).step_by(64).map(|row| texts.text(row).map_or(0, <[u8]>::len)).sum();
            out.reserve_bytes((sample * 72).min(1 << 20));
        }
        'rows: for row in 0..texts.len() {
            let Some(mut text) = texts.text(row) else {
                out.push_null();
                continue;
            };
            while push(text, &mut out).is_none() {
                if text.trim_ascii().len() < text.len() {
                    text = text.trim_ascii();
                } else if lenient || (T::BLANK_IS_NULL && text.is_empty()) {
                    out.push_null();
                    continue 'rows;
                } else {
                    let error = bad_value(kind, self.notation, text);
                    self.faults.add(texts.offset(row), error);
                    out.push_null();
                    continue 'rows;
                }
            }
        }
        out.finish()
    }
}

#[cold]
fn bad_value(kind: &TypeKind, notation: Option<&Notation>, text: &[u8]) -> Error {
    notation.and_then(|notation| notation.advice(kind, text)).into_iter().fold(not_a(kind, text), Error::with_hint)
}

fn boolean(text: &[u8]) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    if among(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        among(["false", "f", "no", "n", "0"]).then_some(false)
    }
}

/// `3.0` and `1e3`, as tools that know only floating point write integers. Not `3.000`, which may mean 3,000.
#[cold]
fn whole_number(text: &[u8]) -> Option<i64> {
    const SCALE: u8 = 19;
    let (value, one) = (text::parse_decimal(text, 38, SCALE)?, 10_i128.pow(SCALE.into()));
    (value % one == 0 && !text.ends_with(b".000")).then(|| i64::try_from(value / one).ok())?
}

struct Timestamps<'a> {
    /// Given for instants.
    zone: Option<&'a mut Zone>,
    /// The last value's `yyyy-MM-dd HH:mm`, and that in milliseconds. The next event is nearly always in the same minute.
    minute: Option<([u8; 16], i64)>,
}

impl Timestamps<'_> {
    #[inline(always)]
    fn parse(&mut self, text: &[u8]) -> Option<Timestamp> {
        let (wall, offset) = if let Some(parsed) = self.in_same_minute(text) { parsed } else { self.anew(text)? };
        let millis = match (offset, &mut self.zone) {
            (Some(offset), _) => wall.millis - offset,
            (None, Some(zone)) => zone.to_instant(wall.millis),
            (None, None) => wall.millis,
        };
        Some(Timestamp { millis, ..wall })
    }

    #[inline(always)]
    fn in_same_minute(&self, text: &[u8]) -> Option<(Timestamp, Option<i64>)> {
        let ((minute, start), (front, rest)) = (self.minute.as_ref()?, text.split_first_chunk()?);
        let &[b':', tens @ b'0'..=b'5', ones, b'.', a, b, c, ref zone @ ..] = rest else { return None };
        let digits = [tens, ones, a, b, c].map(|digit| digit.wrapping_sub(b'0'));
        let millis = digits.iter().fold(0, |millis, &digit| millis * 10 + i64::from(digit));
        (front == minute && digits.iter().all(|&digit| digit < 10) && matches!(zone, [] | [b'Z']))
            .then(|| (Timestamp::from_millis(start + millis), zone.first().map(|_| 0)))
    }

    #[inline(never)]
    fn anew(&mut self, text: &[u8]) -> Option<(Timestamp, Option<i64>)> {
        const MINUTE: i64 = 60_000;
        let midnight = || Some((Timestamp::from_millis(text::parse_date(text)? * 24 * 60 * MINUTE), None));
        let (wall, offset) = text::parse_timestamp(text).or_else(midnight)?;
        self.minute = text.first_chunk().map(|front| (*front, wall.millis - wall.millis.rem_euclid(MINUTE)));
        Some((wall, offset))
    }
}
