//! Saved cells of SQL.
//!
//! Notebooks are spread over a fixed number of documents, so that a save rewrites few others and is all or nothing.
//! They are opened at their first use, so a damaged one keeps no other part of the API from working.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use freshet_api::{Caller, Notebook, NotebookContent, NotebookEdit, NotebookSummary};
use freshet_coordinator::Document;
use freshet_data::{Error, Result};
use freshet_sql::Parameters;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use utoipa_axum::routes;

use crate::refusal::{Answer, Refusal};
use crate::routes::Routes;
use crate::term::Term;

const SHELVES: usize = 16;
const ON_A_SHELF: usize = 64;
const MAX_BYTES: usize = 256 << 10;
const MAX_CELLS: usize = 200;
const MAX_TITLE: usize = 200;

type Shelf = Document<BTreeMap<String, Stored>>;

#[derive(Default)]
pub struct Notebooks(OnceCell<Vec<Shelf>>);

#[derive(Clone, Serialize, Deserialize)]
struct Stored {
    summary: NotebookSummary,
    content: NotebookContent,
}

impl Stored {
    fn answer(self, notes: Vec<String>) -> Answer<Notebook> {
        Ok(Json(Notebook { summary: self.summary, content: self.content, notes }))
    }
}

pub fn routes() -> Routes {
    Routes::new()
        .viewer(routes!(list_notebooks))
        .viewer(routes!(get_notebook))
        .developer(routes!(create_notebook))
        .developer(routes!(save_notebook))
        .developer(routes!(delete_notebook))
}

async fn shelves(term: &Term) -> Result<&Vec<Shelf>> {
    let open = async |number| term.leader.document(&format!("notebooks-{number:02}")).await;
    term.notebooks.0.get_or_try_init(|| try_join_all((0..SHELVES).map(open))).await
}

fn missing() -> Error {
    Error::failed("there is no such notebook; it may have been deleted")
}

async fn find<'a>(term: &'a Term, id: &str) -> Result<(&'a Shelf, Stored), Refusal> {
    let found = shelves(term).await?.iter().find_map(|shelf| Some((shelf, shelf.get().get(id)?.clone())));
    found.ok_or_else(|| Refusal::not_found(missing()))
}

/// Every notebook, the last saved first.
#[utoipa::path(get, path = "/notebooks", tag = "notebooks", responses((status = OK, body = Vec<NotebookSummary>)))]
async fn list_notebooks(term: Term) -> Answer<Vec<NotebookSummary>> {
    let mut all = Vec::new();
    for shelf in shelves(&term).await? {
        all.extend(shelf.get().values().map(|stored| stored.summary.clone()));
    }
    all.sort_by_key(|summary| std::cmp::Reverse(summary.saved_at));
    Ok(Json(all))
}

/// A notebook's cells.
#[utoipa::path(get, path = "/notebooks/{id}", tag = "notebooks", responses((status = OK, body = Notebook)))]
async fn get_notebook(term: Term, Path(id): Path<String>) -> Answer<Notebook> {
    find(&term, &id).await?.1.answer(Vec::new())
}

/// Stores a new notebook. A cluster holds up to 1,024.
#[utoipa::path(
    post, path = "/notebooks", tag = "notebooks", request_body = NotebookEdit,
    responses((status = OK, body = Notebook)),
)]
async fn create_notebook(
    term: Term,
    Extension(caller): Extension<Caller>,
    Json(edit): Json<NotebookEdit>,
) -> Answer<Notebook> {
    let (stored, notes) = to_store(format!("{:016x}", fastrand::u64(..)), 1, edit, caller)?;
    let emptiest = shelves(&term).await?.iter().min_by_key(|shelf| shelf.get().len()).expect("there are shelves");
    let add = |shelf: &mut BTreeMap<_, _>| {
        if shelf.len() >= ON_A_SHELF {
            let message = format!("the cluster has reached its limit of {} notebooks", SHELVES * ON_A_SHELF);
            return Err(Error::invalid(message).with_hint("delete some"));
        }
        Ok(shelf.insert(stored.summary.id.clone(), stored.clone()))
    };
    emptiest.update(add).await?;
    stored.answer(notes)
}

/// Replaces a notebook, unless someone has saved it since `revision`. Saving what it already holds changes nothing.
#[utoipa::path(
    put, path = "/notebooks/{id}", tag = "notebooks", request_body = NotebookEdit,
    responses((status = OK, body = Notebook)),
)]
async fn save_notebook(
    term: Term,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(edit): Json<NotebookEdit>,
) -> Answer<Notebook> {
    let edited = edit.revision;
    let (new, notes) = to_store(id.clone(), edited.saturating_add(1), edit, caller)?;
    let replace = |shelf: &mut BTreeMap<String, Stored>| {
        let old = shelf.get_mut(&id).ok_or_else(missing)?;
        if (&old.summary.title, &old.content) != (&new.summary.title, &new.content) {
            if old.summary.revision != edited {
                let message = format!("this notebook was saved by \"{}\" after you opened it", old.summary.saved_by);
                return Err(Error::failed(message).with_hint("read it again, or save yours as a new one"));
            }
            *old = new;
        }
        Ok(old.clone())
    };
    find(&term, &id).await?.0.update(replace).await?.answer(notes)
}

/// Deletes a notebook.
#[utoipa::path(delete, path = "/notebooks/{id}", tag = "notebooks", responses((status = NO_CONTENT)))]
async fn delete_notebook(term: Term, Path(id): Path<String>) -> Result<StatusCode, Refusal> {
    find(&term, &id).await?.0.update(|shelf| Ok(shelf.remove(&id))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The edit without its passwords, and notes on those.
fn to_store(id: String, revision: u64, edit: NotebookEdit, caller: Caller) -> Result<(Stored, Vec<String>)> {
    let NotebookEdit { title, content: NotebookContent { cells, parameters }, .. } = &edit;
    let bytes = serde_json::to_vec(&edit.content).expect("plain data").len();
    for (size, limit, unit) in [
        (bytes, MAX_BYTES, "bytes"),
        (cells.len(), MAX_CELLS, "cells"),
        (title.chars().count(), MAX_TITLE, "characters in its title"),
    ] {
        if size > limit {
            return Err(Error::invalid(format!("the notebook has {size} {unit}, and the limit is {limit}")));
        }
    }
    let content = NotebookContent {
        cells: cells.iter().map(|cell| freshet_sql::redact(cell)).collect(),
        parameters: Parameters::new(parameters.clone())?.shown(cells.iter().map(String::as_str)),
    };
    let in_cells = (1..).zip(cells).zip(&content.cells).filter(|((_, cell), kept)| cell != kept);
    let in_parameters = parameters.iter().filter(|(name, value)| content.parameters.get(*name) != Some(value));
    let places = in_cells.map(|((number, _), _)| format!("cell {number}"));
    let places: Vec<_> = places.chain(in_parameters.map(|(name, _)| format!("parameter :{name}"))).collect();
    let note = format!(
        "passwords are not saved, so {} will have stars when the notebook is next opened; write `${{secret:NAME}}` to keep it working",
        places.join(" and ")
    );
    let title = Some(title.trim()).filter(|title| !title.is_empty()).unwrap_or("Untitled").into();
    let summary = NotebookSummary { id, title, revision, saved_at: jiff::Timestamp::now(), saved_by: caller.name };
    Ok((Stored { summary, content }, Vec::from_iter((!places.is_empty()).then_some(note))))
}
