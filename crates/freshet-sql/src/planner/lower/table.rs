//! Reading and writing tables.

use std::sync::Arc;

use freshet_data::{Error, Field, Layout, Result, Span, TypeKind};
use freshet_expr::{Expr, call, cast, literal};
use freshet_plan::{Calc, Changelog, Operator, Source, Table, TableColumn, Watermark, is_of_the_row, parse_duration};

use super::roles::Role;
use super::{Lowered, Lowering};
use crate::logical::{Scan, Sink};
use crate::planner::exprs::bigint;
use crate::planner::physical::{OF_CHANGE, Step};
use crate::planner::{LengthEnforcer, NotNullEnforcer};

const IDLE_TIMEOUT: &str = "scan.watermark.idle-timeout";

impl Lowering<'_> {
    /// A source, then what turns its upserts into whole changes, then the declared columns.
    pub(super) fn scan(&mut self, scan: &Arc<Scan>, span: Span) -> Result<Lowered> {
        if let Some((_, lowered)) = self.scans.iter().find(|(other, _)| other == scan) {
            return Ok(lowered.clone());
        }
        let table = &scan.table;
        let traits = self.connectors.source(table)?;
        if self.batch() && (!traits.bounded || traits.changelog != Changelog::InsertOnly) {
            let fault = if traits.bounded { "holds updates and deletes" } else { "has no end" };
            return Err(Error::invalid(format!("table \"{}\" {fault}, so batch mode cannot read it", table.name))
                .with_hint("SET 'execution.runtime-mode' = 'streaming'"));
        }
        let name = |column: &TableColumn| match column {
            TableColumn::Physical(index) => table.columns[*index].name.clone(),
            TableColumn::Metadata(key) => key.clone(),
        };
        let mut fields: Vec<_> = scan.read.iter().map(|(column, ty)| Field::new(name(column), ty.clone())).collect();
        let mut declared: Vec<_> = scan.columns.iter().map(|(_, expr)| self.settings.fold(expr)).collect();
        let plain = vec![Role::default(); fields.len()];
        let mut roles: Vec<_> = declared.iter().map(|expr| Role::of(expr, &plain)).collect();

        let columns = scan.read.iter().map(|(column, _)| column.clone()).collect();
        let mut source = Source {
            table: table.clone(),
            columns,
            computed: Vec::new(),
            watermark: None,
            limit: None,
            filters: Vec::new(),
            bad_records: scan.bad_records.clone(),
            bounded: traits.bounded,
            upserts: traits.changelog == Changelog::Upsert,
            standby: scan.standby.clone(),
        };
        if let Some((time, expr)) = scan.watermark.as_ref().filter(|_| !self.batch()) {
            let place = declared[*time].as_column().unwrap_or_else(|| {
                let computed = Expr::column(fields.len(), declared[*time].ty.clone());
                fields.push(Field::new(&scan.columns[*time].0, computed.ty.clone()));
                source.computed.push(std::mem::replace(&mut declared[*time], computed));
                fields.len() - 1
            });
            let idle_timeout = match table.options.get(IDLE_TIMEOUT) {
                Some(text) => Some(parse_duration(text).map_err(|error| error.context(format!("\"{IDLE_TIMEOUT}\"")))?),
                None => self.settings.idle_timeout,
            };
            let expr = self.settings.fold(&in_milliseconds(expr.substitute(&declared))?);
            source.watermark =
                Some(Watermark { time: place, expr, idle_timeout: idle_timeout.filter(|t| !t.is_zero()) });
            roles[*time] = Role::EVENT_TIME;
        }

        let has_repeats = traits.changelog == Changelog::Retract && self.settings.cdc_events_duplicate;
        if traits.changelog == Changelog::Retract && !has_repeats {
            let describes_change = |part: &Expr| {
                let column = part.as_column().and_then(|column| source.columns.get(column));
                matches!(column, Some(TableColumn::Metadata(key)) if !is_of_the_row(key))
            };
            // Event time must stay that of each change, for it to move the watermark and to end a version.
            let time = scan.watermark.as_ref().map(|(time, _)| *time);
            for (_, expr) in declared.iter_mut().enumerate().filter(|(index, _)| Some(*index) != time) {
                *expr = expr
                    .replace(&mut |part| describes_change(part).then(|| call(OF_CHANGE, vec![part.clone()]).ok())?);
            }
        }

        let key = crate::planner::physical::primary_key(&source);
        let step = Step::new(Operator::Source(source), &[], fields.clone(), span);
        let mut step = self.steps.add(Step { changelog: traits.changelog, single: traits.single_reader, ..step });
        if traits.changelog == Changelog::Upsert || has_repeats {
            let keys = key.ok_or_else(|| {
                Error::invalid(format!("table \"{}\" replaces rows by key, so it needs a PRIMARY KEY", table.name))
            })?;
            step = self.add(Step::new(Operator::Normalize { keys }, &[step], fields, span), [None; 2]);
        }
        let fields = scan.columns.iter().map(|(name, expr)| Field::new(name, expr.ty.clone())).collect();
        let calc = Operator::Calc(Calc { filter: None, projections: declared });
        let lowered = Lowered { step: self.steps.add(Step::new(calc, &[step], fields, span)), roles: roles.into() };
        self.scans.push((scan.clone(), lowered.clone()));
        Ok(lowered)
    }

    pub(super) fn sink(&mut self, sink: &Sink, input: usize) -> Result<()> {
        let columns = self.steps[input].columns();
        let (calc, fields, changelog) = match &sink.target {
            freshet_plan::Sink::Client => {
                (Calc { filter: None, projections: columns }, sink.input.fields(), Changelog::Retract)
            }
            freshet_plan::Sink::Table(table) => {
                let changelog = self.connectors.sink(table)?.changelog;
                if changelog == Changelog::InsertOnly {
                    self.require_inserts(input, &format!("table \"{}\"", table.name)).map_err(|error| {
                        error.with_hint(
                            "aggregate or join by window, use batch mode, or write to a table that takes changes",
                        )
                    })?;
                }
                (self.enforce_constraints(table, columns)?, &table.columns[..], changelog)
            }
        };
        let input = self.steps.add(Step::new(Operator::Calc(calc), &[input], fields.to_vec(), sink.span));
        let mut target = sink.target.clone();
        // Rows with the same labels are one gauge, so their changes need the care that those of one key get.
        if let freshet_plan::Sink::Table(table) = &mut target
            && table.is_gauges()
        {
            table.primary_key = Some(table.gauge_labels());
        }
        let step = Step::new(Operator::Sink(target), &[input], fields.to_vec(), sink.span);
        self.steps.add(Step { changelog, ..step });
        Ok(())
    }

    fn enforce_constraints(&self, table: &Table, mut columns: Vec<Expr>) -> Result<Calc> {
        let mut conditions = Vec::new();
        for (field, column) in table.columns.iter().zip(&mut columns) {
            let check = |condition, fault: &str, setting: &str| {
                let message = format!("column \"{}\" of table \"{}\" {fault}; {setting}", field.name, table.name);
                call("$CHECK", vec![condition, literal::string(&message)])
            };
            if !field.ty.nullable && column.ty.nullable {
                let present = call("IS NOT NULL", vec![column.clone()])?;
                conditions.push(match self.settings.not_null_enforcer {
                    NotNullEnforcer::Drop => present,
                    NotNullEnforcer::Error => check(
                        present,
                        "is NOT NULL, but was given a NULL",
                        "SET 'table.exec.sink.not-null-enforcer' = 'DROP' to leave such rows out",
                    )?,
                });
            }
            let (length, comparison) = match field.ty.kind {
                TypeKind::Char(length) | TypeKind::Binary(length) => (length, "="),
                TypeKind::Varchar(length) | TypeKind::Varbinary(length) if length < TypeKind::MAX_LENGTH => {
                    (length, "<=")
                }
                _ => continue,
            };
            // A source does not hold text to its declared length, so the column's own type proves nothing.
            let unbounded = if field.ty.kind.is_text() { TypeKind::STRING } else { TypeKind::BYTES };
            let mut value = column.clone();
            value.ty.kind = unbounded;
            match self.settings.length_enforcer {
                LengthEnforcer::Ignore => {}
                LengthEnforcer::TrimPad => *column = cast(value, &field.ty.kind)?,
                LengthEnforcer::Error => {
                    let (text, per_unit) = match field.ty.kind.is_text() {
                        true => (value, 1),
                        false => (call("HEX", vec![value])?, 2),
                    };
                    let sides = vec![call("CHAR_LENGTH", vec![text])?, bigint(i64::from(length) * per_unit)];
                    conditions.push(check(
                        call(comparison, sides)?,
                        &format!("is {}, but was given a value of another length", field.ty.kind),
                        "SET 'table.exec.sink.type-length-enforcer' = 'TRIM_PAD' to make values fit",
                    )?);
                }
            }
        }
        Ok(Calc { filter: (!conditions.is_empty()).then(|| Expr::and(conditions)), projections: columns })
    }
}

/// A timestamp at a precision that is held in milliseconds.
pub(super) fn in_milliseconds(time: Expr) -> Result<Expr> {
    let kind = time.ty.kind.in_milliseconds();
    if time.ty.layout() == Layout::Int { Ok(time) } else { cast(time, &kind) }
}
