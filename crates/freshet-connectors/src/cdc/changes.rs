//! Turns the records of either database's log into chunks. It leaves out those that were given before a restore, and
//! those that the snapshot held.

use std::sync::Arc;

use freshet_data::{ChangeKind, Result, TypeKind};
use freshet_expr::text::parse_int;

use super::Capture;
use super::position::{Mark, Origin, Part, Position, Transaction};
use crate::database::{Cells, Chunk, Connection, Decoder, Outlet, Output, TableName};
use crate::source::store;

/// A captured table, as it was when the log last said that it may have changed.
pub(super) struct Captured {
    pub decoder: Arc<Decoder>,
    /// An update that changes one of these cells is a delete and an insert.
    identity: Vec<usize>,
}

/// The rows that a record has, in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Images {
    Insert,
    Delete,
    Update,
    /// An update whose old row was not logged, and had the same key.
    Replace,
}

/// Whether a column's values stay as they are when its type changes. A database refuses what does not fit, but rounds.
pub(super) fn keeps_values(old: &TypeKind, new: &TypeKind) -> bool {
    use TypeKind::*;
    match (old, new) {
        (Decimal { scale: old, .. }, Decimal { scale: new, .. })
        | (Time(old), Time(new))
        | (Timestamp(old), Timestamp(new))
        | (TimestampLtz(old), TimestampLtz(new)) => old <= new,
        _ if old.is_integer() => new.is_integer() || matches!(new, Decimal { .. }),
        _ => old == new || old.is_text() && new.is_text() || old.is_binary() && matches!(new, Varbinary(_)),
    }
}

pub(super) struct Changes<'a> {
    capture: &'a Capture,
    outlet: Outlet,
    /// All but its mark is up to date.
    position: Arc<Position>,
    mark: Mark,
    /// So many records after the mark were given before the restore.
    given: u64,
    /// The last mark that the reader was told, and whether the log was then at its end.
    told: (Mark, bool),
    chunk: Chunk,
    /// After each of its rows.
    marks: Vec<Mark>,
    connection: Option<Connection>,
}

impl<'a> Changes<'a> {
    pub fn new(capture: &'a Capture, position: Position, outlet: Outlet) -> Self {
        Self {
            capture,
            outlet,
            mark: Mark { at: position.mark.at, records: 0 },
            given: position.mark.records,
            told: (position.mark, false),
            position: Arc::new(position),
            chunk: Chunk::at(Vec::new()),
            marks: Vec::new(),
            connection: None,
        }
    }

    pub async fn connection(&mut self) -> Result<&mut Connection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => Connection::open(&self.capture.server).await?,
        };
        Ok(self.connection.insert(connection))
    }

    pub async fn describe(&mut self, table: &TableName) -> Result<Captured> {
        let capture = self.capture;
        let decoder = capture.decoder(self.connection().await?, table).await?;
        let declared = || capture.table.primary_key.iter().flatten().map(|&column| &capture.table.columns[column]);
        let in_key = decoder.outputs.iter().filter_map(|output| match output {
            Output::Field(cell, field) => declared().any(|key| key == field).then_some(*cell),
            _ => None,
        });
        Ok(Captured { identity: in_key.chain(decoder.key.iter().copied()).collect(), decoder })
    }

    /// Whether the snapshot of `table` held all that `transaction` did to it.
    pub fn is_past(&self, table: &TableName, transaction: Transaction) -> bool {
        let parts = self.position.parts_of(table);
        !parts.is_empty() && parts.iter().all(|part| part.view.holds(transaction))
    }

    /// `table` lost rows, and the log does not say which.
    pub fn removed(&self, table: &TableName, statement: &str, transaction: Transaction) -> Result<()> {
        if self.is_past(table, transaction) {
            return Ok(());
        }
        self.capture.unlogged(format!("{statement} removed rows of {table}"))
    }

    pub async fn record(
        &mut self,
        table: &Captured,
        transaction: Transaction,
        kind: Images,
        images: &Cells,
    ) -> Result<()> {
        use ChangeKind::*;
        if self.mark.records < self.given {
            self.mark.records += 1;
            return Ok(());
        }
        let mut kinds = match kind {
            Images::Insert => [Some(Insert), None],
            Images::Delete => [Some(Delete), None],
            Images::Replace => [Some(UpdateAfter), None],
            // Both halves are then in the same part.
            Images::Update if images.same([0, 1], &table.identity) => {
                [(!self.capture.choices.upserts).then_some(UpdateBefore), Some(UpdateAfter)]
            }
            Images::Update => [Some(Delete), Some(Insert)],
        };
        if !self.position.parts.is_empty() {
            for (row, kind) in kinds.iter_mut().enumerate() {
                if kind.is_some() && self.held(&table.decoder, transaction, images, row).await? {
                    *kind = None;
                }
            }
        }
        let same_table = self.chunk.decoder.as_ref().is_some_and(|decoder| Arc::ptr_eq(decoder, &table.decoder));
        if !same_table || self.chunk.cells.is_full_from(0) {
            self.flush(false).await;
            (self.chunk.decoder, self.chunk.cells) =
                (Some(table.decoder.clone()), Cells::new(table.decoder.cells.len()));
        }
        self.mark.records += 1;
        for (index, (row, kind)) in (0..).zip(kinds).filter_map(|(row, kind)| Some((row, kind?))).enumerate() {
            images.row(row).for_each(|value| self.chunk.cells.push(value));
            self.chunk.kinds.push(kind);
            self.chunk.times.push(transaction.millis);
            self.chunk.joined.push(index > 0);
            self.marks.push(self.mark);
        }
        Ok(())
    }

    /// Whether the view from which this row's part was read held `transaction`.
    async fn held(&mut self, decoder: &Decoder, transaction: Transaction, images: &Cells, row: usize) -> Result<bool> {
        let position = self.position.clone();
        let mut parts = position.parts_of(&decoder.schema.table);
        while let [Part { last: Some((_, last)), view, .. }, rest @ ..] = parts
            && rest.iter().any(|other| other.view.holds(transaction) != view.holds(transaction))
        {
            let key = decoder.key_of(images, row);
            let numbers = |key: &[Vec<u8>]| {
                let columns = key.iter().zip(decoder.key_columns());
                columns
                    .map(|(value, column)| parse_int(value).filter(|_| column.kind.is_numeric()))
                    .collect::<Option<Vec<_>>>()
            };
            let is_inside = match numbers(&key).zip(numbers(last)) {
                Some((key, last)) => key <= last,
                // Only the server knows its collations.
                None => {
                    let question = format!("SELECT {} <= {}", decoder.row_of(&key), decoder.row_of(last));
                    self.connection().await?.query(&question).await?.flag(0, 0)
                }
            };
            if is_inside {
                break;
            }
            parts = rest;
        }
        Ok(parts.first().is_some_and(|part| part.view.holds(transaction)))
    }

    /// The log has reached `at`, which lies between transactions.
    pub async fn advance(&mut self, at: u64) {
        if at <= self.mark.at || self.mark.records < self.given {
            return;
        }
        (self.mark, self.given) = (Mark { at, records: 0 }, 0);
        // The views were taken in this order.
        if self.position.parts.last().is_some_and(|part| part.view.until <= at) {
            self.flush(false).await;
            Arc::make_mut(&mut self.position).parts.clear();
        }
    }

    /// For all positions from here on.
    pub async fn set_origin(&mut self, origin: Origin) {
        self.flush(false).await;
        Arc::make_mut(&mut self.position).origin = origin;
    }

    /// Hands over the rows so far.
    pub async fn flush(&mut self, caught_up: bool) {
        let end = Mark { records: self.mark.records.max(self.given), ..self.mark };
        if self.marks.is_empty() && self.told == (end, caught_up) {
            return;
        }
        self.told = (end, caught_up);
        let (position, marks) = (self.position.clone(), std::mem::take(&mut self.marks));
        let after = move |_: &Cells, rows: usize| {
            store(&Position {
                mark: if rows < marks.len() { marks[rows - 1] } else { end },
                ..Position::clone(&position)
            })
        };
        let choices = &self.capture.choices;
        let chunk = std::mem::replace(&mut self.chunk, Chunk::at(Vec::new()));
        let (deletes_by_key, appends) = (choices.upserts, choices.appends);
        self.outlet.send(Chunk { position: Box::new(after), caught_up, deletes_by_key, appends, ..chunk }).await;
    }
}
