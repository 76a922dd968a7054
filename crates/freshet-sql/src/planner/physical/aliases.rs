//! Gives the columns that planning made up, whose names start with `$`, the name that the user gave a copy of them.

use freshet_plan::Operator;

use super::Steps;

impl Steps {
    pub(super) fn adopt_aliases(&mut self) {
        let columns: Vec<_> = (self.list.iter().enumerate())
            .flat_map(|(index, step)| (0..step.fields.len()).map(move |column| (index, column)))
            .filter_map(|copy| Some((copy, self.original(copy)?)))
            .collect();
        let towards_sources = columns.iter().rev().copied();
        for (from, to) in towards_sources.chain(columns.iter().map(|&(copy, original)| (original, copy))) {
            if self[to.0].fields[to.1].name.starts_with('$') && !self[from.0].fields[from.1].name.starts_with('$') {
                self.list[to.0].fields[to.1].name = self[from.0].fields[from.1].name.clone();
            }
        }
    }

    /// The user's name for a column, if it has one.
    pub fn alias(&self, step: usize, column: usize) -> Option<&str> {
        let copies = std::iter::successors(Some((step, column)), |&copy| self.original(copy));
        copies.map(|(step, column)| self[step].fields[column].name.as_str()).find(|name| !name.starts_with('$'))
    }

    /// The step and column that a step's column is a copy of.
    fn original(&self, (index, column): (usize, usize)) -> Option<(usize, usize)> {
        let step = &self[index];
        let input = *step.inputs.first()?;
        let width = self[input].fields.len();
        let copied = match &step.operator {
            Operator::Calc(calc) => calc.projections[column].as_column()?,
            Operator::Aggregate(aggregate) => *aggregate.keys.get(column)?,
            Operator::FiringAggregate(aggregate) => *aggregate.keys.get(column)?,
            Operator::Unnest(unnest) => *unnest.keep.get(column)?,
            Operator::LookupJoin(join) => *join.keep.get(column)?,
            Operator::Expand(_) | Operator::MatchRecognize(_) => return None,
            other => match other.matching() {
                Some(matching) => matching.output[column],
                None => Some(column).filter(|&column| column < width)?,
            },
        };
        Some(if copied < width { (input, copied) } else { (step.inputs[1], copied - width) })
    }
}
