//! The syntax of queries, cut down to what the binder uses. Every part knows its place in the script.

use std::sync::Arc;

use freshet_data::{Error, Result, Span, TypeKind};
use freshet_plan::JoinKind;

use super::MAX_NESTING;
use crate::logical::SetOperation;

#[derive(Clone, Debug)]
pub struct Name {
    pub text: String,
    pub span: Span,
}

/// One name, or several joined by dots.
#[derive(Clone, Debug)]
pub struct Path(pub Vec<Name>);

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    depth: usize,
}

#[derive(Debug)]
pub enum ExprKind {
    Path(Path),
    Literal(freshet_expr::Expr),
    Parameter(Parameter),
    /// An operator or a special form, named and ordered as [`freshet_expr::call`] wants it.
    Operator(&'static str, Vec<Expr>),
    Call(Box<Call>),
    Cast {
        value: Box<Expr>,
        to: TypeKind,
        lenient: bool,
    },
    Field(Box<Expr>, Name),
    /// `CASE value WHEN ...`: the value; each list of alternatives, as the operator `WHEN`, and its result; then
    /// perhaps the `ELSE`.
    Switch(Vec<Expr>),
    Subquery(Box<Query>),
    Exists(Box<Query>),
    /// `value comparison SOME (set)`. `IN` and `ALL` are written with it.
    Some {
        value: Box<Expr>,
        comparison: &'static str,
        set: Box<Query>,
    },
    /// The same with a list: the value, then the members.
    SomeOf(&'static str, Vec<Expr>),
    /// `*`, or `A.*` in a pattern, as an argument.
    Star(Option<Name>),
    /// A table as an argument, with its `PARTITION BY`.
    Table(Box<Source>, Vec<Name>),
}

/// `:name`, and the value that it was given.
#[derive(Debug)]
pub struct Parameter {
    pub name: String,
    pub value: String,
}

/// A call of a function by its name.
#[derive(Debug)]
pub struct Call {
    /// In upper case.
    pub name: Name,
    pub args: Vec<Expr>,
    /// For each argument, if they are given as `name => value`; else empty.
    pub parameters: Vec<Name>,
    pub distinct: bool,
    /// An `ORDER BY` after the arguments.
    pub order: Vec<OrderKey>,
    pub filter: Option<Expr>,
    /// `IGNORE NULLS` or `ABSENT ON NULL`, or their opposites.
    pub ignore_nulls: Option<bool>,
    pub over: Option<Window>,
}

#[derive(Debug)]
pub struct Window {
    /// The window of the `WINDOW` clause that it builds on.
    pub base: Option<Name>,
    pub partition: Vec<Expr>,
    pub order: Vec<OrderKey>,
    pub frame: Option<Frame>,
}

#[derive(Debug)]
pub struct Frame {
    pub rows: bool,
    pub start: Bound,
    pub end: Bound,
}

/// A distance of `None` is `UNBOUNDED`.
#[derive(Debug)]
pub enum Bound {
    Preceding(Option<Expr>),
    Current,
    Following(Option<Expr>),
}

#[derive(Debug)]
pub struct OrderKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: Option<bool>,
}

#[derive(Debug)]
pub struct Query {
    pub with: Vec<(Alias, Query)>,
    pub body: Body,
    pub order: Vec<OrderKey>,
    pub offset: Option<Expr>,
    pub limit: Option<Expr>,
    /// Its first keyword, after any `WITH`.
    pub span: Span,
}

#[derive(Debug)]
pub enum Body {
    Select(Box<Select>),
    Values(Vec<(Vec<Expr>, Span)>),
    Source(Box<Source>),
    /// The first operand, then each operation with `ALL` or without, applied from left to right.
    Set(Box<Query>, Vec<(SetOperation, bool, Query)>),
}

#[derive(Debug)]
pub struct Select {
    pub hints: Vec<Hint>,
    pub distinct: bool,
    pub items: Vec<Item>,
    pub from: Option<From>,
    pub filter: Option<Expr>,
    pub group: Vec<Expr>,
    pub having: Option<Expr>,
    pub windows: Vec<(Name, Window)>,
    pub qualify: Option<Expr>,
}

#[derive(Debug)]
pub enum Item {
    Expr(Expr, Option<Name>),
    Star(Option<Path>, Span),
}

/// Tables joined from left to right. A comma is an inner join with no constraint.
#[derive(Debug)]
pub struct From {
    pub first: Source,
    pub joins: Vec<Join>,
}

#[derive(Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub right: Source,
    pub constraint: Constraint,
}

#[derive(Debug)]
pub enum Constraint {
    None,
    On(Expr),
    Using(Vec<Name>),
    Natural,
}

#[derive(Debug)]
pub struct Source {
    pub kind: SourceKind,
    pub alias: Option<Alias>,
    pub span: Span,
}

#[derive(Debug)]
pub enum SourceKind {
    Table { path: Path, hints: Vec<Hint>, as_of: Option<Expr> },
    Query { query: Box<Query>, lateral: bool },
    Function(Box<Call>),
    Unnest { collection: Expr, ordinality: bool },
    Joined(Box<From>),
    Pattern(Box<Source>, Box<Pattern>),
}

#[derive(Debug)]
pub struct Alias {
    pub name: Name,
    pub columns: Vec<Name>,
}

#[derive(Debug)]
pub struct Hint {
    /// In upper case.
    pub name: Name,
    /// `'key' = 'value'`, or just a name.
    pub args: Vec<(Name, Option<String>)>,
}

/// A `MATCH_RECOGNIZE` clause.
#[derive(Debug)]
pub struct Pattern {
    pub partition: Vec<Expr>,
    pub order: Vec<OrderKey>,
    pub measures: Vec<(Expr, Name)>,
    pub skip: Skip,
    pub steps: Vec<Step>,
    /// `None` if the steps simply follow one another.
    pub shape: Option<freshet_plan::PatternPart>,
    pub within: Option<Expr>,
    pub definitions: Vec<(Name, Expr)>,
}

#[derive(Debug)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    ToFirst(Name),
    ToLast(Name),
}

#[derive(Debug)]
pub struct Step {
    pub variable: Name,
    pub min: u32,
    pub max: Option<u32>,
    pub greedy: bool,
}

/// A part that the catalog keeps, with the text that it was written as.
#[derive(Debug)]
pub struct Written<T> {
    pub tree: T,
    pub text: String,
}

pub type Shared<T> = Arc<Written<T>>;

/// From the start of one span to the end of another.
pub fn between(first: Span, last: Span) -> Span {
    Span { start: first.start, end: last.end }
}

impl Path {
    pub fn last(&self) -> &Name {
        &self.0[self.0.len() - 1]
    }

    pub fn span(&self) -> Span {
        between(self.0[0].span, self.last().span)
    }
}

impl std::fmt::Display for Path {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.iter().map(|name| name.text.as_str()).collect::<Vec<_>>().join("."))
    }
}

impl Expr {
    /// Refuses an expression that is nested too deeply for whatever walks it later.
    pub fn new(kind: ExprKind, span: Span) -> Result<Self> {
        let mut expr = Self { kind, span, depth: 0 };
        expr.depth = 1 + expr.children().iter().map(|child| child.depth).max().unwrap_or(0);
        if expr.depth > MAX_NESTING { Err(too_deep().at(span)) } else { Ok(expr) }
    }

    /// The expressions right inside it, but not those of a subquery.
    pub fn children(&self) -> Vec<&Self> {
        match &self.kind {
            ExprKind::Operator(_, args) | ExprKind::SomeOf(_, args) | ExprKind::Switch(args) => args.iter().collect(),
            ExprKind::Call(call) => {
                let order = call.order.iter().map(|key| &key.expr);
                call.args
                    .iter()
                    .chain(order)
                    .chain(&call.filter)
                    .chain(call.over.iter().flat_map(Window::keys))
                    .collect()
            }
            ExprKind::Cast { value, .. } | ExprKind::Field(value, _) | ExprKind::Some { value, .. } => vec![value],
            _ => Vec::new(),
        }
    }

    /// Adds the outermost parts that pass `test` to `found`.
    pub fn find<'a>(&'a self, test: &dyn Fn(&Self) -> bool, found: &mut Vec<&'a Self>) {
        if test(self) {
            found.push(self);
        } else {
            self.children().into_iter().for_each(|child| child.find(test, found));
        }
    }

    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.children().into_iter().any(|child| child.any(test))
    }

    pub fn as_call(&self) -> Option<&Call> {
        match &self.kind {
            ExprKind::Call(call) => Some(call),
            _ => None,
        }
    }

    /// The name, if it is one name without dots.
    pub fn as_name(&self) -> Option<&Name> {
        match &self.kind {
            ExprKind::Path(Path(names)) if names.len() == 1 => Some(&names[0]),
            _ => None,
        }
    }

    pub fn is_subquery(&self) -> bool {
        matches!(self.kind, ExprKind::Subquery(_) | ExprKind::Exists(_) | ExprKind::Some { .. })
    }
}

impl Call {
    pub fn new(name: Name, args: Vec<Expr>) -> Self {
        let name = Name { text: name.text.to_uppercase(), span: name.span };
        let (parameters, order) = Default::default();
        Self { name, args, parameters, distinct: false, order, filter: None, ignore_nulls: None, over: None }
    }
}

impl Window {
    /// Its own `PARTITION BY` and `ORDER BY`.
    pub fn keys(&self) -> impl Iterator<Item = &Expr> {
        self.partition.iter().chain(self.order.iter().map(|key| &key.expr))
    }
}

impl Query {
    pub fn new(body: Body, span: Span) -> Self {
        Self { with: Vec::new(), body, order: Vec::new(), offset: None, limit: None, span }
    }
}

pub fn too_deep() -> Error {
    Error::invalid(format!("this is nested more than {MAX_NESTING} levels deep"))
        .with_hint("each operator of a chain such as a + b + c is a level; work out parts of it in a subquery")
}
