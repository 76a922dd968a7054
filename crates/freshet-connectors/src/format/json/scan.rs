//! Finds where JSON values end, checking their syntax, and undoes the escapes in strings.
//!
//! As in Flink, a string may hold control characters other than a line feed.

use freshet_expr::text;
use wide::u8x16;

use crate::format::cell::{Cell, bits, window};

/// The deepest nesting of a value that is skipped or read as text.
const MAX_DEPTH: usize = 200;

/// If `at` is the end of the input, more of it might complete the value.
#[derive(Debug)]
pub struct Syntax {
    pub at: usize,
    pub expected: &'static str,
}

pub type Scan<T> = Result<T, Syntax>;

#[inline(always)]
pub fn byte(input: &[u8], at: usize) -> u8 {
    input.get(at).copied().unwrap_or(0)
}

#[inline(always)]
pub fn skip_space(input: &[u8], mut at: usize) -> usize {
    while matches!(byte(input, at), b' ' | b'\n' | b'\r' | b'\t') {
        at += 1;
    }
    at
}

/// The value at or after `at`. A string's cell includes its quotes.
#[inline(always)]
pub fn value(input: &[u8], at: usize) -> Scan<Cell> {
    match byte(input, at) {
        b'"' => string(input, at),
        b'0'..=b'9' => number(input, at, at),
        _ => other_value(input, at, 0),
    }
}

fn other_value(input: &[u8], at: usize, depth: usize) -> Scan<Cell> {
    let at = skip_space(input, at);
    let end = match &input[at..] {
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => at + 4,
        [b'f', b'a', b'l', b's', b'e', ..] => at + 5,
        [b'"', ..] => return string(input, at),
        [b'0'..=b'9', ..] => return number(input, at, at),
        [b'-', ..] => return number(input, at, at + 1),
        [b'[' | b'{', ..] if depth == MAX_DEPTH => {
            return Err(Syntax { at, expected: "at most 200 levels of nesting" });
        }
        [b'[', ..] => elements(input, at, |at| inner_end(input, at, depth))?,
        [b'{', ..] => members(input, at, |_, at| inner_end(input, at, depth))?,
        _ => return Err(Syntax { at, expected: "a value" }),
    };
    Ok(Cell::new(at, end))
}

#[inline(always)]
fn inner_end(input: &[u8], at: usize, depth: usize) -> Scan<usize> {
    if byte(input, at) == b'"' { string(input, at) } else { other_value(input, at, depth + 1) }.map(Cell::end)
}

#[inline(always)]
fn number(input: &[u8], start: usize, first_digit: usize) -> Scan<Cell> {
    let mut end = digits(input, first_digit)?;
    if byte(input, end) == b'.' {
        end = digits(input, end + 1)?;
    }
    if byte(input, end) | 0x20 == b'e' {
        end = digits(input, end + 1 + usize::from(matches!(byte(input, end + 1), b'+' | b'-')))?;
    }
    Ok(Cell::new(start, end))
}

/// The end of one or more digits.
#[inline(always)]
fn digits(input: &[u8], start: usize) -> Scan<usize> {
    let mut at = start;
    loop {
        let digits = bits(&window::<16>(input, at, b'\n'), |_, lane| {
            let values = lane - u8x16::splat(b'0');
            values.min(u8x16::splat(9)).simd_eq(values)
        });
        let count = digits.trailing_ones() as usize;
        at += count;
        if count < 16 {
            return if at > start { Ok(at) } else { Err(Syntax { at, expected: "a digit" }) };
        }
    }
}

#[inline(always)]
fn string(input: &[u8], open: usize) -> Scan<Cell> {
    let stop = string_stop(input, open + 1);
    if byte(input, stop) == b'"' { Ok(Cell::new(open, stop + 1)) } else { escaped_string(input, open, stop) }
}

/// The next quote, backslash or line feed, or the end of the input.
#[inline(always)]
fn string_stop(input: &[u8], mut at: usize) -> usize {
    loop {
        let stops = bits(&window::<32>(input, at, b'\n'), |_, lane| {
            lane.simd_eq(u8x16::splat(b'"')) | lane.simd_eq(u8x16::splat(b'\\')) | lane.simd_eq(u8x16::splat(b'\n'))
        });
        if stops != 0 {
            return at + stops.trailing_zeros() as usize;
        }
        at += 32;
    }
}

fn escaped_string(input: &[u8], open: usize, mut at: usize) -> Scan<Cell> {
    loop {
        let length = match &input[at..] {
            [b'"', ..] => return Ok(Cell::escaped(open, at + 1)),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
            rest if code_unit(rest).is_some() => 6,
            [b'\\', ..] => return Err(Syntax { at, expected: "an escape such as \\n or \\u00e9" }),
            _ => return Err(Syntax { at, expected: "a closing quote" }),
        };
        at = string_stop(input, at + length);
    }
}

/// The `\uXXXX` that `text` starts with.
fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.get(..4)?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}

/// From an object's `{` if `first`, or else from the end of a member, finds the next key and where its value starts. At
/// the object's end there is no key, and the offset is that after the `}`.
#[inline]
pub fn next_key(input: &[u8], at: usize, first: bool) -> Scan<(Option<Cell>, usize)> {
    let mut at = skip_space(input, at + usize::from(first));
    match byte(input, at) {
        b'}' => return Ok((None, at + 1)),
        _ if first => {}
        b',' => at = skip_space(input, at + 1),
        _ => return Err(Syntax { at, expected: "a comma or }" }),
    }
    if byte(input, at) != b'"' {
        return Err(Syntax { at, expected: "a key in double quotes" });
    }
    let key = string(input, at)?;
    let at = skip_space(input, key.end());
    if byte(input, at) == b':' {
        Ok((Some(key), skip_space(input, at + 1)))
    } else {
        Err(Syntax { at, expected: "a colon" })
    }
}

/// Gives `member` each key of the object at `open` and the start of its value, and is told where that value ends.
/// Returns the end of the object.
pub fn members(input: &[u8], open: usize, mut member: impl FnMut(Cell, usize) -> Scan<usize>) -> Scan<usize> {
    let mut next = next_key(input, open, true)?;
    while let (Some(key), at) = next {
        next = next_key(input, member(key, at)?, false)?;
    }
    Ok(next.1)
}

/// Like [`members`], for the array at `open`.
pub fn elements<E: From<Syntax>>(
    input: &[u8],
    open: usize,
    mut element: impl FnMut(usize) -> Result<usize, E>,
) -> Result<usize, E> {
    let mut at = skip_space(input, open + 1);
    if byte(input, at) == b']' {
        return Ok(at + 1);
    }
    loop {
        at = skip_space(input, element(at)?);
        match byte(input, at) {
            b',' => at = skip_space(input, at + 1),
            b']' => return Ok(at + 1),
            _ => return Err(Syntax { at, expected: "a comma or ]" }.into()),
        }
    }
}

/// The text of a value: a string's contents, or else compact JSON. `None` for a null or an absent value.
#[inline(always)]
pub fn text<'a>(input: &'a [u8], cell: Cell, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    match cell.plain(input) {
        Some([b'"', text @ .., _]) => Some(text),
        Some([b'n', ..]) => None,
        Some([b'[' | b'{', ..]) | None => {
            let raw = cell.raw(input)?;
            scratch.clear();
            if raw[0] == b'"' {
                unescape(raw, scratch)
            } else {
                compact(raw, scratch)
            }
            Some(scratch)
        }
        literal => literal,
    }
}

/// Appends the contents of a checked string. Half a surrogate pair becomes U+FFFD.
fn unescape(quoted: &[u8], out: &mut Vec<u8>) {
    let mut rest = &quoted[1..quoted.len() - 1];
    while let Some(backslash) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..backslash]);
        rest = &rest[backslash..];
        if rest[1] == b'u' {
            let units = std::iter::from_fn(|| code_unit(rest).inspect(|_| rest = &rest[6..]));
            for c in char::decode_utf16(units) {
                out.extend_from_slice(c.unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]).as_bytes());
            }
            continue;
        }
        out.push(match rest[1] {
            b'b' => 8,
            b'f' => 12,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            plain => plain,
        });
        rest = &rest[2..];
    }
    out.extend_from_slice(rest);
}

/// Appends checked JSON as Flink writes it again: without spaces, and with strings and fractions in one spelling.
fn compact(json: &[u8], out: &mut Vec<u8>) {
    let (mut at, mut contents) = (0, Vec::new());
    while at < json.len() {
        let scalar = matches!(json[at], b'"' | b'-' | b'0'..=b'9').then(|| value(json, at).ok()).flatten();
        let token = &json[at..scalar.map_or(at + 1, Cell::end)];
        match token[0] {
            b'"' => {
                contents.clear();
                unescape(token, &mut contents);
                super::encode::write_string(&contents, out);
            }
            _ if scalar.is_some() && token.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => {
                match text::parse_double(token).filter(|value| value.is_finite()) {
                    Some(value) => text::write_double(out, value),
                    None => out.extend_from_slice(token),
                }
            }
            _ => out.extend_from_slice(token.trim_ascii()),
        }
        at += token.len();
    }
}
