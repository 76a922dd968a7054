//! Aggregates and `OVER`: which calls go on with an accumulator, and which start empty.

use std::collections::BTreeSet;

use freshet_data::{SqlType, TypeKind};
use freshet_plan::{
    Aggregate, AggregateCall, AggregateFunction as Function, CallId, Frame, Operator, Over, OverCall, SketchFunction,
    WindowShape, Windowing,
};

use super::rows::Retractions;
use super::{Draft, Mismatch, partners};
use crate::describe::{user_name, window_text};
use crate::link::Link;
use crate::report::Fate;
use crate::term::{Gaps, Term, converts, same_bytes};

const FROM_NOW_ON: &str = "covers only rows from now on";

impl Link {
    fn has_values_of(&self, new: &[usize], old: &[usize]) -> bool {
        new.iter().map(|&column| self.new[column].digest).eq(old.iter().map(|&column| self.old[column].digest))
    }

    fn is_same_call(&self, new: &AggregateCall, old: &AggregateCall) -> bool {
        (&new.function, new.is_distinct()) == (&old.function, old.is_distinct())
            && self.has_values_of(&new.args, &old.args)
            && self.has_values_of(new.filter.as_slice(), old.filter.as_slice())
    }

    /// Whether both are what the planner makes of one `COUNT`, which leaves out the arguments that are `NOT NULL`.
    fn is_same_count(&self, new: &AggregateCall, old: &AggregateCall) -> bool {
        let digests = |terms: &[Term], call: &AggregateCall| {
            Vec::from_iter(call.args.iter().map(|&arg| &terms[arg]).filter(|arg| !arg.gaps.lax).map(|arg| arg.digest))
        };
        [new, old].iter().all(|call| call.function == Function::Count && !call.distinct)
            && digests(&self.new, new) == digests(&self.old, old)
            && self.has_values_of(new.filter.as_slice(), old.filter.as_slice())
    }

    /// Whether a call that is not the same as an old one can still go on with its accumulator.
    fn accumulates_alike(&self, new: &AggregateCall, old: &AggregateCall) -> bool {
        use {Function::Percentile, Function::Sketch, SketchFunction::Percentile as Approximate};
        match (&new.function, &old.function) {
            (Percentile { .. }, Percentile { .. }) | (Sketch(Approximate { .. }), Sketch(Approximate { .. })) => {
                let unchanged = AggregateCall { function: old.function.clone(), ..new.clone() };
                !self.retracts && self.is_same_call(&unchanged, old)
            }
            // An earlier row must count as it did when it came, whether it is joined again or retracted.
            _ => {
                self.is_same_count(new, old)
                    && new.args.iter().all(|&arg| !self.new[arg].gaps.null)
                    && (!self.retracts || old.args.iter().all(|&arg| !self.old[arg].gaps.lax))
            }
        }
    }

    fn keeps_bytes(&self, new: &[usize], old: &[usize]) -> bool {
        new.iter().zip(old).all(|(&new, &old)| self.is_same(new, old))
    }
}

/// For each new call, an old one that is the same. None is taken twice.
fn match_calls<C>(new: &[C], old: &[C], is_same: impl Fn(&C, &C) -> bool) -> Vec<Option<usize>> {
    partners([new.len(), old.len()], |own, other| is_same(&new[own], &old[other]))
}

/// Whether a kept call gives the value that it gave before, in its new type.
fn keeps_result(function: &Function, new: &SqlType, old: &SqlType) -> bool {
    let divides = function.can_retract() && !matches!(function, Function::Count | Function::Sum | Function::Sum0);
    match divides {
        true => new.kind == old.kind || same_bytes(new, old) && !new.kind.is_floating(),
        // A sum has 38 digits whatever its scale, and fails if it needs more.
        false
            if let (TypeKind::Decimal { scale, .. }, TypeKind::Decimal { scale: old, .. }) = (&new.kind, &old.kind) =>
        {
            scale >= old
        }
        false => converts(&old.kind, &new.kind) || same_bytes(new, old),
    }
}

impl Draft<'_> {
    pub(super) fn aggregate(&mut self, mut new: Aggregate, old: &Aggregate) -> Result<(), Mismatch> {
        self.require(self.is_same_window(new.window, old.window), || {
            format!(
                "would have {}",
                new.window.map_or("no window".into(), |window| format!("other windows: {}", window_text(window)))
            )
        })?;
        let [updating, was_updating] = self.updating(0);
        let cumulates = matches!(new.window, Some(Windowing::Assign(window)) if matches!(window.shape, WindowShape::Cumulate { .. }));
        self.require(updating == was_updating || !cumulates, || {
            "keeps other state for updates than for inserts".into()
        })?;
        self.accumulators((&mut new.keys, &new.calls), (&old.keys, &old.calls), new.window.is_some())?;
        self.pairing.node.operator = Operator::Aggregate(new);
        Ok(())
    }

    /// Pairs an aggregate's keys and calls. Gives the place of each call among the old ones.
    pub(super) fn accumulators(
        &mut self,
        (keys, calls): (&mut Vec<usize>, &[AggregateCall]),
        (old_keys, old_calls): (&[usize], &[AggregateCall]),
        is_windowed: bool,
    ) -> Result<Vec<Option<usize>>, Mismatch> {
        self.pairing.outputs = keys.iter().map(|&key| self.link(0).new[key].clone()).collect();
        self.pairing.old_outputs = old_keys.iter().map(|&key| self.link(0).old[key].clone()).collect();
        self.match_keys(keys, old_keys)?;

        let link = self.link(0);
        let mut places = match_calls(calls, old_calls, |new, old| link.is_same_call(new, old));
        let mut free = BTreeSet::from_iter(0..old_calls.len());
        places.iter().flatten().for_each(|place| _ = free.remove(place));
        for (call, place) in calls.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
            *place = free.extract_if(.., |&old| link.accumulates_alike(call, &old_calls[old])).next();
        }
        let (names, [updating, was_updating]) = (self.call_names(keys.len(), places.len()), self.updating(0));
        let results: Vec<_> = old_calls.iter().map(|call| Term::unique(&call.ty)).collect();
        for ((call, place), name) in calls.iter().zip(&places).zip(names) {
            let Some(place) = *place else {
                self.require(!self.link(0).retracts, || {
                    format!("takes updates, so the new \"{name}\" would get retractions of rows that it never counted")
                })?;
                self.require_new_count(call, old_calls, &name)?;
                let value = call.value_of_no_rows();
                let gaps = Gaps { null: is_windowed && value.is_none(), ..Gaps::default() };
                self.pairing.outputs.push(Term::blank(value, &call.ty, gaps));
                self.pairing.report.add_column(name, Fate::StartsEmpty, FROM_NOW_ON);
                continue;
            };
            let is_plain = call.function.can_retract() && !call.is_distinct();
            self.require(updating == was_updating || is_plain, || {
                format!("keeps other state for \"{name}\" over updates than over inserts")
            })?;
            let is_chosen =
                matches!(call.function, Function::Min | Function::Max | Function::FirstValue | Function::LastValue);
            let keeps_bytes = self.link(0).keeps_bytes(&call.args, &old_calls[place].args);
            self.require(keeps_bytes || is_plain || is_chosen && !call.is_distinct() && !updating, || {
                format!("holds the values of \"{name}\" in a type that is stored differently from the new one")
            })?;
            let is_same = call.function == old_calls[place].function;
            self.pairing.outputs.push(match is_same && keeps_result(&call.function, &call.ty, &results[place].ty) {
                true => results[place].cast(&call.ty),
                false => Term::unique(&call.ty),
            });
            self.report_kept(name, &call.ty, &results[place].ty);
        }
        self.pairing.old_outputs.extend(results);
        self.report_dropped(old_keys.len(), old_calls.len(), &places);
        (0..if is_windowed { 3 } else { 0 }).for_each(|_| self.add_output());

        let marks = self.old.marks(self.pairing.old);
        self.pairing.marks = places.iter().map(|place| *marks.get((*place)?)?).collect();
        self.number_calls(&places, |ids, index, id| {
            let shares = |&other: &usize| {
                calls[other].args == calls[index].args
                    && places[other].is_none_or(|old| marks.get(old).is_none_or(Option::is_none))
            };
            (0..ids.len()).filter(shares).find_map(|other| ids[other]).map_or(id, |other| other.set)
        });
        // A group that no row reaches emits nothing, but a window closes all the same.
        self.pairing.holds_rejects &= is_windowed;
        Ok(places)
    }

    /// A `COUNT` whose SQL is as it was must not start again unasked.
    fn require_new_count<'c>(
        &self,
        call: &AggregateCall,
        old: impl IntoIterator<Item = &'c AggregateCall>,
        name: &str,
    ) -> Result<(), Mismatch> {
        let link = self.link(0);
        self.require(!old.into_iter().any(|old| link.is_same_count(call, old) && !link.is_same_call(call, old)), || {
            format!("cannot go on with \"{name}\", since what it counts has gained or lost NOT NULL")
        })
    }

    fn is_same_window(&self, new: Option<Windowing>, old: Option<Windowing>) -> bool {
        match (new, old) {
            (Some(Windowing::Assign(new)), Some(Windowing::Assign(old))) => self.is_same_grid(new, old),
            (Some(Windowing::Attached(new)), Some(Windowing::Attached(old))) => {
                self.link(0).is_same_bounds(Some(new), Some(old))
            }
            _ => new == old,
        }
    }

    pub(super) fn over(&mut self, mut new: Over, old: &Over) -> Result<(), Mismatch> {
        self.match_keys(&mut new.partition, &old.partition)?;
        let link = self.link(0);
        self.require(link.is_same_time(new.time, old.time) && link.is_same_order(&new.order, &old.order), || {
            "would have another order".into()
        })?;
        let (widths, has_ttl) = (
            [link.new.len(), link.old.len()],
            [&self.pairing.node, self.old_node].map(|node| node.inputs[0].ttl.is_some()),
        );
        let [spans, had_spans] = [&new, old].map(|over| over.calls.iter().all(is_span_of_time));
        self.require(new.time.is_none() || spans == had_spans || !has_ttl[usize::from(spans)], || {
            "would forget keys by another clock".into()
        })?;
        // Without a time, a partition is worked out again from its rows, so a call whose type has changed may as well be new.
        let is_same = |call: &OverCall, other: &OverCall| {
            link.is_same_function(call, other)
                && (new.time.is_some() || link.keeps_bytes(&arguments(call), &arguments(other)))
        };
        let places = match_calls(&new.calls, &old.calls, is_same);
        self.pass_on(Retractions::Exact)?;

        let results: Vec<_> = self.old_node.schema[widths[1]..].iter().map(|field| Term::unique(&field.ty)).collect();
        for (index, name) in self.call_names(widths[0], places.len()).into_iter().enumerate() {
            let (call, ty) = (&new.calls[index], self.pairing.node.schema[widths[0] + index].ty.clone());
            let Some(place) = places[index] else {
                if let (Some(_), OverCall::Aggregate { call, frame }) = (new.time, call) {
                    let in_frame = old.calls.iter().filter_map(|other| match other {
                        OverCall::Aggregate { call, frame: other } if other == frame => Some(call),
                        _ => None,
                    });
                    self.require_new_count(call, in_frame, &name)?;
                }
                self.pairing.outputs.push(Term::blank(None, &ty, Gaps::default()));
                let (fate, effect) = match (new.time, call) {
                    (None, _) => {
                        (Fate::Converted, "is worked out from the stored rows when its partition next changes")
                    }
                    (_, OverCall::Aggregate { .. } | OverCall::Shift { .. }) => (Fate::StartsEmpty, FROM_NOW_ON),
                    _ => (Fate::Converted, "goes on from the rows that its partition has had"),
                };
                self.pairing.report.add_column(name, fate, effect);
                continue;
            };
            self.require(
                can_widen(call) || self.link(0).keeps_bytes(&arguments(call), &arguments(&old.calls[place])),
                || format!("holds the values of \"{name}\" in a type that is stored differently from the new one"),
            )?;
            self.pairing.outputs.push(results[place].cast(&ty));
            self.report_kept(name, &ty, &results[place].ty);
        }
        self.pairing.old_outputs.extend(results);
        self.report_dropped(widths[1], old.calls.len(), &places);
        let first_new = self.next_call();
        self.number_calls(&places, |_, _, _| first_new);
        self.pairing.node.operator = Operator::Over(new);
        Ok(())
    }

    fn call_names(&self, first: usize, count: usize) -> Vec<String> {
        (first..first + count).map(|column| user_name(self.new, self.pairing.new, column)).collect()
    }

    fn report_kept(&mut self, name: String, new: &SqlType, old: &SqlType) {
        self.pairing.likeness.points += 4;
        match new.kind == old.kind {
            true => self.pairing.report.add_column(name, Fate::Kept, ""),
            false => self.pairing.report.add_column(name, Fate::Converted, &format!("goes on as {}", new.kind)),
        }
    }

    fn report_dropped(&mut self, first: usize, count: usize, places: &[Option<usize>]) {
        let kept: std::collections::HashSet<_> = places.iter().flatten().collect();
        for place in (0..count).filter(|place| !kept.contains(place)) {
            self.pairing.report.add_column(user_name(self.old, self.pairing.old, first + place), Fate::Dropped, "");
        }
    }

    fn next_call(&self) -> u32 {
        self.old_node.heritage.next_call.max(self.old_node.call_ids().len() as u32)
    }

    /// Kept calls keep their ids. `set` is given those so far, and a new call's place and id.
    fn number_calls(&mut self, places: &[Option<usize>], set: impl Fn(&[Option<CallId>], usize, u32) -> u32) {
        let (old, mut next) = (self.old_node.call_ids(), self.next_call());
        let mut ids: Vec<_> = places.iter().map(|place| place.map(|place| old[place])).collect();
        for index in (0..places.len()).filter(|&index| places[index].is_none()) {
            ids[index] = Some(CallId { id: next, set: set(&ids, index, next) });
            next += 1;
        }
        let heritage = &mut self.pairing.node.heritage;
        (heritage.calls, heritage.next_call) = (ids.into_iter().flatten().collect(), next);
    }
}

impl Link {
    fn is_same_function(&self, new: &OverCall, old: &OverCall) -> bool {
        match (new, old) {
            (OverCall::Aggregate { call, frame }, OverCall::Aggregate { call: other, frame: other_frame }) => {
                frame == other_frame && self.is_same_call(call, other)
            }
            (OverCall::Shift { offset, .. }, OverCall::Shift { offset: other, .. }) => {
                offset == other && self.has_values_of(&arguments(new), &arguments(old))
            }
            _ => new == old,
        }
    }
}

/// Whether what it stores in order of time can be converted to a type that is stored differently.
fn can_widen(call: &OverCall) -> bool {
    use Function::{Avg, Count, FirstValue, LastValue, Max, Min, Sum, Sum0};
    let OverCall::Aggregate { call, .. } = call else { return true };
    !call.distinct && matches!(call.function, Count | Sum | Sum0 | Avg | Min | Max | FirstValue | LastValue)
}

/// The columns whose values a call stores.
fn arguments(call: &OverCall) -> Vec<usize> {
    match call {
        OverCall::Aggregate { call, .. } => call.args.clone(),
        OverCall::Shift { value, .. } => vec![*value],
        _ => Vec::new(),
    }
}

/// A key whose calls are all such is forgotten by the rows' own time, and any other by the clock.
fn is_span_of_time(call: &OverCall) -> bool {
    matches!(call, OverCall::Aggregate { frame: Frame::Range { start: Some(_), .. }, .. })
}
