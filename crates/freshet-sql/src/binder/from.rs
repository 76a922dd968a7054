//! What a `FROM` clause reads: tables, views, subqueries and table functions.

use freshet_data::{Error, Result, Span};

use super::expr::{Rows, one_row};
use super::hints::{self, QueryHints};
use super::query::rename;
use super::scope::{Columns, Outer, Scope};
use super::{Binder, Extension, named_columns, project};
use crate::catalog::{Key, Object, View};
use crate::logical::Plan;
use crate::syntax::ast::{Alias, Hint, Name, Path, Source, SourceKind};
use crate::syntax::unsupported;

/// Rows, and the names for their columns.
pub struct Relation {
    pub plan: Plan,
    pub scope: Scope,
}

impl Relation {
    /// `name` is what its columns may be qualified by when it has no alias.
    pub fn new(plan: Plan, name: Vec<String>, alias: Option<&Alias>) -> Result<Self> {
        let plan = rename(plan, alias.map_or(&[], |alias| &alias.columns))?;
        let name = alias.map_or(name, |alias| vec![alias.name.text.clone()]);
        Ok(Self { scope: Scope::new(name, named_columns(&plan)), plan })
    }
}

impl Binder<'_> {
    pub(super) fn source(&mut self, source: &Source, outer: Outer) -> Result<Relation> {
        if let SourceKind::Table { as_of: Some(time), .. } = &source.kind {
            return Err(unsupported("FOR SYSTEM_TIME AS OF anywhere but on the right of a join").at(time.span));
        }
        self.current_source(source, outer).map_err(|error| error.at(source.span))
    }

    /// Leaves any `FOR SYSTEM_TIME AS OF` to the caller.
    pub(super) fn current_source(&mut self, source: &Source, outer: Outer) -> Result<Relation> {
        let alias = source.alias.as_ref();
        let plan = match &source.kind {
            SourceKind::Table { path, hints, .. } => {
                let (plan, name) = self.named(path, hints, outer)?;
                return Relation::new(plan, name, alias);
            }
            SourceKind::Query { query, .. } => self.query(query, outer)?,
            SourceKind::Function(call) if !self.is_collection(source) => self.table_function(call, outer)?,
            SourceKind::Pattern(input, pattern) => self.match_recognize(input, pattern, outer, source.span)?,
            SourceKind::Unnest { .. } | SourceKind::Function(_) => {
                let scope = Scope::default();
                let rows = Rows::new(&one_row(source.span), &scope, outer, "FROM");
                let (plan, scope) = self.unnest(rows, source, false)?;
                let name = alias.map(|alias| alias.name.text.clone()).into_iter().collect();
                return Relation::new(plan.project(scope.columns.list, source.span), name, None);
            }
            SourceKind::Joined(from) => {
                let joined = self.from(from, &QueryHints::default(), outer)?;
                if alias.is_none() {
                    return Ok(joined);
                }
                project(joined.plan, joined.scope.columns.list, source.span)
            }
        };
        Relation::new(plan, Vec::new(), alias)
    }

    /// The rows with each of their elements, and the names of the elements' columns.
    pub(super) fn unnest(&mut self, mut rows: Rows, source: &Source, keep_empty: bool) -> Result<(Plan, Scope)> {
        let (value, ordinality) = self.collection(&mut rows, source)?;
        let span = if let SourceKind::Unnest { collection, .. } = &source.kind { collection.span } else { source.span };
        let mut input = Extension::new(&rows.plan);
        let position = input.position(&value);
        let input = input.finish(span);
        let width = input.width();
        let plan = input.unnest(position, ordinality, keep_empty, span)?;
        let mut columns = named_columns(&plan).split_off(width);
        let Some(Alias { name, columns: names }) = &source.alias else {
            return Ok((plan, Scope::new(Vec::new(), columns)));
        };
        if names.is_empty() && columns.len() == 1 && columns[0].0 == "EXPR$0" {
            columns[0].0.clone_from(&name.text);
        }
        let renamed = rename(plan.clone().project(columns.clone(), name.span), names)?;
        let columns = renamed.fields().iter().zip(columns).map(|(field, (_, column))| (field.name.clone(), column));
        Ok((plan, Scope::new(vec![name.text.clone()], columns)))
    }

    /// A query of `WITH`, a view or a table, and its full name.
    fn named(&mut self, path: &Path, hints: &[Hint], outer: Outer) -> Result<(Plan, Vec<String>)> {
        let options = hints::options(hints)?;
        let only_tables = || match options.values().next() {
            Some((_, span)) => Err(Error::invalid(format!("\"{path}\" is not a table, and has no options")).at(*span)),
            None => Ok(()),
        };
        if let Some(named) = self.with.iter().rev().find(|named| path.0.len() == 1 && named.name == path.last().text) {
            return only_tables().and_then(|()| Ok((named.plan(outer)?, vec![named.name.clone()])));
        }
        let catalog = self.catalog;
        let (key, object) = catalog
            .find(path, &self.database)
            .map_err(|error| error.suggest(&path.last().text, self.with.iter().map(|named| named.name.as_str())))?;
        let used = catalog.used(path, &key, &object);
        let plan = match &*object {
            Object::Table(table) => {
                self.scan(&key[2], table, options, path.span()).inspect(|scan| self.uses.scan(scan, used, table))?
            }
            Object::View(view) => {
                self.uses.views.insert(used);
                only_tables().and_then(|()| self.stored_view(&key, view, path.span()))?
            }
        };
        Ok((plan, key.into()))
    }

    /// Binds a view against today's catalog, under the columns that it had when it was made.
    pub fn stored_view(&mut self, key: &Key, view: &View, span: Span) -> Result<Plan> {
        let id = std::sync::Arc::as_ptr(&view.query).addr();
        match self.views.get(&id) {
            Some(Some(plan)) => return Ok(plan.clone()),
            Some(None) => return Err(Error::invalid(format!("view \"{}\" reads itself", key[2])).at(span)),
            None => self.views.insert(id, None),
        };
        let around = (std::mem::replace(&mut self.database, view.database.clone()), std::mem::take(&mut self.with));
        let plan = self.query(&view.query.tree, None).and_then(|plan| {
            let now = Columns::new(named_columns(&plan));
            let unchanged = now.names().eq(view.columns.iter().map(|column| column.source.as_str()));
            let columns = view.columns.iter().enumerate().map(|(index, column)| {
                let source = Name { text: column.source.clone(), span };
                Ok((column.name.clone(), if unchanged { plan.column(index) } else { now.get(&source)?.clone() }))
            });
            let columns = columns.collect::<Result<_>>()?;
            Ok(project(plan, columns, span))
        });
        (self.database, self.with) = around;
        self.views.remove(&id);
        let plan = plan.map_err(|error| in_view(error, &key[2], span))?;
        self.views.insert(id, Some(plan.clone()));
        Ok(plan)
    }
}

/// The view was right when it was made, so the mistake is in using it now.
fn in_view(error: Error, view: &str, span: Span) -> Error {
    let error =
        if error.message().starts_with("in view") { error } else { error.context(format!("in view \"{view}\"")) };
    crate::relocate(&error, span)
}
