//! Who may do what, and who did what.
//!
//! | Route | Role | Takes | Gives |
//! | --- | --- | --- | --- |
//! | `GET whoami` | viewer | | [`Caller`] |
//! | `GET tokens` | admin | | [`Token`]s, by name |
//! | `POST tokens` | admin | [`NewToken`] | [`CreatedToken`] |
//! | `DELETE tokens/{name}` | admin | | the [`Token`] that was revoked |
//! | `GET teams` | viewer | | [`Team`]s, by name |
//! | `PUT teams/{name}` | admin | [`Quota`] | [`Team`] |
//! | `DELETE teams/{name}` | admin | | the [`Team`] that was deleted |
//! | `GET audit` | admin | [`AuditQuery`], in the URL | [`AuditPage`] |

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// The name that the cluster's own token goes by.
pub const CLUSTER: &str = "cluster";
/// Of the audit log, and of a job's log.
pub const MOST_IN_A_PAGE: usize = 1000;

/// Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Reads jobs, logs, metrics and the catalog.
    Viewer,
    /// Also runs SQL, and changes the jobs of its own team.
    Developer,
    /// Also changes any job, manages tokens and teams, and reads the audit log.
    Admin,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// Whom a token stands for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Caller {
    /// The token's name. The cluster's own token is named `cluster`.
    pub name: String,
    pub role: Role,
    pub team: Option<String>,
}

/// A named token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub name: String,
    pub role: Role,
    pub team: Option<String>,
    pub created_by: String,
    pub created_at: Timestamp,
    /// Without it, the token works until it is revoked.
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// Up to 100 letters, digits, `-`, `_`, `.` and `@`.
    pub name: String,
    pub role: Role,
    /// A team that exists.
    pub team: Option<String>,
    /// How long it works, from now.
    pub lifetime_ms: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CreatedToken {
    #[serde(flatten)]
    pub token: Token,
    /// What to present as `Authorization: Bearer SECRET`. It is never shown again.
    pub secret: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Team {
    pub name: String,
    /// The most slots that its jobs and queries may hold together, and the most previews that it may run. Without it, there is no limit.
    pub slots: Option<u32>,
    pub used_slots: u32,
    /// Its jobs that hold slots or wait for them.
    pub jobs: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Quota {
    /// Without it, there is no limit.
    pub slots: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AuditOutcome {
    Done,
    /// The caller was not allowed to.
    Refused,
    /// The caller was allowed to, but the request was wrong or could not be carried out.
    Failed,
}

impl std::fmt::Display for AuditOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// One change, or attempt at one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// Rises by one with each entry.
    pub id: u64,
    pub at: Timestamp,
    /// The name of the caller's token. Null if it had no valid one.
    pub who: Option<String>,
    pub team: Option<String>,
    /// The IP address that the request came from.
    pub address: Option<String>,
    /// The method and the route, such as `POST jobs/{name}/stop`.
    pub action: String,
    /// The job, token, team or other thing that it was about.
    pub target: Option<String>,
    pub outcome: AuditOutcome,
    /// What was asked for, such as `parallelism=4`.
    pub detail: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AuditQuery {
    /// Only the entries of the token with this name.
    pub who: Option<String>,
    /// Only those whose action contains this text.
    pub action: Option<String>,
    pub target: Option<String>,
    #[param(inline)]
    pub outcome: Option<AuditOutcome>,
    /// Only those from this time on.
    pub since: Option<Timestamp>,
    /// Only those with a lower id: the `next` of the page before.
    pub before: Option<u64>,
    /// 100 by default, and at most 1000.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditPage {
    /// The newest first. A page may be short, or empty, and still not be the last.
    pub entries: Vec<AuditEntry>,
    /// The `before` of the next page. Null on the last.
    pub next: Option<u64>,
}
