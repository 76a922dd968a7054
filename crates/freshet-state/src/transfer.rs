//! Moves the files of a database and its journal to and from the object store, with checksums.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_data::{Error, Result};
use freshet_plan::proto::StateFile;
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use xxhash_rust::xxh3::Xxh3;

use crate::database::local_error;
use crate::journal::Addition;

/// Above S3's least part of 5 MiB.
const PART_BYTES: usize = 8 << 20;
/// S3's limit. Only a rescale of very large state makes a file that needs larger parts for it.
const MOST_PARTS: u64 = 10_000;
/// Each file on its way holds up to three parts in memory. Uploads run beside full caches, so they go one by one.
const PARALLEL_DOWNLOADS: usize = 4;

/// Hard links to a database's files at one moment.
pub(crate) struct LocalSnapshot {
    pub(crate) number: usize,
    pub(crate) folder: tempfile::TempDir,
    /// About how many of their bytes each operator has, by state id.
    pub(crate) sizes: HashMap<u32, u64>,
}

impl LocalSnapshot {
    pub(crate) fn path(&self) -> PathBuf {
        self.folder.path().join("files")
    }
}

/// Uploads the snapshots of one opening of a database.
pub(crate) struct Uploader {
    store: Arc<dyn ObjectStore>,
    /// RocksDB numbers its files anew after each restore, so names alone would collide.
    opening: u64,
    /// The files that the store already has. Held for a whole upload: were two to overlap, a later checkpoint could name
    /// a copy that the clean-up after an earlier one has removed.
    uploaded: tokio::sync::Mutex<HashMap<String, StateFile>>,
}

impl Uploader {
    pub(crate) fn new(store: Arc<dyn ObjectStore>, restored: Vec<StateFile>) -> Self {
        let tables = restored.into_iter().filter(|file| is_immutable(&file.name));
        let uploaded = tokio::sync::Mutex::new(tables.map(|file| (file.name.clone(), file)).collect());
        Self { store, opening: fastrand::u64(..), uploaded }
    }

    pub(crate) async fn upload(&self, snapshot: &LocalSnapshot, prefix: &str) -> Result<Vec<StateFile>> {
        let mut names = HashMap::new();
        for entry in std::fs::read_dir(snapshot.path()).map_err(local_error)? {
            let name = entry.map_err(local_error)?.file_name().to_string_lossy().into_owned();
            // Options are given at each opening, and the log is empty.
            if !name.starts_with("OPTIONS") && !name.ends_with(".log") {
                names.insert(
                    if is_immutable(&name) { name.clone() } else { format!("{}-{name}", snapshot.number) },
                    name,
                );
            }
        }
        let mut uploaded = self.uploaded.lock().await;
        uploaded.retain(|unique, _| names.contains_key(unique));
        names.retain(|unique, _| !uploaded.contains_key(unique));
        for (unique, name) in names {
            let path = format!("{prefix}{:016x}-{unique}", self.opening);
            uploaded.insert(unique, upload_file(&self.store, &snapshot.path().join(&name), name, path).await?);
        }
        Ok(uploaded.values().cloned().collect())
    }

    pub(crate) async fn upload_journal(&self, addition: Addition, prefix: &str) -> Result<StateFile> {
        let path = format!("{prefix}{:016x}-{}", fastrand::u64(..), addition.name);
        let parts = futures::stream::iter(addition.parts).map(Ok);
        let file = put(&self.store, addition.name, path, PART_BYTES, parts).await?;
        Ok(addition.uploaded.get_or_init(|| file).clone())
    }
}

/// Copies the file `local` to `path` in the store.
pub async fn upload_file(store: &Arc<dyn ObjectStore>, local: &Path, name: String, path: String) -> Result<StateFile> {
    let file = Arc::new(std::fs::File::open(local).map_err(local_error)?);
    let size = file.metadata().map_err(local_error)?.len();
    let part = |start: u64| {
        let (file, mut part) = (file.clone(), Vec::with_capacity(PART_BYTES.min((size - start) as usize)));
        blocking(move || file.as_ref().take(PART_BYTES as u64).read_to_end(&mut part).map(|_| part))
    };
    let part_bytes = PART_BYTES.max(size.div_ceil(MOST_PARTS) as usize);
    put(store, name, path, part_bytes, futures::stream::iter((0..size).step_by(PART_BYTES)).then(part)).await
}

async fn put(
    store: &Arc<dyn ObjectStore>,
    name: String,
    path: String,
    part_bytes: usize,
    parts: impl Stream<Item = Result<Vec<u8>>>,
) -> Result<StateFile> {
    let failed = |error: &dyn std::fmt::Display| Error::unavailable(format!("cannot upload {path}: {error}"));
    let location = object_store::path::Path::parse(&path).map_err(|error| failed(&error))?;
    let mut remote = BufWriter::with_capacity(store.clone(), location, part_bytes).with_max_concurrency(2);
    let (mut parts, mut size, mut checksum) = (std::pin::pin!(parts), 0, Box::new(Xxh3::new()));
    while let Some(part) = parts.try_next().await? {
        size += part.len() as u64;
        checksum.update(&part);
        remote.put(part.into()).await.map_err(|error| failed(&error))?;
    }
    remote.shutdown().await.map_err(|error| failed(&error))?;
    Ok(StateFile { name, path, size, checksum: checksum.digest() })
}

pub(crate) fn is_immutable(name: &str) -> bool {
    name.ends_with(".sst")
}

/// Fetches `files` into `folder`.
pub(crate) async fn download(store: &dyn ObjectStore, files: &[StateFile], folder: &Path) -> Result<()> {
    let downloads =
        futures::stream::iter(files).map(async |file| download_file(store, file, &folder.join(&file.name)).await);
    downloads.buffer_unordered(PARALLEL_DOWNLOADS).try_collect().await
}

pub async fn download_file(store: &dyn ObjectStore, file: &StateFile, to: &Path) -> Result<()> {
    let damaged = |why: &str| {
        Error::failed(format!("the checkpoint is damaged: {} {why}", file.path))
            .with_hint("restore from an earlier checkpoint or savepoint")
    };
    let failed = |error| match error {
        object_store::Error::NotFound { .. } => damaged("is missing"),
        error => Error::unavailable(format!("cannot download {}: {error}", file.path)),
    };
    let plain_name = Path::new(&file.name).file_name().is_some_and(|name| *name == *file.name);
    let location = object_store::path::Path::parse(&file.path).ok().filter(|_| plain_name);
    let location = location.ok_or_else(|| damaged("has a name that Freshet never writes"))?;
    if store.head(&location).await.map_err(failed)?.size != file.size {
        return Err(damaged("has the wrong size"));
    }
    let mut local = (std::fs::File::create(to).map_err(local_error)?, Box::new(Xxh3::new()));
    let part = |start: u64| store.get_range(&location, start..file.size.min(start + PART_BYTES as u64));
    let mut parts = futures::stream::iter((0..file.size).step_by(PART_BYTES)).map(part).buffered(2);
    while let Some(part) = parts.try_next().await.map_err(failed)? {
        local = blocking(move || {
            local.1.update(&part);
            local.0.write_all(&part).map(|()| local)
        })
        .await?;
    }
    if local.1.digest() == file.checksum { Ok(()) } else { Err(damaged("does not match its checksum")) }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> std::io::Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(local_error)?.map_err(local_error)
}
