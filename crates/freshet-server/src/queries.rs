//! Runs a script that has a `SELECT`, and streams its results. The job is cancelled when nobody reads them any more.

use axum::extract::Query;
use axum::response::Response;
use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use freshet_api::{Caller, Encoding, QueryEvent, ResultColumn, Submit};
use freshet_coordinator::{JobHandle, Submission, replaced};
use freshet_data::{ChangeKind, Error, Field, Result};
use freshet_expr::Zone;
use freshet_expr::text::{Style, ValueWriter};
use freshet_plan::JobGraph;
use freshet_plan::proto::Batch;
use freshet_worker::{decode_batch, encode_batch};
use futures::{Stream, StreamExt, stream};
use serde::Deserialize;
use tokio::sync::mpsc::unbounded_channel;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::jobs::prepare;
use crate::refusal::Refusal;
use crate::routes::{Routes, lines};
use crate::term::Term;

pub fn routes() -> Routes {
    Routes::new().developer(routes!(run_query))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    #[serde(default)]
    #[param(inline)]
    pub encoding: Encoding,
}

/// Runs a script that has a `SELECT`, and answers with a line for each event. Closing the answer cancels the job.
#[utoipa::path(
    post, path = "/queries", tag = "sql", params(Wanted), request_body = Submit,
    responses((status = OK, body = QueryEvent, content_type = "application/x-ndjson")),
)]
async fn run_query(
    term: Term,
    Extension(caller): Extension<Caller>,
    Query(wanted): Query<Wanted>,
    Json(request): Json<Submit>,
) -> Result<Response, Refusal> {
    if request.dry_run {
        return Err(Error::invalid("a query has no dry run").with_hint("POST it to /api/v1/jobs").into());
    }
    let (submission, planned) = prepare(&term, &caller, request).await?;
    Ok(lines(events(&term, submission, planned.graphs, wanted.encoding, None).await?))
}

/// Submits the job. `graphs` are those of its definition. It is cancelled if it has more than `most` changes.
pub async fn events(
    term: &Term,
    submission: Submission,
    graphs: Vec<JobGraph>,
    encoding: Encoding,
    most: Option<usize>,
) -> Result<impl Stream<Item = QueryEvent> + Send + use<>> {
    let (results, parts) = unbounded_channel();
    let handle = term.leader.submit(submission, Some(results)).await?;
    let job = Box::new(handle.status());
    let mut reader = Reader { job: handle, graphs, announced: 0, encoding, most, read: 0 };
    let first = stream::iter([QueryEvent::Started { job }].into_iter().chain(reader.announce(0)));
    let rest = stream::unfold(Some((reader, parts)), async |state| {
        let (mut reader, mut parts) = state?;
        let events = match parts.recv().await.unwrap_or_else(|| Err(replaced())) {
            Ok(Some(part)) => reader.read(part.take()),
            Ok(None) => return Some((reader.finish(), None)),
            Err(error) => Err(error),
        };
        Some(match events {
            Ok(events) if matches!(events.last(), Some(QueryEvent::Limited { .. })) => (events, None),
            Ok(events) => (events, Some((reader, parts))),
            Err(error) => (vec![QueryEvent::Failed { problem: error.into() }], None),
        })
    });
    Ok(first.chain(rest.flat_map(stream::iter)))
}

struct Reader {
    job: JobHandle,
    graphs: Vec<JobGraph>,
    /// How many of them the client has been told of.
    announced: usize,
    encoding: Encoding,
    most: Option<usize>,
    /// Changes are counted only under a limit.
    read: usize,
}

impl Reader {
    /// The columns of each result up to that of job `step`, also of those that had no rows.
    fn announce(&mut self, step: usize) -> Vec<QueryEvent> {
        let reached = step.saturating_add(1).clamp(self.announced, self.graphs.len());
        let describe = |graph: &JobGraph| {
            let fields = graph.result()?;
            let column = |field: &Field| ResultColumn { name: field.name.clone(), sql_type: field.ty.to_string() };
            Some(QueryEvent::Columns {
                columns: fields.iter().map(column).collect(),
                time_zone: graph.settings.environment.time_zone.clone(),
                fields: if self.encoding == Encoding::Arrow { fields.to_vec() } else { Vec::new() },
            })
        };
        self.graphs[std::mem::replace(&mut self.announced, reached)..reached].iter().filter_map(describe).collect()
    }

    fn finish(&mut self) -> Vec<QueryEvent> {
        let mut events = self.announce(usize::MAX);
        events.extend(
            self.job.status().left_out().into_iter().map(|warning| QueryEvent::Warning { problem: warning.into() }),
        );
        events.push(QueryEvent::Finished);
        events
    }

    fn read(&mut self, (step, batch): (u32, Batch)) -> Result<Vec<QueryEvent>> {
        let mut events = self.announce(step as usize);
        let (batch, limited) = self.cut(batch)?;
        events.push(match self.encoding {
            Encoding::Text => QueryEvent::Rows { rows: texts(&self.graphs[step as usize], batch)? },
            Encoding::Arrow => {
                let [columns, kinds] = [batch.columns, batch.kinds].map(|bytes| BASE64_STANDARD.encode(bytes));
                QueryEvent::Batch { columns, kinds }
            }
        });
        events.extend(limited);
        Ok(events)
    }

    /// What is within the limit. An update is never cut in half.
    fn cut(&mut self, batch: Batch) -> Result<(Batch, Option<QueryEvent>)> {
        let Some(most) = self.most else { return Ok((batch, None)) };
        let (changes, room) = (decode_batch(batch.clone())?, most - self.read);
        if changes.len() <= room {
            self.read += changes.len();
            return Ok((batch, None));
        }
        let kept = room - usize::from(room > 0 && changes.kind(room - 1) == ChangeKind::UpdateBefore);
        let reason = format!("at its limit of {most} changes");
        Ok((encode_batch(&changes.slice(0, kept))?, Some(QueryEvent::Limited { reason })))
    }
}

fn texts(graph: &JobGraph, batch: Batch) -> Result<Vec<Vec<Option<String>>>> {
    let (batch, zone) = (decode_batch(batch)?, Zone::new(&graph.settings.environment.time_zone)?);
    let mut rows: Vec<_> = (0..batch.len()).map(|row| vec![Some(batch.kind(row).symbol().to_owned())]).collect();
    for (column, field) in batch.columns().iter().zip(graph.result().unwrap_or_default()) {
        let mut writer = ValueWriter::new(column, &field.ty.kind, Style::Client, &zone);
        for (index, row) in rows.iter_mut().enumerate() {
            row.push(column.is_valid(index).then(|| {
                let mut text = Vec::new();
                writer.write(index, &mut text);
                String::from_utf8_lossy_owned(text)
            }));
        }
    }
    Ok(rows)
}
