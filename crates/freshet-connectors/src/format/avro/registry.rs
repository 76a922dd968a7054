//! A client of Confluent's schema registry.
//!
//! Only the registry's own word that it has no such schema is a message's fault. Anything else that goes wrong stops
//! the job, since skipping would lose good rows.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use foldhash::HashMap;
use freshet_data::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use url::Url;

use super::schema::Schema;
use crate::certificates::Certificates;
use crate::format::excerpt;
use crate::http::client::{Client, ClientOptions};
use crate::options::{OptionSpec, Options, Use, defaulted, ignored, optional};
use crate::registry::Setting;
use crate::runtime::RUNTIME;

pub const OPTIONS: &[OptionSpec] = &[
    optional("url", "The schema registry's URL, or several with commas between.").usual(),
    optional("subject", "Where the schema is registered. For Kafka, by default `<topic>-value` or `<topic>-key`."),
    optional("schema", "The schema, in place of the one that the columns give."),
    defaulted("auto.register.schemas", "true", "If false, the schema must already be registered under the subject.")
        .only(Use::Sink),
    optional("basic-auth.user-info", "`user:password`. They may also stand in the URL."),
    optional("basic-auth.credentials-source", "`USER_INFO` or `URL`. Whichever is given is used."),
    optional("bearer-auth.token", "A token."),
    optional("bearer-auth.credentials-source", "`STATIC_TOKEN`."),
    optional("ssl.truststore.location", "A PEM file of the certificates to trust, in place of the system's."),
    optional("ssl.keystore.location", "A PEM file with the client's certificate chain and unencrypted key."),
    ignored("ssl.truststore.password", "No effect."),
    ignored("ssl.keystore.password", "No effect."),
    optional("schema-registry.url", "The same as `url`."),
    optional("schema-registry.subject", "The same as `subject`."),
    optional("schema-registry.schema", "The same as `schema`."),
];

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_REFERENCES: usize = 200;
const MAX_CACHED: usize = 1000;
const NO_SUCH_SCHEMA: u64 = 40403;

/// The name under which the table gives an option that has an older one.
pub fn spelling(options: &Options<'_>, name: &'static str) -> &'static str {
    let older = OPTIONS.iter().map(|spec| spec.name).find(|older| older.strip_prefix("schema-registry.") == Some(name));
    older.filter(|older| options.is_set(older) && !options.is_set(name)).unwrap_or(name)
}

pub struct Registry {
    urls: Vec<Url>,
    subject: Result<String>,
    registers: bool,
    user_info: Option<String>,
    token: Option<String>,
    certificates: Certificates,
    schemas: Mutex<HashMap<u32, Arc<Schema>>>,
}

/// What a registry said.
struct Answer {
    place: String,
    status: StatusCode,
    body: Value,
}

impl Registry {
    pub fn new(options: &Options<'_>) -> Result<Self> {
        let name = spelling(options, "url");
        let parse = |text: &str| {
            let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| options.invalid(name, "must hold URLs that start with http:// or https://"))
        };
        let urls = options.required(name)?.split(',').filter(|_| !options.is_deferred(name)).map(parse);
        for (name, known) in
            [("basic-auth.credentials-source", "USER_INFO or URL"), ("bearer-auth.credentials-source", "STATIC_TOKEN")]
        {
            options.parsed(name, known, |text| known.split(" or ").find(|known| known.eq_ignore_ascii_case(text)))?;
        }
        let text = |name| options.text(name).map(str::to_owned);
        let (user_info, token) = (text("basic-auth.user-info"), text("bearer-auth.token"));
        if user_info.is_some() && token.is_some() {
            return Err(options.invalid("bearer-auth.token", "cannot be set beside a user and password"));
        }
        Ok(Self {
            urls: urls.collect::<Result<_>>()?,
            subject: text(spelling(options, "subject")).ok_or_else(|| options.invalid("subject", "is needed to write")),
            registers: options.flag("auto.register.schemas")?,
            user_info,
            token,
            certificates: Certificates::in_stores(
                options.text("ssl.truststore.location"),
                options.text("ssl.keystore.location"),
            ),
            schemas: Mutex::default(),
        })
    }

    /// The table's own subject, or else the connector's, which is empty if it has none.
    pub fn subject(&self, usual: &str) -> Result<String> {
        self.subject.clone().or_else(|missing| if usual.is_empty() { Err(missing) } else { Ok(usual.to_owned()) })
    }

    /// The inner error is the fault of the messages that have this number.
    pub fn schema(&self, id: u32, setting: &Setting) -> Result<Result<Arc<Schema>>> {
        if let Some(schema) = self.schemas.lock().get(&id) {
            return Ok(Ok(schema.clone()));
        }
        let unknown = Error::failed("the schema registry has no schema with this number");
        if id > i32::MAX as u32 {
            return Ok(Err(unknown));
        }
        let answer = self.ask(&["schemas", "ids", &id.to_string()], None, setting)?;
        if answer.body["error_code"] == NO_SUCH_SCHEMA {
            return Ok(Err(unknown));
        }
        let body = answer.success()?;
        if let Some(other) = body["schemaType"].as_str().filter(|kind| *kind != "AVRO") {
            return Ok(Err(Error::failed(format!("it is of type {}, not Avro", excerpt(other.as_bytes())))));
        }
        let mut schema = Schema::default();
        self.load(&body, &mut schema, &mut BTreeSet::new(), setting)
            .map_err(|error| error.context(format_args!("schema {id}")))?;
        let (schema, mut schemas) = (Arc::new(schema), self.schemas.lock());
        if schemas.len() >= MAX_CACHED {
            schemas.clear();
        }
        schemas.insert(id, schema.clone());
        Ok(Ok(schema))
    }

    /// Adds the schema in `body`, after those that it refers to.
    fn load(&self, body: &Value, schema: &mut Schema, seen: &mut BTreeSet<String>, setting: &Setting) -> Result<()> {
        for reference in body["references"].as_array().into_iter().flatten() {
            let (subject, version) =
                (reference["subject"].as_str().unwrap_or_default(), reference["version"].to_string());
            if seen.len() == MAX_REFERENCES {
                return Err(Error::failed(format!("it refers to more than {MAX_REFERENCES} others")));
            }
            if seen.insert(format!("{version} {subject}")) {
                let body = self.ask(&["subjects", subject, "versions", &version], None, setting)?.success()?;
                self.load(&body, schema, seen, setting)?;
            }
        }
        schema.add(body["schema"].as_str().ok_or_else(|| Error::failed("the registry's answer holds no schema"))?)
    }

    /// The schema's number.
    pub fn register(&self, subject: &str, schema: &Schema, setting: &Setting) -> Result<u32> {
        let path = &["subjects", subject, "versions"][..if self.registers { 3 } else { 2 }];
        let body = self.ask(path, Some(json!({"schema": schema.text})), setting).and_then(Answer::success);
        let id = |body: Value| body["id"].as_u64().and_then(|id| u32::try_from(id).ok());
        body.and_then(|body| id(body).ok_or_else(|| Error::failed("the registry's answer holds no number")))
            .map_err(|error| error.context(format_args!("subject \"{subject}\"")))
    }

    /// Tries each URL, until one gives an answer that a retry would not change.
    fn ask(&self, path: &[&str], body: Option<Value>, setting: &Setting) -> Result<Answer> {
        let mut failure = Error::internal("the schema registry has no URL");
        for base in &self.urls {
            let mut url = base.clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
            failure = match self.ask_at(url, body.as_ref().map(Value::to_string), setting) {
                Ok(answer) if answer.status.is_server_error() || matches!(answer.status.as_u16(), 408 | 429) => {
                    Error::unavailable(answer.complaint())
                }
                Err(error) if error.kind() == ErrorKind::Unavailable => error,
                settled => return settled,
            };
        }
        Err(failure)
    }

    /// Requests are rare, so no connection is kept, and renewed certificates are picked up.
    fn ask_at(&self, url: Url, body: Option<String>, setting: &Setting) -> Result<Answer> {
        let options = ClientOptions {
            method: if body.is_some() { Method::POST } else { Method::GET },
            timeout: TIMEOUT,
            limit: MAX_ANSWER_BYTES,
            certificates: self.certificates.clone(),
            trusts_anyone: false,
        };
        let client = Client::new(&options, url.scheme() == "https", setting)?;
        let place = format!("the schema registry at {}", url.origin().ascii_serialization());
        let with_password = |info: &String| if info.contains(':') { info.clone() } else { format!("{info}:") };
        let authorization =
            self.user_info.as_ref().map(|info| crate::secrets::basic_authorization(&with_password(info)));
        let token = self.token.clone();
        let fill = move |mut request: RequestBuilder| {
            if let Some(body) = &body {
                request = request.header("content-type", "application/vnd.schemaregistry.v1+json").body(body.clone());
            }
            match (&authorization, &token) {
                (Some(basic), _) => request.header("authorization", basic),
                (_, Some(token)) => request.bearer_auth(token),
                _ => request,
            }
        };
        // Unlike `block_on`, this works when a connector decodes inside the runtime.
        let (sender, receiver) = mpsc::channel();
        let request = RUNTIME.spawn(async move { drop(sender.send(client.send(&url, fill).await)) });
        let reply = receiver.recv_timeout(2 * TIMEOUT);
        request.abort();
        let reply = reply.map_err(|_| Error::unavailable(format!("{place} did not answer in time")))?;
        let reply = reply.map_err(|error| error.context("the schema registry"))?;
        Ok(Answer { place, status: reply.status, body: serde_json::from_slice(&reply.body).unwrap_or_default() })
    }
}

impl Answer {
    fn success(self) -> Result<Value> {
        let hint = match self.status.as_u16() {
            200..300 => return Ok(self.body),
            401 | 403 => "check the format's basic-auth.user-info or bearer-auth.token option",
            409 => {
                "the schema must be compatible with the subject's earlier ones; give it in the format's schema option"
            }
            _ => "check the format's url, subject and schema options",
        };
        Err(Error::failed(self.complaint()).with_hint(hint))
    }

    fn complaint(&self) -> String {
        let message: String = self.body["message"].as_str().unwrap_or("no reason given").chars().take(500).collect();
        format!("{} answered {}: {}", self.place, self.status, message.escape_debug())
    }
}
