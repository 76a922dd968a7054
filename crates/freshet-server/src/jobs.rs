//! Lists jobs and workers, submits jobs, and changes them. A request that is repeated changes nothing more.

use axum::extract::Path;
use axum::response::Response;
use axum::{Extension, Json};
use freshet_api::{Caller, Changed, Checkpoint, JobStatus, RateLimit, Rescale, Restore, Submit, Switch, WorkerStatus};
use freshet_coordinator::{Request, Submission, compare};
use freshet_data::{Error, Result};
use freshet_plan::JobGraph;
use futures::StreamExt;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio_stream::wrappers::WatchStream;
use utoipa_axum::routes;

use crate::access::{check_submission, owner};
use crate::lineage::plan_job;
use crate::planner::Planned;
use crate::refusal::{Answer, Refusal};
use crate::routes::{Routes, lines};
use crate::term::Term;

pub fn routes() -> Routes {
    Routes::new()
        .viewer(routes!(list_workers))
        .viewer(routes!(list_jobs))
        .viewer(routes!(get_job))
        .viewer(routes!(watch_job))
        .viewer(routes!(list_checkpoints))
        .developer(routes!(submit_job))
        .developer(routes!(take_savepoint))
        .developer(routes!(stop_job))
        .developer(routes!(start_job))
        .developer(routes!(cancel_job))
        .developer(routes!(restore_job))
        .developer(routes!(rescale_job))
        .developer(routes!(limit_rate))
        .developer(routes!(switch_source))
}

/// The cluster's workers.
#[utoipa::path(get, path = "/workers", tag = "cluster", responses((status = OK, body = Vec<WorkerStatus>)))]
async fn list_workers(term: Term) -> Json<Vec<WorkerStatus>> {
    Json(term.leader.workers())
}

/// Every job, by name.
#[utoipa::path(get, path = "/jobs", tag = "jobs", responses((status = OK, body = Vec<JobStatus>)))]
async fn list_jobs(term: Term) -> Json<Vec<JobStatus>> {
    Json(term.leader.statuses())
}

/// How a job is doing.
#[utoipa::path(get, path = "/jobs/{name}", tag = "jobs", responses((status = OK, body = JobStatus)))]
async fn get_job(term: Term, Path(name): Path<String>) -> Answer<JobStatus> {
    Ok(Json(term.job(&name)?.status()))
}

/// A line with the job's status now, and another whenever it changes. It ends when the leader does.
#[utoipa::path(
    get, path = "/jobs/{name}/watch", tag = "jobs",
    responses((status = OK, body = JobStatus, content_type = "application/x-ndjson")),
)]
async fn watch_job(term: Term, Path(name): Path<String>) -> Result<Response, Refusal> {
    Ok(lines(WatchStream::new(term.job(&name)?.view).filter_map(async |view| view.status)))
}

/// A job's retained checkpoints and its savepoints, oldest first.
#[utoipa::path(get, path = "/jobs/{name}/checkpoints", tag = "jobs", responses((status = OK, body = Vec<Checkpoint>)))]
async fn list_checkpoints(term: Term, Path(name): Path<String>) -> Answer<Vec<Checkpoint>> {
    Ok(Json(term.leader.checkpoints(&term.job(&name)?)))
}

/// Starts a script that has no `SELECT`. Its jobs run one after another, under the one name.
#[utoipa::path(post, path = "/jobs", tag = "jobs", request_body = Submit, responses((status = OK, body = Changed)))]
async fn submit_job(term: Term, Extension(caller): Extension<Caller>, Json(request): Json<Submit>) -> Answer<Changed> {
    let dry_run = request.dry_run;
    let (submission, planned) = prepare(&term, &caller, request).await?;
    if !dry_run && planned.graphs.iter().any(JobGraph::has_result) {
        let error = Error::invalid("a job that runs unattended cannot have a SELECT");
        return Err(error.with_hint("INSERT its rows into a table, or run it as a query").into());
    } else if submission.name.is_none() {
        return Err(Error::invalid("a job needs a name").into());
    }
    let Json(changed) = launch(&term, submission, dry_run).await?;
    Ok(Json(Changed { warnings: planned.warnings, ..changed }))
}

async fn launch(term: &Term, submission: Submission, dry_run: bool) -> Answer<Changed> {
    let report = compare(&submission).await?;
    let job = if dry_run { None } else { Some(term.leader.submit(submission, None).await?.status()) };
    Ok(Json(Changed { job, report, ..Changed::default() }))
}

/// Plans what is to be submitted.
pub async fn prepare(term: &Term, caller: &Caller, request: Submit) -> Result<(Submission, Planned), Refusal> {
    let id = definition_id(request.request_id.as_ref().map(|id| (id, &request.name, &request.script, &caller.name)));
    let Submit { name, script, parallelism, require: labels, team, from, allow_state_loss, dry_run, .. } = request;
    freshet_plan::check_labels(&labels)?;
    let owner = owner(term, caller, team)?;
    let planned = plan_job(term, name.as_deref().filter(|_| !dry_run), script).await?;
    let definition = planned.definition()?;
    let submission =
        Submission { id, name, definition, parallelism, from, allow_state_loss, replaces: false, owner, labels };
    check_submission(term, caller, &submission).await?;
    Ok((submission, planned))
}

/// The same for a request that is `repeatable` and its repetitions, and for nothing else.
pub fn definition_id(repeatable: Option<impl Serialize>) -> u64 {
    let Some(request) = repeatable else { return fastrand::u64(1..) };
    let digest = Sha256::digest(serde_json::to_vec(&request).expect("plain data"));
    u64::from_le_bytes(*digest.first_chunk().expect("32 bytes")).max(1)
}

async fn change(term: &Term, name: &str, request: Request) -> Answer<Changed> {
    let job = term.job(name)?;
    let savepoint = job.ask(request).await?.savepoint;
    Ok(Json(Changed { job: Some(job.status()), savepoint, ..Changed::default() }))
}

/// Takes a checkpoint, and copies it to a folder of its own.
#[utoipa::path(post, path = "/jobs/{name}/savepoint", tag = "jobs", responses((status = OK, body = Changed)))]
async fn take_savepoint(term: Term, Path(name): Path<String>) -> Answer<Changed> {
    change(&term, &name, Request::Savepoint).await
}

/// Stops the job at a checkpoint, and makes that a savepoint.
#[utoipa::path(post, path = "/jobs/{name}/stop", tag = "jobs", responses((status = OK, body = Changed)))]
async fn stop_job(term: Term, Path(name): Path<String>) -> Answer<Changed> {
    change(&term, &name, Request::Stop { savepoint: true }).await
}

/// Continues a stopped or failed job from its last checkpoint.
#[utoipa::path(post, path = "/jobs/{name}/start", tag = "jobs", responses((status = OK, body = Changed)))]
async fn start_job(term: Term, Path(name): Path<String>) -> Answer<Changed> {
    change(&term, &name, Request::Start).await
}

/// Ends the job at once. Its retained checkpoints stay.
#[utoipa::path(post, path = "/jobs/{name}/cancel", tag = "jobs", responses((status = OK, body = Changed)))]
async fn cancel_job(term: Term, Path(name): Path<String>) -> Answer<Changed> {
    change(&term, &name, Request::Cancel).await
}

/// Starts the job again from a savepoint or a retained checkpoint, with SQL that it has had.
///
/// A job that is running goes on until that state has been read and is known to fit.
#[utoipa::path(
    post, path = "/jobs/{name}/restore", tag = "jobs", request_body = Restore, responses((status = OK, body = Changed)),
)]
async fn restore_job(
    term: Term,
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
    Json(request): Json<Restore>,
) -> Answer<Changed> {
    let status = term.job(&name)?.status();
    let submission = Submission {
        id: definition_id(request.request_id.map(|id| (id, &request.from))),
        definition: term.leader.definition(&name, request.version.unwrap_or(status.version)).await?,
        name: Some(name),
        parallelism: None,
        from: Some(request.from),
        allow_state_loss: request.allow_state_loss,
        replaces: true,
        owner: owner(&term, &caller, None)?,
        labels: Default::default(),
    };
    check_submission(&term, &caller, &submission).await?;
    launch(&term, submission, request.dry_run).await
}

/// Sets the slots that the job runs in. It moves, with its state, once it has them.
#[utoipa::path(
    post, path = "/jobs/{name}/rescale", tag = "jobs", request_body = Rescale, responses((status = OK, body = Changed)),
)]
async fn rescale_job(term: Term, Path(name): Path<String>, Json(rescale): Json<Rescale>) -> Answer<Changed> {
    change(&term, &name, Request::Rescale(rescale.parallelism)).await
}

/// Changes how fast the job may read a table, without restarting it.
#[utoipa::path(
    post, path = "/jobs/{name}/rate-limit", tag = "jobs", request_body = RateLimit,
    responses((status = OK, body = Changed)),
)]
async fn limit_rate(term: Term, Path(name): Path<String>, Json(limit): Json<RateLimit>) -> Answer<Changed> {
    change(&term, &name, Request::LimitRate(limit)).await
}

/// Makes the job read a table from its standby, or from its primary again.
#[utoipa::path(
    post, path = "/jobs/{name}/switch", tag = "jobs", request_body = Switch, responses((status = OK, body = Changed)),
)]
async fn switch_source(term: Term, Path(name): Path<String>, Json(switch): Json<Switch>) -> Answer<Changed> {
    change(&term, &name, Request::Switch(switch)).await
}
