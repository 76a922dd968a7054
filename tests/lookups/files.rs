//! Lookup joins to files, which are held whole.

use std::fs;

use tempfile::TempDir;

use crate::support::{Signal, run_script, start_script, wait_until};

const TABLES: &str = "
    CREATE TABLE sales (id INT, shop BIGINT, amount INT, ts AS TO_TIMESTAMP_LTZ(id, 0), pt AS PROCTIME(),
      WATERMARK FOR ts AS ts) WITH ('connector' = 'filesystem', 'path' = 'sales.csv', 'format' = 'csv');
    CREATE TABLE shops (id INT, name STRING, least DECIMAL(5, 1), label AS COALESCE(UPPER(name), 'NONE'))
      WITH ('connector' = 'filesystem', 'path' = 'shops', 'format' = 'csv', 'csv.null-literal' = '',
            'lookup.full-cache.periodic-reload.interval' = '50 ms');";

fn folder(sales: &str, shops: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("sales.csv"), sales).unwrap();
    fs::create_dir(folder.path().join("shops")).unwrap();
    fs::write(folder.path().join("shops/first.csv"), shops).unwrap();
    folder
}

#[test]
fn rows_are_joined_as_a_regular_join_would_join_them() {
    // 4294967297 is 1 if it is cut to an INT.
    let sales = "1,1,10\n2,2,20\n3,,30\n4,9,40\n5,2,5\n6,4294967297,60\n7,3,70\n";
    let folder = folder(sales, "1,ant,10.0\n2,bee,10.5\n2,bär,0.0\n3,,70.0\n,nobody,0.0\n");
    let joins = [
        ("JOIN shops", "s.shop = d.id"),
        ("LEFT JOIN shops", "d.id = s.shop AND s.amount >= d.least"),
        ("LEFT JOIN shops", "d.id = s.shop + 1 AND d.name = 'bee'"),
        ("LEFT JOIN shops", "d.least = s.amount"),
        ("LEFT JOIN named", "d.id = s.shop AND d.label LIKE 'B%'"),
        ("JOIN shops", "d.id = 2 WHERE d.least < s.amount"),
    ];
    for settings in ["SET 'parallelism.default' = '3';", "SET 'execution.runtime-mode' = 'batch';"] {
        for (join, condition) in joins {
            let run = |hint: &str, time: &str| {
                let script = format!(
                    "{settings} {TABLES} CREATE VIEW named AS SELECT * FROM shops WHERE name IS NOT NULL;
                     SELECT {hint} s.id, d.id, d.name, d.label FROM sales s {join} {time} d ON {condition}"
                );
                run_script(folder.path(), &script, &[]).succeeded()
            };
            let looked_up = run("/*+ LOOKUP('table' = 'd', 'shuffle' = 'true') */", "FOR SYSTEM_TIME AS OF s.pt");
            assert!(!looked_up.table().is_empty());
            assert_eq!(looked_up.table(), run("", "").table(), "{join} ON {condition}");
        }
    }
}

#[test]
fn a_row_waits_for_its_shop_through_a_rescale_and_is_not_late_for_its_window() {
    let folder = folder("1,1,10\n2,2,20\n3,1,30\n3600,1,40\n7200,1,50\n", "1,ant,0\n");
    let script = format!(
        "SET 'table.local-time-zone' = 'UTC'; {TABLES}
         CREATE TABLE printed (what STRING, total INT) WITH ('connector' = 'print');
         CREATE VIEW wide AS SELECT /*+ LOOKUP('table' = 'd', 'retry-predicate' = 'lookup_miss',
             'retry-strategy' = 'fixed_delay', 'fixed-delay' = '20 ms', 'max-attempts' = '100000') */ s.ts, s.amount, d.name
           FROM sales s JOIN shops FOR SYSTEM_TIME AS OF s.pt d ON d.id = s.shop;
         INSERT INTO printed SELECT name, amount FROM wide UNION ALL
           SELECT 'hour', SUM(amount) FROM TUMBLE(TABLE wide, DESCRIPTOR(ts), INTERVAL '1' HOUR)
           GROUP BY window_start, window_end"
    );
    let start =
        |parallelism: &str| start_script(folder.path(), &script, &["--storage", "storage", "--set", parallelism]);
    let first = start("parallelism.default=1");
    wait_until("the rows of the known shop have passed", || first.stdout().contains("[ant, 50]"));
    first.signal(Signal::INT);
    let first = first.finish();
    assert!(!first.stdout.contains("hour"), "{first:?}");

    let second = start("parallelism.default=3");
    fs::write(folder.path().join("later.csv"), "2,bee,0\n").unwrap();
    fs::rename(folder.path().join("later.csv"), folder.path().join("shops/later.csv")).unwrap();
    let second = second.finish().succeeded();
    let mut printed: Vec<_> = second.stdout.lines().filter_map(|line| Some(line.split_once("+I")?.1)).collect();
    printed.sort_unstable();
    assert_eq!(printed, ["[bee, 20]", "[hour, 40]", "[hour, 50]", "[hour, 60]"], "{first:?}");
}

#[test]
fn a_reload_is_seen_by_a_running_job_and_a_bad_one_fails_it() {
    let folder = folder("", "1,ant,0\n");
    let script = format!(
        "{TABLES} CREATE TABLE ticks (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '50');
         SELECT d.name FROM ticks JOIN shops FOR SYSTEM_TIME AS OF PROCTIME() d ON d.id = 1"
    );
    let replace = |rows: &str| {
        fs::write(folder.path().join("next.csv"), rows).unwrap();
        fs::rename(folder.path().join("next.csv"), folder.path().join("shops/first.csv")).unwrap();
    };
    let job = start_script(folder.path(), &script, &[]);
    wait_until("the first name is joined", || job.stdout().contains("ant"));
    replace("1,asp,0\n");
    wait_until("the new name is joined", || job.stdout().contains("asp"));
    replace("one,asp,0\n");
    let failed = job.finish();
    assert!(failed.code == Some(1) && failed.stderr.contains("table \"shops\""), "{}", failed.stderr);
}

#[test]
fn a_job_keeps_its_copy_while_the_files_are_replaced_and_an_expiry_reloads_it() {
    let folder = folder("", "1,ant\n");
    let script = "CREATE TABLE shops (id INT, name STRING) WITH ('connector' = 'filesystem', 'path' = 'shops', 'format' = 'csv',
          'lookup.cache' = 'PARTIAL', 'lookup.partial-cache.expire-after-write' = '50 ms', 'lookup.max-retries' = '1000');
        CREATE TABLE ticks (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '50');
        SELECT d.name FROM ticks LEFT JOIN shops FOR SYSTEM_TIME AS OF PROCTIME() d ON d.id = 1";
    let job = start_script(folder.path(), script, &[]);
    wait_until("the first name is joined", || job.stdout().contains("ant"));
    let [shops, away] = ["shops", "away"].map(|name| folder.path().join(name));
    fs::rename(&shops, &away).unwrap();
    wait_until("a reload has failed", || job.stderr().contains("will be loaded again"));
    let before = job.stdout().len();
    wait_until("the old copy is still joined", || job.stdout()[before..].contains("ant"));
    fs::write(away.join("first.csv"), "1,asp\n").unwrap();
    fs::rename(&away, &shops).unwrap();
    wait_until("the new name is joined", || job.stdout().contains("asp"));
    fs::remove_file(shops.join("first.csv")).unwrap();
    wait_until("a reload has found the folder empty", || job.stderr().contains("its files are gone"));
    let before = job.stdout().len();
    wait_until("the old copy is still joined", || job.stdout()[before..].contains("asp"));
    assert!(!job.stdout().contains("\\N"));
}

#[test]
fn a_table_that_does_not_fit_in_memory_is_refused() {
    let folder = folder("1,1,1\n", &(0..90_000).map(|id| format!("{id},{id:0200},0\n")).collect::<String>());
    let query = "SELECT d.name FROM sales s JOIN shops FOR SYSTEM_TIME AS OF s.pt d ON d.id = s.shop";
    let failed = run_script(folder.path(), &format!("{TABLES} {query}"), &["--memory", "64m"]);
    assert!(failed.code == Some(1) && failed.stderr.contains("more than the 16 MiB"), "{}", failed.stderr);
}

#[test]
fn an_edit_keeps_what_rows_were_joined_with_and_the_rows_that_wait() {
    let folder = folder("", "1,ant,1.0\n");
    let row = |id: u32, shop: u32, note: &str| format!(r#"{{"id": {id}, "shop": {shop}, "note": "{note}"}}"#);
    let changes = [
        format!(r#"{{"op": "c", "after": {}}}"#, row(1, 1, "a")),
        format!(r#"{{"op": "c", "after": {}}}"#, row(2, 1, "b")),
        format!(r#"{{"op": "c", "after": {}}}"#, row(3, 2, "c")),
        format!(r#"{{"op": "d", "before": {}}}"#, row(1, 1, "a")),
        format!(r#"{{"op": "u", "before": {}, "after": {}}}"#, row(2, 1, "b"), row(2, 1, "B")),
        format!(r#"{{"op": "d", "before": {}}}"#, row(3, 2, "c")),
    ];
    fs::write(folder.path().join("orders.json"), changes.join("\n")).unwrap();
    let run = |columns: &str, arguments: &[&str]| {
        let script = format!(
            "{TABLES} CREATE TABLE orders (note STRING, id INT, shop INT)
               WITH ('connector' = 'filesystem', 'path' = 'orders.json', 'format' = 'debezium-json');
             SELECT /*+ LOOKUP('table' = 'd', 'retry-predicate' = 'lookup_miss', 'retry-strategy' = 'fixed_delay',
               'fixed-delay' = '20 ms', 'max-attempts' = '100000') */ {columns}
             FROM orders o LEFT JOIN shops FOR SYSTEM_TIME AS OF PROCTIME() d ON d.id = o.shop"
        );
        let finished = run_script(folder.path(), &script, &[&["--storage", "storage"], arguments].concat()).succeeded();
        let mut changes: Vec<_> = finished.changes().map(|change| change.replace('\t', " ")).collect();
        changes.sort_by_key(|change| change.as_bytes()[3]);
        (changes, finished.stderr)
    };
    let (first, _) = run("o.id, d.name", &["--stop-after-rows", "3", "--set", "parallelism.default=1"]);
    assert_eq!(first, ["+I 1 ant", "+I 2 ant"]);

    fs::write(folder.path().join("shops/first.csv"), "1,asp,2.0\n2,bee,3.0\n").unwrap();
    let (second, report) = run("o.id, o.note, d.least, d.name, d.label", &["--set", "parallelism.default=3"]);
    let expected = [
        "-D 1 \\N \\N ant ANT",
        "-U 2 \\N \\N ant ANT",
        "+U 2 B 2.0 asp ASP",
        "+I 3 \\N 3.0 bee BEE",
        "-D 3 \\N 3.0 bee BEE",
    ];
    assert_eq!(second, expected, "{report}");
    assert!(report.contains("`least` is NULL in rows that were joined before now"), "{report}");
}
