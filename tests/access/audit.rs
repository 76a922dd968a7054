//! What the audit log holds, and what it does not.

use std::fs;

use serde_json::{Value, json};

use super::{ENDLESS, User, api, assert_refused, send};
use crate::cluster::rig::Rig;
use crate::support::cluster::TOKEN;
use crate::support::{Signal, files_under};

fn entries(rig: &Rig, filters: &[&str]) -> Vec<Value> {
    let json = rig.client.json(&[&["audit"], filters].concat()).unwrap();
    json.as_array().unwrap().iter().rev().cloned().collect()
}

#[test]
fn it_says_who_did_what_and_how_it_came_out_but_no_secret() {
    let rig = Rig::start(1, &[]);
    let (ann, eve) = (User::with_team(&rig, "ann", "4"), User::new(&rig, "eve", "viewer", &[]));
    let login =
        "CREATE TABLE d (n INT) WITH ('connector' = 'jdbc', 'url' = 'jdbc:mysql://127.0.0.1:1/d', 'table-name' = 'd',
        'username' = 'ann', 'password' = 'open sesame');";
    let probe = "CREATE CATALOG c WITH ('type' = 'jdbc', 'base-url' = 'jdbc:mysql://127.0.0.1:1/d', 'password' = 'parallelism=2');
        USE CATALOG c; SHOW TABLES";
    send(api(&rig, "POST", "check").bearer_auth(TOKEN).json(&json!({"sql": probe})));
    ann.submit("orders", &format!("{login}{ENDLESS}"), &["--parallelism=2"]).succeeded();
    assert_refused(ann.run(&["rescale", "orders", "--parallelism=5"]), "quota");
    assert_refused(eve.run(&["cancel", "orders"]), "needs the role developer");
    assert_refused(rig.client.run(&["token", "revoke", TOKEN]), "no token");
    assert_eq!(send(api(&rig, "POST", "jobs/a%0Ab/stop")).status, 401);
    let unnamed = json!(["hidden", "admin", null, null]);
    assert_eq!(send(api(&rig, "POST", "tokens").bearer_auth(TOKEN).json(&unnamed)).status, 400);

    let all = entries(&rig, &["--since", "1h"]);
    let line = |entry: &Value| json!(["id", "who", "action", "target", "outcome", "detail"].map(|field| &entry[field]));
    let expected = json!([
        [1, "cluster", "PUT teams/{name}", "ann", "done", "slots=4"],
        [2, "cluster", "POST tokens", "ann", "done", "role=\"developer\" team=\"ann\""],
        [3, "cluster", "POST tokens", "eve", "done", "role=\"viewer\""],
        [4, "ann", "POST jobs", "orders", "done", "parallelism=2"],
        [5, "ann", "POST jobs/{name}/rescale", "orders", "failed", "parallelism=5"],
        [6, "eve", "POST jobs/{name}/cancel", "orders", "refused", null],
        [7, "cluster", "DELETE tokens/{name}", "******", "failed", null],
        [8, null, "POST jobs/{name}/stop", "a\nb", "refused", null],
        [9, "cluster", "POST tokens", null, "failed", null],
    ]);
    assert_eq!(Value::from_iter(all.iter().map(line)), expected);
    assert!(all[3]["team"] == "ann" && all[3]["address"].as_str().unwrap().starts_with("127."), "{}", all[3]);
    assert_eq!(entries(&rig, &["--target", "orders", "--action", "/", "--who", "ann"]), all[4..5]);
    assert_eq!(entries(&rig, &["--since", all[6]["at"].as_str().unwrap()]), all[6..]);
    assert_eq!(entries(&rig, &["--limit", "2", "--outcome", "done"]), all[2..4]);
}

#[test]
fn it_outlives_a_killed_leader_is_read_in_pages_and_is_not_filled_by_strangers() {
    let rig = Rig::start(2, &[]);
    std::thread::scope(|scope| {
        for thread in 0..10 {
            let cancel = |number| api(&rig, "POST", &format!("jobs/job-{number}/cancel"));
            scope.spawn(move || {
                for number in thread * 45..thread * 45 + 45 {
                    assert_eq!(
                        [send(cancel(number).bearer_auth(TOKEN)).status, send(cancel(number)).status],
                        [404, 401]
                    );
                }
            });
        }
    });
    let page = send(api(&rig, "GET", "audit?before=250&limit=100").bearer_auth(TOKEN)).body;
    assert_eq!([&page["entries"][0]["id"], &page["entries"][99]["id"], &page["next"]], [249, 150, 150]);
    rig.coordinators[0].signal(Signal::KILL);
    crate::support::wait_until("the standby leads", || rig.client.json(&["jobs"]).is_some());
    rig.client.run(&["team", "set", "later", "--slots", "1"]).succeeded();

    let all = entries(&rig, &["--limit", "5000"]);
    assert_eq!(Vec::from_iter(all.iter().map(|entry| entry["id"].as_u64().unwrap())), Vec::from_iter(1..=450 + 60 + 1));
    let mut targets: Vec<_> = entries(&rig, &["--limit", "5000", "--action", "cancel", "--who", "cluster"]);
    targets.sort_by_key(|entry| entry["target"].to_string());
    targets.dedup_by_key(|entry| entry["target"].clone());
    assert_eq!(targets.len(), 450);
    let stranger = all.iter().rfind(|entry| entry["who"].is_null()).unwrap();
    assert!(stranger["detail"].as_str().unwrap().contains("no more attempts"), "{stranger}");

    let files = files_under(&rig.storage().join("audit"));
    let text: String = files.iter().map(|file| fs::read_to_string(file).unwrap()).collect();
    assert_eq!(Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())), all[..400]);
    fs::write(&files[0], "junk").unwrap();
    assert_refused(rig.client.run(&["audit", "--limit", "5000"]), "0000000000.jsonl is damaged");
}
