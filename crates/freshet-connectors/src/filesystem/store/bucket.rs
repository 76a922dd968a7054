//! Files in an object store. A draft is a scratch file that is uploaded, and a copy within the store publishes it.

use std::path::PathBuf;
use std::sync::Arc;

use freshet_data::{Error, Result};
use freshet_net::Storage;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::Error::{InvalidPath, NotFound, PermissionDenied, Precondition, Unauthenticated};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tempfile::TempPath;
use tokio::sync::Semaphore;

use super::download::{Download, Object};
use super::upload::Uploads;
use super::{File, REQUESTS, Store, Stream, is_hidden, join, relative};
use crate::PathPolicy;
use crate::format::ByteSource;
use crate::registry::Setting;
use crate::runtime::RUNTIME;

/// S3 allows 1,024 bytes in a key, and a file's name takes some.
const MAX_FOLDER_BYTES: usize = 850;

pub struct Bucket {
    /// As the table writes it.
    origin: String,
    objects: Arc<dyn ObjectStore>,
    paths: Arc<PathPolicy>,
    scratch: PathBuf,
    uploads: Uploads,
    /// The blocks that its streams may yet fetch ahead.
    ahead: Arc<Semaphore>,
}

/// An object's place, with what errors call it.
#[derive(Clone)]
pub struct Key {
    pub objects: Arc<dyn ObjectStore>,
    pub path: Path,
    url: String,
}

impl Key {
    /// `action` finishes the words "cannot ...".
    pub fn error(&self, action: &str, error: &object_store::Error) -> Error {
        let message = |why: &dyn std::fmt::Display| format!("cannot {action} {}: {why}", self.url);
        match error {
            NotFound { .. } => Error::failed(message(&"there is no such object or bucket")),
            Precondition { .. } => Error::failed(message(&"it was replaced while it was being read")),
            // A listing fails whole on a key with an empty part, a `..` or a control character.
            InvalidPath { .. } => Error::failed(message(error)).with_hint("rename or remove that object"),
            // Keys are rotated and expire, so a job outlasts this as it does an outage.
            PermissionDenied { .. } | Unauthenticated { .. } => Error::unavailable(message(error))
                .with_hint("check the credentials in the environment of the process that runs the job"),
            _ => Error::unavailable(message(error)),
        }
    }
}

/// Runs a request to its end. Unlike `block_on`, it may be called on a thread of another runtime.
pub fn wait<T: Send + 'static>(request: impl Future<Output = T> + Send + 'static) -> T {
    let (sender, receiver) = std::sync::mpsc::sync_channel(1);
    RUNTIME.spawn(async move { drop(sender.send(request.await)) });
    receiver.recv().expect("a request does not panic")
}

impl Bucket {
    pub fn new(origin: &str, storage: Storage, setting: &Setting) -> Self {
        Self {
            origin: origin.to_owned(),
            objects: storage.bucket().clone(),
            paths: setting.paths.clone(),
            scratch: setting.room.scratch.clone(),
            uploads: Uploads::new(setting.room.memory / 4),
            ahead: Download::allowance(setting.room.memory),
        }
    }

    fn key(&self, url: &str) -> Result<Key> {
        let key = super::split_url(url).filter(|(origin, _)| *origin == self.origin).map(|(_, key)| key);
        let key = key.ok_or_else(|| Error::failed(format!("{url} is not in the table's bucket, {}", self.origin)))?;
        let path = Path::parse(key).map_err(|error| Error::failed(format!("cannot use {url}: {error}")))?;
        self.paths.check_object(&self.origin, path.as_ref())?;
        Ok(Key { objects: self.objects.clone(), path, url: url.to_owned() })
    }

    fn file(&self, object: &ObjectMeta) -> File {
        let path = join(&self.origin, object.location.as_ref());
        File { path, size: object.size, modified: object.last_modified.timestamp_millis() }
    }

    /// The objects and the folders in each of `folders`. With `deep`, all objects under them.
    fn list(&self, folders: &[String], deep: bool) -> Result<(Vec<ObjectMeta>, Vec<Path>)> {
        let keys = folders.iter().map(|folder| self.key(folder)).collect::<Result<Vec<_>>>()?;
        let list = move |key: Key| async move {
            let listed = match deep {
                true => key.objects.list(Some(&key.path)).try_collect().await.map(|objects| (objects, Vec::new())),
                false => {
                    let listed = key.objects.list_with_delimiter(Some(&key.path)).await;
                    listed.map(|listed| (listed.objects, listed.common_prefixes))
                }
            };
            listed.map_err(|error| key.error("list", &error))
        };
        let listed: Vec<(Vec<_>, Vec<_>)> = wait(stream::iter(keys).map(list).buffered(REQUESTS).try_collect())?;
        let (objects, folders): (Vec<_>, Vec<_>) = listed.into_iter().unzip();
        Ok((objects.concat(), folders.concat()))
    }

    fn head(&self, path: &str) -> Result<Option<ObjectMeta>> {
        let key = self.key(path)?;
        wait(async move {
            match key.objects.head(&key.path).await {
                Ok(object) => Ok(Some(object)),
                Err(NotFound { .. }) => Ok(None),
                Err(error) => Err(key.error("find", &error)),
            }
        })
    }
}

impl Store for Bucket {
    fn files(&self, root: &str, levels: usize, enter: &mut dyn FnMut(&str) -> bool) -> Result<Vec<File>> {
        let visible = |path: &str| !relative(root, path).split('/').any(|name| is_hidden(name.as_bytes()));
        let (mut files, mut folders, mut empty) = (Vec::new(), vec![root.to_owned()], true);
        for level in 0..=levels {
            let (objects, below) = self.list(&folders, level == levels)?;
            empty &= objects.is_empty() && below.is_empty();
            // Some tools mark a folder with an empty object of its name, which no file can be told from.
            files.extend(objects.iter().filter(|object| object.size > 0).map(|object| self.file(object)));
            folders = below.iter().map(|folder| join(&self.origin, folder.as_ref())).collect();
            folders.retain(|folder| visible(folder) && enter(relative(root, folder)));
        }
        files.retain(|file| visible(&file.path));
        if empty && !self.key(root)?.path.is_root() {
            files.extend(self.head(root)?.map(|object| self.file(&object)));
        }
        files.iter().try_for_each(|file| self.key(&file.path).map(drop))?;
        files.sort_unstable_by(|one, other| one.path.split('/').cmp(other.path.split('/')));
        Ok(files)
    }

    fn names(&self, folder: &str) -> Result<Vec<String>> {
        let (objects, _) = self.list(&[folder.to_owned()], false)?;
        Ok(objects.iter().filter_map(|object| object.location.filename()).map(str::to_owned).collect())
    }

    fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.head(path)?.is_some())
    }

    fn bytes(&self, path: &str, size: u64) -> Result<Arc<dyn ByteSource>> {
        Ok(Arc::new(Object::open(self.key(path)?, size)?))
    }

    fn stream(&self, path: &str, size: u64) -> Result<Box<dyn Stream>> {
        Ok(Box::new(Download::new(Object::open(self.key(path)?, size)?, self.ahead.clone())))
    }

    fn create_folder(&self, folder: &str) -> Result<()> {
        if self.key(folder)?.path.as_ref().len() > MAX_FOLDER_BYTES {
            return Err(Error::failed(format!("cannot write to {folder}: it is over {MAX_FOLDER_BYTES} bytes long")));
        }
        Ok(())
    }

    fn draft(&self, _path: &str) -> Result<TempPath> {
        scratch_file(&self.scratch)
    }

    fn keep(&self, path: &str, draft: TempPath) -> Result<()> {
        self.uploads.start(self.key(path)?, draft)
    }

    fn persist(&self, _folder: &str, paths: &[String]) -> Result<()> {
        self.uploads.finish(paths.iter().map(|path| Ok(self.key(path)?.path)).collect::<Result<_>>()?)
    }

    fn install(&self, draft: TempPath, path: &str) -> Result<()> {
        self.uploads.put(self.key(path)?, draft)
    }

    fn publish(&self, from: &str, to: &str) -> Result<bool> {
        let (from, to) = (self.key(from)?, self.key(to)?);
        wait(async move {
            match to.objects.copy(&from.path, &to.path).await {
                Ok(()) => Ok(true),
                Err(NotFound { .. }) => Ok(false),
                Err(error) => Err(to.error("commit", &error)),
            }
        })
    }

    fn sync(&self, _folders: &[String]) -> Result<()> {
        Ok(())
    }

    fn remove(&self, paths: &[String]) -> Result<()> {
        let keys = paths.iter().map(|path| self.key(path)).collect::<Result<Vec<_>>>()?;
        let Some(first) = keys.first().cloned() else { return Ok(()) };
        let paths: Vec<_> = keys.into_iter().map(|key| key.path).collect();
        self.uploads.forget(&paths);
        wait(async move {
            let mut removals = first.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
            while let Some(removal) = removals.next().await {
                match removal {
                    Ok(_) | Err(NotFound { .. }) => {}
                    Err(error) => return Err(first.error("remove", &error)),
                }
            }
            Ok(())
        })
    }

    fn remove_folder(&self, _folder: &str) {}
}

/// An empty file that is not held open.
pub fn scratch_file(scratch: &std::path::Path) -> Result<TempPath> {
    let file = tempfile::Builder::new().prefix("rows-").tempfile_in(scratch);
    let failed = |error| Error::unavailable(format!("cannot create a file in {}: {error}", scratch.display()));
    Ok(file.map_err(failed)?.into_temp_path())
}
