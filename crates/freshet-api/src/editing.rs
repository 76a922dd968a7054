//! Help for an editor. `POST check` and `POST words` take a `Script`, and give [`Checked`] and [`Words`].
//! `GET words` gives those that need no script.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Problem, Span};

/// Spans count the bytes of `sql` in UTF-8. A browser, which counts UTF-16 units, has to convert them.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Checked {
    pub statements: Vec<CheckedStatement>,
    /// The first in each statement that has one.
    pub mistakes: Vec<Problem>,
    /// What would run, but perhaps not for ever.
    pub warnings: Vec<Problem>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct CheckedStatement {
    /// Without its semicolon.
    pub span: Span,
    pub kind: StatementKind,
    /// The names of its parameters.
    pub parameters: Vec<String>,
}

/// A `definition` is DDL or a setting, which holds for later statements. An `insert` is any job that writes tables.
/// `shown` is a `SHOW`, a `DESCRIBE` or an `EXPLAIN`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StatementKind {
    Definition,
    Query,
    Insert,
    Shown,
    Mistake,
}

/// What could be written after a script.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Words {
    /// With the names of types.
    pub keywords: Vec<String>,
    pub functions: Vec<String>,
    /// The tables and views of the script, its context and the shared catalog.
    pub tables: Vec<TableWords>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TableWords {
    pub name: String,
    /// As it is written in a script.
    pub sql: String,
    /// Null for a view.
    pub connector: Option<String>,
    pub columns: Vec<ColumnWords>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ColumnWords {
    pub name: String,
    /// As it is written in a script, with backticks if it needs them.
    pub sql: String,
    #[serde(rename = "type")]
    pub ty: Option<String>,
    /// Whether it is neither computed nor metadata.
    pub physical: bool,
}
