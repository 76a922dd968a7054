//! One task's RocksDB database.
//!
//! The caches do the work of a memtable, so every write is a sorted file that is ingested whole: there is no log to write
//! and no memtable to fill. Every read is a batch of point lookups, or a scan in key order.
//!
//! Lookups are of keys that the caches have let go, in no order, so blocks are neither compressed nor worth caching. What
//! makes them quick is each file's filter and index being whole, in memory. Those grow with the state; once they have used
//! their part of the budget, new files have them in parts that go through the block cache.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use freshet_data::{Error, Result};
use rocksdb::{
    BlockBasedIndexType, BlockBasedOptions, CompactionDecision, DB, DBCompactionStyle, DBCompressionType,
    IngestExternalFileOptions, LogLevel, Options, ReadOptions, SstFileWriter, properties,
};

use crate::MemoryBudget;
use crate::layout;
use crate::past::Calendar;

/// Reads are of single keys in no order, so a larger block would only be more to read for each.
pub(crate) const BLOCK_BYTES: usize = 4 << 10;

/// Where a task keeps its database, and what it shares with others.
#[derive(Clone)]
pub(crate) struct Site {
    /// Removed with all in it when the last clone is dropped.
    pub(crate) folder: Arc<tempfile::TempDir>,
    pub(crate) budget: MemoryBudget,
    /// The task's clock, by which compaction drops what has expired.
    pub(crate) now: Arc<AtomicI64>,
    pub(crate) calendar: Calendar,
    /// The state ids of the task's operators.
    pub(crate) operators: Arc<[u32]>,
}

pub(crate) struct Database {
    db: DB,
    /// The memory for its files' filters and indexes, as last reported to the budget.
    metadata: AtomicUsize,
    in_parts: AtomicBool,
    site: Site,
}

/// Adds entries, in key order, to a file that is then ingested. Its range deletions spare its own entries.
pub(crate) struct FileWriter<'a> {
    file: SstFileWriter<'a>,
    is_empty: bool,
}

/// An error of the machine's disk. Another worker, or this one once space is freed, may do better.
pub(crate) fn local_error(error: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("cannot use the local state folder: {error}"))
}

fn file_options(budget: &MemoryBudget, in_parts: bool) -> Options {
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(budget.block_cache());
    blocks.set_block_size(BLOCK_BYTES);
    blocks.set_bloom_filter(9.0, false);
    if in_parts {
        blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
        blocks.set_partition_filters(true);
    }
    let mut options = Options::default();
    options.set_block_based_table_factory(&blocks);
    options.set_compression_type(DBCompressionType::None);
    options
}

impl Database {
    /// Opens the database in `path`, or makes an empty one.
    pub(crate) fn open(site: &Site, path: &Path) -> Result<Self> {
        let mut options = file_options(&site.budget, false);
        options.create_if_missing(true);
        options.set_log_level(LogLevel::Header);
        options.set_stats_dump_period_sec(0);
        options.set_stats_persist_period_sec(0);
        options.set_max_file_opening_threads(2);
        options.set_max_manifest_file_size(256 << 10);
        options.set_manifest_preallocation_size(0);
        options.set_compaction_readahead_size(256 << 10);
        // Each rewritten file is uploaded again, so the style that rewrites least wins.
        options.set_compaction_style(DBCompactionStyle::Universal);
        options.set_level_zero_file_num_compaction_trigger(20);
        options.set_level_zero_stop_writes_trigger(60);
        let (now, calendar) = (site.now.clone(), site.calendar.clone());
        options.set_compaction_filter("expiry", move |_, key: &[u8], value: &[u8]| match calendar.reader(key)(value) {
            Some(value) if value.expires <= now.load(Relaxed) => CompactionDecision::Remove,
            _ => CompactionDecision::Keep,
        });

        let family = [(rocksdb::DEFAULT_COLUMN_FAMILY_NAME, options.clone())];
        let db = DB::open_cf_with_opts(&options, path, family).map_err(local_error)?;
        let database = Self { db, metadata: 0.into(), in_parts: false.into(), site: site.clone() };
        database.report_metadata().map(|()| database)
    }

    fn property(&self, name: &properties::PropName) -> Result<usize> {
        self.db.property_int_value(name).map(|value| value.unwrap_or(0) as usize).map_err(local_error)
    }

    /// RocksDB stops writes when compaction falls behind, but not ingestion. Without this, sorted runs would pile up, and
    /// with them open files, expired entries and the cost of each read.
    fn wait_for_compaction(&self) -> Result<()> {
        while self.property(properties::IS_WRITE_STOPPED)? > 0 {
            if self.property(properties::BACKGROUND_ERRORS)? > 0 {
                return Err(local_error("a compaction has failed; the disk may be full"));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }

    fn report_metadata(&self) -> Result<()> {
        let property = |name| self.property(name);
        // What whole ones would take, since a restored database may have files of either kind.
        let whole = property(properties::ESTIMATE_NUM_KEYS)? * 9 / 8 + property(properties::LIVE_SST_FILES_SIZE)? / 200;
        let bytes = whole.max(property(properties::ESTIMATE_TABLE_READERS_MEM)?);
        if !self.site.budget.fits_metadata(self.metadata.swap(bytes, Relaxed), bytes)
            && !self.in_parts.swap(true, Relaxed)
        {
            let in_parts = "{index_type=kTwoLevelIndexSearch;partition_filters=true}";
            self.db.set_options(&[("block_based_table_factory", in_parts)]).map_err(local_error)?;
        }
        Ok(())
    }

    /// Applies what `fill` writes, all at once.
    pub(crate) fn ingest(&self, fill: impl FnOnce(&mut FileWriter<'_>) -> Result<()>) -> Result<()> {
        // A new name each time: RocksDB may fail to unlink the last, which is then a live file of the database.
        let path = self.site.folder.path().join(format!("incoming-{:016x}.sst", fastrand::u64(..)));
        let path = tempfile::TempPath::try_from_path(path).map_err(local_error)?;
        let file_options = file_options(&self.site.budget, self.in_parts.load(Relaxed));
        let mut writer = FileWriter { file: SstFileWriter::create(&file_options), is_empty: true };
        writer.file.open(&path).map_err(local_error)?;
        fill(&mut writer)?;
        if writer.is_empty {
            return Ok(());
        }
        writer.file.finish().map_err(local_error)?;
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        self.db.ingest_external_file_opts(&options, vec![&path]).map_err(local_error)?;
        self.wait_for_compaction()?;
        self.report_metadata()
    }

    /// Shows `found` the position and stored value of each of `keys` that is there.
    pub(crate) fn get<'k>(
        &self,
        keys: impl Iterator<Item = &'k [u8]>,
        mut found: impl FnMut(usize, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let family = self.db.cf_handle(rocksdb::DEFAULT_COLUMN_FAMILY_NAME).expect("it was opened by name");
        let mut options = ReadOptions::default();
        options.fill_cache(self.in_parts.load(Relaxed));
        for (position, value) in self.db.batched_multi_get_cf_opt(family, keys, false, &options).into_iter().enumerate()
        {
            value.map_err(local_error)?.map_or(Ok(()), |value| found(position, &value))?;
        }
        Ok(())
    }

    /// Shows `visit` the stored entries from `from` up to, but not including, `to`, until it returns false.
    pub(crate) fn scan(
        &self,
        from: &[u8],
        to: Vec<u8>,
        mut visit: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut options = ReadOptions::default();
        options.set_iterate_upper_bound(to);
        options.fill_cache(false);
        let mut entries = self.db.raw_iterator_opt(options);
        entries.seek(from);
        while let Some((key, value)) = entries.item() {
            if !visit(key, value)? {
                break;
            }
            entries.next();
        }
        entries.status().map_err(local_error)
    }

    /// The prefix of each table that has entries.
    pub(crate) fn tables(&self) -> Result<Vec<Vec<u8>>> {
        let mut tables = Vec::new();
        let mut entries = self.db.raw_iterator();
        entries.seek_to_first();
        while let Some(table) = entries.key().and_then(|key| key.get(..layout::TABLE_PREFIX)).map(<[u8]>::to_vec) {
            entries.seek(layout::after(&table));
            tables.push(table);
        }
        entries.status().map_err(local_error)?;
        Ok(tables)
    }

    /// About how many bytes each operator's tables take, by state id.
    pub(crate) fn sizes(&self) -> HashMap<u32, u64> {
        let size = |&id: &u32| {
            let (from, to) = (id.to_be_bytes(), layout::after(&id.to_be_bytes()));
            (id, self.db.get_approximate_sizes(&[rocksdb::Range::new(&from, &to)]).iter().sum())
        };
        self.site.operators.iter().map(size).collect()
    }

    /// Links the files that make up the database now into the new folder `path`.
    pub(crate) fn link_into(&self, path: &Path) -> Result<()> {
        rocksdb::checkpoint::Checkpoint::new(&self.db)
            .and_then(|files| files.create_checkpoint(path))
            .map_err(local_error)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.site.budget.fits_metadata(*self.metadata.get_mut(), 0);
    }
}

impl FileWriter<'_> {
    pub(crate) fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.is_empty = false;
        self.file.put(key, value).map_err(local_error)
    }

    pub(crate) fn delete(&mut self, key: &[u8]) -> Result<()> {
        self.is_empty = false;
        self.file.delete(key).map_err(local_error)
    }

    pub(crate) fn delete_range(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        self.is_empty = false;
        self.file.delete_range(from, to).map_err(local_error)
    }
}
