//! The local commands as scripts use them: output formats, exit statuses, errors and signals.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::Stdio;

use crate::support::{
    Finished, Process, Signal, committed_lines, files_under, freshet, run_script, start_script, wait_until,
};

const AWKWARD: &str = "SELECT 1.50 AS n, 'a' || CHR(9) || '\"b\",\\' || CHR(10) AS `the text`, '' AS blank, CAST(NULL AS INT) AS gone, \
    ARRAY[TRUE] AS list, TIMESTAMP '2024-05-06 07:08:09.100' AS ts";
const ENDLESS: &str = "CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'datagen', 'rows-per-second' = '2000', \
    'fields.n.kind' = 'sequence', 'fields.n.start' = '0', 'fields.n.end' = '1000000000');\n";
const OUT: &str =
    "CREATE TABLE copies (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');\n";

fn command(folder: &Path, arguments: &[&str], input: &str) -> Finished {
    Process::with_input(freshet().current_dir(folder).args(arguments), input).finish()
}

#[track_caller]
fn assert_failed(finished: &Finished, code: i32, expected: &str) {
    assert!(
        finished.code == Some(code) && finished.stderr.contains(expected),
        "{:?}: {}",
        finished.code,
        finished.stderr
    );
}

#[test]
fn each_output_format_keeps_awkward_values_apart() {
    let folder = tempfile::tempdir().unwrap();
    let print = |format| command(folder.path(), &["run", "-", "--output", format], AWKWARD).succeeded().stdout;
    let tsv =
        "op\tn\tthe text\tblank\tgone\tlist\tts\n+I\t1.50\ta\\t\"b\",\\\\\\n\t\t\\N\t[TRUE]\t2024-05-06 07:08:09.100\n";
    assert_eq!(print("tsv"), tsv);
    assert_eq!(command(folder.path(), &["run", "-"], AWKWARD).succeeded().stdout, tsv);
    assert_eq!(
        print("csv"),
        "op,n,the text,blank,gone,list,ts\n+I,1.50,\"a\t\"\"b\"\",\\\n\",\"\",,[TRUE],2024-05-06 07:08:09.100\n"
    );
    let row =
        r#"{"n":1.50,"the text":"a\t\"b\",\\\n","blank":"","gone":null,"list":[true],"ts":"2024-05-06T07:08:09.1"}"#;
    assert_eq!(print("json"), format!("{{\"op\":\"+I\",\"row\":{row}}}\n"));
}

#[test]
fn a_table_shows_what_the_changes_fold_to() {
    let folder = tempfile::tempdir().unwrap();
    let script = "SELECT k, COUNT(*) AS total FROM (VALUES ('a'), (CHR(27)), ('a')) AS t (k) GROUP BY k";
    let arguments =
        ["run", "-", "--output", "table", "--set", "freshet.batch-rows=1", "--set", "parallelism.default=1"];
    let expected = "\
┌────────┬───────┐
│ k      │ total │
╞════════╪═══════╡
│ a      │     2 │
│ \\u{1b} │     1 │
└────────┴───────┘
2 rows
";
    assert_eq!(command(folder.path(), &arguments, script).succeeded().stdout, expected);
    assert_eq!(
        run_script(folder.path(), "SELECT 1 AS n FROM (VALUES (1)) WHERE FALSE", &[]).succeeded().stdout,
        "op\tn\n"
    );
}

#[test]
fn a_wrong_call_exits_with_2() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, expected) in [
        (&["run", "missing.sql"][..], "cannot read missing.sql"),
        (&["run", "-", "--memory", "lots"], "512m"),
        (&["run", "-", "--output", "xml"], "tsv"),
        (&["run", "-", "--set", "parallelism.default"], "KEY=VALUE"),
        (&["run", "-", "--set", "paralelism.default=2"], "parallelism.default"),
    ] {
        assert_failed(&command(folder.path(), arguments, ""), 2, expected);
    }
}

#[test]
fn every_mistake_is_shown_at_its_place_before_anything_runs() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("{OUT}INSERT INTO copies VALUES (1);\nSELECT 'é', m FROM copies;\nSELECT * FROM copes;");
    fs::write(folder.path().join("job.sql"), script).unwrap();
    for name in ["check", "run"] {
        let finished = command(folder.path(), &[name, "job.sql"], "");
        for expected in
            ["--> job.sql:3:13", "3 | SELECT 'é', m FROM copies;\n  |             ^", "--> job.sql:4:15", "\"copies\"?"]
        {
            assert_failed(&finished, 2, expected);
        }
    }
    assert!(!folder.path().join("out").exists());
}

#[test]
fn check_and_explain_need_no_input_files() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("{OUT}SELECT n, COUNT(*) FROM copies GROUP BY n");
    assert_eq!(command(folder.path(), &["check", "-"], &script).succeeded().stdout, "");
    assert!(command(folder.path(), &["explain", "-"], &script).succeeded().stdout.contains("Aggregate"));
    assert_failed(&run_script(folder.path(), &script, &[]), 1, "No such file");
}

#[test]
fn an_error_never_shows_a_password() {
    let folder = tempfile::tempdir().unwrap();
    let script = "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'password' = 'hünter''2'); SELECT m FROM t";
    let finished = run_script(folder.path(), script, &[]);
    assert_failed(&finished, 2, "'password' = '*******");
    assert!(!finished.stderr.contains("nter"));
}

#[test]
fn a_set_in_the_script_overrides_the_flag() {
    let folder = tempfile::tempdir().unwrap();
    let select = "SELECT TO_TIMESTAMP_LTZ(0, 3) AS epoch;";
    let script = format!("{select} SET 'table.local-time-zone' = 'UTC'; {select}");
    let finished = run_script(folder.path(), &script, &["--set", "table.local-time-zone=Asia/Tokyo"]).succeeded();
    assert_eq!(finished.stdout, "op\tepoch\n+I\t1970-01-01 09:00:00.000\nop\tepoch\n+I\t1970-01-01 00:00:00.000\n");
}

#[test]
fn a_corrected_file_is_continued_and_a_finished_script_does_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let input = |last: &str| fs::write(folder.path().join("in.csv"), format!("n\n1\n2\n{last}\n")).unwrap();
    let script = format!(
        "CREATE TABLE numbers (n BIGINT) WITH ('connector' = 'filesystem', 'path' = 'in.csv', 'format' = 'csv');
        {OUT}INSERT INTO copies SELECT * FROM numbers"
    );
    let run = |more: &[&str]| run_script(folder.path(), &script, &[&["--storage", "state"], more].concat());
    input("three");
    run(&["--stop-after-rows", "2"]).succeeded();
    assert_failed(&run(&[]), 1, "in.csv, line 4: column \"n\": cannot read \"three\" as BIGINT");
    assert_eq!(committed_lines(&folder.path().join("out")), ["1", "2"]);
    input("3");
    run(&[]).succeeded();
    assert!(run(&[]).succeeded().stderr.contains("already finished"));
    assert_eq!(committed_lines(&folder.path().join("out")), ["1", "2", "3"]);
}

#[test]
fn a_signal_stops_at_a_checkpoint_that_the_next_run_continues() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "SET 'execution.checkpointing.interval' = '1 h'; SET 'parallelism.default' = '1';
        CREATE TABLE console (n BIGINT) WITH ('connector' = 'print', 'print-identifier' = 'seen');
        {ENDLESS}{OUT}EXECUTE STATEMENT SET BEGIN INSERT INTO copies SELECT * FROM numbers; INSERT INTO console SELECT * FROM numbers; END;
        SELECT 'never'"
    );
    let mut printed = String::new();
    for signal in [Signal::INT, Signal::TERM] {
        let process = start_script(folder.path(), &script, &["--storage", "state"]);
        wait_until("rows flow", || !process.stdout().is_empty());
        process.signal(signal);
        printed += &process.finish().succeeded().stdout;
    }
    let count = printed.lines().count();
    assert_eq!(printed, (0..count).map(|n| format!("seen> +I[{n}]\n")).collect::<String>());
    let mut expected: Vec<_> = (0..count).map(|n| n.to_string()).collect();
    expected.sort();
    assert_eq!(committed_lines(&folder.path().join("out")), expected);
    assert_eq!(files_under(&folder.path().join("out")).len(), 2);
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("job.sql"), format!("{ENDLESS}SELECT * FROM numbers")).unwrap();
    let mut command = freshet();
    let mut child = command
        .current_dir(&folder)
        .args(["run", "job.sql"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "op\tn");
    let mut stderr = String::new();
    child.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
    assert_eq!((child.wait().unwrap().code(), stderr.as_str()), (Some(0), ""));
}

#[test]
fn the_shell_goes_on_after_a_mistake() {
    let folder = tempfile::tempdir().unwrap();
    let input = "CREATE VIEW v AS\nSELECT ';' AS s;\nSELECT nothing FROM v;\nSHOW VIEWS;\n\nSELECT s\nFROM v";
    let finished = command(folder.path(), &["sql"], input);
    assert_failed(&finished, 2, "nothing");
    assert_eq!(finished.stdout, "op\tview name\n+I\tv\nop\ts\n+I\t;\n");
}

#[test]
fn a_bounded_job_shows_its_progress_on_a_terminal_and_nowhere_else() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("{}{OUT}INSERT INTO copies SELECT n FROM numbers;", ENDLESS.replace("1000000000", "5999"));
    fs::write(folder.path().join("job.sql"), script).unwrap();
    let mut terminal = std::process::Command::new("script");
    let line = format!("stty cols 100 rows 30; '{}' run job.sql", env!("CARGO_BIN_EXE_freshet"));
    terminal.current_dir(folder.path()).env("TERM", "xterm").args([
        "--quiet",
        "--return",
        "--command",
        &line,
        "/dev/null",
    ]);
    let (on_terminal, piped) = (Process::spawn(&mut terminal), command(folder.path(), &["run", "job.sql"], ""));
    let screen = on_terminal.finish().succeeded().stdout;
    assert!(regex::Regex::new(r" [1-9]\d%  [\d,]+ rows read").unwrap().is_match(&screen), "{screen}");
    assert_eq!(piped.succeeded().stderr, "");
}

#[test]
fn closing_the_terminal_stops_a_job_at_a_checkpoint() {
    let folder = tempfile::tempdir().unwrap();
    let script = format!(
        "SET 'execution.checkpointing.interval' = '1 h'; {ENDLESS}{OUT}INSERT INTO copies SELECT n FROM numbers;"
    );
    fs::write(folder.path().join("job.sql"), script).unwrap();
    let line = format!("'{}' run job.sql --storage state", env!("CARGO_BIN_EXE_freshet"));
    let mut terminal = std::process::Command::new("script");
    let terminal = Process::spawn(terminal.current_dir(&folder).args(["--quiet", "--command", &line, "/dev/null"]));
    let has_file = |start: &str| {
        files_under(folder.path()).iter().any(|file| file.file_name().unwrap().to_string_lossy().starts_with(start))
    };
    wait_until("it writes", || has_file(".part-"));
    drop(terminal);
    wait_until("its rows are committed", || has_file("part-"));
}

#[test]
fn a_shell_completes_commands_and_their_options() {
    let script = command(Path::new("."), &["completions", "bash"], "").succeeded().stdout;
    let complete = |words: &str, index: usize| {
        let ask = format!(
            "COMP_WORDS=({words}); COMP_CWORD={index}; _freshet freshet ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}"
        );
        let input = format!("{script}\n{ask}; echo \"${{COMPREPLY[*]}}\"");
        Process::with_input(&mut std::process::Command::new("bash"), &input).finish().succeeded().stdout
    };
    assert_eq!([complete("freshet subm", 1), complete("freshet run --stor", 2)], ["submit\n", "--storage\n"]);
}

#[test]
fn every_command_and_option_has_help() {
    let help = |path: &[String]| {
        let arguments: Vec<_> = path.iter().map(String::as_str).chain(["-h"]).collect();
        command(Path::new("."), &arguments, "").succeeded().stdout
    };
    let bare =
        regex::Regex::new(r"(?m)^ +(--[a-z-]+( <\S+>)?|[<\[][A-Z_]+[>\]]\S*) *(\[.*\])?\n( {0,6}\S|\n|\z)").unwrap();
    let mut paths = vec![Vec::new()];
    while let Some(path) = paths.pop() {
        let help = help(&path);
        assert!(!bare.is_match(&help), "{help}");
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        paths.extend(names.map(|name| [path.clone(), vec![name.to_owned()]].concat()));
    }
    let version = command(Path::new("."), &["--version"], "").succeeded().stdout;
    assert_eq!(version, concat!("freshet ", env!("CARGO_PKG_VERSION"), "\n"));
}
