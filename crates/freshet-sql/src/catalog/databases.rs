//! Catalogs and databases: which there are, and which is in use.

use std::collections::BTreeSet;

use freshet_data::{Error, Result};
use freshet_plan::Connectors;

use super::external::External;
use super::{Catalog, DEFAULT, qualify, unknown};
use crate::syntax::ast::{Name, Path};
use crate::syntax::command::Options;

/// What `CREATE CATALOG` made.
#[derive(Clone, Debug)]
pub struct Declared {
    pub options: Options,
    /// The database that `USE CATALOG` starts in.
    first_database: String,
    pub(super) external: Option<External>,
}

impl Declared {
    pub(super) fn in_memory(first_database: &str) -> Self {
        Self { options: Options::new(), first_database: first_database.into(), external: None }
    }

    /// One whose every use gives this error.
    pub fn unreadable(error: Error) -> Self {
        Self { external: Some(External(Err(error))), ..Self::in_memory("default") }
    }

    pub fn new(name: &Name, options: Options, connectors: &dyn Connectors) -> Result<Self> {
        let external = match options.get("type") {
            Some((kind, _)) if kind == "generic_in_memory" => None,
            Some((kind, _)) if kind == "jdbc" => {
                let values = options.iter().map(|(key, (value, _))| (key.clone(), value.clone())).collect();
                let opened = connectors.catalog(&values);
                Some(opened.map_err(|error| crate::binder::at_option(error, &options, name.span))?)
            }
            Some((kind, span)) => {
                let error = crate::syntax::unsupported(format!("a catalog of type '{kind}'")).at(*span);
                return Err(error.with_hint("the types are 'generic_in_memory' and 'jdbc'"));
            }
            None => {
                let error = Error::invalid("a catalog needs WITH ('type' = 'generic_in_memory') or 'jdbc'");
                return Err(error.at(name.span));
            }
        };
        let first = options.get("default-database").map_or("default", |(database, _)| database);
        let first_database = external.as_ref().map_or(first, |external| external.default_database()).to_owned();
        Ok(Self { options, first_database, external: external.map(|external| External(Ok(external))) })
    }

    pub fn is_external(&self) -> bool {
        self.external.is_some()
    }
}

impl Catalog {
    pub fn catalogs(&self) -> BTreeSet<&String> {
        let shared = self.shared.iter().flat_map(|shared| shared.catalogs.keys());
        shared.filter(|name| self.declared(name).is_some()).chain(self.catalogs.keys()).collect()
    }

    pub fn declared(&self, catalog: &str) -> Option<&Declared> {
        self.catalogs.get(catalog).or_else(|| self.below(&[catalog.into()])?.catalogs.get(catalog))
    }

    fn find_catalog(&self, catalog: &str) -> Result<&Declared> {
        self.declared(catalog).ok_or_else(|| unknown("catalog", catalog, self.catalogs()))
    }

    fn has_database(&self, name: &[String; 2]) -> bool {
        self.databases.contains(name) || self.below(name).is_some_and(|shared| shared.databases.contains(name))
    }

    /// Those that are known without asking a server.
    pub fn known_databases(&self) -> BTreeSet<&[String; 2]> {
        let shared = self.shared.iter().flat_map(|shared| &shared.databases);
        shared.filter(|name| self.has_database(name)).chain(&self.databases).collect()
    }

    pub fn databases(&self, catalog: &str) -> Result<BTreeSet<String>> {
        if let Some(external) = &self.find_catalog(catalog)?.external {
            return Ok(external.get()?.databases()?.into_iter().collect());
        }
        let known = self.known_databases().into_iter();
        Ok(known.filter(|name| name[0] == catalog).map(|name| name[1].clone()).collect())
    }

    /// The full name of a database that exists.
    pub fn database(&self, path: &Path) -> Result<[String; 2]> {
        let name = qualify(path, &self.current)?;
        self.check_database(&name).map(|()| name).map_err(|error| error.at(path.span()))
    }

    pub(super) fn check_database(&self, name: &[String]) -> Result<()> {
        if self.has_database(&[name[0].clone(), name[1].clone()]) {
            return Ok(());
        }
        let databases = self.databases(&name[0])?;
        if databases.contains(&name[1]) { Ok(()) } else { Err(unknown("database", &name[1], &databases)) }
    }

    pub fn create_catalog(&mut self, name: &Name, declared: Declared, if_not_exists: bool) -> Result<()> {
        if self.catalogs.contains_key(&name.text) || self.lasting && self.declared(&name.text).is_some() {
            let error = Error::invalid(format!("catalog \"{}\" already exists", name.text)).at(name.span);
            return if if_not_exists { Ok(()) } else { Err(error) };
        }
        self.hidden.insert(vec![name.text.clone()]);
        self.databases.insert([name.text.clone(), declared.first_database.clone()]);
        self.catalogs.insert(name.text.clone(), declared);
        Ok(())
    }

    pub fn drop_catalog(&mut self, name: &Name, if_exists: bool) -> Result<()> {
        if name.text == self.current[0] {
            return Err(Error::invalid("the catalog in use cannot be dropped").at(name.span));
        }
        if !if_exists {
            self.find_catalog(&name.text).map_err(|error| error.at(name.span))?;
        }
        self.drop_all(vec![name.text.clone()]).map_err(|error| error.at(name.span))
    }

    fn drop_all(&mut self, name: Vec<String>) -> Result<()> {
        if self.lasting && DEFAULT.map(String::from).starts_with(&name) {
            return Err(Error::invalid("every script starts in the default database, so it cannot be dropped"));
        }
        self.forget(&name);
        self.hidden.insert(name);
        Ok(())
    }

    pub fn use_catalog(&mut self, name: &Name) -> Result<()> {
        let declared = self.find_catalog(&name.text).map_err(|error| error.at(name.span))?;
        if name.text != self.current[0] {
            self.current = [name.text.clone(), declared.first_database.clone()];
        }
        Ok(())
    }

    /// A script's database of the same name as a shared one has the tables of both.
    pub fn create_database(&mut self, path: &Path, if_not_exists: bool) -> Result<()> {
        let name: [String; 2] = qualify(path, &self.current)?;
        self.check_changeable(&name[0], path)?;
        self.find_catalog(&name[0]).map_err(|error| error.at(path.span()))?;
        let exists = if self.lasting { self.has_database(&name) } else { self.databases.contains(&name) };
        if !exists {
            self.databases.insert(name);
        } else if !if_not_exists {
            return Err(Error::invalid(format!("database \"{path}\" already exists")).at(path.span()));
        }
        Ok(())
    }

    pub fn drop_database(&mut self, path: &Path, if_exists: bool, cascade: bool) -> Result<()> {
        let name = match self.database(path) {
            Err(_) if if_exists => return Ok(()),
            name => name?,
        };
        self.check_changeable(&name[0], path)?;
        if name == self.current {
            let error = Error::invalid("the database in use cannot be dropped");
            return Err(error.with_hint("USE another").at(path.span()));
        }
        let has_objects = |layer: &Self| {
            let permanent = layer.objects.keys().filter(|(_, temporary)| !temporary).map(|(key, _)| key);
            permanent.chain(layer.unreadable.keys()).any(|key| key.starts_with(&name))
        };
        if !cascade && (has_objects(self) || self.lasting && self.below(&name).is_some_and(has_objects)) {
            let error = Error::invalid(format!("database \"{path}\" is not empty")).at(path.span());
            return Err(error.with_hint("add CASCADE to drop its tables and views with it"));
        }
        self.drop_all(name.into()).map_err(|error| error.at(path.span()))
    }

    pub fn use_database(&mut self, path: &Path) -> Result<()> {
        self.current = self.database(path)?;
        Ok(())
    }
}
