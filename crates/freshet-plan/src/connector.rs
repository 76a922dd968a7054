//! Tables as connectors see them, and what a connector tells the planner about one.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_data::{Error, Field, Result, SqlType};
use freshet_expr::Expr;
use serde::{Deserialize, Serialize};

use crate::LookupTraits;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    /// The physical columns. A sink's are followed by the metadata that it writes: see [`WRITTEN_METADATA`].
    pub columns: Vec<Field>,
    pub primary_key: Option<Vec<usize>>,
    pub partition_keys: Vec<usize>,
    /// `WITH (...)`, after any hints.
    pub options: BTreeMap<String, String>,
}

impl Table {
    /// The option by which the planner asks for `INSERT OVERWRITE`. A connector that cannot do that does not know it.
    pub const OVERWRITE: &str = "$overwrite";

    /// The connector whose rows are shown as gauges.
    pub const GAUGES: &str = "prometheus";

    /// Whether it is written by one task, which keeps all of it in each checkpoint for the leader to show.
    pub fn is_gauges(&self) -> bool {
        self.options.get("connector").is_some_and(|connector| connector.trim().eq_ignore_ascii_case(Self::GAUGES))
    }

    /// The columns that tell one gauge from another: the primary key, or else those of text.
    pub fn gauge_labels(&self) -> Vec<usize> {
        let texts = || (0..self.columns.len()).filter(|&column| self.columns[column].ty.kind.is_text()).collect();
        self.primary_key.clone().unwrap_or_else(texts)
    }

    /// `partition` has a constant for each partition key, or else is empty.
    pub fn set_overwrite(&mut self, partition: &[Expr]) {
        self.options.insert(Self::OVERWRITE.into(), serde_json::to_string(partition).expect("plain data"));
    }

    pub fn overwrite(&self) -> Result<Option<Vec<Expr>>> {
        let partition = self.options.get(Self::OVERWRITE).map(|text| serde_json::from_str(text)).transpose();
        partition.map_err(|_| Error::invalid(format!("unknown option \"{}\"", Self::OVERWRITE)))
    }
}

/// With a key of [`SinkTraits::metadata`] after it, the name of a sink's column that holds that metadata.
pub const WRITTEN_METADATA: &str = "$metadata$";

/// A column that a source is asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TableColumn {
    /// An index in [`Table::columns`].
    Physical(usize),
    /// A key of [`SourceTraits::metadata`], in the type given there.
    Metadata(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Changelog {
    InsertOnly,
    /// Retractions carry whole old rows.
    Retract,
    /// Rows replace or delete by primary key.
    Upsert,
}

#[derive(Clone, Debug)]
pub struct SourceTraits {
    pub changelog: Changelog,
    pub bounded: bool,
    /// Whether one reader must read all of it, as for changes that are only right in order.
    pub single_reader: bool,
    pub metadata: Vec<(&'static str, SqlType)>,
}

/// Whether this metadata of a table of changes is the same for a row and its retraction. Any other, such as a time or an
/// offset, describes the change.
pub fn is_of_the_row(metadata: &str) -> bool {
    let key = metadata.trim_start_matches("value.").trim_start_matches("source.").trim_end_matches("_name");
    ["database", "schema", "table", "topic"].contains(&key) && !["schema", "value.schema"].contains(&metadata)
}

/// Options of every source that the planner or the coordinator acts on.
pub const RATE_LIMIT_OPTION: &str = "scan.rate-limit";
pub const BAD_RECORDS_OPTION: &str = "scan.bad-records";
pub const DEAD_LETTER_OPTION: &str = "scan.dead-letter-table";
pub const STANDBY_OPTION: &str = "scan.standby.table";
pub const STANDBY_POSITIONS_OPTION: &str = "scan.standby.positions";

#[derive(Clone, Debug)]
pub struct SinkTraits {
    /// The most that it can take.
    pub changelog: Changelog,
    /// Whether it acts on the watermark.
    pub uses_event_time: bool,
    /// The metadata that can be written.
    pub metadata: Vec<(&'static str, SqlType)>,
    pub deferral: Deferral,
}

/// When the rows for a sink that writes at once are kept from it until their checkpoint is complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deferral {
    Never,
    /// Where its input is updating.
    Updates,
    Always,
}

impl SinkTraits {
    pub fn defers(&self, updating: bool) -> bool {
        self.deferral == Deferral::Always || (updating && self.deferral == Deferral::Updates)
    }

    pub fn taking(changelog: Changelog) -> Self {
        Self { changelog, uses_event_time: false, metadata: Vec::new(), deferral: Deferral::Never }
    }
}

/// The connectors, as the planner sees them. An error about one option names it in double quotes.
pub trait Connectors: Send + Sync {
    /// Checks what must hold of the table's options however it is used, without I/O.
    fn check(&self, _table: &Table) -> Result<()> {
        Ok(())
    }

    /// Checks the table's options for reading, without I/O.
    fn source(&self, table: &Table) -> Result<SourceTraits>;

    /// Checks the table's options for writing, without I/O.
    fn sink(&self, table: &Table) -> Result<SinkTraits>;

    /// Checks the table's options for reading or for lookups, without I/O, and gives its [`SourceTraits::metadata`].
    fn metadata(&self, table: &Table) -> Result<Vec<(&'static str, SqlType)>> {
        Ok(self.source(table)?.metadata)
    }

    /// Checks the table's options for lookups by some of the `offered` physical columns, without I/O.
    fn lookup(&self, table: &Table, _offered: &[usize]) -> Result<LookupTraits> {
        Err(Error::invalid(format!("table \"{}\" cannot be looked up", table.name)))
    }

    /// Checks the options of a catalog of type `jdbc`, without I/O.
    fn catalog(&self, _options: &BTreeMap<String, String>) -> Result<Arc<dyn ExternalCatalog>> {
        Err(Error::invalid("these connectors have no catalog"))
    }

    /// About how many rows a bounded table has, if that is cheap to find out. Guides join order in batch mode.
    fn estimate_rows(&self, table: &Table) -> Option<u64>;
}

/// The tables that a server has. All but its default database is asked of the server, which may block for a while.
pub trait ExternalCatalog: Send + Sync {
    fn default_database(&self) -> &str;

    fn databases(&self) -> Result<Vec<String>>;

    fn tables(&self, database: &str) -> Result<Vec<String>>;

    fn table(&self, database: &str, name: &str) -> Result<Option<Table>>;
}
