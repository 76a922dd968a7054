//! `freshet sql`: reads statements, runs each, and shows its result as it arrives.
//!
//! A mistake or Ctrl-C ends the statement, not the shell. When the input is not a terminal, the exit status is that of
//! the last statement that failed.

mod editor;

use std::io::{self, IsTerminal};

use freshet_connectors::PathPolicy;
use freshet_plan::JobGraph;
use freshet_sql::{Outcome, Session};

use self::editor::Editor;
use crate::cluster::{self, Client, ClusterArgs};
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

struct Shell {
    session: Session,
    /// Without it, jobs run in this process.
    cluster: Option<Client>,
    /// What a cluster is told with each statement: the settings, and the statements that have changed the session.
    earlier: freshet_api::Script,
    format: OutputFormat,
    memory: u64,
    interrupt: Interrupt,
    interactive: bool,
}

pub async fn run(args: ShellArgs) -> Result<(), Failure> {
    let coordinators = args.cluster.coordinators();
    let mut shell = Shell {
        cluster: (!coordinators.is_empty()).then(|| args.cluster.client()).transpose()?,
        session: args.settings.session(PathPolicy::unrestricted())?,
        earlier: freshet_api::Script { settings: args.settings.set.iter().cloned().collect(), ..Default::default() },
        format: args.output.unwrap_or_default(),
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
        let Some(input) = editor.read(shell.session.names())? else { return status };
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
        if let Some(client) = &self.cluster {
            self.earlier.modules.extend(crate::modules::upload(client, &script).await?);
        }
        for statement in &script.statements {
            let answered = match script.execute(&mut self.session, statement)? {
                Outcome::Done => {
                    self.earlier.context.push(statement.text().into());
                    false
                }
                Outcome::Rows(rows) => output::print_rows(self.format, &rows).map(|()| true)?,
                Outcome::Job(graph) => {
                    let tells = graph.has_result() || self.cluster.is_some();
                    let stopped = self.run_job(statement.text(), graph).await.map_err(|failure| match failure {
                        Failure::Error(error) => script.show(error, statement),
                        other => other,
                    })?;
                    if stopped {
                        note("Stopped.");
                        break;
                    }
                    tells
                }
            };
            if self.interactive && !answered {
                note("Done.");
            }
        }
        Ok(())
    }

    /// Returns whether the job was stopped.
    async fn run_job(&self, sql: &str, graph: JobGraph) -> Result<bool, Failure> {
        if let Some(client) = &self.cluster {
            let script = freshet_api::Script { sql: sql.into(), ..self.earlier.clone() };
            return cluster::run_statement(client, script, self.format, self.interrupt.requested()).await;
        }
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
        Ok(outcome? == runner::Outcome::Stopped)
    }
}
