//! How two states of the shared definitions differ, and what each difference does to those who use them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use freshet_data::{Error, Result};
use freshet_plan::Connectors;

use super::{Definition, Kind, SharedCatalog};
use crate::catalog::text::short_name;
use crate::catalog::{Key, Object};
use crate::lineage::{Lineage, Used};
use crate::session::Session;
use crate::syntax::ast::Name;
use crate::syntax::command::{Column, ColumnKind, TableDefinition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Created,
    Altered,
    Dropped,
}

#[derive(Debug)]
pub struct Change {
    pub action: Action,
    pub kind: Kind,
    /// The shortest way to write its name.
    pub path: String,
    /// The shared definitions that use it, and whatever else [`Self::add_user`] was told of.
    pub users: Vec<User>,
    name: Vec<String>,
    harm: Harm,
}

#[derive(Debug, PartialEq, Eq)]
pub struct User {
    pub kind: &'static str,
    pub name: String,
    /// How the change affects it, if it does.
    pub affected: Option<String>,
}

/// What is said to every user, to those of a column, and to those that write the table.
#[derive(Debug, Default)]
struct Harm {
    all: Option<String>,
    columns: BTreeMap<String, String>,
    writers: Option<String>,
}

impl Change {
    /// Notes one that has this lineage, if it uses what is changed.
    pub fn add_user(&mut self, kind: &'static str, name: &str, lineage: &Lineage) -> Option<&mut User> {
        let is_it = |used: &Used| used.shared_name().is_some_and(|name| name.starts_with(&self.name));
        let reads = Vec::from_iter(lineage.reads.iter().filter(|read| is_it(&read.table)));
        let writes = Vec::from_iter(lineage.writes.iter().filter(|write| is_it(&write.table)));
        let is_used = match self.kind {
            Kind::Function => lineage.functions.iter().any(is_it),
            // The tables that are in it have changes of their own, unless it is external.
            Kind::Database => false,
            _ => !reads.is_empty() || !writes.is_empty() || lineage.views.iter().any(is_it),
        };
        if !is_used || self.action == Action::Created {
            return None;
        }
        let written = writes.iter().flat_map(|write| &write.columns).map(|(name, _)| name);
        let mut columns = reads.iter().flat_map(|read| &read.columns).chain(written);
        let Harm { all, columns: of_columns, writers } = &self.harm;
        let affected = all.as_ref().or_else(|| columns.find_map(|column| of_columns.get(column)));
        let affected = affected.or(writers.as_ref().filter(|_| !writes.is_empty())).cloned();
        self.users.push(User { kind, name: name.into(), affected });
        self.users.last_mut()
    }
}

impl SharedCatalog {
    pub(super) fn changes_to(&self, new: &Self, connectors: &Arc<dyn Connectors>) -> Result<Vec<Change>> {
        let ids: BTreeSet<_> = self.definitions.keys().chain(new.definitions.keys()).collect();
        let (mut changes, mut kept, mut made) = (Vec::new(), Vec::new(), Vec::new());
        for id in ids {
            let all = |why: &str| Harm { all: Some(why.into()), ..Harm::default() };
            let (action, stored, harm) = match (self.definitions.get(id), new.definitions.get(id)) {
                (Some(old), Some(stored)) if old == stored => {
                    kept.push(stored);
                    continue;
                }
                (Some(_), Some(stored)) => {
                    let harm = self.object(&stored.name).zip(new.object(&stored.name));
                    (Action::Altered, stored, harm.and_then(harm_of).unwrap_or_else(|| all("it is defined anew")))
                }
                (Some(stored), None) => (Action::Dropped, stored, all("it is dropped")),
                (None, stored) => (Action::Created, stored.expect("it is in one of them"), Harm::default()),
            };
            made.extend((action != Action::Dropped).then_some(stored));
            let (path, name) = (short_name(&stored.name), stored.name.clone());
            changes.push(Change { action, kind: stored.kind, path, users: Vec::new(), name, harm });
        }
        let mut older = Vec::from_iter(changes.iter_mut().filter(|change| change.action != Action::Created));
        let [before, after] = [self, new].map(|shared| Session::new(connectors.clone()).with_shared(shared));
        // A later statement may have taken away what an earlier one's definition needs.
        made.into_iter().try_for_each(|stored| after.uses_of(stored).1.map_err(|error| stored.spoilt(&error)))?;
        if older.is_empty() {
            return Ok(changes);
        }
        let has_functions = older.iter().any(|change| change.kind == Kind::Function);
        for stored in kept.into_iter().filter(|stored| stored.kind == Kind::View || has_functions) {
            let ((lineage, was), path) = (before.uses_of(stored), short_name(&stored.name));
            for change in &mut older {
                let user = change.add_user(stored.kind.name(), &path, &lineage);
                // A new column, for one, can make a name in a join ambiguous.
                if let Some(user) = user.filter(|user| user.affected.is_none() && was.is_ok()) {
                    user.affected = after.uses_of(stored).1.err().map(|error| error.message().into());
                }
            }
        }
        Ok(changes)
    }

    fn object(&self, name: &[String]) -> Option<&Object> {
        self.catalog.objects.get(&(<&Key>::try_from(name).ok()?.clone(), false)).map(Arc::as_ref)
    }
}

impl Definition {
    fn spoilt(&self, why: &Error) -> Error {
        let (kind, name) = (self.kind.name(), short_name(&self.name));
        Error::invalid(format!("these statements leave their own {kind} \"{name}\" unusable: {}", why.message()))
    }
}

/// `None` if they have nothing in common.
fn harm_of(objects: (&Object, &Object)) -> Option<Harm> {
    match objects {
        (Object::Table(old), Object::Table(new)) => Some(table_harm(old, new)),
        (Object::View(old), Object::View(new)) => {
            let has_same_names =
                old.columns.iter().map(|column| &column.name).eq(new.columns.iter().map(|new| &new.name));
            (old.query.text == new.query.text && old.database == new.database && has_same_names).then(Harm::default)
        }
        _ => None,
    }
}

fn table_harm(old: &TableDefinition, new: &TableDefinition) -> Harm {
    let names = |names: &[Name]| Vec::from_iter(names.iter().map(|name| name.text.clone()));
    let parts = |table: &TableDefinition| {
        let watermark = table.watermark.iter().flat_map(|mark| [mark.column.text.clone(), mark.expr.text.clone()]);
        [
            ("primary key", table.primary_key.as_ref().map(|key| names(&key.columns)).unwrap_or_default()),
            ("partitioning", names(&table.partition_keys)),
            ("watermark", watermark.collect()),
        ]
    };
    let value = |table: &TableDefinition, key: &String| table.options.get(key).map(|(value, _)| value.clone());
    let option = old.options.keys().chain(new.options.keys()).find(|key| value(old, key) != value(new, key));
    let part = parts(old).into_iter().zip(parts(new)).find(|(old, new)| old != new).map(|((part, _), _)| part.into());
    let all = option.map(|key| format!("option \"{key}\"")).or(part).map(|part| format!("its {part} changes"));

    let meanings = |table: &TableDefinition| -> BTreeMap<_, _> {
        let meaning = |Column { kind, .. }: &Column| match kind {
            ColumnKind::Physical(ty) => (Some(ty.clone()), None),
            ColumnKind::Metadata { ty, .. } => (Some(ty.clone()), crate::catalog::text::extras(kind)),
            ColumnKind::Computed(_) => (None, crate::catalog::text::extras(kind)),
        };
        table.columns.iter().map(|column| (column.name.text.clone(), meaning(column))).collect()
    };
    let (before, after) = (meanings(old), meanings(new));
    let columns = before.iter().filter_map(|(name, meaning)| match after.get(name) {
        None => Some((name.clone(), format!("its column \"{name}\" is dropped or renamed"))),
        Some(now) => (now != meaning).then(|| (name.clone(), format!("its column \"{name}\" changes"))),
    });
    let order = |table: &TableDefinition, among: &BTreeMap<String, _>| {
        Vec::from_iter(
            table.columns.iter().map(|column| column.name.text.clone()).filter(|name| among.contains_key(name)),
        )
    };
    let is_required = |column: &&Column| matches!(&column.kind, ColumnKind::Physical(ty) if !ty.nullable);
    let required = new.columns.iter().filter(is_required).find(|column| !before.contains_key(&column.name.text));
    let writers = required.map(|column| format!("its new column \"{}\" is NOT NULL", column.name.text));
    let moved = (order(old, &after) != order(new, &before)).then(|| "the order of its columns changes".into());
    Harm { all, columns: columns.collect(), writers: writers.or(moved) }
}

impl Session {
    /// What a shared definition uses, as far as that can be found; and whether it can be used itself. The session has no
    /// definitions of its own.
    pub(super) fn uses_of(&self, stored: &Definition) -> (Lineage, Result<()>) {
        let name = |text: &String| Name { text: text.clone(), span: Default::default() };
        match (stored.kind, &stored.name[..]) {
            (Kind::Function, [function]) => match self.catalog.find_function(&name(function)) {
                Ok(function) => {
                    let functions = function.uses.iter().filter(|used| used.name != stored.name).cloned().collect();
                    (
                        Lineage { functions, ..Lineage::default() },
                        function.body.as_ref().map(drop).map_err(Error::clone),
                    )
                }
                Err(error) => (Lineage::default(), Err(error)),
            },
            (Kind::Table | Kind::View, parts) => {
                let path = crate::syntax::ast::Path(parts.iter().map(name).collect());
                match self.catalog.find(&path, self.catalog.current()) {
                    Ok((key, object)) => {
                        let (lineage, fields) = self.examine(&key, &object);
                        (lineage, fields.map(drop))
                    }
                    Err(error) => (Lineage::default(), Err(error)),
                }
            }
            _ => (Lineage::default(), Ok(())),
        }
    }
}
