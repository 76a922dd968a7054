//! `freshet preview`: what it shows, and that it leaves everything else as it was.

use std::fs;

use super::rig::{Rig, SLOW};
use crate::support::cluster::free_address;
use crate::support::{Finished, Signal, wait_until};

const ENDLESS: &str = "CREATE TABLE ticks (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20');";

impl Rig {
    /// `$/` in the script and the arguments stands for the rig's folder.
    fn preview(&self, script: &str, arguments: &[&str]) -> Finished {
        let placed = |text: &str| text.replace("$/", &format!("{}/", self.folder().display()));
        let arguments: Vec<_> = arguments.iter().map(|argument| placed(argument)).collect();
        self.client.preview(&placed(script), &Vec::from_iter(arguments.iter().map(String::as_str))).finish()
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.folder().join(file), text).unwrap();
    }

    fn wait_until_no_preview_is_left(&self) {
        let is_preview = |job: &serde_json::Value| job["name"].as_str().unwrap().starts_with("query-");
        wait_until("no preview runs", || {
            !self.client.json(&["jobs"]).unwrap().as_array().unwrap().iter().any(is_preview)
        });
        let stored = || {
            fs::read_dir(self.storage().join("jobs"))
                .into_iter()
                .flatten()
                .any(|job| job.unwrap().file_name() != "elastic")
        };
        wait_until("no preview is stored", || !stored());
    }
}

#[track_caller]
fn assert_refused(finished: Finished, expected: &str) {
    assert!(matches!(finished.code, Some(1 | 2)) && finished.stderr.contains(expected), "{finished:?}");
}

#[test]
fn every_kind_of_statement_is_shown_and_nothing_is_written() {
    let rig = Rig::start(1, &[1]);
    rig.write(
        "in.csv",
        "1,2024-01-01 00:00:01\nbad\n2,2024-01-01 00:00:02\n3,2024-01-01 00:05:00\n4,2024-01-01 00:00:03\n",
    );
    let files = |path: &str| format!("'connector' = 'filesystem', 'format' = 'csv', 'path' = '$/{path}'");
    let tables = format!(
        "SET 'pipeline.auto-watermark-interval' = '0';
         CREATE TABLE bad (reason STRING) WITH ({});
         CREATE TABLE late (n INT) WITH ({});
         CREATE TABLE sums (total DECIMAL(4, 1)) WITH ({});
         CREATE TABLE t (n INT, at TIMESTAMP(3), WATERMARK FOR at AS at) WITH ({}, 'scan.dead-letter-table' = 'bad');",
        files("out/bad"),
        files("out/late"),
        files("out/sums"),
        files("in.csv"),
    );
    let sums = "INSERT INTO sums SELECT SUM(n) FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(at), INTERVAL '1' MINUTE))
                GROUP BY window_start, window_end;";
    let set = format!("EXECUTE STATEMENT SET BEGIN {sums} INSERT INTO late SELECT n FROM t WHERE n = 4; END;");
    for (statement, arguments, expected) in [
        ("SELECT COUNT(*) FROM t;", &[][..], &["4"][..]),
        ("CREATE VIEW odd AS SELECT n FROM t WHERE n % 2 = 1;", &[], &["1", "3"]),
        (
            "CREATE TABLE `a b` LIKE t; CREATE TABLE p (n INT) WITH ('connector' = 'print');",
            &["--max-rows", "1"],
            &["1\t2024-01-01 00:00:01.000"],
        ),
        (&format!("SET 'freshet.late-rows-table' = 'late'; {sums}"), &[], &["3.0", "3.0"]),
        (&set, &["--show", "6"], &["4"]),
        (&format!("CREATE TABLE made WITH ({}) AS SELECT n FROM t WHERE n < 3;", files("out/made")), &[], &["1", "2"]),
        ("SET 'execution.runtime-mode' = 'batch'; INSERT OVERWRITE sums SELECT MAX(n) FROM t;", &[], &["4.0"]),
    ] {
        assert_eq!(
            rig.preview(&format!("{tables} {statement}"), arguments).succeeded().table(),
            expected,
            "{statement}"
        );
    }
    assert!(rig.preview(&format!("{tables} DESCRIBE t;"), &[]).succeeded().stdout.contains("TIMESTAMP(3)"));
    assert_refused(rig.preview(&format!("{tables} INSERT INTO sums SELECT SUM(n) FROM t;"), &[]), "<stdin>:5:");
    assert_refused(rig.preview("SET 'parallelism.default' = '2';", &[]), "nothing to preview");
    assert_refused(rig.preview("SELECT 1", &["--show", "2"]), "only 1 to show");
    assert_refused(rig.preview("SELECT * FROM made", &[]), "made");
    let absent = format!(
        "CREATE TABLE t (n INT) WITH ('connector' = 'jdbc', 'url' = 'jdbc:postgresql://{}/db', 'table-name' = 't', 'username' = 'u');",
        free_address()
    );
    assert_refused(rig.preview(&absent, &[]), "refused");
    assert!(!rig.folder().join("out").exists());
    rig.wait_until_no_preview_is_left();
}

#[test]
fn pasted_rows_stand_in_for_sources_and_lookups() {
    let rig = Rig::start(1, &[1]);
    // Neither is ever connected to.
    let tables = "
        CREATE TABLE orders (
          item INT, price INT, doubled AS 2 * price, seen AS PROCTIME(),
          sent TIMESTAMP_LTZ(3) METADATA FROM 'timestamp', WATERMARK FOR sent AS sent
        ) WITH ('connector' = 'kafka', 'topic' = 't', 'properties.bootstrap.servers' = 'unused.invalid:1',
                'scan.startup.mode' = 'latest-offset', 'format' = 'avro');
        CREATE TABLE items (id INT PRIMARY KEY NOT ENFORCED, name STRING)
        WITH ('connector' = 'jdbc', 'url' = 'jdbc:postgresql://unused.invalid/db', 'table-name' = 'items',
              'username' = 'ann', 'password' = '${secret:MISSING}');";
    let windows = format!(
        "{tables} SELECT SUM(doubled) FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(sent), INTERVAL '1' MINUTE))
         GROUP BY window_start, window_end;"
    );
    rig.write(
        "a.csv",
        "\u{feff}sent,item,price\r\n2024-01-01 00:00:01,1,5\r\n2024-01-01 00:00:02,2,6\r\n2024-01-01 00:01:00,1,1",
    );
    rig.write("a.jsonl", "{\"item\": 1, \"price\": 4, \"sent\": \"2024-01-01 00:00:01Z\"}\n\n");
    rig.write("items.csv", "1,old\n2,${secret:PASSWORD}\n1,tea\n");
    rig.write("bad.csv", "item,price,sent\n1,2,2024-01-01 00:00:01\n1,two,2024-01-01 00:00:01\n");
    rig.write("short.csv", "1,5\n");
    assert_eq!(rig.preview(&windows, &["--rows", "orders=$/a.csv"]).succeeded().table(), ["2", "22"]);
    assert_eq!(rig.preview(&windows, &["--rows", "orders=$/a.jsonl"]).succeeded().table(), ["8"]);
    let names = format!("{tables} SELECT price, name FROM orders JOIN items FOR SYSTEM_TIME AS OF seen ON item = id;");
    let joined = rig.preview(&names, &["--rows", "orders=$/a.csv", "--rows", "items=$/items.csv"]).succeeded();
    assert_eq!(joined.table(), ["1\ttea", "5\ttea", "6\t${secret:PASSWORD}"]);

    assert_refused(rig.preview(&windows, &["--rows", "orders=$/bad.csv"]), "pasted rows, line 3");
    assert_refused(rig.preview(&windows, &["--rows", "orders=$/short.csv"]), "lack the metadata column \"sent\"");
    assert_refused(rig.preview(&windows, &["--rows", "order=$/a.csv"]), "did you mean \"orders\"");
    rig.write("large.csv", &"1,2\n".repeat((1 << 20) + 1));
    assert_refused(rig.preview(&windows, &["--rows", "orders=$/large.csv"]), "limit of 4 MiB");
}

#[test]
fn a_preview_ends_at_its_limits_or_with_its_client_and_takes_no_jobs_slot() {
    let rig = Rig::start(1, &[2]);
    rig.client.submit("elastic", &rig.script("elastic", SLOW), &[]).succeeded();
    rig.wait_for_checkpoint("elastic", 2);

    let counted = rig.preview(&format!("{ENDLESS} SELECT COUNT(*) FROM ticks;"), &["--max-rows", "4"]).succeeded();
    assert_eq!((counted.changes().count(), counted.table().len()), (3, 1), "an update is not cut in half");
    assert!(counted.stderr.contains("limit of 4 changes"), "{}", counted.stderr);
    assert!(rig.preview(ENDLESS, &["--timeout", "300ms"]).succeeded().stderr.contains("after 0.3 s"));
    assert_refused(rig.preview(ENDLESS, &["--timeout", "30"]), "with its unit");
    assert_refused(rig.preview(ENDLESS, &["--timeout", "1h"]), "1 to 600000 ms");
    rig.wait_until_no_preview_is_left();

    let start = || rig.client.preview(ENDLESS, &["--timeout", "10min", "--max-rows", "100000"]);
    let running = [start(), start()];
    wait_until("both show rows", || running.iter().all(|preview| preview.stdout().contains("+I")));
    let third = start();
    wait_until("the third says that it waits", || third.stderr().contains("waiting"));
    running[0].signal(Signal::KILL);
    wait_until("the third shows rows", || third.stdout().contains("+I"));
    drop((running, third));
    rig.wait_until_no_preview_is_left();

    assert_eq!(rig.wait_for_checkpoint("elastic", 2)["restarts"], 0);
    assert_eq!(
        rig.coordinators[0]
            .stderr()
            .lines()
            .filter(|line| line.contains("starting from") && line.contains("elastic"))
            .count(),
        1
    );
}

#[test]
fn pasted_rows_stand_for_one_table_only() {
    let rig = Rig::start(1, &[1]);
    rig.write("rows.csv", "7\n");
    let tables = format!("{ENDLESS} CREATE DATABASE d; {}", ENDLESS.replace("ticks", "d.ticks").replace("20", "30"));
    let preview = |query: &str| rig.preview(&format!("{tables} {query}"), &["--rows", "ticks=$/rows.csv"]);
    assert_eq!(preview("SELECT n FROM ticks").succeeded().table(), ["7"]);
    assert_refused(preview("SELECT n FROM ticks UNION ALL SELECT n FROM d.ticks"), "two tables of that name");
}
