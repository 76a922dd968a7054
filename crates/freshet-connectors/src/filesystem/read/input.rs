//! A file's bytes, decompressed and in UTF-8, in stretches that end at a line break. Offsets count those bytes.

use std::io::{self, Read};

use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::{MultiGzDecoder, ZlibDecoder};
use freshet_data::{Error, Result};

use crate::filesystem::store::{File, Store, Stream, io_error, split};

#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Deflate,
    Unsupported,
}

impl Compression {
    pub fn of(path: &str) -> Option<Self> {
        match split(path).1.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "deflate" => Some(Self::Deflate),
            "bz2" | "xz" | "zst" | "zip" => Some(Self::Unsupported),
            _ => None,
        }
    }
}

enum Bytes {
    Plain(Box<dyn Stream>),
    /// Decompressed or in another encoding, so that it can only be read in order.
    Converted(Box<dyn Read + Send>),
}

/// A stream, and how far it has been read.
struct InOrder(Box<dyn Stream>, u64);

impl Read for InOrder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|&count| self.1 += count as u64)
    }
}

pub struct Input {
    path: String,
    stream: Bytes,
    buffer: Vec<u8>,
    /// The part of `buffer` that has been read from the file and not yet consumed.
    start: usize,
    end: usize,
    /// That of `buffer[start]`.
    offset: u64,
    /// Where a plain file is taken to end.
    limit: u64,
    ended: bool,
}

impl Input {
    pub fn open(store: &dyn Store, File { path, size, .. }: &File, charset: Option<&'static Encoding>) -> Result<Self> {
        let stream = store.stream(path, *size)?;
        let mut reader: Box<dyn Read + Send> = match Compression::of(path) {
            None if charset.is_none() => return Ok(Self::new(path, Bytes::Plain(stream))),
            None => Box::new(InOrder(stream, 0)),
            Some(Compression::Gzip) => Box::new(MultiGzDecoder::new(InOrder(stream, 0))),
            Some(Compression::Deflate) => Box::new(ZlibDecoder::new(InOrder(stream, 0))),
            Some(Compression::Unsupported) => {
                return Err(Error::failed(format!("cannot read {path}: its compression is not supported"))
                    .with_hint("unpack it, or compress it with gzip"));
            }
        };
        if charset.is_some() {
            reader = Box::new(DecodeReaderBytesBuilder::new().encoding(charset).bom_override(true).build(reader));
        }
        Ok(Self::new(path, Bytes::Converted(reader)))
    }

    fn new(path: &str, stream: Bytes) -> Self {
        let (path, buffer) = (path.to_owned(), Vec::new());
        Self { path, stream, buffer, start: 0, end: 0, offset: 0, limit: u64::MAX, ended: false }
    }

    /// The same file from its start, to be read about `stretch` bytes at a time. `None` if it is converted.
    pub fn again(&self, stretch: u64) -> Option<Self> {
        let Bytes::Plain(stream) = &self.stream else { return None };
        Some(Self::new(&self.path, Bytes::Plain(stream.again(stretch))))
    }

    /// Goes on with only this part of a plain file. It ends just after a line feed.
    pub fn narrow(&mut self, range: &std::ops::Range<u64>) -> Result<()> {
        self.limit = range.end;
        self.skip_to(range.start.max(self.offset))
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether all of the file has been consumed.
    pub fn is_done(&self) -> bool {
        self.ended && self.start == self.end
    }

    /// The bytes that have been read and not consumed, after reading until there are `wanted` or the file ends.
    pub fn bytes(&mut self, wanted: usize) -> Result<&[u8]> {
        const LEAST_READ: usize = 32 << 10;
        if self.end - self.start < wanted && !self.ended {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            let goal = wanted.max(LEAST_READ);
            while self.end < wanted && !self.ended {
                // The buffer grows by steps, so that a small file never needs a large one.
                if self.end == self.buffer.len() {
                    self.buffer.resize((4 * self.end).clamp(LEAST_READ, goal), 0);
                }
                let room = goal.min(self.buffer.len());
                let read = match &mut self.stream {
                    Bytes::Plain(stream) => {
                        let from = self.offset + self.end as u64;
                        let count = ((room - self.end) as u64).min(self.limit.saturating_sub(from)) as usize;
                        if count == 0 { Ok(0) } else { stream.read_at(&mut self.buffer[self.end..][..count], from) }
                    }
                    Bytes::Converted(reader) => reader.read(&mut self.buffer[self.end..room]),
                };
                match read {
                    Ok(count) => (self.end, self.ended) = (self.end + count, count == 0),
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(io_error("read", &self.path, error)),
                }
            }
            // The read that found the end had room, so this byte has too.
            if self.ended && self.end > 0 && self.buffer[self.end - 1] != b'\n' {
                self.buffer[self.end] = b'\n';
                self.end += 1;
            }
        }
        Ok(&self.buffer[self.start..self.end])
    }

    /// Like [`Self::bytes`], cut after the last line break. Also says whether that is all the rest of the file.
    pub fn lines(&mut self, wanted: usize) -> Result<(&[u8], bool)> {
        let length = memchr::memrchr2(b'\n', b'\r', self.bytes(wanted)?).map_or(0, |last| last + 1);
        Ok((&self.buffer[self.start..self.start + length], self.ended))
    }

    /// Returns the bytes that it consumed.
    pub fn consume(&mut self, count: usize) -> &[u8] {
        self.start += count;
        self.offset += count as u64;
        &self.buffer[self.start - count..self.start]
    }

    /// Moves to `offset`, or to the end of a shorter file. A converted one only moves forward.
    pub fn skip_to(&mut self, offset: u64) -> Result<()> {
        if matches!(self.stream, Bytes::Plain(_)) {
            (self.start, self.end, self.offset, self.ended) = (0, 0, offset, false);
            return Ok(());
        }
        self.pass(offset, |_| {})
    }

    pub fn sample_lines_per_byte(&mut self) -> Result<f64> {
        let sample = self.bytes(32 << 10)?;
        Ok(memchr::memchr_iter(b'\n', sample).count().max(1) as f64 / sample.len().max(1) as f64)
    }

    /// Consumes the bytes before `offset`, and shows them to `visit`.
    fn pass(&mut self, offset: u64, mut visit: impl FnMut(&[u8])) -> Result<()> {
        while self.offset < offset {
            let count = (self.bytes(1)?.len() as u64).min(offset - self.offset);
            if count == 0 {
                break;
            }
            visit(self.consume(count as usize));
        }
        Ok(())
    }
}

/// Reads a file a second time, to number its lines. Counting only when there is a fault to report keeps it out of the
/// decoders, and out of checkpoints.
pub struct LineCounter {
    input: Input,
    line: u64,
    previous: u8,
}

impl LineCounter {
    pub fn new(input: Input) -> Self {
        Self { input, line: 1, previous: 0 }
    }

    /// The number of the line that holds `offset`, which is no less than the last one.
    pub fn line_of(&mut self, offset: u64) -> Result<u64> {
        self.input.pass(offset, |bytes| {
            for index in memchr::memchr2_iter(b'\n', b'\r', bytes) {
                let before = index.checked_sub(1).map_or(self.previous, |index| bytes[index]);
                self.line += u64::from(bytes[index] == b'\r' || before != b'\r');
            }
            self.previous = bytes[bytes.len() - 1];
        })?;
        Ok(self.line)
    }
}
