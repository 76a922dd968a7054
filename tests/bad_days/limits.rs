//! Too few file descriptors, and output that nobody reads any more.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::{BYSTANDER, endure};
use crate::recovery::{assert_exact, with_events};
use crate::support::site::{Site, wrap};
use crate::support::{Process, poll, wait_until};

/// Returns the limit that it had.
fn allow_descriptors(process: &Process, count: Option<u64>) -> Option<u64> {
    let limit = Rlimit { current: count, ..getrlimit(Resource::Nofile) };
    prlimit(Pid::from_raw(process.id() as i32), Resource::Nofile, limit).unwrap().current
}

#[test]
fn a_worker_takes_all_the_descriptors_it_may_and_outlasts_having_none() {
    let folder = with_events();
    let (path, most) = (folder.path(), getrlimit(Resource::Nofile).maximum);
    let with_few = |worker: &mut Command| wrap(worker, &["sh", "-c", "ulimit -Sn 64 && exec \"$@\"", "sh"]);
    let site = Site::start(path, path.join("storage").to_str().unwrap(), |_| {}, with_few);
    assert_eq!(allow_descriptors(&site.worker, most), most);
    let allow = |count| _ = allow_descriptors(&site.worker, count);
    endure(&site, path, "out", || allow(Some(3)), "Too many open files", || allow(most));
    assert_exact(path, "out");
}

#[test]
fn a_coordinator_without_descriptors_says_so_and_goes_on_when_it_has_some() {
    let folder = tempfile::tempdir().unwrap();
    let site = Site::plain(folder.path());
    site.launch("job", BYSTANDER);
    let before = allow_descriptors(&site.coordinator, Some(3));
    let _caller = TcpStream::connect(&site.client.coordinators).unwrap();
    let has_said = |words: &str| site.coordinator.stderr().contains(words);
    wait_until("it complains", || {
        has_said("cannot accept a connection: Too many open files") && has_said("the lease:")
    });
    allow_descriptors(&site.coordinator, before);
    assert_eq!(site.wait_for_more("job", "last_checkpoint")["restarts"], 0);
}

#[test]
fn no_command_minds_that_its_output_is_closed() {
    let folder = tempfile::tempdir().unwrap();
    let site = Site::plain(folder.path());
    site.launch("job", BYSTANDER);
    let query = BYSTANDER.replace("INSERT INTO nowhere", "");
    for (name, script) in [("job.sql", BYSTANDER), ("query.sql", &query)] {
        fs::write(folder.path().join(name), script).unwrap();
    }
    let commands = "--help; --version; completions bash; check job.sql; explain job.sql; run query.sql; sql; \
        submit query.sql --name=query; preview query.sql; submit job.sql --name=second --parallelism=1; jobs; workers; \
        status job; checkpoints job; savepoint job; inspect storage/jobs/job; upgrade job job.sql --dry-run; \
        upgrade job job.sql; history job; diff job 1 2; rollback job; tune job; lineage; logs job --follow; \
        rate-limit job numbers 10; rescale job --parallelism=1; whoami; token create ada --role=viewer; token list; \
        team list; audit; stop job; start job; cancel job";
    for arguments in commands.split("; ") {
        let (reader, closed) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = site.client.command(&Vec::from_iter(arguments.split(' ')));
        command.current_dir(&folder).stdin(fs::File::open(folder.path().join("query.sql")).unwrap());
        let mut child = command.stdout(closed.try_clone().unwrap()).stderr(closed).spawn().unwrap();
        let status = poll(|| child.try_wait().unwrap());
        drop((child.kill(), child.wait()));
        assert_eq!(status.and_then(|status| status.code()), Some(0), "{arguments}");
    }
}
