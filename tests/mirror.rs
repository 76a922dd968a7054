//! A cluster with a mirror, the loss of that cluster, and another that restores from the mirror.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::chaos::proxy::Proxy;
use crate::functions::{CASES, build, declare};
use crate::recovery::{ROWS, assert_exact, windows_and_copies, with_events};
use crate::support::cluster::{coordinator, free_address};
use crate::support::minio::{minio, use_s3};
use crate::support::site::Site;
use crate::support::{Process, Signal, committed_lines, files_under, wait_until};

fn site(folder: &TempDir, storage: &str, mirror: Option<&str>) -> Site {
    let mirror = mirror.map(|mirror| format!("--mirror={}", folder.path().join(mirror).display()));
    Site::start(folder.path(), folder.path().join(storage).to_str().unwrap(), |own| _ = own.args(mirror), |_| {})
}

/// Waits until the mirror has the job's present checkpoint, or a later one.
#[track_caller]
fn wait_for_mirror(site: &Site, job: &str) -> Value {
    let now = site.client.wait_for_status(job, |status| status["last_checkpoint"].is_u64())["last_checkpoint"].as_u64();
    let has_it = |mirror: &Value| mirror["checkpoint"].as_u64() >= now && mirror["error"].is_null();
    site.client.wait_for_status(job, |status| has_it(&status["mirror"]))["mirror"].take()
}

#[track_caller]
fn wait_for_error(site: &Site, job: &str, words: &str) {
    site.client.wait_for_status(job, |status| status["mirror"]["error"].as_str().is_some_and(|it| it.contains(words)));
}

/// The rows after the mirrored checkpoint come twice, but the state was exact, so they are the same rows.
#[track_caller]
fn assert_nothing_lost(folder: &Path, committed_before: usize) {
    assert!(committed_lines(&folder.join("out/copies")).len() < ROWS + committed_before, "it began again");
    for table in ["copies", "totals"] {
        let mut lines = committed_lines(&folder.join("out").join(table));
        lines.dedup();
        fs::create_dir_all(folder.join("once").join(table)).unwrap();
        fs::write(folder.join("once").join(table).join("part-all"), lines.join("\n")).unwrap();
    }
    assert_exact(folder, "once");
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files_under(folder).into_iter().map(|file| (file.clone(), fs::read(file).unwrap())).collect()
}

#[test]
fn a_coordinator_on_the_mirror_has_the_jobs_the_catalog_and_the_tokens_of_a_destroyed_cluster() {
    let folder = with_events();
    let (path, primary) = (folder.path(), site(&folder, "storage", Some("mirror")));
    build(CASES, &path.join("cases.wasm"), &[]);
    let function = declare("FUNCTION same(a INT) RETURNS INT DETERMINISTIC");
    Process::with_input(primary.client.command(&["sql"]).current_dir(path), &function).finish().succeeded();
    let token = primary.client.run(&["token", "create", "ada", "--role=viewer"]).succeeded().stdout;
    let script = windows_and_copies(path, "out", 20).replace("SELECT id FROM", "SELECT same(id) FROM");
    let held = "/copies', 'sink.rolling-policy.rollover-interval' = '1 h'";
    primary.launch("job", &script.replace("/copies'", held));
    primary.client.wait_for_status("job", |status| status["rows_read"].as_u64() > Some(20));
    wait_for_mirror(&primary, "job");
    wait_for_mirror(&primary, "job");
    let trespass = format!(
        "CREATE TABLE t (line STRING) WITH ('connector' = 'filesystem', 'path' = '{}/mirror', 'format' = 'raw');
         SELECT * FROM t",
        path.display()
    );
    assert!(primary.client.submit("trespass", &trespass, &[]).stderr.contains("belongs to the cluster itself"));
    drop(primary);
    fs::remove_dir_all(path.join("storage")).unwrap();
    fs::remove_file(path.join("cases.wasm")).unwrap();

    let before = contents(&path.join("mirror"));
    let wiped = site(&folder, "storage", Some("mirror"));
    wiped.launch("job", &windows_and_copies(path, "other", 20));
    wait_for_error(&wiped, "job", "the mirror of another storage");
    wait_until("the doctor says so", || wiped.client.run(&["alerts"]).stdout.contains("do not reach the mirror"));
    assert!(contents(&path.join("mirror")) == before);
    drop(wiped);

    let second = site(&folder, "mirror", None);
    assert_eq!(second.finish("job")["rows_read"], ROWS);
    assert_nothing_lost(path, ROWS);
    let sum = Process::with_input(&mut second.client.command(&["sql"]), "SELECT same(7)").finish().succeeded();
    assert_eq!(sum.table(), ["7"]);
    let ada = Process::spawn(second.client.command(&["whoami"]).env("FRESHET_TOKEN", token.trim())).finish();
    assert!(ada.succeeded().stdout.contains("ada"));
}

#[test]
fn a_stopped_job_moves_to_another_cluster_exactly_and_its_mirror_is_then_left_alone() {
    let folder = with_events();
    let (path, primary) = (folder.path(), site(&folder, "storage", Some("mirror")));
    primary.launch("job", &windows_and_copies(path, "out", 20));
    wait_for_mirror(&primary, "job");
    primary.client.run(&["stop", "job"]).succeeded();
    let url = wait_for_mirror(&primary, "job")["url"].as_str().unwrap().to_owned();
    let names = |storage: &str| {
        let files = files_under(&path.join(storage).join("jobs/job/state"));
        Vec::from_iter(files.iter().map(|file| file.file_name().unwrap().to_owned()))
    };
    wait_until("both have only the last checkpoint's files", || names("mirror") == names("storage"));
    fs::rename(path.join("mirror"), path.join("wiped")).unwrap();
    wait_until("the emptied mirror is filled again", || names("mirror") == names("storage"));
    wait_for_mirror(&primary, "job");

    let (second, script) = (site(&folder, "second", None), windows_and_copies(path, "out", 1_000_000));
    second.client.submit("job", &script, &["--from", &url, "--dry-run"]).succeeded();
    assert!(!path.join("mirror/jobs/job/restored").exists());
    second.client.submit("job", &script, &["--from", &url, "--wait"]).succeeded();
    assert_exact(path, "out");

    let before = contents(&path.join("mirror/jobs"));
    primary.client.run(&["start", "job"]).succeeded();
    wait_for_error(&primary, "job", "/second/jobs/job from its mirror");
    primary.wait_for_more("job", "last_checkpoint");
    assert!(contents(&path.join("mirror/jobs")) == before);
    fs::remove_file(path.join("mirror/jobs/job/restored")).unwrap();
    wait_for_mirror(&primary, "job");
}

#[test]
fn a_mirror_that_cannot_be_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let mirrors = [
        ("storage/inner", "must be apart"),
        ("s3+far://bucket/folder", "no variable starts with FRESHET_STORE_FAR_"),
        ("s3://ada:hunter2@bucket", "cannot hold a password"),
    ];
    for (mirror, words) in mirrors {
        let mut command = coordinator("storage", &free_address());
        use_s3(command.current_dir(&folder).args(["--mirror", mirror]), &free_address());
        let refused = Process::spawn(&mut command).finish();
        assert!(refused.code == Some(2) && refused.stderr.contains(words), "{refused:?}");
        assert!(!refused.stderr.contains("hunter2"));
    }
}

#[test]
#[ignore = "needs minio on the PATH; scripts/test installs it and runs this"]
fn a_slow_or_dead_mirror_on_another_server_holds_nothing_up_and_outlives_the_first() {
    const MIRROR: &str = "s3+far://freshet/cluster";
    let (folder, near, far) = (with_events(), free_address(), free_address());
    let path = folder.path();
    let near_store = Process::spawn(&mut minio(&path.join("near"), &near));
    let keys = [("MINIO_ROOT_USER", "far"), ("MINIO_ROOT_PASSWORD", "another-key-for-tests")];
    let far_store = Process::spawn(minio(&path.join("far"), &far).envs(keys));
    let use_far = |command: &mut Command, address: &str| {
        command.env("FRESHET_STORE_FAR_AWS_ENDPOINT", format!("http://{address}"));
        command.env("FRESHET_STORE_FAR_AWS_ACCESS_KEY_ID", keys[0].1);
        command.env("FRESHET_STORE_FAR_AWS_SECRET_ACCESS_KEY", keys[1].1);
    };
    let line = Proxy::to(&far);
    line.set_delay(Duration::from_millis(100));
    let mirrored = |own: &mut Command| use_far(use_s3(own.args(["--mirror", MIRROR]), &near), &line.address);
    // With so little memory, each checkpoint replaces files of the one before it.
    let primary = Site::start(path, "s3://freshet/cluster", mirrored, |own| _ = use_s3(own.arg("--memory=4k"), &near));
    primary.launch("job", &windows_and_copies(path, "out", 10));
    wait_for_mirror(&primary, "job");
    assert_eq!(wait_for_mirror(&primary, "job")["url"], format!("{MIRROR}/jobs/job"));

    far_store.signal(Signal::STOP);
    wait_for_error(&primary, "job", "does not answer");
    assert_eq!(primary.wait_for_more("job", "last_checkpoint")["restarts"], 0);
    let stored = |store: &str, what: &str| {
        fs::read_dir(path.join(store).join("drive/freshet/cluster/jobs/job").join(what)).unwrap().count()
    };
    wait_until("the job is cleaned up all the same", || stored("near", "state") < 100);
    far_store.signal(Signal::CONT);
    line.set_delay(Duration::ZERO);
    wait_for_mirror(&primary, "job");
    wait_until("the mirror is cleaned up", || stored("far", "state") < 100 && stored("far", "history") == 1);

    // The first site is only cut off from its worker, so its coordinator is there to see the second take over.
    primary.worker.signal(Signal::KILL);
    let committed = committed_lines(&path.join("out/copies")).len();
    let second = Site::start(path, MIRROR, |own| use_far(own, &far), |own| use_far(own, &far));
    primary.client.run(&["cancel", "job"]).succeeded();
    wait_for_error(&primary, "job", "a coordinator has run on");
    drop((primary, near_store));
    fs::remove_dir_all(path.join("near")).unwrap();
    assert_eq!(second.finish("job")["rows_read"], ROWS);
    assert_nothing_lost(path, committed);
}
