//! Says why text is not JSON, or why its objects may not be what the table means.

use freshet_data::{Error, Field};

use super::scan::{self, Syntax};
use crate::format::csv::loosely;
use crate::format::{BadInput, Cell, excerpt, line_at};

/// `record` is where the broken record starts.
#[cold]
pub fn syntax(input: &[u8], record: usize, syntax: &Syntax) -> BadInput {
    let (at, expected) = (syntax.at.min(input.len()), syntax.expected);
    // A line that was cut short is noticed on the next one, but the fault is its own.
    let end = record + input[record..at].trim_ascii_end().len();
    let cut_short = end > record
        && matches!(scan::byte(input, at), 0 | b'{' | b'\n')
        && input[end..].iter().take(at + 1 - end).any(|&byte| byte == b'\n');
    let (offset, message) = if cut_short {
        let line = line_at(input, record + memchr::memrchr(b'\n', &input[record..end]).map_or(0, |feed| feed + 1));
        (end, format!("not valid JSON: expected {expected} at the end of {}", excerpt(line)))
    } else {
        (at, format!("not valid JSON: expected {expected} at {}", excerpt(line_at(input, at))))
    };
    let hint = habit(&input[record..end], &input[at..]);
    BadInput { offset, error: hint.into_iter().fold(Error::failed(message), Error::with_hint) }
}

/// What people and other languages write, but JSON lacks.
fn habit(before: &[u8], rest: &[u8]) -> Option<&'static str> {
    let starts = |words: &[&str]| words.iter().any(|word| rest.starts_with(word.as_bytes()));
    let habits = [
        (starts(&["NaN", "Infinity"]), "JSON has no NaN or Infinity; write null, or the word in double quotes"),
        (starts(&["True", "False", "None"]), "JSON spells these true, false and null"),
        (starts(&["'", "“", "”", "‘"]), "JSON has only straight double quotes"),
        (starts(&["//", "/*", "#"]), "JSON has no comments; remove it"),
        (starts(&["```"]), "remove the Markdown code fence"),
        (before.ends_with(b",") && starts(&["}", "]"]), "remove the comma after the last member"),
        (before.is_empty() && starts(&[","]), "records have no commas between them, unless [ and ] enclose them all"),
    ];
    habits.into_iter().find_map(|(applies, hint)| applies.then_some(hint))
}

/// Whether the keys of `object` leave columns NULL that they seem meant for.
pub fn unmatched_keys(fields: &[Field], input: &[u8], object: Cell) -> Option<BadInput> {
    let (mut keys, mut scratch) = (Vec::new(), Vec::new());
    let scanned = scan::members(input, object.start(), |key, at| {
        keys.extend(scan::text(input, key, &mut scratch).map(|key| String::from_utf8_lossy(key).into_owned()));
        scan::value(input, at).map(Cell::end)
    });
    let first = scanned.ok().and(keys.first())?;
    let mut spare: foldhash::HashSet<_> = keys.iter().collect();
    let missing: Vec<_> = fields.iter().filter(|field| !spare.remove(&field.name)).collect();
    let spare: foldhash::HashMap<_, _> = spare.into_iter().map(|key| (loosely(key), key)).collect();
    let error = match missing.iter().find_map(|field| Some((&field.name, spare.get(&loosely(&field.name))?))) {
        Some((name, key)) => {
            Error::failed(format!("column \"{name}\" is NULL, since the key is {}", excerpt(key.as_bytes())))
                .with_hint("name the column exactly as the key, in back quotes if need be")
        }
        None if missing.len() == fields.len() => Error::failed(format!(
            "every column is NULL, since none is named as a key, such as {}",
            excerpt(first.as_bytes())
        ))
        .with_hint("if the rows lie under a key, declare that as an ARRAY<ROW<...>> column, and UNNEST it"),
        None => return None,
    };
    Some(BadInput { offset: object.start(), error })
}
