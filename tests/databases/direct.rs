//! Drives a connector without a job around it, so that a test chooses where its checkpoints fall.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_connectors::{PathPolicy, Read, Registry, RowOrder, Source, Split, SplitReader, Wanted};
use freshet_data::{Field, Result, Scalar, TypeKind};
use freshet_expr::Environment;
use freshet_plan::{Table, TableColumn};

use crate::support::poll;

pub fn registry() -> Registry {
    Registry::new(PathPolicy::unrestricted())
}

/// It has the columns `id`, `name` and `amount`. `options` are as `WITH` takes them.
pub fn table(options: &str) -> Table {
    let parts: Vec<_> = options.split('\'').skip(1).step_by(2).map(String::from).collect();
    let columns = [("id", TypeKind::Int), ("name", TypeKind::STRING), ("amount", TypeKind::Int)];
    Table {
        name: "t".into(),
        columns: columns.map(|(name, kind)| Field::new(name, kind.nullable())).into(),
        primary_key: None,
        partition_keys: Vec::new(),
        options: parts.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect(),
    }
}

/// Reads one split of a [`table`], and keeps the rows that its changes come to.
pub struct Tap {
    pub source: Arc<dyn Source>,
    pub split: Split,
    reader: Option<Box<dyn SplitReader>>,
    counts: BTreeMap<String, usize>,
    pub changes: usize,
}

impl Tap {
    pub fn all(options: &str) -> Result<Vec<Self>> {
        let wanted = Wanted { columns: &[0, 1, 2].map(TableColumn::Physical), ..Wanted::default() };
        let source = registry().open_source(&table(options), wanted, &Environment::default())?;
        let tap = |split| Self { source: source.clone(), split, reader: None, counts: BTreeMap::new(), changes: 0 };
        Ok(source.splits(1, RowOrder::Matters)?.into_iter().map(tap).collect())
    }

    #[track_caller]
    pub fn new(options: &str) -> Self {
        Self::all(options).unwrap().remove(0)
    }

    /// Reads once. Returns how many changes came, or `None` at the end.
    pub fn read(&mut self, max_rows: usize) -> Result<Option<usize>> {
        let reader = self.reader.get_or_insert_with(|| self.source.open(&self.split).unwrap());
        let read = reader.read(max_rows)?;
        assert_eq!(reader.take_bad_records(), []);
        self.split.position = reader.position();
        let batch = match read {
            Read::Batch(batch) => batch,
            Read::End => return Ok(None),
            _ => return Ok(Some(0)),
        };
        for row in 0..batch.len() {
            let value = |column| match Scalar::at(column, row) {
                Scalar::Int(number) => number.to_string(),
                Scalar::Text(text) => text,
                _ => "\\N".into(),
            };
            let line = batch.columns().iter().map(value).collect::<Vec<_>>().join("\t");
            let count = self.counts.entry(line.clone()).or_default();
            let changed = count.checked_add_signed(batch.kind(row).weight() as isize);
            *count = changed.unwrap_or_else(|| panic!("retracts a row that is not there: {line}"));
        }
        self.changes += batch.len();
        Ok(Some(batch.len()))
    }

    /// Waits for up to so many changes. Returns `false` at the end.
    #[track_caller]
    pub fn next(&mut self, max_rows: usize) -> bool {
        poll(|| Some(self.read(max_rows).unwrap()).filter(|read| *read != Some(0))).expect("no change came").is_some()
    }

    /// What a restore from a checkpoint at this point does.
    pub fn restore(&mut self) {
        self.reader = None;
    }

    pub fn rows(&self) -> Vec<String> {
        self.counts.iter().flat_map(|(line, count)| vec![line.clone(); *count]).collect()
    }

    #[track_caller]
    pub fn reaches(&mut self, expected: &[impl AsRef<str>]) {
        let expected: Vec<_> = expected.iter().map(AsRef::as_ref).collect();
        poll(|| {
            while self.read(4096).unwrap().is_some_and(|rows| rows > 0) {}
            (self.rows() == expected).then_some(())
        });
        assert_eq!(self.rows(), expected);
    }

    /// Reads until it fails for good.
    #[track_caller]
    pub fn fails_with(&mut self, expected: &str) {
        let error = poll(|| self.read(4096).err()).unwrap_or_else(|| panic!("it did not fail with {expected:?}"));
        assert!(error.kind() == freshet_data::ErrorKind::Failed && error.to_string().contains(expected), "{error:?}");
        self.restore();
    }
}
