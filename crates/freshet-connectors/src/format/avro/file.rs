//! Avro's object container files: a header with the schema, then blocks of rows, each followed by the file's own marker.
//!
//! A block starts just after a marker, which is how a reader of part of a file finds its first.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use freshet_data::{ChangeBatch, ColumnBuilder, Error, Result, SqlType};

use super::binary::{Input, write_bytes, write_items, write_long};
use super::codec::{Codec, MAX_BLOCK_BYTES};
use super::decode::{Resolver, Step};
use super::schema::{self, Schema};
use super::{Avro, Framing, record_type};
use crate::format::container::{self, output_error};
use crate::format::convert::{distinct_keys, rows_of};
use crate::format::{ByteSource, Container, ContainerReader, ContainerWriter, Mark, Output, excerpt};
use crate::registry::Setting;
use crate::{BadRecord, Wanted};

const MAGIC: &[u8] = b"Obj\x01";
const MARKER_BYTES: usize = 16;
const MAX_HEADER_BYTES: usize = 16 << 20;
const BLOCK_BYTES: usize = if cfg!(test) { 1 << 10 } else { 64 << 10 };
/// Reads start at the first size, and double up to the second.
const READ_BYTES: [usize; 2] = if cfg!(test) { [64, 512] } else { [128 << 10, 4 << 20] };
/// Wide rows come in smaller batches.
const BATCH_BYTES: usize = 4 << 20;

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::failed(format!("the Avro file is damaged: {why}"))
}

impl Container for Avro {
    fn reader(
        &self,
        file: Arc<dyn ByteSource>,
        range: Range<u64>,
        mark: Mark,
        wanted: Wanted<'_>,
        _setting: &Setting,
    ) -> Result<Box<dyn ContainerReader>> {
        let (mut blocks, ty) = (Blocks::open(file)?, record_type(self.wanted(wanted.columns), false));
        let resolver = Resolver { writer: &blocks.schema, reader: &self.schema };
        let step = resolver.step(blocks.schema.root, Some(self.schema.root), &ty, self.word())?;
        if mark.block > 0 {
            blocks.next = mark.block;
        } else {
            blocks.seek(&range)?;
        }
        let mark = Mark { block: blocks.next, ..mark };
        Ok(Box::new(Reader { blocks, end: range.end, ty, step, block: Bytes::new(), left: 0, allowance: 0, mark }))
    }

    fn count_rows(&self, file: Arc<dyn ByteSource>) -> Result<u64> {
        let mut blocks = Blocks::open(file.clone())?;
        let start = blocks.next;
        let rows = if start < file.size() { blocks.take()?.0 } else { 0 };
        Ok((rows as f64 * (file.size() - start) as f64 / (blocks.next - start).max(1) as f64) as u64)
    }

    fn writer(&self, mut out: Output, _setting: &Setting) -> Result<Box<dyn ContainerWriter>> {
        let Framing::Bare { codec, .. } = self.framing else { unreachable!("only 'avro' has files") };
        self.check_writable()?;
        schema::check_names(&self.schema)?;
        let (mut header, marker) = (MAGIC.to_vec(), fastrand::u128(..).to_le_bytes());
        let entries = [("avro.schema", self.schema.text.as_str()), ("avro.codec", Codec::NAMES[codec as usize].0)];
        write_items(entries.into_iter(), &mut header, |(key, value), out| {
            write_bytes(key.as_bytes(), out);
            write_bytes(value.as_bytes(), out);
            Ok(())
        })?;
        header.extend(marker);
        out.write_all(&header).map_err(output_error)?;
        let sink = BlockSink { out, codec, marker, block: Vec::new(), rows: 0, written: header.len() as u64 };
        Ok(Box::new(Writer { avro: self.clone(), sink }))
    }

    fn merge(&self, files: &[Arc<dyn ByteSource>], out: Output, setting: &Setting) -> Result<()> {
        container::rewrite(self, self.fields.len(), files, out, setting)
    }
}

/// The part of a file that was read last.
struct Window {
    file: Arc<dyn ByteSource>,
    start: u64,
    bytes: Bytes,
}

impl Window {
    /// At least `length` bytes from `start` on, unless the file ends first.
    fn at(&mut self, start: u64, length: usize) -> Result<Bytes> {
        let size = self.file.size();
        let (start, end) = (start.min(size), size.min(start.saturating_add(length as u64)));
        if start < self.start || end > self.start + self.bytes.len() as u64 {
            let ahead = (2 * self.bytes.len()).clamp(READ_BYTES[0], READ_BYTES[1]);
            (self.bytes, self.start) = (self.file.read(start..size.min(end.max(start + ahead as u64)))?, start);
        }
        Ok(self.bytes.slice((start - self.start) as usize..))
    }
}

struct Blocks {
    window: Window,
    schema: Schema,
    codec: Codec,
    marker: [u8; MARKER_BYTES],
    /// Where the next block starts.
    next: u64,
}

impl Blocks {
    fn open(file: Arc<dyn ByteSource>) -> Result<Self> {
        let (mut window, mut wanted) = (Window { file, start: 0, bytes: Bytes::new() }, MAGIC.len());
        loop {
            let bytes = window.at(0, wanted)?;
            let mut input = Input::new(
                bytes
                    .strip_prefix(MAGIC)
                    .ok_or_else(|| Error::failed("the file does not start as an Avro file does"))?,
            );
            let (mut schema, mut codec) = (&b""[..], &b"null"[..]);
            let entries = input.items(|input| {
                match (input.bytes(None)?, input.bytes(None)?) {
                    (b"avro.schema", value) => schema = value,
                    (b"avro.codec", value) => codec = value,
                    _ => {}
                }
                Ok(())
            });
            let Ok(marker) = entries.and_then(|()| input.fixed()) else {
                if bytes.len() as u64 == window.file.size() || bytes.len() >= MAX_HEADER_BYTES {
                    return Err(damaged("its header does not end"));
                }
                wanted = 2 * bytes.len();
                continue;
            };
            let unknown =
                || Error::failed(format!("the file is compressed with {}, which is not supported", excerpt(codec)));
            let &(_, codec) = Codec::NAMES.iter().find(|(name, _)| name.as_bytes() == codec).ok_or_else(unknown)?;
            let schema = Schema::parse(&String::from_utf8_lossy(schema))?;
            return Ok(Self { window, schema, codec, marker, next: (bytes.len() - input.rest.len()) as u64 });
        }
    }

    /// Moves from the first block to the first that starts in `range`, or past the range.
    fn seek(&mut self, range: &Range<u64>) -> Result<()> {
        let mut from = range.start.saturating_sub(MARKER_BYTES as u64);
        while self.next < range.start {
            let bytes = self.window.at(from, 2 * MARKER_BYTES)?;
            match memchr::memmem::find(&bytes, &self.marker) {
                Some(found) => self.next = from + (found + MARKER_BYTES) as u64,
                None if from + bytes.len() as u64 >= range.end.min(self.window.file.size()) => self.next = u64::MAX,
                None => from += (bytes.len() + 1 - MARKER_BYTES) as u64,
            }
        }
        Ok(())
    }

    /// The next block's number of rows, and its bytes as they are stored.
    fn take(&mut self) -> Result<(u64, Bytes)> {
        let cut_short = || damaged("it ends inside a block").with_hint("it is cut short or still being written");
        let front = self.window.at(self.next, 20)?;
        let mut input = Input::new(&front);
        let [rows, length] = [input.long(), input.long()].map(|number| number.map_err(|_| cut_short()));
        let (rows, length, skipped) = (rows?, length? as usize, front.len() - input.rest.len());
        if rows < 0 || length > MAX_BLOCK_BYTES {
            return Err(damaged(format_args!("a block claims {rows} rows in {length} bytes")));
        }
        let bytes = self.window.at(self.next + skipped as u64, length + MARKER_BYTES)?;
        if bytes.get(length..length + MARKER_BYTES).ok_or_else(cut_short)? != self.marker {
            return Err(damaged(format_args!("the block at byte {} does not end with the file's marker", self.next)));
        }
        self.next += (skipped + length + MARKER_BYTES) as u64;
        Ok((rows as u64, bytes.slice(..length)))
    }
}

struct Reader {
    blocks: Blocks,
    end: u64,
    ty: SqlType,
    step: Step,
    /// What is left of the open block: its bytes, its rows and its [`Input::allowance`].
    block: Bytes,
    left: u64,
    allowance: u64,
    mark: Mark,
}

impl Reader {
    /// Says whether there was one.
    fn open_block(&mut self) -> Result<bool> {
        if self.blocks.next >= self.end.min(self.blocks.window.file.size()) {
            return Ok(false);
        }
        let (rows, stored) = self.blocks.take()?;
        self.block = self.blocks.codec.decompress(stored).map_err(damaged)?;
        (self.left, self.allowance) = (rows, Input::new(&self.block).allowance);
        let done = std::mem::take(&mut self.mark.rows);
        self.visit(done.min(rows), |schema, _, input, _| input.skip(schema, schema.root, 0))?;
        Ok(true)
    }

    /// Gives `row` the next `rows` rows of the open block, each with its place. Returns the bytes that they took.
    fn visit(
        &mut self,
        rows: u64,
        mut row: impl FnMut(&Schema, &Step, &mut Input<'_>, Mark) -> Result<()>,
    ) -> Result<usize> {
        let mut input = Input { rest: &self.block, allowance: self.allowance };
        for number in self.mark.rows..self.mark.rows + rows {
            input.start_row();
            let mark = Mark { rows: number, ..self.mark };
            row(&self.blocks.schema, &self.step, &mut input, mark).map_err(|error| error.context(position(mark)))?;
        }
        let length = self.block.len() - input.rest.len();
        (self.allowance, self.left, self.mark.rows) = (input.allowance, self.left - rows, self.mark.rows + rows);
        self.block.advance(length);
        if self.left == 0 {
            if !self.block.is_empty() {
                return Err(damaged(format_args!("the block at byte {} holds more than its rows", self.mark.block)));
            }
            self.mark = Mark { block: self.blocks.next, rows: 0 };
        }
        Ok(length)
    }
}

fn position(Mark { block, rows }: Mark) -> String {
    format!("row {} of the block at byte {block}", rows + 1)
}

impl ContainerReader for Reader {
    fn sift(&mut self, max_rows: usize, bad: &mut Vec<BadRecord>) -> Result<Option<ChangeBatch>> {
        let max_rows = max_rows.min(ChangeBatch::TARGET_ROWS);
        let (mut out, mut bytes) = (ColumnBuilder::new(&self.ty.layout(), max_rows), 0);
        let mut visited = 0;
        while visited < max_rows as u64 && bytes < BATCH_BYTES && (self.left > 0 || self.open_block()?) {
            let rows = self.left.min(max_rows as u64 - visited);
            visited += rows;
            bytes += self.visit(rows, |schema, step, input, mark| {
                let (start, good) = (*input, out.len());
                let Err(error) = step.read(schema, input, &mut out) else { return Ok(()) };
                // If the row's end can be found, the fault is only in its values.
                *input = start;
                input.skip(schema, schema.root, 0)?;
                out.truncate(good);
                let bytes = start.rest[..start.rest.len() - input.rest.len()].to_vec();
                bad.push(BadRecord { position: position(mark), key: None, bytes, error, ignored: false });
                Ok(())
            })?;
        }
        if visited == 0 {
            return Ok(None);
        }
        Ok(Some(rows_of(&distinct_keys(&out.finish()?, &self.ty.kind)?)))
    }

    fn mark(&self) -> Mark {
        self.mark
    }
}

struct Writer {
    avro: Avro,
    sink: BlockSink,
}

struct BlockSink {
    out: Output,
    codec: Codec,
    marker: [u8; MARKER_BYTES],
    block: Vec<u8>,
    rows: i64,
    written: u64,
}

impl BlockSink {
    fn end_block(&mut self) -> Result<()> {
        if self.rows == 0 {
            return Ok(());
        }
        if self.block.len() > MAX_BLOCK_BYTES / 2 {
            return Err(Error::failed(format!("a row takes more than the limit of {} MiB", MAX_BLOCK_BYTES >> 21)));
        }
        let mut block = Vec::new();
        write_long(std::mem::take(&mut self.rows), &mut block);
        write_bytes(&self.codec.compress(std::mem::take(&mut self.block)).map_err(output_error)?, &mut block);
        block.extend(self.marker);
        self.written += block.len() as u64;
        self.out.write_all(&block).map_err(output_error)
    }
}

impl ContainerWriter for Writer {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        let sink = &mut self.sink;
        self.avro.encode(batch, |write| {
            write(&mut sink.block)?;
            sink.rows += 1;
            if sink.block.len() >= BLOCK_BYTES { sink.end_block() } else { Ok(()) }
        })
    }

    fn buffered(&self) -> usize {
        self.sink.block.capacity()
    }

    fn size(&self) -> u64 {
        self.sink.written + self.sink.block.len() as u64
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.end_block()
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.sink.end_block()?;
        self.sink.out.flush().map_err(output_error)
    }
}
