//! `freshet logs` and `freshet profile`.

use std::time::Duration;

use freshet_api::{LogLine, LogPage, MOST_IN_A_PAGE, Profile, ProfileRequest, Stack};
use freshet_log::printable;
use serde_json::json;

use super::report::Format;
use super::{JobArgs, Route};
use crate::diagnostic::{Failure, note};
use crate::input::duration;
use crate::output::write;

const FOLLOW_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print what a job has logged, on its workers and on the leader
    Logs {
        #[command(flatten)]
        job: JobArgs,
        /// Go on printing lines as they come
        #[arg(long, short)]
        follow: bool,
        /// Only lines of this level or a graver one
        #[arg(long, value_parser = ["debug", "info", "warn", "error"])]
        level: Option<String>,
        /// Start with only this many of the latest lines
        #[arg(long, value_name = "N", default_value_t = MOST_IN_A_PAGE)]
        limit: usize,
        /// How to print each line
        #[arg(long, value_name = "FORMAT", default_value = "text")]
        output: Format,
    },
    /// Sample where a job spends its CPU time, and print the stacks in the folded form that flame graph tools read
    Profile {
        #[command(flatten)]
        job: JobArgs,
        /// How long to sample, up to 30s
        #[arg(long, value_parser = duration, default_value = "5s")]
        duration: Duration,
    },
}

impl Command {
    pub async fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Logs { job, follow, level, limit, output } => {
                let (client, route) = (job.cluster.client()?, Route::from(["jobs", &job.name, "logs"]));
                let route = route.with("level", level);
                let mut page: LogPage = client.get(route.clone().with("limit", Some(limit))).await?;
                loop {
                    write(page.lines.iter().map(|line| show(line, output)).collect::<String>().as_bytes())?;
                    if !follow {
                        return Ok(());
                    }
                    tokio::time::sleep(FOLLOW_PAUSE).await;
                    let rest = route.clone().with("after", Some(page.next)).with("limit", Some(MOST_IN_A_PAGE));
                    page = client.get(rest).await?;
                }
            }
            Self::Profile { job, duration } => {
                let request = ProfileRequest { duration_ms: Some(duration.as_millis().try_into().unwrap_or(u64::MAX)) };
                let profile: Profile = job.cluster.client()?.post(["jobs", &job.name, "profile"], &request).await?;
                profile.problems.iter().for_each(|problem| note(format!("Left out {problem}.")));
                note(format!("Took {} samples, at {} for a second of CPU time.", profile.samples, profile.frequency));
                write(profile.stacks.iter().map(fold).collect::<String>().as_bytes())
            }
        }
    }
}

fn show(line: &LogLine, format: Format) -> String {
    let LogLine { at, level, worker, message, .. } = line;
    let (level, origin) = (level.to_string().to_uppercase(), worker.as_deref().unwrap_or("coordinator"));
    match format {
        Format::Json => format!("{}\n", json!(line)),
        Format::Table => printable(&format!("{at:.3} {level:>5} [{origin}] {message}")) + "\n",
    }
}

/// An array's type has a semicolon, which here divides frames.
fn fold(Stack { frames, samples }: &Stack) -> String {
    let frames: Vec<_> = frames.iter().map(|frame| printable(frame).replace(';', ",")).collect();
    format!("{} {samples}\n", frames.join(";"))
}
