//! Attempts at a match: how one takes a row, and which finished ones are emitted. Knows rows only by their numbers.
//!
//! The rules are Flink's. Every row starts an attempt, and an attempt splits where several steps would take its next
//! row. A greedy step never gives a row back: the step after it refuses any row that meets the greedy step's condition,
//! even once that step is full. `?` and `{n}` are not greedy in this sense. Of attempts with one first row, the first to
//! finish wins, and it is emitted when no attempt that began earlier is open. Of two that finish together, the one that took
//! the earlier alternative wins. A greedy group is left only by a row that could not repeat it.

use std::collections::HashSet;
use std::ops::Range;

use freshet_data::{Error, Result};
use freshet_plan::{AfterMatch, MatchRecognize};
use freshet_state::{Cell, take_bytes};
use smallvec::SmallVec;

use super::machine::{Machine, Position};

/// The most attempts that one key may have. Each row is tried against them all.
const MAX_ATTEMPTS: usize = 1 << 16;

#[derive(Clone, Default)]
pub(super) struct Attempt {
    /// The number of its first row.
    pub(super) start: u64,
    /// The time of its first row; once it has been released, the time of that.
    pub(super) time: i64,
    /// The steps that have taken its rows, in order, each with how many it took. The rows are consecutive.
    runs: SmallVec<[u32; 2], 4>,
}

/// The numbers of some of an attempt's rows, in order.
pub(super) type Spans = SmallVec<Range<u64>, 4>;

impl Attempt {
    pub(super) fn new(start: u64, time: i64) -> Self {
        Self { start, time, runs: SmallVec::new() }
    }

    /// The number of the row after its last.
    fn end(&self) -> u64 {
        self.start + self.runs.iter().map(|&[_, count]| u64::from(count)).sum::<u64>()
    }

    /// The rows of `variable`, or all. The next row is among them if it is a `candidate` for that variable.
    pub(super) fn rows(&self, machine: &Machine, variable: Option<usize>, candidate: Option<usize>) -> Spans {
        let counts = self.runs.iter().map(|&[step, count]| (machine.variable(step as usize), count));
        let (mut spans, mut end) = (Spans::new(), self.start);
        for (owner, count) in counts.chain(candidate.map(|candidate| (candidate, 1))) {
            end += u64::from(count);
            if variable.is_none_or(|variable| variable == owner) {
                spans.push(end - u64::from(count)..end);
            }
        }
        spans
    }

    #[inline]
    pub(super) fn position(&self) -> Option<Position> {
        self.runs.last().map(|&[step, count]| (step as usize, count))
    }

    /// Adds what it becomes by taking its next row. `verdicts` starts with those for the steps in its reach, and loses them.
    pub(super) fn take_row(&self, machine: &Machine, verdicts: &mut &[bool], into: &mut Attempts) {
        let holding = machine.reach(self.position()).filter(|_| verdicts.split_off_first() == Some(&true));
        let holding: SmallVec<usize, 8> = holding.collect();
        if holding.is_empty() {
            return;
        }
        let take = |(step, count): Position| {
            let mut next = self.clone();
            next.runs.truncate(self.runs.len() - usize::from(count > 1));
            next.runs.push([step as u32, count]);
            let (is_match, can_go_on) = machine.prospects((step, count));
            if is_match {
                let place = into.finished.partition_point(|other| other.start <= next.start);
                into.finished.insert(place, next.clone());
            }
            if can_go_on {
                into.open.push(next);
            }
        };
        machine.advance(self.position(), |step| holding.contains(&step), take);
    }
}

/// All that a key remembers, but for its rows.
#[derive(Default)]
pub(super) struct Attempts {
    /// Both in order of first row.
    pub(super) open: Vec<Attempt>,
    finished: Vec<Attempt>,
    /// The number that the key's next row gets.
    pub(super) next_row: u64,
    pub(super) has_timer: bool,
}

impl Attempts {
    /// The number of the first row that is still needed.
    pub(super) fn first_row(&self) -> u64 {
        self.open
            .first()
            .into_iter()
            .chain(self.finished.first())
            .fold(self.next_row, |row, first| row.min(first.start))
    }

    /// Of the open attempts that have the same first row and the same future, keeps the preferred one. Only for conditions
    /// that do not mind which variables took the rows before.
    pub(super) fn drop_twins(&mut self, machine: &Machine) {
        let mut seen = HashSet::new();
        self.open.retain(|attempt| seen.insert((attempt.start, attempt.position().map(|at| machine.simplest(at)))));
    }

    /// When the first open attempt runs out of time.
    pub(super) fn deadline(&self, plan: &MatchRecognize) -> Option<i64> {
        Some(self.open.first()?.time.saturating_add(plan.within?))
    }

    /// Drops the attempts that have run out of time by `now`, and gives up the matches that waited for them.
    pub(super) fn expire(
        &mut self,
        plan: &MatchRecognize,
        machine: &Machine,
        now: i64,
        mut emit: impl FnMut(Attempt),
    ) -> Result<()> {
        while let Some(deadline) = self.deadline(plan).filter(|&deadline| deadline <= now) {
            let time = self.open[0].time;
            self.open.drain(..self.open.iter().take_while(|open| open.time == time).count());
            self.release(plan, machine, deadline, &mut emit)?;
        }
        Ok(())
    }

    /// Gives up the matches that no open attempt precedes, and drops the attempts that each one skips.
    pub(super) fn release(
        &mut self,
        plan: &MatchRecognize,
        machine: &Machine,
        time: i64,
        mut emit: impl FnMut(Attempt),
    ) -> Result<()> {
        while let Some(first) = self.finished.first() {
            if self.open.first().is_some_and(|open| open.start < first.start) {
                break;
            }
            let resume = resume_at(plan, machine, first)?;
            emit(Attempt { time, ..first.clone() });
            for attempts in [&mut self.open, &mut self.finished] {
                attempts.drain(..attempts.partition_point(|attempt| attempt.start < resume));
            }
        }
        if self.open.len() + self.finished.len() > MAX_ATTEMPTS {
            let message = format!("MATCH_RECOGNIZE has more than {MAX_ATTEMPTS} unfinished matches for one key");
            return Err(
                Error::failed(message).with_hint("add a WITHIN clause, or narrow the first variable's condition")
            );
        }
        Ok(())
    }
}

/// The first row at which a match may begin after this one.
fn resume_at(plan: &MatchRecognize, machine: &Machine, matched: &Attempt) -> Result<u64> {
    let rows = |variable: usize| matched.rows(machine, Some(variable), None).into_iter().flatten();
    let (variable, row) = match plan.skip {
        AfterMatch::PastLastRow => return Ok(matched.end()),
        AfterMatch::ToNextRow => return Ok(matched.start + 1),
        AfterMatch::ToFirst(variable) => (variable, rows(variable).next()),
        AfterMatch::ToLast(variable) => (variable, rows(variable).next_back()),
    };
    let reason = match row {
        Some(row) if row > matched.start => return Ok(row),
        Some(_) => "that is the first row of the match, so the same match would be found for ever",
        None => "the match has no row for it",
    };
    let message = format!("MATCH_RECOGNIZE cannot skip to {}: {reason}", plan.variables[variable].name);
    Err(Error::failed(message).with_hint("skip to a later variable that always takes a row, or use SKIP TO NEXT ROW"))
}

/// Stored as the next row's number and whether there is a timer; then for each attempt whether it has finished, its
/// first row and time, the number of its runs, and those. Numbers are little-endian.
impl Cell for Attempts {
    fn is_empty(&self) -> bool {
        self.open.is_empty() && self.finished.is_empty() && !self.has_timer
    }

    fn save(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.next_row.to_le_bytes());
        out.push(self.has_timer.into());
        for (finished, attempts) in [(0, &self.open), (1, &self.finished)] {
            for attempt in attempts {
                out.push(finished);
                out.extend_from_slice(&attempt.start.to_le_bytes());
                out.extend_from_slice(&attempt.time.to_le_bytes());
                out.extend_from_slice(&(attempt.runs.len() as u32).to_le_bytes());
                out.extend(attempt.runs.iter().flatten().flat_map(|number| number.to_le_bytes()));
            }
        }
    }

    fn load(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        let (next_row, has_timer) = (u64::from_le_bytes(take_bytes(bytes)?), take_bytes(bytes)? == [1]);
        let mut all = Self { next_row, has_timer, ..Self::default() };
        while let Some([finished]) = take_bytes(bytes) {
            let (start, time) = (u64::from_le_bytes(take_bytes(bytes)?), i64::from_le_bytes(take_bytes(bytes)?));
            let steps = u32::from_le_bytes(take_bytes(bytes)?);
            let run = |_| Some([take_bytes(bytes)?, take_bytes(bytes)?].map(u32::from_le_bytes));
            let runs = (0..steps).map(run).collect::<Option<_>>()?;
            (if finished == 1 { &mut all.finished } else { &mut all.open }).push(Attempt { start, time, runs });
        }
        Some(all)
    }

    fn heap_size(&self) -> usize {
        (self.open.capacity() + self.finished.capacity()) * size_of::<Attempt>()
    }
}
