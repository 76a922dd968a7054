//! Files on this machine. A draft is written in place, and a rename publishes it.

use std::fs;
use std::io::{self, ErrorKind::NotFound};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Once};

use bytes::Bytes;
use freshet_data::{Error, Result};
use tempfile::TempPath;
use walkdir::os::unix::MetadataExt;
use walkdir::{DirEntry, WalkDir};

use super::{File, REQUESTS, Store, Stream, in_parallel, io_error, is_hidden, relative, split};
use crate::PathPolicy;
use crate::format::ByteSource;

pub struct Local {
    paths: Arc<PathPolicy>,
    /// The syncing of the folders above the table's.
    rooted: Once,
}

impl Local {
    pub fn new(paths: Arc<PathPolicy>) -> Self {
        Self { paths, rooted: Once::new() }
    }

    /// Does something to the file that `path` leads to.
    fn at<T>(&self, action: &str, path: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        work(&self.paths.check(path.as_ref())?).map_err(|error| io_error(action, path, error))
    }

    /// The same for a name in a folder, which is not followed if it is a link.
    fn at_name<T>(&self, action: &str, path: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let (folder, name) = split(path);
        work(&self.paths.check(folder.as_ref())?.join(name)).map_err(|error| io_error(action, path, error))
    }

    fn describe(&self, entry: &DirEntry) -> Result<Option<File>, Fault> {
        let path = entry.path();
        self.paths.check(path)?;
        if entry.file_type().is_dir() {
            return Ok(None);
        }
        let Some(path) = path.to_str().filter(|_| entry.file_type().is_file()) else {
            let message = format!("cannot read {}: it must be a regular file, named in UTF-8", path.display());
            return Err(Error::failed(message).into());
        };
        let metadata = entry.metadata().map_err(Fault::Walk)?;
        let modified = metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000);
        Ok(Some(File { path: path.to_owned(), size: metadata.len(), modified }))
    }

    fn walk_error(&self, root: &str, error: walkdir::Error) -> Error {
        let path = error.path().unwrap_or(root.as_ref()).to_owned();
        if let Err(refusal) = self.paths.check(&path) {
            return refusal;
        }
        let cause = error.into_io_error().unwrap_or_else(|| io::Error::other("it links to a folder above it"));
        let error = io_error("read", &path, cause);
        if path.to_string_lossy().contains('*') {
            return error.with_hint("name the folder, and choose among its files with 'source.path.regex-pattern'");
        }
        error
    }
}

enum Fault {
    Walk(walkdir::Error),
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Store for Local {
    fn files(&self, root: &str, _levels: usize, enter: &mut dyn FnMut(&str) -> bool) -> Result<Vec<File>> {
        self.paths.check(root.as_ref())?;
        let wanted = |entry: &DirEntry| {
            entry.depth() == 0
                || !is_hidden(entry.file_name().as_encoded_bytes())
                    && (!entry.file_type().is_dir() || enter(relative(root, &entry.path().to_string_lossy())))
        };
        // Whoever consumes or expires files may take one away while the folder is listed.
        let vanished = |error: &walkdir::Error| {
            let gone = error.io_error().is_some_and(|error| error.kind() == NotFound);
            gone && error.depth() > 0 && !error.path().is_some_and(Path::is_symlink)
        };
        let mut files = Vec::new();
        for entry in WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(wanted) {
            match entry.map_err(Fault::Walk).and_then(|entry| self.describe(&entry)) {
                Ok(file) => files.extend(file),
                Err(Fault::Walk(error)) if vanished(&error) => {}
                Err(Fault::Walk(error)) => return Err(self.walk_error(root, error)),
                Err(Fault::Other(error)) => return Err(error),
            }
        }
        Ok(files)
    }

    fn names(&self, folder: &str) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        self.at("list", folder, |folder| fs::read_dir(folder)?.map(name).collect())
    }

    fn exists(&self, path: &str) -> Result<bool> {
        self.at("find", path, Path::try_exists)
    }

    fn bytes(&self, path: &str, _size: u64) -> Result<Arc<dyn ByteSource>> {
        self.at("read", path, |resolved| {
            let file = fs::File::open(resolved)?;
            Ok(Arc::new(Opened { size: file.metadata()?.len(), file, path: path.to_owned() }) as _)
        })
    }

    fn stream(&self, path: &str, _size: u64) -> Result<Box<dyn Stream>> {
        self.at("read", path, |path| Ok(Box::new(Arc::new(fs::File::open(path)?)) as _))
    }

    fn create_folder(&self, folder: &str) -> Result<()> {
        if self.paths.check(folder.as_ref())?.is_file() {
            return Err(Error::failed(format!("cannot write to {folder}: a sink needs a folder")));
        }
        self.at("create", folder, |folder| fs::create_dir_all(folder))
    }

    fn draft(&self, path: &str) -> Result<TempPath> {
        self.at_name("create", path, |path| fs::File::create_new(path).and_then(|_| TempPath::try_from_path(path)))
    }

    fn keep(&self, path: &str, draft: TempPath) -> Result<()> {
        draft.keep().map(drop).map_err(|error| io_error("write", path, error.error))
    }

    fn persist(&self, folder: &str, paths: &[String]) -> Result<()> {
        in_parallel(paths, REQUESTS, |path| self.at("sync", path, sync))?;
        self.at("sync", folder, |folder| {
            // The folder may be as new as its files, and so may those above it, which we may not be allowed to open.
            self.rooted.call_once(|| folder.ancestors().skip(1).for_each(|above| drop(sync(above))));
            sync(folder)
        })
    }

    fn install(&self, draft: TempPath, path: &str) -> Result<()> {
        self.create_folder(split(path).0)?;
        self.at_name("write", path, |path| sync(&draft).and_then(|()| Ok(draft.persist(path)?)))
    }

    fn publish(&self, from: &str, to: &str) -> Result<bool> {
        let source = self.paths.check(from.as_ref())?;
        if !self.exists(from)? {
            return Ok(false);
        }
        self.create_folder(split(to).0)?;
        self.at_name("commit", to, |to| match fs::rename(&source, to) {
            Err(error) if error.kind() == NotFound && !source.exists() => Ok(false),
            renamed => renamed.map(|()| true),
        })
    }

    fn sync(&self, folders: &[String]) -> Result<()> {
        in_parallel(folders, REQUESTS, |folder| self.at("sync", folder, |folder| unless_gone(sync(folder))))
    }

    fn remove(&self, paths: &[String]) -> Result<()> {
        paths.iter().try_for_each(|path| self.at_name("remove", path, |path| unless_gone(fs::remove_file(path))))
    }

    fn remove_folder(&self, folder: &str) {
        let _ = self.at_name("remove", folder, |folder| fs::remove_dir(folder));
    }
}

fn sync(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == NotFound { Ok(()) } else { Err(error) })
}

struct Opened {
    file: fs::File,
    path: String,
    size: u64,
}

impl ByteSource for Opened {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start).map_err(|error| io_error("read", &self.path, error))?;
        Ok(bytes.into())
    }
}

impl Stream for Arc<fs::File> {
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(&**self, buffer, offset)
    }

    fn again(&self, _stretch: u64) -> Box<dyn Stream> {
        Box::new(self.clone())
    }
}
