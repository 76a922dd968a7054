//! SQL on its way to a cluster: `POST plans`, `POST queries` and `POST modules`.

use std::collections::BTreeMap;

use freshet_data::Field;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{JobStatus, PreviewPlan, Problem};

/// SQL, and all that its meaning depends on but the shared catalog. The API keeps no session.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Script {
    pub sql: String,
    /// Earlier SQL, whose settings and definitions hold for this script alone. Its jobs are not run.
    #[serde(default)]
    pub context: Vec<String>,
    /// As by `SET`, before the first statement.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// The values of `:name`.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
    /// For each WebAssembly file that the SQL names, the id that `POST modules` gave.
    #[serde(default)]
    pub modules: BTreeMap<String, String>,
}

/// What a script would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct ScriptPlan {
    /// The answers to its `SHOW`, `DESCRIBE` and `EXPLAIN` statements.
    pub shown: Vec<Shown>,
    /// They run one after another.
    pub jobs: Vec<JobPlan>,
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Shown {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobPlan {
    /// `pipeline.name`
    pub name: Option<String>,
    /// Whether it is a `SELECT`. A script that has one is run with `POST queries`, and any other with `POST jobs`.
    pub has_result: bool,
    /// As `EXPLAIN` shows it.
    pub plan: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct StoredModule {
    /// The SHA-256 of its code.
    pub id: String,
}

/// `text` gives `rows` events, and `arrow` gives `batch` events, which are quicker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    #[default]
    Text,
    Arrow,
}

/// A line of a query's answer. The first is `started`, and the last is `finished` or `failed`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum QueryEvent {
    /// Only in a preview, before all else.
    Planned(PreviewPlan),
    Started {
        job: Box<JobStatus>,
    },
    /// The result of the script's next `SELECT` begins.
    Columns {
        columns: Vec<ResultColumn>,
        time_zone: String,
        /// With `arrow`: the columns in the form that `freshet` decodes.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        #[schema(value_type = Vec<Object>)]
        fields: Vec<Field>,
    },
    /// Changes: `+I`, `-U`, `+U` or `-D`, and then the values as Flink's SQL client shows them, or null.
    Rows {
        rows: Vec<Vec<Option<String>>>,
    },
    /// Changes, in base64: an Arrow IPC stream, and a byte for each row's kind unless all are inserts.
    Batch {
        columns: String,
        kinds: String,
    },
    /// Just before `finished`, for each kind of row that was left out.
    Warning {
        problem: Problem,
    },
    Finished,
    /// A preview ends so when it reaches a limit.
    Limited {
        /// Such as `after 60 s`.
        reason: String,
    },
    Failed {
        problem: Problem,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResultColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub sql_type: String,
}
