//! Trying SQL out: `POST previews` takes a [`Preview`], and streams a `QueryEvent` on each line.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Script, Shown};

/// The most that all of a preview's pasted rows may take.
pub const MAX_PASTED_BYTES: usize = 4 << 20;

/// Shows the rows of one statement. It writes to no table, commits no offsets, and changes nothing in the catalog.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Preview {
    pub script: Script,
    /// Which of the script's `outputs` to show, from 0. By default that of its last job, or else its last table or view.
    pub output: Option<usize>,
    /// What to read in place of tables, by their names without a database. At most 4 MiB in all.
    #[serde(default)]
    pub rows: BTreeMap<String, PastedRows>,
    /// End after this many changes: by default 10,000, and at most 100,000.
    pub max_rows: Option<u64>,
    /// End after this long: by default a minute, and at most ten.
    pub timeout_ms: Option<u64>,
    /// The labels that its worker must have.
    #[serde(default)]
    pub require: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PastedRows {
    pub format: PastedFormat,
    pub text: String,
}

/// `csv` has the physical columns in order, or a header. `json` has an object on each line. A metadata column is
/// given by its name, so in `csv` it needs the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PastedFormat {
    Csv,
    Json,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PreviewPlan {
    /// All that the script could show, in order, such as `CREATE TABLE orders` or `INSERT INTO totals`.
    pub outputs: Vec<String>,
    /// The one that is shown.
    pub output: usize,
    /// The answer, if that is a `SHOW`, a `DESCRIBE` or an `EXPLAIN`. No job is then started.
    pub shown: Option<Shown>,
    /// The columns, from 0, by which the written table replaces rows. Empty if it has no primary key.
    pub key: Vec<usize>,
    /// How it differs from the real job.
    pub notes: Vec<String>,
}
