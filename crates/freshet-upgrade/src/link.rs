//! Compares what feeds a node in the two versions: pairs their branches, and says how each new column follows from the old.
//!
//! Branches that are left over are tried again through their roots, in case an operator was put in or taken out.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::rc::Rc;

use freshet_data::SqlType;
use freshet_expr::{Expr, cast};
use freshet_plan::{Calc, Edit, Node, Operator, Purpose};

use crate::branch::{Branch, Condition, Flow, MOST_BRANCHES, Route};
use crate::describe::name;
use crate::pair::{Matcher, Mismatch, Pairing};
use crate::term::{Gaps, Known, Term, converts};
use crate::twins::compare_pairs;

/// How many stateful operators in a row one edit may put in, or take out.
const MOST_PASSED: usize = 4;

#[derive(Default)]
pub struct Link {
    pub roots: Vec<Root>,
    /// The old columns. Those that are copies of one another have one digest.
    pub old: Vec<Term>,
    /// The new columns, over the old ones as far as they follow from them.
    pub new: Vec<Term>,
    /// Whether rows from before the edit may yet be retracted.
    pub retracts: bool,
    /// Conditions that only the new version has, and that only the old one had.
    pub added: Vec<Condition>,
    pub removed: Vec<Condition>,
    /// Over the old columns: what every row from now on meets, and of that what the old version did not ask for.
    pub facts: Vec<Term>,
    pub new_facts: Vec<Term>,
    /// Over the old columns: new conditions on changes, which leave earlier rows that fail them as they are for ever. That
    /// is harmless only if the old version, too, kept those rows from all that follows.
    pub freezing: Vec<Condition>,
    /// An `OVER` that only the old version has, and how its waiting rows become the reader's.
    pub drain: Option<(usize, Edit)>,
    /// Whether rows come by a way that the old version did not have.
    pub has_grown: bool,
    /// Whether the rows go to a place that has had none of the earlier ones.
    pub has_new_reader: bool,
    pub likeness: Likeness,
    /// What the reader's report should say.
    pub notes: Vec<String>,
    /// Why the reader cannot go on as it is.
    pub problem: Option<String>,
}

/// The root of a branch that both versions have.
pub struct Root {
    pub route: Route,
    pub pairing: Rc<Pairing>,
    /// Over its output: conditions that have moved to before it, and so have missed rows that it holds.
    pub filters: Vec<Expr>,
}

/// Greater is more alike.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    /// Whether both versions have the same rows.
    pub exact: bool,
    pub points: i64,
}

struct Candidate {
    /// Places among the leftover branches, and the branches from there that are compared.
    places: [usize; 2],
    branches: [Branch; 2],
    pairing: Rc<Pairing>,
    flows: [Flow; 2],
    likeness: Likeness,
}

/// Takes the most alike of `candidates` that leave each new and each old thing at most one partner. Also gives one that
/// was taken though a `rival` of it was as good.
pub fn choose<C, K: Copy + Eq + Hash>(
    mut candidates: Vec<C>,
    describe: impl Fn(&C) -> ([K; 2], Likeness),
    rival: impl Fn(&C, &C) -> bool,
) -> (Vec<C>, Option<usize>) {
    candidates.sort_by_cached_key(|candidate| std::cmp::Reverse(describe(candidate).1));
    let described: Vec<_> = candidates.iter().map(describe).collect();
    let mut wanting = HashMap::<_, Vec<_>>::new();
    for (index, (places, _)) in described.iter().enumerate() {
        places.iter().enumerate().for_each(|(side, &place)| wanting.entry((side, place)).or_default().push(index));
    }
    let (mut open, mut chosen, mut ambiguous) = (Vec::from_iter(candidates.into_iter().map(Some)), Vec::new(), None);
    for (index, &(places, likeness)) in described.iter().enumerate() {
        let Some(best) = open[index].take() else { continue };
        for &other in (0..2).flat_map(|side| &wanting[&(side, places[side])]) {
            let is_as_good = !likeness.exact && described[other].1 == likeness;
            if open[other].take().is_some_and(|other| is_as_good && rival(&best, &other)) {
                ambiguous = Some(chosen.len());
            }
        }
        chosen.push(best);
    }
    (chosen, ambiguous)
}

fn only_in<'a>(own: &'a Flow, other: &'a Flow) -> impl Iterator<Item = &'a Condition> {
    let others: HashSet<_> = other.conditions.iter().map(|other| other.term.digest).collect();
    own.conditions.iter().filter(move |own| !others.contains(&own.term.digest))
}

impl Matcher<'_> {
    /// `new` and `old` are the nodes that a reader has for one input. The old columns are numbered from `offset`.
    pub fn link(&self, new: usize, old: usize, offset: usize) -> Link {
        let mut link = Link::default();
        let mut left =
            Branch::all(self.new, new).zip(Branch::all(self.old, old)).map(<[_; 2]>::from).unwrap_or_else(|| {
                link.problem = Some(format!("its input has too many branches to compare, more than {MOST_BRANCHES}"));
                Default::default()
            });
        let (mut chosen, mut reasons) = (Vec::new(), Vec::new());
        let depths = (0..=MOST_PASSED).flat_map(|sum| (0..=sum).map(move |old| [sum - old, old]));
        for depths in depths {
            let candidates = self.candidates(&left, depths, &mut reasons);
            let describe =
                |own: &Candidate| ([0, 1].map(|side| (own.places[side], own.branches[side].key())), own.likeness);
            let (found, ambiguous) =
                choose(candidates, describe, |a, b| !Rc::ptr_eq(&a.pairing, &b.pairing) && !a.pairing.links.is_empty());
            if let Some(ambiguous) = ambiguous {
                let name = name(self.new, found[ambiguous].pairing.new);
                link.problem = Some(format!("it is not clear which of several alike operators {name} continues"));
            }
            for (side, left) in left.iter_mut().enumerate() {
                let mut places = 0..;
                left.retain(|_| places.next().is_some_and(|place| found.iter().all(|own| own.places[side] != place)));
            }
            chosen.extend(found);
        }
        link.likeness.exact = left.iter().all(Vec::is_empty) && chosen.iter().all(|own| own.likeness.exact);
        link.likeness.points = chosen.iter().map(|own| own.likeness.points).sum();
        self.compare_columns(&mut link, &chosen, [new, old], offset);
        chosen.iter().for_each(|own| self.compare_rows(&mut link, own, chosen.len() == 1 && left[1].is_empty()));
        chosen.iter().for_each(|own| self.drain(&mut link, own));
        let is_left = |keys: &[u64; 2]| (0..2).all(|side| left[side].iter().any(|own| own.key() == keys[side]));
        self.judge_leftovers(&mut link, &left, reasons.into_iter().find(|(keys, _)| is_left(keys)).map(|(_, why)| why));
        link
    }

    /// Adds to `reasons` why two of `left`, by their keys, do not pair.
    fn candidates(
        &self,
        left: &[Vec<Branch>; 2],
        depths: [usize; 2],
        reasons: &mut Vec<([u64; 2], String)>,
    ) -> Vec<Candidate> {
        let deepened = |side: usize| {
            let mut all: Vec<_> = left[side].iter().cloned().enumerate().collect();
            for _ in 0..if left[1 - side].is_empty() { 0 } else { depths[side] } {
                let version = [self.new, self.old][side];
                let through = |(place, own): &(usize, Branch)| {
                    own.through_root(version).into_iter().zip([*place].into_iter().cycle())
                };
                all = all.iter().flat_map(through).map(|(branch, place)| (place, branch)).collect();
            }
            all
        };
        let all = [deepened(0), deepened(1)];
        let compare = |new: usize, old: usize| {
            let ((new_place, new), (old_place, old)) = (&all[0][new], &all[1][old]);
            self.may_pass(new, old).then_some(())?;
            let pairing = match self.pair(new.root, old.root) {
                Ok(pairing) => pairing,
                Err(Mismatch(why)) => {
                    reasons.extend(why.map(|why| ([left[0][*new_place].key(), left[1][*old_place].key()], why)));
                    return None;
                }
            };
            let flows = [new.flow(self.new, &pairing.outputs), old.flow(self.old, &pairing.old_outputs)];
            let changes = only_in(&flows[0], &flows[1]).chain(only_in(&flows[1], &flows[0])).count();
            let points = |(place, own): (usize, &Term)| {
                let is_it = |other: &Term| other.digest == own.digest;
                match flows[1].columns.get(place).is_some_and(is_it) {
                    true => 5,
                    false => 4 * i64::from(flows[1].columns.iter().any(is_it)),
                }
            };
            let points = flows[0].columns.iter().enumerate().map(points).sum::<i64>() - 4 * changes as i64;
            let likeness = Likeness {
                exact: pairing.likeness.exact && changes == 0 && depths == [0, 0],
                points: pairing.likeness.points.saturating_add(points),
            };
            let (places, branches) = ([*new_place, *old_place], [new.clone(), old.clone()]);
            Some(Candidate { places, branches, pairing, flows, likeness })
        };
        let look = |side: usize, at: usize| [self.new, self.old][side].look_of(&all[side][at].1);
        compare_pairs([all[0].len(), all[1].len()], look, compare, |own| own.likeness.exact)
    }

    /// Whether the operators that only one of two branches comes through can be put in or taken out with no loss.
    /// Most would stand between earlier rows and their retractions, or hold rows back.
    fn may_pass(&self, new: &Branch, old: &Branch) -> bool {
        let materializes = |node: &Node| matches!(node.operator, Operator::Materialize { .. });
        let joins = |node: &Node| matches!(&node.operator, Operator::Join(join) if join.windows.is_none());
        let inserts = !self.new.nodes[new.root].updating && !self.old.nodes[old.root].updating;
        let has_new_join = new.passed(self.new).any(|node| node.operator.matching().is_some());
        let is_over = |node: &Node| matches!(&node.operator, Operator::Over(over) if over.time.is_some());
        let has_new_over = new.passed(self.new).any(|node| matches!(node.operator, Operator::Over(_)));
        let is_materialized = old.passed(self.old).any(materializes);
        new.passed(self.new).all(|node| if materializes(node) { !is_materialized } else { inserts })
            && old.passed(self.old).all(|node| {
                materializes(node)
                    || matches!(node.operator, Operator::MarkLate(_))
                    || joins(node) && inserts && !has_new_join
                    || is_over(node) && (!has_new_over || node.heritage.purpose == Purpose::Drain)
            })
    }

    fn compare_columns(&self, link: &mut Link, chosen: &[Candidate], [new, old]: [usize; 2], offset: usize) {
        let known: Vec<_> = chosen.iter().map(|own| &own.flows[1].columns[..]).collect();
        let mut firsts = HashMap::new();
        for (column, field) in self.old.nodes[old].schema.iter().enumerate() {
            let first = *firsts.entry(Vec::from_iter(known.iter().map(|terms| terms[column].digest))).or_insert(column);
            let first = Some(first).filter(|&first| first < column && !known.is_empty());
            let term = first.map_or_else(
                || Term::unique(&field.ty),
                |first| Term::opaque(link.old[first].digest, &field.ty, Gaps::default()),
            );
            let lax = known.iter().any(|terms| terms[column].gaps.lax);
            link.old.push(term.with_gaps(Gaps { lax, ..Gaps::default() }).stored_at(offset + column));
        }
        let usable: Vec<_> = link.old.iter().cloned().map(Some).collect();
        let columns = Known::new(&known, &usable, self.new.zone());
        // A retraction has to match its row to the last digit.
        let may_round = !chosen.is_empty() && chosen.iter().all(|own| !self.new.nodes[own.branches[0].root].updating);
        let column = |(column, ty): (usize, &SqlType)| {
            let wanted: Vec<_> = chosen.iter().map(|own| &own.flows[0].columns[column]).collect();
            let rounded = || {
                let pairs = |at: usize| wanted.iter().zip(&known).map(move |(new, old)| (*new, &old[at]));
                let is_it = |&at: &usize| {
                    pairs(at).all(|(new, old)| new.is_about(old))
                        && pairs(at).any(|(new, old)| new.digest != old.digest)
                };
                let old = &link.old[(0..link.old.len()).find(is_it).filter(|_| may_round)?];
                let gaps = Gaps::of(wanted.iter().copied());
                Some(old.clone().with_gaps(Gaps { retyped: gaps.retyped || !converts(&old.ty.kind, &ty.kind), ..gaps }))
            };
            let term = columns.express(&wanted).or_else(rounded);
            term.map_or_else(|| Term::unique(ty).with_gaps(Gaps::of(wanted)), |term| term.cast(ty))
        };
        link.new = self.new.nodes[new].schema.iter().map(|field| &field.ty).enumerate().map(column).collect();
    }

    /// With `is_whole`, this branch has brought all the reader's rows so far.
    fn compare_rows(&self, link: &mut Link, own: &Candidate, is_whole: bool) {
        let (Candidate { pairing, flows: [new, old], branches, .. }, zone) = (own, self.new.zone());
        let retracts = self.new.nodes[branches[0].root].updating;
        link.retracts |= retracts;
        link.has_grown |= branches[0].passed(self.new).any(|node| node.inputs.len() > 1);

        let outputs: Vec<_> = pairing.outputs.iter().enumerate().map(|(at, term)| Some(term.stored_at(at))).collect();
        let (emitted, mut filters) = (Known::new(&[&pairing.outputs], &outputs, zone), Vec::new());
        for condition in only_in(old, new) {
            if pairing.facts.iter().all(|fact| fact.digest != condition.term.digest) {
                link.removed.push(condition.clone());
            } else if let Some(filter) = emitted.express(&[&condition.term]) {
                filters.extend(filter.expr());
            } else if pairing.holds_rejects {
                let name = name(self.new, pairing.new);
                link.problem =
                    Some(format!("{} is now tested before {name}, which holds rows that fail it", condition.text));
            }
        }
        link.added.extend(only_in(new, old).cloned());
        let blind = new.conditions.iter().find(|own| own.filters && own.term.gaps.unstored).map(|own| own.text.clone());
        if let Some(blind) = blind.or_else(|| new.blind.map(|node| name(self.new, node))) {
            link.problem = Some(format!("{blind} reads a column that rows stored so far do not have"));
        }
        let usable: Vec<_> = link.old.iter().cloned().map(Some).collect();
        let columns = Known::new(&[&old.columns], &usable, zone);
        let over_old = |term: &Term| columns.express(&[term]);
        for condition in only_in(new, old).filter(|_| retracts).chain(&pairing.freezing) {
            if old.conditions.iter().all(|other| other.term.digest != condition.term.digest) {
                let term = over_old(&condition.term).filter(|_| is_whole && condition.filters);
                link.freezing.push(Condition {
                    term: term.unwrap_or_else(|| Term::unique(&condition.term.ty)),
                    ..condition.clone()
                });
            }
        }
        if is_whole {
            link.facts =
                new.conditions.iter().map(|own| &own.term).chain(&pairing.facts).filter_map(over_old).collect();
            let added = only_in(new, old).map(|own| &own.term).chain(&pairing.new_facts);
            link.new_facts = added.filter_map(over_old).collect();
        }
        link.roots.push(Root { route: branches[0].route(self.new), pairing: pairing.clone(), filters });
    }

    /// Sees to the rows that wait in an `OVER` which the branch no longer comes through.
    fn drain(&self, link: &mut Link, own: &Candidate) {
        let Candidate { pairing, flows: [new, _], branches: [_, old], .. } = own;
        for (over, before) in old.before_each(self.old, |node| self.old.has_waiting_rows(node)) {
            let waiting = before.flow(self.old, &pairing.old_outputs);
            let types: Vec<_> =
                self.old.input(&self.old.nodes[over], 0).schema.iter().map(|field| field.ty.clone()).collect();
            let stored = |(at, ty): (usize, &SqlType)| Some(Term::unique(ty).stored_at(at));
            let usable: Vec<_> = types.iter().enumerate().map(stored).collect();
            let columns = Known::new(&[&waiting.columns], &usable, self.new.zone());
            let expr = |term: &Term| columns.express(&[term])?.expr();
            let column = |(term, wanted): (&Term, &Term)| cast(expr(term)?, &wanted.ty.kind).ok();
            let projections = new.columns.iter().zip(&link.new).map(column).collect::<Option<_>>();
            match (projections, only_in(new, &waiting).next(), &link.drain) {
                (Some(projections), None, None) => {
                    let calc = Calc { filter: None, projections };
                    link.drain = Some((over, Edit { before: types, calc, lacking: Vec::new() }));
                }
                _ => {
                    link.problem =
                        Some(format!("{} is no longer in the query, but has rows to emit", name(self.old, over)))
                }
            }
        }
    }

    fn judge_leftovers(&self, link: &mut Link, [new, old]: &[Vec<Branch>; 2], reason: Option<String>) {
        link.has_grown |= !new.is_empty();
        let replaced = old.iter().find(|own| !self.old.nodes[own.root].inputs.is_empty());
        let problem = reason.or_else(|| Some(format!("{} is no longer in the query", name(self.old, replaced?.root))));
        if !new.is_empty() && !old.is_empty() && problem.is_some() {
            link.problem = problem;
        }
        let shares_rows = |own: &Branch| link.roots.iter().any(|root| root.route == own.route(self.new));
        if link.retracts && new.iter().any(shares_rows) {
            link.problem = Some("a new grouping set would get retractions of rows that it never counted".into());
        }
        if link.problem.is_some() {
            return;
        }
        for (branches, version, note) in [(new, self.new, "also gets rows"), (old, self.old, "gets no more rows")] {
            link.notes.extend(
                branches
                    .iter()
                    .map(|own| format!("from now on it {note} from a branch that reads {}", name(version, own.root))),
            );
        }
        link.notes.dedup();
    }
}
