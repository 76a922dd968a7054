//! The definitions that a cluster's jobs share, as they are stored and as a session uses them.
//!
//! What is stored is SQL text, one [`Definition`] for each catalog, database, table, view and function. What a session
//! sees is only ever made by reading that text, also right after a change, so a catalog that is opened again is the same.
//! A definition that cannot be read spoils nothing else: using it gives the error, and it can be dropped.

mod edit;
mod impact;
mod restore;

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_data::Result;
use freshet_plan::Connectors;
use serde::{Deserialize, Serialize};

pub use self::edit::{Applied, Edited};
pub use self::impact::{Action, Change, User};
use super::{Session, on_deep_stack};
use crate::catalog::Catalog;

/// Cheap to clone, and to give to a session, however much it holds.
#[derive(Clone, Default)]
pub struct SharedCatalog {
    definitions: Arc<Definitions>,
    catalog: Arc<Catalog>,
}

/// By whether it is a function, and its name. So a catalog comes right before all that is in it.
type Definitions = BTreeMap<(bool, Vec<String>), Arc<Definition>>;

/// Stored as JSON: fields may only be added.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub kind: Kind,
    /// In full.
    pub name: Vec<String>,
    /// Its `CREATE` statement, with any passwords.
    pub sql: String,
    /// For a view or a function, the catalog and the database that were in use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub database: Option<[String; 2]>,
    /// For a view, each column's name in the result of its query.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<String>,
    /// For a function, the settings that its body's meaning depends on.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    /// For a WebAssembly function, the id of its module.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Catalog,
    Database,
    Table,
    View,
    Function,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Catalog => "catalog",
            Self::Database => "database",
            Self::Table => "table",
            Self::View => "view",
            Self::Function => "function",
        }
    }
}

impl Definition {
    fn new(kind: Kind, name: &[String], sql: String) -> Self {
        let (database, sources, settings, module) = Default::default();
        Self { kind, name: name.into(), sql, database, sources, settings, module }
    }

    fn id(&self) -> (bool, Vec<String>) {
        (self.kind == Kind::Function, self.name.clone())
    }
}

impl SharedCatalog {
    /// Does no I/O.
    pub fn open(definitions: &[Arc<Definition>], connectors: Arc<dyn Connectors>) -> Result<Self> {
        let definitions: Definitions = definitions.iter().map(|stored| (stored.id(), stored.clone())).collect();
        let mut session = Session::new(connectors);
        on_deep_stack(|| {
            definitions
                .values()
                .filter(|stored| stored.kind != Kind::Function)
                .for_each(|stored| session.restore(stored));
            session.restore_functions(&definitions);
            Ok(())
        })?;
        Ok(Self { definitions: definitions.into(), catalog: session.catalog.into() })
    }

    pub fn definitions(&self) -> impl Iterator<Item = &Arc<Definition>> {
        self.definitions.values()
    }
}

impl Session {
    /// Its scripts may use these definitions, and do not change them.
    #[must_use]
    pub fn with_shared(mut self, shared: &SharedCatalog) -> Self {
        self.catalog.shared = Some(shared.catalog.clone());
        self
    }
}
