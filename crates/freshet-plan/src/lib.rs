//! Where the planner and the runtime meet: the job graph, operator identities, manifests, and what a connector declares.
//! Never knows SQL text, or how anything runs.

mod aggregate;
mod checkpoint;
mod connector;
mod dead_letter;
mod firing;
mod graph;
mod growth;
mod heritage;
mod join;
mod labels;
mod layout;
mod lookup;
pub mod names;
mod operator;
mod option;
mod pattern;
mod rank;
pub mod secret;
mod tasks;
mod tuning;
mod window;

pub use aggregate::*;
pub use connector::*;
pub use dead_letter::*;
pub use firing::*;
pub use graph::*;
pub use growth::*;
pub use heritage::*;
pub use join::*;
pub use labels::*;
pub use layout::*;
pub use lookup::*;
pub use operator::*;
pub use option::*;
pub use pattern::*;
pub use rank::*;
pub use tasks::*;
pub use tuning::*;
pub use window::*;

/// The messages and services of `proto/`.
#[allow(clippy::large_enum_variant, reason = "commands are few, and none is held for long")]
pub mod proto {
    tonic::include_proto!("freshet");
}
