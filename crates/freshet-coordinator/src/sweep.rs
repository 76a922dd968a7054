//! Deletes the modules and definitions that nothing names, and what a query's tasks uploaded after it was forgotten.
//!
//! Each of those is stored a while before it is named. So an object goes only when two sweeps in a row have found it
//! unnamed, and it has not been written again in between. No clocks are compared.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use freshet_data::Result;
use freshet_net::Storage;
use object_store::path::Path;

use crate::cleanup::definitions;
use crate::history::History;
use crate::job::definition_file;
use crate::layout::{DOCUMENTS, JOBS, SAVEPOINTS};
use crate::leader::QUERY;
use crate::savepoint::MANIFEST;

pub const INTERVAL: Duration = Duration::from_secs(3600);
const ID_LENGTH: usize = 64;

/// Whatever in stored bytes looks like a module's id. Plans and documents are JSON, whose shapes need not be known here.
pub fn module_ids(bytes: &[u8]) -> BTreeSet<&str> {
    let runs = bytes.split(|byte| !byte.is_ascii_hexdigit());
    runs.flat_map(|run| run.windows(ID_LENGTH)).filter_map(|id| str::from_utf8(id).ok()).collect()
}

pub struct Sweeper {
    storage: Storage,
    /// What the last sweep found unnamed, by its path in the storage, with when it was written.
    suspects: HashSet<(String, i64)>,
}

impl Sweeper {
    pub fn new(storage: Storage) -> Self {
        Self { storage, suspects: HashSet::new() }
    }

    /// Never ends.
    pub async fn run(mut self) {
        loop {
            self.sweep(async { Ok(()) }).await.unwrap_or_else(|error| tracing::debug!("cannot sweep: {error}"));
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// `allowed` is awaited just before anything is deleted.
    pub async fn sweep(&mut self, allowed: impl Future<Output = Result<()>>) -> Result<()> {
        let unnamed = self.unnamed().await?;
        let doomed: Vec<_> = unnamed.intersection(&self.suspects).map(|(path, _)| Path::from(path.as_str())).collect();
        self.suspects = unnamed;
        if doomed.is_empty() {
            return Ok(());
        }
        allowed.await?;
        self.storage.delete(doomed).await
    }

    async fn unnamed(&self) -> Result<HashSet<(String, i64)>> {
        let (mut unnamed, mut naming) = (HashSet::new(), Vec::new());
        for name in self.storage.join(JOBS).folders().await? {
            let job = self.storage.join(JOBS).join(&name);
            let history = <History>::open(&job, None).await?;
            let named: Vec<_> = definitions(history.record()).map(|id| definition_file(&job, id)).collect();
            for object in job.list().await? {
                let file = job.join(object.location.as_ref());
                let is_definition = file.parent().path() == definition_file(&job, 0).parent().path();
                let is_unnamed = is_definition && named.iter().all(|named| named.path() != file.path());
                if history.damage().is_none() && (is_unnamed || history.number() == 0 && name.starts_with(QUERY)) {
                    let path = format!("{JOBS}/{name}/{}", object.location);
                    unnamed.insert((path, object.last_modified.timestamp_micros()));
                }
                naming.extend(is_definition.then_some(file));
            }
        }
        let modules = self.storage.modules();
        if modules.list().await?.is_empty() {
            return Ok(unnamed);
        }
        let (documents, savepoints) = (self.storage.join(DOCUMENTS), self.storage.join(SAVEPOINTS));
        naming.extend(savepoints.folders().await?.iter().map(|name| savepoints.join(name).join(MANIFEST)));
        let mut named = HashSet::new();
        for file in naming {
            named.extend(module_ids(&file.get().await?.unwrap_or_default()).into_iter().map(str::to_owned));
        }
        // A record that has gone since the listing was replaced by one that was not listed, so that ends the sweep.
        for record in documents.list().await? {
            let bytes = documents.join(record.location.as_ref()).read().await?;
            named.extend(module_ids(&bytes).into_iter().map(str::to_owned));
        }
        // Listed last, so that one that has just been stored again is seen to be new.
        for module in modules.list().await? {
            if module.location.as_ref().get(..ID_LENGTH).is_some_and(|id| !named.contains(id)) {
                let path = format!("{}/{}", modules.path().filename().unwrap_or_default(), module.location);
                unnamed.insert((path, module.last_modified.timestamp_micros()));
            }
        }
        Ok(unnamed)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use freshet_plan::proto::{JobDefinition, JobRecord};
    use object_store::memory::InMemory;

    use super::*;
    use crate::Document;
    use crate::records::write;

    #[tokio::test]
    async fn only_what_stays_unnamed_and_unwritten_is_deleted() {
        let storage = Storage::of(Arc::new(InMemory::new()));
        let (job, id) = (storage.join("jobs/a"), |digit: &str| digit.repeat(ID_LENGTH));
        let naming = |digit| JobDefinition { graphs: vec![format!("[\"{}\"]", id(digit))], ..JobDefinition::default() };
        for digit in ["1", "2", "3", "4", "5", "6"] {
            storage.put_module(&id(digit), b"code").await.unwrap();
        }
        let mut history = History::open(&job, Some(1)).await.unwrap();
        history.update(|record: &mut JobRecord, _| record.definition = 1).await.unwrap();
        write(&definition_file(&job, 1), &naming("1")).await.unwrap();
        write(&definition_file(&job, 2), &naming("2")).await.unwrap();
        write(&storage.join("savepoints/a-1/manifest"), &naming("3")).await.unwrap();
        let catalog = Document::<Vec<String>>::claim(&storage, "catalog", 1).await.unwrap();
        catalog.update(|ids| Ok(ids.push_mut(id("4")).len())).await.unwrap();
        for late in ["jobs/query-1/state/1-1-x", "jobs/being-restored/state/1-0-x"] {
            storage.join(late).put("rows".into()).await.unwrap();
        }

        let mut sweeper = Sweeper::new(storage.clone());
        let mut modules_left = async || {
            sweeper.sweep(async { Ok(()) }).await.unwrap();
            let modules = storage.modules().list().await.unwrap();
            modules.iter().map(|module| &module.location.as_ref()[..1]).collect::<String>()
        };
        assert_eq!(modules_left().await, "123456");
        storage.put_module(&id("5"), b"code").await.unwrap();
        assert_eq!(modules_left().await, "12345");
        assert_eq!(storage.join(JOBS).folders().await.unwrap(), ["a", "being-restored"]);
        assert_eq!(modules_left().await, "1234");
        assert_eq!(modules_left().await, "134");
    }
}
