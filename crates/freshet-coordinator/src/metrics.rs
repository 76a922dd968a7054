//! Where a leader keeps what workers measure. It has locks of its own, so no job's driver is woken by a sample, and no
//! reader of metrics waits for a driver.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use freshet_api::now_ms;
use freshet_metrics::JobMetrics;
use freshet_plan::proto::{Measures, WorkerMeasures};
use parking_lot::Mutex;

use crate::scheduler::WorkerId;

pub(crate) type Recorder = Arc<Mutex<JobMetrics>>;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Each lasts as long as its job's driver.
    jobs: BTreeMap<String, Weak<Mutex<JobMetrics>>>,
    workers: BTreeMap<WorkerId, (Arc<str>, WorkerMeasures)>,
}

impl Metrics {
    /// A copy, which shares its samples and its history with the original.
    pub fn job(&self, name: &str) -> JobMetrics {
        self.recorder(name).map(|recorder| recorder.lock().clone()).unwrap_or_default()
    }

    /// Each worker's address, and what it last said of itself.
    pub fn workers(&self) -> Vec<(Arc<str>, WorkerMeasures)> {
        self.0.lock().workers.values().cloned().collect()
    }

    fn recorder(&self, name: &str) -> Option<Recorder> {
        self.0.lock().jobs.get(name)?.upgrade()
    }

    pub(crate) fn add_job(&self, name: &str, recorder: &Recorder) {
        let mut state = self.0.lock();
        state.jobs.retain(|_, other| other.strong_count() > 0);
        state.jobs.insert(name.into(), Arc::downgrade(recorder));
    }

    pub(crate) fn receive(&self, id: WorkerId, address: &Arc<str>, Measures { worker, runs }: Measures) {
        let (now, periodic) = (now_ms(), worker.is_some().then_some(address));
        self.0.lock().workers.extend(worker.map(|worker| (id, (address.clone(), worker))));
        for run in runs {
            if let Some(job) = self.recorder(&run.job) {
                job.lock().measured(run, periodic, now);
            }
        }
    }

    pub(crate) fn forget_worker(&self, id: WorkerId) {
        self.0.lock().workers.remove(&id);
    }
}
