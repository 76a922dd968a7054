//! The options of a table that is written.

use std::time::Duration;

use freshet_data::{Error, Result};
use freshet_expr::{Expr, Zone, call, literal};
use freshet_plan::Table;
use xxhash_rust::xxh3::xxh3_64;

use super::ledger::{Hold, Rules};
use super::trigger::{PartitionTime, Trigger};
use super::webhook;
use crate::filesystem::spec::{
    EXPIRATION, FILE_SIZE, FORMATTER, INACTIVITY, PATTERN, POLICY, ROLLOVER, SUCCESS, WEBHOOK, ZONE,
};
use crate::options::{OptionSpec, Options, optional};

/// The planner's, so the manual does not list it.
const OVERWRITE: &[OptionSpec] = &[optional(Table::OVERWRITE, "")];

/// One request copies an object, and must end within the client's timeout.
const MAX_OBJECT_BYTES: u64 = 1 << 30;

#[derive(Clone)]
pub struct Writing {
    pub file_size: u64,
    pub rules: Rules,
    pub joins_at_once: usize,
    /// `None` if nothing is done to commit a partition.
    pub trigger: Option<Trigger>,
    pub time: PartitionTime,
    pub success_file: Option<String>,
    pub webhook: Option<url::Url>,
    pub expiry: Option<Expiry>,
    /// For `INSERT OVERWRITE`, the values of the partition keys if the statement gives them all.
    pub overwrite: Option<Vec<Expr>>,
}

#[derive(Clone, Copy)]
pub struct Expiry {
    /// In milliseconds.
    pub age: i64,
    pub check_interval: Duration,
}

impl Writing {
    pub fn new(table: &Table, options: &Options<'_>, in_bucket: bool, ordered: bool) -> Result<Self> {
        options.table.declare("", &[OVERWRITE]);
        let overwrite = table.overwrite()?;
        let millis = |name| Ok::<_, Error>(options.duration(name)?.map(in_millis));
        let size = |name| {
            let size = options.size(name)?;
            Ok::<_, Error>(size.map(|size| if in_bucket { size.min(MAX_OBJECT_BYTES) } else { size }))
        };

        let file_size = size(FILE_SIZE)?.unwrap_or_default();
        let (rollover, inactivity, usual) = (millis(ROLLOVER)?, millis(INACTIVITY)?, 30 * 60_000);
        let hold = Hold { rollover: rollover.unwrap_or(usual), inactivity: inactivity.unwrap_or(usual) };
        let holds = rollover.or(inactivity).is_some();
        let join_size = match options.flag("auto-compaction")? {
            true => size("compaction.file-size")?.unwrap_or(file_size),
            false if holds => file_size,
            false => 0,
        };
        // Old files go in the commit that brings the new ones, so none of those may stay hidden.
        let hold = (holds && overwrite.is_none()).then_some(hold);

        let (mut success_file, mut webhook) = (None, None);
        for kind in options.text(POLICY).into_iter().flat_map(|kinds| kinds.split(',')) {
            match kind.trim().to_ascii_lowercase().as_str() {
                "success-file" => success_file = options.parsed(SUCCESS, "a file's name", file_name)?,
                "webhook" => {
                    options.required(WEBHOOK)?;
                    // The usual message would show the URL, which may hold a token.
                    let refusal = |_| options.invalid(WEBHOOK, "must be an http:// or https:// URL");
                    webhook = options.parsed(WEBHOOK, "", webhook::parse).map_err(refusal)?;
                }
                _ => {
                    let error = options.invalid(POLICY, &format!("takes 'success-file' and 'webhook', not '{kind}'"));
                    return Err(error.with_hint("to tell a metastore or run code of your own, use 'webhook'"));
                }
            }
        }
        let triggers = [("process-time", Trigger::Clock as fn(i64) -> _), ("partition-time", Trigger::Watermark)];
        let trigger = options.choice("sink.partition-commit.trigger", &triggers)?;
        let trigger = trigger(millis("sink.partition-commit.delay")?.unwrap_or_default());
        let trigger = if table.partition_keys.is_empty() { Trigger::End } else { trigger };

        let check_interval = options.duration("partition.expiration-check-interval")?.unwrap_or_default();
        let expiry = millis(EXPIRATION)?.map(|age| Expiry { age, check_interval });
        if expiry.is_some() && table.partition_keys.is_empty() {
            return Err(options.invalid(EXPIRATION, "needs a table that is PARTITIONED BY something"));
        }
        Ok(Self {
            file_size,
            rules: Rules { join_size, hold, ordered, layout: layout(table) },
            joins_at_once: options
                .number("compaction.parallelism", "a number above 0", |&n: &usize| n > 0)?
                .map_or(1, |n| n.min(64)),
            trigger: options.is_set(POLICY).then_some(trigger),
            time: partition_time(table, options)?,
            success_file,
            webhook,
            expiry,
            overwrite,
        })
    }

    /// Whether a commit needs to know what all writers have done.
    pub fn is_central(&self) -> bool {
        self.rules.join_size > 0 || self.trigger.is_some() || self.expiry.is_some() || self.overwrite.is_some()
    }
}

fn partition_time(table: &Table, options: &Options<'_>) -> Result<PartitionTime> {
    options.chosen("partition.time-extractor.kind")?;
    let usable = |pattern| call("TO_TIMESTAMP", vec![literal::string(""), literal::string(pattern)]).is_ok();
    let formatter = |pattern| usable(pattern).then(|| literal::string(pattern));
    Ok(PartitionTime {
        keys: table.partition_keys.iter().map(|&key| table.columns[key].name.clone()).collect(),
        pattern: options.text(PATTERN).map(str::to_owned),
        formatter: options.parsed(FORMATTER, "a pattern such as 'yyyyMMdd'", formatter)?,
        zone: options.parsed(ZONE, "a time zone", |name| Zone::new(name).ok())?.unwrap_or_else(Zone::utc),
    })
}

fn layout(table: &Table) -> u64 {
    let format = table.options.get("format").map(|format| format.trim().to_ascii_lowercase()).unwrap_or_default();
    let options: Vec<_> = table.options.iter().filter(|(key, _)| key.starts_with(&format)).collect();
    xxh3_64(&crate::source::store(&(&format, options, &table.columns, &table.partition_keys)))
}

fn file_name(text: &str) -> Option<String> {
    let plain = !matches!(text, "" | "." | "..") && !text.contains(|c: char| c == '/' || c.is_control());
    (plain && text.len() < 100).then(|| text.to_owned())
}

/// Small enough to add to any time.
fn in_millis(duration: Duration) -> i64 {
    duration.as_millis().min(1 << 60) as i64
}
