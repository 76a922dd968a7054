//! The cluster's commands, with real processes on loopback and a local folder as the storage.

mod access;
mod api;
mod catalog;
mod previews;
pub mod rig;
mod upgrade;

use std::fs;

use serde_json::Value;

use crate::recovery::assert_exact;
use crate::support::cluster::{coordinator, free_address};
use crate::support::{Process, Signal, committed_lines, files_under, wait_until};
use rig::{FAST, Rig, SLOW};

#[test]
fn a_job_keeps_its_rows_through_rescales_a_drain_a_lost_worker_and_a_stop() {
    let mut rig = Rig::start(1, &[2, 2, 2]);
    rig.client.submit("job", &rig.script("job", SLOW), &["--parallelism", "2"]).succeeded();
    assert_eq!(rig.wait_for_checkpoint("job", 2)["workers"].as_array().unwrap().len(), 2, "it is spread over workers");
    for parallelism in [5, 2] {
        rig.client.run(&["rescale", "job", "--parallelism", &parallelism.to_string()]).succeeded();
        rig.wait_for_checkpoint("job", parallelism);
    }
    for (signal, restarts) in [(Signal::TERM, 0), (Signal::KILL, 1)] {
        let busy = rig.wait_for_checkpoint("job", 2)["workers"][0].clone();
        let (_, worker) = rig.workers.remove(rig.workers.iter().position(|(address, _)| busy == *address).unwrap());
        worker.signal(signal);
        assert_eq!(worker.finish().code, (signal == Signal::TERM).then_some(0));
        rig.client.wait_for_status("job", |status| !status["workers"].as_array().unwrap().contains(&busy));
        let seen = rig.wait_for_checkpoint("job", 2)["restarts"].as_u64().unwrap();
        assert_eq!(seen.min(1), restarts, "after {signal:?}");
    }
    rig.client.run(&["stop", "job"]).succeeded();
    let stopped = rig.client.json(&["status", "job"]).unwrap();
    assert_eq!(stopped["state"], "stopped");
    assert_eq!(stopped["rows_read"], committed_lines(&rig.folder().join("job/copies")).len());
    assert!(rig.client.submit("job", &rig.script("job", SLOW), &[]).stderr.contains("would lose its state"));
    rig.client.run(&["start", "job"]).succeeded();
    rig.wait_for_checkpoint("job", 2);
    rig.finish("job");
    assert_exact(rig.folder(), "job");
}

#[test]
fn elastic_jobs_follow_the_cluster_and_others_wait_for_slots() {
    let mut rig = Rig::start(1, &[]);
    let submitted = rig.client.submit("first", &rig.script("first", SLOW), &[]).succeeded();
    assert!(submitted.stderr.contains("the cluster has no workers"), "{}", submitted.stderr);
    for parallelism in [2, 4] {
        rig.add_worker(2);
        rig.wait_for_checkpoint("first", parallelism);
    }
    rig.client.submit("second", &rig.script("second", SLOW), &[]).succeeded();
    ["first", "second"].iter().for_each(|job| drop(rig.wait_for_checkpoint(job, 2)));

    rig.client.submit("wide", &rig.script("wide", FAST), &["--parallelism", "3"]).succeeded();
    let waiting = rig.client.json(&["status", "wide"]).unwrap();
    assert_eq!(waiting["state"], "scheduling");
    assert!(waiting["waiting"].as_str().unwrap().contains("it needs 3"), "{waiting}");
    rig.client.run(&["cancel", "second"]).succeeded();
    rig.client.wait_for_status("wide", |status| status["state"] == "finished");
    assert_eq!(rig.wait_for_checkpoint("first", 4)["restarts"], 0);
    rig.finish("first");
    ["first", "wide"].iter().for_each(|job| assert_exact(rig.folder(), job));
}

#[test]
fn a_failing_job_disturbs_no_other_and_continues_once_its_file_is_mended() {
    let rig = Rig::start(1, &[3]);
    rig.client.submit("steady", &rig.script("steady", SLOW), &["--parallelism", "2"]).succeeded();
    let folder = rig.folder().display();
    fs::write(rig.folder().join("bad.csv"), "1\nx\n").unwrap();
    let script = format!(
        "CREATE TABLE bad (n INT) WITH ('connector' = 'filesystem', 'path' = '{folder}/bad.csv', 'format' = 'csv');
         CREATE TABLE copy WITH ('connector' = 'filesystem', 'path' = '{folder}/copy', 'format' = 'csv') AS SELECT * FROM bad;"
    );
    let failed = rig.client.submit("bad", &script, &["--wait"]);
    assert_eq!(failed.code, Some(1));
    assert!(failed.stderr.contains("table \"bad\"") && failed.stderr.contains("bad.csv"), "{}", failed.stderr);
    fs::write(rig.folder().join("bad.csv"), "1\n2\n").unwrap();
    rig.client.run(&["start", "bad"]).succeeded();
    rig.client.wait_for_status("bad", |status| status["state"] == "finished");
    assert_eq!(committed_lines(&rig.folder().join("copy")), ["1", "2"]);
    assert_eq!(rig.wait_for_checkpoint("steady", 2)["restarts"], 0);
}

#[test]
fn a_moved_savepoint_starts_on_another_cluster_unless_it_is_damaged() {
    let (first, second) = (Rig::start(1, &[2]), Rig::start(1, &[3]));
    first.client.submit("job", &first.script("job", SLOW), &[]).succeeded();
    first.client.wait_for_status("job", |status| status["rows_read"].as_u64() > Some(5));
    let url = first.client.run(&["stop", "job"]).succeeded().stdout;
    let moved = second.folder().join("moved");
    fs::rename(url.trim().strip_prefix("file://").unwrap(), &moved).unwrap();
    fs::remove_dir_all(first.storage().join("jobs")).unwrap();

    let worker = &mut second.client.worker(&free_address(), 3, &first.folder().join("data"), first.folder());
    let (_worker, mut second) = (Process::spawn(worker), second);
    second.workers.clear();
    let submit =
        || second.client.submit("job", &first.script("job", FAST), &["--from", moved.to_str().unwrap(), "--wait"]);
    for file in [moved.join("manifest"), files_under(&moved.join("state")).remove(0)] {
        let intact = fs::read(&file).unwrap();
        fs::write(&file, [&[!intact[0]], &intact[1..]].concat()).unwrap();
        let refused = submit();
        assert!(refused.code == Some(1) && refused.stderr.contains("is damaged"), "{}", refused.stderr);
        fs::write(&file, intact).unwrap();
    }
    submit().succeeded();
    assert_exact(first.folder(), "job");
}

#[test]
fn every_retained_checkpoint_restores_and_the_rest_is_deleted() {
    let rig = Rig::start(1, &[2]);
    let script = |rate| format!("SET 'execution.checkpointing.num-retained' = '3'; {}", rig.script("job", rate));
    rig.client.submit("job", &script(SLOW), &[]).succeeded();
    rig.client.wait_for_status("job", |status| status["last_checkpoint"].as_u64() > Some(20));
    rig.client.run(&["cancel", "job"]).succeeded();
    let job = rig.storage().join("jobs/job");
    wait_until("old records are deleted", || files_under(&job.join("history")).len() == 4);
    let retained = rig.client.json(&["checkpoints", "job"]).unwrap();
    let retained = retained.as_array().unwrap();
    assert_eq!(retained.len(), 3);
    let uploads = |file: std::path::PathBuf| file.to_str().unwrap().ends_with("CURRENT").then_some(());
    wait_until("old files are deleted", || {
        files_under(&job.join("state")).into_iter().filter_map(uploads).count() <= 2 * 4
    });

    let names = ["oldest", "middle", "newest"];
    for (name, checkpoint) in names.iter().zip(retained) {
        rig.client
            .submit(name, &script(FAST), &["--from", checkpoint["url"].as_str().unwrap(), "--parallelism", "3"])
            .succeeded();
    }
    // They have been waiting for slots, and by now must not need the job that they came from.
    fs::remove_dir_all(job).unwrap();
    for name in names {
        rig.client.run(&["rescale", name, "--parallelism", "1"]).succeeded();
        let status =
            rig.client.wait_for_status(name, |status| status["state"] == "finished" || status["state"] == "failed");
        assert_eq!((&status["error"], &status["rows_read"]), (&Value::Null, &crate::recovery::ROWS.into()));
    }
}

#[test]
fn a_standby_replaces_a_paused_leader_and_a_new_coordinator_brings_every_job_back() {
    let mut rig = Rig::start(2, &[2]);
    rig.client.submit("job", &rig.script("job", SLOW), &[]).succeeded();
    rig.wait_for_checkpoint("job", 2);
    rig.coordinators[0].signal(Signal::STOP);
    rig.client.wait_for_status("job", |status| status["restarts"].as_u64() > Some(0));
    rig.wait_for_checkpoint("job", 2);
    rig.coordinators[0].signal(Signal::CONT);
    wait_until("the old leader steps down", || rig.coordinators[0].stderr().contains("has taken the lease"));
    rig.wait_for_checkpoint("job", 2);

    rig.workers.clear();
    rig.coordinators.clear();
    let address = rig.client.coordinators.rsplit(',').next().unwrap();
    rig.coordinators.push(Process::spawn(&mut coordinator(rig.storage().to_str().unwrap(), address)));
    rig.add_worker(3);
    rig.wait_for_checkpoint("job", 3);
    rig.finish("job");
    assert_exact(rig.folder(), "job");
}

#[test]
fn results_stream_to_the_client_and_a_query_ends_with_its_client() {
    let rig = Rig::start(1, &[1, 1]);
    let script = "CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'fields.n.kind' = 'sequence',
          'fields.n.start' = '1', 'fields.n.end' = '3000');
        SET 'freshet.batch-rows' = '50';
        SELECT 'first';
        SELECT n % 2, COUNT(DISTINCT n), MAX(n) FROM numbers GROUP BY n % 2;";
    let output = rig.client.submit("both", script, &[]).succeeded().stdout;
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines[1], "+I\tfirst");
    let mut table = crate::support::fold(lines[3..].iter().copied()).unwrap();
    table.sort_unstable();
    assert_eq!(table, ["0\t1500\t3000", "1\t1500\t2999"]);

    let endless = "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '50'); SELECT * FROM t;";
    let client = Process::with_input(&mut rig.client.command(&["submit", "-", "--name", "endless"]), endless);
    wait_until("rows arrive", || client.stdout().contains("+I"));
    drop(client);
    rig.client.wait_for_status("endless", |status| status["state"] == "cancelled");
}

#[test]
fn status_names_the_table_that_holds_time_back() {
    let rig = Rig::start(1, &[1]);
    let table = |name: &str, year: u32| {
        format!(
            "CREATE TABLE {name} (n INT, ts AS TIMESTAMP '{year}-01-01 00:00:00.000', WATERMARK FOR ts AS ts)
             WITH ('connector' = 'datagen', 'rows-per-second' = '20');"
        )
    };
    let script = table("ahead", 2025)
        + &table("behind", 2020)
        + "CREATE TABLE pairs WITH ('connector' = 'blackhole') AS
           SELECT a.n FROM ahead a JOIN behind b ON a.n = b.n AND a.ts BETWEEN b.ts AND b.ts + INTERVAL '1' MINUTE;";
    rig.client.submit("job", &script, &[]).succeeded();
    let status =
        rig.client.wait_for_status("job", |status| !status["watermark"].is_null() || !status["error"].is_null());
    assert_eq!(
        (&status["time_held_by"], &status["watermark"]),
        (&"behind".into(), &"2020-01-01T00:00:00Z".into()),
        "{status}"
    );
}

#[test]
fn status_names_the_versioned_table_that_a_temporal_join_waits_for() {
    let rig = Rig::start(1, &[1]);
    // No row of `rates` gives a watermark, which to the join is the same as a table with no rows.
    let script = "CREATE TABLE orders (n INT, ts AS TIMESTAMP '2025-01-01 00:00:00.000', WATERMARK FOR ts AS ts)
          WITH ('connector' = 'datagen', 'rows-per-second' = '50');
        CREATE TABLE rates (n INT, ts AS TIMESTAMP '2030-01-01 00:00:00.000', PRIMARY KEY (n) NOT ENFORCED,
          WATERMARK FOR ts AS NULLIF(ts, ts)) WITH ('connector' = 'datagen', 'rows-per-second' = '1');
        CREATE TABLE priced WITH ('connector' = 'blackhole') AS
          SELECT o.n FROM orders o LEFT JOIN rates FOR SYSTEM_TIME AS OF o.ts r ON o.n = r.n;";
    rig.client.submit("job", script, &[]).succeeded();
    let status = rig
        .client
        .wait_for_status("job", |status| status["rows_read"].as_u64() > Some(20) || !status["error"].is_null());
    assert_eq!((&status["time_held_by"], &status["watermark"]), (&"rates".into(), &Value::Null), "{status}");
    let shown = rig.client.run(&["status", "job"]).succeeded().stdout;
    assert!(shown.contains("rates"), "{shown}");
}

#[test]
fn wrong_requests_are_refused_with_a_reason() {
    let rig = Rig::start(1, &[]);
    let script = rig.script("job", SLOW);
    rig.client.submit("orders", &script, &[]).succeeded();
    let cases = [
        (rig.client.submit("orders", &script, &[]), 1, "already active"),
        (rig.client.submit("../lease", &script, &[]), 2, "cannot be a job's name"),
        (rig.client.submit("empty", "SET 'pipeline.name' = 'a';", &[]), 2, "no INSERT or SELECT"),
        (rig.client.submit("wrong", "SELECT nothing;", &[]), 2, "nothing"),
        (rig.client.submit("lost", &script, &["--from", rig.folder().join("none").to_str().unwrap()]), 1, "is missing"),
        (rig.client.run(&["status", "order"]), 1, "did you mean \"orders\""),
        (rig.client.run(&["savepoint", "orders"]), 1, "no checkpoint"),
        (rig.client.run(&["rescale", "orders", "--parallelism", "0"]), 2, "1..=256"),
    ];
    for (refused, code, reason) in cases {
        assert!(refused.code == Some(code) && refused.stderr.contains(reason), "expected {reason:?}: {refused:?}");
    }
    assert_eq!(rig.client.json(&["jobs"]).unwrap().as_array().unwrap().len(), 1);
}

#[test]
fn a_rate_limit_changes_without_a_restart_and_outlasts_one() {
    let rig = Rig::start(1, &[2]);
    let script = "SET 'execution.checkpointing.interval' = '100ms';
        CREATE TABLE n (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000', 'scan.rate-limit' = '1');
        CREATE TABLE nowhere WITH ('connector' = 'blackhole') AS SELECT * FROM n;";
    rig.client.submit("job", script, &[]).succeeded();
    rig.wait_for_checkpoint("job", 2);
    assert!(rig.client.run(&["rate-limit", "job", "m", "5"]).stderr.contains("reads no table \"m\""));
    assert_eq!(rig.client.run(&["rate-limit", "job", "n", "0"]).code, Some(2));
    let rows = |status: &Value| status["rows_read"].as_u64().unwrap();
    rig.client.run(&["rate-limit", "job", "n", "20000"]).succeeded();
    let status = rig.client.wait_for_status("job", |status| rows(status) > 2000);
    assert_eq!((&status["restarts"], &status["rate_limits"]["n"]), (&0.into(), &20000.0.into()));
    rig.client.run(&["rescale", "job", "--parallelism", "1"]).succeeded();
    let before = rows(&rig.wait_for_checkpoint("job", 1));
    rig.client.wait_for_status("job", |status| rows(status) > before + 2000);
    rig.client.run(&["rate-limit", "job", "n", "default"]).succeeded();
    assert!(rig.client.json(&["status", "job"]).unwrap()["rate_limits"]["n"].is_null());
}

#[test]
fn a_savepoint_or_a_stop_shows_the_rows_that_a_file_sink_held_back() {
    let rig = Rig::start(1, &[2]);
    let output = rig.folder().join("held");
    let script = format!(
        "SET 'execution.checkpointing.interval' = '50ms';
         CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100',
           'fields.n.kind' = 'sequence', 'fields.n.start' = '1', 'fields.n.end' = '1000000');
         CREATE TABLE held (n INT) WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv',
           'sink.rolling-policy.rollover-interval' = '1 h');
         INSERT INTO held SELECT n FROM numbers;",
        output.display()
    );
    rig.client.submit("job", &script, &["--parallelism", "1"]).succeeded();
    let mut shown = 0;
    for command in ["savepoint", "stop"] {
        let status = rig.client.wait_for_status("job", |status| status["rows_read"].as_u64() > Some(shown + 5));
        assert_eq!(committed_lines(&output).len() as u64, shown);
        rig.client.run(&[command, "job"]).succeeded();
        shown = committed_lines(&output).len() as u64;
        assert!(Some(shown) >= status["rows_read"].as_u64(), "{shown} rows after {command}: {status}");
    }
}
