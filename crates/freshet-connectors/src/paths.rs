//! Which paths jobs may read and write.
//!
//! A local path is judged by where it leads once links and `..` are resolved, and callers open that resolved path. An
//! object's key has no such parts, so it is judged as it is written.

use std::io;
use std::path::{Component, Path, PathBuf};

use freshet_data::{Error, Result};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::filesystem::io_error;

#[derive(Clone, Debug)]
pub struct PathPolicy {
    /// `None` allows everything.
    allowed: Option<Vec<PathBuf>>,
    denied: Vec<PathBuf>,
    /// The buckets of the cluster's storage and its mirror, and their folders there.
    storage: Vec<(Bucket, PathBuf)>,
}

impl PathPolicy {
    /// For jobs that run as the user who wrote them.
    pub fn unrestricted() -> Self {
        Self { allowed: None, denied: Vec::new(), storage: Vec::new() }
    }

    /// Allows what is under one of `allowed`, unless it is under one of `denied`: the cluster's own storage, working
    /// folders and credentials. None of them has to exist yet.
    pub fn restricted(allowed: &[PathBuf], denied: &[PathBuf]) -> Result<Self> {
        let resolve_all = |paths: &[PathBuf]| paths.iter().map(|path| resolve(path)).collect::<Result<Vec<_>>>();
        Ok(Self { allowed: Some(resolve_all(allowed)?), denied: resolve_all(denied)?, storage: Vec::new() })
    }

    /// Also denies the cluster's storage and its mirror, at these URLs.
    pub fn without(mut self, stores: impl IntoIterator<Item = String>) -> Result<Self> {
        for store in stores {
            let url = Url::parse(&store).map_err(|error| Error::internal(format!("{store} is no URL: {error}")))?;
            let folder = PathBuf::from(&*percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy());
            match url.scheme() {
                "file" => self.denied.push(resolve(&Path::new("/").join(folder))?),
                _ => self.storage.extend(Bucket::of(&store).zip(Some(folder))),
            }
        }
        Ok(self)
    }

    /// Whether jobs may use `key` in the bucket that the URL `origin` names.
    pub(crate) fn check_object(&self, origin: &str, key: &str) -> Result<()> {
        let holds = |(bucket, folder): &(Bucket, PathBuf)| {
            Path::new(key).starts_with(folder) && Bucket::of(origin).as_ref() == Some(bucket)
        };
        if self.storage.iter().any(holds) { Err(reserved(format!("{origin}/{key}"))) } else { Ok(()) }
    }

    /// Returns the absolute path, free of links, that `path` leads to, if jobs may use it.
    pub fn check(&self, path: &Path) -> Result<PathBuf> {
        let resolved = resolve(path);
        let Some(allowed) = &self.allowed else { return resolved };
        let under = |path: &Path, roots: &[PathBuf]| roots.iter().any(|root| path.starts_with(root));
        match resolved {
            Ok(resolved) if under(&resolved, &self.denied) => Err(reserved(path.display())),
            Ok(resolved) if under(&resolved, allowed) => Ok(resolved),
            // Why a path elsewhere cannot be resolved would tell the job what exists there.
            _ => Err(Error::failed(format!("{} is outside the folders that jobs may use", path.display()))
                .with_hint("start the workers with --allow-path and a folder that holds it")),
        }
    }

    /// A schema or a certificate that an option names.
    pub(crate) fn read(&self, path: &Path) -> Result<Vec<u8>> {
        let resolved = self.check(path)?;
        let fail = |error| io_error("read", path, error);
        // Opening a pipe would wait for ever.
        let metadata = resolved.metadata().map_err(fail)?;
        if !metadata.is_file() || metadata.len() > 16 << 20 {
            return Err(fail(io::Error::other("it is not a plain file of at most 16 MiB")));
        }
        std::fs::read(resolved).map_err(fail)
    }
}

fn reserved(path: impl std::fmt::Display) -> Error {
    Error::failed(format!("{path} belongs to the cluster itself, so jobs may not use it"))
}

/// The same for all the URLs of one bucket.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Bucket {
    cloud: &'static str,
    name: String,
}

impl Bucket {
    fn of(url: &str) -> Option<Self> {
        let url = Url::parse(url).ok()?;
        let cloud = match url.scheme().split('+').next()? {
            "s3" | "s3a" => "s3",
            "gs" => "gs",
            _ => "az",
        };
        // Azure's longer URLs are `container@account`.
        let name = if cloud == "az" && !url.username().is_empty() { url.username() } else { url.host_str()? };
        Some(Self { cloud, name: name.to_ascii_lowercase() })
    }
}

/// Like `canonicalize`, for a path whose last parts may not exist yet.
fn resolve(path: &Path) -> Result<PathBuf> {
    let attempt = || {
        let mut resolved = PathBuf::new();
        for part in std::path::absolute(path)?.components() {
            if part == Component::ParentDir {
                resolved.pop();
                continue;
            }
            resolved.push(part);
            if resolved.is_symlink() {
                resolved = resolved.canonicalize()?;
            }
        }
        io::Result::Ok(resolved)
    };
    attempt().map_err(|error| Error::failed(format!("cannot follow the path {}: {error}", path.display())))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_paths_that_lead_into_an_allowed_folder_pass() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        for folder in ["data/storage", "data-other", "private"] {
            fs::create_dir_all(at(folder)).unwrap();
        }
        symlink(at("private"), at("data/out")).unwrap();
        symlink(at("private/missing"), at("data/dangling")).unwrap();
        symlink(at("data/storage"), at("data/alias")).unwrap();
        symlink(at("data"), at("shortcut")).unwrap();
        let policy = PathPolicy::restricted(&[at("shortcut")], &[at("data/storage")]).unwrap();

        for path in ["data", "data/new/deeper", "shortcut/a.csv", "private/../data/a.csv"] {
            assert!(policy.check(&at(path)).is_ok(), "{path}");
        }
        let outside =
            ["data-other", "data/..", "data/new/../../private", "data/out/x", "data/new/../out", "data/dangling"];
        for path in outside {
            assert!(policy.check(&at(path)).unwrap_err().message().contains("outside"), "{path}");
        }
        for path in ["data/storage", "data/storage/jobs", "data/alias/jobs"] {
            assert!(policy.check(&at(path)).unwrap_err().message().contains("cluster itself"), "{path}");
        }
    }

    #[test]
    fn the_clusters_folder_of_a_bucket_is_denied_under_every_name() {
        let denied = |storage: &str, origin: &str, key: &str| {
            PathPolicy::unrestricted().without([storage.to_owned()]).unwrap().check_object(origin, key).is_err()
        };
        for (origin, key) in [("s3://data", "cluster"), ("s3a://data", "cluster/jobs/a"), ("s3://DATA", "cluster/x")] {
            assert!(
                denied("s3://data/cluster", origin, key) && denied("s3+far://data/cluster", origin, key),
                "{origin}/{key}"
            );
        }
        for (origin, key) in [("s3://data", "cluster-2/a"), ("s3://other", "cluster"), ("gs://data", "cluster")] {
            assert!(!denied("s3://data/cluster", origin, key), "{origin}/{key}");
        }
        assert!(denied("s3://data/", "s3://data", "anything"));
        assert!(denied("abfss://data@account.dfs.core.windows.net/cluster", "az://data", "cluster/lease"));
    }
}
