//! A job's versions: `GET jobs/{name}/versions`, `…/versions/{version}` and `…/diff?from=&to=`, and
//! `POST jobs/{name}/upgrade`.

use std::collections::BTreeMap;

pub use freshet_upgrade::Report;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Script;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Version {
    /// From 1.
    pub version: u32,
    pub present: bool,
    pub started_at: Timestamp,
    /// How it came to be.
    pub cause: String,
    /// Why it never ran, if it did not.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct VersionText {
    /// With its passwords starred out.
    pub sql: String,
    /// Each of its jobs as `EXPLAIN` shows it.
    pub plans: Vec<String>,
    /// The values of its named parameters, with passwords starred out.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
}

impl VersionText {
    /// Its SQL, after a comment for each parameter.
    pub fn listing(&self) -> String {
        let comments = self.parameters.iter().map(|(name, value)| format!("-- Parameter: {name} = {value:?}\n"));
        comments.collect::<String>() + self.sql.trim_end() + "\n"
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diff {
    pub from: u32,
    pub to: u32,
    /// Of their parameters and SQL, in the unified format. Empty if those are the same.
    pub diff: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Upgrade {
    pub to: UpgradeTarget,
    /// Only report what would become of the job's state.
    #[serde(default)]
    pub dry_run: bool,
    /// Go ahead even if state that results depend on is lost.
    #[serde(default)]
    pub allow_state_loss: bool,
    /// Also change the slots that it runs in.
    pub parallelism: Option<u32>,
    /// Any random text. A request that is repeated with it takes effect once.
    pub request_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum UpgradeTarget {
    /// Other SQL.
    Script(Script),
    /// An earlier version, or with null the one that ran before.
    Version(Option<u32>),
    /// The present version, with settings such as `ID.parallelism` for its operators.
    Tuning(BTreeMap<String, String>),
}
