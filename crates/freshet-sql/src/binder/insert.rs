//! `INSERT`: fits a query's columns to a table's.

use std::collections::HashMap;

use freshet_data::{Error, Field, Result, Scalar, Span, SqlType};
use freshet_expr::{Expr, assign, cast};
use freshet_plan::{Table, WRITTEN_METADATA};

use super::scope::{check_distinct, unknown};
use super::table::at_option;
use super::{Binder, count, hints, parameter, project};
use crate::logical::{Plan, Sink};
use crate::syntax::ast::{self, Body, Item, Name, Path, Query};
use crate::syntax::command::{ColumnKind, Insert, TableDefinition};

impl Binder<'_> {
    pub fn insert(&mut self, insert: &Insert) -> Result<Sink> {
        let Insert { overwrite, table: path, hints, partition, columns, query } = insert;
        let (definition, used) = self.catalog.used_table(path)?;
        let definition = definition.with_options(hints::options(hints)?)?;
        self.uses.inserts.push(used);
        let input = self.result(query)?;
        let mut sink = self.sink(path, &definition, partition, columns, input, query)?;
        if let freshet_plan::Sink::Table(table) = &mut sink.target {
            if table.options.contains_key(Table::OVERWRITE) {
                let error = Error::invalid(format!("unknown option \"{}\"", Table::OVERWRITE));
                return Err(at_option(error, &definition.options, sink.span));
            }
            overwrite.map_or(Ok(()), |span| self.overwrite(table, partition).map_err(|error| error.at(span)))?;
        }
        Ok(sink)
    }

    fn overwrite(&mut self, table: &mut Table, partition: &[(Name, ast::Expr)]) -> Result<()> {
        let mut values = Vec::new();
        for Field { name, ty } in table.partition_keys.iter().map(|&key| &table.columns[key]) {
            let Some((_, written)) = partition.iter().find(|(key, _)| key.text == *name) else {
                values.clear();
                break;
            };
            let value = cast(self.constant_as(written, "a partition's value", &ty.kind)?, &ty.kind)?;
            values.push(self.fold(&value));
        }
        table.set_overwrite(&values);
        // It took all the other options a moment ago.
        if self.connectors.sink(table).is_err() {
            return Err(Error::invalid(format!("the connector of table \"{}\" cannot overwrite it", table.name)));
        }
        if !self.settings.job.batch {
            return Err(
                Error::invalid("INSERT OVERWRITE needs batch mode").with_hint("SET 'execution.runtime-mode' = 'batch'")
            );
        }
        Ok(())
    }

    /// Writes `input` to the `listed` columns, or else to all but those of `partition`.
    pub fn sink(
        &mut self,
        path: &Path,
        definition: &TableDefinition,
        partition: &[(Name, ast::Expr)],
        listed: &[Name],
        input: Plan,
        query: &Query,
    ) -> Result<Sink> {
        let span = path.span();
        let mut table = self.schema(&path.last().text, definition)?.table;
        let traits = self.connectors.sink(&table).map_err(|error| at_option(error, &definition.options, span))?;
        let metadata = written_metadata(definition, &traits.metadata).map_err(|error| error.at(span))?;
        let physical = table.columns.len();
        table.columns.extend(metadata.iter().map(|(declared, _)| declared.clone()));
        check_distinct("column", partition.iter().map(|(name, _)| name).chain(listed))?;
        let positions: HashMap<_, _> = table.columns.iter().map(|field| field.name.as_str()).zip(0_usize..).collect();
        let position = |name: &Name| match positions.get(name.text.as_str()) {
            Some(position) => Ok(*position),
            None if definition.columns.iter().any(|column| column.name.text == name.text) => {
                Err(Error::invalid("a computed or virtual column cannot be written").at(name.span))
            }
            None => Err(unknown("column", name, table.columns.iter().map(|field| field.name.as_str()))),
        };

        let mut values = vec![None; table.columns.len()];
        for (name, written) in partition {
            let position = position(name)?;
            if !table.partition_keys.contains(&position) {
                return Err(
                    Error::invalid(format!("\"{}\" is not a partition key of \"{path}\"", name.text)).at(name.span)
                );
            }
            let kind = &table.columns[position].ty.kind;
            let value = cast(self.constant_as(written, "a partition's value", kind)?, kind);
            values[position] = Some(value.map_err(|error| error.at(written.span))?);
        }
        let targets: Vec<_> = match listed {
            [] => {
                let declared = definition.columns.iter().filter_map(|column| position(&column.name).ok());
                declared.filter(|&position| values[position].is_none()).collect()
            }
            _ => listed.iter().map(position).collect::<Result<_>>()?,
        };
        if targets.len() != input.width() {
            let names: Vec<_> = targets.iter().map(|&position| table.columns[position].name.as_str()).collect();
            let message =
                format!("the query has {}, but \"{path}\" takes {}", count(input.width(), "column"), targets.len());
            return Err(Error::invalid(message).with_hint(format!("it takes {}", names.join(", "))).at(query.span));
        }
        for (index, position) in targets.into_iter().enumerate() {
            let Field { name, ty } = &table.columns[position];
            let given = parameter::typed_column(query, index, input.width(), &ty.kind).transpose()?;
            let value = assign(given.unwrap_or_else(|| input.column(index)), &ty.kind);
            let place = column_span(query, index, input.width());
            values[position] = Some(value.map_err(|error| error.context(format!("column \"{name}\"")).at(place))?);
        }
        let column = |(Field { name, ty }, value): (&Field, Option<Expr>)| match value {
            Some(value) => Ok((name.clone(), value)),
            None if ty.nullable => Ok((name.clone(), Expr::literal(Scalar::Null, ty.clone()))),
            None => Err(Error::invalid(format!("column \"{name}\" is NOT NULL, and gets no value")).at(span)),
        };
        let mut columns: Vec<_> = table.columns.iter().zip(values).map(column).collect::<Result<_>>()?;
        for (position, (_, taken)) in (physical..).zip(metadata) {
            let (name, value) = &mut columns[position];
            let converted = cast(value.clone(), &taken.ty.kind);
            *value = converted.map_err(|error| error.context(format!("column \"{name}\"")).at(span))?;
            table.columns[position] = taken;
        }
        Ok(Sink { input: project(input, columns, span), target: freshet_plan::Sink::Table(table), span })
    }
}

/// Each metadata column that is not virtual: as it is declared, and as the connector takes it.
fn written_metadata(definition: &TableDefinition, writable: &[(&str, SqlType)]) -> Result<Vec<(Field, Field)>> {
    let mut written = Vec::new();
    for column in &definition.columns {
        let ColumnKind::Metadata { ty, key, is_virtual: false } = &column.kind else { continue };
        let (name, key) = (&column.name.text, key.as_ref().unwrap_or(&column.name.text));
        let Some((_, taken)) = writable.iter().find(|(offered, _)| offered == key) else {
            let error = Error::invalid(format!("the metadata column \"{name}\" cannot be written"));
            return Err(error.with_hint("declare it VIRTUAL"));
        };
        written.push((Field::new(name, ty.clone()), Field::new(format!("{WRITTEN_METADATA}{key}"), taken.clone())));
    }
    Ok(written)
}

/// Where a column of the query's result is written, as nearly as is plain to see.
fn column_span(query: &Query, index: usize, width: usize) -> Span {
    match &query.body {
        Body::Select(select) if select.items.len() == width => match &select.items[index] {
            Item::Expr(expr, _) => expr.span,
            Item::Star(_, span) => *span,
        },
        Body::Values(rows) => rows[0].0[index].span,
        _ => query.span,
    }
}
