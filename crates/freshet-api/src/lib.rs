//! The JSON that the HTTP API takes and gives, and its rules for names and times.
//! Doc comments here are the text of its OpenAPI description.

mod access;
mod catalog;
mod connectors;
mod doctor;
mod editing;
mod jobs;
mod lineage;
mod logs;
mod metrics;
mod mirror;
mod names;
mod notebooks;
mod previews;
mod problem;
mod scripts;
mod time;
mod versions;

pub use access::*;
pub use catalog::*;
pub use connectors::*;
pub use doctor::*;
pub use editing::*;
pub use jobs::*;
pub use lineage::*;
pub use logs::*;
pub use metrics::*;
pub use mirror::*;
pub use names::*;
pub use notebooks::*;
pub use previews::*;
pub use problem::*;
pub use scripts::*;
pub use time::*;
pub use versions::*;
