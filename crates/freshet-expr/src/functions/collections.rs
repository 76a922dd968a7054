//! Functions of arrays and maps. NULL is an element like any other, and results keep the order of first appearance.

use std::ops::Range;

use arrow_array::Array as _;
use arrow_buffer::OffsetBuffer;
use foldhash::HashSet;
use freshet_data::{Field, SortOrder, encode_sort_keys};

use super::comparison::{has_order, sort_keys};
use super::nested::{Lists, choose, element_of, encode, into_maps};
use super::prelude::*;
use super::strings::write_joined;
use crate::coercion::common_type;

pub const FUNCTIONS: &[Function] = &[
    function("ARRAY_APPEND", "ARRAY_APPEND(array, value)", "With the value at its end.", |call| {
        with_value(call)?.gives_same()
    })
    .kernel(|args| {
        Pool::with_value(args)?.gather(args, |pool, row, out| out.extend(pool.at(0, row).chain(pool.at(1, row))))
    })
    .strict_in_first(1),
    function("ARRAY_PREPEND", "ARRAY_PREPEND(array, value)", "With the value at its start.", |call| {
        with_value(call)?.gives_same()
    })
    .kernel(|args| {
        Pool::with_value(args)?.gather(args, |pool, row, out| out.extend(pool.at(1, row).chain(pool.at(0, row))))
    })
    .strict_in_first(1),
    function("ARRAY_CONCAT", "ARRAY_CONCAT(array, ...)", "The arrays end to end.", |call| {
        alike(call.takes_many(&[Array], Array)?)
    })
    .kernel(|args| Pool::new(args)?.gather(args, |pool, row, out| out.extend(pool.all(row)))),
    function("ARRAY_CONTAINS", "ARRAY_CONTAINS(array, value)", "Whether the array holds the value.", |call| {
        with_value(call)?.gives(BOOLEAN)
    })
    .kernel(|args| {
        let (pool, encoded) = Pool::with_value(args)?.encoded();
        args.test(|row| pool.position(&encoded, row).is_some())
    })
    .strict_in_first(1),
    function("ARRAY_POSITION", "ARRAY_POSITION(array, value)", "Where the value first is, or 0.", |call| {
        with_value(call)?.gives(Int)
    })
    .kernel(|args| {
        let (pool, encoded) = Pool::with_value(args)?.encoded();
        args.map(|row| pool.position(&encoded, row).map_or(0, |index| index as i64 + 1))
    }),
    function("ARRAY_REMOVE", "ARRAY_REMOVE(array, value)", "Without the elements that equal the value.", |call| {
        with_value(call)?.gives_same()
    })
    .kernel(|args| {
        let (pool, encoded) = Pool::with_value(args)?.encoded();
        pool.gather(args, |pool, row, out| {
            let value = encoded.get(pool.at(1, row).start);
            out.extend(pool.at(0, row).filter(|&index| encoded.get(index) != value));
        })
    })
    .strict_in_first(1),
    function("ARRAY_DISTINCT", "ARRAY_DISTINCT(array)", "Each element once.", |call| alike(call.takes(&[Array])?))
        .kernel(union),
    function("ARRAY_UNION", "ARRAY_UNION(a, b)", "The elements of either, each once.", two_arrays).kernel(union),
    function("ARRAY_INTERSECT", "ARRAY_INTERSECT(a, b)", "The elements of both, each once.", two_arrays)
        .kernel(|args| sift(args, true)),
    function("ARRAY_EXCEPT", "ARRAY_EXCEPT(a, b)", "The elements of `a` that `b` lacks, each once.", two_arrays)
        .kernel(|args| sift(args, false)),
    function("ARRAY_REVERSE", "ARRAY_REVERSE(array)", "In reverse order.", |call| call.takes(&[Array])?.gives_same())
        .kernel(|args| Pool::new(args)?.gather(args, |pool, row, out| out.extend(pool.at(0, row).rev()))),
    function(
        "ARRAY_SLICE",
        "ARRAY_SLICE(array, first[, last])",
        "The elements from one position to another, both included. Negative positions count from the end.",
        |call| call.takes_optional(&[Array, Integer], &[Integer])?.gives_same(),
    )
    .kernel(slice),
    function(
        "ARRAY_SORT",
        "ARRAY_SORT(array[, ascending[, nulls_first]])",
        "Sorted; by default NULL counts as least.",
        |call| {
            call.takes_optional(&[Array], &[Boolean, Boolean])?.only_if(|call| has_order(call.kind(0)))?.gives_same()
        },
    )
    .kernel(sort),
    internal("$SORTED_BY").kernel(sort_by_keys),
    function("ARRAY_MIN", "ARRAY_MIN(array)", "The least element that is not NULL.", extreme_rule)
        .kernel(|args| extreme(args, false)),
    function("ARRAY_MAX", "ARRAY_MAX(array)", "The greatest element that is not NULL.", extreme_rule)
        .kernel(|args| extreme(args, true)),
    function(
        "ARRAY_JOIN",
        "ARRAY_JOIN(array, separator[, for_null])",
        "Joins texts. NULL elements are left out unless a text is given for them.",
        |call| {
            call.takes_optional(&[Array, Text], &[Text])?
                .only_if(|call| element_of(call.kind(0)).kind.is_text())?
                .gives(STRING)
        },
    )
    .kernel(|args| {
        let (lists, separators, stand_ins) =
            (Lists::new(&args.columns[0]), args.texts(1), (args.count() > 2).then(|| args.texts(2)));
        let texts = kernel::Texts(column::texts(&lists.elements));
        args.write(|row, out| {
            let stand_in = stand_ins.map(|stand_ins| stand_ins.at(row));
            write_joined(out, separators.at(row), lists.at(row).filter_map(|index| texts.get(index).or(stand_in)));
        })
    }),
    function("MAP_KEYS", "MAP_KEYS(map)", "The keys, as an array.", |call| listing(call, |key, _| key))
        .kernel(|args| map_part(args, 0)),
    function("MAP_VALUES", "MAP_VALUES(map)", "The values, as an array.", |call| listing(call, |_, value| value))
        .kernel(|args| map_part(args, 1)),
    function("MAP_ENTRIES", "MAP_ENTRIES(map)", "An array of rows with the fields `key` and `value`.", |call| {
        listing(call, |key, value| {
            TypeKind::Row([Field::new("key", key), Field::new("value", value)].into()).nullable()
        })
    })
    .kernel(|args| Ok(args.columns[0].clone())),
    function("MAP_FROM_ARRAYS", "MAP_FROM_ARRAYS(keys, values)", "A map from two arrays of one length.", |call| {
        let call = call.takes(&[Array, Array])?;
        let kind = TypeKind::Map(element_of(call.kind(0)).into(), element_of(call.kind(1)).into());
        call.gives(kind)
    })
    .kernel(from_arrays)
    .fallible(),
    function("MAP_UNION", "MAP_UNION(map, ...)", "The entries of all; for a repeated key, the last map's.", |call| {
        alike(call.takes_many(&[Map], Map)?)
    })
    .kernel(|args| {
        let pool = Pool::new(args)?;
        let (keys, mut seen) = (encode(column::structs(&pool.elements).column(0)), HashSet::default());
        pool.gather(args, |pool, row, out| {
            seen.clear();
            out.extend(
                (0..args.count()).rev().flat_map(|map| pool.at(map, row)).filter(|&index| seen.insert(keys.get(index))),
            );
        })
    }),
];

/// Takes an array of rows that each hold a value and then its keys, and gives the values in the order of the keys.
pub fn sorted_by(rows: Expr, orders: &[SortOrder]) -> Result<Expr> {
    let value = match element_of(&rows.ty.kind).kind {
        TypeKind::Row(fields) if fields.len() == 1 + orders.len() => fields[0].ty.clone(),
        other => return Err(Error::internal(format!("cannot sort an array of {other} by its keys"))),
    };
    let ty = SqlType { kind: TypeKind::Array(value.into()), nullable: rows.ty.nullable };
    let flags = orders.iter().flat_map(|order| [order.descending, order.nulls_first]).map(literal::boolean);
    Ok(Expr::raw("$SORTED_BY", std::iter::once(rows).chain(flags).collect(), ty))
}

/// Brings an array's elements and a value to one type.
fn with_value(call: Call) -> Result<Call> {
    let mut call = call.takes(&[Array, Any])?;
    let mut element = common_type([&element_of(call.kind(0)), &call.args[1].ty]).ok_or_else(|| call.mismatch())?;
    if !matches!(call.function.name, "ARRAY_APPEND" | "ARRAY_PREPEND") {
        element.nullable = element_of(call.kind(0)).nullable;
    }
    call.cast(1, &element.kind)?;
    call.cast(0, &TypeKind::Array(element.into()))?;
    Ok(call)
}

fn alike(mut call: Call) -> Result<Expr> {
    call.unify(0..call.args.len())?;
    call.gives_same()
}

fn two_arrays(call: Call) -> Result<Expr> {
    alike(call.takes(&[Array, Array])?)
}

fn extreme_rule(call: Call) -> Result<Expr> {
    let call = call.takes(&[Array])?.only_if(|call| has_order(call.kind(0)))?;
    let element = element_of(call.kind(0)).kind;
    call.gives_nullable(element)
}

fn listing(call: Call, element: fn(SqlType, SqlType) -> SqlType) -> Result<Expr> {
    let call = call.takes(&[Map])?;
    let TypeKind::Map(key, value) = call.kind(0) else { return Err(call.mismatch()) };
    let kind = TypeKind::Array(element(SqlType::clone(key), SqlType::clone(value)).into());
    call.gives(kind)
}

/// The elements of several arguments in one column, from which a result is gathered by position.
struct Pool {
    elements: Column,
    /// Each argument, and where its elements start.
    parts: Vec<(Lists, usize)>,
}

impl Pool {
    /// Of the arguments that are lists.
    fn new(args: &Args) -> Result<Self> {
        let lists = args.columns.iter().filter(|column| column.data_type() == args.columns[0].data_type());
        Self::of(lists.map(Lists::new).collect())
    }

    /// Of an array, and a value as a list of one.
    fn with_value(args: &Args) -> Result<Self> {
        let value = &args.columns[1];
        let single = Lists { offsets: OffsetBuffer::from_repeated_length(1, value.len()), elements: value.clone() };
        Self::of(vec![Lists::new(&args.columns[0]), single])
    }

    fn of(lists: Vec<Lists>) -> Result<Self> {
        let elements =
            arrow_select::concat::concat(&lists.iter().map(|lists| lists.elements.as_ref()).collect::<Vec<_>>())?;
        let place = |start: &mut usize, lists: Lists| {
            let start = std::mem::replace(start, *start + lists.elements.len());
            Some((lists, start))
        };
        Ok(Self { elements, parts: lists.into_iter().scan(0, place).collect() })
    }

    fn encoded(self) -> (Self, freshet_data::Rows) {
        let encoded = encode(&self.elements);
        (self, encoded)
    }

    #[inline]
    fn at(&self, argument: usize, row: usize) -> Range<usize> {
        let (lists, start) = &self.parts[argument];
        let range = lists.at(row);
        start + range.start..start + range.end
    }

    fn all(&self, row: usize) -> impl Iterator<Item = usize> {
        (0..self.parts.len()).flat_map(move |argument| self.at(argument, row))
    }

    /// Where in a row's array its value first is.
    fn position(&self, encoded: &freshet_data::Rows, row: usize) -> Option<usize> {
        let value = encoded.get(self.at(1, row).start);
        self.at(0, row).position(|index| encoded.get(index) == value)
    }

    /// Each row's result is a list of the elements whose positions `pick` appends.
    fn gather(&self, args: &Args, mut pick: impl FnMut(&Self, usize, &mut Vec<usize>)) -> Result<Column> {
        let (skipped, mut picked, mut ends) = (args.skipped(), Vec::new(), vec![0]);
        for row in 0..args.len {
            if skipped.as_ref().is_none_or(|skipped| skipped.is_valid(row)) {
                pick(self, row, &mut picked);
            }
            kernel::check_size(size_of_val(&picked[..]), row + 1).map_err(|why| args.fail(row, why))?;
            ends.push(picked.len() as i32);
        }
        let elements =
            kernel::take(&self.elements, &picked.iter().map(|&index| index as u32).collect::<Vec<_>>().into())?;
        Ok(column::from_lists(OffsetBuffer::new(ends.into()), elements, skipped))
    }
}

fn union(args: &Args) -> Result<Column> {
    let ((pool, encoded), mut seen) = (Pool::new(args)?.encoded(), HashSet::default());
    pool.gather(args, |pool, row, out| {
        seen.clear();
        out.extend(pool.all(row).filter(|&index| seen.insert(encoded.get(index))));
    })
}

/// The distinct elements of the first array that are, or are not, in the second.
fn sift(args: &Args, keep_shared: bool) -> Result<Column> {
    let ((pool, encoded), mut set) = (Pool::new(args)?.encoded(), HashSet::default());
    pool.gather(args, |pool, row, out| {
        set.clear();
        set.extend(pool.at(1, row).map(|index| encoded.get(index)));
        let mut keep = |element| if keep_shared { set.remove(element) } else { set.insert(element) };
        out.extend(pool.at(0, row).filter(|&index| keep(encoded.get(index))));
    })
}

fn slice(args: &Args) -> Result<Column> {
    let (firsts, lasts) = (args.ints(1), args.ints_or(2, &[-1]));
    Pool::new(args)?.gather(args, |pool, row, out| {
        let range = pool.at(0, row);
        let resolve = |position: i64| if position < 0 { position + range.len() as i64 + 1 } else { position.max(1) };
        let (first, last) = (resolve(firsts.at(row)).max(1), resolve(lasts.at(row)).max(0));
        out.extend(range.take(last as usize).skip(first as usize - 1));
    })
}

fn sort(args: &Args) -> Result<Column> {
    let ascending = if args.count() > 1 { args.truths(1) } else { kernel::filled(true, args.len) };
    let nulls_first = if args.count() > 2 { args.truths(2) } else { ascending.clone() };
    let pool = Pool::new(args)?;
    let (keys, present) =
        (sort_keys(&pool.elements, SortOrder::ASCENDING), kernel::present(&pool.elements, pool.elements.len()));
    pool.gather(args, |pool, row, out| {
        let start = out.len();
        out.extend(pool.at(0, row));
        let sorted = &mut out[start..];
        sorted.sort_unstable_by_key(|&index| keys.get(index));
        let nulls = sorted.partition_point(|&index| !present.value(index));
        if !ascending.value(row) {
            sorted[nulls..].reverse();
        }
        sorted.rotate_left(if nulls_first.value(row) { 0 } else { nulls });
    })
}

/// After the array come two flags for each key: whether it descends, and whether its NULLs come first.
fn sort_by_keys(args: &Args) -> Result<Column> {
    let rows = Lists::new(&args.columns[0]);
    let flag = |index: usize| column::bools(&args.columns[index]).value(0);
    let key =
        |key: usize| (rows.part(key).clone(), SortOrder { descending: flag(2 * key - 1), nulls_first: flag(2 * key) });
    let keys = encode_sort_keys(&(1..=args.count() / 2).map(key).collect::<Vec<_>>(), rows.elements.len());
    let values = Lists { elements: rows.part(0).clone(), offsets: rows.offsets };
    Pool::of(vec![values])?.gather(args, |pool, row, out| {
        let start = out.len();
        out.extend(pool.at(0, row));
        out[start..].sort_by_key(|&index| keys.get(index));
    })
}

fn extreme(args: &Args, descending: bool) -> Result<Column> {
    let lists = Lists::new(&args.columns[0]);
    let keys = sort_keys(&lists.elements, SortOrder { descending, nulls_first: false });
    choose(args, &lists.elements, |row| lists.at(row).min_by_key(|&index| keys.get(index)))
}

fn map_part(args: &Args, part: usize) -> Result<Column> {
    let maps = Lists::new(&args.columns[0]);
    Ok(column::from_lists(maps.offsets.clone(), maps.part(part).clone(), args.nulls()))
}

fn from_arrays(args: &Args) -> Result<Column> {
    let sides = [0, 1].map(|index| Lists::new(&args.columns[index]));
    if let Some(row) = args.find(&|row| sides[0].at(row).len() != sides[1].at(row).len()) {
        return Err(args.fail(row, "the arrays differ in length"));
    }
    let [keys, values] =
        sides.map(|lists| Pool::of(vec![lists])?.gather(args, |pool, row, out| out.extend(pool.at(0, row))));
    let (keys, values) = (Lists::new(&keys?), Lists::new(&values?));
    into_maps(&keys.offsets, keys.elements, values.elements, args.skipped())
}
