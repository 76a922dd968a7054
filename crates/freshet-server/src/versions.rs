//! A job's versions: their list, their SQL, how they differ, and the move from one to another.

use axum::Json;
use axum::extract::{Path, Query};
use freshet_api::{Changed, Diff, Upgrade, UpgradeTarget, Version, VersionText};
use freshet_coordinator::{Edit, Request, Target};
use freshet_data::Error;
use freshet_plan::proto::JobDefinition;
use serde::Deserialize;
use similar::TextDiff;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::jobs::definition_id;
use crate::lineage::plan_job;
use crate::planner::{Planned, explain};
use crate::refusal::{Answer, Refusal};
use crate::routes::Routes;
use crate::term::Term;

/// After this, a diff is still right but may not be the shortest.
const DIFF_TIME: std::time::Duration = std::time::Duration::from_millis(200);

pub fn routes() -> Routes {
    Routes::new()
        .viewer(routes!(list_versions))
        .viewer(routes!(get_version))
        .viewer(routes!(compare_versions))
        .developer(routes!(upgrade_job))
}

/// All the versions that a job's name has had, oldest first.
#[utoipa::path(get, path = "/jobs/{name}/versions", tag = "versions", responses((status = OK, body = Vec<Version>)))]
async fn list_versions(term: Term, Path(name): Path<String>) -> Answer<Vec<Version>> {
    Ok(Json(term.job(&name)?.versions()))
}

/// The SQL and the plan of a version.
#[utoipa::path(
    get, path = "/jobs/{name}/versions/{version}", tag = "versions", responses((status = OK, body = VersionText)),
)]
async fn get_version(term: Term, Path((name, version)): Path<(String, u32)>) -> Answer<VersionText> {
    let definition = definition(&term, &name, version).await?;
    Ok(Json(VersionText { plans: explain(&definition)?, ..text(definition) }))
}

fn text(JobDefinition { sql, parameters, .. }: JobDefinition) -> VersionText {
    VersionText { sql, parameters: parameters.into_iter().collect(), plans: Vec::new() }
}

async fn definition(term: &Term, name: &str, version: u32) -> Result<JobDefinition, Refusal> {
    term.job(name)?;
    Ok(term.leader.definition(name, version).await?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Pair {
    /// Default: the last before `to` that ran.
    from: Option<u32>,
    /// Default: the present one.
    to: Option<u32>,
}

/// How the SQL of two versions differs.
#[utoipa::path(get, path = "/jobs/{name}/diff", tag = "versions", params(Pair), responses((status = OK, body = Diff)))]
async fn compare_versions(term: Term, Path(name): Path<String>, Query(pair): Query<Pair>) -> Answer<Diff> {
    let job = term.job(&name)?;
    let to = pair.to.unwrap_or(job.status().version);
    let earlier = job.versions().into_iter().rfind(|earlier| earlier.version < to && earlier.error.is_none());
    let from = pair.from.or(earlier.map(|earlier| earlier.version));
    let from = from.ok_or_else(|| Error::invalid(format!("job \"{name}\" has no version before {to}")))?;
    let [old, new] = [definition(&term, &name, from).await?, definition(&term, &name, to).await?]
        .map(|definition| text(definition).listing());
    let lines = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&old, &new);
    let diff = lines.unified_diff().header(&format!("version {from}"), &format!("version {to}")).to_string();
    Ok(Json(Diff { from, to, diff }))
}

/// Runs other SQL, an earlier version, or other settings for operators, on the job's state.
///
/// It answers once the new version has completed a checkpoint, or has been given up for the old one.
#[utoipa::path(
    post, path = "/jobs/{name}/upgrade", tag = "versions", request_body = Upgrade,
    responses((status = OK, body = Changed)),
)]
async fn upgrade_job(term: Term, Path(name): Path<String>, Json(request): Json<Upgrade>) -> Answer<Changed> {
    let job = term.job(&name)?;
    let id = definition_id(request.request_id.as_ref().map(|id| (id, &request.to)));
    let Upgrade { to, dry_run, allow_state_loss, parallelism, .. } = request;
    let mut planned = Planned::default();
    let target = match to {
        UpgradeTarget::Script(script) => {
            planned = plan_job(&term, (!dry_run).then_some(&*name), script).await?;
            Target::Definition(planned.definition()?)
        }
        UpgradeTarget::Version(number) => Target::Version(number),
        UpgradeTarget::Tuning(settings) => Target::Tuning(settings),
    };
    let edit = Edit { id, target, dry_run: true, allow_state_loss, parallelism };
    let foreseen = job.ask(Request::Upgrade(Box::new(edit.clone()))).await?;
    if !dry_run {
        job.ask(Request::Upgrade(Box::new(Edit { dry_run: false, ..edit }))).await?;
    }
    let warnings = planned.warnings.into_iter().chain(foreseen.warnings.into_iter().map(Into::into)).collect();
    let plans = foreseen.definition.as_ref().map(explain).transpose()?.unwrap_or_default();
    Ok(Json(Changed { job: Some(job.status()), savepoint: None, report: foreseen.report, plans, warnings }))
}
