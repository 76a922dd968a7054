//! What a job has logged, and where it spends its CPU time.
//!
//! | Route | Role | Takes | Gives |
//! | --- | --- | --- | --- |
//! | `GET jobs/{name}/logs` | viewer | [`LogQuery`], in the URL | [`LogPage`] |
//! | `POST jobs/{name}/profile` | developer | [`ProfileRequest`] | [`Profile`], once the time is over |

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Debug,
    Info,
    Warn,
    Error,
}

impl std::fmt::Display for LogLevel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    /// Higher for a line that reached the leader later.
    pub id: u64,
    pub at: Timestamp,
    pub level: LogLevel,
    /// The address of the worker that logged it. Null for the coordinator.
    pub worker: Option<String>,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LogQuery {
    /// Only lines of this level or a graver one.
    #[param(inline)]
    pub level: Option<LogLevel>,
    /// The first lines after this id: the `next` of the page before. Without it, the last lines.
    pub after: Option<u64>,
    /// 200 by default, and at most 1000.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogPage {
    /// The oldest first.
    pub lines: Vec<LogLine>,
    /// The `after` that gives the lines that follow these.
    pub next: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ProfileRequest {
    /// From 100 to 30,000, and 5,000 by default.
    pub duration_ms: Option<u64>,
}

/// Samples of a job's call stacks, merged over its workers.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Profile {
    pub duration_ms: u64,
    /// How many samples are taken in a second of CPU time.
    pub frequency: u32,
    /// The sum over all stacks.
    pub samples: u64,
    /// In the order of their frames.
    pub stacks: Vec<Stack>,
    /// For each worker that gave no samples, why.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Stack {
    /// The kind of thread, and then the functions from the outermost in. Threads that work for all of a worker's jobs
    /// come under `[shared by all jobs]`.
    pub frames: Vec<String>,
    pub samples: u64,
}
