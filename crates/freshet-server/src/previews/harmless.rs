//! Makes a job's graph into one that only shows what one of its sinks would be given.
//!
//! The graph is planned as for the real job, so it has the same mistakes, casts and constraints. Then all that does not
//! lead to that sink is removed. Invariant: the result names no table to write, not even for bad records.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use freshet_api::{PastedFormat, PastedRows, PreviewPlan};
use freshet_connectors::Registry;
use freshet_data::{Error, Field, Result, SqlType, TypeKind};
use freshet_plan::{BadRecords, JobGraph, Node, Operator, Sink, Source, Table, TableColumn, WRITTEN_METADATA};
use freshet_sql::ListedObject;

/// Longer than any preview, so that its state is never stored while it runs.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(24 * 3600);

pub fn graph(
    job: &JobGraph,
    sink: usize,
    pasted: &BTreeMap<&str, Pasted<'_>>,
    plan: &mut PreviewPlan,
) -> Result<JobGraph> {
    let (mut graph, mut notes) = (leading_to(job, sink), BTreeSet::new());
    pasted.iter().filter(|(_, rows)| rows.has_namesakes).try_for_each(|(name, _)| check_one_is_read(&graph, name))?;
    for Node { operator, schema, .. } in &mut graph.nodes {
        let mut note = |table: &Table, text: &str| notes.insert(format!("table \"{}\" {text}", table.name));
        match operator {
            Operator::Source(source) => match pasted.get(source.table.name.as_str()) {
                Some(rows) => {
                    let columns = source.columns.iter_mut().zip(schema.iter().map(|field| &field.ty));
                    rows.put_in(&mut source.table, columns)?;
                    (source.bounded, source.standby, source.bad_records) = (true, None, BadRecords::Fail);
                    note(&source.table, "is read from pasted rows");
                }
                None => without_trace(source)?.into_iter().for_each(|text| _ = note(&source.table, text)),
            },
            Operator::LookupJoin(join) => {
                let dimension = &mut join.dimension;
                if let Some(rows) = pasted.get(dimension.table.name.as_str()) {
                    rows.put_in(
                        &mut dimension.table,
                        dimension.columns.iter_mut().map(|(column, field)| (column, &field.ty)),
                    )?;
                    note(&dimension.table, "is looked up in pasted rows");
                }
            }
            Operator::Sink(target) => {
                if let Sink::Table(table) = std::mem::replace(target, Sink::Client) {
                    note(&table, "is not written");
                    plan.key = table.primary_key.unwrap_or_default();
                    schema.iter_mut().for_each(|field| field.name = field.name.replace(WRITTEN_METADATA, ""));
                }
            }
            _ => {}
        }
    }
    plan.notes = notes.into_iter().collect();
    // A result goes to its client from one task.
    graph.chains.iter_mut().for_each(|chain| chain.single = true);
    let settings = &mut graph.settings;
    (settings.preview, settings.parallelism, settings.checkpoint_interval) = (true, Some(1), CHECKPOINT_INTERVAL);
    settings.placements.clear();
    Ok(graph)
}

/// Pasted rows name their table without its database.
fn check_one_is_read(graph: &JobGraph, name: &str) -> Result<()> {
    let read = graph.nodes.iter().filter_map(|node| match &node.operator {
        Operator::Source(source) => Some(&source.table),
        Operator::LookupJoin(join) => Some(&join.dimension.table),
        _ => None,
    });
    if BTreeSet::from_iter(read.filter(|table| table.name == name).map(|table| &table.options)).len() > 1 {
        return Err(Error::invalid(format!("there are rows for \"{name}\", and this reads two tables of that name"))
            .with_hint("declare one under another name, with CREATE TEMPORARY TABLE and LIKE"));
    }
    Ok(())
}

/// The graph with only `sink` and the nodes that feed it.
fn leading_to(job: &JobGraph, sink: usize) -> JobGraph {
    let mut needed = vec![false; job.nodes.len()];
    needed[sink] = true;
    for node in (0..=sink).rev() {
        if needed[node] {
            job.nodes[node].inputs.iter().for_each(|input| needed[input.node] = true);
        }
    }
    let kept: Vec<_> = (0..=sink).filter(|&node| needed[node]).collect();
    let place = |node: usize| kept.binary_search(&node).ok();
    let (mut nodes, mut chains): (Vec<_>, _) =
        (kept.iter().map(|&node| job.nodes[node].clone()).collect(), job.chains.clone());
    nodes
        .iter_mut()
        .flat_map(|node| &mut node.inputs)
        .for_each(|input| input.node = place(input.node).expect("it is needed"));
    chains.retain_mut(|chain| {
        chain.nodes = chain.nodes.iter().copied().filter_map(place).collect();
        !chain.nodes.is_empty()
    });
    JobGraph { settings: job.settings.clone(), nodes, chains, unshared: None }
}

/// Says how the source then differs from the job's.
fn without_trace(source: &mut Source) -> Result<Vec<&'static str>> {
    if let Some(standby) = source.standby.take().filter(|standby| standby.chosen == Some(true)) {
        source.table.options = standby.options;
    }
    let mut notes = Vec::from_iter(Registry::for_preview(&mut source.table)?);
    source.bounded |= !notes.is_empty();
    if source.dead_letters().is_some() {
        source.bad_records = BadRecords::Skip;
        notes.push("has its bad records skipped, not written to its dead-letter table");
    }
    Ok(notes)
}

/// Rows for one table.
pub struct Pasted<'a> {
    rows: &'a PastedRows,
    /// The key and the name of each of its metadata columns.
    metadata: BTreeSet<(String, String)>,
    /// Whether several databases have a table of its name.
    has_namesakes: bool,
}

impl<'a> Pasted<'a> {
    /// A misspelt name must not leave the real table to be read.
    pub fn new(known: &[ListedObject], name: &str, rows: &'a PastedRows) -> Result<Self> {
        let tables = known.iter().filter(|object| !object.is_view);
        let named: Vec<_> = tables.clone().filter(|table| table.name[2] == name).collect();
        if named.is_empty() {
            let error = Error::invalid(format!("there are rows for \"{name}\", which is not a table"));
            return Err(error.suggest(name, tables.map(|table| table.name[2].as_str())));
        }
        let metadata = named
            .iter()
            .flat_map(|table| &table.columns)
            .filter_map(|column| Some((column.metadata.clone()?, column.name.clone())));
        Ok(Self {
            rows,
            metadata: metadata.collect(),
            has_namesakes: named.iter().any(|table| table.name != named[0].name),
        })
    }

    /// Whether the rows can hold a value for this column. In CSV, only a header can say so.
    fn may_give(&self, column: &str) -> bool {
        let first = self.rows.text.trim_start_matches('\u{feff}').trim_start().lines().next().unwrap_or_default();
        self.rows.format == PastedFormat::Json
            || first.split(',').any(|cell| cell.trim().trim_matches('"').eq_ignore_ascii_case(column))
    }

    /// Metadata that the rows give becomes physical columns, after the others. `read` are the job's columns of the table.
    fn put_in<'c>(
        &self,
        table: &mut Table,
        read: impl Iterator<Item = (&'c mut TableColumn, &'c SqlType)>,
    ) -> Result<()> {
        let (physical, given): (_, Vec<_>) =
            (table.columns.len(), self.metadata.iter().filter(|(_, name)| self.may_give(name)).collect());
        table.columns.extend(given.iter().map(|(_, name)| Field::new(name, TypeKind::STRING.nullable())));
        for (column, ty) in read {
            let TableColumn::Metadata(key) = column else { continue };
            let Some(at) = given.iter().position(|(given, _)| given == key) else {
                let name = self.metadata.iter().find(|(other, _)| other == key).map_or(&*key, |(_, name)| name);
                let message =
                    format!("the rows for \"{}\" lack the metadata column \"{name}\", which is read", table.name);
                return Err(Error::invalid(message)
                    .with_hint("start them with a header that names it and the physical columns"));
            };
            (table.columns[physical + at].ty, *column) = (ty.clone(), TableColumn::Physical(physical + at));
        }
        let format = if self.rows.format == PastedFormat::Csv { "csv" } else { "json" };
        freshet_connectors::paste(table, format, &self.rows.text);
        Ok(())
    }
}
