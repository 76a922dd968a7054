//! Takes up a checkpoint's pieces: finishes its commit, and sees to it that no held row stays hidden for good.
//!
//! The checkpoint need not be the last that its job took. It may be a retained one, or the last that reached a mirror.

use std::collections::HashMap;

use freshet_data::Result;

use super::ledger::{Group, Ledger, Piece, Prepared, origin, run_of, serial};
use super::{Target, piece_name, settle};
use crate::filesystem::store;

impl Target {
    /// Returns what the run is to carry on. With `abandoned` there is no run, and every held row is shown.
    pub(super) fn restore(&self, prepared: Vec<Prepared>, abandoned: bool) -> Result<Ledger> {
        let mut writer = self.clone();
        // If the table's path has been edited, no later commit will look at the old one.
        if let Some(first) = prepared.first().filter(|first| first.root != self.root) {
            (writer.store, writer.root) = store::open(&first.root, &self.setting)?;
        }
        let mut ledger = settle(&writer, prepared)?;
        let later_joins = writer.later_joins(&ledger)?;
        // Another job's checkpoint may be restored again, or abandoned, and all who do so must make the same files of it.
        let mut held = ledger.partitions.values().flat_map(|partition| &partition.pieces);
        if abandoned || writer.root != self.root || held.any(|piece| !piece.name.starts_with(&self.stem())) {
            writer.publish(&ledger.release(), ledger.rules)?;
        }
        writer.publish(&later_joins, ledger.rules)?;
        self.discard_leftovers(&ledger.partitions);
        Ok(ledger)
    }

    /// The hidden pieces into which checkpoints after the ledger's have joined pieces that it holds. They are the only
    /// copy of those rows. Their later rows are written again, as are any that those checkpoints have published.
    fn later_joins(&self, ledger: &Ledger) -> Result<Vec<Group>> {
        let mut origins = HashMap::new();
        for (folder, partition) in &ledger.partitions {
            let newest = partition.pieces.iter().map(|piece| serial(&piece.name)).max();
            origins.extend(partition.pieces.iter().map(|piece| (origin(&piece.name), (folder, newest))));
        }
        if origins.is_empty() {
            return Ok(Vec::new());
        }
        let later = |file: &String| {
            let name = piece_name(file)?;
            let &(folder, newest) = origins.get(origin(name))?;
            // A run that was replaced, and wakes up here, leaves its successors' pieces alone.
            let is_successors = name.starts_with(&self.stem()) && run_of(serial(name))? >= self.id.run;
            let piece = Piece { name: name.to_owned(), size: 0, opened: 0, sealed: false };
            Group::of(folder, vec![piece]).filter(|_| Some(serial(name)) > newest && !is_successors)
        };
        Ok(self.store.names(&self.root)?.iter().filter_map(later).collect())
    }
}
