//! A task's state: restoring it, sharing it among its operators, and taking snapshots.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use freshet_data::{KeyGroups, Result};
use freshet_plan::proto::StateSnapshot;
use object_store::ObjectStore;

use crate::database::{Site, local_error};
use crate::disk::{Disk, stopped};
use crate::frozen::{Frozen, Target};
use crate::journal::{FEW_BYTES, Journal};
use crate::transfer::Uploader;
use crate::{MemoryBudget, OperatorState, handover, restore};

/// An operator's share in a table that it declared. The task has the other, so no table can miss a checkpoint.
pub type Handle<T> = Rc<RefCell<T>>;

/// What the task needs of every shape of table.
pub(crate) trait Spill {
    fn size(&self) -> usize;

    /// How many keys, or entries of a queue, are in memory.
    fn keys_held(&self) -> usize;

    /// Copies out the changes that `target` lacks.
    fn freeze(&mut self, target: Target, out: &mut Vec<Frozen>);

    /// Frees the memory of a table that was just frozen for the database.
    fn forget(&mut self);
}

pub struct StateConfig {
    /// The task makes a folder of its own in this one, and removes it when it ends.
    pub dir: PathBuf,
    pub budget: MemoryBudget,
    pub store: Arc<dyn ObjectStore>,
    pub runtime: tokio::runtime::Handle,
    pub key_groups: KeyGroups,
    /// The state ids of the task's operators.
    pub operators: Vec<u32>,
    /// A checkpoint's snapshots. Those that hold nothing for this task are passed over.
    pub restore: Vec<StateSnapshot>,
}

pub struct TaskState {
    operators: BTreeMap<u32, OperatorState>,
    disk: Rc<Disk>,
    key_groups: KeyGroups,
    uploader: Arc<Uploader>,
    journal: RefCell<Journal>,
    dir: PathBuf,
    is_stopping: Cell<bool>,
}

impl TaskState {
    /// Blocks until the state is restored, whole, or fails.
    pub fn open(config: StateConfig) -> Result<Self> {
        std::fs::create_dir_all(&config.dir).map_err(|error| local_error(error).context(config.dir.display()))?;
        let folder = Arc::new(tempfile::Builder::new().prefix("task-").tempdir_in(&config.dir).map_err(local_error)?);
        let site = Site {
            folder,
            budget: config.budget.clone(),
            now: Arc::new(i64::MIN.into()),
            calendar: Default::default(),
            operators: config.operators[..].into(),
        };
        let (database, files) = restore::restore(&config, &site)?.unzip();
        let sequence = config.restore.iter().map(|snapshot| snapshot.sequence).max().unwrap_or(0);
        let disk = Rc::new(Disk::new(site, database, sequence));
        let operators =
            config.operators.iter().map(|&id| (id, OperatorState::open(id, disk.clone(), &config))).collect();
        let uploader = Uploader::new(config.store, files.unwrap_or_default());
        Ok(Self {
            operators,
            disk,
            key_groups: config.key_groups,
            uploader: Arc::new(uploader),
            journal: RefCell::default(),
            dir: config.dir,
            is_stopping: false.into(),
        })
    }

    /// The part of one of the operators named in [`StateConfig::operators`].
    pub fn operator(&self, id: u32) -> OperatorState {
        self.operators[&id].clone()
    }

    /// Makes the next snapshot bring the database up to date, so that a restore soon after has little journal to apply.
    pub fn close_journal(&self) {
        self.journal.borrow_mut().is_closed = true;
    }

    /// Makes later snapshots leave their files on this worker, for a restore that follows at once.
    pub fn hand_over(&self) {
        self.is_stopping.set(true);
    }

    /// Freezes what has changed; every operator must have been flushed. The future waits for the writer, and then uploads
    /// the files that the store lacks, to paths that start with `prefix`.
    pub fn snapshot(&self, prefix: &str) -> Result<impl Future<Output = Result<StateSnapshot>> + Send + use<>> {
        let mut snapshot = StateSnapshot {
            key_groups_start: self.key_groups.start,
            key_groups_end: self.key_groups.end,
            sequence: self.disk.sequence(0),
            ..StateSnapshot::default()
        };
        let mut journal = self.journal.borrow_mut();
        // Applied to a database that has been written since, the journal would put old values back.
        let earlier = if self.disk.take_written() { None } else { journal.extensible(self.disk.now()) };
        let cached = || self.operators.values().map(OperatorState::cached_bytes).sum::<usize>();
        let target = match earlier {
            Some(_) => Target::Journal,
            None if self.disk.is_unused() && cached() < FEW_BYTES => Target::NewJournal,
            None => Target::Database,
        };
        let mut frozen = Vec::new();
        self.operators.values().for_each(|operator| operator.freeze(target, &mut frozen, &mut snapshot));
        let addition = match target {
            Target::Journal => journal.add(self.disk.for_journal(frozen), self.disk.now()),
            Target::NewJournal => {
                *journal = Journal::default();
                self.disk.forget_deletions();
                journal.add(self.disk.for_journal(frozen), self.disk.now())
            }
            Target::Database => {
                *journal = Journal::default();
                self.disk.write(frozen)?;
                self.disk.take_written();
                None
            }
        };
        snapshot.sizes = journal.sizes.clone();
        let has_database = !snapshot.operators.is_empty() && !self.disk.is_unused();
        let local = has_database.then(|| self.disk.snapshot()).transpose()?;
        let (uploader, prefix) = (self.uploader.clone(), prefix.to_owned());
        let dir = self.is_stopping.get().then(|| self.dir.clone());
        Ok(async move {
            if let Some(local) = local {
                let local = local.await.map_err(|_| stopped())??;
                local.sizes.iter().for_each(|(&id, size)| *snapshot.sizes.entry(id).or_default() += size);
                snapshot.files = uploader.upload(&local, &prefix).await?;
                dir.inspect(|dir| handover::keep(dir, &local, &snapshot.files));
            }
            snapshot.files.extend(earlier.into_iter().flatten());
            if let Some(addition) = addition {
                snapshot.files.push(uploader.upload_journal(addition, &prefix).await?);
            }
            Ok(snapshot)
        })
    }
}
