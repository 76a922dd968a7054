use std::sync::Arc;

use freshet_api::{JobState, JobStatus};
use freshet_connectors::{PathPolicy, Registry};
use freshet_metrics::{JobMetrics, RunMetrics};
use freshet_plan::JobGraph;
use freshet_plan::proto::{Clues, ReaderClues, ReaderMeasures, RunMeasures};
use freshet_sql::{Outcome, Session};

use super::*;
use crate::Patient;

fn graph() -> JobGraph {
    let script = "CREATE TABLE t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'datagen'); TABLE t";
    let mut session = Session::new(Arc::new(Registry::new(PathPolicy::unrestricted())));
    let statements = freshet_sql::split(script).unwrap();
    let outcome = statements.iter().map(|statement| session.execute(statement).unwrap()).reduce(|_, last| last);
    let Some(Outcome::Job(graph)) = outcome else { panic!("it is a query") };
    graph.laid_out().unwrap()
}

/// What is found in a minute of three readers that take turns, each with a row every `pace` seconds. A row's time shows
/// one report after the row is counted.
fn summaries(pace: i64, time_of: fn(i64) -> i64) -> BTreeSet<String> {
    let (worker, mut metrics, mut found) = (Arc::<str>::from("worker"), JobMetrics::default(), BTreeSet::new());
    metrics.start(RunMetrics::new(1, Arc::new(graph()), vec![worker.clone(); 3], 0));
    for second in 1..60 {
        let mut tasks = metrics.running().unwrap().latest.clone();
        for (index, task) in (0..3).zip(&mut tasks) {
            let rows = (index * pace / 3..=second).step_by(pace as usize);
            let watermark = rows.clone().filter(|&at| at < second).last().map(time_of);
            let reader = ReaderClues { rate_limit: Some(1.0 / pace as f64), highest: watermark, ..Default::default() };
            let holding = Some(SplitMeasures { watermark, ..Default::default() });
            (task.idle_us, task.nodes[0].rows_out) = (second as u64 * 1_000_000, rows.count() as u64);
            task.clues = Some(Clues { reader: Some(reader), ..Default::default() });
            task.reader = Some(ReaderMeasures { timed: true, holding, ..Default::default() });
        }
        metrics.measured(RunMeasures { job: String::new(), run: 1, tasks }, Some(&worker), second * 1000);
        let patient = Patient {
            status: &JobStatus { state: JobState::Running, ..JobStatus::default() },
            metrics: &metrics,
            now_ms: second * 1000,
            waiting_ms: 0,
            cluster: &Default::default(),
            label: &|_| String::new(),
            rows_of: &|_| None,
        };
        let chart = Chart::new(patient).filter(Chart::is_ripe);
        found.extend(chart.iter().flat_map(find).map(|finding| finding.summary));
    }
    found
}

#[test]
fn a_row_whose_time_has_yet_to_show_is_no_stall() {
    for pace in 1..30 {
        assert_eq!(summaries(pace, |second| second * 1000), BTreeSet::new(), "a row every {pace} s");
    }
}

#[test]
fn rows_that_keep_coming_with_one_time_are_a_stall() {
    for pace in [1, 3, 12] {
        let found = Vec::from_iter(summaries(pace, |_| 0));
        assert!(matches!(&found[..], [only] if only.contains("does not rise")), "a row every {pace} s: {found:?}");
    }
}
