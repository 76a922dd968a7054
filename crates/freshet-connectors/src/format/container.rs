//! A format whose files describe themselves, and are made of blocks that can be read apart.
//!
//! Errors do not name the file: the connector adds that. Those of a [`ByteSource`] come back with their kind, and so do
//! those of an output that wraps them as `io::Error::other(error)`.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use freshet_data::{ChangeBatch, Column, Error, Field, Result};
use freshet_plan::TableColumn;
use serde::{Deserialize, Serialize};

use super::records::no_value;
use crate::registry::Setting;
use crate::{BadRecord, Wanted};

/// A file that does not change.
pub(crate) trait ByteSource: Send + Sync {
    fn size(&self) -> u64;

    /// Exactly these bytes, which lie within the size.
    fn read(&self, range: Range<u64>) -> Result<Bytes>;

    /// The same for several ranges, which a remote store should fetch at once.
    fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        ranges.iter().map(|range| self.read(range.clone())).collect()
    }
}

pub(crate) type Output = Box<dyn Write + Send>;

pub(crate) trait Container: Send + Sync {
    /// Reads the blocks that start in `range`, from `mark` on. The wanted columns are distinct indices in the format's
    /// fields, and the filters are over those columns.
    fn reader(
        &self,
        file: Arc<dyn ByteSource>,
        range: Range<u64>,
        mark: Mark,
        wanted: Wanted<'_>,
        setting: &Setting,
    ) -> Result<Box<dyn ContainerReader>>;

    /// Exact or estimated, from a small part of the file.
    fn count_rows(&self, file: Arc<dyn ByteSource>) -> Result<u64>;

    fn writer(&self, out: Output, setting: &Setting) -> Result<Box<dyn ContainerWriter>>;

    /// Writes one file with the rows of `files`, in order.
    fn merge(&self, files: &[Arc<dyn ByteSource>], out: Output, setting: &Setting) -> Result<()>;
}

/// How far a reader has come. The default is the start of its range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    /// Blocks that start before this offset have been read.
    pub block: u64,
    /// So have this many rows of the block that starts there.
    pub rows: u64,
}

pub(crate) trait ContainerReader: Send {
    /// Up to `max_rows` rows, or `None` at the end. A row whose value does not fit its column goes to `bad`, with its
    /// position in the file; only then may the batch be empty. Damage is an error, since it hides how many rows are lost.
    fn sift(&mut self, max_rows: usize, bad: &mut Vec<BadRecord>) -> Result<Option<ChangeBatch>>;

    /// The same, but a bad row is an error.
    fn read(&mut self, max_rows: usize) -> Result<Option<ChangeBatch>> {
        let mut bad = Vec::new();
        let batch = self.sift(max_rows, &mut bad)?;
        bad.into_iter().next().map_or(Ok(batch), |bad| Err(bad.error.context(bad.position)))
    }

    fn mark(&self) -> Mark;
}

pub(crate) trait ContainerWriter: Send {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()>;

    /// The memory that [`Self::flush`] would free.
    fn buffered(&self) -> usize;

    /// About how large the file would be if it ended now.
    fn size(&self) -> u64;

    /// Ends the block, and gives it to the output.
    fn flush(&mut self) -> Result<()>;

    /// Completes the file, then flushes and drops the output.
    fn finish(self: Box<Self>) -> Result<()>;
}

/// [`Container::merge`] for a format of `width` fields. Rows are encoded again, since small blocks are as slow to read
/// as small files.
pub(super) fn rewrite(
    format: &dyn Container,
    width: usize,
    files: &[Arc<dyn ByteSource>],
    out: Output,
    setting: &Setting,
) -> Result<()> {
    let columns: Vec<_> = (0..width).map(TableColumn::Physical).collect();
    let wanted = Wanted { columns: &columns, ..Wanted::default() };
    let mut writer = format.writer(out, setting)?;
    for file in files {
        let mut reader = format.reader(file.clone(), 0..file.size(), Mark::default(), wanted, setting)?;
        while let Some(batch) = reader.read(ChangeBatch::TARGET_ROWS)? {
            writer.write(&batch)?;
            if writer.buffered() > setting.room.memory / 2 {
                writer.flush()?;
            }
        }
    }
    writer.finish()
}

/// What an [`Output`] failed with.
pub(super) fn output_error(error: std::io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| Error::failed(error.to_string()))
}

/// Plans rely on `NOT NULL`, so a row that breaks it is bad.
pub(super) fn checked(fields: &[Field], columns: Vec<Column>, rows: usize) -> Result<ChangeBatch> {
    match fields.iter().zip(&columns).find(|(field, column)| !field.ty.nullable && column.null_count() > 0) {
        Some((field, _)) => Err(no_value(field)),
        None => Ok(ChangeBatch::inserts(columns, rows)),
    }
}
