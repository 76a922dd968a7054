//! Places exchanges, splits aggregates into a local and a global phase, and joins the rest into chains.
//!
//! An operator with keys gets a hash exchange unless its input is already divided by exactly those. Nothing is ever
//! rebalanced, so a row and its retraction always take the same path.

use freshet_data::{Field, TypeKind};
use freshet_plan::{
    Aggregate, Chain, Exchange, Heritage, Input, JobGraph, JoinKind, Matching, Node, Operator, Phase, Time, Windowing,
};

use super::changelog::{key_through, positions};
use super::fingerprint::{fingerprints, local_phase};
use super::updates::sink_key;
use super::{Step, Steps};
use crate::planner::{Places, PlanSettings};

/// Where a step runs.
struct Placed {
    node: usize,
    chain: usize,
    /// Lists of its columns by whose hash its rows are divided among tasks.
    divided_by: Vec<Vec<usize>>,
}

pub fn place(steps: &Steps, settings: &PlanSettings) -> (JobGraph, Places) {
    let mut graph = JobGraph { settings: settings.job.clone(), nodes: Vec::new(), chains: Vec::new(), unshared: None };
    let mut placed: Vec<Placed> = Vec::new();
    let mut places = Places::new();
    for (step, fingerprint) in steps.list.iter().zip(fingerprints(steps)) {
        places.insert(fingerprint, step.span);
        let sources: Vec<_> = step.inputs.iter().map(|&input| &placed[input]).collect();
        let is_single = |source: &Placed| graph.chains[source.chain].single;
        let keys: Vec<_> = (0..sources.len()).map(|side| keys(step, side)).collect();
        // Only the first of a chain can put off the end of its task, as rows that wait for a retry need.
        let retries = matches!(&step.operator, Operator::LookupJoin(join) if join.retry.is_some());
        let can_chain = sources.len() == 1 && step.operator != Operator::Union && !retries;
        let local = if can_chain { Exchange::Chained } else { Exchange::Forward };
        let input = |(side, source): (usize, &&Placed)| {
            let exchange = match &keys[side] {
                None if step.broadcast && side == 1 => Exchange::Broadcast,
                Some(keys) if !(source.divided_by.contains(keys) || keys.is_empty() && is_single(source)) => {
                    Exchange::Hash(keys.clone())
                }
                _ => local.clone(),
            };
            Input { node: source.node, exchange, ttl: step.ttl.get(side).copied().flatten() }
        };
        let mut inputs: Vec<_> = sources.iter().enumerate().map(input).collect();
        let single = match keys.first() {
            None => step.single || matches!(step.operator, Operator::Values(_)),
            Some(Some(keys)) => keys.is_empty(),
            Some(None) if step.broadcast => is_single(sources[0]),
            Some(None) => sources.iter().all(|source| is_single(source)),
        };

        let mut operator = step.operator.clone();
        if let Operator::Aggregate(aggregate) = &mut operator
            && inputs[0].exchange != Exchange::Chained
            && settings.local_aggregation
            && can_split(
                aggregate,
                steps[step.inputs[0]].updating,
                graph.nodes[sources[0].node].has_no_strays && step.ttl[0].is_none(),
            )
        {
            let source = &graph.nodes[sources[0].node];
            let node = Node {
                fingerprint: local_phase(fingerprint),
                operator: Operator::Aggregate(Aggregate { phase: Phase::Local, ..aggregate.clone() }),
                inputs: vec![Input { node: sources[0].node, exchange: Exchange::Chained, ttl: None }],
                schema: [&source.schema[..], &[Field::new("$partial", TypeKind::BYTES.nullable())]].concat(),
                updating: source.updating,
                has_no_strays: source.has_no_strays,
                upsert_keys: Vec::new(),
                heritage: Heritage::default(),
            };
            aggregate.phase = Phase::Global;
            inputs[0].node = graph.nodes.len();
            graph.chains[sources[0].chain].nodes.push(graph.nodes.len());
            graph.nodes.push(node);
        }

        let chain = if inputs.first().is_some_and(|input| input.exchange == Exchange::Chained) {
            sources[0].chain
        } else {
            graph.chains.push(Chain { nodes: Vec::new(), single, parallelism: None });
            graph.chains.len() - 1
        };
        let arrives_divided = |(side, source): (usize, &&Placed)| match &keys[side] {
            Some(keys) if !inputs.iter().all(|input| input.exchange == Exchange::Chained) => vec![keys.clone()],
            _ => source.divided_by.clone(),
        };
        let arrivals: Vec<_> = sources.iter().enumerate().map(arrives_divided).collect();
        let divided_by = if single { Vec::new() } else { divided_by(step, steps, arrivals) };
        let has_no_strays = !step.updating
            || step.ttl == [None; 2]
                && match step.operator {
                    Operator::Source(_) => false,
                    Operator::Normalize { .. } | Operator::Aggregate(_) | Operator::FiringAggregate(_) => true,
                    _ => sources.iter().all(|source| graph.nodes[source.node].has_no_strays),
                };
        placed.push(Placed { node: graph.nodes.len(), chain, divided_by });
        graph.chains[chain].nodes.push(graph.nodes.len());
        let (schema, updating, upsert_keys) = (step.fields.clone(), step.updating, step.upsert_keys.clone());
        graph.nodes.push(Node {
            fingerprint,
            operator,
            inputs,
            schema,
            updating,
            has_no_strays,
            upsert_keys,
            heritage: Heritage::default(),
        });
    }
    (graph, places)
}

/// For each step, lists of its columns by whose hash its rows are sure to be divided once it is placed.
pub(super) fn divisions(steps: &Steps) -> Vec<Vec<Vec<usize>>> {
    let mut all: Vec<Vec<Vec<usize>>> = Vec::new();
    for step in &steps.list {
        let arrival =
            |(side, &input): (usize, &usize)| keys(step, side).map_or_else(|| all[input].clone(), |keys| vec![keys]);
        all.push(divided_by(step, steps, step.inputs.iter().enumerate().map(arrival).collect()));
    }
    all
}

/// The columns by which a step needs one input divided. An empty list asks for one task, and `None` for nothing.
fn keys(step: &Step, side: usize) -> Option<Vec<usize>> {
    step.operator.keys(side).filter(|_| !step.broadcast).or_else(|| sink_key(step).map(<[usize]>::to_vec))
}

fn can_split(aggregate: &Aggregate, updating_input: bool, has_no_strays: bool) -> bool {
    // The clock has to be read where the window is closed.
    let by_clock = match aggregate.window {
        Some(Windowing::Assign(window)) => window.time == Time::Processing,
        Some(Windowing::Attached(window)) => window.processing_time,
        None => false,
    };
    !by_clock && (!updating_input || has_no_strays) && aggregate.calls.iter().all(|call| call.combine(updating_input))
}

/// How a step's output is divided, when each input arrives divided by all of its `arrivals`.
fn divided_by(step: &Step, steps: &Steps, arrivals: Vec<Vec<Vec<usize>>>) -> Vec<Vec<usize>> {
    let Some(first) = arrivals.first() else { return Vec::new() };
    let through = |output: &[usize]| first.iter().filter_map(|key| positions(key, output)).collect();
    let joined = |matching: &Matching| {
        let left_width = steps[step.inputs[0]].fields.len();
        let mut keys = if matching.kind.keeps_unmatched(1) { Vec::new() } else { first.clone() };
        if !step.broadcast && matches!(matching.kind, JoinKind::Inner | JoinKind::Right) {
            keys.extend(arrivals[1].iter().map(|key| key.iter().map(|column| left_width + column).collect()));
        }
        keys.iter().filter_map(|key| positions(key, &matching.output)).collect()
    };
    match &step.operator {
        Operator::Calc(calc) => first.iter().filter_map(|key| key_through(key, &calc.projections)).collect(),
        Operator::Expand(rows) => {
            let agreed = |key: &Vec<usize>| {
                let place = key_through(key, &rows[0])?;
                rows.iter().all(|row| place.iter().all(|&column| row[column] == rows[0][column])).then_some(place)
            };
            first.iter().filter_map(agreed).collect()
        }
        Operator::Union => first.iter().filter(|key| arrivals.iter().all(|keys| keys.contains(key))).cloned().collect(),
        Operator::Unnest(unnest) => through(&unnest.keep),
        Operator::LookupJoin(join) => through(&join.keep),
        Operator::Aggregate(aggregate) => through(&aggregate.keys),
        Operator::FiringAggregate(aggregate) => through(&aggregate.keys),
        Operator::MatchRecognize(pattern) => through(&pattern.partition),
        Operator::Join(join) => joined(&join.matching),
        Operator::IntervalJoin(join) => joined(&join.matching),
        Operator::TemporalJoin(join) => joined(&join.matching),
        _ => first.iter().filter(|key| key.iter().all(|&column| column < step.fields.len())).cloned().collect(),
    }
}
