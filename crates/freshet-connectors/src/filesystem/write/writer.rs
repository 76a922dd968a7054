//! One task's writer: sorts rows into partitions, and hands its pieces to each checkpoint.

use std::mem::take;
use std::sync::Arc;

use foldhash::HashMap;
use freshet_data::{ChangeBatch, Column, Result, encode_rows};
use freshet_expr::{Environment, Evaluator};

use super::Shared;
use super::blocks::BlockFiller;
use super::ledger::{Partition, Prepared, Rules};
use super::lines::LineFiller;
use super::pieces::{Filler, Pieces};
use crate::filesystem::partition;
use crate::source::store;
use crate::{Committable, SinkWriter};

/// Batches that mix partitions are gathered up to this size, so that each partition gets more than a few rows at a time.
const MAX_GATHERED_BYTES: usize = 4 << 20;
/// About what a column takes beyond its values.
const COLUMN_BYTES: usize = 256;

pub struct FileWriter {
    filler: Box<dyn Filler>,
    pieces: Pieces,
    /// Those written since the last checkpoint.
    partitions: Vec<Open>,
    /// Their numbers. Two keys can have one folder, as NULL and the empty string do.
    by_key: HashMap<Vec<u8>, usize>,
    by_folder: HashMap<String, usize>,
    gathered: Vec<ChangeBatch>,
    gathered_rows: u32,
    gathered_bytes: usize,
    /// Whether it has yet to mark an overwrite. A checkpoint that is given up passes the mark on to the next.
    marks: bool,
    /// Whether the next checkpoint ends every file.
    releases: bool,
}

struct Open {
    folder: String,
    partition: Partition,
    /// Its rows among those that have been gathered.
    rows: Vec<u32>,
}

impl FileWriter {
    pub(super) fn new(shared: Arc<Shared>, index: u32) -> Self {
        let in_blocks = shared.target.table.format.container().is_some();
        Self {
            filler: if in_blocks { Box::<BlockFiller>::default() } else { Box::<LineFiller>::default() },
            pieces: Pieces::new(shared, index),
            partitions: Vec::new(),
            by_key: HashMap::default(),
            by_folder: HashMap::default(),
            gathered: Vec::new(),
            gathered_rows: 0,
            gathered_bytes: 0,
            marks: index == 0,
            releases: false,
        }
    }

    /// The number of the partition that `keys` have in this row.
    fn open(&mut self, keys: &[Column], row: usize) -> Result<usize> {
        let target = self.pieces.target();
        let folder = partition::folder(&target.table, keys, row);
        if let Some(&number) = self.by_folder.get(&folder) {
            return Ok(number);
        }
        // A partition that cannot be had fails the job now, and not in a commit that every restore would repeat.
        let (now, time, unnamed) = ((target.clock)(), &target.writing.time, &target.table.default_partition);
        let due = target.writing.trigger.map(|trigger| trigger.due(&folder, time, unnamed, now)).transpose()?;
        target.store.create_folder(&target.folder(&folder))?;
        self.by_folder.insert(folder.clone(), self.partitions.len());
        self.partitions.push(Open { folder, partition: Partition { due, ..Partition::default() }, rows: Vec::new() });
        Ok(self.partitions.len() - 1)
    }

    /// The partition of each row.
    fn sort(&mut self, keys: &[Column], len: usize) -> Result<Vec<usize>> {
        let (encoded, mut numbers) = (encode_rows(keys, len), Vec::with_capacity(len));
        let mut last = None;
        for (row, key) in encoded.iter().enumerate() {
            let known = last.filter(|&(last, _)| last == key).map(|(_, number)| number);
            let number = match known.or_else(|| self.by_key.get(key).copied()) {
                Some(number) => number,
                None => {
                    let number = self.open(keys, row)?;
                    self.by_key.insert(key.to_vec(), number);
                    number
                }
            };
            last = Some((key, number));
            numbers.push(number);
        }
        Ok(numbers)
    }

    fn hand_over(&mut self, number: usize, rows: &ChangeBatch) -> Result<()> {
        self.partitions[number].partition.written = (self.pieces.target().clock)();
        self.filler.write(number, rows, &mut self.pieces)
    }

    fn hand_over_gathered(&mut self) -> Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        let all = ChangeBatch::concat(&take(&mut self.gathered))?;
        (self.gathered_rows, self.gathered_bytes) = (0, 0);
        for number in 0..self.partitions.len() {
            for rows in take(&mut self.partitions[number].rows).chunks(ChangeBatch::TARGET_ROWS) {
                self.hand_over(number, &all.take(rows.to_vec())?)?;
            }
        }
        Ok(())
    }

    /// An `INSERT OVERWRITE` that names its partition in full, or has none, empties it even without rows.
    fn mark_overwrite(&mut self) -> Result<Option<String>> {
        let target = self.pieces.target();
        let Some(values) = target.writing.overwrite.as_ref().filter(|_| take(&mut self.marks)) else {
            return Ok(None);
        };
        if values.len() == target.table.partition_keys.len() {
            let keys = Evaluator::new(values, &Environment::default())?.evaluate_columns(&[], 1)?;
            self.open(&keys, 0)?;
        }
        let marker = self.pieces.start()?;
        Ok(Some(self.pieces.keep(marker)?.name))
    }
}

impl SinkWriter for FileWriter {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        let table = &self.pieces.target().table;
        if batch.is_empty() {
            return Ok(());
        }
        if table.partition_keys.is_empty() {
            let number = self.open(&[], 0)?;
            return self.hand_over(number, batch);
        }
        let (keys, stored) = (batch.select(&table.partition_keys), batch.select(&table.stored));
        let (numbers, stored) = (self.sort(&keys, batch.len())?, batch.clone().with_columns(stored));
        if self.gathered.is_empty() && numbers.iter().all(|&number| number == numbers[0]) {
            return self.hand_over(numbers[0], &stored);
        }
        for (row, number) in (self.gathered_rows..).zip(numbers) {
            self.partitions[number].rows.push(row);
        }
        self.gathered_rows += stored.len() as u32;
        self.gathered_bytes += stored.size() + 8 * stored.len() + COLUMN_BYTES * stored.columns().len();
        self.gathered.push(stored);
        let full = self.gathered_bytes >= MAX_GATHERED_BYTES.min(self.pieces.memory() / 8);
        if full { self.hand_over_gathered() } else { Ok(()) }
    }

    fn release(&mut self) {
        self.releases = true;
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Vec<Committable>> {
        self.hand_over_gathered()?;
        self.filler.finish(&mut self.pieces)?;
        let overwrite = self.mark_overwrite()?;
        for (number, piece) in self.pieces.ended.drain(..) {
            self.partitions[number].partition.pieces.push(piece);
        }
        (self.by_key, self.by_folder, self.pieces.checkpoint) = (HashMap::default(), HashMap::default(), checkpoint);

        let Shared { target, ledger, .. } = &*self.pieces.shared;
        let (writing, now) = (&target.writing, (target.clock)());
        let rules = if take(&mut self.releases) { Rules { hold: None, ..writing.rules } } else { writing.rules };
        let carry = || ledger.lock().carried(checkpoint, now, rules, writing.trigger.is_some());
        let ledger = (self.pieces.writer == 0).then(carry);
        let ledger = ledger.filter(|ledger| writing.is_central() || !ledger.partitions.is_empty());
        if self.partitions.is_empty() && ledger.is_none() {
            return Ok(Vec::new());
        }
        let partitions = self.partitions.drain(..).map(|open| (open.folder, open.partition)).collect();
        Ok(vec![store(&Prepared { root: target.root.clone(), partitions, ledger, overwrite }).into()])
    }
}
