//! The JSON that the HTTP API takes and gives. Doc comments here are the text of its OpenAPI description.

mod access;
mod catalog;
mod doctor;
mod lineage;
mod logs;

pub use access::*;
pub use catalog::*;
pub use doctor::*;
pub use lineage::*;
pub use logs::*;
