//! A job's log, and its CPU profile.

use axum::Json;
use axum::extract::{Path, Query};
use freshet_api::{LogPage, LogQuery, Profile, ProfileRequest};
use utoipa_axum::routes;

use crate::refusal::Answer;
use crate::routes::{Routes, page_size};
use crate::term::Term;

pub fn routes() -> Routes {
    Routes::new().viewer(routes!(read_logs)).developer(routes!(take_profile))
}

/// What the job has logged, on its workers and on this leader. Only the latest lines are kept.
#[utoipa::path(get, path = "/jobs/{name}/logs", tag = "jobs", params(LogQuery), responses((status = OK, body = LogPage)))]
async fn read_logs(term: Term, Path(name): Path<String>, Query(query): Query<LogQuery>) -> Answer<LogPage> {
    term.job(&name)?;
    Ok(Json(term.leader.cluster.logs.page(&name, query.level, query.after, page_size(query.limit, 200)?)))
}

/// Samples where a running job spends its CPU time, and answers when the time is over.
#[utoipa::path(
    post, path = "/jobs/{name}/profile", tag = "jobs", request_body = ProfileRequest,
    responses((status = OK, body = Profile)),
)]
async fn take_profile(term: Term, Path(name): Path<String>, Json(request): Json<ProfileRequest>) -> Answer<Profile> {
    term.job(&name)?;
    Ok(Json(term.leader.cluster.profile(&name, request.duration_ms.unwrap_or(5000)).await?))
}
