//! What is at the top of a storage. The crate's own description says what each holds.

use freshet_data::{Error, Result};
use freshet_net::Storage;

pub const LEASE: &str = "lease";
pub const JOBS: &str = "jobs";
pub const DOCUMENTS: &str = "documents";
pub const SAVEPOINTS: &str = "savepoints";
pub const SCRIPT: &str = "script";
pub const IDENTITY: &str = "identity";
pub const MIRROR_OF: &str = "mirror-of";
/// Folders of files that are written once, each before the document that counts it.
pub const PLAIN: [&str; 1] = ["audit"];

/// Keeps a machine's other users out of what a cluster has in a local folder: rows, passwords and code.
pub async fn keep_private(storage: &Storage) -> Result<()> {
    let folders = [JOBS, DOCUMENTS, SAVEPOINTS].iter().chain(&PLAIN).map(|folder| storage.join(folder));
    let folders: Vec<_> = folders.chain([storage.modules()]).collect();
    // A mirror's share may hang.
    let restricted = tokio::task::spawn_blocking(move || folders.iter().try_for_each(Storage::keep_private));
    restricted.await.map_err(|error| Error::internal(error.to_string()))?
}
