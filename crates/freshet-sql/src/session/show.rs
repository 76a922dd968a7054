//! `SHOW` and `DESCRIBE`, with Flink's columns.

use freshet_data::{Field, Result, Scalar};
use freshet_expr::{call, literal};
use freshet_plan::secret::shown;

use super::{Rows, Session};
use crate::binder::{Schema, function_names};
use crate::catalog::Object;
use crate::catalog::text::{self, Purpose, extras};
use crate::syntax::ast::Path;
use crate::syntax::command::{Column, Filter, ObjectKind, Show, Subject};

pub fn list(column: &str, values: impl IntoIterator<Item = impl Into<String>>) -> Rows {
    Rows { columns: vec![column.into()], rows: values.into_iter().map(|value| vec![Some(value.into())]).collect() }
}

impl Session {
    pub(super) fn show(&self, Show { subject, filter }: &Show) -> Result<Rows> {
        let [catalog, database] = self.catalog.current();
        let mut rows = match subject {
            Subject::Catalogs => list("catalog name", self.catalog.catalogs()),
            Subject::CurrentCatalog => list("current catalog name", [catalog]),
            Subject::CurrentDatabase => list("current database name", [database]),
            Subject::Databases(name) => {
                list("database name", self.catalog.databases(name.as_ref().map_or(catalog, |name| &name.text))?)
            }
            Subject::Tables(database) => list("table name", self.object_names(database.as_ref(), None)?),
            Subject::Views(database) => {
                list("view name", self.object_names(database.as_ref(), Some(ObjectKind::View))?)
            }
            Subject::Functions { built_in } => {
                let built_in = function_names().into_iter().filter(|_| *built_in);
                let mut names: Vec<_> = self.catalog.function_names().collect();
                built_in.for_each(|name| names.push(name));
                names.sort_unstable();
                list("function name", names)
            }
            Subject::CreateFunction(name) => list("result", [&self.catalog.find_function(name)?.text]),
            Subject::Modules => list("module name", ["core"]),
            Subject::Settings => {
                let row = |(key, value): (&String, &String)| vec![Some(key.clone()), Some(shown(key, value))];
                Rows {
                    columns: vec!["key".into(), "value".into()],
                    rows: self.settings.values.iter().map(row).collect(),
                }
            }
            Subject::Columns(path) => self.describe(path)?,
            Subject::Create(kind, path) => {
                let (key, object) = self.catalog.find_kind(path, *kind)?;
                list("result", [text::create(&key, &object, self.catalog.is_temporary(&key), Purpose::Show)])
            }
        };
        if let Some(filter) = filter {
            let passing = rows.rows.iter().map(|row| passes(filter, row[0].as_deref().unwrap_or_default()));
            let mut passing = passing.collect::<Result<Vec<_>>>()?.into_iter();
            rows.rows.retain(|_| passing.next() == Some(true));
        }
        Ok(rows)
    }

    fn object_names(&self, database: Option<&Path>, kind: Option<ObjectKind>) -> Result<Vec<String>> {
        let database =
            database.map_or_else(|| Ok(self.catalog.current().clone()), |path| self.catalog.database(path))?;
        let objects = self.catalog.objects().filter(|(key, _)| key[..2] == database);
        let objects = objects.filter(|(_, object)| kind.is_none_or(|kind| object.kind() == kind));
        let mut names: Vec<_> = objects.map(|(key, _)| key[2].clone()).collect();
        if kind.is_none() {
            names.extend(self.catalog.external_tables(&database)?);
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn describe(&self, path: &Path) -> Result<Rows> {
        let row = |Field { name, ty }: &Field, mark: &str| {
            let nullable = if ty.nullable { "TRUE" } else { "FALSE" };
            vec![Some(name.clone()), Some(format!("{}{mark}", ty.kind)), Some(nullable.into()), None, None, None]
        };
        let mut columns = ["name", "type", "null", "key", "extras", "watermark"].map(String::from).to_vec();
        let (key, object) = self.catalog.find(path, self.catalog.current())?;
        let table = match &*object {
            Object::Table(table) => table,
            Object::View(view) => {
                let plan = self.bind(|binder| binder.stored_view(&key, view, path.span()))?;
                return Ok(Rows { columns, rows: plan.fields().iter().map(|field| row(field, "")).collect() });
            }
        };
        let Schema { columns: values, .. } = self.bind(|binder| binder.schema(&key[2], table))?;
        let has_comments = table.columns.iter().any(|column| column.comment.is_some());
        columns.extend(has_comments.then(|| "comment".into()));
        let key: Vec<_> =
            table.primary_key.iter().flat_map(|key| &key.columns).map(|name| name.text.as_str()).collect();
        let describe = |(column, (name, value)): (&Column, (String, freshet_expr::Expr))| {
            let watermark = table.watermark.as_ref().filter(|watermark| watermark.column.text == name);
            let proctime = value.args_of("PROCTIME").map(|_| " *PROCTIME*");
            let mut row = row(&Field::new(&name, value.ty), watermark.map(|_| " *ROWTIME*").or(proctime).unwrap_or(""));
            row[3] = key.contains(&name.as_str()).then(|| format!("PRI({})", key.join(", ")));
            row[4] = extras(&column.kind);
            row[5] = watermark.map(|watermark| watermark.expr.text.clone());
            row.extend(has_comments.then(|| column.comment.clone()));
            row
        };
        Ok(Rows { columns, rows: table.columns.iter().zip(values).map(describe).collect() })
    }
}

fn passes(Filter { pattern, negated, ignore_case }: &Filter, name: &str) -> Result<bool> {
    let text = |text: &str| literal::string(&if *ignore_case { text.to_lowercase() } else { text.into() });
    let like = call("LIKE", vec![text(name), text(pattern), literal::string("\\")])?;
    Ok(like.fold(&freshet_expr::Environment::default()).as_literal() == Some(&Scalar::Bool(!negated)))
}
