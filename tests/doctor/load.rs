//! Jobs with too much to do, too much to keep, or the wrong number of tasks.

use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::support::service::{Service, ok};

fn slow_service(answer: &'static str) -> Service {
    Service::new(move |_| {
        sleep(Duration::from_millis(50));
        ok(answer)
    })
}

#[test]
fn a_slow_sink_or_lookup_is_the_bottleneck() {
    let (clinic, store, directory) = (Clinic::open(&[]), slow_service(""), slow_service("{\"n\": 1}"));
    let sink = store.table("k BIGINT", "/", ", 'http.sink.request.batch.size' = '50'");
    clinic.submit(
        "writes",
        1,
        &[&events("orders", 20_000, ""), &sink, "INSERT INTO service SELECT k FROM orders;"].concat(),
    );
    let join =
        "INSERT INTO sink SELECT o.k, s.n FROM orders o JOIN service FOR SYSTEM_TIME AS OF PROCTIME() s ON s.k = o.k;";
    clinic.submit(
        "looks",
        1,
        &[&events("orders", 200, ""), &directory.table("k BIGINT, n BIGINT", "/", ""), join].concat(),
    );

    clinic.finding("writes", "bottleneck", &["Sink (table \"service\")", "waits for", "of the 20,000", "batch.size"]);
    clinic.finding("looks", "bottleneck", &["LookupJoin (table \"service\")", "waits for", "lookup.cache"]);
    assert!(!clinic.kinds("writes").contains(&"too_little_parallelism".to_owned()));
}

#[test]
fn a_costly_expression_is_the_bottleneck_and_needs_more_tasks() {
    let clinic = Clinic::open(&[]);
    let hash = "INSERT INTO sink SELECT k, CHAR_LENGTH(SHA512(REPEAT(CAST(id AS STRING), 500))) FROM orders;";
    clinic.submit("hashes", 1, &(events("orders", 10_000_000, "") + hash));
    let found = clinic.finding("hashes", "bottleneck", &["Calc is the bottleneck", "works without a pause"]);
    let plan = clinic.client.run(&["tune", "hashes"]).succeeded().stdout;
    assert!(plan.lines().any(|line| line.contains("SHA512") && line.ends_with(found["operator"].as_str().unwrap())));
    clinic.finding("hashes", "too_little_parallelism", &["freshet rescale hashes --parallelism 2"]);
}

#[test]
fn skew_shows_its_hot_keys_to_those_who_may_see_data() {
    let clinic = Clinic::open(&[]);
    let script = "CREATE VIEW visits AS SELECT IF(k < 700, 'robot', CAST(k AS STRING)) AS visitor, k, ts FROM orders;
        INSERT INTO sink SELECT k, COUNT(k) OVER (PARTITION BY visitor ORDER BY ts RANGE INTERVAL '1' SECOND PRECEDING) FROM visits;";
    clinic.submit("skewed", 4, &(events("orders", 2000, "") + script));
    let found = clinic.finding("skewed", "skew", &["Over", "one of its 4 tasks"]);
    let hot = found["hot_keys"].as_array().unwrap();
    assert!(hot.len() == 1 && hot[0]["key"] == "visitor = 'robot'", "{found:#}");
    assert!((hot[0]["share"].as_f64().unwrap() - 0.7).abs() < 0.1, "{found:#}");
    assert!(clinic.client.run(&["doctor", "skewed"]).stdout.contains("%  visitor = 'robot'"));

    let token = clinic.client.run(&["token", "create", "ann", "--role", "viewer"]).succeeded().stdout;
    wait_until("there is an alert", || clinic.client.json(&["alerts"]).unwrap()[0].is_object());
    for command in [&["doctor", "skewed"][..], &["alerts", "--output", "json"]] {
        let shown =
            Process::spawn(clinic.client.command(command).env("FRESHET_TOKEN", token.trim())).finish().succeeded();
        assert!(shown.stdout.contains("is skewed") && !shown.stdout.contains("robot"), "{}", shown.stdout);
    }
}

#[test]
fn state_that_keeps_growing_is_foreseen_and_found_as_are_idle_slots() {
    let clinic = Clinic::open(&[]);
    let by_id = "INSERT INTO sink SELECT id, COUNT(*) FROM orders GROUP BY id;";
    let script = events("orders", 1000, "") + by_id;
    let mut check = crate::support::freshet();
    let checked = Process::with_input(check.args(["check", "-"]), &format!("{SINK}{script}")).finish().succeeded();
    assert!(
        checked.stderr.contains("warning: unbounded state") && checked.stderr.contains("<stdin>:2:"),
        "{checked:?}"
    );
    clinic.submit("groups", 2, &script);
    let numbered = ", 'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '1000000000'";
    clinic.submit("numbered", 1, &(events("orders", 1000, numbered) + by_id));
    let join = "INSERT INTO sink SELECT a.k, b.k FROM a JOIN b ON a.id = b.id;";
    clinic.submit("joins", 2, &[&events("a", 500, ""), &events("b", 500, ""), join].concat());
    let lists = "INSERT INTO sink SELECT k, CHAR_LENGTH(LISTAGG(REPEAT('x', 500))) FROM orders GROUP BY k;";
    clinic.submit("lists", 1, &(events("orders", 100, "").replace("'999'", "'3'") + lists));
    clinic.submit("wide", 12, &(events("orders", 20, "") + "INSERT INTO sink SELECT id, k FROM orders;"));

    let found = clinic.finding("groups", "unbounded_state", &["a row for every value of id", "a day"]);
    clinic.finding("numbered", "unbounded_state", &[]);
    clinic.finding("joins", "unbounded_state", &["every row of both inputs", "BETWEEN"]);
    clinic.finding("lists", "unbounded_state", &["more and more for each key"]);
    clinic.finding("wide", "too_much_parallelism", &["12 slots", "freshet rescale wide --parallelism"]);
    // The advice works.
    let ttl = format!("{}.ttl=1 d", found["operator"].as_str().unwrap());
    assert!(found["advice"][0].as_str().unwrap().contains(&format!("freshet tune groups \"{ttl}\"")));
    clinic.client.run(&["tune", "groups", &ttl]).succeeded();
}

#[test]
fn state_that_outgrows_the_memory_is_found() {
    let clinic = Clinic::open(&["--memory", "16m"]);
    let script = "SET 'table.exec.state.ttl' = '1 d';
        INSERT INTO sink SELECT id, CHAR_LENGTH(MAX(REPEAT(CAST(id AS STRING), 50))) FROM orders GROUP BY id;";
    clinic.submit("large", 1, &(events("orders", 4000, "") + script));
    clinic.finding("large", "memory_pressure", &["GroupAggregate", "16 MiB", "--memory"]);
}
