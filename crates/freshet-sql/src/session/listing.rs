//! All that a session can name, described for a browser and for completion. It has no secrets.

use std::collections::BTreeMap;

use freshet_data::{Error, Field, Result, Span, SqlType};
use freshet_plan::secret::shown;

use super::{Session, on_deep_stack};
use crate::catalog::functions::{Body, Function};
use crate::catalog::text::{self, Purpose, short_name};
use crate::catalog::{Key, Object};
use crate::lineage::Lineage;
use crate::syntax::ast::Name;
use crate::syntax::command::ColumnKind;
use crate::syntax::function::FunctionKind;

/// Each list is in order of name.
#[derive(Debug, PartialEq)]
pub struct Listing {
    /// Each with whether its catalog is external.
    pub databases: Vec<([String; 2], bool)>,
    pub objects: Vec<ListedObject>,
    pub functions: Vec<ListedFunction>,
}

/// A table or a view.
#[derive(Debug, Default, PartialEq)]
pub struct ListedObject {
    pub name: [String; 3],
    pub is_view: bool,
    pub columns: Vec<ListedColumn>,
    pub primary_key: Vec<String>,
    pub partition_keys: Vec<String>,
    /// Its column and its expression.
    pub watermark: Option<(String, String)>,
    pub comment: Option<String>,
    pub options: BTreeMap<String, String>,
    pub uses: Lineage,
    /// Why it cannot be used.
    pub error: Option<Error>,
    pub ddl: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct ListedColumn {
    pub name: String,
    pub ty: Option<SqlType>,
    pub extras: Option<String>,
    /// The key of a metadata column.
    pub metadata: Option<String>,
    pub comment: Option<String>,
}

#[derive(Debug, PartialEq)]
pub struct ListedFunction {
    pub name: String,
    pub kind: &'static str,
    pub language: &'static str,
    pub signature: String,
    pub error: Option<Error>,
    pub ddl: String,
}

impl Session {
    /// Asks an external catalog only for the tables that views read.
    pub fn listing(&self) -> Result<Listing> {
        on_deep_stack(|| {
            let catalog = &self.catalog;
            let is_external = |name: &[String; 2]| catalog.declared(&name[0]).is_some_and(|of| of.is_external());
            let unreadable = catalog.shared.iter().flat_map(|shared| &shared.unreadable).map(|(key, (kind, error))| {
                let is_view = *kind == crate::syntax::command::ObjectKind::View;
                ListedObject { name: key.clone(), is_view, error: Some(error.clone()), ..ListedObject::default() }
            });
            let mut objects =
                Vec::from_iter(catalog.objects().map(|(key, object)| self.listed(key, object)).chain(unreadable));
            objects.sort_by(|a, b| a.name.cmp(&b.name));
            Ok(Listing {
                databases: catalog
                    .known_databases()
                    .into_iter()
                    .map(|name| (name.clone(), is_external(name)))
                    .collect(),
                objects,
                functions: catalog.functions().map(listed_function).collect(),
            })
        })
    }

    /// The names of databases, tables, views, columns and user functions, for a shell to complete.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.catalog.known_databases().into_iter().map(|name| name[1].clone()));
        for (key, object) in self.catalog.objects() {
            names.push(key[2].clone());
            match object {
                Object::Table(table) => names.extend(table.columns.iter().map(|column| column.name.text.clone())),
                Object::View(view) => names.extend(view.columns.iter().map(|column| column.name.clone())),
            }
        }
        names.extend(self.catalog.function_names().map(String::from));
        names.sort();
        names.dedup();
        names
    }

    /// What a table or a view uses, as far as that can be found, and its columns.
    pub(super) fn examine(&self, key: &Key, object: &Object) -> (Lineage, Result<Vec<Field>>) {
        let mut lineage = Lineage::default();
        let fields = self.bind(|binder| match object {
            Object::Table(table) => {
                let schema = binder.schema(&key[2], table);
                lineage.add(std::mem::take(&mut binder.uses), &[]);
                Ok(schema?.columns.into_iter().map(|(name, value)| Field::new(name, value.ty)).collect())
            }
            Object::View(view) => {
                let plan = binder.stored_view(key, view, Span::default());
                lineage.add(std::mem::take(&mut binder.uses), &Vec::from_iter(plan.iter().map(|plan| (plan, None))));
                Ok(plan?.fields().to_vec())
            }
        });
        (lineage, fields)
    }

    fn listed(&self, key: &Key, object: &Object) -> ListedObject {
        let (uses, fields) = self.examine(key, object);
        let ty = |index: usize| fields.as_ref().ok().map(|fields| fields[index].ty.clone());
        let ddl = text::create(key, object, self.catalog.is_temporary(key), Purpose::Show);
        let listed = ListedObject { name: key.clone(), uses, error: fields.clone().err(), ddl, ..Default::default() };
        let names = |names: &[Name]| names.iter().map(|name| name.text.clone()).collect();
        match object {
            Object::View(view) => {
                let columns = view.columns.iter().enumerate();
                let columns =
                    columns.map(|(at, of)| ListedColumn { name: of.name.clone(), ty: ty(at), ..Default::default() });
                ListedObject { is_view: true, columns: columns.collect(), comment: view.comment.clone(), ..listed }
            }
            Object::Table(table) => ListedObject {
                columns: Vec::from_iter(table.columns.iter().enumerate().map(|(at, column)| ListedColumn {
                    name: column.name.text.clone(),
                    ty: ty(at),
                    extras: text::extras(&column.kind),
                    metadata: match &column.kind {
                        ColumnKind::Metadata { key, .. } => Some(key.as_ref().unwrap_or(&column.name.text).clone()),
                        _ => None,
                    },
                    comment: column.comment.clone(),
                })),
                primary_key: table.primary_key.as_ref().map(|key| names(&key.columns)).unwrap_or_default(),
                partition_keys: names(&table.partition_keys),
                watermark: table.watermark.as_ref().map(|mark| (mark.column.text.clone(), mark.expr.text.clone())),
                comment: table.comment.clone(),
                options: table.options.iter().map(|(key, (value, _))| (key.clone(), shown(key, value))).collect(),
                ..listed
            },
        }
    }
}

fn listed_function(Function { name, kind, parameters, body, text, .. }: &Function) -> ListedFunction {
    let parameter = |Field { name, ty }: &Field| format!("{} {}", short_name(std::slice::from_ref(name)), ty.kind);
    ListedFunction {
        name: name.clone(),
        kind: match kind {
            FunctionKind::Scalar => "scalar",
            FunctionKind::Table => "table",
            FunctionKind::Aggregate => "aggregate",
        },
        language: if matches!(body, Ok(Body::Wasm { .. })) { "WASM" } else { "SQL" },
        signature: format!("{name}({})", Vec::from_iter(parameters.iter().map(parameter)).join(", ")),
        error: body.as_ref().err().cloned(),
        ddl: text.clone(),
    }
}
