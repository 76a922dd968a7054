//! One coordinator and one worker, whose commands a test can change before they start.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::cluster::{Client, coordinator, free_address};
use super::{Process, wait_until};

pub struct Site {
    pub client: Client,
    pub coordinator: Process,
    pub worker: Process,
}

impl Site {
    /// Jobs may use `folder`, and spill to `data` in it.
    pub fn start(
        folder: &Path,
        storage: &str,
        for_coordinator: impl FnOnce(&mut Command),
        for_worker: impl FnOnce(&mut Command),
    ) -> Self {
        let client = Client { coordinators: free_address() };
        let mut coordinator = coordinator(storage, &client.coordinators);
        let mut worker = client.worker(&free_address(), 8, &folder.join("data"), folder);
        for_coordinator(&mut coordinator);
        for_worker(&mut worker);
        let site = Self { client, coordinator: Process::spawn(&mut coordinator), worker: Process::spawn(&mut worker) };
        wait_until("the worker has joined", || site.client.json(&["workers"]).is_some_and(|all| all[0].is_object()));
        site
    }

    /// On the folder `storage` in `folder`.
    pub fn plain(folder: &Path) -> Self {
        Self::start(folder, folder.join("storage").to_str().unwrap(), |_| {}, |_| {})
    }

    /// Submits the job in two slots, and waits for a checkpoint.
    #[track_caller]
    pub fn launch(&self, job: &str, script: &str) {
        self.client.submit(job, script, &["--parallelism=2"]).succeeded();
        self.wait_for_more(job, "last_checkpoint");
    }

    /// Waits until a count in the job's status has risen.
    #[track_caller]
    pub fn wait_for_more(&self, job: &str, count: &str) -> Value {
        let before = self.client.wait_for_status(job, |_| true)[count].as_u64();
        self.client.wait_for_status(job, |status| status[count].as_u64() > before)
    }

    /// Lifts the limit on the job's table `events`, and waits for its end.
    #[track_caller]
    pub fn finish(&self, job: &str) -> Value {
        self.client.run(&["rate-limit", job, "events", "none"]).succeeded();
        self.client.wait_for_status(job, |status| status["state"] == "finished")
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("==== coordinator\n{}==== worker\n{}", self.coordinator.stderr(), self.worker.stderr());
        }
    }
}

/// Has `command` run by a program that takes a command as its last arguments.
pub fn wrap(command: &mut Command, wrapper: &[&str]) {
    let mut wrapped = Command::new(wrapper[0]);
    wrapped.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args()).env_clear();
    wrapped.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    *command = wrapped;
}
