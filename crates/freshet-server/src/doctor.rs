//! The doctor's findings, and the alerts that they and users' rules raise.
//!
//! It only reads what jobs publish, so nothing here can hold one up.

mod delivery;
mod rounds;
mod settings;

use std::collections::HashMap;
use std::sync::OnceLock;

use axum::extract::Path;
use axum::{Extension, Json};
use freshet_api::{Alert, Caller, Diagnosis, JobHealth, JobStatus, Role};
use freshet_connectors::{PathPolicy, Registry};
use freshet_coordinator::{Document, Leader};
use freshet_data::Result;
use freshet_doctor::{Alerts, Patient, Surroundings, diagnose};
use freshet_plan::Connectors;
use parking_lot::Mutex;
use utoipa_axum::routes;

use self::delivery::Outbox;
pub use self::rounds::start;
use self::settings::Settings;
use crate::refusal::Answer;
use crate::routes::Routes;
use crate::term::Term;

pub fn routes() -> Routes {
    let routes =
        Routes::new().viewer(routes!(diagnose_job)).viewer(routes!(list_findings)).viewer(routes!(list_alerts));
    routes.merge(settings::routes())
}

pub struct Doctor {
    settings: Document<Settings>,
    stored_alerts: Document<Alerts>,
    outbox: Outbox,
    /// It may open no file.
    registry: Registry,
    last_round: Mutex<Round>,
}

/// What the last look at every job has found.
#[derive(Default)]
struct Round {
    health: Vec<JobHealth>,
    alerts: Vec<Alert>,
    /// By job.
    waiting_since_ms: HashMap<String, i64>,
}

impl Doctor {
    pub async fn open(leader: &Leader) -> Result<Self> {
        let (settings, stored_alerts) = tokio::try_join!(leader.document("alerting"), leader.document("alerts"))?;
        let registry = Registry::new(PathPolicy::restricted(&[], &[])?);
        Ok(Self { settings, stored_alerts, outbox: Outbox::default(), registry, last_round: Mutex::default() })
    }
}

fn surroundings(leader: &Leader, jobs: &[JobStatus]) -> Surroundings {
    Surroundings {
        free_slots: leader.workers().iter().filter(|worker| !worker.draining).map(|worker| worker.free_slots).sum(),
        is_crowded: jobs.iter().any(|job| job.waiting.is_some()),
        workers: leader.metrics.workers(),
    }
}

/// Shows `look` all that is known of a job now.
fn examine<T>(term: &Term, status: &JobStatus, cluster: &Surroundings, look: impl FnOnce(Patient<'_>) -> T) -> T {
    let (metrics, now_ms) = (term.leader.metrics.job(&status.name), freshet_api::now_ms());
    let since = term.doctor.last_round.lock().waiting_since_ms.get(&status.name).copied();
    // A healthy job needs none.
    let labels = OnceLock::new();
    let label = |node: usize| {
        let of_run = || metrics.run.as_ref().map(|run| freshet_sql::label_operators(&run.graph)).unwrap_or_default();
        labels
            .get_or_init(of_run)
            .get(node)
            .map(|label| format!("#{} {}", label.number, label.kind))
            .unwrap_or_default()
    };
    look(Patient {
        status,
        metrics: &metrics,
        now_ms,
        waiting_ms: since.map_or(0, |since| now_ms - since),
        cluster,
        label: &label,
        rows_of: &|table| term.doctor.registry.estimate_rows(table),
    })
}

/// What is wrong with a job, the evidence, and what to do. A viewer is not shown the values of hot keys.
#[utoipa::path(get, path = "/jobs/{name}/findings", tag = "doctor", responses((status = OK, body = Diagnosis)))]
async fn diagnose_job(term: Term, Extension(caller): Extension<Caller>, Path(name): Path<String>) -> Answer<Diagnosis> {
    let cluster = surroundings(&term.leader, &term.leader.statuses());
    let mut diagnosis = examine(&term, &term.job(&name)?.status(), &cluster, diagnose);
    if caller.role < Role::Developer {
        diagnosis.findings.iter_mut().flat_map(|finding| &mut finding.hot_keys).for_each(|hot| hot.key = None);
    }
    Ok(Json(diagnosis))
}

/// The jobs that have findings, as of a second ago at most.
#[utoipa::path(get, path = "/findings", tag = "doctor", responses((status = OK, body = Vec<JobHealth>)))]
async fn list_findings(term: Term) -> Json<Vec<JobHealth>> {
    Json(term.doctor.last_round.lock().health.clone())
}

/// The alerts that are firing, the gravest first.
#[utoipa::path(get, path = "/alerts", tag = "doctor", responses((status = OK, body = Vec<Alert>)))]
async fn list_alerts(term: Term) -> Json<Vec<Alert>> {
    Json(term.doctor.last_round.lock().alerts.clone())
}
