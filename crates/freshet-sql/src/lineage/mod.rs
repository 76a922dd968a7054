//! What a script's jobs use of the catalog, and where the values of each column that they write come from.
//!
//! It is worked out from the logical plan as it was bound, so it does not depend on what the optimiser does. It is stored
//! as JSON with a job's definition: fields may only be added.

mod flow;
mod subject;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::flow::Flows;
pub use self::subject::Subject;
use crate::catalog::Key;
use crate::logical::{Plan, Rel};
use crate::syntax::command::{ColumnKind, TableDefinition};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    pub reads: Vec<Read>,
    /// One for each `INSERT`, and one without columns for each table of bad records or late rows.
    pub writes: Vec<Write>,
    pub views: BTreeSet<Used>,
    pub functions: BTreeSet<Used>,
}

/// A table, a view or a function.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Used {
    /// A function's has one part, and any other three.
    pub name: Vec<String>,
    /// False for one that the script declares.
    pub shared: bool,
    /// The shared table that the script's table was made from, by `LIKE` or `ALTER TABLE`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub like: Option<Key>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    pub table: Used,
    pub connector: Option<String>,
    /// Those that any result depends on.
    pub columns: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write {
    pub table: Used,
    pub connector: Option<String>,
    /// Each column, with those that its values are made from.
    pub columns: Vec<(String, BTreeSet<Source>)>,
    /// The other columns that decide what is written.
    pub conditions: Vec<(Source, BTreeSet<Role>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    /// A position in [`Lineage::reads`].
    pub read: usize,
    pub column: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Filter,
    Join,
    Group,
    Order,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Filter => "filter",
            Self::Join => "join",
            Self::Group => "group",
            Self::Order => "order",
        }
    }
}

impl Used {
    /// The name of the shared definition that it is, or was made from.
    pub fn shared_name(&self) -> Option<&[String]> {
        if self.shared { Some(&self.name) } else { self.like.as_ref().map(Key::as_slice) }
    }
}

/// What the binder has found names to mean.
#[derive(Default)]
pub(crate) struct Uses {
    /// Each with the names of the columns that are not computed.
    scans: Vec<(Plan, Used, Vec<String>)>,
    standbys: Vec<(Used, Option<String>)>,
    side_outputs: BTreeMap<Used, Option<String>>,
    /// The target of each `INSERT`.
    pub inserts: Vec<Used>,
    pub views: BTreeSet<Used>,
    pub functions: BTreeSet<Used>,
}

fn connector(table: &TableDefinition) -> Option<String> {
    table.options.get("connector").map(|(name, _)| name.clone())
}

impl Uses {
    pub fn scan(&mut self, scan: &Plan, used: Used, table: &TableDefinition) {
        let stored = table.columns.iter().filter(|column| !matches!(column.kind, ColumnKind::Computed(_)));
        self.scans.push((scan.clone(), used, stored.map(|column| column.name.text.clone()).collect()));
    }

    pub fn standby(&mut self, used: Used, table: &TableDefinition) {
        self.standbys.push((used, connector(table)));
    }

    pub fn side_output(&mut self, used: Used, table: &TableDefinition) {
        self.side_outputs.insert(used, connector(table));
    }
}

impl Lineage {
    /// Adds a job or a view. The first of its `results` go to `uses.inserts`, by these connectors.
    pub(crate) fn add(&mut self, uses: Uses, results: &[(&Plan, Option<&String>)]) {
        let mut known: BTreeMap<_, _> = self.reads.iter().map(|read| read.table.clone()).zip(0..).collect();
        let mut read = |table: &Used, connector: Option<String>| {
            *known.entry(table.clone()).or_insert_with(|| {
                self.reads.push(Read { table: table.clone(), connector, columns: BTreeSet::new() });
                self.reads.len() - 1
            })
        };
        let mut flows = Flows::default();
        for (plan, used, stored) in &uses.scans {
            if let Rel::Scan(scan) = plan.rel() {
                flows.start(plan, scan, read(used, scan.table.options.get("connector").cloned()), stored);
            }
        }
        for (used, connector) in uses.standbys {
            read(&used, connector);
        }
        let mut inserts = uses.inserts.into_iter();
        for (plan, connector) in results {
            let (values, mut conditions) = flows.of(plan);
            for source in values.iter().flatten() {
                conditions.remove(source);
            }
            for Source { read, column } in values.iter().flatten().chain(conditions.keys()) {
                self.reads[*read].columns.insert(column.clone());
            }
            self.writes.extend(inserts.next().map(|table| Write {
                table,
                connector: connector.cloned(),
                columns: plan.fields().iter().map(|field| field.name.clone()).zip(values).collect(),
                conditions: conditions.into_iter().collect(),
            }));
        }
        for (table, connector) in uses.side_outputs {
            let write = Write { table, connector, columns: Vec::new(), conditions: Vec::new() };
            if !self.writes.contains(&write) {
                self.writes.push(write);
            }
        }
        self.views.extend(uses.views);
        self.functions.extend(uses.functions);
    }
}
