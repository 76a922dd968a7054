//! `check` and `explain`. A script's own definitions shadow a cluster's, so one that has all it needs means the same
//! everywhere, and is planned here. A cluster that is named is asked only for a script that lacks a name.

use freshet_api::ScriptPlan;
use freshet_connectors::PathPolicy;
use freshet_sql::{Outcome, Session};

use crate::cluster::{self, ClusterArgs};
use crate::diagnostic::{self, Failure, note};
use crate::output;
use crate::script::{Script, ScriptArgs};

#[derive(clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    script: ScriptArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn check(args: CheckArgs) -> Result<(), Failure> {
    let script = args.script.read()?;
    let session = args.script.settings.session(PathPolicy::restricted(&[], &[])?)?;
    let warnings = match on_cluster(&args, &script, &session).await? {
        Some(plan) => plan.warnings.into_iter().map(Into::into).collect(),
        None => script.check(&session, &script.statements)?,
    };
    warnings.iter().for_each(|warning| diagnostic::warn(warning, Some(&script)));
    note(format!("No mistakes in {}.", script.name));
    Ok(())
}

pub async fn explain(args: CheckArgs) -> Result<(), Failure> {
    let script = args.script.read()?;
    let mut session = args.script.settings.session(PathPolicy::unrestricted())?;
    let mut plans = Vec::new();
    if let Some(plan) = on_cluster(&args, &script, &session).await? {
        plans.extend(plan.jobs.into_iter().map(|job| job.plan));
    } else {
        for statement in &script.statements {
            if let Outcome::Job(graph) = script.execute(&mut session, statement)? {
                plans.push(freshet_sql::explain(&graph));
            }
        }
    }
    if plans.is_empty() {
        note(format!("{} has no SELECT or INSERT, so there is no job to explain.", script.name));
    }
    output::write(Vec::from_iter(plans.iter().map(|plan| plan.trim_end().to_owned() + "\n")).join("\n").as_bytes())
}

/// `None` if the script is to be planned here.
async fn on_cluster(args: &CheckArgs, script: &Script, session: &Session) -> Result<Option<ScriptPlan>, Failure> {
    if args.cluster.coordinators().is_empty() {
        return Ok(None);
    }
    // After a definition with a mistake, its name is unknown whatever the cluster has.
    let mut session = session.clone();
    let mut failures =
        script.statements.iter().filter_map(|statement| Some((session.execute(statement).err()?, statement)));
    let first = failures.find(|(error, statement)| statement.lacks_name(error) || statement.is_definition());
    let Some((error, statement)) = first.filter(|(error, statement)| statement.lacks_name(error)) else {
        return Ok(None);
    };
    let asking = async {
        let client = args.cluster.client()?;
        let request = cluster::request_script(&client, script, &args.script.settings).await?;
        match client.post(["plans"], &request).await {
            Err(problem) if problem.kind == freshet_api::ProblemKind::Invalid => Err(script.refused(problem)),
            answer => Ok(Some(answer?)),
        }
    };
    asking.await.map_err(|failure| match failure {
        Failure::Error(why) => {
            let failure = script.show(error, statement);
            diagnostic::warn(&why.context("the shared catalog was not looked in"), None);
            failure
        }
        shown => shown,
    })
}
