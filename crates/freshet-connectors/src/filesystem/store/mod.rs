//! What a table asks of the place that keeps its files: a local file system, or a bucket of an object store.
//!
//! A path is absolute, or a URL whose key is written as it is stored. Every operation holds it to the [`PathPolicy`].
//!
//! [`PathPolicy`]: crate::PathPolicy

mod bucket;
mod download;
mod local;
mod upload;

use std::io;
use std::path::Path;
use std::sync::Arc;

use freshet_data::{Error, ErrorKind, Result};
use freshet_net::Storage;
use parking_lot::Mutex;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tempfile::TempPath;

pub use self::bucket::{Bucket, scratch_file};
pub use self::local::Local;
use crate::format::ByteSource;
use crate::registry::Setting;

/// How many files are worked on at once, where that is mostly waiting for the store.
pub const REQUESTS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    pub size: u64,
    /// In milliseconds since 1970.
    pub modified: i64,
}

pub trait Store: Send + Sync {
    /// The files at or under `root` in order of name, without any whose name or folder is hidden. It asks `enter` about
    /// folders, by their paths from `root`, down to at least `levels` deep.
    fn files(&self, root: &str, levels: usize, enter: &mut dyn FnMut(&str) -> bool) -> Result<Vec<File>>;

    /// The names of the files in a folder, hidden ones too.
    fn names(&self, folder: &str) -> Result<Vec<String>>;

    fn exists(&self, path: &str) -> Result<bool>;

    /// The file as it is now. `size` is about how large that is.
    fn bytes(&self, path: &str, size: u64) -> Result<Arc<dyn ByteSource>>;

    /// The same, for reading from front to back.
    fn stream(&self, path: &str, size: u64) -> Result<Box<dyn Stream>>;

    /// Fails unless files can be put in this folder.
    fn create_folder(&self, folder: &str) -> Result<()>;

    /// An empty local file, in which to write what will be at `path`.
    fn draft(&self, path: &str) -> Result<TempPath>;

    /// Takes the finished draft of `path`. It may not be there until [`Self::persist`].
    fn keep(&self, path: &str, draft: TempPath) -> Result<()>;

    /// Waits until kept files of this folder are durable.
    fn persist(&self, folder: &str, paths: &[String]) -> Result<()>;

    /// Puts any finished draft at `path`, all at once.
    fn install(&self, draft: TempPath, path: &str) -> Result<()>;

    /// Makes a file appear at `to` all at once, and may leave it at `from` too. Says whether there was such a file.
    fn publish(&self, from: &str, to: &str) -> Result<bool>;

    /// Makes durable what has been installed in, published to or removed from these folders.
    fn sync(&self, folders: &[String]) -> Result<()>;

    /// Some may be gone already.
    fn remove(&self, paths: &[String]) -> Result<()>;

    /// Removes a folder if it is empty.
    fn remove_folder(&self, folder: &str);
}

pub trait Stream: Send {
    /// Gives 0 only at the end of the file.
    fn read_at(&mut self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;

    /// The same file, whatever has become of its name, for a reader that takes about `stretch` bytes here and there.
    fn again(&self, stretch: u64) -> Box<dyn Stream>;
}

/// The store that holds `path`, and that path as the store takes it. Does no I/O.
pub fn open(path: &str, setting: &Setting) -> Result<(Arc<dyn Store>, String)> {
    if let Some((origin, _)) = split_url(path) {
        return Ok((Arc::new(Bucket::new(origin, Storage::open(origin)?, setting)), path.to_owned()));
    }
    // Absolute, so that a job goes on with the same files wherever it is started again.
    let absolute = std::path::absolute(path).map_err(|error| io_error("find", path, error))?;
    let root = absolute.to_str().ok_or_else(|| Error::failed(format!("{} is not in UTF-8", absolute.display())))?;
    Ok((Arc::new(Local::new(setting.paths.clone())), root.to_owned()))
}

/// `s3://bucket` and the key that follows it.
pub fn split_url(path: &str) -> Option<(&str, &str)> {
    let (scheme, rest) = path.split_once("://").filter(|(scheme, _)| !scheme.contains('/'))?;
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((&path[..scheme.len() + 3 + bucket.len()], key))
}

pub fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// The folder and the name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// `path` from `root` on.
pub fn relative<'a>(root: &str, path: &'a str) -> &'a str {
    path.strip_prefix(root.trim_end_matches('/')).unwrap_or(path).trim_start_matches('/')
}

fn is_hidden(name: &[u8]) -> bool {
    matches!(name, [b'.' | b'_', ..])
}

/// Works on up to `threads` items at once, and starts on no more after an error.
pub fn in_parallel<T: Sync>(items: &[T], threads: usize, work: impl Fn(&T) -> Result<()> + Sync) -> Result<()> {
    let left = Mutex::new(items.iter());
    let next = || left.lock().next();
    let run = || std::iter::from_fn(next).try_for_each(&work).inspect_err(|_| *left.lock() = [].iter());
    std::thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let spawn = |_| freshet_log::thread("files").spawn_scoped(scope, run).ok();
        let others: Vec<_> = (1..threads.min(items.len())).filter_map(spawn).collect();
        let outcome = run();
        let joined = others.into_iter().map(|other| other.join().unwrap_or_else(|why| std::panic::resume_unwind(why)));
        joined.fold(outcome, Result::and)
    })
}

/// `action` finishes the words "cannot ...". One of our own errors inside `error` comes out as it is.
pub fn io_error(action: &str, path: impl AsRef<Path>, error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        let kind = if is_passing(&error) { ErrorKind::Unavailable } else { ErrorKind::Failed };
        Error::new(kind, format!("cannot {action} {}: {error}", path.as_ref().display()))
    })
}

/// Whether the fault is the machine's or its disk's, so that a job should wait for it to be mended.
fn is_passing(error: &io::Error) -> bool {
    const OF_THE_DISK: [Errno; 7] =
        [Errno::NOSPC, Errno::DQUOT, Errno::ROFS, Errno::IO, Errno::BUSY, Errno::STALE, Errno::TIMEDOUT];
    const OF_THE_MACHINE: [Errno; 3] = [Errno::MFILE, Errno::NFILE, Errno::NOMEM];
    Errno::from_io_error(error).is_some_and(|errno| OF_THE_DISK.contains(&errno) || OF_THE_MACHINE.contains(&errno))
}
