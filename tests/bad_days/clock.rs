//! A system clock that jumps, as libfaketime shows it to a cluster's processes.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::support::cluster::{coordinator, free_address};
use crate::support::site::Site;
use crate::support::{Process, committed_lines, wait_until};

fn libfaketime() -> PathBuf {
    let mut places =
        fs::read_dir("/usr/lib").unwrap().flatten().map(|at| at.path().join("faketime/libfaketimeMT.so.1"));
    places.find(|library| library.exists()).expect("libfaketime is not installed")
}

#[test]
#[ignore = "needs libfaketime; scripts/test installs it and runs this"]
fn a_jump_either_way_expires_nothing_stalls_nothing_and_deposes_nobody() {
    let folder = tempfile::tempdir().unwrap();
    let (path, storage) = (folder.path(), folder.path().join("storage").display().to_string());
    let set_clock = |offset: &str| {
        fs::write(path.join("next"), offset).unwrap();
        fs::rename(path.join("next"), path.join("clock")).unwrap();
    };
    let faked = |command: &mut Command| {
        command.env("LD_PRELOAD", libfaketime()).env("FAKETIME_TIMESTAMP_FILE", path.join("clock"));
        command.envs(["FAKETIME_NO_CACHE", "FAKETIME_DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|name| (name, "1")));
    };
    set_clock("+0");
    let site = Site::start(path, &storage, faked, faked);
    let mut standby = coordinator(&storage, &free_address());
    faked(&mut standby);
    let standby = Process::spawn(&mut standby);
    let script = format!(
        "SET 'execution.checkpointing.interval' = '200 ms'; SET 'table.exec.state.ttl' = '1 h';
         CREATE TABLE events (id INT, arrived AS PROCTIME()) WITH ('connector' = 'datagen', 'rows-per-second' = '20',
           'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '1000000');
         CREATE TABLE firsts (k INT) WITH ('connector' = 'print', 'print-identifier' = 'first');
         CREATE TABLE windows (n BIGINT) WITH ('connector' = 'print', 'print-identifier' = 'window');
         CREATE TABLE days (id INT, dt STRING) PARTITIONED BY (dt) WITH ('connector' = 'filesystem', 'format' = 'csv',
           'path' = '{}/days', 'sink.rolling-policy.rollover-interval' = '1 s',
           'partition.expiration-time' = '2 d', 'partition.expiration-check-interval' = '0 s');
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO firsts SELECT k FROM (SELECT k, ROW_NUMBER() OVER (PARTITION BY k ORDER BY arrived) AS place
             FROM (SELECT MOD(id, 3) AS k, arrived FROM events)) WHERE place = 1;
           INSERT INTO windows SELECT COUNT(*) FROM TUMBLE(TABLE events, DESCRIPTOR(arrived), INTERVAL '1' SECOND)
             GROUP BY window_start, window_end;
           INSERT INTO days SELECT id, DATE_FORMAT(arrived, 'yyyy-MM-dd') FROM events;
         END;",
        path.display()
    );
    site.launch("job", &script);
    let printed = |what: &str| site.worker.stdout().lines().filter(|line| line.starts_with(what)).count();
    for offset in ["+0", "+400d", "-400d", "+0"] {
        set_clock(offset);
        let (windows, rows) = (printed("window"), committed_lines(&path.join("days")).len());
        wait_until("windows fire", || printed("window") > windows + 2);
        wait_until("files are rolled", || committed_lines(&path.join("days")).len() > rows);
    }
    assert!(site.worker.stderr().contains("the system's clock has jumped"));
    assert_eq!(printed("first"), 3, "state has expired");
    assert!(!standby.stderr().contains("leading"));
    site.client.run(&["stop", "job"]).succeeded();
    let status = site.client.wait_for_status("job", |_| true);
    assert_eq!(
        (&status["restarts"], &status["rows_read"]),
        (&0.into(), &committed_lines(&path.join("days")).len().into())
    );
}
