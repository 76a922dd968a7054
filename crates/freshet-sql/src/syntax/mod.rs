//! From a statement's text to its syntax tree. Never knows the catalog.
//!
//! sqlparser reads the clauses of queries and the operators of expressions, through the dialect in `dialect.rs`. Flink's
//! DDL and special forms are read here, with sqlparser's parts.

pub mod ast;
pub mod command;
mod cursor;
mod ddl;
mod dialect;
mod forms;
pub mod function;
mod json;
mod operators;
mod pattern;
mod query;
mod statement;
mod tokens;
mod types;
mod typography;

pub use dialect::unsupported;
use freshet_data::{Error, Result};
pub use pattern::can_be_empty;
use sqlparser::tokenizer::{Token, TokenWithSpan};
pub use tokens::needs_quotes;

use self::command::Command;
use self::cursor::{Cursor, starts_query};
use self::dialect::Flink;
use self::tokens::{Tokens, span};
use crate::{Parameters, Statement};

/// How deep expressions and subqueries may be nested.
pub const MAX_NESTING: usize = 500;

/// Adds `base` to every offset.
pub fn parse(statement: &Statement, base: usize, parameters: &Parameters) -> Result<Command> {
    let mut flink = Flink::new(statement, base);
    let Tokens { tokens, hints } =
        tokens::tokenize(&flink, statement.text(), base + statement.span().start, parameters)?;
    flink.places = tokens.iter().map(|token| span(token.span)).collect();
    flink.places.sort_by_key(|place| place.start);
    flink.places.dedup();
    for (after, tokens) in hints {
        let hints = Cursor { parser: &mut flink.parser(tokens), flink: &flink }.hints()?;
        flink.hints.borrow_mut().insert(after, hints);
    }
    let mut parser = flink.parser(tokens);
    let mut cursor = Cursor { parser: &mut parser, flink: &flink };
    let command = match cursor.command() {
        Ok(command) if cursor.at_end() => command,
        Ok(_) => return Err(cursor.expected("the end of the statement")),
        Err(error) => return Err(innermost(error, parser.into_tokens(), &flink)),
    };
    match flink.hints.take().into_values().flatten().next() {
        Some(hint) => Err(Error::invalid("a hint belongs right after SELECT or a table's name").at(hint.name.span)),
        None => Ok(command),
    }
}

/// When a subquery in `FROM` has a mistake, sqlparser tries to read it as a join, and reports only that its first word
/// is no table. Reading it again as a query finds the mistake.
fn innermost(mut error: Error, mut tokens: Vec<TokenWithSpan>, flink: &Flink) -> Error {
    while error.message().starts_with("expected") {
        let is_culprit = |pair: &[TokenWithSpan]| {
            pair[0].token == Token::LParen && starts_query(&pair[1].token) && Some(span(pair[1].span)) == error.span()
        };
        let Some(bracket) = tokens.windows(2).position(is_culprit) else { return error };
        let mut parser = flink.parser(tokens.split_off(bracket + 1));
        let mut cursor = Cursor { parser: &mut parser, flink };
        match cursor.query().and_then(|_| cursor.expect(")")) {
            Ok(()) => return error,
            Err(inner) => error = inner,
        }
        tokens = parser.into_tokens();
    }
    error
}
