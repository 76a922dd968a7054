//! Jobs and workers: `GET workers`; `GET` and `POST jobs`; `GET jobs/{name}`, `…/watch` and `…/checkpoints`; and
//! `POST jobs/{name}/savepoint`, `stop`, `start`, `cancel`, `restore`, `rescale`, `rate-limit` and `switch`.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{MirrorStatus, Problem, Report, Script};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    #[default]
    Scheduling,
    Running,
    Recovering,
    Stopped,
    Finished,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn is_active(self) -> bool {
        matches!(self, Self::Scheduling | Self::Running | Self::Recovering)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobStatus {
    pub name: String,
    pub state: JobState,
    pub version: u32,
    /// What it needs before it can run as asked.
    pub waiting: Option<String>,
    /// Why it failed; or why it last restarted or missed a checkpoint, until the next one completes.
    pub error: Option<String>,
    pub parallelism: u32,
    /// Whether it grows and shrinks with the cluster.
    pub elastic: bool,
    pub workers: Vec<String>,
    pub restarts: u32,
    pub rows_read: u64,
    /// Of a running job whose tables all end: about how much it has read since it last started, from 0 to 1.
    pub progress: Option<f64>,
    /// By table: the records that have yet to be read, where the source can tell.
    pub lag: BTreeMap<String, u64>,
    /// By table: the limits that were set on the running job.
    pub rate_limits: BTreeMap<String, Rate>,
    /// The tables that are read from their standby.
    pub on_standby: Vec<String>,
    /// What its sources keep in their stores, also after it has ended: PostgreSQL's replication slots.
    pub holds: Vec<String>,
    pub bad_records: u64,
    pub late_rows: u64,
    pub stray_retractions: u64,
    /// The watermark that is furthest behind.
    pub watermark: Option<Timestamp>,
    /// The table whose watermark that is.
    pub time_held_by: Option<String>,
    pub last_checkpoint: Option<u64>,
    /// Null unless the cluster has a mirror.
    pub mirror: Option<MirrorStatus>,
    pub submitted_at: Timestamp,
    /// The name of the token that submitted it.
    pub submitted_by: Option<String>,
    pub team: Option<String>,
    /// The labels that its workers must have.
    pub requires: BTreeMap<String, String>,
}

impl JobStatus {
    /// A warning for each thing that it holds though it is not active.
    pub fn left_behind(&self) -> Vec<freshet_data::Error> {
        let warning = |held| {
            freshet_data::Error::failed(format!(
                "the job leaves {held}, which keeps the server's log from being removed"
            ))
            .with_hint(
                "the job cannot go on or be restored without it; if it never will, run pg_drop_replication_slot there",
            )
        };
        self.holds.iter().filter(|_| !self.state.is_active()).map(warning).collect()
    }

    /// A warning for each kind of row that its results lack.
    pub fn left_out(&self) -> Vec<freshet_data::Error> {
        let kinds = [
            (
                self.bad_records,
                "bad record",
                "each is kept, with its place and the reason, if its table has a 'scan.dead-letter-table'",
            ),
            (
                self.late_rows,
                "late row",
                "a longer delay in the table's WATERMARK waits for them, and those of windows are kept if 'freshet.late-rows-table' is set",
            ),
            (
                self.stray_retractions,
                "stray retraction",
                "such a retraction is of a row that was never read, has other values, or has expired from the state",
            ),
        ];
        let warning = |(count, kind, hint): (u64, &str, &str)| {
            let plural = if count == 1 { "" } else { "s" };
            freshet_data::Error::failed(format!("the job left out {count} {kind}{plural}")).with_hint(hint)
        };
        kinds.into_iter().filter(|(count, ..)| *count > 0).map(warning).collect()
    }
}

/// Rows a second; `none` for no limit; or `default` for the table's own `scan.rate-limit`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
pub enum Rate {
    Rows(f64),
    Word(RateWord),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RateWord {
    None,
    Default,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WorkerStatus {
    pub address: String,
    pub slots: u32,
    pub free_slots: u32,
    /// Its budget, in bytes.
    pub memory: u64,
    pub draining: bool,
    pub labels: BTreeMap<String, String>,
    pub jobs: Vec<String>,
}

/// A retained checkpoint or a savepoint.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Checkpoint {
    pub id: u64,
    pub kind: CheckpointKind,
    pub completed_at: Timestamp,
    pub duration_ms: u64,
    pub bytes: u64,
    /// What `from` takes.
    pub url: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CheckpointKind {
    Checkpoint,
    Savepoint,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    /// Only a query may have none, and is then forgotten once it ends.
    pub name: Option<String>,
    pub script: Script,
    /// Without it or `parallelism.default`, the job follows the cluster's size.
    pub parallelism: Option<u32>,
    /// Labels that its workers must have, besides those of `freshet.worker-labels`. Later versions keep them.
    #[serde(default)]
    pub require: BTreeMap<String, String>,
    /// The team that it belongs to, if not the caller's. Only an admin may name another.
    pub team: Option<String>,
    /// The URL of a savepoint or a retained checkpoint to start from.
    pub from: Option<String>,
    /// Start even if the script was edited so that state which results depend on is lost.
    #[serde(default)]
    pub allow_state_loss: bool,
    /// Only report what would become of the state in `from`.
    #[serde(default)]
    pub dry_run: bool,
    /// Any random text. A request that is repeated with it takes effect once.
    pub request_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Restore {
    /// The URL of a savepoint or a retained checkpoint.
    pub from: String,
    /// The version whose SQL to run. Default: the present one.
    pub version: Option<u32>,
    /// Go ahead even if that SQL cannot use state which results depend on.
    #[serde(default)]
    pub allow_state_loss: bool,
    /// Only report what would become of the state in `from`.
    #[serde(default)]
    pub dry_run: bool,
    /// Any random text. A request that is repeated with it takes effect once.
    pub request_id: Option<String>,
}

/// What a request that changes a job has done.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Changed {
    /// Null after the dry run of a submission.
    pub job: Option<JobStatus>,
    /// The URL of the savepoint, if one was taken.
    pub savepoint: Option<String>,
    /// What becomes of the state, if there is any and the job is to run other SQL on it.
    pub report: Option<Report>,
    /// After a dry run of another version: each of its jobs as `EXPLAIN` shows it.
    pub plans: Vec<String>,
    /// Of the script, if the request had one.
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rescale {
    pub parallelism: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    pub table: String,
    pub rate: Rate,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Switch {
    pub table: String,
    /// False for the primary.
    pub standby: bool,
}
