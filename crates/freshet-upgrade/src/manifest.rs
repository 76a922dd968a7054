//! The checkpoint for a graph: that of a new job, of one that goes on unchanged, and of one that was edited.

use std::collections::{HashMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use freshet_data::{Error, Result};
use freshet_plan::proto::{Checkpoint, NodeState, StateSnapshot};
use freshet_plan::{Exchange, Fingerprint, Heritage, Input, JobGraph, Node, Operator, Purpose, Sink, Table};
use xxhash_rust::xxh3::xxh3_64;

use crate::Fitted;
use crate::build::Part;
use crate::describe::{kept, name};
use crate::place::place;
use crate::report::{Fate, OperatorReport, Report};
use crate::table::{Options, has_secrets, hide_secrets, keep_identity, moved, options_mut, written};
use crate::version::{ENDED, Version};

/// The graph that the checkpoint's nodes are of. Secrets in its options are hidden.
pub fn stored_graph(checkpoint: &Checkpoint) -> Result<JobGraph> {
    let unreadable = |why: &str| {
        Error::failed(format!("this build cannot tell what the checkpoint's state means: {why}"))
            .with_hint("use the version of freshet that wrote it, or a later one")
    };
    let graph = JobGraph::from_json(&checkpoint.graph).map_err(|error| unreadable(error.message()))?;
    if graph.nodes.len() == checkpoint.nodes.len() { Ok(graph) } else { Err(unreadable("its graph has other nodes")) }
}

/// A stored graph's columns and inputs are taken on trust. One that was edited by hand, and sealed again, must cost only
/// the request that named it.
pub fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| {
        let error = Error::failed("the operators in the checkpoint's manifest contradict each other");
        Err(error
            .with_hint("start from another checkpoint or savepoint; if it was never edited, this is a bug in Freshet"))
    })
}

fn with_options(graph: &JobGraph, change: impl Fn(&mut Options)) -> JobGraph {
    let (settings, mut nodes) = (graph.settings.clone(), graph.nodes.clone());
    nodes.iter_mut().flat_map(|node| options_mut(&mut node.operator)).for_each(|(_, options)| change(options));
    JobGraph { settings, nodes, chains: graph.chains.clone(), unshared: None }
}

pub fn without_secrets(graph: &JobGraph) -> JobGraph {
    with_options(graph, hide_secrets)
}

/// A hash of all in a graph that its state can depend on.
fn plan_hash(graph: &JobGraph) -> Result<u64> {
    let mut bare = with_options(graph, keep_identity);
    let settings = &mut bare.settings;
    (settings.name, settings.parallelism, settings.retained_checkpoints, settings.batch_rows) = Default::default();
    (settings.checkpoint_interval, settings.watermark_interval) = Default::default();
    (settings.environment.sandbox, settings.placements) = Default::default();
    Ok(xxh3_64(bare.to_json()?.as_bytes()))
}

fn unstarted(state_id: u32, watermark: i64) -> NodeState {
    NodeState { state_id, watermark, output_watermark: watermark, highest_watermark: watermark, ..NodeState::default() }
}

/// The checkpoint of a job that has read nothing, and whose sources have yet to be listed.
pub fn initial(graph: &JobGraph, lineage: u64) -> Result<Checkpoint> {
    let state = |(id, node): (u32, &Node)| NodeState { unlisted: node.inputs.is_empty(), ..unstarted(id, i64::MIN) };
    Ok(Checkpoint {
        lineage,
        nodes: (1..).zip(&graph.nodes).map(state).collect(),
        graph: without_secrets(graph).to_json()?,
        plan: plan_hash(graph)?,
        last_state_id: graph.nodes.len() as u32,
        ..Checkpoint::default()
    })
}

/// The variant of `graph` that the checkpoint is of, if there is one.
pub fn unedited<'g>(checkpoint: &Checkpoint, stored: &JobGraph, graph: &'g JobGraph) -> Result<Option<&'g JobGraph>> {
    for variant in graph.variants() {
        if plan_hash(variant)? == checkpoint.plan {
            return Ok(Some(variant));
        }
    }
    // A batch job's plan changes with the clock and the size of its tables. Once it has finished, that is no edit.
    let sinks = |graph: &JobGraph| -> Vec<Fingerprint> {
        graph
            .nodes
            .iter()
            .filter(|node| matches!(node.operator, Operator::Sink(_)))
            .map(|node| node.fingerprint)
            .collect()
    };
    let is_finished_batch = checkpoint.id > 0 && stored.settings.batch && graph.settings.batch;
    Ok((is_finished_batch && sinks(stored) == sinks(graph)).then_some(graph))
}

/// Goes on with the stored graph, under the settings and options of the `submitted` one that it came from.
pub fn resume(checkpoint: &Checkpoint, mut graph: JobGraph, submitted: &JobGraph) -> Result<Fitted> {
    let (mut checkpoint, mut planned) = (checkpoint.clone(), submitted.nodes.clone());
    let tables: Vec<Vec<_>> = planned.iter_mut().map(|node| options_mut(&mut node.operator)).collect();
    let retired =
        graph.nodes.iter().position(|node| node.heritage.purpose == Purpose::Retired).unwrap_or(graph.nodes.len());
    for (index, node) in graph.nodes[..retired].iter_mut().enumerate() {
        let own = tables.get(node.heritage.origin.unwrap_or(index)).into_iter().flatten();
        for (table, options) in options_mut(&mut node.operator) {
            if let Some((_, now)) = own.clone().chain(tables.iter().flatten()).find(|(other, _)| *other == table) {
                options.clone_from(now);
            }
        }
    }
    if checkpoint.nodes[retired..].iter().all(|state| state.committables.is_empty()) {
        checkpoint.nodes.truncate(retired);
        graph.nodes.truncate(retired);
        graph.chains.retain(|chain| chain.nodes[0] < retired);
    }
    graph.settings = submitted.settings.clone();
    checkpoint.graph = without_secrets(&graph).to_json()?;
    let report = Report { operators: kept(&Version::new(&graph, Some(&checkpoint))), ..Report::default() };
    Ok(Fitted { graph, checkpoint, report })
}

/// For a change of which nothing can be kept, since a batch job has no state between its start and its end.
pub fn afresh(checkpoint: &Checkpoint, old: &Version<'_>, graph: &JobGraph) -> Result<Fitted> {
    let (new, mut report) = (Version::new(graph, None), Report { edited: true, ..Report::default() });
    for (version, fate) in [(&new, Fate::StartsEmpty), (old, Fate::Dropped)] {
        let nodes = version.stateful_before(&version.sinks()).into_iter();
        report.operators.extend(nodes.map(|node| OperatorReport::new(name(version, node), fate, version.bytes(node))));
    }
    report.refusals.extend(
        (checkpoint.id > 0).then(|| "a batch job keeps no state through an edit, so it would start again".into()),
    );
    let mut fresh = Checkpoint { id: checkpoint.id, ..initial(graph, checkpoint.lineage)? };
    fresh.nodes.iter_mut().for_each(|state| state.state_id += checkpoint.last_state_id);
    fresh.last_state_id += checkpoint.last_state_id;
    Ok(Fitted { graph: with_options(graph, |_| {}), checkpoint: fresh, report })
}

pub fn assemble(
    checkpoint: &Checkpoint,
    old: &Version<'_>,
    new: &Version<'_>,
    mut parts: Vec<Part>,
    mut report: Report,
) -> Result<Fitted> {
    let (mut states, mut last_id) = (Vec::<NodeState>::new(), checkpoint.last_state_id);
    // The old nodes whose ids go on, and the new ids that start as copies of old ones.
    let (mut continued, mut copies) = (HashSet::new(), Vec::new());
    for part in &parts {
        let inputs = || part.node.inputs.iter().map(|input| &states[input.node]);
        let has_ended = inputs().len() > 0 && inputs().all(|input| input.output_watermark == ENDED);
        last_id += 1;
        let fresh = unstarted(last_id, if has_ended { ENDED } else { i64::MIN });
        let Some(earlier) = part.old else {
            states.push(NodeState { unlisted: part.node.inputs.is_empty(), ..fresh });
            continue;
        };
        let mut state = checkpoint.nodes[earlier].clone();
        let writes_there = match (written(&part.node.operator), written(&old.nodes[earlier].operator)) {
            (Some(now), Some(before)) => moved(now, before).is_none(),
            (now, before) => now.is_some() == before.is_some(),
        };
        if !(writes_there && continued.insert(earlier)) {
            copies.push((state.state_id, last_id));
            (state.state_id, state.committables, state.gauges) = (last_id, Vec::new(), None);
        }
        if let Operator::Sink(_) = part.node.operator {
            let watermark = if state.watermark == ENDED { fresh.watermark } else { state.watermark };
            let NodeState { state_id, committables, gauges, .. } = state;
            state = NodeState { committables, gauges, ..unstarted(state_id, watermark) };
        }
        states.push(state);
    }

    for (node, state) in checkpoint.nodes.iter().enumerate().filter(|(node, _)| !continued.contains(node)) {
        match written(&old.nodes[node].operator).filter(|_| !state.committables.is_empty()) {
            Some(table) if has_secrets(table) => report.refusals.push(format!(
                "the last rows for table \"{}\" may not be committed, and its credentials are not in the checkpoint",
                table.name
            )),
            Some(table) => {
                last_id += 1;
                parts.extend(retired(table, parts.len()).map(|node| Part { node, old: None, key_order: Vec::new() }));
                let sink = NodeState { committables: state.committables.clone(), ..unstarted(state.state_id, ENDED) };
                states.extend([unstarted(last_id, ENDED), sink]);
            }
            None => {}
        }
    }
    let is_single = |node: &Node| {
        node.heritage
            .origin
            .is_none_or(|origin| new.graph.chains.iter().any(|chain| chain.single && chain.nodes[0] == origin))
    };
    let (nodes, chains) = place(parts, is_single, &Vec::from_iter(states.iter().map(|state| state.watermark == ENDED)));
    let graph = JobGraph { settings: new.graph.settings.clone(), nodes, chains, unshared: None };
    let checkpoint = Checkpoint {
        snapshots: snapshots(&checkpoint.snapshots, &states, &copies),
        nodes: states,
        graph: without_secrets(&graph).to_json()?,
        plan: plan_hash(new.graph)?,
        last_state_id: last_id,
        ..checkpoint.clone()
    };
    Ok(Fitted { graph, checkpoint, report })
}

/// A source without rows, which is to be at `place`, and a sink for it.
fn retired(table: &Table, place: usize) -> [Node; 2] {
    let input = Input { node: place, exchange: Exchange::Chained, ttl: None };
    [(Operator::Values(Vec::new()), Vec::new()), (Operator::Sink(Sink::Table(table.clone())), vec![input])].map(
        |(operator, inputs)| Node {
            fingerprint: Fingerprint(0),
            operator,
            inputs,
            schema: table.columns.clone(),
            updating: false,
            has_no_strays: true,
            upsert_keys: Vec::new(),
            heritage: Heritage { purpose: Purpose::Retired, ..Heritage::default() },
        },
    )
}

/// What is left of `old` for these nodes. Each of `copies` is an old state id and a new one that has the same state.
fn snapshots(old: &[StateSnapshot], states: &[NodeState], copies: &[(u32, u32)]) -> Vec<StateSnapshot> {
    let renamed = |snapshot: &StateSnapshot, ids: &HashMap<u32, u32>| {
        let mut renamed = snapshot.clone();
        renamed.operators = snapshot.operators.iter().filter_map(|id| ids.get(id).copied()).collect();
        renamed.closed_until =
            snapshot.closed_until.iter().filter_map(|(id, time)| Some((*ids.get(id)?, *time))).collect();
        renamed.sizes = snapshot.sizes.iter().filter_map(|(id, size)| Some((*ids.get(id)?, *size))).collect();
        renamed.tables.retain_mut(|table| ids.get(&table.operator).map(|id| table.operator = *id).is_some());
        renamed
    };
    let kept = states.iter().map(|state| (state.state_id, state.state_id)).collect();
    let mut all: Vec<_> = old.iter().map(|snapshot| renamed(snapshot, &kept)).collect();
    for (snapshot, &(from, to)) in old.iter().flat_map(|snapshot| copies.iter().map(move |copy| (snapshot, copy))) {
        all.push(StateSnapshot { copy_of: snapshot.copy_of.or(Some(from)), ..renamed(snapshot, &[(from, to)].into()) });
    }
    all.retain(|snapshot| !snapshot.operators.is_empty());
    all
}
