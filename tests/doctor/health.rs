//! Healthy jobs get no finding at any moment, however much they look like sick ones.

use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::kafka::Cluster;
use crate::support::service::{Service, ok, status};

/// How long each is watched. It is twice what a diagnosis needs.
const WATCHED_MS: u64 = 16_000;

#[test]
fn healthy_jobs_have_no_findings() {
    let (clinic, kafka) = (Clinic::open(&[]), Cluster::strict());
    let (topic, empty) = (kafka.topic(3), kafka.topic(2));
    (0..3).for_each(|partition| kafka.send(&topic, partition, &format!("1,2024-01-01 00:00:0{partition}\n")));
    let from_kafka = |topic: &str| {
        let options = format!("topic={topic} format=csv scan.startup.mode=earliest-offset");
        kafka.table("orders (k BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)", &options) + &count_by_second("orders")
    };
    let distant = Service::new(|_| {
        sleep(Duration::from_millis(20));
        ok("{\"n\": 1}")
    });
    let stumbling = Service::new(|all| if all.len() == 1 { status("503 Service Unavailable") } else { ok("") });
    let (paced, by_key) = (events("orders", 1000, ""), "INSERT INTO sink SELECT k, COUNT(*) FROM orders GROUP BY k;");
    let jobs = [
        ("windows", 4, paced.clone() + &count_by_second("orders")),
        ("fixed-keys", 2, paced.clone() + by_key),
        // The hot key is combined before the exchange.
        (
            "combined",
            4,
            paced.clone()
                + "INSERT INTO sink SELECT IF(k < 900, 0, k), COUNT(*) FROM orders GROUP BY IF(k < 900, 0, k);",
        ),
        (
            "expiring",
            2,
            paced.clone() + "SET 'table.exec.state.ttl' = '1 h'; INSERT INTO sink SELECT DISTINCT id, k FROM orders;",
        ),
        (
            "interval-join",
            2,
            paced.clone()
                + &events("payments", 10, "")
                + "INSERT INTO sink SELECT o.k, p.id FROM orders o JOIN payments p
                   ON o.k = p.k AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '5' SECOND;",
        ),
        // Each reader has a row every 12 s.
        ("trickle", 3, events("orders", 1, ", 'scan.rate-limit' = '0.25'") + &count_by_second("orders")),
        ("gone-quiet", 2, from_kafka(&topic)),
        ("no-rows-yet", 4, from_kafka(&empty)),
        ("backfill", 1, events("orders", 1_000_000_000, ", 'number-of-rows' = '100000000000'") + by_key),
        // It always waits for an answer, and keeps up.
        (
            "distant-lookup",
            1,
            events("orders", 100, "")
                + &distant.table("k BOOLEAN, n BIGINT", "/", "")
                + "INSERT INTO sink SELECT o.k, s.n FROM orders o
                   JOIN service FOR SYSTEM_TIME AS OF PROCTIME() s ON s.k = (o.k >= 0);",
        ),
        (
            "restarted-once",
            1,
            events("orders", 10, "")
                + &stumbling.table("k BIGINT", "/", ", 'sink.max-retries' = '0'")
                + "INSERT INTO service SELECT k FROM orders;",
        ),
    ];
    jobs.iter().for_each(|(job, parallelism, script)| clinic.submit(job, *parallelism, script));

    // An alert outlasts its finding by seconds, so none is missed between two looks.
    wait_until("all have been watched", || {
        assert_eq!(clinic.client.json(&["alerts"]).unwrap(), serde_json::json!([]));
        clinic.diagnosis("restarted-once")["watched_ms"].as_u64() >= Some(WATCHED_MS)
    });
    for (job, ..) in jobs {
        assert_eq!(
            clinic.client.run(&["doctor", job]).succeeded().stdout,
            format!("No findings: job \"{job}\" looks healthy.\n")
        );
    }
    assert_eq!(clinic.client.json(&["status", "restarted-once"]).unwrap()["restarts"], 1);
}
