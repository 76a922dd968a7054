//! Tests of the connectors through their public interface.

mod crashes;
mod csv;
mod datagen;
mod files;
mod formats;
mod json;
mod options;
mod ordinary;
mod round_trip;
mod sink;
mod splits;

use std::fs;
use std::path::Path;
use std::sync::Arc;

use freshet_data::{ChangeBatch, Error, Field, Result, TypeKind};
use freshet_expr::text::{Style, ValueWriter};
use freshet_expr::{Environment, Zone};
use freshet_plan::{Connectors, Table, TableColumn};

use crate::{PathPolicy, Read, Registry, RowOrder, Sink, SinkId, Source, Split, SplitReader, Wanted};

type Pairs<'a> = &'a [(&'a str, &'a str)];

const TEXT: TypeKind = TypeKind::STRING;
const INT: TypeKind = TypeKind::Int;

fn registry() -> Registry {
    Registry::new(PathPolicy::unrestricted())
}

fn environment() -> Environment {
    Environment::in_zone("+01:00")
}

fn fields(columns: &[(&str, TypeKind)]) -> Vec<Field> {
    columns.iter().map(|(name, kind)| Field::new(*name, kind.clone().nullable())).collect()
}

fn array(element: TypeKind) -> TypeKind {
    TypeKind::Array(Arc::new(element.nullable()))
}

fn map(value: TypeKind) -> TypeKind {
    TypeKind::Map(Arc::new(TEXT.nullable()), Arc::new(value.nullable()))
}

fn row(columns: &[(&str, TypeKind)]) -> TypeKind {
    TypeKind::Row(fields(columns).into())
}

fn table(columns: &[(&str, TypeKind)], options: Pairs<'_>) -> Table {
    let options = options.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    Table { name: "t".into(), columns: fields(columns), primary_key: None, partition_keys: Vec::new(), options }
}

fn file_table(columns: &[(&str, TypeKind)], path: &Path, format: &str, options: Pairs<'_>) -> Table {
    let basic = [("connector", "filesystem"), ("path", path.to_str().unwrap()), ("format", format)];
    table(columns, &[&basic, options].concat())
}

fn sink(table: &Table, run: u64) -> Arc<dyn Sink> {
    registry().open_sink(table, SinkId { lineage: 7, sink: 1, run }, &environment()).unwrap()
}

/// Some columns of a table, read as text.
struct Scan {
    source: Arc<dyn Source>,
    kinds: Vec<TypeKind>,
}

impl Scan {
    fn all(table: &Table) -> Self {
        Self::of(table, &(0..table.columns.len()).map(TableColumn::Physical).collect::<Vec<_>>())
    }

    fn of(table: &Table, columns: &[TableColumn]) -> Self {
        let metadata = registry().source(table).unwrap().metadata;
        let kind = |column: &TableColumn| match column {
            TableColumn::Physical(index) => table.columns[*index].ty.kind.clone(),
            TableColumn::Metadata(key) => metadata.iter().find(|(own, _)| own == key).unwrap().1.kind.clone(),
        };
        Self {
            source: registry().open_source(table, Wanted { columns, ..Wanted::default() }, &environment()).unwrap(),
            kinds: columns.iter().map(kind).collect(),
        }
    }

    /// With `reopen`, every batch comes from a new reader at the last one's position.
    fn read(&self, mut split: Split, max_rows: usize, reopen: bool) -> Result<Vec<String>> {
        let (mut reader, mut lines) = (self.source.open(&split)?, Vec::new());
        loop {
            let read = reader.read(max_rows)?;
            refuse_bad_records(&mut *reader)?;
            let batch = match read {
                Read::Batch(batch) => batch,
                Read::Busy(_) => continue,
                _ => break,
            };
            assert!(!batch.is_empty());
            lines.extend(show(&batch, &self.kinds));
            if reopen {
                split.position = reader.position();
                reader = self.source.open(&split)?;
            }
        }
        Ok(lines)
    }

    fn read_splits(&self, max_rows: usize, reopen: bool) -> Result<Vec<String>> {
        let splits =
            self.source.splits(1, RowOrder::Matters)?.into_iter().map(|split| self.read(split, max_rows, reopen));
        Ok(splits.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The rows or the error, which must be the same in one batch as with a restore after every row.
    #[track_caller]
    fn rows(&self) -> Result<Vec<String>> {
        let whole = self.read_splits(4096, false);
        assert_eq!(self.read_splits(1, true), whole);
        whole
    }
}

/// As a job does by default.
fn refuse_bad_records(reader: &mut dyn SplitReader) -> Result<()> {
    let fatal = reader.take_bad_records().into_iter().find(|bad| !bad.ignored);
    fatal.map_or(Ok(()), |bad| Err(bad.error.context(bad.position)))
}

/// `a|b` for an insert, and `-U a|b` for another change.
fn show(batch: &ChangeBatch, kinds: &[TypeKind]) -> Vec<String> {
    let columns = batch.columns().iter().zip(kinds);
    let mut writers: Vec<_> =
        columns.map(|(column, kind)| ValueWriter::new(column, kind, Style::Client, &Zone::utc())).collect();
    let line = |row| {
        let mut line = format!("{} ", batch.kind(row).symbol()).replace("+I ", "").into_bytes();
        for writer in &mut writers {
            writer.write(row, &mut line);
            line.push(b'|');
        }
        line.pop_if(|byte| *byte == b'|');
        String::from_utf8(line).unwrap()
    };
    (0..batch.len()).map(line).collect()
}

/// Reads a file that holds `content`.
#[track_caller]
fn decode(
    format: &str,
    columns: &[(&str, TypeKind)],
    options: Pairs<'_>,
    content: impl AsRef<[u8]>,
) -> Result<Vec<String>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    Scan::all(&file_table(columns, file.path(), format, options)).rows()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, expected: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(expected), "{error}");
}
