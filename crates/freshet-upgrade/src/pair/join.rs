//! Joins of every kind.

use freshet_expr::Expr;
use freshet_plan::names::join_name;
use freshet_plan::{JoinKind, Matching, Node, Operator, Time};

use super::rows::{Retractions, Storing};
use super::{Draft, Mismatch, permutation};
use crate::branch::Condition;
use crate::term::Term;
use crate::version::Version;

/// The same join with its inputs the other way round, if there is one.
pub fn swapped(version: &Version<'_>, node: &Node) -> Option<Node> {
    node.operator.matching().filter(|matching| !matches!(matching.kind, JoinKind::Semi | JoinKind::Anti))?;
    let (widths, mut node) = ([0, 1].map(|side| version.input(node, side).schema.len()), node.clone());
    match &mut node.operator {
        Operator::Join(join) => join.windows.iter_mut().for_each(|windows| windows.reverse()),
        Operator::IntervalJoin(join) => {
            (join.lower, join.upper) = (join.upper.checked_neg()?, join.lower.checked_neg()?);
            join.times.reverse();
        }
        _ => return None,
    }
    node.operator.matching_mut()?.swap(widths);
    node.inputs.reverse();
    Some(node)
}

/// The columns of one input that a join has of its stored rows, which are under their keys and time.
fn stored(matching: &Matching, time: Option<Time>, side: usize, left_width: usize) -> Vec<usize> {
    let read = matching.condition.iter().flat_map(|condition| condition.columns()).chain(matching.output.clone());
    let own = read.filter(|&column| usize::from(column >= left_width) == side).map(|column| column - side * left_width);
    let time = if let Some(Time::Event(time)) = time { Some(time) } else { None };
    own.chain(matching.key_columns(side)).chain(time).collect()
}

fn times(operator: &Operator) -> [Option<Time>; 2] {
    match operator {
        Operator::IntervalJoin(join) => join.times.map(Some),
        Operator::TemporalJoin(join) => join.times.map(|time| Some(Time::Event(time))),
        _ => [None; 2],
    }
}

impl Draft<'_> {
    pub(super) fn join(&mut self, mut new: Operator, old: &Operator) -> Result<(), Mismatch> {
        let is_timed_alike = match (&new, old) {
            (Operator::Join(new), Operator::Join(old)) => (0..2).all(|side| {
                self.link(side).is_same_bounds(new.windows.map(|all| all[side]), old.windows.map(|all| all[side]))
            }),
            (Operator::IntervalJoin(new), Operator::IntervalJoin(old)) => {
                (new.lower, new.upper) == (old.lower, old.upper)
            }
            _ => true,
        };
        let all_times = [times(&new), times(old)];
        let has_same_times = (0..2).all(|side| self.link(side).is_same_time(all_times[0][side], all_times[1][side]));
        self.require(is_timed_alike && has_same_times, || "would match rows by other times".into())?;
        let is_regular = matches!(&new, Operator::Join(join) if join.windows.is_none());
        let (is_interval, is_temporal) =
            (matches!(new, Operator::IntervalJoin(_)), matches!(new, Operator::TemporalJoin(_)));
        let (Some(own), Some(old)) = (new.matching_mut(), old.matching()) else { return Err(Mismatch(None)) };
        self.match_join_keys(own, old)?;

        let (widths, mut columns) = ([self.link(0).new.len(), self.link(0).old.len()], Vec::new());
        let only_inserts = !self.pairing.node.updating && !self.old_node.updating;
        for side in [0, 1] {
            let stored =
                [(&*own, 0), (old, 1)].map(|(matching, at)| stored(matching, all_times[at][side], side, widths[at]));
            let is_whole = !is_regular && !is_interval && !(is_temporal && (side == 1 || self.updating(0)[1]));
            let is_held = !is_regular || self.holds(side, old)?;
            // Of inserts, these keep too little to take one back.
            let has_summary =
                is_temporal && side == 0 || side == 1 && matches!(own.kind, JoinKind::Semi | JoinKind::Anti);
            self.require(!(has_summary && self.link(side).retracts && !self.updating(side)[1]), || {
                "keeps other state for updates than for inserts".into()
            })?;
            let storing = Storing {
                columns: (!is_whole).then(|| [&stored[0][..], &stored[1]]),
                retractions: match is_temporal {
                    _ if !is_held => Retractions::ByKey,
                    true if side == 1 => Retractions::ByKey,
                    true => Retractions::Exact,
                    false => Retractions::Forgiving,
                },
                drops_rejects: (is_regular || is_interval) && own.kind == JoinKind::Inner && only_inserts,
            };
            let carried = match is_held {
                true => self.carry(side, &storing)?,
                false => self.carry_nothing(side),
            };
            let is_padded = own.kind.keeps_unmatched(1 - side);
            columns.extend(carried.into_iter().map(|term| if is_padded { term.padded() } else { term }));
        }
        let old_columns: Vec<_> = self.pairing.links.iter().flat_map(|link| link.old.clone()).collect();
        self.pairing.outputs = own.output.iter().map(|&column| columns[column].clone()).collect();
        self.pairing.old_outputs = old.output.iter().map(|&column| old_columns[column].clone()).collect();
        // A condition on a side that may be padded says nothing about the rows that are emitted.
        let sides = || (0..2).filter(|&side| !own.kind.keeps_unmatched(1 - side)).map(|side| &self.pairing.links[side]);
        let facts = [
            sides().flat_map(|link| link.facts.clone()).collect(),
            sides().flat_map(|link| link.new_facts.clone()).collect(),
        ];
        [self.pairing.facts, self.pairing.new_facts] = facts;
        let may_change = only_inserts && !(is_regular && own.kind != JoinKind::Inner);
        self.compare_conditions([own, old], [&columns, &old_columns], may_change)?;
        self.pairing.node.operator = new;
        Ok(())
    }

    fn match_join_keys(&mut self, new: &mut Matching, old: &Matching) -> Result<(), Mismatch> {
        let order = permutation([new.keys.len(), old.keys.len()], |own, other| {
            let (own, other) = (new.keys[own], old.keys[other]);
            own.nulls_match == other.nulls_match
                && self.link(0).is_same(own.left, other.left)
                && self.link(1).is_same(own.right, other.right)
        });
        let order =
            order.ok_or_else(|| self.mismatch("would have other keys, or keys that are stored differently".into()))?;
        self.require(new.kind == old.kind, || format!("would be of another kind: {}", join_name(new.kind)))?;
        new.keys = order.iter().map(|&place| new.keys[place]).collect();
        self.pairing.key_order = order;
        Ok(())
    }

    /// Whether a regular join still has the rows of `side`. Once the other input has ended, it may have let go of them.
    fn holds(&self, side: usize, old: &Matching) -> Result<bool, Mismatch> {
        let [has_ttl, had_ttl] =
            [&self.pairing.node, self.old_node].map(|node| node.inputs.iter().any(|input| input.ttl.is_some()));
        let [input, old_input] = [self.new.input(&self.pairing.node, side), self.old.input(self.old_node, side)];
        let was_lacking = self.old_node.heritage.lacking(side).iter().any(|columns| !columns.is_empty());
        let other_ended = self.old.has_ended(self.old_node.inputs[1 - side].node);
        if !other_ended || old_input.updating && (had_ttl || was_lacking || !old_input.has_no_strays) {
            return Ok(true);
        }
        self.require(!self.link(1 - side).has_grown, || {
            "has let go of one input's rows since the other ended, so new rows of that one would miss them".into()
        })?;
        let needs_rows = self.link(side).retracts && (has_ttl || !input.has_no_strays);
        self.require(!needs_rows, || {
            "has let go of one input's rows since the other ended, and would now need them".into()
        })?;
        // It may have kept them only to tell when a key has none, and must then find them again.
        let stands_alone = old.kind.keeps_unmatched(1 - side) || side == 1 && old.kind == JoinKind::Semi;
        Ok(stands_alone && old.condition.is_none() && !had_ttl)
    }

    /// For an input of which nothing is stored, so that each row goes through as it comes.
    fn carry_nothing(&mut self, side: usize) -> Vec<Term> {
        self.pairing.holds_rejects = side > 0 && self.pairing.holds_rejects || self.link(side).has_rejects();
        self.link(side).new.clone()
    }

    fn compare_conditions(
        &mut self,
        matchings: [&Matching; 2],
        columns: [&[Term]; 2],
        may_change: bool,
    ) -> Result<(), Mismatch> {
        let names = [self.names(0), self.names(1)];
        let [new, old] = [0, 1].map(|at| {
            let (names, zone) = ([&names[0][at][..], &names[1][at]].concat(), [self.new, self.old][at].zone());
            let condition = |expr: Expr| Condition {
                term: Term::of(&expr, columns[at], zone),
                text: expr.to_sql(&names),
                filters: true,
            };
            Vec::from_iter(matchings[at].condition.iter().flat_map(|all| all.clone().conjuncts()).map(condition))
        });
        let only_in = |some: &[Condition], all: &[Condition]| {
            Vec::from_iter(
                some.iter().filter(|own| all.iter().all(|other| other.term.digest != own.term.digest)).cloned(),
            )
        };
        let (added, removed) = (only_in(&new, &old), only_in(&old, &new));
        let is_inner = matchings[0].kind == JoinKind::Inner;
        self.pairing.facts.extend(new.iter().filter(|_| is_inner).map(|condition| condition.term.clone()));
        if added.is_empty() && removed.is_empty() {
            return Ok(());
        }
        self.require(may_change || is_inner && removed.is_empty(), || {
            "would have another condition, and could not retract what it emitted under this one".into()
        })?;
        self.require(added.iter().all(|condition| !condition.term.gaps.unstored), || {
            "would have a condition on a column that the rows stored so far do not have".into()
        })?;
        self.pairing.freezing.extend(added.into_iter().filter(|_| !may_change));
        self.pairing.likeness.exact = false;
        self.pairing.report.notes.push("its new condition applies only to rows that meet from now on".into());
        Ok(())
    }
}
