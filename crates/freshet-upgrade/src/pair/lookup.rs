//! Lookup joins that have state.
//!
//! A retraction is given what its row was given, so the condition and the table's options may change freely. The values
//! that rows were joined with are stored like the rows of a second input.

use freshet_expr::Expr;
use freshet_plan::{Calc, Edit, LookupJoin};

use super::rows::{Retractions, Storing};
use super::{Draft, Mismatch};
use crate::branch::found_columns;
use crate::describe::user_name;
use crate::report::Fate;
use crate::table::is_renamed;
use crate::term::{Gaps, Known, Term};

impl Draft<'_> {
    pub(super) fn lookup_join(&mut self, mut new: Box<LookupJoin>, old: &LookupJoin) -> Result<(), Mismatch> {
        let tables = [&new.dimension.table, &old.dimension.table];
        if tables[0].name != tables[1].name && !is_renamed(tables[0], tables[1]) {
            return Err(Mismatch(None));
        }
        self.require(new.outer == old.outer, || "would be of another kind".into())?;
        self.require(new.remembers == old.remembers, || "keeps other state for updates than for inserts".into())?;
        self.require(new.retry.is_some() || old.retry.is_none(), || {
            "would lose the rows that wait for a retry".into()
        })?;
        let mut partition = new.partition.take().unwrap_or_default();
        self.match_keys(&mut partition, old.partition.as_deref().unwrap_or_default())?;
        if new.retry.is_some() {
            new.dimension.keys = self.pairing.key_order.iter().map(|&place| new.dimension.keys[place]).collect();
            new.keys.clone_from(&partition);
        }
        new.partition = Some(partition);

        let rules = [(&*new, &self.link(0).new, self.new), (old, &self.link(0).old, self.old)];
        let [rule, old_rule] = rules.map(|(join, input, version)| {
            let both = [&found_columns(join)[..], input].concat();
            let names = join.dimension.keys.iter().map(|&key| join.dimension.table.columns[key].name.clone());
            let mut keys = Vec::from_iter(names.zip(join.keys.iter().map(|&key| input[key].digest)));
            keys.sort();
            (keys, join.condition.as_ref().map(|condition| Term::of(condition, &both, version.zone()).digest))
        });
        if rule != old_rule {
            self.pairing.likeness.exact = false;
            self.pairing.report.notes.push("its new condition applies only to rows that are joined from now on".into());
        }

        let carried = self.carry(0, &Storing::whole(Retractions::Forgiving))?;
        let [values, old_values] = self.carry_values(&new, old);
        self.pairing.outputs = new.keep.iter().map(|&column| carried[column].clone()).chain(values).collect();
        self.pairing.old_outputs =
            old.keep.iter().map(|&column| self.link(0).old[column].clone()).chain(old_values).collect();
        self.pairing.node.operator = freshet_plan::Operator::LookupJoin(new);
        Ok(())
    }

    /// Records how stored values are converted, and gives the new and the old ones as earlier rows have them.
    fn carry_values(&mut self, new: &LookupJoin, old: &LookupJoin) -> [Vec<Term>; 2] {
        let zone = self.new.zone();
        let [wanted, known] = [(new, zone), (old, self.old.zone())].map(|(join, zone)| {
            let columns = found_columns(join);
            Vec::from_iter(join.values.iter().map(|value| Term::of(value, &columns, zone)))
        });
        let stored = Vec::from_iter(known.iter().enumerate().map(|(at, term)| Term::unique(&term.ty).stored_at(at)));
        let usable: Vec<_> = stored.iter().cloned().map(Some).collect();
        let (mut values, mut projections) = (Vec::new(), Vec::new());
        for (column, term) in (new.keep.len()..).zip(&wanted) {
            let found = Known::new(&[&known], &usable, zone).express(&[term]);
            let (fate, effect) = match &found {
                None => (Fate::StartsEmpty, "is NULL in rows that were joined before now"),
                Some(found) if found.expr().is_some_and(|expr| expr.as_column().is_some()) => (Fate::Kept, ""),
                Some(_) => (Fate::Converted, "is worked out from what earlier rows were joined with"),
            };
            if new.remembers {
                self.pairing.report.add_column(user_name(self.new, self.pairing.new, column), fate, effect);
            }
            let gaps = Gaps { null: new.remembers, unstored: new.remembers, ..Gaps::default() };
            let value = found.unwrap_or_else(|| Term::blank(None, &term.ty, gaps));
            projections.push(value.expr().expect("it is made of stored columns and constants"));
            // An expression that gives a value for NULLs would give one for a padded row, which has none.
            let is_copy = stored.iter().any(|own| own.digest == value.digest);
            values.push(if new.outer && !is_copy { value.padded() } else { value });
        }
        if new.remembers && !projections.iter().map(Expr::as_column).eq((0..stored.len()).map(Some)) {
            let before = stored.iter().map(|term| term.ty.clone()).collect();
            let calc = Calc { filter: None, projections };
            self.pairing.node.heritage.edits[1].push(Edit { before, calc, lacking: Vec::new() });
        }
        [values, stored]
    }
}
