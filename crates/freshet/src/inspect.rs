//! `freshet inspect`: what a checkpoint holds.
//!
//! Each table of each operator becomes a SQL table. Those that a query reads are copied to temporary Parquet files, and the
//! query runs on them as an ordinary batch job.

use std::path::Path;

use freshet_connectors::{PathPolicy, Registry, SinkId, SinkWriter};
use freshet_coordinator::Saved;
use freshet_data::{ChangeBatch, Error, Field, Result, SqlType, TypeKind};
use freshet_expr::Environment;
use freshet_plan::{JobGraph, Table};
use freshet_sql::{Outcome, Rows, Session};
use freshet_upgrade::{Described, column_names, operators, stored_graph};
use freshet_worker::{Inspector, STATE_BYTES, StoredState, StoredTable, WorkDir};
use tokio::task::block_in_place;

use crate::diagnostic::{Failure, note};
use crate::local::Memory;
use crate::output::{self, OutputFormat, Printer};
use crate::runner::{Runner, RunnerOptions};
use crate::script::{Script, Settings};

#[derive(clap::Args)]
pub struct InspectArgs {
    /// The URL of a savepoint or a retained checkpoint, or the --storage of `freshet run`
    checkpoint: String,
    /// List each table's N largest keys
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "10", conflicts_with = "query")]
    largest_keys: Option<u32>,
    /// Run SQL on the tables that are listed without this option
    #[arg(long, value_name = "SQL")]
    query: Option<String>,
    /// How to print results [default: table on a terminal, else tsv]
    #[arg(long, value_name = "FORMAT")]
    output: Option<OutputFormat>,
    #[command(flatten)]
    memory: Memory,
}

/// A table of an operator, as SQL sees it.
struct Shown {
    node: usize,
    stored: StoredTable,
    table: Table,
}

struct Inspection {
    saved: Saved,
    graph: JobGraph,
    names: Vec<Vec<String>>,
    dir: WorkDir,
    memory: u64,
}

pub async fn run(args: InspectArgs) -> Result<(), Failure> {
    let (saved, format) = (Saved::open(&args.checkpoint).await?, args.output.unwrap_or_default());
    let (graph, operators) = (stored_graph(&saved.checkpoint)?, operators(&saved.checkpoint)?);
    let memory = args.memory.apply();
    let budget = freshet_worker::MemoryBudget::new(usize::try_from(memory).unwrap_or(usize::MAX));
    // The folders of jobs, scripts and savepoints are all two below the top of their storage.
    let graph = freshet_worker::link_functions(graph, &saved.folder.parent().parent(), budget);
    let dir = WorkDir::create(&std::env::temp_dir())?;
    let inspection = Inspection { names: column_names(&graph), saved, graph, dir, memory };
    let tables = block_in_place(|| inspection.tables(&operators))?;
    match args.query.or_else(|| args.largest_keys.map(|count| largest_keys(&tables, count))) {
        None => output::print_rows(format, &summary(&inspection.saved, &operators, &tables)),
        Some(query) if query.is_empty() => {
            note("The checkpoint has no state by key.");
            Ok(())
        }
        Some(query) => inspection.query(&tables, query, format).await,
    }
}

fn summary(saved: &Saved, operators: &[Described], tables: &[Shown]) -> Rows {
    let row = |operator: &Described| {
        let own = tables.iter().filter(|shown| shown.node == operator.node || operator.marks.contains(&shown.node));
        let names: Vec<_> = own.map(|shown| shown.table.name.as_str()).collect();
        let watermark = jiff::Timestamp::from_millisecond(saved.checkpoint.nodes[operator.node].watermark).ok();
        let (bytes, watermark) = (operator.bytes.to_string(), watermark.map(|time| time.to_string()));
        vec![Some(operator.name.clone()), Some(bytes), watermark, Some(names.join(", "))]
    };
    Rows {
        columns: ["operator", "bytes", "watermark", "tables"].map(Into::into).into(),
        rows: operators.iter().map(row).collect(),
    }
}

fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn largest_keys(tables: &[Shown], count: u32) -> String {
    let of_table = |Shown { stored, table, .. }: &Shown| {
        let keys = Vec::from_iter(stored.fields[..stored.keys].iter().map(|field| identifier(&field.name))).join(", ");
        let (label, name) = (literal(&table.name), identifier(&table.name));
        format!(
            "(SELECT CAST({label} AS STRING) AS `table`, CAST(ROW({keys}) AS STRING) AS `key`, COUNT(*) AS `entries`, \
             SUM({STATE_BYTES}) AS `bytes` FROM {name} GROUP BY {keys} \
             ORDER BY `bytes` DESC, `entries` DESC, `key` LIMIT {count})"
        )
    };
    let parts: Vec<_> = tables.iter().filter(|shown| shown.stored.keys > 0).map(of_table).collect();
    if parts.is_empty() {
        return String::new();
    }
    format!("SELECT * FROM ({}) ORDER BY `table`, `bytes` DESC, `entries` DESC, `key`", parts.join(" UNION ALL "))
}

fn definition(table: &Table) -> String {
    let columns = table.columns.iter().map(|field| format!("{} {}", identifier(&field.name), field.ty));
    let options = table.options.iter().map(|(key, value)| format!("{} = {}", literal(key), literal(value)));
    let [columns, options] = [Vec::from_iter(columns), Vec::from_iter(options)].map(|list| list.join(", "));
    format!("CREATE TABLE {} ({columns}) WITH ({options});", identifier(&table.name))
}

impl Inspection {
    fn restore(&self, wanted: &[usize]) -> Result<StoredState<'_>> {
        let memory = usize::try_from(self.memory).unwrap_or(usize::MAX);
        let stored = (&self.graph, &self.saved.checkpoint, &self.names[..]);
        StoredState::restore(stored, wanted, &self.saved.folder, self.dir.path(), memory)
    }

    /// Reads no state.
    fn tables(&self, operators: &[Described]) -> Result<Vec<Shown>> {
        let (empty, mut tables) = (self.restore(&[])?, Vec::new());
        for &node in operators.iter().flat_map(|operator| std::iter::once(&operator.node).chain(&operator.marks)) {
            if tables.iter().any(|shown: &Shown| shown.node == node) {
                continue;
            }
            let mut listing = Listing::default();
            empty.show(node, &mut listing)?;
            for stored in listing.0 {
                let name = format!(
                    "{}_{}",
                    stored.name.replace(|c: char| !c.is_alphanumeric(), "_"),
                    self.saved.checkpoint.nodes[node].state_id
                );
                let table = parquet_table(&name, &stored, &self.dir.path().join(format!("table-{}", tables.len())));
                tables.push(Shown { node, stored, table });
            }
        }
        Ok(tables)
    }

    async fn query(&self, tables: &[Shown], query: String, format: OutputFormat) -> Result<(), Failure> {
        let mut session = self.session(tables)?;
        let (script, mut copied) = (Script::new("--query".into(), query)?, Vec::new());
        let options =
            RunnerOptions { storage: None, memory: self.memory, stop_after_rows: None, allow_state_loss: false };
        let mut runner = Runner::open(options).await?;
        for statement in &script.statements {
            let graph = match script.execute(&mut session, statement)? {
                Outcome::Done => continue,
                Outcome::Rows(rows) => {
                    output::print_rows(format, &rows)?;
                    continue;
                }
                Outcome::Job(graph) => graph,
            };
            let is_read = |shown: &&Shown| graph.sources().any(|(_, source)| source.table.name == shown.table.name);
            let read: Vec<_> = tables.iter().filter(is_read).filter(|shown| !copied.contains(&&shown.table)).collect();
            block_in_place(|| self.copy(&read))?;
            copied.extend(read.iter().map(|shown| &shown.table));
            let printer = Printer::for_job(format, &graph)?;
            let outcome = runner.run(graph, printer.results(), std::future::pending()).await;
            printer.finish(outcome.is_ok())?;
            outcome.map_err(|error| script.show(error, statement))?;
        }
        Ok(())
    }

    fn session(&self, tables: &[Shown]) -> Result<Session> {
        let mut session = Settings::default().session(PathPolicy::unrestricted())?;
        session.set("execution.runtime-mode", "batch")?;
        session.set("table.local-time-zone", &self.graph.settings.environment.time_zone)?;
        for shown in tables {
            freshet_sql::split(&definition(&shown.table))?.iter().try_for_each(|ddl| session.execute(ddl).map(drop))?;
        }
        Ok(session)
    }

    fn copy(&self, tables: &[&Shown]) -> Result<()> {
        let mut nodes: Vec<_> = tables.iter().map(|shown| shown.node).collect();
        nodes.dedup();
        let (state, registry) = (self.restore(&nodes)?, Registry::new(PathPolicy::unrestricted()));
        for node in nodes {
            let (mut sinks, mut copy) = (Vec::new(), Copy::default());
            for shown in tables.iter().filter(|shown| shown.node == node) {
                let sink = registry.open_sink(
                    &shown.table,
                    SinkId { lineage: 0, sink: 0, run: 0 },
                    &Environment::default(),
                )?;
                sink.recover(&[])?;
                copy.writers.push((shown.stored.name.clone(), sink.writer(0, 1)?));
                sinks.push(sink);
            }
            state.show(node, &mut copy)?;
            for (sink, (_, mut writer)) in sinks.into_iter().zip(copy.writers) {
                let prepared = writer.prepare(1)?;
                sink.persist(&prepared)?;
                sink.commit(&prepared)?;
                sink.advance(i64::MAX)?;
            }
        }
        Ok(())
    }
}

fn parquet_table(name: &str, stored: &StoredTable, folder: &Path) -> Table {
    let options = [("connector", "filesystem"), ("format", "parquet"), ("path", &folder.to_string_lossy())];
    let options = options.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    let columns = stored.fields.iter().map(storable_field).collect();
    Table { name: name.into(), columns, primary_key: None, partition_keys: Vec::new(), options }
}

fn storable_field(field: &Field) -> Field {
    Field::new(field.name.clone(), storable(&field.ty))
}

/// Parquet has no intervals, so they are shown as the numbers that they are in memory.
fn storable(ty: &SqlType) -> SqlType {
    let kind = match &ty.kind {
        TypeKind::IntervalYearMonth | TypeKind::IntervalDayTime => TypeKind::BigInt,
        TypeKind::Array(element) => TypeKind::Array(storable(element).into()),
        TypeKind::Multiset(element) => TypeKind::Multiset(storable(element).into()),
        TypeKind::Map(key, value) => TypeKind::Map(storable(key).into(), storable(value).into()),
        TypeKind::Row(fields) => TypeKind::Row(fields.iter().map(storable_field).collect()),
        other => other.clone(),
    };
    SqlType { kind, nullable: ty.nullable }
}

#[derive(Default)]
struct Listing(Vec<StoredTable>);

impl Inspector for Listing {
    fn table(&mut self, table: &StoredTable) -> Result<bool> {
        self.0.push(table.clone());
        Ok(false)
    }

    fn rows(&mut self, _rows: ChangeBatch) -> Result<()> {
        Ok(())
    }
}

/// Writes some of an operator's tables.
#[derive(Default)]
struct Copy {
    writers: Vec<(String, Box<dyn SinkWriter>)>,
    present: Option<usize>,
}

impl Inspector for Copy {
    fn table(&mut self, table: &StoredTable) -> Result<bool> {
        self.present = self.writers.iter().position(|(name, _)| *name == table.name);
        Ok(self.present.is_some())
    }

    fn rows(&mut self, rows: ChangeBatch) -> Result<()> {
        let present = self.present.ok_or_else(|| Error::internal("rows came for a table that was not asked for"))?;
        self.writers[present].1.write(&rows)
    }
}
