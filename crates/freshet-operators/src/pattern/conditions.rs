//! Works out the `DEFINE` conditions, for as many rows at a time as it can.
//!
//! Most conditions read the candidate row and perhaps one or two just before it. For those, the distances back that an
//! attempt's values lie at are its *shape*, and the condition is worked out once for the whole batch in each shape that
//! turns up. Any other is kept as a question about one attempt, and all questions about a variable are answered together.

use arrow_array::{BooleanArray, UInt32Array};
use freshet_data::{Result, column};
use freshet_expr::Environment;
use freshet_plan::{MatchRecognize, MatchValue};
use smallvec::SmallVec;

use super::attempt::Attempt;
use super::machine::Machine;
use super::values::{Reader, Rows, row_of};

/// Bounds the work that is spent on rows which turn out not to need it.
const MAX_SHAPES: usize = 6;

/// For each value, how many rows before the candidate it lies. `None` where the attempt has no such row.
type Shape = SmallVec<Option<u8>, 8>;

pub(super) struct Conditions {
    /// By variable.
    defines: Vec<Option<Define>>,
    verdicts: Vec<bool>,
    /// Where the verdicts start that needed no question, and were handed over at once.
    spent: usize,
}

struct Define {
    variable: usize,
    reader: Reader,
    reads_only_candidate: bool,
    /// The verdicts for every row of the batch. `None` if some row failed, which may be one that no attempt asks about.
    shapes: Vec<(Shape, Option<BooleanArray>)>,
    /// Each question's key and attempt, and where its verdict goes.
    questions: Vec<(usize, Attempt)>,
    targets: Vec<usize>,
}

impl Conditions {
    pub(super) fn new(plan: &MatchRecognize, environment: &Environment) -> Result<Self> {
        let define = |variable: usize| {
            let Some(define) = &plan.variables[variable].define else { return Ok(None) };
            let is_candidate = |value: &MatchValue| matches!(value, MatchValue::Last { variable: of, offset: 0, .. } if of.is_none_or(|of| of == variable));
            let (reader, (shapes, questions, targets)) = (Reader::new(plan, define, environment)?, Default::default());
            let reads_only_candidate = define.values.iter().all(is_candidate);
            Ok(Some(Define { variable, reader, reads_only_candidate, shapes, questions, targets }))
        };
        let defines = (0..plan.variables.len()).map(define).collect::<Result<_>>()?;
        Ok(Self { defines, verdicts: Vec::new(), spent: 0 })
    }

    pub(super) fn read_only_candidates(&self) -> bool {
        self.defines.iter().flatten().all(|define| define.reads_only_candidate)
    }

    pub(super) fn start_batch(&mut self) {
        self.defines.iter_mut().flatten().for_each(|define| define.shapes.clear());
    }

    /// Whether the batch's `row` meets the condition of each step in the reach of each of `attempts`. If that is not
    /// yet known, gives where those verdicts will start in the next [`Conditions::answer`].
    pub(super) fn ask(
        &mut self,
        machine: &Machine,
        key: usize,
        attempts: &[Attempt],
        row: usize,
        rows: &mut Rows<'_>,
    ) -> Result<&[bool], usize> {
        let (start, mut known) = (self.spent, true);
        self.verdicts.truncate(start);
        for attempt in attempts {
            for step in machine.reach(attempt.position()) {
                let Some(define) = &mut self.defines[machine.variable(step)] else {
                    self.verdicts.push(true);
                    continue;
                };
                let verdict = define.by_shape(machine, key, attempt, row, rows);
                if verdict.is_none() {
                    known = false;
                    define.questions.push((key, attempt.clone()));
                    define.targets.push(self.verdicts.len());
                }
                self.verdicts.push(verdict == Some(true));
            }
        }
        if known {
            return Ok(&self.verdicts[start..]);
        }
        self.spent = self.verdicts.len();
        Err(start)
    }

    pub(super) fn answer(&mut self, machine: &Machine, rows: &mut Rows<'_>) -> Result<Vec<bool>> {
        for define in self.defines.iter_mut().flatten().filter(|define| !define.questions.is_empty()) {
            let values = define.reader.values(machine, &define.questions, Some(define.variable), rows)?;
            let verdicts = define.reader.evaluator.select(&values, define.questions.len())?;
            define.questions.clear();
            for (target, verdict) in define.targets.drain(..).zip(&verdicts) {
                self.verdicts[target] = verdict == Some(true);
            }
        }
        self.spent = 0;
        Ok(std::mem::take(&mut self.verdicts))
    }
}

impl Define {
    #[inline]
    fn by_shape(
        &mut self,
        machine: &Machine,
        key: usize,
        attempt: &Attempt,
        row: usize,
        rows: &mut Rows<'_>,
    ) -> Option<bool> {
        let mut index = 0;
        if !self.reads_only_candidate || self.shapes.is_empty() {
            let place = &rows.places[key];
            let candidate = place.stored.end + (row - place.in_batch.start) as u64;
            let distance = |value: &MatchValue| match value {
                MatchValue::Aggregate { .. } | MatchValue::Time => None,
                _ => match row_of(value, machine, attempt, Some(self.variable)) {
                    None => Some(None),
                    Some(read) => {
                        (read >= place.stored.end && candidate - read <= 2).then(|| Some((candidate - read) as u8))
                    }
                },
            };
            let shape: Shape = self.reader.exprs.values.iter().map(distance).collect::<Option<_>>()?;
            index = self.shapes.iter().position(|(known, _)| *known == shape).unwrap_or(self.shapes.len());
            if index == self.shapes.len() && index < MAX_SHAPES {
                let verdicts = self.for_batch(&shape, rows).ok();
                self.shapes.push((shape, verdicts));
            }
        }
        self.shapes.get(index)?.1.as_ref().map(|verdicts| verdicts.value(row))
    }

    /// The verdict of a row that has too few of its own key before it means nothing, and is never read.
    fn for_batch(&mut self, shape: &Shape, rows: &mut Rows<'_>) -> Result<BooleanArray> {
        let mut values = Vec::new();
        for (value, distance) in self.reader.exprs.values.iter().zip(shape) {
            let (&MatchValue::First { argument, .. } | &MatchValue::Last { argument, .. }) = value else { continue };
            let (batch, layouts, len) = (rows.batch, rows.layouts, rows.len);
            let shifted = |column: usize| match *distance {
                None => Ok(column::nulls(&layouts[column], len)),
                Some(0) => Ok(batch[column].clone()),
                Some(back) => {
                    let earlier = (0..len as u32).map(|row| row.saturating_sub(back.into()));
                    Ok(arrow_select::take::take(&batch[column], &UInt32Array::from_iter_values(earlier), None)?)
                }
            };
            values.push(rows.arguments[argument].evaluate(&shifted, len)?);
        }
        self.reader.evaluator.select(&values, rows.len)
    }
}
