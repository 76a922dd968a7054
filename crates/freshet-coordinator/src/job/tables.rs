//! What users change about one of a job's sources while it runs: its rate limit, and whether its standby is read.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use freshet_api::{Rate, RateLimit, RateWord, Switch};
use freshet_data::{Error, Result};
use freshet_plan::proto::worker_command::Kind as Command;
use freshet_plan::proto::{Checkpoint, JobRecord, RateLimits};
use freshet_plan::{JobGraph, Operator, RATE_LIMIT_OPTION, STANDBY_OPTION, Source};

use super::{Activity, Job};
use crate::checkpointer::Event;
use crate::manifest::Plan;

fn sources(plans: &[Arc<Plan>]) -> impl Iterator<Item = &Source> {
    plans.iter().flat_map(|plan| plan.graph.sources()).map(|(_, source)| source)
}

/// The tables whose own rate limit an edit changes or removes. A limit set on the running job then lapses.
pub fn changed_limits(old: &[Arc<Plan>], new: &[Arc<Plan>]) -> BTreeSet<String> {
    let limit = |source: &Source| (source.table.name.clone(), source.table.options.get(RATE_LIMIT_OPTION).cloned());
    let kept: BTreeSet<_> = sources(new).map(limit).collect();
    sources(old).map(limit).filter(|limit| !kept.contains(limit)).map(|(table, _)| table).collect()
}

/// Gives each source the definition that it is to read. `checkpoint` is fitted to `graph`, and `switched` has the
/// choices that were made by command.
pub fn choose_standbys(graph: &mut JobGraph, checkpoint: &mut Checkpoint, switched: &HashMap<String, bool>) {
    for (node, state) in graph.nodes.iter_mut().zip(&mut checkpoint.nodes) {
        let Operator::Source(source) = &mut node.operator else { continue };
        let Some(standby) = source.standby.take() else {
            state.on_standby = false;
            continue;
        };
        let wanted = switched.get(&source.table.name).copied().or(standby.chosen).unwrap_or(state.on_standby);
        if std::mem::replace(&mut state.on_standby, wanted) != wanted && !standby.same_positions {
            state.unlist();
        }
        if wanted {
            source.table.options = standby.options;
        }
    }
}

impl Job {
    async fn source_named(&mut self, table: &str) -> Result<&Source> {
        self.history.damage().cloned().map_or(Ok(()), Err)?;
        self.load_plan().await?;
        sources(&self.plans.1).find(|source| source.table.name == table).ok_or_else(|| {
            let tables: BTreeSet<_> = sources(&self.plans.1).map(|source| source.table.name.as_str()).collect();
            Error::invalid(format!("job \"{}\" reads no table \"{table}\"", self.name))
                .with_hint(format!("it reads {}", Vec::from_iter(tables).join(", ")))
        })
    }

    /// The inner error is a refusal.
    pub(super) async fn limit_rate(&mut self, RateLimit { table, rate }: RateLimit) -> Result<Result<()>> {
        let rows_per_second = match rate {
            Rate::Rows(rows) => Some(rows),
            Rate::Word(RateWord::None) => Some(f64::INFINITY),
            Rate::Word(RateWord::Default) => None,
        };
        if rows_per_second.is_some_and(|rate| rate.is_nan() || rate <= 0.0) {
            return Ok(Err(Error::invalid("a rate limit must be above 0")));
        } else if let Err(refusal) = self.source_named(&table).await {
            return Ok(Err(refusal));
        }
        let limit = |record: &mut JobRecord, _| {
            record.rate_limits.remove(&table);
            record.rate_limits.extend(rows_per_second.map(|rate| (table.clone(), rate)));
        };
        self.history.update(limit).await?;
        if let Activity::Running(run) = &self.activity {
            run.broadcast(&Command::RateLimits(RateLimits { tables: self.record().rate_limits.clone() }));
        }
        Ok(Ok(()))
    }

    /// The inner error is a refusal.
    pub(super) async fn switch_source(&mut self, Switch { table, standby }: Switch) -> Result<Result<()>> {
        match self.source_named(&table).await {
            Err(refusal) => return Ok(Err(refusal)),
            Ok(Source { standby: None, .. }) => {
                let refusal = Error::invalid(format!("table \"{table}\" has no standby"));
                return Ok(Err(refusal.with_hint(format!("upgrade the job to give it a \"{STANDBY_OPTION}\""))));
            }
            Ok(_) => {}
        }
        self.history.update(|record, _| _ = record.standby.insert(table.clone(), standby)).await?;
        match &self.activity {
            Activity::Running(run) if run.plan.graph.settings.batch => {}
            // What has been read from the one is kept, since the other may start after it.
            Activity::Running(_) => self.step(Event::Stop).await?,
            _ => self.activity = Activity::Idle,
        }
        Ok(Ok(()))
    }
}
