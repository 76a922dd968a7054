//! Input that is doubtful is warned of, and input past a limit is refused within a cap on memory and CPU time.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::support::{Finished, Process, run_script};

const NUMBERS: &str =
    "CREATE TABLE t (x BIGINT, s AS CAST(x AS STRING), ts AS TO_TIMESTAMP_LTZ(x, 0), WATERMARK FOR ts AS ts)
    WITH ('connector' = 'datagen', 'fields.x.kind' = 'sequence', 'fields.x.start' = '1', 'fields.x.end' = '$ROWS');";

/// Under 3 GiB of memory, stacks included, and 30 s of CPU.
fn capped(folder: &Path, command: &str, script: &str) -> Finished {
    let line = format!("ulimit -d 3145728; ulimit -t 30; exec \"$0\" {command} - --set parallelism.default=1");
    let mut shell = Command::new("/bin/sh");
    shell.env_clear().current_dir(folder).args(["-c", &line, env!("CARGO_BIN_EXE_freshet")]);
    Process::with_input(&mut shell, script).finish()
}

#[track_caller]
fn assert_refused(finished: &Finished, expected: &str) {
    let Finished { code, stderr, .. } = finished;
    assert!(matches!(code, Some(1 | 2)) && stderr.contains(expected), "{code:?}, not {expected:?}: {stderr:.500}");
}

/// The template for each `#` from 1 to `count`, with `@` for the number before.
fn each(count: usize, template: &str, between: &str) -> String {
    let item = |n: usize| template.replace('#', &n.to_string()).replace('@', &(n - 1).to_string());
    (1..=count).map(item).collect::<Vec<_>>().join(between)
}

/// A query of the last of some views, each of which makes `step` of the column `s` of the one before.
fn views(count: usize, first: &str, step: &str) -> String {
    let views = each(count, &format!("CREATE VIEW v# AS SELECT {step} AS s FROM v@;"), "");
    format!("CREATE VIEW v0 AS SELECT {first} AS s FROM t; {views} SELECT * FROM v{count} WHERE s IS NULL")
}

fn file_table(path: &str, format: &str, columns: &str, options: &str) -> String {
    let with = format!("'connector' = 'filesystem', 'path' = '{path}', 'format' = '{format}'{options}");
    format!("CREATE TABLE f ({columns}) WITH ({with});")
}

#[test]
fn scripts_past_a_limit_are_refused() {
    let hop = "TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '0.001' SECOND, INTERVAL '1' DAY))";
    let functions = each(60, "CREATE FUNCTION f#(a BIGINT) RETURNS BIGINT RETURN f@(a) + f@(a + 1);", "");
    for (script, expected) in [
        (" ".repeat(8 << 20), "larger than the limit of 8 MiB"),
        (format!("SELECT {}", "(".repeat(100_000)), "nested more than 500 levels"),
        (format!("SELECT {0}a FROM (SELECT 1 AS {0}b)", "a".repeat(100_000)), "longer than the limit of 1024 bytes"),
        (views(600, "x", "s"), "nested more than 500 deep"),
        (views(60, "x", "ROW(s, s)"), "a type of more than 20000 parts"),
        (views(70, "x", "ARRAY[s]"), "or 64 levels"),
        (format!("SELECT 1 FROM t GROUP BY CUBE({})", each(13, "x + #", ",")), "more than 4096 grouping sets"),
        (format!("CREATE FUNCTION f0(a BIGINT) RETURNS BIGINT RETURN a; {functions}"), "more than 20000 parts"),
        (format!("SELECT * FROM {hop}"), "a row would be in 86400000 windows"),
        ("SET 'parallelism.default' = '257'".into(), "from 1 to 256"),
        ("SELECT REGEXP(s, '((a{1000}){1000}){1000}') FROM t".into(), "exceeds size limit"),
        ("SELECT JSON_EXISTS(s, '$..a..a..a..a..a') FROM t".into(), "more than 4 steps of .."),
        (each(20_000, "SELEC #;", "\n"), "stopping after 100 mistakes"),
    ] {
        assert_refused(&capped(Path::new("."), "check", &(NUMBERS.replace("$ROWS", "1") + &script)), expected);
    }
}

#[test]
fn values_and_patterns_past_a_limit_fail_the_job() {
    let (long, large) = ("REPEAT(s, 100000)", "larger than the limit of 128 MiB");
    let pattern =
        "ORDER BY ts MEASURES COUNT(A.x) AS n PATTERN (A+? B+? C+? D+? E+? F+? G) DEFINE G AS LAST(C.x) < LAST(A.x)";
    for (rows, query, expected) in [
        (1, "SELECT REPEAT('abc', 500000000)".into(), large),
        (1, "SELECT LPAD(s, 2000000000, 'x') FROM t".into(), large),
        (1, "SELECT CAST(s AS CHAR(2000000000)), CAST(s AS BINARY(2000000000)) FROM t".into(), large),
        (1, format!("SELECT REPLACE({long}, s, {long}) FROM t"), large),
        (1, format!("SELECT REGEXP_REPLACE({long}, s, {long}) FROM t"), large),
        (1, format!("SELECT ARRAY_JOIN(SPLIT({long}, s), {long}) FROM t"), large),
        (1, views(60, "s", "s || s"), large),
        (1, views(60, "'constant'", "s || s"), large),
        (1, views(60, &format!("ARRAY[{long}]"), "ARRAY_CONCAT(s, s)"), large),
        (16, "SELECT x FROM t WHERE LPAD(s, 100000000, 'x') = ''".into(), "larger than the limit of 512 MiB"),
        (1, "SELECT REGEXP(REPEAT('a', 40) || s, '^(a+)+(?=b)\\1$') FROM t".into(), "backtracks too much"),
        (100, format!("SELECT * FROM t MATCH_RECOGNIZE ({pattern})"), "more than 65536 unfinished matches"),
    ] {
        assert_refused(
            &capped(Path::new("."), "run", &(NUMBERS.replace("$ROWS", &rows.to_string()) + &query)),
            expected,
        );
    }
}

#[test]
fn a_small_file_cannot_unpack_to_an_endless_record() {
    let folder = tempfile::tempdir().unwrap();
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&vec![b' '; 4 << 20]).unwrap();
    fs::write(folder.path().join("four-gibibytes.gz"), member.finish().unwrap().repeat(1024)).unwrap();
    for format in ["csv", "json", "raw"] {
        let script = file_table("four-gibibytes.gz", format, "s STRING", "") + "SELECT * FROM f";
        assert_refused(&capped(folder.path(), "run", &script), "longer than the limit of 64 MiB");
    }
}

#[test]
fn large_scripts_run_within_the_cap() {
    let wide = format!(
        "CREATE TABLE w ({}) WITH ('connector' = 'datagen', 'number-of-rows' = '1');",
        each(1000, "c# INT", ",")
    );
    let inserts = each(200, "INSERT INTO o SELECT x FROM t WHERE x > #;", "");
    for (script, rows) in [
        (format!("SELECT x FROM t WHERE x + 49998 IN ({})", each(50_000, "#", ",")), 2),
        (
            format!(
                "{wide} SELECT {}, COUNT(*) FROM w GROUP BY {}",
                each(1000, "c# / 2 AS d#", ","),
                each(1000, "c#", ",")
            ),
            1,
        ),
        (
            format!(
                "CREATE TABLE o (x BIGINT) WITH ('connector' = 'print'); EXECUTE STATEMENT SET BEGIN {inserts} END"
            ),
            3,
        ),
        (views(60, "x", "s + s - s").replace("s IS NULL", "s = 2"), 1),
    ] {
        let finished =
            capped(Path::new("."), "run --output json", &(NUMBERS.replace("$ROWS", "3") + &script)).succeeded();
        assert_eq!(finished.stdout.lines().count(), rows, "{script:.80}");
    }
}

#[test]
fn a_file_that_flink_would_misread_in_silence_is_warned_of() {
    let (csv, json) = (", 'csv.ignore-parse-errors' = 'true'", ", 'json.ignore-parse-errors' = 'true'");
    for (format, options, content, expected) in [
        ("csv", csv, "1;Ada\n2;Bo\n", "line 1: 'ignore-parse-errors' hides a fault in most of the first records"),
        ("csv", "", "id,surname\n1,Ada\n", "line 1: \"id,surname\" looks like a header"),
        ("csv", "", "Made,today\nid,name\n1,Ada\n", "line 2: \"id,name\" looks like a header"),
        ("csv", "", "id,name\n,kg\n1,2\n", "line 2: \",kg\" looks like a line of units"),
        ("csv", "", "Ada;1,5\nCy;2,25\n", "try 'csv.field-delimiter' = ';' and 'csv.decimal-separator' = ','"),
        ("csv", "", "1\0,\0A\0", "it looks like UTF-16"),
        ("csv", "", "1,2;3\n4,5\n", ""),
        ("json", json, "{'id': 1}\n{'id': 2}\n", "JSON has only straight double quotes"),
        ("json", "", "{\"id\": 1, \"Name\": \"Ada\"}", "column \"name\" is NULL, since the key is \"Name\""),
        ("json", "", "{\"rows\": [{\"id\": 1}]}", "every column is NULL"),
        ("csv", csv, "id,name\n1,Ada\n2\n3,Cy\n", ""),
        ("json", json, "{\"id\": 1, \"other\": 2}\n{\"id\": 2}\nwords", ""),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("file"), content).unwrap();
        let script = file_table("file", format, "id STRING, name STRING", options) + "SELECT * FROM f";
        let stderr = run_script(folder.path(), &script, &[]).succeeded().stderr;
        assert!(
            stderr.contains(expected) && stderr.contains("table \"f\": ") != expected.is_empty(),
            "{content}: {stderr}"
        );
    }
}

#[test]
fn files_that_were_joined_end_to_end_may_repeat_their_header() {
    for end in ["\n", "\r\n"] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("file"), ["id,name", "1,Ada", "id,name", "2,Cy", ""].join(end)).unwrap();
        let script = file_table("file", "csv", "id STRING, name STRING", "") + "SELECT id FROM f";
        assert_eq!(run_script(folder.path(), &script, &[]).succeeded().table(), ["1", "2"]);
    }
}

#[test]
fn a_script_means_the_same_however_it_was_saved_or_says_why_not() {
    let script = "\u{feff}-- Zürich\r\nSELECT\u{a0}'two\r\nlines'\rAS s";
    assert_eq!(run_script(Path::new("."), script, &[]).succeeded().table(), ["two\\nlines"]);
    for (script, expected) in [
        ("SELECT ‘a’", "a typographic quote"),
        ("SELECT 2 – 1", "a typographic dash"),
        ("SELECT\u{200b} 1", "an invisible character"),
        ("SELECT 1，2", "a full-width character"),
        ("```sql\nSELECT 1;\n```", "code fence"),
    ] {
        assert_refused(&run_script(Path::new("."), script, &[]), expected);
    }
}
