//! The JSON that the HTTP API takes and gives. Doc comments here are the text of its OpenAPI description.

mod catalog;
mod doctor;
mod lineage;

pub use catalog::*;
pub use doctor::*;
pub use lineage::*;
