//! Aggregate functions, as typed columns of running state that are indexed by slot.
//!
//! One byte form of an accumulator serves storage, local-global aggregation and the merging of window slices. It is stored
//! format. `DISTINCT` and `FILTER` are the caller's: it says which rows to take.

mod chosen;
mod collected;
mod fold;
mod numeric;
mod sketched;
mod squares;
mod user;
mod varint;

use arrow_array::Array;
use arrow_buffer::BooleanBuffer;
use freshet_data::{ChangeKind, Column, Layout, Result, SqlType, column};
use freshet_plan::{AggregateCall, AggregateFunction as Function};
use freshet_state::{Slot, Values};

pub(crate) use numeric::widen_sum;
pub(crate) use squares::variance_by_squares;
pub(crate) use varint::{put_sized, put_varint, take_sized, take_varint};

pub(crate) trait Accumulator {
    /// The same function, with no slots.
    fn blank(&self) -> Box<dyn Accumulator>;

    /// Adds empty slots, up to `slots` in all.
    fn grow(&mut self, slots: usize);

    fn reset(&mut self, slot: Slot);

    fn update(&mut self, input: &Input<'_>) -> Result<()>;

    fn save(&self, slot: Slot, out: &mut Vec<u8>);

    /// Takes what [`Accumulator::save`] wrote off the front of `saved`, as rows that came after the slot's own.
    fn merge(&mut self, slot: Slot, saved: &mut &[u8]) -> Result<()>;

    fn results(&self, slots: &[Slot]) -> Result<Column>;

    /// Takes the rows, and obeys `marks` on the way. Gives a result for each mark that is not a reset.
    fn running(&mut self, input: &Input<'_>, marks: &[Mark]) -> Result<Column> {
        let (mut copies, mut slots, mut saved, mut taken) = (self.blank(), Vec::new(), Vec::new(), 0);
        for mark in marks {
            self.update_part(input, std::mem::replace(&mut taken, mark.rows)..mark.rows)?;
            if mark.reset {
                self.reset(mark.slot);
                continue;
            }
            let copy = slots.len() as Slot;
            slots.push(copy);
            saved.clear();
            self.save(mark.slot, &mut saved);
            copies.grow(slots.len());
            copies.merge(copy, &mut &saved[..])?;
        }
        self.update_part(input, taken..input.slots.len())?;
        copies.results(&slots)
    }

    fn update_part(&mut self, input: &Input<'_>, rows: std::ops::Range<usize>) -> Result<()> {
        let args: Vec<_> = input.args.iter().map(|arg| arg.slice(rows.start, rows.len())).collect();
        let mask = input.mask.map(|mask| mask.slice(rows.start, rows.len()));
        let kinds = input.kinds.map(|kinds| &kinds[rows.clone()]);
        self.update(&Input { slots: &input.slots[rows], args: &args, kinds, mask: mask.as_ref() })
    }

    /// As [`Values::warm`].
    fn warm(&self, _slots: &[Slot]) {}

    /// The memory held, in bytes.
    fn size(&self) -> usize;
}

/// A point between the rows of an update, at which a slot is read or reset.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    /// How many rows come before it.
    pub(crate) rows: usize,
    pub(crate) slot: Slot,
    pub(crate) reset: bool,
}

/// A batch of rows for an accumulator.
#[derive(Clone, Copy)]
pub(crate) struct Input<'a> {
    pub(crate) slots: &'a [Slot],
    pub(crate) args: &'a [Column],
    /// Only for a function that can retract.
    pub(crate) kinds: Option<&'a [ChangeKind]>,
    /// The rows to take, if not all.
    pub(crate) mask: Option<&'a BooleanBuffer>,
}

impl Input<'_> {
    /// Calls `visit` with the row, slot and weight of each row to take in which none of `present` is NULL.
    #[inline(always)]
    pub(crate) fn for_each(&self, present: &[Column], mut visit: impl FnMut(usize, Slot, i64)) {
        let weight = |row: usize| self.kinds.map_or(1, |kinds| kinds[row].weight());
        match without_nulls(self.mask.cloned(), present) {
            Some(mask) => mask.set_indices().for_each(|row| visit(row, self.slots[row], weight(row))),
            None if self.kinds.is_none() => self.slots.iter().enumerate().for_each(|(row, &slot)| visit(row, slot, 1)),
            None => self.slots.iter().enumerate().for_each(|(row, &slot)| visit(row, slot, weight(row))),
        }
    }
}

/// The rows that are in both masks. No mask stands for every row.
pub(crate) fn both(mask: Option<BooleanBuffer>, other: &BooleanBuffer) -> Option<BooleanBuffer> {
    Some(mask.map_or_else(|| other.clone(), |mask| &mask & other))
}

pub(crate) fn without_nulls(mask: Option<BooleanBuffer>, columns: &[Column]) -> Option<BooleanBuffer> {
    let nulls = columns.iter().filter_map(|column| column.nulls()).filter(|nulls| nulls.null_count() > 0);
    nulls.fold(mask, |mask, nulls| both(mask, nulls.inner()))
}

/// The rows of `mask` that pass the call's `FILTER`.
pub(crate) fn filtered(
    mask: Option<BooleanBuffer>,
    filter: Option<usize>,
    columns: &[Column],
) -> Option<BooleanBuffer> {
    let Some(filter) = filter else { return mask };
    without_nulls(both(mask, column::bools(&columns[filter]).values()), &columns[filter..=filter])
}

/// `input` holds the types of the columns that the call's arguments name.
pub(crate) fn build(call: &AggregateCall, input: &[SqlType]) -> Box<dyn Accumulator> {
    let args: Vec<_> = call.args.iter().map(|&arg| input[arg].clone()).collect();
    match call.function {
        Function::Count => numeric::count(),
        Function::Sum | Function::Sum0 | Function::Avg => numeric::sum(call, &args[0]),
        Function::VarPop | Function::VarSamp | Function::StddevPop | Function::StddevSamp => {
            numeric::variance(call, &args[0])
        }
        Function::Min | Function::Max if matches!(args[0].layout(), Layout::Int | Layout::Float | Layout::Wide) => {
            numeric::extreme(call)
        }
        Function::Min | Function::Max | Function::FirstValue | Function::LastValue | Function::SingleValue => {
            chosen::build(call)
        }
        Function::Sketch(ref function) => sketched::build(function, call.ty.layout()),
        Function::User(ref function) => user::build(function, &call.ty),
        Function::ListAgg { .. }
        | Function::ArrayAgg { .. }
        | Function::Collect
        | Function::Percentile { .. }
        | Function::JsonArrayAgg
        | Function::JsonObjectAgg => collected::build(call, args),
    }
}

/// The accumulators of all of an operator's calls, and how many rows each slot has.
pub(crate) struct Accumulators {
    pub(crate) rows: Vec<i64>,
    pub(crate) calls: Vec<Box<dyn Accumulator>>,
}

impl Accumulators {
    pub(crate) fn new(calls: &[AggregateCall], input: &[SqlType]) -> Self {
        Self { rows: Vec::new(), calls: calls.iter().map(|call| build(call, input)).collect() }
    }

    /// Counts the rows in, and returns which of them to take, if not all: a retraction from an empty slot is a stray.
    pub(crate) fn admit(&mut self, slots: &[Slot], kinds: Option<&[ChangeKind]>) -> Option<BooleanBuffer> {
        let Some(kinds) = kinds else {
            slots.iter().for_each(|&slot| self.rows[slot as usize] += 1);
            return None;
        };
        let admitted = BooleanBuffer::collect_bool(slots.len(), |row| {
            let (rows, weight) = (&mut self.rows[slots[row] as usize], kinds[row].weight());
            let admitted = *rows + weight >= 0;
            *rows += if admitted { weight } else { 0 };
            admitted
        });
        (admitted.count_set_bits() < slots.len()).then_some(admitted)
    }

    pub(crate) fn merge(&mut self, slot: Slot, mut saved: &[u8]) -> Result<()> {
        self.rows[slot as usize] += take_varint(&mut saved)? as i64;
        self.calls.iter_mut().try_for_each(|call| call.merge(slot, &mut saved))
    }

    pub(crate) fn results(&self, slots: &[Slot]) -> Result<Vec<Column>> {
        self.calls.iter().map(|call| call.results(slots)).collect()
    }
}

impl Values for Accumulators {
    fn blank(&self) -> Self {
        Self { rows: Vec::new(), calls: self.calls.iter().map(|call| call.blank()).collect() }
    }

    fn grow(&mut self, slots: usize) {
        self.rows.resize(slots, 0);
        self.calls.iter_mut().for_each(|call| call.grow(slots));
    }

    fn reset(&mut self, slot: Slot) {
        self.rows[slot as usize] = 0;
        self.calls.iter_mut().for_each(|call| call.reset(slot));
    }

    fn is_empty(&self, slot: Slot) -> bool {
        self.rows[slot as usize] == 0
    }

    fn save(&self, slot: Slot, out: &mut Vec<u8>) {
        put_varint(out, self.rows[slot as usize].into());
        self.calls.iter().for_each(|call| call.save(slot, out));
    }

    fn load(&mut self, slot: Slot, bytes: &[u8]) -> Option<()> {
        self.merge(slot, bytes).ok()
    }

    fn size(&self) -> usize {
        8 * self.rows.capacity() + self.calls.iter().map(|call| call.size()).sum::<usize>()
    }

    fn warm(&self, slots: &[Slot]) {
        self.calls.iter().for_each(|call| call.warm(slots));
    }
}
