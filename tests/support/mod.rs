//! What the tests of the binary share: running it, waiting on conditions, and reading its results.

pub mod cluster;
pub mod database;
pub mod http;
pub mod minio;
mod process;
pub mod service;
pub mod site;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use process::{Finished, Process};
pub use rustix::process::Signal;

/// Long enough for a busy machine. It only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// The binary with an empty environment, so that no test can find the developer's cluster or cloud account.
pub fn freshet() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_freshet"));
    command.env_clear();
    command
}

/// Starts `freshet run` on a script in `folder`, printing changes as TSV.
pub fn start_script(folder: &Path, script: &str, arguments: &[&str]) -> Process {
    Process::with_input(freshet().current_dir(folder).args(["run", "-", "--output", "tsv"]).args(arguments), script)
}

pub fn run_script(folder: &Path, script: &str, arguments: &[&str]) -> Finished {
    start_script(folder, script, arguments).finish()
}

/// Polls until `probe` gives a value, or gives up after [`PATIENCE`].
pub fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        let asked = Instant::now();
        if let Some(value) = probe() {
            return Some(value);
        }
        // A probe that starts a process would otherwise take the processor from what it is waiting for.
        let pause = (start.elapsed() / 10).max(asked.elapsed() * 5);
        std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(200)));
    }
    None
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    assert!(poll(|| condition().then_some(())).is_some(), "gave up waiting until {what}");
}

/// The table that TSV changes leave, in order of arrival. Retracting a row that is not there is an error.
pub fn fold<'a>(changes: impl IntoIterator<Item = &'a str>) -> Result<Vec<&'a str>, String> {
    let mut table = Vec::new();
    for change in changes {
        match change.split_once('\t') {
            Some(("+I" | "+U", row)) => table.push(row),
            Some(("-U" | "-D", row)) => match table.iter().position(|present| *present == row) {
                Some(index) => drop(table.remove(index)),
                None => return Err(format!("retracts a row that is not there: {row:?}")),
            },
            _ => return Err(format!("not a change: {change:?}")),
        }
    }
    Ok(table)
}

/// Every file under `folder`, in order of path. A missing folder has none.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// The sorted lines that a file sink has committed under `folder`.
pub fn committed_lines(folder: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    for file in files_under(folder) {
        if file.file_name().unwrap().to_string_lossy().starts_with("part-") {
            lines.extend(fs::read_to_string(file).unwrap().lines().map(str::to_owned));
        }
    }
    lines.sort();
    lines
}

/// A script of `tests/peers`, under the Python in which `scripts/test` installs what they import.
pub fn peer(script: &str) -> Command {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache"))).unwrap();
    let mut command = Command::new(cache.join("freshet/peers/bin/python"));
    command.arg(repository().join("tests/peers").join(script));
    command
}

pub fn copy_folder(from: &Path, to: &Path) {
    for file in files_under(from) {
        let target = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(target.parent().unwrap()).unwrap();
        fs::copy(file, target).unwrap();
    }
}
