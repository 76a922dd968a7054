//! The `mirror` of a job's status.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How far the cluster's mirror has followed a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct MirrorStatus {
    /// The job's folder in the mirror. A job that is submitted from it starts at the last mirrored checkpoint.
    pub url: String,
    /// The last checkpoint that this leader has seen whole in the mirror.
    pub checkpoint: Option<u64>,
    /// When that checkpoint completed. A restore from the mirror does all that came later again.
    pub completed_at: Option<Timestamp>,
    /// Why the last attempt to copy failed, until one succeeds.
    pub error: Option<String>,
}
