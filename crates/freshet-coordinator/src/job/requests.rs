//! What users ask of a job. Asking again for what has been done changes nothing, so a client can always retry.

use std::sync::Arc;

use freshet_api::{RateLimit, Switch, now_ms};
use freshet_data::{Error, Result};
use freshet_metrics::JobMetrics;
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::{Batch, CheckpointInfo, Goal, JobDefinition, JobRecord, Nothing, RunId};
use freshet_plan::{JobGraph, Labels, MAX_PARALLELISM};
use freshet_upgrade::{Fitted, Report, fit};
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::abandon::note_end;
use super::upgrade::{Edit, add_version, plan_of_step};
use super::view::ending;
use super::{Activity, Job, Owner};
use crate::checkpointer::Event;
use crate::cluster::WorkerLink;
use crate::manifest::Plan;
use crate::records::write;
use crate::savepoint::Saved;

/// Older ones stay in the storage, but are no longer listed.
const LISTED_SAVEPOINTS: usize = 100;

pub enum Request {
    Submit(Box<Submission>, Option<Results>),
    Savepoint,
    Stop { savepoint: bool },
    Start,
    Cancel,
    Rescale(u32),
    LimitRate(RateLimit),
    Switch(Switch),
    Upgrade(Box<Edit>),
}

#[derive(Clone)]
pub struct Submission {
    /// Names the definition. A submission that is repeated with the same id takes effect once.
    pub id: u64,
    /// Only a query may have none.
    pub name: Option<String>,
    pub definition: JobDefinition,
    pub parallelism: Option<u32>,
    /// The URL of a savepoint or a retained checkpoint.
    pub from: Option<String>,
    pub allow_state_loss: bool,
    /// Whether it takes the place of an active job of the same name, once its state is known to fit. It then keeps that
    /// one's team, labels, parallelism, rate limits and choice of standbys.
    pub replaces: bool,
    pub owner: Owner,
    pub labels: Labels,
}

#[derive(Clone, Default)]
pub struct Answer {
    /// The URL of the savepoint, if one was taken.
    pub savepoint: Option<String>,
    /// Of a dry run, unless the job has no checkpoint yet.
    pub report: Option<Report>,
    /// Of a dry run: the version that would run.
    pub definition: Option<JobDefinition>,
    /// Of a dry run: what `tune` had set, and that version lacks.
    pub warnings: Vec<Error>,
}

pub type Reply = oneshot::Sender<Result<Answer>>;

/// Takes a query's result, and then `None` when the job has finished, or an error if it ended any other way.
pub type Results = UnboundedSender<Result<Option<ResultPart>>>;

pub struct ResultPart {
    step: u32,
    batch: Batch,
    worker: WorkerLink,
    run: RunId,
}

impl ResultPart {
    pub(super) fn new(step: u32, batch: Batch, worker: WorkerLink, run: RunId) -> Self {
        Self { step, batch, worker, run }
    }

    /// Which of the script's jobs it is from, and its rows. Lets the worker send another.
    pub fn take(self) -> (u32, Batch) {
        self.worker.send(&self.run, Command::ResultTaken(Nothing {}));
        (self.step, self.batch)
    }
}

/// A request that is answered once a checkpoint has completed, or the job has ended.
pub struct Waiter {
    /// The first checkpoint that will do; `None` waits for the job to stop.
    checkpoint: Option<u64>,
    savepoint: bool,
    reply: Reply,
}

impl Waiter {
    pub fn stops(&self) -> bool {
        self.checkpoint.is_none()
    }

    pub fn saves(&self) -> bool {
        self.savepoint
    }
}

pub struct Export(Result<CheckpointInfo>, Reply);

pub fn plans(definition: &JobDefinition) -> Result<Vec<Arc<Plan>>> {
    if definition.graphs.is_empty() {
        return Err(Error::invalid("the script has no INSERT or SELECT, so no job"));
    }
    let plan = |json: &String| {
        let graph = JobGraph::from_json(json)?;
        graph.settings.parallelism.map(check_parallelism).transpose()?;
        Ok(Arc::new(Plan { graph, json: json.clone() }))
    };
    definition.graphs.iter().map(plan).collect()
}

/// The state at `url`, and what the script of `plans` makes of it.
async fn fit_saved(url: &str, plans: &[Arc<Plan>]) -> Result<(Saved, Fitted)> {
    let saved = Saved::open(url).await?;
    let fitted = fit(&saved.checkpoint, &plan_of_step(plans, saved.step, url)?.graph)?;
    Ok((saved, fitted))
}

/// The report on the state that a submission starts from.
pub async fn compare(request: &Submission) -> Result<Option<Report>> {
    let Some(url) = &request.from else { return Ok(None) };
    Ok(Some(fit_saved(url, &plans(&request.definition)?).await?.1.report))
}

pub fn check_parallelism(parallelism: u32) -> Result<u32> {
    if (1..=MAX_PARALLELISM).contains(&parallelism) {
        return Ok(parallelism);
    }
    Err(Error::invalid(format!("the parallelism is {parallelism}, and must be from 1 to {MAX_PARALLELISM}")))
}

impl Job {
    pub(super) async fn serve(&mut self, request: Request, reply: Reply) -> Result<()> {
        let goal = self.record().goal();
        let refuse =
            |what: &str| Err(Error::failed(format!("cannot {what} job \"{}\": it is {}", self.name, ending(goal))));
        let answer = match (request, goal) {
            (Request::Submit(request, results), _) => match self.prepare(&request).await {
                Ok(None) => Ok(()),
                Ok(Some((record, plans))) => {
                    // What a savepoint's sources hold belongs to the job that took it.
                    let (attached, from) = (results.is_some(), request.from.as_deref());
                    self.submit(JobRecord { attached, disposable: attached && from.is_none(), ..record }, from).await?;
                    if !request.replaces {
                        *self.metrics.lock() = JobMetrics::default();
                    }
                    (self.plans, self.results) = ((request.id, plans), results);
                    Ok(())
                }
                Err(error) => {
                    self.is_refused_query = request.name.is_none() && self.history.number() == 0;
                    Err(error)
                }
            },
            (Request::Savepoint, Goal::Run) if self.plan().is_some_and(|plan| plan.graph.settings.batch) => {
                Err(Error::failed("a batch job has no checkpoint until it finishes, so it has no savepoint"))
            }
            (Request::Savepoint, _) => {
                let next = if let Activity::Running(run) = &self.activity { run.checkpointer.next_id() } else { 0 };
                self.waiters.push(Waiter { checkpoint: Some(next), savepoint: true, reply });
                return self.step(self.due()).await;
            }
            (Request::Stop { savepoint }, Goal::Run | Goal::Stopped) => {
                self.waiters.push(Waiter { checkpoint: None, savepoint, reply });
                return Ok(());
            }
            (Request::Stop { .. }, _) => refuse("stop"),
            (Request::Start, Goal::Run) | (Request::Cancel, Goal::Cancelled) => Ok(()),
            (Request::Start, Goal::Stopped | Goal::Failed)
                if !self.record().attached && self.history.damage().is_none() =>
            {
                self.resume().await?;
                Ok(())
            }
            (Request::Start, _) => refuse("start"),
            (Request::Cancel, Goal::Run | Goal::Stopped | Goal::Failed) => {
                self.end(Goal::Cancelled).await?;
                Ok(())
            }
            (Request::Cancel, _) => refuse("cancel"),
            (Request::Rescale(parallelism), Goal::Run | Goal::Stopped | Goal::Failed) => {
                let checked = self.history.damage().cloned().map_or_else(|| check_parallelism(parallelism), Err);
                let checked = checked.and_then(|slots| self.cluster.check_quota(&self.record().team, slots));
                if checked.is_ok() {
                    self.history.update(|record, _| record.parallelism = Some(parallelism)).await?;
                }
                checked
            }
            (Request::Rescale(_), _) => refuse("rescale"),
            (Request::LimitRate(_) | Request::Switch(_), Goal::Finished | Goal::Cancelled) => refuse("change"),
            (Request::LimitRate(limit), _) => self.limit_rate(limit).await?,
            (Request::Switch(switch), _) => self.switch_source(switch).await?,
            (Request::Upgrade(request), _) => {
                self.serve_upgrade(*request, reply).await;
                return Ok(());
            }
        };
        // Whoever gets the answer must find the status changed.
        self.reconcile().await?;
        drop(reply.send(answer.map(|()| Answer::default())));
        Ok(())
    }

    /// Makes running its goal again.
    pub async fn resume(&mut self) -> Result<()> {
        self.error = None;
        let resume = |record: &mut JobRecord, _| {
            if matches!(record.goal(), Goal::Stopped | Goal::Failed) {
                (record.goal, record.error) = (Goal::Run.into(), String::new());
            }
        };
        self.history.update(resume).await
    }

    /// Stores all that the submission needs, and gives its first record; `None` if it has been submitted already.
    async fn prepare(&self, request: &Submission) -> Result<Option<(JobRecord, Vec<Arc<Plan>>)>> {
        let name = &self.name;
        if self.record().definition == request.id {
            return Ok(None);
        } else if request.replaces && (self.record().attached || self.upgrade.is_some() || !self.waiters.is_empty()) {
            return Err(Error::failed(format!("job \"{name}\" is a query, or is being saved, stopped or upgraded")));
        } else if self.is_active() && !request.replaces {
            return Err(Error::failed(format!("a job named \"{name}\" is already active"))
                .with_hint("choose another name, or cancel that job first"));
        } else if self.record().goal() == Goal::Stopped && request.from.is_none() {
            return Err(Error::failed(format!("a job named \"{name}\" is stopped, and would lose its state"))
                .with_hint(format!("continue it with `freshet start {name}`, or cancel it first")));
        }
        let plans = plans(&request.definition)?;
        let kept = match request.replaces {
            true => {
                let JobRecord { team, labels, parallelism, rate_limits, standby, .. } = self.record().clone();
                JobRecord { team, labels, parallelism, rate_limits, standby, ..JobRecord::default() }
            }
            false => JobRecord {
                team: request.owner.team.clone().unwrap_or_default(),
                labels: request.labels.clone().into_iter().collect(),
                parallelism: request.parallelism.map(check_parallelism).transpose()?,
                ..JobRecord::default()
            },
        };
        self.check_quota(&kept.team, kept.parallelism, &plans)?;
        let mut record = JobRecord {
            submitted_by: request.owner.submitted_by.clone(),
            definition: request.id,
            submitted_ms: now_ms(),
            transient: request.name.is_none(),
            ..kept
        };
        if let Some(url) = &request.from {
            let accepted = async || {
                let (mut saved, fitted) = fit_saved(url, &plans).await?;
                saved.checkpoint = fitted.checkpoint;
                fitted.report.check(request.allow_state_loss).map(|()| saved)
            };
            let saved = accepted().await?;
            let saved = if saved.claim(&self.place()).await? { accepted().await? } else { saved };
            (record.step, record.last_checkpoint) =
                (saved.step, saved.checkpoint.id.max(self.record().last_checkpoint));
            // Named as if uploaded before the first checkpoint of the job's next run.
            let mut checkpoint = saved.copy(&self.place(), &format!("{}-0-", self.history.number() + 1)).await?;
            checkpoint.lineage = fastrand::u64(..);
            record.checkpoint = Some(checkpoint);
        }
        write(&self.definition_file(request.id), &request.definition).await?;
        Ok(Some((record, plans)))
    }

    async fn submit(&mut self, first: JobRecord, from: Option<&str>) -> Result<()> {
        tracing::info!(job = self.name, "submitted");
        let nodes = self.record().checkpoint.iter().filter(|_| from.is_none()).flat_map(|last| &last.nodes);
        for held in nodes.map(|node| &node.holds).filter(|held| !held.is_empty()) {
            tracing::warn!(
                job = self.name,
                "the last job of this name held {held}; drop it, unless this one holds it too"
            );
        }
        self.start_afresh();
        let submit = |record: &mut JobRecord, _| {
            note_end(record);
            let JobRecord { savepoints, versions, abandoned, .. } = std::mem::take(record);
            *record = JobRecord { savepoints, versions, abandoned, ..first.clone() };
            add_version(record, &from.map_or("submitted".into(), |url| format!("submitted from {url}")));
        };
        self.history.update(submit).await
    }

    /// Asks for a checkpoint. Any that may become a savepoint must be fit to restore, also after one was given up.
    pub(super) fn due(&self) -> Event {
        if self.waiters.iter().any(|waiter| waiter.savepoint) { Event::Fold } else { Event::Due }
    }

    /// Answers the waiters whose time has come, or starts copying their savepoints.
    pub(super) fn serve_waiters(&mut self) {
        let (record, active) = (self.history.record(), self.is_active());
        let committed = if let Activity::Running(run) = &self.activity { run.checkpointer.committed } else { u64::MAX };
        let ripe = |waiter: &mut Waiter| !active || waiter.checkpoint.is_some_and(|id| committed >= id);
        for waiter in self.waiters.extract_if(.., ripe).collect::<Vec<_>>() {
            let checkpoint =
                self.settled(record.checkpoint.as_ref()).filter(|checkpoint| checkpoint.id > 0 && waiter.savepoint);
            let answer = match checkpoint {
                _ if waiter.stops() && record.goal() == Goal::Failed => Err(Error::failed(record.error.clone())),
                _ if waiter.stops() && record.goal() == Goal::Cancelled => Err(Error::failed("the job was cancelled")),
                Some(checkpoint) => {
                    let (step, owner) = (record.step, Owner::of(record));
                    let saved = Saved { folder: self.place(), step, checkpoint, owner, is_mirrored: false };
                    let (storage, name) = (self.storage.clone(), self.name.clone());
                    self.exports.spawn(async move { Export(saved.export(&storage, &name).await, waiter.reply) });
                    continue;
                }
                None if waiter.stops() => Ok(Answer::default()),
                None => Err(Error::failed(format!("job \"{}\" has no checkpoint to save", self.name))),
            };
            drop(waiter.reply.send(answer));
        }
    }

    pub(super) async fn exported(&mut self, Export(savepoint, reply): Export) -> Result<()> {
        if let Ok(savepoint) = &savepoint {
            let list = |record: &mut JobRecord, _| {
                record.savepoints.push(savepoint.clone());
                record.savepoints.drain(..record.savepoints.len().saturating_sub(LISTED_SAVEPOINTS));
            };
            self.history.update(list).await?;
            self.publish();
        }
        let url = savepoint.map(|savepoint| self.storage.join(&savepoint.path).to_string());
        drop(reply.send(url.map(|url| Answer { savepoint: Some(url), ..Answer::default() })));
        Ok(())
    }
}
