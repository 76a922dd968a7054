//! `freshet run`, which needs no cluster.

use std::io::{self, IsTerminal};
use std::time::Instant;

use freshet_connectors::PathPolicy;
use freshet_coordinator::preview_locally;
use freshet_net::Storage;
use freshet_sql::{Outcome, Session};

use crate::diagnostic::{Failure, note};
use crate::interrupt::Interrupt;
use crate::output::{self, OutputFormat, Printer};
use crate::runner::{self, Runner, RunnerOptions};
use crate::script::{Script, ScriptArgs};

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    script: ScriptArgs,
    /// How to print results [default: table on a terminal, else tsv]
    #[arg(long, value_name = "FORMAT")]
    output: Option<OutputFormat>,
    /// A folder, or an s3://, gs:// or az:// URL, for checkpoints; running the script again with it continues the script
    #[arg(long, value_name = "URL")]
    storage: Option<String>,
    #[command(flatten)]
    memory: Memory,
    /// Take a checkpoint and stop once every reader has read this many rows
    #[arg(long, value_name = "N")]
    stop_after_rows: Option<u64>,
    /// Only report what the script, as it is now, would do to the state in --storage
    #[arg(long, requires = "storage")]
    dry_run: bool,
    /// Go on even if an edit of the script loses state
    #[arg(long, requires = "storage")]
    allow_state_loss: bool,
}

#[derive(clap::Args)]
pub struct Memory {
    /// The memory for state and buffers; state beyond it goes to disk
    #[arg(long = "memory", value_name = "SIZE", default_value = "2g", value_parser = crate::input::size)]
    bytes: u64,
}

impl Memory {
    /// Returns the budget. The allocator keeps freed memory for a second, and in huge pages, which a small one cannot afford.
    pub fn apply(&self) -> u64 {
        if self.bytes < 1 << 30 {
            mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
            mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, 64);
            // A kernel that refuses has no huge pages to turn off.
            #[cfg(target_os = "linux")]
            let _ = rustix::thread::disable_transparent_huge_pages(true);
        }
        self.bytes
    }
}

pub async fn run(args: RunArgs) -> Result<(), Failure> {
    let script = args.script.read()?;
    let mut session = args.script.settings.session(PathPolicy::unrestricted())?;
    if let Some(storage) = &args.storage {
        // No job runs if a later one is going to be refused.
        preview(&args, &script, session.clone(), &Storage::open(storage)?).await?;
    }
    if args.dry_run {
        return Ok(());
    }
    let (format, resumable) = (args.output.unwrap_or_default(), args.storage.is_some());
    let mut options = Some(RunnerOptions {
        storage: args.storage,
        memory: args.memory.apply(),
        stop_after_rows: args.stop_after_rows,
        allow_state_loss: args.allow_state_loss,
    });
    let mut started = None;
    for (index, statement) in script.statements.iter().enumerate() {
        let graph = match script.execute(&mut session, statement)? {
            Outcome::Done => continue,
            Outcome::Rows(rows) => {
                output::even_if_closed(output::print_rows(format, &rows))?;
                continue;
            }
            Outcome::Job(graph) => graph,
        };
        if let Some(options) = options.take() {
            // A mistake further on is found before anything has been written.
            script.check(&session, &script.statements[index + 1..])?;
            started = Some((Runner::open(options).await?, Interrupt::listen()?));
        }
        let (runner, interrupt) = started.as_mut().expect("started for the first job");
        let (printer, start) = (Printer::for_job(format, &graph)?, Instant::now());
        let outcome = match interrupt.is_requested() {
            true => Ok(runner::Outcome::Stopped),
            false => runner.run(graph, printer.results(), interrupt.requested()).await,
        };
        let prints = printer.finish(matches!(outcome, Ok(runner::Outcome::Finished | runner::Outcome::Stopped)))?;
        runner.report();
        let line = script.line_of(statement);
        match outcome.map_err(|error| script.show(error, statement))? {
            runner::Outcome::Finished if prints || !io::stderr().is_terminal() => {}
            runner::Outcome::Finished => {
                note(format!("The job at line {line} finished in {:.2} s.", start.elapsed().as_secs_f64()))
            }
            runner::Outcome::AlreadyFinished => {
                note(format!("The job at line {line} has already finished on this storage: nothing to do."))
            }
            runner::Outcome::Stopped => {
                note(match resumable {
                    true => "Stopped at a checkpoint. Run the same command again to continue.",
                    false => "Stopped. To be able to continue a script, run it with --storage.",
                });
                break;
            }
        }
    }
    Ok(())
}

/// Reports what each job does to the state that it finds: in a dry run as the result, and otherwise if it was edited.
async fn preview(args: &RunArgs, script: &Script, mut session: Session, storage: &Storage) -> Result<(), Failure> {
    let mut jobs = 0..;
    for statement in &script.statements {
        let Outcome::Job(graph) = script.execute(&mut session, statement)? else { continue };
        let line = script.line_of(statement);
        let Some(report) = preview_locally(storage, jobs.next().unwrap_or_default(), &graph).await? else {
            if args.dry_run {
                note(format!("The job at line {line} has no state on this storage yet."));
            }
            break;
        };
        match (args.dry_run, args.output) {
            (true, Some(OutputFormat::Json)) => output::write(format!("{}\n", serde_json::json!(report)).as_bytes())?,
            (true, _) => output::write(format!("The job at line {line}:\n{report}").as_bytes())?,
            (false, _) if report.edited => {
                note(format!("The job at line {line} was edited:\n{}", report.to_string().trim_end()))
            }
            (false, _) => {}
        }
        report.check(args.allow_state_loss).map_err(|error| script.show(error, statement))?;
    }
    Ok(())
}
