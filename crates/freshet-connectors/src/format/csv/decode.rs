//! CSV records to columns. Blank lines are skipped.

use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use freshet_data::{ChangeBatch, Column, Result, TypeKind, column};
use freshet_expr::Zone;
use freshet_plan::TableColumn;

use super::tokenize::{Stop, Tokenizer, unescape};
use super::{Csv, explain, frame};
use crate::format::advice::not_a;
use crate::format::lines::hidden_faults;
use crate::format::parse::{Parser, Texts};
use crate::format::records::{self, Sifted};
use crate::format::{
    BadInput, Cell, DecodedLines, DecodedMessages, Decoder, Faults, Footer, MessageDecoder, Records, line_at, physical,
};

#[derive(Clone)]
pub struct CsvDecoder {
    csv: Csv,
    /// The fields that are read.
    wanted: Vec<usize>,
    parser: Parser,
    /// Row after row, the cells of each.
    cells: Vec<Cell>,
    joined: Vec<u8>,
}

impl CsvDecoder {
    pub fn new(csv: Csv, columns: &[TableColumn], zone: &Zone) -> Self {
        Self {
            wanted: physical(columns).collect(),
            parser: Parser::new(csv.lenient, zone.clone()).in_notation(csv.notation.clone()),
            cells: Vec::new(),
            joined: Vec::new(),
            csv,
        }
    }

    /// Finds the cells of up to `max_rows` rows. Returns the bytes that they took.
    fn tokenize(&mut self, input: &[u8], last: bool, max_rows: usize) -> (usize, Records) {
        let (csv, cells) = (&self.csv, &mut self.cells);
        let (mut tokenizer, mut records, mut rows) = (Tokenizer::new(csv, input), Records::default(), 0);
        cells.clear();
        while tokenizer.at < input.len() && rows < max_rows {
            let (start, first) = (tokenizer.at, cells.len());
            let fault = match row(csv, input, &mut tokenizer, cells) {
                Ok(false) => continue,
                Ok(true) => {
                    rows += 1;
                    records.add(start..tokenizer.at - 1, rows);
                    continue;
                }
                Err(Broken::Quote(Stop::Incomplete)) if !last => {
                    cells.truncate(first);
                    return (start, records);
                }
                Err(Broken::Quote(stop)) => {
                    // A stray quote may have swallowed good lines, so only the first is given up.
                    tokenizer.skip_line(start);
                    explain::quote(csv, input, start, &stop)
                }
                Err(Broken::Row(fault)) => fault,
            };
            cells.truncate(first);
            records.add_broken(start..tokenizer.at - 1, fault);
        }
        (tokenizer.at, records)
    }

    /// The columns of the cells that have been found.
    fn parse(&mut self, input: &[u8], records: Records) -> Result<Sifted> {
        let (csv, width, mut faults) = (&self.csv, self.csv.frame.width, Faults::default());
        let columns = self.wanted.iter().map(|&index| {
            let (field, first) = (&csv.fields[index], faults.0.len());
            let mut texts = CellTexts::new(csv, input, &self.cells, width, csv.frame.places[index]);
            let column = match &field.ty.kind {
                kind @ (TypeKind::Array(_) | TypeKind::Row(_)) => {
                    nested(&mut self.parser, kind, &mut texts, &mut faults)
                }
                kind => self.parser.sift(kind, &mut texts, &mut faults),
            };
            faults.place(first, "column", &field.name);
            column
        });
        let batch = ChangeBatch::inserts(columns.collect::<Result<_>>()?, self.cells.len() / width);
        faults.0.iter_mut().for_each(|fault| explain::value(csv, input, fault));
        records.sift(batch, self.wanted.iter().map(|&index| &csv.fields[index]), faults, csv.lenient)
    }
}

impl Decoder for CsvDecoder {
    fn header(&mut self, input: &[u8], last: bool) -> Option<usize> {
        let (length, frame) = frame::find(&self.csv, input, last)?;
        self.csv.frame = frame;
        Some(length)
    }

    fn footer(&self, input: &[u8]) -> Option<Footer> {
        frame::footer(&self.csv, input)
    }

    fn doubt(&mut self, input: &[u8], last: bool) -> Option<BadInput> {
        let hidden = self.csv.lenient.then(|| {
            let mut strict = self.clone();
            (strict.csv.lenient, strict.csv.pad_short_rows, strict.parser.lenient) = (false, false, false);
            hidden_faults(&mut strict, input, last)
        });
        hidden
            .flatten()
            .or_else(|| explain::chance_fit(&self.csv, input))
            .or_else(|| frame::unused_header(&self.csv, input))
            .or_else(|| frame::units(&self.csv, input))
    }

    fn decode(&mut self, input: &[u8], last: bool, max_rows: usize) -> Result<DecodedLines> {
        let (length, records) = self.tokenize(input, last, max_rows);
        Ok(self.parse(input, records)?.lines(length))
    }
}

impl MessageDecoder for CsvDecoder {
    fn decode(&mut self, messages: &[&[u8]]) -> Result<DecodedMessages> {
        let (mut input, mut records) = (std::mem::take(&mut self.joined), Records::default());
        records::join(messages, *b"\n", &mut input)?;
        let (csv, cells) = (&self.csv, &mut self.cells);
        let (mut tokenizer, mut rows) = (Tokenizer::new(csv, &input), 0);
        cells.clear();
        'messages: for message in messages {
            let (start, earlier) = (tokenizer.at, rows);
            let end = start + message.len();
            while tokenizer.at <= end {
                let line = tokenizer.at;
                let fault = match row(csv, &input, &mut tokenizer, cells) {
                    Ok(found) if tokenizer.at <= end + 1 => {
                        rows += usize::from(found);
                        continue;
                    }
                    Err(Broken::Row(fault)) if tokenizer.at <= end + 1 => fault,
                    Err(Broken::Quote(stop @ Stop::AfterQuote(offset))) if offset <= end => {
                        explain::quote(csv, &input, line, &stop)
                    }
                    // The row ran on into the next message.
                    _ => explain::quote(csv, &input, line, &Stop::Incomplete),
                };
                rows = earlier;
                cells.truncate(rows * csv.frame.width);
                records.add_broken(start..end, fault);
                tokenizer.go_to(end + 1);
                continue 'messages;
            }
            records.add(start..end, rows);
        }
        let sifted = self.parse(&input, records)?;
        self.joined = input;
        Ok(sifted.messages())
    }
}

enum Broken {
    Quote(Stop),
    /// The tokenizer has passed the row.
    Row(BadInput),
}

/// Adds a cell for each field, and says so, unless the next record is blank, a comment or the header again.
#[inline(always)]
fn row(csv: &Csv, input: &[u8], tokenizer: &mut Tokenizer<'_>, cells: &mut Vec<Cell>) -> Result<bool, Broken> {
    let (start, first, width) = (tokenizer.at, cells.len(), csv.frame.width);
    if csv.comments && line_at(input, start).trim_ascii_start().starts_with(b"#") {
        tokenizer.skip_line(start);
        return Ok(false);
    }
    tokenizer.record(cells).map_err(Broken::Quote)?;
    if csv.frame.heading.as_deref().is_some_and(|heading| input.get(start..tokenizer.at) == Some(heading)) {
        cells.truncate(first);
        return Ok(false);
    }
    if cells.len() - first == width && width > 1 && tokenizer.at - start > csv.frame.empty_bytes {
        return Ok(true);
    }
    fit_row(csv, input, start, cells, first).map_err(Broken::Row)
}

/// Leaves the row at `start`, whose cells begin at `first`, with a cell for each field, or with none if it is blank.
fn fit_row(csv: &Csv, input: &[u8], start: usize, cells: &mut Vec<Cell>, first: usize) -> Result<bool, BadInput> {
    let (width, found) = (csv.frame.width, cells.len() - first);
    let blank = |cell: Cell| cell.plain(input).is_some_and(|text| text.trim_ascii().is_empty());
    let keep = match found {
        _ if (found == 1 || csv.frame.empty_bytes > 0) && frame::is_empty(csv, line_at(input, start)) => false,
        _ if found == width => true,
        _ if found < width && csv.pad_short_rows => true,
        _ if found > width && csv.extra_cells => true,
        _ if found == width + 1 && csv.trailing_delimiter && blank(cells[first + width]) => true,
        _ => return Err(explain::width(csv, input, start, found)),
    };
    cells.resize(first + if keep { width } else { 0 }, Cell::ABSENT);
    Ok(keep)
}

/// The cell at one place of every row.
struct CellTexts<'a> {
    csv: &'a Csv,
    input: &'a [u8],
    cells: &'a [Cell],
    width: usize,
    place: usize,
    /// Whether any text stands for NULL.
    nullable: bool,
    unescaped: Vec<u8>,
}

impl<'a> CellTexts<'a> {
    fn new(csv: &'a Csv, input: &'a [u8], cells: &'a [Cell], width: usize, place: usize) -> Self {
        Self {
            csv,
            input,
            cells,
            width,
            place,
            nullable: csv.null.is_some() || csv.empty_is_null,
            unescaped: Vec::new(),
        }
    }

    #[inline(always)]
    fn is_null(&self, text: &[u8]) -> bool {
        // Comparing byte by byte keeps a call to `memcmp` out of the loop.
        let same = |null: &String| null.len() == text.len() && null.bytes().zip(text).all(|(a, b)| a == *b);
        self.nullable && (self.csv.null.as_ref().is_some_and(same) || (self.csv.empty_is_null && text.is_empty()))
    }

    #[cold]
    fn unescaped(&mut self, cell: Cell) -> Option<&[u8]> {
        let raw = cell.raw(self.input).filter(|raw| !self.is_null(raw))?;
        unescape(self.csv, raw, &mut self.unescaped);
        (!self.is_null(&self.unescaped)).then_some(&self.unescaped)
    }
}

impl Texts for CellTexts<'_> {
    const BLANK_IS_NULL: bool = true;

    fn len(&self) -> usize {
        self.cells.len() / self.width
    }

    #[inline(always)]
    fn text(&mut self, row: usize) -> Option<&[u8]> {
        let cell = self.cells[row * self.width + self.place];
        match cell.plain(self.input) {
            Some(text) => (!self.is_null(text)).then_some(text),
            None => self.unescaped(cell),
        }
    }

    fn offset(&self, row: usize) -> usize {
        self.cells[row * self.width + self.place].start()
    }
}

/// An `ARRAY` or a `ROW`: each cell is split, and the pieces are parsed as cells of their own.
fn nested(parser: &mut Parser, kind: &TypeKind, texts: &mut CellTexts<'_>, faults: &mut Faults) -> Result<Column> {
    let (csv, rows) = (texts.csv, texts.len());
    let width = if let TypeKind::Row(fields) = kind { Some(fields.len()) } else { None };
    let (mut joined, mut starts, mut pieces, mut offsets) = (Vec::new(), Vec::new(), Vec::new(), vec![0]);
    let mut nulls = NullBufferBuilder::new(rows);
    let finder = memchr::memmem::Finder::new(&csv.element_delimiter);
    for row in 0..rows {
        let (first, offset) = (pieces.len(), texts.offset(row));
        starts.push(joined.len());
        let text = texts.text(row);
        let mut valid = text.is_some_and(|text| width.is_none() || !text.is_empty());
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            let mut start = 0;
            for end in finder.find_iter(text).chain([text.len()]) {
                pieces.push(Cell::new(joined.len() + start, joined.len() + end));
                start = end + finder.needle().len();
            }
            joined.extend_from_slice(text);
            if width.is_some_and(|width| width != pieces.len() - first) && !parser.lenient {
                faults.add(offset, not_a(kind, text));
            }
            valid = true;
        }
        if let Some(width) = width {
            pieces.resize(first + width, Cell::ABSENT);
        }
        nulls.append(valid);
        offsets.push(pieces.len() as i32);
    }
    let mut parse = |kind: &TypeKind, width: usize, place: usize| {
        let first = faults.0.len();
        let column = parser.sift(kind, &mut CellTexts::new(csv, &joined, &pieces, width, place), faults);
        for fault in &mut faults.0[first..] {
            fault.offset = texts.offset(starts.partition_point(|&start| start <= fault.offset) - 1);
        }
        column
    };
    match kind {
        TypeKind::Row(fields) => {
            let members = fields.iter().enumerate().map(|(place, field)| parse(&field.ty.kind, fields.len(), place));
            column::from_structs(members.collect::<Result<_>>()?, rows, nulls.finish())
        }
        TypeKind::Array(element) => {
            let elements = parse(&element.kind, 1, 0)?;
            Ok(column::from_lists(OffsetBuffer::new(offsets.into()), elements, nulls.finish()))
        }
        _ => unreachable!("{kind} has no members"),
    }
}
