//! Small things that several crates do with a checkpoint's manifest.

use crate::proto::{Checkpoint, NodeState, StateFile};

impl NodeState {
    /// Makes a source list its splits anew.
    pub fn unlist(&mut self) {
        (self.splits, self.finished_splits, self.unlisted) = (Vec::new(), Vec::new(), true);
        self.holds.clear();
    }
}

impl Checkpoint {
    pub fn files(&self) -> impl Iterator<Item = &StateFile> {
        let attached = self.nodes.iter().flat_map(|node| &node.committables).flat_map(|prepared| &prepared.attachment);
        self.snapshots.iter().flat_map(|snapshot| &snapshot.files).chain(attached)
    }

    pub fn files_mut(&mut self) -> impl Iterator<Item = &mut StateFile> {
        let prepared = self.nodes.iter_mut().flat_map(|node| &mut node.committables);
        let attached = prepared.flat_map(|prepared| &mut prepared.attachment);
        self.snapshots.iter_mut().flat_map(|snapshot| &mut snapshot.files).chain(attached)
    }
}
