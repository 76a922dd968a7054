//! A job graph as the coordinator and the workers share it: its JSON form, and the tasks that run it.

use freshet_data::{Error, Result};
use serde::Deserialize;

use crate::{Chain, JobGraph, Operator, Sink, Source};

/// Every pair of tasks across an exchange has a channel, and every task a thread.
pub const MAX_PARALLELISM: u32 = 256;

/// Reading JSON recurses. This is far above what the binder's limits on nesting allow.
const MAX_JSON_DEPTH: usize = 8192;

/// One parallel copy of a chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub chain: usize,
    pub index: u32,
}

impl JobGraph {
    pub fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|error| Error::internal(format!("cannot encode the job graph: {error}")))
    }

    pub fn from_json(json: &str) -> Result<Self> {
        let unreadable = |why: &str| {
            Error::invalid(format!("cannot read the job graph: {why}"))
                .with_hint("use the same version of freshet for the client and the cluster")
        };
        if json_depth(json) > MAX_JSON_DEPTH {
            return Err(unreadable("it is nested too deeply"));
        }
        let mut reader = serde_json::Deserializer::from_str(json);
        reader.disable_recursion_limit();
        let graph = Self::deserialize(&mut reader).map_err(|error| unreadable(&error.to_string()))?;
        if graph.is_well_formed() { Ok(graph) } else { Err(unreadable("its nodes and chains do not fit together")) }
    }

    /// All tasks, chain by chain. Messages name a task by its place here.
    pub fn tasks(&self, parallelism: u32) -> Vec<Task> {
        let of_chain =
            |(chain, nodes): (usize, &Chain)| (0..nodes.tasks(parallelism)).map(move |index| Task { chain, index });
        self.chains.iter().enumerate().flat_map(of_chain).collect()
    }

    /// Whether the chain starts at a source or at `Values`.
    pub fn is_read(&self, chain: usize) -> bool {
        self.nodes[self.chains[chain].nodes[0]].inputs.is_empty()
    }

    /// Each node that reads a table, with its place.
    pub fn sources(&self) -> impl Iterator<Item = (usize, &Source)> {
        self.nodes.iter().enumerate().filter_map(|(index, node)| match &node.operator {
            Operator::Source(source) => Some((index, source)),
            _ => None,
        })
    }

    /// Whether it sends rows to whoever runs it.
    pub fn has_result(&self) -> bool {
        self.result().is_some()
    }

    /// The columns of those rows.
    pub fn result(&self) -> Option<&[freshet_data::Field]> {
        self.nodes.iter().find(|node| node.operator == Operator::Sink(Sink::Client)).map(|node| &node.schema[..])
    }

    fn is_well_formed(&self) -> bool {
        let mut chained: Vec<usize> = self.chains.iter().flat_map(|chain| chain.nodes.iter().copied()).collect();
        chained.sort_unstable();
        !self.nodes.is_empty()
            && chained.into_iter().eq(0..self.nodes.len())
            && self.chains.iter().all(|chain| !chain.nodes.is_empty())
            && self.nodes.iter().enumerate().all(|(index, node)| node.inputs.iter().all(|input| input.node < index))
    }
}

impl Chain {
    /// How many tasks run it in a job of this parallelism.
    pub fn tasks(&self, parallelism: u32) -> u32 {
        if self.single { 1 } else { self.parallelism.map_or(parallelism, |most| most.min(parallelism)) }
    }
}

fn json_depth(json: &str) -> usize {
    let (mut depth, mut deepest, mut in_string) = (0usize, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b'[' | b'{' if !in_string => depth += 1,
            b']' | b'}' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}
