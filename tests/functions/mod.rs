//! Sketches, user functions and tuned plans, through the binary. Each is compared with a plain twin.

mod cluster;
mod profile;
mod sketches;
mod tuning;
mod wasm;

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

pub use self::wasm::{CASES, declare};
use crate::support::{Finished, Process, fold, repository, run_script};

const EVENTS: &str = "
    CREATE TABLE events (id INT, k INT, v BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
      WITH ('connector' = 'filesystem', 'path' = 'events.csv', 'format' = 'csv');
";

/// Queries in which `{}` is an aggregate call over `v`.
const AGGREGATIONS: &[&str] = &[
    "SELECT k, {} FROM events GROUP BY k",
    "SELECT {} FILTER (WHERE k = 1), {} FILTER (WHERE k = 99) FROM events",
    "SELECT p, {} FROM (SELECT MOD(COUNT(*), 3) AS p, SUM(v) AS v FROM events GROUP BY MOD(id, 17)) GROUP BY p",
    "SELECT k, window_end, {} FROM HOP(TABLE events, DESCRIPTOR(ts), INTERVAL '20' SECOND, INTERVAL '1' MINUTE)
       GROUP BY k, window_start, window_end",
    "SELECT window_end, {} FROM CUMULATE(TABLE events, DESCRIPTOR(ts), INTERVAL '20' SECOND, INTERVAL '1' MINUTE)
       GROUP BY window_start, window_end",
    "SET 'table.exec.emit.early-fire.enabled' = 'true'; SET 'table.exec.emit.early-fire.delay' = '0';
     SELECT k, window_end, {} FROM SESSION(TABLE events PARTITION BY k, DESCRIPTOR(ts), INTERVAL '6' SECOND)
       GROUP BY k, window_start, window_end",
    "SELECT id, {} OVER (PARTITION BY k ORDER BY ts) FROM events",
    "SELECT id, {} OVER (PARTITION BY k ORDER BY ts ROWS BETWEEN 3 PRECEDING AND CURRENT ROW) FROM events",
    "SELECT * FROM events MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES {} AS x PATTERN (A{3}) DEFINE A AS TRUE)",
    "SET 'execution.runtime-mode' = 'batch';
     SELECT k, (SELECT {} FROM events WHERE k = e.k + 1), {} OVER (PARTITION BY k) FROM events e WHERE id < 20",
];

/// A folder with `events.csv` in it: a row every second, in four keys, with some NULLs.
fn events(rows: usize) -> TempDir {
    let (folder, mut rng, mut text) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(9), String::new());
    for id in 0..rows {
        let value = if rng.u8(..8) == 0 { String::new() } else { rng.u8(..30).to_string() };
        writeln!(text, "{id},{},{value},2025-01-01 00:{:02}:{:02}", rng.u8(..4), id / 60, id % 60).unwrap();
    }
    fs::write(folder.path().join("events.csv"), text).unwrap();
    folder
}

/// Builds a C file of the repository, as the helper header says to. `scripts/test` installs clang and lld.
pub fn build(source: &str, module: &Path, flags: &[&str]) {
    let mut clang = Command::new("clang");
    clang.args([
        "--target=wasm32",
        "-O2",
        "-mbulk-memory",
        "-msimd128",
        "-nostdlib",
        "-Wl,--no-entry",
        "-Wall",
        "-Werror",
    ]);
    Process::spawn(clang.args(flags).arg("-o").arg(module).arg(repository().join(source))).finish().succeeded();
}

fn table_of(runs: &[Finished]) -> Vec<String> {
    let mut table: Vec<_> =
        fold(runs.iter().flat_map(Finished::changes)).unwrap().into_iter().map(String::from).collect();
    table.sort();
    table
}

#[track_caller]
fn table(folder: &Path, script: &str) -> Vec<String> {
    table_of(&[run_script(folder, script, &[]).succeeded()])
}

/// The table that a script gives plainly, in batches of one row, in three tasks, and across a restore and a rescale.
#[track_caller]
fn four_ways(folder: &Path, script: &str, stop_after: usize) -> Vec<String> {
    let run = |arguments: &[&str]| run_script(folder, script, arguments).succeeded();
    let storage = tempfile::tempdir().unwrap();
    let (storage, stop) =
        (format!("--storage={}", storage.path().display()), format!("--stop-after-rows={stop_after}"));
    let plain = table(folder, script);
    let others = [
        vec![run(&[if stop_after < 1000 { "--set=freshet.batch-rows=1" } else { "--set=freshet.batch-rows=500" }])],
        vec![run(&["--set=parallelism.default=3"])],
        vec![run(&[&storage, &stop, "--set=parallelism.default=3"]), run(&[&storage, "--set=parallelism.default=2"])],
    ];
    for (way, runs) in others.iter().enumerate() {
        assert_eq!(table_of(runs), plain, "way {way} of {script}");
    }
    assert!(!plain.is_empty(), "{script}");
    plain
}

/// Checks, in every kind of aggregation, that each call gives what its twin does. `{}` in a call is any `FILTER` or `OVER`.
fn check_aggregates(folder: &Path, definitions: &str, twins: &[[&str; 2]]) {
    for query in AGGREGATIONS {
        let script = |side: usize| {
            // A pattern's aggregates take no DISTINCT.
            let twins = twins.iter().filter(|[_, twin]| !(query.contains("PATTERN") && twin.contains("DISTINCT")));
            let calls = twins.map(|twins| twins[side]).collect::<Vec<_>>().join(", ");
            let mut parts = query.split("{}");
            let start = format!("{EVENTS}{definitions}{}", parts.next().unwrap());
            parts.fold(start, |script, rest| {
                let has_clause = rest.starts_with(" OVER") || rest.starts_with(" FILTER");
                let (clause, rest) = rest.split_at(if has_clause { rest.find(')').unwrap() + 1 } else { 0 });
                format!("{script}ROW({}){rest}", calls.replace("{}", clause))
            })
        };
        assert_eq!(four_ways(folder, &script(0), 30), table(folder, &script(1)), "{query}");
    }
}

#[track_caller]
fn assert_fails(finished: Finished, code: i32, message: &str) {
    assert!(finished.code == Some(code) && finished.stderr.contains(message), "{message}: {finished:?}");
}
