//! The commands that start a cluster's processes on loopback, and a client for it.

use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;

use super::{Finished, Process, freshet, poll};

pub const TOKEN: &str = "a-token-for-tests-only";

/// An address that stays free while its process restarts.
///
/// The host is particular to this test program, and the port is below those that the kernel hands out.
pub fn free_address() -> String {
    static PORT: AtomicU16 = AtomicU16::new(20_000);
    let [low, middle, high, _] = std::process::id().to_le_bytes();
    format!("127.{}.{middle}.{low}:{}", 1 + high, PORT.fetch_add(1, Ordering::Relaxed))
}

pub fn coordinator(storage: &str, listen: &str) -> Command {
    let mut command = freshet();
    command.env("FRESHET_TOKEN", TOKEN).args(["coordinator", "--storage", storage, "--listen", listen]);
    command
}

/// Finds a cluster through a comma-separated list of its coordinators.
pub struct Client {
    pub coordinators: String,
}

impl Client {
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = freshet();
        command.env("FRESHET_TOKEN", TOKEN).env("FRESHET_COORDINATOR", &self.coordinators).args(arguments);
        command
    }

    /// A worker of this cluster whose jobs may use the files under `allowed`.
    pub fn worker(&self, listen: &str, slots: usize, data: &Path, allowed: &Path) -> Command {
        let mut command = self.command(&["worker", "--listen", listen, "--slots", &slots.to_string()]);
        command.arg("--data-dir").arg(data).arg("--allow-path").arg(allowed);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        Process::spawn(&mut self.command(arguments)).finish()
    }

    pub fn submit(&self, name: &str, script: &str, arguments: &[&str]) -> Finished {
        Process::with_input(self.command(&["submit", "-", "--name", name]).args(arguments), script).finish()
    }

    pub fn preview(&self, script: &str, arguments: &[&str]) -> Process {
        Process::with_input(self.command(&["preview", "-"]).args(arguments), script)
    }

    /// A command's JSON output, or `None` if it failed, as it does while there is no leader.
    pub fn json(&self, arguments: &[&str]) -> Option<Value> {
        let finished = self.run(&[arguments, &["--output", "json"]].concat());
        (finished.code == Some(0)).then(|| serde_json::from_str(&finished.stdout).unwrap())
    }

    /// The first status of the job that meets the condition.
    #[track_caller]
    pub fn wait_for_status(&self, job: &str, condition: impl Fn(&Value) -> bool) -> Value {
        let status = poll(|| self.json(&["status", job]).filter(&condition));
        status.unwrap_or_else(|| panic!("gave up waiting: {:?}", self.run(&["status", job, "--output", "json"])))
    }
}
