//! Reads a SQL script, and makes the session in which it runs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use freshet_api::Problem;
use freshet_connectors::{PathPolicy, Registry};
use freshet_data::{Error, Result, Span};
use freshet_sql::{MAX_SCRIPT_BYTES, MOST_MISTAKES, Mistakes, Outcome, Parameters, Session, Statement};

use crate::diagnostic::{self, Failure};
use crate::input::whole;

#[derive(clap::Args)]
pub struct ScriptArgs {
    /// A Flink SQL script, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Default, clap::Args)]
pub struct Settings {
    /// A setting, such as parallelism.default=4; a SET statement overrides it
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
    /// The value of a parameter that the SQL writes as :NAME; it is never read as SQL
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    param: Vec<(String, String)>,
}

pub fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}

impl ScriptArgs {
    pub fn read(&self) -> Result<Script> {
        let script = Script::read(&self.file)?;
        self.settings.parameters()?.check_used([script.text.as_str()]).map(|()| script)
    }
}

impl Settings {
    pub fn parameters(&self) -> Result<Parameters> {
        let mut values = BTreeMap::new();
        match self.param.iter().find(|(name, value)| values.insert(name.clone(), value.clone()).is_some()) {
            Some((name, _)) => Err(Error::invalid(format!("the parameter \"{name}\" is given twice"))),
            None => Parameters::new(values),
        }
    }

    /// As the API takes it, but for its modules.
    pub fn script(&self, sql: String) -> freshet_api::Script {
        let [settings, parameters] = [&self.set, &self.param].map(|pairs| pairs.iter().cloned().collect());
        freshet_api::Script { sql, settings, parameters, ..Default::default() }
    }

    /// The planner may look at the files that `paths` allows, to estimate their rows.
    pub fn session(&self, paths: PathPolicy) -> Result<Session> {
        let session = Session::new(Arc::new(Registry::new(paths))).with_modules(Arc::new(crate::modules::read));
        let mut session = session.with_parameters(self.parameters()?);
        for (key, value) in &self.set {
            session.set(key, value).map_err(|error| error.context("--set"))?;
        }
        Ok(session)
    }
}

pub struct Script {
    /// What errors call it.
    pub name: String,
    pub text: String,
    pub statements: Vec<Statement>,
}

impl Script {
    pub fn new(name: String, text: String) -> Result<Self> {
        Ok(Self { statements: freshet_sql::split(&text)?, name, text })
    }

    fn read(path: &Path) -> Result<Self> {
        let piped = path == Path::new("-");
        let name = if piped { "<stdin>".into() } else { path.display().to_string() };
        let (most, hint) = (MAX_SCRIPT_BYTES, "put long lists of values in a file, and read it as a table");
        let bytes = if piped { whole(Ok(io::stdin()), most, hint) } else { whole(File::open(path), most, hint) };
        let text = bytes.and_then(|bytes| freshet_connectors::text_of(&bytes).map(str::to_owned));
        let text = text.map_err(|error| error.context(format!("cannot read {name}")))?;
        Self::new(name, text)
    }

    /// Executes one of its statements, and shows the error if that fails.
    pub fn execute(&self, session: &mut Session, statement: &Statement) -> Result<Outcome, Failure> {
        session.execute(statement).map_err(|error| self.show(error, statement))
    }

    /// Shows every mistake in `statements`, leaving `session` as it is. Returns the warnings.
    pub fn check(&self, session: &Session, statements: &[Statement]) -> Result<Vec<Error>, Failure> {
        let (mut session, mut mistakes, mut outcome) = (session.clone(), Mistakes::default(), Ok(Vec::new()));
        for statement in statements {
            if let Err(error) = session.execute(statement)
                && mistakes.add(&error)
            {
                outcome = outcome.and(Err(self.show(error, statement)));
                if mistakes.are_enough() {
                    note_enough();
                    break;
                }
            }
            outcome.iter_mut().for_each(|warnings| warnings.extend_from_slice(session.warnings()));
        }
        outcome
    }

    /// Shows a cluster's refusal of it, with every mistake at its place.
    pub fn refused(&self, mut problem: Problem) -> Failure {
        let others = std::mem::take(&mut problem.others);
        let are_enough = others.len() + 1 >= MOST_MISTAKES;
        let failure = diagnostic::show(&problem.into(), Some(self));
        others.into_iter().for_each(|other| drop(diagnostic::show(&other.into(), Some(self))));
        if are_enough {
            note_enough();
        }
        failure
    }

    pub fn line_of(&self, statement: &Statement) -> usize {
        self.text[..statement.span().start].matches('\n').count() + 1
    }

    /// An error that has no place of its own is shown at the first line of its statement.
    pub fn show(&self, error: Error, statement: &Statement) -> Failure {
        let start = statement.span().start;
        let end = start + statement.text().lines().next().unwrap_or_default().len();
        diagnostic::show(&error.at(Span { start, end }), Some(self))
    }
}

fn note_enough() {
    diagnostic::note(format_args!("stopping after {MOST_MISTAKES} mistakes"));
}
