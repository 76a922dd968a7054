//! A checkpoint's manifest: how it starts, and how tasks' parts become one.

use freshet_data::Result;
use freshet_plan::proto::{Ack, Checkpoint, Listing, NodeState};
use freshet_plan::{JobGraph, Operator, Task};

/// A job graph, with the form in which workers get it.
pub struct Plan {
    pub graph: JobGraph,
    pub json: String,
}

impl Plan {
    pub fn new(graph: JobGraph) -> Result<Self> {
        Ok(Self { json: graph.to_json()?, graph })
    }
}

/// For a job that ends before its first checkpoint: nothing was read for good, so files may be mended and listed again.
/// An endless source keeps its start, which may have been "now".
pub fn forget_bounded_splits(checkpoint: &mut Checkpoint) {
    let Ok(graph) = freshet_upgrade::stored_graph(checkpoint) else { return };
    graph.sources().filter(|(_, source)| source.bounded).for_each(|(node, _)| checkpoint.nodes[node].unlist());
}

/// Whether all its sources have their splits.
pub fn is_listed(checkpoint: &Checkpoint) -> bool {
    checkpoint.nodes.iter().all(|node| !node.unlisted)
}

/// Gives the sources that have no splits yet those of `listing`.
pub fn add_listing(checkpoint: &mut Checkpoint, listing: &Listing) {
    for (node, listed) in checkpoint.nodes.iter_mut().zip(&listing.nodes).filter(|(node, _)| node.unlisted) {
        (node.splits, node.holds, node.unlisted) = (listed.splits.clone(), listed.holds.clone(), false);
    }
}

/// Puts together the parts of every task. `restored` is what their run started from, fitted to the graph.
pub fn assemble(id: u64, graph: &JobGraph, tasks: &[Task], restored: &Checkpoint, mut acks: Vec<Ack>) -> Checkpoint {
    let emptied = |old: &NodeState| NodeState {
        state_id: old.state_id,
        rows_read: old.rows_read,
        bad_records: old.bad_records,
        late_rows: old.late_rows,
        stray_retractions: old.stray_retractions,
        holds: old.holds.clone(),
        on_standby: old.on_standby,
        // A sink that ended in an earlier run has no writer to tell them.
        gauges: old.gauges.clone(),
        highest_watermark: i64::MIN,
        ..NodeState::default()
    };
    let mut nodes: Vec<_> = restored.nodes.iter().map(emptied).collect();
    let mut snapshots = Vec::new();
    acks.sort_by_key(|ack| ack.task);
    for ack in acks {
        let task = tasks[ack.task as usize];
        for (&node, part) in graph.chains[task.chain].nodes.iter().zip(ack.nodes) {
            let node = &mut nodes[node];
            if task.index == 0 {
                (node.watermark, node.output_watermark) = (part.watermark, part.output_watermark);
            }
            node.watermark = node.watermark.min(part.watermark);
            node.highest_watermark = node.highest_watermark.max(part.watermark);
            node.output_watermark = node.output_watermark.min(part.output_watermark);
            node.rows_read += part.rows_read;
            node.bad_records += part.bad_records;
            node.late_rows += part.late_rows;
            node.stray_retractions += part.stray_retractions;
            node.splits.extend(part.splits);
            node.finished_splits.extend(part.finished_splits);
            node.committables.extend(part.committables);
            node.gauges = part.gauges.or(node.gauges.take());
        }
        snapshots.extend(ack.snapshot.filter(|snapshot| !snapshot.operators.is_empty()));
    }
    nodes.iter_mut().for_each(|node| node.splits.sort_by_key(|split| split.order));
    nodes.iter_mut().filter(|node| node.splits.is_empty()).for_each(|node| node.holds.clear());
    // Each task of a source or a union has rows of its own, so one may be far ahead of the rest, or have ended. That goes
    // for all of its chain, of which any node may start a chain in the next run.
    for (index, chain) in graph.chains.iter().enumerate() {
        if graph.is_read(index) || graph.nodes[chain.nodes[0]].operator == Operator::Union {
            chain.nodes.iter().for_each(|&node| nodes[node].highest_watermark = nodes[node].watermark);
        }
    }
    let Checkpoint { lineage, plan, last_state_id, .. } = *restored;
    Checkpoint { id, lineage, nodes, snapshots, graph: restored.graph.clone(), plan, last_state_id }
}

/// The bytes of its manifest and of all the files that it names.
pub fn size(checkpoint: &Checkpoint) -> u64 {
    checkpoint.files().map(|file| file.size).sum::<u64>() + prost::Message::encoded_len(checkpoint) as u64
}

pub fn total(checkpoint: &Checkpoint, count: fn(&NodeState) -> u64) -> u64 {
    checkpoint.nodes.iter().map(count).sum()
}
