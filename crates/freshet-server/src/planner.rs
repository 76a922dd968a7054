//! Plans scripts. This is the one place in a coordinator that makes a SQL session.

use std::path::PathBuf;
use std::sync::Arc;

use freshet_api::{Problem, Script, Shown};
use freshet_connectors::{PathPolicy, Registry};
use freshet_coordinator::Leader;
use freshet_data::{Error, Result};
use freshet_expr::Module;
use freshet_plan::JobGraph;
use freshet_plan::proto::JobDefinition;
use freshet_sql::{Outcome, ReadModule, Rows, Session};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use crate::refusal::Refusal;

/// More scripts wait their turn, so that planning cannot take all of a coordinator's memory.
const AT_ONCE: usize = 8;

pub struct Planner {
    leader: Arc<Leader>,
    denied: Vec<PathBuf>,
    turns: Semaphore,
}

/// What a script comes to.
#[derive(Default)]
pub struct Planned {
    /// With its passwords starred out.
    pub sql: String,
    pub graphs: Vec<JobGraph>,
    pub shown: Vec<Shown>,
    pub warnings: Vec<Problem>,
}

impl Planned {
    pub fn definition(&self) -> Result<JobDefinition> {
        let graphs = self.graphs.iter().map(JobGraph::to_json).collect::<Result<_>>()?;
        Ok(JobDefinition { sql: self.sql.clone(), graphs })
    }
}

impl Planner {
    pub fn new(leader: Arc<Leader>, denied: Vec<PathBuf>) -> Self {
        Self { leader, denied, turns: Semaphore::new(AT_ONCE) }
    }

    /// A refusal has every mistake of the script.
    pub async fn plan(&self, script: Script) -> Result<Planned, Refusal> {
        self.in_session(script, |mut session, sql| {
            let (mut planned, mut errors) =
                (Planned { sql: freshet_sql::redact(sql), ..Planned::default() }, Vec::new());
            for statement in freshet_sql::split(sql)? {
                match session.execute(&statement) {
                    Ok(Outcome::Done) => {}
                    Ok(Outcome::Rows(Rows { columns, rows })) => planned.shown.push(Shown { columns, rows }),
                    Ok(Outcome::Job(graph)) => planned.graphs.push(graph),
                    // A mistake in a table's options comes up at every use of the table.
                    Err(error) if errors.contains(&error) => {}
                    Err(error) => errors.push(error),
                }
                planned.warnings.extend(session.warnings().iter().cloned().map(Problem::from));
            }
            let mut errors = errors.into_iter();
            let Some(mut refusal) = errors.next().map(Refusal::from) else { return Ok(planned) };
            refusal.problem.others = errors.map(Problem::from).collect();
            Err(refusal)
        })
        .await
    }

    /// Gives `work` the script's `sql`, and a session that has all that goes before it. `work` may block.
    pub async fn in_session<T: Send + 'static>(
        &self,
        script: Script,
        work: impl FnOnce(Session, &str) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let _turn = self.turns.acquire().await;
        // Where this process sees the workers' files, it may look at their sizes to order joins.
        let paths = PathPolicy::restricted(&self.leader.folders(), &self.denied)?.without(&self.leader.storage)?;
        let mut session = Session::new(Arc::new(Registry::new(paths))).with_modules(self.modules(&script));
        let planning = tokio::task::spawn_blocking(move || {
            for (key, value) in &script.settings {
                session.set(key, value).map_err(|error| error.context("in the settings"))?;
            }
            for earlier in &script.context {
                for statement in freshet_sql::split(earlier)? {
                    // Its span is not one of `sql`.
                    let unplaced = |error: Error| Error::new(error.kind(), format!("in an earlier statement: {error}"));
                    session.execute(&statement).map_err(unplaced)?;
                }
            }
            work(session, &script.sql)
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

/// Each of a version's jobs as `EXPLAIN` shows it.
pub fn explain(definition: &JobDefinition) -> Result<Vec<String>> {
    let explain =
        |json: &String| Ok(freshet_sql::explain(&freshet_upgrade::without_secrets(&JobGraph::from_json(json)?)));
    definition.graphs.iter().map(explain).collect()
}
