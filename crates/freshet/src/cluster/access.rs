//! `freshet whoami`, `token`, `team` and `audit`.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use freshet_api::{AuditPage, CreatedToken, NewToken, Quota, Role, Team, Token};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::report::{Format, print_fields, print_list};
use super::{ClusterArgs, ListArgs, Route};
use crate::diagnostic::{Failure, note};
use crate::input::duration;
use crate::output::write;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the name, role and team of the token in FRESHET_TOKEN
    Whoami(ListArgs),
    /// Create, list and revoke a cluster's tokens
    #[command(subcommand)]
    Token(TokenCommand),
    /// Manage teams and their quotas of slots
    #[command(subcommand)]
    Team(TeamCommand),
    /// List changes to a cluster and attempts at them, the newest first
    Audit(AuditArgs),
}

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token, and print its secret; that is never shown again
    Create {
        /// Who will use it
        name: String,
        /// What it may do
        #[arg(long, value_parser = PossibleValuesParser::new(["viewer", "developer", "admin"]).try_map(role))]
        role: Role,
        /// The team that its jobs belong to
        #[arg(long)]
        team: Option<String>,
        /// How long it works, such as 12h or 90d [default: until it is revoked]
        #[arg(long, value_name = "DURATION", value_parser = duration)]
        expires_in: Option<Duration>,
        #[command(flatten)]
        list: ListArgs,
    },
    /// List the tokens, without their secrets
    List(ListArgs),
    /// Make a token stop working at once
    Revoke(NamedArgs),
}

#[derive(clap::Subcommand)]
pub enum TeamCommand {
    /// Make a team, or change its quota
    Set {
        #[command(flatten)]
        team: NamedArgs,
        /// The most slots that its jobs may hold together, or `none` for no limit
        #[arg(long, value_name = "N", value_parser = quota)]
        slots: Quota,
    },
    /// List the teams, and the slots that they use
    List(ListArgs),
    /// Delete a team that has no tokens and no active jobs
    Delete(NamedArgs),
}

#[derive(clap::Args)]
pub struct NamedArgs {
    /// Its name
    name: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct AuditArgs {
    /// Only what the token of this name did
    #[arg(long, value_name = "NAME")]
    who: Option<String>,
    /// Only actions that contain this text, such as `cancel` or `tokens`
    #[arg(long, value_name = "TEXT")]
    action: Option<String>,
    /// Only what was done to the job, token or other thing of this name
    #[arg(long, value_name = "NAME")]
    target: Option<String>,
    /// Only what came out this way
    #[arg(long, value_parser = ["done", "refused", "failed"])]
    outcome: Option<String>,
    /// Only what happened within this long, such as 7d, or since this time, such as 2026-03-01T09:00Z
    #[arg(long, value_name = "WHEN", value_parser = since)]
    since: Option<Timestamp>,
    /// The most entries to print
    #[arg(long, value_name = "N", default_value = "100")]
    limit: usize,
    #[command(flatten)]
    list: ListArgs,
}

fn role(name: String) -> serde_json::Result<Role> {
    serde_json::from_value(name.into())
}

fn quota(text: &str) -> Result<Quota, &'static str> {
    let slots = (text != "none").then(|| text.parse()).transpose();
    slots.map(|slots| Quota { slots }).map_err(|_| "write a whole number, or `none`")
}

fn since(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Timestamp::now().checked_sub(duration(text).ok()?).ok();
    text.parse().ok().or_else(ago).ok_or("write a duration like 7d, or a time with its offset like 2026-03-01T09:00Z")
}

impl Command {
    pub async fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Whoami(list) => print_fields(list.output, &list.cluster.client()?.get(["whoami"]).await?),
            Self::Token(command) => command.execute().await,
            Self::Team(command) => command.execute().await,
            Self::Audit(args) => audit(args).await,
        }
    }
}

impl TokenCommand {
    async fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Create { name, role, team, expires_in, list } => {
                let lifetime_ms = expires_in.map(|lifetime| u64::try_from(lifetime.as_millis()).unwrap_or(u64::MAX));
                let request = NewToken { name, role, team, lifetime_ms };
                let created: CreatedToken = list.cluster.client()?.post(["tokens"], &request).await?;
                if list.output == Format::Json {
                    return print_fields(Format::Json, &json!(created));
                }
                note(format!("Created token \"{}\". Its secret, for FRESHET_TOKEN, is shown only now.", request.name));
                write(format!("{}\n", created.secret).as_bytes())
            }
            Self::List(list) => {
                let columns = ["name", "role", "team", "created_by", "created_at", "expires_at"];
                print_list(list.output, &columns, list.cluster.client()?.get(["tokens"]).await?)
            }
            Self::Revoke(NamedArgs { name, cluster }) => {
                let Token { name, .. } = cluster.client()?.delete(["tokens", &name]).await?;
                note(format!("Revoked token \"{name}\"."));
                Ok(())
            }
        }
    }
}

impl TeamCommand {
    async fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Set { team, slots } => {
                let Team { name, slots, .. } = team.cluster.client()?.put(["teams", &team.name], &slots).await?;
                let quota = slots.map_or("no quota".into(), |slots| format!("a quota of {slots}"));
                note(format!("Team \"{name}\" has {quota}."));
            }
            Self::List(list) => {
                let teams = list.cluster.client()?.get(["teams"]).await?;
                print_list(list.output, &["name", "slots", "used_slots", "jobs"], teams)?;
            }
            Self::Delete(NamedArgs { name, cluster }) => {
                let Team { name, .. } = cluster.client()?.delete(["teams", &name]).await?;
                note(format!("Deleted team \"{name}\"."));
            }
        }
        Ok(())
    }
}

async fn audit(args: AuditArgs) -> Result<(), Failure> {
    let AuditArgs { who, action, target, outcome, since, limit, list } = args;
    let route = Route::from(["audit"]).with("who", who).with("action", action).with("target", target);
    let (client, route) = (list.cluster.client()?, route.with("outcome", outcome).with("since", since));
    let (mut entries, mut before) = (Vec::<Value>::new(), None);
    while entries.len() < limit {
        let wanted = (limit - entries.len()).min(freshet_api::MOST_IN_A_PAGE);
        let page: AuditPage = client.get(route.clone().with("before", before).with("limit", Some(wanted))).await?;
        entries.extend(page.entries.iter().map(|entry| json!(entry)));
        let Some(next) = page.next else { break };
        before = Some(next);
    }
    print_list(list.output, &["at", "who", "action", "target", "outcome", "detail"], entries)
}
