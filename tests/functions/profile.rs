//! CPU profiles of a job that is busy in WebAssembly and in RocksDB.

use std::collections::BTreeSet;

use super::wasm::{CASES, declare};
use super::{assert_fails, build};
use crate::cluster::rig::Rig;
use crate::support::cluster::free_address;
use crate::support::{Process, wait_until};

const TABLES: &str = "
    SET 'execution.checkpointing.interval' = '500 ms';
    CREATE TABLE events (k BIGINT, pad STRING) WITH ('connector' = 'datagen', 'rows-per-second' = '100000000',
      'fields.k.min' = '1', 'fields.k.max' = '200000', 'fields.pad.length' = '400');
    CREATE TABLE nowhere (n BIGINT, pad STRING) WITH ('connector' = 'blackhole');";

#[test]
fn profiles_show_the_job_that_is_asked_for_and_never_disturb_it() {
    let rig = Rig::start(1, &[]);
    let _workers = [0, 1].map(|_| {
        let mut worker = rig.client.worker(&free_address(), 2, &rig.folder().join("data"), rig.folder());
        // As in a container whose root is read-only.
        Process::spawn(worker.args(["--memory", "32m"]).env("TMPDIR", rig.folder().join("absent")))
    });
    wait_until("both have joined", || rig.client.json(&["workers"]).is_some_and(|workers| workers[1].is_object()));
    build(CASES, &rig.folder().join("cases.wasm"), &[]);
    let submit = |name: &str, query: &str| {
        let script = declare("AGGREGATE FUNCTION total(a BIGINT) RETURNS BIGINT DETERMINISTIC") + TABLES + query;
        let mut command = rig.client.command(&["submit", "-", "--name", name, "--parallelism=2"]);
        Process::with_input(command.current_dir(rig.folder()), &script).finish().succeeded();
        rig.wait_for_checkpoint(name, 2);
    };
    submit("sums", "INSERT INTO nowhere SELECT total(k), LAST_VALUE(pad) FROM events GROUP BY k;");
    submit("digests", "INSERT INTO nowhere SELECT k, SHA256(pad) FROM events;");

    let profile = |job: &str| rig.client.run(&["profile", job, "--duration", "200ms"]).succeeded();
    let (mut missing, mut rounds) = (BTreeSet::from(["freshet_wasm", "rocksdb::", "chain 2;", "state-writer;"]), 0);
    wait_until("every part of the job has been sampled", || {
        let taken = profile("sums");
        assert!(!taken.stderr.contains("Left out") && !taken.stdout.contains("sha2"), "{taken:?}");
        let counts = taken.stdout.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
        assert!(taken.stderr.contains(&format!("Took {} samples", counts.sum::<u64>())), "{taken:?}");
        missing.retain(|part| !taken.stdout.lines().any(|line| !line.starts_with("[shared") && line.contains(part)));
        rounds += 1;
        missing.is_empty() && rounds >= 10
    });
    wait_until("the other job has been sampled", || profile("digests").stdout.contains("sha2"));
    assert_eq!(rig.wait_for_checkpoint("sums", 2)["restarts"], 0);

    assert_fails(rig.client.run(&["profile", "sums", "--duration", "31s"]), 2, "from 100 ms to 30 s");
    rig.client.run(&["cancel", "digests"]).succeeded();
    assert_fails(rig.client.run(&["profile", "digests"]), 1, "it is not running");
    let long = [0, 1].map(|_| Process::spawn(&mut rig.client.command(&["profile", "sums", "--duration", "30s"])));
    let refusal = "it is already taking a profile";
    wait_until("one of two at once is refused", || long.iter().any(|profile| profile.stderr().contains(refusal)));
}
