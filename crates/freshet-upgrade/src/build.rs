//! Makes the graph to run, from the sinks upwards.
//!
//! A node of the new version appears once for each old node whose state it goes on with. So a subplan that used to be two
//! stays two, and where one has become two its state is copied.
//!
//! What has no partner starts empty. It shares the nodes before it with the rest of the job, and so sees rows from now on:
//! but one that has ended is run again, and one that updates is [screened](screen).

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use freshet_data::Result;
use freshet_expr::Expr;
use freshet_plan::proto::Checkpoint;
use freshet_plan::{Calc, Edit, Exchange, Heritage, Input, Node, Operator, Over, Purpose, Sink, Time};

use crate::branch::Route;
use crate::describe::name;
use crate::link::{Link, choose};
use crate::pair::{Matcher, Pairing, screen};
use crate::report::{Fate, OperatorReport, Report};
use crate::twins::compare_pairs;
use crate::version::{Version, has_state};
use crate::{Fitted, manifest};

/// A node of the graph to run. Its inputs are places among the others.
pub struct Part {
    pub node: Node,
    /// The old node whose state it has.
    pub old: Option<usize>,
    /// As [`Pairing::key_order`].
    pub key_order: Vec<usize>,
}

pub struct Builder<'a> {
    pub matcher: Matcher<'a>,
    pub parts: Vec<Part>,
    /// The pairings that are in use.
    kept: Vec<Rc<Pairing>>,
    /// The last part of each, by its new and old node.
    made: HashMap<(usize, usize), usize>,
    /// Parts without a past, by their new node and their inputs.
    fresh: HashMap<(usize, Vec<usize>), usize>,
    fed: HashMap<(usize, bool), Feed>,
    screens: HashMap<usize, usize>,
    /// The old nodes that fed the sink that is being built.
    scope: BTreeSet<usize>,
    report: Report,
}

/// A part for a reader that has had none of its rows.
#[derive(Clone, Copy)]
struct Feed {
    part: usize,
    /// Whether it has emitted rows before, and whether it may retract those.
    midway: bool,
    retracts: bool,
}

pub fn build(checkpoint: &Checkpoint, old: &Version<'_>, new: &Version<'_>) -> Result<Fitted> {
    let matcher = Matcher::new(new, old);
    let (news, olds) = (new.sinks(), old.sinks());
    let candidates = compare_pairs(
        [news.len(), olds.len()],
        |side, at| [new, old][side].look([&news, &olds][side][at]),
        |new, old| matcher.pair_sinks(news[new], olds[old]),
        |own| own.likeness.exact && own.links[0].problem.is_none(),
    );
    let (sinks, ambiguous) = choose(
        candidates,
        |own: &Pairing| ([own.new, own.old], own.likeness),
        |own, other| {
            [own, other].iter().any(|sink| sink.links[0].roots.iter().any(|root| !root.pairing.links.is_empty()))
        },
    );
    let mut report = Report { edited: true, ..Report::default() };
    report.refusals.extend(
        ambiguous.map(|at| format!("it is not clear which earlier one {} continues", name(new, sinks[at].new))),
    );
    let (parts, kept, made, fresh, fed, screens, scope) = Default::default();
    let mut builder = Builder { matcher, parts, kept, made, fresh, fed, screens, scope, report };

    let mut sinks: Vec<_> = sinks.into_iter().map(Rc::new).collect();
    sinks.sort_by_key(|sink| sink.new);
    sinks.iter().for_each(|sink| builder.claim(sink));
    for sink in &sinks {
        builder.scope = old.stateful_before(&[sink.old]);
        builder.report.refusals.extend(sink.links[0].problem.clone());
        builder.keep(sink);
    }
    builder.scope.clear();
    news.iter().filter(|&&sink| sinks.iter().all(|kept| kept.new != sink)).for_each(|&sink| _ = builder.start(sink));

    let Builder { matcher, parts, kept, fresh, mut report, .. } = builder;
    let is_gone = |node: &usize| {
        kept.iter().all(|kept| kept.old != *node)
            && old.nodes[*node].heritage.purpose != Purpose::Screen
            && old.nodes[*node].heritage.purpose != Purpose::Drain
    };
    let gone = Vec::from_iter(old.stateful_before(&olds).into_iter().filter(is_gone));
    for &node in &gone {
        let holds = Some(&checkpoint.nodes[node].holds).filter(|holds| !holds.is_empty());
        let notes =
            Vec::from_iter(holds.map(|holds| format!("it leaves {holds}: drop that once the new version runs")));
        report
            .operators
            .push(OperatorReport { notes, ..OperatorReport::new(name(old, node), Fate::Dropped, old.bytes(node)) });
    }
    // One insert may have been put in another's place, or may be the same one, renamed and edited.
    let started =
        BTreeSet::from_iter(fresh.keys().map(|key| key.0).filter(|&node| has_state(&new.nodes[node].operator)));
    let pairs = started.iter().flat_map(|&node| gone.iter().map(move |&other| (node, other)));
    let is_operator = |node: &Node| !node.inputs.is_empty() && !matches!(node.operator, Operator::Sink(_));
    let is_lost = |&(node, other): &(usize, usize)| {
        is_operator(&new.nodes[node])
            && !old.has_ended(other)
            && matcher.pair(node, other).is_ok_and(|own| keeps_something(&own))
    };
    if report.refusals.is_empty() {
        report.refusals.extend(pairs.filter(is_lost).take(1).map(|(_, other)| {
            format!("{} would start empty, since both its input and the table that it feeds have changed; to keep it, make one change at a time", name(old, other))
        }));
    }
    if !kept.iter().any(|kept| kept.links.is_empty()) && report.refusals.is_empty() {
        report.refusals.push("the query goes on with none of the job's sources, so it would start again".into());
    }
    manifest::assemble(checkpoint, old, new, parts, report)
}

fn keeps_something(pairing: &Pairing) -> bool {
    let columns = &pairing.report.columns;
    columns.is_empty() || columns.iter().any(|column| column.fate != Fate::Dropped && column.fate != Fate::StartsEmpty)
}

/// Whether the retraction of a row that it never had does a new reader no harm.
fn ignores_strays(node: &Node, side: usize) -> bool {
    match &node.operator {
        Operator::Sink(Sink::Table(table)) => table.primary_key.is_some(),
        Operator::TemporalJoin(_) => side == 1,
        other => matches!(other, Operator::Normalize { .. } | Operator::Materialize { .. }),
    }
}

impl Builder<'_> {
    fn claim(&mut self, pairing: &Rc<Pairing>) {
        if !self.kept.iter().any(|kept| Rc::ptr_eq(kept, pairing)) {
            self.kept.push(pairing.clone());
            pairing.links.iter().flat_map(|link| &link.roots).for_each(|root| self.claim(&root.pairing));
        }
    }

    pub fn add(&mut self, mut node: Node, inputs: &[usize], old: Option<usize>) -> usize {
        node.inputs.iter_mut().zip(inputs).for_each(|(input, part)| input.node = *part);
        self.parts.push(Part { node, old, key_order: Vec::new() });
        self.parts.len() - 1
    }

    /// Adds a `Calc` that has the changelog of `like`.
    pub fn add_calc(&mut self, input: usize, calc: Calc, like: Node) -> usize {
        let inputs = vec![Input { node: input, exchange: Exchange::Chained, ttl: None }];
        self.add(Node { operator: Operator::Calc(calc), inputs, heritage: Heritage::default(), ..like }, &[], None)
    }

    fn keep(&mut self, pairing: &Rc<Pairing>) -> usize {
        if let Some(&part) = self.made.get(&(pairing.new, pairing.old)) {
            return part;
        }
        let node = &pairing.node;
        let input = |side: usize| {
            // Another branch may have brought it a row that a stray would match.
            let is_versioned =
                matches!(node.operator, Operator::TemporalJoin(_) | Operator::Normalize { .. } | Operator::Sink(_));
            let screens = !(is_versioned && ignores_strays(node, side));
            let part = self.follow(node.inputs[side].node, &pairing.links[side], &mut Route::new(), screens);
            pairing.links[side].drain.as_ref().map_or(part, |(over, edit)| self.drain(*over, edit, part))
        };
        let inputs: Vec<_> = (0..node.inputs.len()).map(input).collect();
        if node.heritage.purpose != Purpose::Screen {
            self.report.operators.push(pairing.report.clone().settled());
        }
        let part = self.add_stateful(pairing.new, Some(pairing), &inputs);
        self.made.insert((pairing.new, pairing.old), part);
        part
    }

    /// Adds what is left of the old version's `over`, after `input`.
    fn drain(&mut self, over: usize, edit: &Edit, input: usize) -> usize {
        let mut heritage = Heritage { purpose: Purpose::Drain, ..Heritage::default() };
        heritage.edits[0] = [&self.matcher.old.nodes[over].heritage.edits[0][..], std::slice::from_ref(edit)].concat();
        let spec = Over { partition: Vec::new(), time: Some(Time::Event(0)), order: Vec::new(), calls: Vec::new() };
        let inputs = vec![Input { node: input, exchange: Exchange::Chained, ttl: None }];
        let node = Node { operator: Operator::Over(spec), inputs, heritage, ..self.parts[input].node.clone() };
        self.add(node, &[], Some(over))
    }

    /// The part for `node`, which a kept reader reaches by `route`.
    fn follow(&mut self, node: usize, link: &Link, route: &mut Route, screens: bool) -> usize {
        let new = self.matcher.new;
        if let Some(root) = link.roots.iter().find(|root| root.route == *route) {
            let mut part = self.keep(&root.pairing);
            if (link.problem.is_some() || link.has_new_reader) && screens && new.nodes[node].updating {
                part = self.screen(part, route.last().map(|&(reader, _)| reader));
            }
            if !root.filters.is_empty() {
                let fields = new.nodes[node].schema.iter().enumerate();
                let projections = fields.map(|(column, field)| Expr::column(column, field.ty.clone())).collect();
                let calc = Calc { filter: Some(Expr::and(root.filters.clone())), projections };
                part = self.add_calc(part, calc, new.nodes[node].clone());
            }
            return part;
        }
        if !link.roots.iter().any(|root| root.route.starts_with(route)) {
            return self.feed(node, route.last().map(|&(reader, _)| reader), screens).part;
        }
        let planned = &new.nodes[node];
        let input = |(side, input): (usize, &Input)| {
            route.push((node, side));
            let part = self.follow(input.node, link, route, screens || has_state(&planned.operator));
            route.pop();
            part
        };
        let inputs: Vec<_> = planned.inputs.iter().enumerate().map(input).collect();
        let part = self.add_fresh(node, inputs, true);
        if let Operator::Materialize { .. } = planned.operator {
            self.parts[part].node.heritage.purpose = Purpose::Latecomer;
        }
        part
    }

    fn feed(&mut self, node: usize, reader: Option<usize>, screens: bool) -> Feed {
        if let Some(&feed) = self.fed.get(&(node, screens)) {
            return feed;
        }
        let planned = &self.matcher.new.nodes[node];
        let feed = if !has_state(&planned.operator) {
            let feeds: Vec<_> = planned.inputs.iter().map(|input| self.feed(input.node, Some(node), screens)).collect();
            let part = self.add_fresh(node, feeds.iter().map(|feed| feed.part).collect(), false);
            Feed {
                part,
                midway: feeds.iter().any(|feed| feed.midway),
                retracts: feeds.iter().any(|feed| feed.retracts),
            }
        } else if let Some(pairing) = self.partner(node) {
            self.claim(&pairing);
            let part = self.keep(&pairing);
            Feed {
                part: if screens && planned.updating { self.screen(part, reader) } else { part },
                midway: true,
                retracts: planned.updating,
            }
        } else {
            self.start(node)
        };
        self.fed.insert((node, screens), feed);
        feed
    }

    /// The state that a node can go on with, where no reader of it has asked for one.
    fn partner(&self, node: usize) -> Option<Rc<Pairing>> {
        let old = self.matcher.old;
        let is_running = |own: &Rc<Pairing>| !old.has_ended(own.old) && own.node.heritage.purpose != Purpose::Screen;
        if let Some(kept) = self.kept.iter().filter(|kept| kept.new == node).find(|kept| is_running(kept)) {
            return Some(kept.clone());
        }
        let is_free =
            |other: &usize| old.nodes[*other].inputs.is_empty() || self.kept.iter().all(|kept| kept.old != *other);
        let others = old.stateful_before(&old.sinks()).into_iter().filter(is_free);
        let pairings = others.filter_map(|other| self.matcher.pair(node, other).ok()).filter(is_running);
        let is_meant = |own: &Rc<Pairing>| self.scope.contains(&own.old) || own.likeness.exact && keeps_something(own);
        pairings.filter(is_meant).max_by_key(|own| own.likeness)
    }

    /// A stateful node, with no state.
    fn start(&mut self, node: usize) -> Feed {
        let (new, planned) = (self.matcher.new, &self.matcher.new.nodes[node]);
        let feed = |(side, input): (usize, &Input)| self.feed(input.node, None, !ignores_strays(planned, side));
        let feeds: Vec<_> = planned.inputs.iter().enumerate().map(feed).collect();
        let is_aggregate = matches!(&planned.operator, Operator::Aggregate(_) | Operator::FiringAggregate(_));
        if is_aggregate && feeds[0].retracts && self.report.refusals.is_empty() {
            let name = name(new, node);
            self.report
                .refusals
                .push(format!("{name} is new and takes updates, so it would miss the rows that its input has now"));
        }
        let midway = feeds.iter().any(|feed| feed.midway);
        Feed {
            part: self.add_fresh(node, feeds.iter().map(|feed| feed.part).collect(), midway),
            midway,
            retracts: false,
        }
    }

    fn add_fresh(&mut self, node: usize, inputs: Vec<usize>, midway: bool) -> usize {
        if let Some(&part) = self.fresh.get(&(node, inputs.clone())) {
            return part;
        }
        let (new, planned) = (self.matcher.new, &self.matcher.new.nodes[node]);
        let part = if has_state(&planned.operator) {
            let mut report = OperatorReport::new(name(new, node), Fate::StartsEmpty, 0);
            report.notes.push(String::from(match planned.operator {
                Operator::Source(_) => {
                    "it is read from the start; rows behind a watermark that the job has passed are late"
                }
                _ if !midway => "it covers all rows of its input",
                _ if new.input(planned, 0).updating => "it covers only rows that are added or changed from now on",
                _ => "it covers only rows from now on",
            }));
            self.report.operators.push(report);
            self.add_stateful(node, None, &inputs)
        } else {
            self.add(planned.clone(), &inputs, None)
        };
        self.fresh.insert((node, inputs), part);
        part
    }

    /// Rows are divided by columns that `reader` reads, since others may be edited out of the query.
    fn screen(&mut self, part: usize, reader: Option<usize>) -> usize {
        if !self.screens.contains_key(&part) {
            let read = match reader.map(|reader| &self.matcher.new.nodes[reader].operator) {
                Some(Operator::Calc(calc)) => {
                    calc.filter.iter().chain(&calc.projections).flat_map(Expr::columns).collect()
                }
                _ => BTreeSet::new(),
            };
            let screened = self.add(screen(&self.parts[part].node, part, Vec::from_iter(read)), &[], None);
            self.screens.insert(part, screened);
        }
        self.screens[&part]
    }
}
