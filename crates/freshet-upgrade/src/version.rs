//! One version of a query: its job graph, with each aggregate as one node again.
//!
//! Nodes keep their places. Local phases and marks are still there, but nothing reads them.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use freshet_expr::Expr;
use freshet_plan::proto::{Checkpoint, NodeState, StateTable};
use freshet_plan::{Aggregate, CallId, JobGraph, Node, Operator, Phase, Purpose, Time, WholeAggregate};

use crate::split::map_columns;

pub const ENDED: i64 = i64::MAX;

pub struct Version<'a> {
    pub graph: &'a JobGraph,
    pub nodes: Vec<Node>,
    /// By node, once [asked for](Self::look).
    pub looks: Vec<OnceCell<u64>>,
    /// Only the old version has one.
    checkpoint: Option<&'a Checkpoint>,
}

/// What a column of a marked input is.
#[derive(Clone, Copy)]
enum Marked {
    Column(usize),
    /// A node and one of its marks.
    Flag(usize, usize),
}

impl<'a> Version<'a> {
    pub fn new(graph: &'a JobGraph, checkpoint: Option<&'a Checkpoint>) -> Self {
        let whole = |node: &Node| {
            let mut whole = node.clone();
            if let Operator::Aggregate(aggregate) = &node.operator
                && aggregate.phase != Phase::Local
            {
                let found = node.heritage.whole.clone().unwrap_or_else(|| unsplit(graph, node, aggregate).into());
                (whole.operator, whole.inputs[0].node) = (Operator::Aggregate(found.aggregate.clone()), found.input);
                (whole.heritage.calls, whole.heritage.whole) = (node.call_ids(), Some(found));
            }
            whole
        };
        let looks = vec![OnceCell::new(); graph.nodes.len()];
        Self { graph, nodes: graph.nodes.iter().map(whole).collect(), looks, checkpoint }
    }

    pub fn zone(&self) -> &str {
        &self.graph.settings.environment.time_zone
    }

    pub fn input(&self, node: &Node, side: usize) -> &Node {
        &self.nodes[node.inputs[side].node]
    }

    pub fn state(&self, node: usize) -> Option<&'a NodeState> {
        self.checkpoint.map(|checkpoint| &checkpoint.nodes[node])
    }

    pub fn has_ended(&self, node: usize) -> bool {
        self.state(node).is_some_and(|state| state.watermark == ENDED)
    }

    /// Whether it is an `OVER` that may hold rows back. One that is being drained has no other table once it has run.
    pub fn has_waiting_rows(&self, node: usize) -> bool {
        let is_own = |table: &&StateTable| self.state(node).is_some_and(|state| state.state_id == table.operator);
        let mut snapshots = self.checkpoint.iter().flat_map(|checkpoint| &checkpoint.snapshots);
        matches!(&self.nodes[node].operator, Operator::Over(over) if matches!(over.time, Some(Time::Event(_))))
            && snapshots.any(|snapshot| snapshot.tables.iter().filter(is_own).count() > 1)
    }

    /// By call of an aggregate: the node that marks its values, and the mark's id there.
    pub fn marks(&self, node: usize) -> Vec<Option<(usize, CallId)>> {
        let marks = self.nodes[node].heritage.whole.iter().flat_map(|whole| &whole.marks);
        marks.map(|mark| mark.map(|(node, place)| (node, self.nodes[node].call_ids()[place]))).collect()
    }

    /// What the checkpoint holds of a node and its marks.
    pub fn bytes(&self, node: usize) -> u64 {
        let Some(checkpoint) = self.checkpoint else { return 0 };
        let parts: BTreeSet<_> = self.marks(node).into_iter().flatten().map(|(mark, _)| mark).chain([node]).collect();
        let size = |id| checkpoint.snapshots.iter().filter_map(|snapshot| snapshot.sizes.get(id)).sum::<u64>();
        parts.into_iter().map(|part| size(&checkpoint.nodes[part].state_id)).sum()
    }

    pub fn sinks(&self) -> Vec<usize> {
        let is_sink =
            |node: &Node| matches!(node.operator, Operator::Sink(_)) && node.heritage.purpose != Purpose::Retired;
        (0..self.nodes.len()).filter(|&node| is_sink(&self.nodes[node])).collect()
    }

    /// Those of `nodes`, and of all that feed them, that have state.
    pub fn stateful_before(&self, nodes: &[usize]) -> BTreeSet<usize> {
        let (mut found, mut pending) = (BTreeSet::new(), nodes.to_vec());
        while let Some(node) = pending.pop() {
            if found.insert(node) {
                pending.extend(self.nodes[node].inputs.iter().map(|input| input.node));
            }
        }
        found.retain(|&node| has_state(&self.nodes[node].operator));
        found
    }
}

/// Whether a checkpoint holds anything of it. Every other operator gives for a row what it would have given at any time.
pub fn has_state(operator: &Operator) -> bool {
    if let Operator::LookupJoin(join) = operator {
        return join.has_state();
    }
    if let Operator::MarkLate(mark) = operator {
        return mark.cut.is_sessions();
    }
    !matches!(
        operator,
        Operator::Calc(_)
            | Operator::Union
            | Operator::Expand(_)
            | Operator::Unnest(_)
            | Operator::Replicate
            | Operator::WindowAssign(_)
    )
}

/// Undoes what the planner did to an aggregate. Only marks and selections of columns stand between it and its input.
fn unsplit(graph: &JobGraph, node: &Node, aggregate: &Aggregate) -> WholeAggregate {
    let before = |node: usize| graph.nodes[node].inputs[0].node;
    let last = if aggregate.phase == Phase::Global { before(node.inputs[0].node) } else { node.inputs[0].node };
    let is_between = |node: &usize| match &graph.nodes[*node].operator {
        Operator::Calc(calc) => calc.filter.is_none() && calc.projections.iter().all(|expr| expr.as_column().is_some()),
        other => matches!(other, Operator::MarkDistinct(_)),
    };
    let mut between: Vec<_> =
        std::iter::successors(Some(last).filter(is_between), |&node| Some(before(node)).filter(is_between)).collect();
    while between.pop_if(|node| matches!(graph.nodes[*node].operator, Operator::Calc(_))).is_some() {}

    let input = between.last().map_or(last, |&first| before(first));
    let mut columns: Vec<_> = (0..graph.nodes[input].schema.len()).map(Marked::Column).collect();
    let mut inputs_of_marks = Vec::new();
    for &step in between.iter().rev() {
        match &graph.nodes[step].operator {
            Operator::Calc(calc) => {
                columns = calc.projections.iter().filter_map(Expr::as_column).map(|at| columns[at]).collect();
            }
            Operator::MarkDistinct(mark) => {
                inputs_of_marks.push((step, mark, columns.clone()));
                columns.extend((0..mark.filters.len()).map(|place| Marked::Flag(step, place)));
            }
            _ => {}
        }
    }
    let plain = |columns: &[Marked], column: usize| match columns[column] {
        Marked::Column(column) => column,
        Marked::Flag(..) => column,
    };
    let flag = |filter: Option<usize>| match columns[filter?] {
        Marked::Flag(step, place) => Some((step, place)),
        Marked::Column(_) => None,
    };
    let marks: Vec<_> = aggregate.calls.iter().map(|call| flag(call.filter)).collect();
    let mut aggregate = Aggregate { phase: Phase::Single, ..aggregate.clone() };
    map_columns(&mut aggregate, |column| plain(&columns, column));
    for (call, mark) in aggregate.calls.iter_mut().zip(&marks) {
        let found = mark.and_then(|(step, place)| Some((inputs_of_marks.iter().find(|own| own.0 == step)?, place)));
        if let Some(((_, mark, columns), place)) = found {
            call.args = mark.args.iter().map(|&arg| plain(columns, arg)).collect();
            (call.distinct, call.filter) = (true, mark.filters[place].map(|filter| plain(columns, filter)));
        }
    }
    WholeAggregate { input, aggregate, marks }
}
