//! Java's `String.format`, in the root locale. Numbers are rounded half up from the digits that they print as.

use core::fmt::NumBuffer;
use std::io::Write;

use arrow_array::Array;
use freshet_data::column::{self, View};
use freshet_data::{Column, TypeKind};

use crate::coercion::exact_digits;
use crate::functions::strings::{char_count, prefix, write_char};
use crate::kernel::Fault;
use crate::text::{Cursor, Style, ValueWriter, shortest_digits, write_padded};
use crate::{Zone, decimal};

/// The most that a width or a precision may be.
const WIDEST: i64 = 1_000_000;

pub struct Format {
    /// Each conversion, after the text that comes before it.
    parts: Vec<(Vec<u8>, Conversion)>,
    end: Vec<u8>,
    scratch: Vec<u8>,
}

struct Conversion {
    argument: usize,
    flags: Vec<u8>,
    width: usize,
    precision: Option<usize>,
    letter: u8,
}

/// One of the values to format.
pub struct Argument<'a> {
    column: &'a Column,
    kind: &'a TypeKind,
    view: View<'a>,
    writer: ValueWriter<'a>,
}

impl<'a> Argument<'a> {
    pub fn new(column: &'a Column, kind: &'a TypeKind, zone: &Zone) -> Self {
        Self { column, kind, view: column::view(column), writer: ValueWriter::new(column, kind, Style::Cast, zone) }
    }
}

impl Format {
    /// `None` for a format that Java would reject.
    pub fn new(format: &str) -> Result<Option<Self>, Fault> {
        let (mut text, mut parts, mut plain) = (Cursor(format.as_bytes()), Vec::new(), Vec::new());
        let (mut next, mut last) = (0, None);
        while let Some(&byte) = text.0.split_off_first() {
            if byte != b'%' || text.skip(b'%') {
                plain.push(byte);
            } else if text.skip(b'n') {
                plain.push(b'\n');
            } else {
                let Some(conversion) = Conversion::read(&mut text, &mut next, last) else { return Ok(None) };
                if b"tTaAhH".contains(&conversion.letter) {
                    return Err(format!("PRINTF does not support %{}", char::from(conversion.letter)).into());
                }
                last = Some(conversion.argument);
                parts.push((std::mem::take(&mut plain), conversion));
            }
        }
        Ok(Some(Self { parts, end: plain, scratch: Vec::new() }))
    }

    /// `None` if a value is missing, or of the wrong type for its conversion.
    pub fn write(&mut self, arguments: &mut [Argument], row: usize, out: &mut Vec<u8>) -> Option<()> {
        for (before, conversion) in &self.parts {
            let argument = arguments.get_mut(conversion.argument)?;
            self.scratch.clear();
            conversion.write(argument, if argument.column.len() == 1 { 0 } else { row }, &mut self.scratch)?;
            if conversion.letter.is_ascii_uppercase() {
                self.scratch = String::from_utf8_lossy(&self.scratch).to_uppercase().into_bytes();
            }
            let padding = std::iter::repeat_n(b' ', conversion.width.saturating_sub(char_count(&self.scratch)));
            out.extend_from_slice(before);
            match conversion.has(b'-') {
                true => out.extend(self.scratch.iter().copied().chain(padding)),
                false => out.extend(padding.chain(self.scratch.iter().copied())),
            }
        }
        out.extend_from_slice(&self.end);
        Some(())
    }
}

impl Conversion {
    /// Reads `[index$][flags][width][.precision]letter`.
    fn read(text: &mut Cursor, next: &mut usize, last: Option<usize>) -> Option<Self> {
        let mut index = None;
        if text.0.get(text.digits()) == Some(&b'$') {
            index = Some((text.number(1..=9)? as usize).checked_sub(1)?);
            text.skip(b'$');
        }
        let flags = text.0.split_off(..text.0.iter().take_while(|flag| b"-#+ 0,(<".contains(flag)).count())?.to_vec();
        let bounded = |number: Option<i64>| number.filter(|number| *number <= WIDEST).map(|number| number as usize);
        let width = bounded(text.number(0..=9))?;
        let precision = if text.skip(b'.') { Some(bounded(text.number(1..=9))?) } else { None };
        let letter = *text.0.split_off_first()?;
        let argument = match index {
            _ if flags.contains(&b'<') => last?,
            Some(index) => index,
            None => std::mem::replace(next, *next + 1),
        };
        let (allowed, takes_precision): (&[u8], _) = match letter {
            b's' | b'S' | b'b' | b'B' | b'c' | b'C' | b't' | b'T' | b'a' | b'A' | b'h' | b'H' => (b"-<", true),
            b'd' => (b"-+ 0,(<", false),
            b'o' | b'x' | b'X' => (b"-#0<", false),
            b'f' | b'e' | b'E' | b'g' | b'G' => (b"-#+ 0,(<", true),
            _ => return None,
        };
        let valid = flags.iter().all(|flag| allowed.contains(flag) && (width > 0 || !b"-0".contains(flag)));
        (valid && (takes_precision || precision.is_none())).then_some(Self {
            argument,
            flags,
            width,
            precision,
            letter,
        })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    /// Writes into an empty buffer.
    fn write(&self, argument: &mut Argument, row: usize, out: &mut Vec<u8>) -> Option<()> {
        let (letter, null) = (self.letter.to_ascii_lowercase(), argument.column.is_null(row));
        match (letter, argument.view) {
            (b'b' | b's', View::Bool(values)) if !null => write!(out, "{}", values.value(row)).ok()?,
            (b'b', _) => write!(out, "{}", !null).ok()?,
            _ if null => out.extend_from_slice(b"null"),
            (b's', _) => argument.writer.write(row, out),
            (b'c', View::Int(values)) => write_char(out, char::from_u32(values.value(row).try_into().ok()?)?),
            (b'd', View::Int(values)) => {
                write!(out, "{}", values.value(row).unsigned_abs()).ok()?;
                self.decorate(values.value(row) < 0, out);
            }
            (b'o' | b'x', View::Int(values)) => {
                let unused = argument.kind.integer_range().map_or(0, |range| range.end().leading_zeros() - 1);
                let bits = (values.value(row) as u64) << unused >> unused;
                if letter == b'o' { write!(out, "{bits:o}") } else { write!(out, "{bits:x}") }.ok()?;
                let radix: &[u8] = if letter == b'o' { b"0" } else { b"0x" };
                self.surround(if self.has(b'#') { radix } else { b"" }, b"", out);
            }
            (b'f' | b'e' | b'g', View::Float(values)) if values.value(row).is_finite() => {
                let (digits, exponent) = shortest_digits(values.value(row));
                self.write_number(digits.into(), exponent, out);
                self.decorate(values.value(row).is_sign_negative(), out);
            }
            (b'f' | b'e' | b'g', View::Float(_)) => argument.writer.write(row, out),
            (b'f' | b'e' | b'g', View::Wide(values)) => {
                self.write_number(values.value(row).abs(), -i32::from(exact_digits(argument.kind)?.1), out);
                self.decorate(values.value(row) < 0, out);
            }
            _ => return None,
        }
        if let Some(precision) = self.precision.filter(|_| null || matches!(letter, b's' | b'b')) {
            out.truncate(prefix(out, precision).0);
        }
        Some(())
    }

    /// Writes `digits` times ten to the power `exponent`.
    fn write_number(&self, digits: i128, exponent: i32, out: &mut Vec<u8>) {
        let (letter, precision) = (self.letter.to_ascii_lowercase(), self.precision.unwrap_or(6) as i32);
        if letter == b'f' {
            return write_fixed(digits, exponent, precision, out);
        }
        let length = |digits: i128| digits.checked_ilog10().unwrap_or(0) as i32 + 1;
        let significant = if letter == b'e' { precision + 1 } else { precision.max(1) };
        let dropped = (length(digits) - significant).max(0);
        let (digits, exponent) = (decimal::shift(digits, -dropped).unwrap_or(0), exponent + dropped);
        let magnitude = if digits == 0 { 0 } else { length(digits) - 1 + exponent };
        if letter == b'g' && (-4..significant).contains(&magnitude) {
            return write_fixed(digits, exponent, significant - 1 - magnitude, out);
        }
        write_fixed(digits, exponent - magnitude, significant - 1, out);
        out.extend_from_slice(if magnitude < 0 { b"e-" } else { b"e+" });
        write_padded(out, magnitude.abs().into(), 2);
    }

    /// Adds to a number's digits the separators, sign and zeros that the flags ask for.
    fn decorate(&self, negative: bool, out: &mut Vec<u8>) {
        if self.has(b',') {
            (1..Cursor(out).digits()).rev().skip(2).step_by(3).for_each(|at| out.insert(at, b','));
        }
        match negative {
            true if self.has(b'(') => self.surround(b"(", b")", out),
            true => self.surround(b"-", b"", out),
            false if self.has(b'+') => self.surround(b"+", b"", out),
            false => self.surround(if self.has(b' ') { b" " } else { b"" }, b"", out),
        }
    }

    fn surround(&self, before: &[u8], after: &[u8], out: &mut Vec<u8>) {
        out.extend_from_slice(after);
        let zeros = if self.has(b'0') { self.width.saturating_sub(before.len() + out.len()) } else { 0 };
        out.splice(..0, before.iter().copied().chain(std::iter::repeat_n(b'0', zeros)));
    }
}

/// Writes into an empty buffer, with `places` digits after the point.
fn write_fixed(digits: i128, exponent: i32, places: i32, out: &mut Vec<u8>) {
    let (shift, places) = (exponent + places, places as usize);
    let digits = decimal::shift(digits, shift.min(0)).unwrap_or(0);
    out.extend_from_slice(digits.format_into(&mut NumBuffer::new()).as_bytes());
    out.resize(out.len() + if digits == 0 { 0 } else { shift.max(0) as usize }, b'0');
    out.splice(..0, std::iter::repeat_n(b'0', (places + 1).saturating_sub(out.len())));
    if places > 0 {
        out.insert(out.len() - places, b'.');
    }
}
