//! The version of a job that has some of its operators set otherwise. An upgrade to it does the rest.

use std::collections::BTreeMap;

use freshet_data::Result;
use freshet_plan::proto::JobDefinition;
use freshet_plan::{JobGraph, TWEAK_PREFIX, Tweak, tune};

/// Its SQL gains the settings as comments, so that the job's history shows them.
pub fn tuned(definition: JobDefinition, settings: BTreeMap<String, String>) -> Result<JobDefinition> {
    let (mut sql, mut tweaks) = (definition.sql.trim_end().to_owned() + "\n", Vec::new());
    for (key, value) in settings {
        tweaks.push(Tweak::parse(&key, &value)?);
        let (key, value) = (key.trim_start_matches(TWEAK_PREFIX), Vec::from_iter(value.split_whitespace()).join(" "));
        sql += &format!("-- Tuned: SET '{TWEAK_PREFIX}{key}' = '{value}';\n");
    }
    let mut graphs = definition.graphs.iter().map(|json| JobGraph::from_json(json)).collect::<Result<Vec<_>>>()?;
    tune(&mut graphs, &tweaks)?;
    Ok(JobDefinition { sql, graphs: graphs.iter().map(JobGraph::to_json).collect::<Result<_>>()?, ..definition })
}
