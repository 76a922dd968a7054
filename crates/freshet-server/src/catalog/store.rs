//! The shared catalog as the storage has it, and the same read into definitions, which is done once for each version.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use freshet_api::StatementResults;
use freshet_coordinator::{Document, Leader};
use freshet_data::{Error, Result};
use freshet_plan::Connectors;
use freshet_sql::{Definition, SharedCatalog};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Of the SQL of all definitions. The whole document is written for each change.
const MAX_BYTES: usize = 32 << 20;
/// How many answers are kept for requests that may be repeated, and the bytes that all but the latest may take.
const ANSWERS: usize = 256;
const ANSWER_BYTES: usize = 256 << 10;

/// Fields may only be added.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Stored {
    version: u64,
    definitions: Vec<Arc<Definition>>,
    /// The latest first, each by its request's hash. They are text, so that a change in the API cannot spoil the document.
    answers: VecDeque<(u64, String)>,
}

#[derive(Clone)]
pub struct Opened {
    pub version: u64,
    pub shared: SharedCatalog,
    /// Those that the workers allowed then. An external catalog may read certificates in them.
    folders: Vec<PathBuf>,
}

pub struct Store {
    document: Document<Stored>,
    opened: Mutex<Option<Opened>>,
    /// Held from reading the catalog for a change until that is stored.
    pub turn: tokio::sync::Mutex<()>,
}

impl Store {
    pub async fn open(leader: &Leader) -> Result<Self> {
        Ok(Self { document: leader.document("catalog").await?, opened: Mutex::default(), turn: Default::default() })
    }

    pub fn version(&self) -> u64 {
        self.document.get().version
    }

    /// May block. `connectors` allow `folders`.
    pub fn latest(&self, connectors: Arc<dyn Connectors>, folders: Vec<PathBuf>) -> Result<Opened> {
        let mut opened = self.opened.lock();
        let stored = self.document.get();
        if let Some(opened) =
            opened.as_ref().filter(|opened| opened.version == stored.version && opened.folders == folders)
        {
            return Ok(opened.clone());
        }
        let shared = SharedCatalog::open(&stored.definitions, connectors)?;
        Ok(opened.insert(Opened { version: stored.version, shared, folders }).clone())
    }

    /// What the request with this hash was told, if it has changed the catalog lately.
    pub fn answer_to(&self, request: u64) -> Option<StatementResults> {
        let stored = self.document.get();
        serde_json::from_str(&stored.answers.iter().find(|(earlier, _)| *earlier == request)?.1).ok()
    }

    /// Stores `shared` as the version after `before`, which must still be the latest.
    pub async fn replace(
        &self,
        before: Opened,
        shared: SharedCatalog,
        answer: Option<(u64, &StatementResults)>,
    ) -> Result<()> {
        let size = |shared: &SharedCatalog| shared.definitions().map(|stored| stored.sql.len()).sum::<usize>();
        if size(&shared) > MAX_BYTES {
            let message =
                format!("the shared catalog would have more than the limit of {} MiB of SQL", MAX_BYTES >> 20);
            return Err(Error::failed(message).with_hint("drop what is no longer needed"));
        }
        let version = before.version + 1;
        let change = |stored: &mut Stored| {
            if stored.version != before.version {
                return Err(Error::unavailable("the catalog has changed meanwhile"));
            }
            (stored.version, stored.definitions) = (version, shared.definitions().cloned().collect());
            if let Some((request, answer)) = answer {
                let mut bytes = 0;
                stored.answers.truncate(ANSWERS - 1);
                stored.answers.retain(|(_, earlier)| {
                    bytes += earlier.len();
                    bytes <= ANSWER_BYTES
                });
                stored.answers.push_front((request, serde_json::to_string(answer).expect("plain data")));
            }
            Ok(())
        };
        self.document.update(change).await?;
        // Whoever has it is opening this very version, or the one before, and must not be waited for here.
        if let Some(mut opened) = self.opened.try_lock() {
            *opened = Some(Opened { version, shared, folders: before.folders });
        }
        Ok(())
    }
}
