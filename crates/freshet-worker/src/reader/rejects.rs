//! Does with a source's bad records what its table asks: fails, counts them, or makes rows for a dead-letter table.

use arrow_array::{Array, BooleanArray};
use freshet_connectors::{BadRecord, wall_clock, write_json_rows};
use freshet_data::{ChangeBatch, ColumnBuilder, Error, Field, Result};
use freshet_expr::{Environment, Evaluator};
use freshet_plan::{
    BAD_RECORDS_OPTION, BadRecords, DEAD_LETTER_OPTION, Source, dead_letter_columns, dead_letter_fields,
};

#[derive(Default)]
pub struct Rejects {
    table: String,
    tolerated: bool,
    dead_letters: Option<Evaluator>,
    pub count: u64,
}

impl Rejects {
    pub fn new(source: &Source, environment: &Environment) -> Result<Self> {
        let columns = source.dead_letters().map(dead_letter_columns).transpose()?;
        Ok(Self {
            table: source.table.name.clone(),
            tolerated: source.bad_records != BadRecords::Fail,
            dead_letters: columns.map(|columns| Evaluator::new(&columns, environment)).transpose()?,
            count: 0,
        })
    }

    /// The rows for the dead-letter table, if there are any.
    pub fn take(&mut self, records: Vec<BadRecord>) -> Result<Option<ChangeBatch>> {
        if let Some(fatal) = records.iter().find(|record| !record.ignored && !self.tolerated) {
            let remedy =
                format!("to pass over such records, set '{BAD_RECORDS_OPTION}' = 'skip' or a '{DEAD_LETTER_OPTION}'");
            let hint = fatal.error.hint().map_or(remedy.clone(), |hint| format!("{hint}; {remedy}"));
            return Err(fatal.error.clone().context(&fatal.position).with_hint(hint));
        }
        let Some(first) = records.first() else { return Ok(None) };
        if self.count == 0 && !first.ignored {
            tracing::warn!(
                "table \"{}\" passes over bad records, the first at {}: {}",
                self.table,
                first.position,
                first.error
            );
        }
        let before = self.count;
        self.count += records.len() as u64;
        if self.count.ilog10() > before.max(1).ilog10() && !first.ignored {
            let (table, count) = (&self.table, self.count);
            tracing::warn!(
                "a reader of table \"{table}\" has passed over {count} bad records, lately at {}",
                first.position
            );
        }
        let Some(evaluator) = &mut self.dead_letters else { return Ok(None) };
        let mut builders = dead_letter_fields().map(|field| ColumnBuilder::new(&field.ty.layout(), records.len()));
        let ([table, position, reason, key, bytes, time], now) = (&mut builders, wall_clock());
        for record in &records {
            table.push_bytes(self.table.as_bytes());
            position.push_bytes(record.position.as_bytes());
            reason.push_bytes(record.error.message().as_bytes());
            match &record.key {
                Some(bytes) => key.push_bytes(bytes),
                None => key.push_null(),
            }
            bytes.push_bytes(&record.bytes);
            time.push_int(now);
        }
        let known = builders.iter_mut().map(ColumnBuilder::finish).collect::<Result<_>>()?;
        let columns = evaluator.evaluate(&ChangeBatch::inserts(known, records.len()))?;
        Ok(Some(ChangeBatch::inserts(columns, records.len())))
    }
}

/// Takes out the rows whose event time, in column `time`, is NULL. Their bytes are gone by now, so they are told as JSON.
/// Among `upserts` a retraction stays, since only its key is read.
pub fn without_time(
    batch: &mut ChangeBatch,
    fields: &[Field],
    time: usize,
    upserts: bool,
    place: impl Fn(usize) -> String,
) -> Result<Vec<BadRecord>> {
    let Some(timed) = batch.column(time).nulls().filter(|valid| valid.null_count() > 0) else { return Ok(Vec::new()) };
    let stays = |row| timed.is_valid(row) || upserts && batch.kind(row).is_retraction();
    let valid: BooleanArray = (0..batch.len()).map(|row| Some(stays(row))).collect();
    let error = Error::failed(format!("a row has NULL for its event time \"{}\"", fields[time].name))
        .with_hint("put the watermark on a computed column that replaces NULL, with COALESCE");
    let record = |row: usize| {
        let mut bytes = Vec::new();
        write_json_rows(fields, &batch.slice(row, 1), &mut bytes)?;
        bytes.pop();
        Ok(BadRecord { position: place(row), key: None, bytes, error: error.clone(), ignored: false })
    };
    let records = (0..batch.len()).filter(|&row| !valid.value(row)).map(record).collect::<Result<_>>()?;
    *batch = batch.filter(&valid)?;
    Ok(records)
}
