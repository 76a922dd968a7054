//! Finds a table's connector, and checks its options on the way.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use freshet_data::{Error, Result, SqlType};
use freshet_expr::{Environment, Zone};
use freshet_plan::{
    BAD_RECORDS_OPTION, Connectors, DEAD_LETTER_OPTION, Dimension, ExternalCatalog, LookupTraits, RATE_LIMIT_OPTION,
    STANDBY_OPTION, STANDBY_POSITIONS_OPTION, SinkTraits, SourceTraits, Table,
};

use crate::deferred::Deferred;
use crate::lookup::{self, Access, LookupOptions, Searchable};
use crate::options::{Carrier, OptionSpec, Options, Specs, TableOptions, Use, defaulted, ignored, optional};
use crate::{
    PathPolicy, Sink, SinkId, Source, Wanted, blackhole, cdc, datagen, filesystem, format, jdbc, kafka, pasted, print,
    secrets,
};

const COMMON: &[OptionSpec] = &[
    optional("connector", "One of those above."),
    optional(RATE_LIMIT_OPTION, "The most rows a second that a source gives, over all its readers.").number(),
    defaulted(BAD_RECORDS_OPTION, "fail", "What a record that cannot be read does: `fail` the job, or `skip`.")
        .one_of(&["fail", "skip"]),
    optional(DEAD_LETTER_OPTION, "The name of a table that takes such records instead."),
    optional(STANDBY_OPTION, "The name of a table whose options a job can switch to."),
    optional(STANDBY_POSITIONS_OPTION, "`same` if positions carry over at a switch, or `own` if each starts afresh.")
        .one_of(&["same", "own"]),
    optional("scan.watermark.idle-timeout", "How long a source may be quiet before it stops holding event time back.")
        .duration(),
    ignored("scan.watermark.emit.strategy", "No effect."),
    ignored("scan.watermark.alignment.group", "No effect: sources are always aligned."),
    ignored("scan.watermark.alignment.max-drift", "No effect."),
    ignored("scan.watermark.alignment.update-interval", "No effect."),
    ignored("scan.parallelism", "No effect."),
    ignored("sink.parallelism", "No effect."),
];

/// A new connector needs only a line here.
const CONNECTORS: &[&ConnectorSpec] = &[
    &kafka::SPEC,
    &kafka::UPSERT,
    &filesystem::SPEC,
    &datagen::SPEC,
    &print::SPEC,
    &blackhole::SPEC,
    &crate::redis::SPEC,
    &crate::http::SPEC,
    &crate::http::SINK_SPEC,
    &crate::clickhouse::SPEC,
    &jdbc::SPEC,
    &cdc::POSTGRES,
    &cdc::MYSQL,
    &crate::prometheus::SPEC,
];

pub(crate) struct ConnectorSpec {
    pub name: &'static str,
    /// What a form offers it for.
    pub uses: &'static [Use],
    pub options: Specs,
    pub configure: fn(&Table, &Options<'_>) -> Result<Box<dyn Connector>>,
}

/// What the job supplies to a source or a sink.
#[derive(Clone)]
pub(crate) struct Setting {
    pub paths: Arc<PathPolicy>,
    pub environment: Environment,
    pub zone: Zone,
    pub room: Room,
}

/// What a worker lets its connectors use.
#[derive(Clone, Debug)]
pub struct Room {
    /// A local folder for temporary files.
    pub scratch: PathBuf,
    /// The bytes that one source or sink may buffer. A sink shares them among its writers.
    pub memory: usize,
}

/// A table whose options have been checked.
pub(crate) trait Connector {
    fn as_source(&self) -> Option<&dyn Readable> {
        None
    }

    fn as_sink(&self) -> Option<&dyn Writable> {
        None
    }

    fn as_lookup(&self) -> Option<&dyn Searchable> {
        None
    }

    /// Whether its endless source starts with the whole table, tells its lag, and may be read by every worker at once.
    fn can_be_followed(&self) -> bool {
        false
    }
}

pub(crate) trait Readable {
    fn traits(&self) -> Result<SourceTraits>;

    fn estimate_rows(&self, paths: &PathPolicy) -> Option<u64>;

    fn source(&self, wanted: Wanted<'_>, setting: Setting) -> Result<Arc<dyn Source>>;

    /// Changes the table's options for a preview, which must leave no trace in the store, and confirms nothing to it.
    /// If the source then comes to an end, says how its rows differ.
    fn for_preview(&self, _options: &mut BTreeMap<String, String>) -> Option<&'static str> {
        None
    }
}

pub(crate) trait Writable {
    fn traits(&self) -> Result<SinkTraits>;

    fn sink(&self, id: SinkId, setting: Setting) -> Result<Arc<dyn Sink>>;
}

#[derive(Clone, Debug)]
pub struct Registry {
    paths: Arc<PathPolicy>,
    room: Room,
}

impl Registry {
    pub fn new(paths: PathPolicy) -> Self {
        Self { paths: Arc::new(paths), room: Room { scratch: std::env::temp_dir(), memory: 64 << 20 } }
    }

    #[must_use]
    pub fn with_room(self, room: Room) -> Self {
        Self { room, ..self }
    }

    /// With the room for one of this many tasks.
    #[must_use]
    pub fn shared_by(&self, tasks: usize) -> Self {
        self.clone().with_room(Room { memory: self.room.memory / tasks, ..self.room.clone() })
    }

    /// Does no I/O.
    pub fn open_source(&self, table: &Table, wanted: Wanted<'_>, environment: &Environment) -> Result<Arc<dyn Source>> {
        Configured::resolved(table)?.readable()?.source(wanted, self.setting(environment)?)
    }

    /// For rows that are only inserted. Does no I/O.
    pub fn open_sink(&self, table: &Table, id: SinkId, environment: &Environment) -> Result<Arc<dyn Sink>> {
        self.open_sink_for(false, table, id, environment)
    }

    /// As [`Self::open_sink`], for input that may be `updating`.
    pub fn open_sink_for(
        &self,
        updating: bool,
        table: &Table,
        id: SinkId,
        environment: &Environment,
    ) -> Result<Arc<dyn Sink>> {
        let configured = Configured::resolved(table)?;
        let sink = configured.writable()?.sink(id, self.setting(environment)?)?;
        if !configured.writable()?.traits()?.defers(updating) {
            return Ok(sink);
        }
        Ok(Arc::new(Deferred::new(sink, table.columns.clone(), self.room.scratch.clone())))
    }

    /// Does no I/O.
    pub fn open_dimension(&self, dimension: &Dimension, environment: &Environment) -> Result<Access> {
        let configured = Configured::resolved(&dimension.table)?;
        lookup::open(configured.connector.as_ref(), dimension, &configured.lookup, self.setting(environment)?)
    }

    /// The table's `scan.rate-limit`.
    pub fn rate_limit(&self, table: &Table) -> Result<Option<f64>> {
        Ok(Configured::resolved(table)?.rate_limit)
    }

    /// Makes a source fit for a preview. If it now comes to an end, the answer says how its rows differ.
    pub fn for_preview(table: &mut Table) -> Result<Option<&'static str>> {
        Ok(Configured::new(table)?.readable()?.for_preview(&mut table.options))
    }

    /// Each connector's name, uses and own options.
    pub fn connectors() -> impl Iterator<Item = (&'static str, &'static [Use], Vec<OptionSpec>)> {
        CONNECTORS.iter().map(|spec| (spec.name, spec.uses, spec.options.concat()))
    }

    /// Each format's name, its carrier if it has only one, and its options.
    pub fn formats() -> impl Iterator<Item = (&'static str, Option<Carrier>, Vec<OptionSpec>)> {
        format::FORMATS.iter().map(|spec| (spec.name, spec.carrier, spec.options.concat()))
    }

    /// The options of every table.
    pub fn common_options() -> Vec<OptionSpec> {
        [COMMON, lookup::OPTIONS].concat()
    }

    /// Each list of options once, with the names of the connectors or formats that take it.
    pub fn options() -> Vec<(String, Vec<OptionSpec>)> {
        let connectors = CONNECTORS.iter().map(|spec| (spec.name, spec.options));
        let mut lists = vec![("every table".to_owned(), COMMON), ("a lookup table".to_owned(), lookup::OPTIONS)];
        for (name, specs) in connectors.chain(format::FORMATS.iter().map(|spec| (spec.name, spec.options))) {
            for specs in specs {
                match lists.iter_mut().find(|(_, listed)| listed == specs) {
                    Some((names, _)) => *names += &format!(", `{name}`"),
                    None => lists.push((format!("`{name}`"), specs)),
                }
            }
        }
        lists.push(("a `jdbc` catalog".to_owned(), jdbc::catalog::OPTIONS));
        let mut tables: Vec<(String, Vec<OptionSpec>)> = Vec::new();
        for (names, specs) in lists {
            match tables.iter_mut().find(|(others, _)| *others == names) {
                Some((_, table)) => table.extend(specs),
                None => tables.push((names, specs.to_vec())),
            }
        }
        tables
    }

    pub(crate) fn setting(&self, environment: &Environment) -> Result<Setting> {
        let zone = Zone::new(&environment.time_zone)?;
        Ok(Setting { paths: self.paths.clone(), environment: environment.clone(), zone, room: self.room.clone() })
    }
}

impl Connectors for Registry {
    fn check(&self, table: &Table) -> Result<()> {
        Configured::new(table).map(drop)
    }

    fn source(&self, table: &Table) -> Result<SourceTraits> {
        Configured::new(table)?.readable()?.traits()
    }

    fn sink(&self, table: &Table) -> Result<SinkTraits> {
        Configured::new(table)?.writable()?.traits()
    }

    fn metadata(&self, table: &Table) -> Result<Vec<(&'static str, SqlType)>> {
        let configured = Configured::new(table)?;
        if configured.connector.as_source().is_none() && configured.connector.as_lookup().is_some() {
            return Ok(Vec::new());
        }
        Ok(configured.readable()?.traits()?.metadata)
    }

    fn lookup(&self, table: &Table, offered: &[usize]) -> Result<LookupTraits> {
        let configured = Configured::new(table)?;
        lookup::traits(configured.connector.as_ref(), table, &configured.lookup, offered)
    }

    fn catalog(&self, options: &BTreeMap<String, String>) -> Result<Arc<dyn ExternalCatalog>> {
        jdbc::catalog::open(options, self.setting(&Environment::default())?)
    }

    fn estimate_rows(&self, table: &Table) -> Option<u64> {
        Configured::new(table).ok()?.readable().ok()?.estimate_rows(&self.paths)
    }
}

struct Configured {
    name: &'static str,
    connector: Box<dyn Connector>,
    rate_limit: Option<f64>,
    lookup: LookupOptions,
}

impl Configured {
    /// For planning, where no secret is read.
    fn new(table: &Table) -> Result<Self> {
        secrets::check_written(&table.options)?;
        Self::with(table, &TableOptions::new(&table.options), CONNECTORS)
    }

    fn resolved(table: &Table) -> Result<Self> {
        if pasted::is_pasted(table) {
            return Self::with(table, &TableOptions::resolved(&table.options), &[&pasted::SPEC]);
        }
        let table = Table { options: secrets::resolve(&table.options)?, ..table.clone() };
        Self::with(&table, &TableOptions::resolved(&table.options), CONNECTORS)
    }

    fn with(table: &Table, options: &TableOptions<'_>, connectors: &[&ConnectorSpec]) -> Result<Self> {
        let common = options.declare("", &[COMMON]);
        let spec = common.select("connector", &Vec::from_iter(connectors.iter().map(|&spec| (spec.name, spec))))?;
        let rate_limit =
            common.number(RATE_LIMIT_OPTION, "a number above 0", |rate: &f64| rate.is_finite() && *rate > 0.0)?;
        common.chosen(BAD_RECORDS_OPTION)?;
        if common.is_set(BAD_RECORDS_OPTION) && common.is_set(DEAD_LETTER_OPTION) {
            return Err(
                common.invalid(BAD_RECORDS_OPTION, "has no meaning beside a dead-letter table, which takes them")
            );
        }
        if common.is_set(STANDBY_OPTION) {
            common.chosen(STANDBY_POSITIONS_OPTION)?;
        }
        let connector = (spec.configure)(table, &options.declare("", spec.options))?;
        let lookup = LookupOptions::new(&options.declare("", &[lookup::OPTIONS]))?;
        options.refuse_unknown()?;
        Ok(Self { name: spec.name, connector, rate_limit, lookup })
    }

    fn readable(&self) -> Result<&dyn Readable> {
        let ways = if self.connector.as_lookup().is_some() {
            "written, or joined with FOR SYSTEM_TIME AS OF"
        } else {
            "written"
        };
        self.connector.as_source().ok_or_else(|| self.only(ways))
    }

    fn writable(&self) -> Result<&dyn Writable> {
        self.connector.as_sink().ok_or_else(|| self.only("read"))
    }

    fn only(&self, way: &str) -> Error {
        Error::invalid(format!("a table whose \"connector\" is '{}' can only be {way}", self.name))
    }
}
