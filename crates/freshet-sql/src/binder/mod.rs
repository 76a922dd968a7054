//! Turns the syntax of a query into a logical plan: finds what each name means, and types each expression.
//!
//! One [`Binder`] serves one statement. A query grows its plan only by adding columns on the right (subqueries, window
//! functions, keys), so a column's position holds from `FROM` until the rows are grouped or projected.

mod aggregate;
mod companions;
mod expr;
mod from;
mod grouping;
mod hints;
mod insert;
mod join;
mod lookup_hint;
mod over;
mod parameter;
mod pattern;
mod query;
mod scope;
mod select;
mod sketch;
mod table;
mod user;
mod window;

use std::collections::HashMap;

pub use aggregate::function_names;
pub use companions::path_in_option;
use freshet_data::{Error, Result, Span};
use freshet_expr::Expr;
use freshet_plan::Connectors;
pub use scope::check_distinct;
pub use table::{Schema, at_option};
pub use user::is_built_in;

use crate::catalog::Catalog;
use crate::lineage::Uses;
use crate::logical::{Plan, split_position};
use crate::planner::PlanSettings;
use crate::syntax::MAX_NESTING;

/// How many steps may stand between a table and a result.
const MAX_PLAN_DEPTH: usize = 1000;

/// How much may be bound or copied a second time. Repeats that nest would otherwise take exponential time.
const MAX_REPEATED_WORK: usize = 1_000_000;

/// Each view is bound once, and known by the address of its query. `None` while that is under way.
pub type BoundViews = HashMap<usize, Option<Plan>>;

pub struct Binder<'a> {
    catalog: &'a Catalog,
    connectors: &'a dyn Connectors,
    settings: &'a PlanSettings,
    /// Where names without a database are looked for: the session's, or that of the view being read.
    database: [String; 2],
    with: Vec<query::Named>,
    pub views: BoundViews,
    /// What has been named so far.
    pub uses: Uses,
    nesting: usize,
    repeated_work: usize,
}

impl<'a> Binder<'a> {
    pub fn new(catalog: &'a Catalog, connectors: &'a dyn Connectors, settings: &'a PlanSettings) -> Self {
        let (database, with, views) = (catalog.current().clone(), Vec::new(), HashMap::new());
        Self {
            catalog,
            connectors,
            settings,
            database,
            with,
            views,
            uses: Uses::default(),
            nesting: 0,
            repeated_work: 0,
        }
    }

    fn fold(&self, expr: &Expr) -> Expr {
        expr.fold(&self.settings.job.environment)
    }

    fn nested<T>(&mut self, span: Span, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.nesting >= MAX_NESTING {
            return Err(Error::invalid(format!("views and queries are nested more than {MAX_NESTING} deep")).at(span));
        }
        self.nesting += 1;
        let result = bind(self);
        self.nesting -= 1;
        result
    }

    fn repeat(&mut self, work: usize, span: Span) -> Result<()> {
        self.repeated_work += work;
        if self.repeated_work <= MAX_REPEATED_WORK {
            return Ok(());
        }
        let error =
            Error::invalid(format!("this expands to more than can be planned, which is {MAX_REPEATED_WORK} parts"))
                .at(span);
        Err(error.with_hint("work out the inner parts in a subquery"))
    }
}

fn check_depth(plan: Plan) -> Result<Plan> {
    if plan.depth() <= MAX_PLAN_DEPTH {
        return Ok(plan);
    }
    let error = Error::invalid(format!("the query has more than {MAX_PLAN_DEPTH} steps, one after another"));
    Err(error.with_hint("write a part of it to a table").at(plan.span()))
}

/// The position of a column of the node's own input.
fn own_column(expr: &Expr) -> Option<usize> {
    expr.as_column().filter(|&position| split_position(position).0 == 0)
}

/// Gives expressions the column positions that aggregates, sorts and windows name them by.
struct Extension {
    plan: Plan,
    added: Vec<Expr>,
    positions: HashMap<Expr, usize>,
}

impl Extension {
    fn new(plan: &Plan) -> Self {
        Self { plan: plan.clone(), added: Vec::new(), positions: HashMap::new() }
    }

    fn position(&mut self, expr: &Expr) -> usize {
        own_column(expr).unwrap_or_else(|| {
            *self.positions.entry(expr.clone()).or_insert_with(|| {
                self.added.push(expr.clone());
                self.plan.width() + self.added.len() - 1
            })
        })
    }

    fn positions(&mut self, exprs: &[Expr]) -> Vec<usize> {
        exprs.iter().map(|expr| self.position(expr)).collect()
    }

    /// The plan, with a further column for each expression that was not one.
    fn finish(self, span: Span) -> Plan {
        if self.added.is_empty() {
            return self.plan;
        }
        let mut columns = named_columns(&self.plan);
        columns.extend((self.plan.width()..).map(|position| format!("$f{position}")).zip(self.added));
        self.plan.project(columns, span)
    }
}

fn named_columns(plan: &Plan) -> Vec<(String, Expr)> {
    plan.fields().iter().map(|field| field.name.clone()).zip(plan.columns()).collect()
}

/// Leaves out a projection that would change nothing.
fn project(plan: Plan, columns: Vec<(String, Expr)>, span: Span) -> Plan {
    if columns == named_columns(&plan) { plan } else { plan.project(columns, span) }
}

/// "1 column", "2 columns"
fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
