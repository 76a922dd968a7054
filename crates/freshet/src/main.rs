//! The `freshet` command.
//!
//! Exit status: 0 for success, 1 if the job or request failed, 2 if the SQL or the call is wrong. Results go to standard
//! output, and everything else to standard error.

mod check;
mod cluster;
mod diagnostic;
mod input;
mod inspect;
mod interrupt;
mod local;
mod logging;
mod modules;
mod output;
mod progress;
mod runner;
mod script;
mod shell;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::diagnostic::Failure;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Plans and expressions are walked by recursion, and may be as deep as the planner's limits allow.
const STACK_BYTES: usize = 64 << 20;

const EXAMPLES: &str = "\
Examples:
  freshet run job.sql --storage state/     Run a script here; the same command continues it
  freshet submit job.sql --name orders     Run it on the cluster that FRESHET_COORDINATOR names
  freshet doctor orders                    Ask what is wrong with it
  freshet help COMMAND                     See a command's options

Exit status: 0 for success, 1 if the job or request failed, 2 if the SQL or the call is wrong.";

/// A stream processor that runs Flink SQL
#[derive(Parser)]
#[command(name = "freshet", version, after_help = EXAMPLES, arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    log: logging::LogArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script in this process
    Run(local::RunArgs),
    /// Find every mistake in a script, without running it or reading any table
    Check(check::CheckArgs),
    /// Show the job graph of each job in a script
    Explain(check::CheckArgs),
    /// Start an interactive SQL shell, in this process or on a cluster
    Sql(shell::ShellArgs),
    /// Show what a checkpoint or a savepoint holds
    Inspect(inspect::InspectArgs),
    #[command(flatten)]
    Cluster(cluster::Command),
    /// Print a script with which a shell completes these commands
    #[command(after_help = "Example:\n  freshet completions bash > ~/.local/share/bash-completion/completions/freshet")]
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn execute(self) -> Result<(), Failure> {
        match self {
            Self::Run(args) => local::run(args).await,
            Self::Check(args) => check::check(args).await,
            Self::Explain(args) => check::explain(args).await,
            Self::Sql(args) => shell::run(args).await,
            Self::Inspect(args) => inspect::run(args).await,
            Self::Cluster(command) => command.execute().await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "freshet", &mut script);
                output::write(&script)
            }
        }
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    allow_all_descriptors();
    let serves = matches!(&cli.command, Command::Cluster(command) if command.is_server());
    cli.log.start(serves);
    #[expect(deprecated, reason = "the other provider needs a C build that takes minutes")]
    rustls::crypto::ring::default_provider().install_default().expect("no other provider is installed");
    let run = || {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build();
        let runtime = runtime.expect("threads can be started");
        let outcome = runtime.block_on(cli.command.execute());
        runtime.shutdown_background();
        outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
    };
    let main = std::thread::Builder::new().name("command".into()).stack_size(STACK_BYTES).spawn(run);
    main.expect("threads can be started").join().unwrap_or(ExitCode::FAILURE)
}

/// Every file of spilled state stays open, and the usual soft limit of 1,024 is only there for programs that use `select`.
fn allow_all_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    // macOS has no hard limit, and refuses a soft one above this.
    let most = limit.maximum.unwrap_or(10_240);
    if limit.current.is_some_and(|current| current < most) {
        // A process that runs out of them says so then.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(most), ..limit });
    }
}
