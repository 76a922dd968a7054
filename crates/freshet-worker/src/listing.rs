//! Lists the splits of a job's new sources. What that makes in their stores is dropped again if no checkpoint will name it.

use freshet_data::Result;
use freshet_plan::JobGraph;
use freshet_plan::proto::worker_event::Kind as Event;
use freshet_plan::proto::{ListSplits, Listing, NodeState};
use tokio::sync::oneshot;

use crate::event_time::{TimeUse, time_uses};
use crate::order::row_orders;
use crate::panics::contain;
use crate::reader::unread;
use crate::stage::name;
use crate::worker::Worker;

impl Worker {
    /// Does no I/O.
    pub(crate) fn may_hold(&self, request: &ListSplits) -> bool {
        let holds = |graph: &JobGraph, node| {
            self.source(graph, node, TimeUse::None, 1).is_ok_and(|(source, _)| source.holder().is_some())
        };
        let any = || JobGraph::from_json(&request.graph).map(|graph| graph.sources().any(|(at, _)| holds(&graph, at)));
        contain(any).unwrap_or_default()
    }

    /// Blocks. With `taken`, the listing stands only if that is sent.
    pub(crate) fn list(
        &self,
        request: &ListSplits,
        reply: impl FnOnce(Result<Event>),
        taken: Option<oneshot::Receiver<()>>,
    ) {
        let graph = match JobGraph::from_json(&request.graph) {
            Ok(graph) => graph,
            Err(error) => return reply(Err(error)),
        };
        let mut nodes = vec![NodeState::default(); graph.nodes.len()];
        let undo = |nodes: &[NodeState]| {
            contain(|| self.release(&graph, nodes)).unwrap_or_else(|error| tracing::warn!("{error}"));
        };
        if let Err(error) = contain(|| self.list_splits(&graph, request, &mut nodes)) {
            undo(&nodes);
            return reply(Err(error));
        }
        reply(Ok(Event::Listing(Listing { nodes: nodes.clone() })));
        if taken.is_some_and(|taken| taken.blocking_recv().is_err()) {
            undo(&nodes);
        }
    }

    pub(crate) fn list_splits(&self, graph: &JobGraph, request: &ListSplits, nodes: &mut [NodeState]) -> Result<()> {
        let time_uses = time_uses(graph, &self.registry)?;
        let orders = row_orders(graph, &time_uses);
        for chain in graph.chains.iter().filter(|chain| request.nodes.contains(&(chain.nodes[0] as u32))) {
            let node = chain.nodes[0];
            let (source, _) = self.source(graph, node, time_uses[node], 1)?;
            let listed = match source.holder() {
                Some(holder) => holder.hold(request.job.as_deref()).map(|(split, holds)| (vec![split], holds)),
                None => source.splits(chain.tasks(request.parallelism), orders[node]).map(|all| (all, String::new())),
            };
            let (splits, holds) = listed.map_err(|error| error.context(name(&graph.nodes[node])))?;
            nodes[node].splits = splits.into_iter().zip(0..).map(|(split, order)| unread(split, order)).collect();
            nodes[node].holds = holds;
        }
        Ok(())
    }
}
