//! The shell's line editor: whole statements over several lines, history, and completion.

use std::path::PathBuf;

use freshet_data::{Error, Result};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{CompletionType, Config, Helper};

/// A word for the shell itself, which needs no semicolon.
pub enum Command {
    Help,
    Quit,
}

pub fn command(input: &str) -> Option<Command> {
    match input.trim().trim_end_matches(';').to_ascii_lowercase().as_str() {
        "help" => Some(Command::Help),
        "quit" | "exit" => Some(Command::Quit),
        _ => None,
    }
}

pub enum Editor {
    Terminal { editor: Box<rustyline::Editor<Sql, FileHistory>>, history: Option<PathBuf> },
    Piped,
}

impl Editor {
    pub fn new(interactive: bool) -> Result<Self> {
        if !interactive {
            return Ok(Self::Piped);
        }
        let config = Config::builder().max_history_size(1000).map_err(unreadable)?;
        let config = config.completion_type(CompletionType::List).behavior(rustyline::Behavior::PreferTerm).build();
        let mut editor = rustyline::Editor::with_config(config).map_err(unreadable)?;
        let history = std::env::home_dir().map(|home| home.join(".freshet_history"));
        if let Some(history) = &history {
            // There is no history the first time.
            let _ = editor.load_history(history);
        }
        Ok(Self::Terminal { editor: Box::new(editor), history })
    }

    /// Whole statements or a [`Command`], or `None` at the end of the input. `names` are offered for completion.
    pub fn read(&mut self, names: Vec<String>) -> Result<Option<String>> {
        let Self::Terminal { editor, history } = self else {
            let mut input = String::new();
            while std::io::stdin().read_line(&mut input).map_err(unreadable)? > 0 && !is_complete(&input) {}
            return Ok(Some(input).filter(|input| !input.is_empty()));
        };
        editor.set_helper(Some(Sql { names }));
        let input = match editor.readline("freshet> ") {
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => String::new(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(unreadable(error)),
        };
        if editor.add_history_entry(freshet_sql::redact(&input)).map_err(unreadable)?
            && let Some(history) = history
        {
            // The shell is of use without a home folder that it can write.
            let _ = editor.append_history(history);
        }
        Ok(Some(input))
    }
}

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::failed(format!("cannot read the input: {error}"))
}

fn is_complete(input: &str) -> bool {
    command(input).is_some() || input.len() > freshet_sql::MAX_SCRIPT_BYTES || freshet_sql::is_complete(input)
}

fn is_word_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

pub struct Sql {
    names: Vec<String>,
}

impl Sql {
    /// Where the last word of `text` starts, and what it may become. Keywords and functions follow its case, and
    /// give way to names where a table is expected.
    fn completions(&self, text: &str) -> (usize, Vec<String>) {
        let open_quote = text.rfind('`').filter(|_| text.matches('`').count() % 2 == 1);
        let start = open_quote.unwrap_or_else(|| text.trim_end_matches(is_word_part).len());
        let word = text[start..].trim_start_matches('`');
        let lower = word.to_lowercase();
        let fits = |name: &&str| name.to_lowercase().starts_with(&lower);
        let written = |name: &str| match open_quote.is_some() || freshet_sql::needs_quotes(name) {
            true => format!("`{}`", name.replace('`', "``")),
            false => name.to_owned(),
        };
        let mut found: Vec<_> = self.names.iter().map(String::as_str).filter(fits).map(written).collect();
        let before = text[..start].split_whitespace().next_back().unwrap_or_default().to_uppercase();
        let is_table = ["FROM", "JOIN", "INTO", "TABLE", "DESCRIBE"].contains(&before.as_str()) && !found.is_empty();
        if open_quote.is_none() && !word.is_empty() && !is_table {
            let spell = |keyword: &str| if word == lower { keyword.to_lowercase() } else { keyword.to_owned() };
            found.extend(freshet_sql::keywords().chain(freshet_sql::function_names()).filter(fits).map(spell));
        }
        found.sort();
        found.dedup();
        (start, found)
    }
}

impl Completer for Sql {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context<'_>,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.completions(&line[..cursor]))
    }
}

impl Validator for Sql {
    fn validate(&self, context: &mut ValidationContext<'_>) -> rustyline::Result<ValidationResult> {
        Ok(if is_complete(context.input()) { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for Sql {
    type Hint = String;
}

impl Highlighter for Sql {}

impl Helper for Sql {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_their_case_and_keywords_follow_the_typist() {
        let sql = Sql { names: vec!["Orders".into(), "order_id".into()] };
        assert_eq!(sql.completions("select é, o.orde"), (13, vec!["Orders".into(), "order".into(), "order_id".into()]));
        assert_eq!(sql.completions("SELECT TO_TIMESTAMP_"), (7, vec!["TO_TIMESTAMP_LTZ".into()]));
        assert_eq!(sql.completions("FROM ").1, ["Orders", "order_id"]);
        assert_eq!(sql.completions("select * from or").1, ["Orders", "order_id"]);
    }

    #[test]
    fn names_get_the_back_quotes_that_they_need() {
        let sql = Sql { names: vec!["unit price".into(), "units".into(), "group".into()] };
        assert_eq!(sql.completions("SELECT unit"), (7, vec!["`unit price`".into(), "units".into()]));
        assert_eq!(sql.completions("SELECT `a`, `unit p"), (12, vec!["`unit price`".into()]));
        assert_eq!(sql.completions("SELECT `gr").1, ["`group`"]);
        assert_eq!(sql.completions("FROM gr").1, ["`group`"]);
    }
}
