//! Operators and columns, in the user's own names.

use freshet_data::{Result, Scalar, TypeKind};
use freshet_expr::Expr;
use freshet_plan::names::{call_text, join_name, over_text};
use freshet_plan::proto::Checkpoint;
use freshet_plan::{Aggregate, Cut, FiringAggregate, JobGraph, Node, Operator, Purpose, Sink, WindowShape, Windowing};

use crate::manifest::{guarded, stored_graph};
use crate::report::{Fate, OperatorReport};
use crate::version::Version;

/// How far back a made-up name is traced to the expression that it stands for.
const MOST_STEPS: usize = 4;

/// A source, a sink or a stateful operator of a checkpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    /// Its place in the [`stored_graph`].
    pub node: usize,
    /// The nodes that hold the values of its `DISTINCT` calls.
    pub marks: Vec<usize>,
    pub name: String,
    /// About how much of the checkpoint's files is its own, and its marks'.
    pub bytes: u64,
}

pub fn operators(checkpoint: &Checkpoint) -> Result<Vec<Described>> {
    guarded(|| described(checkpoint))
}

fn described(checkpoint: &Checkpoint) -> Result<Vec<Described>> {
    let graph = stored_graph(checkpoint)?;
    let version = Version::new(&graph, Some(checkpoint));
    let describe = |node: usize| {
        let marks: std::collections::BTreeSet<_> =
            version.marks(node).into_iter().flatten().map(|mark| mark.0).collect();
        Described { node, marks: marks.into_iter().collect(), name: name(&version, node), bytes: version.bytes(node) }
    };
    Ok(version.stateful_before(&version.sinks()).into_iter().map(describe).collect())
}

/// The report on a query that has not changed.
pub fn kept(version: &Version<'_>) -> Vec<OperatorReport> {
    let nodes = version.stateful_before(&version.sinks()).into_iter();
    nodes.map(|node| OperatorReport::new(name(version, node), Fate::Kept, version.bytes(node))).collect()
}

/// What the user calls the columns of each node of a graph.
pub fn column_names(graph: &JobGraph) -> Vec<Vec<String>> {
    let version = Version::new(graph, None);
    let of_node = |(index, node): (usize, &Node)| {
        (0..node.schema.len()).map(|column| user_name(&version, index, column)).collect()
    };
    graph.nodes.iter().enumerate().map(of_node).collect()
}

pub fn name(version: &Version<'_>, index: usize) -> String {
    let node = &version.nodes[index];
    let listed = |before: &str, columns: &[usize]| match columns {
        [] => String::new(),
        _ => format!(
            " {before} ({})",
            columns
                .iter()
                .map(|&column| sql(version, node.inputs[0].node, column, MOST_STEPS))
                .collect::<Vec<_>>()
                .join(", ")
        ),
    };
    let (kind, keys) = match &node.operator {
        Operator::Source(source) => return format!("the scan of table \"{}\"", source.table.name),
        Operator::Values(_) => return "a VALUES list".into(),
        Operator::Sink(Sink::Table(table)) => return format!("the insert into table \"{}\"", table.name),
        Operator::Sink(Sink::Client) => return "the query's result".into(),
        Operator::Aggregate(aggregate) => {
            let window = aggregate.window.map_or(String::new(), |window| format!(" in {}", window_text(window)));
            ("aggregate", listed("by", &aggregate.keys) + &window)
        }
        Operator::FiringAggregate(aggregate) => {
            ("aggregate", format!("{} in {}", listed("by", &aggregate.keys), cut_text(aggregate.cut)))
        }
        Operator::MarkLate(mark) => ("search for late rows", listed("by", &mark.keys)),
        Operator::Anchor(anchor) => ("set of anchors", listed("by", &anchor.partition)),
        Operator::Lead(over) => ("LEAD", listed("by", &over.partition)),
        Operator::Over(over) => ("OVER window", listed("by", &over.partition)),
        Operator::TopN(_) if node.heritage.purpose == Purpose::Screen => {
            ("set of rows", " that a later reader has seen".into())
        }
        Operator::TopN(top) => ("Top-N", listed("by", &top.partition)),
        Operator::Deduplicate(deduplicate) => ("deduplication", listed("by", &deduplicate.keys)),
        Operator::Session(session) => ("session window", listed("by", &session.partition)),
        Operator::MatchRecognize(pattern) => ("MATCH_RECOGNIZE", listed("by", &pattern.partition)),
        Operator::Normalize { keys } | Operator::Materialize { keys } => ("set of latest rows", listed("by", keys)),
        Operator::LookupJoin(join) => ("lookup join", format!(" with \"{}\"", join.dimension.table.name)),
        Operator::Sort(_) => ("sort", String::new()),
        other => match other.matching() {
            Some(matching) => {
                let timed = match other {
                    Operator::IntervalJoin(_) => " interval",
                    Operator::TemporalJoin(_) => " temporal",
                    Operator::Join(join) if join.windows.is_some() => " window",
                    _ => "",
                };
                let kind = join_name(matching.kind).to_owned() + timed;
                let [left, right] = [0, 1].map(|side| tables(version, node.inputs[side].node));
                return format!("the {kind} join of {left} with {right}{}", listed("on", &matching.key_columns(0)));
            }
            None => ("operator", String::new()),
        },
    };
    format!("the {kind} of {}{keys}", tables(version, index))
}

/// The first few tables whose rows reach a node.
fn tables(version: &Version<'_>, node: usize) -> String {
    let table = |node: usize| match &version.nodes[node].operator {
        Operator::Source(source) => Some(format!("\"{}\"", source.table.name)),
        other => matches!(other, Operator::Values(_)).then(|| "VALUES".to_owned()),
    };
    let names: std::collections::BTreeSet<_> = version.stateful_before(&[node]).into_iter().filter_map(table).collect();
    let more = if names.len() > 3 { ", ..." } else { "" };
    names.into_iter().take(3).collect::<Vec<_>>().join(", ") + more
}

pub fn duration(millis: i64) -> String {
    Expr::literal(Scalar::Int(millis), TypeKind::IntervalDayTime.not_null()).to_string()
}

pub fn window_text(window: Windowing) -> String {
    cut_text(match window {
        Windowing::Assign(window) => Cut::Fixed(window),
        Windowing::Attached(window) => Cut::Attached { window, time: None },
    })
}

pub fn cut_text(cut: Cut) -> String {
    let window = match cut {
        Cut::Fixed(window) => window,
        Cut::Attached { .. } => return "the windows of its input".into(),
        Cut::Sessions { gap, .. } => return format!("SESSION({})", duration(gap)),
    };
    let length = |length, in_months| if in_months { format!("INTERVAL '{length}' MONTH") } else { duration(length) };
    let size = length(window.shape.size(), window.months.is_some());
    let step = length(window.shape.step(), window.months.is_some_and(|months| months.step));
    match (window.shape, window.anchor) {
        (WindowShape::Tumble { .. }, Some(_)) => format!("ANCHORED({size})"),
        (_, Some(_)) => format!("ANCHORED({size}, {step})"),
        (WindowShape::Tumble { .. }, _) => format!("TUMBLE({size})"),
        (WindowShape::Hop { .. }, _) => format!("HOP({step}, {size})"),
        (WindowShape::Cumulate { .. }, _) => format!("CUMULATE({step}, {size})"),
    }
}

fn is_made_up(name: &str) -> bool {
    name.starts_with('$') || name.starts_with("EXPR$")
}

/// A node's columns as an expression over it would have them.
pub fn column_names_in(version: &Version<'_>, node: usize) -> Vec<String> {
    (0..version.nodes[node].schema.len()).map(|column| sql(version, node, column, MOST_STEPS)).collect()
}

/// A column's name, or else the expression that makes it.
fn sql(version: &Version<'_>, index: usize, column: usize, steps: usize) -> String {
    let node = &version.nodes[index];
    let own = &node.schema[column].name;
    let (Some(input), true) = (node.inputs.first(), is_made_up(own) && steps > 0) else { return own.clone() };
    let before = &version.nodes[input.node].schema;
    let names = |read: &[usize]| -> Vec<String> {
        let mut names = vec![String::new(); before.len()];
        read.iter().for_each(|&at| names[at] = sql(version, input.node, at, steps - 1));
        names
    };
    match &node.operator {
        Operator::Calc(calc) => {
            calc.projections[column].to_sql(&names(&Vec::from_iter(calc.projections[column].columns())))
        }
        Operator::Aggregate(Aggregate { keys, calls, .. })
        | Operator::FiringAggregate(FiringAggregate { keys, calls, .. }) => {
            match (keys.get(column), column.checked_sub(keys.len())) {
                (Some(&key), _) => sql(version, input.node, key, steps - 1),
                (_, place) => match place.and_then(|place| calls.get(place)) {
                    Some(call) => call_text(call, &names(&[&call.args[..], call.filter.as_slice()].concat())),
                    None => own.clone(),
                },
            }
        }
        Operator::Over(over) | Operator::Lead(over) if column >= before.len() => over_text(
            &over.calls[column - before.len()],
            &Vec::from_iter(before.iter().map(|field| field.name.clone())),
        ),
        Operator::Expand(_) if own == "$set" => "grouping_set".into(),
        _ => own.clone(),
    }
}

/// As [`user_name`], for a column of one of a node's inputs. A join's is told from its namesake in the other.
pub fn input_name(version: &Version<'_>, node: &Node, side: usize, column: usize) -> String {
    let name = user_name(version, node.inputs[side].node, column);
    let other = node.inputs.get(1 - side).map(|other| other.node);
    if !other.is_some_and(|other| version.nodes[other].schema.iter().any(|field| field.name == name)) {
        return name;
    }
    let [own, others] = [side, 1 - side].map(|side| tables(version, node.inputs[side].node));
    let table = if own == others || own.contains(',') { ["left", "right"][side] } else { own.trim_matches('"') };
    format!("{table}.{name}")
}

/// As [`sql`], but a column without a name of its own takes that of a copy further on, such as a sink's.
pub fn user_name(version: &Version<'_>, node: usize, column: usize) -> String {
    let copy = |&(node, column): &(usize, usize)| {
        let readers = version
            .nodes
            .iter()
            .enumerate()
            .filter(|(_, reader)| reader.inputs.first().is_some_and(|input| input.node == node));
        readers.into_iter().find_map(|(index, reader)| match &reader.operator {
            Operator::Calc(calc) => {
                let is_copy =
                    |expr: &Expr| expr.args_of("CAST").map_or(expr, |args| &args[0]).as_column() == Some(column);
                Some((index, calc.projections.iter().position(is_copy)?))
            }
            Operator::Sink(_) | Operator::Materialize { .. } | Operator::TopN(_) | Operator::Union => {
                Some((index, column))
            }
            _ => None,
        })
    };
    let mut names = std::iter::successors(Some((node, column)), copy)
        .map(|(node, column)| &version.nodes[node].schema[column].name);
    names.find(|name| !is_made_up(name)).cloned().unwrap_or_else(|| sql(version, node, column, MOST_STEPS))
}
