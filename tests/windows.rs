//! What windows do beyond their final table: the updates that they send on the way, and where their late rows go.

use std::fs;
use std::path::Path;

use crate::support::{Finished, committed_lines, fold, run_script};

const ROWS: u64 = 600;

/// A row every second, each up to `disorder` seconds early. Every row has its own `n`.
fn write_rows(folder: &Path, disorder: u64) {
    let rng = &mut fastrand::Rng::with_seed(7);
    let row = |n: u64| format!("{n},{},{}\n", rng.u8(..4), 1000 * (n + rng.u64(..=disorder)));
    fs::write(folder.join("in.csv"), (0..ROWS).map(row).collect::<String>()).unwrap();
}

const INPUT: &str = "
    CREATE TABLE input (n INT, k INT, ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts - INTERVAL '10' SECOND)
    WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');";

const WINDOWS: [&str; 5] = [
    "TUMBLE(TABLE input, DESCRIPTOR(ts), INTERVAL '20' SECOND)",
    "HOP(TABLE input, DESCRIPTOR(ts), INTERVAL '4' SECOND, INTERVAL '10' SECOND)",
    "CUMULATE(TABLE input, DESCRIPTOR(ts), INTERVAL '10' SECOND, INTERVAL '20' SECOND)",
    "SESSION(TABLE input PARTITION BY k, DESCRIPTOR(ts), INTERVAL '6' SECOND)",
    "ANCHORED(TABLE input PARTITION BY k, DESCRIPTOR(ts), INTERVAL '20' SECOND, INTERVAL '10' SECOND)",
];

const LATE_FIRING: &str =
    "SET 'table.exec.emit.late-fire.enabled' = 'true'; SET 'table.exec.emit.late-fire.delay' = '0 s';
    SET 'table.exec.emit.allow-lateness' = '5 s';";

fn early(delay: &str) -> String {
    format!(
        "SET 'table.exec.emit.early-fire.enabled' = 'true'; SET 'table.exec.emit.early-fire.delay' = '{delay}';
         SET 'freshet.early-fire.time' = 'event';"
    )
}

/// Stops partway, and goes on at another parallelism.
fn across_a_restore(folder: &Path, script: &str) -> [Finished; 2] {
    let storage = tempfile::tempdir().unwrap();
    let storage = format!("--storage={}", storage.path().display());
    let stop = [&storage, "--set=parallelism.default=3", "--set=freshet.batch-rows=7", "--stop-after-rows=250"];
    [&stop[..], &[&storage, "--set=parallelism.default=2"]]
        .map(|arguments| run_script(folder, script, arguments).succeeded())
}

#[test]
fn a_replay_gives_the_same_early_updates() {
    let folder = tempfile::tempdir().unwrap();
    write_rows(folder.path(), 8);
    for windows in WINDOWS {
        let script = format!(
            "{} {INPUT} SELECT k, window_start, window_end, SUM(n) FROM {windows} GROUP BY k, window_start, window_end;",
            early("3 s")
        );
        let by_window = |runs: &[Finished]| {
            let mut changes: Vec<_> = runs.iter().flat_map(Finished::changes).map(str::to_owned).collect();
            changes.sort_by_cached_key(|change| change.split('\t').skip(1).take(3).collect::<String>());
            changes
        };
        let straight = by_window(&[run_script(folder.path(), &script, &[]).succeeded()]);
        assert!(straight.iter().filter(|change| change.starts_with('-')).count() > 100, "{windows}: {straight:?}");
        assert_eq!(by_window(&across_a_restore(folder.path(), &script)), straight, "{windows}");
    }
}

#[test]
fn every_row_is_in_a_window_or_once_in_the_table_of_late_rows() {
    for (windows, settings) in WINDOWS.into_iter().flat_map(|windows| [(windows, ""), (windows, LATE_FIRING)]) {
        let folder = tempfile::tempdir().unwrap();
        write_rows(folder.path(), 60);
        let script = format!(
            "{settings} {INPUT} SET 'freshet.late-rows-table' = 'late';
             CREATE TABLE late (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'late', 'format' = 'csv');
             SELECT LISTAGG(CAST(n AS STRING)) FROM {windows} GROUP BY k, window_start, window_end;"
        );
        let runs = across_a_restore(folder.path(), &script);
        let lists = fold(runs.iter().flat_map(Finished::changes)).unwrap();
        let mut rows: Vec<u64> = lists.iter().flat_map(|list| list.split(',')).map(|n| n.parse().unwrap()).collect();
        rows.sort_unstable();
        rows.dedup();
        let late = committed_lines(&folder.path().join("late"));
        assert!(late.len() > 20 && rows.len() > 20, "{windows} {settings}: {} are late", late.len());
        rows.extend(late.iter().map(|n| n.parse::<u64>().unwrap()));
        rows.sort_unstable();
        assert_eq!(rows, Vec::from_iter(0..ROWS), "{windows} {settings}");
    }
}

#[test]
fn mistakes_in_the_settings_are_explained() {
    let folder = tempfile::tempdir().unwrap();
    for (settings, message) in [
        (&early("1 s")[..], "a window that fires early or late also updates"),
        ("SET 'freshet.late-rows-table' = 'nowhere';", "freshet.late-rows-table"),
        ("SET 'freshet.late-rows-table' = 'sums';", "no window reads rows with column \"total\""),
    ] {
        let script = format!(
            "{settings} {INPUT} CREATE TABLE sums (total INT) WITH ('connector' = 'filesystem', 'path' = 'sums', 'format' = 'csv');
             INSERT INTO sums SELECT SUM(n) FROM {} GROUP BY window_start, window_end;",
            WINDOWS[0]
        );
        let refused = run_script(folder.path(), &script, &[]);
        assert!(refused.code == Some(2) && refused.stderr.contains(message), "{refused:?}");
    }
}

/// Runs part of the input through `before`, and the rest through `after`.
fn edit(folder: &Path, before: &str, after: &str) -> [Finished; 2] {
    let storage = tempfile::tempdir().unwrap();
    let storage = format!("--storage={}", storage.path().display());
    let first = run_script(folder, &format!("{INPUT} {before}"), &[&storage, "--stop-after-rows=250"]).succeeded();
    [first, run_script(folder, &format!("{INPUT} {after}"), &[&storage, "--set=parallelism.default=3"])]
}

/// The table that the changes leave, with only the first `width` columns.
fn table(runs: &[Finished], width: usize) -> Vec<String> {
    let cut = |change: &str| change.split('\t').take(1 + width).collect::<Vec<_>>().join("\t");
    let changes: Vec<_> = runs.iter().flat_map(Finished::changes).map(cut).collect();
    let mut rows: Vec<_> = fold(changes.iter().map(String::as_str)).unwrap().into_iter().map(str::to_owned).collect();
    rows.sort();
    rows
}

#[test]
fn an_edit_keeps_the_state_of_windows_and_leads() {
    let folder = tempfile::tempdir().unwrap();
    write_rows(folder.path(), 8);
    let late = "CREATE TABLE late (n INT) WITH ('connector' = 'blackhole'); SET 'freshet.late-rows-table' = 'late';";
    let (slow, fast) = (early("7 s"), early("3 s"));
    let aggregates = WINDOWS.iter().map(|windows| (windows, &slow[..], &fast[..])).chain([
        (&WINDOWS[4], "", ""),
        (&WINDOWS[4], "", late),
        (&WINDOWS[0], late, ""),
        (&WINDOWS[3], late, late),
    ]);
    let mut edits: Vec<_> = aggregates
        .map(|(windows, before, after)| {
            let query = |settings: &str, more: &str, keys: &str| {
                format!(
                    "{settings} SELECT k, window_start, window_end, COUNT(DISTINCT n % 5), SUM(n) {more}
                     FROM {windows} GROUP BY {keys};"
                )
            };
            let after = query(after, ", MAX(ms) AS latest, COUNT(*) AS counted", "window_end, k, window_start");
            [query(before, ", MIN(n) AS least_n", "k, window_start, window_end"), after]
        })
        .collect();
    let lead = |more| {
        format!(
            "SELECT k, n, ts, LEAD(n) OVER w, LEAD(n, 2) OVER w {more} FROM input WINDOW w AS (PARTITION BY k ORDER BY ts, n);"
        )
    };
    edits.push([lead(""), lead(", ms")]);
    for [before, after] in edits {
        let straight = run_script(folder.path(), &format!("{INPUT} {before}"), &[]).succeeded();
        let runs = edit(folder.path(), &before, &after).map(Finished::succeeded);
        assert_eq!(table(&runs, 5), table(&[straight], 5), "{after}");
    }
}

#[test]
fn an_edit_that_their_state_cannot_follow_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    write_rows(folder.path(), 8);
    let sums = |settings: &str, windows: &str| {
        format!("{settings} SELECT k, window_end, SUM(n) FROM {windows} GROUP BY k, window_start, window_end;")
    };
    let tumble = |size: &str| sums("", &WINDOWS[0].replace("'20' SECOND", size));
    let pattern =
        "SELECT * FROM input MATCH_RECOGNIZE (ORDER BY ts MEASURES LAST(n) AS n PATTERN (A B) DEFINE A AS k = 1);";
    let lead = "SELECT LEAD(n, 1) OVER (PARTITION BY k ORDER BY ts) FROM input;";
    for (before, from, to, why) in [
        (sums(LATE_FIRING, WINDOWS[0]), "'5 s'", "'9 s'", "would allow another lateness"),
        (sums(&early("3 s"), WINDOWS[1]), "'event'", "'processing'", "would fire in another way"),
        (sums(&early("3 s"), WINDOWS[3]), "'6' SECOND", "'7' SECOND", "would have other windows: SESSION"),
        (sums("", WINDOWS[4]), "'20' SECOND", "'30' SECOND", "would have other windows"),
        (tumble("'0.001' SECOND"), "'0.001' SECOND", "'1' MONTH", "would have other windows"),
        (pattern.into(), "A B", "A | B", "would look for another pattern"),
        (lead.into(), "n, 1", "n, 2", "a new LEAD"),
    ] {
        let [_, refused] = edit(folder.path(), &before, &before.replace(from, to));
        assert!(refused.code == Some(2) && refused.stderr.contains(why), "{before}: {refused:?}");
    }
}
