//! `freshet sql`: reads statements, runs each, and shows its result as it arrives.
//!
//! A mistake or Ctrl-C ends the statement, not the shell. When the input is not a terminal, the exit status is that of
//! the last statement that failed.

mod editor;
mod remote;

use std::io::{self, IsTerminal};

use freshet_connectors::PathPolicy;
use freshet_plan::JobGraph;
use freshet_sql::{Outcome, Session, Statement};

use self::editor::Editor;
use self::remote::Remote;
use crate::cluster::ClusterArgs;
use crate::diagnostic::{self, Failure, note};
use crate::interrupt::Interrupt;
use crate::local::Memory;
use crate::output::{self, OutputFormat, Printer};
use crate::runner::{self, Runner, RunnerOptions};
use crate::script::{Script, Settings};

const HELP: &str = "\
End a statement with a semicolon. Try SHOW TABLES; or SELECT 1 + 1;
  Tab          completes a keyword, table, column or function
  Up, Ctrl-R   go back through the history
  Ctrl-C       stops the running query, or clears the line
  Ctrl-D, quit leave";

#[derive(clap::Args)]
pub struct ShellArgs {
    /// How to print results [default: table on a terminal, else tsv]
    #[arg(long, value_name = "FORMAT")]
    output: Option<OutputFormat>,
    #[command(flatten)]
    memory: Memory,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// How a statement ended.
#[derive(PartialEq)]
enum Ending {
    Silent,
    Answered,
    Stopped,
}

struct Shell {
    /// Without it, statements run in `session` and jobs in this process.
    cluster: Option<Remote>,
    session: Session,
    settings: Settings,
    format: OutputFormat,
    memory: u64,
    interrupt: Interrupt,
    interactive: bool,
}

pub async fn run(args: ShellArgs) -> Result<(), Failure> {
    let coordinators = args.cluster.coordinators();
    let (format, client) = (args.output.unwrap_or_default(), (!coordinators.is_empty()).then(|| args.cluster.client()));
    let mut shell = Shell {
        cluster: client.transpose()?.map(|client| Remote::new(client, &args.settings, format)),
        session: args.settings.session(PathPolicy::unrestricted())?,
        settings: args.settings,
        format,
        memory: args.memory.apply(),
        interrupt: Interrupt::listen()?,
        interactive: io::stdin().is_terminal(),
    };
    let mut editor = Editor::new(shell.interactive)?;
    if shell.interactive {
        let place =
            if coordinators.is_empty() { "in this process".into() } else { format!("on {}", coordinators.join(",")) };
        note(format!("Freshet {}. Jobs run {place}. Type help for help.", env!("CARGO_PKG_VERSION")));
    }
    let mut status = Ok(());
    loop {
        shell.interrupt.set_stoppable(false);
        let names = match &shell.cluster {
            _ if !shell.interactive => Vec::new(),
            Some(cluster) => cluster.names().await,
            None => shell.session.names(),
        };
        let Some(input) = editor.read(names)? else { return status };
        shell.interrupt.set_stoppable(true);
        match editor::command(&input) {
            Some(editor::Command::Quit) => return status,
            Some(editor::Command::Help) => note(HELP),
            None => match shell.execute(input).await {
                Err(Failure::OutputClosed) => return status,
                Err(failure) => {
                    let shown =
                        if let Failure::Error(error) = &failure { diagnostic::show(error, None) } else { failure };
                    status = if shell.interactive { status } else { Err(shown) };
                }
                Ok(()) if shell.interrupt.is_requested() && !shell.interactive => return status,
                Ok(()) => {}
            },
        }
    }
}

impl Shell {
    async fn execute(&mut self, input: String) -> Result<(), Failure> {
        let script = Script::new("input".into(), input)?;
        if let Some(cluster) = &mut self.cluster {
            cluster.upload(&script, &self.settings).await?;
        }
        for statement in &script.statements {
            let ending = match &mut self.cluster {
                Some(cluster) => cluster.execute(&script, statement, &self.interrupt).await,
                None => self.execute_here(&script, statement).await,
            };
            let ending = ending.map_err(|failure| match failure {
                Failure::Error(error) => script.show(error, statement),
                other => other,
            })?;
            if ending == Ending::Stopped {
                note("Stopped.");
                break;
            } else if ending == Ending::Silent && self.interactive {
                note("Done.");
            }
        }
        Ok(())
    }

    async fn execute_here(&mut self, script: &Script, statement: &Statement) -> Result<Ending, Failure> {
        match script.execute(&mut self.session, statement)? {
            Outcome::Done => Ok(Ending::Silent),
            Outcome::Rows(rows) => output::print_rows(self.format, &rows).map(|()| Ending::Answered),
            Outcome::Job(graph) => self.run_job(graph).await,
        }
    }

    async fn run_job(&self, graph: JobGraph) -> Result<Ending, Failure> {
        let finished = if graph.has_result() { Ending::Answered } else { Ending::Silent };
        let mut runner = Runner::open(RunnerOptions {
            storage: None,
            memory: self.memory,
            stop_after_rows: None,
            allow_state_loss: false,
        })
        .await?;
        let printer = Printer::for_job(self.format, &graph)?;
        let outcome = runner.run(graph, printer.results(), self.interrupt.requested()).await;
        printer.finish(outcome.is_ok())?;
        runner.report();
        Ok(if outcome? == runner::Outcome::Stopped { Ending::Stopped } else { finished })
    }
}
