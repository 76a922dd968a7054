//! Which record each decoded row came from, so that a fault found in a column costs that record and no other.

use std::ops::Range;

use arrow_array::{Array, BooleanArray};
use freshet_data::{ChangeBatch, Error, Field, Result};

use super::{BadLine, BadMessage, Cell, DecodedLines, DecodedMessages};

/// What is wrong, and where in the decoder's input.
#[derive(Debug)]
pub(crate) struct BadInput {
    pub offset: usize,
    pub error: Error,
}

/// Bad values, in any order. Each has been read as NULL.
#[derive(Default)]
pub(crate) struct Faults(pub Vec<BadInput>);

impl Faults {
    #[cold]
    pub fn add(&mut self, offset: usize, error: Error) {
        self.0.push(BadInput { offset, error });
    }

    /// Says that the faults from the one numbered `first` on are in this column or field.
    pub fn place(&mut self, first: usize, what: &str, name: &str) {
        for fault in &mut self.0[first..] {
            fault.error = fault.error.clone().context(format_args!("{what} \"{name}\""));
        }
    }
}

/// The records of one stretch of input, or one batch of messages.
#[derive(Default)]
pub(super) struct Records {
    spans: Vec<Cell>,
    /// Each row's record.
    origins: Vec<u32>,
    bad: Vec<(usize, BadInput)>,
}

impl Records {
    /// Adds a record, after which there are `rows` rows in all.
    #[inline]
    pub fn add(&mut self, bytes: Range<usize>, rows: usize) {
        while self.origins.len() < rows {
            self.origins.push(self.spans.len() as u32);
        }
        self.spans.push(Cell::new(bytes.start, bytes.end));
    }

    #[cold]
    pub fn add_broken(&mut self, bytes: Range<usize>, fault: BadInput) {
        self.bad.push((self.spans.len(), fault));
        self.spans.push(Cell::new(bytes.start, bytes.end));
    }

    /// Takes out the records that hold `faults`, and those that break a `NOT NULL`, on which plans rely. If `lenient`,
    /// that costs only the row.
    pub fn sift<'a>(
        mut self,
        batch: ChangeBatch,
        fields: impl Iterator<Item = &'a Field>,
        mut faults: Faults,
        lenient: bool,
    ) -> Result<Sifted> {
        faults.0.sort_by_key(|fault| fault.offset);
        for fault in faults.0 {
            self.bad.push((self.spans.partition_point(|span| span.start() <= fault.offset) - 1, fault));
        }
        let mut keep = Vec::new();
        for (column, field) in batch.columns().iter().zip(fields) {
            let Some(nulls) = column.nulls().filter(|nulls| !field.ty.nullable && nulls.null_count() > 0) else {
                continue;
            };
            keep.resize(batch.len(), true);
            for row in (!nulls.inner()).set_indices() {
                let record = self.origins[row] as usize;
                self.bad.push((record, BadInput { offset: self.spans[record].start(), error: no_value(field) }));
                keep[row] = false;
            }
        }
        self.bad.sort_by_key(|(record, _)| *record);
        self.bad.dedup_by_key(|(record, _)| *record);
        if !lenient && !self.bad.is_empty() {
            let is_good = |&origin: &u32| self.bad.binary_search_by_key(&(origin as usize), |bad| bad.0).is_err();
            keep = self.origins.iter().map(is_good).collect();
        }
        if !keep.contains(&false) {
            return Ok(Sifted { batch, records: self, lenient });
        }
        let mut kept = keep.iter();
        self.origins.retain(|_| kept.next() == Some(&true));
        Ok(Sifted { batch: batch.filter(&BooleanArray::from(keep))?, records: self, lenient })
    }
}

pub(super) fn no_value(field: &Field) -> Error {
    Error::failed(format!("column \"{}\": there is no value, but the column is NOT NULL", field.name))
}

pub(super) struct Sifted {
    batch: ChangeBatch,
    records: Records,
    lenient: bool,
}

impl Sifted {
    pub fn lines(self, length: usize) -> DecodedLines {
        let Self { batch, records: Records { spans, bad, .. }, lenient: ignored } = self;
        let line = |(record, BadInput { offset, error }): (usize, BadInput)| BadLine {
            bytes: spans[record].start()..spans[record].end(),
            offset,
            error,
            ignored,
        };
        DecodedLines { batch, length, bad: bad.into_iter().map(line).collect() }
    }

    /// When each message was added as a record.
    pub fn messages(self) -> DecodedMessages {
        let Self { batch, records: Records { origins, bad, .. }, lenient: ignored } = self;
        let bad = bad.into_iter().map(|(index, BadInput { error, .. })| BadMessage { index, error, ignored });
        DecodedMessages { batch, origins, bad: bad.collect() }
    }
}

/// Replaces `joined` with the messages, each followed by `ending`, so that one pass parses a column of them all.
pub(super) fn join<const N: usize>(messages: &[&[u8]], ending: [u8; N], joined: &mut Vec<u8>) -> Result<()> {
    let length: usize = messages.iter().map(|message| message.len() + N).sum();
    if length > i32::MAX as usize {
        return Err(Error::internal("a batch of messages takes more than 2 GiB"));
    }
    joined.clear();
    joined.reserve(length);
    for message in messages {
        joined.extend_from_slice(message);
        joined.extend_from_slice(&ending);
    }
    Ok(())
}
