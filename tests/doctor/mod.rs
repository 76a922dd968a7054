//! The doctor on a real cluster. Each trouble is brought about for real, and healthy jobs must get no finding.

mod alerts;
mod health;
mod load;
mod progress;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::cluster::{Client, coordinator, free_address};
use crate::support::{Process, poll, wait_until};

const SINK: &str = "CREATE TABLE sink (k BIGINT, n BIGINT) WITH ('connector' = 'blackhole');";

/// A coordinator and a worker with 32 slots.
struct Clinic {
    client: Client,
    coordinator: Option<Process>,
    worker: Process,
    folder: tempfile::TempDir,
}

impl Clinic {
    fn open(worker_arguments: &[&str]) -> Self {
        let (folder, client) = (tempfile::tempdir().unwrap(), Client { coordinators: free_address() });
        let mut worker = client.worker(&free_address(), 32, &folder.path().join("data"), folder.path());
        let worker = Process::spawn(worker.args(worker_arguments));
        let mut clinic = Self { client, coordinator: None, worker, folder };
        clinic.start_coordinator();
        clinic
    }

    /// In place of the one that runs, if any.
    fn start_coordinator(&mut self) {
        self.coordinator = None;
        let storage = self.path("storage");
        self.coordinator = Some(Process::spawn(&mut coordinator(storage.to_str().unwrap(), &self.client.coordinators)));
        wait_until("the worker has joined", || self.client.json(&["workers"]).is_some_and(|all| all[0].is_object()));
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A folder with one file of CSV.
    fn folder_with(&self, name: &str, lines: &str) -> PathBuf {
        std::fs::create_dir(self.path(name)).unwrap();
        std::fs::write(self.path(name).join("first.csv"), lines).unwrap();
        self.path(name)
    }

    /// The script may write to the table `sink`.
    #[track_caller]
    fn submit(&self, job: &str, parallelism: u32, script: &str) {
        self.client.submit(job, &format!("{SINK}{script}"), &["--parallelism", &parallelism.to_string()]).succeeded();
    }

    fn diagnosis(&self, job: &str) -> Value {
        self.client.json(&["doctor", job]).unwrap()
    }

    /// Waits for a finding, and checks that it has what every one must, and that its text has these words.
    #[track_caller]
    fn finding(&self, job: &str, kind: &str, words: &[&str]) -> Value {
        let of_kind = |all: Value| all["findings"].as_array().unwrap().iter().find(|one| one["kind"] == kind).cloned();
        let found = poll(|| of_kind(self.diagnosis(job)));
        let found = found.unwrap_or_else(|| panic!("no {kind} in {:#}", self.diagnosis(job)));
        assert!(found["evidence"][0].is_string() && found["advice"][0].is_string(), "{found:#}");
        let text = found.to_string().replace("\\\"", "\"");
        assert!(words.iter().all(|word| text.contains(word)), "not all of {words:?} in {found:#}");
        eprintln!("{}", self.client.run(&["doctor", job]).succeeded().stdout);
        found
    }

    fn kinds(&self, job: &str) -> Vec<String> {
        let findings = self.diagnosis(job)["findings"].as_array().unwrap().clone();
        findings.iter().map(|finding| finding["kind"].as_str().unwrap().to_owned()).collect()
    }
}

impl Drop for Clinic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.coordinator.iter().chain([&self.worker]).for_each(|process| eprintln!("====\n{}", process.stderr()));
        }
    }
}

/// A table without an end, of ever new `id`s and a thousand `k`s, whose `ts` is the time.
fn events(name: &str, rate: u64, options: &str) -> String {
    format!(
        "CREATE TABLE {name} (id BIGINT, k BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '1' SECOND)
         WITH ('connector' = 'datagen', 'rows-per-second' = '{rate}', 'fields.k.min' = '0', 'fields.k.max' = '999' {options});"
    )
}

/// A table of the CSV files that come to a folder.
fn watched(definition: &str, folder: &Path) -> String {
    format!(
        "CREATE TABLE {definition} WITH ('connector' = 'filesystem', 'path' = '{}', 'format' = 'csv',
         'source.monitor-interval' = '200 ms');",
        folder.display()
    )
}

fn count_by_second(table: &str) -> String {
    format!(
        "INSERT INTO sink SELECT k, COUNT(*) FROM TUMBLE(TABLE {table}, DESCRIPTOR(ts), INTERVAL '1' SECOND)
         GROUP BY k, window_start, window_end;"
    )
}
