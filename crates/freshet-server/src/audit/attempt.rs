//! What the audit log says of a request. Only fields that are named here are copied from it, so no SQL or secret is.

use std::time::Duration;

use axum::extract::{FromRequestParts, MatchedPath, RawPathParams};
use axum::http::StatusCode;
use axum::http::request::Parts;
use freshet_api::{AuditEntry, AuditOutcome, Caller, Role};
use freshet_data::{Error, Result};
use freshet_plan::secret;
use serde::{Deserialize, Serialize};

use crate::access::is_secret;
use crate::routes::PREFIX;
use crate::term::Term;

/// These only compute an answer, or change what is a user's own draft.
const UNRECORDED: [&str; 5] = ["POST check", "POST plans", "POST previews", "POST words", "PUT notebooks/{id}"];
/// Any other route might ignore the field, and change something.
const WITH_DRY_RUN: [&str; 4] =
    ["POST catalog/statements", "POST jobs", "POST jobs/{name}/restore", "POST jobs/{name}/upgrade"];
const LONGEST_TEXT: usize = 300;
/// After this long a caller gets its answer, and the entry waits for the storage alone.
const STORING_TIME: Duration = Duration::from_secs(5);

/// In an answer's extensions, it says what the request was about, where its path and its name do not.
#[derive(Clone)]
pub struct Subject {
    pub target: Option<String>,
    pub detail: Option<String>,
}

pub struct Attempt {
    entry: AuditEntry,
    dry_run: bool,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Asked {
    #[serde(skip_serializing)]
    name: Option<String>,
    #[serde(skip_serializing)]
    dry_run: bool,
    role: Option<Role>,
    team: Option<String>,
    lifetime_ms: Option<u64>,
    slots: Option<u32>,
    parallelism: Option<u32>,
    from: Option<String>,
    allow_state_loss: Option<bool>,
    table: Option<String>,
    rate: Option<freshet_api::Rate>,
    standby: Option<bool>,
}

impl Attempt {
    pub async fn new(request: &mut Parts, caller: Option<&Caller>) -> Self {
        let parameters = RawPathParams::from_request_parts(request, &()).await.ok();
        let route = request.extensions.get::<MatchedPath>().map_or("", MatchedPath::as_str);
        let entry = AuditEntry {
            id: 0,
            at: Default::default(),
            who: caller.map(|caller| caller.name.clone()),
            team: caller.and_then(|caller| caller.team.clone()),
            address: freshet_net::caller_address(&request.extensions).map(|address| address.to_string()),
            action: format!("{} {}", request.method, route.trim_start_matches(PREFIX).trim_start_matches('/')),
            target: parameters.iter().flatten().next().map(|(_, value)| value.to_owned()),
            outcome: AuditOutcome::Failed,
            detail: None,
        };
        Self { entry, dry_run: false }
    }

    /// The job that its path names.
    pub fn job(&self) -> Option<&str> {
        self.entry.target.as_deref().filter(|_| self.entry.action.contains(" jobs/{"))
    }

    pub fn read(&mut self, body: &[u8]) -> Result<()> {
        // A handler would take its values as its fields, in order, and the entry would lack them.
        if body.trim_ascii_start().starts_with(b"[") {
            return Err(Error::invalid("the request is a JSON array, and must be an object"));
        }
        let mut asked: Asked = serde_json::from_slice(body).unwrap_or_default();
        asked.from = asked.from.map(|url| secret::shown("url", &url));
        let fields = serde_json::to_value(&asked).expect("plain data");
        let set = fields.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null() && **value != false);
        let set: Vec<_> = set.map(|(field, value)| format!("{field}={value}")).collect();
        self.entry.detail = (!set.is_empty()).then(|| set.join(" "));
        self.entry.target = self.entry.target.take().or(asked.name);
        self.dry_run = asked.dry_run;
        Ok(())
    }

    /// Returns once the entry is durable, or has waited long enough.
    pub async fn record(self, term: Term, status: StatusCode, subject: Option<Subject>) {
        let Self { mut entry, dry_run } = self;
        if let Some(Subject { target, detail }) = subject {
            (entry.target, entry.detail) = (target.or(entry.target), detail.or(entry.detail));
        }
        entry.outcome = match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => AuditOutcome::Refused,
            status if status.is_success() => AuditOutcome::Done,
            _ => AuditOutcome::Failed,
        };
        let is_dry = dry_run && WITH_DRY_RUN.contains(&entry.action.as_str());
        if entry.outcome != AuditOutcome::Refused && is_dry || UNRECORDED.contains(&entry.action.as_str()) {
            return;
        }
        for text in [&mut entry.target, &mut entry.detail].into_iter().flatten() {
            // People paste a token where its name belongs.
            let words =
                text.split_inclusive(['"', ' ']).map(|word| if is_secret(word) { secret::HIDDEN } else { word });
            *text = words.collect();
            // What was done has only names, which a developer could otherwise hide by using one as a password.
            if entry.outcome != AuditOutcome::Done {
                *text = secret::scrub(text).into();
            }
            text.truncate(text.floor_char_boundary(LONGEST_TEXT));
        }
        let AuditEntry { who, action, target, outcome, detail, .. } = &entry;
        let [target, detail] =
            [target, detail].map(|text| text.as_ref().map_or(String::new(), |text| format!(" {text}")));
        let line = format!("{} {outcome}: {action}{target}{detail}", who.as_deref().unwrap_or("(no token)"));
        let job =
            entry.target.clone().filter(|_| entry.outcome == AuditOutcome::Done && entry.action.contains(" jobs"));
        let is_named = entry.who.is_some();
        let is_added = term.audit.add(entry);
        match job {
            Some(job) => tracing::info!(job, "audit: {line}"),
            None if is_added || is_named => tracing::info!("audit: {line}"),
            None => {}
        }
        if is_added {
            let stored = async move {
                term.audit.flush().await.unwrap_or_else(|error| tracing::warn!("cannot store the audit log: {error}"));
            };
            drop(tokio::time::timeout(STORING_TIME, tokio::spawn(stored)).await);
        }
    }
}
