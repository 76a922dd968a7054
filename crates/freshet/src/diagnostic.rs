//! Shows errors on standard error, at their place in the SQL, and turns them into an exit status.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use freshet_api::Problem;
use freshet_data::{Error, ErrorKind};
use freshet_plan::secret;

use crate::script::Script;

/// Why a command ends early.
pub enum Failure {
    Error(Error),
    /// Errors of this kind have already been shown.
    Shown(ErrorKind),
    /// Nobody reads the results any more, as after `| head`. That is not a fault.
    OutputClosed,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Error(problem.into())
    }
}

impl Failure {
    pub fn report(self) -> ExitCode {
        match self {
            Self::Error(error) => show(&error, None).report(),
            Self::Shown(ErrorKind::Invalid) => ExitCode::from(2),
            Self::Shown(_) => ExitCode::FAILURE,
            Self::OutputClosed => ExitCode::SUCCESS,
        }
    }
}

/// Tells the user something that is not a result.
pub fn note(message: impl Display) {
    // With standard error closed there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{message}");
}

pub fn show(error: &Error, script: Option<&Script>) -> Failure {
    print(Level::ERROR, error, script);
    Failure::Shown(error.kind())
}

pub fn warn(warning: &Error, script: Option<&Script>) {
    print(Level::WARNING, warning, script);
}

fn print(level: Level, error: &Error, script: Option<&Script>) {
    let styled = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    note(render(
        level,
        &error.clone().map_text(|text| secret::scrub(text).into()),
        script,
        &if styled { Renderer::styled() } else { Renderer::plain() },
    ));
}

fn render(level: Level, error: &Error, script: Option<&Script>, renderer: &Renderer) -> String {
    let mut group = Group::with_title(level.primary_title(error.message()));
    if let (Some(script), Some(span)) = (script, error.span()) {
        let text = freshet_sql::redact(&script.text);
        let range = text.floor_char_boundary(span.start)..text.ceil_char_boundary(span.end.max(span.start));
        group = group.element(Snippet::source(text).path(&script.name).annotation(AnnotationKind::Primary.span(range)));
    }
    let bug = (error.kind() == ErrorKind::Internal).then_some("this is a bug in Freshet");
    let hints = error.hint().into_iter().chain(bug).map(|hint| Level::HELP.with_name("hint").message(hint));
    renderer.render(&[group.elements(hints)])
}
