//! What is wrong with jobs, and who is told.
//!
//! | Route | Role | Takes | Gives |
//! | --- | --- | --- | --- |
//! | `GET jobs/{name}/findings` | viewer | | [`Diagnosis`] |
//! | `GET findings` | viewer | | a [`JobHealth`] for each job that has findings |
//! | `GET alerts` | viewer | | each [`Alert`] that is firing |
//! | `GET rules` | viewer | | each [`NamedRule`] |
//! | `PUT rules/{name}` | developer | [`Rule`] | [`NamedRule`] |
//! | `DELETE rules/{name}` | developer | | the [`NamedRule`] that it was |
//! | `GET webhooks` | viewer | | each [`WebhookStatus`] |
//! | `PUT webhooks/{name}` | admin | [`Webhook`] | [`WebhookStatus`] |
//! | `DELETE webhooks/{name}` | admin | | the [`WebhookStatus`] that it had |
//! | `POST webhooks/{name}/test` | admin | | [`Delivery`] |

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::LogLevel;

/// What the doctor makes of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    pub job: String,
    /// The gravest first. Empty for a healthy job.
    pub findings: Vec<Finding>,
    /// How long the present run has been watched.
    pub watched_ms: u64,
    /// Whether the run is too young to be judged, so that no findings is not yet a sign of health.
    pub too_early: bool,
}

/// One thing that is wrong with a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    /// What is wrong, in a sentence.
    pub summary: String,
    /// What was measured, a sentence each.
    pub evidence: Vec<String>,
    /// What to do, the most promising first. Commands and SQL stand between backticks.
    pub advice: Vec<String>,
    /// The id of the operator concerned, as in the job's graph.
    pub operator: Option<String>,
    pub table: Option<String>,
    /// The partition or file of `table`.
    pub split: Option<String>,
    /// For skew, the hottest first.
    pub hot_keys: Vec<HotKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    Failed,
    RestartLoop,
    WaitingForSlots,
    FailingCheckpoints,
    FailingMirror,
    StalledWatermark,
    Skew,
    Bottleneck,
    MemoryPressure,
    SlowCheckpoints,
    LateRows,
    UnboundedState,
    TooLittleParallelism,
    TooMuchParallelism,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// The job works, but could cost less.
    Info,
    /// The job is slow, loses rows, or will come to harm.
    #[default]
    Warning,
    /// The job makes no progress, or none that is kept.
    Critical,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HotKey {
    /// Such as `user_id = 7`. Keys are the job's data, so a viewer gets null.
    pub key: Option<String>,
    /// Its part of the operator's input, from 0 to 1, estimated from a sample.
    pub share: f64,
}

/// A job's findings in short.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobHealth {
    pub job: String,
    /// Of the gravest finding.
    pub severity: Severity,
    /// Of the gravest finding.
    pub summary: String,
    /// One for each finding.
    pub kinds: Vec<FindingKind>,
}

/// A condition that raises an alert for each job that meets it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The names of jobs, in which `*` stands for any text. All jobs by default.
    #[serde(default = "every_job")]
    pub jobs: String,
    pub when: RuleCondition,
    #[serde(default)]
    pub severity: Severity,
    /// The webhooks to tell, whatever their own `jobs` and `min_severity`. If empty, those that ask for such alerts.
    #[serde(default)]
    pub webhooks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum RuleCondition {
    /// A metric has been past a threshold for a while.
    Metric {
        metric: RuleMetric,
        comparison: Comparison,
        threshold: f64,
        #[serde(default)]
        for_ms: u64,
    },
    /// The job has logged `count` such lines within a period.
    Log {
        /// Lines of this level and graver ones count.
        level: LogLevel,
        /// A regular expression that is looked for in the line. Empty for any line.
        #[serde(default)]
        pattern: String,
        count: u32,
        within_ms: u64,
    },
}

/// A measure of a whole job. Rates are over the last few seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RuleMetric {
    RowsRead,
    RowsReadPerSecond,
    RowsWrittenPerSecond,
    LateRows,
    LateRowsPerSecond,
    BadRecords,
    BadRecordsPerSecond,
    /// The records that its sources have yet to read.
    Lag,
    /// How far its least watermark is behind the wall clock.
    WatermarkDelaySeconds,
    /// Of its busiest task, from 0 to 1.
    Busy,
    /// Of the task that waits most for those after it, from 0 to 1.
    Blocked,
    StateBytes,
    /// How long its last checkpoint took.
    CheckpointSeconds,
    /// Since its last checkpoint.
    CheckpointAgeSeconds,
    Restarts,
    /// 1 while it runs, and otherwise 0.
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum Comparison {
    #[serde(rename = ">")]
    Above,
    #[serde(rename = ">=")]
    AtLeast,
    #[serde(rename = "<")]
    Below,
    #[serde(rename = "<=")]
    AtMost,
    #[serde(rename = "=")]
    Equal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NamedRule {
    pub name: String,
    /// Its condition in words.
    pub description: String,
    pub rule: Rule,
}

/// Where alerts are posted, each as an [`Alert`].
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// `http` or `https`. Only its origin is ever shown again.
    pub url: String,
    /// Only their names are ever shown again.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The names of jobs, in which `*` stands for any text. All jobs by default.
    #[serde(default = "every_job")]
    pub jobs: String,
    #[serde(default)]
    pub min_severity: Severity,
    /// Whether it gets the doctor's findings, besides the alerts of rules. True by default.
    #[serde(default = "yes")]
    pub findings: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WebhookStatus {
    pub name: String,
    /// The scheme, host and port of its URL.
    pub origin: String,
    /// The names of its headers.
    pub headers: Vec<String>,
    pub jobs: String,
    pub min_severity: Severity,
    pub findings: bool,
    /// The last attempt by this leader.
    pub last_delivery: Option<Delivery>,
}

/// One attempt to post to a webhook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    pub sent_at: Timestamp,
    /// Why it did not arrive. Null if it did.
    pub error: Option<String>,
}

/// A finding or a rule that holds for a job. It is posted to webhooks once as it fires, and once as it is resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Alert {
    /// The same from when it fires until it is resolved.
    pub id: String,
    pub status: AlertStatus,
    pub job: String,
    pub severity: Severity,
    /// All of it in a line, under the name that chat services look for.
    pub text: String,
    /// The rule that raised it, unless a finding did.
    pub rule: Option<String>,
    /// The metric's value, or the number of log lines.
    pub value: Option<f64>,
    /// Without the values of hot keys.
    pub finding: Option<Finding>,
    pub fired_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertStatus {
    Firing,
    Resolved,
    /// Sent on request, to try a webhook.
    Test,
}

/// Each is shown as its JSON has it.
macro_rules! display_as_json {
    ($($name:ident),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(f)
            }
        }
    )+};
}

display_as_json!(FindingKind, Severity, RuleMetric, Comparison, AlertStatus);

fn every_job() -> String {
    "*".to_owned()
}

fn yes() -> bool {
    true
}
