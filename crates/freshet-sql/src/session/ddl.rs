//! Statements that change the catalog. Each is checked in full before anything changes.

use freshet_data::{Error, Field, Result, TypeKind};
use freshet_plan::JobGraph;

use super::Session;
use crate::catalog::{Declared, Object, View, ViewColumn};
use crate::syntax::ast::{Name, Path, Query, Shared};
use crate::syntax::command::{CreateTable, CreateView, Ddl, IfExists, ObjectKind, TableDefinition};

impl Session {
    pub(super) fn ddl(&mut self, ddl: Ddl) -> Result<()> {
        match ddl {
            Ddl::CreateCatalog { name, options, if_not_exists } => {
                self.catalog.create_catalog(&name, Declared::new(&name, options, &*self.connectors)?, if_not_exists)
            }
            Ddl::CreateDatabase { path, if_not_exists } => self.catalog.create_database(&path, if_not_exists),
            Ddl::CreateTable(mut create) => {
                self.expand_like(&mut create)?;
                let CreateTable { path, temporary, if_exists, table, .. } = *create;
                let table = self.checked(&path, table)?;
                self.catalog.create(&path, temporary, if_exists, Object::Table(table))
            }
            Ddl::CreateView(CreateView { path, temporary, if_exists, columns, comment, query }) => {
                let view = self.view(query, &columns, comment)?;
                // It may change what the others read.
                if self.catalog.exists(&path) {
                    self.bound_views.clear();
                }
                if if_exists != IfExists::Replace {
                    return self.catalog.create(&path, temporary, if_exists, Object::View(view));
                }
                let mut changed = self.clone();
                changed.catalog.create(&path, temporary, if_exists, Object::View(view))?;
                self.adopt_view(changed, &path)
            }
            Ddl::CreateFunction(create) => self.create_function(*create),
            Ddl::DropFunction { name, temporary, if_exists } => self.catalog.drop_function(&name, temporary, if_exists),
            Ddl::AlterDatabase(path) => self.catalog.database(&path).map(drop),
            Ddl::AlterTable { path, if_exists: true, .. } | Ddl::Rename { path, if_exists: true, .. }
                if !self.catalog.exists(&path) =>
            {
                Ok(())
            }
            Ddl::AlterTable { path, change, .. } => {
                let table = self.checked(&path, self.catalog.table(&path)?.alter(change)?)?;
                self.catalog.replace(self.catalog.find_own(&path, ObjectKind::Table)?.0, Object::Table(table));
                Ok(())
            }
            Ddl::AlterView { path, query } => {
                let (key, old) = self.catalog.find_kind(&path, ObjectKind::View)?;
                let comment = if let Object::View(old) = &*old { old.comment.clone() } else { None };
                let mut changed = self.clone();
                let view = changed.view(query, &[], comment)?;
                changed.catalog.replace(key, Object::View(view));
                self.adopt_view(changed, &path)
            }
            Ddl::Rename { kind, path, to, .. } => self.catalog.rename(kind, &path, &to),
            Ddl::DropCatalog { name, if_exists } => self.catalog.drop_catalog(&name, if_exists),
            Ddl::DropDatabase { path, if_exists, cascade } => self.catalog.drop_database(&path, if_exists, cascade),
            Ddl::Drop { kind, path, temporary, if_exists } => self.catalog.drop(kind, &path, temporary, if_exists),
            Ddl::UseCatalog(name) => self.catalog.use_catalog(&name),
            Ddl::UseDatabase(path) => self.catalog.use_database(&path),
        }
    }

    /// Puts what `LIKE` takes in its place.
    pub(super) fn expand_like(&mut self, create: &mut CreateTable) -> Result<()> {
        if let Some(like) = create.like.take() {
            create.table = std::mem::take(&mut create.table).like(&self.catalog.table(&like.table)?, &like)?;
            self.allowance.iter_mut().for_each(|allowance| allowance.count_copy(&create.table));
        }
        Ok(())
    }

    pub(super) fn create_table_as(&mut self, create: CreateTable, query: &Query) -> Result<JobGraph> {
        let CreateTable { path, temporary, if_exists, table, column_order, like: _ } = create;
        let (input, uses) = self.bind(|binder| Ok((binder.result(query)?, std::mem::take(&mut binder.uses))))?;
        let table = table.with_query_columns(input.fields(), &column_order, query.span)?;
        let mut catalog = self.catalog.clone();
        catalog.create(&path, temporary, if_exists, Object::Table(self.checked(&path, table)?))?;
        // With IF NOT EXISTS this may be a table that was there before; as in Flink, the rows still go to it.
        let (table, used) = catalog.used_table(&path)?;
        let names: Vec<_> =
            input.fields().iter().map(|field| Name { text: field.name.clone(), span: query.span }).collect();
        let graph = self.compile(|binder| {
            binder.uses = uses;
            binder.uses.inserts.push(used);
            Ok(vec![binder.sink(&path, &table, &[], &names, input, query)?])
        })?;
        self.catalog = catalog;
        Ok(graph)
    }

    /// As in Flink, a connector's options are checked only when the table is used, since `LIKE` or a hint may add some.
    fn checked(&self, path: &Path, table: TableDefinition) -> Result<TableDefinition> {
        if table.columns.is_empty() {
            return Err(Error::invalid(format!("table \"{path}\" has no columns")).at(path.span()));
        }
        let table = table.with_key_not_null();
        self.bind(|binder| binder.schema(&path.last().text, &table)).map(|_| table)
    }

    fn view(&mut self, query: Shared<Query>, names: &[Name], comment: Option<String>) -> Result<View> {
        let earlier = std::mem::take(&mut self.bound_views);
        let (sources, fields);
        ((sources, fields), self.bound_views) = self.bind(|binder| {
            binder.views = earlier;
            Ok((binder.view(&query.tree, names)?, std::mem::take(&mut binder.views)))
        })?;
        let mut seen = std::collections::HashSet::new();
        let column = |(source, Field { name, ty }): (Field, Field)| {
            let (problem, hint) = match ty.kind {
                _ if !seen.insert(name.clone()) => ("appears twice", "give one of them another name with AS"),
                TypeKind::Null => ("has no type", "write CAST(NULL AS a type)"),
                _ => return Ok(ViewColumn { name, source: source.name }),
            };
            Err(Error::invalid(format!("the view's column \"{name}\" {problem}")).with_hint(hint).at(query.tree.span))
        };
        let columns = sources.into_iter().zip(fields).map(column).collect::<Result<_>>()?;
        Ok(View { query, database: self.catalog.current().clone(), columns, comment })
    }

    /// Takes the catalog of `changed`, unless the view that was replaced in it now reads itself.
    fn adopt_view(&mut self, changed: Self, path: &Path) -> Result<()> {
        let (key, object) = changed.catalog.find(path, changed.catalog.current())?;
        if let Object::View(view) = &*object {
            changed.bind(|binder| binder.stored_view(&key, view, path.span()))?;
        }
        self.catalog = changed.catalog;
        Ok(())
    }
}
