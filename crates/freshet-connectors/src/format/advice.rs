//! Why a text is no value of its type, and what to try.

use freshet_data::{Error, TypeKind};
use freshet_expr::text;

use super::excerpt;

const NULL_WORDS: [&str; 7] = ["NA", "N/A", "NULL", "None", "NaN", "\\N", "-"];

#[cold]
pub fn not_a(kind: &TypeKind, text: &[u8]) -> Error {
    let hint = match str::from_utf8(text) {
        Ok(text) => cause(kind, text),
        Err(_) => "the text is not UTF-8; name a file's encoding, as in 'source.charset' = 'windows-1252'",
    };
    Error::failed(format!("cannot read {} as {kind}", excerpt(text))).with_hint(hint)
}

fn cause(kind: &TypeKind, text: &str) -> &'static str {
    let number = text::parse_double(text.as_bytes());
    match kind {
        _ if text.is_empty() => "an empty string is not NULL; write null, or set 'ignore-parse-errors' for the format",
        _ if NULL_WORDS.iter().any(|word| text.eq_ignore_ascii_case(word)) => {
            "if that stands for NULL, name it in 'csv.null-literal'; in JSON, write null"
        }
        _ if text.starts_with('#') && (text.ends_with(['!', '?', '#']) || text == "#N/A") => {
            "that is a spreadsheet's error; correct its formula, or name it in 'csv.null-literal'"
        }
        _ if kind.is_numeric() => number_cause(text, number),
        _ if kind.is_binary() => "binary values are written in Base64",
        TypeKind::Date | TypeKind::Timestamp(_) | TypeKind::TimestampLtz(_) => match number {
            Some(..100_000.0) => {
                "that may be a spreadsheet's number of a day; format its cells as dates, and save again"
            }
            Some(_) => "for a time since 1970, read a BIGINT and compute a column with TO_TIMESTAMP_LTZ",
            None if *kind != TypeKind::Date => {
                "write it like 2024-05-06 07:08:09.123, or give its spelling in the format's 'timestamp-pattern'"
            }
            None if text::parse_timestamp(text.as_bytes()).is_some() => "it has a time of day; declare a TIMESTAMP",
            None => "write it like 2024-05-06, or give its spelling in the format's 'date-pattern'",
        },
        TypeKind::Time(_) => "write it like 07:08:09, or give its spelling in the format's 'time-pattern'",
        TypeKind::Boolean => "write true or false, yes or no, or 1 or 0; or read a STRING and compute a column from it",
        _ => "correct the value or the column's type",
    }
}

fn number_cause(text: &str, number: Option<f64>) -> &'static str {
    let has_digits = text.contains(|c: char| c.is_ascii_digit());
    let is_unit = |c: char| !c.is_ascii_digit() && !"+-.,' ".contains(c);
    match number {
        Some(number) if number.is_finite() => "the number does not fit the type; declare the column with a wider one",
        Some(_) => "only FLOAT and DOUBLE hold infinity",
        None if text.contains(|c: char| c.is_numeric() && !c.is_ascii()) => {
            "its digits are not ASCII; type them as 0 to 9"
        }
        None if !has_digits => "correct the value or the column's type",
        None if text.starts_with(['−', '–']) => {
            "its minus sign is a typographic one; type -, or read a STRING and compute a column with REPLACE and CAST"
        }
        None if text.ends_with([')', '-']) => {
            "a negative number starts with -; save it so, or read a STRING and compute a column with REPLACE and CAST"
        }
        None if text.contains(is_unit) => {
            "a unit or a word stands with the number; read a STRING and compute a column with REGEXP_EXTRACT and CAST"
        }
        None => "write it like -1234.5, or read a STRING and compute a column with REPLACE and CAST",
    }
}
