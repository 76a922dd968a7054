//! Making JSON text. The rules of `JSON_OBJECT` and `JSON_ARRAY` turn each value into its JSON, so their kernels only join.

use std::collections::BTreeMap;

use super::encoding::hex_pair;
use super::prelude::*;
use super::strings::write_char;
use crate::json::Json;
use crate::json::write::{self, SHORT_ESCAPES, separate, write_key};

pub const FUNCTIONS: &[Function] = &[
    function(
        "JSON_OBJECT",
        "JSON_OBJECT([KEY] 'name' VALUE value, ... [NULL | ABSENT ON NULL])",
        "An object, with its keys sorted.",
        object_rule,
    )
    .kernel(|args| join(args, b"{}", 2))
    .sees_nulls(),
    function(
        "JSON_ARRAY",
        "JSON_ARRAY(value, ... [ABSENT | NULL ON NULL])",
        "An array, by default without the NULLs.",
        |call| {
            let mut call = on_null(call)?;
            let values = call.args.split_off(1).into_iter().map(as_json).collect::<Result<Vec<_>>>()?;
            call.args.extend(values);
            call.gives(STRING)
        },
    )
    .kernel(|args| join(args, b"[]", 1))
    .sees_nulls(),
    function("JSON_STRING", "JSON_STRING(value)", "Any value as JSON.", |call| {
        let [value] = call.into_args()?;
        as_json(value)
    })
    .kernel(|args| args.write(write::writer(&args.columns[0], args.kind(0)))),
    function("JSON", "JSON(text)", "Marks text as JSON already, inside `JSON_OBJECT` or `JSON_ARRAY`.", |call| {
        call.takes(&[Text])?.gives_nullable(STRING)
    })
    .kernel(|args| {
        let texts = args.octets(0);
        args.try_write(|row, out| match texts.at(row).trim_ascii() {
            [] => Ok(false),
            text => Json::parse(text)
                .and_then(|(value, _)| value.write(out))
                .map(|()| true)
                .map_err(|_| "the text is not JSON".into()),
        })
    })
    .fallible(),
    function("JSON_QUOTE", "JSON_QUOTE(text)", "Text as a JSON string, in ASCII.", |call| {
        call.takes(&[Text])?.gives(STRING)
    })
    .kernel(|args| {
        let texts = args.texts(0);
        args.write(|row, out| {
            out.push(b'"');
            for unit in texts.at(row).encode_utf16() {
                match u8::try_from(unit) {
                    Ok(byte) if byte.is_ascii() && byte != b'/' && !write::needs_escape(byte) => out.push(byte),
                    _ => write::write_escape(out, unit, false),
                }
            }
            out.push(b'"');
        })
    }),
    function("JSON_UNQUOTE", "JSON_UNQUOTE(text)", "The text of a JSON string; any other text as it is.", |call| {
        call.takes(&[Text])?.gives(STRING)
    })
    .kernel(|args| {
        let texts = args.octets(0);
        args.write(|row, out| {
            let start = out.len();
            if unquote(texts.at(row), out).is_none() {
                out.truncate(start);
                out.extend_from_slice(texts.at(row));
            }
        })
    }),
];

/// The JSON of a value, or NULL. What the JSON functions make is JSON already.
fn as_json(value: Expr) -> Result<Expr> {
    match value.as_call() {
        Some(("JSON_OBJECT" | "JSON_ARRAY" | "JSON", _)) => Ok(value),
        _ if write::is_writable(&value.ty.kind) => {
            let ty = SqlType { kind: STRING, nullable: value.ty.nullable };
            Ok(Expr::raw("JSON_STRING", vec![value], ty))
        }
        _ => Err(Error::invalid(format!(
            "a value of type {} has no JSON form, because JSON's keys are text",
            value.ty.kind
        ))),
    }
}

fn on_null(call: Call) -> Result<Call> {
    let mut call = call.takes_many(&[Text], Any)?;
    call.args[0] = literal::string(call.keyword(0, &["NULL", "ABSENT"])?);
    Ok(call)
}

fn object_rule(call: Call) -> Result<Expr> {
    let mut call = on_null(call)?.only_if(|call| call.args.len() % 2 == 1)?;
    let (mut members, mut args) = (BTreeMap::new(), call.args.split_off(1).into_iter());
    while let (Some(key), Some(value)) = (args.next(), args.next()) {
        let name = key.as_text().ok_or_else(|| Error::invalid("the keys of JSON_OBJECT must be text literals"))?;
        members.insert(name.to_owned(), as_json(value)?);
    }
    call.args.extend(members.into_iter().flat_map(|(name, value)| [literal::string(&name), value]));
    call.gives(STRING)
}

/// Each item is `width` arguments: a value, after its key if it has one.
fn join(args: &Args, [open, close]: &[u8; 2], width: usize) -> Result<Column> {
    let for_null = (args.word(0) == "NULL").then_some("null");
    let item = |index: usize| ((width == 2).then(|| args.word(index - 1)), args.texts(index));
    let items: Vec<_> = (width..args.count()).step_by(width).map(item).collect();
    args.write(|row, out| {
        out.push(*open);
        for (key, values) in &items {
            let Some(value) = values.get(row).or(for_null) else { continue };
            match key {
                Some(key) => write_key(out, key),
                None => separate(out),
            }
            out.extend_from_slice(value.as_bytes());
        }
        out.push(*close);
    })
}

/// As Flink's, which lets bare quotes and line breaks pass.
fn unquote(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let mut rest = text.strip_circumfix(b"\"", b"\"")?;
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(rest.split_off(..at)?);
        if let Some(&(character, _)) = SHORT_ESCAPES.iter().find(|(_, letter)| rest.get(1) == Some(letter)) {
            out.push(character);
            rest = &rest[2..];
            continue;
        }
        let before = rest.len();
        let units = std::iter::from_fn(|| {
            let &[b'\\', b'u', a, b, c, d, ref after @ ..] = rest else { return None };
            let unit = u16::from_be_bytes([hex_pair(a, b)?, hex_pair(c, d)?]);
            rest = after;
            Some(unit)
        });
        char::decode_utf16(units).for_each(|character| write_char(out, character.unwrap_or('?')));
        if rest.len() == before {
            return None;
        }
    }
    out.extend_from_slice(rest);
    Some(())
}
