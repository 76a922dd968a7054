//! What a job asks of the scheduler, and on whose behalf.

use std::sync::Arc;

use freshet_api::CLUSTER;
use freshet_data::Result;
use freshet_plan::proto::JobRecord;
use freshet_plan::{JobGraph, Labels};

use super::Job;
use crate::manifest::Plan;
use crate::scheduler::{Demand, Needs};

#[derive(Clone, Debug, Default)]
pub struct Owner {
    /// The name of a token.
    pub submitted_by: String,
    pub team: Option<String>,
}

impl Owner {
    /// A job that ran in one process has none.
    pub(crate) fn of(record: &JobRecord) -> Option<Self> {
        let team = Some(record.team.clone()).filter(|team| !team.is_empty());
        match record.submitted_by.as_str() {
            "" if record.definition == 0 => None,
            // It is from before tokens had names.
            "" => Some(Self { submitted_by: CLUSTER.into(), team }),
            name => Some(Self { submitted_by: name.into(), team }),
        }
    }
}

impl Job {
    pub(super) fn needs(&self, graph: &JobGraph) -> Needs {
        let demand = match self.parallelism.or(self.record().parallelism).or(graph.settings.parallelism) {
            _ if graph.settings.preview && self.parallelism.is_none() => Demand::Preview,
            Some(parallelism) => Demand::Exactly(parallelism),
            None if graph.chains.iter().all(|chain| chain.single) => Demand::Exactly(1),
            None => Demand::Elastic,
        };
        let submitted = self.record().labels.clone();
        // A job in one process has no choice of workers.
        let labels = match self.parallelism {
            Some(_) => Labels::new(),
            None => graph.settings.worker_labels.clone().into_iter().chain(submitted).collect(),
        };
        Needs { demand, batch: graph.settings.batch, team: self.record().team.clone(), labels }
    }

    /// Refuses what could never run within the team's quota. `parallelism` overrides that of the `plans`.
    pub(super) fn check_quota(&self, team: &str, parallelism: Option<u32>, plans: &[Arc<Plan>]) -> Result<()> {
        let planned = plans.iter().filter_map(|plan| plan.graph.settings.parallelism).max();
        self.cluster.check_quota(team, parallelism.or(planned).unwrap_or(1))
    }
}
