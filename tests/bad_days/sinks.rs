//! A sink that is blocked, and one that holds rows back when its job ends badly.

use std::fs;
use std::io::{self, Write};
use std::process::Command;

use rustix::fs::{CWD, Mode, OFlags};

use super::BYSTANDER;
use crate::recovery::{windows_and_copies, with_events};
use crate::support::site::{Site, wrap};
use crate::support::{Signal, committed_lines, files_under, wait_until};

#[test]
fn a_job_whose_sink_is_blocked_can_be_cancelled_or_stopped_and_blocks_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let (path, pipe) = (folder.path(), folder.path().join("pipe"));
    rustix::fs::mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let mut unread = fs::File::from(rustix::fs::open(&pipe, OFlags::RDWR | OFlags::NONBLOCK, Mode::empty()).unwrap());
    while unread.write(b"\n").is_ok() {}
    let to_pipe = |worker: &mut Command| wrap(worker, &["sh", "-c", "exec \"$@\" >\"$0\"", pipe.to_str().unwrap()]);
    let site = Site::start(path, path.join("storage").to_str().unwrap(), |_| {}, to_pipe);
    for job in ["cancelled", "stopped"] {
        site.client.submit(job, &BYSTANDER.replace("blackhole", "print"), &["--parallelism=1"]).succeeded();
        site.client.wait_for_status(job, |status| status["state"] == "running");
    }
    site.launch("bystander", BYSTANDER);
    site.client.run(&["cancel", "cancelled"]).succeeded();
    site.client.run(&["stop", "stopped"]).succeeded();
    assert!(site.coordinator.stderr().contains("a sink may be blocked"));
    assert_eq!(site.wait_for_more("bystander", "last_checkpoint")["restarts"], 0);

    let mut reader = fs::File::open(&pipe).unwrap();
    std::thread::spawn(move || io::copy(&mut reader, &mut io::sink()));
    site.client.run(&["start", "stopped"]).succeeded();
    site.wait_for_more("stopped", "last_checkpoint");
}

#[test]
fn held_rows_appear_when_their_job_is_cancelled_even_while_it_has_no_worker() {
    let folder = with_events();
    let (path, site) = (folder.path(), Site::plain(folder.path()));
    let held = "/copies', 'sink.rolling-policy.rollover-interval' = '1 h'";
    site.launch("job", &windows_and_copies(path, "out", 20).replace("/copies'", held));
    site.client.wait_for_status("job", |status| status["rows_read"].as_u64() > Some(40));
    (0..2).for_each(|_| drop(site.wait_for_more("job", "last_checkpoint")));
    site.worker.signal(Signal::KILL);
    site.client.run(&["cancel", "job"]).succeeded();
    let checkpointed = site.client.wait_for_status("job", |_| true)["rows_read"].as_u64().unwrap() as usize;
    assert_eq!(committed_lines(&path.join("out/copies")).len(), 0);

    drop(site);
    let _again = Site::plain(path);
    let is_shown = |file: &std::path::PathBuf| file.file_name().unwrap().to_string_lossy().starts_with("part-");
    wait_until("no file is hidden", || files_under(&path.join("out/copies")).iter().all(is_shown));
    let mut rows = committed_lines(&path.join("out/copies"));
    assert_eq!(rows.len(), checkpointed);
    rows.dedup();
    assert_eq!(rows.len(), checkpointed);
}
