//! Disks that fill up or turn read-only, and a store that is slow.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use super::endure;
use crate::chaos::proxy::Proxy;
use crate::recovery::{assert_exact, windows_and_copies, with_events};
use crate::support::cluster::free_address;
use crate::support::minio::{minio, use_s3};
use crate::support::site::{Site, wrap};
use crate::support::{Process, freshet, wait_until};

const BYTES: usize = 8 << 20;
const FULL: &str = "No space left on device";
const READ_ONLY: &str = "Read-only file system";

/// A small file system in memory, which only the processes that are put in its namespace see.
struct Disk {
    holder: Process,
    path: PathBuf,
}

impl Disk {
    fn mount(path: &Path) -> Self {
        fs::create_dir_all(path).unwrap();
        let script = format!("mount -t tmpfs -o size={BYTES} none \"$0\" && echo mounted && exec sleep 3600");
        let mut holder = Process::spawn(Command::new("unshare").args(["-rm", "sh", "-c", &script]).arg(path));
        wait_until("the disk is mounted", || !holder.stdout().is_empty() || holder.has_exited());
        assert_eq!(holder.stdout(), "mounted\n", "{}", holder.stderr());
        Self { holder, path: path.into() }
    }

    fn admit(&self, command: &mut Command) {
        wrap(command, &["nsenter", "-U", "-m", "--preserve-credentials", "-t", &self.holder.id().to_string()]);
    }

    /// Where this process finds `path` as those others do.
    fn seen(&self, path: &Path) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), path.display()).into()
    }

    fn fill(&self) {
        let filler = self.seen(&self.path).join(format!("filler-{}", fastrand::u64(..)));
        fs::write(filler, vec![0; BYTES + 1]).unwrap_err();
    }

    fn clear(&self) {
        let entries = fs::read_dir(self.seen(&self.path)).unwrap().flatten();
        let fillers = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("filler-"));
        fillers.for_each(|filler| fs::remove_file(filler.path()).unwrap());
    }

    /// It is refused at moments when a file is open for writing.
    fn remount(&self, mode: &str) {
        let mut mount = Command::new("mount");
        self.admit(mount.args(["-o", &format!("remount,bind,{mode}")]).arg(&self.path));
        wait_until("the disk is mounted again", || Process::spawn(&mut mount).finish().code == Some(0));
    }
}

/// `name` is the folder that is on the disk.
fn survives(name: &str, words: &str, cause: impl Fn(&Disk), mend: impl FnOnce(&Disk)) {
    let folder = with_events();
    let (path, disk) = (folder.path(), Disk::mount(&folder.path().join(name)));
    let spilling = |worker: &mut Command| disk.admit(worker.args((name == "data").then_some("--memory=4k")));
    let site = Site::start(path, path.join("storage").to_str().unwrap(), |own| disk.admit(own), spilling);
    endure(&site, path, "out", || cause(&disk), words, || mend(&disk));
    assert_exact(&disk.seen(path), "out");
}

#[test]
#[ignore = "needs to mount a tmpfs in a namespace of its own; scripts/test runs this"]
fn a_job_outlasts_a_full_disk_under_its_state_its_storage_or_its_sink() {
    for name in ["data", "storage", "out"] {
        survives(name, FULL, Disk::fill, Disk::clear);
    }
}

#[test]
#[ignore = "needs to mount a tmpfs in a namespace of its own; scripts/test runs this"]
fn a_job_outlasts_a_read_only_disk_under_its_storage_or_its_sink() {
    for name in ["storage", "out"] {
        survives(name, READ_ONLY, |disk| disk.remount("ro"), |disk| disk.remount("rw"));
    }
}

#[test]
#[ignore = "needs to mount a tmpfs in a namespace of its own; scripts/test runs this"]
fn a_process_that_starts_on_a_read_only_disk_says_so() {
    let folder = with_events();
    let (disk, storage) = (Disk::mount(&folder.path().join("disk")), folder.path().join("disk/storage"));
    disk.remount("ro");
    let (mut run, mut worker) = (freshet(), freshet());
    run.args(["run", "-", "--storage"]).arg(&storage);
    worker.args(["worker", "--coordinator", &free_address(), "--listen", &free_address(), "--data-dir"]).arg(&storage);
    for command in [&mut run, worker.env("FRESHET_TOKEN", "any")] {
        disk.admit(command);
        let failed = Process::with_input(command, &windows_and_copies(folder.path(), "out", 20)).finish();
        assert!(failed.code == Some(1) && failed.stderr.contains(READ_ONLY), "{failed:?}");
    }
}

#[test]
#[ignore = "needs minio on the PATH; scripts/test installs it and runs this"]
fn a_slow_store_only_slows_checkpoints() {
    let (folder, address) = (with_events(), free_address());
    let (_store, line) = (Process::spawn(&mut minio(&folder.path().join("store"), &address)), Proxy::to(&address));
    let through_line = |command: &mut Command| _ = use_s3(command, &line.address);
    let site = Site::start(folder.path(), "s3://freshet/cluster", through_line, through_line);
    site.launch("job", &windows_and_copies(folder.path(), "out", 20));
    line.set_delay(Duration::from_millis(400));
    (0..3).for_each(|_| drop(site.wait_for_more("job", "last_checkpoint")));
    assert_eq!(site.finish("job")["restarts"], 0);
    assert_exact(folder.path(), "out");
}
