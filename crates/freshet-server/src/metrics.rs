//! What is measured of jobs and workers: as JSON for the console, and on `/metrics` for Prometheus.

mod diagram;
mod exposition;
mod families;
mod scrape;
mod series;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, Query, Request};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json, Router};
use freshet_api::{JobDiagram, JobRates, JobSeries, JobState, Role, SeriesQuery, now_ms};
use freshet_data::{Error, Result};
use freshet_metrics::{JobMetrics, RunMetrics};
use freshet_plan::JobGraph;
use prometheus_client::encoding::prometheus_text;
use utoipa_axum::routes;

use crate::Server;
use crate::guard::guard;
use crate::refusal::{Answer, Refusal};
use crate::routes::Routes;
use crate::term::Term;

/// What a present rate or share is the mean over.
const WINDOW: Duration = Duration::from_secs(5);

pub fn routes() -> Routes {
    Routes::new().viewer(routes!(list_rates)).viewer(routes!(get_graph)).viewer(routes!(get_series))
}

/// The rates, load and state of each job that is running.
#[utoipa::path(get, path = "/rates", tag = "metrics", responses((status = OK, body = Vec<JobRates>)))]
async fn list_rates(term: Term) -> Json<Vec<JobRates>> {
    let running = term.leader.statuses().into_iter().filter(|status| status.state == JobState::Running);
    Json(running.filter_map(|status| series::rates(&term.leader.metrics.job(&status.name), status.name)).collect())
}

/// A job's operators and exchanges, with their rates, load, watermarks and state.
#[utoipa::path(get, path = "/jobs/{name}/graph", tag = "metrics", responses((status = OK, body = JobDiagram)))]
async fn get_graph(term: Term, Path(name): Path<String>) -> Answer<JobDiagram> {
    let (job, mut metrics) = (term.job(&name)?, term.leader.metrics.job(&name));
    let running = metrics.running().is_some();
    if !running {
        let (status, step) = (job.status(), job.view.borrow().step as usize);
        let definition = term.leader.definition(&name, status.version).await?;
        let graph = definition.graphs.get(step).ok_or_else(|| Error::internal("the job has no such statement"))?;
        rest_on(&mut metrics, JobGraph::from_json(graph)?.laid_out()?, status.parallelism);
    }
    Ok(Json(diagram::diagram(&metrics, running, now_ms())?))
}

/// Gives a job that is not running the graph that it would run. Operators that it has had keep their counts.
fn rest_on(metrics: &mut JobMetrics, graph: JobGraph, parallelism: u32) {
    let mut run = RunMetrics::new(0, Arc::new(graph), vec!["".into(); parallelism.max(1) as usize], 0);
    if let Some(last) = &metrics.run {
        let stored = |id| last.ids.iter().position(|other| other == id).map_or(0, |node| last.stored_bytes[node]);
        run.stored_bytes = run.ids.iter().map(stored).collect();
    }
    metrics.start(run);
}

/// A job's course over time, with its checkpoints and restarts.
#[utoipa::path(
    get, path = "/jobs/{name}/series", tag = "metrics", params(("name" = String, Path), SeriesQuery),
    responses((status = OK, body = JobSeries)),
)]
async fn get_series(term: Term, Path(name): Path<String>, Query(query): Query<SeriesQuery>) -> Answer<JobSeries> {
    term.job(&name)?;
    Ok(Json(series::series(&term.leader.metrics.job(&name), &query, now_ms())?))
}

/// At the root, where Prometheus looks.
pub fn for_prometheus() -> Router {
    let for_viewers = middleware::from_fn(|request: Request, next: Next| guard(Role::Viewer, request, next));
    Router::new().route("/metrics", get(expose).route_layer(for_viewers))
}

/// A standby says only that it does not lead.
async fn expose(Extension(server): Extension<Arc<Server>>) -> Result<impl IntoResponse, Refusal> {
    let leader = server.office.leader().ok();
    let text = tokio::task::spawn_blocking(move || scrape::scrape(leader.as_deref(), now_ms()).into_text()).await;
    let text = text.ok().and_then(Result::ok).ok_or_else(|| Error::internal("the metrics cannot be written"))?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text))
}
