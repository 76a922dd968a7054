//! Makes a task's stages: its operators on their restored state, and its writers.

use std::sync::Arc;

use freshet_connectors::wall_clock;
use freshet_data::{ChangeBatch, Result};
use freshet_operators::{Counters, END_OF_TIME};
use freshet_plan::proto::worker_event::Kind;
use freshet_plan::{Exchange, Operator, Sink};
use freshet_state::TaskState;

use super::Ends;
use crate::codec::encode_batch;
use crate::event_time::TimeUse;
use crate::run::{Run, TaskHandle};
use crate::stage::{Downstream, Stage, Work, Writer};

/// The stage of `node`, and those chained after it. Without `state`, the chain ended in an earlier run.
pub fn build(
    run: &Arc<Run>,
    handle: &TaskHandle,
    node: usize,
    state: Option<&TaskState>,
    ends: &mut Ends,
) -> Result<Stage> {
    let (graph, restored) = (&run.graph, &run.restored.nodes[node]);
    let chain = &graph.chains[handle.task.chain];
    let writer = run.commits.sink(node).filter(|_| state.is_some()).map(|(sink, name)| {
        let writer = sink.writer(handle.task.index, chain.tasks(run.parallelism));
        let mut writer = writer.map_err(|error| error.context(name))?;
        restored.gauges.iter().for_each(|gauges| writer.restore_gauges(gauges));
        if run.worker.port.is_none() && writer.gauges().is_some() {
            tracing::warn!("the gauges of {name} are shown nowhere: only a cluster's coordinator serves /metrics");
        }
        Result::<_>::Ok(Writer { writer, name: name.clone() })
    });
    let probe = handle.bell.meter.probe(chain.nodes.iter().take_while(|&&other| other != node).count());
    let work = match (&graph.nodes[node].operator, state) {
        (Operator::Values(_), _) | (_, None) => Work::None,
        (Operator::Source(_), _) => writer.transpose()?.map_or(Work::None, Work::DeadLetters),
        (Operator::Sink(Sink::Table(_)), _) => writer.transpose()?.map_or(Work::None, Work::Sink),
        (Operator::Sink(Sink::Client), _) => Work::Client(client(run, handle)),
        (operator, Some(state)) => {
            let state = state.operator(restored.state_id);
            state.set_now(wall_clock());
            let operator = match operator {
                Operator::LookupJoin(join) => {
                    let lookups = crate::lookup::open(run, handle, join, probe.clone())?;
                    freshet_operators::build_lookup_join(graph, node, &state, lookups)
                }
                _ => freshet_operators::build(graph, node, &state),
            };
            Work::Operator(operator?, state)
        }
    };
    let follows = |other: &&usize| {
        graph.nodes[**other].inputs.iter().any(|input| input.node == node && input.exchange == Exchange::Chained)
    };
    let stages = chain.nodes.iter().filter(follows).map(|&next| build(run, handle, next, state, ends));
    let stages = stages.collect::<Result<_>>()?;
    Ok(Stage {
        node,
        work,
        timed: run.time_uses[node] != TimeUse::None,
        watermark: if state.is_some() { restored.watermark } else { END_OF_TIME },
        output_watermark: if state.is_some() { restored.output_watermark } else { END_OF_TIME },
        idle: false,
        counters: Counters::default(),
        probe,
        next: Downstream { stages, outlets: ends.outlets.remove(&node).unwrap_or_default() },
    })
}

/// Hands a query's result to this process's caller, or else to the coordinator, no faster than its client takes it.
fn client(run: &Arc<Run>, handle: &TaskHandle) -> Box<dyn FnMut(ChangeBatch) -> Result<()>> {
    let (run, credits) = (run.clone(), handle.result_credits.clone());
    Box::new(move |batch| match &run.worker.results {
        Some(results) => results(batch),
        None => {
            credits.take()?;
            run.report(Kind::Result(encode_batch(&batch)?));
            Ok(())
        }
    })
}
