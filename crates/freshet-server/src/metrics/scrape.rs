//! Works out the subjects of one scrape: the cluster, its workers, and each active job with its operators and tables.
//!
//! Of a job that has ended nothing is left, but for one series that says that it has failed. Queries without a name come
//! and go too quickly to be worth a series.

use std::collections::BTreeMap;

use freshet_api::{JobState, JobStatus};
use freshet_coordinator::Leader;
use freshet_metrics::{JobMetrics, Shares, Usage, table_of};
use freshet_plan::Operator;
use freshet_sql::label_operators;

use super::WINDOW;
use super::diagram::has_state;
use super::exposition::{Exposition, Labels, labels};
use super::families::{self, JobFacts, OperatorFacts, TableFacts};

const STATES: [JobState; 7] = {
    use JobState::{Cancelled, Failed, Finished, Recovering, Running, Scheduling, Stopped};
    [Scheduling, Running, Recovering, Stopped, Finished, Failed, Cancelled]
};

#[derive(Default)]
struct Subjects {
    jobs: Vec<(Labels, JobFacts)>,
    operators: Vec<(Labels, OperatorFacts)>,
    sources: Vec<(Labels, TableFacts)>,
    lookups: Vec<(Labels, TableFacts)>,
    sinks: Vec<(Labels, TableFacts)>,
    partitions: Vec<(Labels, u64)>,
}

/// `leader` is `None` on a standby.
pub fn scrape(leader: Option<&Leader>, now_ms: i64) -> Exposition {
    let mut page = Exposition::default();
    page.add(families::LEADER, &[(Labels::default(), leader.is_some())]);
    let Some(leader) = leader else { return page };
    page.add(families::PROCESS, &[(Labels::default(), freshet_worker::measure_process())]);

    let measured = leader.metrics.workers();
    let workers = leader.workers().into_iter().map(|worker| {
        let measures = measured.iter().rfind(|(address, _)| **address == worker.address).map(|(_, own)| *own);
        (worker.address.clone(), (worker, measures))
    });
    // A worker that has come back is listed twice until its old connection times out.
    let workers =
        BTreeMap::from_iter(workers).into_iter().map(|(address, facts)| (labels([("worker", &address)]), facts));
    let workers = Vec::from_iter(workers);
    page.add(families::CLUSTER, &[(Labels::default(), workers.len())]);
    page.add(families::WORKER, &workers);

    let mut statuses = leader.statuses();
    statuses.retain(|status| leader.job(&status.name).is_ok_and(|job| !job.view.borrow().transient));
    let in_state = |state| statuses.iter().filter(move |status| status.state == state);
    page.add(families::STATE, &STATES.map(|state| (labels([("state", &state.to_string())]), in_state(state).count())));
    let failed = in_state(JobState::Failed).map(|status| (labels([("job_name", &status.name)]), ()));
    page.add(families::FAILED, &Vec::from_iter(failed));

    let mut subjects = Subjects::default();
    for status in statuses.iter().filter(|status| status.state.is_active()) {
        let metrics = leader.metrics.job(&status.name);
        metrics.gauges.iter().for_each(|gauges| page.add_gauges(&status.name, gauges));
        subjects.add_nodes(&status.name, &metrics, now_ms);
        subjects.add_job(status, metrics, now_ms);
    }
    page.add(families::JOB, &subjects.jobs);
    page.add(families::OPERATOR, &subjects.operators);
    page.add(families::SOURCE, &subjects.sources);
    page.add(families::PARTITION, &subjects.partitions);
    page.add(families::LOOKUP, &subjects.lookups);
    page.add(families::SINK, &subjects.sinks);
    page
}

impl Subjects {
    fn add_job(&mut self, status: &JobStatus, metrics: JobMetrics, now_ms: i64) {
        let lately = metrics.running().map(|run| run.over(WINDOW)).unwrap_or_default();
        let facts = JobFacts {
            status: status.clone(),
            busy: lately.iter().map(|task| task.share(task.busy_us())).reduce(f64::max),
            blocked: lately.iter().map(|task| task.share(task.blocked_us)).reduce(f64::max),
            metrics,
            now_ms,
        };
        self.jobs.push((labels([("job_name", &status.name)]), facts));
    }

    fn add_nodes(&mut self, job: &str, metrics: &JobMetrics, now_ms: i64) {
        let Some(run) = &metrics.run else { return };
        let running = run.ended_ms.is_none();
        // A job may read, look up or write one table in several places.
        let (mut tables, mut partitions) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
        for (node, label) in label_operators(&run.graph).iter().enumerate() {
            let planned = &run.graph.nodes[node];
            let (operator, totals) = (&planned.operator, metrics.totals(node));
            let delay_ms = totals.node.watermark.filter(|_| running).map(|watermark| now_ms.saturating_sub(watermark));
            let (name, id) = (format!("#{} {}", label.number, label.kind), run.ids[node].to_string());
            let facts = OperatorFacts {
                totals,
                tasks: run.of_node(node, &run.latest).filter(|_| running).count(),
                stored_bytes: has_state(operator, label).then_some(run.stored_bytes[node]),
                can_drop_late: has_state(operator, label)
                    || matches!(operator, Operator::Aggregate(_) | Operator::MarkLate(_)),
                delay_ms,
            };
            self.operators.push((labels([("job_name", job), ("operator", &name), ("id", &id)]), facts));

            let Some((usage, table)) = Usage::of(planned).zip(table_of(planned)) else { continue };
            let first = || TableFacts { counts: metrics.table_totals(usage, Some(table)), lag: None, delay_ms: None };
            let facts = tables.entry((usage, table)).or_insert_with(first);
            facts.delay_ms = facts.delay_ms.max(delay_ms);
            for (split, lag) in run.splits(node).filter(|_| running).filter_map(|split| Some((&split.id, split.lag?))) {
                *facts.lag.get_or_insert(0) += lag;
                *partitions.entry((table, split)).or_default() += lag;
            }
        }
        for ((usage, table), facts) in tables {
            let all = match usage {
                Usage::Read => &mut self.sources,
                Usage::LookedUp => &mut self.lookups,
                Usage::Written => &mut self.sinks,
            };
            all.push((labels([("job_name", job), ("table", table)]), facts));
        }
        for ((table, split), lag) in partitions {
            self.partitions.push((labels([("job_name", job), ("table", table), ("partition", split)]), lag));
        }
    }
}
