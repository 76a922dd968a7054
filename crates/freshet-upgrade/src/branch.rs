//! The ways by which rows reach a node from the stateful nodes before it.
//!
//! A `UNION` has a branch for each input, and grouping sets one for each set. So where filters and projections stand, and
//! how they were merged, makes no difference to a branch's columns and conditions.

use freshet_data::{Field, TypeKind};
use freshet_expr::Expr;
use freshet_plan::{JoinKind, LookupJoin, Node, Operator, TableColumn, Time};

use crate::describe::column_names_in;
use crate::term::{Gaps, Term, digest};
use crate::version::{Version, has_state};

pub const MOST_BRANCHES: usize = 1024;

/// Nodes, from the reader's side on, each with the input that a branch comes in by.
pub type Route = Vec<(usize, usize)>;

#[derive(Clone)]
pub struct Branch {
    /// The stateful node that it starts at.
    pub root: usize,
    /// As a [`Route`], but an `Expand` has the number of its list in place of the input's.
    steps: Vec<(usize, usize)>,
}

/// What decides which rows a branch has.
#[derive(Clone)]
pub struct Condition {
    pub term: Term,
    pub text: String,
    /// Whether it only takes rows away.
    pub filters: bool,
}

pub struct Flow {
    pub columns: Vec<Term>,
    pub conditions: Vec<Condition>,
    /// A node on the way that would lose rows because they were stored without a column.
    pub blind: Option<usize>,
}

impl Branch {
    /// Those that end with `node`, unless there are too many.
    pub fn all(version: &Version<'_>, node: usize) -> Option<Vec<Self>> {
        Self { root: node, steps: Vec::new() }.traced(version)
    }

    fn traced(self, version: &Version<'_>) -> Option<Vec<Self>> {
        let (mut done, mut pending) = (Vec::new(), vec![self]);
        while let Some(branch) = pending.pop() {
            match has_state(&version.nodes[branch.root].operator) {
                true => done.push(branch),
                false => pending.extend(branch.further(version).into_iter().rev()),
            }
            if done.len() + pending.len() > MOST_BRANCHES {
                return None;
            }
        }
        Some(done)
    }

    fn further(&self, version: &Version<'_>) -> Vec<Self> {
        let node = &version.nodes[self.root];
        let ways = if let Operator::Expand(lists) = &node.operator { lists.len() } else { node.inputs.len() };
        let way = |way: usize| Self {
            root: node.inputs[way % node.inputs.len()].node,
            steps: [&self.steps[..], &[(self.root, way)]].concat(),
        };
        (0..ways).map(way).collect()
    }

    /// The branches that come through its root, if that passes its input's columns on.
    pub fn through_root(&self, version: &Version<'_>) -> Vec<Self> {
        let operator = &version.nodes[self.root].operator;
        let passes_on =
            !matches!(operator, Operator::Aggregate(_) | Operator::FiringAggregate(_) | Operator::MatchRecognize(_));
        let further = self.further(version).into_iter().filter(|_| passes_on);
        further.filter_map(|branch| branch.traced(version)).flatten().collect()
    }

    /// The stateful nodes that it comes through.
    pub fn passed<'v>(&self, version: &'v Version<'_>) -> impl Iterator<Item = &'v Node> {
        self.steps.iter().map(|&(node, _)| &version.nodes[node]).filter(|node| has_state(&node.operator))
    }

    /// Each node that it comes through for which `wanted` holds, with its part that ends before that node.
    pub fn before_each(&self, version: &Version<'_>, wanted: impl Fn(usize) -> bool) -> Vec<(usize, Self)> {
        let steps = self
            .steps
            .iter()
            .enumerate()
            .filter(|(_, (node, _))| has_state(&version.nodes[*node].operator) && wanted(*node));
        steps.map(|(at, &(node, _))| (node, Self { root: self.root, steps: self.steps[at + 1..].into() })).collect()
    }

    /// Tells it from the others that end with the same node.
    pub fn key(&self) -> u64 {
        digest(&self.steps)
    }

    pub fn route(&self, version: &Version<'_>) -> Route {
        self.steps.iter().map(|&(node, way)| (node, way % version.nodes[node].inputs.len())).collect()
    }

    /// What becomes of its root's `columns`.
    pub fn flow(&self, version: &Version<'_>, columns: &[Term]) -> Flow {
        let mut flow = Flow { columns: columns.to_vec(), conditions: Vec::new(), blind: None };
        for &(index, way) in self.steps.iter().rev() {
            let node = &version.nodes[index];
            if deciding_columns(version, node, way).iter().any(|&column| flow.columns[column].gaps.unstored) {
                flow.blind = Some(index);
            }
            flow.pass(version, node, way);
        }
        flow
    }
}

impl Flow {
    fn pass(&mut self, version: &Version<'_>, node: &Node, way: usize) {
        let (input, zone) = (std::mem::take(&mut self.columns), version.zone());
        let term = |expr: &Expr| Term::of(expr, &input, zone);
        let picked = |columns: &[usize]| columns.iter().map(|&column| input[column].clone()).collect();
        // What it does besides choosing columns: a name, the columns that it reads, and a digest of the rest.
        let mut reshapes = None;
        self.columns = match &node.operator {
            Operator::Calc(calc) => {
                let conditions = calc.filter.iter().flat_map(|filter| filter.clone().conjuncts());
                for condition in conditions.filter(|condition| condition.args_of("$CHECK").is_none()) {
                    let text = condition.to_sql(&column_names_in(version, node.inputs[0].node));
                    self.conditions.push(Condition { term: term(&condition), text, filters: true });
                }
                calc.projections.iter().map(term).collect()
            }
            Operator::Expand(lists) => lists[way].iter().map(term).collect(),
            Operator::Unnest(unnest) => {
                reshapes = Some(("UNNEST", vec![unnest.collection], digest(unnest.outer)));
                picked(&unnest.keep)
            }
            Operator::LookupJoin(join) => {
                let both = [found_columns(join), input.clone()].concat();
                let condition = join.condition.as_ref().map(|condition| Term::of(condition, &both, zone).digest);
                let rest = digest((&join.dimension.table.name, join.outer, condition));
                reshapes = Some(("a lookup join", join.keys.clone(), rest));
                let keys: Vec<_> = join.keys.iter().map(|&key| input[key].digest).collect();
                let value = |value: &Expr| {
                    Term::opaque(digest((rest, &keys, Term::of(value, &both, zone).digest)), &value.ty, Gaps::default())
                };
                join.keep.iter().map(|&column| input[column].clone()).chain(join.values.iter().map(value)).collect()
            }
            Operator::Replicate => {
                reshapes = Some(("the repeating of rows", vec![node.schema.len()], 0));
                input[..node.schema.len()].to_vec()
            }
            Operator::WindowAssign(window) => {
                let time = if let Time::Event(time) = window.time { Some(time) } else { None };
                let rest = digest((window.shape, window.offset, window.months, window.zoned.then_some(zone)));
                reshapes = Some(("a window", time.into_iter().chain(window.anchor).collect(), rest));
                input.clone()
            }
            Operator::MarkLate(_) => {
                let late = Term::opaque(digest("late"), &TypeKind::Boolean.not_null(), Gaps::default());
                input.iter().cloned().chain([late]).collect()
            }
            other => match other.matching() {
                Some(matching) => {
                    let start = if way == 0 { 0 } else { version.input(node, 0).schema.len() };
                    let own = |column: &usize| input.get(column.checked_sub(start)?).cloned();
                    let columns = matching.output.iter().zip(&node.schema);
                    columns.map(|(column, field)| own(column).unwrap_or_else(|| Term::unique(&field.ty))).collect()
                }
                None => input.clone(),
            },
        };
        let reshaped = reshapes.map(|(name, read, rest)| {
            let read: Vec<Term> = picked(&read);
            let digest = digest((name, rest, Vec::from_iter(read.iter().map(|column| column.digest))));
            let term = Term::opaque(digest, &TypeKind::Boolean.not_null(), Gaps::of(&read));
            self.conditions.push(Condition { term: term.clone(), text: name.into(), filters: false });
            term
        });
        // What is left are the columns that it adds.
        for (place, field) in node.schema[self.columns.len()..].iter().enumerate() {
            self.columns.push(match &reshaped {
                Some(reshaped) => Term::opaque(digest((reshaped.digest, place)), &field.ty, reshaped.gaps),
                None => Term::unique(&field.ty),
            });
        }
    }
}

/// The columns of one input whose values decide whether a row is passed on, other than by a filter.
fn deciding_columns(version: &Version<'_>, node: &Node, side: usize) -> Vec<usize> {
    match (&node.operator, node.operator.matching()) {
        (Operator::Unnest(unnest), _) if !unnest.outer => vec![unnest.collection],
        (Operator::LookupJoin(join), _) if !join.outer => join.keys.clone(),
        (Operator::Deduplicate(deduplicate), _) => deduplicate.keys.clone(),
        (Operator::TopN(top), _) => top.order.iter().map(|key| key.column).chain(top.partition.clone()).collect(),
        (_, Some(matching)) if matching.kind == JoinKind::Anti || !matching.kind.keeps_unmatched(side) => {
            let width = version.input(node, 0).schema.len();
            let read = matching.condition.iter().flat_map(Expr::columns);
            let own = read.filter(|&column| usize::from(column >= width) == side).map(|column| column - side * width);
            own.chain(matching.key_columns(side)).collect()
        }
        _ => Vec::new(),
    }
}

/// The columns that a lookup join asks its table for.
pub fn found_columns(join: &LookupJoin) -> Vec<Term> {
    let column = |(column, field): &(TableColumn, Field)| {
        let is_physical = matches!(column, TableColumn::Physical(_));
        Term::opaque(digest((is_physical, &field.name)), &field.ty, Gaps::default())
    };
    join.dimension.columns.iter().map(column).collect()
}
