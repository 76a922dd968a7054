//! Turns events into lines, for the process's own log and for whoever listens to jobs' lines.
//!
//! Secrets are scrubbed before anything is escaped, since escaping could change them past recognition. One event is
//! always one line, whatever its text holds.

use std::fmt::{self, Write};
use std::sync::{Arc, Weak};
use std::time::Instant;

use freshet_plan::proto::{LogRecord, Severity};
use freshet_plan::secret;
use jiff::Timestamp;
use parking_lot::RwLock;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id};
use tracing::{Event, Level};
use tracing_subscriber::layer::Context;
use tracing_subscriber::{Layer, Registry};

use crate::job::Job;

/// The most bytes of a message that a listener gets.
const LONGEST: usize = 4096;

/// Takes a job's name and one of its lines. It must not log.
pub type Listener = dyn Fn(&str, LogRecord) + Send + Sync;

static LISTENERS: RwLock<Vec<Weak<Listener>>> = RwLock::new(Vec::new());

/// `listener` hears of every job's lines for as long as the result is kept.
#[must_use]
pub fn listen(listener: impl Fn(&str, LogRecord) + Send + Sync + 'static) -> Arc<Listener> {
    let (listener, mut listeners): (Arc<Listener>, _) = (Arc::new(listener), LISTENERS.write());
    listeners.retain(|listener| listener.strong_count() > 0);
    listeners.push(Arc::downgrade(&listener));
    listener
}

/// `text` on one line, and without anything that a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line
}

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Json,
}

pub struct Logger<W> {
    pub format: Format,
    /// Of what is written. Listeners get all that the subscriber lets through.
    pub level: LevelFilter,
    /// Takes a whole line, with its end.
    pub write: W,
}

impl<W: Fn(&str) + 'static> Layer<Registry> for Logger<W> {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        if let Some(span) = context.span(id).filter(|span| span.name() == "job") {
            let mut fields = Fields::default();
            attributes.record(&mut fields);
            fields.job.into_iter().for_each(|name| span.extensions_mut().insert(Job::named(name)));
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, Registry>) {
        let mut fields = Fields::default();
        event.record(&mut fields);
        let job = fields.job.map(Job::named).or_else(|| Job::around(&context.event_span(event)?));
        let (at, level, text) = (Timestamp::now(), *event.metadata().level(), fields.message + &fields.others);
        let message = secret::scrub(&text);
        if level <= self.level {
            (self.write)(&self.format.line(at, level, job.as_ref().map(|job| job.name.as_str()), &message));
        }
        let Some(job) = job else { return };
        let severity = match level {
            Level::ERROR => Severity::Error,
            Level::WARN => Severity::Warn,
            Level::INFO => Severity::Info,
            _ => Severity::Debug,
        };
        let (kept, cut) = message.split_at(message.floor_char_boundary(LONGEST));
        let message = [kept, if cut.is_empty() { "" } else { "…" }].concat();
        let record = LogRecord { at_us: at.as_microsecond(), severity: severity.into(), message };
        let Some(record) = job.limit.lock().admit(record, Instant::now()) else { return };
        LISTENERS.read().iter().filter_map(Weak::upgrade).for_each(|listener| listener(&job.name, record.clone()));
    }
}

impl Format {
    fn line(self, at: Timestamp, level: Level, job: Option<&str>, message: &str) -> String {
        match (self, job) {
            (Self::Text, None) => format!("{at:.6} {level:>5} {}\n", printable(message)),
            (Self::Text, Some(job)) => format!("{at:.6} {level:>5} job={job:?} {}\n", printable(message)),
            (Self::Json, _) => {
                let (at, level) = (format!("{at:.6}"), level.as_str().to_lowercase());
                format!("{}\n", serde_json::json!({"at": at, "level": level, "job": job, "message": message}))
            }
        }
    }
}

#[derive(Default)]
struct Fields {
    job: Option<String>,
    message: String,
    others: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        match field.name() {
            "job" => self.job = Some(format!("{value:?}")),
            "message" => self.message = format!("{value:?}"),
            name => _ = write!(self.others, " {name}={value:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tracing::Dispatch;
    use tracing::dispatcher::with_default;
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    fn written(format: Format, work: impl FnOnce(&Dispatch)) -> String {
        let text = Arc::new(Mutex::new(String::new()));
        let lines = text.clone();
        let logger = Logger { format, level: LevelFilter::WARN, write: move |line: &str| lines.lock().push_str(line) };
        let dispatch = Dispatch::new(Registry::default().with(logger));
        with_default(&dispatch, || work(&dispatch));
        text.lock().clone()
    }

    #[test]
    fn text_cannot_forge_a_line_or_show_a_secret_that_escaping_would_change() {
        let password = "pass\"word\nof two lines";
        secret::remember(password);
        let log = |_: &Dispatch| tracing::warn!(job = "a\nb", "x\r\nERROR \u{1b}[2J\u{2028}\"}} {password}");
        let text = written(Format::Text, log);
        let expected = r#"WARN job="a\nb" x\r\nERROR \u{1b}[2J\u{2028}"} ******"#;
        assert_eq!(text.split_once("Z  ").unwrap().1, format!("{expected}\n"));
        let json = written(Format::Json, log);
        let line: serde_json::Value = serde_json::from_str(&json).unwrap();
        assert!(json.lines().count() == 1 && line["level"] == "warn" && line["job"] == "a\nb", "{json}");
        assert_eq!(line["message"], "x\r\nERROR \u{1b}[2J\u{2028}\"} ******");
    }

    #[test]
    fn a_thread_of_a_job_is_known_by_its_name_and_its_lines_are_heard_below_the_level_that_is_written() {
        let heard = Arc::new(Mutex::new(Vec::new()));
        let lines = heard.clone();
        let _listener = listen(move |job, record| lines.lock().extend((job == "orders").then_some(record.message)));
        let text = written(Format::Text, |dispatch| {
            let (_job, dispatch) = (crate::span("orders").entered(), dispatch.clone());
            let work = move || {
                with_default(&dispatch, || tracing::info!(rows = 3, "read"));
                std::thread::current().name().unwrap().to_owned()
            };
            let name = crate::thread("decoder").spawn(work).unwrap().join().unwrap();
            assert_eq!(crate::owner_of_thread(&name), Some((Some("orders".into()), "decoder")));
        });
        assert_eq!((text.as_str(), &*heard.lock()), ("", &vec!["read rows=3".to_owned()]));
    }
}
