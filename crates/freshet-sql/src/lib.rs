//! Compiles Flink SQL scripts to job graphs. Never knows operators or connector clients, and does no I/O.
//!
//! [`split`] a script, and give each statement to [`Session::execute`]. It goes through `syntax`, then `binder`, which
//! reads the `catalog` and makes a `logical` plan, then `planner`.

mod binder;
mod catalog;
pub mod lineage;
mod logical;
mod mistakes;
mod parameters;
mod planner;
mod script;
mod session;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

pub use binder::function_names;
pub use catalog::text::short_name;
use freshet_data::{Error, Span};
pub use mistakes::{MOST_MISTAKES, Mistakes};
pub use parameters::{Parameters, parameter_names};
pub use planner::{OperatorLabel, explain, label_operators};
pub use script::{MAX_SCRIPT_BYTES, Statement, is_complete, redact, split};
pub use session::{
    Action, Applied, Change, Definition, Edited, Kind, ListedColumn, ListedFunction, ListedObject, Listing, Outcome,
    ReadModule, Rows, Session, SharedCatalog, User,
};
pub use syntax::needs_quotes;
pub use words::keywords;

/// The same error, pointing somewhere else.
fn relocate(error: &Error, span: Span) -> Error {
    let moved = Error::new(error.kind(), error.message()).at(span);
    error.hint().into_iter().fold(moved, Error::with_hint)
}
