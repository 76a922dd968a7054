use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_plan::proto::RunMeasures;
use freshet_plan::{Chain, Exchange, Fingerprint, Input, JobGraph, JobSettings, Node, Operator};

use super::*;

/// A chain of one node for each of `ids`, of which the first reads.
fn graph(ids: &[u64]) -> Arc<JobGraph> {
    let node = |(index, &id): (usize, &u64)| Node {
        fingerprint: Fingerprint(id),
        operator: Operator::Union,
        inputs: Vec::from_iter(index.checked_sub(1).map(|node| Input { node, exchange: Exchange::Forward, ttl: None })),
        schema: Vec::new(),
        updating: false,
        has_no_strays: true,
        upsert_keys: Vec::new(),
        heritage: Default::default(),
    };
    let settings = JobSettings {
        name: None,
        batch: false,
        parallelism: None,
        worker_labels: Default::default(),
        checkpoint_interval: Duration::ZERO,
        retained_checkpoints: 1,
        watermark_interval: Duration::ZERO,
        batch_rows: 1,
        environment: Default::default(),
        placements: Default::default(),
        preview: false,
    };
    let chains = (0..ids.len()).map(|node| Chain { nodes: vec![node], single: false, parallelism: None }).collect();
    Arc::new(JobGraph { settings, nodes: ids.iter().enumerate().map(node).collect(), chains, unshared: None })
}

fn started(ids: &[u64], workers: &[&str]) -> JobMetrics {
    let mut job = JobMetrics::default();
    job.start(RunMetrics::new(1, graph(ids), workers.iter().map(|&worker| worker.into()).collect(), 0));
    job
}

/// Has one task report a further second, and `rows` more rows.
fn report(job: &mut JobMetrics, task: usize, rows: u64, now_ms: i64) {
    let run = job.run.as_ref().unwrap();
    let (mut measures, worker) = (run.latest[task].clone(), run.slots[run.tasks[task].index as usize].clone());
    measures.idle_us += 1_000_000;
    measures.nodes[0].rows_out += rows;
    job.measured(RunMeasures { job: String::new(), run: run.number, tasks: vec![measures] }, Some(&worker), now_ms);
}

#[test]
fn totals_are_the_sums_of_all_runs_through_rescales_and_upgrades() {
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut job, mut model, mut read) = (JobMetrics::default(), BTreeMap::new(), 0);
        for number in 0..20 {
            let ids: Vec<_> =
                (0..random.usize(1..5)).map(|place| place.min(2) as u64 * 100 + random.u64(..2) * 10).collect();
            let run = RunMetrics::new(number, graph(&ids), vec!["worker".into(); random.usize(1..4)], 0);
            model.retain(|id, _| run.ids.contains(id));
            job.start(run.clone());
            for _ in 0..random.usize(..10) {
                let (task, rows) = (random.usize(..run.tasks.len()), random.u64(..100));
                report(&mut job, task, rows, 0);
                *model.entry(run.ids[run.tasks[task].chain]).or_insert(0) += rows;
                read += if run.tasks[task].chain == 0 { rows } else { 0 };
            }
            job.end(number, 0);
            report(&mut job, 0, 1000, 0);
            for (node, id) in run.ids.iter().enumerate() {
                assert_eq!(job.totals(node).node.rows_out, model.get(id).copied().unwrap_or(0), "seed {seed}");
            }
            assert_eq!(job.table_totals(Usage::Read, None).rows_out, read, "seed {seed}");
        }
    }
}

#[test]
fn a_day_leaves_a_bounded_history_with_true_rates() {
    let mut job = started(&[1], &["worker"]);
    (1..=86_400).for_each(|second| report(&mut job, 0, 7, second * 1000));
    let (points, run) = (job.points(0), job.run.as_ref().unwrap());
    assert!(points.len() < 450 && run.samples.len() == 31);
    assert!(86_400_000 - points[0].at_ms > 11 * 3_600_000);
    assert_eq!(job.points(86_400_000 - 60_000).len(), 61);
    for pair in points.windows(2) {
        assert_eq!((pair[1].rows_read - pair[0].rows_read) as i64 * 1000, 7 * (pair[1].at_ms - pair[0].at_ms));
    }
    for (window, seconds) in [(5, 5..=7), (3600, 60..=61)] {
        let task = &run.over(Duration::from_secs(window))[0];
        assert!(seconds.contains(&(task.elapsed_us() / 1_000_000)), "{task:?}");
        assert!((task.per_second(task.nodes[0].rows_out) - 7.0).abs() < 1e-9);
    }
}

#[test]
fn a_point_waits_for_every_worker_but_not_for_a_silent_one() {
    let mut job = started(&[1], &["first", "second"]);
    for (at_ms, task) in [(1, 0), (2, 1), (3, 0), (4, 0)] {
        report(&mut job, task, 1, at_ms);
    }
    assert_eq!(Vec::from_iter(job.points(0).iter().map(|point| (point.at_ms, point.rows_read))), [(2, 2), (4, 4)]);
}

#[test]
fn a_checkpoint_fails_once_and_a_completed_one_ends_the_streak() {
    let mut job = started(&[1], &["first", "second"]);
    for (id, reason) in [(1, "the first"), (2, ""), (3, "the latest")] {
        job.checkpoint_began(id, 0);
        (0..2).for_each(|_| job.checkpoint_declined(id, reason, 0));
    }
    let failures = &job.checkpoints.failures;
    assert_eq!((failures.count, failures.streak, &*failures.first.as_ref().unwrap().error), (2, 2, "the first"));

    let phase = |job: &JobMetrics| job.checkpoints.pending.as_ref().map(|pending| pending.phase);
    job.checkpoint_began(4, 0);
    for (task, expected) in [(1, Phase::Collecting), (0, Phase::Storing)] {
        job.checkpoint_acked(task);
        assert_eq!(phase(&job), Some(expected));
    }
    job.checkpoint_completed(Completed { id: 4, at_ms: 9, duration_ms: 9, size_bytes: 1 });
    assert_eq!(phase(&job), Some(Phase::Committing));
    job.checkpoint_committed(4);
    assert_eq!((phase(&job), job.checkpoints.failures.count, job.checkpoints.failures.streak), (None, 2, 0));
}
