//! Formats, sources, sinks and lookups. Never knows the planner, tasks or barriers.
//!
//! The [`Registry`] is the way in: it tells the planner what a table can do, and gives the runtime a [`Source`] or a
//! [`Sink`] for it.

mod batching;
mod blackhole;
mod cdc;
mod certificates;
mod clickhouse;
mod clock;
mod database;
mod datagen;
mod deferred;
mod filesystem;
mod format;
#[doc(hidden)]
pub mod fuzz;
mod http;
mod jdbc;
mod kafka;
mod lookup;
mod options;
mod pasted;
mod paths;
mod payload;
mod predicate;
mod print;
mod prometheus;
mod redis;
mod registry;
mod runtime;
mod secrets;
mod sink;
mod source;
mod utf8;

pub use clock::wall_clock;
pub use format::write_json_rows;
pub use http::client::describe as describe_http_error;
pub use lookup::{Access, Fetcher, Fetching, Found, Load, PartialCache, Reload};
pub use options::{Carrier, Kind, OptionSpec, Use};
pub use pasted::paste;
pub use paths::PathPolicy;
pub use registry::{Registry, Room};
pub use runtime::start_runtime;
pub use secrets::secrets_folder;
pub use sink::{Committable, Sink, SinkId, SinkWriter};
pub use source::{BadRecord, Discovery, Holder, Read, RowOrder, Source, Split, SplitReader, Wanted};
pub use utf8::text_of;

#[cfg(test)]
mod tests;
