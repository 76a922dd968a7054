//! Has the sinks of a job that will not go on show the rows that they held back.

use freshet_connectors::{Committable, SinkId};
use freshet_data::Result;
use freshet_plan::JobGraph;
use freshet_plan::proto::Abandon;
use freshet_plan::proto::worker_event::Kind as Event;

use crate::run::written_table;
use crate::worker::Worker;

impl Worker {
    /// May block.
    pub(crate) fn abandon(&self, Abandon { graph, checkpoint, run }: Abandon) -> Result<Event> {
        let (graph, checkpoint) = (JobGraph::from_json(&graph)?, checkpoint.unwrap_or_default());
        for (node, state) in graph.nodes.iter().zip(checkpoint.nodes) {
            let Some(table) = written_table(node).filter(|_| !state.committables.is_empty()) else { continue };
            let id = SinkId { lineage: checkpoint.lineage, sink: state.state_id.into(), run };
            let last: Vec<Committable> = state.committables.into_iter().map(|prepared| prepared.data.into()).collect();
            let sink = self.registry.open_sink(table, id, &graph.settings.environment);
            sink.and_then(|sink| sink.abandon(&last))
                .map_err(|error| error.context(format!("table \"{}\"", table.name)))?;
        }
        Ok(Event::Committed(checkpoint.id))
    }
}
