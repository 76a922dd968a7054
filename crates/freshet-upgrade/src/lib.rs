//! Fits an edited query to the state of a checkpoint. Never does I/O, and never sees a stored row.
//!
//! 1. [`version`] shows each of the two job graphs as its query meant it, without phases and marks.
//! 2. From each sink upwards, [`link`] compares what feeds a node in both versions, and [`pair`] decides whether a
//!    stateful node can go on with the state of an earlier one. Columns are compared as [`term`]s, never by name or place.
//! 3. [`build`] makes the graph to run: the new one, in the shape of the state that it keeps, with the conversions that
//!    operators apply as they read. [`place`] gives it exchanges and chains, and [`manifest`] its checkpoint.
//!
//! Invariant: a node keeps its state only if every retraction that it will get is of a row that it has, once converted.

mod branch;
mod build;
mod describe;
mod link;
mod manifest;
mod pair;
mod place;
mod report;
mod split;
mod table;
mod term;
mod twins;
mod version;

pub use describe::{Described, column_names, operators};
use freshet_data::Result;
use freshet_plan::JobGraph;
use freshet_plan::proto::Checkpoint;
pub use manifest::{initial, stored_graph, without_secrets};
pub use report::{ColumnReport, Fate, OperatorReport, Report};

use self::version::Version;

pub struct Fitted {
    /// What to run.
    pub graph: JobGraph,
    /// Its nodes are those of `graph`. New sources are `unlisted`.
    pub checkpoint: Checkpoint,
    pub report: Report,
}

/// Fits as though any loss of state were allowed: [`Report::check`] says whether there is one. Fitting the result, or a
/// later checkpoint of its run, to the same `graph` changes nothing but the tables' options.
pub fn fit(checkpoint: &Checkpoint, graph: &JobGraph) -> Result<Fitted> {
    manifest::guarded(|| best_fit(checkpoint, graph))
}

fn best_fit(checkpoint: &Checkpoint, graph: &JobGraph) -> Result<Fitted> {
    let stored = stored_graph(checkpoint)?;
    if let Some(submitted) = manifest::unedited(checkpoint, &stored, graph)? {
        return manifest::resume(checkpoint, stored, submitted);
    }
    let old = Version::new(&stored, Some(checkpoint));
    if stored.settings.batch || graph.settings.batch {
        return manifest::afresh(checkpoint, &old, graph);
    }
    let mut best: Option<Fitted> = None;
    for variant in graph.variants() {
        let fitted = build::build(checkpoint, &old, &Version::new(variant, None))?;
        if best.as_ref().is_none_or(|best| fitted.report.cost() < best.report.cost()) {
            best = Some(fitted);
        }
    }
    Ok(best.expect("a graph is one of its own variants"))
}
