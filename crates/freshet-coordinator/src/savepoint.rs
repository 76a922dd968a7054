//! Savepoints: a manifest and a copy of every file that it names, in one folder that can be moved anywhere.
//!
//! A job that starts from a savepoint or a checkpoint copies it into its own folder first, so it depends on neither.

use freshet_api::now_ms;
use freshet_data::{Error, Result};
use freshet_net::{Storage, store_error};
use freshet_plan::proto::{Checkpoint, CheckpointInfo, JobRecord, StateFile};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use xxhash_rust::xxh3::Xxh3;

use crate::cleanup::STATE;
use crate::job::Owner;
use crate::layout::SAVEPOINTS;
use crate::local::open_history;
use crate::mirror::RESTORED;
use crate::records::{Records, read, unseal, write};
use crate::{history, manifest};

pub const MANIFEST: &str = "manifest";
const PIECE: u64 = 8 << 20;
/// S3 copies at most 5 GiB in one request, which must also end within the client's timeout.
const LARGEST_COPY: u64 = 1 << 30;
/// S3's limit for one upload.
const MOST_PARTS: u64 = 10_000;
const COPIES_AT_ONCE: usize = 4;

/// A savepoint or a retained checkpoint.
pub struct Saved {
    /// Where its files' paths start.
    pub folder: Storage,
    pub step: u32,
    pub checkpoint: Checkpoint,
    pub owner: Option<Owner>,
    pub(crate) is_mirrored: bool,
}

impl Saved {
    /// `url` may also be a job's folder, for its last checkpoint, or the storage of a script that ran in one process.
    pub async fn open(url: &str) -> Result<Self> {
        let location = Storage::open(url)?;
        let (file, folder) = match location.parent() {
            parent if location.path().filename() == Some(MANIFEST) => (location, parent),
            parent if parent.path().filename() == Some(history::FOLDER) => (location, parent.parent()),
            _ => {
                let records = Records::new(location.join(history::FOLDER));
                if let Some((number, bytes)) = records.latest().await? {
                    return Self::of_record(url, location, unseal(&bytes, &records.file(number))?);
                } else if let Some(saved) = Self::of_script(&location).await? {
                    return Ok(saved);
                }
                (location.join(MANIFEST), location)
            }
        };
        Self::of_record(url, folder, read(&file).await.map_err(|error| error.context(format!("cannot open {url}")))?)
    }

    fn of_record(url: &str, folder: Storage, record: JobRecord) -> Result<Self> {
        // A savepoint's manifest has no term either, but nor has it a definition.
        let (is_mirrored, owner) = (record.term == 0 && record.definition != 0, Owner::of(&record));
        let checkpoint = record.checkpoint.ok_or_else(|| Error::failed(format!("{url} holds no checkpoint")))?;
        Ok(Self { folder, step: record.step, checkpoint, owner, is_mirrored })
    }

    /// If it is in a mirror, stops that from following the job, which is being restored to the folder `place`. Says whether
    /// it is, and so must be opened again: until now, a later checkpoint could replace it.
    pub(crate) async fn claim(&self, place: &Storage) -> Result<bool> {
        if self.is_mirrored {
            self.folder.join(RESTORED).put(format!("{place}\n").into()).await?;
        }
        Ok(self.is_mirrored)
    }

    /// The last checkpoint of the last job that has one.
    async fn of_script(storage: &Storage) -> Result<Option<Self>> {
        let mut last = None;
        for step in 0.. {
            let (folder, history) = open_history(storage, step as usize).await?;
            let Some(checkpoint) = history.record().checkpoint.clone() else { break };
            last = Some(Self { folder: storage.join(&folder), step, checkpoint, owner: None, is_mirrored: false });
        }
        Ok(last)
    }

    /// Writes it as a savepoint of job `name`. It exists once its manifest does.
    pub async fn export(self, storage: &Storage, name: &str) -> Result<CheckpointInfo> {
        let (started, id, step) = (now_ms(), self.checkpoint.id, self.step);
        let path = format!("{SAVEPOINTS}/{name}-{id}-{:08x}", fastrand::u32(..));
        let Owner { submitted_by, team } = self.owner.clone().unwrap_or_default();
        let checkpoint = self.copy(&storage.join(&path), "").await?;
        let size = manifest::size(&checkpoint);
        let team = team.unwrap_or_default();
        let record = JobRecord { step, checkpoint: Some(checkpoint), submitted_by, team, ..JobRecord::default() };
        write(&storage.join(&path).join(MANIFEST), &record).await?;
        let completed_ms = now_ms();
        Ok(CheckpointInfo { id, path, completed_ms, duration_ms: completed_ms.abs_diff(started), size })
    }

    /// Copies its files to names in `to` that start with `prefix`, and returns the manifest that names the copies.
    pub async fn copy(mut self, to: &Storage, prefix: &str) -> Result<Checkpoint> {
        let mut copies = Vec::new();
        for file in self.checkpoint.files_mut() {
            let source = self.folder.join(&file.path);
            file.path = format!("{STATE}/{prefix}{}-{}", copies.len(), file.name);
            copies.push(copy_file(source, to.join(&file.path), file.clone()));
        }
        stream::iter(copies).buffer_unordered(COPIES_AT_ONCE).try_collect::<()>().await?;
        Ok(self.checkpoint)
    }
}

pub async fn copy_file(from: Storage, to: Storage, file: StateFile) -> Result<()> {
    // A local store's copy is a hard link, which cannot cross disks, and shares any damage with the original.
    if from.shares_bucket(&to) && from.local_path().is_none() && file.size <= LARGEST_COPY {
        return from.bucket().copy(from.path(), to.path()).await.map_err(store_error);
    }
    let damaged = || Error::failed(format!("{from} is damaged: its checksum does not match"));
    if from.bucket().head(from.path()).await.map_err(store_error)?.size != file.size {
        return Err(damaged());
    }
    let part_bytes = PIECE.max(file.size.div_ceil(MOST_PARTS)) as usize;
    let mut writer =
        BufWriter::with_capacity(to.bucket().clone(), to.path().clone(), part_bytes).with_max_concurrency(2);
    let mut checksum = Box::new(Xxh3::new());
    for start in (0..file.size).step_by(PIECE as usize) {
        let piece =
            from.bucket().get_range(from.path(), start..file.size.min(start + PIECE)).await.map_err(store_error)?;
        checksum.update(&piece);
        writer.put(piece).await.map_err(|error| to.write_error(error))?;
    }
    if checksum.digest() != file.checksum {
        return Err(damaged());
    }
    writer.shutdown().await.map_err(|error| Error::unavailable(format!("cannot write {to}: {error}")))
}
