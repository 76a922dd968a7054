//! The `lookup.*` options, which every table takes.

use std::time::Duration;

use freshet_data::Result;
use freshet_expr::text;

use super::reload::Schedule;
use crate::options::{OptionSpec, Options, defaulted, ignored, optional};

const INTERVAL: &str = "lookup.full-cache.periodic-reload.interval";
const MODE: &str = "lookup.full-cache.periodic-reload.schedule-mode";
const TIME: &str = "lookup.full-cache.timed-reload.iso-time";
const DAYS: &str = "lookup.full-cache.timed-reload.interval-in-days";

pub(crate) const OPTIONS: &[OptionSpec] = &[
    defaulted("lookup.cache", "NONE", "`NONE`, `PARTIAL` or `FULL`. Files and `upsert-kafka` are always `FULL`.")
        .one_of(&["NONE", "PARTIAL", "FULL"])
        .usual(),
    defaulted("lookup.max-retries", "3", "Further tries when the store is out of reach, or a reload fails.").number(),
    defaulted("lookup.timeout", "30 s", "How long one request may take. `redis` and `http` have their own options.")
        .duration(),
    ignored("lookup.async", "No effect: lookups are always asynchronous."),
    optional("lookup.partial-cache.max-rows", "The most rows that a task caches. A missing key counts as one.")
        .number(),
    optional("lookup.partial-cache.expire-after-write", "How long after it was fetched a key is fetched again.")
        .duration(),
    optional("lookup.partial-cache.expire-after-access", "How long a key stays cached without being used.").duration(),
    defaulted("lookup.partial-cache.cache-missing-key", "true", "Also cache that a key has no row."),
    optional("lookup.cache.max-rows", "The older way to ask for a partial cache, of this many rows.").number(),
    defaulted("lookup.cache.ttl", "10 s", "With `lookup.cache.max-rows`: as `expire-after-write`.").duration(),
    defaulted("lookup.cache.caching-missing-key", "true", "With `lookup.cache.max-rows`: as `cache-missing-key`."),
    defaulted("lookup.full-cache.reload-strategy", "PERIODIC", "`PERIODIC` or `TIMED`.").one_of(&["PERIODIC", "TIMED"]),
    optional(
        INTERVAL,
        "The time between loads. By default a partial cache's `expire-after-write`, or else one load in each run.",
    )
    .duration(),
    defaulted(MODE, "FIXED_DELAY", "Count it from the end of a load, or with `FIXED_RATE` from its start.")
        .one_of(&["FIXED_DELAY", "FIXED_RATE"]),
    optional(TIME, "The time of day: `10:15` in the session's time zone, `10:15Z` or `10:15+07:00`."),
    defaulted(DAYS, "1", "The days between timed loads.").number(),
];

pub(crate) struct LookupOptions {
    pub full: bool,
    pub partial: Option<PartialCache>,
    pub schedule: Schedule,
    pub retries: usize,
    pub timeout: Duration,
}

/// The bounds of a task's cache, other than memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PartialCache {
    pub max_rows: Option<usize>,
    pub after_write: Option<Duration>,
    pub after_access: Option<Duration>,
    pub keeps_misses: bool,
}

impl LookupOptions {
    pub fn new(options: &Options<'_>) -> Result<Self> {
        let choices = [("NONE", (false, false)), ("PARTIAL", (true, false)), ("FULL", (false, true))];
        let (is_partial, full) = options.choice("lookup.cache", &choices)?;
        let partial = PartialCache {
            max_rows: options.number("lookup.partial-cache.max-rows", "a whole number", |_| true)?,
            after_write: options.duration("lookup.partial-cache.expire-after-write")?,
            after_access: options.duration("lookup.partial-cache.expire-after-access")?,
            keeps_misses: options.flag("lookup.partial-cache.cache-missing-key")?,
        };
        // Flink's own default is -1, for no cache.
        let older_rows = options.number::<i64>("lookup.cache.max-rows", "a whole number", |_| true)?;
        let older = PartialCache {
            max_rows: older_rows.filter(|&rows| rows > 0).map(|rows| rows as usize),
            after_write: options.duration("lookup.cache.ttl")?.filter(|ttl| !ttl.is_zero()),
            after_access: None,
            keeps_misses: options.flag("lookup.cache.caching-missing-key")?,
        };
        let has_older = older.max_rows.is_some() && older.after_write.is_some();
        let partial = if is_partial { Some(partial) } else { has_older.then_some(older) };
        Ok(Self {
            full,
            partial,
            schedule: schedule(options, partial.and_then(|cache| cache.after_write))?,
            retries: options.number("lookup.max-retries", "a whole number", |_| true)?.unwrap_or_default(),
            timeout: positive_duration(options, "lookup.timeout")?.unwrap_or_default(),
        })
    }
}

pub(crate) fn positive_duration(options: &Options<'_>, name: &str) -> Result<Option<Duration>> {
    let parse = |text| freshet_plan::parse_duration(text).ok().filter(|duration| duration.as_millis() > 0);
    options.parsed(name, "a duration above 0, such as '30 s'", parse)
}

/// A table that can only be held whole keeps to the `expiry` of the partial cache that it was asked to have.
fn schedule(options: &Options<'_>, expiry: Option<Duration>) -> Result<Schedule> {
    let interval = positive_duration(options, INTERVAL)?.or(expiry);
    let from_start = options.choice(MODE, &[("FIXED_DELAY", false), ("FIXED_RATE", true)])?;
    let parse_time = |time: &str| text::parse_timestamp(format!("1970-01-01T{}", time.trim()).as_bytes());
    let time = options.parsed(TIME, "a time such as '10:15' or '10:15+07:00'", parse_time)?;
    let days = options.number(DAYS, "a whole number above 0", |&days: &u16| days > 0)?.unwrap_or(1);
    if options.choice("lookup.full-cache.reload-strategy", &[("PERIODIC", false), ("TIMED", true)])? {
        options.required(TIME)?;
        return Ok(time.map_or(Schedule::Once, |(time, offset)| Schedule::Timed { time: time.millis, offset, days }));
    }
    Ok(interval.map_or(Schedule::Once, |interval| Schedule::Periodic { interval, from_start }))
}
