//! Plans scripts. This is the one place in a coordinator that makes a SQL session.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use freshet_api::{Problem, Script, Shown};
use freshet_connectors::{PathPolicy, Registry};
use freshet_coordinator::Leader;
use freshet_data::{Error, Result};
use freshet_expr::Module;
use freshet_plan::JobGraph;
use freshet_plan::proto::JobDefinition;
use freshet_sql::lineage::Lineage;
use freshet_sql::{Mistakes, Outcome, Parameters, ReadModule, Rows, Session};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::catalog::{Opened, Store};
use crate::refusal::Refusal;

/// More scripts wait their turn, so that planning cannot take all of a coordinator's memory.
const AT_ONCE: usize = 8;
/// What one script may take of its turn, and make in it.
const TURN: Duration = Duration::from_secs(60);
const TURN_BYTES: usize = 128 << 20;

pub struct Planner {
    pub catalog: Arc<Store>,
    leader: Arc<Leader>,
    denied: Vec<PathBuf>,
    turns: Arc<Semaphore>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    /// Mistakes in the context are passed over.
    Draft,
    Strict,
    /// Strict, and its context becomes part of a job's SQL.
    Stored,
}

/// What a script comes to.
#[derive(Default)]
pub struct Planned {
    /// These two have their passwords starred out.
    pub sql: String,
    pub parameters: BTreeMap<String, String>,
    pub graphs: Vec<JobGraph>,
    pub lineage: Lineage,
    pub shown: Vec<Shown>,
    pub warnings: Vec<Problem>,
    /// Of the shared catalog.
    pub version: u64,
    /// While this lives, the catalog counts the script among its users; see [`crate::lineage::plan_job`].
    pub _claim: Option<Arc<crate::lineage::Job>>,
}

impl Planned {
    pub fn definition(&self) -> Result<JobDefinition> {
        let graphs = self.graphs.iter().map(JobGraph::to_json).collect::<Result<_>>()?;
        let lineage = serde_json::to_string(&self.lineage).expect("plain data");
        Ok(JobDefinition {
            sql: self.sql.clone(),
            graphs,
            parameters: self.parameters.clone().into_iter().collect(),
            lineage,
            ..JobDefinition::default()
        })
    }
}

impl Planner {
    pub async fn open(leader: Arc<Leader>, denied: Vec<PathBuf>) -> Result<Self> {
        Ok(Self { catalog: Store::open(&leader).await?.into(), leader, denied, turns: Semaphore::new(AT_ONCE).into() })
    }

    /// A refusal has the script's mistakes.
    pub async fn plan(&self, script: Script, care: Care) -> Result<Planned, Refusal> {
        self.start(script, care, |mut session, opened, script| {
            let parameters = Parameters::new(script.parameters.clone())?.shown(texts(script));
            let mut planned =
                Planned { sql: freshet_sql::redact(&standing_alone(script)?), parameters, ..Planned::default() };
            planned.version = opened.version;
            let mut mistakes = Mistakes::default();
            for statement in freshet_sql::split(&script.sql)? {
                match session.execute(&statement) {
                    Ok(Outcome::Done) => {}
                    Ok(Outcome::Rows(Rows { columns, rows })) => planned.shown.push(Shown { columns, rows }),
                    Ok(Outcome::Job(graph)) => planned.graphs.push(graph),
                    Err(error) => _ = mistakes.add(&error),
                }
                planned.warnings.extend(session.warnings().iter().cloned().map(Problem::from));
                if mistakes.are_enough() {
                    break;
                }
            }
            planned.lineage = session.take_lineage();
            let mut errors = mistakes.into_errors();
            let Some(mut refusal) = errors.next().map(Refusal::from) else { return Ok(planned) };
            refusal.problem.others = errors.map(Problem::from).collect();
            Err(refusal)
        })
        .await
    }

    /// For SQL that is being written, and is not going to change anything. Gives `work` the script's `sql`, and a session
    /// that has all that goes before it but what has mistakes. `work` may block.
    pub async fn in_session<T: Send + 'static>(
        &self,
        script: Script,
        work: impl FnOnce(Session, &str) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.start(script, Care::Draft, |session, _, script| work(session, &script.sql)).await
    }

    /// As [`Self::in_session`], but a mistake in the context or a parameter that is not used refuses the script. Passing
    /// over a `USE` or a temporary table would make a name mean another table.
    pub async fn strictly<T: Send + 'static>(
        &self,
        script: Script,
        work: impl FnOnce(Session, Opened, &Script) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.start(script, Care::Strict, work).await
    }

    async fn start<T: Send + 'static>(
        &self,
        script: Script,
        care: Care,
        work: impl FnOnce(Session, Opened, &Script) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let turn = self.turns.clone().acquire_owned().await;
        // Where this process sees the workers' files, it may look at their sizes to order joins.
        let folders = self.leader.folders();
        let paths = PathPolicy::restricted(&folders, &self.denied)?.without(self.leader.stores())?;
        let (connectors, catalog, modules) =
            (Arc::new(Registry::new(paths)), self.catalog.clone(), self.modules(&script));
        let planning = tokio::task::spawn_blocking(move || {
            // Planning goes on when its caller leaves.
            let (_turn, strict) = (turn, care != Care::Draft);
            let parameters = Parameters::new(script.parameters.clone())?;
            if strict {
                parameters.check_used(texts(&script))?;
            } else {
                parameters.check_size(texts(&script))?;
            }
            let opened = catalog.latest(connectors.clone(), folders)?;
            let session = Session::new(connectors).with_modules(modules).with_allowance(TURN, TURN_BYTES);
            let mut session = session.with_parameters(parameters).with_shared(&opened.shared);
            for (key, value) in &script.settings {
                session.set(key, value).map_err(|error| error.context("in the settings"))?;
            }
            for (number, earlier) in (1..).zip(&script.context) {
                for statement in freshet_sql::split(earlier)?.iter().filter(|statement| statement.is_definition()) {
                    if let Some(error) = session.execute(statement).err().filter(|_| strict) {
                        // Its span is not one of `sql`.
                        return Err(
                            Error::new(error.kind(), format!("in part {number} of the context: {error}")).into()
                        );
                    }
                }
            }
            // A `CREATE TABLE AS` in the context is not run.
            if !session.take_lineage().writes.is_empty() && care == Care::Stored {
                let error =
                    Error::invalid("the context has a CREATE TABLE AS, which would run when this job's SQL is edited");
                return Err(error.with_hint("write it as a CREATE TABLE and an INSERT").into());
            }
            work(session, opened, &script)
        });
        planning.await.map_err(|_| Error::internal("planning the script failed"))?
    }

    fn modules(&self, script: &Script) -> ReadModule {
        let (ids, storage, runtime) = (script.modules.clone(), self.leader.storage.clone(), Handle::current());
        Arc::new(move |file, exports| {
            let id = ids.get(file).filter(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())).ok_or_else(|| {
                Error::invalid("it was not sent with the script")
                    .with_hint("use the command line, or POST it to /api/v1/modules and give its id in `modules`")
            })?;
            let module = Module::new(runtime.block_on(storage.get_module(id))?.into());
            freshet_wasm::check(&module, exports).map(|()| module)
        })
    }
}

/// Its settings, its context's definitions and its SQL as one text, so that a job's SQL can be edited and run again.
fn standing_alone(script: &Script) -> Result<String> {
    let set = |(key, value): (&String, &String)| {
        format!("SET '{}' = '{}';\n", key.replace('\'', "''"), value.replace('\'', "''"))
    };
    let mut text: String = script.settings.iter().map(set).collect();
    for earlier in &script.context {
        for statement in freshet_sql::split(earlier)?.iter().filter(|statement| statement.is_definition()) {
            text.extend([statement.text(), ";\n"]);
        }
    }
    Ok(text + &script.sql)
}

fn texts(script: &Script) -> impl Iterator<Item = &str> {
    script.context.iter().chain([&script.sql]).map(String::as_str)
}

/// Each of a version's jobs as `EXPLAIN` shows it.
pub fn explain(definition: &JobDefinition) -> Result<Vec<String>> {
    let explain =
        |json: &String| Ok(freshet_sql::explain(&freshet_upgrade::without_secrets(&JobGraph::from_json(json)?)));
    definition.graphs.iter().map(explain).collect()
}
