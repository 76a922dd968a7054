//! What a worker owes the outside once a checkpoint is complete: its sinks' commits, and its sources' confirmations.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use freshet_connectors::{Committable, Sink, Source, Split};
use freshet_data::{Error, Result};
use freshet_plan::proto::{Commit, NodeState, Prepared, StateFile};
use object_store::ObjectStore;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

pub struct Commits {
    /// By node, with what errors call it. A source's is its dead-letter table.
    sinks: HashMap<usize, (Arc<dyn Sink>, String)>,
    /// Whether this worker has every sink's writer 0.
    first: bool,
    /// The job's folder.
    store: Arc<dyn ObjectStore>,
    pending: Mutex<Vec<Arc<Pending>>>,
    positions: Mutex<Vec<Positions>>,
}

pub struct Pending {
    task: u32,
    node: usize,
    checkpoint: u64,
    committable: Committable,
    durable: OnceCell<()>,
    uploaded: OnceCell<StateFile>,
}

/// How far a task had read at a barrier.
pub struct Positions {
    pub task: u32,
    pub checkpoint: u64,
    pub source: Arc<dyn Source>,
    pub splits: Vec<Split>,
}

impl Commits {
    pub fn new(sinks: HashMap<usize, (Arc<dyn Sink>, String)>, first: bool, store: Arc<dyn ObjectStore>) -> Self {
        Self { sinks, first, store, pending: Mutex::default(), positions: Mutex::default() }
    }

    pub fn sink(&self, node: usize) -> Option<&(Arc<dyn Sink>, String)> {
        self.sinks.get(&node)
    }

    /// Keeps what a writer has prepared. Returns all of that writer's commits that have not been made yet.
    pub fn prepared(&self, task: u32, node: usize, checkpoint: u64, new: Vec<Committable>) -> Vec<Arc<Pending>> {
        let mut pending = self.pending.lock();
        pending.extend(new.into_iter().map(|committable| {
            Arc::new(Pending {
                task,
                node,
                checkpoint,
                committable,
                durable: OnceCell::new(),
                uploaded: OnceCell::new(),
            })
        }));
        pending.iter().filter(|pending| (pending.task, pending.node) == (task, node)).cloned().collect()
    }

    pub fn reached(&self, positions: Positions) {
        self.positions.lock().push(positions);
    }

    /// Has the sink make one writer's prepared rows durable.
    pub async fn persist(&self, pending: &[Arc<Pending>]) -> Result<()> {
        let due: Vec<_> = pending.iter().filter(|pending| !pending.durable.initialized()).collect();
        let Some(first) = due.first() else { return Ok(()) };
        let committables: Vec<_> = due.iter().map(|pending| pending.committable.clone()).collect();
        self.with_sink(first.node, move |sink| sink.persist(&committables)).await?;
        due.iter().for_each(|pending| _ = pending.durable.set(()));
        Ok(())
    }

    /// Uploads attachments to names that start with `prefix`, and gives what the manifest keeps.
    pub async fn upload(&self, pending: &[Arc<Pending>], prefix: &str) -> Result<Vec<Prepared>> {
        let mut stored = Vec::new();
        for pending in pending {
            let mut prepared = Prepared { data: pending.committable.data.clone(), attachment: None };
            if let Some(file) = &pending.committable.attachment {
                let path = format!("{prefix}{:016x}-rows", fastrand::u64(..));
                let upload = || freshet_state::upload_file(&self.store, file, "rows".into(), path);
                prepared.attachment = Some(pending.uploaded.get_or_try_init(upload).await?.clone());
            }
            stored.push(prepared);
        }
        Ok(stored)
    }

    /// Finishes the commits of the restored checkpoint. Attachments are fetched into `scratch`.
    pub async fn recover(&self, restored: &[NodeState], scratch: &std::path::Path) -> Result<()> {
        for &node in self.sinks.keys().filter(|_| self.first) {
            let mut committables = Vec::new();
            for prepared in &restored[node].committables {
                let mut committable = Committable::from(prepared.data.clone());
                if let Some(file) = &prepared.attachment {
                    let local = NamedTempFile::new_in(scratch).map_err(|error| {
                        Error::unavailable(format!("cannot write to {}: {error}", scratch.display()))
                    })?;
                    freshet_state::download_file(self.store.as_ref(), file, local.path()).await?;
                    committable.attachment = Some(Arc::new(local.into_temp_path()));
                }
                committables.push(committable);
            }
            let watermark = restored[node].watermark;
            self.with_sink(node, move |sink| sink.recover(&committables).and_then(|()| sink.advance(watermark)))
                .await?;
        }
        Ok(())
    }

    pub async fn commit(&self, Commit { checkpoint, nodes }: Commit) -> Result<()> {
        let due: Vec<_> = self.pending.lock().extract_if(.., |pending| pending.checkpoint <= checkpoint).collect();
        let commits = self.sinks.iter().map(async |(&node, (sink, _))| {
            let stored = nodes.get(node);
            let committables: Vec<_> = match stored {
                _ if !sink.commits_centrally() => due
                    .iter()
                    .filter(|pending| pending.node == node)
                    .map(|pending| pending.committable.clone())
                    .collect(),
                Some(stored) => stored.committables.iter().map(|prepared| prepared.data.clone().into()).collect(),
                None => return Ok(()),
            };
            let watermark = stored.map(|stored| stored.watermark);
            let commit = move |sink: &dyn Sink| {
                sink.commit(&committables)?;
                watermark.map_or(Ok(()), |watermark| sink.advance(watermark))
            };
            self.with_sink(node, commit).await
        });
        futures::future::try_join_all(Vec::from_iter(commits)).await?;
        self.confirm(checkpoint).await
    }

    async fn confirm(&self, checkpoint: u64) -> Result<()> {
        let mut latest = HashMap::new();
        for reached in self.positions.lock().extract_if(.., |positions| positions.checkpoint <= checkpoint) {
            let (_, splits) = latest.entry(reached.task).or_insert((reached.source, BTreeMap::new()));
            splits.extend(reached.splits.into_iter().map(|split| (split.id.clone(), split)));
        }
        let confirmations = latest
            .into_values()
            .filter(|(_, splits)| !splits.is_empty())
            .map(|(source, splits)| blocking(move || source.confirm(&Vec::from_iter(splits.into_values()))));
        futures::future::try_join_all(Vec::from_iter(confirmations)).await.map(drop)
    }

    async fn with_sink(&self, node: usize, work: impl FnOnce(&dyn Sink) -> Result<()> + Send + 'static) -> Result<()> {
        let (sink, name) = self.sinks[&node].clone();
        blocking(move || work(sink.as_ref()).map_err(|error| error.context(name))).await
    }
}

async fn blocking(work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
    spawn_blocking(freshet_log::carry(work)).await.map_err(|error| Error::internal(format!("a connector's {error}")))?
}
