//! The HTTP API as a program other than `freshet` uses it.

use std::process::Command;

use serde_json::{Value, json};

use super::rig::{FAST, Rig, SLOW};
use crate::support::Process;
use crate::support::cluster::TOKEN;

/// The status, and each line of the answer.
pub fn call(rig: &Rig, method: &str, path: &str, body: &str) -> (u16, Vec<Value>) {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--request", method, "--json", "@-", "--write-out", "\n%{http_code}"]);
    curl.args(["--oauth2-bearer", TOKEN]).arg(format!("http://{}/api/v1/{path}", rig.client.coordinators));
    let output = Process::with_input(&mut curl, body).finish().stdout;
    let (lines, status) = output.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect())
}

pub fn post(rig: &Rig, path: &str, body: Value) -> (u16, Vec<Value>) {
    call(rig, "POST", path, &body.to_string())
}

#[test]
fn a_query_streams_each_result_as_text() {
    let rig = Rig::start(1, &[1]);
    let context = ["CREATE TEMPORARY VIEW v AS SELECT 1.50 AS n, CAST(NULL AS STRING) AS gone"];
    let script = json!({"sql": "SELECT n FROM v WHERE n > 2; SELECT * FROM v", "context": context});
    let (status, events) = post(&rig, "queries", json!({"script": script}));
    let kinds: Vec<_> = events.iter().map(|event| event["event"].as_str().unwrap()).collect();
    assert_eq!((status, kinds), (200, vec!["started", "columns", "columns", "rows", "finished"]));
    assert_eq!(events[2]["columns"][0], json!({"name": "n", "type": "DECIMAL(3, 2) NOT NULL"}));
    assert_eq!(events[3]["rows"], json!([["+I", "1.50", null]]));

    let (_, events) = post(&rig, "queries", json!({"script": {"sql": "SELECT 1 / n FROM (VALUES 1, 0) AS t (n)"}}));
    assert!(events.last().unwrap()["problem"]["message"].as_str().unwrap().contains("zero"), "{events:?}");
}

#[test]
fn planning_stops_at_the_hundredth_mistake() {
    let rig = Rig::start(1, &[]);
    let script = "SELEC 1;\n".repeat(100_000);
    let count = |route, field: &str| post(&rig, route, json!({"sql": script})).1[0][field].as_array().unwrap().len();
    assert_eq!((count("plans", "others"), count("check", "mistakes")), (99, 100));
    let refused = rig.client.submit("wrong", &script[..9000], &[]);
    assert!(refused.code == Some(2) && refused.stderr.contains("stopping after 100 mistakes"), "{refused:?}");
}

#[test]
fn every_refusal_is_a_problem_that_says_why() {
    let rig = Rig::start(1, &[]);
    let large = json!({"sql": " ".repeat(33 << 20)}).to_string();
    for (method, path, body, status, why) in [
        ("GET", "nothing", "", 404, "no such route"),
        ("DELETE", "jobs", "", 405, "no such route"),
        ("GET", "jobs/a%2Fb", "", 404, "no job named \"a/b\""),
        ("GET", "jobs/a/versions/first", "", 400, "first"),
        ("POST", "jobs", "{", 400, "EOF"),
        ("POST", "jobs", r#"{"nam": "a"}"#, 422, "unknown field `nam`"),
        ("POST", "jobs", r#"{"name": "a", "script": {"sql": "SELECT 1"}}"#, 400, "cannot have a SELECT"),
        ("POST", "queries", r#"{"name": "../a", "script": {"sql": "SELECT 1"}}"#, 400, "cannot be a job's name"),
        ("POST", "plans", r#"{"sql": "", "settings": {"parallelism.defualt": "1"}}"#, 400, "parallelism.defualt"),
        ("POST", "plans", &large, 413, "limit of 32 MiB"),
    ] {
        let (found, lines) = call(&rig, method, path, body);
        assert!(found == status && lines[0]["message"].as_str().unwrap().contains(why), "{path}: {found} {lines:?}");
    }
    let (_, lines) = post(&rig, "plans", json!({"sql": "SELECT 'é', a; SELECT b"}));
    assert_eq!(
        [&lines[0]["span"], &lines[0]["others"][0]["span"]],
        [&json!({"start": 13, "end": 14}), &json!({"start": 23, "end": 24})]
    );
}

#[test]
fn a_script_cannot_make_the_coordinator_read_its_own_files() {
    let rig = Rig::start(1, &[]);
    let file = rig.folder().join("private.wasm");
    std::fs::write(&file, b"\0asm\x01\0\0\0").unwrap();
    let sql = format!("CREATE FUNCTION f(n INT) RETURNS INT LANGUAGE WASM AS 'f' USING FILE '{}'", file.display());
    for modules in [json!({}), json!({file.to_str().unwrap(): "../../private"})] {
        let (status, lines) = post(&rig, "plans", json!({"sql": sql, "modules": modules}));
        assert!(status == 400 && lines[0]["message"].as_str().unwrap().contains("not sent"), "{lines:?}");
    }
}

#[test]
fn a_request_that_is_repeated_takes_effect_once() {
    let rig = Rig::start(1, &[1]);
    let submit = |id| json!({"name": "job", "script": {"sql": rig.script("job", SLOW)}, "request_id": id});
    assert_eq!(["a", "a", "b"].map(|id| post(&rig, "jobs", submit(id)).0), [200, 200, 409]);
    rig.wait_for_checkpoint("job", 1);
    let upgrade = json!({"to": {"script": {"sql": rig.script("job", SLOW + 1)}}, "request_id": "c"});
    let versions = [(); 2].map(|()| post(&rig, "jobs/job/upgrade", upgrade.clone()).1[0]["job"]["version"].clone());
    assert_eq!(versions, [2, 2]);
}

#[test]
fn a_job_is_restored_in_place_only_if_the_state_fits() {
    let rig = Rig::start(1, &[1]);
    rig.client.submit("job", &rig.script("job", FAST), &["--wait"]).succeeded();
    let whole = rig.client.json(&["status", "job"]).unwrap()["rows_read"].clone();
    rig.client.submit("job", &rig.script("again", SLOW), &[]).succeeded();
    rig.wait_for_checkpoint("job", 1);
    let savepoint = rig.client.run(&["savepoint", "job"]).succeeded().stdout;
    let before = rig.wait_for_checkpoint("job", 1);

    let refused = rig.client.run(&["restore", "job", "--from", rig.folder().join("missing").to_str().unwrap()]);
    assert!(refused.code == Some(1) && refused.stderr.contains("cannot open"), "{refused:?}");
    assert_eq!(rig.wait_for_checkpoint("job", 1)["version"], 2);

    rig.client.run(&["rate-limit", "job", "events", "21"]).succeeded();
    rig.client.run(&["restore", "job", "--from", savepoint.trim()]).succeeded();
    let after = rig.wait_for_checkpoint("job", 1);
    assert_eq!(after["rate_limits"]["events"], 21.0);
    rig.client.run(&["rate-limit", "job", "events", "default"]).succeeded();
    assert!(after["version"] == 3 && after["last_checkpoint"].as_u64() > before["last_checkpoint"].as_u64(), "{after}");
    assert!(after["progress"].as_f64().is_some_and(|share| share < 1.0), "{after}");
    rig.client.run(&["restore", "job", "--from", savepoint.trim(), "--to", "1", "--allow-state-loss"]).succeeded();
    assert_eq!(rig.client.wait_for_status("job", |status| status["state"] == "finished")["rows_read"], whole);
}

#[test]
fn the_description_defines_all_that_it_names() {
    let rig = Rig::start(1, &[]);
    let description = call(&rig, "GET", "openapi.json", "").1.remove(0);
    let text = description.to_string();
    for name in text.split("\"#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(description["components"]["schemas"].get(name).is_some(), "{name}");
    }
    let mut ids = std::collections::BTreeSet::new();
    for (path, methods) in description["paths"].as_object().unwrap() {
        for operation in methods.as_object().unwrap().values() {
            assert!(operation["summary"].is_string() && ids.insert(operation["operationId"].to_string()), "{path}");
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            assert_eq!(
                parameters.filter(|parameter| parameter["in"] == "path").count(),
                path.matches('{').count(),
                "{path}"
            );
        }
    }
}

#[test]
fn a_small_request_cannot_grow_without_bound() {
    let rig = Rig::start(1, &[]);
    let script = json!({"sql": format!("SELECT {}1", ":p, ".repeat(9)), "parameters": {"p": "x".repeat(1 << 20)}});
    for route in ["check", "words", "plans"] {
        let (status, answer) = post(&rig, route, script.clone());
        assert!(status == 400 && answer[0]["message"].as_str().unwrap().contains("8 MiB"), "{route}");
    }
    let table = format!("CREATE TABLE t (n INT) WITH ('note' = '{}');", "x".repeat(1 << 20));
    let copies: String = (0..1000).map(|number| format!("CREATE TABLE t{number} LIKE t;")).collect();
    let (_, answer) = post(&rig, "plans", json!({"sql": table + &copies}));
    assert!(answer[0]["message"].as_str().unwrap().contains("128 MiB") && answer[0].get("others").is_none());
}

#[test]
fn a_jobs_context_cannot_hold_another_job() {
    let rig = Rig::start(1, &[1]);
    let context = ["CREATE TABLE t WITH ('connector' = 'blackhole') AS SELECT 1 AS n"];
    let script = json!({"sql": "INSERT INTO t VALUES (2)", "context": context});
    assert_eq!(post(&rig, "plans", script.clone()).0, 200);
    let (status, answer) = post(&rig, "jobs", json!({"name": "job", "script": script}));
    assert!(status == 400 && answer[0]["message"].as_str().unwrap().contains("CREATE TABLE AS"), "{answer:?}");
}

#[test]
fn a_silent_database_catalog_holds_up_no_submission() {
    let (rig, silent) = (Rig::start(1, &[1]), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("jdbc:mysql://{}/d?connectTimeout=600000", silent.local_addr().unwrap());
    let sql = format!(
        "CREATE CATALOG c WITH ('type' = 'jdbc', 'base-url' = '{url}', 'username' = 'ann'); SHOW TABLES FROM c.d"
    );
    std::thread::scope(|scope| {
        scope.spawn(|| post(&rig, "catalog/statements", json!({"script": {"sql": sql}})));
        let connection = silent.accept().unwrap();
        rig.client.submit("job", &rig.script("job", FAST), &["--wait"]).succeeded();
        drop((connection, silent));
    });
}
