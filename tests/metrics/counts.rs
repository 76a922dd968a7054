//! What the metrics, the graph and the series say of jobs whose rows are known.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::*;
use crate::kafka::Cluster;
use crate::support::cluster::free_address;
use crate::support::service::{Service, ok};
use crate::support::{Process, Signal, repository, wait_until};

fn operator<'a>(graph: &'a Value, kind: &str) -> &'a Value {
    let found = graph["operators"].as_array().unwrap().iter().find(|operator| operator["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {graph}"))
}

#[test]
fn rows_late_rows_bad_records_lookups_time_and_lag_are_counted() {
    let (rig, kafka) = (Rig::start(1, &[1, 1]), Cluster::strict());
    let leader = coordinator(&rig, 0);
    kafka.create("sales", 2);
    kafka.send("sales", 0, "1,1\n2,2\nnonsense,1\n3,9\n35,1\n");
    kafka.send("sales", 1, "4,1\n25,2\n");
    rig.client.submit("shop", &sales(&rig, &kafka, "properties.client.id=unshown"), &[]).succeeded();
    Scrape::wait(leader, |scrape| scrape.sum("sink_rows_total", "totals") == Some(2.0));
    kafka.send("sales", 1, "5,1\n");
    let expected = [
        ("source_rows_total", r#"job_name="shop",table="sales""#, 7.0),
        ("source_bad_records_total", "sales", 1.0),
        ("source_lag_records", "sales", 0.0),
        ("lookup_keys_total", "shops", 7.0),
        ("lookup_misses_total", "shops", 0.0),
        ("operator_rows_out_total", "LookupJoin", 6.0),
        ("operator_late_rows_total", "shop", 1.0),
        ("operator_tasks", "WindowAggregate", 2.0),
        ("operator_state_memory_keys", "WindowAggregate", 2.0),
        ("job_rows_read_total", "shop", 7.0),
        ("job_rows_written_total", "shop", 2.0),
        ("job_running", "shop", 1.0),
        ("jobs", "running", 1.0),
        ("workers", "", 2.0),
        ("worker_free_slots", "", 0.0),
    ];
    let positive = ["operator_state_stored_bytes", "operator_state_lookups_total", "sink_write_seconds_total"];
    let positive = [positive, ["job_checkpoints_total", "job_last_checkpoint_size_bytes", "worker_open_fds"]].concat();
    let scrape = Scrape::wait(leader, |scrape| {
        expected.iter().all(|&(name, labels, value)| scrape.sum(name, labels) == Some(value))
            && positive.iter().all(|name| scrape.sum(name, "") > Some(0.0))
    });
    let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    assert!((scrape.sum("job_watermark_delay_seconds", "shop").unwrap() - since_1970).abs() < 600.0);

    let graph = api(&rig, "jobs/shop/graph");
    let (source, window) = (operator(&graph, "Source"), operator(&graph, "WindowAggregate"));
    assert_eq!((&source["time_held_by"], &source["watermark"]), (&json!("sales-1"), &json!(25_000)));
    assert_eq!(window["state"]["holds"], "accumulators");
    let edge = graph["edges"].as_array().unwrap().iter().find(|edge| edge["to"] == window["number"]).unwrap();
    assert_eq!((&edge["exchange"], &edge["keys"]), (&json!("hash"), &json!(["name"])));
    assert!(!graph.to_string().contains("unshown") && !scrape.0.contains("unshown"), "options are never shown");

    rig.client.run(&["rate-limit", "shop", "sales", "1"]).succeeded();
    kafka.send("sales", 0, &"40,1\n".repeat(5000));
    let behind = Scrape::wait(leader, |scrape| scrape.sum("source_partition_lag_records", "sales-0") > Some(4000.0));
    assert_eq!(behind.sum("source_partition_lag_records", "sales-1"), Some(0.0));
    assert_eq!(behind.sum("source_lag_records", ""), behind.sum("source_partition_lag_records", ""));
}

const COUNTING: &str = "
    CREATE TABLE events (k INT) WITH ('connector' = 'datagen', 'rows-per-second' = '500', 'fields.k.min' = '1',
      'fields.k.max' = '20');
    CREATE TABLE counts (k INT, n BIGINT) WITH ('connector' = 'blackhole');
    INSERT INTO counts SELECT k, COUNT(*) FROM events GROUP BY k";

#[test]
fn counters_never_fall_and_go_away_with_their_job() {
    let mut rig = Rig::start(1, &[2, 2]);
    let leader = coordinator(&rig, 0).to_owned();
    let script = format!("{CHECKPOINTS} {COUNTING}");
    rig.client.submit("job", &script, &["--parallelism", "3"]).succeeded();
    let mut seen = HashMap::<String, f64>::new();
    let mut rise = |rig: &Rig, parallelism| {
        rig.wait_for_checkpoint("job", parallelism);
        let before = Scrape::of(&leader).sum("job_rows_read_total", "").unwrap();
        Scrape::wait(&leader, |scrape| {
            for (series, value) in scrape.series().filter(|(series, _)| series.contains("_total{job_name")) {
                assert!(seen.insert(series.into(), value) <= Some(value), "{series} fell");
            }
            scrape.sum("job_rows_read_total", "") > Some(before + 100.0)
        })
    };
    Scrape::wait(&leader, |scrape| scrape.sum("job_rows_read_total", "") > Some(1000.0));
    rise(&rig, 3);
    rig.client.run(&["rescale", "job", "--parallelism", "2"]).succeeded();
    rise(&rig, 2);
    let busy = rig.wait_for_checkpoint("job", 2)["workers"][0].clone();
    rig.workers.iter_mut().find(|(address, _)| busy == *address).unwrap().1.signal(Signal::KILL);
    rig.client.wait_for_status("job", |status| status["restarts"] != 0);
    let scrape = rise(&rig, 2);
    assert!(scrape.sum("job_restarts_total", "") >= Some(1.0));
    assert!(!scrape.0.contains(busy.as_str().unwrap()), "a worker's series go with it");
    let edited = script.replace("GROUP BY", "WHERE k > 1 GROUP BY");
    Process::with_input(&mut rig.client.command(&["upgrade", "job", "-"]), &edited).finish().succeeded();
    rise(&rig, 2);

    let graph = api(&rig, "jobs/job/graph");
    let id = operator(&graph, "GroupAggregate")["id"].as_str().unwrap();
    let has = |query: &str, field: &str| {
        let series = api(&rig, &format!("jobs/job/series{query}"));
        series["points"].as_array().unwrap().iter().any(|point| point[field].as_f64() > Some(0.0))
    };
    wait_until("there are points", || {
        has("", "rows_in_per_second") && has(&format!("?operator={id}"), "state_memory_bytes")
    });
    let whole = api(&rig, "jobs/job/series");
    assert!(!whole["restarts"][0]["error"].as_str().unwrap().is_empty() && whole["checkpoints"][0]["id"].is_u64());
    assert_eq!(api(&rig, "rates")[0]["name"], "job");
    let status = |route: &str| get(&format!("http://{leader}/api/v1/jobs/{route}"), TOKEN, &[]).unwrap().0;
    assert_eq!(["job/series?operator=x", "other/series", "other/graph"].map(status), [400, 404, 404]);

    rig.client.run(&["stop", "job"]).succeeded();
    assert!(!Scrape::of(&leader).0.contains("job_name"));
    let stopped = api(&rig, "jobs/job/graph");
    assert_eq!((&stopped["running"], &operator(&stopped, "GroupAggregate")["id"]), (&json!(false), &json!(id)));
    assert!(operator(&stopped, "Source")["rows_out"].as_u64() > Some(1000));
    assert_eq!((&operator(&stopped, "Source")["rows_out_per_second"], api(&rig, "rates")), (&json!(0.0), json!([])));
}

#[test]
fn the_slow_operator_is_busy_and_the_chain_before_it_blocked() {
    let rig = Rig::start(1, &[1]);
    let script = "
        CREATE TABLE events (k INT, v INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000',
          'fields.v.min' = '1000', 'fields.v.max' = '9999');
        CREATE TABLE hashes (k INT, hash STRING) WITH ('connector' = 'blackhole');
        INSERT INTO hashes SELECT k, MD5(REPEAT(CAST(SUM(v) AS STRING), 10000)) FROM events GROUP BY k;";
    rig.client.submit("job", script, &[]).succeeded();
    wait_until("the load shows", || {
        let graph = api(&rig, "jobs/job/graph");
        let operators = graph["operators"].as_array().unwrap().iter();
        let busy = operators.filter(|operator| operator["busy"].as_f64() > Some(0.6));
        let busy: Vec<_> = busy.map(|operator| operator["detail"].as_str().unwrap()).collect();
        matches!(busy[..], [only] if only.contains("MD5")) && graph["chains"][0]["blocked"].as_f64() > Some(0.6)
    });
    let scrape = Scrape::of(coordinator(&rig, 0));
    assert!(scrape.sum("operator_blocked_seconds_total", "Source") > Some(0.0));
    assert_eq!(scrape.sum("operator_blocked_seconds_total", "Sink"), Some(0.0));
}

#[test]
fn state_that_outgrows_memory_is_evicted_and_missed() {
    let rig = Rig::start(1, &[]);
    let mut worker = rig.client.worker(&free_address(), 1, &rig.folder().join("data"), rig.folder());
    let _worker = Process::spawn(worker.args(["--memory", "16m"]));
    let script = "
        CREATE TABLE events (k INT, text STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '20000',
          'fields.k.min' = '1', 'fields.k.max' = '30000', 'fields.text.length' = '1000');
        CREATE TABLE latest (k INT, text STRING) WITH ('connector' = 'blackhole');
        INSERT INTO latest SELECT k, MAX(text) FROM events GROUP BY k;";
    rig.client.submit("job", script, &[]).succeeded();
    let scrape = Scrape::wait(coordinator(&rig, 0), |scrape| scrape.sum("operator_state_misses_total", "") > Some(0.0));
    let of = |name: &str| scrape.sum(&format!("operator_state_{name}_total"), "");
    assert!(of("evicted_bytes") > Some(1e6) && of("lookups") > of("misses"), "{}", scrape.0);
    assert_eq!(scrape.sum("worker_memory_budget_bytes", ""), Some(f64::from(16 << 20)));
}

#[test]
fn a_lookup_misses_only_until_its_keys_are_cached() {
    let (rig, service) = (Rig::start(1, &[1]), Service::new(|_| ok(json!({ "v": 1 }))));
    let script = format!(
        "{} CREATE TABLE events (k INT, pt AS PROCTIME()) WITH ('connector' = 'datagen', 'rows-per-second' = '100',
           'fields.k.min' = '1', 'fields.k.max' = '3');
         CREATE TABLE found (v INT) WITH ('connector' = 'blackhole');
         INSERT INTO found SELECT v FROM events JOIN service FOR SYSTEM_TIME AS OF pt ON events.k = service.k;",
        service.table("k INT, v INT", "/{{k}}", ", 'lookup.cache' = 'PARTIAL'")
    );
    rig.client.submit("job", &script, &[]).succeeded();
    wait_until("every key is a hit", || operator(&api(&rig, "jobs/job/graph"), "LookupJoin")["lookup_hit_rate"] == 1.0);
    let scrape = Scrape::of(coordinator(&rig, 0));
    let [keys, misses] = ["keys", "misses"].map(|count| scrape.sum(&format!("lookup_{count}_total"), "service"));
    assert!(misses >= Some(3.0) && keys > misses, "{misses:?} of {keys:?}");
}

#[test]
fn the_manual_lists_every_metric_and_a_standby_has_one() {
    let rig = Rig::start(2, &[]);
    let manual = std::fs::read_to_string(repository().join("docs/metrics.md")).unwrap();
    let cells = manual.lines().filter_map(|line| line.strip_prefix("| ")?.split(" |").next());
    let is_metric = |name: &&str| name.starts_with("freshet_") || name.starts_with("process_");
    let listed: BTreeSet<_> = cells.flat_map(|cell| cell.split('`')).filter(is_metric).collect();
    assert_eq!(listed, Scrape::of(coordinator(&rig, 0)).names().collect());

    let standby = format!("http://{}/metrics", coordinator(&rig, 1));
    assert_eq!(poll(|| get(&standby, "wrong", &[])).unwrap().0, 401);
    assert_eq!(Vec::from_iter(Scrape::of(coordinator(&rig, 1)).series()), [("freshet_leader", 0.0)]);
}
