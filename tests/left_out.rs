//! A job that has left rows out says so when it ends, wherever it runs.

use std::fs;
use std::path::Path;

use crate::cluster::rig::Rig;
use crate::support::{Finished, Process, freshet, run_script};

const QUERY: &str =
    "SELECT COUNT(*) FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' SECOND) GROUP BY window_start, window_end
    UNION ALL SELECT COUNT(*) FROM changes GROUP BY n;";

/// They have two late rows, a record that the format is told to ignore, and a retraction of no row.
fn tables(folder: &Path) -> String {
    let event = |second: u8| format!("{{\"ts\": \"2025-01-01 00:00:{second:02}\"}}\n");
    fs::write(folder.join("late.json"), [event(1), event(9), event(2), "oops\n".into(), event(3), event(9)].concat())
        .unwrap();
    fs::write(folder.join("stray.json"), "{\"op\": \"d\", \"before\": {\"n\": 1}}\n").unwrap();
    let folder = folder.display();
    format!(
        "SET 'freshet.batch-rows' = '1'; SET 'parallelism.default' = '1'; SET 'table.exec.state.ttl' = '1 h';
         CREATE TEMPORARY TABLE events (ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem',
           'path' = '{folder}/late.json', 'format' = 'json', 'json.ignore-parse-errors' = 'true');
         CREATE TEMPORARY TABLE changes (n INT) WITH ('connector' = 'filesystem', 'path' = '{folder}/stray.json', 'format' = 'debezium-json');
         CREATE TEMPORARY TABLE nowhere (n BIGINT) WITH ('connector' = 'blackhole');"
    )
}

#[track_caller]
fn assert_told(finished: Finished) {
    let said = finished.succeeded().stderr;
    for what in ["2 late rows", "1 bad record", "1 stray retraction"] {
        assert!(said.contains(&format!("the job left out {what}\n")), "{said}");
    }
}

#[test]
fn in_one_process() {
    let folder = tempfile::tempdir().unwrap();
    let (tables, folder) = (tables(folder.path()), folder.path());
    let script = tables.clone() + QUERY;
    assert_told(run_script(folder, &script, &[]));
    assert_told(Process::with_input(freshet().arg("sql"), &script).finish());

    run_script(folder, &script, &["--storage=state", "--stop-after-rows=3"]).succeeded();
    assert_told(run_script(folder, &script, &["--storage=state"]));
    assert_eq!(run_script(folder, &(tables + "SELECT n FROM changes"), &[]).succeeded().stderr, "");
}

#[test]
fn on_a_cluster() {
    let rig = Rig::start(1, &[1]);
    let tables = tables(rig.folder());
    assert_told(rig.client.submit("query", &format!("{tables}{QUERY}"), &[]));
    assert_told(rig.client.submit(
        "insert",
        &format!("{tables} INSERT INTO nowhere {QUERY} INSERT INTO nowhere VALUES (1)"),
        &["--wait"],
    ));
    assert_eq!(rig.client.json(&["status", "insert"]).unwrap()["late_rows"], 2);
}
