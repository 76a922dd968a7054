//! Rows that a user gives a preview in place of a table's. They travel in the job graph.
//!
//! No script can name this connector, and its rows are never searched for references to secrets.

use std::sync::Arc;

use freshet_data::{Error, Result};
use freshet_plan::{Changelog, SourceTraits, Table, TableColumn};

use crate::format::{self, BadLine, DecodedLines, Decoder, Format};
use crate::options::{Carrier, Use, optional};
use crate::registry::{Connector, ConnectorSpec, Readable, Setting};
use crate::source::{load, store};
use crate::{BadRecord, PathPolicy, Read, RowOrder, Source, Split, SplitReader, Wanted};

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "$pasted",
    uses: &[Use::Source, Use::Lookup],
    options: &[&[optional("format", "").format_for(Carrier::Files).required(), optional("rows", "").required()]],
    configure: |table, options| {
        Ok(Box::new(Pasted {
            format: format::configure(options, "format", &table.columns)?,
            text: format!("{}\n", options.required("rows")?.trim_start_matches('\u{feff}').trim_end_matches('\n'))
                .into(),
            has_key: table.primary_key.is_some(),
        }))
    },
};

/// Makes `table` hold `rows`, which are lines of `format`. They are all inserts, and have no metadata.
pub fn paste(table: &mut Table, format: &str, rows: &str) {
    let options = [("connector", SPEC.name), ("format", format), ("rows", rows)];
    table.options = options.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
}

pub(crate) fn is_pasted(table: &Table) -> bool {
    table.options.get("connector").is_some_and(|name| name == SPEC.name)
}

#[derive(Clone)]
struct Pasted {
    format: Arc<dyn Format>,
    text: Arc<str>,
    has_key: bool,
}

impl Connector for Pasted {
    fn as_source(&self) -> Option<&dyn Readable> {
        Some(self)
    }
}

impl Readable for Pasted {
    fn traits(&self) -> Result<SourceTraits> {
        // A lookup by a primary key was planned to find one row, so a later row replaces an earlier one.
        let changelog = if self.has_key { Changelog::Upsert } else { Changelog::InsertOnly };
        Ok(SourceTraits { changelog, bounded: true, single_reader: true, metadata: Vec::new() })
    }

    fn estimate_rows(&self, _paths: &PathPolicy) -> Option<u64> {
        None
    }

    fn source(&self, wanted: Wanted<'_>, setting: Setting) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(PastedSource { pasted: self.clone(), columns: wanted.columns.to_vec(), setting }))
    }
}

struct PastedSource {
    pasted: Pasted,
    columns: Vec<TableColumn>,
    setting: Setting,
}

impl Source for PastedSource {
    fn splits(&self, _parallelism: u32, _order: RowOrder) -> Result<Vec<Split>> {
        Ok(vec![Split { id: "pasted rows".into(), size: 1, position: store(&0) }])
    }

    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>> {
        let lines = self.pasted.format.lines().ok_or_else(|| Error::invalid("pasted rows must be lines of text"))?;
        let (mut decoder, text) = (lines.decoder(&self.columns, &self.setting)?, self.pasted.text.clone());
        let header = decoder.header(text.as_bytes(), true).unwrap_or_default();
        Ok(Box::new(Reader { decoder, text, offset: header.max(load(&split.position)?), bad: Vec::new() }))
    }
}

struct Reader {
    decoder: Box<dyn Decoder>,
    text: Arc<str>,
    offset: usize,
    bad: Vec<BadRecord>,
}

impl SplitReader for Reader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let (start, text) = (self.offset, self.text.as_bytes());
        if start >= text.len() {
            return Ok(Read::End);
        }
        let place =
            |offset| format!("pasted rows, line {}", memchr::memchr_iter(b'\n', &text[..start + offset]).count() + 1);
        let DecodedLines { batch, length, bad } = self.decoder.decode(&text[start..], true, max_rows)?;
        if length == 0 {
            return Err(Error::failed("the text ends inside a record").context(place(0)));
        }
        // The first one fails the preview.
        self.bad.extend(bad.into_iter().next().map(|BadLine { bytes, offset, error, ignored }| BadRecord {
            position: place(offset),
            key: None,
            bytes: text[start..][bytes].to_vec(),
            error,
            ignored,
        }));
        self.offset += length;
        Ok(if batch.is_empty() { Read::Busy(std::time::Duration::ZERO) } else { Read::Batch(batch) })
    }

    fn take_bad_records(&mut self) -> Vec<BadRecord> {
        std::mem::take(&mut self.bad)
    }

    fn position(&self) -> Vec<u8> {
        store(&self.offset)
    }
}
