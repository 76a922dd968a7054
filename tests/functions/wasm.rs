//! WebAssembly functions under `freshet run`.

use std::fs;

use tempfile::TempDir;

use super::{EVENTS, assert_fails, build, check_aggregates, events, four_ways, table};
use crate::support::{Process, freshet, repository, run_script};

pub const CASES: &str = "tests/functions/cases.c";

fn rig() -> TempDir {
    let folder = events(80);
    build(CASES, &folder.path().join("cases.wasm"), &[]);
    folder
}

/// `head` is what follows `CREATE`, as far as the clauses. The function's name is that of its export.
pub fn declare(head: &str) -> String {
    let name = head.split_once("FUNCTION ").unwrap().1.split_once('(').unwrap().0;
    format!("CREATE {head} LANGUAGE WASM AS '{name}' USING FILE 'cases.wasm';\n")
}

#[test]
fn the_example_runs() {
    let folder = tempfile::tempdir().unwrap();
    build("examples/functions/functions.c", &folder.path().join("functions.wasm"), &[]);
    let script = fs::read_to_string(repository().join("examples/functions/functions.sql")).unwrap();
    assert_eq!(four_ways(folder.path(), &script, 1), ["black\t8.0", "green\t4.0", "tea\t5.0"]);
}

#[test]
fn a_scalar_function_sees_only_the_rows_that_reach_it() {
    let folder = rig();
    let functions = declare("FUNCTION divide(a BIGINT, b BIGINT) RETURNS BIGINT")
        + &declare("FUNCTION is_missing(a BIGINT) RETURNS BOOLEAN CALLED ON NULL INPUT");
    let script = |query: &str| format!("{EVENTS}{functions}{query}");
    let ours = "SELECT id, CASE WHEN v <> 0 THEN divide(id, v) END, divide(100, v + 1), divide(9, 2), is_missing(v)
        FROM events WHERE k = 0 OR divide(id, k) > 9";
    let twin = "SELECT id, CASE WHEN v <> 0 THEN id / v END, 100 / (v + 1), 4, v IS NULL FROM events WHERE k = 0 OR id / k > 9";
    assert_eq!(four_ways(folder.path(), &script(ours), 30), table(folder.path(), &script(twin)));
}

#[test]
fn every_type_crosses_unchanged() {
    let folder = rig();
    let values = [
        ("BOOLEAN", "v > 9"),
        ("TINYINT", "CAST(-v AS TINYINT)"),
        ("FLOAT", "CAST(v / 7e0 AS FLOAT)"),
        ("DECIMAL(30, 2)", "v * -123456789012345678.91"),
        ("STRING", "REPEAT('é', CAST(v AS INT))"),
        ("BYTES", "ENCODE(CAST(v AS STRING), 'UTF-8')"),
        ("DATE", "CAST(ts AS DATE)"),
        ("TIME(0)", "CAST(ts AS TIME(0))"),
        ("TIMESTAMP(9)", "ts"),
        (
            "ARRAY<ROW<a BIGINT, b ARRAY<STRING>>>",
            "IF(k > 0, ARRAY[ROW(v, ARRAY['x', CAST(v AS STRING)]), NULL], NULL)",
        ),
    ];
    for (ty, value) in values {
        let function = declare(&format!("FUNCTION same(a {ty}) RETURNS {ty} CALLED ON NULL INPUT"));
        let query = |value: &str| format!("{EVENTS}{function} SELECT id, {value} FROM events");
        assert_eq!(
            table(folder.path(), &query(&format!("same({value})"))),
            table(folder.path(), &query(&format!("CAST({value} AS {ty})")))
        );
    }
}

#[test]
fn a_table_function_joins_laterally() {
    let folder = rig();
    let function = declare("FUNCTION up_to(n BIGINT) RETURNS TABLE(i INT NOT NULL) DETERMINISTIC");
    let script = |from: &str| {
        let views = "CREATE VIEW digits (i) AS VALUES (0), (1), (2);
            CREATE VIEW changing AS SELECT k AS id, NULLIF(MOD(COUNT(*), 5), 4) AS k FROM events GROUP BY k;";
        format!("{EVENTS}{function}{views} SELECT id, i FROM {from}")
    };
    for (ours, twin) in [
        ("events, LATERAL TABLE(up_to(k))", "events JOIN digits ON i < k"),
        ("changing LEFT JOIN LATERAL TABLE(up_to(k)) AS t (i) ON TRUE", "changing LEFT JOIN digits ON i < k"),
        ("events LEFT JOIN LATERAL TABLE(up_to(k)) ON i > 0", "events LEFT JOIN digits ON i < k AND i > 0"),
        ("(VALUES (7)) t (id), TABLE(up_to(3))", "(VALUES (7)) t (id), digits"),
    ] {
        assert_eq!(four_ways(folder.path(), &script(ours), 30), table(folder.path(), &script(twin)), "{ours}");
    }
}

#[test]
fn an_aggregate_agrees_with_sum_in_every_aggregation() {
    let function = declare("AGGREGATE FUNCTION total(a BIGINT) RETURNS BIGINT DETERMINISTIC");
    check_aggregates(
        rig().path(),
        &function,
        &[["total(v){}", "SUM(v){}"], ["total(DISTINCT v){}", "SUM(DISTINCT v){}"]],
    );
}

#[test]
fn a_stored_aggregate_can_be_inspected_without_its_file() {
    let (folder, function) = (rig(), declare("AGGREGATE FUNCTION total(a BIGINT) RETURNS BIGINT DETERMINISTIC"));
    let script = format!("{EVENTS}{function} SELECT k, total(id) AS t FROM events GROUP BY k");
    let stopped = run_script(folder.path(), &script, &["--storage=state", "--stop-after-rows=30"]).succeeded();
    fs::remove_file(folder.path().join("cases.wasm")).unwrap();
    let inspect = |more: &[&str]| {
        Process::spawn(freshet().current_dir(&folder).args(["inspect", "state"]).args(more)).finish().succeeded()
    };
    let summary = inspect(&[]).stdout;
    let query =
        format!("SELECT k, t FROM {}", summary.split_whitespace().find(|word| word.starts_with("groups")).unwrap());
    assert_eq!(inspect(&["--query", &query]).table(), stopped.table());
}

#[test]
fn a_result_that_cannot_be_repeated_is_stored_or_refused() {
    let folder = rig();
    let functions = declare("FUNCTION ticket(a BIGINT) RETURNS BIGINT")
        + &declare("AGGREGATE FUNCTION total(a BIGINT) RETURNS BIGINT");
    let run = |query: &str| {
        run_script(folder.path(), &format!("{EVENTS}{functions}{query}"), &["--set=freshet.batch-rows=1"])
    };
    // Folding fails on a retraction that matches no row.
    let stored = run("SELECT k, ticket(COUNT(*)) FROM events GROUP BY k").succeeded();
    assert!(stored.table().len() == 4 && stored.changes().count() > 4, "{}", stored.stdout);
    let joined = "SELECT ticket(a.v) FROM events a LEFT JOIN events b ON a.v = b.id";
    assert_fails(run(joined), 2, "TICKET may give another value each time");
    assert_fails(run("SELECT total(v) FROM events"), 2, "declare it DETERMINISTIC");
}

#[test]
fn a_batch_that_is_too_large_for_the_guest_is_divided() {
    let function = declare("FUNCTION up_to(n BIGINT) RETURNS TABLE(i INT)");
    let script = format!(
        "SET 'freshet.functions.memory' = '1m'; {EVENTS}{function} SELECT COUNT(i) FROM events, LATERAL TABLE(up_to(id - id + 5000))"
    );
    assert_eq!(table(rig().path(), &script), ["400000"]);
}

#[test]
fn guests_live_within_the_memory_of_the_process() {
    let (folder, function) = (rig(), declare("FUNCTION up_to(n BIGINT) RETURNS TABLE(i INT)"));
    let run = |rows: u32| {
        let query = format!("SELECT COUNT(i) FROM events, LATERAL TABLE(up_to(IF(id = 1, {rows}, 0)))");
        run_script(folder.path(), &format!("{EVENTS}{function}{query}"), &["--memory=32m"])
    };
    assert_eq!(run(100_000).succeeded().table(), ["100000"]);
    assert_fails(run(3_000_000), 1, "functions need more than half of the process's memory");
}

#[test]
fn a_guest_that_misbehaves_fails_its_job_by_name() {
    let (folder, function) = (rig(), declare("FUNCTION misbehave(how INT) RETURNS STRING"));
    let messages = [
        "no such card",
        "it ran for more than 100ms on one row",
        "it needs more than 65536 KiB of memory",
        "wasm trap: out of bounds memory access",
        "wasm trap: call stack exhausted",
        "its result reaches outside its memory",
        "it gave ",
        "its result reaches outside its memory",
        "the offsets of its result must start at 0 and never fall",
        "it gave text that is not valid UTF-8",
        "its result reaches outside its memory",
        "it gave no kind of column where STRING needs FR_TEXT",
        "its code reads an argument as another type",
    ];
    for (message, how) in messages.into_iter().zip(1..) {
        let timeout = if how == 2 { "100 ms" } else { "1 h" };
        let script = format!(
            "SET 'freshet.functions.timeout' = '{timeout}'; {EVENTS}{function} SELECT misbehave({how}) FROM events"
        );
        assert_fails(run_script(folder.path(), &script, &[]), 1, &format!("the function MISBEHAVE failed: {message}"));
    }
}

#[test]
fn a_value_that_its_type_cannot_hold_is_refused() {
    let folder = rig();
    for (from, to, value, message) in [
        ("BIGINT", "INT", "2147483648", "it gave 2147483648, which is not a value of type INT"),
        ("BIGINT", "DATE", "3000000", "not a value of type DATE"),
        ("BIGINT", "TIME(0)", "1", "not a value of type TIME(0)"),
        ("DECIMAL(9, 0)", "DECIMAL(2, 0)", "100", "not a value of type DECIMAL(2, 0)"),
        ("ARRAY<INT>", "ARRAY<INT NOT NULL>", "ARRAY[1, NULL]", "it gave NULL for a value of type INT NOT NULL"),
        ("ROW<a INT>", "ROW<a INT, b INT>", "ROW(1)", "it gave 1 child columns"),
        ("BIGINT", "DOUBLE", "1", "it gave FR_INT where DOUBLE needs FR_FLOAT"),
    ] {
        let script = declare(&format!("FUNCTION same(a {from}) RETURNS {to}")) + &format!("SELECT same({value})");
        assert_fails(run_script(folder.path(), &script, &[]), 1, message);
    }
}

#[test]
fn a_module_that_cannot_run_is_refused_where_it_is_declared() {
    let folder = rig();
    let module = folder.path().join("cases.wasm");
    let refused = |head: &str, message: &str| assert_fails(run_script(folder.path(), &declare(head), &[]), 2, message);
    refused("FUNCTION divid(a INT) RETURNS INT", "did you mean \"divide\"?");
    refused("AGGREGATE FUNCTION divide(a INT) RETURNS INT", "it does not export \"divide_add\"");
    refused("FUNCTION freshet_reserve(a INT) RETURNS INT", "does not take and give columns");
    let (good, same) = (fs::read(&module).unwrap(), "FUNCTION same(a INT) RETURNS INT");
    for (code, message) in [
        (&good[..good.len() / 2], "it is not a valid WebAssembly module"),
        (b"PK\x03\x04", "it is not a WebAssembly module"),
        (&good[..8], "it must export \"memory\" and \"freshet_reserve\""),
        (&vec![0; 17 << 20], "it is larger than the limit of 16 MiB"),
    ] {
        fs::write(&module, code).unwrap();
        refused(same, message);
    }
    build(CASES, &module, &["-DIMPORTS"]);
    refused(same, "it imports wasi_snapshot_preview1.sched_yield");
    fs::remove_file(&module).unwrap();
    refused(same, "cannot use \"cases.wasm\": No such file");
}
