//! Catalogs whose tables a connector lists. They can only be read, and are asked only for what a statement names.

use std::sync::Arc;

use freshet_data::{Error, Field, Result, Span};
use freshet_plan::{ExternalCatalog, Table};

use super::{Catalog, Key, is_stored};
use crate::syntax::ast::{Name, Path};
use crate::syntax::command::{Column, ColumnKind, PrimaryKey, TableDefinition};

#[derive(Clone)]
pub(super) struct External(pub Result<Arc<dyn ExternalCatalog>>);

impl External {
    pub fn get(&self) -> Result<&dyn ExternalCatalog> {
        self.0.as_deref().map_err(Error::clone)
    }
}

impl std::fmt::Debug for External {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("External")
    }
}

impl Catalog {
    fn external(&self, catalog: &str) -> Option<&External> {
        self.declared(catalog)?.external.as_ref()
    }

    /// The names of a database's tables, if its catalog is external.
    pub fn external_tables(&self, database: &[String]) -> Result<Vec<String>> {
        self.external(&database[0]).map_or(Ok(Vec::new()), |catalog| catalog.get()?.tables(&database[1]))
    }

    /// Its parts point at `span`, but for the options of a shared catalog's table, which are as good as stored.
    pub(super) fn external_table(&self, key: &Key, span: Span) -> Result<Option<TableDefinition>> {
        let Some(catalog) = self.external(&key[0]) else { return Ok(None) };
        let Some(Table { columns, primary_key, options, .. }) = catalog.get()?.table(&key[1], &key[2])? else {
            return Ok(None);
        };
        let written = self.declared(&key[0]).and_then(|declared| declared.options.get("type"));
        let stored = written.map(|(_, place)| *place).filter(|place| is_stored(*place));
        let name = |field: &Field| Name { text: field.name.clone(), span };
        let column =
            |field: &Field| Column { name: name(field), kind: ColumnKind::Physical(field.ty.clone()), comment: None };
        Ok(Some(TableDefinition {
            columns: columns.iter().map(column).collect(),
            primary_key: primary_key
                .map(|key| PrimaryKey { name: None, columns: key.iter().map(|&at| name(&columns[at])).collect() }),
            options: options.into_iter().map(|(key, value)| (key, (value, stored.unwrap_or(span)))).collect(),
            origin: stored.map(|_| key.clone()),
            ..TableDefinition::default()
        }))
    }

    /// For a statement that would change something lasting at `path`, which lies in `catalog`.
    pub(super) fn check_changeable(&self, catalog: &str, path: &Path) -> Result<()> {
        if self.external(catalog).is_none() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "catalog \"{catalog}\" only shows what its server has, so \"{path}\" cannot be made or changed"
        ))
        .with_hint("make a TEMPORARY table or view, or use another catalog")
        .at(path.span()))
    }
}
