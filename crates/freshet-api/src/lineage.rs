//! Which jobs read and write what: `GET lineage`, with a [`LineageFilter`] as its query, gives a [`Lineage`].

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::JobState;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LineageFilter {
    /// Only the jobs that use this table, view or function, or this `TABLE.COLUMN`. For a column, only the written
    /// columns that are it or come from it.
    pub name: Option<String>,
    /// Only this job.
    pub job: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Lineage {
    /// Those that write a table, whatever their state, in order of name.
    pub jobs: Vec<JobLineage>,
    /// The paths of the shared views that read what `name` names.
    pub views: Vec<String>,
}

/// What the current version of a job uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobLineage {
    pub job: String,
    pub state: JobState,
    /// It is active or can be started again, so what it uses is changed only by force.
    pub in_use: bool,
    pub reads: Vec<LineageRead>,
    pub writes: Vec<LineageWrite>,
    pub views: Vec<LineageObject>,
    pub functions: Vec<LineageObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LineageObject {
    /// As `path` in the catalog.
    pub path: String,
    /// False for one that the job's own script declares.
    pub shared: bool,
    /// The shared table that the script made its own from, by `LIKE` or `ALTER TABLE`.
    pub like: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LineageRead {
    #[serde(flatten)]
    pub table: LineageObject,
    pub connector: Option<String>,
    /// Those that the job uses in any way.
    pub columns: Vec<String>,
}

/// One `INSERT`, or a table for bad records or late rows, which has no columns here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LineageWrite {
    #[serde(flatten)]
    pub table: LineageObject,
    pub connector: Option<String>,
    pub columns: Vec<WrittenColumn>,
    /// Columns that decide which rows are written, and whose values are in no written column.
    pub conditions: Vec<LineageCondition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WrittenColumn {
    pub name: String,
    /// What its values are made from. Empty for a constant or `COUNT(*)`.
    pub sources: Vec<SourceColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SourceColumn {
    /// The `path` of one of the job's `reads`.
    pub table: String,
    pub shared: bool,
    pub column: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LineageCondition {
    #[serde(flatten)]
    pub source: SourceColumn,
    /// Some of `filter`, `join`, `group` and `order`.
    pub roles: Vec<String>,
}
