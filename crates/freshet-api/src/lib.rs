//! The JSON that the HTTP API takes and gives. Doc comments here are the text of its OpenAPI description.

mod access;
mod catalog;
mod doctor;
mod jobs;
mod lineage;
mod logs;
mod problem;
mod scripts;
mod versions;
mod metrics;

pub use access::*;
pub use catalog::*;
pub use doctor::*;
pub use jobs::*;
pub use lineage::*;
pub use logs::*;
pub use problem::*;
pub use scripts::*;
pub use versions::*;
pub use metrics::*;
