//! Which operators of a streaming job keep state that nothing limits: not a window, a TTL, the end of their input, or
//! keys that plainly have few values. The planner warns of them, and the doctor watches whether they do grow.

use freshet_data::{Scalar, TypeKind};
use freshet_expr::{Expr, ExprKind};

use crate::names::call_text;
use crate::{AggregateCall, AggregateFunction, Frame, JobGraph, Matching, Node, Operator, OverCall, Phase};

/// The largest divisor whose remainders count as few values.
const FEW: u64 = 1 << 20;
const SET_TTL: &str = "`SET 'table.exec.state.ttl' = '1 d';` before the query";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Growth {
    pub node: usize,
    /// What the user wrote, such as `join`.
    pub what: &'static str,
    /// Such as `every row of both inputs`.
    pub keeps: String,
    /// A table without an end that feeds it.
    pub table: String,
    pub remedy: String,
    /// Whether it only copies a table of changes, and so is no larger than what is kept elsewhere.
    pub is_copy: bool,
}

/// What is known of a node's output.
struct Flow<'a> {
    /// A table that keeps it going for ever.
    endless: Option<&'a str>,
    /// Whether the table that its changes fold to can grow without limit.
    grows: bool,
    /// For each column, whether it has few values.
    few: Vec<bool>,
}

impl Flow<'_> {
    fn has_many(&self, columns: &[usize]) -> bool {
        self.grows && !columns.iter().all(|&column| self.few[column])
    }
}

impl JobGraph {
    /// In the order of its nodes.
    pub fn unlimited_state(&self) -> Vec<Growth> {
        let (mut flows, mut found) = (Vec::<Flow>::new(), Vec::new());
        for (index, node) in self.nodes.iter().enumerate().filter(|_| !self.settings.batch) {
            let inputs: Vec<_> = node.inputs.iter().map(|input| &flows[input.node]).collect();
            found.extend(self.growth(index, &inputs));
            let flow = flow(node, &inputs);
            flows.push(flow);
        }
        found
    }

    fn growth(&self, index: usize, inputs: &[&Flow]) -> Option<Growth> {
        let node = &self.nodes[index];
        let is_kept = |side: usize| inputs[side].grows && node.inputs[side].ttl.is_none();
        let side = (0..inputs.len()).find(|&side| is_kept(side))?;
        let (input, fed_by) = (inputs[side], &self.nodes[node.inputs[side].node]);
        let names: Vec<_> = fed_by.schema.iter().map(|field| field.name.clone()).collect();
        let each = |kept: &str, keys: &[usize]| {
            let named: Vec<_> = keys.iter().map(|&key| names[key].as_str()).collect();
            let key = if named.iter().any(|name| name.starts_with('$')) { "its key".into() } else { named.join(", ") };
            input.has_many(keys).then(|| format!("{kept} for every value of {key}"))
        };
        let hoarded = |call: &AggregateCall| {
            hoards(call, input, fed_by.updating).then(|| format!("every value given to {}", call_text(call, &names)))
        };
        let or_expire = |first: &str| format!("{first}, or let old state expire with {SET_TTL}");
        let expire = || format!("let old state expire with {SET_TTL}");
        let by_window = || or_expire("group by a window such as TUMBLE");
        let (what, keeps, remedy) = match &node.operator {
            Operator::Aggregate(own) if own.window.is_none() && own.phase != Phase::Local => {
                let keeps = each("a row", &own.keys).or_else(|| own.calls.iter().find_map(hoarded))?;
                (if own.calls.is_empty() { "DISTINCT" } else { "aggregate" }, keeps, by_window())
            }
            Operator::MarkDistinct(mark) if mark.window.is_none() => {
                let remedy = or_expire("group by a window such as TUMBLE, count with APPROX_COUNT_DISTINCT");
                ("DISTINCT aggregate", each("an entry", &mark.divided_by())?, remedy)
            }
            // Once one input has ended, the other is no longer stored.
            Operator::Join(join) if join.windows.is_none() && inputs[1 - side].endless.is_some() => {
                let which =
                    if side == 0 && is_kept(1) { "both inputs" } else { ["its left input", "its right input"][side] };
                let first = "bound the two times in its condition (`b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' HOUR`), \
                             join FOR SYSTEM_TIME AS OF";
                ("join", format!("every row of {which}"), or_expire(first))
            }
            Operator::TopN(top) if top.window.is_none() && !top.order.is_empty() => {
                let all = fed_by.updating.then(|| "every row of its input, which updates".to_owned());
                let keeps = all.or_else(|| each("the leading rows", &top.partition))?;
                ("Top-N", keeps, or_expire("rank within a window such as TUMBLE"))
            }
            Operator::Deduplicate(own) => {
                ("deduplication", each("a row", &own.keys)?, or_expire("deduplicate within a window such as TUMBLE"))
            }
            Operator::Over(over) if over.time.is_none() => {
                ("OVER", "every row".to_owned(), or_expire("order it by a time attribute"))
            }
            Operator::Over(over) | Operator::Lead(over) if !over.calls.iter().all(is_span_of_time) => {
                let from_start = |call: &OverCall| match call {
                    OverCall::Aggregate {
                        call,
                        frame: Frame::Rows { start: None, .. } | Frame::Range { start: None, .. },
                    } => hoarded(call),
                    _ => None,
                };
                let keeps = each("state", &over.partition).or_else(|| over.calls.iter().find_map(from_start))?;
                ("OVER", keeps, or_expire("give it a frame such as `RANGE INTERVAL '1' HOUR PRECEDING`"))
            }
            Operator::MatchRecognize(own) if own.within.is_none() => {
                let has_no_end = own.pattern.iter().any(|step| step.max.is_none());
                let is_one_row = own.shape.is_none() && matches!(own.pattern[..], [step] if step.max == Some(1));
                let keeps = each("unfinished matches", &own.partition).filter(|_| !is_one_row);
                let keeps = keeps.or_else(|| has_no_end.then(|| "the rows of every unfinished match".to_owned()))?;
                ("pattern", keeps, "add a limit such as `WITHIN INTERVAL '1' HOUR` after its PATTERN".to_owned())
            }
            Operator::Anchor(own) if own.timeout.is_none() => {
                ("ANCHORED window", each("an anchor", &own.partition)?, or_expire("give it a TIMEOUT"))
            }
            Operator::Normalize { keys } => ("reading of upserts", each("a row", keys)?, expire()),
            Operator::Materialize { keys } => ("writing of upserts", each("rows", keys)?, expire()),
            Operator::LookupJoin(join) if join.remembers => {
                ("lookup join", "every row that it joined".into(), expire())
            }
            Operator::TemporalJoin(join) if is_kept(1) && inputs[1].has_many(&join.matching.key_columns(1)) => {
                ("temporal join", "a version of every key".to_owned(), expire())
            }
            _ => return None,
        };
        let is_copy = matches!(
            node.operator,
            Operator::Normalize { .. }
                | Operator::Materialize { .. }
                | Operator::LookupJoin(_)
                | Operator::TemporalJoin(_)
        );
        Some(Growth { node: index, what, keeps, table: input.endless?.to_owned(), remedy, is_copy })
    }
}

/// Such a frame empties as time passes, and its key is then forgotten.
fn is_span_of_time(call: &OverCall) -> bool {
    matches!(call, OverCall::Aggregate { frame: Frame::Range { start: Some(_), .. }, .. })
}

/// Whether one group's accumulator can grow without limit.
fn hoards(call: &AggregateCall, input: &Flow, updating: bool) -> bool {
    use AggregateFunction::{ArrayAgg, Collect, JsonArrayAgg, JsonObjectAgg, ListAgg, Percentile};
    match call.function {
        _ if call.is_distinct() => input.has_many(&call.args),
        ListAgg { .. } | ArrayAgg { .. } | JsonArrayAgg => true,
        Collect | Percentile { .. } | JsonObjectAgg => input.has_many(&call.args),
        _ => updating && !call.function.can_retract() && input.has_many(&call.args),
    }
}

fn flow<'a>(node: &'a Node, inputs: &[&Flow<'a>]) -> Flow<'a> {
    let endless = match &node.operator {
        Operator::Source(source) => (!source.bounded && source.limit.is_none()).then_some(source.table.name.as_str()),
        Operator::TopN(top) if top.order.is_empty() && top.partition.is_empty() && !node.updating => None,
        _ => inputs.iter().find_map(|input| input.endless),
    };
    let grows = match &node.operator {
        Operator::Source(_) | Operator::FiringAggregate(_) => true,
        Operator::Aggregate(own) if own.phase != Phase::Local => own.window.is_some() || inputs[0].has_many(&own.keys),
        Operator::TopN(top) => top.window.is_some() || inputs[0].has_many(&top.partition),
        Operator::Deduplicate(own) => inputs[0].has_many(&own.keys),
        Operator::Normalize { keys } => inputs[0].has_many(keys),
        _ => inputs.iter().any(|input| input.grows),
    };
    let picked = |columns: &[usize]| columns.iter().map(|&column| inputs[0].few[column]).collect();
    let joined = |matching: &Matching| {
        let both = [&inputs[0].few[..], &inputs[1].few].concat();
        matching.output.iter().map(|&column| both[column]).collect()
    };
    // It may leave out columns at the end, of which nothing is known.
    let known: Vec<bool> = match &node.operator {
        Operator::Source(_) | Operator::Values(_) => Vec::new(),
        Operator::Calc(calc) => calc.projections.iter().map(|expr| has_few_values(expr, &inputs[0].few)).collect(),
        Operator::Expand(rows) => (0..node.schema.len())
            .map(|column| rows.iter().all(|row| has_few_values(&row[column], &inputs[0].few)))
            .collect(),
        Operator::Union => (0..node.schema.len()).map(|column| inputs.iter().all(|input| input.few[column])).collect(),
        Operator::Aggregate(own) if own.phase != Phase::Local => picked(&own.keys),
        Operator::FiringAggregate(own) => picked(&own.keys),
        Operator::MatchRecognize(own) => picked(&own.partition),
        Operator::Unnest(own) => picked(&own.keep),
        Operator::LookupJoin(own) => picked(&own.keep),
        Operator::Join(join) => joined(&join.matching),
        Operator::IntervalJoin(join) => joined(&join.matching),
        Operator::TemporalJoin(join) => joined(&join.matching),
        _ => inputs[0].few.clone(),
    };
    let few = node.schema.iter().enumerate();
    let few = few.map(|(at, field)| endless.is_none() || is_narrow(&field.ty.kind) || known.get(at) == Some(&true));
    Flow { endless, grows: grows && endless.is_some(), few: few.collect() }
}

fn is_narrow(kind: &TypeKind) -> bool {
    matches!(kind, TypeKind::Null | TypeKind::Boolean | TypeKind::TinyInt | TypeKind::SmallInt)
}

fn has_few_values(expr: &Expr, columns: &[bool]) -> bool {
    let is_few = |expr: &Expr| has_few_values(expr, columns);
    let is_small = |expr: &Expr| matches!(expr.as_literal(), Some(Scalar::Int(n)) if n.unsigned_abs() <= FEW);
    is_narrow(&expr.ty.kind)
        || match &expr.kind {
            ExprKind::Column(column) => columns[*column],
            ExprKind::Literal(_) => true,
            ExprKind::Call { function, args } => match (&**function, &args[..]) {
                ("MOD", [_, divisor]) | ("RAND_INTEGER", [.., divisor]) if is_small(divisor) => true,
                // Each unit but this one either goes round, or gains a value in a year at most.
                ("EXTRACT", [unit, _]) => !matches!(unit.as_literal(), Some(Scalar::Text(unit)) if unit == "EPOCH"),
                _ => args.iter().all(is_few) && expr.is_deterministic(),
            },
        }
}
