//! Finds what is wrong with a job, and decides when alerts fire and resolve. Does no I/O, and has no clock.
//!
//! A diagnosis that rests on load looks at the last few seconds of a run, and never at its first ones. It compares
//! shares of time and of rows, and asks whether the job keeps up with its input, so a slow machine alone finds nothing.

mod alerts;
mod chart;
mod diagnoses;
mod measure;
mod rules;
mod words;

use std::cmp::Reverse;
use std::sync::Arc;

use freshet_api::{Diagnosis, JobStatus};
use freshet_metrics::JobMetrics;
use freshet_plan::Table;
use freshet_plan::proto::WorkerMeasures;

pub use self::alerts::{Alerts, Raised};
use self::chart::Chart;
use self::diagnoses::{bottleneck, checkpoints, late, memory, parallelism, restarts, skew, state, status, watermark};
pub use self::rules::{RuleWatch, check_rule, describe_rule, matches_job};

/// All that is known of a job.
#[derive(Clone, Copy)]
pub struct Patient<'a> {
    pub status: &'a JobStatus,
    pub metrics: &'a JobMetrics,
    /// Milliseconds since 1970.
    pub now_ms: i64,
    /// How long its status has said that it waits.
    pub waiting_ms: i64,
    pub cluster: &'a Surroundings,
    /// What users know a node of its run by, such as `#3 Join`.
    pub label: &'a dyn Fn(usize) -> String,
    /// The rows of a table that ends, if its definition tells.
    pub rows_of: &'a dyn Fn(&Table) -> Option<u64>,
}

#[derive(Default)]
pub struct Surroundings {
    pub free_slots: u32,
    /// Whether any job waits for slots.
    pub is_crowded: bool,
    /// By address.
    pub workers: Vec<(Arc<str>, WorkerMeasures)>,
}

pub fn diagnose(patient: Patient<'_>) -> Diagnosis {
    let mut findings = Vec::from_iter(status::failed(patient));
    let chart = Chart::new(patient);
    let is_active = patient.status.state.is_active();
    let waits = status::waiting(patient);
    let too_early = is_active && waits.is_none() && !chart.as_ref().is_some_and(Chart::is_ripe);
    findings.extend(waits);
    if is_active {
        findings.extend(restarts::find(patient));
        findings.extend(status::mirror(patient));
    }
    if let Some(chart) = &chart {
        findings.extend(late::find(chart));
        if chart.is_running() {
            findings.extend(checkpoints::find(chart));
        }
        if chart.is_ripe() {
            let slowest = bottleneck::slowest(chart);
            findings.extend(slowest.as_ref().map(|slowest| bottleneck::describe(chart, slowest)));
            findings.extend(parallelism::find(chart, slowest.as_ref()));
            findings.extend(skew::find(chart, slowest.as_ref()));
            findings.extend(watermark::find(chart));
            findings.extend(state::find(chart));
            findings.extend(memory::find(chart));
        }
    }
    findings.sort_by_key(|finding| (Reverse(finding.severity), finding.kind));
    let watched_ms = chart.filter(Chart::is_running).map_or(0, |chart| chart.age_ms().unsigned_abs());
    Diagnosis { job: patient.status.name.clone(), findings, watched_ms, too_early }
}
