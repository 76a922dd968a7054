//! Flink SQL as a sqlparser dialect, for one statement.
//!
//! sqlparser's tree has no room for Flink's special forms, nor for the exact place of an expression. So a hook reads such a
//! form straight into our tree, keeps it here, and hands sqlparser a placeholder that [`Flink::expr`] later redeems.

use std::cell::RefCell;
use std::collections::BTreeMap;

use freshet_data::{Error, Result, Span};
use sqlparser::ast as sql;
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use super::MAX_NESTING;
use super::ast::{self, Hint, Name};
use super::cursor::{Cursor, expected};
use super::tokens::{RESERVED, span};
use crate::Statement;

#[derive(Debug)]
pub struct Flink {
    statement: Statement,
    /// What is added to the script's offsets in every span.
    base: usize,
    /// The place of each token, in order.
    pub places: Vec<Span>,
    /// The hints that nothing has taken yet, by the end of the token before them.
    pub hints: RefCell<BTreeMap<usize, Vec<Hint>>>,
    parts: RefCell<Vec<Option<ast::Expr>>>,
    failure: RefCell<Option<Error>>,
}

impl Flink {
    pub fn new(statement: &Statement, base: usize) -> Self {
        let (hints, parts, failure) = Default::default();
        Self { statement: statement.clone(), base, places: Vec::new(), hints, parts, failure }
    }

    pub fn parser(&self, tokens: Vec<TokenWithSpan>) -> Parser<'_> {
        Parser::new(self).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens)
    }

    pub fn text(&self, span: Span) -> &str {
        &self.statement.script[span.start - self.base..span.end - self.base]
    }

    /// `None` unless the string token at `span` stands for a parameter.
    pub fn parameter(&self, value: &str, span: Span) -> Option<ast::ExprKind> {
        let name = self.text(span).strip_prefix(':')?.into();
        Some(ast::ExprKind::Parameter(ast::Parameter { name, value: value.into() }))
    }

    /// Where the statement ends.
    pub fn end(&self) -> usize {
        self.base + self.statement.span().end
    }

    /// Takes in the `count` tokens that follow.
    pub fn extend(&self, span: Span, count: usize) -> Span {
        let next = self.places.partition_point(|place| place.start < span.end);
        Span { start: span.start, end: self.places.get(next + count - 1).map_or(span.end, |place| place.end) }
    }

    pub fn hints_after(&self, span: Span) -> Vec<Hint> {
        self.hints.borrow_mut().remove(&span.end).unwrap_or_default()
    }

    pub fn redeem(&self, placeholder: &str) -> Option<ast::Expr> {
        self.parts.borrow_mut().get_mut(placeholder.parse::<usize>().ok()?)?.take()
    }

    fn hand_over(&self, part: Result<Option<ast::Expr>>) -> Option<Result<sql::Expr, ParserError>> {
        match part.transpose()? {
            Ok(expr) => {
                let mut parts = self.parts.borrow_mut();
                parts.push(Some(expr));
                Some(Ok(sql::Expr::value(sql::Value::Placeholder((parts.len() - 1).to_string()))))
            }
            Err(error) => {
                // The one error that sqlparser does not swallow in order to try another reading.
                *self.failure.borrow_mut() = Some(error);
                Some(Err(ParserError::RecursionLimitExceeded))
            }
        }
    }

    pub fn error(&self, error: ParserError, parser: &Parser) -> Error {
        let here = span(parser.peek_token_ref().span);
        let (ParserError::ParserError(message) | ParserError::TokenizerError(message)) = error else {
            return self.failure.take().unwrap_or_else(|| ast::too_deep().at(here));
        };
        let (message, column) = message.rsplit_once(" at Line: 1, Column: ").unwrap_or((&message, ""));
        let start = column.parse().unwrap_or(here.start);
        let at_end = message.ends_with("found: EOF") || message.ends_with("found EOF");
        let found = (0..)
            .map(|index| parser.token_at(index))
            .find(|token| token.token == Token::EOF || !at_end && span(token.span).start == start)
            .unwrap_or(parser.peek_token_ref());
        let error = match message.strip_prefix("Expected: ").and_then(|rest| rest.split_once(", found")) {
            Some((")", _)) => expected("\")\"", &found.token),
            Some((what, _)) if what.starts_with("SELECT, VALUES") => expected("a query", &found.token),
            Some((what, _)) if what.contains("identifier") => expected("a name", &found.token),
            Some((what, _)) if what.ends_with("after IS") => {
                expected("NULL, TRUE, FALSE, UNKNOWN, DISTINCT FROM or JSON", &found.token)
            }
            Some((what, _)) => expected(what, &found.token),
            None => Error::invalid(message),
        };
        error.at(span(found.span))
    }
}

pub fn name(ident: &sql::Ident) -> Result<Name> {
    match ident.quote_style {
        Some('\'') => Err(Error::invalid("expected a name, found a string").at(span(ident.span))),
        _ => Ok(Name { text: ident.value.clone(), span: span(ident.span) }),
    }
}

pub fn path(object: &sql::ObjectName) -> Result<ast::Path> {
    let part = |part: &sql::ObjectNamePart| part.as_ident().map_or(Err(Error::invalid("expected a name")), name);
    object.0.iter().map(part).collect::<Result<_>>().map(ast::Path)
}

pub fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::invalid(format!("{what} is not supported"))
}

impl Dialect for Flink {
    fn is_identifier_start(&self, c: char) -> bool {
        c.is_alphabetic() || c == '_'
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    fn is_delimited_identifier_start(&self, c: char) -> bool {
        c == '`'
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<sql::Expr, ParserError>> {
        self.hand_over(Cursor { parser, flink: self }.prefix().map(Some))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &sql::Expr, level: u8) -> Option<Result<sql::Expr, ParserError>> {
        self.hand_over(Cursor { parser, flink: self }.infix(left, level))
    }

    /// As in Flink, `IN`, `BETWEEN` and `LIKE` bind tighter than comparisons.
    fn prec_value(&self, precedence: Precedence) -> u8 {
        match precedence {
            Precedence::Or => 5,
            Precedence::And => 10,
            Precedence::UnaryNot => 15,
            Precedence::Is => 17,
            Precedence::Eq => 20,
            Precedence::Between | Precedence::Like => 25,
            Precedence::PlusMinus => 30,
            Precedence::MulDivModOp => 40,
            // Operators that Flink lacks end the expression.
            _ => 0,
        }
    }

    fn is_column_alias(&self, keyword: &Keyword, _: &mut Parser) -> bool {
        !RESERVED.contains(keyword)
    }

    /// Taken for an alias, `ANTI` would make `a ANTI JOIN b` an inner join without a word.
    fn is_table_alias(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        match keyword {
            Keyword::ANTI | Keyword::SEMI => !parser.peek_keyword(Keyword::JOIN),
            Keyword::PIVOT | Keyword::UNPIVOT => false,
            _ => !RESERVED.contains(keyword),
        }
    }

    fn is_table_factor(&self, keyword: &Keyword, _: &mut Parser) -> bool {
        !RESERVED.contains(keyword)
    }

    fn supports_string_literal_column_alias(&self, _: bool) -> bool {
        false
    }

    fn supports_string_literal_table_alias(&self, _: bool) -> bool {
        false
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_filter_during_aggregation(&self) -> bool {
        true
    }

    fn supports_window_function_null_treatment_arg(&self) -> bool {
        true
    }

    fn supports_table_versioning(&self) -> bool {
        true
    }
}
