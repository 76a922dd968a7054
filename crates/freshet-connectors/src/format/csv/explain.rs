//! Says why a line of CSV is no row of the table, and which option would read it.

use freshet_data::{Error, TypeKind};

use super::tokenize::Stop;
use super::{Csv, frame};
use crate::format::{BadInput, excerpt, line_at};

const NO_ROW: &str = "if the line is a title, a header or a note, set 'csv.skip-first-lines' or 'csv.skip-last-lines'";

/// The row at `start` has `found` cells.
#[cold]
pub fn width(csv: &Csv, input: &[u8], start: usize, found: usize) -> BadInput {
    let (line, width) = (line_at(input, start), csv.frame.width);
    let cells = if found == 1 { "cell" } else { "cells" };
    let error = Error::failed(format!("the row has {found} {cells}, not {width}: {}", excerpt(line)));
    let hint = charset_hint(line)
        .or_else(|| delimiter_hint(csv, line))
        .or_else(|| header_hint(csv, line))
        .unwrap_or_else(|| match found < width {
            true => format!("every row needs a cell for each column; {NO_ROW}"),
            false => {
                "put quotes around a value that holds the delimiter, as 1,5 does, or declare a column for each cell"
                    .into()
            }
        });
    BadInput { offset: start, error: error.with_hint(hint) }
}

#[cold]
pub fn quote(csv: &Csv, input: &[u8], start: usize, stop: &Stop) -> BadInput {
    let (offset, problem) = match *stop {
        Stop::Incomplete => (start, "a quote is never closed"),
        Stop::AfterQuote(offset) => (offset, "text follows a closing quote"),
    };
    let error = Error::failed(format!("{problem} in {}", excerpt(line_at(input, start))));
    let hint = delimiter_hint(csv, line_at(input, start))
        .unwrap_or_else(|| "a quote inside a quoted cell is written twice; see also 'csv.escape-character'".into());
    BadInput { offset, error: error.with_hint(hint) }
}

/// Blames the whole line of a bad value, if that seems to be no row at all.
#[cold]
pub fn value(csv: &Csv, input: &[u8], fault: &mut BadInput) {
    let line = line_at(input, memchr::memrchr2(b'\n', b'\r', &input[..fault.offset]).map_or(0, |end| end + 1));
    let is_wordy = csv.frame.width > 1 && line.is_ascii() && !line.iter().any(u8::is_ascii_digit);
    let hint = charset_hint(line)
        .or_else(|| frame::is_total(csv, line).then(|| frame::TOTALS_HINT.to_owned()))
        .or_else(|| header_hint(csv, line))
        .or_else(|| is_wordy.then(|| format!("{NO_ROW}; or else {}", fault.error.hint().unwrap_or("correct it"))));
    if let Some(hint) = hint {
        fault.error = fault.error.clone().with_hint(hint);
    }
}

/// First lines that fit the table only by chance: in UTF-16, or with decimal commas between other delimiters.
pub fn chance_fit(csv: &Csv, input: &[u8]) -> Option<BadInput> {
    let first = (!csv.frame.has_header).then(|| line_at(input, 0))?;
    let has_lists = csv.fields.iter().any(|field| matches!(field.ty.kind, TypeKind::Array(_) | TypeKind::Row(_)));
    let has_decimal_comma = first.windows(3).any(|three| matches!(three, [b'0'..=b'9', b',', b'0'..=b'9']));
    let splits = |&other: &u8| {
        let mut lines = input.split(|&byte| byte == b'\n').take(5).filter(|line| !line.trim_ascii().is_empty());
        lines.all(|line| line.split(|&byte| byte == other).count() == csv.fields.len())
    };
    let other =
        b";\t|".iter().copied().filter(|_| csv.delimiter == "," && has_decimal_comma && !has_lists).find(splits);
    let hint = charset_hint(first).or_else(|| {
        let other = other?.escape_ascii();
        Some(format!("try 'csv.field-delimiter' = '{other}' and 'csv.decimal-separator' = ','"))
    })?;
    let error = Error::failed(format!("{} may be misread", excerpt(first)));
    Some(BadInput { offset: 0, error: error.with_hint(hint) })
}

fn charset_hint(line: &[u8]) -> Option<String> {
    (3 * line.iter().filter(|&&byte| byte == 0).count() > line.len())
        .then(|| "it looks like UTF-16; set 'source.charset' = 'UTF-16LE' or 'UTF-16BE'".to_owned())
}

fn delimiter_hint(csv: &Csv, line: &[u8]) -> Option<String> {
    let parts = |other: char| line.split(|&byte| char::from(byte) == other).count();
    let splits = |&other: &char| !csv.delimiter.contains(other) && parts(other) >= csv.fields.len().max(2);
    let other = frame::announced_delimiter(line).or_else(|| [',', ';', '\t', '|'].into_iter().find(splits))?;
    Some(format!("try 'csv.field-delimiter' = '{}'", other.escape_debug()))
}

/// For a line that holds the name of some column.
pub fn header_hint(csv: &Csv, line: &[u8]) -> Option<String> {
    let places = frame::places(csv, &frame::rough_cells(csv, line));
    places.iter().any(Option::is_some).then(|| match places.iter().position(Option::is_none) {
        Some(missing) => format!(
            "a header must name every column, and this lacks \"{}\"; to read cells by their order, set 'csv.skip-first-lines'",
            csv.fields[missing].name
        ),
        None => "only titles may be above a header; to pass over other lines, set 'csv.skip-first-lines'".to_owned(),
    })
}
