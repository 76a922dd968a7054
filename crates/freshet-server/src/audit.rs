//! The audit log: entries are only ever added, and the latest [`RETAINED`] are kept.
//!
//! The newest are in a document, which a deposed leader cannot change. Each [`FILE_ENTRIES`] of them then move to a file
//! of JSON lines, `audit/N.jsonl`. Ids have no gaps, so an id says which file holds it. A file is only written from
//! entries that are already durable, so whichever leader writes it, it is the same.

mod attempt;

use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::Query;
use freshet_api::{AuditEntry, AuditPage, AuditQuery};
use freshet_coordinator::{Document, Leader};
use freshet_data::{Error, Result};
use freshet_net::Storage;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa_axum::routes;

pub use self::attempt::{Attempt, Subject};
use crate::refusal::Answer;
use crate::routes::{Routes, page_size};
use crate::term::Term;

const FILE_ENTRIES: u64 = 200;
const RETAINED: u64 = 1_000_000;
/// Bounds the time that a page takes when few entries match.
const FILES_IN_A_PAGE: usize = 25;
/// Entries that wait for the storage.
const MOST_PENDING: usize = 10_000;
/// So that callers without a token can neither fill the storage nor push real entries out.
const MOST_ANONYMOUS: u32 = 60;
const HOUR: Duration = Duration::from_secs(3600);

pub fn routes() -> Routes {
    Routes::new().admin(routes!(read_audit))
}

/// Changes and attempts at them, the newest first.
#[utoipa::path(get, path = "/audit", tag = "access", params(AuditQuery), responses((status = OK, body = AuditPage)))]
async fn read_audit(term: Term, Query(query): Query<AuditQuery>) -> Answer<AuditPage> {
    Ok(Json(term.audit.page(&query).await?))
}

pub struct Audit {
    folder: Storage,
    tail: Document<Tail>,
    pending: Mutex<Vec<AuditEntry>>,
    /// When the hour began, and how many anonymous entries it has had.
    anonymous: Mutex<(Instant, u32)>,
    filing: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Tail {
    /// How many entries come before these.
    filed: u64,
    entries: Vec<AuditEntry>,
}

impl Audit {
    pub async fn open(leader: &Leader) -> Result<Self> {
        Ok(Self {
            folder: leader.storage.join("audit"),
            tail: leader.document("audit").await?,
            pending: Mutex::default(),
            anonymous: Mutex::new((Instant::now(), 0)),
            filing: Default::default(),
        })
    }

    /// Takes the entry, unless it is an anonymous one too many, and tells whether it did. [`Audit::flush`] stores it.
    fn add(&self, mut entry: AuditEntry) -> bool {
        if entry.who.is_none() {
            let (began, count) = &mut *self.anonymous.lock();
            if began.elapsed() > HOUR {
                (*began, *count) = (Instant::now(), 0);
            }
            if *count == MOST_ANONYMOUS {
                return false;
            }
            *count += 1;
            if *count == MOST_ANONYMOUS {
                entry.detail = Some("for up to an hour, no more attempts without a valid token are recorded".into());
            }
        }
        let mut pending = self.pending.lock();
        let has_room = pending.len() < MOST_PENDING;
        pending.extend(has_room.then(|| AuditEntry { at: Timestamp::now(), ..entry }));
        has_room
    }

    async fn flush(&self) -> Result<()> {
        let append = |tail: &mut Tail| {
            for entry in self.pending.lock().drain(..) {
                tail.entries.push(AuditEntry { id: tail.filed + tail.entries.len() as u64 + 1, ..entry });
            }
            Ok(())
        };
        self.tail.update(append).await?;
        let Ok(_filing) = self.filing.try_lock() else { return Ok(()) };
        loop {
            let tail = self.tail.get();
            let Some(full) = tail.entries.get(..FILE_ENTRIES as usize) else { return Ok(()) };
            let text: String =
                full.iter().map(|entry| serde_json::to_string(entry).expect("plain data") + "\n").collect();
            self.file(tail.filed + 1).put(text.into()).await?;
            if let Some(expired) = (tail.filed + 1).checked_sub(RETAINED) {
                self.folder.delete(vec![file_name(expired).into()]).await?;
            }
            let forget = |tail: &mut Tail| {
                tail.filed += tail.entries.drain(..FILE_ENTRIES as usize).len() as u64;
                Ok(())
            };
            self.tail.update(forget).await?;
        }
    }

    fn file(&self, id: u64) -> Storage {
        self.folder.join(&file_name(id))
    }

    /// None are left of a file that has expired.
    async fn read(&self, id: u64) -> Result<Vec<AuditEntry>> {
        let file = self.file(id);
        let Some(bytes) = file.get().await? else { return Ok(Vec::new()) };
        let entries = serde_json::Deserializer::from_slice(&bytes).into_iter().collect::<Result<_, _>>();
        entries.map_err(|error| Error::failed(format!("{file} is damaged: {error}")))
    }

    async fn page(&self, query: &AuditQuery) -> Result<AuditPage> {
        let (limit, tail) = (page_size(query.limit, 100)?, self.tail.get());
        let is_wanted = |entry: &AuditEntry| {
            (query.who.is_none() || entry.who == query.who)
                && (query.target.is_none() || entry.target == query.target)
                && query.action.as_ref().is_none_or(|part| entry.action.contains(part))
                && query.outcome.is_none_or(|outcome| entry.outcome == outcome)
        };
        let mut before = query.before.unwrap_or(u64::MAX).min(tail.filed + tail.entries.len() as u64 + 1);
        let mut entries = Vec::new();
        for _ in 0..=FILES_IN_A_PAGE {
            let mut stretch = match before.saturating_sub(1) {
                0 => Vec::new(),
                id if id > tail.filed => tail.entries.clone(),
                id => self.read(id).await?,
            };
            stretch.retain(|entry| entry.id < before);
            if stretch.is_empty() {
                return Ok(AuditPage { entries, next: None });
            }
            for entry in stretch.into_iter().rev() {
                if query.since.is_some_and(|since| entry.at < since) {
                    return Ok(AuditPage { entries, next: None });
                } else if entries.len() == limit {
                    return Ok(AuditPage { entries, next: Some(before) });
                }
                before = entry.id;
                entries.extend(is_wanted(&entry).then_some(entry));
            }
        }
        Ok(AuditPage { entries, next: Some(before) })
    }
}

/// Of the file that holds the entry with this id.
fn file_name(id: u64) -> String {
    format!("{:010}.jsonl", (id - 1) / FILE_ENTRIES)
}
