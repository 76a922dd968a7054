//! `SET`: which keys there are, and what each does.
//!
//! A key acts, or only tunes Flink and is accepted without effect, or would change results and is accepted only with the
//! value that describes what Freshet does. Any other key is a mistake.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use freshet_data::{Error, Result};
use freshet_expr::{Environment, Zone};
use freshet_plan::{JobSettings, TWEAK_PREFIX, Tweak, parse_duration, parse_size};

use crate::planner::{LengthEnforcer, NotNullEnforcer, PlanSettings, UpsertMaterialize};

type Apply = fn(&mut PlanSettings, &str) -> Result<()>;

/// Lets a change of the shared catalog affect what uses it.
const FORCE: &str = "freshet.catalog.force";

const ACTIVE: &[(&str, Apply)] = &[
    ("pipeline.name", |s, value| put(&mut s.job.name, Ok(Some(value.into())))),
    ("execution.runtime-mode", |s, value| {
        put(&mut s.job.batch, choice(value, &[("STREAMING", false), ("BATCH", true)]))
    }),
    ("parallelism.default", |s, value| put(&mut s.job.parallelism, parallelism(value))),
    // After `parallelism.default`, which it overrides.
    ("table.exec.resource.default-parallelism", |s, value| {
        let parallelism = parallelism(value)?.or(s.job.parallelism);
        put(&mut s.job.parallelism, Ok(parallelism))
    }),
    ("execution.checkpointing.interval", |s, value| {
        // Zero turns Flink's checkpoints off. Ours are always on, since sinks commit by them.
        s.has_checkpoint_interval = unless_zero(value)?.is_some();
        put(&mut s.job.checkpoint_interval, unless_zero(value).map(|given| given.unwrap_or(CHECKPOINT_INTERVAL)))
    }),
    ("execution.checkpointing.num-retained", |s, value| put(&mut s.job.retained_checkpoints, number(value, 1, 10_000))),
    ("pipeline.auto-watermark-interval", |s, value| put(&mut s.job.watermark_interval, parse_duration(value))),
    ("freshet.batch-rows", |s, value| put(&mut s.job.batch_rows, number(value, 1, 1 << 20))),
    ("freshet.worker-labels", |s, value| put(&mut s.job.worker_labels, freshet_plan::parse_labels(value))),
    ("freshet.standby-tables", |s, value| {
        let names = value.split(',').map(str::trim).filter(|name| !name.is_empty());
        put(&mut s.standby_tables, Ok(Some(names.map(Into::into).collect())))
    }),
    (FORCE, |_, value| flag(value).map(drop)),
    ("freshet.functions.timeout", |s, value| {
        let timeout = unless_zero(value)?.ok_or_else(|| Error::invalid("it must be more than zero"));
        put(&mut s.job.environment.sandbox.timeout, timeout)
    }),
    ("freshet.functions.memory", |s, value| {
        let size = parse_size(value).filter(|size| (1 << 20..=2 << 30).contains(size)).map(|size| size as usize);
        let size = size.ok_or_else(|| Error::invalid(format!("'{value}' is not a size from 1m to 2g")));
        put(&mut s.job.environment.sandbox.memory, size)
    }),
    ("table.local-time-zone", |s, value| {
        let zone = if value == "default" { Environment::default().time_zone } else { value.into() };
        put(&mut s.job.environment.time_zone, Zone::new(&zone).map(|_| zone))
    }),
    ("table.exec.state.ttl", |s, value| put(&mut s.state_ttl, unless_zero(value))),
    ("table.exec.source.idle-timeout", |s, value| put(&mut s.idle_timeout, unless_zero(value))),
    ("table.exec.source.cdc-events-duplicate", |s, value| put(&mut s.cdc_events_duplicate, flag(value))),
    ("table.exec.emit.early-fire.enabled", |s, value| put(&mut s.emit.early, flag(value))),
    ("table.exec.emit.early-fire.delay", |s, value| put(&mut s.emit.early_delay, parse_duration(value).map(Some))),
    ("table.exec.emit.late-fire.enabled", |s, value| put(&mut s.emit.late, flag(value))),
    ("table.exec.emit.late-fire.delay", |s, value| put(&mut s.emit.late_delay, parse_duration(value).map(Some))),
    ("table.exec.emit.allow-lateness", |s, value| put(&mut s.emit.lateness, parse_duration(value).map(Some))),
    ("freshet.early-fire.time", |s, value| {
        put(&mut s.emit.by_event_time, choice(value, &[("PROCESSING", false), ("EVENT", true)]))
    }),
    ("freshet.late-rows-table", |s, value| {
        put(&mut s.late_rows_name, Ok(Some(value.trim().to_owned()).filter(|name| !name.is_empty())))
    }),
    ("table.exec.legacy-cast-behaviour", |s, value| {
        put(&mut s.legacy_casts, choice(value, &[("DISABLED", false), ("ENABLED", true)]))
    }),
    ("table.exec.sink.not-null-enforcer", |s, value| {
        put(
            &mut s.not_null_enforcer,
            choice(value, &[("ERROR", NotNullEnforcer::Error), ("DROP", NotNullEnforcer::Drop)]),
        )
    }),
    ("table.exec.sink.type-length-enforcer", |s, value| {
        use LengthEnforcer::{Error, Ignore, TrimPad};
        put(&mut s.length_enforcer, choice(value, &[("IGNORE", Ignore), ("TRIM_PAD", TrimPad), ("ERROR", Error)]))
    }),
    ("table.exec.sink.upsert-materialize", |s, value| {
        use UpsertMaterialize::{Auto, Force, None};
        put(&mut s.upsert_materialize, choice(value, &[("AUTO", Auto), ("NONE", None), ("FORCE", Force)]))
    }),
    ("table.optimizer.agg-phase-strategy", |s, value| {
        put(&mut s.local_aggregation, choice(value, &[("AUTO", true), ("TWO_PHASE", true), ("ONE_PHASE", false)]))
    }),
];

/// Each key, and the one value that it may have.
const FIXED: &[(&str, &str)] = &[
    ("execution.savepoint.path", ""),
    ("execution.state-recovery.path", ""),
    ("table.builtin-catalog-name", "default_catalog"),
    ("table.builtin-database-name", "default_database"),
    ("table.column-expansion-strategy", ""),
    ("table.dynamic-table-options.enabled", "true"),
    ("table.exec.sink.nested-constraint-enforcer", "IGNORE"),
    ("table.exec.sort.default-limit", "-1"),
    ("table.legacy-nested-row-nullability", "false"),
    ("table.sql-dialect", "default"),
];

/// Flink's other keys under `execution`, `pipeline` and `table`, one to a line. Some are from its earlier versions.
const TUNING_KEYS: &str = include_str!("tuning_keys.txt");

/// The first words of keys that configure Flink's own processes.
const TUNING_FAMILIES: &str = "akka blob classloader cleanup-strategy client cluster containerized env external-resource \
    external-resources fs heartbeat high-availability historyserver io job-result-store jobmanager kubernetes metrics \
    pekko python resourcemanager rest restart-strategy s3 scheduler-mode security slot slotmanager slow-task-detector \
    sql-client sql-gateway state task taskmanager traces web yarn";

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Settings {
    pub values: BTreeMap<String, String>,
}

impl Settings {
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        check_key(key)?;
        if key.starts_with(TWEAK_PREFIX) {
            Tweak::parse(key, value)?;
        }
        if let Some((_, apply)) = ACTIVE.iter().find(|(name, _)| *name == key) {
            apply(&mut defaults(), value).map_err(|error| Error::context(error, format!("setting \"{key}\"")))?;
        }
        if let Some((_, only)) =
            FIXED.iter().find(|(name, only)| *name == key && !only.eq_ignore_ascii_case(value.trim()))
        {
            let error = Error::invalid(format!("setting \"{key}\" would change results, and is not supported"));
            return Err(error.with_hint(match *only {
                _ if key.ends_with(".path") => "start from a savepoint with `freshet submit --from`".into(),
                "" => "leave it out".into(),
                _ => format!("leave it out, or set it to '{only}'"),
            }));
        }
        self.values.insert(key.into(), value.into());
        Ok(())
    }

    pub fn reset(&mut self, key: &str) -> Result<()> {
        check_key(key).map(|()| drop(self.values.remove(key)))
    }

    pub fn forces(&self) -> bool {
        self.values.get(FORCE).is_some_and(|value| flag(value) == Ok(true))
    }

    pub fn tweaks(&self) -> Result<Vec<Tweak>> {
        let own = self.values.iter().filter(|(key, _)| key.starts_with(TWEAK_PREFIX));
        own.map(|(key, value)| Tweak::parse(key, value)).collect()
    }

    pub fn for_plan(&self) -> Result<PlanSettings> {
        let mut settings = defaults();
        for (key, apply) in ACTIVE {
            self.values.get(*key).map_or(Ok(()), |value| apply(&mut settings, value))?;
        }
        Ok(settings)
    }
}

fn defaults() -> PlanSettings {
    PlanSettings::new(JobSettings {
        name: None,
        batch: false,
        parallelism: None,
        worker_labels: Default::default(),
        checkpoint_interval: CHECKPOINT_INTERVAL,
        retained_checkpoints: 1,
        watermark_interval: Duration::from_millis(200),
        batch_rows: 8192,
        environment: Environment::default(),
        placements: Default::default(),
        preview: false,
    })
}

fn check_key(key: &str) -> Result<()> {
    if key.starts_with(TWEAK_PREFIX) {
        return Tweak::parse_key(key).map(drop);
    }
    let known = ACTIVE.iter().map(|(key, _)| *key).chain(FIXED.iter().map(|(key, _)| *key)).chain(TUNING_KEYS.lines());
    let family = key.split('.').next().unwrap_or_default();
    if known.clone().any(|other| other == key) || TUNING_FAMILIES.split_whitespace().any(|other| other == family) {
        return Ok(());
    }
    Err(Error::invalid(format!("unknown setting \"{key}\"")).suggest(key, known))
}

fn put<T>(field: &mut T, value: Result<T>) -> Result<()> {
    value.map(|value| *field = value)
}

fn flag(value: &str) -> Result<bool> {
    choice(value, &[("true", true), ("false", false)])
}

fn choice<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value.trim()));
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
        Error::invalid(format!("'{value}' is not one of {}", names.join(", ")))
    })
}

fn number<T: FromStr + PartialOrd + std::fmt::Display>(value: &str, least: T, most: T) -> Result<T> {
    let number = value.trim().parse().ok().filter(|number| least <= *number && *number <= most);
    number.ok_or_else(|| Error::invalid(format!("'{value}' is not a whole number from {least} to {most}")))
}

/// Flink's -1 leaves it unset.
fn parallelism(value: &str) -> Result<Option<u32>> {
    (value.trim() != "-1").then(|| number(value, 1, freshet_plan::MAX_PARALLELISM)).transpose()
}

fn unless_zero(value: &str) -> Result<Option<Duration>> {
    Ok(Some(parse_duration(value)?).filter(|duration| !duration.is_zero()))
}
