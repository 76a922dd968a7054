//! Turns a statement's text into tokens that sqlparser can read as Flink means them.
//!
//! The tokens have no white space, and their locations hold byte offsets (see [`span`]). Hints are lifted out, and two
//! forms that no dialect can hook are rewritten into forms that one can.

use std::collections::BTreeMap;

use freshet_data::{Error, Result, Span};
use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword::{self, *};
use sqlparser::tokenizer::{self, Location, Token, TokenWithSpan, Tokenizer};

use super::MAX_NESTING;
use super::ast::too_deep;
use crate::Parameters;
use crate::script::{Piece, pieces};

/// Words that end or shape a clause, and so are names only in back quotes. Flink reserves many more.
pub const RESERVED: &[Keyword] = &[
    ALL,
    AND,
    ANY,
    AS,
    BETWEEN,
    BY,
    CASE,
    CROSS,
    DISTINCT,
    ELSE,
    END,
    EXCEPT,
    EXISTS,
    FALSE,
    FETCH,
    FOR,
    FROM,
    FULL,
    GROUP,
    HAVING,
    IN,
    INNER,
    INTERSECT,
    IS,
    JOIN,
    LATERAL,
    LEFT,
    LIKE,
    LIMIT,
    MATCH_RECOGNIZE,
    MINUS,
    NATURAL,
    NOT,
    NULL,
    OFFSET,
    ON,
    OR,
    ORDER,
    OUTER,
    OVER,
    PARTITION,
    QUALIFY,
    RIGHT,
    SELECT,
    SOME,
    TABLE,
    TABLESAMPLE,
    THEN,
    TRUE,
    UNION,
    USING,
    VALUES,
    WHEN,
    WHERE,
    WINDOW,
    WITH,
];

/// The other words that sqlparser's query grammar may act on. The rest are hidden from it, which keeps out other
/// databases' clauses and frees names such as `top`.
const CONTEXTUAL: &[Keyword] = &[
    ANTI,
    APPLY,
    ARRAY,
    ASC,
    CURRENT,
    DESC,
    ESCAPE,
    FILTER,
    FIRST,
    FOLLOWING,
    IGNORE,
    JSON,
    LAST,
    NEXT,
    NULLS,
    OBJECT,
    OF,
    ONLY,
    ORDINALITY,
    OVERLAPS,
    PERCENT,
    PIVOT,
    PRECEDING,
    RANGE,
    RECURSIVE,
    RESPECT,
    ROW,
    ROWS,
    SCALAR,
    SEMI,
    SIMILAR,
    SYSTEM_TIME,
    TIES,
    TO,
    UNBOUNDED,
    UNKNOWN,
    UNPIVOT,
    VALUE,
    WITHIN,
];

const MAX_NAME_BYTES: usize = 1024;

const HINT_START: char = '\u{1}';
const HINT_END: char = '\u{2}';

/// Stands before a table that a `MATCH_RECOGNIZE` clause follows.
pub const PATTERN_START: Token = Token::Char('\u{3}');

pub struct Tokens {
    pub tokens: Vec<TokenWithSpan>,
    /// The inside of each hint, by the end of the token before it.
    pub hints: BTreeMap<usize, Vec<TokenWithSpan>>,
}

/// The bytes that one of these tokens, or a node made of them, covers.
pub fn span(span: tokenizer::Span) -> Span {
    Span { start: span.start.column as usize, end: span.end.column as usize }
}

fn token_at(token: Token, start: usize, end: usize) -> TokenWithSpan {
    TokenWithSpan::at(token, Location::new(1, start as u64), Location::new(1, end as u64))
}

pub fn keyword(token: &Token) -> Keyword {
    match token {
        Token::Word(word) => word.keyword,
        _ => NoKeyword,
    }
}

/// Whether a name can be written only in back quotes.
pub fn needs_quotes(name: &str) -> bool {
    let is_word = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|part| part.is_alphanumeric() || matches!(part, '_' | '$'));
    !is_word || RESERVED.contains(&keyword(&Token::make_keyword(name)))
}

/// `origin` is the offset of the text's first byte.
pub fn tokenize(dialect: &dyn Dialect, text: &str, origin: usize, parameters: &Parameters) -> Result<Tokens> {
    let mut text = without_comments(text, origin)?;
    let mut values = parameters.take_out(&mut text, origin)?;
    let mut offsets = Offsets { rest: text.chars(), at: Location::new(1, 1), offset: origin };
    let raw = Tokenizer::new(dialect, &text).tokenize_with_location().map_err(|error| {
        let start = offsets.clone().of(error.location);
        Error::invalid(error.message.to_lowercase()).at(Span { start, end: start + 1 })
    })?;
    let mut tokens: Vec<TokenWithSpan> = Vec::new();
    let mut hints = BTreeMap::new();
    let mut hint_start = None;
    for TokenWithSpan { mut token, span: place } in raw {
        let (start, end) = (offsets.of(place.start), offsets.of(place.end));
        match &mut token {
            Token::Whitespace(_) => {}
            Token::Placeholder(_) if values.contains_key(&start) => {
                tokens.extend(
                    values.remove(&start).map(|(end, value)| token_at(Token::SingleQuotedString(value), start, end)),
                );
            }
            Token::Char(HINT_START) => hint_start = Some((tokens.len(), start)),
            Token::Char(HINT_END) => {
                let (first, _) = hint_start.take().unwrap_or((tokens.len(), start));
                let mut inside = tokens.split_off(first);
                inside.push(token_at(Token::EOF, start, start + 2));
                let after = tokens.last().map_or(origin, |last| span(last.span).end);
                if hints.insert(after, inside).is_some() {
                    let error = Error::invalid("two hint comments in a row").at(Span { start, end });
                    return Err(error.with_hint("put the hints in one comment, with commas between them"));
                }
            }
            Token::Word(word) if word.value.len() > MAX_NAME_BYTES => {
                let message = format!("this name is longer than the limit of {MAX_NAME_BYTES} bytes");
                return Err(Error::invalid(message).at(Span { start, end }));
            }
            // A script means the same with any line ends.
            Token::SingleQuotedString(value) if text[start - origin..end - origin].contains('\r') => {
                tokens.push(token_at(
                    Token::SingleQuotedString(value.replace("\r\n", "\n").replace('\r', "\n")),
                    start,
                    end,
                ));
            }
            // The ends of two nested types.
            Token::ShiftRight => tokens.extend([start, start + 1].map(|at| token_at(Token::Gt, at, at + 1))),
            other => {
                if let Token::Word(word) = other
                    && !RESERVED.contains(&word.keyword)
                    && !CONTEXTUAL.contains(&word.keyword)
                {
                    word.keyword = NoKeyword;
                }
                tokens.push(token_at(token, start, end));
            }
        }
    }
    if let Some((_, start)) = hint_start {
        return Err(Error::invalid("this hint is never closed").at(Span { start, end: start + 3 }));
    }
    let last = tokens.last().map_or(Span { start: origin, end: origin }, |last| span(last.span));
    tokens.push(token_at(Token::EOF, last.start, last.end));
    Ok(Tokens { tokens: rewrite(tokens)?, hints })
}

/// The same number of bytes, with comments blanked and the ends of hints marked.
fn without_comments(text: &str, origin: usize) -> Result<String> {
    if text
        .strip_prefix("```")
        .is_some_and(|rest| rest.trim_start_matches(char::is_alphabetic).starts_with(['\r', '\n']))
    {
        let error = Error::invalid("a Markdown code fence is not SQL").at(Span { start: origin, end: origin + 3 });
        return Err(error.with_hint("delete it, and the one at the end"));
    }
    let mut clean = String::with_capacity(text.len());
    for (piece, Span { start, end }) in pieces(text) {
        let place = Span { start: origin + start, end: origin + start + 1 };
        let part = &text[start..end];
        match piece {
            Piece::Blank => clean.extend(std::iter::repeat_n(' ', part.len())),
            Piece::HintStart => clean.extend([HINT_START, ' ', ' ']),
            Piece::HintEnd => clean.extend([HINT_END, ' ']),
            Piece::Unclosed => {
                let what = if part.starts_with('/') { "comment" } else { "quote" };
                return Err(Error::invalid(format!("this {what} is never closed")).at(place));
            }
            Piece::Quoted if part.starts_with('"') => {
                let error = Error::invalid("double quotes have no meaning in Flink SQL").at(place);
                return Err(error.with_hint("write text in 'single quotes', and names in `back quotes`"));
            }
            Piece::Symbol if let Some(error) = part.chars().next().and_then(super::typography::refusal) => {
                return Err(error.at(Span { end: origin + end, ..place }));
            }
            Piece::Quoted | Piece::Word | Piece::Symbol => clean.push_str(part),
        }
    }
    Ok(clean)
}

/// Finds the byte offsets of lines and columns that are asked for in rising order.
#[derive(Clone)]
struct Offsets<'a> {
    rest: std::str::Chars<'a>,
    at: Location,
    offset: usize,
}

impl Offsets<'_> {
    fn of(&mut self, location: Location) -> usize {
        while self.at < location
            && let Some(c) = self.rest.next()
        {
            self.offset += c.len_utf8();
            let Location { line, column } = self.at;
            self.at = if c == '\n' { Location::new(line + 1, 1) } else { Location::new(line, column + 1) };
        }
        self.offset
    }
}

fn starts_key(token: &Token) -> bool {
    match token {
        Token::Word(word) => !RESERVED.contains(&word.keyword) || word.keyword == CASE,
        other => *other == Token::LParen,
    }
}

/// What [`rewrite`] knows about one level of brackets.
#[derive(Default)]
struct Level {
    /// Where the latest table of a `FROM` clause starts.
    table: usize,
    in_bare_values: bool,
    in_pattern_source: bool,
}

/// Writes `VALUES 1, 2` as `VALUES (1), (2)`, and `t MATCH_RECOGNIZE (...)` as `TABLE(# t MATCH_RECOGNIZE (...))`, where
/// `#` is [`PATTERN_START`]: sqlparser has no hook for a table, but takes any expression inside `TABLE(...)`.
fn rewrite(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let mut out: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut tokens = tokens.into_iter().peekable();
    while let Some(next) = tokens.next() {
        let here = |token| TokenWithSpan::new(token, next.span);
        let word = keyword(&next.token);
        let ends_values = matches!(next.token, Token::RParen | Token::SemiColon | Token::EOF)
            || matches!(word, UNION | INTERSECT | EXCEPT | ORDER | LIMIT | OFFSET | FETCH);
        if level.in_bare_values && (ends_values || next.token == Token::Comma) {
            out.push(here(Token::RParen));
            level.in_bare_values = !ends_values;
        }
        // Before keys, the ALL of GROUP BY ALL says what holds anyway; sqlparser would take it to stand for them.
        let is_after_by = out.last().is_some_and(|last| keyword(&last.token) == BY);
        if word == ALL && is_after_by && tokens.peek().is_some_and(|key| starts_key(&key.token)) {
            continue;
        }
        out.push(next.clone());
        match next.token {
            Token::LParen if outer.len() >= MAX_NESTING => return Err(too_deep().at(span(next.span))),
            Token::LParen | Token::LBracket | Token::LBrace => {
                outer.push(std::mem::replace(&mut level, Level { table: out.len(), ..Level::default() }));
            }
            Token::RParen | Token::RBracket | Token::RBrace => {
                level = outer.pop().unwrap_or_default();
                if std::mem::take(&mut level.in_pattern_source) {
                    out.push(here(Token::RParen));
                }
            }
            Token::Comma if level.in_bare_values => out.push(here(Token::LParen)),
            Token::Comma => level.table = out.len(),
            _ if matches!(word, FROM | JOIN) => level.table = out.len(),
            _ if word == MATCH_RECOGNIZE => {
                let opening = [Token::make_keyword("TABLE"), Token::LParen, PATTERN_START].map(here);
                out.splice(level.table..level.table, opening);
                (level.table, level.in_pattern_source) = (out.len(), true);
            }
            _ if word == VALUES
                && tokens.peek().is_some_and(|t| t.token != Token::LParen && keyword(&t.token) != ROW) =>
            {
                out.push(here(Token::LParen));
                level.in_bare_values = true;
            }
            _ => {}
        }
    }
    Ok(out)
}
