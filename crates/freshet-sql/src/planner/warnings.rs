//! What may go wrong with a job that can run: state that grows for as long as it does.

use std::collections::{HashMap, HashSet};

use freshet_data::{Error, Span};
use freshet_plan::{Fingerprint, JobGraph};

/// Where in the SQL each operator comes from.
pub type Places = HashMap<Fingerprint, Span>;

/// At most one for each place, since one clause may become several operators.
pub fn warnings(graph: &JobGraph, places: &Places) -> Vec<Error> {
    let mut seen = HashSet::new();
    let growths = graph.unlimited_state().into_iter().filter(|growth| !growth.is_copy);
    let warnings = growths.filter_map(|growth| {
        let span = *places.get(&graph.nodes[growth.node].fingerprint)?;
        let message = format!(
            "unbounded state: this {} keeps {}, and table \"{}\" never ends",
            growth.what, growth.keeps, growth.table
        );
        seen.insert(span).then(|| Error::invalid(message).with_hint(growth.remedy).at(span))
    });
    warnings.collect()
}
