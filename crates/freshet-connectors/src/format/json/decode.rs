//! JSON records to change batches.
//!
//! A record is an object, or an array of objects that gives a row for each. Any white space may lie between and inside
//! records. A record that is not JSON costs only its first line, or its message.

use freshet_data::{ChangeBatch, ChangeKind, Error, Field, Result, TypeKind};
use freshet_expr::Zone;
use freshet_plan::TableColumn;

use super::changes::{ChangeReader, Metadata};
use super::columns::{ColumnReader, Values};
use super::object::{ObjectReader, slots};
use super::scan::{self, Scan, Syntax};
use super::{Json, explain};
use crate::format::lines::hidden_faults;
use crate::format::parse::Parser;
use crate::format::records::{self, Sifted};
use crate::format::{
    BadInput, Cell, DecodedLines, DecodedMessages, Decoder, Faults, MessageDecoder, Records, line_at, physical,
};

/// The cells of the records read so far, and the rows among them.
#[derive(Default)]
pub struct Tape {
    pub cells: Vec<Cell>,
    /// Where each row's slots start.
    pub rows: Vec<u32>,
    /// For a changelog format, each row's kind and where the slots of its whole record start.
    pub kinds: Vec<ChangeKind>,
    pub records: Vec<u32>,
}

impl Tape {
    fn truncate(&mut self, cells: usize, rows: usize) {
        self.cells.truncate(cells);
        self.rows.truncate(rows);
        self.kinds.truncate(rows);
        self.records.truncate(rows);
    }
}

pub enum Fault {
    Syntax(Syntax),
    /// The JSON is sound, but is not a record of the format.
    Record(Error),
}

impl From<Syntax> for Fault {
    fn from(syntax: Syntax) -> Self {
        Self::Syntax(syntax)
    }
}

enum Origin {
    /// A slot of the row.
    Row(usize),
    /// A slot of the whole record.
    Record(usize, &'static Metadata),
}

pub struct JsonDecoder {
    /// All of the table's.
    fields: Vec<Field>,
    outputs: Vec<(Field, Origin)>,
    row: ObjectReader,
    changes: Option<ChangeReader>,
    columns: ColumnReader,
    tape: Tape,
    joined: Vec<u8>,
}

impl JsonDecoder {
    pub fn new(json: &Json, columns: &[TableColumn], zone: &Zone) -> Result<Self> {
        let fields: Vec<_> = physical(columns).map(|index| json.fields[index].clone()).collect();
        let row = TypeKind::Row(fields.clone().into());
        let changes = json.envelope.as_ref().map(|envelope| ChangeReader::new(envelope, &row));
        let mut fields = slots(&fields);
        let outputs = columns.iter().map(|column| match column {
            TableColumn::Physical(_) => fields.next().map(|(field, slot)| (field.clone(), Origin::Row(slot))),
            TableColumn::Metadata(key) => {
                let (slot, metadata) = changes.as_ref()?.metadata(key)?;
                Some((Field::new(key, metadata.kind().nullable()), Origin::Record(slot, metadata)))
            }
        });
        Ok(Self {
            fields: json.fields.clone(),
            outputs: outputs
                .collect::<Option<_>>()
                .ok_or_else(|| Error::internal("the format has no such metadata"))?,
            row: ObjectReader::new(&row),
            changes,
            columns: ColumnReader {
                parser: Parser::new(json.lenient, zone.clone()).in_notation(json.notation.clone()),
                fail_on_missing: json.fail_on_missing,
                faults: Faults::default(),
            },
            tape: Tape::default(),
            joined: Vec::new(),
        })
    }

    /// Reads the record at `at` onto the tape, and returns where it ends.
    #[inline]
    fn record(&mut self, input: &[u8], at: usize) -> Result<usize, Fault> {
        if let Some(changes) = &mut self.changes {
            let mut change = |at| changes.record(input, at, &mut self.row, &mut self.tape);
            return if input[at] == b'[' { scan::elements(input, at, change) } else { change(at) };
        }
        let mut object = |at| -> Scan<usize> {
            if scan::byte(input, at) != b'{' {
                return Err(Syntax { at, expected: "an object" });
            }
            self.tape.rows.push(self.tape.cells.len() as u32);
            self.row.append(input, at, &mut self.tape.cells)
        };
        Ok(if input[at] == b'[' { scan::elements(input, at, object) } else { object(at) }?)
    }

    /// Reads the records from `at` to `end`, where [`ENDING`] stands.
    #[inline]
    fn message(&mut self, input: &[u8], at: usize, end: usize) -> Result<(), Fault> {
        let mut at = scan::skip_space(input, at);
        if at > end && self.changes.is_none() {
            return Err(Fault::Record(Error::failed("the message is empty")));
        }
        while at <= end {
            at = scan::skip_space(input, self.record(input, at)?);
        }
        Ok(())
    }

    /// The columns of the rows on the tape.
    fn parse(&mut self, input: &[u8], records: Records) -> Result<Sifted> {
        let tape = &self.tape;
        let rows = Values { input, tape: &tape.cells, rows: &tape.rows, slot: 0 };
        let columns = self.outputs.iter().map(|(field, origin)| {
            let first = self.columns.faults.0.len();
            let column = match *origin {
                Origin::Row(slot) => self.columns.member(&field.ty.kind, rows, slot),
                Origin::Record(slot, metadata) => {
                    metadata.column(&mut self.columns, Values { rows: &tape.records, slot, ..rows })
                }
            };
            self.columns.faults.place(first, "column", &field.name);
            column
        });
        let columns = columns.collect::<Result<_>>();
        let faults = std::mem::take(&mut self.columns.faults);
        let batch = match self.changes {
            Some(_) => ChangeBatch::new(columns?, tape.kinds.clone()),
            None => ChangeBatch::inserts(columns?, tape.rows.len()),
        };
        records.sift(batch, self.outputs.iter().map(|(field, _)| field), faults, self.columns.parser.lenient)
    }
}

impl Decoder for JsonDecoder {
    fn doubt(&mut self, input: &[u8], last: bool) -> Option<BadInput> {
        let first = self.tape.rows.first().map(|&slot| self.tape.cells[slot as usize]);
        first.and_then(|row| explain::unmatched_keys(&self.fields, input, row)).or_else(|| {
            std::mem::take(&mut self.columns.parser.lenient).then_some(())?;
            let hidden = hidden_faults(self, input, last);
            self.columns.parser.lenient = true;
            hidden
        })
    }

    fn decode(&mut self, input: &[u8], last: bool, max_rows: usize) -> Result<DecodedLines> {
        self.tape.truncate(0, 0);
        let (mut at, mut records) = (scan::skip_space(input, 0), Records::default());
        while at < input.len() && self.tape.rows.len() < max_rows {
            let (cells, rows) = (self.tape.cells.len(), self.tape.rows.len());
            let end = match self.record(input, at) {
                Ok(end) => {
                    records.add(at..end, self.tape.rows.len());
                    end
                }
                Err(fault) => {
                    self.tape.truncate(cells, rows);
                    let line = at + line_at(input, at).len();
                    let (end, fault) = match fault {
                        Fault::Syntax(syntax) if syntax.at >= input.len() && !last => break,
                        Fault::Syntax(syntax) => (line, explain::syntax(input, at, &syntax)),
                        Fault::Record(error) => {
                            (scan::value(input, at).map_or(line, Cell::end), BadInput { offset: at, error })
                        }
                    };
                    records.add_broken(at..end, fault);
                    end
                }
            };
            at = scan::skip_space(input, end);
        }
        Ok(self.parse(input, records)?.lines(at))
    }
}

/// No JSON goes on past this: the line feed ends a string, and the zero anything else.
const ENDING: [u8; 2] = *b"\n\0";

impl MessageDecoder for JsonDecoder {
    fn decode(&mut self, messages: &[&[u8]]) -> Result<DecodedMessages> {
        let (mut input, mut records, mut at) = (std::mem::take(&mut self.joined), Records::default(), 0);
        records::join(messages, ENDING, &mut input)?;
        self.tape.truncate(0, 0);
        for message in messages {
            let (cells, rows, end) = (self.tape.cells.len(), self.tape.rows.len(), at + message.len());
            match self.message(&input, at, end) {
                Ok(()) => records.add(at..end, self.tape.rows.len()),
                Err(fault) => {
                    self.tape.truncate(cells, rows);
                    let fault = match fault {
                        Fault::Syntax(syntax) => explain::syntax(&input[..=end], at, &syntax),
                        Fault::Record(error) => BadInput { offset: at, error },
                    };
                    records.add_broken(at..end, fault);
                }
            }
            at = end + ENDING.len();
        }
        let sifted = self.parse(&input, records)?;
        self.joined = input;
        Ok(sifted.messages())
    }
}

/// The [`Cutter`](crate::format::Cutter) of JSON. No string holds a line feed, so a bracket that closes just before one
/// is no text; and within a value, a comma would have to come before the next that opens.
pub fn between_records(bytes: &[u8]) -> Option<usize> {
    let mut from = 0;
    loop {
        let feed = from + memchr::memchr(b'\n', &bytes[from..])?;
        let closes = matches!(bytes[from..feed].trim_ascii_end(), [.., b'}' | b']']);
        from = scan::skip_space(bytes, feed);
        if closes && matches!(bytes.get(from)?, b'{' | b'[') {
            return Some(feed + 1);
        }
    }
}
