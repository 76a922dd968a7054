//! Decodes the coming stretches of one file on other threads, for a table that has fewer files than the job has cores.
//!
//! A thread guesses that a record starts after a line feed. That can be wrong, as inside a quoted cell, so a piece counts
//! only if it starts where the last one ended. At any other piece the reader goes on by itself.
//! So rows, their order, positions and errors are all as without this.

use std::sync::mpsc::{Receiver, sync_channel};

use freshet_data::{ChangeBatch, Result};

use super::input::Input;
use super::text::{Fault, Progress};
use crate::format::{DecodedLines, Decoder};

pub const STRETCH_BYTES: u64 = if cfg!(test) { 2 << 10 } else { 2 << 20 };
/// No task takes rows faster than this many threads decode them, and each holds three stretches in memory.
pub const MOST_THREADS: usize = 8;

pub struct Piece {
    pub start: u64,
    pub batch: ChangeBatch,
    pub faults: Vec<Fault>,
    pub end: Progress,
}

/// Its threads end soon after it is dropped.
pub struct Ahead {
    /// They take turns at stretches.
    threads: Vec<Receiver<Vec<Piece>>>,
    turn: usize,
    pieces: std::vec::IntoIter<Piece>,
}

impl Ahead {
    /// Each of `readers` gets a thread. A record starts at `bytes.start`.
    pub fn start(readers: Vec<(Input, Box<dyn Decoder>)>, bytes: std::ops::Range<u64>, batch_bytes: usize) -> Self {
        let (count, stretches) = (readers.len(), (bytes.end - bytes.start) / STRETCH_BYTES);
        let spawn = |(number, (mut input, mut decoder)): (u64, (Input, Box<dyn Decoder>))| {
            let (sender, receiver) = sync_channel(1);
            let work = move || {
                for stretch in (number..stretches).step_by(count) {
                    let (from, mut pieces) = (bytes.start + stretch * STRETCH_BYTES, Vec::new());
                    let whole = decode(&mut input, decoder.as_mut(), from, stretch == 0, batch_bytes, &mut pieces);
                    if sender.send(pieces).is_err() || !matches!(whole, Ok(true)) {
                        break;
                    }
                }
            };
            // Without its thread, the receiver just ends.
            drop(freshet_log::thread("decoder").spawn(work));
            receiver
        };
        Self { threads: (0..).zip(readers).map(spawn).collect(), turn: 0, pieces: Vec::new().into_iter() }
    }

    pub fn next(&mut self) -> Option<Piece> {
        while self.pieces.len() == 0 {
            self.pieces = self.threads[self.turn].recv().ok()?.into_iter();
            self.turn = (self.turn + 1) % self.threads.len();
        }
        self.pieces.next()
    }
}

/// Decodes the lines that start in the stretch at `from`. Says whether they held only whole records.
fn decode(
    input: &mut Input,
    decoder: &mut dyn Decoder,
    from: u64,
    starts_record: bool,
    batch_bytes: usize,
    pieces: &mut Vec<Piece>,
) -> Result<bool> {
    let after_line = |bytes: &[u8], at: usize| Some(at + memchr::memchr(b'\n', bytes.get(at..)?)? + 1);
    input.skip_to(from - u64::from(!starts_record))?;
    if !starts_record {
        let Some(length) = after_line(input.bytes(batch_bytes)?, 0) else { return Ok(false) };
        input.consume(length);
    }
    while let Some(last) = (from + STRETCH_BYTES - 1).checked_sub(input.offset()) {
        let (start, (lines, _)) = (input.offset(), input.lines(batch_bytes)?);
        let lines = &lines[..after_line(lines, last as usize).unwrap_or(lines.len())];
        let DecodedLines { batch, length, bad } = decoder.decode(lines, false, ChangeBatch::TARGET_ROWS)?;
        if length == 0 {
            return Ok(false);
        }
        let faults = Fault::all(bad, lines, start);
        pieces.push(Piece { start, batch, faults, end: Progress::after(input, length) });
    }
    Ok(true)
}
