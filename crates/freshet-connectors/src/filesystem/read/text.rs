//! Reads one file of a text format, or a part of one.
//!
//! Its progress is an offset and a hash of the bytes just before that, so a file may be corrected further on, but one
//! whose earlier part has moved is refused.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use freshet_data::{ChangeBatch, Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::ahead::{Ahead, MOST_THREADS, STRETCH_BYTES};
use super::input::{Input, LineCounter};
use super::{Part, Scan, changed};
use crate::BadRecord;
use crate::format::{BadInput, BadLine, DecodedLines, Decoder, Footer};

const MAX_RECORD_BYTES: usize = 64 << 20;
/// The input of a batch stays within this, so that it is still in the processor's cache when its columns are parsed.
const MAX_BATCH_BYTES: usize = 512 << 10;
const HASHED_BYTES: usize = 64;

/// How far a file has been read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub offset: u64,
    /// How many bytes before `offset` went into `hash`.
    hashed: usize,
    hash: u64,
}

impl Progress {
    /// Consumes `length` bytes.
    pub fn after(input: &mut Input, length: usize) -> Self {
        let hashed = &input.consume(length)[length.saturating_sub(HASHED_BYTES)..];
        Self { hashed: hashed.len(), hash: xxh3_64(hashed), offset: input.offset() }
    }
}

/// A bad record that has no position yet, and where in the file its fault is.
pub struct Fault(BadRecord, u64);

impl Fault {
    /// `lines` start at `start` in the file.
    pub fn all(bad: Vec<BadLine>, lines: &[u8], start: u64) -> Vec<Self> {
        let fault = |BadLine { bytes, offset, error, ignored }| {
            let bytes = &lines[bytes];
            let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
            let record = BadRecord { position: String::new(), key: None, bytes: bytes[..end].to_vec(), error, ignored };
            Self(record, start + offset as u64)
        };
        bad.into_iter().map(fault).collect()
    }
}

pub struct TextFile {
    scan: Arc<Scan>,
    part: Part,
    pub progress: Progress,
    input: Input,
    decoder: Box<dyn Decoder>,
    /// While there is one, `input` is left behind.
    ahead: Option<Ahead>,
    /// The offset from which to try decoding ahead.
    ahead_from: u64,
    /// The mean size of the last batch's rows, which says how much to read for the next.
    row_bytes: usize,
    lines: Option<LineCounter>,
}

impl TextFile {
    pub fn open(scan: Arc<Scan>, part: Part, progress: Progress) -> Result<Self> {
        let (mut input, decoder) = start(&scan, &part, Input::open(&*scan.store, &part.file, scan.table.charset)?)?;
        if let Some(range) = &part.range {
            // The cuts were found in the file as it was then.
            scan.unchanged_bytes(&part.file)?;
            input.narrow(range)?;
        }
        let Progress { offset, hashed, hash } = progress;
        if offset > 0 {
            input.skip_to(offset.saturating_sub(hashed as u64))?;
            if input.bytes(hashed)?.get(..hashed).map(xxh3_64) != Some(hash) {
                return Err(changed(&part.file, "in the part that was already read"));
            }
            input.consume(hashed);
        }
        let ahead_from = offset + 1;
        Ok(Self { scan, part, progress, input, decoder, ahead: None, ahead_from, row_bytes: 32, lines: None })
    }

    pub fn is_done(&self) -> bool {
        self.ahead.is_none() && self.input.is_done()
    }

    /// Consumes at least one record, unless the file has ended. The batch may still be empty.
    pub fn read(&mut self, max_rows: usize, cores: usize, bad: &mut Vec<BadRecord>) -> Result<ChangeBatch> {
        let (batch, faults) = match self.take_ahead(max_rows, cores)? {
            Some(decoded) => decoded,
            None => self.decode(max_rows)?,
        };
        for Fault(record, offset) in faults {
            bad.push(BadRecord { position: place(&self.scan, &self.part, &mut self.lines, offset), ..record });
        }
        Ok(batch)
    }

    /// The next batch, if other threads have decoded it. A task that asks for few rows is too slow to need them.
    fn take_ahead(&mut self, max_rows: usize, cores: usize) -> Result<Option<(ChangeBatch, Vec<Fault>)>> {
        let offset = self.progress.offset;
        let pays = cores > 1 && max_rows >= ChangeBatch::TARGET_ROWS;
        // The end of the file is left to this thread, which alone knows how a last record may end.
        let end = self.part.bytes().end.saturating_sub(STRETCH_BYTES);
        if pays && self.ahead.is_none() && offset >= self.ahead_from && offset + 2 * STRETCH_BYTES < end {
            let batch_bytes = self.batch_bytes(ChangeBatch::TARGET_ROWS);
            let inputs =
                (0..cores.min(MOST_THREADS)).map_while(|_| self.input.again(STRETCH_BYTES + batch_bytes as u64));
            let readers: Vec<_> = inputs.map(|input| start(&self.scan, &self.part, input)).collect::<Result<_>>()?;
            self.ahead = (!readers.is_empty()).then(|| Ahead::start(readers, offset..end, batch_bytes));
        }
        let Some(ahead) = &mut self.ahead else { return Ok(None) };
        if let Some(piece) = ahead.next().filter(|piece| piece.start == offset && piece.batch.len() <= max_rows) {
            self.progress = piece.end;
            return Ok(Some((piece.batch, piece.faults)));
        }
        (self.ahead, self.ahead_from) = (None, offset + 8 * STRETCH_BYTES);
        self.input.skip_to(offset).map(|()| None)
    }

    /// How much input holds this many rows.
    fn batch_bytes(&self, rows: usize) -> usize {
        rows.saturating_mul(self.row_bytes + self.row_bytes / 16 + 1).min(MAX_BATCH_BYTES)
    }

    fn decode(&mut self, max_rows: usize) -> Result<(ChangeBatch, Vec<Fault>)> {
        let (mut wanted, start) = (self.batch_bytes(max_rows), self.input.offset());
        let is_first = self.progress.offset == 0 && self.part.bytes().start == 0;
        let has_footer = self.part.bytes().end == self.part.file.size;
        loop {
            let (lines, last) = self.input.lines(wanted)?;
            let footer = self.decoder.footer(lines).filter(|_| has_footer);
            let body = &lines[..footer.as_ref().map_or(lines.len(), |footer| footer.start)];
            let DecodedLines { batch, mut length, mut bad } = self.decoder.decode(body, last, max_rows)?;
            if length == 0 && last && !lines.is_empty() {
                let (error, ignored) = match footer {
                    Some(Footer { start: 0, error, ignored }) => (error, ignored),
                    _ => (Some(Error::failed("the file ends inside a record")), false),
                };
                length = lines.len();
                bad.extend(error.map(|error| BadLine { bytes: 0..length, offset: 0, error, ignored }));
            } else if is_first
                && length > 0
                && bad.iter().all(|bad| bad.ignored)
                && !self.scan.warned.load(Relaxed)
                && let Some(BadInput { offset, error }) = self.decoder.doubt(body, last)
            {
                self.scan.warned.store(true, Relaxed);
                let place = place(&self.scan, &self.part, &mut None, start + offset as u64);
                tracing::warn!("table \"{}\": {place}: {error}", self.scan.table.name);
            }
            if length > 0 || last {
                let faults = Fault::all(bad, lines, start);
                self.row_bytes = length / batch.len().max(1);
                self.progress = Progress::after(&mut self.input, length);
                return Ok((batch, faults));
            }
            wanted = more(&self.scan, &self.part, &mut self.input)?;
        }
    }
}

/// The file just after its header, and a decoder that has seen that.
fn start(scan: &Scan, part: &Part, mut input: Input) -> Result<(Input, Box<dyn Decoder>)> {
    let mut decoder = scan.table.lines()?.decoder(&scan.decoded, &scan.setting)?;
    match input.bytes(3)? {
        [0xef, 0xbb, 0xbf, ..] => drop(input.consume(3)),
        start if crate::utf8::is_utf16(start) => {
            return Err(Error::failed(format!("{} is in UTF-16, not UTF-8", part.file.path))
                .with_hint("set 'source.charset' = 'UTF-16'"));
        }
        _ => {}
    }
    let mut wanted = 1;
    let header = loop {
        let (lines, last) = input.lines(wanted)?;
        match decoder.header(lines, last) {
            Some(length) => break length,
            None => wanted = more(scan, part, &mut input)?,
        }
    };
    input.consume(header);
    Ok((input, decoder))
}

/// How much to read when what is there holds no whole record.
fn more(scan: &Scan, part: &Part, input: &mut Input) -> Result<usize> {
    let held = input.bytes(0)?.len();
    if held >= MAX_RECORD_BYTES {
        let error = Error::failed(format!("a record is longer than the limit of {} MiB", MAX_RECORD_BYTES >> 20));
        let hint =
            "look for a quote or a bracket that is never closed; write a long JSON array as one object to a line";
        return Err(error.with_hint(hint).context(place(scan, part, &mut None, input.offset())));
    }
    Ok((2 * held + 1).min(MAX_RECORD_BYTES))
}

/// What messages call `offset`.
fn place(scan: &Scan, Part { file, .. }: &Part, lines: &mut Option<LineCounter>, offset: u64) -> String {
    if lines.is_none() {
        *lines = Input::open(&*scan.store, file, scan.table.charset).ok().map(LineCounter::new);
    }
    match lines.as_mut().map(|lines| lines.line_of(offset)) {
        Some(Ok(line)) => format!("{}, line {line}", file.path),
        _ => format!("{}, byte {offset}", file.path),
    }
}
