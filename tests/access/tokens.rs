//! A token's life, and what belongs to a team.

use std::fs;

use serde_json::{Value, json};

use super::{ENDLESS, User, assert_refused, request, send};
use crate::cluster::rig::Rig;
use crate::support::{Process, Signal, files_under, run_script, wait_until};

#[test]
fn a_token_is_shown_once_is_known_to_a_standby_and_outlives_its_leader() {
    let rig = Rig::start(2, &[]);
    let (ann, bob) = (User::with_team(&rig, "ann", "3"), User::new(&rig, "bob_at@home", "viewer", &[]));
    let standby = rig.client.coordinators.split_once(',').unwrap().1;
    let at_standby = |user: &User| send(request(standby, "GET", "/metrics").bearer_auth(&user.token)).status;
    assert_eq!([at_standby(&ann), at_standby(&bob)], [200, 200]);
    assert_refused(rig.client.run(&["token", "revoke", &bob.token]), "by its name");
    rig.client.run(&["token", "revoke", "bob_at@home"]).succeeded();
    assert_eq!([at_standby(&ann), at_standby(&bob)], [200, 401]);

    rig.coordinators[0].signal(Signal::TERM);
    wait_until("the standby leads", || send(request(standby, "GET", "/readyz")).status == 200);
    let caller: Value = serde_json::from_str(&ann.run(&["whoami", "--output", "json"]).succeeded().stdout).unwrap();
    assert_eq!(caller, json!({"name": "ann", "role": "developer", "team": "ann"}));
    assert_eq!(rig.client.json(&["team", "list"]).unwrap()[0]["slots"], 3);
    // Another token of the same name does not bring the old one back.
    User::new(&rig, "bob_at@home", "viewer", &[]).run(&["jobs"]).succeeded();
    assert_refused(bob.run(&["jobs"]), "wrong or revoked");

    let stored = files_under(&rig.storage()).into_iter().filter_map(|file| fs::read(file).ok());
    let mut seen: Vec<_> = stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect();
    seen.extend(rig.coordinators.iter().map(Process::stderr));
    seen.extend(
        [rig.client.json(&["token", "list"]), rig.client.json(&["audit"])].map(|json| json.unwrap().to_string()),
    );
    for random in [&ann, &bob].map(|user| user.token.rsplit('_').next().unwrap()) {
        assert!(seen.iter().all(|text| !text.contains(random)));
    }
}

#[test]
fn a_mistaken_token_or_team_is_refused_with_the_reason() {
    let rig = Rig::start(1, &[]);
    User::with_team(&rig, "growth", "2");
    for (arguments, why) in [
        ("token create growth --role viewer", "already a token"),
        ("token create cluster --role viewer", "reserved"),
        ("token create a/b --role viewer", "cannot be a token's name"),
        ("token create ann --role viewer --team grwth", "did you mean \"growth\""),
        ("token create ann --role viewer --expires-in 30", "with its unit"),
        ("token create ann --role viewer --expires-in 0s", "more than zero"),
        ("token revoke cluster", "cannot be revoked"),
        ("team set a/b --slots 1", "cannot be a team's name"),
        ("team delete growth", "still has token \"growth\""),
    ] {
        assert_refused(rig.client.run(&Vec::from_iter(arguments.split(' '))), why);
    }
    rig.client.run(&["token", "revoke", "growth"]).succeeded();
    rig.client.run(&["team", "delete", "growth"]).succeeded();
    assert_eq!(
        [rig.client.json(&["token", "list"]), rig.client.json(&["team", "list"])],
        [Some(json!([])), Some(json!([]))]
    );
}

#[test]
fn revoking_a_token_ends_its_query_and_its_watch_but_not_its_job() {
    let rig = Rig::start(1, &[2]);
    let ann = User::new(&rig, "ann", "developer", &[]);
    let query = ann.start("query", &ENDLESS.replace("INSERT INTO nowhere", ""), &["--parallelism=1"]);
    let watch = ann.start("job", ENDLESS, &["--parallelism=1", "--wait"]);
    wait_until("rows come", || query.stdout().contains("+I"));
    rig.wait_for_checkpoint("job", 1);
    rig.client.run(&["token", "revoke", "ann"]).succeeded();
    assert_eq!(query.finish().code, Some(1));
    assert_refused(watch.finish(), "wrong or revoked");
    rig.client.wait_for_status("query", |status| status["state"] == "cancelled");
    assert_eq!(rig.wait_for_checkpoint("job", 1)["submitted_by"], "ann");
}

#[test]
fn the_name_and_the_state_of_a_job_stay_with_its_team() {
    let rig = Rig::start(1, &[1]);
    let (red, blue) = (User::with_team(&rig, "red", "none"), User::with_team(&rig, "blue", "none"));
    red.submit("orders", ENDLESS, &[]).succeeded();
    let status = rig.wait_for_checkpoint("orders", 1);
    assert_eq!([&status["submitted_by"], &status["team"]], ["red", "red"]);
    let savepoint = red.run(&["stop", "orders"]).succeeded().stdout.trim().to_owned();
    red.run(&["cancel", "orders"]).succeeded();

    assert_refused(blue.submit("orders", ENDLESS, &[]), "job \"orders\" belongs to team \"red\"");
    assert_refused(blue.submit("orders", "SELECT 1", &[]), "job \"orders\" belongs to team \"red\"");
    assert_refused(blue.submit("copy", ENDLESS, &["--team", "red"]), "belongs to team \"red\"");
    blue.submit("own", ENDLESS, &[]).succeeded();
    let saved = rig.client.json(&["checkpoints", "orders"]).unwrap();
    assert_eq!(saved.as_array().unwrap().len(), 2, "a checkpoint and a savepoint");
    for url in saved.as_array().unwrap().iter().map(|saved| saved["url"].as_str().unwrap()) {
        assert_refused(blue.submit("copy", ENDLESS, &["--from", url]), "that state belongs to team \"red\"");
        assert_refused(blue.run(&["restore", "own", "--from", url]), "that state belongs to team \"red\"");
    }
    red.submit("copy", ENDLESS, &["--from", &savepoint]).succeeded();

    // An admin's restore leaves the job with its team, and an admin can hand state to another.
    rig.client.run(&["restore", "copy", "--from", &savepoint]).succeeded();
    red.run(&["cancel", "copy"]).succeeded();
    rig.client.submit("gift", ENDLESS, &["--from", &savepoint, "--team", "blue"]).succeeded();
    blue.run(&["cancel", "gift"]).succeeded();

    let finite = ENDLESS.replace("'rows-per-second' = '20'", "'number-of-rows' = '3'");
    run_script(rig.folder(), &finite, &["--storage", "laptop"]).succeeded();
    blue.submit("moved", &finite, &["--from", rig.folder().join("laptop").to_str().unwrap()]).succeeded();
}
