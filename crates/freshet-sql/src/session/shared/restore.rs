//! Reads stored definitions into a session whose own catalog is to become the shared one.

use std::collections::BTreeMap;
use std::sync::Arc;

use freshet_data::{Error, Result};
use freshet_expr::Module;

use super::{Definition, Definitions, Kind};
use crate::catalog::functions::Function;
use crate::catalog::text::short_name;
use crate::catalog::{DEFAULT, Declared, Key, Object, STORED, View, ViewColumn};
use crate::lineage::Used;
use crate::session::Session;
use crate::syntax::ast::{Expr, Name};
use crate::syntax::command::{Command, CreateView, Ddl, ObjectKind, TableDefinition};
use crate::syntax::function::{CreateFunction, FunctionBody, FunctionKind};
use crate::{Parameters, Statement, syntax};

impl Definition {
    fn parse(&self) -> Result<Ddl> {
        match syntax::parse(&Statement::whole(&self.sql), STORED, &Parameters::default())? {
            Command::Ddl(ddl) => Ok(ddl),
            _ => Err(malformed()),
        }
    }

    fn database(&self) -> [String; 2] {
        self.database.clone().unwrap_or_else(|| DEFAULT.map(String::from))
    }

    /// It has no place, since its text is not in the script.
    fn unusable(&self, why: &Error) -> Error {
        // Each function in a chain would otherwise repeat the whole of the next one's message.
        let why = why.message().rsplit("cannot be used: ").next().unwrap_or_default();
        let (kind, name) = (self.kind.name(), short_name(&self.name));
        Error::invalid(format!("the shared {kind} \"{name}\" cannot be used: {why}"))
    }

    fn broken(&self, kind: FunctionKind, why: &Error) -> Function {
        Function {
            name: self.name.concat(),
            temporary: false,
            kind,
            parameters: Vec::new(),
            body: Err(self.unusable(why)),
            uses: [Used { name: self.name.clone(), shared: true, like: None }].into(),
            text: self.sql.clone(),
        }
    }
}

fn malformed() -> Error {
    Error::invalid("what is stored is not a definition of this kind")
}

fn calls(expr: &Expr, names: &mut Vec<String>) {
    names.extend(expr.as_call().map(|call| call.name.text.clone()));
    expr.children().into_iter().for_each(|child| calls(child, names));
}

impl Session {
    /// For anything but a function.
    pub(super) fn restore(&mut self, stored: &Definition) {
        match (stored.kind, &stored.name[..]) {
            (Kind::Catalog, [catalog]) => {
                let declared = stored.parse().and_then(|ddl| match ddl {
                    Ddl::CreateCatalog { name, options, .. } => Declared::new(&name, options, &*self.connectors),
                    _ => Err(malformed()),
                });
                let declared = declared.unwrap_or_else(|error| Declared::unreadable(stored.unusable(&error)));
                self.catalog.catalogs.insert(catalog.clone(), declared);
            }
            (Kind::Database, [catalog, database]) => {
                self.catalog.databases.insert([catalog.clone(), database.clone()]);
            }
            (_, [catalog, database, name]) => {
                let key = [catalog, database, name].map(String::clone);
                self.catalog.forget(&key);
                let kind = if stored.kind == Kind::View { ObjectKind::View } else { ObjectKind::Table };
                match object(stored, &key) {
                    Ok(object) => self.catalog.replace(key, object),
                    Err(error) => drop(self.catalog.unreadable.insert(key, (kind, stored.unusable(&error)))),
                }
            }
            _ => {}
        }
    }

    /// Makes every function anew, each after those that it calls, since their bodies become part of its own.
    pub(super) fn restore_functions(&mut self, definitions: &Definitions) {
        self.catalog.functions = Default::default();
        let functions = definitions.range((true, Vec::new())..).map(|(_, stored)| &**stored);
        let mut waiting: BTreeMap<_, _> = functions.map(|stored| (stored.name.concat(), stored)).collect();
        while let Some((_, stored)) = waiting.pop_first() {
            self.restore_function(stored, &mut waiting);
        }
    }

    /// Any of the `waiting` functions that it calls are restored first.
    pub(super) fn restore_function(&mut self, stored: &Definition, waiting: &mut BTreeMap<String, &Definition>) {
        let create = stored.parse().and_then(|ddl| match ddl {
            Ddl::CreateFunction(create) => Ok(*create),
            _ => Err(malformed()),
        });
        let mut called = Vec::new();
        if let Ok(CreateFunction { body: FunctionBody::Sql(body), .. }) = &create {
            calls(body, &mut called);
        }
        let kind = create.as_ref().map_or(FunctionKind::Scalar, |create| create.kind);
        // This is what a function that it calls finds, if that calls it in turn.
        self.catalog.functions.put(stored.broken(kind, &Error::invalid("it calls itself, through another function")));
        for name in &called {
            if let Some(callee) = waiting.remove(name) {
                self.restore_function(callee, waiting);
            }
        }
        // Whoever created it has stored the code, and checked its exports.
        let module = stored.module.clone().map(|id| Module { id, code: Arc::default() });
        self.read_module = Some(Arc::new(move |_, _| module.clone().ok_or_else(malformed)));
        self.settings.values.clone_from(&stored.settings);
        let usual = std::mem::replace(&mut self.catalog.current, stored.database());
        let function = create.and_then(|create| self.function(create, true)).unwrap_or_else(|error| {
            let mut broken = stored.broken(kind, &error);
            let callees = called.iter().filter_map(|name| self.catalog.functions.by_name.get(name));
            broken.uses.extend(callees.flat_map(|callee| callee.uses.iter().cloned()));
            broken
        });
        self.catalog.current = usual;
        self.catalog.functions.put(function);
    }
}

fn object(stored: &Definition, key: &Key) -> Result<Object> {
    match stored.parse()? {
        Ddl::CreateTable(create) if stored.kind == Kind::Table => {
            Ok(Object::Table(TableDefinition { origin: Some(key.clone()), ..create.table }))
        }
        Ddl::CreateView(CreateView { columns, comment, query, .. }) if columns.len() == stored.sources.len() => {
            let column = |(name, source): (Name, &String)| ViewColumn { name: name.text, source: source.clone() };
            let columns = columns.into_iter().zip(&stored.sources).map(column).collect();
            Ok(Object::View(View { query, database: stored.database(), columns, comment }))
        }
        _ => Err(malformed()),
    }
}
