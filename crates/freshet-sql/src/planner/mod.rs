//! Turns logical plans into a job graph.
//!
//! 1. [`rewrite`] works on the logical plan: it removes subqueries, pushes predicates down and orders joins.
//! 2. [`lower`] tracks time attributes, picks an operator for each node, and refuses what cannot run.
//! 3. [`physical`] works on the operators: it prunes columns, merges projections, makes updates safe, and places
//!    exchanges and chains.

mod estimate;
mod explain;
mod exprs;
mod lower;
mod physical;
mod rewrite;
mod settings;
#[cfg(test)]
mod tests;
mod warnings;

pub use explain::{OperatorLabel, explain, label_operators};
pub(crate) use exprs::depth;
use freshet_data::{Error, Result};
use freshet_plan::{Connectors, JobGraph, Node, Operator};
pub(crate) use rewrite::set_operation;
pub use settings::{LengthEnforcer, NotNullEnforcer, PlanSettings, UpsertMaterialize};
pub use warnings::{Places, warnings};

use self::estimate::Estimator;
use crate::logical::Sink;

/// Between checkpoints, where rows for a store wait for them. It is how long Flink's sinks keep rows.
const DEFERRED_INTERVAL: std::time::Duration = std::time::Duration::from_secs(1);

/// Plans one job that feeds all of `sinks`.
pub fn compile(sinks: &[Sink], settings: &PlanSettings, connectors: &dyn Connectors) -> Result<(JobGraph, Places)> {
    let written: Vec<_> = sinks.iter().map(|sink| sink.input.clone()).collect();
    let plan = |copies: bool| {
        let mut estimator = Estimator::new(connectors);
        let (plans, has_held_back) = rewrite::rewrite(&written, settings, copies, &mut estimator)?;
        let steps = lower::lower(sinks, &plans, settings, connectors, estimator)?;
        let (mut graph, places) = physical::finish(&steps, settings)?;
        let waits = |node: &Node| match &node.operator {
            Operator::Sink(freshet_plan::Sink::Table(table)) => {
                connectors.sink(table).is_ok_and(|traits| traits.defers(node.updating))
            }
            _ => false,
        };
        if !settings.has_checkpoint_interval && graph.nodes.iter().any(waits) {
            graph.settings.checkpoint_interval = DEFERRED_INTERVAL;
        }
        Ok::<_, Error>((graph, places, has_held_back))
    };
    let (mut graph, places, has_held_back) = plan(false)?;
    if has_held_back && !settings.job.batch {
        // The job can do without this one, so it need not be possible.
        let unshared = plan(true).ok().map(|(unshared, ..)| Box::new(unshared));
        graph.unshared = unshared.filter(|unshared| unshared.nodes != graph.nodes);
    }
    Ok((graph, places))
}
