//! Finding, replacing and splitting at plain text, and asking what text is made of.

use memchr::memmem::{self, Finder};

use super::prelude::*;
use super::strings::{char_count, split_after, write_char};
use crate::text::parse_double;

pub const FUNCTIONS: &[Function] = &[
    function("POSITION", "POSITION(part IN text [FROM start])", "Where the part first is, or 0.", |call| {
        call.takes_optional(&[Text, Text], &[Integer])?.gives(Int)
    })
    .kernel(|args| {
        let (parts, texts, starts) = (Needles::new(args, 0), args.octets(1), args.ints_or(2, &[1]));
        args.map(|row| {
            let (text, skipped) = (texts.at(row), starts.at(row).saturating_sub(1));
            let (before, rest) = split_after(text, if parts.at(row).is_empty() { 0 } else { skipped });
            parts.find(row, rest).map_or(0, |at| position_of(text, before.len() + at))
        })
    }),
    function("LOCATE", "LOCATE(part, text[, start])", "The same as `POSITION`.", |call| call.forward("POSITION")),
    function(
        "INSTR",
        "INSTR(text, part[, start[, occurrence]])",
        "Where an occurrence of the part is, or 0. A negative start searches back from the end.",
        |call| call.takes_optional(&[Text, Text], &[Integer, Integer])?.gives(Int),
    )
    .kernel(instr)
    .fails_if(|expr| expr.args().len() == 4),
    function("STARTSWITH", "STARTSWITH(text, start)", "Whether text or bytes start so.", affix_rule).kernel(|args| {
        let (values, starts) = (args.octets(0), args.octets(1));
        args.test(|row| values.at(row).starts_with(starts.at(row)))
    }),
    function("ENDSWITH", "ENDSWITH(text, end)", "Whether text or bytes end so.", affix_rule).kernel(|args| {
        let (values, ends) = (args.octets(0), args.octets(1));
        args.test(|row| values.at(row).ends_with(ends.at(row)))
    }),
    function("REPLACE", "REPLACE(text, old, new)", "With `new` in place of every `old`.", |call| {
        call.takes(&[Text, Text, Text])?.gives(STRING)
    })
    .kernel(replace),
    function(
        "SPLIT",
        "SPLIT(text, separator)",
        "The pieces as an array; the characters, for an empty separator.",
        |call| call.takes(&[Text, Text])?.gives(TypeKind::Array(STRING.nullable().into())),
    )
    .kernel(|args| {
        let (texts, separators) = (args.texts(0), Needles::new(args, 1));
        args.build(|row, list| {
            let (text, pieces) = (texts.at(row), &mut list.children()[0]);
            if separators.at(row).is_empty() {
                text.split_inclusive(|_| true).for_each(|piece| pieces.push_bytes(piece.as_bytes()));
            } else {
                separators.split(row, text.as_bytes()).for_each(|piece| pieces.push_bytes(piece));
            }
            list.end_list();
            Ok(())
        })
    }),
    function("SPLIT_INDEX", "SPLIT_INDEX(text, separator, index)", "One piece, counted from 0, or NULL.", |call| {
        if !call.args.get(1).is_some_and(|separator| separator.ty.kind.is_integer()) {
            return call.takes(&[Text, Text, Integer])?.gives_nullable(STRING);
        }
        let [text, code, index] = call.into_args()?;
        crate::call("SPLIT_INDEX", vec![text, crate::call("CHR", vec![code])?, index])
    })
    .kernel(|args| {
        let (texts, separators, indices) = (args.octets(0), Needles::new(args, 1), args.ints(2));
        args.map(|row| {
            let (text, index) =
                (Some(texts.at(row)).filter(|text| !text.is_empty())?, usize::try_from(indices.at(row)).ok()?);
            match separators.at(row) {
                [] => text.split(u8::is_ascii_whitespace).nth(index),
                &[separator] => piece(&texts.data[texts.spans.at(row).start..], text.len(), separator, index),
                _ => separators.split(row, text).nth(index),
            }
        })
    }),
    function("IS_ALPHA", "IS_ALPHA(value)", "Whether it is text of letters only.", any_value)
        .kernel(|args| is_made_of(args, false, |text| text.chars().all(char::is_alphabetic)))
        .sees_nulls(),
    function("IS_DIGIT", "IS_DIGIT(value)", "Whether it is an integer, or text of digits only.", any_value)
        .kernel(|args| {
            is_made_of(args, args.kind(0).is_integer(), |text| text.bytes().all(|byte| byte.is_ascii_digit()))
        })
        .sees_nulls(),
    function("IS_DECIMAL", "IS_DECIMAL(value)", "Whether it is a number, or text that spells one.", any_value)
        .kernel(|args| {
            is_made_of(args, args.kind(0).is_numeric(), |text| parse_double(text.trim().as_bytes()).is_some())
        })
        .sees_nulls(),
];

/// The piece at `index` of the first `len` bytes of `data`. It finds the separators among 16 bytes at a time, reading on
/// past the text where it can.
#[inline]
fn piece(data: &[u8], len: usize, separator: u8, mut index: usize) -> Option<&[u8]> {
    let mut start = 0;
    for base in (0..len).step_by(16) {
        let padded = || std::array::from_fn(|at| data.get(base + at).copied().unwrap_or(0));
        let block = wide::u8x16::from_array(data[base..].first_chunk().copied().unwrap_or_else(padded));
        let mut found = block.simd_eq(wide::u8x16::splat(separator)).to_bitmask() & ((1 << (len - base).min(16)) - 1);
        while found != 0 {
            let end = base + found.trailing_zeros() as usize;
            if index == 0 {
                return Some(&data[start..end]);
            }
            (start, index, found) = (end + 1, index - 1, found & (found - 1));
        }
    }
    (index == 0).then(|| &data[start..len])
}

/// What an argument says to look for. A constant is made ready once for the batch.
struct Needles<'a> {
    values: kernel::Octets<'a>,
    constant: Option<Finder<'a>>,
}

impl<'a> Needles<'a> {
    fn new(args: &Args<'a>, index: usize) -> Self {
        let values = args.octets(index);
        Self { values, constant: (args.columns[index].len() == 1).then(|| Finder::new(values.at(0))) }
    }

    #[inline]
    fn at(&self, row: usize) -> &'a [u8] {
        self.values.at(row)
    }

    #[inline]
    fn find(&self, row: usize, text: &[u8]) -> Option<usize> {
        self.constant.as_ref().map_or_else(|| memmem::find(text, self.at(row)), |finder| finder.find(text))
    }

    /// The needle must not be empty. Empty text has no pieces.
    #[inline]
    fn split<'t>(&self, row: usize, text: &'t [u8]) -> impl Iterator<Item = &'t [u8]> {
        let (mut rest, length) = (Some(text).filter(|text| !text.is_empty()), self.at(row).len());
        std::iter::from_fn(move || {
            let text = rest?;
            let end = self.find(row, text);
            rest = end.map(|end| &text[end + length..]);
            Some(&text[..end.unwrap_or(text.len())])
        })
    }
}

/// The position of the character that starts at byte `at`.
pub fn position_of(text: &[u8], at: usize) -> i64 {
    char_count(&text[..at]) as i64 + 1
}

fn instr(args: &Args) -> Result<Column> {
    let (texts, parts, starts, counts) =
        (args.octets(0), Needles::new(args, 1), args.ints_or(2, &[1]), args.ints_or(3, &[1]));
    args.try_map(|row| {
        let (text, part, start) = (texts.at(row), parts.at(row), starts.at(row));
        let skipped =
            usize::try_from(counts.at(row).saturating_sub(1)).map_err(|_| "the occurrence must be positive")?;
        let found = match start {
            0 => None,
            _ if part.is_empty() => Some(if start > 0 { 0 } else { text.len() }),
            1.. => {
                let next = |from: usize| Some(from + parts.find(row, &text[from..])?);
                std::iter::successors(next(split_after(text, start - 1).0.len()), |at| next(at + 1)).nth(skipped)
            }
            _ => {
                let last = |end: usize| memmem::rfind(&text[..end], part);
                let end = split_after(text, char_count(text) as i64 + 1 + start).0.len();
                std::iter::successors(last(end), |at| last(at + part.len() - 1)).nth(skipped)
            }
        };
        Ok(found.map_or(0, |at| position_of(text, at)))
    })
}

fn affix_rule(call: Call) -> Result<Expr> {
    let binary = call.args.iter().any(|arg| arg.ty.kind.is_binary());
    call.takes(if binary { &[Bytes, Bytes] } else { &[Text, Text] })?.gives(BOOLEAN)
}

fn replace(args: &Args) -> Result<Column> {
    let (texts, old, new) = (args.texts(0), Needles::new(args, 1), args.octets(2));
    args.write(|row, out| {
        let (text, new) = (texts.at(row), new.at(row));
        if old.at(row).is_empty() {
            out.extend_from_slice(new);
            for character in text.chars() {
                write_char(out, character);
                kernel::append(out, new);
            }
            return;
        }
        for (index, piece) in old.split(row, text.as_bytes()).enumerate() {
            kernel::append(out, if index > 0 { new } else { b"" });
            out.extend_from_slice(piece);
        }
    })
}

fn any_value(call: Call) -> Result<Expr> {
    call.takes(&[Any])?.gives(BOOLEAN)
}

/// `other` is the answer for a value that is not text. NULL and empty text give false.
fn is_made_of(args: &Args, other: bool, test: fn(&str) -> bool) -> Result<Column> {
    if !args.kind(0).is_text() {
        return Ok(args.bools(&args.present(0) & &kernel::filled(other, args.len)));
    }
    let texts = args.texts(0);
    args.test(|row| texts.get(row).is_some_and(|text| !text.is_empty() && test(text)))
}
