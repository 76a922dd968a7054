//! Asks a job's workers to sample its stacks, all at once, and merges what they find.

use std::collections::BTreeMap;
use std::time::Duration;

use freshet_api::{Profile, Stack};
use freshet_data::{Error, Result};
use freshet_log::SAMPLING_FREQUENCY;
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::worker_event::Kind as Event;
use futures::future::join_all;
use tokio::time::timeout;

use crate::cluster::Cluster;

const DURATIONS_MS: std::ops::RangeInclusive<u64> = 100..=30_000;
/// A worker's first profile reads the symbols of the whole program.
const NAMING_TIME: Duration = Duration::from_secs(60);

impl Cluster {
    pub async fn profile(&self, job: &str, duration_ms: u64) -> Result<Profile> {
        if !DURATIONS_MS.contains(&duration_ms) {
            return Err(Error::invalid("a profile must last from 100 ms to 30 s"));
        }
        let (workers, patience) = (self.workers_of(job), Duration::from_millis(duration_ms) + NAMING_TIME);
        if workers.is_empty() {
            return Err(Error::failed(format!("cannot profile job \"{job}\": it is not running")));
        }
        let asked =
            workers.iter().map(|worker| timeout(patience, self.ask(worker, job, Command::Profile(duration_ms))));
        let (mut stacks, mut problems) = (BTreeMap::<_, u64>::new(), Vec::new());
        for (worker, answer) in workers.iter().zip(join_all(asked).await) {
            let problem = match answer {
                Ok(Some(Event::Samples(samples))) if samples.problem.is_empty() => {
                    samples
                        .stacks
                        .into_iter()
                        .for_each(|stack| *stacks.entry(stack.frames).or_default() += stack.samples);
                    continue;
                }
                Ok(Some(Event::Samples(samples))) => samples.problem,
                Ok(_) => "it has left".into(),
                Err(_) => "it does not answer".into(),
            };
            problems.push(format!("the worker at {}: {problem}", worker.address));
        }
        if problems.len() == workers.len() {
            return Err(Error::failed(format!("cannot profile job \"{job}\": {}", problems.join("; "))));
        }
        let samples = stacks.values().sum();
        let stacks = stacks.into_iter().map(|(frames, samples)| Stack { frames, samples }).collect();
        Ok(Profile { duration_ms, frequency: SAMPLING_FREQUENCY, samples, stacks, problems })
    }
}
