//! What surrounds an edit: the dry run, sinks' commits, finished jobs, secrets, and state that has spilled.

use std::fs;
use std::sync::Arc;

use freshet_connectors::{PathPolicy, Registry};
use freshet_sql::{Outcome, Session};
use serde_json::Value;

use super::rig::{TABLES, inserts, resume, write_tables};
use crate::support::{Finished, committed_lines, files_under, fold};

fn with_tables() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_tables(folder.path());
    folder
}

fn sorted_fold(runs: &[Finished]) -> Vec<&str> {
    let mut table = fold(runs.iter().flat_map(Finished::changes)).unwrap();
    table.sort_unstable();
    table
}

fn file_table(name: &str) -> String {
    format!("CREATE TABLE {name} (id INT) WITH ('connector' = 'filesystem', 'path' = 'out/{name}', 'format' = 'csv');")
}

#[test]
fn a_dry_run_reports_and_changes_nothing() {
    let folder = with_tables();
    let script =
        format!("{TABLES}SELECT product, SUM(price) AS total, MIN(price) AS least FROM orders GROUP BY product;");
    resume(folder.path(), &script, "state", 2, Some(60), &[]).succeeded();
    let stored = files_under(&folder.path().join("state"));

    let edited = script.replace("MIN(price) AS least", "MAX(price) AS max_price");
    let run = resume(folder.path(), &edited, "state", 2, None, &["--dry-run"]).succeeded();
    assert!(run.stdout.contains("  starts empty  `max_price` covers only rows from now on\n"), "{}", run.stdout);
    let arguments = ["run", "-", "--storage", "state", "--dry-run", "--output", "json"];
    let run = crate::support::Process::with_input(
        crate::support::freshet().current_dir(folder.path()).args(arguments),
        &edited,
    );
    let report: Value = serde_json::from_str(&run.finish().succeeded().stdout).unwrap();
    let aggregate = &report["operators"][1];
    let fates =
        aggregate["columns"].as_array().unwrap().iter().map(|column| format!("{} {}", column["name"], column["fate"]));
    assert_eq!(
        fates.collect::<Vec<_>>().join(", ").replace('"', ""),
        "total kept, max_price starts_empty, least dropped"
    );
    assert!(aggregate["fate"] == "converted" && aggregate["bytes"].as_u64() > Some(0), "{aggregate}");

    let refused =
        resume(folder.path(), &script.replace("BY product", "BY product, note"), "state", 2, None, &["--dry-run"]);
    assert!(refused.code == Some(2) && refused.stdout.contains("Needs --allow-state-loss"), "{}", refused.stderr);
    assert_eq!(files_under(&folder.path().join("state")), stored);
}

#[test]
fn a_removed_sink_commits_what_it_had_prepared() {
    let folder = with_tables();
    let (tables, [kept, gone]) = (
        TABLES.to_owned() + &file_table("kept") + &file_table("gone"),
        ["kept", "gone"].map(|name| format!("INSERT INTO {name} SELECT id FROM orders")),
    );
    let script = format!("SET 'execution.checkpointing.interval' = '1h'; {tables}{};", inserts(&[&kept, &gone]));
    resume(folder.path(), &script, "state", 2, Some(60), &[]).succeeded();
    crate::recovery::take_back_commits(&folder.path().join("out"), 1);
    let lines = |name: &str| committed_lines(&folder.path().join("out").join(name)).len();
    assert_eq!([lines("kept"), lines("gone")], [0, 0]);
    for (rows, expected) in [(Some(10), [70, 60]), (None, [120, 60])] {
        resume(folder.path(), &format!("{tables}{kept};"), "state", 3, rows, &[]).succeeded();
        assert_eq!([lines("kept"), lines("gone")], expected);
    }
}

#[test]
fn a_finished_job_runs_only_an_insert_that_is_added() {
    let folder = with_tables();
    let tables = TABLES.to_owned() + &file_table("first") + &file_table("second");
    let [first, second] = ["first", "second"].map(|name| format!("INSERT INTO {name} SELECT id FROM orders"));
    let run = |statements: String| resume(folder.path(), &format!("{tables}{statements};"), "state", 2, None, &[]);
    run(first.clone()).succeeded();
    // The storage knows a job by its place in the script, so this would run the first INSERT again.
    assert_eq!(run(format!("{second}; {first}")).code, Some(2));
    assert!(run(format!("{first} WHERE id > 5")).succeeded().stderr.contains("already finished"));
    run(inserts(&[&first, &second])).succeeded();
    assert_eq!(
        ["first", "second"].map(|name| committed_lines(&folder.path().join("out").join(name)).len()),
        [120, 120]
    );
}

#[test]
fn a_top_whose_order_or_size_has_changed_is_put_right() {
    let top = "SELECT city, credit, customer, tier FROM accounts QUALIFY ROW_NUMBER() OVER (PARTITION BY city ORDER BY credit) <= 2";
    let of_inserts =
        "SELECT product, id FROM orders QUALIFY ROW_NUMBER() OVER (PARTITION BY product ORDER BY price DESC, id) <= 9";
    let edits = [
        // Rows that tie are ordered by their columns.
        (
            top,
            "customer INT, id INT, city STRING, credit INT, tier STRING",
            "tier STRING, customer INT, id INT, city STRING, credit INT",
        ),
        (top, "<= 2", "<= 4"),
        (of_inserts, "<= 9", "<= 2"),
    ];
    for (query, old, new) in edits {
        let folder = with_tables();
        let script = format!("{TABLES}{query};");
        let run = |script: &str, storage, rows| resume(folder.path(), script, storage, 2, rows, &[]).succeeded();
        let runs = [run(&script, "edited", Some(60)), run(&script.replace(old, new), "edited", None)];
        assert_eq!(sorted_fold(&runs), run(&script.replace(old, new), "whole", None).table(), "{new}");
    }
}

#[test]
fn state_that_has_spilled_is_converted_through_edits_and_rescales() {
    let folder = tempfile::tempdir().unwrap();
    let rows =
        (0..24_000).map(|id| format!("{id},{},{}{id}\n", if id % 4 == 0 { 0 } else { id % 6000 }, "x".repeat(300)));
    fs::write(folder.path().join("t.csv"), rows.collect::<String>()).unwrap();
    let script = |columns: &str| {
        format!(
            "CREATE TABLE t (id INT, k INT, text STRING) WITH ('connector' = 'filesystem', 'path' = 't.csv', 'format' = 'csv');
             SELECT {columns} FROM t a JOIN (SELECT id - 23000 AS k FROM t WHERE id >= 23000) b ON a.k = b.k;"
        )
    };
    let run = |columns, parallelism, rows| {
        resume(folder.path(), &script(columns), "state", parallelism, rows, &["--memory", "16m"]).succeeded()
    };
    run("a.id, a.text", 2, Some(10_000));
    run("a.id", 3, Some(5_000));
    run("a.text, a.id", 1, Some(5_000));
    let last = run("a.id, CHAR_LENGTH(a.text)", 2, None);
    let joined = (0..24_000).filter(|id| id % 4 == 0 || id % 6000 < 1000);
    let mut expected: Vec<_> = joined.map(|id| format!("{id}\t{}", if id < 15_000 { "\\N" } else { "305" })).collect();
    expected.sort();
    assert_eq!(last.table(), expected);
}

fn last_job(script: &str) -> freshet_plan::JobGraph {
    let mut session = Session::new(Arc::new(Registry::new(PathPolicy::unrestricted())));
    let outcomes = freshet_sql::split(script).unwrap().into_iter().map(|statement| session.execute(&statement));
    let Some(Ok(Outcome::Job(graph))) = outcomes.collect::<Vec<_>>().pop() else { panic!("{script} is no job") };
    graph
}

#[test]
fn a_checkpoint_holds_no_password_and_a_run_gets_the_latest() {
    let plan = |password: &str, column: &str| {
        last_job(&format!(
            "{TABLES}CREATE TABLE remote (n INT) WITH (
               'connector' = 'jdbc', 'url' = 'jdbc:postgresql://127.0.0.1/db', 'table-name' = 't',
               'username' = 'ann', 'password' = '{password}');
             INSERT INTO remote SELECT {column} FROM orders;"
        ))
    };
    let mut checkpoint = freshet_upgrade::initial(&plan("hunter1", "id"), 0).unwrap();
    for (password, column, edited) in
        [("hunter2", "id", false), ("hunter3", "price", true), ("hunter4", "price", false)]
    {
        assert!(!checkpoint.graph.contains("hunter"), "{}", checkpoint.graph);
        let fitted = freshet_upgrade::fit(&checkpoint, &plan(password, column)).unwrap();
        assert!(fitted.graph.to_json().unwrap().contains(password) && fitted.report.edited == edited, "{password}");
        checkpoint = fitted.checkpoint;
    }
    checkpoint.graph = checkpoint.graph.replace("\"Calc\"", "\"FromALaterBuild\"");
    let error = freshet_upgrade::fit(&checkpoint, &plan("hunter4", "id")).err().unwrap();
    assert_eq!(error.hint(), Some("use the version of freshet that wrote it, or a later one"));
}

#[test]
fn a_manifest_that_contradicts_itself_is_an_error() {
    let mut checkpoint = freshet_upgrade::initial(&last_job(&format!("{TABLES}SELECT id FROM orders")), 0).unwrap();
    checkpoint.graph = checkpoint.graph.replace("{\"Physical\":0}", "{\"Physical\":99}");
    let error = freshet_upgrade::fit(&checkpoint, &freshet_upgrade::stored_graph(&checkpoint).unwrap()).err().unwrap();
    assert!(error.message().ends_with("contradict each other"), "{error}");
}
