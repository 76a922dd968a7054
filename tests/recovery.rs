//! `freshet run --storage` across stops, kills, rescales and damage.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;

use crate::support::{Finished, Signal, committed_lines, files_under, fold, run_script, start_script, wait_until};

pub const ROWS: usize = 2000;

/// Writes `input/` under `folder`: an event a second, dealt at random to four files.
pub fn write_events(folder: &Path, random: &mut Rng) {
    let mut files = vec![String::new(); 4];
    for id in 0..ROWS {
        let time = format!("2025-01-01 00:{:02}:{:02}", id / 60, id % 60);
        writeln!(files[random.usize(..4)], "{id},{},{time}", random.u32(..20)).unwrap();
    }
    fs::create_dir_all(folder.join("input")).unwrap();
    for (index, text) in files.iter().enumerate() {
        fs::write(folder.join(format!("input/{index}.csv")), text).unwrap();
    }
}

/// Copies the events under `folder` to `{output}/copies`, and writes their windows to `{output}/totals`.
pub fn windows_and_copies(folder: &Path, output: &str, rate: usize) -> String {
    let folder = folder.display();
    format!(
        "SET 'execution.checkpointing.interval' = '50ms';
         CREATE TABLE events (id INT, account INT, happened TIMESTAMP(3), WATERMARK FOR happened AS happened)
         WITH ('connector' = 'filesystem', 'path' = '{folder}/input', 'format' = 'csv', 'scan.rate-limit' = '{rate}');
         CREATE TABLE copies (id INT) WITH ('connector' = 'filesystem', 'path' = '{folder}/{output}/copies', 'format' = 'csv');
         CREATE TABLE totals (starts TIMESTAMP(3), account INT, events BIGINT, ids INT)
         WITH ('connector' = 'filesystem', 'path' = '{folder}/{output}/totals', 'format' = 'csv');
         EXECUTE STATEMENT SET BEGIN
           INSERT INTO copies SELECT id FROM events;
           INSERT INTO totals SELECT window_start, account, COUNT(*), SUM(id)
           FROM TUMBLE(TABLE events, DESCRIPTOR(happened), INTERVAL '5' MINUTE) GROUP BY window_start, window_end, account;
         END;"
    )
}

/// Checks what [`windows_and_copies`] wrote against totals worked out here.
#[track_caller]
pub fn assert_exact(folder: &Path, output: &str) {
    let mut totals = std::collections::BTreeMap::<String, (usize, usize)>::new();
    let mut copies = Vec::new();
    for file in files_under(&folder.join("input")) {
        for line in fs::read_to_string(file).unwrap().lines() {
            let cells: Vec<_> = line.split(',').collect();
            let id: usize = cells[0].parse().unwrap();
            let total = totals.entry(format!("2025-01-01 00:{:02}:00,{}", id / 300 * 5, cells[1])).or_default();
            *total = (total.0 + 1, total.1 + id);
            copies.push(id.to_string());
        }
    }
    copies.sort();
    let mut totals: Vec<_> = totals.iter().map(|(key, (events, ids))| format!("{key},{events},{ids}")).collect();
    totals.sort();
    let written = |table| committed_lines(&folder.join(output).join(table));
    assert_eq!(written("copies"), copies);
    assert_eq!(written("totals").iter().map(|line| line.replace('"', "")).collect::<Vec<_>>(), totals);
}

pub fn with_events() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_events(folder.path(), &mut Rng::with_seed(0));
    folder
}

/// Runs with `--storage state`, to the end or until each reader has read `rows`.
fn resume(folder: &Path, script: &str, parallelism: usize, rows: Option<usize>) -> Finished {
    let (setting, rows) = (format!("parallelism.default={parallelism}"), rows.map(|rows| rows.to_string()));
    let mut arguments = vec!["--storage", "state", "--set", &setting];
    arguments.extend(rows.iter().flat_map(|rows| ["--stop-after-rows", rows]));
    run_script(folder, script, &arguments)
}

fn table(name: &str, columns: &str, file: &str, format: &str) -> String {
    format!(
        "CREATE TABLE {name} ({columns}) WITH ('connector' = 'filesystem', 'path' = '{file}', 'format' = '{format}');"
    )
}

#[test]
fn a_job_killed_at_random_moments_writes_every_row_once() {
    let kill_and_rerun = |seed| {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(seed));
        let folder = folder.path();
        write_events(folder, &mut random);
        let (script, copies) = (windows_and_copies(folder, "out", 500), folder.join("out/copies"));
        for _ in 0..6 {
            let setting = format!("parallelism.default={}", random.u32(1..=4));
            let before = committed_lines(&copies).len();
            let mut process = start_script(folder, &script, &["--storage", "state", "--set", &setting]);
            // Some kills strike during the restore, and the others anywhere in the cycle of checkpoint and commit.
            if random.u32(..4) > 0 {
                wait_until("more rows are committed", || {
                    process.has_exited() || committed_lines(&copies).len() > before
                });
            }
            thread::sleep(Duration::from_millis(random.u64(..120)));
        }
        resume(folder, &script, 2, None).succeeded();
        assert_exact(folder, "out");
        let unfinished = |file: &&std::path::PathBuf| file.file_name().unwrap().to_string_lossy().starts_with('.');
        assert_eq!(files_under(&folder.join("out")).iter().find(unfinished), None);
    };
    thread::scope(|scope| {
        for seed in 1..=4 {
            thread::Builder::new()
                .name(format!("seed {seed}"))
                .spawn_scoped(scope, move || kill_and_rerun(seed))
                .unwrap();
        }
    });
}

#[test]
fn ctrl_c_takes_a_checkpoint_so_a_query_repeats_no_row() {
    let folder = tempfile::tempdir().unwrap();
    let script = "SET 'execution.checkpointing.interval' = '1h';
        CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '200', 'fields.n.kind' = 'sequence',
          'fields.n.start' = '1', 'fields.n.end' = '1000000');
        SELECT COUNT(*), COUNT(DISTINCT n) FROM numbers;";
    let first = start_script(folder.path(), script, &["--storage", "state"]);
    wait_until("it has counted something", || first.stdout().contains("+U"));
    first.signal(Signal::INT);
    let first = first.finish().succeeded();
    let counted: usize = first.table()[0].split('\t').next().unwrap().parse().unwrap();
    let second = resume(folder.path(), script, 1, Some(5)).succeeded();
    assert_eq!(fold(first.changes().chain(second.changes())).unwrap(), [format!("{0}\t{0}", counted + 5)]);
}

#[test]
fn a_script_continues_at_its_unfinished_job_and_a_finished_one_does_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let script = table("first", "n INT", "first", "csv")
        + &table("second", "n INT", "second", "csv")
        + "INSERT INTO first VALUES (1), (2); INSERT INTO second SELECT n + 10 FROM first UNION ALL VALUES (1), (2), (3), (4);";
    let lines = |name| committed_lines(&folder.path().join(name));
    resume(folder.path(), &script, 1, Some(3)).succeeded();
    assert_eq!((lines("first").len(), lines("second").len()), (2, 5));
    for finished in [1, 2] {
        let run = resume(folder.path(), &script, 2, None).succeeded();
        assert_eq!(run.stderr.matches("already finished").count(), finished, "{}", run.stderr);
        assert_eq!([lines("first").join(" "), lines("second").join(" ")], ["1 2", "1 11 12 2 3 4"]);
    }
}

#[test]
fn an_edited_query_is_refused_and_its_state_is_kept() {
    let folder = with_events();
    let script = windows_and_copies(folder.path(), "out", 1_000_000);
    resume(folder.path(), &script, 2, Some(300)).succeeded();
    let edited = resume(folder.path(), &script.replace("'5' MINUTE", "'6' MINUTE"), 2, None);
    assert_eq!(edited.code, Some(2));
    assert!(edited.stderr.contains("would have other windows"), "{}", edited.stderr);
    resume(folder.path(), &script, 3, None).succeeded();
    assert_exact(folder.path(), "out");
}

#[test]
fn a_job_that_failed_before_its_first_checkpoint_reads_the_mended_files() {
    let folder = tempfile::tempdir().unwrap();
    let script =
        table("t", "n INT", "t.csv", "csv") + "SET 'execution.checkpointing.interval' = '1h'; SELECT SUM(n) FROM t;";
    fs::write(folder.path().join("t.csv"), "1\nx\n").unwrap();
    assert_eq!(resume(folder.path(), &script, 2, None).code, Some(1));
    fs::write(folder.path().join("t.csv"), "1\n20\n300\n").unwrap();
    assert_eq!(resume(folder.path(), &script, 2, None).succeeded().table(), ["321"]);
}

#[test]
fn a_late_row_does_not_reopen_a_window_after_a_restore() {
    let folder = tempfile::tempdir().unwrap();
    let times = ["00:10", "00:20", "01:10", "00:30", "01:20"];
    fs::write(folder.path().join("t.csv"), times.map(|time| format!("2025-01-01 00:{time}\n")).concat()).unwrap();
    let script = table("t", "ts TIMESTAMP(3), WATERMARK FOR ts AS ts", "t.csv", "csv")
        + "SELECT MINUTE(window_start), COUNT(*) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
           GROUP BY window_start, window_end;";
    assert_eq!(resume(folder.path(), &script, 1, Some(3)).succeeded().table(), ["0\t2"]);
    assert_eq!(resume(folder.path(), &script, 3, None).succeeded().table(), ["1\t2"]);
}

#[test]
fn checkpoints_go_on_after_some_tasks_have_finished_and_those_stay_finished() {
    let folder = tempfile::tempdir().unwrap();
    let script = table("output", "n BIGINT", "output", "csv")
        + "SET 'execution.checkpointing.interval' = '50ms';
           CREATE TABLE endless (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '100', 'fields.n.min' = '1');
           CREATE TABLE few (n BIGINT) WITH ('connector' = 'datagen', 'number-of-rows' = '3', 'fields.n.min' = '-7', 'fields.n.max' = '-7');
           INSERT INTO output SELECT n FROM endless UNION ALL SELECT n FROM few UNION ALL VALUES (CAST(-1 AS BIGINT));";
    let lines = || committed_lines(&folder.path().join("output"));
    for parallelism in ["parallelism.default=2", "parallelism.default=3"] {
        let _running = start_script(folder.path(), &script, &["--storage", "state", "--set", parallelism]);
        for _ in 0..3 {
            let before = lines().len().max(10);
            wait_until("another checkpoint commits rows", || lines().len() > before);
        }
    }
    assert_eq!(lines().iter().filter(|line| line.starts_with('-')).collect::<Vec<_>>(), ["-1", "-7", "-7", "-7"]);
}

#[test]
fn start_positions_are_fixed_by_the_first_run() {
    let folder = with_events();
    let script = windows_and_copies(folder.path(), "out", 1_000_000);
    resume(folder.path(), &script, 1, Some(0)).succeeded();
    let later = folder.path().join("input/later.csv");
    fs::write(&later, "9999,0,2025-01-01 00:00:00\n").unwrap();
    resume(folder.path(), &script, 3, None).succeeded();
    fs::remove_file(later).unwrap();
    assert_exact(folder.path(), "out");
}

#[test]
fn scaling_out_and_back_in_brings_no_deleted_key_back() {
    let folder = tempfile::tempdir().unwrap();
    let change = |op: &str, side: &str, key: usize| format!("{{\"op\": \"{op}\", \"{side}\": {{\"k\": {key}}}}}\n");
    let phases = [("c", "after"), ("d", "before"), ("c", "after")];
    let log: String = phases.iter().flat_map(|(op, side)| (0..200).map(|key| change(op, side, key))).collect();
    fs::write(folder.path().join("log.json"), log).unwrap();
    let script = table("t", "k INT", "log.json", "debezium-json") + "SELECT k, COUNT(*) FROM t GROUP BY k;";
    let runs = [(1, Some(200)), (4, Some(200)), (2, Some(0)), (1, None)];
    let runs = runs.map(|(parallelism, rows)| resume(folder.path(), &script, parallelism, rows).succeeded());
    assert_eq!(fold(runs[..3].iter().flat_map(Finished::changes)).unwrap(), [""; 0]);
    let mut expected: Vec<_> = (0..200).map(|key| format!("{key}\t1")).collect();
    expected.sort();
    assert_eq!(runs[3].table(), expected);
}

/// Undoes the rename of every `step`th file that a sink has committed under `folder`.
pub fn take_back_commits(folder: &Path, step: usize) {
    for file in files_under(folder).iter().step_by(step) {
        let unfinished = format!(".{}.inprogress", file.file_name().unwrap().display());
        fs::rename(file, file.with_file_name(unfinished)).unwrap();
    }
}

#[test]
fn rows_are_delivered_after_a_crash_between_checkpoint_and_commit() {
    let folder = with_events();
    let script = windows_and_copies(folder.path(), "out", 1_000_000).replace("'50ms'", "'1h'");
    resume(folder.path(), &script, 2, Some(500)).succeeded();
    take_back_commits(&folder.path().join("out"), 2);
    assert!(committed_lines(&folder.path().join("out/copies")).len() < 1000);
    resume(folder.path(), &script, 3, None).succeeded();
    assert_exact(folder.path(), "out");
}

#[test]
fn a_paused_run_that_wakes_after_another_has_taken_over_is_fenced() {
    let folder = with_events();
    let first = start_script(folder.path(), &windows_and_copies(folder.path(), "out", 10), &["--storage", "state"]);
    wait_until("rows are committed", || !committed_lines(&folder.path().join("out")).is_empty());
    first.signal(Signal::STOP);
    resume(folder.path(), &windows_and_copies(folder.path(), "out", 1_000_000), 3, None).succeeded();
    first.signal(Signal::CONT);
    let first = first.finish();
    assert_eq!(first.code, Some(1));
    assert!(first.stderr.contains("another process has taken this job over"), "{}", first.stderr);
    assert_exact(folder.path(), "out");
}

#[test]
fn a_damaged_checkpoint_is_reported_and_restores_once_it_is_mended() {
    let folder = with_events();
    let script = windows_and_copies(folder.path(), "out", 1_000_000);
    resume(folder.path(), &script, 2, Some(400)).succeeded();
    for kind in ["/history/", ".journal"] {
        let files = files_under(&folder.path().join("state/script"));
        let file = files.iter().rfind(|file| file.to_str().unwrap().contains(kind)).unwrap();
        let intact = fs::read(file).unwrap();
        let mut damaged = intact.clone();
        damaged[intact.len() / 2] ^= 1;
        fs::write(file, damaged).unwrap();
        let run = resume(folder.path(), &script, 2, None);
        assert_eq!(run.code, Some(1), "{}", run.stderr);
        assert!(run.stderr.contains("damaged") && run.stderr.contains("checksum"), "{}", run.stderr);
        fs::write(file, intact).unwrap();
    }
    resume(folder.path(), &script, 2, None).succeeded();
    assert_exact(folder.path(), "out");
    let left = files_under(&folder.path().join("state"));
    assert!(left.len() <= 2, "a finished job keeps only its last records: {left:?}");
}

#[test]
fn temporary_storage_is_removed() {
    let (folder, temporary) = (with_events(), tempfile::tempdir().unwrap());
    let script = windows_and_copies(folder.path(), "out", 1_000_000);
    let mut command = crate::support::freshet();
    crate::support::Process::with_input(command.env("TMPDIR", temporary.path()).args(["run", "-"]), &script)
        .finish()
        .succeeded();
    assert_exact(folder.path(), "out");
    assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
}
