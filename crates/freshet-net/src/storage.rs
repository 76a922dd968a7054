//! A folder of an object store, named by a local path or an `s3://`, `gs://` or `az://` URL.

mod cloud;
mod objects;
mod uploads;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use freshet_data::{Error, Result};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use url::{Position, Url};

const FILE: &str = "file://";

#[derive(Clone, Debug)]
pub struct Storage {
    /// The whole bucket, or file system.
    bucket: Arc<dyn ObjectStore>,
    /// The bucket's URL.
    origin: String,
    folder: Path,
}

impl Storage {
    /// Does not reach the store. A cloud's settings come from the environment.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, None)
    }

    /// The same, for a store that may be behind a thin line: one part of an upload may take minutes.
    pub fn open_distant(location: &str) -> Result<Self> {
        Self::open_with(location, Some(Duration::from_secs(300)))
    }

    fn open_with(location: &str, timeout: Option<Duration>) -> Result<Self> {
        if !location.contains("://") {
            return Self::local(location.as_ref(), true);
        }
        let invalid = |why: &dyn fmt::Display| {
            Error::invalid(format!("cannot use \"{location}\" as storage: {why}"))
                .with_hint("give a folder, or an s3://, gs:// or az:// URL")
        };
        let url = Url::parse(location).map_err(|error| invalid(&error))?;
        if url.scheme() == "file" {
            return Self::local(&url.to_file_path().map_err(|()| invalid(&"it names another host"))?, true);
        }
        if url.password().is_some() {
            return Err(Error::invalid("a storage's URL is shown to users, so it cannot hold a password")
                .with_hint("give the store's keys in its variables, such as AWS_SECRET_ACCESS_KEY"));
        }
        let (bucket, folder) = cloud::open(&url, timeout).map_err(|error| invalid(&error))?;
        Ok(Self { bucket, origin: url[..Position::BeforePath].to_owned(), folder })
    }

    /// Unless it is `durable`, what is written may not survive a power cut.
    pub fn local(folder: &std::path::Path, durable: bool) -> Result<Self> {
        let invalid =
            |why: &dyn fmt::Display| Error::invalid(format!("cannot use \"{}\" as storage: {why}", folder.display()));
        let absolute = std::path::absolute(folder).map_err(|error| invalid(&error))?;
        // A store's paths cannot hold `..`, and only the part that exists can be resolved.
        let resolve = |base: &std::path::Path| Some(base.canonicalize().ok()?.join(absolute.strip_prefix(base).ok()?));
        let resolved = absolute.ancestors().find_map(resolve).unwrap_or_else(|| absolute.clone());
        let folder = Path::from_absolute_path(resolved).map_err(|error| invalid(&error))?;
        Ok(Self { bucket: Arc::new(LocalFileSystem::new().with_fsync(durable)), origin: FILE.into(), folder })
    }

    /// The top of `bucket`, which no other process can open by a URL.
    pub fn of(bucket: Arc<dyn ObjectStore>) -> Self {
        Self { origin: format!("memory-{:p}:/", Arc::as_ptr(&bucket).cast::<()>()), bucket, folder: Path::default() }
    }

    /// The folder or file at `path`, whose parts are divided by slashes.
    #[must_use]
    pub fn join(&self, path: &str) -> Self {
        let path = Path::from(path);
        Self { folder: self.folder.parts().chain(path.parts()).collect(), ..self.clone() }
    }

    #[must_use]
    pub fn parent(&self) -> Self {
        Self { folder: self.folder.parent().unwrap_or_default(), ..self.clone() }
    }

    /// A store whose paths start at this folder.
    pub fn store(&self) -> Arc<dyn ObjectStore> {
        Arc::new(PrefixStore::new(self.bucket.clone(), self.folder.clone()))
    }

    pub fn bucket(&self) -> &Arc<dyn ObjectStore> {
        &self.bucket
    }

    /// Its path in [`Storage::bucket`].
    pub fn path(&self) -> &Path {
        &self.folder
    }

    pub fn shares_bucket(&self, other: &Self) -> bool {
        self.origin == other.origin
    }

    /// Whether it is `other`, or a folder above it.
    pub fn contains(&self, other: &Self) -> bool {
        self.shares_bucket(other) && other.folder.prefix_matches(&self.folder)
    }

    /// Where it is on this machine, unless it is in a cloud.
    pub fn local_path(&self) -> Option<PathBuf> {
        (self.origin == FILE).then(|| format!("/{}", self.folder).into())
    }
}

/// Writes the URL that [`Storage::open`] takes.
impl fmt::Display for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut url = Url::parse(&format!("{}/", self.origin)).map_err(|_| fmt::Error)?;
        url.path_segments_mut().map_err(|()| fmt::Error)?.pop_if_empty().extend(self.folder.parts());
        url.fmt(f)
    }
}

/// Only a missing object is taken to be for good.
pub fn store_error(error: object_store::Error) -> Error {
    match error {
        object_store::Error::NotFound { path, .. } => Error::failed(format!("{path} is missing from the storage")),
        error => Error::unavailable(format!("cannot use the storage: {error}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_keeps_its_name_through_its_url() {
        let storage = Storage::open("/no such/50% é/#x").unwrap().join("jobs/a");
        assert_eq!(storage.local_path().unwrap(), PathBuf::from("/no such/50% é/#x/jobs/a"));
        assert_eq!(Storage::open(&storage.to_string()).unwrap().local_path(), storage.local_path());
    }

    #[test]
    fn other_schemes_are_refused() {
        for url in ["hdfs://host/a", "https://example.com/a", "memory:///", "s3://", "s3+unset://a", "s3+://a"] {
            assert!(Storage::open(url).unwrap_err().message().contains("as storage"), "{url}");
        }
    }
}
