//! Starts jobs on a cluster: `submit`, `restore`, and the shell's statements.

use freshet_api::{Changed, JobState, JobStatus, Problem, Report, Restore, ScriptPlan, Shown, Submit};
use freshet_data::{Error, ErrorKind, Result};
use freshet_net::Storage;
use freshet_sql::Rows;

use super::query::query;
use super::report::Format;
use super::versions::print_report;
use super::{Client, ClusterArgs, JobArgs};
use crate::diagnostic::{self, Failure, note};
use crate::modules;
use crate::output::{self, OutputFormat};
use crate::progress::Progress;
use crate::script::{Script, ScriptArgs, Settings};

#[derive(clap::Args)]
pub struct SubmitArgs {
    #[command(flatten)]
    script: ScriptArgs,
    /// The job's name
    #[arg(long)]
    name: String,
    /// The slots that it runs in [default: parallelism.default, or else a share of the cluster that follows its size]
    #[arg(long, value_name = "N", value_parser = super::parallelism())]
    parallelism: Option<u32>,
    /// Run only on workers that have this label
    #[arg(long, value_name = "KEY=VALUE")]
    require: Vec<String>,
    /// The team that it belongs to; only an admin may name another than their own [default: the token's]
    #[arg(long)]
    team: Option<String>,
    /// The URL of a savepoint, a retained checkpoint or a job's mirror to start from
    #[arg(long, value_name = "CHECKPOINT")]
    from: Option<String>,
    /// Print what would become of that state, and submit nothing
    #[arg(long, requires = "from")]
    dry_run: bool,
    /// Start even if the script was edited so that state which results depend on is lost
    #[arg(long, requires = "from")]
    allow_state_loss: bool,
    /// Wait until the job ends, and fail unless it finishes; a script with a SELECT always does
    #[arg(long)]
    wait: bool,
    /// How to print results [default: table on a terminal, else tsv]
    #[arg(long, value_name = "FORMAT")]
    output: Option<OutputFormat>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[command(flatten)]
    job: JobArgs,
    /// The URL of a savepoint or a retained checkpoint, as `freshet checkpoints` lists them
    #[arg(long, value_name = "CHECKPOINT")]
    from: String,
    /// The version whose SQL to run [default: the present one]
    #[arg(long, value_name = "VERSION")]
    to: Option<u32>,
    /// Print what would become of that state, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead even if that SQL cannot use state which results depend on
    #[arg(long)]
    allow_state_loss: bool,
    /// How to print the report
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

/// The script as the API takes it. Its WebAssembly modules are sent now.
pub async fn request_script(
    client: &Client,
    script: &Script,
    settings: &Settings,
) -> Result<freshet_api::Script, Failure> {
    Ok(freshet_api::Script {
        modules: modules::upload(client, script, settings).await?,
        ..settings.script(script.text.clone())
    })
}

pub fn request_id() -> String {
    format!("{:016x}", fastrand::u64(..))
}

pub fn warn(warnings: Vec<Problem>, script: Option<&Script>) {
    warnings.into_iter().for_each(|warning| diagnostic::warn(&warning.into(), script));
}

/// The coordinator has another working folder.
fn absolute(url: String) -> Result<String> {
    if url.contains("://") { Ok(url) } else { Storage::open(&url).map(|storage| storage.to_string()) }
}

pub async fn submit(args: SubmitArgs) -> Result<(), Failure> {
    let (script, format) = (args.script.read()?, args.output.unwrap_or_default());
    let client = args.cluster.client()?;
    let request = Submit {
        name: Some(args.name.clone()),
        script: request_script(&client, &script, &args.script.settings).await?,
        parallelism: args.parallelism,
        require: super::labels(&args.require)?,
        team: args.team,
        from: args.from.map(absolute).transpose()?,
        allow_state_loss: args.allow_state_loss,
        dry_run: false,
        request_id: Some(request_id()),
    };
    let plan: ScriptPlan = client.post(["plans"], &request.script).await.map_err(|problem| script.refused(problem))?;
    warn(plan.warnings, Some(&script));
    for Shown { columns, rows } in plan.shown.into_iter().filter(|_| !args.dry_run) {
        output::even_if_closed(output::print_rows(format, &Rows { columns, rows }))?;
    }
    if request.from.is_some() {
        let Changed { report, .. } = client.post(["jobs"], &Submit { dry_run: true, ..request.clone() }).await?;
        review(report, args.dry_run.then_some(format == OutputFormat::Json), args.allow_state_loss)?;
    }
    if args.dry_run {
        return Ok(());
    } else if plan.jobs.iter().any(|job| job.has_result) {
        return query(&client, ["queries"].into(), &request, format, std::future::pending()).await.map(drop);
    }
    announce("Submitted", client.post(["jobs"], &request).await?);
    if args.wait {
        wait(&client, &args.name).await?;
    }
    Ok(())
}

pub async fn restore(args: RestoreArgs) -> Result<(), Failure> {
    let RestoreArgs { job, from, to: version, dry_run, allow_state_loss, output } = args;
    let (client, route) = (job.cluster.client()?, ["jobs", &job.name, "restore"]);
    let request =
        Restore { from: absolute(from)?, version, allow_state_loss, dry_run: true, request_id: Some(request_id()) };
    let Changed { report, .. } = client.post(route, &request).await?;
    review(report, dry_run.then_some(output == Format::Json), allow_state_loss)?;
    if !dry_run {
        announce("Restored", client.post(route, &Restore { dry_run, ..request }).await?);
    }
    Ok(())
}

/// The report is the result of a dry run, which has `as_json`. Otherwise it is only worth a note if the SQL was edited.
fn review(report: Option<Report>, as_json: Option<bool>, allow_state_loss: bool) -> Result<(), Failure> {
    match (&report, as_json) {
        (_, Some(as_json)) => print_report(report.as_ref(), as_json)?,
        (Some(report), None) if report.edited => note(report),
        _ => {}
    }
    Ok(report.map_or(Ok(()), |report| report.check(allow_state_loss))?)
}

/// Runs one statement of the shell on a cluster. A query's result is printed until it ends or `stop` resolves; an
/// insert is left running. Returns whether it was stopped.
pub async fn run_statement(
    client: &Client,
    script: freshet_api::Script,
    plan: ScriptPlan,
    format: OutputFormat,
    stop: impl Future<Output = ()>,
) -> Result<bool, Failure> {
    let id = request_id();
    let mut request = Submit { script, request_id: Some(id.clone()), ..Submit::default() };
    if plan.jobs.iter().any(|job| job.has_result) {
        return query(client, ["queries"].into(), &request, format, stop).await;
    }
    request.name = plan.jobs.into_iter().find_map(|job| job.name).or_else(|| Some(format!("insert-{id:.8}")));
    announce("Submitted", client.post(["jobs"], &request).await?);
    Ok(false)
}

fn announce(what: &str, changed: Changed) {
    let JobStatus { name, waiting, .. } = changed.job.unwrap_or_default();
    note(format!("{what} job \"{name}\"."));
    waiting.iter().for_each(|waiting| note(format!("It is {waiting}.")));
}

async fn wait(client: &Client, name: &str) -> Result<()> {
    let progress = Progress::start();
    let has_ended = |status: &JobStatus| {
        progress.show(status);
        !status.state.is_active()
    };
    loop {
        match client.watch(name, has_ended).await {
            Ok(status) if status.state == JobState::Finished => {
                drop(progress);
                status.left_out().iter().for_each(|warning| diagnostic::warn(warning, None));
                return Ok(());
            }
            Ok(JobStatus { state, error, .. }) => {
                let why = error.map(|error| format!(": {error}")).unwrap_or_default();
                let verb = if state == JobState::Failed { "has" } else { "was" };
                return Err(Error::failed(format!("job \"{name}\" {verb} {state}{why}")));
            }
            // The job outlives its coordinators.
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                tracing::warn!("{}; still waiting", error.message())
            }
            Err(error) => return Err(error),
        }
    }
}
