//! A small value that a cluster keeps beside its jobs, such as its catalog or its tokens: JSON in a [`History`].
//!
//! A leader claims a document when it opens it, so no earlier leader can change it afterwards, and reads need no store.

use std::sync::Arc;

use freshet_data::{Error, Result};
use freshet_net::Storage;
use freshet_plan::proto::DocumentRecord;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, watch};

use crate::history::{History, Signed};
use crate::layout::DOCUMENTS;

pub struct Document<T> {
    history: Mutex<History<DocumentRecord>>,
    value: watch::Sender<Arc<T>>,
}

impl Signed for DocumentRecord {
    fn signature(&mut self) -> (&mut u64, &mut u64) {
        (&mut self.term, &mut self.writer)
    }

    fn in_place_of_damaged(_: &Error) -> Self {
        Self::default()
    }
}

impl<T: Clone + Default + Serialize + DeserializeOwned> Document<T> {
    pub(crate) async fn claim(storage: &Storage, name: &str, term: u64) -> Result<Self> {
        let mut history = History::open(&storage.join(DOCUMENTS).join(name), Some(term)).await?;
        // A claim would put a sound record on top of a damaged one.
        Self::decode(&history)?;
        history.update(|_, _| {}).await?;
        let value = watch::Sender::new(Arc::new(Self::decode(&history)?));
        prune(&history);
        Ok(Self { history: Mutex::new(history), value })
    }

    /// The stored value, for a process that does not lead.
    pub async fn read(storage: &Storage, name: &str) -> Result<T> {
        Self::decode(&History::open(&storage.join(DOCUMENTS).join(name), None).await?)
    }

    fn decode(history: &History<DocumentRecord>) -> Result<T> {
        let remedy = "restore the file, or delete it to go back to the one before it";
        let unreadable = |error| {
            Error::failed(format!("cannot read {}: {error}", history.records.file(history.number())))
                .with_hint("use the version of freshet that wrote it, or a later one")
        };
        match (history.damage(), history.record().json.as_str()) {
            (Some(damage), _) => Err(damage.clone().with_hint(remedy)),
            (None, "") => Ok(T::default()),
            (None, json) => serde_json::from_str(json).map_err(unreadable),
        }
    }

    pub fn get(&self) -> Arc<T> {
        self.value.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Arc<T>> {
        self.value.subscribe()
    }

    /// Stores what `change` makes of the value, unless it fails. Updates take turns, and wait out an outage of the store.
    pub async fn update<R>(&self, change: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        let mut history = self.history.lock().await;
        let mut value = T::clone(&self.get());
        let outcome = change(&mut value)?;
        let json = serde_json::to_string(&value).map_err(|error| Error::internal(error.to_string()))?;
        if json != history.record().json {
            // Being fenced means that there is a new leader, which the caller can ask.
            let stored = history.update(|record, _| record.json.clone_from(&json)).await;
            stored.map_err(|error| Error::unavailable(error.message()))?;
            self.value.send_replace(Arc::new(value));
            prune(&history);
        }
        Ok(outcome)
    }
}

/// Keeps the record before the latest, to go back to. Whatever is left now is found the next time.
fn prune(history: &History<DocumentRecord>) {
    let (records, latest) = (history.records.clone(), history.number());
    tokio::spawn(async move { records.prune(|old| old + 1 < latest).await });
}

#[cfg(test)]
mod tests {
    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;

    use super::*;

    type Numbers = Document<Vec<u32>>;

    async fn push(document: &Numbers, number: u32) -> Result<()> {
        let push = |numbers: &mut Vec<u32>| {
            numbers.push(number);
            if number == 0 { Err(Error::invalid("no zeros")) } else { Ok(()) }
        };
        document.update(push).await
    }

    #[tokio::test]
    async fn a_new_leader_has_every_change_and_shuts_the_old_one_out() {
        let storage = Storage::of(Arc::new(InMemory::new()));
        let old = Numbers::claim(&storage, "numbers", 1).await.unwrap();
        push(&old, 1).await.unwrap();
        push(&old, 0).await.unwrap_err();
        let new = Numbers::claim(&storage, "numbers", 2).await.unwrap();
        push(&old, 2).await.unwrap_err();
        push(&new, 3).await.unwrap();
        assert_eq!((&**old.get(), &**new.get()), (&[1][..], &[1, 3][..]));
        assert_eq!(Numbers::read(&storage, "numbers").await.unwrap(), [1, 3]);
    }

    #[tokio::test]
    async fn a_damaged_document_is_never_taken_for_an_empty_one() {
        let storage = Storage::of(Arc::new(InMemory::new()));
        let document = Numbers::claim(&storage, "numbers", 1).await.unwrap();
        push(&document, 1).await.unwrap();
        let file = document.history.lock().await.records.file(2);
        file.bucket().put(file.path(), "junk".into()).await.unwrap();
        for term in [2, 3] {
            assert!(Numbers::claim(&storage, "numbers", term).await.err().unwrap().message().contains("damaged"));
        }
    }
}
