//! Posts alerts to webhooks. Each has a bounded queue of its own, so its alerts keep their order and wait for no other's.
//!
//! Invariant: nothing goes to any address but the webhook's, and no message holds more of its URL than the origin, or
//! any of its answer but the status.

use std::collections::HashMap;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use freshet_api::{Alert, Delivery, Webhook};
use freshet_connectors::describe_http_error;
use freshet_data::{Error, ErrorKind, Result};
use jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Url};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::term::Term;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses double from a second, and come to about a minute.
const RETRIES: usize = 6;
const QUEUE: usize = 1000;

/// By the webhook's name.
#[derive(Default)]
pub struct Outbox {
    queues: Mutex<HashMap<String, Sender<Alert>>>,
    last: Mutex<HashMap<String, Delivery>>,
}

impl Outbox {
    pub fn last_delivery(&self, name: &str) -> Option<Delivery> {
        self.last.lock().get(name).cloned()
    }

    pub fn forget(&self, name: &str) {
        self.queues.lock().remove(name);
        self.last.lock().remove(name);
    }

    /// Posts once, and notes how that went.
    pub async fn attempt(&self, name: &str, webhook: &Webhook, alert: &Alert) -> (Delivery, Result<()>) {
        let (sent_at, outcome) = (Timestamp::now(), post(webhook, alert).await);
        let delivery = Delivery { sent_at, error: outcome.as_ref().err().map(Error::to_string) };
        self.last.lock().insert(name.to_owned(), delivery.clone());
        (delivery, outcome)
    }
}

pub fn enqueue(term: &Term, name: String, alert: Alert) {
    if !term.doctor.settings.get().webhooks.contains_key(&name) {
        return;
    }
    let mut queues = term.doctor.outbox.queues.lock();
    let queue = queues.entry(name.clone()).or_insert_with(|| {
        let (queue, alerts) = channel(QUEUE);
        term.leader.spawn(deliver(term.clone(), name.clone(), alerts));
        queue
    });
    if queue.try_send(alert).is_err() {
        tracing::warn!("webhook \"{name}\" has {QUEUE} alerts waiting, so another is dropped");
    }
}

async fn deliver(term: Term, name: String, mut alerts: Receiver<Alert>) {
    while let Some(alert) = alerts.recv().await {
        // The webhook may have been mended, or removed, since the last try.
        let attempt = || async {
            let Some(webhook) = term.doctor.settings.get().webhooks.get(&name).cloned() else { return Ok(()) };
            term.doctor.outbox.attempt(&name, &webhook, &alert).await.1
        };
        let pauses = ExponentialBuilder::new().with_max_times(RETRIES);
        if let Err(error) = attempt.retry(pauses).when(|error| error.kind() == ErrorKind::Unavailable).await {
            tracing::warn!("webhook \"{name}\" did not get alert {}: {error}", alert.id);
        }
    }
}

/// Its URL and its headers, or what is wrong with them.
pub fn address(webhook: &Webhook) -> Result<(Url, HeaderMap)> {
    let url = Url::parse(&webhook.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| Error::invalid("the webhook's URL must be a whole one, with http:// or https://"))?;
    let header = |(name, value): (&String, &String)| {
        // A mistyped name may hold its value.
        let name =
            HeaderName::try_from(name).map_err(|_| Error::invalid("a header's name is not one that HTTP allows"))?;
        let value = HeaderValue::try_from(value);
        let value =
            value.map_err(|_| Error::invalid(format!("the header {name} has a control character in its value")))?;
        Ok((name, value))
    };
    Ok((url, webhook.headers.iter().map(header).collect::<Result<_>>()?))
}

async fn post(webhook: &Webhook, alert: &Alert) -> Result<()> {
    let (url, headers) = address(webhook)?;
    let origin = url.origin().ascii_serialization();
    let unreachable = |error| Error::unavailable(format!("{origin}: {}", describe_http_error(error)));
    let client = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
    // Plain HTTP must work on a machine that has no authorities at all.
    let client = if url.scheme() == "http" { client.tls_certs_only([]) } else { client };
    let request = client.build().map_err(unreachable)?.post(url).json(alert).headers(headers);
    let status = request.send().await.map_err(unreachable)?.status();
    let answer = format!("{origin} answered {status}");
    match status.as_u16() {
        200..300 => Ok(()),
        300..400 => Err(Error::failed(answer).with_hint("redirects are not followed, so give the final URL")),
        408 | 429 | 500.. => Err(Error::unavailable(answer)),
        _ => Err(Error::failed(answer)),
    }
}
