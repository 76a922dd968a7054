//! Gives operators the tasks and chains that were asked for, and the exchanges that this needs.
//!
//! Chains are only ever cut. An operator's number of tasks holds for those after it, up to the next planned hash exchange.
//! Fewer tasks are reached by sending all of a task's rows to one, which keeps their order. An operator with keys that
//! was planned without an exchange gets one if its rows are no longer where their keys belong.

use freshet_data::Result;
use serde::{Deserialize, Serialize};

use crate::tuning::refusal;
use crate::{Chain, Exchange, JobGraph, MAX_PARALLELISM, Node, Operator, Phase, Sink, Time};

/// How one operator is to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Placement {
    /// The most tasks.
    pub parallelism: Option<u32>,
    /// Whether it starts a chain.
    pub unchained: bool,
}

/// Where a node has been put.
#[derive(Clone, Copy)]
struct Put {
    chain: usize,
    /// The most tasks that run it.
    width: u32,
    /// Whether its rows may be in other tasks than the planner thought.
    moved: bool,
}

impl JobGraph {
    /// The graph with its settings' `placements` carried out. Nodes keep their places, so a checkpoint still fits it.
    pub fn laid_out(mut self) -> Result<Self> {
        let placements = std::mem::take(&mut self.settings.placements);
        if placements.is_empty() {
            return Ok(self);
        }
        let (planned, mut puts) = (std::mem::take(&mut self.chains), Vec::<Put>::new());
        let mut planned_chain = vec![0; self.nodes.len()];
        planned
            .iter()
            .enumerate()
            .for_each(|(at, chain)| chain.nodes.iter().for_each(|&node| planned_chain[node] = at));
        for index in 0..self.nodes.len() {
            let (node, chain) = (&self.nodes[index], &planned[planned_chain[index]]);
            // What an upgrade adds to a graph has the id of the node before it.
            let is_added = node.inputs.iter().any(|input| self.nodes[input.node].fingerprint == node.fingerprint);
            let asked = placements.get(&node.fingerprint).filter(|_| !is_added).copied().unwrap_or_default();
            let width = width(node, asked, chain.single, &puts)?;
            let earlier: Vec<_> =
                chain.nodes.iter().take_while(|&&other| other != index).map(|&other| &self.nodes[other]).collect();
            let (mut exchanges, mut moved) = (Vec::new(), false);
            for (side, input) in node.inputs.iter().enumerate() {
                let from = puts[input.node];
                let exchange = match (&input.exchange, needed_keys(node, side)) {
                    (Exchange::Hash(_) | Exchange::Broadcast, _) => input.exchange.clone(),
                    (_, Some(keys)) if from.width != width || from.moved => Exchange::Hash(keys),
                    (_, keys) => {
                        moved |= keys.is_none() && (from.moved || from.width != width);
                        match from.width {
                            less if less < width && node.inputs.len() == 1 => self.spread(index, &earlier)?,
                            other if other != width || asked.unchained => Exchange::Forward,
                            _ => input.exchange.clone(),
                        }
                    }
                };
                let is_clock_session = |node: &&Node| matches!(&node.operator, Operator::Session(session) if session.time == Time::Processing);
                if exchange != input.exchange && earlier.iter().any(is_clock_session) {
                    let why = "a session on processing time is known to have ended only in its own task";
                    return Err(refusal(node.fingerprint, "leave its chain", why));
                }
                exchanges.push(exchange);
            }
            let chain = if exchanges.first() == Some(&Exchange::Chained) {
                puts[node.inputs[0].node].chain
            } else {
                let single = chain.single && width == 1;
                let parallelism = Some(width).filter(|&width| !single && width < MAX_PARALLELISM);
                self.chains.push(Chain { nodes: Vec::new(), single, parallelism });
                self.chains.len() - 1
            };
            self.chains[chain].nodes.push(index);
            self.nodes[index].inputs.iter_mut().zip(exchanges).for_each(|(input, exchange)| input.exchange = exchange);
            puts.push(Put { chain, width, moved });
        }
        Ok(self)
    }

    /// The exchange that deals a node's input out to more tasks. `earlier` are the nodes before it in its planned chain.
    fn spread(&self, index: usize, earlier: &[&Node]) -> Result<Exchange> {
        let (node, mut after) = (&self.nodes[index], vec![index]);
        for (later, other) in self.nodes.iter().enumerate().skip(index + 1) {
            after.extend(other.inputs.iter().any(|input| after.contains(&input.node)).then_some(later));
        }
        let input = &self.nodes[node.inputs[0].node];
        let columns: Vec<_> =
            (0..input.schema.len()).filter(|&column| !input.schema[column].ty.kind.is_nested()).collect();
        let why = if input.updating {
            "dealing its rows out would break the order of each key's changes"
        } else if earlier.iter().any(|node| matches!(node.operator, Operator::Sort(_))) {
            "dealing its rows out would undo their ORDER BY"
        } else if after.iter().any(|&other| minds_order(&self.nodes[other].operator)) {
            "dealing its rows out would change their order, on which it or an operator after it depends"
        } else if columns.is_empty() {
            "its rows have no column to be dealt out by"
        } else {
            return Ok(Exchange::Hash(columns));
        };
        Err(refusal(node.fingerprint, "have more tasks than its input", why))
    }
}

/// `single` says that it was planned to run as one task.
fn width(node: &Node, asked: Placement, single: bool, puts: &[Put]) -> Result<u32> {
    if asked != Placement::default() && matches!(&node.operator, Operator::Aggregate(own) if own.phase == Phase::Local)
    {
        return Err(refusal(node.fingerprint, "be placed", "it always runs in the tasks of the operator before it"));
    }
    let why_one = if node.inputs.is_empty() {
        single.then_some("its rows are only right in the order in which one reader gives them")
    } else {
        (needed_keys(node, 0) == Some(Vec::new())).then_some("it has no key to divide its rows by")
    };
    let is_hashed = node.inputs.iter().any(|input| matches!(input.exchange, Exchange::Hash(_)));
    let inputs = node.inputs.iter().filter(|input| input.exchange != Exchange::Broadcast && !is_hashed);
    match (why_one, asked.parallelism) {
        (Some(why), Some(2..)) => Err(refusal(node.fingerprint, "have more than one task", why)),
        (Some(_), _) => Ok(1),
        (None, tasks) => Ok(tasks.or(inputs.map(|input| puts[input.node].width).max()).unwrap_or(MAX_PARALLELISM)),
    }
}

fn needed_keys(node: &Node, side: usize) -> Option<Vec<usize>> {
    match &node.operator {
        _ if node.inputs.iter().any(|input| input.exchange == Exchange::Broadcast) => None,
        Operator::Sink(Sink::Table(table)) if !table.is_gauges() => table.primary_key.clone(),
        _ => node.keys(side),
    }
}

/// Whether the table that it gives can depend on the order of its inserts.
fn minds_order(operator: &Operator) -> bool {
    use Operator::{Aggregate, Calc, Expand, Join, LookupJoin, MarkDistinct, Replicate, Union, Unnest, WindowAssign};
    match operator {
        Calc(_) | Union | Expand(_) | Unnest(_) | Replicate | WindowAssign(_) | MarkDistinct(_) | Join(_) => false,
        LookupJoin(join) => join.remembers,
        Aggregate(aggregate) => !aggregate.calls.iter().all(|call| call.function.can_retract() || call.combine(false)),
        Operator::Sink(Sink::Table(table)) => table.primary_key.is_some(),
        Operator::Sink(Sink::Client) => false,
        _ => true,
    }
}
