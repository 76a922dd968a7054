//! A table's definition: checks it, and makes a scan of it.

use freshet_data::{Error, Field, Result, Span, SqlType, TypeKind};
use freshet_expr::{Expr, cast};
use freshet_plan::{Table, TableColumn};

use super::Binder;
use super::expr::{Rows, one_row};
use super::scope::{Scope, check_distinct, unknown};
use crate::catalog::is_stored;
use crate::logical::{Plan, Scan};
use crate::syntax::ast::{self, Name};
use crate::syntax::command::{Column, ColumnKind, Options, TableDefinition, Watermark};
use crate::syntax::unsupported;

/// What a definition means.
pub struct Schema {
    pub table: Table,
    /// Every column, over the physical and metadata ones in their declared order and types.
    pub columns: Vec<(String, Expr)>,
    /// The event-time column, and the watermark over `columns`.
    pub watermark: Option<(usize, Expr)>,
}

fn stored_type(column: &Column) -> Option<&SqlType> {
    match &column.kind {
        ColumnKind::Physical(ty) | ColumnKind::Metadata { ty, .. } => Some(ty),
        ColumnKind::Computed(_) => None,
    }
}

fn metadata_key(column: &Column) -> Option<&str> {
    match &column.kind {
        ColumnKind::Metadata { key, .. } => Some(key.as_deref().unwrap_or(&column.name.text)),
        _ => None,
    }
}

fn scope_of<'a>(columns: impl Iterator<Item = (&'a String, &'a SqlType)>) -> Scope {
    let columns = columns.enumerate().map(|(position, (name, ty))| (name.clone(), Expr::column(position, ty.clone())));
    Scope::new(Vec::new(), columns)
}

impl Binder<'_> {
    pub fn schema(&mut self, name: &str, definition: &TableDefinition) -> Result<Schema> {
        let declared = &definition.columns;
        check_distinct("column", declared.iter().map(|column| &column.name))?;
        let keys = declared.iter().filter_map(|column| Some((metadata_key(column)?, column.name.span)));
        check_distinct("the metadata", &keys.map(|(key, span)| Name { text: key.into(), span }).collect::<Vec<_>>())?;

        let stored = scope_of(declared.iter().filter_map(|column| Some((&column.name.text, stored_type(column)?))));
        let mut columns = Vec::new();
        for Column { name, kind, .. } in declared {
            let value = match kind {
                ColumnKind::Computed(expr) => {
                    self.row_expr(&stored, &expr.tree, "a computed column").map_err(|error| {
                        let is_meant =
                            |other: &Column| error.message() == format!("unknown column \"{}\"", other.name.text);
                        let hint = "a computed column cannot read another; repeat its expression";
                        if declared.iter().any(is_meant) { error.with_hint(hint) } else { error }
                    })?
                }
                _ => stored.columns.get(name)?.clone(),
            };
            if value.ty.kind == TypeKind::Null {
                let error = Error::invalid(format!("column \"{}\" has no type", name.text)).at(name.span);
                return Err(error.with_hint("write CAST(NULL AS a type)"));
            }
            columns.push((name.text.clone(), value));
        }

        let physical = declared.iter().filter_map(|column| match &column.kind {
            ColumnKind::Physical(ty) => Some(Field::new(&column.name.text, ty.clone())),
            _ => None,
        });
        let physical: Vec<_> = physical.collect();
        let positions = |names: &[Name], role: &str| -> Result<Vec<usize>> {
            check_distinct("column", names)?;
            let position = |name: &Name| match physical.iter().position(|field| field.name == name.text) {
                Some(position) => Ok(position),
                None if declared.iter().any(|column| column.name.text == name.text) => {
                    Err(Error::invalid(format!("a computed or metadata column cannot be {role}")).at(name.span))
                }
                None => Err(unknown("column", name, physical.iter().map(|field| field.name.as_str()))),
            };
            names.iter().map(position).collect()
        };
        let table = Table {
            name: name.into(),
            primary_key: definition
                .primary_key
                .as_ref()
                .map(|key| positions(&key.columns, "in a primary key"))
                .transpose()?,
            partition_keys: positions(&definition.partition_keys, "a partition key")?,
            options: definition.options.iter().map(|(key, (value, _))| (key.clone(), value.clone())).collect(),
            columns: physical,
        };
        let watermark =
            definition.watermark.as_ref().map(|watermark| self.watermark(watermark, &columns)).transpose()?;
        Ok(Schema { table, columns, watermark })
    }

    fn row_expr(&mut self, scope: &Scope, expr: &ast::Expr, clause: &'static str) -> Result<Expr> {
        if expr.any(&ast::Expr::is_subquery) {
            return Err(unsupported(format!("a subquery in {clause}")).at(expr.span));
        }
        self.expr(&mut Rows::new(&one_row(expr.span), scope, None, clause), expr)
    }

    fn watermark(&mut self, watermark: &Watermark, columns: &[(String, Expr)]) -> Result<(usize, Expr)> {
        let Watermark { column: name, expr: written } = watermark;
        let scope = scope_of(columns.iter().map(|(name, expr)| (name, &expr.ty)));
        let position = scope.columns.get(name)?.as_column().unwrap_or_default();
        let time = &columns[position].1;
        if time.args_of("PROCTIME").is_some() {
            return Err(Error::invalid("a processing-time column needs no watermark").at(name.span));
        }
        if !matches!(time.ty.kind, TypeKind::Timestamp(..=3) | TypeKind::TimestampLtz(..=3)) {
            let hint = match time.ty.kind {
                TypeKind::Timestamp(_) => "declare it as TIMESTAMP(3)",
                TypeKind::TimestampLtz(_) => "declare it as TIMESTAMP_LTZ(3)",
                _ => "add a computed column with TO_TIMESTAMP or TO_TIMESTAMP_LTZ, and use that",
            };
            let message = format!(
                "event time needs a timestamp of precision 3 or less, but \"{}\" is {}",
                name.text, time.ty.kind
            );
            return Err(Error::invalid(message).with_hint(hint).at(name.span));
        }
        let expr = self.row_expr(&scope, &written.tree, "a watermark")?;
        match (&time.ty.kind, &expr.ty.kind) {
            (TypeKind::Timestamp(_), TypeKind::Timestamp(..=3))
            | (TypeKind::TimestampLtz(_), TypeKind::TimestampLtz(..=3)) => Ok((position, expr)),
            (time, other) => {
                Err(Error::invalid(format!("the watermark is {other}, but its column is {time}")).at(written.tree.span))
            }
        }
    }

    pub(super) fn scan(
        &mut self,
        name: &str,
        definition: &TableDefinition,
        hinted: Options,
        span: Span,
    ) -> Result<Plan> {
        let mut definition = definition.with_options(hinted)?;
        if !self.settings.job.batch {
            read_event_time_in_milliseconds(&mut definition);
        }
        let Schema { table, mut columns, watermark } = self.schema(name, &definition)?;
        if let Some((time, _)) = watermark.as_ref().filter(|_| !self.settings.job.batch) {
            let computed = &mut columns[*time].1;
            *computed = cast(computed.clone(), &computed.ty.kind.in_milliseconds())?;
        }
        let metadata = self.connectors.metadata(&table).map_err(|error| at_option(error, &definition.options, span))?;
        let (mut read, mut stored, mut physical) = (Vec::new(), Vec::new(), 0..);
        for (column, declared) in definition.columns.iter().filter_map(|column| Some((column, stored_type(column)?))) {
            let (source, ty) = match metadata_key(column) {
                None => (TableColumn::Physical(physical.next().unwrap_or_default()), declared.clone()),
                Some(key) => match metadata.iter().find(|(offered, _)| *offered == key) {
                    Some((_, ty)) => (TableColumn::Metadata(key.into()), ty.clone()),
                    None => return Err(unknown_metadata(key, &metadata).at(column.name.span)),
                },
            };
            let value = cast(Expr::column(read.len(), ty.clone()), &declared.kind);
            stored.push(value.map_err(|error| error.at(column.name.span))?);
            read.push((source, ty));
        }
        let columns = columns.into_iter().map(|(name, expr)| (name, expr.substitute(&stored))).collect();
        let bad_records = self.bad_records(&definition.options, span)?;
        let standby = self.standby(&table, &definition, span)?;
        Ok(Plan::scan(Scan { table, read, columns, watermark, bad_records, standby }, span))
    }
}

/// As in Flink, a stream's event time has three digits after the point, however few its column is declared with.
fn read_event_time_in_milliseconds(definition: &mut TableDefinition) {
    let Some(watermark) = &definition.watermark else { return };
    let column = definition.columns.iter_mut().find(|column| column.name.text == watermark.column.text);
    if let Some(Column { kind: ColumnKind::Physical(ty) | ColumnKind::Metadata { ty, .. }, .. }) = column {
        ty.kind = ty.kind.in_milliseconds();
    }
}

/// Points a connector's error at the option that it names, or else at the use of the table.
pub fn at_option(error: Error, options: &Options, span: Span) -> Error {
    let mention =
        |(key, (_, span)): (&String, &(String, Span))| Some((error.message().find(&format!("\"{key}\""))?, *span));
    let in_script = options.iter().filter(|(_, (_, place))| !is_stored(*place));
    let place = in_script.filter_map(mention).min_by_key(|(offset, _)| *offset).map_or(span, |(_, span)| span);
    error.at(place)
}

fn unknown_metadata(key: &str, offered: &[(&str, SqlType)]) -> Error {
    let keys: Vec<_> = offered.iter().map(|(key, _)| *key).collect();
    let hint = if keys.is_empty() { "it has none".into() } else { format!("it has {}", keys.join(", ")) };
    Error::invalid(format!("the table's connector has no metadata \"{key}\"")).with_hint(hint).suggest(key, keys)
}
