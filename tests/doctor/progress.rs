//! Jobs that make no progress, or lose some: stalled time, late rows, failures and checkpoints.

use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::kafka::Cluster;
use crate::support::service::{Service, ok, status};

const TIMED: &str = "(k BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)";

#[test]
fn the_partition_or_table_that_holds_the_watermark_back_is_named() {
    let (clinic, kafka) = (Clinic::open(&[]), Cluster::strict());
    let topic = kafka.topic(3);
    for partition in [0, 2] {
        kafka.send(&topic, partition, "1,2024-01-01 00:00:00\n1,2024-01-01 00:10:00\n");
    }
    let script = |options: &str| {
        let options = format!("topic={topic} format=csv scan.startup.mode=earliest-offset {options}");
        kafka.table(&format!("orders {TIMED}"), &options) + &count_by_second("orders")
    };
    clinic.submit("empty-partition", 2, &script(""));
    clinic.submit("mended", 2, &script("scan.watermark.idle-timeout=1s"));
    let both = "CREATE VIEW every AS SELECT k, ts FROM busy UNION ALL SELECT k, ts FROM quiet;";
    let quiet = watched(&format!("quiet {TIMED}"), &clinic.folder_with("quiet", "1,2024-01-01 00:00:00\n"));
    clinic.submit("quiet-table", 2, &[&events("busy", 100, ""), &quiet, both, &count_by_second("every")].concat());

    let found = clinic.finding("empty-partition", "stalled_watermark", &["partition 1", "no rows", "idle-timeout"]);
    assert_eq!((&found["table"], &found["split"]), (&"orders".into(), &format!("{topic}-1").into()));
    assert_eq!(
        clinic.finding("quiet-table", "stalled_watermark", &["no new file", "table \"busy\""])["table"],
        "quiet"
    );
    assert_eq!(clinic.kinds("mended"), [""; 0]);
    kafka.send(&topic, 1, "1,2024-01-01 00:10:00\n");
    wait_until("the finding has gone", || clinic.kinds("empty-partition").is_empty());
}

#[test]
fn late_rows_come_with_the_delay_that_would_have_kept_them() {
    let clinic = Clinic::open(&[]);
    let script = |delay: &str| {
        let table = events("orders", 1000, ", 'fields.ts.max-past' = '20 s'").replace("INTERVAL '1' SECOND", delay);
        table + &count_by_second("orders")
    };
    clinic.submit("hasty", 2, &script("INTERVAL '1' SECOND"));
    clinic.client.wait_for_status("hasty", |status| status["late_rows"].as_u64() > Some(2000));
    let found = clinic.finding("hasty", "late_rows", &["table \"orders\"", "WATERMARK FOR ts AS ts - INTERVAL"]);
    let advised = found["advice"][0].as_str().unwrap().split('\'').nth(1).unwrap();
    assert!((19..=21).contains(&advised.parse().unwrap()), "{found:#}");
}

#[test]
fn a_job_that_fails_keeps_restarting_or_has_no_slots_is_told_why() {
    let (clinic, down) = (Clinic::open(&[]), Service::new(|_| status("503 Service Unavailable")));
    let copy = events("orders", 100, "") + "INSERT INTO service SELECT k FROM orders;";
    clinic.submit("looping", 1, &(down.table("k BIGINT", "/", ", 'sink.max-retries' = '0'") + &copy));
    let bad = watched("numbers (k BIGINT)", &clinic.folder_with("numbers", "seven\n"));
    clinic.submit("broken", 1, &(bad + "INSERT INTO sink SELECT k, k FROM numbers;"));
    clinic.submit("greedy", 64, &(events("orders", 100, "") + "INSERT INTO sink SELECT id, k FROM orders;"));

    clinic.finding("broken", "failed", &["seven", "freshet start broken"]);
    clinic.finding("greedy", "waiting_for_slots", &["64", "freshet rescale greedy --parallelism"]);
    let found = clinic.finding("looping", "restart_loop", &["without completing a checkpoint"]);
    assert!(found["summary"].as_str().unwrap().contains("503"), "{found:#}");
}

#[test]
fn checkpoints_that_fail_or_are_slow_are_found() {
    let clinic = Clinic::open(&[]);
    let slow = Service::new(|_| {
        sleep(Duration::from_millis(2500));
        ok("")
    });
    let start = events("orders", 2, "") + "SET 'execution.checkpointing.interval' = '200 ms';";
    let one_request = ", 'sink.requests.max-inflight' = '1'";
    clinic.submit(
        "slow",
        1,
        &[&start, &slow.table("k BIGINT", "/", one_request), "INSERT INTO service SELECT k FROM orders;"].concat(),
    );
    // A file stands where the job's state is to go.
    let blocker = clinic.path("storage/jobs/failing/state");
    std::fs::create_dir_all(blocker.parent().unwrap()).unwrap();
    std::fs::write(&blocker, "").unwrap();
    clinic.submit("failing", 1, &(start + "INSERT INTO sink SELECT 0, COUNT(*) FROM orders;"));

    clinic.finding("failing", "failing_checkpoints", &["in a row have failed", "storage"]);
    clinic.finding("slow", "slow_checkpoints", &["due every 200 ms", "table \"service\""]);
    std::fs::remove_file(blocker).unwrap();
    wait_until("checkpoints complete again", || clinic.kinds("failing").is_empty());
}
