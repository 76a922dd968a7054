//! Reads a table's files.
//!
//! Each file is a split. A large one of blocks is several, unless the order of rows matters to the job. So is a large
//! text file, if that order cannot even be seen and the format can tell where records start. A changelog's files form
//! one split.

mod ahead;
mod input;
mod listing;
mod reader;
mod text;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use freshet_data::{Error, Result, TypeKind};
use freshet_expr::Expr;
use freshet_plan::{Changelog, TableColumn};
use serde::{Deserialize, Serialize};

use self::input::Compression;
pub use self::listing::estimate_rows;
use self::listing::{Condition, Pruner};
use self::reader::{FileReader, Position};
use super::FileTable;
use super::store::{File, Store};
use crate::format::ByteSource;
use crate::registry::Setting;
use crate::source::{load, store};
use crate::{Discovery, RowOrder, Source, Split, SplitReader, Wanted};

pub const METADATA: [(&str, TypeKind); 4] = [
    ("file.path", TypeKind::STRING),
    ("file.name", TypeKind::STRING),
    ("file.size", TypeKind::BigInt),
    ("file.modification-time", TypeKind::TimestampLtz(3)),
];

/// The least and the most that a part of a divided file is meant to have.
const PART_BYTES: [u64; 2] = if cfg!(test) { [4 << 10, 32 << 10] } else { [16 << 20, 128 << 20] };
/// How far to look for the start of a record.
const CUT_BYTES: u64 = PART_BYTES[0] / 64;

pub struct FileSource(Arc<Scan>);

pub struct Scan {
    table: FileTable,
    setting: Setting,
    store: Arc<dyn Store>,
    root: String,
    /// What the format is asked for, and the filters that read nothing else.
    decoded: Vec<TableColumn>,
    filters: Vec<Expr>,
    limit: Option<u64>,
    outputs: Vec<Output>,
    conditions: Vec<Condition>,
    /// Whether it has warned that a file seems to be misread.
    warned: AtomicBool,
}

enum Output {
    /// An index in [`Scan::decoded`].
    Decoded(usize),
    Partition(usize),
    /// An index in [`METADATA`].
    Metadata(usize),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Part {
    file: File,
    /// `None` for all of it. Blocks start in this range, and lines lie in it.
    range: Option<Range<u64>>,
}

impl Part {
    fn bytes(&self) -> Range<u64> {
        self.range.clone().unwrap_or(0..self.file.size)
    }

    /// About how many bytes it has once they are unpacked.
    fn size(&self) -> u64 {
        (self.bytes().end - self.bytes().start) * listing::expansion(&self.file)
    }

    fn id(&self) -> String {
        match self.bytes().start {
            0 => self.file.path.clone(),
            start => format!("{}, from byte {start}", self.file.path),
        }
    }
}

impl FileSource {
    pub fn new(table: FileTable, wanted: Wanted<'_>, setting: Setting, store: Arc<dyn Store>, root: String) -> Self {
        let mut decoded = Vec::new();
        let mut decode = |column: TableColumn| {
            Output::Decoded(decoded.iter().position(|other| *other == column).unwrap_or_else(|| {
                decoded.push(column);
                decoded.len() - 1
            }))
        };
        let outputs = wanted.columns.iter().map(|column| match column {
            TableColumn::Physical(index) => match table.stored.binary_search(index) {
                Ok(field) => decode(TableColumn::Physical(field)),
                Err(_) => Output::Partition(*index),
            },
            TableColumn::Metadata(key) => {
                METADATA.iter().position(|(own, _)| own == key).map_or_else(|| decode(column.clone()), Output::Metadata)
            }
        });
        let outputs: Vec<_> = outputs.collect();

        let (mut filters, mut conditions) = (Vec::new(), Vec::new());
        let key = |&column: &usize| if let Output::Partition(key) = outputs[column] { Some(key) } else { None };
        let field = |&column: &usize| if let Output::Decoded(field) = outputs[column] { Some(field) } else { None };
        for filter in wanted.filters.iter().cloned().flat_map(Expr::conjuncts).filter(Expr::is_deterministic) {
            let read = Vec::from_iter(filter.columns());
            let place = |column| read.partition_point(|&other| other < column);
            if let Some(keys) = read.iter().map(key).collect() {
                conditions.push(Condition { filter: filter.remap(place), keys });
            } else if let Some(fields) = read.iter().map(field).collect::<Option<Vec<_>>>() {
                filters.push(filter.remap(|column| fields[place(column)]));
            }
        }
        let (limit, warned) = (wanted.limit, AtomicBool::new(false));
        Self(Arc::new(Scan { table, setting, store, root, decoded, filters, limit, outputs, conditions, warned }))
    }

    fn is_changelog(&self) -> bool {
        self.0.table.format.changelog() != Changelog::InsertOnly
    }

    /// Gives a large file several parts, as far as `order` allows.
    fn parts(&self, readers: u64, order: RowOrder) -> Result<Vec<Part>> {
        let (files, [least, most]) = (self.0.list()?, PART_BYTES);
        let size = (files.iter().map(|file| file.size).sum::<u64>() / (4 * readers)).clamp(least, most);
        let mut parts = Vec::new();
        for file in files {
            // A multiple of the readers, so that one file keeps them all equally busy.
            let count = match file.size.div_ceil(size) {
                count if count > readers => count.next_multiple_of(readers),
                count => count,
            };
            let cuts = self.cuts(&file, (1..count).map(|part| file.size / count * part).collect(), order)?;
            let (starts, ends) = ([0].into_iter().chain(cuts.clone()), cuts.iter().copied().chain([file.size]));
            let part = |(start, end)| Part { file: file.clone(), range: (!cuts.is_empty()).then_some(start..end) };
            parts.extend(starts.zip(ends).map(part));
        }
        Ok(parts)
    }

    /// Where a file can be divided, at or soon after each of `wishes`.
    fn cuts(&self, file: &File, wishes: Vec<u64>, order: RowOrder) -> Result<BTreeSet<u64>> {
        let format = &self.0.table.format;
        if format.container().is_some() && order <= RowOrder::Shows {
            return Ok(wishes.into_iter().collect());
        }
        let is_plain = Compression::of(&file.path).is_none() && self.0.table.charset.is_none();
        let may_cut = order == RowOrder::Hidden && !wishes.is_empty() && is_plain;
        let Some(cutter) = format.lines().and_then(|lines| lines.cutter()).filter(|_| may_cut) else {
            return Ok(BTreeSet::new());
        };
        let windows: Vec<_> = wishes.iter().map(|&at| at..file.size.min(at + CUT_BYTES)).collect();
        let windows = self.0.unchanged_bytes(file)?.read_ranges(&windows)?;
        let cuts = wishes.iter().zip(windows).filter_map(|(at, bytes)| Some(at + cutter(&bytes)? as u64));
        Ok(cuts.filter(|&cut| cut < file.size).collect())
    }
}

fn split(parts: &[Part]) -> Split {
    Split {
        id: parts[0].id(),
        size: parts.iter().map(Part::size).sum(),
        position: store(&Position { parts: parts.iter().cloned().collect(), ..Position::default() }),
    }
}

impl Source for FileSource {
    fn splits(&self, parallelism: u32, order: RowOrder) -> Result<Vec<Split>> {
        match (self.0.table.monitor_interval, self.is_changelog()) {
            (Some(_), true) => {
                let position = store(&Position { found: Some(BTreeSet::new()), ..Position::default() });
                Ok(vec![Split { id: self.0.root.clone(), size: 1, position }])
            }
            (Some(_), false) => self.discover(&mut |_| true),
            (None, true) => {
                let parts = self.parts(1, RowOrder::Matters)?;
                Ok(parts.chunks(parts.len().max(1)).map(split).collect())
            }
            (None, false) => Ok(self.parts(parallelism.max(1).into(), order)?.chunks(1).map(split).collect()),
        }
    }

    fn discovery(&self) -> Option<Discovery> {
        let interval = self.0.table.monitor_interval.filter(|_| !self.is_changelog())?;
        Some(Discovery { interval: Some(interval), splits_end: true })
    }

    fn discover(&self, is_new: &mut dyn FnMut(&str) -> bool) -> Result<Vec<Split>> {
        // Whole files, since a split must have the same id whenever it is seen.
        Ok(self.parts(1, RowOrder::Matters)?.chunks(1).filter(|parts| is_new(&parts[0].id())).map(split).collect())
    }

    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>> {
        Ok(Box::new(FileReader::new(self.0.clone(), load(&split.position)?)))
    }
}

impl Scan {
    fn list(&self) -> Result<Vec<File>> {
        let Setting { environment, zone, .. } = &self.setting;
        let pruner = Pruner::new(&self.table, &self.conditions, environment, zone);
        listing::list(&self.table, &*self.store, &self.root, Some(pruner))
    }

    /// A file whose parts and positions hold only while it is as it was listed.
    fn unchanged_bytes(&self, file: &File) -> Result<Arc<dyn ByteSource>> {
        let bytes = self.store.bytes(&file.path, file.size)?;
        if bytes.size() == file.size { Ok(bytes) } else { Err(changed(file, "since the job listed it")) }
    }
}

fn changed(file: &File, how: &str) -> Error {
    Error::failed(format!("{} has changed {how}", file.path))
        .with_hint("put the file back as it was, or start the job afresh")
}
