//! The `http` connector, against a server that each test runs.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::{NESTED, SCALARS, assert_fails, certify, free_port, numbers, run, serve, typed};
use crate::support::service::{Request, Service, last, ok, status};
use crate::support::{start_script, wait_until};

fn posted(request: &Request) -> Vec<Value> {
    serde_json::from_str(&request.body).unwrap()
}

const ONE: &str = "SELECT s.v FROM (VALUES 1) t (k) JOIN service FOR SYSTEM_TIME AS OF PROCTIME() s ON s.k = t.k";

#[test]
fn a_reply_may_start_with_a_byte_order_mark_and_flinks_own_query_creators_are_known() {
    let service = Service::new(|_| ok("\u{feff}{\"v\": 7}"));
    let script = |creator: &str| {
        let options = format!(
            ", 'http.source.lookup.query-creator' = '{creator}', 'lookup-request.format' = 'json', 'http.logging.level' = 'MAX'"
        );
        service.table("k INT, v INT", "/", &options) + ONE
    };
    assert_eq!(run(&script("http-generic-get-query")).succeeded().table(), ["7"]);
    assert!(run(&script("my-own")).stderr.contains("http-generic-json-url"));
}

#[test]
fn every_type_survives_a_round_trip() {
    // It gives back all that it was sent, whatever is asked for.
    let service = Service::new(|all| {
        let arrays: Vec<_> = all.iter().filter(|one| one.line == "POST /").map(|one| &one.body[..]).collect();
        ok(arrays.concat().replace("}][{", "},{"))
    });
    let (columns, view) = typed(&[&SCALARS[..], &NESTED].concat());
    let tables = view + &service.table(&columns, "/", "");
    let found = run(&format!(
        "{tables} INSERT INTO service SELECT * FROM typed;
         SELECT s.* FROM typed t JOIN service FOR SYSTEM_TIME AS OF PROCTIME() s ON s.id = t.id"
    ));
    assert_eq!(found.succeeded().table(), run(&format!("{tables} SELECT * FROM typed")).succeeded().table());
    assert!(service.requests().iter().any(|request| request.line == "GET /?id=2"));
}

#[test]
fn a_key_stays_a_value_in_a_path_a_query_a_header_and_a_body() {
    let ask = |path: &str, options: &str| {
        let service = Service::new(|_| ok(json!({"v": 1})));
        let found = run(&format!(
            "{} SELECT s.k FROM (VALUES (CAST('a/../b?c&d=\"é\"#' || CHR(13) || CHR(10) AS STRING)), ('..'), ('')) t (k)
             JOIN service FOR SYSTEM_TIME AS OF PROCTIME() s ON s.k = t.k AND s.n = 7",
            service.table("k STRING, n INT, v INT", path, options)
        ));
        let mut requests = service.requests();
        assert_eq!(found.succeeded().table().len(), requests.len());
        requests.sort_by_key(|request| request.line.len() + request.body.len());
        (requests.len(), requests.pop().unwrap())
    };
    let (escaped, text) = ("a%2F..%2Fb%3Fc%26d%3D%22%C3%A9%22%23%0D%0A", "a/../b?c&d=\"é\"#\r\n");
    let headers = ", 'http.source.lookup.header.X-Key' = '{{k}}', 'http.source.lookup.header.Authorization' = 'ann:pw'";
    let (count, request) = ask("/items/{{key}}/n{{n}}", &format!("{headers}, 'http.request.url-map' = 'k:key'"));
    assert_eq!((count, request.line), (1, format!("GET /items/{escaped}/n7")));
    assert_eq!([&request.headers["x-key"], &request.headers["authorization"]], [escaped, "Basic YW5uOnB3"]);
    let (count, request) = ask("/?fixed=1", "");
    assert_eq!((count, request.line), (3, format!("GET /?fixed=1&k={escaped}&n=7")));
    let body = |options: &str| serde_json::from_str::<Value>(&ask("/", options).1.body).unwrap();
    assert_eq!(body(", 'lookup-method' = 'POST'"), json!({"k": text, "n": 7}));
    let template = r#", 'lookup-method' = 'PUT', 'http.request.body-template' = '{"in": [{{k}}, {"n": {{n}}}]}'"#;
    assert_eq!(body(template), json!({"in": [text, {"n": 7}]}));
}

#[test]
fn a_retraction_carries_what_its_row_was_first_given() {
    let service = Service::new(|all| ok(json!({"v": all.len()})));
    let found = run(&format!(
        "SET 'freshet.batch-rows' = '1'; {} {}
         SELECT g.k, g.total, s.v FROM (SELECT n % 3 AS k, COUNT(*) AS total FROM numbers GROUP BY n % 3) g
         JOIN service FOR SYSTEM_TIME AS OF PROCTIME() s ON s.k = g.k",
        numbers(30, 100),
        service.table("k INT, v INT", "/", "")
    ));
    let found = found.succeeded();
    assert!(found.changes().any(|change| change.starts_with("-U")));
    assert_eq!(found.table().iter().map(|row| &row[..4]).collect::<Vec<_>>(), ["0\t10", "1\t10", "2\t10"]);
}

#[test]
fn a_missing_row_is_asked_for_again_in_spite_of_the_cache() {
    let service = Service::new(|all| match all.iter().filter(|one| one.line == "GET /1").count() {
        3.. if last(all).line == "GET /1" => ok(json!({"v": 10})),
        _ => status("404 Not Found"),
    });
    let options = ", 'lookup.cache' = 'PARTIAL', 'http.source.lookup.ignored-response-codes' = '404'";
    let found = run(&format!(
        "{} SELECT /*+ LOOKUP('table' = 's', 'retry-predicate' = 'lookup_miss', 'retry-strategy' = 'fixed_delay',
           'fixed-delay' = '10 ms', 'max-attempts' = '4') */ t.k, s.v
         FROM (VALUES 1, 2) t (k) LEFT JOIN service FOR SYSTEM_TIME AS OF PROCTIME() s ON s.k = t.k",
        service.table("k INT, v INT", "/{{k}}", options)
    ));
    assert_eq!(found.succeeded().table(), ["1\t10", "2\t\\N"]);
    assert_eq!(service.requests().len(), 3 + 5);
}

#[test]
fn a_lookup_outlasts_silence_errors_and_requests_to_wait() {
    let service = Service::new(|all| match all.len() {
        1 => status(""),
        2 => status("500 Oops"),
        3 => status("429 Slow\r\nretry-after: 1"),
        4..8 => status("503 Later\r\nretry-after: Sun, 06 Nov 1994 08:49:37 GMT"),
        _ => ok(json!({"v": 10})),
    });
    let table = service.table("k INT, v INT", "/", ", 'http.source.lookup.request.timeout' = '3 s'");
    let found = run(&(table + ONE)).succeeded();
    assert_eq!(found.table(), ["10"]);
    assert!(!found.stderr.contains("answered"), "the job restarted: {}", found.stderr);
    let requests = service.requests();
    assert!(requests[3].time - requests[2].time >= Duration::from_secs(1));
}

#[test]
fn a_redirect_is_followed_only_on_the_same_server() {
    let other = Service::new(|_| ok(json!({"v": 666})));
    let away = format!("307 Away\r\nlocation: {}/", other.url);
    let service = Service::new(move |all| match &last(all).line[..] {
        "GET /old?k=1" | "POST /old" => status("302 Moved\r\nlocation: /new"),
        "GET /new" => ok(json!({"v": 10})),
        _ => status(&away),
    });
    let table = |path| service.table("k INT, v INT", path, ", 'http.source.lookup.header.X-Api-Key' = 'hunter22'");
    assert_eq!(run(&(table("/old") + ONE)).succeeded().table(), ["10"]);
    assert_fails(&(table("/away") + ONE), 1, &["redirect", &other.url]);
    assert_fails(&(table("/old") + "INSERT INTO service VALUES (1, 2)"), 1, &["302"]);
    assert!(other.requests().is_empty());
}

#[test]
fn a_sink_sends_each_row_once_to_a_server_that_often_fails() {
    for (options, largest) in
        [(", 'http.sink.request.batch.size' = '7'", 7), (", 'http.sink.writer.request.mode' = 'single'", 1)]
    {
        let service = Service::new(|all| if all.len() % 11 == 0 { status("502 Bad Gateway") } else { ok("") });
        let table = service.table("n INT", "/in", &format!("{options}, 'http.sink.header.X-From' = 'test'"));
        run(&format!("{} {table} INSERT INTO service SELECT n FROM numbers", numbers(140, 10_000))).succeeded();
        let mut taken = Vec::new();
        for (_, request) in (1..).zip(service.requests()).filter(|(number, _)| number % 11 > 0) {
            let rows = if largest > 1 { posted(&request) } else { vec![serde_json::from_str(&request.body).unwrap()] };
            assert!(rows.len() <= largest && request.headers["x-from"] == "test");
            taken.extend(rows.iter().map(|row| row["n"].as_i64().unwrap()));
        }
        assert_eq!((taken.len(), BTreeSet::from_iter(taken)), (140, (1..=140).collect()));
    }
}

#[test]
fn a_servers_certificate_is_checked() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    certify(folder.path());
    std::fs::write(folder.path().join("1"), "{\"v\": 10}").unwrap();
    let arguments = format!("s_server -WWW -accept 127.0.0.1:{port} -cert certificate.pem -key key.pem");
    let _server = serve(Command::new("openssl").current_dir(&folder).args(arguments.split(' ')), "ACCEPT");
    let service = Service { url: format!("https://127.0.0.1:{port}"), requests: Arc::default() };
    let start = |options| start_script(folder.path(), &(service.table("k INT, v INT", "/{{k}}", options) + ONE), &[]);
    assert_eq!(start(", 'http.security.cert.server' = 'certificate.pem'").finish().succeeded().table(), ["10"]);
    let distrustful = start(", 'lookup.max-retries' = '0'");
    wait_until("the certificate is refused", || distrustful.stderr().contains("UnknownIssuer"));
}

#[test]
fn mistakes_are_named() {
    let service = Service::new(|all| match &last(all).line[..] {
        "GET /long?k=1" => ok(json!({"v": 1, "padding": "x".repeat(2000)})),
        "GET /text?k=1" => ok(json!({"v": "ten"})),
        "GET /empty?k=1" => ok(json!({})),
        _ => status("404 Not Found"),
    });
    let join = |path: &str, options: &str| service.table("k INT, v INT NOT NULL", path, options) + ONE;
    assert_fails(&join("/long", ", 'http.response.max-size' = '1 kb'"), 1, &["more than 1024 bytes"]);
    assert_fails(&join("/text", ""), 1, &["the reply for the key \"1\"", "column \"v\""]);
    assert_fails(&join("/empty", ""), 1, &["column \"v\" is NOT NULL"]);
    assert_fails(&join("/none", ""), 1, &["404", "ignored-response-codes"]);
    assert_fails(&join("/{{v}}", ""), 2, &["has {{v}}, so it needs an equality"]);
    assert_fails(&join("/{{kk}}", ""), 2, &["did you mean \"k\""]);
    assert_fails(&join("/", "").replace("//127.0.0.1", "//127.0.0.{{k}}"), 2, &["in its path or query"]);
    let quoted = r#", 'lookup-method' = 'POST', 'http.request.body-template' = '{"k": "{{k}}"}'"#;
    assert_fails(&join("/", quoted), 2, &["without quotes"]);
}

#[test]
fn a_waiting_row_holds_time_back_though_its_source_is_idle() {
    let service = Service::new(|all| match &last(all).line[..] {
        "GET /2" if all.len() < 40 => ok(""),
        _ => ok(json!({"v": 1})),
    });
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("in")).unwrap();
    std::fs::write(folder.path().join("in/events.csv"), "1,1\n2,2\n3,3\n7200,1\n").unwrap();
    let script = format!(
        "SET 'parallelism.default' = '3'; {}
         CREATE TABLE events (n INT, k INT, ts AS TO_TIMESTAMP_LTZ(n, 0), WATERMARK FOR ts AS ts)
           WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '1 h',
                 'scan.watermark.idle-timeout' = '50 ms');
         CREATE VIEW wide AS SELECT /*+ LOOKUP('table' = 's', 'retry-predicate' = 'lookup_miss',
             'retry-strategy' = 'fixed_delay', 'fixed-delay' = '20 ms', 'max-attempts' = '100') */ ts, v
           FROM events e JOIN service FOR SYSTEM_TIME AS OF PROCTIME() s ON s.k = e.k;
         SELECT SUM(v) FROM TUMBLE(TABLE wide, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end",
        service.table("k INT, v INT", "/{{k}}", "")
    );
    let job = start_script(folder.path(), &script, &[]);
    wait_until("the first window has closed", || job.stdout().contains("+I"));
    assert!(job.stdout().ends_with("+I\t3\n"), "{}", job.stdout());
}
