//! A job's graph as the API shows it. Operators are described as `explain` describes them, so no table's options appear.

use freshet_api::{DiagramChain, DiagramEdge, DiagramOperator, DiagramState, DiagramTask, ExchangeKind, JobDiagram};
use freshet_data::{Error, Result};
use freshet_metrics::{JobMetrics, RunMetrics, Shares, table_of};
use freshet_plan::proto::{NodeMeasures, TaskMeasures};
use freshet_plan::{Exchange, Operator};
use freshet_sql::{OperatorLabel, label_operators};

use super::WINDOW;

/// Of the graph of `metrics.run`, which has no measures unless the job is `running`.
pub fn diagram(metrics: &JobMetrics, running: bool, now_ms: i64) -> Result<JobDiagram> {
    let run = metrics.run.as_ref().ok_or_else(|| Error::internal("the job has no graph"))?;
    let drawing =
        Drawing { metrics, run, running, now_ms, labels: label_operators(&run.graph), lately: run.over(WINDOW) };
    let chains = run.graph.chains.iter().zip(1..);
    let nodes = || chains.clone().flat_map(|(chain, number)| chain.nodes.iter().map(move |&node| (node, number)));
    Ok(JobDiagram {
        running,
        chains: (0..run.graph.chains.len()).map(|chain| drawing.chain(chain)).collect(),
        operators: nodes().map(|(node, chain)| drawing.operator(node, chain)).collect(),
        edges: nodes().flat_map(|(node, _)| drawing.edges_into(node)).collect(),
    })
}

struct Drawing<'a> {
    metrics: &'a JobMetrics,
    run: &'a RunMetrics,
    running: bool,
    now_ms: i64,
    labels: Vec<OperatorLabel>,
    lately: Vec<TaskMeasures>,
}

/// Whether it keeps rows or sums, as opposed to positions or pending commits.
pub fn has_state(operator: &Operator, label: &OperatorLabel) -> bool {
    label.state.is_some() && !matches!(operator, Operator::Source(_) | Operator::Sink(_))
}

fn hit_rate(asked: u64, missed: u64) -> Option<f64> {
    (asked > 0).then(|| 1.0 - missed as f64 / asked as f64)
}

impl Drawing<'_> {
    fn rate(&self, node: usize, count: fn(&NodeMeasures) -> u64) -> f64 {
        self.run.of_node(node, &self.lately).map(|(task, part)| task.per_second(count(part))).sum()
    }

    fn chain(&self, index: usize) -> DiagramChain {
        let chain = &self.run.graph.chains[index];
        let task = |((task, head), worker): ((&TaskMeasures, &NodeMeasures), _)| DiagramTask {
            worker: String::from(worker),
            busy: task.share(task.busy_us()),
            blocked: task.share(task.blocked_us),
            rows_per_second: task.per_second(head.rows_in),
            ended: task.ended,
        };
        let workers = self.run.slots.iter().map(|worker| &**worker).filter(|_| self.running);
        let tasks: Vec<_> = self.run.of_node(chain.nodes[0], &self.lately).zip(workers).map(task).collect();
        DiagramChain {
            number: index as u32 + 1,
            operators: chain.nodes.iter().map(|&node| self.labels[node].number).collect(),
            parallelism: chain.tasks(self.run.slots.len() as u32),
            busy: tasks.iter().map(|task| task.busy).fold(0.0, f64::max),
            blocked: tasks.iter().map(|task| task.blocked).fold(0.0, f64::max),
            tasks,
        }
    }

    fn operator(&self, node: usize, chain: u32) -> DiagramOperator {
        let (run, label, operator) = (self.run, &self.labels[node], &self.run.graph.nodes[node].operator);
        let (totals, lately) = (self.metrics.totals(node).node, run.sum(node, &self.lately));
        let state = label.state.filter(|_| has_state(operator, label)).map(|holds| DiagramState {
            holds: holds.into(),
            memory_bytes: totals.state_bytes,
            keys_in_memory: totals.state_keys,
            stored_bytes: run.stored_bytes[node],
            hit_rate: hit_rate(lately.state_lookups, lately.state_misses),
        });
        DiagramOperator {
            number: label.number,
            id: run.ids[node].to_string(),
            kind: label.kind.into(),
            table: table_of(&run.graph.nodes[node]).map(str::to_owned),
            detail: label.detail.clone(),
            chain,
            rows_in: totals.rows_in,
            rows_out: totals.rows_out,
            rows_in_per_second: self.rate(node, |part| part.rows_in),
            rows_out_per_second: self.rate(node, |part| part.rows_out),
            busy: run.of_node(node, &self.lately).map(|(task, part)| task.share(part.busy_us)).fold(0.0, f64::max),
            late_rows: totals.late_rows,
            bad_records: totals.bad_records,
            watermark: totals.watermark,
            watermark_delay_ms: totals.watermark.map(|watermark| self.now_ms.saturating_sub(watermark)),
            time_held_by: run.holder(node).map(|holder| holder.split.id.clone()),
            lag: run.lag(node),
            state,
            lookup_hit_rate: hit_rate(lately.lookups, lately.lookup_misses),
        }
    }

    fn edges_into(&self, node: usize) -> impl Iterator<Item = DiagramEdge> {
        self.run.graph.nodes[node].inputs.iter().map(move |input| {
            let (exchange, keys) = match &input.exchange {
                Exchange::Chained => (ExchangeKind::Chained, &[][..]),
                Exchange::Forward => (ExchangeKind::Forward, &[][..]),
                Exchange::Broadcast => (ExchangeKind::Broadcast, &[][..]),
                Exchange::Hash(keys) if keys.is_empty() => (ExchangeKind::Gather, &[][..]),
                Exchange::Hash(keys) => (ExchangeKind::Hash, &keys[..]),
            };
            DiagramEdge {
                from: self.labels[input.node].number,
                to: self.labels[node].number,
                exchange,
                keys: keys.iter().map(|&key| self.run.graph.nodes[input.node].schema[key].name.clone()).collect(),
                rows_per_second: self.rate(input.node, |part| part.rows_out),
            }
        })
    }
}
