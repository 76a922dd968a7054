//! A job's versions: `upgrade`, `rollback`, `tune`, `history` and `diff`.

use freshet_api::{Changed, Diff, JobState, JobStatus, Report, Upgrade, UpgradeTarget, VersionText};
use serde_json::json;

use super::report::{Format, print_list};
use super::submit::{request_id, request_script, warn};
use super::{JobArgs, Route, ShowArgs};
use crate::diagnostic::{Failure, note};
use crate::output::{even_if_closed, write};
use crate::script::{Script, ScriptArgs, parse_setting};

#[derive(clap::Args)]
pub struct UpgradeArgs {
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    script: ScriptArgs,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(clap::Args)]
pub struct RollbackArgs {
    #[command(flatten)]
    job: JobArgs,
    /// The version whose SQL to run [default: the one that ran before]
    #[arg(long, value_name = "VERSION", value_parser = clap::value_parser!(u32).range(1..))]
    to: Option<u32>,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(clap::Args)]
pub struct TuneArgs {
    #[command(flatten)]
    job: JobArgs,
    /// An operator's id in the plan, then .parallelism=N, .chain=false or .ttl=DURATION
    #[arg(value_name = "ID.KEY=VALUE", value_parser = parse_setting)]
    settings: Vec<(String, String)>,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(clap::Args)]
struct EditArgs {
    /// Print what would become of the job's state, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if state that results depend on is lost
    #[arg(long)]
    allow_state_loss: bool,
    /// Also change the slots that it runs in
    #[arg(long, value_name = "N", value_parser = super::parallelism())]
    parallelism: Option<u32>,
    /// How to print the report
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(clap::Args)]
pub struct HistoryArgs {
    #[command(flatten)]
    job: ShowArgs,
    /// Print the SQL of this version
    version: Option<u32>,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    #[command(flatten)]
    job: JobArgs,
    /// The earlier version [default: the one before TO]
    from: Option<u32>,
    /// The later version [default: the present one]
    to: Option<u32>,
}

pub async fn upgrade(args: UpgradeArgs) -> Result<(), Failure> {
    let script = args.script.read()?;
    let sent = request_script(&args.job.cluster.client()?, &script, &args.script.settings).await?;
    replace(args.job, UpgradeTarget::Script(sent), args.edit, Some(&script)).await
}

pub async fn rollback(args: RollbackArgs) -> Result<(), Failure> {
    replace(args.job, UpgradeTarget::Version(args.to), args.edit, None).await
}

pub async fn tune(TuneArgs { job, settings, edit }: TuneArgs) -> Result<(), Failure> {
    if !settings.is_empty() {
        return replace(job, UpgradeTarget::Tuning(settings.into_iter().collect()), edit, None).await;
    }
    let client = job.cluster.client()?;
    let JobStatus { version, .. } = client.get(["jobs", &job.name]).await?;
    let VersionText { plans, .. } = client.get(["jobs", &job.name, "versions", &version.to_string()]).await?;
    write(plans.join("\n").as_bytes())
}

pub fn print_report(report: Option<&Report>, as_json: bool) -> Result<(), Failure> {
    let text = match report {
        _ if as_json => format!("{:#}", json!(report)),
        Some(report) => report.to_string(),
        None => "The job has no checkpoint yet, so there is no report.".into(),
    };
    write(format!("{}\n", text.trim_end()).as_bytes())
}

/// Prints the report before anything is changed, and for a tuning the plan as it will be.
async fn replace(job: JobArgs, to: UpgradeTarget, edit: EditArgs, script: Option<&Script>) -> Result<(), Failure> {
    let (client, name) = (job.cluster.client()?, job.name.as_str());
    let EditArgs { dry_run, allow_state_loss, parallelism, output } = edit;
    let request = Upgrade { to, dry_run: true, allow_state_loss, parallelism, request_id: Some(request_id()) };
    let ask = async |request: &Upgrade| match (client.post(["jobs", name, "upgrade"], request).await, script) {
        (Err(problem), Some(script)) => Err(script.refused(problem)),
        (answer, _) => Ok::<Changed, _>(answer?),
    };
    let Changed { report, plans, warnings, .. } = ask(&request).await?;
    warn(warnings, script);
    if matches!(request.to, UpgradeTarget::Tuning(_)) && output != Format::Json {
        even_if_closed(write(plans.join("\n").as_bytes()))?;
    }
    even_if_closed(print_report(report.as_ref(), output == Format::Json))?;
    report.map_or(Ok(()), |report| report.check(allow_state_loss))?;
    if dry_run {
        return Ok(());
    }
    let JobStatus { version, state, .. } = ask(&Upgrade { dry_run: false, ..request }).await?.job.unwrap_or_default();
    let next = if state == JobState::Stopped { format!("; `freshet start {name}` runs it") } else { String::new() };
    note(format!("Job \"{name}\" is at version {version}, and is {state}{next}."));
    Ok(())
}

pub async fn history(HistoryArgs { job: ShowArgs { name, list }, version }: HistoryArgs) -> Result<(), Failure> {
    let client = list.cluster.client()?;
    if let Some(version) = version {
        let text: VersionText = client.get(["jobs", &name, "versions", &version.to_string()]).await?;
        return write(text.listing().as_bytes());
    }
    let columns = ["version", "present", "started_at", "cause", "error"];
    print_list(list.output, &columns, client.get(["jobs", &name, "versions"]).await?)
}

pub async fn diff(DiffArgs { job: JobArgs { name, cluster }, from, to }: DiffArgs) -> Result<(), Failure> {
    let route = Route::from(["jobs", &name, "diff"]).with("from", from).with("to", to);
    write(cluster.client()?.get::<Diff>(route).await?.diff.as_bytes())
}
