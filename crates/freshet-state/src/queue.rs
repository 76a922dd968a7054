//! Entries that leave in order of time, then of sort key, then of arrival: timers, rows that wait for the watermark,
//! and sorts.
//!
//! Each push is a sorted run, and a pop merges the runs. Eviction drops them all; those entries are then cold, and come
//! back from the database one run at a time. What has left is deleted by one range for each freeze.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use freshet_data::{ChangeBatch, KeyHash, Result, Rows, ordered_i64, unordered_i64};

use crate::cache::Home;
use crate::damaged;
use crate::frozen::{Frozen, Target};
use crate::layout::NEVER;
use crate::past::Dated;
use crate::task::Spill;

/// A pop stops at this many bytes, however few entries that is.
const POP_BYTES: usize = 4 << 20;

pub struct Queue {
    runs: BinaryHeap<Box<Run>>,
    home: Home,
    size: usize,
    /// Entries with lower sequence numbers are in no run, but for the one that was read back.
    cold_below: u64,
    /// Where to read the next cold run from, once the last has left.
    cold_from: Option<Vec<u8>>,
    cold_run_loaded: bool,
    on_disk: bool,
    /// The greatest stored key that has left since the last freeze.
    left_up_to: Option<Vec<u8>>,
}

/// Entries that have left a [`Queue`], in order.
#[derive(Default)]
pub struct Due {
    pub times: Vec<i64>,
    pub hashes: Vec<KeyHash>,
    pub values: Rows,
}

#[derive(Default)]
struct Run {
    /// In order, from `next` on.
    entries: Vec<Entry>,
    next: usize,
    /// Empty, or one for each value.
    sort_keys: Rows,
    values: Rows,
    /// Where it was last frozen to.
    stored: Option<Target>,
    cold: bool,
}

struct Entry {
    time: i64,
    sequence: u64,
    hash: KeyHash,
    row: usize,
}

impl Run {
    /// An empty sort key is `None`, which keeps it from `memcmp`: with AVX-512, that is very slow on the dangling pointer
    /// of an empty slice.
    #[inline]
    fn rank(&self, entry: &Entry) -> (i64, Option<&[u8]>, u64) {
        let sort_key = (!self.sort_keys.is_empty()).then(|| self.sort_keys.get(entry.row));
        (entry.time, sort_key.filter(|key| !key.is_empty()), entry.sequence)
    }

    #[inline]
    fn head(&self) -> &Entry {
        &self.entries[self.next]
    }

    fn with_stored_key<R>(&self, entry: &Entry, read: impl FnOnce(&[&[u8]]) -> R) -> R {
        let (time, sort_key, sequence) = self.rank(entry);
        read(&[&ordered_i64(time), sort_key.unwrap_or_default(), &sequence.to_be_bytes(), &entry.hash.0.to_be_bytes()])
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.entries.len() * (size_of::<Entry>() + 16) + self.sort_keys.size() + self.values.size()
    }
}

impl Queue {
    pub(crate) fn open(home: Home) -> Result<Self> {
        let on_disk = home.disk.first_key(&home.prefix, &[])?.is_some();
        let (runs, cold_below, cold_from) = (BinaryHeap::new(), home.disk.sequence(0), on_disk.then(Vec::new));
        Ok(Self { runs, home, size: 0, cold_below, cold_from, cold_run_loaded: false, on_disk, left_up_to: None })
    }

    /// Adds an entry for each of `values`. Its hash says which task takes it at a rescale. A queue's entries either all
    /// have `sort_keys`, from [`freshet_data::encode_sort_keys`], or none has.
    pub fn push(&mut self, times: &[i64], hashes: &[KeyHash], sort_keys: Option<Rows>, values: Rows) {
        if values.is_empty() {
            return;
        }
        let first = self.home.disk.sequence(values.len());
        let entry = |row: usize| Entry { time: times[row], sequence: first + row as u64, hash: hashes[row], row };
        let mut entries: Vec<_> = (0..values.len()).map(entry).collect();
        let run = Run { sort_keys: sort_keys.unwrap_or_default(), values, ..Run::default() };
        entries.sort_by(|a, b| run.rank(a).cmp(&run.rank(b)));
        self.add(Run { entries, ..run });
    }

    fn add(&mut self, run: Run) {
        self.size += run.size();
        self.runs.push(Box::new(run));
    }

    /// The time of the first entry.
    pub fn next_time(&mut self) -> Result<Option<i64>> {
        self.load_cold_run()?;
        Ok(self.runs.peek().map(|run| run.head().time))
    }

    /// Takes up to a batch of the entries whose time is `until` or earlier.
    pub fn pop(&mut self, until: i64) -> Result<Option<Due>> {
        self.pop_many(until, ChangeBatch::TARGET_ROWS)
    }

    /// Takes up to `most` of them.
    pub fn pop_many(&mut self, until: i64, most: usize) -> Result<Option<Due>> {
        let mut due = Due::default();
        let mut last_stored = Vec::new();
        while due.times.len() < most && due.values.size() < POP_BYTES.max(64 * most) {
            self.load_cold_run()?;
            let Some(mut run) = self.runs.peek_mut().filter(|run| run.head().time <= until) else { break };
            let entry = run.head();
            due.times.push(entry.time);
            due.hashes.push(entry.hash);
            due.values.push(run.values.get(entry.row));
            if run.stored.is_some() {
                last_stored.clear();
                run.with_stored_key(entry, |parts| parts.iter().for_each(|part| last_stored.extend_from_slice(part)));
            }
            if run.next + 1 < run.entries.len() {
                run.next += 1;
            } else {
                let run = PeekMut::pop(run);
                self.size -= run.size();
                self.cold_run_loaded &= !run.cold;
            }
        }
        if !last_stored.is_empty() {
            self.left_up_to = self.left_up_to.take().max(Some(last_stored));
        }
        Ok((!due.times.is_empty()).then_some(due))
    }

    #[inline]
    fn load_cold_run(&mut self) -> Result<()> {
        match self.cold_from.take_if(|_| !self.cold_run_loaded) {
            Some(from) => self.read_cold_run(&from),
            None => Ok(()),
        }
    }

    fn read_cold_run(&mut self, from: &[u8]) -> Result<()> {
        let mut run = Run { stored: Some(Target::Database), cold: true, ..Run::default() };
        let mut eras = Vec::new();
        self.home.disk.scan(&self.home.prefix, from, &mut |key, value| {
            if run.entries.len() == ChangeBatch::TARGET_ROWS || run.values.size() > POP_BYTES {
                self.cold_from = Some(key.to_vec());
                return Ok(false);
            }
            let (time, rest) = key.split_first_chunk().ok_or_else(damaged)?;
            let (rest, hash) = rest.split_last_chunk().ok_or_else(damaged)?;
            let (sort_key, sequence) = rest.split_last_chunk().ok_or_else(damaged)?;
            let (sequence, hash) = (u64::from_be_bytes(*sequence), KeyHash(u64::from_be_bytes(*hash)));
            if sequence < self.cold_below {
                run.entries.push(Entry { time: unordered_i64(*time), sequence, hash, row: run.values.len() });
                run.sort_keys.push(sort_key);
                run.values.push(value.bytes);
                eras.push(value.era);
            }
            Ok(true)
        })?;
        if eras.iter().any(|&era| era != self.home.era()) {
            let dated = |(era, bytes): (u32, &[u8])| Dated { key: Vec::new(), era, bytes: bytes.to_vec() };
            let mut values: Vec<_> = eras.into_iter().zip(run.values.iter()).map(dated).collect();
            self.home.renew(&mut values)?;
            run.values.clear();
            values.iter().for_each(|value| run.values.push(&value.bytes));
        }
        if !run.entries.is_empty() {
            self.cold_run_loaded = true;
            self.add(run);
        }
        Ok(())
    }
}

impl Spill for Queue {
    fn size(&self) -> usize {
        self.size
    }

    fn keys_held(&self) -> usize {
        self.runs.iter().map(|run| run.entries.len() - run.next).sum()
    }

    fn freeze(&mut self, target: Target, out: &mut Vec<Frozen>) {
        if let Some(last) = self.left_up_to.take() {
            self.home.disk.delete_range(self.home.prefix.to_vec(), [&self.home.prefix[..], &last, &[0]].concat());
        }
        let mut frozen = Frozen::new(self.home.prefix.clone(), self.home.era());
        let mut runs = std::mem::take(&mut self.runs).into_vec();
        let lacks =
            |stored: Option<Target>| stored.is_none() || stored != Some(Target::Database) && target != Target::Journal;
        for run in runs.iter_mut().filter(|run| lacks(run.stored)) {
            for entry in &run.entries[run.next..] {
                let value = run.values.get(entry.row);
                run.with_stored_key(entry, |key| frozen.put(key, NEVER, |out| out.extend_from_slice(value)));
            }
            (run.stored, self.on_disk) = (Some(target), true);
        }
        self.runs = runs.into();
        frozen.add_to(out);
    }

    fn forget(&mut self) {
        (self.runs, self.size) = (BinaryHeap::new(), 0);
        (self.cold_below, self.cold_from, self.cold_run_loaded) =
            (self.home.disk.sequence(0), self.on_disk.then(Vec::new), false);
    }
}

/// Reversed, so that the heap's greatest run has the first entry. Sequence numbers repeat only among cold entries.
impl Ord for Run {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank(other.head()).cmp(&self.rank(self.head()))
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Run {}
