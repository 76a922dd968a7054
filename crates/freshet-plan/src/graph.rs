//! The job graph: operators, the exchanges between them, and the chains that run them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use freshet_data::{Field, Layout};
use freshet_expr::Environment;
use serde::{Deserialize, Serialize};

use crate::{Heritage, Operator, Placement, Purpose};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobGraph {
    pub settings: JobSettings,
    /// Every node comes after its inputs.
    pub nodes: Vec<Node>,
    /// Every node is in exactly one chain, and every chain comes after those that feed it.
    pub chains: Vec<Chain>,
    /// Where conditions were kept out of a subplan so that it can be shared, the same query with a copy of the subplan for
    /// each. It is run instead if it fits the stored state better.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unshared: Option<Box<Self>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobSettings {
    /// `pipeline.name`
    pub name: Option<String>,
    /// `execution.runtime-mode` is `batch`: every edge is insert-only, operators emit at the end of their input, no
    /// watermark is sent, and the only checkpoint is the final one.
    pub batch: bool,
    /// `parallelism.default`. Without it the job takes what the machine or the cluster has.
    pub parallelism: Option<u32>,
    /// `freshet.worker-labels`: what a worker must have for the job to run on it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub worker_labels: crate::Labels,
    /// `execution.checkpointing.interval`
    pub checkpoint_interval: Duration,
    /// `execution.checkpointing.num-retained`
    pub retained_checkpoints: u32,
    /// `pipeline.auto-watermark-interval`
    pub watermark_interval: Duration,
    /// `freshet.batch-rows`: the most rows that a source or an exchange puts in a batch. At 1, operators are also
    /// flushed after every batch.
    pub batch_rows: usize,
    pub environment: Environment,
    /// What [`JobGraph::laid_out`] has yet to do.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub placements: BTreeMap<Fingerprint, Placement>,
    /// Whether it only shows rows. It then takes no job's slot, and tells no source how far it has read.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preview: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Unique in the graph.
    pub fingerprint: Fingerprint,
    pub operator: Operator,
    /// Joins have two, the left first. `Union` has any number. Sources have none, and all others one.
    pub inputs: Vec<Input>,
    /// The columns of its output, in the user's names.
    pub schema: Vec<Field>,
    /// Whether its output can hold anything but inserts.
    pub updating: bool,
    /// Whether it only retracts rows that it has sent.
    pub has_no_strays: bool,
    /// Sets of columns that are unique in its output, and whose changes are known to arrive in order.
    pub upsert_keys: Vec<Vec<usize>>,
    #[serde(default, skip_serializing_if = "Heritage::is_empty")]
    pub heritage: Heritage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// An index in [`JobGraph::nodes`].
    pub node: usize,
    pub exchange: Exchange,
    /// How long the operator keeps state for this input after its last write.
    pub ttl: Option<Duration>,
}

/// How rows get from one node to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Exchange {
    /// By a call, within one chain.
    Chained,
    /// From each task to the one with its number, modulo the receivers' parallelism.
    Forward,
    /// To the task that owns the key made of these columns, in this order. With no columns, to task 0.
    Hash(Vec<usize>),
    /// To every task. Only in batch mode, since such state belongs to no key group.
    Broadcast,
}

/// Nodes that run in one task. They form a tree: the first is a source or reads exchanges, and each other one has a
/// single input, which is [`Exchange::Chained`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chain {
    pub nodes: Vec<usize>,
    /// Whether it runs as one task, whatever the job's parallelism.
    pub single: bool,
    /// The most tasks that run it, if that was set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parallelism: Option<u32>,
}

/// A hash of what an operator means: its kind, keys, window, conditions and its inputs' fingerprints. Position, chaining
/// and parallelism are no part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint(pub u64);

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl Node {
    /// As [`Operator::keys`]. What is only being drained takes rows as they come.
    pub fn keys(&self, side: usize) -> Option<Vec<usize>> {
        self.operator.keys(side).filter(|_| self.heritage.purpose != Purpose::Drain)
    }

    pub fn layouts(&self) -> Vec<Layout> {
        self.schema.iter().map(|field| field.ty.layout()).collect()
    }
}
