//! The options of the two connectors, under Flink CDC's names.

use freshet_data::{Error, Result};
use freshet_expr::Zone;
use freshet_plan::Table;
use regex::{Regex, RegexBuilder};

use super::Cdc;
use crate::database::{Address, Dialect};
use crate::options::{OptionSpec, Options, Use, defaulted, ignored, optional};
use crate::registry::{Connector, ConnectorSpec};

const COMMON: &[OptionSpec] = &[
    optional("hostname", "The server's name or address.").required(),
    optional("port", "By default 5432 or 3306.").number().usual(),
    optional("username", "The user.").required(),
    optional("password", "The user's password.").usual(),
    optional("database-name", "The database. For MySQL it may be a regular expression.").required(),
    optional("table-name", "A table, or a regular expression for several that have the declared columns.").required(),
    optional(
        KEY_COLUMN,
        "For a table without a key: a `NOT NULL` integer, date or timestamp to order its snapshot by.",
    ),
    defaulted("scan.read-changelog-as-append-only.enabled", "false", "Give every change as an insert; see `row_kind`."),
    optional("server-time-zone", "The [time zone](#types) for timestamps, in place of the job's."),
    defaulted("connect.timeout", "30 s", "How long connecting may take.").duration(),
    optional("jdbc.properties.#", "A [parameter of a URL](#connections), such as `sslmode`."),
    optional("debezium.#", "See [Debezium's options](#debeziums-options)."),
    ignored("scan.incremental.snapshot.enabled", "No effect: a snapshot can always be resumed."),
    ignored("scan.incremental.snapshot.chunk.size", "No effect: it can be resumed after any row."),
    ignored("scan.incremental.snapshot.backfill.skip", "No effect."),
    ignored("scan.incremental.snapshot.unbounded-chunk-first.enabled", "No effect."),
    ignored("scan.incremental.close-idle-reader.enabled", "No effect."),
    ignored("scan.snapshot.fetch.size", "No effect."),
    ignored("chunk-meta.group.size", "No effect."),
    ignored("chunk-key.even-distribution.factor.lower-bound", "No effect."),
    ignored("chunk-key.even-distribution.factor.upper-bound", "No effect."),
    ignored("connect.max-retries", "No effect: the job restarts until it can connect."),
    ignored("connection.pool.size", "No effect."),
    defaulted("scan.newly-added-table.enabled", "false", "Only `false`.").one_of(&["false"]),
];

const STARTUP: OptionSpec =
    defaulted("scan.startup.mode", "initial", "Where to [start](#where-capture-starts).").usual();

pub(crate) const POSTGRES: ConnectorSpec = ConnectorSpec {
    name: "postgres-cdc",
    uses: &[Use::Source],
    options: &[
        COMMON,
        &[
            STARTUP.one_of(&["initial", "snapshot", "latest-offset", "committed-offset"]),
            optional("schema-name", "A schema, or a regular expression.").required(),
            optional("slot.name", "The start of the [replication slot's](#postgresql) name.").usual(),
            defaulted("changelog-mode", "all", "`upsert` needs a primary key, but not `REPLICA IDENTITY FULL`.")
                .one_of(&["all", "upsert"]),
            ignored("decoding.plugin.name", "No effect: it is always `pgoutput`."),
            ignored("heartbeat.interval.ms", "No effect: the slot advances on a quiet table too."),
            ignored("scan.lsn-commit.checkpoints-num-delay", "No effect."),
            ignored("scan.include-partitioned-tables.enabled", "No effect: a partitioned table is read as one."),
            ignored("connect.pool.size", "No effect."),
        ],
    ],
    configure: |table, options| configure(Dialect::Postgres, table, options),
};

pub(crate) const MYSQL: ConnectorSpec = ConnectorSpec {
    name: "mysql-cdc",
    uses: &[Use::Source],
    options: &[
        COMMON,
        &[
            STARTUP.one_of(&[
                "initial",
                "snapshot",
                "latest-offset",
                "earliest-offset",
                "specific-offset",
                "timestamp",
            ]),
            optional("scan.startup.specific-offset.file", "The binlog file for `specific-offset`."),
            defaulted("scan.startup.specific-offset.pos", "4", "The position in it, at which a transaction starts.")
                .number(),
            optional("scan.startup.timestamp-millis", "The time for `timestamp`, in milliseconds since 1970.").number(),
            optional("scan.startup.specific-offset.gtid-set", "Not supported."),
            defaulted("scan.startup.specific-offset.skip-events", "0", "Only `0`.").one_of(&["0"]),
            defaulted("scan.startup.specific-offset.skip-rows", "0", "Only `0`.").one_of(&["0"]),
            defaulted("scan.parse.online.schema.changes.enabled", "false", "Only `false`.").one_of(&["false"]),
            defaulted(
                CASCADES,
                "false",
                "Capture a table although changes made by its cascading foreign keys are missed.",
            ),
            ignored("server-id", "No effect: each connection draws its own, so none displaces another."),
            ignored("heartbeat.interval", "No effect."),
            ignored("use.legacy.json.format", "No effect: JSON is always spelt as `SELECT` gives it."),
        ],
    ],
    configure: |table, options| configure(Dialect::Mysql, table, options),
};

pub(super) const CASCADES: &str = "scan.ignore-cascades.enabled";
pub(super) const KEY_COLUMN: &str = "scan.incremental.snapshot.chunk.key-column";

/// Debezium's options that would choose other rows or values, by how they start.
const UNSUPPORTED: [&str; 9] = [
    "snapshot.select.",
    "snapshot.include.",
    "column.",
    "table.",
    "converters",
    "transforms",
    "binary.",
    "gtid.source.",
    "database.ssl.",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Startup {
    Initial,
    Snapshot,
    Latest,
    Committed,
    Earliest,
    Specific,
    Timestamp,
}

impl Startup {
    pub fn takes_snapshot(self) -> bool {
        matches!(self, Self::Initial | Self::Snapshot)
    }
}

/// A name, or a regular expression for the whole of one. As in Flink CDC, case does not count.
#[derive(Clone)]
pub(super) struct Pattern {
    pub text: String,
    regex: Option<Regex>,
}

impl Pattern {
    fn new(options: &Options<'_>, name: &str) -> Result<Self> {
        let regex = |text| RegexBuilder::new(&format!("^(?:{text})$")).case_insensitive(true).build().ok();
        Ok(Self {
            text: options.required(name)?.into(),
            regex: options.parsed(name, "a name or a regular expression", regex)?,
        })
    }

    pub fn matches(&self, name: &str) -> bool {
        name == self.text || self.regex.as_ref().is_some_and(|regex| regex.is_match(name))
    }
}

#[derive(Clone)]
pub(super) struct Choices {
    /// For MySQL, the databases.
    pub schemas: Pattern,
    pub tables: Pattern,
    pub startup: Startup,
    pub key_column: Option<String>,
    pub appends: bool,
    pub upserts: bool,
    /// Whether rows that are removed without a trace in the log may stay.
    pub skips_truncate: bool,
    pub ignores_cascades: bool,
    pub slot: String,
    pub publication: Option<String>,
    /// A binlog file and a position in it.
    pub offset: (String, u32),
    pub start_millis: Option<i64>,
}

fn configure(dialect: Dialect, table: &Table, options: &Options<'_>) -> Result<Box<dyn Connector>> {
    use Startup::*;
    let postgres = dialect == Dialect::Postgres;
    let mut address = Address::new(dialect, options.required("hostname")?);
    address.port = options.number("port", "a port's number", |_| true)?.unwrap_or(address.port);
    address.user = options.required("username")?.into();
    address.password = options.text("password").unwrap_or_default().into();
    address.connect_timeout = options.duration("connect.timeout")?.filter(|timeout| !timeout.is_zero());
    address.zone =
        options.parsed("server-time-zone", "a time zone such as 'Asia/Shanghai'", |name| Zone::new(name).ok())?;
    let modes: &[_] = match dialect {
        Dialect::Postgres => &[("committed-offset", Committed)],
        Dialect::Mysql => &[("earliest-offset", Earliest), ("specific-offset", Specific), ("timestamp", Timestamp)],
    };
    let modes = [&[("initial", Initial), ("snapshot", Snapshot), ("latest-offset", Latest)], modes].concat();
    let mut choices = Choices {
        schemas: Pattern::new(options, if postgres { "schema-name" } else { "database-name" })?,
        tables: Pattern::new(options, "table-name")?,
        startup: options.choice("scan.startup.mode", &modes)?,
        key_column: options.text(KEY_COLUMN).map(String::from),
        appends: options.flag("scan.read-changelog-as-append-only.enabled")?,
        upserts: postgres && options.choice("changelog-mode", &[("all", false), ("upsert", true)])?,
        skips_truncate: false,
        ignores_cascades: !postgres && options.flag(CASCADES)?,
        slot: String::new(),
        publication: None,
        offset: Default::default(),
        start_millis: None,
    };
    options.chosen("scan.newly-added-table.enabled")?;
    for key in table.options.keys() {
        if let Some(name) = key.strip_prefix("jdbc.properties.") {
            let property = options.of_column(name);
            if !property.is_deferred("jdbc.properties.#") {
                address.set(name, property.required("jdbc.properties.#")?)?;
            }
        } else if let Some(name) = key.strip_prefix("debezium.") {
            debezium(name, &options.of_column(name), &mut address, &mut choices)?;
        }
    }
    if postgres {
        address.database = options.required("database-name")?.into();
        if choices.startup != Snapshot && choices.slot.is_empty() {
            options.required("slot.name")?;
        }
        choices.slot = slot_name(options, "slot.name")?.unwrap_or(choices.slot);
    } else {
        binlog_start(options, &mut choices)?;
    }
    if choices.upserts && choices.appends {
        return Err(options.invalid("changelog-mode", "must be 'all' for changes that are read as inserts"));
    }
    Ok(Box::new(Cdc { address, table: table.clone(), choices }))
}

fn slot_name(options: &Options<'_>, name: &str) -> Result<Option<String>> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    let parse = |text: &str| ((1..64).contains(&text.len()) && text.bytes().all(allowed)).then(|| text.to_owned());
    options.parsed(name, "up to 63 lower-case letters, digits and underscores", parse)
}

fn binlog_start(options: &Options<'_>, choices: &mut Choices) -> Result<()> {
    const GTIDS: &str = "scan.startup.specific-offset.gtid-set";
    if options.is_set(GTIDS) {
        return Err(options.invalid(GTIDS, "is not supported").with_hint("give the binlog's file and position"));
    }
    options.chosen("scan.startup.specific-offset.skip-events")?;
    options.chosen("scan.startup.specific-offset.skip-rows")?;
    options.chosen("scan.parse.online.schema.changes.enabled")?;
    if choices.startup == Startup::Specific {
        let position =
            options.number("scan.startup.specific-offset.pos", "a whole number, 4 or more", |at| *at >= 4)?;
        choices.offset = (options.required("scan.startup.specific-offset.file")?.into(), position.unwrap_or(4));
    } else if choices.startup == Startup::Timestamp {
        options.required("scan.startup.timestamp-millis")?;
        choices.start_millis = options.number("scan.startup.timestamp-millis", "a whole number", |_| true)?;
    }
    Ok(())
}

fn debezium(name: &str, option: &Options<'_>, address: &mut Address, choices: &mut Choices) -> Result<()> {
    const ITSELF: &str = "debezium.#";
    use Startup::*;
    let value = option.required(ITSELF)?;
    match name {
        "snapshot.mode" => {
            let modes = [
                ("initial", choices.startup),
                ("initial_only", Snapshot),
                ("never", Latest),
                ("no_data", Latest),
                ("schema_only", Latest),
            ];
            choices.startup = option.choice(ITSELF, &modes)?;
        }
        "skipped.operations" => choices.skips_truncate = option.choice(ITSELF, &[("t", true), ("none", false)])?,
        "slot.name" => choices.slot = slot_name(option, ITSELF)?.unwrap_or_default(),
        "publication.name" => choices.publication = Some(value.into()),
        "database.sslmode"
        | "database.ssl.mode"
        | "database.sslrootcert"
        | "database.sslcert"
        | "database.sslkey"
        | "database.sslpassword" => {
            let known = (!option.is_deferred(ITSELF)).then_some(value);
            known.map_or(Ok(()), |value| address.set(&name["database.".len()..].replace('.', ""), value))?;
        }
        _ if UNSUPPORTED.iter().any(|start| name.starts_with(start)) => {
            return Err(Error::invalid(format!("the option \"debezium.{name}\" is not supported")));
        }
        _ => {}
    }
    Ok(())
}
