//! For a job that will not go on: has its sinks show the rows that they held back, and its sources drop what they hold.

use freshet_connectors::{Committable, SinkId};
use freshet_data::Result;
use freshet_plan::JobGraph;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{Abandon, NodeState};

use crate::event_time::TimeUse;
use crate::reader::split;
use crate::run::written_table;
use crate::worker::Worker;

impl Worker {
    /// May block.
    pub(crate) fn abandon(&self, Abandon { graph, checkpoint, run }: Abandon) -> Result<Event> {
        let (graph, checkpoint) = (JobGraph::from_json(&graph)?, checkpoint.unwrap_or_default());
        // A sink's error must not leave a source's hold, nor the other way round.
        let released = self.release(&graph, &checkpoint.nodes);
        for (node, state) in graph.nodes.iter().zip(checkpoint.nodes) {
            let Some(table) = written_table(node).filter(|_| !state.committables.is_empty()) else { continue };
            let id = SinkId { lineage: checkpoint.lineage, sink: state.state_id.into(), run };
            let last: Vec<Committable> = state.committables.into_iter().map(|prepared| prepared.data.into()).collect();
            let sink = self.registry.open_sink(table, id, &graph.settings.environment);
            sink.and_then(|sink| sink.abandon(&last))
                .map_err(|error| error.context(format!("table \"{}\"", table.name)))?;
        }
        released.map(|()| Event::Committed(checkpoint.id))
    }

    /// May block. Tries every source, and gives the first error.
    pub(crate) fn release(&self, graph: &JobGraph, nodes: &[NodeState]) -> Result<()> {
        let release = |(node, state): (usize, &NodeState)| {
            let released = self.source(graph, node, TimeUse::None, 1).and_then(|(source, _)| {
                let Some(holder) = source.holder() else { return Ok(()) };
                state.splits.iter().try_for_each(|state| holder.release(&split(state.clone())))
            });
            released.map_err(|error| error.context(format!("cannot drop {}", state.holds)))
        };
        let holding = nodes.iter().enumerate().filter(|(_, state)| !state.holds.is_empty());
        Vec::from_iter(holding.map(release)).into_iter().collect()
    }
}
