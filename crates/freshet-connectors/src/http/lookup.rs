//! Looks each key up with a request of its own.
//!
//! A reply need not repeat the key. A row of it that states another key is not a match, since a service may ignore a
//! parameter that it does not know.

use std::sync::Arc;

use arrow_array::Array;
use freshet_data::{Column, Error, Field, Result, Rows, column};
use freshet_plan::Table;
use futures::future::BoxFuture;
use reqwest::header::{CONTENT_TYPE, HeaderName};
use reqwest::{Method, RequestBuilder};

use super::client::{Client, ClientOptions};
use super::template::{Template, folder_segments, json, percent};
use super::{Codes, PASSING, checked_url, client_options, headers, parse_url};
use crate::format::excerpt;
use crate::lookup::{Found, Lookup, Searchable};
use crate::options::{OptionSpec, Options, Use, defaulted, ignored, optional};
use crate::payload::{self, Payload, Reader};
use crate::registry::Setting;

const BODY: &str = "http.request.body-template";
const URL_MAP: &str = "http.request.url-map";
const CREATOR: &str = "http.source.lookup.query-creator";
const HEADER: &str = "http.source.lookup.header.#";
const TIMEOUT: &str = "http.source.lookup.request.timeout";
const REQUESTS: &str = "http.source.lookup.request.thread-pool.size";
const SUCCESS: &str = "http.source.lookup.success-codes";
const IGNORED: &str = "http.source.lookup.ignored-response-codes";
const RETRIED: &str = "http.source.lookup.retry-codes";

pub(super) const OPTIONS: &[OptionSpec] = &[
    defaulted("lookup-method", "GET", "`GET`, `POST` or `PUT`.").one_of(&["GET", "POST", "PUT"]),
    optional(BODY, "The JSON body of a `POST` or `PUT`, with `{{column}}` in place of whole values.").only(Use::Lookup),
    optional(URL_MAP, "Other names for columns in the URL, as `column:name,column:name`.").only(Use::Lookup),
    defaulted(
        CREATOR,
        "http-generic-json-url",
        "Or `http-generic-get-query` or `http-generic-json-query`. All send keys as above.",
    )
    .one_of(&["http-generic-json-url", "http-generic-get-query", "http-generic-json-query"]),
    defaulted("lookup-request.format", "json", "Only `json`.").one_of(&["json"]),
    optional(HEADER, "The header `#`."),
    defaulted(TIMEOUT, "30 s", "How long one request may take.").duration(),
    defaulted(REQUESTS, "32", "The most requests that a worker has under way for one join.").number(),
    defaulted(SUCCESS, "2XX", "Statuses of a reply with rows. `!` leaves one out."),
    optional(IGNORED, "Statuses that mean no row, such as `404`."),
    defaulted(RETRIED, PASSING, "Statuses after which a request is tried again."),
    ignored("http.source.lookup.result-type", "No effect: a JSON array gives a row for each element."),
    ignored("http.source.lookup.response.thread-pool.size", "No effect."),
    ignored("http.source.lookup.connection.timeout", "No effect."),
    ignored("http.source.lookup.http-version", "No effect."),
    ignored("http.source.lookup.retry-strategy.type", "No effect: the delay doubles each time."),
    ignored("http.source.lookup.retry-strategy.fixed-delay.delay", "No effect."),
    ignored("http.source.lookup.retry-strategy.exponential-delay.initial-backoff", "No effect."),
    ignored("http.source.lookup.retry-strategy.exponential-delay.max-backoff", "No effect."),
    ignored("http.source.lookup.retry-strategy.exponential-delay.backoff-multiplier", "No effect."),
    ignored("asyncPolling", "No effect."),
];

#[derive(Clone)]
pub(super) struct Service {
    fields: Vec<Field>,
    url: Template,
    body: Option<Template>,
    headers: Vec<(HeaderName, Template)>,
    client: ClientOptions,
    format: Payload,
    is_json: bool,
    requests: usize,
    /// Those of success, of no row, and of a failure that may pass.
    codes: [Codes; 3],
}

struct Asking {
    service: Service,
    client: Client,
    reader: Reader,
    keys: Vec<usize>,
    /// The columns that the join wants, then any other keys.
    read: Vec<usize>,
    wanted: usize,
    folder_segments: usize,
}

impl Service {
    pub fn new(table: &Table, options: &Options<'_>) -> Result<Self> {
        let names = || table.columns.iter().map(|field| field.name.as_str());
        let column = |option: &str, name: &str| {
            let unknown = || Error::invalid(format!("the option \"{option}\" names no column with \"{name}\""));
            names().position(|column| column == name).ok_or_else(|| unknown().suggest(name, names()))
        };
        let pairs = |text: &'_ str| {
            let pair = |pair: &str| {
                pair.split_once(':').map(|(column, name)| (column.trim().to_owned(), name.trim().to_owned()))
            };
            text.split(',').map(pair).collect::<Option<Vec<_>>>()
        };
        let renamed = options.parsed(URL_MAP, "a list such as 'id:customer'", pairs)?.unwrap_or_default();
        let in_url =
            |name: &str| column("url", renamed.iter().find(|pair| pair.1 == name).map_or(name, |pair| &pair.0));
        let url = Template::parse(options.required("url")?, in_url)?;
        checked_url(options, |_| {
            let [a, b] = ["1", "2"].map(|value| parse_url(&url.fill(|_| value.into())));
            a.zip(b).is_some_and(|(a, b)| a.authority() == b.authority())
        })?;

        options.chosen(CREATOR)?;
        options.chosen("lookup-request.format")?;
        let client = client_options(options, "lookup-method", TIMEOUT)?;
        let body = options.text(BODY).map(|text| Template::parse(text, |name| column(BODY, name))).transpose()?;
        if let Some(body) = body.as_ref().filter(|_| !options.is_deferred(BODY)) {
            let is_json =
                |value: &str| serde_json::from_str::<serde::de::IgnoredAny>(&body.fill(|_| value.into())).is_ok();
            if client.method == Method::GET || !is_json("\"x\"") || !is_json("0") {
                return Err(options
                    .invalid(BODY, "must be JSON, for a 'lookup-method' of 'POST' or 'PUT'")
                    .with_hint("write {{column}} without quotes: text is given its own"));
            }
        }
        let header =
            |(name, value): (HeaderName, String)| Ok((name, Template::parse(&value, |name| column(HEADER, name))?));
        // A JSON reply may leave the key out. Other columns are checked for NULLs once they are found.
        let is_json = options.required("format")?.ends_with("json");
        let lenient = |field: &Field| Field::new(&field.name, field.ty.with_nullable(field.ty.nullable || is_json));
        let fields: Vec<_> = table.columns.iter().map(lenient).collect();
        Ok(Self {
            url,
            body,
            headers: headers(table, options, HEADER)?.into_iter().map(header).collect::<Result<_>>()?,
            client,
            format: Payload::new(options, &fields)?,
            is_json,
            fields,
            requests: options
                .number(REQUESTS, "a number from 1 to 4096", |most| (1..=4096).contains(most))?
                .unwrap_or(1),
            codes: [Codes::new(options, SUCCESS)?, Codes::new(options, IGNORED)?, Codes::new(options, RETRIED)?],
        })
    }

    /// Whether the options say where keys go. Otherwise all go into the query, or into a JSON object.
    fn places_keys(&self) -> bool {
        self.url.columns().next().is_some() || self.body.is_some()
    }
}

impl Searchable for Service {
    fn keys(&self, offered: &[usize]) -> Result<Vec<usize>> {
        self.format.require_rows()?;
        let templates = self.headers.iter().map(|(_, value)| value).chain([&self.url]).chain(&self.body);
        let placed: Vec<_> = templates.flat_map(Template::columns).collect();
        if let Some(&missing) = placed.iter().find(|column| !offered.contains(column)) {
            let name = &self.fields[missing].name;
            return Err(Error::invalid(format!(
                "the request has {{{{{name}}}}}, so it needs an equality on that column"
            )));
        }
        Ok(if self.places_keys() { placed } else { offered.to_vec() })
    }

    fn lookup(&self, keys: &[usize], columns: &[usize], setting: Setting) -> Result<Arc<dyn Lookup>> {
        let mut service = self.clone();
        let example = self.url.fill(|_| "1".into());
        let name = |key: usize| self.fields[key].name.as_bytes();
        if self.places_keys() {
        } else if self.client.method == Method::GET {
            for (at, &key) in keys.iter().enumerate() {
                let separator = if at > 0 || example.contains('?') { '&' } else { '?' };
                service.url.push(&format!("{separator}{}=", percent(name(key))), Some(key));
            }
        } else {
            let body = service.body.insert(Template::default());
            for (at, &key) in keys.iter().enumerate() {
                let member = json(name(key), &freshet_data::TypeKind::STRING);
                body.push(&format!("{}{member}:", if at > 0 { ',' } else { '{' }), Some(key));
            }
            body.push("}", None);
        }
        if service.body.is_some() && service.headers.iter().all(|(name, _)| name != CONTENT_TYPE) {
            let mut value = Template::default();
            value.push("application/json", None);
            service.headers.push((CONTENT_TYPE, value));
        }
        let read: Vec<_> = columns.iter().chain(keys.iter().filter(|key| !columns.contains(key))).copied().collect();
        Ok(Arc::new(Asking {
            client: Client::new(
                &self.client,
                parse_url(&example).is_some_and(|url| url.scheme() == "https"),
                &setting,
            )?,
            reader: self.format.reader(&read, &setting)?,
            service,
            keys: keys.into(),
            read,
            wanted: columns.len(),
            folder_segments: folder_segments(&example),
        }))
    }
}

impl Asking {
    /// The body of the reply, which is empty if there is no row. `texts` has the key's values by column of the table.
    async fn request(&self, texts: &[Rows]) -> Result<Vec<u8>> {
        let service = &self.service;
        let escaped = |column: usize| percent(texts[column].get(0));
        let url = service.url.fill(escaped);
        let Some(url) = parse_url(&url).filter(|_| folder_segments(&url) == self.folder_segments) else {
            return Ok(Vec::new());
        };
        let fill = |mut request: RequestBuilder| {
            if let Some(body) = &service.body {
                request = request.body(body.fill(|column| json(texts[column].get(0), &service.fields[column].ty.kind)));
            }
            service.headers.iter().fold(request, |request, (name, value)| request.header(name, value.fill(escaped)))
        };
        let reply = self.client.send(&url, fill).await?;
        match service.codes.each_ref().map(|codes| codes.have(reply.status)) {
            [_, true, _] => Ok(Vec::new()),
            [true, ..] if reply.is_cut => {
                Err(Error::failed(format!("{} sent more than {} bytes", reply.server, service.client.limit))
                    .with_hint("raise 'http.response.max-size'"))
            }
            [true, ..] => Ok(reply.body),
            [.., false] if reply.status == 404 => {
                Err(reply.refusal(false).with_hint(format!("if that means no row, set '{IGNORED}' = '404'")))
            }
            [.., may_pass] => Err(reply.refusal(may_pass)),
        }
    }

    async fn find(&self, keys: Vec<Column>) -> Result<Found> {
        let fields = &self.service.fields;
        let mut texts = vec![Rows::default(); fields.len()];
        self.keys.iter().zip(&keys).for_each(|(&at, key)| texts[at] = payload::texts(key, &fields[at].ty.kind, ""));
        let place = || {
            let values: Vec<_> = self.keys.iter().map(|&key| excerpt(texts[key].get(0))).collect();
            format!("the key {}", values.join(", "))
        };
        let body = self.request(&texts).await.map_err(|error| error.context(place()))?;
        // Some servers start text with a byte-order mark.
        let body = body.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.service.is_json).unwrap_or(&body);
        if matches!(body.trim_ascii(), b"" | b"null") {
            let columns =
                self.read[..self.wanted].iter().map(|&at| column::nulls(&fields[at].ty.layout(), 0)).collect();
            return Ok(Found { keys: Vec::new(), columns });
        }
        let (batch, _) = self.reader.read(&[body], |_| format!("the reply for {}", place()))?;
        let asked = column::take_all(&keys, &vec![0; batch.len()].into())?;
        let (mut columns, mut matches) = (batch.columns().to_vec(), vec![true; batch.len()]);
        for (column, at) in columns.iter_mut().zip(&self.read) {
            let Some(key) = self.keys.iter().position(|key| key == at) else { continue };
            let (stated, mut same) = (std::mem::replace(column, asked[key].clone()), vec![true; batch.len()]);
            column::keep_same(std::slice::from_ref(&stated), &asked[key..=key], &mut same);
            (0..batch.len()).for_each(|row| matches[row] &= same[row] || stated.is_null(row));
        }
        columns.truncate(self.wanted);
        let batch = batch.with_columns(columns).filter(&matches.into())?;
        Ok(Found { keys: vec![0; batch.len()], columns: batch.columns().to_vec() })
    }
}

impl Lookup for Asking {
    fn max_keys(&self) -> usize {
        1
    }

    fn max_requests(&self) -> usize {
        self.service.requests
    }

    fn has_timeout(&self) -> bool {
        true
    }

    fn fetch(&self, keys: Vec<Column>) -> BoxFuture<'_, Result<Found>> {
        Box::pin(self.find(keys))
    }
}
