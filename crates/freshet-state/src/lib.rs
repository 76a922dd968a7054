//! Keyed state: tables that live in memory, spill to RocksDB, and are saved to an object store. Never knows SQL or
//! operators.
//!
//! An operator declares its tables on its [`OperatorState`], in five shapes:
//!
//! | Shape | Holds |
//! | --- | --- |
//! | [`Table`] | a value for each key |
//! | [`RowLists`] | appended rows for each key |
//! | [`SortedMaps`] | a sorted map for each key |
//! | [`Windows`] | a `Table` for each point in time, scanned and dropped whole |
//! | [`Queue`] | entries that leave in order of time |
//!
//! Lists and maps are pages in two `Table`s, so caching, spilling, expiry and rescaling are written once.

mod budget;
mod cache;
mod database;
mod disk;
mod filter;
mod frozen;
#[doc(hidden)]
pub mod fuzz;
mod handover;
mod index;
mod journal;
mod layout;
mod lists;
mod maps;
mod operator;
mod page;
mod past;
mod queue;
mod restore;
mod table;
mod task;
mod transfer;
mod values;
mod windows;

pub use budget::MemoryBudget;
pub use index::Index;
pub use lists::RowLists;
pub use maps::SortedMaps;
pub use operator::OperatorState;
pub use past::{Converter, Emit, Stored};
pub use queue::{Due, Queue};
pub use table::Table;
pub use task::{Handle, StateConfig, TaskState};
pub use transfer::{download_file, upload_file};
pub use values::{Cell, Cells, Slot, Values, damaged, take_bytes};
pub use windows::Windows;

#[cfg(test)]
mod tests;
