//! What is measured of a job: `GET jobs/{name}/graph` gives a [`JobDiagram`], and `GET jobs/{name}/series` [`JobSeries`].
//! `GET rates` gives [`JobRates`] for each job that is running.
//!
//! Shares run from 0 to 1. Counts are over all the job's runs since this leader took over.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// A job's operators, numbered as `explain` numbers them. Rates and shares are over about the last 5 seconds, and are 0
/// unless the job is running.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobDiagram {
    pub running: bool,
    /// Each comes after those that feed it.
    pub chains: Vec<DiagramChain>,
    /// In the order of their numbers, so each comes after those that feed it.
    pub operators: Vec<DiagramOperator>,
    pub edges: Vec<DiagramEdge>,
}

/// Operators that share a thread in each of its tasks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiagramChain {
    /// From 1.
    pub number: u32,
    /// The numbers of its operators.
    pub operators: Vec<u32>,
    pub parallelism: u32,
    /// Of its busiest task.
    pub busy: f64,
    /// Of its most blocked task.
    pub blocked: f64,
    /// Empty unless the job is running.
    pub tasks: Vec<DiagramTask>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiagramTask {
    /// The address of its worker.
    pub worker: String,
    /// The share of its time spent working.
    pub busy: f64,
    /// The share spent waiting for a slower chain downstream.
    pub blocked: f64,
    /// Read from its source, or received.
    pub rows_per_second: f64,
    pub ended: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiagramOperator {
    /// From 1.
    pub number: u32,
    /// As `explain` shows it. It outlasts restarts and rescales.
    pub id: String,
    /// Such as `Source`, `GroupAggregate` or `Sink`.
    pub kind: String,
    /// The table that it reads, writes or looks up.
    pub table: Option<String>,
    /// What it does, such as `keys=[region] calls=[COUNT(*) AS orders]`.
    pub detail: String,
    /// The number of its chain.
    pub chain: u32,
    pub rows_in: u64,
    pub rows_out: u64,
    pub rows_in_per_second: f64,
    pub rows_out_per_second: f64,
    /// The share of a task's time that it takes, in the task where that is highest.
    pub busy: f64,
    pub late_rows: u64,
    /// Records that a source could not decode.
    pub bad_records: u64,
    /// In milliseconds since 1970, where event time is used and has begun.
    pub watermark: Option<i64>,
    /// The clock's time less the watermark.
    pub watermark_delay_ms: Option<i64>,
    /// The partition or file of a source that is furthest behind in event time.
    pub time_held_by: Option<String>,
    /// The records that a source has yet to read, if it can tell.
    pub lag: Option<u64>,
    /// For an operator that keeps rows or sums.
    pub state: Option<DiagramState>,
    /// For a lookup join that was given keys: the share that needed no fetch.
    pub lookup_hit_rate: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiagramState {
    /// Such as `accumulators`.
    pub holds: String,
    pub memory_bytes: u64,
    pub keys_in_memory: u64,
    /// In the last checkpoint.
    pub stored_bytes: u64,
    /// The share of the keys asked for that needed no look on disk, if any were.
    pub hit_rate: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DiagramEdge {
    /// The numbers of operators.
    pub from: u32,
    pub to: u32,
    pub exchange: ExchangeKind,
    /// The columns of a `hash`.
    pub keys: Vec<String>,
    /// What `from` emits.
    pub rows_per_second: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ExchangeKind {
    /// By a call, within a chain.
    Chained,
    /// To the task with the same number.
    Forward,
    /// To the task that owns the key.
    Hash,
    /// To one task.
    Gather,
    /// To every task.
    Broadcast,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SeriesQuery {
    /// How far back to go; 15 by default. The leader keeps 12 hours.
    pub minutes: Option<u32>,
    /// The `id` of an operator, whose rows, load and state are then given in place of the whole job's.
    pub operator: Option<String>,
}

/// Each list has its oldest entry first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobSeries {
    /// One a second for the last 2 minutes, one every 10 seconds up to half an hour, then one every 5 minutes. There are
    /// none for a time when the job did not run.
    pub points: Vec<SeriesPoint>,
    /// Of the last 100.
    pub checkpoints: Vec<SeriesCheckpoint>,
    /// Of the last 20.
    pub failed_checkpoints: Vec<SeriesFailure>,
    /// Of the last 20.
    pub restarts: Vec<SeriesFailure>,
}

/// Rates and shares are means since the point before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SeriesPoint {
    pub at: jiff::Timestamp,
    /// For the job, what its sources read.
    pub rows_in_per_second: f64,
    /// For the job, what its sinks took.
    pub rows_out_per_second: f64,
    pub late_rows_per_second: f64,
    /// Of the busiest task.
    pub busy: f64,
    pub state_memory_bytes: u64,
    pub state_stored_bytes: u64,
    /// Always the job's, as are those below: of its most blocked task.
    pub blocked: f64,
    pub bad_records_per_second: f64,
    pub watermark_delay_ms: Option<i64>,
    pub lag: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SeriesCheckpoint {
    pub id: u64,
    pub at: jiff::Timestamp,
    pub duration_ms: u64,
    pub size_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SeriesFailure {
    pub at: jiff::Timestamp,
    pub error: String,
}

/// A running job at a glance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobRates {
    pub name: String,
    /// Over about the last 5 seconds.
    pub now: SeriesPoint,
    /// The rows that it read each second, for up to a minute, oldest first.
    pub recent_rows_per_second: Vec<f64>,
}
