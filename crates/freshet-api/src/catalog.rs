//! The shared catalog: `GET catalog` gives a [`Catalog`], and `POST catalog/statements` takes [`Statements`] and gives
//! [`StatementResults`]. Secrets in options and DDL are shown as `******`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Script;

/// Everything that jobs share. Each list is in order of name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Catalog {
    /// Rises with each change.
    pub version: u64,
    pub databases: Vec<CatalogDatabase>,
    pub tables: Vec<CatalogTable>,
    pub views: Vec<CatalogView>,
    pub functions: Vec<CatalogFunction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CatalogDatabase {
    pub catalog: String,
    pub name: String,
    /// Its catalog shows what a database server has. The server is not asked here: run `SHOW TABLES FROM` for that.
    pub external: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CatalogTable {
    pub catalog: String,
    pub database: String,
    pub name: String,
    /// The shortest way to name it in a script, such as `orders` or `sales.orders`. Lineage names it so too.
    pub path: String,
    pub columns: Vec<CatalogColumn>,
    /// Empty if it has none.
    pub primary_key: Vec<String>,
    pub partition_keys: Vec<String>,
    pub watermark: Option<CatalogWatermark>,
    pub comment: Option<String>,
    /// What follows `WITH`, the `connector` among it.
    pub options: BTreeMap<String, String>,
    /// Why it cannot be used, if a function that it calls was changed by force.
    pub error: Option<String>,
    /// As `SHOW CREATE TABLE` gives it.
    pub ddl: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CatalogColumn {
    pub name: String,
    /// As in SQL, without `NOT NULL`. Null for a column whose type cannot be worked out: see `error` beside it.
    #[serde(rename = "type")]
    pub ty: Option<String>,
    pub nullable: bool,
    /// `AS ...` for a computed column, `METADATA ...` for metadata, and else null.
    pub extras: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CatalogWatermark {
    pub column: String,
    pub expression: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CatalogView {
    pub catalog: String,
    pub database: String,
    pub name: String,
    /// The shortest way to name it in a script.
    pub path: String,
    pub columns: Vec<CatalogColumn>,
    pub comment: Option<String>,
    /// The paths of the tables and views that it reads, directly or through other views.
    pub reads: Vec<String>,
    /// Why it cannot be used, if something that it needs was changed by force.
    pub error: Option<String>,
    /// As `SHOW CREATE VIEW` gives it.
    pub ddl: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CatalogFunction {
    /// In upper case. Functions are in no database.
    pub name: String,
    /// `scalar`, `table` or `aggregate`.
    pub kind: String,
    /// `SQL` or `WASM`.
    pub language: String,
    /// Such as `NET(gross DOUBLE, rate DOUBLE)`.
    pub signature: String,
    /// Why it cannot be used, if something that it needs was changed by force.
    pub error: Option<String>,
    /// The statement that made it.
    pub ddl: String,
}

/// Statements that start no job: DDL, `SHOW`, `DESCRIBE`, `EXPLAIN`, `USE` and `SET`. DDL that is not `TEMPORARY` changes
/// the shared catalog. Either all of its changes are made, or none.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Statements {
    pub script: Script,
    /// Make changes even if they affect jobs, views or functions. Without it, such a change is refused, unless the
    /// script has `SET 'freshet.catalog.force' = 'true'`.
    #[serde(default)]
    pub force: bool,
    /// Change nothing, and tell what would change. A change that needs `force` is reported, not refused.
    #[serde(default)]
    pub dry_run: bool,
    /// Any random text. A request that is repeated with it takes effect once, and gets the first answer.
    #[serde(default)]
    pub request_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StatementResults {
    /// That of the catalog afterwards.
    pub version: u64,
    /// One for each statement, in order.
    pub results: Vec<StatementResult>,
    /// How the shared catalog differs from before.
    pub changes: Vec<CatalogChange>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct StatementResult {
    /// The statement is a `SET`, `RESET`, `USE` or about something `TEMPORARY`. It holds for a later request only if it
    /// is in that request's `context`.
    pub keep_in_context: bool,
    /// The headings of what `SHOW`, `DESCRIBE` or `EXPLAIN` gives. Empty for any other statement.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
    /// `CREATE TABLE AS` only creates its table here. This is the `INSERT` that fills it, to be submitted.
    pub insert: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CatalogChange {
    /// `created`, `altered` or `dropped`. A renaming is a drop and a creation.
    pub action: String,
    /// `catalog`, `database`, `table`, `view` or `function`.
    pub kind: String,
    pub path: String,
    pub used_by: Vec<CatalogUser>,
}

/// Something that uses a part of the catalog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CatalogUser {
    /// `job`, `view`, `table` or `function`.
    pub kind: String,
    pub name: String,
    /// How the change affects it. Null if it does not.
    pub affected: Option<String>,
}
