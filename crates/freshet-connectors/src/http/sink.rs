//! Sends rows to a URL, as JSON arrays or one by one. A request that has succeeded is not sent again until a restart.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use freshet_data::{ChangeBatch, Error, ErrorKind, Result};
use freshet_plan::{Changelog, SinkTraits, Table};
use futures::future::{BoxFuture, join_all};
use reqwest::header::{CONTENT_TYPE, HeaderName};
use reqwest::{Method, RequestBuilder};
use url::Url;

use super::client::{Client, ClientOptions};
use super::{Codes, PASSING, client_options, headers, parse_url};
use crate::batching::{Batching, Target};
use crate::options::{OptionSpec, Options, Use, defaulted, ignored, optional};
use crate::payload::{Payload, Writer};
use crate::registry::{Setting, Writable};
use crate::{Sink, SinkId};

const MODE: &str = "http.sink.writer.request.mode";
const SIZE: &str = "http.sink.request.batch.size";
const HEADER: &str = "http.sink.header.#";
const TIMEOUT: &str = "http.sink.request.timeout";
const REQUESTS: &str = "sink.requests.max-inflight";
const EXCUSED: &str = "http.sink.error.code.exclude";
/// Before a failed request is sent again, while others are getting through.
const PAUSE: Duration = Duration::from_millis(200);

pub(super) const OPTIONS: &[OptionSpec] = &[
    defaulted("insert-method", "POST", "`POST` or `PUT`.").one_of(&["GET", "POST", "PUT"]).only(Use::Sink),
    defaulted(MODE, "batch", "`batch` sends JSON arrays of rows, and `single` a request for each row.")
        .one_of(&["batch", "single"]),
    defaulted(SIZE, "500", "The most rows in an array.").number(),
    optional(HEADER, "The header `#`."),
    defaulted(TIMEOUT, "30 s", "How long one request may take.").duration(),
    defaulted(REQUESTS, "8", "The most requests that a task has under way. At 1, its rows keep their order.").number(),
    optional(EXCUSED, "Statuses that count as success besides `2XX`, such as `409`."),
    ignored("sink.batch.max-size", "No effect."),
    ignored("sink.requests.max-buffered", "No effect."),
    ignored("sink.flush-buffer.size", "No effect."),
    ignored("sink.flush-buffer.timeout", "No effect."),
    ignored("http.sink.writer.thread-pool.size", "No effect."),
];

#[derive(Clone)]
pub(super) struct Endpoint {
    url: String,
    headers: Vec<(HeaderName, String)>,
    client: ClientOptions,
    format: Payload,
    is_json: bool,
    /// The rows in an array, if it sends arrays.
    array: Option<usize>,
    requests: usize,
    excused: Codes,
    batching: Batching,
}

struct Shared {
    endpoint: Endpoint,
    url: Url,
    client: Client,
    writer: Writer,
    passing: Codes,
}

struct Posting {
    shared: Arc<Shared>,
    /// What is left of a write that failed, and is about to be tried again.
    unsent: VecDeque<Bytes>,
}

impl Endpoint {
    pub fn new(table: &Table, options: &Options<'_>) -> Result<Self> {
        let count = |name| options.number(name, "a whole number above 0", |&count: &usize| count > 0);
        let (format, is_json) = (Payload::new(options, &table.columns)?, options.required("format")?.ends_with("json"));
        let mut headers = headers(table, options, HEADER)?;
        if headers.iter().all(|(name, _)| name != CONTENT_TYPE) {
            headers.push((CONTENT_TYPE, if is_json { "application/json" } else { "application/octet-stream" }.into()));
        }
        // A retraction must not overtake its row.
        let requests = count(REQUESTS)?.filter(|_| format.changelog() == Changelog::InsertOnly).unwrap_or(1);
        Ok(Self {
            url: options.required("url")?.into(),
            headers,
            client: client_options(options, "insert-method", TIMEOUT)?,
            format,
            is_json,
            array: if options.choice(MODE, &[("batch", true), ("single", false)])? { count(SIZE)? } else { None },
            requests,
            excused: Codes::new(options, EXCUSED)?,
            // Every row is sent, not only the last of each key.
            batching: Batching::new(&Table { primary_key: None, ..table.clone() }, options)?,
        })
    }
}

impl Writable for Endpoint {
    fn traits(&self) -> Result<SinkTraits> {
        if self.client.method == Method::GET {
            return Err(Error::invalid("the option \"insert-method\" must be 'POST' or 'PUT'"));
        }
        if self.url.contains("{{") {
            return Err(Error::invalid("the option \"url\" can have a {{column}} only for lookups"));
        }
        if self.array.is_some() && !self.is_json {
            return Err(Error::invalid(
                "the option \"format\" must name a kind of JSON, for rows to be sent in arrays",
            )
            .with_hint(format!("set '{MODE}' = 'single'")));
        }
        Ok(SinkTraits { changelog: self.format.changelog(), ..self.batching.traits() })
    }

    fn sink(&self, _id: SinkId, setting: Setting) -> Result<Arc<dyn Sink>> {
        let url = parse_url(&self.url).ok_or_else(|| Error::invalid("the option \"url\" is not a URL"))?;
        let shared = Arc::new(Shared {
            client: Client::new(&self.client, url.scheme() == "https", &setting)?,
            writer: self.format.writer(&setting)?,
            passing: Codes::parse(PASSING).unwrap_or_default(),
            endpoint: self.clone(),
            url,
        });
        Ok(self.batching.sink(move || Box::new(Posting { shared: shared.clone(), unsent: VecDeque::new() })))
    }
}

impl Shared {
    fn bodies(&self, rows: &ChangeBatch) -> Result<VecDeque<Bytes>> {
        let encoded = self.writer.write(rows)?;
        let messages: Vec<_> = (0..rows.len()).map(|row| encoded.get(row).unwrap_or_default()).collect();
        Ok(match self.endpoint.array {
            Some(size) => {
                messages.chunks(size).map(|rows| [b"[", &rows.join(&b',')[..], b"]"].concat().into()).collect()
            }
            None => messages.into_iter().map(Bytes::copy_from_slice).collect(),
        })
    }

    async fn send(&self, body: &Bytes) -> Result<()> {
        let fill = |request: RequestBuilder| {
            self.endpoint
                .headers
                .iter()
                .fold(request.body(body.clone()), |request, (name, value)| request.header(name, value))
        };
        let reply = self.client.send(&self.url, fill).await?;
        let is_taken = reply.status.is_success() || self.endpoint.excused.have(reply.status);
        if is_taken { Ok(()) } else { Err(reply.refusal(self.passing.have(reply.status))) }
    }
}

impl Target for Posting {
    fn check(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn write<'a>(&'a mut self, rows: &'a ChangeBatch, _deletes: &'a ChangeBatch) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if self.unsent.is_empty() {
                self.unsent = self.shared.bodies(rows)?;
            }
            // A write can have thousands of requests, so a failure counts only if nothing got through since the last.
            let mut has_progressed = false;
            while !self.unsent.is_empty() {
                let wave: Vec<_> = self.unsent.drain(..self.shared.endpoint.requests.min(self.unsent.len())).collect();
                let outcomes = join_all(wave.iter().map(|body| self.shared.send(body))).await;
                let mut failure = None;
                for (body, outcome) in wave.into_iter().zip(outcomes).rev() {
                    match outcome {
                        Ok(()) => has_progressed = true,
                        Err(error) if error.kind() != ErrorKind::Unavailable => return Err(error),
                        Err(error) => {
                            self.unsent.push_front(body);
                            failure = Some(error);
                        }
                    }
                }
                match failure {
                    Some(_) if std::mem::take(&mut has_progressed) => tokio::time::sleep(PAUSE).await,
                    Some(error) => return Err(error),
                    None => {}
                }
            }
            Ok(())
        })
    }
}
