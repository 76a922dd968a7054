//! Who may use the cluster: its named tokens and its teams.

mod keyring;
mod teams;
mod tokens;

use axum::{Extension, Json};
use freshet_api::{Caller, Role};
use freshet_coordinator::{Document, Leader, Owner, Saved, Submission, TEAMS, Teams};
use freshet_data::{Error, Result};
use utoipa_axum::routes;

pub use self::keyring::{Key, Keyring, Rereader, is_secret};
use crate::refusal::Refusal;
use crate::routes::Routes;
use crate::term::Term;

/// Of tokens, and of teams.
const MOST: usize = 10_000;

pub fn routes() -> Routes {
    Routes::new().viewer(routes!(whoami)).merge(tokens::routes()).merge(teams::routes())
}

pub struct Grants {
    pub tokens: Document<Keyring>,
    teams: Document<Teams>,
    /// Held for a change that depends on both documents, or that the scheduler must hear of in order.
    turn: tokio::sync::Mutex<()>,
}

impl Grants {
    pub async fn open(leader: &Leader) -> Result<Self> {
        let (tokens, teams) = tokio::try_join!(leader.document(keyring::DOCUMENT), leader.document::<Teams>(TEAMS))?;
        leader.cluster.set_quotas(&teams.get());
        Ok(Self { tokens, teams, turn: Default::default() })
    }
}

/// The name, role and team of the token that is presented.
#[utoipa::path(get, path = "/whoami", tag = "access", responses((status = OK, body = Caller)))]
async fn whoami(_: Term, Extension(caller): Extension<Caller>) -> Json<Caller> {
    Json(caller)
}

/// Refuses all but admins and the members of `team`. Those without a team count as one more team.
fn check_team(caller: &Caller, team: Option<&str>, what: &str) -> Result<(), Refusal> {
    if caller.role == Role::Admin || caller.team.as_deref() == team {
        return Ok(());
    }
    let name = |team: Option<&str>| team.map_or("no team".into(), |team| format!("team \"{team}\""));
    let (theirs, own) = (name(team), name(caller.team.as_deref()));
    Err(Refusal::forbidden(Error::failed(format!("{what} belongs to {theirs}, and \"{}\" to {own}", caller.name))))
}

/// Refuses the caller if there is a job of this name, and it is another team's.
pub fn check_job(term: &Term, caller: &Caller, name: &str) -> Result<(), Refusal> {
    let Ok(job) = term.leader.job(name) else { return Ok(()) };
    check_team(caller, job.status().team.as_deref(), &format!("job \"{name}\""))
}

/// The owner of what the caller submits, for `team` or else for its own.
pub fn owner(term: &Term, caller: &Caller, team: Option<String>) -> Result<Owner, Refusal> {
    if let Some(team) = &team {
        check_team(caller, Some(team), "the job")?;
        teams::check_exists(term, team)?;
    }
    Ok(Owner { submitted_by: caller.name.clone(), team: team.or_else(|| caller.team.clone()) })
}

/// Refuses a submission that would take another team's name or state. That of a script run in one process is nobody's.
pub async fn check_submission(term: &Term, caller: &Caller, submission: &Submission) -> Result<(), Refusal> {
    if let Some(url) = submission.from.as_ref().filter(|_| caller.role < Role::Admin)
        && let Some(owner) = Saved::open(url).await?.owner
    {
        check_team(caller, owner.team.as_deref(), "that state")?;
    }
    submission.name.as_ref().map_or(Ok(()), |name| check_job(term, caller, name))
}

fn check_name(name: &str, of: &str) -> Result<()> {
    freshet_api::check_name(name, of, "-_.@")
}
