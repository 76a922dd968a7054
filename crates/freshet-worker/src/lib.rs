//! Runs tasks: the task loop, exchanges, barrier alignment and watermarks. Never knows SQL text, or what a checkpoint
//! becomes once its parts have been reported.
//!
//! A [`Worker`] obeys one stream of commands, from a coordinator in this process or, through [`serve`], over gRPC.

mod abandon;
mod bell;
mod channel;
mod clues;
mod codec;
mod commits;
mod event_time;
mod functions;
mod gate;
mod input;
mod inspect;
mod listing;
mod lookup;
mod meter;
mod order;
mod outlet;
mod pace;
mod panics;
mod peers;
mod process;
mod profile;
mod reader;
mod run;
mod service;
mod stage;
mod task;
mod values;
mod wiring;
mod work_dir;
mod worker;

pub use codec::{decode_batch, encode_batch};
pub use freshet_operators::{Inspector, STATE_BYTES, StoredTable};
pub use freshet_state::MemoryBudget;
pub use functions::link_functions;
pub use inspect::StoredState;
pub use process::measure_process;
pub use service::{Service, serve};
pub use work_dir::WorkDir;
pub use worker::{Results, Worker, WorkerConfig};
