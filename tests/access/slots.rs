//! Teams' quotas and workers' labels.

use serde_json::{Value, json};

use super::{ENDLESS, User, assert_refused};
use crate::cluster::rig::Rig;
use crate::support::cluster::free_address;
use crate::support::{Process, Signal, wait_until};

#[track_caller]
fn wait_for_reason(rig: &Rig, job: &str, why: &str) {
    rig.client.wait_for_status(job, |status| status["waiting"].as_str().is_some_and(|waiting| waiting.ends_with(why)));
}

#[test]
fn a_team_never_holds_more_than_its_quota() {
    let rig = Rig::start(2, &[4]);
    let red = User::with_team(&rig, "red", "2");
    assert_refused(red.submit("large", ENDLESS, &["--parallelism=3"]), "has a quota of 2 slots, and this needs 3");
    assert_refused(red.submit("large", &format!("SET 'parallelism.default' = '3'; {ENDLESS}"), &[]), "quota of 2");
    red.submit("elastic", ENDLESS, &[]).succeeded();
    rig.wait_for_checkpoint("elastic", 2);
    red.submit("fixed", ENDLESS, &["--parallelism=1"]).succeeded();
    rig.wait_for_checkpoint("elastic", 1);
    let query = red.start("query", "SELECT 7", &[]);
    wait_for_reason(&rig, "query", "other jobs of team \"red\" hold 2 of its quota of 2");
    let advice = rig.client.run(&["doctor", "query"]).succeeded().stdout;
    assert!(advice.contains("freshet team set red") && !advice.contains("another worker"), "{advice}");
    assert!(!rig.client.run(&["alerts"]).stdout.contains("query"));
    let expected = json!([{"name": "red", "slots": 2, "used_slots": 2, "jobs": ["elastic", "fixed", "query"]}]);
    assert_eq!(rig.client.json(&["team", "list"]), Some(expected));

    rig.client.run(&["team", "set", "red", "--slots", "3"]).succeeded();
    assert_eq!(query.finish().succeeded().table(), ["7"]);
    rig.wait_for_checkpoint("elastic", 2);
    rig.client.run(&["team", "set", "red", "--slots", "1"]).succeeded();
    wait_for_reason(&rig, "fixed", "hold 1 of its quota of 1");
    assert_eq!(rig.wait_for_checkpoint("elastic", 1)["restarts"], 0);

    rig.coordinators[0].signal(Signal::TERM);
    wait_until("the next leader starts a job", || rig.coordinators[1].stderr().contains("starting from checkpoint"));
    rig.wait_for_checkpoint("elastic", 1);
    assert_eq!(rig.coordinators[1].stderr().matches("starting from checkpoint").count(), 1);
}

#[test]
fn previews_take_no_slots_and_keep_to_the_quota() {
    let rig = Rig::start(1, &[1]);
    let (red, none) = (User::with_team(&rig, "red", "1"), User::with_team(&rig, "none", "0"));
    let preview = |user: &User, script: &str| Process::with_input(&mut user.command(&["preview", "-"]), script);
    assert_refused(preview(&none, "SELECT 7").finish(), "has a quota of 0");
    red.submit("job", ENDLESS, &[]).succeeded();
    rig.wait_for_checkpoint("job", 1);
    let first = preview(&red, &ENDLESS.replace("'20'", "'1'"));
    wait_until("the first preview has rows", || first.stdout().contains("+I"));
    let second = preview(&red, "SELECT 7");
    wait_until("the second waits", || rig.coordinators[0].stderr().contains("hold 1 of its quota of 1"));
    drop(first);
    assert_eq!(second.finish().succeeded().table(), ["7"]);
    assert_eq!(rig.client.run(&["logs", "job"]).stdout.matches("starting from").count(), 1);
}

#[test]
fn a_job_runs_only_on_workers_that_have_its_labels() {
    let rig = Rig::start(1, &[1]);
    let script = format!("SET 'freshet.worker-labels' = 'disk=ssd'; {ENDLESS}");
    assert_refused(rig.client.submit("job", ENDLESS, &["--require", "ssd"]), "\"ssd\" is not a label");
    rig.client.submit("job", &script, &["--require", "zone=a"]).succeeded();
    wait_for_reason(&rig, "job", "no worker has the label disk=ssd,zone=a");
    let start = |labels: &[&str]| {
        let address = free_address();
        let mut worker = rig.client.worker(&address, 2, &rig.folder().join("data"), rig.folder());
        (Process::spawn(worker.args(labels.iter().flat_map(|label| ["--label", label]))), address)
    };
    let _elsewhere = start(&["disk=ssd", "zone=b"]);
    wait_for_reason(&rig, "job", "no worker has the label zone=a");
    let (_worker, address) = start(&["disk=ssd,zone=a", "rack=7"]);
    assert_eq!(rig.wait_for_checkpoint("job", 2)["workers"], json!([address]));
    assert!(rig.client.run(&["workers"]).stdout.contains("disk: ssd, rack: 7, zone: a"));

    // The script's labels go with its version, and those of the submission stay.
    Process::with_input(&mut rig.client.command(&["upgrade", "job", "-"]), ENDLESS).finish().succeeded();
    let status: Value = rig.wait_for_checkpoint("job", 2);
    assert_eq!([&status["requires"], &status["workers"]], [&json!({"zone": "a"}), &json!([address])]);
}
