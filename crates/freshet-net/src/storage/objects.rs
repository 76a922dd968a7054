//! Whole objects and folders: reading, writing, listing and deleting them.

use std::os::unix::fs::PermissionsExt;
use std::{fs, io};

use bytes::Bytes;
use freshet_data::{Error, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::Error::{AlreadyExists, NotFound};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};

use super::{Storage, store_error};

impl Storage {
    /// `None` if there is no such object.
    pub async fn get(&self) -> Result<Option<Bytes>> {
        match async { self.bucket.get(&self.folder).await?.bytes().await }.await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(NotFound { .. }) => Ok(None),
            Err(error) => Err(store_error(error)),
        }
    }

    pub async fn read(&self) -> Result<Bytes> {
        self.get().await?.ok_or_else(|| Error::failed(format!("{self} is missing from the storage")))
    }

    pub async fn put(&self, bytes: Bytes) -> Result<()> {
        self.bucket.put(&self.folder, bytes.into()).await.map(drop).map_err(|error| self.write_error(error))
    }

    /// Writes the object unless it exists, and returns what it then holds, so an earlier attempt that got through without
    /// saying so counts. `None` if a conflict kept it from being written, or it has been deleted since.
    pub async fn create(&self, bytes: &Bytes) -> Result<Option<Bytes>> {
        match self.bucket.put_opts(&self.folder, bytes.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(Some(bytes.clone())),
            Err(AlreadyExists { .. }) => self.get().await,
            Err(error) => Err(self.write_error(error)),
        }
    }

    /// A write finds nothing missing but its bucket, which may come back.
    pub fn write_error(&self, error: object_store::Error) -> Error {
        match error {
            NotFound { .. } => Error::unavailable(format!("cannot write {self}: there is no such bucket")),
            error => store_error(error),
        }
    }

    /// Every object under this folder, by its path from here.
    pub async fn list(&self) -> Result<Vec<ObjectMeta>> {
        self.store().list(None).try_collect().await.map_err(store_error)
    }

    /// The names of the folders in this one.
    pub async fn folders(&self) -> Result<Vec<String>> {
        let listed = self.store().list_with_delimiter(None).await.map_err(store_error)?;
        Ok(listed.common_prefixes.iter().map(ToString::to_string).collect())
    }

    /// Deletes these objects under this folder. Some may be gone already.
    pub async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut deleted = self.store().delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = deleted.next().await {
            match outcome {
                Ok(_) | Err(NotFound { .. }) => {}
                Err(error) => return Err(store_error(error)),
            }
        }
        Ok(())
    }

    /// Deletes the objects under this folder for whose path from here `doomed` holds.
    pub async fn delete_where(&self, doomed: impl Fn(&str) -> bool) -> Result<()> {
        let listed = self.list().await?.into_iter().map(|object| object.location);
        let paths = listed.filter(|path| doomed(path.as_ref())).collect();
        self.delete(paths).await?;
        // A local store writes to `NAME#N` first. A killed process leaves that behind, and no listing shows it.
        let Some(folder) = self.local_path() else { return Ok(()) };
        let Ok(mut entries) = tokio::fs::read_dir(folder).await else { return Ok(()) };
        while let Some(entry) = entries.next_entry().await.map_err(|error| self.local_error(&error))? {
            if entry.file_name().to_string_lossy().rsplit_once('#').is_some_and(|(name, _)| doomed(name)) {
                unless_gone(tokio::fs::remove_file(entry.path()).await).map_err(|error| self.local_error(&error))?;
            }
        }
        Ok(())
    }

    /// Deletes this folder with all in it.
    pub async fn delete_all(&self) -> Result<()> {
        let Some(folder) = self.local_path() else { return self.delete_where(|_| true).await };
        unless_gone(tokio::fs::remove_dir_all(folder).await).map_err(|error| self.local_error(&error))
    }

    /// Makes a local folder, and shuts out all but its owner and its group, through which processes may share it.
    pub fn keep_private(&self) -> Result<()> {
        let Some(folder) = self.local_path() else { return Ok(()) };
        let restrict = || {
            fs::create_dir_all(&folder)?;
            let mode = folder.metadata()?.permissions().mode();
            if mode & 0o7 == 0 { Ok(()) } else { fs::set_permissions(&folder, fs::Permissions::from_mode(mode & !0o7)) }
        };
        match restrict() {
            // A share whose modes are fixed by its mount, or a folder that only its owner may change.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && folder.is_dir() => {
                tracing::warn!("every user of this machine can read {}: {error}", folder.display());
                Ok(())
            }
            outcome => outcome.map_err(|error| self.local_error(&error)),
        }
    }

    fn local_error(&self, error: &io::Error) -> Error {
        Error::unavailable(format!("cannot use the storage: {self}: {error}"))
    }
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn what_a_killed_writer_left_in_a_folder_is_deleted_too() {
        let folder = tempfile::tempdir().unwrap();
        let storage = Storage::local(folder.path(), false).unwrap();
        ["old", "old#1", "new", "new#1"].iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
        storage.delete_where(|name| name == "old").await.unwrap();
        let mut left: Vec<_> = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().file_name()).collect();
        left.sort();
        assert_eq!(left, ["new", "new#1"]);
        storage.delete_all().await.unwrap();
        assert!(!folder.path().exists());
    }
}
