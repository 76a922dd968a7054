//! Whether a stateful node of the new version can go on with the state of one of the old, and how.
//!
//! It can if their inputs come from nodes that pair in turn, if it has the same keys, order and windows, and if no
//! retraction to come can be of a row that it never saw.

mod calls;
mod ends;
mod join;
mod lookup;
mod ordered;
mod rows;
mod windows;

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::mem::discriminant;
use std::rc::Rc;

use freshet_plan::{CallId, Heritage, JoinKind, Node, Operator, Purpose, SortKey, Time};

pub use self::ordered::screen;
use crate::branch::Condition;
use crate::describe::{column_names_in, duration, name};
use crate::link::{Likeness, Link};
use crate::report::{Fate, OperatorReport};
use crate::term::{Known, Term, same_bytes};
use crate::version::Version;

pub struct Matcher<'a> {
    pub new: &'a Version<'a>,
    pub old: &'a Version<'a>,
    known: RefCell<HashMap<(usize, usize), Paired>>,
}

type Paired = Result<Rc<Pairing>, Mismatch>;

/// With the reason, unless the two nodes have nothing to do with each other.
#[derive(Clone)]
pub struct Mismatch(pub Option<String>);

pub struct Pairing {
    pub new: usize,
    pub old: usize,
    /// The new node in the shape of the old one's state, with its heritage.
    pub node: Node,
    /// For each of the keys of `node`, its place among the planned ones.
    pub key_order: Vec<usize>,
    /// By call of an aggregate: the old node that marks its values, and the mark's id there.
    pub marks: Vec<Option<(usize, CallId)>>,
    pub links: Vec<Link>,
    /// The columns of the rows that the old node has emitted, as the new one has them and as they were.
    pub outputs: Vec<Term>,
    pub old_outputs: Vec<Term>,
    /// What every row that reaches it from now on meets, and of that what the old version did not ask for.
    pub facts: Vec<Term>,
    pub new_facts: Vec<Term>,
    /// As [`Link::freezing`], for the rows that it has emitted.
    pub freezing: Vec<Condition>,
    /// Whether it may still emit rows that the new version's filters would have kept from it.
    pub holds_rejects: bool,
    pub likeness: Likeness,
    pub report: OperatorReport,
}

/// A pairing that is being worked out.
struct Draft<'a> {
    new: &'a Version<'a>,
    old: &'a Version<'a>,
    old_node: &'a Node,
    pairing: Pairing,
}

impl<'a> Matcher<'a> {
    pub fn new(new: &'a Version<'a>, old: &'a Version<'a>) -> Self {
        Self { new, old, known: RefCell::default() }
    }

    pub fn pair(&self, new: usize, old: usize) -> Paired {
        if let Some(known) = self.known.borrow().get(&(new, old)) {
            return known.clone();
        }
        let node = &self.new.nodes[new];
        let paired = if self.old.nodes[old].heritage.purpose == Purpose::Screen {
            self.pair_as(new, old, screen(node, new, Vec::new()))
        } else if self.old.nodes[old].heritage.purpose == Purpose::Drain {
            Err(Mismatch(None))
        } else if discriminant(&node.operator) == discriminant(&self.old.nodes[old].operator) {
            let straight = self.pair_as(new, old, node.clone());
            let is_exact = straight.as_ref().is_ok_and(|pairing| pairing.likeness.exact);
            match (
                straight,
                join::swapped(self.new, node).filter(|_| !is_exact).map(|node| self.pair_as(new, old, node)),
            ) {
                (Ok(straight), Some(Ok(swapped))) if swapped.likeness > straight.likeness => Ok(swapped),
                (Err(_), Some(Ok(swapped))) => Ok(swapped),
                (straight, _) => straight,
            }
        } else {
            Err(Mismatch(None))
        };
        let paired = paired.map(Rc::new);
        self.known.borrow_mut().insert((new, old), paired.clone());
        paired
    }

    fn pair_as(&self, new: usize, old: usize, node: Node) -> Result<Pairing, Mismatch> {
        let mut draft = self.draft(new, old, node);
        let links = &draft.pairing.links;
        if let Some(problem) = links.iter().find_map(|link| link.problem.clone()) {
            return Err(Mismatch(Some(problem)));
        }
        if links.iter().any(|link| link.roots.is_empty()) {
            return Err(Mismatch(None));
        }
        draft.check_inputs()?;
        match (draft.pairing.node.operator.clone(), &draft.old_node.operator) {
            (Operator::Source(new), Operator::Source(old)) => draft.source(&new, old),
            (Operator::Values(new), Operator::Values(old)) => draft.values(&new, old),
            (Operator::Aggregate(new), Operator::Aggregate(old)) => draft.aggregate(new, old),
            (Operator::FiringAggregate(new), Operator::FiringAggregate(old)) => draft.firing(new, old),
            (Operator::MarkLate(new), Operator::MarkLate(old)) => draft.mark_late(new, old),
            (Operator::Anchor(new), Operator::Anchor(old)) => draft.anchor(new, old),
            (Operator::Lead(new), Operator::Lead(old)) => draft.lead(new, old),
            (Operator::Over(new), Operator::Over(old)) => draft.over(new, old),
            (new @ (Operator::Join(_) | Operator::IntervalJoin(_) | Operator::TemporalJoin(_)), old) => {
                draft.join(new, old)
            }
            (Operator::LookupJoin(new), Operator::LookupJoin(old)) => draft.lookup_join(new, old),
            (new, old) => draft.ordered(new, old),
        }?;
        Ok(draft.pairing)
    }

    fn draft(&self, new: usize, old: usize, mut node: Node) -> Draft<'a> {
        let (old_node, mut links, mut offset) = (&self.old.nodes[old], Vec::new(), 0);
        for (input, old_input) in node.inputs.iter().zip(&old_node.inputs) {
            offset += links.push_mut(self.link(input.node, old_input.node, offset)).old.len();
        }
        let past = &old_node.heritage;
        node.heritage = Heritage { edits: past.edits.clone(), purpose: past.purpose, ..Heritage::default() };
        let likeness = Likeness {
            exact: links.iter().all(|link| link.likeness.exact),
            points: links.iter().fold(8, |points, link| link.likeness.points.saturating_add(points)),
        };
        let mut report = OperatorReport::new(name(self.new, new), Fate::Kept, self.old.bytes(old));
        for ((link, input), old_input) in links.iter().zip(&node.inputs).zip(&old_node.inputs) {
            report.notes.extend(link.notes.iter().cloned());
            report.notes.extend(link.added.iter().map(|own| format!("{} applies only to rows from now on", own.text)));
            report.notes.extend(
                link.removed
                    .iter()
                    .map(|own| format!("{} no longer applies, but earlier rows stay as it left them", own.text)),
            );
            report.notes.extend((input.ttl != old_input.ttl).then(|| match input.ttl {
                Some(ttl) => format!("its state now expires after {}", duration(ttl.as_millis() as i64)),
                None => "its state no longer expires".into(),
            }));
        }
        report.notes.dedup();
        let pairing = Pairing {
            facts: links.iter().flat_map(|link| link.facts.clone()).collect(),
            new_facts: links.iter().flat_map(|link| link.new_facts.clone()).collect(),
            holds_rejects: links.iter().any(|link| !link.added.is_empty() || link.has_rejects()),
            freezing: links.iter().flat_map(|link| link.freezing.clone()).collect(),
            key_order: Vec::new(),
            marks: Vec::new(),
            outputs: Vec::new(),
            old_outputs: Vec::new(),
            new,
            old,
            node,
            links,
            likeness,
            report,
        };
        Draft { new: self.new, old: self.old, old_node, pairing }
    }
}

impl Link {
    fn has_rejects(&self) -> bool {
        self.roots.iter().any(|root| root.pairing.holds_rejects)
    }

    /// Whether a new column has the values of an old one, in the same bytes.
    fn is_same(&self, new: usize, old: usize) -> bool {
        self.new[new].digest == self.old[old].digest && same_bytes(&self.new[new].ty, &self.old[old].ty)
    }

    fn is_same_time(&self, new: Option<Time>, old: Option<Time>) -> bool {
        match (new, old) {
            (Some(Time::Event(new)), Some(Time::Event(old))) => self.is_same(new, old),
            _ => new == old,
        }
    }

    fn is_same_order(&self, new: &[SortKey], old: &[SortKey]) -> bool {
        let is_same = |(new, old): (&SortKey, &SortKey)| new.order == old.order && self.is_same(new.column, old.column);
        new.len() == old.len() && new.iter().zip(old).all(is_same)
    }
}

/// For each of `count` old things, a new one that `is_same`, if that uses each of as many new ones.
fn permutation(counts: [usize; 2], is_same: impl Fn(usize, usize) -> bool) -> Option<Vec<usize>> {
    (counts[0] == counts[1]).then(|| partners(counts, |old, new| is_same(new, old)).into_iter().collect())?
}

/// For each of `counts[0]` things, the first of `counts[1]` others that `is_same`. None is taken twice.
fn partners(counts: [usize; 2], is_same: impl Fn(usize, usize) -> bool) -> Vec<Option<usize>> {
    let mut free: VecDeque<_> = (0..counts[1]).collect();
    (0..counts[0]).map(|own| free.remove(free.iter().position(|&other| is_same(own, other))?)).collect()
}

impl Draft<'_> {
    fn link(&self, side: usize) -> &Link {
        &self.pairing.links[side]
    }

    fn names(&self, side: usize) -> [Vec<String>; 2] {
        let nodes = [&self.pairing.node, self.old_node].map(|node| node.inputs[side].node);
        [column_names_in(self.new, nodes[0]), column_names_in(self.old, nodes[1])]
    }

    /// Whether an input updates, in the new version and in the old.
    fn updating(&self, side: usize) -> [bool; 2] {
        [self.new.input(&self.pairing.node, side).updating, self.old.input(self.old_node, side).updating]
    }

    /// `why` is said of the old operator.
    fn require(&self, holds: bool, why: impl FnOnce() -> String) -> Result<(), Mismatch> {
        if holds { Ok(()) } else { Err(self.mismatch(why())) }
    }

    fn mismatch(&self, why: String) -> Mismatch {
        Mismatch(Some(format!("{} {why}", name(self.old, self.pairing.old))))
    }

    fn check_inputs(&self) -> Result<(), Mismatch> {
        for (side, link) in self.pairing.links.iter().enumerate() {
            self.require(!(link.has_grown && self.old.has_ended(self.pairing.old)), || {
                "has finished and let go of its state, so it cannot take more rows".into()
            })?;
            let mut freezing = link.freezing.iter().filter(|condition| !self.keeps_apart(side, &condition.term));
            if let Some(changed) = link.removed.first().filter(|_| link.retracts).or(freezing.next()) {
                return Err(self.mismatch(changed_under_retractions(&changed.text)));
            }
            if let Some(column) = link.new.iter().position(|term| term.gaps.retyped) {
                let column = &self.names(side)[0][column];
                return Err(
                    self.mismatch(format!("has \"{column}\" in a type that cannot be converted to the new one"))
                );
            }
        }
        Ok(())
    }

    /// Whether the rows of an input that fail `condition` give only rows that fail it, and have no bearing on the others.
    fn keeps_apart(&self, side: usize, condition: &Term) -> bool {
        let keys = match &self.old_node.operator {
            Operator::Aggregate(aggregate) if aggregate.window.is_none() => &aggregate.keys,
            Operator::TopN(top) if top.window.is_none() && self.old_node.heritage.purpose == Purpose::Query => {
                &top.partition
            }
            Operator::Over(over) => &over.partition,
            Operator::Join(join) => {
                let is_emitted = side == 0 || !matches!(join.matching.kind, JoinKind::Semi | JoinKind::Anti);
                return is_emitted && !join.matching.kind.keeps_unmatched(1 - side) && condition.expr().is_some();
            }
            _ => return false,
        };
        let old = &self.link(side).old;
        let usable: Vec<_> = (0..old.len()).map(|column| keys.contains(&column).then(|| old[column].clone())).collect();
        Known::new(&[old], &usable, self.new.zone()).express(&[condition]).is_some()
    }

    /// Puts the keys of input 0 in the order in which they are stored.
    fn match_keys(&mut self, keys: &mut Vec<usize>, old: &[usize]) -> Result<(), Mismatch> {
        let link = self.link(0);
        let Some(order) = permutation([keys.len(), old.len()], |new, at| link.is_same(keys[new], old[at])) else {
            let [names, old_names] = self.names(0);
            let is_retyped =
                permutation([keys.len(), old.len()], |new, at| link.new[keys[new]].digest == link.old[old[at]].digest);
            let is_named_alike = keys.iter().map(|&key| &names[key]).eq(old.iter().map(|&key| &old_names[key]));
            let keys = keys.iter().map(|&key| &names[key][..]).collect::<Vec<_>>().join(", ");
            return Err(self.mismatch(match is_retyped {
                Some(_) => "has keys whose new types are stored differently".into(),
                None if is_named_alike => "would have other keys, since they are worked out another way".into(),
                None => format!("would have other keys: ({keys})"),
            }));
        };
        *keys = order.iter().map(|&place| keys[place]).collect();
        self.pairing.key_order = order;
        Ok(())
    }

    /// Adds an output column that is the same in both versions.
    fn add_output(&mut self) {
        let term = Term::unique(&self.old_node.schema[self.pairing.old_outputs.len()].ty);
        self.pairing.outputs.push(term.cast(&self.pairing.node.schema[self.pairing.outputs.len()].ty));
        self.pairing.old_outputs.push(term);
    }
}

fn changed_under_retractions(condition: &str) -> String {
    format!(
        "takes updates, and the change to {condition} would keep retractions from matching the rows that it has had"
    )
}
