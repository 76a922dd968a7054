//! The version of a job that has some of its operators set otherwise. An upgrade to it does the rest.
//!
//! A setting stays with its operator through later upgrades, until the script itself gives that operator another value.

use std::collections::BTreeMap;

use freshet_data::{Error, Result};
use freshet_plan::proto::{Checkpoint, JobDefinition, Tuned};
use freshet_plan::{Fingerprint, JobGraph, TWEAK_PREFIX, Tweak, tune};
use freshet_upgrade::{Fitted, fit, initial, stored_graph};

/// Starts the lines with which a version's SQL shows its settings.
const COMMENT: &str = "-- Tuned: SET ";

fn graphs(definition: &JobDefinition) -> Result<Vec<JobGraph>> {
    definition.graphs.iter().map(|json| JobGraph::from_json(json)).collect()
}

/// What a setting is in these graphs, if they have its operator.
fn value_in(graphs: &[JobGraph], id: Fingerprint, setting: &str) -> Option<String> {
    graphs.iter().find_map(|graph| {
        let node = graph.nodes.iter().find(|node| node.fingerprint == id)?;
        let placement = graph.settings.placements.get(&id);
        let millis = node.inputs.iter().map(|input| input.ttl.unwrap_or_default().as_millis().to_string());
        Some(match setting {
            "parallelism" => placement.and_then(|own| own.parallelism).unwrap_or_default().to_string(),
            "chain" => placement.is_none_or(|own| !own.unchained).to_string(),
            _ => Vec::from_iter(millis).join(","),
        })
    })
}

pub fn tuned(mut definition: JobDefinition, settings: BTreeMap<String, String>) -> Result<JobDefinition> {
    let (mut graphs, mut tweaks) = (graphs(&definition)?, Vec::new());
    for (key, value) in settings {
        tweaks.push(Tweak::parse(&key, &value)?);
        let (id, setting) = Tweak::parse_key(&key)?;
        let first = || Tuned { planned: value_in(&graphs, id, setting).unwrap_or_default(), ..Tuned::default() };
        definition.tuning.entry(format!("{id}.{setting}")).or_insert_with(first).value =
            Vec::from_iter(value.split_whitespace()).join(" ");
    }
    tune(&mut graphs, &tweaks)?;
    definition.tuning.retain(|key, Tuned { planned, .. }| {
        Tweak::parse_key(key).is_ok_and(|(id, setting)| value_in(&graphs, id, setting).as_ref() != Some(planned))
    });
    let script = Vec::from_iter(definition.sql.trim_end().lines().filter(|line| !line.starts_with(COMMENT)));
    let mut sql = script.join("\n") + "\n";
    for (key, Tuned { value, .. }) in BTreeMap::from_iter(&definition.tuning) {
        sql += &format!("{COMMENT}'{TWEAK_PREFIX}{key}' = '{value}';\n");
    }
    Ok(JobDefinition { sql, graphs: graphs.iter().map(JobGraph::to_json).collect::<Result<_>>()?, ..definition })
}

/// `new` with the settings of `old`, and a warning for each that lapses. `old` is at job `step`, and has this `state`.
pub fn carried(
    old: &JobDefinition,
    new: JobDefinition,
    step: usize,
    state: Option<Checkpoint>,
) -> Result<(JobDefinition, Vec<Error>)> {
    if old.tuning.is_empty() {
        return Ok((new, Vec::new()));
    }
    let (before, now) = (graphs(old)?, graphs(&new)?);
    let heirs = match before.get(step).zip(now.get(step)) {
        Some((before, now)) => heirs(&state.map_or_else(|| initial(before, 0), Ok)?, now)?,
        None => BTreeMap::new(),
    };
    let (mut settings, mut warnings) = (BTreeMap::new(), Vec::new());
    for (key, Tuned { value, planned }) in BTreeMap::from_iter(&old.tuning) {
        let (id, setting) = Tweak::parse_key(key)?;
        let heir =
            [id].into_iter().chain(heirs.get(&id).copied()).find_map(|id| Some((id, value_in(&now, id, setting)?)));
        let why = match heir {
            Some((heir, given)) if given == *planned => {
                settings.insert(format!("{heir}.{setting}"), value.clone());
                continue;
            }
            Some((_, given)) if Some(&given) == value_in(&before, id, setting).as_ref() => continue,
            Some(_) => "the script now gives it another value",
            None => "its operator is gone, or starts anew",
        };
        let warning = Error::invalid(format!("the tuned setting {key}={value} no longer applies: {why}"));
        warnings.push(warning.with_hint("`freshet tune` sets it on the new version"));
    }
    let unfit = |error: Error| {
        let hint = "take that setting back with `freshet tune` first, or give the script a SET for it";
        error.context("the new version cannot have what `tune` has set").with_hint(hint)
    };
    Ok((tuned(new, settings).map_err(unfit)?, warnings))
}

/// By the id of each operator of the checkpoint, that of the one in `graph` which goes on with its state.
fn heirs(checkpoint: &Checkpoint, graph: &JobGraph) -> Result<BTreeMap<Fingerprint, Fingerprint>> {
    let ids = |graph: &JobGraph, checkpoint: &Checkpoint| -> BTreeMap<_, _> {
        checkpoint.nodes.iter().zip(&graph.nodes).map(|(state, node)| (state.state_id, node.fingerprint)).collect()
    };
    let Fitted { graph, checkpoint: fitted, .. } = fit(checkpoint, graph)?;
    let (before, now) = (ids(&stored_graph(checkpoint)?, checkpoint), ids(&graph, &fitted));
    Ok(before.into_iter().filter_map(|(state, id)| Some((id, *now.get(&state)?))).collect())
}
