//! A task's way to its database: frozen changes go to one ordered writer, and reads wait for it.
//!
//! Because one thread applies writes and takes snapshots in the order asked, nothing written after a barrier can leak into
//! its checkpoint. The thread and the database are only made by the first write.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};

use freshet_data::{Error, KeyHash, Result, Rows};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use crate::database::{Database, Site, local_error};
use crate::frozen::{Changes, Frozen, KeyRange};
use crate::layout::{self, Value};
use crate::past::Calendar;
use crate::transfer::LocalSnapshot;
use crate::{MemoryBudget, damaged};

type SnapshotReply = Result<Arc<LocalSnapshot>>;

enum Job {
    Write(Changes),
    Snapshot(oneshot::Sender<SnapshotReply>),
}

pub(crate) struct Disk {
    shared: Arc<Shared>,
    writer: OnceCell<(mpsc::Sender<Job>, std::thread::JoinHandle<()>)>,
    /// Deleted with the next write, before its entries.
    deleted: RefCell<Vec<KeyRange>>,
    /// How many of those the journal has.
    journaled: Cell<usize>,
    written: Cell<bool>,
    next_sequence: Cell<u64>,
}

struct Shared {
    database: OnceLock<Database>,
    site: Site,
    /// Whether a write is under way, or why writing has stopped.
    writing: Mutex<Result<bool>>,
    progress: Condvar,
    abandoned: AtomicBool,
}

pub(crate) fn stopped() -> Error {
    Error::unavailable("the task stopped before its state was written")
}

impl Disk {
    pub(crate) fn new(site: Site, restored: Option<Database>, next_sequence: u64) -> Self {
        let database = restored.map_or_else(OnceLock::new, OnceLock::from);
        let shared = Shared {
            database,
            site,
            writing: Mutex::new(Ok(false)),
            progress: Condvar::new(),
            abandoned: false.into(),
        };
        Self {
            shared: Arc::new(shared),
            writer: OnceCell::new(),
            deleted: RefCell::default(),
            journaled: Cell::new(0),
            written: Cell::new(false),
            next_sequence: next_sequence.into(),
        }
    }

    #[inline]
    pub(crate) fn now(&self) -> i64 {
        self.shared.site.now.load(Relaxed)
    }

    pub(crate) fn budget(&self) -> &MemoryBudget {
        &self.shared.site.budget
    }

    pub(crate) fn calendar(&self) -> &Calendar {
        &self.shared.site.calendar
    }

    pub(crate) fn set_now(&self, now: i64) {
        self.shared.site.now.store(now, Relaxed);
    }

    /// Takes `count` sequence numbers, and returns the first.
    pub(crate) fn sequence(&self, count: usize) -> u64 {
        self.next_sequence.replace(self.next_sequence.get() + count as u64)
    }

    /// Whether nothing has been restored or written.
    pub(crate) fn is_unused(&self) -> bool {
        self.writer.get().is_none() && self.shared.database.get().is_none()
    }

    pub(crate) fn delete_range(&self, from: Vec<u8>, to: Vec<u8>) {
        let mut deleted = self.deleted.borrow_mut();
        match deleted[self.journaled.get()..].last_mut() {
            Some((_, end)) if *end == from => *end = to,
            _ => deleted.push((from, to)),
        }
    }

    /// Hands changes to the writer, once it has finished the last ones, so that frozen copies cannot pile up.
    pub(crate) fn write(&self, tables: Vec<Frozen>) -> Result<()> {
        let changes = Changes { deleted: self.deleted.take(), tables };
        self.journaled.set(0);
        self.written.set(true);
        if changes.is_empty() {
            return Ok(());
        }
        self.settle()?;
        *self.shared.writing.lock() = Ok(true);
        self.send(Job::Write(changes))
    }

    /// Whether any table has been frozen for the database since the last call.
    pub(crate) fn take_written(&self) -> bool {
        self.written.take()
    }

    /// For a new journal with no database, in which there is nothing to delete.
    pub(crate) fn forget_deletions(&self) {
        self.deleted.take();
        self.journaled.set(0);
    }

    /// Adds the deletions that the journal lacks to tables that were frozen for it.
    pub(crate) fn for_journal(&self, tables: Vec<Frozen>) -> Changes {
        let deleted = self.deleted.borrow();
        Changes { deleted: deleted[self.journaled.replace(deleted.len())..].to_vec(), tables }
    }

    /// The database's files as they are once the writes so far have landed.
    pub(crate) fn snapshot(&self) -> Result<oneshot::Receiver<SnapshotReply>> {
        // Otherwise an idle task whose last write failed would decline checkpoints for ever, and never be restarted.
        self.shared.writing.lock().clone()?;
        let (reply, snapshot) = oneshot::channel();
        self.send(Job::Snapshot(reply)).map(|()| snapshot)
    }

    fn send(&self, job: Job) -> Result<()> {
        if self.writer.get().is_none() {
            let (shared, (sender, jobs)) = (self.shared.clone(), mpsc::channel());
            let thread = freshet_log::thread("state-writer").spawn(move || shared.serve(&jobs));
            let thread = thread.map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
            self.writer.get_or_init(|| (sender, thread));
        }
        self.writer.get().and_then(|(sender, _)| sender.send(job).ok()).ok_or_else(stopped)
    }

    /// Waits until the writes so far have landed.
    pub(crate) fn settle(&self) -> Result<Option<&Database>> {
        let mut writing = self.shared.writing.lock();
        self.shared.progress.wait_while(&mut writing, |writing| *writing == Ok(true));
        writing.clone().map(|_| self.shared.database.get())
    }

    /// The stored keys of a `Keyed` or `Windowed` table.
    pub(crate) fn keys<'k>(&self, prefix: &[u8], keys: impl Iterator<Item = (KeyHash, &'k [u8])>) -> Rows {
        let mut stored = Rows::default();
        for (hash, key) in keys {
            stored.push_with(|out| {
                [prefix, &hash.0.to_be_bytes(), key].iter().for_each(|part| out.extend_from_slice(part))
            });
        }
        stored
    }

    /// Shows `found` the position and value of each of `keys` that is there and has not expired.
    pub(crate) fn get(&self, keys: &Rows, found: &mut Found<'_>) -> Result<()> {
        let Some(database) = self.settle()? else { return Ok(()) };
        let read = self.calendar().reader(keys.iter().next().unwrap_or_default());
        database.get(keys.iter(), |position, value| match read(value).ok_or_else(damaged)? {
            value if value.expires > self.now() => found(position, value),
            _ => Ok(()),
        })
    }

    /// Shows `visit` the live entries under `prefix`, without it, from `from` on, until it returns false.
    pub(crate) fn scan(&self, prefix: &[u8], from: &[u8], visit: &mut Visit<'_>) -> Result<()> {
        let Some(database) = self.settle()? else { return Ok(()) };
        let read = self.calendar().reader(prefix);
        database.scan(&[prefix, from].concat(), layout::after(prefix), |key, value| {
            let value = read(value).ok_or_else(damaged)?;
            if value.expires > self.now() { visit(&key[prefix.len()..], value) } else { Ok(true) }
        })
    }

    pub(crate) fn first_key(&self, prefix: &[u8], from: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut first = None;
        self.scan(prefix, from, &mut |key, _| {
            first = Some(key.to_vec());
            Ok(false)
        })?;
        Ok(first)
    }
}

type Found<'a> = dyn FnMut(usize, Value<'_>) -> Result<()> + 'a;
type Visit<'a> = dyn FnMut(&[u8], Value<'_>) -> Result<bool> + 'a;

impl Drop for Disk {
    fn drop(&mut self) {
        self.shared.abandoned.store(true, Relaxed);
        if let Some((sender, thread)) = self.writer.take() {
            drop(sender);
            // A panic in the writer has already been reported to whoever waited for it.
            drop(thread.join());
        }
    }
}

impl Shared {
    fn serve(&self, jobs: &mpsc::Receiver<Job>) {
        let mut unchanged: Option<Arc<LocalSnapshot>> = None;
        for (number, job) in jobs.iter().enumerate() {
            match job {
                Job::Write(changes) => {
                    unchanged = None;
                    let write = std::panic::AssertUnwindSafe(|| self.write(changes));
                    let written = std::panic::catch_unwind(write).unwrap_or_else(|_| Err(stopped()));
                    *self.writing.lock() = written.map(|()| false);
                    self.progress.notify_all();
                }
                Job::Snapshot(reply) => {
                    let snapshot = unchanged.take().map_or_else(|| self.snapshot(number), Ok);
                    unchanged = snapshot.clone().ok();
                    // Nobody waits for the snapshot of a checkpoint that was given up.
                    drop(reply.send(snapshot));
                }
            }
        }
    }

    fn write(&self, changes: Changes) -> Result<()> {
        let database = match self.database.get() {
            Some(database) => database,
            None => {
                let created = Database::open(&self.site, &self.site.folder.path().join("db"))?;
                self.database.get_or_init(|| created)
            }
        };
        database.ingest(|file| changes.write(file, &self.abandoned))
    }

    fn snapshot(&self, number: usize) -> SnapshotReply {
        self.writing.lock().clone()?;
        let folder = tempfile::tempdir_in(self.site.folder.path()).map_err(local_error)?;
        let database = self.database.get().ok_or_else(stopped)?;
        let snapshot = LocalSnapshot { number, folder, sizes: database.sizes() };
        database.link_into(&snapshot.path())?;
        Ok(Arc::new(snapshot))
    }
}
