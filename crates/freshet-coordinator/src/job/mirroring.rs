//! Has the mirror follow a job, one record at a time, beside its driver.
//!
//! Each copy is of the record that was the latest when it began, whose files are spared by the job's clean-up until it
//! ends. So a mirror that is slower than the job skips checkpoints but always gets one, and holds back only that one.

use std::sync::Arc;

use freshet_api::{MirrorStatus, timestamp};
use freshet_data::{Error, Result};
use freshet_plan::proto::JobRecord;
use futures::future::OptionFuture;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Job;
use crate::mirror::{Mirror, PAUSE};

pub struct Mirroring {
    mirror: Arc<Mirror>,
    emptied: watch::Receiver<()>,
    /// At most one.
    copy: JoinSet<Result<()>>,
    /// The record that it is of.
    pub pinned: Option<Arc<JobRecord>>,
    /// The number of the last record that a copy was started for, unless it must be copied again.
    started: Option<u64>,
    resting: Option<Instant>,
    pub status: MirrorStatus,
}

impl Mirroring {
    /// Resolves when a copy has ended, or another may start. It can be dropped and called again.
    pub async fn progress(&mut self, job: &str) {
        tokio::select! {
            Some(outcome) = self.copy.join_next() => {
                self.ended(job, outcome.unwrap_or_else(|error| Err(Error::internal(error.to_string()))));
            }
            Some(()) = OptionFuture::from(self.resting.map(sleep_until)) => self.resting = None,
            _ = self.emptied.changed() => (self.started, self.status.checkpoint, self.status.completed_at) = Default::default(),
        }
    }

    fn ended(&mut self, job: &str, outcome: Result<()>) {
        if let (Some(record), Ok(())) = (self.pinned.take(), &outcome) {
            let id = record.checkpoint.as_ref().map(|checkpoint| checkpoint.id).filter(|&id| id > 0);
            let info = record.checkpoints.last().filter(|info| Some(info.id) == id);
            (self.status.checkpoint, self.status.completed_at) = (id, info.map(|info| timestamp(info.completed_ms)));
        }
        let error = outcome.and_then(|()| self.mirror.check_documents()).err();
        if let (Some(error), None) = (&error, &self.status.error) {
            tracing::warn!(job, "cannot mirror the job: {error}");
        }
        self.started = self.started.filter(|_| error.is_none());
        (self.status.error, self.resting) = (error.map(|error| error.to_string()), Some(Instant::now() + PAUSE));
    }
}

impl Job {
    pub fn mirror_to(&mut self, mirror: Arc<Mirror>) {
        self.mirroring = Some(Mirroring {
            status: MirrorStatus { url: mirror.target.join(&self.folder).to_string(), ..MirrorStatus::default() },
            emptied: mirror.emptied.subscribe(),
            mirror,
            copy: JoinSet::new(),
            pinned: None,
            started: None,
            resting: None,
        });
    }

    pub(super) fn start_mirroring(&mut self) {
        let (record, number) = (self.history.record(), self.history.number());
        // What stands in for a damaged record must not replace a sound copy.
        let is_wanted = number > 0 && !record.transient && self.history.damage().is_none();
        let Some(own) = self.mirroring.as_mut().filter(|_| is_wanted) else { return };
        if own.copy.is_empty() && own.resting.is_none() && own.started.replace(number) != Some(number) {
            let (mirror, record) = (own.mirror.clone(), own.pinned.insert(Arc::new(record.clone())).clone());
            let (folder, completed) = (self.folder.clone(), self.completed);
            own.copy.spawn(async move { mirror.copy_job(&folder, number, &record, completed).await });
        }
    }
}
