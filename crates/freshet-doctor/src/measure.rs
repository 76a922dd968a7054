//! The metrics of a whole job that rules are written on.

use std::time::Duration;

use freshet_api::{JobState, RuleMetric};
use freshet_metrics::{RunMetrics, Shares};
use freshet_plan::Operator;
use freshet_plan::proto::NodeMeasures;

use crate::Patient;
use crate::chart::load;

const RATES_OVER: Duration = Duration::from_secs(4);

/// `None` if the job has no such measure now. One that has ended has none, but for `running` if it failed.
pub fn measure(patient: Patient<'_>, metric: RuleMetric) -> Option<f64> {
    let (status, metrics) = (patient.status, patient.metrics);
    if !status.state.is_active() {
        return (metric == RuleMetric::Running && status.state == JobState::Failed).then_some(0.0);
    }
    // The first sample has too little time behind it to give a rate.
    let run = || metrics.running().filter(|run| run.samples.len() > 1);
    let seconds_since = |then: i64| patient.now_ms.saturating_sub(then) as f64 / 1000.0;
    let is_source = |operator: &Operator| matches!(operator, Operator::Source(_));
    let is_sink = |operator: &Operator| matches!(operator, Operator::Sink(_));
    Some(match metric {
        RuleMetric::Running => f64::from(status.state == JobState::Running),
        RuleMetric::Restarts => status.restarts.into(),
        RuleMetric::RowsRead => status.rows_read as f64,
        RuleMetric::LateRows => status.late_rows as f64,
        RuleMetric::BadRecords => status.bad_records as f64,
        RuleMetric::Lag => status.lag.values().copied().reduce(u64::saturating_add)? as f64,
        RuleMetric::RowsReadPerSecond => rate(run()?, is_source, |part| part.rows_out),
        RuleMetric::RowsWrittenPerSecond => rate(run()?, is_sink, |part| part.rows_in),
        RuleMetric::LateRowsPerSecond => rate(run()?, |_| true, |part| part.late_rows),
        RuleMetric::BadRecordsPerSecond => rate(run()?, is_source, |part| part.bad_records),
        RuleMetric::WatermarkDelaySeconds => seconds_since(run()?.watermark()?),
        RuleMetric::Busy => run()?.over(RATES_OVER).iter().map(load).fold(0.0, f64::max),
        RuleMetric::Blocked => {
            run()?.over(RATES_OVER).iter().map(|task| task.share(task.blocked_us)).fold(0.0, f64::max)
        }
        RuleMetric::StateBytes => {
            let run = run()?;
            let sizes = run.stored_bytes.iter().enumerate();
            sizes.map(|(node, stored)| run.sum(node, &run.latest).state_bytes.max(*stored) as f64).sum()
        }
        RuleMetric::CheckpointSeconds => metrics.checkpoints.recent.back()?.duration_ms as f64 / 1000.0,
        RuleMetric::CheckpointAgeSeconds => {
            seconds_since(Some(metrics.checkpoints.since_ms).filter(|since| *since > 0)?)
        }
    })
}

fn rate(run: &RunMetrics, counts: fn(&Operator) -> bool, count: fn(&NodeMeasures) -> u64) -> f64 {
    let recent = run.over(RATES_OVER);
    let nodes = (0..run.graph.nodes.len()).filter(|&node| counts(&run.graph.nodes[node].operator));
    nodes.flat_map(|node| run.of_node(node, &recent)).map(|(task, part)| task.per_second(count(part))).sum()
}
