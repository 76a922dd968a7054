//! Columns of any type from the cells that an [`ObjectReader`] noted.

use std::borrow::Cow;
use std::collections::hash_map::Entry;

use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use foldhash::HashMap;
use freshet_data::{Column, Error, Result, TypeKind, column};

use super::object::{ObjectReader, slots};
use super::scan;
use crate::format::advice::not_a;
use crate::format::parse::{Parser, Texts};
use crate::format::{Cell, Faults};

/// One slot of each of some rows.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub input: &'a [u8],
    pub tape: &'a [Cell],
    /// Where each row's slots start in `tape`.
    pub rows: &'a [u32],
    pub slot: usize,
}

impl Values<'_> {
    #[inline(always)]
    pub fn cell(&self, row: usize) -> Cell {
        self.tape[self.rows[row] as usize + self.slot]
    }
}

pub struct ColumnReader {
    pub parser: Parser,
    pub fail_on_missing: bool,
    pub faults: Faults,
}

impl ColumnReader {
    pub fn column(&mut self, kind: &TypeKind, values: Values<'_>) -> Result<Column> {
        match kind {
            TypeKind::Row(fields) => {
                let mut nulls = NullBufferBuilder::new(values.rows.len());
                for row in 0..values.rows.len() {
                    nulls.append(self.opens_with(b'{', kind, values, row));
                }
                let members = slots(fields).map(|(field, slot)| {
                    let first = self.faults.0.len();
                    let member = self.member(&field.ty.kind, values, slot);
                    self.faults.place(first, "field", &field.name);
                    member
                });
                column::from_structs(members.collect::<Result<_>>()?, values.rows.len(), nulls.finish())
            }
            TypeKind::Array(element) => self.collection(kind, None, &element.kind, values),
            TypeKind::Map(key, value) => self.collection(kind, Some(&key.kind), &value.kind, values),
            TypeKind::Multiset(element) => self.collection(kind, Some(&element.kind), &TypeKind::Int, values),
            _ => self.parser.sift(kind, &mut ScalarTexts { values, scratch: Vec::new() }, &mut self.faults),
        }
    }

    /// The member of `objects` that lies `slot` slots on.
    pub fn member(&mut self, kind: &TypeKind, objects: Values<'_>, slot: usize) -> Result<Column> {
        let values = Values { slot: objects.slot + slot, ..objects };
        let missing =
            |&row: &usize| values.cell(row).is_absent() && scan::byte(values.input, objects.cell(row).start()) == b'{';
        if self.fail_on_missing {
            for row in (0..values.rows.len()).filter(missing) {
                let error = Error::failed("the object has no such key, and 'json.fail-on-missing-field' is set");
                self.faults.add(objects.cell(row).start(), error);
            }
        }
        self.column(kind, values)
    }

    /// An array, or with a `key` type, an object.
    fn collection(
        &mut self,
        kind: &TypeKind,
        key: Option<&TypeKind>,
        element: &TypeKind,
        values: Values<'_>,
    ) -> Result<Column> {
        let input = values.input;
        let mut reader = ObjectReader::new(element);
        // An entry's slots are its key's, then its value's.
        let (mut tape, mut entries, mut offsets) = (Vec::new(), Vec::<u32>::new(), vec![0]);
        let mut nulls = NullBufferBuilder::new(values.rows.len());
        let (mut seen, mut scratch) = (HashMap::<Cow<'_, [u8]>, usize>::default(), Vec::new());
        for row in 0..values.rows.len() {
            let present = self.opens_with(if key.is_some() { b'{' } else { b'[' }, kind, values, row);
            let (open, cells) = (values.cell(row).start(), tape.len());
            let scanned = match key {
                _ if !present => Ok(0),
                None => scan::elements(input, open, |at| {
                    entries.push(tape.len() as u32);
                    reader.append(input, at, &mut tape)
                }),
                Some(_) => {
                    seen.clear();
                    scan::members(input, open, |key, at| {
                        let name = match key.plain(input) {
                            Some(quoted) => Cow::Borrowed(&quoted[1..quoted.len() - 1]),
                            None => Cow::Owned(scan::text(input, key, &mut scratch).unwrap_or_default().to_vec()),
                        };
                        let entry = tape.len() as u32;
                        match seen.entry(name) {
                            Entry::Occupied(earlier) => entries[*earlier.get()] = entry,
                            Entry::Vacant(new) => {
                                new.insert(entries.len());
                                entries.push(entry);
                            }
                        }
                        tape.push(key);
                        reader.append(input, at, &mut tape)
                    })
                }
            };
            if let Err(syntax) = scanned {
                self.faults.add(open, Error::failed(format!("expected {}", syntax.expected)));
                entries.truncate(offsets[row] as usize);
                tape.truncate(cells);
            }
            nulls.append(present);
            offsets.push(entries.len() as i32);
        }
        let inner = Values { input, tape: &tape, rows: &entries, slot: 0 };
        let elements = match key {
            None => self.column(element, inner)?,
            Some(key) => {
                let pair = vec![self.column(key, inner)?, self.column(element, Values { slot: 1, ..inner })?];
                column::from_structs(pair, entries.len(), None)?
            }
        };
        Ok(column::from_lists(OffsetBuffer::new(offsets.into()), elements, nulls.finish()))
    }

    /// Whether the value is there and starts with `bracket`. Anything else must be null.
    #[inline]
    fn opens_with(&mut self, bracket: u8, kind: &TypeKind, values: Values<'_>, row: usize) -> bool {
        let cell = values.cell(row);
        match cell.raw(values.input) {
            Some([first, ..]) if *first == bracket => return true,
            Some(other) if other != b"null" && !self.parser.lenient => {
                self.faults.add(cell.start(), not_a(kind, other))
            }
            _ => {}
        }
        false
    }
}

struct ScalarTexts<'a> {
    values: Values<'a>,
    scratch: Vec<u8>,
}

impl Texts for ScalarTexts<'_> {
    const BLANK_IS_NULL: bool = false;

    fn len(&self) -> usize {
        self.values.rows.len()
    }

    #[inline(always)]
    fn text(&mut self, row: usize) -> Option<&[u8]> {
        scan::text(self.values.input, self.values.cell(row), &mut self.scratch)
    }

    fn offset(&self, row: usize) -> usize {
        self.values.cell(row).start()
    }
}
