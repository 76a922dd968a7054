//! Reads the files of a split one after another, and adds the columns that come from their names.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::UInt32Array;
use freshet_data::{ChangeBatch, Column, Result, Scalar, column};
use serde::{Deserialize, Serialize};

use super::text::{Progress, TextFile};
use super::{METADATA, Output, Part, Scan};
use crate::filesystem::partition;
use crate::filesystem::store::{File, relative, split};
use crate::format::{ContainerReader, Mark};
use crate::source::store;
use crate::{BadRecord, Read, SplitReader, Wanted};

#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    /// Those that are left.
    pub parts: VecDeque<Part>,
    /// How far the first has been read, as text or in blocks.
    pub progress: Progress,
    pub mark: Mark,
    /// For the one split of a watched changelog, which finds its own files: those that it has found.
    pub found: Option<BTreeSet<String>>,
}

pub struct FileReader {
    scan: Arc<Scan>,
    position: Position,
    open: Option<Open>,
    /// For each output that is the same in all the open file's rows, a column of at least one row.
    constants: Vec<Option<Column>>,
    bad: Vec<BadRecord>,
    cores: usize,
    looked: Option<Instant>,
}

enum Open {
    Text(Box<TextFile>),
    Blocks(Box<dyn ContainerReader>),
}

impl FileReader {
    pub fn new(scan: Arc<Scan>, position: Position) -> Self {
        Self { scan, position, open: None, constants: Vec::new(), bad: Vec::new(), cores: 1, looked: None }
    }

    fn open_part(&mut self) -> Result<Open> {
        let (scan, part) = (&self.scan, &self.position.parts[0]);
        let constants = scan.outputs.iter().map(|output| constant(scan, &part.file, output));
        self.constants = constants.collect::<Result<_>>().map_err(|error| error.context(&part.file.path))?;
        let Some(container) = scan.table.format.container() else {
            return Ok(Open::Text(Box::new(TextFile::open(scan.clone(), part.clone(), self.position.progress)?)));
        };
        let wanted = Wanted { columns: &scan.decoded, filters: &scan.filters, limit: scan.limit };
        let bytes = scan.unchanged_bytes(&part.file)?;
        let reader = container.reader(bytes, part.bytes(), self.position.mark, wanted, &scan.setting);
        reader.map(Open::Blocks).map_err(|error| error.context(&part.file.path))
    }

    /// Puts the decoded columns in their places, among the constant ones.
    fn complete(&mut self, batch: ChangeBatch) -> Result<ChangeBatch> {
        let mut columns = Vec::with_capacity(self.constants.len());
        for (output, constant) in self.scan.outputs.iter().zip(&mut self.constants) {
            if let Output::Decoded(index) = output {
                columns.push(batch.column(*index).clone());
            } else if let Some(constant) = constant {
                if constant.len() < batch.len() {
                    let rows = UInt32Array::from(vec![0; batch.len()]);
                    *constant = column::take_all(std::slice::from_ref(constant), &rows)?.remove(0);
                }
                columns.push(constant.slice(0, batch.len()));
            }
        }
        Ok(batch.with_columns(columns))
    }

    /// What a reader that has no file left says, unless it finds more.
    fn look(&mut self) -> Result<Option<Read>> {
        let (Some(found), Some(interval)) = (&mut self.position.found, self.scan.table.monitor_interval) else {
            return Ok(Some(Read::End));
        };
        if let Some(left) = self.looked.and_then(|looked| interval.checked_sub(looked.elapsed())) {
            return Ok(Some(Read::Wait(left)));
        }
        let (files, mut there) = (self.scan.list()?, BTreeSet::new());
        self.looked = Some(Instant::now());
        for file in files {
            let name = relative(&self.scan.root, &file.path).to_owned();
            self.position.parts.extend((!found.contains(&name)).then_some(Part { file, range: None }));
            there.insert(name);
        }
        // A folder that is briefly unmounted must not be read again.
        if !there.is_empty() {
            *found = there;
        }
        Ok(None)
    }
}

impl SplitReader for FileReader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        loop {
            let mut open = match self.open.take() {
                Some(open) => open,
                None if !self.position.parts.is_empty() => self.open_part()?,
                None => match self.look()? {
                    Some(outcome) => return Ok(outcome),
                    None => continue,
                },
            };
            let (batch, done) = match &mut open {
                Open::Text(text) => {
                    let batch = text.read(max_rows, self.cores, &mut self.bad)?;
                    self.position.progress = text.progress;
                    (Some(batch).filter(|batch| !batch.is_empty()), text.is_done())
                }
                Open::Blocks(blocks) => {
                    let (path, earlier) = (&self.position.parts[0].file.path, self.bad.len());
                    let batch = blocks.sift(max_rows, &mut self.bad).map_err(|error| error.context(path))?;
                    self.bad[earlier..].iter_mut().for_each(|bad| bad.position = format!("{path}, {}", bad.position));
                    self.position.mark = blocks.mark();
                    let done = batch.is_none();
                    (batch.filter(|batch| !batch.is_empty()), done)
                }
            };
            if done {
                self.position.parts.pop_front();
                (self.position.progress, self.position.mark) = Default::default();
            } else {
                self.open = Some(open);
            }
            match batch {
                Some(batch) => return self.complete(batch).map(Read::Batch),
                // So that they neither pile up nor go unreported.
                None if !self.bad.is_empty() => return Ok(Read::Busy(Duration::ZERO)),
                None => {}
            }
        }
    }

    fn take_bad_records(&mut self) -> Vec<BadRecord> {
        std::mem::take(&mut self.bad)
    }

    fn position(&self) -> Vec<u8> {
        store(&self.position)
    }

    /// Only text tells it, and only a split of one part.
    fn share_read(&self) -> f64 {
        let Some(part) = self.position.parts.front().filter(|_| self.position.parts.len() == 1) else { return 0.0 };
        self.position.progress.offset.saturating_sub(part.bytes().start) as f64 / part.size().max(1) as f64
    }

    fn spread_over(&mut self, cores: usize) {
        self.cores = cores;
    }
}

fn constant(Scan { table, setting, .. }: &Scan, file: &File, output: &Output) -> Result<Option<Column>> {
    let (folder, name) = split(&file.path);
    let (key, kind) = match *output {
        Output::Decoded(_) => return Ok(None),
        Output::Partition(key) => {
            return partition::column(table, folder, &table.columns[key], &setting.zone).map(Some);
        }
        Output::Metadata(index) => &METADATA[index],
    };
    let value = match *key {
        "file.path" => Scalar::Text(file.path.clone()),
        "file.name" => Scalar::Text(name.to_owned()),
        "file.size" => Scalar::Int(file.size as i64),
        _ => Scalar::Int(file.modified),
    };
    value.repeat(&kind.layout(), 1).map(Some)
}
