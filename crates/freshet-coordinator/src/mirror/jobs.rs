//! Brings one job's folder in the mirror up to one record of its history.

use std::collections::HashMap;

use freshet_data::{Error, Result};
use freshet_net::Storage;
use freshet_plan::proto::{CheckpointInfo, JobDefinition, JobRecord};
use futures::future::try_join_all;

use super::{Mirror, RESTORED, append};
use crate::cleanup::{Upload, clean, definitions, files};
use crate::history;
use crate::job::definition_file;
use crate::records::{Records, unseal};
use crate::savepoint::copy_file;

impl Mirror {
    /// `record` is the one of this `number` in the job's `folder`, whose files the caller keeps from being deleted.
    /// `completed` is as for [`clean`].
    pub async fn copy_job(
        &self,
        folder: &str,
        number: u64,
        record: &JobRecord,
        completed: Option<Upload>,
    ) -> Result<()> {
        let (from, to) = (self.primary.join(folder), self.target.join(folder));
        let (records, copy) = (Records::new(to.join(history::FOLDER)), mirrored(record, folder, number));
        self.while_well(async {
            self.check_job(&to).await?;
            self.copy_named(&from, &to, record).await?;
            self.check_job(&to).await?;
            append(&records, number, &copy).await?;
            self.check_job(&to).await?;
            clean(to.clone(), number, copy, completed, None).await
        })
        .await
    }

    async fn check_job(&self, job: &Storage) -> Result<()> {
        let mark = job.join(RESTORED);
        let ((), Some(place)) = tokio::try_join!(self.check(), mark.get())? else { return Ok(()) };
        let place = String::from_utf8_lossy(&place);
        Err(Error::failed(format!("the job was restored to {} from its mirror, which is left as it is", place.trim()))
            .with_hint(format!("if it has moved there, cancel it here; to mirror it again, delete {mark}")))
    }

    /// Copies what the record names and the mirror lacks.
    async fn copy_named(&self, from: &Storage, to: &Storage, record: &JobRecord) -> Result<()> {
        let listed = to.list().await?.into_iter();
        let sizes: HashMap<_, _> =
            listed.map(|object| (to.join(object.location.as_ref()).path().clone(), object.size)).collect();
        for id in definitions(record) {
            let (original, copy) = (definition_file(from, id), definition_file(to, id));
            if !sizes.contains_key(copy.path()) {
                let bytes = original.read().await?;
                unseal::<JobDefinition>(&bytes, &original)?;
                self.copy_modules(&bytes, &[]).await?;
                copy.put(bytes).await?;
            }
        }
        // Several snapshots may name one file.
        let named: HashMap<_, _> = files(record).map(|file| (&file.path, file)).collect();
        let lacking = named.into_values().filter(|file| sizes.get(to.join(&file.path).path()) != Some(&file.size));
        let copies = lacking.map(async |file| {
            let _turn = self.transfers.acquire().await;
            copy_file(from.join(&file.path), to.join(&file.path), file.clone()).await
        });
        try_join_all(Vec::from_iter(copies)).await.map(drop)
    }
}

/// The record as the mirror has it: of the retained checkpoints only the latest is there, and no savepoint.
fn mirrored(record: &JobRecord, folder: &str, number: u64) -> JobRecord {
    let id = record.checkpoint.as_ref().map(|checkpoint| checkpoint.id);
    let latest = record.checkpoints.last().filter(|info| Some(info.id) == id);
    let latest = latest.map(|info| CheckpointInfo { path: history::path(folder, number), ..info.clone() });
    JobRecord { term: 0, writer: 0, checkpoints: Vec::from_iter(latest), savepoints: Vec::new(), ..record.clone() }
}
