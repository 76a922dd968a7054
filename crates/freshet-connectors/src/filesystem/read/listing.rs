//! Which files of a table are read: those in partition folders that the job's filters do not rule out.

use freshet_data::{Error, Result};
use freshet_expr::{Environment, Evaluator, Expr, Zone};

use super::input::{Compression, Input};
use crate::filesystem::store::{File, Store, split};
use crate::filesystem::{FileTable, partition};

/// A filter that reads only partition columns.
pub struct Condition {
    /// Over `keys`.
    pub filter: Expr,
    /// Indices in the table's columns.
    pub keys: Vec<usize>,
}

pub struct Pruner<'a> {
    table: &'a FileTable,
    zone: &'a Zone,
    conditions: Vec<(Evaluator, &'a [usize])>,
}

impl<'a> Pruner<'a> {
    pub fn new(table: &'a FileTable, conditions: &'a [Condition], environment: &Environment, zone: &'a Zone) -> Self {
        let prepare = |Condition { filter, keys }: &'a Condition| {
            Some((Evaluator::new(std::slice::from_ref(filter), environment).ok()?, &keys[..]))
        };
        Self { table, zone, conditions: conditions.iter().filter_map(prepare).collect() }
    }

    /// How deep the last folder that a condition reads lies.
    fn levels(&self) -> usize {
        let is_read = |key| self.conditions.iter().any(|(_, keys)| keys.contains(key));
        self.table.partition_keys.iter().rposition(is_read).map_or(0, |last| last + 1)
    }

    /// Whether rows in `folder` may pass. A condition says nothing if it lacks a value, or fails.
    fn allows(&mut self, folder: &str) -> bool {
        let column = |&key: &usize| {
            let key = &self.table.columns[key];
            partition::value(folder, &key.name)?;
            partition::column(self.table, folder, key, self.zone).ok()
        };
        self.conditions.iter_mut().all(|(evaluator, keys)| {
            let Some(columns) = keys.iter().map(column).collect::<Option<Vec<_>>>() else { return true };
            evaluator.select(&columns, 1).ok().is_none_or(|passes| passes.true_count() > 0)
        })
    }
}

pub fn list(table: &FileTable, store: &dyn Store, root: &str, mut pruner: Option<Pruner<'_>>) -> Result<Vec<File>> {
    let (levels, mut pruned) = (pruner.as_ref().map_or(0, Pruner::levels), false);
    let mut allows = |folder: &str| {
        let allowed = pruner.as_mut().is_none_or(|pruner| pruner.allows(folder));
        pruned |= !allowed;
        allowed
    };
    let mut files = store.files(root, levels, &mut allows)?;
    let (mut stray, mut last) = (None, (None::<String>, false));
    files.retain(|File { path, size, .. }| {
        // No file of blocks is empty, so such a one is a marker.
        let is_marker = *size == 0 && table.format.container().is_some();
        if is_marker || !table.pattern.as_ref().is_none_or(|pattern| pattern.is_match(path.as_bytes())) {
            return false;
        }
        let folder = split(path).0;
        if last.0.as_deref() != Some(folder) {
            let mut keys = table.partition_keys.iter().map(|&key| &table.columns[key].name);
            let missing = keys.find(|key| partition::value(folder, key).is_none());
            stray = missing.map(|key| format!("{path} is in no folder named {key}=...")).or(stray.take());
            last = (Some(folder.to_owned()), missing.is_none() && allows(folder));
        }
        last.1
    });
    match stray {
        // A watched folder may get its first partition later.
        _ if table.monitor_interval.is_some() => {}
        Some(stray) if files.is_empty() && !pruned => {
            return Err(Error::failed(stray).with_hint("check the table's PARTITIONED BY"));
        }
        Some(stray) => tracing::warn!("{stray}, so it is not read"),
        None => {}
    }
    Ok(files)
}

/// About how many bytes of rows a byte of this file holds.
pub fn expansion(file: &File) -> u64 {
    if Compression::of(&file.path).is_some() { 4 } else { 1 }
}

pub fn estimate_rows(table: &FileTable, store: &dyn Store, root: &str) -> Result<u64> {
    let files = list(table, store, root, None)?;
    let Some(largest) = files.iter().max_by_key(|file| file.size) else { return Ok(0) };
    let rows_per_byte = match table.format.container() {
        Some(container) => {
            let rows = container.count_rows(store.bytes(&largest.path, largest.size)?)?;
            rows as f64 / (largest.size * expansion(largest)) as f64
        }
        None => Input::open(store, largest, table.charset)?.sample_lines_per_byte()?,
    };
    Ok((files.iter().map(|file| file.size * expansion(file)).sum::<u64>() as f64 * rows_per_byte).ceil() as u64)
}
