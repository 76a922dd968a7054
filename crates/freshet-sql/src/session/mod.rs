//! Runs statements against a catalog and settings, without I/O.

mod ddl;
mod functions;
mod settings;
mod show;

use std::sync::Arc;

use freshet_data::{Error, Result, Span};
use freshet_plan::{Connectors, JobGraph};

pub use self::functions::ReadModule;
use self::settings::Settings;
use crate::binder::Binder;
use crate::catalog::{Catalog, Object};
use crate::logical::Sink;
use crate::syntax::command::{Command, Job};
use crate::{Statement, planner, relocate, syntax};

/// Enough for the deepest syntax and plans that the limits let through. Only what is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// What a statement leaves for its caller to do.
#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Outcome {
    /// Nothing: DDL, `USE`, `SET`.
    Done,
    /// A small table to show: `SHOW`, `DESCRIBE`, `EXPLAIN`.
    Rows(Rows),
    /// A job to run: `SELECT`, `INSERT`, `CREATE TABLE AS`, a statement set.
    Job(JobGraph),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rows {
    pub columns: Vec<String>,
    /// `None` is NULL.
    pub rows: Vec<Vec<Option<String>>>,
}

#[derive(Clone)]
pub struct Session {
    connectors: Arc<dyn Connectors>,
    read_module: Option<ReadModule>,
    catalog: Catalog,
    settings: Settings,
    /// The latest script, and the bytes of those before it. Spans inside the session count from the first script, so
    /// that a place in a definition from an earlier one is never taken for a place in this one.
    script: Arc<str>,
    base: usize,
    warnings: Vec<Error>,
}

impl Session {
    pub fn new(connectors: Arc<dyn Connectors>) -> Self {
        Self {
            connectors,
            read_module: None,
            catalog: Catalog::default(),
            settings: Settings::default(),
            script: "".into(),
            base: 0,
            warnings: Vec::new(),
        }
    }

    /// Does what `SET 'key' = 'value'` does.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.settings.set(key, value)
    }

    /// A statement that fails changes nothing, so the caller may go on to the next. Every error has a span.
    pub fn execute(&mut self, statement: &Statement) -> Result<Outcome> {
        if !Arc::ptr_eq(&self.script, &statement.script) {
            self.base += std::mem::replace(&mut self.script, statement.script.clone()).len() + 1;
        }
        self.warnings.clear();
        let outcome = std::thread::scope(|scope| {
            let compiler = std::thread::Builder::new().name("compile".into()).stack_size(STACK_BYTES);
            let thread = compiler.spawn_scoped(scope, || self.run(syntax::parse(statement, self.base)?));
            let thread = thread.map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
            thread.join().unwrap_or_else(|_| Err(Error::internal("compiling this statement failed; this is a bug")))
        });
        let placed = |error: &Error| {
            let in_script =
                |span: Span| Some(Span { start: span.start.checked_sub(self.base)?, end: span.end - self.base });
            let span = error.span().and_then(in_script).filter(|span| span.start < span.end);
            relocate(error, span.unwrap_or(statement.span()))
        };
        self.warnings = self.warnings.iter().filter(|_| outcome.is_ok()).map(placed).collect();
        outcome.map_err(|error| placed(&error))
    }

    /// What may go wrong with the job of the last statement, though it can run. Each has a span and a hint.
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    /// The names of databases, tables, views, columns and user functions, for a shell to complete.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        names.extend(self.catalog.known_databases(&self.catalog.current()[0]).into_iter().flatten().cloned());
        for (key, object) in self.catalog.objects() {
            names.push(key[2].clone());
            match object {
                Object::Table(table) => names.extend(table.columns.iter().map(|column| column.name.text.clone())),
                Object::View(view) => names.extend(view.columns.iter().map(|column| column.name.clone())),
            }
        }
        names.extend(self.catalog.functions.names().map(String::from));
        names.sort();
        names.dedup();
        names
    }

    fn run(&mut self, command: Command) -> Result<Outcome> {
        match command {
            Command::Job(job) => return self.job(job).map(Outcome::Job),
            Command::Explain(job) => {
                let plan = planner::explain(&self.clone().job(job)?);
                return Ok(Outcome::Rows(show::list("result", [plan])));
            }
            Command::Show(show) => return self.show(&show).map(Outcome::Rows),
            Command::Ddl(ddl) => self.ddl(ddl)?,
            Command::Set(key, value) => self.settings.set(&key.text, &value).map_err(|error| error.at(key.span))?,
            Command::Reset(Some(key)) => self.settings.reset(&key.text).map_err(|error| error.at(key.span))?,
            Command::Reset(None) => self.settings = Settings::default(),
        }
        Ok(Outcome::Done)
    }

    fn bind<T>(&self, bind: impl FnOnce(&mut Binder) -> Result<T>) -> Result<T> {
        bind(&mut Binder::new(&self.catalog, &*self.connectors, &self.settings.for_plan()?))
    }

    fn compile(&mut self, sinks: &[Sink]) -> Result<JobGraph> {
        let span = sinks.first().map(|sink| sink.span).unwrap_or_default();
        let late_rows = self.bind(|binder| binder.late_rows_table(span))?;
        let settings = planner::PlanSettings { late_rows, ..self.settings.for_plan()? };
        let (mut graph, places) = planner::compile(sinks, &settings, &*self.connectors)?;
        freshet_plan::tune(std::slice::from_mut(&mut graph), &self.settings.tweaks()?)?;
        self.warnings = planner::warnings(&graph, &places);
        self.attach_modules(graph)
    }

    fn job(&mut self, job: Job) -> Result<JobGraph> {
        match job {
            Job::Query(query) => {
                let input = self.bind(|binder| binder.result(&query))?;
                self.compile(&[Sink { input, target: freshet_plan::Sink::Client, span: query.span }])
            }
            Job::Inserts(inserts) => {
                let sinks: Vec<_> = self.bind(|binder| inserts.iter().map(|insert| binder.insert(insert)).collect())?;
                self.compile(&sinks)
            }
            Job::CreateTableAs(create, query) => self.create_table_as(*create, &query),
        }
    }
}
