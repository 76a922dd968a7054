//! Which jobs read and write what. Each version of a job has its lineage in its stored definition.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use axum::Json;
use axum::extract::Query;
use freshet_api::{
    self as api, JobLineage, JobState, JobStatus, LineageCondition, LineageFilter, LineageObject, LineageRead,
    LineageWrite, Script, SourceColumn, WrittenColumn,
};
use freshet_coordinator::Leader;
use freshet_data::{Error, ErrorKind, Result};
use freshet_sql::lineage::{Lineage, Source, Subject, Used, Write};
use freshet_sql::short_name;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use utoipa_axum::routes;

use crate::planner::{Care, Planned};
use crate::refusal::{Answer, Refusal};
use crate::routes::Routes;
use crate::term::Term;

const READS_AT_ONCE: usize = 16;

pub fn routes() -> Routes {
    Routes::new().viewer(routes!(get_lineage))
}

#[derive(Default)]
pub struct Lineages {
    /// For each job, the version that was last read and its lineage.
    read: Mutex<HashMap<String, (u32, Arc<Lineage>)>>,
    /// The scripts that have been planned, and are about to become a job or a version of one.
    claims: Mutex<Vec<Weak<Job>>>,
}

#[derive(Clone)]
pub struct Job {
    pub name: String,
    state: JobState,
    pub lineage: Arc<Lineage>,
}

/// Whether a job in this state runs, or can be started again.
fn is_in_use(state: JobState) -> bool {
    !matches!(state, JobState::Finished | JobState::Cancelled)
}

/// Plans a script. If it is to become the job with this `name`, any change of the catalog either comes before the plan, or
/// finds the job among its users. Keep the answer until the job has the script.
pub async fn plan_job(term: &Term, name: Option<&str>, script: Script) -> Result<Planned, Refusal> {
    let Some(name) = name else { return term.planner.plan(script, Care::Strict).await };
    let mut planned = term.planner.plan(script.clone(), Care::Stored).await?;
    let _turn = term.planner.catalog.turn.lock().await;
    if planned.version != term.planner.catalog.version() {
        planned = term.planner.plan(script, Care::Stored).await?;
    }
    let job = Arc::new(Job { name: name.into(), state: JobState::Scheduling, lineage: planned.lineage.clone().into() });
    let mut claims = term.lineages.claims.lock();
    claims.retain(|claim| claim.strong_count() > 0);
    claims.extend((!job.lineage.writes.is_empty()).then(|| Arc::downgrade(&job)));
    Ok(Planned { _claim: Some(job), ..planned })
}

impl Lineages {
    /// The jobs that a change of the catalog can affect. One that is being submitted or upgraded may be there twice.
    pub async fn users(&self, leader: &Leader) -> Result<Vec<Job>> {
        // These come first, since a claim ends only once its job shows the script.
        let claims = Vec::from_iter(self.claims.lock().iter().filter_map(Weak::upgrade).map(Arc::unwrap_or_clone));
        Ok([self.of_jobs(leader, is_in_use).await?, claims].concat())
    }

    /// Of the jobs that write a table, and whose state is `wanted`.
    async fn of_jobs(&self, leader: &Leader, wanted: fn(JobState) -> bool) -> Result<Vec<Job>> {
        let statuses = leader.statuses();
        let names: BTreeSet<_> = statuses.iter().map(|status| &status.name).collect();
        self.read.lock().retain(|name, _| names.contains(name));
        let read = async |JobStatus { name, state, version, .. }: JobStatus| {
            Ok::<_, Error>(Job { lineage: self.of(leader, &name, version).await?, name, state })
        };
        let reads = Vec::from_iter(statuses.into_iter().filter(|status| wanted(status.state)).map(read));
        let mut jobs: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).try_collect().await?;
        jobs.retain(|job| !job.lineage.writes.is_empty());
        Ok(jobs)
    }

    async fn of(&self, leader: &Leader, name: &str, version: u32) -> Result<Arc<Lineage>> {
        if let Some((_, lineage)) = self.read.lock().get(name).filter(|(known, _)| *known == version) {
            return Ok(lineage.clone());
        }
        let lineage: Arc<Lineage> = match leader.definition(name, version).await {
            // One from before there was a shared catalog has none.
            Ok(definition) => serde_json::from_str(&definition.lineage).unwrap_or_default(),
            Err(error) if error.kind() == ErrorKind::Unavailable && leader.job(name).is_ok() => return Err(error),
            // It is a query that has just ended, or its definition is damaged, which its status says.
            Err(_) => return Ok(Arc::default()),
        };
        self.read.lock().insert(name.into(), (version, lineage.clone()));
        Ok(lineage)
    }
}

/// The tables that each job reads and writes, and where each written column comes from.
#[utoipa::path(
    get, path = "/lineage", tag = "catalog", params(LineageFilter), responses((status = OK, body = api::Lineage)),
)]
async fn get_lineage(term: Term, Query(filter): Query<LineageFilter>) -> Answer<api::Lineage> {
    let mut jobs = term.lineages.of_jobs(&term.leader, |_| true).await?;
    let (mut subject, mut views) = (None, Vec::new());
    if let Some(name) = &filter.name {
        let listing = term.listed.get(&term).await?;
        let api::Catalog { tables, views: shared, functions, .. } = &listing.catalog;
        let tables = tables.iter().map(|of| ([&of.catalog, &of.database, &of.name], &of.columns));
        let objects = tables.chain(shared.iter().map(|of| ([&of.catalog, &of.database, &of.name], &of.columns)));
        let objects = objects.map(|(name, columns)| {
            (name.map(String::clone).to_vec(), columns.iter().map(|column| column.name.as_str()).collect())
        });
        let known = objects.chain(functions.iter().map(|function| (vec![function.name.clone()], Vec::new())));
        let known = known.chain(jobs.iter().flat_map(|job| job.lineage.names()));
        let found = Subject::find(name, known).map_err(Refusal::not_found)?;
        views.extend(listing.views.iter().filter(|(_, uses)| uses.has(&found)).map(|(path, _)| path.clone()));
        jobs.retain(|job| job.lineage.has(&found));
        subject = Some(found);
    }
    if let Some(name) = &filter.job {
        term.job(name)?;
        jobs.retain(|job| job.name == *name);
    }
    let shown = |Job { name, state, lineage }| match &subject {
        Some(subject) => shown(name, state, &lineage.about(subject)),
        None => shown(name, state, &lineage),
    };
    Ok(Json(api::Lineage { jobs: jobs.into_iter().map(shown).collect(), views }))
}

fn object(used: &Used) -> LineageObject {
    LineageObject {
        path: short_name(&used.name),
        shared: used.shared,
        like: used.like.as_ref().map(|like| short_name(like)),
    }
}

fn shown(job: String, state: JobState, lineage: &Lineage) -> JobLineage {
    let reads = lineage.reads.iter().map(|read| LineageRead {
        table: object(&read.table),
        connector: read.connector.clone(),
        columns: read.columns.iter().cloned().collect(),
    });
    let reads: Vec<_> = reads.collect();
    let source = |Source { read, column }: &Source| {
        let LineageObject { path, shared, .. } = &reads[*read].table;
        SourceColumn { table: path.clone(), shared: *shared, column: column.clone() }
    };
    let write = |Write { table, connector, columns, conditions }: &Write| LineageWrite {
        table: object(table),
        connector: connector.clone(),
        columns: Vec::from_iter(
            columns
                .iter()
                .map(|(name, from)| WrittenColumn { name: name.clone(), sources: from.iter().map(source).collect() }),
        ),
        conditions: Vec::from_iter(conditions.iter().map(|(from, roles)| LineageCondition {
            source: source(from),
            roles: roles.iter().map(|role| role.name().into()).collect(),
        })),
    };
    JobLineage {
        job,
        state,
        in_use: is_in_use(state),
        writes: lineage.writes.iter().map(write).collect(),
        reads,
        views: lineage.views.iter().map(object).collect(),
        functions: lineage.functions.iter().map(object).collect(),
    }
}
