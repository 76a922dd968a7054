//! Teams and their quotas, which the scheduler enforces.

use axum::Json;
use axum::extract::Path;
use freshet_api::{Quota, Team};
use freshet_coordinator::Teams;
use freshet_data::{Error, Result};
use utoipa_axum::routes;

use super::{MOST, check_name};
use crate::refusal::{Answer, Refusal};
use crate::routes::Routes;
use crate::term::Term;

pub fn routes() -> Routes {
    Routes::new().viewer(routes!(list_teams)).admin(routes!(set_team)).admin(routes!(delete_team))
}

pub fn check_exists(term: &Term, name: &str) -> Result<()> {
    let teams = term.grants.teams.get();
    if teams.contains_key(name) {
        return Ok(());
    }
    let error = Error::failed(format!("there is no team named {name:?}")).with_hint("make it with `freshet team set`");
    Err(error.suggest(name, teams.keys().map(String::as_str)))
}

/// Each team, with its quota and how much of that it uses.
#[utoipa::path(get, path = "/teams", tag = "access", responses((status = OK, body = Vec<Team>)))]
async fn list_teams(term: Term) -> Json<Vec<Team>> {
    Json(term.grants.teams.get().keys().map(|name| term.leader.cluster.team(name)).collect())
}

/// Makes a team, or changes its quota. If that falls, elastic jobs shrink, and then the newest jobs wait.
#[utoipa::path(put, path = "/teams/{name}", tag = "access", request_body = Quota, responses((status = OK, body = Team)))]
async fn set_team(term: Term, Path(name): Path<String>, Json(quota): Json<Quota>) -> Answer<Team> {
    check_name(&name, "team")?;
    let _turn = term.grants.turn.lock().await;
    let set = |teams: &mut Teams| {
        teams.insert(name.clone(), quota);
        if teams.len() > MOST { Err(Error::failed(format!("a cluster has at most {MOST} teams"))) } else { Ok(()) }
    };
    term.grants.teams.update(set).await?;
    term.leader.cluster.set_quotas(&term.grants.teams.get());
    Ok(Json(term.leader.cluster.team(&name)))
}

/// Deletes a team that has no tokens and no active jobs.
#[utoipa::path(delete, path = "/teams/{name}", tag = "access", responses((status = OK, body = Team)))]
async fn delete_team(term: Term, Path(name): Path<String>) -> Answer<Team> {
    let _turn = term.grants.turn.lock().await;
    check_exists(&term, &name).map_err(Refusal::not_found)?;
    let (team, keyring) = (term.leader.cluster.team(&name), term.grants.tokens.get());
    let members = keyring.0.values().filter(|key| key.token.team.as_ref() == Some(&name));
    let tokens = members.map(|key| format!("token \"{}\"", key.token.name));
    let left: Vec<_> = tokens.chain(team.jobs.iter().map(|job| format!("job \"{job}\""))).collect();
    if !left.is_empty() {
        let error = Error::failed(format!("team \"{name}\" still has {}", left.join(", ")));
        return Err(error.with_hint("revoke its tokens and stop its jobs first").into());
    }
    term.grants.teams.update(|teams| Ok(teams.remove(&name))).await?;
    term.leader.cluster.set_quotas(&term.grants.teams.get());
    Ok(Json(team))
}
