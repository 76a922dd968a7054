//! A format as text files hold it: one record after another, each ending with a line break.

use std::ops::Range;

use freshet_data::{ChangeBatch, Error, Result};
use freshet_plan::TableColumn;

use super::BadInput;
use crate::registry::Setting;

pub(crate) trait Lines: Send + Sync {
    /// A decoder of `columns`, which are distinct. A physical one is an index in the format's fields.
    fn decoder(&self, columns: &[TableColumn], setting: &Setting) -> Result<Box<dyn Decoder>>;

    /// Appends a line for each row.
    fn encode(&self, batch: &ChangeBatch, out: &mut Vec<u8>) -> Result<()>;

    /// How to divide a file between readers, unless only reading from its start can tell where records begin.
    fn cutter(&self) -> Option<Cutter>;
}

/// Finds, in bytes from anywhere in a file, the first place just after a line feed that is surely between two records.
/// `None` asks for more bytes; they never change an answer, so two readers that look from one offset agree.
pub(crate) type Cutter = fn(&[u8]) -> Option<usize>;

/// The [`Cutter`] of records that cannot hold a line feed.
pub(super) fn after_line(bytes: &[u8]) -> Option<usize> {
    Some(memchr::memchr(b'\n', bytes)? + 1)
}

/// Input is empty or ends with a line break, though that may lie inside a record. `last` says that no more follows.
pub(crate) trait Decoder: Send {
    /// Looks at the start of a file. Returns the length of its header, or `None` if it needs more input to tell.
    fn header(&mut self, _input: &[u8], _last: bool) -> Option<usize> {
        Some(0)
    }

    /// The lines that would hold no records if the file ended with `input`.
    fn footer(&self, _input: &[u8]) -> Option<Footer> {
        None
    }

    /// Called once a file's first records have been decoded from `input`: a sign that the table misreads the file. It
    /// is only a warning, since Flink reads such a file too.
    fn doubt(&mut self, _input: &[u8], _last: bool) -> Option<BadInput> {
        None
    }

    /// Decodes whole records from the front of `input`, until it has `max_rows`. Bad ones are passed over.
    fn decode(&mut self, input: &[u8], last: bool, max_rows: usize) -> Result<DecodedLines>;
}

pub(crate) struct Footer {
    pub start: usize,
    /// Makes it a bad record.
    pub error: Option<Error>,
    /// Whether the format was told to ignore such errors.
    pub ignored: bool,
}

/// The [`Decoder::doubt`] of one that ignores parse errors, asked while it does not.
pub(super) fn hidden_faults(strict: &mut dyn Decoder, input: &[u8], last: bool) -> Option<BadInput> {
    const SAMPLE_ROWS: usize = 16;
    let DecodedLines { batch, bad, .. } = strict.decode(input, last, SAMPLE_ROWS).ok()?;
    let BadLine { offset, error, .. } = (bad.len() > batch.len()).then_some(bad)?.swap_remove(0);
    let error = error.context("'ignore-parse-errors' hides a fault in most of the first records, such as this one");
    Some(BadInput { offset, error })
}

pub(crate) struct DecodedLines {
    pub batch: ChangeBatch,
    /// The bytes that were taken, bad records included.
    pub length: usize,
    /// In order.
    pub bad: Vec<BadLine>,
}

/// A record that gave no rows, with its place in the decoder's input. The connector knows what that place is called.
#[derive(Debug)]
pub(crate) struct BadLine {
    pub bytes: Range<usize>,
    /// Where the fault itself is.
    pub offset: usize,
    pub error: Error,
    /// Whether the format was told to ignore such errors.
    pub ignored: bool,
}
