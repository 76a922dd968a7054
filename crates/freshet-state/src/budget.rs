//! One memory budget for all the tasks of a worker.
//!
//! Caches may take half of it. Once state spills, up to 25% for RocksDB's filters and indexes, whole or in its block cache,
//! and 10% for the filters of evicted keys come out of that, and so does the memory of users' functions. The rest is for
//! what a cache has frozen while it is being written, for a growing table's old copy, and for batches in flight.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use freshet_data::ChangeBatch;

use crate::database::BLOCK_BYTES;

#[derive(Clone)]
pub struct MemoryBudget(Arc<Shared>);

struct Shared {
    bytes: usize,
    cached: AtomicUsize,
    /// The operators that have anything cached.
    holders: AtomicUsize,
    /// What is left for filters.
    filter_words: AtomicUsize,
    metadata: AtomicUsize,
    functions: AtomicUsize,
    blocks: OnceLock<rocksdb::Cache>,
}

impl MemoryBudget {
    pub fn new(bytes: usize) -> Self {
        let filter_words = (bytes / 10 / 8).into();
        Self(Arc::new(Shared {
            bytes,
            cached: 0.into(),
            holders: 0.into(),
            filter_words,
            metadata: 0.into(),
            functions: 0.into(),
            blocks: OnceLock::new(),
        }))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// The bytes that state caches hold now.
    pub fn cached(&self) -> usize {
        self.0.cached.load(Relaxed)
    }

    pub(crate) fn block_cache(&self) -> &rocksdb::Cache {
        self.0.blocks.get_or_init(|| rocksdb::Cache::new_hyper_clock_cache(self.0.bytes / 10, BLOCK_BYTES))
    }

    /// Records that a database's whole filters and indexes went from `before` to `after` bytes. Says whether there is room.
    pub(crate) fn fits_metadata(&self, before: usize, after: usize) -> bool {
        let change = after.wrapping_sub(before);
        self.0.metadata.fetch_add(change, Relaxed).wrapping_add(change) <= self.0.bytes / 100 * 15
    }

    /// Records that an instance of a user's function goes from `before` to `after` bytes, unless there is no room for that.
    pub fn resize_function(&self, before: usize, after: usize) -> bool {
        let resized = |all: usize| Some(all - before + after).filter(|&all| after <= before || all <= self.0.bytes / 2);
        self.0.functions.try_update(Relaxed, Relaxed, resized).is_ok()
    }

    /// Grants what is wanted, up to half of what is left.
    pub(crate) fn take_filter_words(&self, wanted: usize) -> usize {
        let granted = |left: usize| wanted.min(left / 2);
        granted(self.0.filter_words.update(Relaxed, Relaxed, |left| left - granted(left)))
    }

    pub(crate) fn return_filter_words(&self, words: usize) {
        self.0.filter_words.fetch_add(words, Relaxed);
    }

    /// A tenth of an operator's share, at some hundreds of bytes for each row.
    pub(crate) fn work_rows(&self) -> usize {
        (self.0.bytes / self.0.holders.load(Relaxed).max(2) / 4096).clamp(ChangeBatch::TARGET_ROWS, 1 << 19)
    }

    /// Records that an operator's caches went from `before` to `after` bytes.
    pub(crate) fn update(&self, before: usize, after: usize) {
        if before != after {
            self.0.cached.fetch_add(after.wrapping_sub(before), Relaxed);
            self.0.holders.fetch_add(usize::from(after > 0).wrapping_sub((before > 0).into()), Relaxed);
        }
    }

    /// Whether the holder of `bytes` should give them up: the budget is spent, and it has an average share or more.
    pub(crate) fn wants_back(&self, bytes: usize) -> bool {
        let cached = self.cached();
        let filters = self.0.bytes / 10 - 8 * self.0.filter_words.load(Relaxed);
        let database = self.0.metadata.load(Relaxed) + self.0.blocks.get().map_or(0, rocksdb::Cache::get_usage);
        let others = filters + database.min(self.0.bytes / 4) + self.0.functions.load(Relaxed);
        cached > (self.0.bytes / 2).saturating_sub(others).max(self.0.bytes / 16)
            && bytes.saturating_mul(self.0.holders.load(Relaxed)) >= cached
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caches_make_room_for_functions_up_to_half_of_the_budget() {
        let budget = MemoryBudget::new(8000);
        budget.update(0, 3000);
        assert!(!budget.wants_back(3000));
        assert!(budget.resize_function(0, 2000) && budget.wants_back(3000));
        assert!(!budget.resize_function(0, 2001));
        assert!(budget.resize_function(2000, 0) && !budget.wants_back(3000));
    }
}
