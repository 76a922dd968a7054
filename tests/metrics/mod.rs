//! Metrics of real clusters: what they count, the `prometheus` sink, and what Prometheus itself makes of them.

mod counts;
mod gauges;
mod prometheus;

use serde_json::Value;

use crate::cluster::rig::Rig;
use crate::support::cluster::TOKEN;
use crate::support::{http, poll};

const CHECKPOINTS: &str = "SET 'execution.checkpointing.interval' = '200 ms';";

/// The status and the body, or `None` if nothing listens.
fn get(url: &str, token: &str, query: &[(&str, &str)]) -> Option<(u16, String)> {
    let reply = http::try_send(http::client().get(url).bearer_auth(token).query(query)).ok()?;
    Some((reply.status, reply.text))
}

fn coordinator(rig: &Rig, index: usize) -> &str {
    rig.client.coordinators.split(',').nth(index).unwrap()
}

#[track_caller]
fn api(rig: &Rig, route: &str) -> Value {
    let (status, body) = get(&format!("http://{}/api/v1/{route}", coordinator(rig, 0)), TOKEN, &[]).unwrap();
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// One answer of `/metrics`.
struct Scrape(String);

impl Scrape {
    fn of(coordinator: &str) -> Self {
        let (status, body) = get(&format!("http://{coordinator}/metrics"), TOKEN, &[]).unwrap();
        assert_eq!(status, 200, "{body}");
        Self(body)
    }

    /// The first that meets the condition.
    #[track_caller]
    fn wait(coordinator: &str, mut condition: impl FnMut(&Self) -> bool) -> Self {
        let found = poll(|| Some(Self::of(coordinator)).filter(&mut condition));
        found.unwrap_or_else(|| panic!("gave up waiting:\n{}", Self::of(coordinator).0))
    }

    /// Each series, as its name with its labels, and its value.
    fn series(&self) -> impl Iterator<Item = (&str, f64)> {
        let lines = self.0.lines().filter(|line| !line.starts_with('#'));
        lines.map(|line| line.rsplit_once(' ').unwrap()).map(|(series, value)| (series, value.parse().unwrap()))
    }

    /// The sum of the series of `freshet_NAME` whose labels contain `text`.
    fn sum(&self, name: &str, text: &str) -> Option<f64> {
        let name = format!("freshet_{name}");
        let fits = |series: &str| series.split('{').next() == Some(&name) && series[name.len()..].contains(text);
        self.series().filter(|(series, _)| fits(series)).map(|(_, value)| value).reduce(|a, b| a + b)
    }

    /// The names of all families, also of those without series.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    }
}

/// A job with a bit of everything: a topic of `second,shop` with event time, a lookup, a window and a sink.
fn sales(rig: &Rig, kafka: &crate::kafka::Cluster, options: &str) -> String {
    let shops = rig.folder().join("shops.csv");
    std::fs::write(&shops, "1,ant\n2,bee\n").unwrap();
    let sales = kafka.table(
        "sales (s BIGINT, shop INT, ts AS TO_TIMESTAMP_LTZ(s, 0), pt AS PROCTIME(), WATERMARK FOR ts AS ts)",
        &format!("topic=sales format=csv scan.startup.mode=earliest-offset scan.bad-records=skip {options}"),
    );
    format!(
        "{CHECKPOINTS} {sales}
         CREATE TABLE shops (id INT, name STRING) WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv');
         CREATE TABLE totals (name STRING, n BIGINT) WITH ('connector' = 'blackhole');
         CREATE VIEW named AS SELECT ts, name FROM sales JOIN shops FOR SYSTEM_TIME AS OF pt ON shop = id;
         INSERT INTO totals SELECT name, COUNT(*) FROM TUMBLE(TABLE named, DESCRIPTOR(ts), INTERVAL '10' SECOND)
         GROUP BY name, window_start, window_end;",
        shops.display()
    )
}
