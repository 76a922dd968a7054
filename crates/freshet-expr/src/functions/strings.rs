//! Joining, cutting, padding and recasing text. Positions and lengths count Unicode code points, from 1.

use super::prelude::*;
use crate::coercion::max_length;
use crate::kernel::{MAX_VALUE_BYTES, TOO_LONG, append};

pub const FUNCTIONS: &[Function] = &[
    function("||", "a || b", "Joins two texts, or two byte strings.", join_rule).kernel(concat),
    function("CONCAT", "CONCAT(text, ...)", "Joins texts; NULL if any is NULL.", |call| {
        call.takes_many(&[Text], Text)?.gives(STRING)
    })
    .kernel(concat),
    function(
        "CONCAT_WS",
        "CONCAT_WS(separator, text, ...)",
        "Joins the texts that are not NULL, with a separator.",
        |call| call.takes_many(&[Text], Text)?.gives(STRING),
    )
    .kernel(|args| {
        let (separators, parts) = (args.texts(0), (1..args.count()).map(|index| args.texts(index)).collect::<Vec<_>>());
        args.write(|row, out| write_joined(out, separators.at(row), parts.iter().filter_map(|part| part.get(row))))
    })
    .strict_in_first(1),
    function("CHAR_LENGTH", "CHAR_LENGTH(text)", "The number of characters.", |call| call.takes(&[Text])?.gives(Int))
        .kernel(|args| {
            let texts = args.octets(0);
            let ascii = texts.whole().is_ascii();
            args.map(|row| if ascii { texts.at(row).len() } else { char_count(texts.at(row)) } as i64)
        }),
    function("CHARACTER_LENGTH", "CHARACTER_LENGTH(text)", "The same as `CHAR_LENGTH`.", |call| {
        call.forward("CHAR_LENGTH")
    }),
    function("UPPER", "UPPER(text)", "In upper case.", |call| call.takes(&[Text])?.gives_same())
        .kernel(|args| recase(args, <[u8]>::make_ascii_uppercase, str::to_uppercase)),
    function("LOWER", "LOWER(text)", "In lower case.", |call| call.takes(&[Text])?.gives_same())
        .kernel(|args| recase(args, <[u8]>::make_ascii_lowercase, str::to_lowercase)),
    function(
        "INITCAP",
        "INITCAP(text)",
        "Each run of ASCII letters and digits with only its first in upper case.",
        |call| call.takes(&[Text])?.gives_same(),
    )
    .kernel(|args| {
        let texts = args.octets(0);
        args.write(|row, out| {
            let mut in_word = false;
            out.extend(texts.at(row).iter().map(|byte| {
                match std::mem::replace(&mut in_word, byte.is_ascii_alphanumeric()) {
                    true => byte.to_ascii_lowercase(),
                    false => byte.to_ascii_uppercase(),
                }
            }));
        })
    }),
    function(
        "SUBSTRING",
        "SUBSTRING(text FROM start [FOR length]), SUBSTRING(text, start[, length])",
        "A part of the text. A negative start counts from the end; a negative length gives NULL.",
        |call| part_of(call.takes_optional(&[Text, Integer], &[Integer])?),
    )
    .kernel(substring),
    function("SUBSTR", "SUBSTR(text, start[, length])", "The same as `SUBSTRING`.", |call| call.forward("SUBSTRING")),
    function("LEFT", "LEFT(text, length)", "The first characters.", |call| part_of(call.takes(&[Text, Integer])?))
        .kernel(|args| {
            let (texts, lengths) = (args.octets(0), args.ints(1));
            args.map(|row| split_after(texts.at(row), lengths.at(row)).0)
        }),
    function("RIGHT", "RIGHT(text, length)", "The last characters.", |call| part_of(call.takes(&[Text, Integer])?))
        .kernel(|args| {
            let (texts, lengths) = (args.octets(0), args.ints(1));
            args.map(|row| split_after(texts.at(row), char_count(texts.at(row)) as i64 - lengths.at(row).max(0)).1)
        }),
    function(
        "TRIM",
        "TRIM([BOTH | LEADING | TRAILING] [characters] FROM text), TRIM(text)",
        "Without spaces, or any of the characters, at its ends.",
        |call| {
            if call.args.len() == 1 {
                return trim_shorthand(call, "BOTH");
            }
            let mut call = call.takes(&[Text, Text, Text])?;
            call.args[0] = literal::string(call.keyword(0, &["BOTH", "LEADING", "TRAILING"])?);
            let length = max_length(call.kind(2));
            call.gives(TypeKind::Varchar(length))
        },
    )
    .kernel(trim),
    function("LTRIM", "LTRIM(text[, characters])", "Trims the start.", |call| trim_shorthand(call, "LEADING")),
    function("RTRIM", "RTRIM(text[, characters])", "Trims the end.", |call| trim_shorthand(call, "TRAILING")),
    function("BTRIM", "BTRIM(text[, characters])", "Trims both ends.", |call| {
        crate::cast(trim_shorthand(call, "BOTH")?, &STRING)
    }),
    function(
        "LPAD",
        "LPAD(text, length, pad)",
        "Padded at the start, or cut, to a length. NULL for an empty pad.",
        pad_rule,
    )
    .kernel(|args| pad(args, true))
    .fails_if(has_varying_length),
    function(
        "RPAD",
        "RPAD(text, length, pad)",
        "Padded at the end, or cut, to a length. NULL for an empty pad.",
        pad_rule,
    )
    .kernel(|args| pad(args, false))
    .fails_if(has_varying_length),
    function("REPEAT", "REPEAT(text, count)", "The text so many times.", |call| {
        call.takes(&[Text, Integer])?.gives(STRING)
    })
    .kernel(|args| {
        let (texts, counts) = (args.octets(0), args.ints(1));
        args.try_write(|row, out| write_repeated(out, texts.at(row), counts.at(row).max(0) as usize).map(|()| true))
    })
    .fails_if(has_varying_length),
    function("REVERSE", "REVERSE(text)", "The characters in reverse order.", |call| {
        call.takes(&[Text])?.gives_nullable(STRING)
    })
    .kernel(|args| {
        let texts = args.texts(0);
        args.write(|row, out| texts.at(row).chars().rev().for_each(|character| write_char(out, character)))
    }),
    function(
        "OVERLAY",
        "OVERLAY(text PLACING other FROM start [FOR length])",
        "With `other` in place of so many characters, by default as many as it has.",
        |call| {
            let call = call.takes_optional(&[Text, Text, Integer], &[Integer])?;
            let length = joined_length(&call);
            call.gives(TypeKind::Varchar(length))
        },
    )
    .kernel(overlay),
    function(
        "TRANSLATE",
        "TRANSLATE(text, from, to)",
        "With each character of `from` replaced by the one at its place in `to`, or dropped if there is none.",
        |call| call.takes(&[Text, Text, Text])?.gives(STRING),
    )
    .kernel(|args| {
        let [texts, from, to] = [0, 1, 2].map(|index| args.texts(index));
        args.write(|row, out| {
            let (from, to) = (from.get(row).unwrap_or(""), to.get(row).unwrap_or(""));
            let translate =
                |old| from.chars().position(|listed| listed == old).map_or(Some(old), |at| to.chars().nth(at));
            texts.at(row).chars().filter_map(translate).for_each(|character| write_char(out, character));
        })
    })
    .strict_in_first(1),
    function("ASCII", "ASCII(text)", "The code of the first character, or 0 if there is none.", |call| {
        call.takes(&[Text])?.gives(Int)
    })
    .kernel(|args| {
        let texts = args.texts(0);
        args.map(|row| texts.at(row).chars().next().map_or(0, |first| first as i64))
    }),
    function("CHR", "CHR(code)", "The character with that code modulo 256; empty for a negative one.", |call| {
        call.takes(&[Integer])?.gives_nullable(STRING)
    })
    .kernel(|args| {
        let codes = args.ints(0);
        args.write(|row, out| {
            if codes.at(row) >= 0 {
                write_char(out, (codes.at(row) as u8).into());
            }
        })
    }),
    function("ELT", "ELT(position, text, ...)", "The text at a position among the rest, or NULL.", |call| {
        let mut call = call.takes_many(&[Integer, Octets], Octets)?;
        let kind = call.unify(1..call.args.len())?.kind;
        call.gives_nullable(kind)
    })
    .kernel(|args| {
        let positions = args.ints(0);
        args.pick(|row| usize::try_from(positions.at(row)).ok().filter(|position| (1..args.count()).contains(position)))
    })
    .strict_in_first(1),
];

#[inline]
fn starts_char(byte: u8) -> bool {
    byte as i8 >= -0x40
}

#[inline]
pub fn char_count(text: &[u8]) -> usize {
    text.iter().filter(|&&byte| starts_char(byte)).count()
}

/// The bytes and the characters in the first `chars` characters of UTF-8 text, or in all of it if it is shorter.
#[inline]
pub fn prefix(text: &[u8], chars: usize) -> (usize, usize) {
    let guess = chars.min(text.len());
    if text[..guess].is_ascii() {
        return (guess, guess);
    }
    let mut starts = text.iter().enumerate().filter(|(_, byte)| starts_char(**byte));
    starts.nth(chars).map_or_else(|| (text.len(), char_count(text)), |(end, _)| (end, chars))
}

/// The first `chars` characters, and the rest.
#[inline]
pub fn split_after(text: &[u8], chars: i64) -> (&[u8], &[u8]) {
    text.split_at(prefix(text, chars.max(0) as usize).0)
}

#[inline]
pub fn write_char(out: &mut Vec<u8>, character: char) {
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

pub fn write_joined<'a>(out: &mut Vec<u8>, separator: &str, parts: impl Iterator<Item = &'a str>) {
    for (index, part) in parts.enumerate() {
        append(out, if index > 0 { separator.as_bytes() } else { b"" });
        append(out, part.as_bytes());
    }
}

pub fn write_repeated(out: &mut Vec<u8>, text: &[u8], count: usize) -> Result<(), Fault> {
    let size = text.len().checked_mul(count).filter(|&size| size <= MAX_VALUE_BYTES).ok_or(TOO_LONG)?;
    let (start, end) = (out.len(), out.len() + size);
    out.extend_from_slice(&text[..text.len().min(size)]);
    while out.len() < end {
        out.extend_from_within(start..out.len().min(start + end - out.len()));
    }
    Ok(())
}

fn has_varying_length(expr: &Expr) -> bool {
    expr.args()[1].as_literal().is_none()
}

fn joined_length(call: &Call) -> u32 {
    (max_length(call.kind(0)) + max_length(call.kind(1))).min(TypeKind::MAX_LENGTH)
}

fn join_rule(call: Call) -> Result<Expr> {
    let binary = call.args.iter().any(|arg| arg.ty.kind.is_binary());
    let call = call.takes(if binary { &[Bytes, Bytes] } else { &[Text, Text] });
    let call = call.map_err(|error| error.with_hint("make other values text with CAST(... AS STRING)"))?;
    let length = joined_length(&call);
    let kind = match (call.kind(0), call.kind(1)) {
        _ if binary => TypeKind::Varbinary(length),
        (TypeKind::Char(_), TypeKind::Char(_)) => TypeKind::Char(length),
        _ => TypeKind::Varchar(length),
    };
    call.gives(kind)
}

fn concat(args: &Args) -> Result<Column> {
    let parts: Vec<_> = (0..args.count()).map(|index| args.octets(index)).collect();
    args.write(|row, out| parts.iter().for_each(|part| append(out, part.at(row))))
}

fn recase(args: &Args, ascii: fn(&mut [u8]), unicode: fn(&str) -> String) -> Result<Column> {
    let (texts, octets) = (args.texts(0), args.octets(0));
    if octets.whole().is_ascii() {
        let mut bytes = octets.whole().to_vec();
        ascii(&mut bytes);
        let offsets = texts.0.offsets().iter().map(|offset| offset - octets.spans.0[0]).collect();
        let array =
            arrow_array::StringArray::try_new(arrow_buffer::OffsetBuffer::new(offsets), bytes.into(), args.nulls())?;
        return Ok(std::sync::Arc::new(array));
    }
    args.write(|row, out| match (texts.at(row), out.len()) {
        (text, start) if text.is_ascii() => {
            out.extend_from_slice(text.as_bytes());
            ascii(&mut out[start..]);
        }
        (text, _) => out.extend_from_slice(unicode(text).as_bytes()),
    })
}

fn part_of(call: Call) -> Result<Expr> {
    let length = max_length(call.kind(0));
    call.gives_nullable(TypeKind::Varchar(length))
}

fn substring(args: &Args) -> Result<Column> {
    let (texts, starts, lengths) = (args.octets(0), args.ints(1), args.ints_or(2, &[i64::MAX]));
    args.map(|row| {
        let (text, length) = (texts.at(row), lengths.at(row));
        let skipped = match starts.at(row) {
            start @ 0.. => (start - 1).max(0),
            start => Some(char_count(text) as i64 + start).filter(|skipped| *skipped >= 0).unwrap_or(i64::MAX),
        };
        let rest = split_after(text, skipped).1;
        (length >= 0).then(|| if length as usize >= rest.len() { rest } else { split_after(rest, length).0 })
    })
}

fn trim_shorthand(call: Call, side: &str) -> Result<Expr> {
    let mut call = call.takes_optional(&[Text], &[Text])?;
    call.args.resize_with(2, || literal::string(" "));
    call.args.push(literal::string(side));
    call.args.reverse();
    call.forward("TRIM")
}

fn trim(args: &Args) -> Result<Column> {
    let (side, sets, texts) = (args.word(0), args.texts(1), args.texts(2));
    let (at_start, at_end) = (side != "TRAILING", side != "LEADING");
    args.map(|row| {
        let (set, text) = (sets.at(row), texts.at(row));
        let listed = |character| set.chars().any(|listed| listed == character);
        let text = if at_start { text.trim_start_matches(listed) } else { text };
        if at_end { text.trim_end_matches(listed) } else { text }
    })
}

fn pad_rule(call: Call) -> Result<Expr> {
    call.takes(&[Text, Integer, Text])?.gives_nullable(STRING)
}

fn pad(args: &Args, at_start: bool) -> Result<Column> {
    let (texts, lengths, pads) = (args.octets(0), args.ints(1), args.octets(2));
    args.try_write(|row, out| {
        let (text, pad) = (texts.at(row), pads.at(row));
        let (Ok(length), pad_chars @ 1..) = (usize::try_from(lengths.at(row)), char_count(pad)) else {
            return Ok(false);
        };
        let (kept, chars) = prefix(text, length);
        out.extend_from_slice(if at_start { b"" } else { &text[..kept] });
        write_repeated(out, pad, (length - chars) / pad_chars)?;
        out.extend_from_slice(&pad[..prefix(pad, (length - chars) % pad_chars).0]);
        out.extend_from_slice(if at_start { &text[..kept] } else { b"" });
        Ok(true)
    })
}

fn overlay(args: &Args) -> Result<Column> {
    let (texts, others, starts) = (args.octets(0), args.octets(1), args.ints(2));
    let lengths = (args.count() > 3).then(|| args.ints(3));
    args.write(|row, out| {
        let (text, other, start) = (texts.at(row), others.at(row), starts.at(row));
        let (before, rest) = split_after(text, start.saturating_sub(1));
        if start < 1 || rest.is_empty() {
            return out.extend_from_slice(text);
        }
        let length = lengths.map_or_else(|| char_count(other) as i64, |lengths| lengths.at(row));
        let after = if length < 0 { b"" } else { split_after(rest, length).1 };
        [before, other, after].iter().for_each(|part| out.extend_from_slice(part));
    })
}
