//! One diagnosis to a file. Each opens with what it finds, and what it takes care to pass over.

pub mod bottleneck;
pub mod checkpoints;
pub mod late;
pub mod memory;
pub mod parallelism;
pub mod restarts;
pub mod skew;
pub mod state;
pub mod status;
pub mod watermark;

use freshet_api::{Finding, FindingKind, Severity};

/// Its evidence and advice are yet to be added.
pub fn finding(kind: FindingKind, severity: Severity, summary: String) -> Finding {
    let (evidence, advice, hot_keys) = Default::default();
    Finding { kind, severity, summary, evidence, advice, operator: None, table: None, split: None, hot_keys }
}
