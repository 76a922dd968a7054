//! WebAssembly functions on a cluster, whose workers have only the storage to get a module from.

use std::fs;
use std::path::Path;

use super::build;
use super::wasm::{CASES, declare};
use crate::cluster::rig::Rig;
use crate::support::{Finished, Process, files_under, wait_until};

/// Runs a command of the client in `folder`, which no worker can see.
fn client(rig: &Rig, folder: &Path, arguments: &[&str], script: &str) -> Finished {
    Process::with_input(rig.client.command(arguments).current_dir(folder), script).finish()
}

/// Prints, on a worker, how many times the sum the module's total is.
fn endless() -> String {
    declare("AGGREGATE FUNCTION total(a BIGINT) RETURNS BIGINT DETERMINISTIC")
        + "SET 'execution.checkpointing.interval' = '200 ms';
           CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '50', 'fields.n.min' = '1', 'fields.n.max' = '9');
           CREATE TABLE shown (n INT, factor STRING) WITH ('connector' = 'print');
           INSERT INTO shown SELECT n, 'factor ' || CAST(total(n) * 1e0 / SUM(n) AS STRING) FROM numbers GROUP BY n;"
}

fn factors(rig: &Rig) -> Vec<String> {
    let printed: String = rig.workers.iter().map(|(_, worker)| worker.stdout()).collect();
    let mut factors: Vec<_> =
        printed.lines().filter_map(|line| Some(line.split_once("factor ")?.1.split_once(']')?.0.to_owned())).collect();
    factors.sort();
    factors.dedup();
    factors
}

#[test]
fn a_module_reaches_workers_and_outlives_its_file() {
    let (mut rig, folder) = (Rig::start(1, &[3]), tempfile::tempdir().unwrap());
    let module = folder.path().join("cases.wasm");
    build(CASES, &module, &[]);
    client(&rig, folder.path(), &["submit", "-", "--name=sums", "--parallelism=2"], &endless()).succeeded();
    rig.wait_for_checkpoint("sums", 2);

    // Another version of the module, under the same name.
    build(CASES, &module, &["-DFACTOR=2"]);
    let trap = declare("FUNCTION misbehave(how INT) RETURNS STRING") + "SELECT misbehave(4)";
    let failed = client(&rig, folder.path(), &["submit", "-", "--name=trap", "--parallelism=1"], &trap);
    super::assert_fails(failed, 1, "the function MISBEHAVE failed");
    assert_eq!(rig.wait_for_checkpoint("sums", 2)["restarts"], 0);
    assert_eq!(files_under(&rig.storage().join("modules")).len(), 2);

    fs::remove_file(module).unwrap();
    wait_until("totals are printed", || !factors(&rig).is_empty());
    rig.workers.clear();
    rig.add_worker(3);
    rig.client.run(&["rescale", "sums", "--parallelism=3"]).succeeded();
    rig.wait_for_checkpoint("sums", 3);
    wait_until("the new worker prints totals", || !factors(&rig).is_empty());
    assert_eq!(factors(&rig), ["1.0"]);
}

#[test]
fn a_new_version_of_an_aggregate_starts_empty_and_can_be_rolled_back() {
    let (mut rig, folder) = (Rig::start(1, &[1]), tempfile::tempdir().unwrap());
    let module = folder.path().join("cases.wasm");
    // Each key has one row, so an aggregate that starts empty is still right for the keys that follow.
    let script = endless().replace("'fields.n.max' = '9'", "'fields.n.max' = '2000000000'");
    let upgrade =
        |script: &str, more: &[&str]| client(&rig, folder.path(), &[&["upgrade", "sums", "-"], more].concat(), script);
    build(CASES, &module, &[]);
    client(&rig, folder.path(), &["submit", "-", "--name=sums"], &script).succeeded();
    wait_until("totals are printed", || factors(&rig) == ["1.0"]);
    rig.wait_for_checkpoint("sums", 1);
    upgrade(&format!("SET 'freshet.functions.memory' = '8m'; {script}"), &[]).succeeded();

    build(CASES, &module, &["-DFACTOR=2"]);
    assert_eq!(upgrade(&script, &[]).code, Some(2));
    upgrade(&script, &["--allow-state-loss"]).succeeded();
    wait_until("the new version prints", || factors(&rig) == ["1.0", "2.0"]);

    fs::remove_file(module).unwrap();
    rig.client.run(&["rollback", "sums", "--allow-state-loss"]).succeeded();
    rig.workers.clear();
    rig.add_worker(1);
    wait_until("the old version prints", || factors(&rig) == ["1.0"]);
}

#[test]
fn a_shared_function_needs_its_file_only_once() {
    let (rig, folder) = (Rig::start(1, &[1]), tempfile::tempdir().unwrap());
    build(CASES, &folder.path().join("cases.wasm"), &["-DFACTOR=2"]);
    let create = declare("AGGREGATE FUNCTION total(a BIGINT) RETURNS BIGINT DETERMINISTIC");
    client(&rig, folder.path(), &["sql"], &create).succeeded();
    let summed = client(&rig, rig.folder(), &["sql"], "SELECT total(n) FROM (VALUES 1, 2) AS t (n);");
    assert_eq!(summed.succeeded().table(), ["6"]);
}
