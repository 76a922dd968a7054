//! All that a sink deletes but its own published pieces: overwritten files, expired partitions, and what earlier runs left.

use std::collections::BTreeSet;

use freshet_data::Result;

use super::ledger::{Partitions, run_of, serial};
use super::publish::levels;
use super::{Target, piece_name};
use crate::filesystem::partition;
use crate::filesystem::store::{File, join, relative, split};

impl Target {
    /// The files of the partitions that `chosen` picks. It is also asked about the folders above partitions, with the
    /// number of keys that those lack.
    fn files_of(&self, mut chosen: impl FnMut(&str, usize) -> bool) -> Result<Vec<File>> {
        let keys = self.table.partition_keys.len();
        let mut enter =
            |folder: &str| keys.checked_sub(folder.split('/').count()).is_none_or(|lacking| chosen(folder, lacking));
        let mut files = self.store.files(&self.root, keys, &mut enter)?;
        files.retain(|file| relative(&self.root, &file.path).split('/').count() > keys);
        Ok(files)
    }

    fn remove(&self, paths: &[String]) -> Result<Vec<String>> {
        self.store.remove(paths)?;
        let folders: BTreeSet<_> = paths.iter().map(|path| split(relative(&self.root, path)).0.to_owned()).collect();
        let folders: Vec<_> = folders.into_iter().collect();
        self.sync(&folders).map(|()| folders)
    }

    /// Removes what other jobs have put in the `written` partitions, unless `marker` shows that this has been done.
    pub(super) fn overwrite(&self, marker: &str, written: &BTreeSet<String>) -> Result<()> {
        let wanted: BTreeSet<_> = written.iter().flat_map(|folder| levels(folder)).collect();
        // Other tools spell values differently, as in `hour=01`.
        let spelt = |folder: &str| partition::respell(&self.table, folder, &self.setting.zone);
        let files = self.files_of(|folder, _| {
            wanted.contains(folder) || spelt(folder).is_some_and(|folder| wanted.contains(folder.as_str()))
        })?;
        // If the marker outlasted the listing, the job had not ended, so no later job's file is in the list.
        if !self.store.exists(&self.hidden(marker))? {
            return Ok(());
        }
        let lineage = &marker[..marker.match_indices('-').nth(1).map_or(0, |(at, _)| at)];
        let old = files.into_iter().map(|file| file.path).filter(|path| !split(path).1.starts_with(lineage));
        self.remove(&old.collect::<Vec<_>>())?;
        self.store.remove(&[self.hidden(marker)])?;
        self.store.sync(std::slice::from_ref(&self.root))
    }

    /// Removes the partitions whose time and whose files are all from before `limit`, but for those that are still `open`.
    pub(super) fn expire(&self, limit: i64, open: &Partitions) -> Result<()> {
        let (time, mut expired) = (&self.writing.time, Vec::new());
        let mut files = self.files_of(|folder, lacking| {
            let old = || time.values(folder).count() == time.keys.len() && time.of(folder).is_ok_and(|at| at < limit);
            let expires = lacking == 0 && !open.contains_key(folder) && old();
            expired.extend(expires.then(|| folder.to_owned()));
            lacking > 0 || expires
        })?;
        // A backfill writes partitions that are old from the start.
        let partition = |file: &File| -> String {
            Vec::from_iter(relative(&self.root, &file.path).split('/').take(time.keys.len())).join("/")
        };
        let fresh: BTreeSet<_> = files.iter().filter(|file| file.modified >= limit).map(partition).collect();
        files.retain(|file| !fresh.contains(&partition(file)));
        expired.retain(|folder| !fresh.contains(folder));
        // First, so that nobody takes what is left of a partition for all of it.
        let success = self.writing.success_file.as_deref().unwrap_or("_SUCCESS");
        self.remove(&expired.iter().map(|folder| join(&self.folder(folder), success)).collect::<Vec<_>>())?;
        let emptied = self.remove(&files.into_iter().map(|file| file.path).collect::<Vec<_>>())?;
        let folders: BTreeSet<_> = emptied.iter().chain(&expired).flat_map(|folder| levels(folder)).collect();
        folders.into_iter().rev().for_each(|folder| self.store.remove_folder(&self.folder(folder)));
        expired.iter().for_each(|folder| tracing::info!("{} has expired", self.folder(folder)));
        Ok(())
    }

    /// Removes the pieces of earlier runs that are not `held`.
    pub(super) fn discard_leftovers(&self, held: &Partitions) {
        let held: BTreeSet<_> = held.values().flat_map(|own| &own.pieces).map(|piece| piece.name.as_str()).collect();
        let stem = self.stem();
        let leftover = |file: &str| {
            let name = piece_name(file).filter(|name| name.starts_with(&stem))?;
            let run = run_of(serial(name))?;
            (run < self.id.run && !held.contains(name)).then(|| self.hidden(name))
        };
        // What cannot be listed or removed stays behind, hidden from readers, and does no harm.
        let names = self.store.names(&self.root).unwrap_or_default();
        let _ = self.store.remove(&names.iter().filter_map(|name| leftover(name)).collect::<Vec<_>>());
    }
}
