//! Runs statements whose DDL changes the shared definitions, unless it is about something temporary.
//!
//! Each such statement runs on an empty catalog over the shared one. What it leaves there is written as SQL and read
//! back into the shared one.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::sync::Arc;

use freshet_data::{Error, Result};
use freshet_plan::secret;

use super::{Change, Definition, Definitions, Kind, SharedCatalog};
use crate::binder::{at_option, path_in_option};
use crate::catalog::functions::{Body, Function};
use crate::catalog::text::{self, Purpose, full_name, short_name};
use crate::catalog::{Catalog, DEFAULT, Key, Object};
use crate::session::{Outcome, Rows, Session, on_deep_stack};
use crate::syntax::ast::{Query, Shared};
use crate::syntax::command::{Command, CreateTable, Ddl, Job, Options};
use crate::{Statement, parameter_names, redact};

/// The settings that change what an expression is bound to. The others act when a job is planned or run.
const BINDING_SETTINGS: [&str; 1] = ["table.exec.legacy-cast-behaviour"];

/// The options whose value names a table.
const TABLE_OPTIONS: [&str; 2] = [freshet_plan::DEAD_LETTER_OPTION, freshet_plan::STANDBY_OPTION];

/// What one statement came to.
#[derive(Debug, Default)]
pub struct Applied {
    /// It changed the session, and not what is shared.
    pub private: bool,
    pub rows: Option<Rows>,
    /// For `CREATE TABLE AS`, the `INSERT` that fills the table.
    pub insert: Option<String>,
}

pub struct Edited {
    pub shared: SharedCatalog,
    /// For each statement.
    pub applied: Vec<Applied>,
    pub changes: Vec<Change>,
    /// Whether `freshet.catalog.force` held for every statement that changed what is shared.
    pub forced: bool,
}

impl SharedCatalog {
    /// What it would be after all of `statements`. `session` must have been made with it.
    pub fn edit(&self, mut session: Session, statements: &[Statement]) -> Result<Edited> {
        let mut definitions = Definitions::clone(&self.definitions);
        let (mut applied, mut forced) = (Vec::new(), true);
        for statement in statements {
            let outcome = session.compiling(statement, |session, command| session.apply(command, &mut definitions))?;
            forced &= outcome.private || outcome.rows.is_some() || session.settings.forces();
            applied.push(outcome);
        }
        let shared =
            Self { definitions: definitions.into(), catalog: session.catalog.shared.take().unwrap_or_default() };
        let changes = on_deep_stack(|| self.changes_to(&shared, &session.connectors))?;
        Ok(Edited { shared, applied, changes, forced })
    }
}

impl Session {
    fn apply(&mut self, command: Command, definitions: &mut Definitions) -> Result<Applied> {
        match command {
            Command::Ddl(mut ddl) if !self.is_private(&ddl) => {
                // The table that it copies may be temporary.
                if let Ddl::CreateTable(create) = &mut ddl {
                    self.expand_like(create)?;
                }
                self.share(definitions, |session| session.ddl(ddl)).map(|()| Applied::default())
            }
            Command::Job(Job::CreateTableAs(create, query)) => self.declare_for(*create, &query, definitions),
            Command::Job(_) => Err(Error::invalid("this starts a job, so it cannot be among the catalog's statements")
                .with_hint("submit it, or run it as a query")),
            command => Ok(match self.run(command)? {
                Outcome::Rows(rows) => Applied { rows: Some(rows), ..Applied::default() },
                _ => Applied { private: true, ..Applied::default() },
            }),
        }
    }

    fn is_private(&self, ddl: &Ddl) -> bool {
        match ddl {
            Ddl::UseCatalog(_) | Ddl::UseDatabase(_) => true,
            Ddl::CreateTable(create) => create.temporary,
            Ddl::CreateView(create) => create.temporary,
            Ddl::CreateFunction(create) => create.temporary,
            Ddl::DropFunction { name, temporary, .. } => *temporary || self.catalog.has_function(name),
            Ddl::Drop { path, temporary, .. } => *temporary || self.catalog.owns(path),
            Ddl::AlterTable { path, .. } | Ddl::AlterView { path, .. } | Ddl::Rename { path, .. } => {
                self.catalog.owns(path)
            }
            Ddl::CreateCatalog { .. }
            | Ddl::CreateDatabase { .. }
            | Ddl::AlterDatabase(_)
            | Ddl::DropCatalog { .. }
            | Ddl::DropDatabase { .. } => false,
        }
    }

    /// Creates the table of a `CREATE TABLE AS`, if its job can be planned.
    fn declare_for(
        &mut self,
        create: CreateTable,
        query: &Shared<Query>,
        definitions: &mut Definitions,
    ) -> Result<Applied> {
        let CreateTable { path, temporary, if_exists, .. } = &create;
        let (path, private, if_exists) = (path.clone(), *temporary, *if_exists);
        let input = self.bind(|binder| binder.result(&query.tree))?;
        let table = create.table.clone().with_query_columns(input.fields(), &create.column_order, query.tree.span)?;
        if private {
            self.create_table_as(create, &query.tree)?;
        } else {
            self.clone().create_table_as(create, &query.tree)?;
            let create = CreateTable {
                path: path.clone(),
                temporary: false,
                if_exists,
                table,
                column_order: Vec::new(),
                like: None,
            };
            self.share(definitions, |session| session.ddl(Ddl::CreateTable(create.into())))?;
        }
        let columns = Vec::from_iter(input.fields().iter().map(|field| text::quoted(&field.name, "`"))).join(", ");
        let name = full_name(&Vec::from_iter(path.0.into_iter().map(|name| name.text)));
        Ok(Applied { private, rows: None, insert: Some(format!("INSERT INTO {name} ({columns})\n{}", query.text)) })
    }

    /// After an error, the session is of no more use.
    fn share(&mut self, definitions: &mut Definitions, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let shared = Some(self.catalog.shared.take().unwrap_or_default());
        let empty = Catalog { shared, lasting: true, ..Catalog::empty(self.catalog.current.clone()) };
        let own = replace(&mut self.catalog, empty);
        let outcome = change(self);
        let mut made = replace(&mut self.catalog, own);
        outcome.map_err(|error| self.explain_unknown(error))?;

        let mut reader = Self::new(self.connectors.clone());
        reader.catalog = Arc::unwrap_or_clone(made.shared.take().unwrap_or_default());
        for name in &made.hidden {
            let inside = definitions.range((false, name.clone())..).map(|(id, _)| id);
            let inside = Vec::from_iter(inside.take_while(|id| !id.0 && id.1.starts_with(name)).cloned());
            inside.iter().for_each(|id| drop(definitions.remove(id)));
            reader.catalog.forget(name);
        }
        let mut spoils_functions = reader.catalog.functions().any(|function| function.body.is_err());
        for name in take(&mut made.functions.hidden) {
            spoils_functions |= definitions.remove(&(true, vec![name])).is_some();
        }
        let written = self.written(&made)?;
        for stored in &written {
            let is_new = definitions.insert(stored.id(), stored.clone()).is_none();
            match stored.kind {
                Kind::Function if is_new => reader.restore_function(stored, &mut BTreeMap::new()),
                Kind::Function => spoils_functions = true,
                _ => reader.restore(stored),
            }
        }
        if spoils_functions {
            reader.restore_functions(definitions);
        }
        let mut probe = Self::new(self.connectors.clone());
        probe.catalog.shared = Some(reader.catalog.into());
        written.iter().try_for_each(|stored| probe.uses_of(stored).1)?;
        made.objects.iter().try_for_each(|((key, _), object)| probe.check_table(key, object))?;
        self.catalog.shared = probe.catalog.shared;
        Ok(())
    }

    /// A mistake in a shared table's options would be found by somebody else. One with none is a pattern for `LIKE`.
    fn check_table(&self, key: &Key, object: &Object) -> Result<()> {
        let Object::Table(definition) = object else { return Ok(()) };
        let Some((_, span)) = definition.options.values().next() else { return Ok(()) };
        let table = self.bind(|binder| binder.schema(&key[2], definition))?.table;
        self.connectors.check(&table).map_err(|error| at_option(error, &definition.options, *span))
    }

    fn explain_unknown(&self, error: Error) -> Error {
        let tables = self.catalog.objects.keys().map(|(key, _)| format!("unknown table \"{}\"", key[2]));
        let functions = self.catalog.functions.by_name.keys().map(|name| format!("unknown function \"{name}\""));
        if tables.chain(functions).any(|message| message == error.message()) {
            return error.with_hint("what is shared can use only what is shared; make this TEMPORARY too");
        }
        error
    }

    /// All that is in `made`, as it is stored.
    fn written(&self, made: &Catalog) -> Result<Vec<Arc<Definition>>> {
        let mut written = Vec::new();
        for (name, declared) in &made.catalogs {
            check_options(&declared.options)?;
            let name = std::slice::from_ref(name);
            let sql =
                format!("CREATE CATALOG {} {}", full_name(name), text::options(&declared.options, Purpose::Store));
            written.push(Definition::new(Kind::Catalog, name, sql));
        }
        for name in &made.databases {
            written.push(Definition::new(Kind::Database, name, format!("CREATE DATABASE {}", full_name(name))));
        }
        for ((key, _), object) in &made.objects {
            written.push(written_object(key, Object::clone(object))?);
        }
        for Function { name, body, text, .. } in made.functions.by_name.values().map(Arc::as_ref) {
            let mut settings = self.settings.values.clone();
            settings.retain(|key, _| BINDING_SETTINGS.contains(&key.as_str()));
            written.push(Definition {
                database: Some(made.current.clone()),
                settings,
                module: if let Ok(Body::Wasm { module, .. }) = body { Some(module.id.clone()) } else { None },
                ..Definition::new(Kind::Function, std::slice::from_ref(name), text.clone())
            });
        }
        if let Some(name) = written.iter().find_map(|stored| parameter_names(&stored.sql).pop_first()) {
            return Err(Error::invalid(format!("a shared definition cannot depend on the parameter \"{name}\""))
                .with_hint("only an option's value may be one; write the value itself, or make this TEMPORARY"));
        }
        Ok(written.into_iter().map(Arc::new).collect())
    }
}

fn written_object(key: &Key, mut object: Object) -> Result<Definition> {
    if let Object::Table(table) = &mut object {
        check_options(&table.options)?;
        // Whoever reads the table may be in another database.
        for (_, (name, span)) in table.options.iter_mut().filter(|(key, _)| TABLE_OPTIONS.contains(&key.as_str())) {
            let parts = Vec::from_iter(path_in_option(name, *span).0.into_iter().map(|part| part.text));
            if parts.len() < 3 && key[..3 - parts.len()] != DEFAULT[..3 - parts.len()] {
                *name = short_name(&[&key[..3 - parts.len()], &parts].concat());
            }
        }
    }
    let sql = text::create(key, &object, false, Purpose::Store);
    let Object::View(view) = object else { return Ok(Definition::new(Kind::Table, key, sql)) };
    if redact(&view.query.text) != view.query.text {
        let error = Error::invalid("a shared view cannot have a password in a hint");
        return Err(error.with_hint("give it to the table, or write '${secret:NAME}'"));
    }
    let sources = view.columns.into_iter().map(|column| column.source).collect();
    Ok(Definition { database: Some(view.database), sources, ..Definition::new(Kind::View, key, sql) })
}

/// Dropping a table, and creating it from what `SHOW CREATE TABLE` gave, would lose its password.
fn check_options(options: &Options) -> Result<()> {
    let is_starred =
        |key: &str, value: &str| secret::parts(key, value).into_iter().any(|part| &value[part] == secret::HIDDEN);
    let Some((key, (_, span))) = options.iter().find(|(key, (value, _))| is_starred(key, value)) else { return Ok(()) };
    let error = Error::invalid(format!("the option \"{key}\" has stars in place of its password"));
    Err(error.with_hint("write the password itself, or '${secret:NAME}'").at(*span))
}
