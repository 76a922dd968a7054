//! Saved cells of SQL. `GET notebooks` lists [`NotebookSummary`]s. `POST notebooks` and `PUT notebooks/{id}` take a
//! [`NotebookEdit`] and give a [`Notebook`], as does `GET notebooks/{id}`. `DELETE notebooks/{id}` removes one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NotebookSummary {
    pub id: String,
    pub title: String,
    /// Rises with each save.
    pub revision: u64,
    pub saved_at: Timestamp,
    /// The name of the token that saved it.
    pub saved_by: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Notebook {
    #[serde(flatten)]
    pub summary: NotebookSummary,
    #[serde(flatten)]
    pub content: NotebookContent,
    /// What this save left out, in words for the user. Empty when a notebook is read.
    pub notes: Vec<String>,
}

/// At most 200 cells, and 256 KiB as JSON. Passwords are starred out before it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NotebookContent {
    pub cells: Vec<String>,
    /// Values for the cells' parameters, by name.
    #[serde(default)]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct NotebookEdit {
    /// Up to 200 characters.
    pub title: String,
    #[serde(flatten)]
    pub content: NotebookContent,
    /// The revision that was edited. If the notebook has another by now, the edit is refused with status 409.
    #[serde(default)]
    pub revision: u64,
}
