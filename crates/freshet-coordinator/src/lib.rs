//! Jobs, scheduling, checkpoints and leadership. Never knows rows or operators.
//!
//! The object store holds everything:
//!
//! | Path | Holds |
//! | --- | --- |
//! | `lease/N` | The leader's lease |
//! | `jobs/NAME/history/N` | The job's goal and its latest checkpoint's manifest |
//! | `jobs/NAME/definitions/ID` | Its SQL and its graphs |
//! | `jobs/NAME/state/RUN-CHECKPOINT-...` | The files of its keyed state |
//! | `documents/NAME/history/N` | The catalog, the tokens, and the like |
//! | `audit/N.jsonl` | The audit log, but for its newest entries |
//! | `modules/` | The WebAssembly modules that jobs name |
//! | `savepoints/NAME-...` | A `manifest` and its own copy of `state/` |
//! | `script/N/` | The history and state of the Nth job of a script run in one process |
//! | `identity` | What tells this storage from others, to its mirror |
//! | `mirror-of` | In a mirror: the identity of the storage that it follows |

mod checkpointer;
mod cleanup;
mod cluster;
mod document;
mod history;
mod job;
mod layout;
mod leader;
mod lease;
mod local;
mod logs;
mod manifest;
mod metrics;
mod mirror;
mod office;
mod profile;
mod records;
mod run;
mod savepoint;
mod scheduler;
mod service;
mod sweep;

pub use document::Document;
pub use job::{Answer, Edit, Owner, Request, ResultPart, Submission, Target, View, compare};
pub use leader::{JobHandle, Leader, TEAMS, Teams, replaced};
pub use local::{LocalJob, Outcome, preview_locally, run_locally};
pub use metrics::Metrics;
pub use office::Office;
pub use records::{probe, seal, unseal};
pub use savepoint::Saved;
