//! What a kernel is given, and the loops that kernels share.
//!
//! A column of one row stands for the same value in every row, as an argument and as a result. Rows that are not live
//! did not reach the call: they may hold anything, a kernel may give anything for them, and it must not fail on them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, BooleanArray, StringArray, UInt32Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use foldhash::HashMap;
use freshet_data::column::{self, View};
use freshet_data::{Column, ColumnBuilder, Error, Layout, Result, Scalar, SqlType, TypeKind};

use crate::coercion::time_precision;
use crate::function::Function;
use crate::text::Timestamp;
use crate::{Expr, Zone};

pub type Kernel = Box<dyn FnMut(&Args) -> Result<Column> + Send>;

pub fn kernel(run: impl FnMut(&Args) -> Result<Column> + Send + 'static) -> Result<Kernel> {
    Ok(Box::new(run))
}

/// Why one row failed. The loop adds the function and the values.
pub type Fault = Cow<'static, str>;

pub const OVERFLOW: &str = "the result is out of range";

/// The most that a function may make for one row, and for all the rows of a batch.
pub const MAX_VALUE_BYTES: usize = 128 << 20;
pub const MAX_COLUMN_BYTES: usize = 512 << 20;
pub const TOO_LONG: &str = "the result is larger than the limit of 128 MiB";
const TOO_MANY: &str = "the results for one batch are larger than the limit of 512 MiB; lower 'freshet.batch-rows'";

/// For a loop that can multiply the size of its input: appends nothing once [`Args::write`] is sure to refuse the result.
#[inline]
pub fn append(out: &mut Vec<u8>, bytes: &[u8]) {
    if out.len() <= MAX_COLUMN_BYTES {
        out.extend_from_slice(bytes);
    }
}

/// Refuses a result of `rows` rows that takes so many bytes.
pub fn check_size(bytes: usize, rows: usize) -> Result<(), &'static str> {
    match bytes {
        _ if bytes / rows.max(1) > MAX_VALUE_BYTES => Err(TOO_LONG),
        _ if bytes > MAX_COLUMN_BYTES => Err(TOO_MANY),
        _ => Ok(()),
    }
}

pub struct Args<'a> {
    pub function: &'static Function,
    pub columns: &'a [Column],
    pub types: &'a [SqlType],
    pub result: &'a SqlType,
    pub len: usize,
    /// `None` when every row is.
    pub live: Option<&'a BooleanBuffer>,
    pub zone: &'a Zone,
    pub now: i64,
    pub watermark: i64,
}

/// What to `&` a row with to find its value in a column of `len` values.
#[inline]
fn row_mask(len: usize) -> usize {
    if len == 1 { 0 } else { usize::MAX }
}

#[derive(Clone, Copy)]
pub struct Values<'a, T>(pub &'a [T]);

impl<T: Copy> Values<'_, T> {
    #[inline]
    pub fn at(self, row: usize) -> T {
        self.0[row & row_mask(self.0.len())]
    }
}

#[derive(Clone, Copy)]
pub struct Texts<'a>(pub &'a StringArray);

impl<'a> Texts<'a> {
    #[inline]
    pub fn at(self, row: usize) -> &'a str {
        self.0.value(row & row_mask(self.0.len()))
    }

    #[inline]
    pub fn get(self, row: usize) -> Option<&'a str> {
        self.0.is_valid(row & row_mask(self.0.len())).then(|| self.at(row))
    }
}

/// The places of each row's bytes or elements.
#[derive(Clone, Copy)]
pub struct Spans<'a>(pub &'a [i32]);

impl Spans<'_> {
    #[inline]
    pub fn at(self, row: usize) -> Range<usize> {
        let row = row & row_mask(self.0.len() - 1);
        self.0[row] as usize..self.0[row + 1] as usize
    }

    /// From the first row's start to the last row's end.
    pub fn whole(self) -> Range<usize> {
        self.0[0] as usize..self.0[self.0.len() - 1] as usize
    }
}

/// Text or bytes, as bytes.
#[derive(Clone, Copy)]
pub struct Octets<'a> {
    pub spans: Spans<'a>,
    pub data: &'a [u8],
}

impl<'a> Octets<'a> {
    pub fn new(column: &'a Column) -> Self {
        match column::view(column) {
            View::Text(texts) => Self { spans: Spans(texts.value_offsets()), data: texts.value_data() },
            _ => Self { spans: Spans(column::bytes(column).value_offsets()), data: column::bytes(column).value_data() },
        }
    }

    #[inline]
    pub fn at(self, row: usize) -> &'a [u8] {
        &self.data[self.spans.at(row)]
    }

    pub fn whole(self) -> &'a [u8] {
        &self.data[self.spans.whole()]
    }
}

/// Dates, times or timestamps of any precision, all as timestamps.
pub struct Moments<'a> {
    millis: Cow<'a, [i64]>,
    nanos: Vec<u32>,
}

impl<'a> Moments<'a> {
    pub fn new(column: &'a Column, kind: &TypeKind) -> Self {
        if let View::Wide(wides) = column::view(column) {
            let parts = wides.values().iter().map(|&nanos| Timestamp::from_nanos(nanos));
            let (millis, nanos): (Vec<_>, _) = parts.map(|value| (value.millis, value.nanos)).unzip();
            return Self { millis: millis.into(), nanos };
        }
        let values = column::ints(column).values();
        let millis = match kind {
            TypeKind::Date => values.iter().map(|days| days.saturating_mul(crate::calendar::DAY)).collect(),
            _ => Cow::Borrowed(&values[..]),
        };
        Self { millis, nanos: vec![0] }
    }

    #[inline]
    pub fn at(&self, row: usize) -> Timestamp {
        Timestamp { millis: Values(&self.millis).at(row), nanos: Values(&self.nanos).at(row) }
    }
}

/// A row's result.
pub trait Output {
    fn push_to(self, builder: &mut ColumnBuilder);
}

macro_rules! outputs {
    ($($type:ty => $push:ident),*) => {$(
        impl Output for $type {
            #[inline]
            fn push_to(self, builder: &mut ColumnBuilder) {
                builder.$push(self.into());
            }
        }
    )*};
}

outputs!(bool => push_bool, i64 => push_int, f64 => push_float, i128 => push_wide, &[u8] => push_bytes);

impl Output for &str {
    #[inline]
    fn push_to(self, builder: &mut ColumnBuilder) {
        builder.push_bytes(self.as_bytes());
    }
}

impl<T: Output> Output for Option<T> {
    #[inline]
    fn push_to(self, builder: &mut ColumnBuilder) {
        match self {
            Some(value) => value.push_to(builder),
            None => builder.push_null(),
        }
    }
}

impl<'a> Args<'a> {
    pub fn count(&self) -> usize {
        self.columns.len()
    }

    pub fn kind(&self, index: usize) -> &'a TypeKind {
        &self.types[index].kind
    }

    pub fn ints(&self, index: usize) -> Values<'a, i64> {
        Values(column::ints(&self.columns[index]).values())
    }

    /// For an argument that may be left out.
    pub fn ints_or(&self, index: usize, default: &'a [i64; 1]) -> Values<'a, i64> {
        if index < self.count() { self.ints(index) } else { Values(default) }
    }

    pub fn floats(&self, index: usize) -> Values<'a, f64> {
        Values(column::floats(&self.columns[index]).values())
    }

    pub fn wides(&self, index: usize) -> Values<'a, i128> {
        Values(column::wides(&self.columns[index]).values())
    }

    pub fn texts(&self, index: usize) -> Texts<'a> {
        Texts(column::texts(&self.columns[index]))
    }

    pub fn octets(&self, index: usize) -> Octets<'a> {
        Octets::new(&self.columns[index])
    }

    pub fn moments(&self, index: usize) -> Moments<'a> {
        Moments::new(&self.columns[index], self.kind(index))
    }

    /// Where an argument is true.
    pub fn truths(&self, index: usize) -> BooleanBuffer {
        truths(&self.columns[index], self.len)
    }

    /// Where an argument is not NULL.
    pub fn present(&self, index: usize) -> BooleanBuffer {
        present(&self.columns[index], self.len)
    }

    /// A keyword argument.
    pub fn word(&self, index: usize) -> &'a str {
        self.texts(index).at(0)
    }

    /// The zone whose wall clock shows an argument: UTC, unless it is an instant.
    pub fn zone_of(&self, index: usize) -> Zone {
        if matches!(self.kind(index), TypeKind::TimestampLtz(_)) { self.zone.clone() } else { Zone::utc() }
    }

    /// The rows in which a strict argument is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        let strict = self.columns.iter().take(self.function.strict).filter(|column| column.null_count() > 0);
        strict.map(|column| present(column, self.len)).reduce(|left, right| &left & &right).map(NullBuffer::new)
    }

    /// The rows that are NULL or not live, and so need no work.
    pub fn skipped(&self) -> Option<NullBuffer> {
        NullBuffer::union(self.nulls().as_ref(), self.live.cloned().map(NullBuffer::new).as_ref())
    }

    /// Calls `push` for each row that needs work, to add its result.
    #[inline]
    pub fn build(&self, mut push: impl FnMut(usize, &mut ColumnBuilder) -> Result<(), Fault>) -> Result<Column> {
        let mut builder = ColumnBuilder::new(&self.result.layout(), self.len);
        if matches!(builder.layout(), Layout::Text | Layout::Bytes) {
            builder.reserve_bytes(16 * self.len);
        }
        let skipped = self.skipped();
        for row in 0..self.len {
            if skipped.as_ref().is_some_and(|skipped| skipped.is_null(row)) {
                builder.push_null();
            } else if let Err(fault) = push(row, &mut builder) {
                return Err(self.fail(row, &fault));
            }
        }
        builder.finish()
    }

    #[inline]
    pub fn map<T: Output>(&self, mut value: impl FnMut(usize) -> T) -> Result<Column> {
        self.try_map(|row| Ok(value(row)))
    }

    #[inline]
    pub fn try_map<T: Output>(&self, mut value: impl FnMut(usize) -> Result<T, Fault>) -> Result<Column> {
        self.build(|row, builder| value(row).map(|value| value.push_to(builder)))
    }

    /// For a result that is a date, a time or a timestamp.
    #[inline]
    pub fn map_moments(&self, mut value: impl FnMut(usize) -> Result<Option<Timestamp>, Fault>) -> Result<Column> {
        use crate::calendar::DAY;
        let precision = time_precision(&self.result.kind);
        match self.result.kind {
            TypeKind::Date => self.try_map(|row| Ok(value(row)?.map(|value| value.millis.div_euclid(DAY)))),
            TypeKind::Time(_) => {
                self.try_map(|row| Ok(value(row)?.map(|value| value.to_millis(precision).rem_euclid(DAY))))
            }
            _ if precision <= 3 => self.try_map(|row| Ok(value(row)?.map(|value| value.to_millis(precision)))),
            _ => self.try_map(|row| Ok(value(row)?.map(|value| value.to_nanos(precision)))),
        }
    }

    /// Each row's result is the text or bytes that `write` appends.
    #[inline]
    pub fn write(&self, mut write: impl FnMut(usize, &mut Vec<u8>)) -> Result<Column> {
        self.try_write(|row, out| {
            write(row, out);
            Ok(true)
        })
    }

    /// As [`Self::write`]; a row is NULL if `write` gives false.
    #[inline]
    pub fn try_write(&self, mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool, Fault>) -> Result<Column> {
        self.build(|row, builder| {
            let (start, written, end) = builder.push_with(|out| (out.len(), write(row, out), out.len()));
            if !written? {
                builder.truncate(row);
                builder.push_null();
            }
            if end <= MAX_VALUE_BYTES {
                return Ok(());
            }
            Ok(check_size(end - start, 1).and(check_size(end, usize::MAX))?)
        })
    }

    /// Each row's result is the argument that `choice` names, among those of the result's layout.
    pub fn pick(&self, mut choice: impl FnMut(usize) -> Option<usize>) -> Result<Column> {
        let (null, skipped) = (column::nulls(&self.result.layout(), 1), self.skipped());
        let candidates =
            self.columns.iter().map(|column| if column.data_type() == null.data_type() { column } else { &null });
        let sources: Vec<&dyn Array> = candidates.chain([&null]).map(AsRef::as_ref).collect();
        let place = |row| {
            let wanted = skipped.as_ref().is_none_or(|skipped| skipped.is_valid(row));
            let source = wanted.then(|| choice(row)).flatten().unwrap_or(self.count());
            (source, row & row_mask(sources[source].len()))
        };
        Ok(arrow_select::interleave::interleave(&sources, &(0..self.len).map(place).collect::<Vec<_>>())?)
    }

    /// A boolean result from `test`, which sees only the rows that need work.
    #[inline]
    pub fn test(&self, mut test: impl FnMut(usize) -> bool) -> Result<Column> {
        let Some(skipped) = self.skipped() else { return Ok(self.bools(BooleanBuffer::collect_bool(self.len, test))) };
        let mut words = vec![0_u64; self.len.div_ceil(64)];
        skipped.valid_indices().for_each(|row| words[row / 64] |= u64::from(test(row)) << (row % 64));
        Ok(self.bools(BooleanBuffer::new(words.into(), 0, self.len)))
    }

    /// A boolean result that is NULL where a strict argument is.
    pub fn bools(&self, values: BooleanBuffer) -> Column {
        bools(values, self.nulls())
    }

    /// Works on two arguments without a branch, NULL rows and all. `apply` also says whether it failed; only if it ever
    /// does are the rows that matter looked at again.
    #[inline]
    pub fn zip<A: Copy, B: Copy, T>(
        &self,
        left: Values<A>,
        right: Values<B>,
        why: impl Fn(B) -> &'static str,
        apply: impl Fn(A, B) -> (T, bool),
    ) -> Result<Vec<T>> {
        let mut any_failed = false;
        let mut note = |(value, failed)| {
            any_failed |= failed;
            value
        };
        let values = match (left.0, right.0) {
            (left, &[right]) => left.iter().map(|&left| note(apply(left, right))).collect(),
            (&[left], right) => right.iter().map(|&right| note(apply(left, right))).collect(),
            (left, right) => left.iter().zip(right).map(|(&left, &right)| note(apply(left, right))).collect(),
        };
        if any_failed && let Some(row) = self.find(&|row| apply(left.at(row), right.at(row)).1) {
            return Err(self.fail(row, why(right.at(row))));
        }
        Ok(values)
    }

    /// The first row that needs work and passes `test`.
    #[cold]
    pub fn find(&self, test: &dyn Fn(usize) -> bool) -> Option<usize> {
        let skipped = self.skipped();
        (0..self.len).find(|&row| skipped.as_ref().is_none_or(|skipped| skipped.is_valid(row)) && test(row))
    }

    /// An error that shows the call with the values of `row`.
    #[cold]
    pub fn fail(&self, row: usize, why: &str) -> Error {
        const SHOWN: usize = 200;
        if self.columns.iter().any(|column| column::size(&column.slice(row & row_mask(column.len()), 1)) > 1 << 20) {
            return Error::failed(format!("{}(...) failed: {why}", self.function.name));
        }
        let value = |(column, ty): (&Column, &SqlType)| {
            Expr::literal(Scalar::at(column, row & row_mask(column.len())), ty.clone())
        };
        let args = self.columns.iter().zip(self.types).map(value).collect();
        let mut call = Expr::raw(self.function.name, args, self.result.clone()).to_string();
        if call.len() > SHOWN {
            let (head, tail) = (call.floor_char_boundary(SHOWN - 50), call.floor_char_boundary(call.len() - 50));
            call.replace_range(head..tail, "...");
        }
        Error::failed(format!("{call} failed: {why}"))
    }
}

pub fn bools(values: BooleanBuffer, nulls: Option<NullBuffer>) -> Column {
    Arc::new(BooleanArray::new(values, nulls))
}

pub fn filled(value: bool, len: usize) -> BooleanBuffer {
    if value { BooleanBuffer::new_set(len) } else { BooleanBuffer::new_unset(len) }
}

fn spread(bits: &BooleanBuffer, len: usize) -> BooleanBuffer {
    if bits.len() == len { bits.clone() } else { filled(bits.value(0), len) }
}

/// Which of `len` rows are not NULL.
pub fn present(column: &Column, len: usize) -> BooleanBuffer {
    column.nulls().map_or_else(|| filled(true, len), |nulls| spread(nulls.inner(), len))
}

/// Which of `len` rows are true.
pub fn truths(column: &Column, len: usize) -> BooleanBuffer {
    let values = spread(column::bools(column).values(), len);
    if column.null_count() == 0 { values } else { &values & &present(column, len) }
}

/// A column with a value for each of `len` rows.
pub fn expand(column: &Column, len: usize) -> Result<Column> {
    if column.len() == len {
        return Ok(column.clone());
    }
    check_size(column::size(column).saturating_mul(len), len).map_err(Error::failed)?;
    take(column, &vec![0; len].into())
}

pub fn take(column: &Column, rows: &UInt32Array) -> Result<Column> {
    Ok(arrow_select::take::take(column, rows, None)?)
}

/// `column`, with NULL also where `nulls` says.
pub fn with_nulls(column: Column, nulls: Option<NullBuffer>) -> Result<Column> {
    let Some(nulls) = nulls.filter(|nulls| nulls.null_count() > 0) else { return Ok(column) };
    Ok(arrow_select::nullif::nullif(&column, &BooleanArray::new(!nulls.inner(), None))?)
}

type Compile<T> = Box<dyn Fn(&str) -> Result<T, Fault> + Send>;

/// A pattern, path or zone, compiled once if it is a literal and otherwise once for each recent spelling.
pub struct Compiled<T> {
    compile: Compile<T>,
    literal: Option<T>,
    recent: HashMap<String, usize>,
    values: Vec<T>,
}

impl<T> Compiled<T> {
    const MOST_KEPT: usize = 256;

    pub fn new(arg: &Expr, compile: impl Fn(&str) -> Result<T, Fault> + Send + 'static) -> Self {
        let literal = arg.as_text().and_then(|text| compile(text).ok());
        Self { compile: Box::new(compile), literal, recent: HashMap::default(), values: Vec::new() }
    }

    pub fn literal(&self) -> Option<&T> {
        self.literal.as_ref()
    }

    #[inline]
    pub fn get(&mut self, texts: Texts, row: usize) -> Result<&mut T, Fault> {
        if let Some(literal) = &mut self.literal {
            return Ok(literal);
        }
        let text = texts.at(row);
        if let Some(&index) = self.recent.get(text) {
            return Ok(&mut self.values[index]);
        }
        if self.values.len() == Self::MOST_KEPT {
            self.recent.clear();
            self.values.clear();
        }
        let index = self.values.len();
        self.values.push((self.compile)(text)?);
        self.recent.insert(text.into(), index);
        Ok(&mut self.values[index])
    }
}
