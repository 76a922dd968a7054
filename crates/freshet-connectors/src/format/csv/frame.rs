//! What stands around the rows of a CSV file: titles, a header, a row of totals.
//!
//! A header is a row that holds the name of every column, in any order and among any others. Only titles may be above
//! it: rows that are too short for the table, or at least half empty. A file with a header is one that people keep, so
//! their habits are allowed for in it. One without is read exactly as Flink reads it.

use foldhash::HashMap;
use freshet_data::Error;

use super::Csv;
use super::tokenize::{Stop, Tokenizer, unescape};
use crate::format::{BadInput, Cell, Footer, excerpt, line_at};

const MOST_TITLES: usize = 30;
const TOTALS: [&str; 5] = ["total", "totals", "grandtotal", "subtotal", "sum"];

/// How the rows of one file lie.
#[derive(Clone)]
pub struct Frame {
    /// The cells in a row, and the place of each field among them.
    pub width: usize,
    pub places: Vec<usize>,
    pub has_header: bool,
    /// The bytes of a header of several cells, which files that were joined end to end repeat.
    pub heading: Option<Box<[u8]>>,
    pub trim: bool,
    /// A row of no more bytes than this may be one that is to be skipped as empty.
    pub empty_bytes: usize,
}

impl Frame {
    pub fn plain(width: usize, trim: bool) -> Self {
        Self { width, places: (0..width).collect(), has_header: false, heading: None, trim, empty_bytes: 0 }
    }
}

/// A name as it is compared when nothing matches it better: `Order ID` is `order_id`.
pub fn loosely(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, ' ' | '_' | '-')).flat_map(char::to_lowercase).collect()
}

/// The delimiter that a line such as `sep=;` tells a spreadsheet.
pub fn announced_delimiter(line: &[u8]) -> Option<char> {
    str::from_utf8(line).ok()?.trim_matches('"').strip_prefix("sep=")?.parse().ok()
}

/// Where the rows start, and how they lie. `None` if it takes more of the file to tell.
pub fn find(csv: &Csv, input: &[u8], last: bool) -> Option<(usize, Frame)> {
    let after_line = |at: usize| {
        let end = at + line_at(input, at).len();
        input.len().min(end + 1 + usize::from(input[end..].starts_with(b"\r\n")))
    };
    let announces = announced_delimiter(line_at(input, 0)).is_some_and(|c| csv.delimiter.starts_with(c));
    let skipped = (0..csv.first_lines.max(announces.into())).fold(0, |at, _| after_line(at));
    let (mut tokenizer, mut cells, mut titles) = (Tokenizer::new(csv, input), Vec::new(), 0);
    while titles <= MOST_TITLES {
        let (start, line) = (tokenizer.at, line_at(input, tokenizer.at).trim_ascii());
        if start >= input.len() {
            last.then_some(())?;
            break;
        }
        if line.is_empty() || csv.comments && line.starts_with(b"#") {
            tokenizer.skip_line(start);
            continue;
        }
        titles += usize::from(start >= skipped);
        cells.clear();
        match tokenizer.record(&mut cells) {
            Err(Stop::Incomplete) if !last && start >= skipped => return None,
            Err(_) => {
                tokenizer.skip_line(start);
                continue;
            }
            Ok(()) => {}
        }
        let texts: Vec<_> = cells.iter().map(|&cell| text(csv, input, cell)).collect();
        if let Some(frame) = header(csv, &texts) {
            let heading = input.get(start..tokenizer.at).filter(|_| texts.len() > 1).map(Box::from);
            return (last || skipped < input.len()).then_some((skipped.max(tokenizer.at), Frame { heading, ..frame }));
        }
        let filled = texts.iter().filter(|text| !text.trim().is_empty()).count();
        if start >= skipped && texts.len() >= csv.fields.len() && 2 * filled > texts.len() {
            break;
        }
    }
    Some((skipped, Frame::plain(csv.fields.len(), csv.trim == Some(true))))
}

fn text(csv: &Csv, input: &[u8], cell: Cell) -> String {
    let mut text = cell.raw(input).unwrap_or_default().to_vec();
    if cell.plain(input).is_none() {
        unescape(csv, &text.clone(), &mut text);
    }
    String::from_utf8_lossy_owned(text)
}

fn header(csv: &Csv, names: &[String]) -> Option<Frame> {
    // After a space, a quote is not yet known to open a cell.
    let unquoted = |name: &String| name.strip_prefix(' ').map_or(name.as_str(), |name| bare(csv, name)).to_owned();
    let places: Vec<_> = places(csv, &Vec::from_iter(names.iter().map(unquoted))).into_iter().collect::<Option<_>>()?;
    let width = match names {
        _ if csv.extra_cells => places.iter().max()? + 1,
        [.., named, last] if csv.trailing_delimiter && last.trim().is_empty() && !named.is_empty() => names.len() - 1,
        _ => names.len(),
    };
    let is_spaced = width > 1 && names[1..width].iter().all(|name| name.starts_with(' '));
    let empty_bytes = if csv.keep_empty_rows { 0 } else { width * csv.delimiter.len() + 1 };
    Some(Frame { width, places, has_header: true, heading: None, trim: csv.trim.unwrap_or(is_spaced), empty_bytes })
}

/// For each field, the one of `names` that is its own.
pub fn places(csv: &Csv, names: &[String]) -> Vec<Option<usize>> {
    let (mut places, mut taken) = (vec![None; csv.fields.len()], vec![false; names.len()]);
    // Closer matches go first, for columns whose names differ only in case.
    for fold in [str::to_owned, str::to_lowercase, loosely] {
        let mut free = HashMap::default();
        for (place, name) in names.iter().enumerate().rev().filter(|(place, _)| !taken[*place]) {
            free.insert(fold(name.trim()), place);
        }
        free.remove("");
        for (field, place) in csv.fields.iter().zip(&mut places).filter(|(_, place)| place.is_none()) {
            *place = free.remove(&fold(&field.name)).inspect(|&place| taken[place] = true);
        }
    }
    places
}

/// Whether the line is blank, or is a row of only delimiters that is to be skipped.
pub fn is_empty(csv: &Csv, line: &[u8]) -> bool {
    let skips_rows = csv.frame.empty_bytes > 0;
    line.trim_ascii().is_empty()
        || skips_rows && line.chunks(csv.delimiter.len()).all(|c| c == csv.delimiter.as_bytes())
}

/// The cells of a line, as far as they hold no delimiter.
pub fn rough_cells(csv: &Csv, line: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(line).split(&csv.delimiter).map(|cell| bare(csv, cell).to_owned()).collect()
}

fn bare<'a>(csv: &Csv, cell: &'a str) -> &'a str {
    cell.trim().trim_matches(|c| Some(c) == csv.quote.map(char::from))
}

/// Whether the first cell that has any text says `Total` or the like.
pub fn is_total(csv: &Csv, line: &[u8]) -> bool {
    let first = rough_cells(csv, line).into_iter().find(|cell| !cell.is_empty());
    // With an odd number of quotes, it is the end of a cell that has line breaks.
    first.is_some_and(|cell| TOTALS.contains(&loosely(&cell).trim_end_matches(':')))
        && line.iter().filter(|&&byte| Some(byte) == csv.quote).count().is_multiple_of(2)
}

pub const TOTALS_HINT: &str = "if it sums up the others, set 'csv.skip-last-lines' = '1'";

/// The lines that are no rows if the file ends with `input`.
pub fn footer(csv: &Csv, input: &[u8]) -> Option<Footer> {
    let starts = memchr::memrchr2_iter(b'\n', b'\r', input).map(|end| end + 1).chain([0]);
    let mut filled = starts.filter(|&start| !is_empty(csv, line_at(input, start)));
    match csv.last_lines {
        Some(lines) => {
            Some(Footer { start: filled.nth(lines.checked_sub(1)?).unwrap_or(0), error: None, ignored: false })
        }
        None if csv.frame.has_header && csv.frame.width > 1 => {
            let start = filled.next().filter(|&start| is_total(csv, line_at(input, start)))?;
            let error = Error::failed(format!("the last row looks like a total: {}", excerpt(line_at(input, start))));
            let error = Some(error.with_hint(format!("{TOTALS_HINT}, or else '0' to read it")));
            Some(Footer { start, error, ignored: csv.lenient })
        }
        None => None,
    }
}

/// A row near the start that seems meant as a header, but is read as data.
pub fn unused_header(csv: &Csv, input: &[u8]) -> Option<BadInput> {
    let starts = [0].into_iter().chain(memchr::memchr_iter(b'\n', input).map(|end| end + 1));
    let is_header = |&start: &usize| match places(csv, &rough_cells(csv, line_at(input, start))) {
        places if start == 0 => places.iter().any(Option::is_some),
        places => places.len() > 1 && places.iter().all(Option::is_some),
    };
    let offset = starts.take(if csv.frame.has_header { 0 } else { 5 }).find(is_header)?;
    let line = line_at(input, offset);
    let error = Error::failed(format!("{} looks like a header, but is read as a row", excerpt(line)));
    Some(BadInput { offset, error: error.with_hint(super::explain::header_hint(csv, line)?) })
}

/// A first row below a header that seems to hold the units of the columns: a few short words, above a row with digits.
pub fn units(csv: &Csv, input: &[u8]) -> Option<BadInput> {
    let has_digits = |line: &[u8]| line.iter().any(u8::is_ascii_digit);
    let first = Some(line_at(input, 0)).filter(|line| csv.frame.has_header && !has_digits(line))?;
    let cells = rough_cells(csv, first);
    let is_terse = cells[0].is_empty() && cells.iter().all(|cell| cell.len() <= 6) && !is_empty(csv, first);
    (is_terse && has_digits(line_at(input[first.len()..].trim_ascii_start(), 0))).then(|| {
        let error = Error::failed(format!("{} looks like a line of units, but is read as a row", excerpt(first)));
        BadInput { offset: 0, error: error.with_hint("to pass over it, set 'csv.skip-first-lines' to its number") }
    })
}
