//! Previews: a statement's job, made harmless, and run as a query within limits of rows and time.

mod harmless;
mod outputs;

use std::time::Duration;

use axum::extract::Query;
use axum::response::Response;
use axum::{Extension, Json};
use freshet_api::{Caller, MAX_PASTED_BYTES, Preview, QueryEvent};
use freshet_coordinator::Submission;
use freshet_data::{Error, Result};
use freshet_plan::proto::JobDefinition;
use futures::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use utoipa_axum::routes;

use crate::access::{check_submission, owner};
use crate::jobs::definition_id;
use crate::queries::{self, Wanted};
use crate::refusal::Refusal;
use crate::routes::{Routes, lines};
use crate::term::Term;

const USUAL_ROWS: u64 = 10_000;
const MAX_ROWS: u64 = 100_000;
const USUAL_MS: u64 = 60_000;
const MAX_MS: u64 = 600_000;

pub fn routes() -> Routes {
    Routes::new().developer(routes!(run_preview))
}

/// Shows the rows of one of a script's statements, and writes them nowhere. Closing the answer ends it.
#[utoipa::path(
    post, path = "/previews", tag = "sql", params(Wanted), request_body = Preview,
    responses((status = OK, body = QueryEvent, content_type = "application/x-ndjson")),
)]
async fn run_preview(
    term: Term,
    Extension(caller): Extension<Caller>,
    Query(wanted): Query<Wanted>,
    Json(request): Json<Preview>,
) -> Result<Response, Refusal> {
    let Preview { script, output, rows, max_rows, timeout_ms, require: labels } = request;
    freshet_plan::check_labels(&labels)?;
    let most = within(max_rows.unwrap_or(USUAL_ROWS), MAX_ROWS, "changes")? as usize;
    let timeout = Duration::from_millis(within(timeout_ms.unwrap_or(USUAL_MS), MAX_MS, "ms")?);
    if rows.values().map(|rows| rows.text.len()).sum::<usize>() > MAX_PASTED_BYTES {
        let message = format!("the pasted rows are larger than the limit of {} MiB", MAX_PASTED_BYTES >> 20);
        return Err(Error::invalid(message).with_hint("put them in a file, and read it as a table").into());
    }
    let planning = term
        .planner
        .strictly(script, move |session, _, script| Ok(outputs::plan(session, &script.sql, output, &rows)?));
    let (plan, graph) = planning.await?;
    let planned = stream::iter([QueryEvent::Planned(plan)]);
    let graph = match graph {
        Ok(Some(graph)) => graph,
        Ok(None) => return Ok(lines(planned.chain(stream::iter([QueryEvent::Finished])))),
        Err(error) => return Ok(lines(planned.chain(stream::iter([QueryEvent::Failed { problem: error.into() }])))),
    };
    let submission = Submission {
        id: definition_id(None::<()>),
        name: None,
        definition: JobDefinition { graphs: vec![graph.to_json()?], ..JobDefinition::default() },
        parallelism: None,
        from: None,
        allow_state_loss: false,
        replaces: false,
        owner: owner(&term, &caller, None)?,
        labels,
    };
    check_submission(&term, &caller, &submission).await?;
    let events = queries::events(&term, submission, vec![graph], wanted.encoding, Some(most)).await?;
    Ok(lines(planned.chain(for_at_most(timeout, events))))
}

fn within(asked: u64, limit: u64, unit: &str) -> Result<u64> {
    let refusal = || Error::invalid(format!("a preview can run for 1 to {limit} {unit}, not {asked}"));
    (1..=limit).contains(&asked).then_some(asked).ok_or_else(refusal)
}

/// Drops `events` in time, even if the client has stopped reading.
fn for_at_most(
    timeout: Duration,
    events: impl Stream<Item = QueryEvent> + Send + 'static,
) -> ReceiverStream<QueryEvent> {
    let (sender, receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let is_late = tokio::select! {
            () = events.for_each(async |event| drop(sender.send(event).await)) => false,
            () = sender.closed() => false,
            () = tokio::time::sleep(timeout) => true,
        };
        if is_late {
            drop(sender.send(QueryEvent::Limited { reason: format!("after {} s", timeout.as_secs_f64()) }).await);
        }
    });
    ReceiverStream::new(receiver)
}
