//! Uploads scratch files behind the task that wrote them. A file is kept until it has arrived, so a checkpoint whose
//! upload failed leaves the next one something to try again.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use foldhash::HashMap;
use freshet_data::Result;
use futures::future::try_join_all;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parking_lot::Mutex;
use tempfile::TempPath;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinHandle, JoinSet};

use super::bucket::{Key, wait};
use super::{REQUESTS, io_error};
use crate::runtime::RUNTIME;

/// The least that S3 takes.
const PART_BYTES: u64 = 5 << 20;
/// Writers wait when this much is still to be uploaded, so that a slow store cannot fill the scratch folder.
const MOST_WAITING_BYTES: u64 = 1 << 30;

pub struct Uploads {
    limits: Arc<Limits>,
    started: Mutex<Started>,
}

struct Limits {
    /// In bytes.
    memory: Arc<Semaphore>,
    files: Semaphore,
}

/// Those not yet known to have arrived.
#[derive(Default)]
struct Started {
    by_path: HashMap<Path, Arc<Upload>>,
    /// The latest ones, oldest first, and the sum of their sizes.
    recent: VecDeque<(Path, u64)>,
    bytes: u64,
}

struct Upload {
    key: Key,
    /// Locked during an attempt, and `None` after one that succeeded.
    file: tokio::sync::Mutex<Option<TempPath>>,
}

impl Uploads {
    pub fn new(memory: usize) -> Self {
        let memory = Arc::new(Semaphore::new(memory.clamp(PART_BYTES as usize, REQUESTS * PART_BYTES as usize)));
        Self { limits: Arc::new(Limits { memory, files: Semaphore::new(2 * REQUESTS) }), started: Mutex::default() }
    }

    pub fn start(&self, key: Key, file: TempPath) -> Result<()> {
        let size = file.metadata().map_err(|error| io_error("read", &file, error))?.len();
        let (path, upload) = (key.path.clone(), Arc::new(Upload { key, file: Some(file).into() }));
        // Whoever waits for it tries again, and reports the error.
        RUNTIME.spawn(upload.clone().complete(self.limits.clone()));
        let mut started = self.started.lock();
        let mut overdue = Vec::new();
        while started.bytes > MOST_WAITING_BYTES
            && let Some((path, size)) = started.recent.pop_front()
        {
            started.bytes -= size;
            overdue.push(path);
        }
        started.bytes += size;
        started.recent.push_back((path.clone(), size));
        started.by_path.insert(path, upload);
        drop(started);
        if overdue.is_empty() { Ok(()) } else { self.finish(overdue) }
    }

    /// Waits until these have arrived.
    pub fn finish(&self, paths: Vec<Path>) -> Result<()> {
        let complete = |path| Some(self.started.lock().by_path.get(path)?.clone().complete(self.limits.clone()));
        let attempts: Vec<_> = paths.iter().filter_map(complete).map(|attempt| RUNTIME.spawn(attempt)).collect();
        // An attempt goes on when another fails, so that the next checkpoint has less to upload.
        let outcome = |attempt: JoinHandle<Result<()>>| async { attempt.await.expect("a request does not panic") };
        wait(try_join_all(attempts.into_iter().map(outcome)))?;
        self.take(&paths);
        Ok(())
    }

    /// Gives up those that have not begun.
    pub fn forget(&self, paths: &[Path]) {
        for upload in self.take(paths) {
            if let Ok(mut file) = upload.file.try_lock() {
                *file = None;
            }
        }
    }

    fn take(&self, paths: &[Path]) -> Vec<Arc<Upload>> {
        let Started { by_path, recent, bytes } = &mut *self.started.lock();
        let taken = paths.iter().filter_map(|path| by_path.remove(path)).collect();
        recent.retain(|(path, _)| by_path.contains_key(path));
        *bytes = recent.iter().map(|(_, size)| size).sum();
        taken
    }

    pub fn put(&self, key: Key, file: TempPath) -> Result<()> {
        wait(Arc::new(Upload { key, file: Some(file).into() }).complete(self.limits.clone()))
    }
}

impl Upload {
    async fn complete(self: Arc<Self>, limits: Arc<Limits>) -> Result<()> {
        let _turn = limits.files.acquire().await;
        let mut file = self.file.lock().await;
        if let Some(path) = &*file {
            self.attempt(path, &limits).await?;
        }
        *file = None;
        Ok(())
    }

    async fn attempt(&self, path: &std::path::Path, limits: &Limits) -> Result<()> {
        let (unreadable, failed) = (|error| io_error("read", path, error), |error| self.key.error("write", &error));
        let file = Arc::new(fs::File::open(path).map_err(unreadable)?);
        let size = file.metadata().map_err(unreadable)?.len();
        let read = |start| read_part(file.clone(), start, PART_BYTES.min(size - start), limits.memory.clone());
        if size <= PART_BYTES {
            let (bytes, _room) = read(0).await.map_err(unreadable)?;
            return self.key.objects.put(&self.key.path, bytes.into()).await.map(drop).map_err(failed);
        }
        let mut upload = self.key.objects.put_multipart(&self.key.path).await.map_err(failed)?;
        // Parts are numbered as they are made, so they are read in turn and only sent at once.
        let mut parts = JoinSet::new();
        for start in (0..size).step_by(PART_BYTES as usize) {
            let (bytes, room) = read(start).await.map_err(unreadable)?;
            let part = upload.put_part(bytes.into());
            parts.spawn(async move { (part.await, room).0 });
            while let Some(part) = parts.try_join_next() {
                part.expect("a request does not panic").map_err(failed)?;
            }
        }
        parts.join_all().await.into_iter().collect::<Result<(), _>>().map_err(failed)?;
        upload.complete().await.map(drop).map_err(failed)
    }
}

async fn read_part(
    file: Arc<fs::File>,
    start: u64,
    length: u64,
    memory: Arc<Semaphore>,
) -> std::io::Result<(Vec<u8>, OwnedSemaphorePermit)> {
    let room = memory.acquire_many_owned(length as u32).await.expect("it is never closed");
    let read = move || {
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, start).map(|()| (bytes, room))
    };
    tokio::task::spawn_blocking(read).await?
}
