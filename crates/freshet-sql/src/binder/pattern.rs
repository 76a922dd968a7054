//! `MATCH_RECOGNIZE`.
//!
//! Each part of a measure or a condition that reads matched rows becomes a [`MatchValue`], and the expression around those
//! parts is bound as any other. `PREV` can read rows from before the match, so it is a `LAG` that is worked out beforehand.

use freshet_data::{Error, Result, SortOrder, Span, SqlType, TypeKind};
use freshet_expr::{Expr, call};
use freshet_plan::{
    AfterMatch, MatchExprs, MatchRecognize, MatchValue, OverCall, PatternPart, PatternStep, PatternVariable, SortKey,
    Time, is_greedy,
};

use super::expr::{Rows, check_arity, check_plain};
use super::from::Relation;
use super::over::sort_order;
use super::scope::{Outer, Scope, UniqueNames, check_distinct, unknown};
use super::{Binder, Extension, named_columns};
use crate::logical::Plan;
use crate::syntax::ast::{self, Call, ExprKind, Name, Pattern, Skip, Source, Step};
use crate::syntax::{can_be_empty, unsupported};

const NAVIGATION: &[&str] =
    &["FIRST", "LAST", "PREV", "NEXT", "CLASSIFIER", "MATCH_NUMBER", "MATCH_ROWTIME", "MATCH_PROCTIME"];

/// What the expressions of one clause share.
struct Matcher<'a> {
    input: &'a Plan,
    /// The input's columns, alone and under each variable.
    scope: Scope,
    variables: &'a [&'a str],
    time: Expr,
    arguments: Vec<Expr>,
    values: Vec<MatchValue>,
    /// What `PREV` reads, and how many rows back. Each is a further column of the input.
    previous: Vec<(Expr, i64)>,
}

fn reads_rows(binder: &Binder, expr: &ast::Expr) -> bool {
    match &expr.kind {
        ExprKind::Path(path) => path.0.len() > 1 || !freshet_expr::is_bare_function(&path.last().text),
        ExprKind::Call(call) => {
            call.over.is_none() && (NAVIGATION.contains(&call.name.text.as_str()) || binder.is_aggregate(&call.name))
        }
        _ => false,
    }
}

fn position_of<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|other| *other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl Matcher<'_> {
    fn variable(&self, name: &Name) -> Result<usize> {
        let names = self.variables.iter().copied();
        names.clone().position(|other| other == name.text).ok_or_else(|| unknown("pattern variable", name, names))
    }

    /// The one variable whose rows these expressions read; `None` for all rows.
    fn variable_of(&self, exprs: &[ast::Expr]) -> Result<Option<usize>> {
        let mut parts = Vec::new();
        let is_reference = |part: &ast::Expr| matches!(part.kind, ExprKind::Path(_) | ExprKind::Star(_));
        exprs.iter().for_each(|expr| expr.find(&is_reference, &mut parts));
        let mut variables = Vec::new();
        for part in &parts {
            variables.push(match &part.kind {
                ExprKind::Star(Some(name)) => Some(self.variable(name)?),
                ExprKind::Path(path) if path.0.len() > 1 => match self.variable(&path.0[0]) {
                    Err(_) if self.scope.columns.contains(&path.0[0].text) => None,
                    variable => Some(variable?),
                },
                _ => None,
            });
        }
        match variables.iter().position(|variable| *variable != variables[0]) {
            Some(other) => Err(Error::invalid("one call can read only one pattern variable").at(parts[other].span)),
            None => Ok(variables.first().copied().flatten()),
        }
    }

    fn value(&mut self, value: MatchValue, ty: SqlType) -> Expr {
        Expr::column(position_of(&mut self.values, value), ty)
    }
}

impl Binder<'_> {
    pub(super) fn match_recognize(
        &mut self,
        source: &Source,
        pattern: &Pattern,
        outer: Outer,
        span: Span,
    ) -> Result<Plan> {
        let Relation { plan, mut scope } = self.source(source, outer)?;
        check_steps(pattern)?;
        check_distinct("the measure", pattern.measures.iter().map(|(_, name)| name))?;
        check_distinct("the definition of", pattern.definitions.iter().map(|(name, _)| name))?;
        let mut rows = Rows::new(&plan, &scope, None, "MATCH_RECOGNIZE");
        if let Some(key) = pattern.partition.iter().find(|key| !matches!(key.kind, ExprKind::Path(_))) {
            return Err(Error::invalid("a pattern's PARTITION BY takes columns").at(key.span));
        }
        let partition = self.exprs(&mut rows, &pattern.partition)?;
        let keys = pattern.order.iter().map(|key| self.expr(&mut rows, &key.expr)).collect::<Result<Vec<_>>>()?;
        let first = &pattern.order[0];
        if first.descending || !keys[0].ty.kind.is_timestamp() {
            return Err(Error::invalid("a pattern must be ordered first by ascending time").at(first.expr.span));
        }
        let mut input = Extension::new(&rows.plan);
        let (partition, columns) = (input.positions(&partition), input.positions(&keys));
        let key = |(&column, key)| SortKey { column, order: sort_order(key) };
        let order: Vec<_> = columns.iter().zip(&pattern.order).skip(1).map(key).collect();
        let plan = input.finish(span);

        self.repeat(pattern.steps.len() * plan.width(), span)?;
        let mut distinct = Vec::new();
        let owners: Vec<_> =
            pattern.steps.iter().map(|step| position_of(&mut distinct, &*step.variable.text)).collect();
        scope.tables = distinct.iter().map(|&name| (vec![name.into()], scope.columns.clone())).collect();
        let (time, (arguments, values, previous)) = (plan.column(columns[0]), Default::default());
        let mut matcher = Matcher { input: &plan, scope, variables: &distinct, time, arguments, values, previous };
        let mut variables: Vec<_> =
            distinct.iter().map(|&name| PatternVariable { name: name.into(), define: None }).collect();
        for (name, condition) in &pattern.definitions {
            let variable = matcher.variable(name)?;
            variables[variable].define = Some(self.match_exprs(&mut matcher, &[condition], "DEFINE")?);
        }
        let measures: Vec<_> = pattern.measures.iter().map(|(expr, _)| expr).collect();
        let measures = self.match_exprs(&mut matcher, &measures, "MEASURES")?;
        let skip = match &pattern.skip {
            Skip::PastLastRow => AfterMatch::PastLastRow,
            Skip::ToNextRow => AfterMatch::ToNextRow,
            Skip::ToFirst(name) => AfterMatch::ToFirst(matcher.variable(name)?),
            Skip::ToLast(name) => AfterMatch::ToLast(matcher.variable(name)?),
        };
        let within = pattern.within.as_ref().map(|within| match self.milliseconds(within, "WITHIN")? {
            ..=0 => Err(Error::invalid("WITHIN must be greater than zero").at(within.span)),
            millis => Ok(millis),
        });
        let mut taken = UniqueNames::default();
        partition.iter().for_each(|&key| drop(taken.claim(&plan.fields()[key].name)));
        let names: Vec<_> = pattern.measures.iter().map(|(_, name)| taken.claim(&name.text)).collect();
        if partition.is_empty() && names.is_empty() {
            return Err(
                Error::invalid("a pattern needs MEASURES or PARTITION BY, or its result has no columns").at(span)
            );
        }
        let by_time = SortKey { column: columns[0], order: SortOrder::ASCENDING };
        let lagged =
            with_previous(&plan, &matcher.previous, &partition, [&[by_time], &order[..]].concat(), first.expr.span);
        let step = |(step, variable): (&Step, usize)| PatternStep {
            variable,
            min: step.min,
            max: step.max,
            greedy: step.greedy,
        };
        let recognize = MatchRecognize {
            partition,
            time: Time::Event(columns[0]),
            order,
            arguments: matcher.arguments,
            variables,
            pattern: pattern.steps.iter().zip(owners).map(step).collect(),
            shape: pattern.shape.clone(),
            measures,
            skip,
            within: within.transpose()?,
        };
        Ok(lagged.match_recognize(recognize, names, first.expr.span))
    }

    fn match_exprs(&mut self, matcher: &mut Matcher, exprs: &[&ast::Expr], clause: &'static str) -> Result<MatchExprs> {
        let nothing = Scope::default();
        let mut rows = Rows::new(matcher.input, &nothing, None, clause);
        let mut bound = Vec::new();
        for expr in exprs {
            if expr.any(&ast::Expr::is_subquery) {
                return Err(unsupported(format!("a subquery in {clause}")).at(expr.span));
            }
            let mut parts = Vec::new();
            expr.find(&|part| reads_rows(self, part), &mut parts);
            for part in parts {
                let value = match part.as_call() {
                    Some(call) => self.navigation(matcher, call),
                    None => self.matched_row(matcher, part, false, 0, 0),
                };
                rows.know(part, value.map_err(|error| error.at(part.span))?);
            }
            bound.push(if clause == "DEFINE" { self.condition(&mut rows, expr)? } else { self.expr(&mut rows, expr)? });
        }
        Ok(MatchExprs { values: std::mem::take(&mut matcher.values), exprs: bound })
    }

    fn navigation(&mut self, matcher: &mut Matcher, written: &Call) -> Result<Expr> {
        let name = written.name.text.as_str();
        if self.is_aggregate(&written.name) {
            if written.distinct || written.filter.is_some() || !written.order.is_empty() {
                return Err(unsupported("DISTINCT, FILTER or ORDER BY in a pattern's aggregate"));
            }
            let variable = matcher.variable_of(&written.args)?;
            let all_rows =
                Call::new(written.name.clone(), vec![ast::Expr::new(ExprKind::Star(None), written.name.span)?]);
            let counts_rows = matches!(&written.args[..], [arg] if matches!(arg.kind, ExprKind::Star(_)));
            let mut rows = Rows::new(matcher.input, &matcher.scope, None, "the argument of an aggregate");
            let aggregate = self.aggregate(&mut rows, if counts_rows { &all_rows } else { written }, false)?;
            let call = aggregate.place(|arg| position_of(&mut matcher.arguments, arg.clone()));
            return Ok(matcher.value(MatchValue::Aggregate { variable, call }, aggregate.ty));
        }
        check_plain(written)?;
        match name {
            "MATCH_PROCTIME" => check_arity(written, 0..=0).and_then(|()| call("PROCTIME", Vec::new())),
            "MATCH_ROWTIME" => {
                check_arity(written, 0..=1)?;
                let mut rows = Rows::new(matcher.input, &matcher.scope, None, "MATCH_ROWTIME");
                if self.exprs(&mut rows, &written.args)?.iter().any(|arg| *arg != matcher.time) {
                    return Err(Error::invalid("MATCH_ROWTIME takes the time column that the pattern is ordered by"));
                }
                let time = matcher.value(MatchValue::Time, matcher.time.ty.clone());
                // As in Flink, only with its argument does it keep the type of a TIMESTAMP_LTZ.
                let keeps_type = !written.args.is_empty() || matches!(time.ty.kind, TypeKind::Timestamp(_));
                if keeps_type { Ok(time) } else { freshet_expr::cast(time, &TypeKind::Timestamp(3)) }
            }
            "FIRST" | "LAST" => self.first_or_last(matcher, written, 0),
            "PREV" => {
                let back = self.offset(written)?.unwrap_or(1);
                match written.args[0].as_call().filter(|call| matches!(&*call.name.text, "FIRST" | "LAST")) {
                    Some(inner) => check_plain(inner).and_then(|()| self.first_or_last(matcher, inner, back)),
                    None => self.matched_row(matcher, &written.args[0], false, 0, back),
                }
            }
            _ => Err(unsupported(name)),
        }
    }

    fn offset(&mut self, written: &Call) -> Result<Option<i64>> {
        check_arity(written, 1..=2)?;
        written.args.get(1).map(|arg| self.whole_number(arg, "the offset", 0)).transpose()
    }

    fn first_or_last(&mut self, matcher: &mut Matcher, written: &Call, back: i64) -> Result<Expr> {
        let offset = u32::try_from(self.offset(written)?.unwrap_or(0)).unwrap_or(u32::MAX);
        self.matched_row(matcher, &written.args[0], written.name.text == "FIRST", offset, back)
    }

    /// The value of `expr` for one matched row, or for the row of the partition that lies `back` rows before that.
    fn matched_row(
        &mut self,
        matcher: &mut Matcher,
        expr: &ast::Expr,
        first: bool,
        offset: u32,
        back: i64,
    ) -> Result<Expr> {
        if expr.any(&|part| part.as_call().is_some() && reads_rows(self, part)) {
            return Err(Error::invalid("FIRST, LAST and PREV cannot hold each other or an aggregate")
                .with_hint("only PREV can hold a FIRST or a LAST, as its whole argument")
                .at(expr.span));
        }
        let variable = matcher.variable_of(std::slice::from_ref(expr))?;
        let mut value = self.expr(&mut Rows::new(matcher.input, &matcher.scope, None, "a pattern"), expr)?;
        if back > 0 {
            let ty = value.ty.with_nullable(true);
            value = Expr::column(matcher.input.width() + position_of(&mut matcher.previous, (value, back)), ty);
        }
        let ty = value.ty.with_nullable(true);
        let argument = position_of(&mut matcher.arguments, value);
        let value = if first {
            MatchValue::First { variable, argument, offset }
        } else {
            MatchValue::Last { variable, argument, offset }
        };
        Ok(matcher.value(value, ty))
    }
}

/// Adds a column for each of `previous`.
fn with_previous(plan: &Plan, previous: &[(Expr, i64)], partition: &[usize], order: Vec<SortKey>, span: Span) -> Plan {
    if previous.is_empty() {
        return plan.clone();
    }
    let mut input = Extension::new(plan);
    let lag =
        |(value, back): &(Expr, i64)| OverCall::Shift { value: input.position(value), offset: -back, default: None };
    let calls = previous.iter().map(lag).collect();
    let lagged = input.finish(span).over(partition.into(), order, calls, span);
    let mut columns = named_columns(&lagged);
    columns.drain(plan.width()..lagged.width() - previous.len());
    lagged.project(columns, span)
}

/// Flink's own limits on patterns. Two of them are only kept for the patterns that Flink can read.
fn check_steps(pattern: &Pattern) -> Result<()> {
    let steps = &pattern.steps;
    if let Some(step) = steps.iter().find(|step| (step.min, step.max) == (0, Some(1)) && !step.greedy) {
        return Err(unsupported("a reluctant optional variable").at(step.variable.span));
    }
    if pattern.shape.is_none() {
        check_distinct("the pattern variable", steps.iter().map(|step| &step.variable))?;
        let gives_way = |pair: &&[Step]| is_greedy(pair[0].min, pair[0].max, pair[0].greedy) && pair[1].min == 0;
        if let Some(pair) = steps.windows(2).find(gives_way) {
            return Err(unsupported("an optional variable right after a greedy one").at(pair[1].variable.span));
        }
    }
    let in_sequence = PatternPart::Sequence((0..steps.len()).map(PatternPart::Step).collect());
    let whole = pattern.shape.as_ref().unwrap_or(&in_sequence);
    if can_be_empty(whole, steps) {
        return Err(Error::invalid("a pattern must match at least one row").at(steps[0].variable.span));
    }
    if ends_greedily(whole, steps) {
        let error = Error::invalid("a pattern cannot end with a greedy quantifier");
        let error = error.with_hint("make it reluctant with ?, or add a variable for the row that ends the match");
        return Err(error.at(steps[steps.len() - 1].variable.span));
    }
    Ok(())
}

fn ends_greedily(part: &PatternPart, steps: &[Step]) -> bool {
    match part {
        PatternPart::Step(step) => is_greedy(steps[*step].min, steps[*step].max, steps[*step].greedy),
        PatternPart::Sequence(parts) => parts.last().is_some_and(|last| ends_greedily(last, steps)),
        PatternPart::Either(parts) => parts.iter().any(|part| ends_greedily(part, steps)),
        PatternPart::Repeat { part, min, max, greedy } => is_greedy(*min, *max, *greedy) || ends_greedily(part, steps),
    }
}
