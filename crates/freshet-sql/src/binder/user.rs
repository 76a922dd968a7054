//! Calls of user functions.
//!
//! A SQL body takes the place of its call. A table function gives each row an array of rows, which is then unnested.

use freshet_data::{Error, Field, Result, SqlType};
use freshet_expr::{Expr, assign, call};
use freshet_plan::AggregateFunction;

use super::expr::{Rows, check_arity, check_plain, size};
use super::scope::Scope;
use super::{Binder, aggregate, function_names, named_columns};
use crate::catalog::functions::{Body, Function};
use crate::logical::Plan;
use crate::planner::depth;
use crate::syntax::ast::{self, Call, Source, SourceKind};
use crate::syntax::function::{CreateFunction, FunctionKind};
use crate::syntax::{MAX_NESTING, unsupported};

/// Of one call, once its arguments are in its body. Functions that each use the last one twice double at every step.
const MOST_PARTS: usize = 20_000;

/// Names that the parser or a clause gives a meaning of its own.
const SPECIAL: [&str; 14] = [
    "CLASSIFIER",
    "CUBE",
    "DESCRIPTOR",
    "FIRST",
    "GROUPING SETS",
    "LAST",
    "MATCH_PROCTIME",
    "MATCH_ROWTIME",
    "NEXT",
    "PREV",
    "ROLLUP",
    "SOURCE_WATERMARK",
    "TABLE",
    "UNNEST",
];

pub fn is_built_in(name: &str) -> bool {
    freshet_expr::is_function(name) || function_names().contains(&name) || SPECIAL.contains(&name)
}

impl Binder<'_> {
    pub(super) fn is_aggregate(&self, name: &ast::Name) -> bool {
        aggregate::is_aggregate(&name.text)
            || self.catalog.function(name).is_some_and(|function| function.kind == FunctionKind::Aggregate)
    }

    /// Whether it is `UNNEST` or a table function: rows that are made from values, which may be those on its left.
    pub(super) fn is_collection(&self, source: &Source) -> bool {
        match &source.kind {
            SourceKind::Function(call) => self.catalog.function(&call.name).is_some(),
            kind => matches!(kind, SourceKind::Unnest { .. }),
        }
    }

    /// The value that such a source unnests, and whether its elements are numbered.
    pub(super) fn collection(&mut self, rows: &mut Rows, source: &Source) -> Result<(Expr, bool)> {
        match &source.kind {
            SourceKind::Unnest { collection, ordinality } => Ok((self.expr(rows, collection)?, *ordinality)),
            SourceKind::Function(call) => Ok((self.user_call(rows, call, FunctionKind::Table)?, false)),
            _ => Err(Error::internal("this is not a collection")),
        }
    }

    pub fn function_body(&mut self, create: &CreateFunction, parameters: &[Field], body: &ast::Expr) -> Result<Expr> {
        if body.any(&ast::Expr::is_subquery) {
            return Err(unsupported("a subquery in a function").with_hint("write a view").at(body.span));
        }
        let is_own_call = |part: &ast::Expr| part.as_call().is_some_and(|call| call.name.text == create.name.text);
        if body.any(&is_own_call) {
            return Err(Error::invalid("a function cannot call itself").at(body.span));
        }
        let plan = Plan::values(parameters.to_vec(), Vec::new(), body.span);
        let scope = Scope::new(Vec::new(), named_columns(&plan));
        let mut value = self.expr(&mut Rows::new(&plan, &scope, None, "a function's body"), body)?;
        if let Some((kind, _)) = &create.returns {
            value = assign(value, kind).map_err(|error| error.context("the function's result").at(body.span))?;
        }
        if create.sees_nulls == Some(false) && !parameters.is_empty() {
            let present = plan.columns().into_iter().map(|parameter| call("IS NOT NULL", vec![parameter]));
            value = call("CASE", vec![Expr::and(present.collect::<Result<Vec<_>>>()?), value])?;
        }
        Ok(value)
    }

    /// `kind` is the kind of function that can stand where the call does.
    pub(super) fn user_call(&mut self, rows: &mut Rows, written: &Call, kind: FunctionKind) -> Result<Expr> {
        let function = self.catalog.find_function(&written.name)?;
        let body = function.body.as_ref().map_err(|error| error.clone().at(written.name.span))?;
        if function.kind != kind {
            let error = match function.kind {
                FunctionKind::Table => Error::invalid(format!("{} gives a table, not a value", function.name))
                    .with_hint(format!("use it in FROM, as LATERAL TABLE({}(...))", function.name)),
                _ => Error::invalid(format!("{} is not a table function", function.name)),
            };
            return Err(error.at(written.name.span));
        }
        check_plain(written)?;
        let args = self.user_arguments(rows, function, written)?;
        match body {
            Body::Wasm { function, result, .. } => Ok(function.call(args, result.clone())),
            Body::Sql(body) => self.inline(body, &args, written),
        }
    }

    /// `None` if it is not a user's aggregate.
    pub(super) fn user_aggregate(
        &mut self,
        rows: &mut Rows,
        written: &Call,
    ) -> Result<Option<(AggregateFunction, Vec<Expr>, SqlType)>> {
        let Some(defined @ Function { body: Ok(Body::Wasm { function, result, .. }), .. }) =
            self.catalog.function(&written.name)
        else {
            return Ok(None);
        };
        let args = self.user_arguments(rows, defined, written)?;
        Ok(Some((AggregateFunction::User(function.clone().into()), args, result.clone())))
    }

    fn user_arguments(&mut self, rows: &mut Rows, function: &Function, written: &Call) -> Result<Vec<Expr>> {
        check_arity(written, function.parameters.len()..=function.parameters.len())?;
        self.uses.functions.extend(function.uses.iter().cloned());
        let convert = |(arg, Field { name, ty }): (&ast::Expr, &Field)| {
            let value = self.expr_as(rows, arg, &ty.kind)?;
            let given = value.ty.kind.clone();
            assign(value, &ty.kind).map_err(|_| {
                Error::invalid(format!("the parameter \"{name}\" of {} takes {}, not {given}", function.name, ty.kind))
                    .with_hint(format!("convert it with CAST(... AS {})", ty.kind))
                    .at(arg.span)
            })
        };
        written.args.iter().zip(&function.parameters).map(convert).collect()
    }

    fn inline(&mut self, body: &Expr, args: &[Expr], written: &Call) -> Result<Expr> {
        let (sizes, mut uses): (Vec<_>, _) = (args.iter().map(size).collect(), vec![0; args.len()]);
        body.visit(&mut |part| part.as_column().into_iter().for_each(|parameter| uses[parameter] += 1));
        if let Some(arg) = (0..args.len()).find(|&arg| uses[arg] > 1 && args[arg].differs_by_call()) {
            let why = "and this would give another value each time";
            return Err(Error::invalid(format!("{} uses this argument more than once, {why}", written.name.text))
                .with_hint("work it out in a subquery; or, if it is a function that does not, declare it DETERMINISTIC")
                .at(written.args[arg].span));
        }
        let parts = size(body) + uses.iter().zip(&sizes).map(|(uses, size)| uses * size).sum::<usize>();
        self.repeat(parts.saturating_sub(sizes.iter().sum()), written.name.span)?;
        let inlined = (parts <= MOST_PARTS).then(|| body.substitute(args));
        inlined.filter(|inlined| depth(inlined) <= MAX_NESTING).ok_or_else(|| {
            let limits = format!("more than {MOST_PARTS} parts or {MAX_NESTING} levels");
            Error::invalid(format!("this call of {} expands to {limits}", written.name.text))
                .with_hint("work out the inner parts in a subquery")
                .at(written.name.span)
        })
    }
}
