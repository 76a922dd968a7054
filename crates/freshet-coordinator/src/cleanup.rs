//! Deletes what no retained checkpoint of a job names.
//!
//! A state file's name starts with the run and the checkpoint that uploaded it. Only files up to the last completed
//! checkpoint are judged, so an upload in progress is safe, and so is all that a later leader's run has written.
//! Savepoints, and jobs started from them, have their own copies.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use freshet_data::Result;
use freshet_net::Storage;
use freshet_plan::proto::{Checkpoint, CheckpointInfo, JobRecord, StateFile};

use crate::history;
use crate::records::{Records, read};

pub const STATE: &str = "state";

/// A run's number, and a checkpoint's.
pub type Upload = (u64, u64);

/// The state files that a job needs to go on from this record.
pub fn files(record: &JobRecord) -> impl Iterator<Item = &StateFile> {
    let fallback = record.fallback.as_ref().and_then(|fallback| fallback.checkpoint.as_ref());
    record.checkpoint.iter().chain(fallback).flat_map(Checkpoint::files)
}

/// The ids of the definitions that it names.
pub fn definitions(record: &JobRecord) -> impl Iterator<Item = u64> + use<> {
    let others = record.fallback.as_deref().into_iter().chain(&record.abandoned).map(|other| other.definition);
    let all = record.versions.iter().map(|version| version.definition).chain(others).chain([record.definition]);
    BTreeSet::from_iter(all).into_iter().filter(|&id| id != 0)
}

/// `record` is the job's record of this `number`. State files are left alone without a `completed` checkpoint, and so are
/// those of the `pinned` record.
pub async fn clean(
    job: Storage,
    number: u64,
    record: JobRecord,
    completed: Option<Upload>,
    pinned: Option<Arc<JobRecord>>,
) -> Result<()> {
    let records = Records::new(job.join(history::FOLDER));
    let record_of = |info: &CheckpointInfo| info.path.rsplit('/').next()?.parse().ok();
    let retained: Vec<u64> = record.checkpoints.iter().filter_map(record_of).collect();
    // Records go first, so that none is left whose files are missing.
    records.prune(|old| old < number && !retained.contains(&old)).await?;
    let Some(completed) = completed else { return Ok(()) };

    let mut kept = vec![record];
    for &older in retained.iter().filter(|&&older| older != number) {
        kept.push(read(&records.file(older)).await?);
    }
    let files = kept.iter().chain(pinned.as_deref()).flat_map(files);
    let named: HashSet<&str> = files.filter_map(|file| file.path.rsplit('/').next()).collect();
    let doomed = |name: &str| upload(name).is_some_and(|upload| upload <= completed) && !named.contains(name);
    job.join(STATE).delete_where(doomed).await
}

fn upload(name: &str) -> Option<Upload> {
    let mut numbers = name.split('-').map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
