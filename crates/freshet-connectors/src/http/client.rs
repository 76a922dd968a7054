//! Sends a request once, or again when the server says when to; and reads a bounded part of the reply.
//!
//! Invariant: no request, and so no credential, goes to another origin than the one that it was made for.

use std::time::Duration;

use freshet_data::{Error, Result};
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, LOCATION, RETRY_AFTER};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Certificate, Identity, Method, RequestBuilder, StatusCode};
use tokio::time::Instant;
use url::Url;

use crate::certificates::Certificates;
use crate::format::excerpt;
use crate::registry::Setting;

/// How long one request waits in all for a server that keeps saying "later". That does not count as a failure.
const PATIENCE: Duration = Duration::from_secs(60);
const LEAST_PAUSE: Duration = Duration::from_millis(100);
const MOST_REDIRECTS: usize = 5;

#[derive(Clone)]
pub(crate) struct ClientOptions {
    pub method: Method,
    pub timeout: Duration,
    /// The most bytes of a reply that are read.
    pub limit: usize,
    pub certificates: Certificates,
    pub trusts_anyone: bool,
}

pub(crate) struct Client {
    inner: reqwest::Client,
    method: Method,
    limit: usize,
    /// From the last `Retry-After`. It holds back every request, not only the one that was refused.
    not_before: Mutex<Instant>,
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
    /// Whether the body went on past the limit.
    pub is_cut: bool,
    /// The URL's origin. The rest of it may be secret.
    pub server: String,
}

impl Client {
    pub fn new(options: &ClientOptions, is_tls: bool, setting: &Setting) -> Result<Self> {
        let is_get = options.method == Method::GET;
        let redirect = move |attempt: Attempt<'_>| {
            // After any other redirect a POST would become a GET without its body, and seem to succeed.
            let keeps_method = is_get || matches!(attempt.status().as_u16(), 307 | 308);
            let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
            if keeps_method && stays && attempt.previous().len() <= MOST_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        };
        let pems = options.certificates.read(&setting.paths)?;
        let build = || {
            let mut builder = reqwest::Client::builder().timeout(options.timeout).redirect(Policy::custom(redirect));
            builder = builder.referer(false).tls_danger_accept_invalid_certs(options.trusts_anyone);
            // Plain HTTP must work on a machine that has no authorities at all.
            if pems.roots.is_some() || !is_tls {
                builder = builder.tls_certs_only(Certificate::from_pem_bundle(&pems.roots.unwrap_or_default())?);
            }
            if let Some((certificate, key)) = pems.identity {
                builder = builder.identity(Identity::from_pem(&[certificate, key].join(&b'\n'))?);
            }
            builder.build()
        };
        let inner = build().map_err(|error| Error::failed(format!("cannot set up TLS: {}", describe(error))))?;
        Ok(Self { inner, method: options.method.clone(), limit: options.limit, not_before: Instant::now().into() })
    }

    /// `fill` adds headers and a body.
    pub async fn send(&self, url: &Url, fill: impl Fn(RequestBuilder) -> RequestBuilder) -> Result<Reply> {
        let (server, deadline) = (url.origin().ascii_serialization(), Instant::now() + PATIENCE);
        let unreachable = |error| Error::unavailable(format!("{server}: {}", describe(error)));
        loop {
            let not_before = *self.not_before.lock();
            if not_before > Instant::now() {
                tokio::time::sleep_until(not_before.min(deadline)).await;
                if not_before > deadline {
                    return Err(Error::unavailable(format!(
                        "{server} has asked to be left alone for over {PATIENCE:?}"
                    )));
                }
                continue;
            }
            let mut response =
                fill(self.inner.request(self.method.clone(), url.clone())).send().await.map_err(unreachable)?;
            let status = response.status();
            if let (429 | 503, Some(pause)) = (status.as_u16(), retry_after(response.headers())) {
                let mut not_before = self.not_before.lock();
                *not_before = not_before.max(Instant::now() + pause.clamp(LEAST_PAUSE, 60 * PATIENCE));
                continue;
            }
            if let Some(location) = response.headers().get(LOCATION).filter(|_| status.is_redirection()) {
                let target = location.to_str().ok().and_then(|location| url.join(location).ok());
                let target = target.map_or("nowhere".into(), |target| target.origin().ascii_serialization());
                return Err(Error::failed(format!(
                    "{server} answered {status}, with a redirect to {target} that is not followed"
                ))
                .with_hint("put the final address in 'url'"));
            }
            let mut body = Vec::new();
            while body.len() <= self.limit
                && let Some(chunk) = response.chunk().await.map_err(unreachable)?
            {
                body.extend_from_slice(&chunk);
            }
            return Ok(Reply { status, is_cut: body.len() > self.limit, body, server: server.clone() });
        }
    }
}

impl Reply {
    /// The error for a status that is not wanted.
    pub fn refusal(&self, may_pass: bool) -> Error {
        let message = format!("{} answered {}: {}", self.server, self.status, excerpt(&self.body));
        if may_pass { Error::unavailable(message) } else { Error::failed(message) }
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    text.parse().ok().map(Duration::from_secs).or_else(|| {
        let time = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        let left = time.as_millisecond() - jiff::Timestamp::now().as_millisecond();
        Some(Duration::from_millis(left.max(0).unsigned_abs()))
    })
}

/// With its causes, and without its URL.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
