//! Sources and sinks.

use std::collections::{HashMap, HashSet};

use freshet_data::TypeKind;
use freshet_expr::Expr;
use freshet_plan::{Operator, Sink, Source, Table, TableColumn};

use super::{Draft, Matcher, Mismatch, Pairing, changed_under_retractions, permutation};
use crate::report::Fate;
use crate::table::{elsewhere, is_positional, is_renamed, moved};
use crate::term::{Gaps, Term};

/// The physical column of `old` that one of `new` was. Where a format knows columns only by their place, one that has
/// a new name is the column that had its place.
fn earlier_column(column: usize, new: &Table, old: &Table) -> Option<usize> {
    let place = |table: &Table, name: &str| table.columns.iter().position(|field| field.name == name);
    let is_renamed = old.columns.get(column).is_some_and(|field| place(new, &field.name).is_none());
    place(old, &new.columns[column].name).or((is_renamed && is_positional(new)).then_some(column))
}

impl Draft<'_> {
    pub(super) fn source(&mut self, new: &Source, old: &Source) -> Result<(), Mismatch> {
        if new.table.name != old.table.name && !is_renamed(&new.table, &old.table) {
            return Err(Mismatch(None));
        }
        if let Some(option) = moved(&new.table, &old.table).filter(|option| !option.starts_with("topic")) {
            return Err(self.mismatch(format!("has another \"{option}\", for which its positions mean nothing")));
        }
        let stopped_early = self.old.has_ended(self.pairing.old)
            && (new.limit != old.limit && old.limit.is_some() || old.bounded && !new.bounded);
        self.require(!stopped_early, || "has ended, and no longer knows where it was".into())?;
        self.pairing.likeness.points +=
            64 * i64::from(new.table.name == old.table.name) + i64::from(new.table.options == old.table.options);

        let mut before: Vec<_> =
            self.old_node.schema[..old.columns.len()].iter().map(|field| Term::unique(&field.ty)).collect();
        let column = |(column, field): (&TableColumn, &freshet_data::Field)| {
            let earlier = match column {
                TableColumn::Physical(column) => {
                    earlier_column(*column, &new.table, &old.table).map(TableColumn::Physical)
                }
                metadata => Some(metadata.clone()),
            };
            match old.columns.iter().position(|other| Some(other) == earlier.as_ref()).map(|place| &before[place]) {
                // The same text gives another number as a DOUBLE, so a retraction would not match its row.
                Some(term)
                    if self.old_node.updating
                        && (&term.ty.kind, &field.ty.kind) == (&TypeKind::Float, &TypeKind::Double) =>
                {
                    Term::unique(&field.ty).with_gaps(Gaps { retyped: true, ..Gaps::default() })
                }
                Some(term) => term.read_as(&field.ty, !is_positional(&new.table), self.old.zone()),
                None => Term::unique(&field.ty),
            }
        };
        let mut now: Vec<_> = new.columns.iter().zip(&self.pairing.node.schema).map(column).collect();
        for (columns, own, other) in [(&mut now, new, old), (&mut before, old, new)] {
            for (term, column) in columns.iter_mut().zip(&own.columns) {
                let TableColumn::Physical(column) = *column else { continue };
                let is_strict = |at: usize| !other.table.columns[at].ty.nullable;
                term.gaps.lax = own.table.columns[column].ty.nullable
                    && earlier_column(column, &own.table, &other.table).is_some_and(is_strict);
            }
        }
        let mut watermarks = Vec::new();
        for (source, columns, zone) in [(new, &mut now, self.new.zone()), (old, &mut before, self.old.zone())] {
            columns.extend(Vec::from_iter(source.computed.iter().map(|expr| Term::of(expr, columns, zone))));
            watermarks.push(source.watermark.as_ref().map(|watermark| Term::of(&watermark.expr, columns, zone).digest));
        }
        let notes = &mut self.pairing.report.notes;
        notes.extend(
            (watermarks[0] != watermarks[1])
                .then(|| "its new watermark applies from now on, and never goes back".into()),
        );
        notes.extend(
            moved(&new.table, &old.table)
                .map(|_| "it goes on where it was in the topics that it had, and starts on the new ones".into()),
        );
        (self.pairing.outputs, self.pairing.old_outputs) = (now, before);
        Ok(())
    }

    pub(super) fn values(&mut self, new: &[Vec<Expr>], old: &[Vec<Expr>]) -> Result<(), Mismatch> {
        let columns = |rows: &[Vec<Expr>], node: &freshet_plan::Node| {
            let column = |(column, field): (usize, &freshet_data::Field)| {
                let values = Vec::from_iter(rows.iter().map(|row| Term::of(&row[column], &[], "").digest));
                Term::opaque(crate::term::digest(values), &field.ty, Gaps::default())
            };
            Vec::from_iter(node.schema.iter().enumerate().map(column))
        };
        let (now, before) = (columns(new, &self.pairing.node), columns(old, self.old_node));
        let is_within =
            |some: &[Term], all: &[Term]| some.iter().all(|own| all.iter().any(|other| other.digest == own.digest));
        if new.len() != old.len() || !is_within(&now, &before) && !is_within(&before, &now) {
            return Err(Mismatch(None));
        }
        (self.pairing.outputs, self.pairing.old_outputs) = (now, before);
        Ok(())
    }
}

impl Matcher<'_> {
    /// Two inserts into one table, or two results. What stands in the way of going on is the `problem` of the link.
    pub fn pair_sinks(&self, new: usize, old: usize) -> Option<Pairing> {
        let (keys, option) = match (&self.new.nodes[new].operator, &self.old.nodes[old].operator) {
            (Operator::Sink(Sink::Client), Operator::Sink(Sink::Client)) => ([None; 2], None),
            (Operator::Sink(Sink::Table(new)), Operator::Sink(Sink::Table(old)))
                if new.name == old.name || is_renamed(new, old) =>
            {
                ([new.primary_key.as_deref(), old.primary_key.as_deref()], elsewhere(new, old))
            }
            _ => return None,
        };
        let mut draft = self.draft(new, old, self.new.nodes[new].clone());
        let problem = draft.check_sink(keys).err().and_then(|Mismatch(why)| why);
        let link = &mut draft.pairing.links[0];
        link.problem = link.problem.take().or(problem);
        if let Some(option) = option {
            link.has_new_reader = true;
            let rows = if link.retracts { "rows that are added or changed" } else { "rows" };
            draft.pairing.report.fate = Fate::StartsEmpty;
            draft.pairing.report.notes.push(format!("it has another \"{option}\", which gets only {rows} from now on"));
        }
        Some(draft.pairing)
    }
}

impl Draft<'_> {
    fn check_sink(&mut self, keys: [Option<&[usize]>; 2]) -> Result<(), Mismatch> {
        let (link, fields) = (self.link(0), &self.pairing.node.schema);
        let is_table = self.pairing.node.operator != Operator::Sink(Sink::Client);
        if let Some((_, field)) =
            link.new.iter().zip(fields).find(|(term, field)| is_table && term.gaps.null && !field.ty.nullable)
        {
            return Err(
                self.mismatch(format!("has \"{}\" NOT NULL, but earlier rows have no value for it", field.name))
            );
        }
        let changed = if link.roots.is_empty() { Vec::new() } else { self.replaced(is_table) };
        if link.retracts {
            // By key, a row that a filter used to hold back appears when it next changes.
            let harmful = link.removed.iter().filter(|condition| keys[0].is_none() || !condition.filters);
            if let Some(condition) = link.freezing.iter().chain(harmful).next() {
                return Err(self.mismatch(changed_under_retractions(&condition.text)));
            }
            if let Some(key) = keys[0] {
                let is_same =
                    |old: &[usize], new: usize, at: usize| link.new[key[new]].digest == link.old[old[at]].digest;
                let is_kept = match keys[1] {
                    Some(old) => permutation([key.len(), old.len()], |new, at| is_same(old, new, at)).is_some(),
                    None => key.iter().all(|&column| link.old.iter().any(|old| old.digest == link.new[column].digest)),
                };
                self.require(is_kept && !key.iter().any(|column| changed.contains(column)), || {
                    "would have another primary key, so the rows that it has would never be replaced".into()
                })?;
            } else if let Some(&column) = changed.first() {
                return Err(self.mismatch(changed_under_retractions(&format!("\"{}\"", fields[column].name))));
            }
        }
        let note = |column: usize| {
            format!("\"{}\" is worked out the new way only for rows that are written from now on", fields[column].name)
        };
        self.pairing.report.notes.extend(changed.into_iter().map(note));
        Ok(())
    }

    /// The columns of a sink that have other values than the one that had their name.
    fn replaced(&self, is_table: bool) -> Vec<usize> {
        let (link, fields, old_fields) = (self.link(0), &self.pairing.node.schema, &self.old_node.schema);
        let old_places: HashMap<_, _> = old_fields.iter().enumerate().rev().map(|(at, old)| (&old.name, at)).collect();
        let names: HashSet<_> = fields.iter().map(|field| &field.name).collect();
        let has_renames = old_places.keys().any(|name| !names.contains(name));
        let is_replaced = |&column: &usize| {
            let (term, name) = (&link.new[column], &fields[column].name);
            let Some(&namesake) = old_places.get(name) else { return false };
            let was_at = |place: usize| link.old.get(place).is_some_and(|old| old.digest == term.digest);
            if was_at(namesake) {
                return false;
            }
            if is_table {
                // A renamed column may have taken the name that another gave up.
                return !(has_renames && was_at(column));
            }
            // A result's names are only aliases, so its columns may move. One that is gone must take its name with it.
            let is_gone = link.new.iter().all(|other| other.digest != link.old[namesake].digest);
            is_gone && !(0..link.old.len()).any(was_at)
        };
        (0..fields.len()).filter(is_replaced).collect()
    }
}
