//! Names a writer's pieces, and keeps account of those since its last checkpoint.
//!
//! A file is open only while it is appended to, so any number of partitions can be written at once.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshet_data::{ChangeBatch, Result};
use tempfile::TempPath;

use super::ledger::Piece;
use super::{Shared, Target};
use crate::filesystem::store::io_error;

/// Less than this would only make tiny blocks.
const LEAST_MEMORY: usize = if cfg!(test) { 64 << 10 } else { 4 << 20 };

/// Encodes the rows of numbered partitions into pieces.
pub trait Filler: Send {
    fn write(&mut self, partition: usize, rows: &ChangeBatch, pieces: &mut Pieces) -> Result<()>;

    /// Ends every piece, and forgets the partitions.
    fn finish(&mut self, pieces: &mut Pieces) -> Result<()>;
}

pub struct Pieces {
    pub(super) shared: Arc<Shared>,
    pub writer: u32,
    /// The writer's last one in this run.
    pub checkpoint: u64,
    numbered: u64,
    /// Each with its partition.
    pub ended: Vec<(usize, Piece)>,
}

/// A piece that is being written.
pub struct Draft {
    name: String,
    opened: i64,
    file: TempPath,
}

impl Draft {
    pub fn appender(&self) -> Appender {
        Appender(self.file.to_path_buf())
    }
}

impl Pieces {
    pub(super) fn new(shared: Arc<Shared>, writer: u32) -> Self {
        shared.writers.fetch_add(1, Relaxed);
        Self { shared, writer, checkpoint: 0, numbered: 0, ended: Vec::new() }
    }

    pub fn target(&self) -> &Target {
        &self.shared.target
    }

    /// The bytes that this writer may buffer. A quarter of the sink's is left to uploads.
    pub fn memory(&self) -> usize {
        (self.target().setting.room.memory / 4 * 3 / self.shared.writers.load(Relaxed)).max(LEAST_MEMORY)
    }

    pub fn start(&mut self) -> Result<Draft> {
        let (Self { writer, checkpoint, numbered, .. }, target) = (&*self, self.target());
        let (stem, run, extension) = (target.stem(), target.id.run, &target.table.extension);
        // The letter sorts after every digit, so that names keep their order when runs outgrow their width.
        let run = if run < 1_000_000 { format!("{run:06}") } else { format!("r{run:020}") };
        let name = format!("{stem}{run}-{checkpoint:010}-{writer}-{numbered:08}{extension}");
        let draft = Draft { file: target.store.draft(&target.hidden(&name))?, name, opened: (target.clock)() };
        self.numbered += 1;
        Ok(draft)
    }

    pub fn end(&mut self, partition: usize, draft: Draft) -> Result<()> {
        let piece = self.keep(draft)?;
        self.ended.push((partition, piece));
        Ok(())
    }

    pub fn keep(&self, Draft { name, opened, file }: Draft) -> Result<Piece> {
        let size = file.metadata().map_err(|error| io_error("write", &file, error))?.len();
        self.target().store.keep(&self.target().hidden(&name), file)?;
        Ok(Piece { name, size, opened, sealed: false })
    }
}

impl Drop for Pieces {
    /// No checkpoint names these files. If removing one fails, the next run's recovery tries again.
    fn drop(&mut self) {
        self.shared.writers.fetch_sub(1, Relaxed);
        let paths: Vec<_> = self.ended.iter().map(|(_, piece)| self.target().hidden(&piece.name)).collect();
        let _ = self.target().store.remove(&paths);
    }
}

pub struct Appender(pub PathBuf);

impl Appender {
    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        // Without `create`, a file that has been removed is an error, not a silent loss of its rows.
        let written = fs::OpenOptions::new().append(true).open(&self.0).and_then(|mut file| file.write_all(bytes));
        written.map_err(|error| io_error("write", &self.0, error))
    }
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
