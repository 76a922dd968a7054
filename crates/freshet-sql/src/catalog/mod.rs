//! The session's catalogs, databases, tables, views and functions. It keeps definitions as written; the binder works out
//! what they mean each time they are used.
//!
//! A session's own definitions lie over those that a cluster shares, which it never changes: creating one of the same
//! name shadows it, altering it makes a copy, and dropping it hides it.
//!
//! A name means what it did where it was written. The syntax of shared definitions has places from [`STORED`] on, and
//! a name in such a place is looked for among the shared definitions alone.

mod changes;
mod databases;
pub mod definition;
mod external;
pub mod functions;
pub mod sealed;
pub mod text;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_data::{Error, Result, Span};

pub use self::databases::Declared;
use crate::lineage::Used;
use crate::syntax::ast::{Path, Query, Shared};
use crate::syntax::command::{ObjectKind, TableDefinition};

/// Catalog, database and name.
pub type Key = [String; 3];

pub const DEFAULT: [&str; 2] = ["default_catalog", "default_database"];

/// The offset at which the text of each shared definition starts, which no script reaches.
pub const STORED: usize = usize::MAX / 2;

pub fn is_stored(span: Span) -> bool {
    span.start >= STORED
}

#[derive(Clone, Debug)]
pub enum Object {
    Table(TableDefinition),
    View(View),
}

#[derive(Clone, Debug)]
pub struct View {
    pub query: Shared<Query>,
    /// The catalog and database that were current when it was made.
    pub database: [String; 2],
    pub columns: Vec<ViewColumn>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ViewColumn {
    pub name: String,
    /// Its name in the query's result, by which it is found again after a table under a `*` has changed.
    pub source: String,
}

#[derive(Clone, Debug)]
pub struct Catalog {
    pub catalogs: BTreeMap<String, Declared>,
    /// An external catalog has only its default database here.
    pub databases: BTreeSet<[String; 2]>,
    /// By name and whether it is temporary. A temporary object hides a permanent one.
    pub objects: BTreeMap<(Key, bool), Arc<Object>>,
    /// Stored definitions that this build cannot read, and why. They can only be dropped.
    pub unreadable: BTreeMap<Key, (ObjectKind, Error)>,
    pub functions: functions::Functions,
    pub current: [String; 2],
    pub shared: Option<Arc<Catalog>>,
    /// The shared catalogs, databases and objects that have been dropped here.
    pub hidden: BTreeSet<Vec<String>>,
    /// What is done here is about to be done to the shared definitions, so a name that they have is taken.
    pub lasting: bool,
}

impl Object {
    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Table(_) => ObjectKind::Table,
            Self::View(_) => ObjectKind::View,
        }
    }
}

impl std::fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Table { "table" } else { "view" })
    }
}

impl Default for Catalog {
    fn default() -> Self {
        let current = DEFAULT.map(String::from);
        let catalogs = [(current[0].clone(), Declared::in_memory(&current[1]))].into();
        Self { catalogs, databases: [current.clone()].into(), ..Self::empty(current) }
    }
}

/// Fills in the leading parts that `path` leaves out.
fn qualify<const N: usize>(path: &Path, defaults: &[String]) -> Result<[String; N]> {
    let missing = N.checked_sub(path.0.len());
    let missing = missing.ok_or_else(|| Error::invalid(format!("\"{path}\" has too many parts")).at(path.span()))?;
    Ok(std::array::from_fn(|part| if part < missing { &defaults[part] } else { &path.0[part - missing].text }.clone()))
}

fn unknown<'a>(what: &str, name: &str, candidates: impl IntoIterator<Item = &'a String>) -> Error {
    Error::invalid(format!("unknown {what} \"{name}\"")).suggest(name, candidates.into_iter().map(String::as_str))
}

impl Catalog {
    /// Without even the default database.
    pub fn empty(current: [String; 2]) -> Self {
        let (catalogs, databases, objects, unreadable, functions, hidden) = Default::default();
        Self { catalogs, databases, objects, unreadable, functions, current, shared: None, hidden, lasting: false }
    }

    /// The catalog and the database in use.
    pub fn current(&self) -> &[String; 2] {
        &self.current
    }

    /// Where a name that is written at `span` is looked for.
    fn scope(&self, span: Span) -> &Self {
        self.shared.as_deref().filter(|_| is_stored(span)).unwrap_or(self)
    }

    /// The shared definitions, unless what `name` names is hidden among them.
    fn below(&self, name: &[String]) -> Option<&Self> {
        self.shared.as_deref().filter(|_| (1..=name.len()).all(|parts| !self.hidden.contains(&name[..parts])))
    }

    fn own(&self, key: &Key) -> Option<&Object> {
        self.objects.get(&(key.clone(), self.is_temporary(key))).map(Arc::as_ref)
    }

    /// Whether `path` names a table or a view of the session's own.
    pub fn owns(&self, path: &Path) -> bool {
        qualify(path, &self.current).is_ok_and(|key| self.own(&key).is_some())
    }

    /// Every object that a name finds: first the session's own, then the shared ones, each in order of name.
    pub fn objects(&self) -> impl Iterator<Item = (&Key, &Object)> {
        let own = self.objects.iter().filter(|((key, temporary), _)| *temporary || !self.is_temporary(key));
        let shared = self.shared.iter().flat_map(|shared| &shared.objects);
        let shared = shared.filter(|((key, _), _)| self.below(key).is_some() && self.own(key).is_none());
        own.chain(shared).map(|((key, _), object)| (key, &**object))
    }

    pub fn is_temporary(&self, key: &Key) -> bool {
        self.objects.contains_key(&(key.clone(), true))
    }

    /// `database` is where a name without one is looked for.
    pub fn find(&self, path: &Path, database: &[String; 2]) -> Result<(Key, Cow<'_, Object>)> {
        let key: Key = qualify(path, database)?;
        let object = self.scope(path.span()).find_key(&key, path.span()).map_err(|error| error.at(path.span()))?;
        Ok((key, object))
    }

    fn find_key(&self, key: &Key, span: Span) -> Result<Cow<'_, Object>> {
        for layer in std::iter::once(self).chain(self.below(key)) {
            if let Some(object) = layer.own(key) {
                return Ok(Cow::Borrowed(object));
            } else if let Some((_, error)) = layer.unreadable.get(key) {
                return Err(error.clone());
            }
        }
        self.check_database(key)?;
        if let Some(table) = self.external_table(key, span)? {
            return Ok(Cow::Owned(Object::Table(table)));
        }
        let external = self.external_tables(key)?;
        let external: Vec<_> = external.iter().map(|name| name.trim_start_matches("public.").to_owned()).collect();
        let neighbours = self.objects().filter(|(other, _)| other[..2] == key[..2]).map(|(other, _)| &other[2]);
        let error = unknown("table", &key[2], neighbours.chain(&external));
        Err(match self.objects().find(|(other, _)| other[2] == key[2]) {
            Some((other, _)) => error.with_hint(format!("did you mean {}?", other.join("."))),
            None => error,
        })
    }

    pub fn find_kind(&self, path: &Path, kind: ObjectKind) -> Result<(Key, Cow<'_, Object>)> {
        let (key, object) = self.find(path, &self.current)?;
        check_kind(path, object.kind(), kind).map(|()| (key, object))
    }

    pub fn table(&self, path: &Path) -> Result<TableDefinition> {
        self.used_table(path).map(|(table, _)| table)
    }

    /// The table, and what lineage calls it.
    pub fn used_table(&self, path: &Path) -> Result<(TableDefinition, Used)> {
        let (key, object) = self.find(path, &self.scope(path.span()).current)?;
        let used = self.used(path, &key, &object);
        match object.into_owned() {
            Object::Table(table) => Ok((table, used)),
            Object::View(_) => Err(Error::invalid(format!("\"{path}\" is a view, not a table")).at(path.span())),
        }
    }

    /// What lineage calls the object that `path` has found.
    pub fn used(&self, path: &Path, key: &Key, object: &Object) -> Used {
        let is_own = self.own(key).is_some() || self.catalogs.get(&key[0]).is_some_and(Declared::is_external);
        let shared = is_stored(path.span()) || !is_own;
        let like = match object {
            Object::Table(table) if !shared => table.origin.clone(),
            _ => None,
        };
        Used { name: key.to_vec(), shared, like }
    }

    /// Unlike a failure to find it, this does not look through all names for a like one.
    pub fn exists(&self, path: &Path) -> bool {
        let (scope, Ok(key)) = (self.scope(path.span()), qualify(path, &self.current)) else { return false };
        std::iter::once(scope).chain(scope.below(&key)).any(|layer| layer.own(&key).is_some())
            || scope.external_table(&key, path.span()).is_ok_and(|table| table.is_some())
    }
}

fn check_kind(path: &Path, found: ObjectKind, kind: ObjectKind) -> Result<()> {
    if found == kind {
        return Ok(());
    }
    Err(Error::invalid(format!("\"{path}\" is a {found}, not a {kind}")).at(path.span()))
}
