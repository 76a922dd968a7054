//! How long a session may plan and how much it may make, in a process that serves others too.
//!
//! A short statement can repeat a large table, in its answer, its plan or a copy, so a script's size bounds neither.

use std::time::{Duration, Instant};

use freshet_data::{Error, Result, Span};

use super::{Outcome, Session};
use crate::syntax::command::TableDefinition;

/// Roughly what a column takes in memory, apart from its texts.
const COLUMN_BYTES: usize = 256;

#[derive(Clone)]
pub(super) struct Allowance {
    since: Instant,
    time: Duration,
    bytes: usize,
    made: usize,
    /// Every later statement gets this very error, so that it is reported once.
    refusal: Option<Error>,
}

impl Allowance {
    /// Whether the statement at `span` may start.
    pub fn check(&mut self, span: Span) -> Result<()> {
        if self.refusal.is_none() {
            let message = if self.made > self.bytes {
                format!("the script's plans, answers and copies of tables pass the limit of {} MiB", self.bytes >> 20)
            } else if self.since.elapsed() >= self.time {
                format!("planning the script has taken longer than the limit of {} s", self.time.as_secs())
            } else {
                return Ok(());
            };
            self.refusal = Some(Error::invalid(message).with_hint("send the rest as another script").at(span));
        }
        self.refusal.clone().map_or(Ok(()), Err)
    }

    pub fn count(&mut self, outcome: &Outcome) -> Result<()> {
        self.made += match outcome {
            Outcome::Done => 0,
            Outcome::Rows(rows) => {
                rows.rows.iter().flatten().map(|cell| size_of_val(cell) + cell.as_ref().map_or(0, String::len)).sum()
            }
            Outcome::Job(graph) => graph.to_json()?.len(),
        };
        Ok(())
    }

    pub fn count_copy(&mut self, table: &TableDefinition) {
        let length = |text: &Option<String>| text.as_ref().map_or(0, String::len);
        let columns =
            table.columns.iter().map(|column| COLUMN_BYTES + column.name.text.len() + length(&column.comment));
        let options = table.options.iter().map(|(key, (value, _))| key.len() + value.len());
        self.made += columns.chain(options).sum::<usize>() + length(&table.comment);
    }
}

impl Session {
    /// No statement starts once `time` has passed from now, or once those before it have made more than `bytes`.
    #[must_use]
    pub fn with_allowance(self, time: Duration, bytes: usize) -> Self {
        Self { allowance: Some(Allowance { since: Instant::now(), time, bytes, made: 0, refusal: None }), ..self }
    }
}
