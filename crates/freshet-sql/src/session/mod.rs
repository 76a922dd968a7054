//! Runs statements against a catalog and settings, without I/O.

mod allowance;
mod ddl;
mod functions;
mod listing;
mod settings;
mod shared;
mod show;

use std::sync::Arc;

use freshet_data::{Error, Result, Span};
use freshet_plan::{Connectors, JobGraph};

use self::allowance::Allowance;
pub use self::functions::ReadModule;
pub use self::listing::{ListedColumn, ListedFunction, ListedObject, Listing};
use self::settings::Settings;
pub use self::shared::{Action, Applied, Change, Definition, Edited, Kind, SharedCatalog, User};
use crate::binder::{Binder, BoundViews};
use crate::catalog::Catalog;
use crate::lineage::Lineage;
use crate::logical::Sink;
use crate::syntax::command::{Command, Ddl, Job};
use crate::{Parameters, Statement, planner, relocate, syntax};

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
    parameters: Arc<Parameters>,
    /// The latest script, and the bytes of those before it. Spans inside the session count from the first script, so
    /// that a place in a definition from an earlier one is never taken for a place in this one.
    script: Arc<str>,
    base: usize,
    warnings: Vec<Error>,
    lineage: Lineage,
    /// What the `CREATE VIEW`s just before have bound, so that each of a chain does not bind all the earlier ones again.
    bound_views: BoundViews,
    allowance: Option<Allowance>,
}

impl Session {
    pub fn new(connectors: Arc<dyn Connectors>) -> Self {
        Self {
            connectors,
            read_module: None,
            catalog: Catalog::default(),
            settings: Settings::default(),
            parameters: Arc::default(),
            script: "".into(),
            base: 0,
            warnings: Vec::new(),
            lineage: Lineage::default(),
            bound_views: BoundViews::new(),
            allowance: None,
        }
    }

    #[must_use]
    pub fn with_parameters(self, parameters: Parameters) -> Self {
        Self { parameters: parameters.into(), ..self }
    }

    /// Does what `SET 'key' = 'value'` does.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.bound_views.clear();
        self.settings.set(key, value)
    }

    /// A statement that fails changes nothing, so the caller may go on to the next. Every error has a span.
    pub fn execute(&mut self, statement: &Statement) -> Result<Outcome> {
        self.compiling(statement, Self::run)
    }

    fn compiling<T: Send>(
        &mut self,
        statement: &Statement,
        run: impl FnOnce(&mut Self, Command) -> Result<T> + Send,
    ) -> Result<T> {
        if !Arc::ptr_eq(&self.script, &statement.script) {
            self.base += std::mem::replace(&mut self.script, statement.script.clone()).len() + 1;
        }
        self.warnings.clear();
        self.allowance.iter_mut().try_for_each(|allowance| allowance.check(statement.span()))?;
        let outcome = on_deep_stack(|| {
            let command = syntax::parse(statement, self.base, &self.parameters)?;
            if !matches!(command, Command::Ddl(Ddl::CreateView(_))) {
                self.bound_views.clear();
            }
            run(self, command)
        });
        let placed = |error: &Error| {
            let in_script = |span: Span| {
                Some(Span { start: span.start.checked_sub(self.base)?, end: span.end.checked_sub(self.base)? })
            };
            let span =
                error.span().and_then(in_script).filter(|span| span.start < span.end && span.end <= self.script.len());
            relocate(error, span.unwrap_or(statement.span()))
        };
        self.warnings = self.warnings.iter().filter(|_| outcome.is_ok()).map(placed).collect();
        outcome.map_err(|error| placed(&error))
    }

    /// What may go wrong with the job of the last statement, though it can run. Each has a span and a hint.
    pub fn warnings(&self) -> &[Error] {
        &self.warnings
    }

    /// That of all the jobs since it was last taken.
    pub fn take_lineage(&mut self) -> Lineage {
        std::mem::take(&mut self.lineage)
    }

    fn run(&mut self, command: Command) -> Result<Outcome> {
        let outcome = self.outcome_of(command)?;
        self.allowance.iter_mut().try_for_each(|allowance| allowance.count(&outcome))?;
        Ok(outcome)
    }

    fn outcome_of(&mut self, command: Command) -> Result<Outcome> {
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

    /// `bind` gives the job's sinks.
    fn compile(&mut self, bind: impl FnOnce(&mut Binder) -> Result<Vec<Sink>>) -> Result<JobGraph> {
        let (sinks, late_rows, uses) = self.bind(|binder| {
            let sinks = bind(binder)?;
            let late_rows = binder.late_rows_table(sinks.first().map(|sink| sink.span).unwrap_or_default())?;
            Ok((sinks, late_rows, std::mem::take(&mut binder.uses)))
        })?;
        let settings = planner::PlanSettings { late_rows, ..self.settings.for_plan()? };
        let (mut graph, places) = planner::compile(&sinks, &settings, &*self.connectors)?;
        freshet_plan::tune(std::slice::from_mut(&mut graph), &self.settings.tweaks()?)?;
        self.warnings = planner::warnings(&graph, &places);
        let results = sinks.iter().map(|Sink { input, target, .. }| match target {
            freshet_plan::Sink::Table(table) => (input, table.options.get("connector")),
            freshet_plan::Sink::Client => (input, None),
        });
        self.lineage.add(uses, &Vec::from_iter(results));
        self.attach_modules(graph)
    }

    fn job(&mut self, job: Job) -> Result<JobGraph> {
        match job {
            Job::Query(query) => self.compile(|binder| {
                Ok(vec![Sink { input: binder.result(&query)?, target: freshet_plan::Sink::Client, span: query.span }])
            }),
            Job::Inserts(inserts) => {
                self.compile(|binder| inserts.iter().map(|insert| binder.insert(insert)).collect())
            }
            Job::CreateTableAs(create, query) => self.create_table_as(*create, &query.tree),
        }
    }
}

fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().name("compile".into()).stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?;
        thread.join().unwrap_or_else(|_| Err(Error::internal("compiling this statement failed; this is a bug")))
    })
}
