//! A task's journal: the changes of its last few checkpoints, uploaded as they were frozen.
//!
//! Sorting changes into the database costs several times what copying them does, and most are soon overwritten or
//! deleted. So a checkpoint is the database's files and the journal's, which a restore applies to it in order. Now and then
//! the database is brought up to date from the caches, and the journal starts again. A task with little state never has a
//! database: its journal starts again with a copy of everything.
//!
//! A file is a series of sections, each a kind (1 byte), two lengths (4 bytes each, little-endian), and two byte strings:
//! for kind 0 the ends of a deleted range, and for kind 1 a table's prefix and a block of its [`Frozen`] entries.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use freshet_data::Result;
use freshet_plan::proto::StateFile;

use crate::damaged;
use crate::database::local_error;
use crate::frozen::{Changes, Frozen};
use crate::layout::operator_of;

const EXTENSION: &str = ".journal";
const RANGE: u8 = 0;
const BLOCK: u8 = 1;

/// These three bound what a restore has to apply.
const MAX_FILES: usize = 16;
const MAX_AGE_MILLIS: i64 = 20_000;
pub(crate) const FEW_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Journal {
    /// Each is set once it has been uploaded.
    files: Vec<Arc<OnceLock<StateFile>>>,
    started: i64,
    bytes: usize,
    /// What the last checkpoint added.
    last_bytes: usize,
    /// Whether the next checkpoint must start another.
    pub(crate) is_closed: bool,
    /// The bytes of each operator's entries, by state id.
    pub(crate) sizes: HashMap<u32, u64>,
}

/// A file on its way to the store.
pub(crate) struct Addition {
    pub(crate) name: String,
    pub(crate) parts: Vec<Vec<u8>>,
    pub(crate) uploaded: Arc<OnceLock<StateFile>>,
}

impl Journal {
    /// Its files, if it may take another. It may not after a failed upload, which would leave a gap; nor once a burst of
    /// changes is over, since the task then has time for the database.
    pub(crate) fn extensible(&self, now: i64) -> Option<Vec<StateFile>> {
        let is_stale = now.saturating_sub(self.started) > MAX_AGE_MILLIS || self.last_bytes * MAX_FILES < self.bytes;
        if self.is_closed || self.files.len() >= MAX_FILES || self.bytes > FEW_BYTES && is_stale {
            return None;
        }
        self.files.iter().map(|file| file.get().cloned()).collect()
    }

    pub(crate) fn add(&mut self, changes: Changes, now: i64) -> Option<Addition> {
        let mut parts = Vec::new();
        let mut section = |kind: u8, first: &[u8], second: Vec<u8>| {
            let lengths = [first.len(), second.len()].map(|length| (length as u32).to_le_bytes());
            parts.extend([[&[kind], lengths.as_flattened(), first].concat(), second]);
        };
        changes.deleted.into_iter().for_each(|(from, to)| section(RANGE, &from, to));
        for Frozen { prefix, blocks, .. } in changes.tables {
            *self.sizes.entry(operator_of(&prefix)).or_default() += blocks.iter().map(Vec::len).sum::<usize>() as u64;
            blocks.into_iter().for_each(|block| section(BLOCK, &prefix, block));
        }
        self.last_bytes = parts.iter().map(Vec::len).sum();
        self.bytes += self.last_bytes;
        if self.files.is_empty() {
            self.started = now;
        }
        (!parts.is_empty()).then(|| {
            let uploaded = self.files.push_mut(Arc::default()).clone();
            Addition { name: format!("{}{EXTENSION}", self.files.len()), parts, uploaded }
        })
    }
}

pub(crate) fn is_journal(file: &StateFile) -> bool {
    file.name.ends_with(EXTENSION)
}

/// Gives `apply` a file's changes, about `part_bytes` at a time. Its ranges come first, and no key is in it twice.
pub(crate) fn read(path: &Path, part_bytes: usize, apply: impl FnMut(Changes) -> Result<()>) -> Result<()> {
    read_from(BufReader::new(File::open(path).map_err(local_error)?), part_bytes, apply)
}

pub(crate) fn read_from(
    mut file: impl BufRead,
    part_bytes: usize,
    mut apply: impl FnMut(Changes) -> Result<()>,
) -> Result<()> {
    let (mut changes, mut bytes) = (Changes::default(), 0);
    while !file.fill_buf().map_err(local_error)?.is_empty() {
        if bytes >= part_bytes {
            apply(std::mem::take(&mut changes))?;
            bytes = 0;
        }
        let mut take = |length: u32| {
            let mut bytes = Vec::with_capacity(length.min(1 << 20) as usize);
            file.by_ref().take(length.into()).read_to_end(&mut bytes).map_err(local_error)?;
            if bytes.len() == length as usize { Ok(bytes) } else { Err(damaged()) }
        };
        let header = take(9)?;
        let length = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| header[at + byte]));
        let (first, second) = (take(length(1))?, take(length(5))?);
        bytes += second.len();
        match (header[0], changes.tables.last_mut()) {
            (RANGE, _) => changes.deleted.push((first, second)),
            (BLOCK, Some(table)) if *table.prefix == *first => table.blocks.push(second),
            (BLOCK, _) => changes.tables.push(Frozen { blocks: vec![second], ..Frozen::new(first.into(), 0) }),
            _ => return Err(damaged()),
        }
    }
    apply(changes)
}
