//! Finds the cells of CSV records.
//!
//! It looks at 64 bytes at a time and visits only the marks among them: delimiters, line breaks, quotes and escapes.
//! A quote opens a cell only at its start, and only spaces may follow the closing one.

use wide::u8x16;

use super::Csv;
use crate::format::cell::{Cell, bits, window};

pub enum Stop {
    /// The input ends inside the record.
    Incomplete,
    /// Text follows a closing quote, at this offset.
    AfterQuote(usize),
}

pub struct Tokenizer<'a> {
    csv: &'a Csv,
    input: &'a [u8],
    /// The delimiter, if a cell that reaches it needs no closer look; else a value that no byte has.
    plain_delimiter: u16,
    needles: [u8x16; 5],
    /// The marks not yet visited in the 64 bytes at `base`.
    marks: u64,
    base: usize,
    /// Where the next cell starts.
    pub at: usize,
}

impl<'a> Tokenizer<'a> {
    pub fn new(csv: &'a Csv, input: &'a [u8]) -> Self {
        let first = csv.delimiter.as_bytes()[0];
        let needles = [first, b'\n', b'\r', csv.quote.unwrap_or(first), csv.escape.unwrap_or(first)].map(u8x16::splat);
        let plain_delimiter = if csv.delimiter.len() == 1 && !csv.frame.trim { first.into() } else { u16::MAX };
        let mut tokenizer = Self { csv, input, plain_delimiter, needles, marks: 0, base: 0, at: 0 };
        tokenizer.marks = tokenizer.block(0);
        tokenizer
    }

    /// Appends the cells of the next record.
    #[inline(always)]
    pub fn record(&mut self, cells: &mut Vec<Cell>) -> Result<(), Stop> {
        // Copies that can stay in registers.
        let (input, delimiter) = (self.input, self.plain_delimiter);
        let (mut marks, mut base, mut start) = (self.marks, self.base, self.at);
        loop {
            while marks == 0 {
                base += 64;
                if base >= input.len() {
                    return Err(Stop::Incomplete);
                }
                marks = self.block(base);
            }
            let mark = base + marks.trailing_zeros() as usize;
            marks &= marks - 1;
            let byte = input[mark];
            if u16::from(byte) == delimiter {
                cells.push(Cell::new(start, mark));
                start = mark + 1;
                continue;
            }
            (self.marks, self.base) = (marks, base);
            if byte == b'\n' && delimiter != u16::MAX {
                cells.push(Cell::new(start, mark));
                self.at = mark + 1;
                return Ok(());
            }
            let (cell, last) = self.other_cell(start, mark)?;
            cells.push(cell);
            if last {
                return Ok(());
            }
            (marks, base, start) = (self.marks, self.base, self.at);
        }
    }

    /// Goes on after the line that holds `offset`.
    pub fn skip_line(&mut self, offset: usize) {
        self.go_to(offset + crate::format::line_at(self.input, offset).len() + 1);
    }

    pub fn go_to(&mut self, offset: usize) {
        (self.at, self.base, self.marks) = (offset, offset, self.block(offset));
    }

    /// The cell at `start`, whose first mark is `mark`, and whether it is the last of its record.
    fn other_cell(&mut self, mut start: usize, mut mark: usize) -> Result<(Cell, bool), Stop> {
        if self.csv.frame.trim {
            start += self.input[start..mark].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
        }
        if mark == start && Some(self.input[mark]) == self.csv.quote {
            return self.quoted_cell(start);
        }
        let mut escaped = false;
        loop {
            if let Some(last) = self.end_of_cell(mark) {
                let end =
                    if self.csv.frame.trim { start + self.input[start..mark].trim_ascii_end().len() } else { mark };
                return Ok((if escaped { Cell::escaped(start, end) } else { Cell::new(start, end) }, last));
            }
            if Some(self.input[mark]) == self.csv.escape {
                escaped = true;
                self.pass(mark + 2);
            }
            mark = self.next_mark()?;
        }
    }

    /// An escaped cell keeps its opening quote, by which [`unescape`] knows that quotes in it are doubled.
    fn quoted_cell(&mut self, open: usize) -> Result<(Cell, bool), Stop> {
        let (input, quote) = (self.input, self.input[open]);
        let mut escaped = false;
        let close = loop {
            let mark = self.next_mark()?;
            if input[mark] == quote && input.get(mark + 1) != Some(&quote) {
                break mark;
            }
            if input[mark] == quote || Some(input[mark]) == self.csv.escape {
                escaped = true;
                self.pass(mark + 2);
            }
        };
        let mark = self.next_mark()?;
        match self.end_of_cell(mark) {
            Some(last) if input[close + 1..mark].trim_ascii().is_empty() => {
                Ok((if escaped { Cell::escaped(open, close) } else { Cell::new(open + 1, close) }, last))
            }
            _ => Err(Stop::AfterQuote(close + 1)),
        }
    }

    /// If a cell ends at `mark`, moves past it and says whether the record ends too.
    #[inline(always)]
    fn end_of_cell(&mut self, mark: usize) -> Option<bool> {
        let (length, last) = match (&self.input[mark..], self.csv.delimiter.as_bytes()) {
            ([b'\r', b'\n', ..], _) => (2, true),
            ([b'\r' | b'\n', ..], _) => (1, true),
            ([byte, ..], [delimiter]) => ((byte == delimiter).then_some(1)?, false),
            (rest, delimiter) => (rest.starts_with(delimiter).then_some(delimiter.len())?, false),
        };
        self.at = mark + length;
        if length > 1 {
            self.pass(self.at);
        }
        Some(last)
    }

    #[inline(always)]
    fn next_mark(&mut self) -> Result<usize, Stop> {
        while self.marks == 0 {
            self.base += 64;
            if self.base >= self.input.len() {
                return Err(Stop::Incomplete);
            }
            self.marks = self.block(self.base);
        }
        let mark = self.base + self.marks.trailing_zeros() as usize;
        self.marks &= self.marks - 1;
        Ok(mark)
    }

    /// Forgets the marks before `offset`.
    fn pass(&mut self, offset: usize) {
        if offset - self.base < 64 {
            self.marks &= u64::MAX << (offset - self.base);
        } else {
            (self.base, self.marks) = (offset, self.block(offset));
        }
    }

    #[inline(always)]
    fn block(&self, base: usize) -> u64 {
        // The padding occurs nowhere in UTF-8, so it is no mark.
        let [a, b, c, d, e] = self.needles;
        bits(&window::<64>(self.input, base, 0xff), |_, lane| {
            lane.simd_eq(a) | lane.simd_eq(b) | lane.simd_eq(c) | lane.simd_eq(d) | lane.simd_eq(e)
        })
    }
}

/// Replaces `out` with the text of an escaped cell.
pub fn unescape(csv: &Csv, raw: &[u8], out: &mut Vec<u8>) {
    let quote = csv.quote.filter(|quote| raw.first() == Some(quote));
    let mut bytes = raw.iter().copied().skip(quote.is_some().into());
    out.clear();
    while let Some(byte) = bytes.next() {
        let escapes = Some(byte) == quote || Some(byte) == csv.escape;
        out.push(match if escapes { bytes.next() } else { None } {
            None => byte,
            Some(b'n') => b'\n',
            Some(b'r') => b'\r',
            Some(b't') => b'\t',
            Some(b'0') => 0,
            Some(next) => next,
        });
    }
}
