//! Follows columns from scans up through a logical plan. Each node is visited once, however many others read it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use freshet_expr::Expr;
use freshet_plan::{AggregateCall, MatchExprs, MatchRecognize, MatchValue, OverCall, SortKey, Time};

use super::{Role, Source};
use crate::logical::{Plan, Rel, Scan, Subquery, split_position};

/// The columns of tables that a value is made from.
type Sources = Rc<BTreeSet<Rc<Source>>>;

#[derive(Default)]
struct Flow {
    columns: Vec<Sources>,
    /// What the node itself decides by.
    conditions: Vec<(Role, Sources)>,
}

#[derive(Default)]
pub struct Flows {
    /// By the id of a plan, which its caller keeps alive.
    known: HashMap<usize, Rc<Flow>>,
    /// The rows of each enclosing subquery's input, the nearest last.
    outer: Vec<Rc<Flow>>,
}

fn merged<'a>(all: impl IntoIterator<Item = &'a Sources>) -> Sources {
    match &all.into_iter().filter(|sources| !sources.is_empty()).collect::<Vec<_>>()[..] {
        [one] => Rc::clone(one),
        several => Rc::new(several.iter().flat_map(|sources| sources.iter().cloned()).collect()),
    }
}

fn pick(input: &[Sources], columns: impl IntoIterator<Item = usize>) -> Sources {
    merged(columns.into_iter().map(|column| &input[column]))
}

fn sorted_by(input: &[Sources], order: &[SortKey]) -> Sources {
    pick(input, order.iter().map(|key| key.column))
}

fn aggregated(input: &[Sources], call: &AggregateCall) -> Sources {
    pick(input, call.args.iter().copied().chain(call.filter))
}

impl Flows {
    /// A computed column comes from itself, and from the `stored` columns that it is computed from.
    pub fn start(&mut self, plan: &Plan, scan: &Scan, read: usize, stored: &[String]) {
        let column = |(name, value): &(String, Expr)| {
            let names = value.columns().into_iter().map(|column| &stored[column]).chain([name]);
            Rc::new(names.map(|name| Rc::new(Source { read, column: name.clone() })).collect())
        };
        let flow = Flow { columns: scan.columns.iter().map(column).collect(), conditions: Vec::new() };
        self.known.insert(plan.id(), flow.into());
    }

    /// The sources of each of its columns, and all the columns that decide which rows it has.
    pub fn of(&mut self, plan: &Plan) -> (Vec<BTreeSet<Source>>, BTreeMap<Source, BTreeSet<Role>>) {
        let owned = |sources: &Sources| sources.iter().map(|source| Source::clone(source)).collect::<BTreeSet<_>>();
        let columns = self.flow(plan).columns.iter().map(owned).collect();
        let mut conditions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        let (mut seen, mut waiting) = (HashSet::new(), vec![plan]);
        while let Some(plan) = waiting.pop() {
            waiting.extend(plan.inputs().iter().filter(|input| seen.insert(input.id())));
            for (role, sources) in &self.known[&plan.id()].conditions {
                for source in owned(sources) {
                    conditions.entry(source).or_default().insert(*role);
                }
            }
        }
        (columns, conditions)
    }

    fn flow(&mut self, plan: &Plan) -> Rc<Flow> {
        if let Some(flow) = self.known.get(&plan.id()) {
            return flow.clone();
        }
        let mut inputs: Vec<Rc<Flow>> = Vec::new();
        for input in plan.inputs() {
            let depth = self.outer.len();
            self.outer.extend(inputs.first().filter(|_| matches!(plan.rel(), Rel::Apply(_))).cloned());
            inputs.push(self.flow(input));
            self.outer.truncate(depth);
        }
        let flow = Rc::new(self.node(plan, &inputs));
        self.known.insert(plan.id(), flow.clone());
        flow
    }

    fn expr(&self, expr: &Expr, input: &[Sources]) -> Sources {
        merged(expr.columns().into_iter().filter_map(|position| match split_position(position) {
            (0, column) => input.get(column),
            (depth, column) => self.outer.iter().nth_back(depth - 1)?.columns.get(column),
        }))
    }

    fn node(&self, plan: &Plan, inputs: &[Rc<Flow>]) -> Flow {
        // The columns of all its inputs, side by side.
        let input: Vec<_> = inputs.iter().flat_map(|input| &input.columns).cloned().collect();
        let (width, mut flow) = (plan.width(), Flow::default());
        let first = |count: usize| input[..count].to_vec();
        let followed_by = |count: usize, added: Sources| [first(count), vec![added; width - count]].concat();
        let mut decides = |role, sources| flow.conditions.push((role, sources));
        let columns = match plan.rel() {
            Rel::Scan(_) => vec![Sources::default(); width],
            Rel::Project(exprs) => exprs.iter().map(|expr| self.expr(expr, &input)).collect(),
            Rel::Values(rows) | Rel::Expand(rows) => {
                let column = |at: usize| rows.iter().map(|row| self.expr(&row[at], &input)).collect::<Vec<_>>();
                (0..width).map(|at| merged(&column(at))).collect()
            }
            Rel::Union => (0..width).map(|at| merged(inputs.iter().map(|input| &input.columns[at]))).collect(),
            Rel::Replicate => first(width),
            Rel::Filter(condition) => {
                decides(Role::Filter, self.expr(condition, &input));
                first(width)
            }
            Rel::Sort { order, .. } => {
                decides(Role::Order, sorted_by(&input, order));
                first(width)
            }
            Rel::Join { condition, .. } | Rel::Apply(Subquery::Lateral { condition, .. }) => {
                decides(Role::Join, self.expr(condition, &input));
                first(width)
            }
            Rel::TemporalJoin { condition, time, .. } => {
                decides(Role::Join, merged([&self.expr(condition, &input), &input[*time]]));
                first(width)
            }
            Rel::Apply(Subquery::Scalar) => first(width),
            Rel::Apply(Subquery::Exists) => followed_by(width - 1, Sources::default()),
            Rel::Apply(Subquery::Any(test)) => followed_by(width - 1, self.expr(test, &input)),
            Rel::Unnest { collection, .. } => {
                decides(Role::Join, input[*collection].clone());
                followed_by(input.len(), input[*collection].clone())
            }
            Rel::Window(window) => {
                decides(Role::Group, pick(&input, window.kind.partition().into_iter().flatten().copied()));
                followed_by(input.len(), input[window.time].clone())
            }
            Rel::Aggregate { keys, calls } => {
                decides(Role::Group, pick(&input, keys.iter().copied()));
                let keys = keys.iter().map(|&key| input[key].clone());
                keys.chain(calls.iter().map(|call| aggregated(&input, call))).collect()
            }
            Rel::Over { partition, order, calls } => {
                decides(Role::Group, pick(&input, partition.iter().copied()));
                decides(Role::Order, sorted_by(&input, order));
                let results = calls.iter().map(|call| match call {
                    OverCall::Aggregate { call, .. } => aggregated(&input, call),
                    OverCall::Shift { value, default, .. } => pick(&input, default.iter().copied().chain([*value])),
                    _ => Sources::default(),
                });
                input.iter().cloned().chain(results).collect()
            }
            Rel::Match(pattern) => self.pattern(pattern, &input, &mut flow),
        };
        Flow { columns, ..flow }
    }

    fn pattern(&self, pattern: &MatchRecognize, input: &[Sources], flow: &mut Flow) -> Vec<Sources> {
        let time = if let Time::Event(column) = pattern.time { input[column].clone() } else { Sources::default() };
        flow.conditions.push((Role::Group, pick(input, pattern.partition.iter().copied())));
        flow.conditions.push((Role::Order, merged([&time, &sorted_by(input, &pattern.order)])));
        let arguments: Vec<_> = pattern.arguments.iter().map(|argument| self.expr(argument, input)).collect();
        let results = |MatchExprs { values, exprs }: &MatchExprs| {
            let values = values.iter().map(|value| match value {
                MatchValue::First { argument, .. } | MatchValue::Last { argument, .. } => arguments[*argument].clone(),
                MatchValue::Aggregate { call, .. } => aggregated(&arguments, call),
                MatchValue::Time => time.clone(),
            });
            let values: Vec<_> = values.collect();
            exprs.iter().map(|expr| self.expr(expr, &values)).collect::<Vec<_>>()
        };
        for define in pattern.variables.iter().filter_map(|variable| variable.define.as_ref()) {
            let tested = merged(&results(define));
            flow.conditions.push((Role::Filter, tested));
        }
        pattern.partition.iter().map(|&key| input[key].clone()).chain(results(&pattern.measures)).collect()
    }
}
