//! Reads what operators have stored in a checkpoint, outside any job.

use std::path::Path;

use freshet_connectors::wall_clock;
use freshet_data::{KeyGroups, Result};
use freshet_net::Storage;
use freshet_operators::{Inspector, inspect};
use freshet_plan::JobGraph;
use freshet_plan::proto::Checkpoint;
use freshet_state::{MemoryBudget, StateConfig, TaskState};

pub struct StoredState<'a> {
    graph: &'a JobGraph,
    checkpoint: &'a Checkpoint,
    /// Of each column of each node.
    names: &'a [Vec<String>],
    state: TaskState,
}

impl<'a> StoredState<'a> {
    /// Fetches the state of the `wanted` nodes from `folder` into `dir`. Every other node looks empty. It blocks, and
    /// needs a Tokio runtime.
    pub fn restore(
        (graph, checkpoint, names): (&'a JobGraph, &'a Checkpoint, &'a [Vec<String>]),
        wanted: &[usize],
        folder: &Storage,
        dir: &Path,
        memory: usize,
    ) -> Result<Self> {
        let is_wanted = |id: &u32| wanted.iter().any(|&node| checkpoint.nodes[node].state_id == *id);
        let restore = checkpoint.snapshots.iter().filter(|snapshot| snapshot.operators.iter().any(is_wanted));
        let state = TaskState::open(StateConfig {
            dir: dir.into(),
            budget: MemoryBudget::new(memory),
            store: folder.store(),
            runtime: tokio::runtime::Handle::current(),
            key_groups: KeyGroups::ALL,
            operators: checkpoint.nodes.iter().map(|node| node.state_id).collect(),
            restore: restore.cloned().collect(),
        })?;
        Ok(Self { graph, checkpoint, names, state })
    }

    /// Once for each node.
    pub fn show(&self, node: usize, inspector: &mut dyn Inspector) -> Result<()> {
        let state = self.state.operator(self.checkpoint.nodes[node].state_id);
        state.set_now(wall_clock());
        inspect(self.graph, node, self.names, &state, inspector)
    }
}
