//! Prints the results that a cluster streams.

use axum::http::Method;
use base64::prelude::{BASE64_STANDARD, Engine};
use freshet_api::{PreviewPlan, QueryEvent, Shown};
use freshet_data::{Error, Result};
use freshet_plan::proto::Batch;
use freshet_sql::Rows;
use freshet_worker::decode_batch;
use futures::StreamExt;
use serde::Serialize;
use tokio::task::block_in_place;

use super::{Client, Content, Route};
use crate::diagnostic::{Failure, note, warn};
use crate::output::{OutputFormat, Printer, print_rows};

/// Posts `request`, and prints its results until they end or `stop` resolves. Returns whether it was stopped.
pub async fn query(
    client: &Client,
    route: Route,
    request: &impl Serialize,
    format: OutputFormat,
    stop: impl Future<Output = ()>,
) -> Result<bool, Failure> {
    let mut printer = Printer::default();
    let print = async {
        let mut events =
            client.stream(Method::POST, route.with("encoding", Some("arrow")), Content::json(request)).await?;
        loop {
            match events.next().await.unwrap_or_else(|| Err(Error::unavailable("the cluster's answer broke off")))? {
                QueryEvent::Planned(PreviewPlan { outputs, output, notes, shown, .. }) => {
                    if outputs.len() > 1 {
                        let all: Vec<_> =
                            (1..).zip(&outputs).map(|(number, name)| format!("{number}: {name}")).collect();
                        note(format!("Showing {}. Choose with --show: {}.", outputs[output], all.join(", ")));
                    }
                    notes.iter().for_each(|text| note(format!("In this preview, {text}.")));
                    if let Some(Shown { columns, rows }) = shown {
                        print_rows(format, &Rows { columns, rows })?;
                    }
                }
                QueryEvent::Limited { reason } => {
                    std::mem::take(&mut printer).finish(true)?;
                    note(format!("The preview stopped {reason}."));
                    return Ok(false);
                }
                QueryEvent::Started { job } => {
                    job.waiting.iter().for_each(|waiting| note(format!("The query is {waiting}.")))
                }
                QueryEvent::Columns { fields, time_zone, .. } => {
                    std::mem::take(&mut printer).finish(true)?;
                    printer = Printer::new(format, fields, &time_zone)?;
                }
                QueryEvent::Batch { columns, kinds } => {
                    let batch = Batch { columns: decode(&columns)?.into(), kinds: decode(&kinds)?.into() };
                    block_in_place(|| printer.results()(decode_batch(batch)?))?;
                }
                QueryEvent::Rows { .. } => return Err(Error::internal("the rows came as text").into()),
                QueryEvent::Warning { problem } => {
                    std::mem::take(&mut printer).finish(true)?;
                    warn(&problem.into(), None);
                }
                QueryEvent::Finished => return Ok::<_, Failure>(false),
                QueryEvent::Failed { problem } => return Err(problem.into()),
            }
        }
    };
    let stopped = tokio::select! {
        printed = print => printed,
        () = stop => Ok(true),
    };
    printer.finish(stopped.is_ok())?;
    stopped
}

fn decode(base64: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(base64).map_err(|_| Error::internal("a batch arrived malformed"))
}
