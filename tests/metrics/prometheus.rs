//! The files of `deploy/prometheus` and `deploy/grafana`, against real Prometheus and a real cluster.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use regex::Regex;

use super::*;
use crate::kafka::Cluster;
use crate::support::cluster::free_address;
use crate::support::{Process, repository, wait_until};

fn promtool(arguments: &[&str], input: &str) {
    let mut command = Command::new("promtool");
    let done = Process::with_input(command.current_dir(repository().join("deploy/prometheus")).args(arguments), input)
        .finish();
    assert_eq!(done.code, Some(0), "{}{}", done.stdout, done.stderr);
}

#[track_caller]
pub fn assert_well_formed(scrape: &Scrape) {
    promtool(&["check", "metrics"], &scrape.0);
}

#[test]
fn each_alert_fires_when_it_should_and_only_then() {
    promtool(&["check", "rules", "--lint-fatal", "alerts.yml"], "");
    promtool(&["test", "rules", "alerts.test.yml"], "");
    let names = |file: &str, pattern: &str| -> BTreeSet<_> {
        let text = fs::read_to_string(repository().join("deploy/prometheus").join(file)).unwrap();
        Regex::new(pattern).unwrap().captures_iter(&text).map(|found| found[1].to_owned()).collect()
    };
    assert_eq!(names("alerts.yml", r"- alert: (\w+)"), names("alerts.test.yml", r"- alertname: (\w+)"));
}

#[test]
fn prometheus_scrapes_a_cluster_and_has_data_for_every_panel() {
    let (rig, kafka) = (Rig::start(2, &[2]), Cluster::strict());
    kafka.create("sales", 1);
    kafka.send("sales", 0, "1,1\n35,2\n");
    rig.client.submit("shop", &sales(&rig, &kafka, ""), &[]).succeeded();

    let (deploy, folder, address) = (repository().join("deploy"), rig.folder(), free_address());
    let (token, config) = (folder.join("token"), folder.join("prometheus.yml"));
    fs::write(&token, rig.client.run(&["token", "create", "prometheus", "--role", "viewer"]).succeeded().stdout)
        .unwrap();
    fs::copy(deploy.join("prometheus/alerts.yml"), folder.join("alerts.yml")).unwrap();
    let shipped = fs::read_to_string(deploy.join("prometheus/prometheus.yml")).unwrap();
    let edits = [
        ("coordinator:7070", &*rig.client.coordinators),
        ("/monitoring/token", token.to_str().unwrap()),
        ("15s", "1s"),
    ];
    let edit = |text: String, (old, new): (&str, &str)| {
        assert!(text.contains(old), "the configuration has no {old}");
        text.replace(old, new)
    };
    fs::write(&config, edits.into_iter().fold(shipped, edit)).unwrap();
    promtool(&["check", "config", config.to_str().unwrap()], "");
    let mut command = Command::new("prometheus");
    command.current_dir(folder).args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"]);
    let _server = Process::spawn(command.arg(format!("--web.listen-address={address}")));

    let ask = |route: &str, query: &[(&str, &str)]| {
        let (status, body) = get(&format!("http://{address}/api/v1/{route}"), "none", query)?;
        // It answers 503 while it starts.
        assert!([200, 503].contains(&status), "{query:?}: {body}");
        Some(serde_json::from_str::<Value>(&body).ok()?["data"].take())
    };
    let has_data = |query: &str| ask("query", &[("query", query)]).is_some_and(|data| data["result"][0].is_object());
    wait_until("both coordinators are scraped", || has_data("sum(up) == 2 and count(freshet_leader == 0) == 1"));

    let dashboard: Value =
        serde_json::from_slice(&fs::read(deploy.join("grafana/dashboards/freshet.json")).unwrap()).unwrap();
    let targets =
        dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array()).flatten();
    let mut expressions = vec![dashboard["templating"].to_string()];
    for target in targets {
        let query = target["expr"].as_str().unwrap().replace("$job", "shop").replace("$__rate_interval", "1m");
        wait_until(&format!("there is data for {query}"), || has_data(&query));
        let labels = &ask("query", &[("query", &query)]).unwrap()["result"][0]["metric"];
        for label in target["legendFormat"].as_str().unwrap().split("{{").skip(1) {
            assert!(labels[label.split("}}").next().unwrap()].is_string(), "{query} has no {label}");
        }
        expressions.push(query);
    }
    let rules = poll(|| {
        let rules = ask("rules", &[])?["groups"][0]["rules"].as_array()?.clone();
        rules.iter().all(|rule| rule["health"] == "ok").then_some(rules)
    });
    for rule in rules.expect("every rule is evaluated") {
        assert_ne!(rule["state"], "firing", "{rule}");
        expressions.push(rule["query"].as_str().unwrap().into());
    }
    assert!(expressions.len() > 40);

    let scrape = Scrape::of(coordinator(&rig, 0));
    assert_well_formed(&scrape);
    for named in Regex::new(r"freshet_\w+").unwrap().find_iter(&expressions.join(" ")) {
        assert!(scrape.names().any(|name| name == named.as_str()), "there is no metric {}", named.as_str());
    }
}
