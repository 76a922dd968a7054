//! What an expression starts with: literals, names, brackets, and the functions that have a syntax of their own.

use freshet_data::{Error, Result, Span, TypeKind};
use freshet_expr::literal;
use sqlparser::ast as sql;
use sqlparser::dialect::{Dialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::Token;

use super::ast::{Expr, ExprKind, Path, Query, Source, SourceKind};
use super::cursor::{Cursor, starts_query};
use super::dialect::unsupported;
use super::operators::{flag, operator};
use super::tokens::{PATTERN_START, RESERVED, keyword, span};

const INTERVAL_UNITS: [&str; 8] = ["YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND"];

impl Cursor<'_, '_> {
    pub fn prefix(&mut self) -> Result<Expr> {
        let start = self.here();
        let kind = self.prefix_kind(start).map_err(|error| error.at(self.since(start)))?;
        Expr::new(kind, self.since(start))
    }

    fn prefix_kind(&mut self, start: Span) -> Result<ExprKind> {
        if self.sees("{ FN") {
            return Err(unsupported("{fn ...}").with_hint("call the function without the braces").at(start));
        }
        if let Token::SingleQuotedString(value) = self.token(0)
            && let Some(parameter) = self.flink.parameter(value, start)
        {
            self.parser.advance_token();
            return Ok(parameter);
        }
        if let Some(literal) = self.literal()? {
            return Ok(ExprKind::Literal(literal));
        }
        if let Some(sign) = self.eat_any(&["-", "+"]) {
            return Ok(ExprKind::Operator(sign, vec![self.operand(self.flink.prec_value(Precedence::MulDivModOp))?]));
        }
        if self.sees("PERIOD (") {
            self.expect("PERIOD")?;
        }
        if self.sees("(") {
            return self.brackets();
        }
        if self.parser.consume_token(&PATTERN_START) {
            return Ok(ExprKind::Table(self.pattern_source()?.into(), Vec::new()));
        }
        if let Some(kind) = self.keyword_form(start)? {
            return Ok(kind);
        }
        let is_call = *self.token(1) == Token::LParen;
        let word = keyword(self.token(0));
        let is_name = !RESERVED.contains(&word) || is_call && matches!(word, Keyword::LEFT | Keyword::RIGHT);
        if !is_name || !matches!(self.token(0), Token::Word(_)) {
            return Err(self.expected("a column name or an expression"));
        }
        if !is_call {
            return Ok(ExprKind::Path(Path(vec![self.name()?])));
        }
        if let Some(kind) = self.special_function(start)? {
            return Ok(kind);
        }
        match self.with(|parser| parser.parse_identifier().and_then(|name| parser.parse_function(name.into())))? {
            sql::Expr::Function(function) => Ok(ExprKind::Call(self.flink.function(&function)?.into())),
            _ => Err(unsupported("this form of call")),
        }
    }

    fn sees_string(&self, ahead: usize) -> bool {
        matches!(
            self.token(ahead),
            Token::SingleQuotedString(_)
                | Token::UnicodeStringLiteral(_)
                | Token::EscapedStringLiteral(_)
                | Token::NationalStringLiteral(_)
        )
    }

    fn literal(&mut self) -> Result<Option<freshet_expr::Expr>> {
        let sign = if matches!(self.token(1), Token::Number(..)) && self.eat("-") { "-" } else { "" };
        let literal = match self.token(0).clone() {
            Token::Number(digits, false) => {
                self.parser.advance_token();
                literal::number(&format!("{sign}{digits}"))?
            }
            Token::HexStringLiteral(digits) => {
                self.parser.advance_token();
                literal::binary(&digits)?
            }
            Token::UnicodeStringLiteral(_) if self.word(1).is_some_and(|word| word.eq_ignore_ascii_case("UESCAPE")) => {
                let text = self.text()?;
                self.parser.advance_token();
                literal::string(
                    &unescape(&text, &self.text()?).ok_or_else(|| Error::invalid("this is not a valid escape"))?,
                )
            }
            Token::LBrace => {
                self.parser.advance_token();
                let (kind, text) = (self.expect_any(&["D", "T", "TS"])?, self.text()?);
                self.expect("}")?;
                match kind {
                    "D" => literal::date(&text)?,
                    "T" => literal::time(&text)?,
                    _ => literal::timestamp(&text)?,
                }
            }
            _ if self.sees_string(0) => literal::string(&self.continued_string()?),
            _ if self.eat("NULL") => literal::null(),
            _ if self.eat("TRUE") => literal::boolean(true),
            _ if self.eat("FALSE") => literal::boolean(false),
            _ if self.eat("UNKNOWN") => freshet_expr::cast(literal::null(), &TypeKind::Boolean)?,
            _ if self.sees_string(5) && self.eat("TIMESTAMP WITH LOCAL TIME ZONE") => {
                let wall = literal::timestamp(&self.text()?)?;
                let TypeKind::Timestamp(precision) = wall.ty.kind else { return Ok(Some(wall)) };
                freshet_expr::cast(wall, &TypeKind::TimestampLtz(precision))?
            }
            _ if self.sees_string(1) => match self.eat_any(&["DATE", "TIME", "TIMESTAMP", "_UTF8", "_UTF16"]) {
                Some("DATE") => literal::date(&self.text()?)?,
                Some("TIME") => literal::time(&self.text()?)?,
                Some("TIMESTAMP") => literal::timestamp(&self.text()?)?,
                Some(_) => literal::string(&self.continued_string()?),
                None => return Ok(None),
            },
            _ => return Ok(None),
        };
        Ok(Some(literal))
    }

    /// A string goes on in another that starts on a later line.
    fn continued_string(&mut self) -> Result<String> {
        let mut string = self.string()?;
        while self.sees_string(0)
            && self.flink.text(Span { start: string.span.end, end: self.here().start }).contains('\n')
        {
            let more = self.string()?;
            string.text.push_str(&more.text);
            string.span = more.span;
        }
        Ok(string.text)
    }

    /// Whether the bracket that comes next holds a query, and not an expression that starts with a subquery.
    pub fn sees_subquery(&self) -> bool {
        let opening = (0..).take_while(|&ahead| *self.token(ahead) == Token::LParen).count();
        if opening == 0 || !starts_query(self.token(opening)) {
            return false;
        }
        if opening == 1 {
            return true;
        }
        let (mut ahead, mut depth) = (2, 1);
        while depth > 0 {
            match self.token(ahead) {
                Token::LParen => depth += 1,
                Token::RParen => depth -= 1,
                Token::EOF => return false,
                _ => {}
            }
            ahead += 1;
        }
        let next = self.token(ahead);
        *next == Token::RParen
            || matches!(keyword(next), Keyword::UNION | Keyword::INTERSECT | Keyword::EXCEPT | Keyword::ORDER)
    }

    pub fn subquery(&mut self) -> Result<Box<Query>> {
        self.expect("(")?;
        let query = self.query()?;
        self.expect(")")?;
        Ok(query.into())
    }

    fn brackets(&mut self) -> Result<ExprKind> {
        if self.sees_subquery() {
            let start = self.here();
            let query = self.subquery()?;
            if !self.sees("PARTITION BY") {
                return Ok(ExprKind::Subquery(query));
            }
            return self.table_argument(SourceKind::Query { query, lateral: false }, self.since(start));
        }
        if self.eat("( )") {
            return Ok(ExprKind::Operator("ROW", Vec::new()));
        }
        let mut exprs = self.bracketed(Self::expr)?;
        if exprs.len() > 1 {
            return Ok(ExprKind::Operator("ROW", exprs));
        }
        match exprs.remove(0) {
            Expr { kind: ExprKind::Operator("-", times), span, .. }
                if times.len() == 2 && self.sees_unit().is_some() =>
            {
                self.time_between(times, span)
            }
            expr => Ok(expr.kind),
        }
    }

    /// `(later - earlier) unit`, which is an interval of months or of milliseconds.
    fn time_between(&mut self, times: Vec<Expr>, span: Span) -> Result<ExprKind> {
        let in_months = self.interval_type()? == TypeKind::IntervalYearMonth;
        let constant = |value| Expr::new(ExprKind::Literal(value), span);
        let unit = flag(if in_months { "MONTH" } else { "NANOSECOND" }, span)?;
        let count = operator("TIMESTAMPDIFF", std::iter::once(unit).chain(times.into_iter().rev()).collect(), span)?;
        let (one, count) = if in_months {
            (literal::interval("1", "MONTH", None, None)?, count)
        } else {
            let millis = operator("/", vec![count, constant(literal::integer(1_000_000))?], span)?;
            (literal::interval("0.001", "SECOND", None, None)?, millis)
        };
        Ok(ExprKind::Operator("*", vec![constant(one)?, count]))
    }

    fn table_argument(&mut self, kind: SourceKind, span: Span) -> Result<ExprKind> {
        let partition = self.after("PARTITION BY", |cursor| cursor.one_or_bracketed(Self::name))?;
        Ok(ExprKind::Table(Source { kind, alias: None, span }.into(), partition.unwrap_or_default()))
    }

    fn keyword_form(&mut self, start: Span) -> Result<Option<ExprKind>> {
        let after_by = keyword(&self.parser.get_current_token().token) == Keyword::BY;
        let kind = if self.eat("NOT") {
            ExprKind::Operator("NOT", vec![self.operand(self.flink.prec_value(Precedence::UnaryNot))?])
        } else if self.eat("CASE") {
            self.case()?
        } else if self.eat("EXISTS") {
            ExprKind::Exists(self.subquery()?)
        } else if self.eat("TABLE") {
            let path = self.path()?;
            let (span, hints) = (path.span(), self.flink.hints_after(path.span()));
            self.table_argument(SourceKind::Table { path, hints, as_of: None }, span)?
        } else if self.eat("GROUPING SETS") {
            ExprKind::Operator("GROUPING SETS", self.bracketed(Self::expr)?)
        } else if after_by && self.eat("DISTINCT") {
            ExprKind::Operator("GROUP BY DISTINCT", vec![self.expr()?])
        } else if let Some(opening) = self.eat_any(&["ARRAY [", "MAP ["]) {
            let elements = if self.sees("]") { Vec::new() } else { self.list(Self::expr)? };
            self.expect_any(&[",", "]"])?;
            ExprKind::Operator(opening.trim_end_matches(" ["), elements)
        } else if self.eat("INTERVAL") {
            self.interval(start)?
        } else if self.word(1).is_some() && *self.token(2) == Token::LParen && self.eat("FINAL") {
            // With one row for each match, a measure always sees the final rows.
            self.prefix()?.kind
        } else {
            return Ok(None);
        };
        Ok(Some(kind))
    }

    fn case(&mut self) -> Result<ExprKind> {
        let is_switch = !self.sees("WHEN");
        let mut parts = if is_switch { vec![self.expr()?] } else { Vec::new() };
        let mut next = self.expect_any(&["WHEN"])?;
        while next == "WHEN" {
            let start = self.here();
            let test =
                if is_switch { operator("WHEN", self.list(Self::expr)?, self.since(start))? } else { self.expr()? };
            parts.extend([test, self.part(&["THEN"])?]);
            next = self.expect_any(&["WHEN", "ELSE", "END"])?;
        }
        if next == "ELSE" {
            parts.push(self.expr()?);
            self.expect("END")?;
        }
        Ok(if is_switch { ExprKind::Switch(parts) } else { ExprKind::Operator("CASE", parts) })
    }

    fn sees_unit(&self) -> Option<&'static str> {
        let word = self.word(0)?;
        let singular = word.strip_suffix(['s', 'S']).unwrap_or(word);
        INTERVAL_UNITS.into_iter().find(|unit| unit.eq_ignore_ascii_case(singular))
    }

    /// An interval's unit, and its precision if it has one.
    pub fn interval_unit(&mut self) -> Result<(&'static str, Option<u64>)> {
        let unit = self.sees_unit().ok_or_else(|| self.expected("a unit such as SECOND, MINUTE, HOUR or DAY"))?;
        self.parser.advance_token();
        let precision = if self.sees("(") { Some(self.bracketed(Self::whole_number)?[0].into()) } else { None };
        Ok((unit, precision))
    }

    fn interval(&mut self, start: Span) -> Result<ExprKind> {
        let sign = if self.sees_string(1) { self.eat_any(&["-", "+"]) } else { None };
        if !self.sees_string(0) {
            let count = self.operand(self.flink.prec_value(Precedence::MulDivModOp))?;
            let one = ExprKind::Literal(literal::interval("1", self.interval_unit()?.0, None, None)?);
            return Ok(ExprKind::Operator("*", vec![Expr::new(one, start)?, count]));
        }
        let text = self.text()?;
        let (unit, precision) = self.interval_unit()?;
        let last = self.after("TO", Self::interval_unit)?.map(|(unit, _)| unit);
        let interval = ExprKind::Literal(literal::interval(&text, unit, precision, last)?);
        Ok(if sign == Some("-") { ExprKind::Operator("-", vec![Expr::new(interval, start)?]) } else { interval })
    }

    fn time_unit(&mut self) -> Result<Expr> {
        let unit = self.word(0).ok_or_else(|| self.expected("a unit such as SECOND, DAY or MONTH"))?.to_uppercase();
        flag(unit.trim_start_matches("SQL_TSI_"), span(self.parser.next_token().span))
    }

    fn special_function(&mut self, start: Span) -> Result<Option<ExprKind>> {
        let Some(opening) = self.eat_any(&[
            "CAST (",
            "TRY_CAST (",
            "EXTRACT (",
            "FLOOR (",
            "CEIL (",
            "CEILING (",
            "TIMESTAMPADD (",
            "TIMESTAMPDIFF (",
            "POSITION (",
            "SUBSTRING (",
            "OVERLAY (",
            "TRIM (",
        ]) else {
            return self.json_function(start);
        };
        let name = opening.trim_end_matches(" (");
        let mut args = Vec::new();
        match name {
            "CAST" | "TRY_CAST" => {
                let value = self.expr()?.into();
                self.expect("AS")?;
                let to = self.cast_type()?;
                self.expect(")")?;
                return Ok(Some(ExprKind::Cast { value, to, lenient: name == "TRY_CAST" }));
            }
            "EXTRACT" => {
                args.push(self.time_unit()?);
                args.push(self.part(&["FROM"])?);
            }
            "TIMESTAMPADD" | "TIMESTAMPDIFF" => args = vec![self.time_unit()?, self.part(&[","])?, self.part(&[","])?],
            "POSITION" => {
                args = vec![self.operand(self.flink.prec_value(Precedence::Between))?, self.part(&["IN"])?];
                args.extend(self.after("FROM", Self::expr)?);
            }
            "SUBSTRING" => {
                args = vec![self.expr()?, self.part(&["FROM", ","])?];
                args.extend(self.eat_any(&["FOR", ","]).map(|_| self.expr()).transpose()?);
            }
            "OVERLAY" => {
                args = vec![self.expr()?, self.part(&["PLACING"])?, self.part(&["FROM"])?];
                args.extend(self.after("FOR", Self::expr)?);
            }
            "TRIM" => args = self.trim(start)?,
            _ => {
                args.push(self.expr()?);
                args.extend(self.after("TO", Self::time_unit)?);
            }
        }
        self.expect(")")?;
        Ok(Some(ExprKind::Operator(if name == "CEILING" { "CEIL" } else { name }, args)))
    }

    /// An argument that one of these words introduces.
    pub fn part(&mut self, words: &[&'static str]) -> Result<Expr> {
        self.expect_any(words)?;
        self.expr()
    }

    fn trim(&mut self, start: Span) -> Result<Vec<Expr>> {
        let side = self.eat_any(&["BOTH", "LEADING", "TRAILING"]);
        let first = if self.sees("FROM") { None } else { Some(self.expr()?) };
        let (characters, value) = match (first, self.after("FROM", Self::expr)?) {
            (characters, Some(value)) => (characters, value),
            (Some(value), None) => (None, value),
            (None, None) => return Err(Error::invalid("TRIM needs a value")),
        };
        Ok(vec![flag(side.unwrap_or("BOTH"), start)?, characters.map_or_else(|| flag(" ", start), Ok)?, value])
    }
}

/// Reads each `escape` and four hex digits as a UTF-16 unit, and a doubled `escape` as itself.
fn unescape(text: &str, escape: &str) -> Option<String> {
    let escape: char = escape.parse().ok()?;
    let mut units = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(escape) {
        units.extend(before.encode_utf16());
        rest = match after.strip_prefix(escape) {
            Some(rest) => {
                units.extend(&*escape.encode_utf16(&mut [0; 2]));
                rest
            }
            None => {
                units.push(u16::from_str_radix(after.get(..4)?, 16).ok()?);
                &after[4..]
            }
        };
    }
    units.extend(rest.encode_utf16());
    String::from_utf16(&units).ok()
}
