//! Cuts a script into statements at the semicolons that are outside quotes and comments.
//!
//! Nothing here can fail on bad SQL, so a mistake in one statement does not hide those of the next. A statement set is
//! one statement, in either of its syntaxes.

use std::sync::{Arc, LazyLock};

use freshet_data::{Error, Result, Span};
use freshet_plan::secret;
use regex::{Match, Regex};

use crate::syntax::command::{Command, Ddl};
use crate::syntax::function::FunctionBody;
use crate::{Parameters, syntax};

/// The most bytes that a script may have.
pub const MAX_SCRIPT_BYTES: usize = 8 << 20;
/// The words after which brackets hold options.
pub(crate) const BEFORE_OPTIONS: [&str; 3] = ["WITH", "OPTIONS", "SET"];

/// One statement of a script. Every span, here and in errors, counts bytes from the start of the script.
#[derive(Clone, Debug)]
pub struct Statement {
    pub(crate) script: Arc<str>,
    span: Span,
}

impl Statement {
    /// Text that is known to be one statement, without a semicolon.
    pub(crate) fn whole(text: &str) -> Self {
        Self { script: text.into(), span: Span { start: 0, end: text.len() } }
    }

    /// Whether it is DDL, `USE`, `SET` or `RESET`, by its first word.
    pub fn is_definition(&self) -> bool {
        let first = pieces(self.text()).next().map_or("", |(_, span)| &self.text()[..span.end]);
        ["CREATE", "REPLACE", "ALTER", "DROP", "USE", "SET", "RESET"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(first))
    }

    /// Whether its error is about a name that a shared catalog might have.
    pub fn lacks_name(&self, error: &Error) -> bool {
        let unknown =
            ["table", "function", "table function", "database", "catalog"].map(|of| format!("unknown {of} \""));
        let others = ["there is no user function", "there is no table", "is not an aggregate or a window function"];
        // In `a.b`, an unknown `a` is an alias.
        let after = error.span().and_then(|span| self.script.get(span.end..)).unwrap_or_default();
        !after.starts_with('.')
            && unknown.iter().map(String::as_str).chain(others).any(|of| error.message().contains(of))
    }

    /// From its first word to its last, without the semicolon.
    pub fn span(&self) -> Span {
        self.span
    }

    pub fn text(&self) -> &str {
        &self.script[self.span.start..self.span.end]
    }

    /// The WebAssembly file that it names, and where, if it creates such a function.
    pub fn module_file(&self, parameters: &Parameters) -> Option<(String, Span)> {
        let command =
            self.text().to_ascii_uppercase().contains("WASM").then(|| syntax::parse(self, 0, parameters).ok())??;
        let Command::Ddl(Ddl::CreateFunction(create)) = command else { return None };
        let FunctionBody::Wasm { file, .. } = create.body else { return None };
        Some((file.text, file.span))
    }
}

/// The statements of a script, the last of which needs no semicolon. Fails only if the script is too large.
pub fn split(script: &str) -> Result<Vec<Statement>> {
    if script.len() > MAX_SCRIPT_BYTES {
        let message = format!("the script has {} bytes, and the limit is {} MiB", script.len(), MAX_SCRIPT_BYTES >> 20);
        return Err(Error::invalid(message).with_hint("put long lists of values in a file, and read it as a table"));
    }
    let script: Arc<str> = script.into();
    let (ended, open) = statement_spans(&script);
    Ok(ended.into_iter().chain(open).map(|span| Statement { script: script.clone(), span }).collect())
}

/// Whether a shell may run this input: every statement in it has its semicolon.
pub fn is_complete(input: &str) -> bool {
    statement_spans(input).1.is_none()
}

/// The script with the secrets in its options starred out. Every byte keeps its offset, so an error can show a line of
/// this in place of the real one.
pub fn redact(script: &str) -> String {
    // Each string, and whether it may be the value of the one before it.
    let (mut strings, mut after_string): (Vec<(Span, bool)>, _) = (Vec::new(), false);
    for (piece, span) in pieces(script) {
        let text = &script[span.start..span.end];
        let is_string = matches!(piece, Piece::Quoted | Piece::Unclosed) && text.starts_with(['\'', '"']);
        match strings.last_mut() {
            // A doubled quote makes one string two pieces.
            Some((last, _)) if is_string && last.end == span.start => last.end = span.end,
            _ if is_string => strings.push((span, after_string)),
            _ => {}
        }
        // A mistyped statement may lack the `=`.
        if piece != Piece::Blank && text != "=" {
            after_string = is_string;
        }
    }
    let mut hidden = misquoted_secrets(script);
    if !hidden.is_empty() {
        let parameters = crate::parameters::places(script);
        let around = |span: &Span| parameters.get(parameters.partition_point(|place| place.span.end <= span.start));
        hidden.retain(|span| around(span).is_none_or(|place| place.span.start > span.start));
    }
    let pairs = strings.windows(2).filter(|pair| pair[1].1).map(|pair| (pair[0].0, pair[1].0));
    for (key, value) in pairs.chain(apparent_options(script)) {
        let text = &script[value.start + 1..value.end];
        for part in secret::parts(&script[key.start..key.end], text.strip_suffix(['\'', '"']).unwrap_or(text)) {
            hidden.push(Span { start: value.start + 1 + part.start, end: value.start + 1 + part.end });
        }
    }
    let mut redacted = script.as_bytes().to_vec();
    for span in hidden {
        let bytes = redacted[span.start..span.end].iter_mut();
        bytes.filter(|byte| !b"'\"\r\n".contains(byte)).for_each(|byte| *byte = b'*');
    }
    String::from_utf8(redacted).expect("whole characters were replaced")
}

/// Each `'key' = 'value'`, also in a comment, or after a stray quote that has turned the script's strings inside out.
fn apparent_options(script: &str) -> impl Iterator<Item = (Span, Span)> {
    static OPTION: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"('[\w.-]+')\s*=\s*('(?:[^']|'')*')").expect("a valid pattern"));
    let span = |found: Match<'_>| Span { start: found.start(), end: found.end() };
    let after =
        move |from| OPTION.captures_at(script, from).and_then(|found| Some((span(found.get(1)?), span(found.get(2)?))));
    // The quote that seems to end a value may be the one that starts the next key.
    std::iter::successors(after(0), move |(_, value)| after(value.end - 1))
}

/// What lies of a secret option's value from where its quotes go wrong: they are missing, or one inside is not doubled.
fn misquoted_secrets(script: &str) -> Vec<Span> {
    let (mut found, mut last) = (Vec::new(), "");
    let (mut in_options, mut in_secret, mut astray) = (false, false, false);
    for (_, span) in pieces(script).filter(|(piece, _)| *piece != Piece::Blank) {
        let text = &script[span.start..span.end];
        match text {
            "," => (in_secret, astray) = (false, false),
            ")" | ";" => (in_options, in_secret, astray) = (false, false, false),
            "=" if !astray && last.starts_with('\'') => in_secret = in_options && secret::is_secret(last),
            _ if in_secret => {
                astray |= !text.starts_with('\'');
                found.extend(astray.then_some(span));
            }
            "(" => in_options = BEFORE_OPTIONS.iter().any(|word| last.eq_ignore_ascii_case(word)),
            _ => {}
        }
        last = text;
    }
    found
}

/// The statements that a semicolon ends, and the one that the end of the text cuts off.
fn statement_spans(text: &str) -> (Vec<Span>, Option<Span>) {
    let mut ended = Vec::new();
    let mut open: Option<Span> = None;
    let mut recent = [""; 3];
    let mut in_set = false;
    for (piece, span) in pieces(text).filter(|(piece, _)| *piece != Piece::Blank) {
        let word = &text[span.start..span.end];
        let ends_with =
            |words: &[&str]| recent.iter().rev().zip(words.iter().rev()).all(|(a, b)| a.eq_ignore_ascii_case(b));
        in_set |= ends_with(&["STATEMENT", "SET", "BEGIN"]) || ends_with(&["BEGIN", "STATEMENT", "SET"]);
        if piece == Piece::Symbol
            && word == ";"
            && (!in_set || ends_with(&[";", "END"]) || ends_with(&["BEGIN", "END"]))
        {
            ended.extend(open.take());
            (recent, in_set) = ([""; 3], false);
        } else {
            open.get_or_insert(span).end = span.end;
            recent = [recent[1], recent[2], word];
        }
    }
    (ended, open)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Piece {
    /// White space, a byte-order mark or a comment.
    Blank,
    Word,
    Quoted,
    /// `/*+`
    HintStart,
    /// The `*/` of a hint.
    HintEnd,
    /// A quote or a comment that runs to the end of the text.
    Unclosed,
    Symbol,
}

/// Covers the text with pieces. A hint's inside is SQL, so a `*/` in one of its strings does not end it.
pub(crate) fn pieces(text: &str) -> impl Iterator<Item = (Piece, Span)> {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut start, mut in_hint) = (0, false);
    std::iter::from_fn(move || {
        let rest = &text[start..];
        let first = rest.chars().next()?;
        let closed_by = |open: usize, close: &str, piece| {
            rest[open..].find(close).map_or((Piece::Unclosed, rest.len()), |at| (piece, open + at + close.len()))
        };
        let (piece, len) = match first {
            '\'' | '"' | '`' => closed_by(1, &rest[..1], Piece::Quoted),
            _ if rest.starts_with("--") || rest.starts_with("//") => {
                (Piece::Blank, rest.find(['\n', '\r']).unwrap_or(rest.len()))
            }
            _ if rest.starts_with("/*+") => (Piece::HintStart, 3),
            _ if rest.starts_with("/*") => closed_by(2, "*/", Piece::Blank),
            _ if in_hint && rest.starts_with("*/") => (Piece::HintEnd, 2),
            _ if first.is_whitespace() || first == '\u{feff}' => (Piece::Blank, first.len_utf8()),
            _ if is_word(first) => (Piece::Word, rest.find(|c| !is_word(c)).unwrap_or(rest.len())),
            _ => (Piece::Symbol, first.len_utf8()),
        };
        in_hint = piece == Piece::HintStart || in_hint && piece != Piece::HintEnd;
        start += len;
        Some((piece, Span { start: start - len, end: start }))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(script: &str) -> Vec<String> {
        split(script).unwrap().iter().map(|statement| statement.text().to_owned()).collect()
    }

    #[test]
    fn semicolons_in_quotes_and_comments_end_nothing() {
        let script = "\u{feff}SELECT ';' -- a;\r\n, `;`;;\r\n/* ; */ SELECT 'it''s;' /*+ H('*/;') */";
        assert_eq!(texts(script), ["SELECT ';' -- a;\r\n, `;`", "SELECT 'it''s;' /*+ H('*/;') */"]);
    }

    #[test]
    fn a_statement_set_is_one_statement() {
        for start in ["EXECUTE STATEMENT SET BEGIN", "begin statement set;"] {
            let set = format!("{start} INSERT INTO t SELECT CASE WHEN a THEN 1 END; INSERT INTO u SELECT 2; END");
            assert_eq!(texts(&format!("{set}; SELECT 1")), [set.as_str(), "SELECT 1"]);
            assert!(!is_complete(&format!("{start} INSERT INTO t SELECT 1;")));
        }
    }

    #[test]
    fn a_misquoted_secret_is_starred_out_too() {
        for (value, shown) in [("hunter2", "*******"), ("'a'hunter2'b'", "'*'*******'*'"), ("2222", "****")] {
            let script = |value| format!("CREATE TABLE t (n INT) WITH ('password' = {value}, 'path' = 'p')");
            assert_eq!(redact(&script(value)), script(shown));
        }
        let query = "SELECT IF('token' = kind, 1, 2) FROM t";
        assert_eq!(redact(query), query);
    }

    #[test]
    fn secrets_are_starred_out_in_place() {
        let script = "WITH ('user' = 'ann', 'sasl.jaas.config' = 'é''x', 'password' 'y', 'path' = 'p')";
        assert_eq!(redact(script), "WITH ('user' = 'ann', 'sasl.jaas.config' = '**''*', 'password' '*', 'path' = 'p')");
        let script =
            "WITH ('url' = 'pg://ann:pw@h/db?password=x&y=1', 'password' = '${secret:DB}', 'token' = 'unclosed";
        let shown = "WITH ('url' = 'pg://ann:**@h/db?password=*&y=1', 'password' = '${secret:DB}', 'token' = '********";
        assert_eq!(redact(script), shown);
    }

    #[test]
    fn secrets_are_starred_out_in_comments_and_in_unfinished_sql() {
        for before in ["-- ", "/* ", "SELECT 'a; ", "`", "'url' = 'unclosed,\n"] {
            assert_eq!(redact(&format!("{before}'password' = 'it''s'")), format!("{before}'password' = '**''*'"));
        }
    }

    #[test]
    fn input_is_complete_at_its_last_semicolon() {
        assert!(is_complete("SELECT 1; -- done"));
        assert!(!is_complete("SELECT 1; SELECT"));
        assert!(!is_complete("SELECT ';"));
    }
}
