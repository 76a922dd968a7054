//! A [`Table`] for each point in time, such as the end of a window. Dropping one costs a single range deletion, and
//! nothing if it never reached the database.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

use freshet_data::{Result, ordered_i64, unordered_i64};

use crate::cache::{Cache, Home};
use crate::frozen::{Frozen, Target};
use crate::task::Spill;
use crate::{Index, Table, Values, damaged};

pub struct Windows<V> {
    tables: BTreeMap<i64, Box<Table<V>>>,
    blank: V,
    home: Home,
    size: usize,
    /// The keys of the table last removed. The next one made is likely to have as many.
    expected_keys: usize,
}

impl<V: Values> Windows<V> {
    pub(crate) fn open(blank: V, home: Home) -> Result<Self> {
        let mut windows = Self { tables: BTreeMap::new(), blank, home, size: 0, expected_keys: 0 };
        let mut from = Some(i64::MIN);
        while let Some(start) = from {
            let Some(key) = windows.home.disk.first_key(&windows.home.prefix, &ordered_i64(start))? else { break };
            let time = unordered_i64(*key.first_chunk().ok_or_else(damaged)?);
            windows.add(time, true);
            from = time.checked_add(1);
        }
        Ok(windows)
    }

    fn add(&mut self, time: i64, on_disk: bool) {
        let prefix = self.home.prefix.iter().copied().chain(ordered_i64(time)).collect();
        let mut cache = Cache::new(Home { prefix, ..self.home.clone() }, on_disk);
        cache.index = Index::with_capacity(std::mem::take(&mut self.expected_keys));
        self.size += cache.size();
        self.tables.insert(time, Box::new(Table { values: self.blank.blank(), cache }));
    }

    /// The times in `range` that have a table, in order.
    pub fn times(&self, range: impl RangeBounds<i64>) -> impl Iterator<Item = i64> {
        self.tables.range(range).map(|(&time, _)| time)
    }

    /// Lends the table for `time`, which is made if there is none.
    pub fn with<R>(&mut self, time: i64, work: impl FnOnce(&mut Table<V>) -> R) -> R {
        if !self.tables.contains_key(&time) {
            self.add(time, false);
        }
        let table = self.tables.get_mut(&time).expect("the table was just added");
        self.size -= table.size();
        let result = work(table);
        self.size += table.size();
        result
    }

    pub fn remove(&mut self, time: i64) {
        if let Some(mut table) = self.tables.remove(&time) {
            self.size -= table.size();
            self.expected_keys = table.cache.index.slots();
            table.cache.clear();
        }
    }
}

impl<V: Values> Spill for Windows<V> {
    fn size(&self) -> usize {
        self.size
    }

    fn keys_held(&self) -> usize {
        self.tables.values().map(|table| table.keys_held()).sum()
    }

    fn freeze(&mut self, target: Target, out: &mut Vec<Frozen>) {
        self.tables.values_mut().for_each(|table| table.freeze(target, out));
        self.size = self.tables.values().map(|table| table.size()).sum();
    }

    fn forget(&mut self) {
        self.tables.values_mut().for_each(|table| table.forget());
        self.size = 0;
    }
}
