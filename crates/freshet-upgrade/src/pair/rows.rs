//! The rows that an operator has stored, as rows of its new input.

use std::collections::HashSet;

use freshet_expr::Expr;
use freshet_plan::{Calc, Edit};

use super::{Draft, Mismatch};
use crate::describe::input_name;
use crate::report::Fate;
use crate::term::{Gaps, Known, Term};

/// What becomes of a retraction that has values in columns that its stored row lacks.
#[derive(Clone, Copy, PartialEq)]
pub enum Retractions {
    /// The operator reads only its key.
    ByKey,
    /// The operator looks for the row with NULLs there too.
    Forgiving,
    /// It would find no row.
    Exact,
}

pub struct Storing<'a> {
    /// The columns of the old input that are stored, and of the new, unless all are.
    pub columns: Option<[&'a [usize]; 2]>,
    pub retractions: Retractions,
    /// Whether stored rows that fail a new filter can be dropped, since nothing that was emitted depends on them.
    pub drops_rejects: bool,
}

impl Storing<'_> {
    pub fn whole(retractions: Retractions) -> Self {
        Self { columns: None, retractions, drops_rejects: false }
    }
}

impl Draft<'_> {
    /// Records how stored rows of an input are converted, and gives their new columns.
    pub(super) fn carry(&mut self, side: usize, storing: &Storing<'_>) -> Result<Vec<Term>, Mismatch> {
        let (link, zone, [_, old_names]) = (self.link(side), self.new.zone(), self.names(side));
        let stored = storing.columns.map(|all| all.map(HashSet::<_>::from_iter));
        let is_stored =
            |version: usize, column: usize| stored.as_ref().is_none_or(|all| all[version].contains(&column));
        let usable: Vec<_> = (link.old.iter().enumerate())
            .map(|(column, term)| is_stored(1, column).then(|| term.stored_at(column)))
            .collect();
        let known = Known::new(&[&link.old], &usable, zone);
        let from_stored = |term: &Term| known.express(&[term]);
        let (mut terms, mut projections, mut lacking) = (Vec::new(), Vec::new(), Vec::new());
        let mut report = self.pairing.report.clone();
        for (column, term) in link.new.iter().enumerate() {
            let name = input_name(self.new, &self.pairing.node, side, column);
            let unstored = Gaps { null: true, unstored: true, ..term.gaps };
            let found = from_stored(term);
            if found.is_none() && link.retracts && is_stored(0, column) && storing.retractions != Retractions::ByKey {
                self.require(storing.retractions == Retractions::Forgiving, || {
                    format!("takes updates, and could not match their \"{name}\" with the rows that it has stored without it")
                })?;
                lacking.push(column);
            }
            let term = found.unwrap_or_else(|| Term::blank(None, &term.ty, unstored));
            let expr = projections.push_mut(term.expr().expect("it is made of stored columns and constants"));
            match expr.as_column() {
                _ if !is_stored(0, column) => {}
                _ if term.gaps.unstored => {
                    report.add_column(name, Fate::StartsEmpty, "is NULL in rows stored before now")
                }
                _ if term.gaps.new => report.add_column(name, Fate::StartsEmpty, "is filled in as rows change"),
                Some(_) => report.add_column(name, Fate::Kept, ""),
                None => report.add_column(
                    name,
                    Fate::Converted,
                    &format!("is {} in rows stored before now", expr.to_sql(&old_names)),
                ),
            }
            terms.push(term);
        }
        let mut used: HashSet<_> =
            projections.iter().flat_map(Expr::columns).map(|column| link.old[column].digest).collect();
        for (column, term) in link.old.iter().enumerate().filter(|(column, _)| is_stored(1, *column)) {
            if used.insert(term.digest) {
                report.add_column(input_name(self.old, self.old_node, side, column), Fate::Dropped, "");
            }
        }

        // Only a join has frozen rows that could still give results.
        let frozen = link.freezing.iter().map(|condition| &condition.term).filter(|_| self.pairing.links.len() > 1);
        let tests = link.new_facts.iter().filter(|_| storing.drops_rejects).chain(frozen).filter_map(from_stored);
        let filters: Vec<_> = tests.filter(|test| !test.gaps.new).filter_map(|test| test.expr()).collect();
        if !filters.is_empty() {
            report
                .notes
                .push(format!("stored rows are dropped unless {}", Expr::and(filters.clone()).to_sql(&old_names)));
        }
        let is_clean = filters.len() >= link.added.len() + usize::from(link.has_rejects());
        let is_unchanged = projections.iter().map(Expr::as_column).eq((0..link.old.len()).map(Some));
        let edit = (!is_unchanged || !filters.is_empty()).then(|| Edit {
            before: link.old.iter().map(|term| term.ty.clone()).collect(),
            calc: Calc { filter: (!filters.is_empty()).then(|| Expr::and(filters)), projections },
            lacking,
        });
        self.pairing.holds_rejects = side > 0 && self.pairing.holds_rejects || !is_clean;
        self.pairing.node.heritage.edits[side].extend(edit);
        self.pairing.report = report;
        Ok(terms)
    }

    /// For an operator that stores the rows of its one input whole, and emits them.
    pub(super) fn pass_on(&mut self, retractions: Retractions) -> Result<(), Mismatch> {
        self.pairing.outputs = self.carry(0, &Storing::whole(retractions))?;
        self.pairing.old_outputs = self.link(0).old.clone();
        Ok(())
    }
}
