//! Puts another version of a job in its place, with its state.
//!
//! The old version runs until the edit is known to fit. It then stops at a checkpoint, and one history record holds the
//! new definition, the checkpoint fitted to it, and what to go back to. So a crash at any step leaves one version whole.
//! The new one is on trial until it completes a checkpoint. Before that none of its sinks has committed, so if it fails,
//! the old version goes on from where it stopped.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_api::now_ms;
use freshet_data::{Error, Result};
use freshet_plan::proto::{Checkpoint, Goal, JobDefinition, JobRecord, Version};
use freshet_upgrade::{Fitted, fit};
use tokio::time::Instant;

use super::requests::{check_parallelism, plans};
use super::tune::{carried, tuned};
use super::view::ending;
use super::{Activity, Answer, Job, Reply};
use crate::checkpointer::Event;
use crate::manifest::Plan;
use crate::records::{read, write};

/// How long a version on trial runs before its first checkpoint, at the most.
const TRIAL: Duration = Duration::from_secs(1);
/// How often it may fail in a way that a retry could mend. One such failure may be a worker's, and not the version's.
const TRIAL_ATTEMPTS: u32 = 3;
/// Every record lists them, and a name that is submitted every hour would otherwise gain them without end.
const KEPT_VERSIONS: usize = 100;

#[derive(Clone)]
pub struct Edit {
    /// Names the new definition. An edit that is repeated with the same id takes effect once.
    pub id: u64,
    pub target: Target,
    pub dry_run: bool,
    pub allow_state_loss: bool,
    pub parallelism: Option<u32>,
}

#[derive(Clone)]
pub enum Target {
    Definition(JobDefinition),
    /// Without a number, the one that ran before.
    Version(Option<u32>),
    /// The present version, with settings such as `ID.parallelism` for its operators.
    Tuning(BTreeMap<String, String>),
}

/// An upgrade that somebody is waiting for.
pub struct Upgrade {
    /// Names the new definition.
    id: u64,
    /// `None` once it is on trial.
    pending: Option<Pending>,
    replies: Vec<Reply>,
}

struct Pending {
    plans: Vec<Arc<Plan>>,
    cause: String,
    parallelism: Option<u32>,
    allow_state_loss: bool,
    /// The checkpoint that brings the databases up to date, so that the stop and the restore are short.
    fold: Option<u64>,
}

/// Adds the version that `record` now runs to its list.
pub fn add_version(record: &mut JobRecord, cause: &str) {
    let number = record.versions.last().map_or(1, |last| last.number + 1);
    let (definition, cause) = (record.definition, cause.into());
    record.versions.push(Version { number, definition, started_ms: now_ms(), cause, error: String::new() });
    record.versions.drain(..record.versions.len().saturating_sub(KEPT_VERSIONS));
}

/// The plan for job `step` of a script, of which `what` holds the state.
pub fn plan_of_step<'a>(plans: &'a [Arc<Plan>], step: u32, what: &str) -> Result<&'a Arc<Plan>> {
    let fewer = || Error::invalid(format!("{what} is at job {} of its script, and this script has fewer", step + 1));
    plans.get(step as usize).ok_or_else(fewer)
}

impl Job {
    pub(super) fn awaits_upgrade(&self) -> bool {
        self.upgrade.as_ref().is_some_and(|upgrade| upgrade.pending.is_some())
    }

    /// A dry run is answered with its report, and any other once the new version has proved itself.
    pub(super) async fn serve_upgrade(&mut self, request: Edit, reply: Reply) {
        let id = request.id;
        let is_known = self.upgrade.as_ref().is_some_and(|upgrade| upgrade.id == id)
            || self.record().versions.iter().any(|version| version.definition == id);
        let pending = match is_known {
            true if self.upgrade.as_ref().is_some_and(|upgrade| upgrade.id != id) => {
                return drop(reply.send(self.verdict(id)));
            }
            true => None,
            false => match self.prepare_upgrade(request).await {
                Ok(Prepared::Report(answer)) => return drop(reply.send(Ok(answer))),
                Ok(Prepared::Pending(pending)) => Some(pending),
                Err(error) => return drop(reply.send(Err(error))),
            },
        };
        self.upgrade.get_or_insert(Upgrade { id, pending, replies: Vec::new() }).replies.push(reply);
    }

    async fn prepare_upgrade(&mut self, request: Edit) -> Result<Prepared> {
        let plan = self.load_plan().await?;
        self.check_upgradable(&plan)?;
        if self.upgrade.is_some() || self.is_active() && self.record().fallback.is_some() {
            return Err(Error::failed(format!("job \"{}\" is being upgraded already", self.name)));
        }
        let (present, mut warnings) = (self.definition_file(self.record().definition), Vec::new());
        let (definition, cause) = match request.target {
            Target::Definition(definition) => {
                let state = self.record().checkpoint.clone();
                let (definition, lapsed) =
                    carried(&read(&present).await?, definition, self.record().step as usize, state)?;
                warnings = lapsed;
                (definition, "upgraded".to_owned())
            }
            Target::Version(number) => {
                let Version { number, definition, .. } = *self.rollback_target(number)?;
                (read::<JobDefinition>(&self.definition_file(definition)).await?, format!("rolled back to {number}"))
            }
            Target::Tuning(settings) => (tuned(read(&present).await?, settings)?, "tuned".to_owned()),
        };
        let plans = plans(&definition)?;
        if plans.iter().any(|plan| plan.graph.has_result()) {
            return Err(Error::invalid("a job that runs unattended cannot have a SELECT")
                .with_hint("INSERT its rows into a table"));
        }
        self.check_quota(&self.record().team, request.parallelism.or(self.record().parallelism), &plans)?;
        let fitted = self.fit_to(&plans)?;
        if request.dry_run {
            let report = fitted.map(|fitted| fitted.report);
            return Ok(Prepared::Report(Answer { savepoint: None, report, definition: Some(definition), warnings }));
        }
        fitted.map_or(Ok(()), |fitted| fitted.report.check(request.allow_state_loss))?;
        let parallelism = request.parallelism.map(check_parallelism).transpose()?;
        write(&self.definition_file(request.id), &definition).await?;
        let allow_state_loss = request.allow_state_loss;
        Ok(Prepared::Pending(Pending { plans, cause, parallelism, allow_state_loss, fold: None }))
    }

    fn check_upgradable(&self, plan: &Plan) -> Result<()> {
        self.history.damage().cloned().map_or(Ok(()), Err)?;
        let why = match self.record().goal() {
            goal @ (Goal::Finished | Goal::Cancelled) => format!("it is {}", ending(goal)),
            _ if self.record().attached => "it sends its result to a client".into(),
            _ if plan.graph.settings.batch => "a batch job has no checkpoint to go on from".into(),
            _ => return Ok(()),
        };
        Err(Error::failed(format!("cannot upgrade job \"{}\": {why}", self.name)).with_hint("submit the script anew"))
    }

    /// Version `number`, or else the last one that ran before the present one.
    fn rollback_target(&self, number: Option<u32>) -> Result<&Version> {
        let record = self.record();
        let mut versions = record.versions.iter().rev();
        let target = match number {
            None => versions.find(|version| version.error.is_empty() && version.definition != record.definition),
            Some(number) => versions.find(|version| version.number == number),
        };
        let wanted = number.map_or("earlier version".into(), |number| format!("version {number}"));
        target.ok_or_else(|| {
            Error::invalid(format!("job \"{}\" has no {wanted}", self.name))
                .with_hint(format!("`freshet history {}` lists them", self.name))
        })
    }

    /// The last state that a version really left. One that was stopped while on trial has left none.
    fn proven_checkpoint(&self) -> Option<Checkpoint> {
        self.settled(self.record().fallback.as_deref().unwrap_or(self.record()).checkpoint.as_ref())
    }

    fn fit_to(&self, plans: &[Arc<Plan>]) -> Result<Option<Fitted>> {
        let plan = plan_of_step(plans, self.record().step, &format!("job \"{}\"", self.name))?;
        self.proven_checkpoint()
            .filter(|checkpoint| checkpoint.id > 0)
            .map(|checkpoint| fit(&checkpoint, &plan.graph))
            .transpose()
    }

    /// Takes the upgrade as far as it can go now.
    pub(super) async fn pursue_upgrade(&mut self) -> Result<()> {
        let Some(upgrade) = &mut self.upgrade else { return Ok(()) };
        let id = upgrade.id;
        if let (Some(pending), Activity::Running(run)) = (&mut upgrade.pending, &self.activity) {
            return match pending.fold {
                None => {
                    pending.fold = Some(run.checkpointer.next_id());
                    self.step(Event::Fold).await
                }
                Some(fold) if run.checkpointer.committed >= fold => self.step(Event::Stop).await,
                Some(_) => Ok(()),
            };
        }
        let refusal = match upgrade.pending.take() {
            Some(pending) => self.switch(id, pending).await?.err(),
            None => None,
        };
        if refusal.is_some() || !self.is_active() || self.record().fallback.is_none() {
            let answer = refusal.map_or_else(|| self.verdict(id), Err);
            self.publish();
            let replies = self.upgrade.take().into_iter().flat_map(|upgrade| upgrade.replies);
            replies.for_each(|reply| drop(reply.send(answer.clone())));
        }
        Ok(())
    }

    fn verdict(&self, id: u64) -> Result<Answer> {
        match self.record().versions.iter().find(|version| version.definition == id && !version.error.is_empty()) {
            Some(Version { number, error, .. }) => {
                Err(Error::failed(format!("version {number} could not start, so the one before it goes on: {error}")))
            }
            None if self.record().goal() == Goal::Cancelled => Err(Error::failed("the job was cancelled")),
            None => Ok(Answer::default()),
        }
    }

    /// No task is running. The inner error is a refusal, after which the old version goes on.
    async fn switch(&mut self, id: u64, pending: Pending) -> Result<Result<()>> {
        // Inputs may have ended, or the job with them, since the edit was first checked.
        let fitted = self.plan().map_or(Ok(()), |plan| self.check_upgradable(plan)).and_then(|()| {
            let fitted = self.fit_to(&pending.plans)?;
            fitted.map(|fitted| fitted.report.check(pending.allow_state_loss).map(|()| fitted.checkpoint)).transpose()
        });
        let fitted = match fitted {
            Ok(fitted) => fitted,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (proven, lapsed) = (self.proven_checkpoint(), super::tables::changed_limits(&self.plans.1, &pending.plans));
        let switch = |record: &mut JobRecord, _| {
            let untried = record.definition;
            let fallback = match record.fallback.take() {
                Some(fallback) => {
                    note_failure(record, untried, "it was replaced before it ran");
                    *fallback
                }
                None => JobRecord {
                    definition: record.definition,
                    parallelism: record.parallelism,
                    rate_limits: record.rate_limits.clone(),
                    checkpoint: proven.clone(),
                    ..JobRecord::default()
                },
            };
            (record.definition, record.fallback) = (id, Some(fallback.into()));
            (record.checkpoint, record.parallelism) = (fitted.clone(), pending.parallelism.or(record.parallelism));
            record.rate_limits.retain(|table, _| !lapsed.contains(table));
            record.standby.clear();
            if record.goal() == Goal::Failed {
                (record.goal, record.error) = (Goal::Run.into(), String::new());
            }
            add_version(record, &pending.cause);
        };
        self.history.update(switch).await?;
        tracing::info!(job = self.name, "{}", pending.cause);
        (self.plans, self.trial_failures) = ((id, pending.plans), 0);
        self.start_afresh();
        Ok(Ok(()))
    }

    /// Every task has started. A version on trial takes its first checkpoint soon.
    pub(super) fn shorten_trial(&mut self) {
        if let (Some(_), Activity::Running(run)) = (&self.history.record().fallback, &mut self.activity) {
            run.due = run.due.map(|due| due.min(Instant::now() + TRIAL));
        }
    }

    /// Counts a failure that a retry might mend. Says whether a version on trial has had too many.
    pub(super) fn fails_trial(&mut self) -> bool {
        self.trial_failures += 1;
        self.record().fallback.is_some() && self.trial_failures >= TRIAL_ATTEMPTS
    }

    /// Gives up the version on trial.
    pub(super) async fn fall_back(&mut self, error: &Error) -> Result<()> {
        tracing::warn!(job = self.name, "going back to the last version, since the new one cannot start: {error}");
        let fall_back = |record: &mut JobRecord, _| {
            let Some(old) = record.fallback.take() else { return };
            note_failure(record, record.definition, &error.to_string());
            (record.definition, record.checkpoint) = (old.definition, old.checkpoint);
            (record.parallelism, record.rate_limits) = (old.parallelism, old.rate_limits);
        };
        self.history.update(fall_back).await?;
        self.start_afresh();
        Ok(())
    }
}

enum Prepared {
    Report(Answer),
    Pending(Pending),
}

fn note_failure(record: &mut JobRecord, definition: u64, why: &str) {
    let versions = record.versions.iter_mut().filter(|version| version.definition == definition);
    versions.for_each(|version| version.error = why.into());
}
