//! The plan as operators, and the rules that finish it.
//!
//! Each rule copies the [`Steps`] that a sink depends on into a new list. Adding a step works out its changelog, and gives
//! back an equal step if there is one, which is how common subplans come to be shared.

mod aliases;
mod changelog;
mod columns;
mod empty;
mod exact_counts;
mod filters;
mod fingerprint;
mod limits;
mod merge_calcs;
mod placement;
mod prune;
mod split_distinct;
mod updates;

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::ops::Index;
use std::time::Duration;

pub(super) use changelog::{key_through, primary_key};
use freshet_data::{Field, Result, Span};
use freshet_expr::Expr;
use freshet_plan::{Calc, Changelog, JobGraph, Operator};

use super::{Places, PlanSettings};

pub fn finish(steps: &Steps, settings: &PlanSettings) -> Result<(JobGraph, Places)> {
    let steps = split_distinct::split_distinct(&exact_counts::count_exactly(&empty::skip_empty_inputs(steps)));
    let steps = merge_calcs::merge_calcs(&prune::prune(&steps), settings);
    let mut steps = updates::make_updates_safe(&steps, settings)?.live();
    steps.limit_sources();
    steps.filter_sources();
    steps.adopt_aliases();
    Ok(placement::place(&steps, settings))
}

/// Marks metadata that describes a change, and so differs between a row and its retraction.
pub const OF_CHANGE: &str = "$OF_CHANGE";

#[derive(Clone, Debug)]
pub struct Step {
    pub operator: Operator,
    pub inputs: Vec<usize>,
    pub fields: Vec<Field>,
    pub span: Span,
    /// By input.
    pub ttl: [Option<Duration>; 2],
    /// What a source gives, or a sink takes.
    pub changelog: Changelog,
    /// Whether a source has one reader.
    pub single: bool,
    /// Whether a join's right input goes to every task.
    pub broadcast: bool,
    /// Worked out by [`Steps::add`].
    pub updating: bool,
    /// Worked out by [`Steps::add`].
    pub upsert_keys: Vec<Vec<usize>>,
}

/// Every step comes after its inputs.
pub struct Steps {
    list: Vec<Step>,
    /// The steps that may be equal, by a hash of their inputs and expressions.
    alike: HashMap<u64, Vec<usize>>,
    batch: bool,
}

impl Step {
    pub fn new(operator: Operator, inputs: &[usize], fields: Vec<Field>, span: Span) -> Self {
        Self {
            operator,
            inputs: inputs.to_vec(),
            fields,
            span,
            ttl: [None; 2],
            changelog: Changelog::InsertOnly,
            single: false,
            broadcast: false,
            updating: false,
            upsert_keys: Vec::new(),
        }
    }

    /// A reference to each of its columns.
    pub fn columns(&self) -> Vec<Expr> {
        self.fields.iter().enumerate().map(|(index, field)| Expr::column(index, field.ty.clone())).collect()
    }

    /// Whether it can stand in for a step with the same inputs. Two calls of `RAND()` are two numbers, and two `INSERT`s
    /// write twice.
    fn does_the_same(&self, other: &Self) -> bool {
        self.operator == other.operator
            && (self.ttl, self.broadcast) == (other.ttl, other.broadcast)
            && self.fields.iter().map(|field| &field.ty).eq(other.fields.iter().map(|field| &field.ty))
            && match &self.operator {
                Operator::Calc(calc) => calc_exprs(calc).all(Expr::is_deterministic),
                Operator::Values(rows) => rows.iter().flatten().all(Expr::is_deterministic),
                Operator::Sink(_) => false,
                _ => true,
            }
    }
}

impl Steps {
    pub fn new(batch: bool) -> Self {
        Self { list: Vec::new(), alike: HashMap::new(), batch }
    }

    pub fn add(&mut self, mut step: Step) -> usize {
        let calc =
            if let Operator::Calc(calc) = &step.operator { Some((&calc.filter, &calc.projections)) } else { None };
        let hash = self.alike.hasher().hash_one((&step.inputs, calc));
        let siblings = self.alike.entry(hash).or_default();
        if let Some(&same) = siblings.iter().find(|&&sibling| self.list[sibling].does_the_same(&step)) {
            return same;
        }
        siblings.push(self.list.len());
        step.updating = !self.batch && changelog::is_updating(&step, self);
        step.upsert_keys = changelog::upsert_keys(&step, self);
        self.list.push(step);
        self.list.len() - 1
    }

    /// The same rows with every version of each, where a step would give only the net change. A temporal join reads a
    /// source's upserts as they are.
    pub fn with_every_version(&mut self, index: usize) -> usize {
        let mut step = self.list[index].clone();
        match &mut step.operator {
            Operator::Calc(calc) if calc.filter.is_none() || !self.is_normalized(index) => {
                let plain = |expr: &Expr| expr.replace(&mut |part| Some(part.args_of(OF_CHANGE)?[0].clone()));
                calc.filter.iter_mut().chain(&mut calc.projections).for_each(|expr| *expr = plain(expr));
                step.inputs[0] = self.with_every_version(step.inputs[0]);
            }
            Operator::Normalize { .. } => return step.inputs[0],
            Operator::Deduplicate(deduplicate) => deduplicate.every_version = deduplicate.keep_last,
            _ => return index,
        }
        self.add(step)
    }

    /// Whether only filters and projections stand between this step and a `Normalize`.
    fn is_normalized(&self, index: usize) -> bool {
        match self[index].operator {
            Operator::Calc(_) => self.is_normalized(self[index].inputs[0]),
            ref operator => matches!(operator, Operator::Normalize { .. }),
        }
    }

    /// How many steps that a sink depends on read each step. A sink counts as read.
    fn readers(&self) -> Vec<usize> {
        let mut readers: Vec<_> =
            self.list.iter().map(|step| usize::from(matches!(step.operator, Operator::Sink(_)))).collect();
        for (index, step) in self.list.iter().enumerate().rev() {
            if readers[index] > 0 {
                step.inputs.iter().for_each(|&input| readers[input] += 1);
            }
        }
        readers
    }

    /// Copies the steps that a sink depends on. `rewrite` gets each one's old place, and a copy whose inputs are in the new
    /// list; it gives the step that takes its place.
    fn rewrite(&self, rewrite: &mut dyn FnMut(&mut Self, usize, Step) -> usize) -> Self {
        let (mut steps, mut places) = (Self::new(self.batch), vec![usize::MAX; self.list.len()]);
        for (index, _) in self.readers().into_iter().enumerate().filter(|(_, readers)| *readers > 0) {
            let mut step = self.list[index].clone();
            step.inputs.iter_mut().for_each(|input| *input = places[*input]);
            places[index] = rewrite(&mut steps, index, step);
        }
        steps
    }

    /// Without the steps that no sink depends on.
    fn live(&self) -> Self {
        self.rewrite(&mut |steps, _, step| steps.add(step))
    }
}

impl Index<usize> for Steps {
    type Output = Step;

    fn index(&self, index: usize) -> &Step {
        &self.list[index]
    }
}

fn calc_exprs(calc: &Calc) -> impl Iterator<Item = &Expr> {
    calc.filter.iter().chain(&calc.projections)
}
