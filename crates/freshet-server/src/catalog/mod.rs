//! The catalog that a cluster's jobs share: its listing, and the statements that change it.
//!
//! Requests that change it take turns, and each makes all of its changes or none.

mod shapes;
mod store;

use std::sync::Arc;

use axum::response::IntoResponse;
use axum::{Extension, Json};
use freshet_api::{Catalog, CatalogChange, StatementResult, StatementResults, Statements};
use freshet_data::{Error, ErrorKind, Result};
use freshet_sql::{Action, Applied, Edited, Rows};
use utoipa_axum::routes;

use self::shapes::shapes;
pub use self::store::{Opened, Store};
use crate::audit::Subject;
use crate::jobs::definition_id;
use crate::refusal::{Answer, Refusal};
use crate::routes::Routes;
use crate::term::Term;

/// How many of those affected a refusal names.
const MOST_NAMED: usize = 50;

pub fn routes() -> Routes {
    Routes::new().viewer(routes!(list_catalog)).developer(routes!(run_statements))
}

/// The listing of the latest version that was asked for. Making one binds every view.
#[derive(Default)]
pub struct Listed(tokio::sync::Mutex<Option<Arc<Listing>>>);

pub struct Listing {
    pub catalog: Catalog,
    /// What each view uses, by its path.
    pub views: Vec<(String, freshet_sql::lineage::Lineage)>,
}

impl Listed {
    pub async fn get(&self, term: &Term) -> Result<Arc<Listing>, Refusal> {
        let mut listed = self.0.lock().await;
        if let Some(listing) = listed.as_ref().filter(|known| known.catalog.version == term.planner.catalog.version()) {
            return Ok(listing.clone());
        }
        let listing = term.planner.strictly(Default::default(), |session, opened, _| {
            let listing = session.listing()?;
            let views = listing.objects.iter().filter(|object| object.is_view);
            let views = views.map(|view| (freshet_sql::short_name(&view.name), view.uses.clone())).collect();
            // An external catalog's server may be back by the next time.
            let mut errors = listing.objects.iter().filter_map(|object| object.error.as_ref());
            let lasts = errors.all(|error| error.kind() == ErrorKind::Invalid);
            Ok((Arc::new(Listing { catalog: shapes(listing, opened.version), views }), lasts))
        });
        let (listing, lasts) = listing.await?;
        *listed = lasts.then(|| listing.clone());
        Ok(listing)
    }
}

/// The databases, tables, views and functions that jobs share.
#[utoipa::path(get, path = "/catalog", tag = "catalog", responses((status = OK, body = Catalog)))]
async fn list_catalog(term: Term) -> Answer<Catalog> {
    Ok(Json(term.listed.get(&term).await?.catalog.clone()))
}

/// Runs DDL against the shared catalog.
///
/// A change that affects a job, a view or a function is refused with 409, unless it is forced.
#[utoipa::path(
    post, path = "/catalog/statements", tag = "catalog", request_body = Statements,
    responses((status = OK, body = StatementResults)),
)]
async fn run_statements(term: Term, Json(request): Json<Statements>) -> Result<impl IntoResponse, Refusal> {
    let answer = apply(&term, request).await?;
    Ok((Extension(subject(&answer.changes)), Json(answer)))
}

/// For the audit log, which never has SQL.
fn subject(changes: &[CatalogChange]) -> Subject {
    let describe = |CatalogChange { action, kind, path, used_by }: &CatalogChange| {
        let is_forced = used_by.iter().any(|user| user.affected.is_some());
        format!("{action} {kind} {path}{}", if is_forced { " by force" } else { "" })
    };
    let detail = Vec::from_iter(changes.iter().take(MOST_NAMED).map(describe)).join(", ");
    let detail = Some(if changes.is_empty() { "no change".into() } else { detail });
    Subject { target: changes.first().map(|change| change.path.clone()), detail }
}

async fn apply(term: &Term, request: Statements) -> Result<StatementResults, Refusal> {
    let id = request.request_id.as_ref().map(|id| definition_id(Some((id, &request.script))));
    let store = &term.planner.catalog;
    let edit = || {
        term.planner.strictly(request.script.clone(), |session, opened, script| {
            Ok((opened.shared.edit(session, &freshet_sql::split(&script.sql)?)?, opened))
        })
    };
    // A statement may wait long for an outside catalog, and submissions need the turn too.
    let first = edit().await;
    let _turn = store.turn.lock().await;
    if let Some(answer) = id.filter(|_| !request.dry_run).and_then(|id| store.answer_to(id)) {
        return Ok(answer);
    }
    let (Edited { shared, applied, mut changes, forced }, before) = match first? {
        (_, before) if before.version != store.version() => edit().await?,
        edited => edited,
    };
    if changes.iter().any(|change| change.action != Action::Created) {
        for job in term.lineages.users(&term.leader).await? {
            changes.iter_mut().for_each(|change| _ = change.add_user("job", &job.name, &job.lineage));
        }
    }
    let stores = !changes.is_empty() && !request.dry_run;
    let answer = StatementResults {
        version: before.version + u64::from(stores),
        results: applied.into_iter().map(result).collect(),
        changes: changes.into_iter().map(shapes::change).collect(),
    };
    if stores {
        if !request.force && !forced {
            check_harmless(&answer.changes)?;
        }
        store.replace(before, shared, id.map(|id| (id, &answer))).await?;
    }
    Ok(answer)
}

fn result(Applied { private, rows, insert }: Applied) -> StatementResult {
    let (columns, rows) = rows.map(|Rows { columns, rows }| (columns, rows)).unwrap_or_default();
    StatementResult { keep_in_context: private, columns, rows, insert }
}

fn check_harmless(changes: &[CatalogChange]) -> Result<()> {
    let affected = changes.iter().flat_map(|CatalogChange { kind, path, used_by, .. }| {
        used_by.iter().filter_map(move |user| {
            Some(format!("{} \"{}\" uses {kind} \"{path}\", and {}", user.kind, user.name, user.affected.as_ref()?))
        })
    });
    let mut lines: Vec<_> = affected.collect();
    if lines.is_empty() {
        return Ok(());
    } else if lines.len() > MOST_NAMED {
        let more = lines.split_off(MOST_NAMED).len();
        lines.push(format!("{more} more"));
    }
    Err(Error::failed(format!("this affects what is in use: {}", lines.join("; "))).with_hint(
        "change or cancel those first; or, to go ahead, SET 'freshet.catalog.force' = 'true'. Jobs run on as they were planned",
    ))
}
