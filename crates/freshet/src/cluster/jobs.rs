//! Changes a job that a cluster has, and waits to see the change made.

use freshet_api::{Changed, JobState, JobStatus, RateLimit, Rescale, Switch};

use super::JobArgs;
use crate::diagnostic::{Failure, note, warn};
use crate::output;

pub enum Change {
    Savepoint,
    Stop,
    Start,
    Cancel,
    Rescale(Rescale),
    RateLimit(RateLimit),
    Switch(Switch),
}

pub async fn change(JobArgs { name, cluster }: JobArgs, change: Change) -> Result<(), Failure> {
    let (client, route) = (cluster.client()?, |action| ["jobs", &name, action]);
    let Changed { savepoint, .. } = match &change {
        Change::Savepoint => client.post(route("savepoint"), &()).await,
        Change::Stop => client.post(route("stop"), &()).await,
        Change::Start => client.post(route("start"), &()).await,
        Change::Cancel => client.post(route("cancel"), &()).await,
        Change::Rescale(rescale) => client.post(route("rescale"), rescale).await,
        Change::RateLimit(limit) => client.post(route("rate-limit"), limit).await,
        Change::Switch(switch) => client.post(route("switch"), switch).await,
    }?;
    if let Some(url) = savepoint {
        output::write(format!("{url}\n").as_bytes())?;
    }
    let settled = |status: &JobStatus| {
        let is_as_asked = match &change {
            Change::Rescale(Rescale { parallelism }) => status.parallelism == *parallelism,
            Change::Switch(Switch { table, standby }) => status.on_standby.contains(table) == *standby,
            _ => return true,
        };
        let is_held_up = !status.state.is_active() || status.waiting.is_some() || status.error.is_some();
        status.state == JobState::Running && is_as_asked || is_held_up
    };
    if !matches!(change, Change::Savepoint) {
        let status = client.watch(&name, settled).await?;
        let waiting = status.waiting.as_ref().map(|waiting| format!(", {waiting}")).unwrap_or_default();
        note(format!("Job \"{name}\" is {}{waiting}.", status.state));
        status.left_behind().iter().for_each(|warning| warn(warning, None));
    }
    Ok(())
}
