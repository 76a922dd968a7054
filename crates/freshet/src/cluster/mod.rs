//! The commands that start a cluster's processes, and those that talk to a cluster.

mod access;
mod alerts;
mod client;
mod doctor;
mod jobs;
mod lineage;
mod logs;
mod preview;
mod query;
mod report;
mod route;
mod servers;
mod submit;
mod versions;

use freshet_api::{Rate, RateLimit, RateWord, Rescale, Switch};
use freshet_plan::MAX_PARALLELISM;

pub use self::client::{Client, ClusterArgs, Content};
use self::jobs::Change;
use self::report::Format;
pub use self::route::Route;
pub use self::submit::{request_id, request_script, run_statement};
use crate::diagnostic::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a coordinator: it leads a cluster, or stands by
    Coordinator(servers::CoordinatorArgs),
    /// Start a worker
    Worker(servers::WorkerArgs),
    /// Run a script on a cluster
    Submit(submit::SubmitArgs),
    /// Show the rows that a script would give, on a cluster, without writing to any table
    Preview(preview::PreviewArgs),
    /// List a cluster's jobs
    Jobs(ListArgs),
    /// List a cluster's workers
    Workers(ListArgs),
    /// Show how a job is doing
    Status(ShowArgs),
    /// List a job's retained checkpoints and its savepoints
    Checkpoints(ShowArgs),
    /// Say what is wrong with a job, the evidence, and what to do
    Doctor(ShowArgs),
    /// List the alerts that are firing
    Alerts(ListArgs),
    /// List or change the rules on metrics and logs that raise alerts
    Rules(alerts::RulesArgs),
    /// List, change or test the webhooks that alerts are posted to
    Webhooks(alerts::WebhooksArgs),
    /// Save a job's state in a folder of its own, and print its URL
    Savepoint(JobArgs),
    /// Take a savepoint and stop a job
    Stop(JobArgs),
    /// Continue a stopped or failed job from its last checkpoint
    Start(JobArgs),
    /// End a job at once
    Cancel(JobArgs),
    /// Start a job again from a savepoint or a retained checkpoint
    Restore(submit::RestoreArgs),
    /// Change a job's parallelism, keeping its state
    Rescale {
        #[command(flatten)]
        job: JobArgs,
        /// The slots that it runs in
        #[arg(long, value_name = "N", value_parser = parallelism())]
        parallelism: u32,
    },
    /// Replace a job's SQL, keeping its state
    Upgrade(versions::UpgradeArgs),
    /// Go back to the SQL of an earlier version, keeping the job's state
    Rollback(versions::RollbackArgs),
    /// Set the parallelism, chaining or TTL of a job's operators, keeping its state; or print its plan
    Tune(versions::TuneArgs),
    /// List a job's versions, or print the SQL of one
    History(versions::HistoryArgs),
    /// Show how the SQL of two of a job's versions differs
    Diff(versions::DiffArgs),
    /// Show which tables and columns jobs read and write
    Lineage(lineage::LineageArgs),
    /// Make a job read a table from its standby, or from its primary again
    Switch {
        #[command(flatten)]
        job: JobArgs,
        /// A table with a scan.standby.table
        table: String,
        /// Which of the two to read
        #[arg(value_parser = ["primary", "standby"])]
        to: String,
    },
    /// Change how fast a job may read a table, without restarting it
    RateLimit {
        #[command(flatten)]
        job: JobArgs,
        /// A table that the job reads
        table: String,
        /// Rows a second; `none` for no limit; or `default` for the table's own scan.rate-limit
        #[arg(value_parser = rate)]
        rate: Rate,
    },
    #[command(flatten)]
    Logs(logs::Command),
    #[command(flatten)]
    Access(access::Command),
}

#[derive(clap::Args)]
pub struct JobArgs {
    /// The job's name
    name: String,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// How to print it
    #[arg(long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(clap::Args)]
pub struct ShowArgs {
    /// The job's name
    name: String,
    #[command(flatten)]
    list: ListArgs,
}

fn parallelism() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_PARALLELISM))
}

/// What the values of a repeated option come to, together.
fn labels(values: &[String]) -> freshet_data::Result<freshet_plan::Labels> {
    freshet_plan::parse_labels(&values.join(","))
}

fn rate(text: &str) -> Result<Rate, &'static str> {
    match text {
        "default" => Ok(Rate::Word(RateWord::Default)),
        "none" => Ok(Rate::Word(RateWord::None)),
        _ => text
            .parse()
            .ok()
            .filter(|rows: &f64| rows.is_finite())
            .map(Rate::Rows)
            .ok_or("write a number, `none` or `default`"),
    }
}

impl Command {
    /// Whether it runs until it is stopped, and so should log what it does.
    pub fn is_server(&self) -> bool {
        matches!(self, Self::Coordinator(_) | Self::Worker(_))
    }

    pub async fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Coordinator(args) => Ok(servers::coordinator(args).await?),
            Self::Worker(args) => Ok(servers::worker(args).await?),
            Self::Logs(command) => command.execute().await,
            Self::Access(command) => command.execute().await,
            Self::Submit(args) => submit::submit(args).await,
            Self::Preview(args) => preview::preview(args).await,
            Self::Jobs(args) => report::jobs(&args.cluster.client()?, args.output).await,
            Self::Workers(args) => report::workers(&args.cluster.client()?, args.output).await,
            Self::Status(ShowArgs { name, list }) => report::status(&list.cluster.client()?, &name, list.output).await,
            Self::Checkpoints(ShowArgs { name, list }) => {
                report::checkpoints(&list.cluster.client()?, &name, list.output).await
            }
            Self::Doctor(ShowArgs { name, list }) => doctor::doctor(&list.cluster.client()?, &name, list.output).await,
            Self::Alerts(args) => alerts::alerts(args).await,
            Self::Rules(args) => alerts::rules(args).await,
            Self::Webhooks(args) => alerts::webhooks(args).await,
            Self::Savepoint(job) => jobs::change(job, Change::Savepoint).await,
            Self::Stop(job) => jobs::change(job, Change::Stop).await,
            Self::Start(job) => jobs::change(job, Change::Start).await,
            Self::Cancel(job) => jobs::change(job, Change::Cancel).await,
            Self::Rescale { job, parallelism } => jobs::change(job, Change::Rescale(Rescale { parallelism })).await,
            Self::Restore(args) => submit::restore(args).await,
            Self::Upgrade(args) => versions::upgrade(args).await,
            Self::Tune(args) => versions::tune(args).await,
            Self::Rollback(args) => versions::rollback(args).await,
            Self::History(args) => versions::history(args).await,
            Self::Diff(args) => versions::diff(args).await,
            Self::Lineage(args) => lineage::lineage(args).await,
            Self::Switch { job, table, to } => {
                jobs::change(job, Change::Switch(Switch { table, standby: to == "standby" })).await
            }
            Self::RateLimit { job, table, rate } => {
                jobs::change(job, Change::RateLimit(RateLimit { table, rate })).await
            }
        }
    }
}
