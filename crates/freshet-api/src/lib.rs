//! The JSON that the HTTP API takes and gives. Doc comments here are the text of its OpenAPI description.

mod catalog;
mod lineage;

pub use catalog::*;
pub use lineage::*;
