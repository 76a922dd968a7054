//! A job graph as text: its chains, and a line for each operator in the order in which rows flow.
//!
//! A line has the operator's number and kind; where its rows come from, unless that is the line above; what it does; and
//! then its changelog, upsert keys, state and id. Of a table's options only the connector and format are shown.

use std::fmt::Write;

use freshet_data::SortOrder;
use freshet_expr::Expr;
use freshet_plan::{
    AttachedWindow, Cut, Early, Exchange, JobGraph, LookupRetry, Matching, Node, Operator, Phase, Sink, SortKey, Table,
    Time, Window, WindowShape, Windowing,
};

use super::exprs::with_args;
use freshet_plan::names::{call_text, join_name, over_text, pattern_text, quantifier_text, rank_name};

pub fn explain(graph: &JobGraph) -> String {
    // Tuning has checked that it can be laid out.
    let laid_out = graph.clone().laid_out();
    let (graph, mut text) = (laid_out.as_ref().unwrap_or(graph), String::new());
    let numbers = numbers(graph);
    for (index, chain) in graph.chains.iter().enumerate() {
        let tasks = match chain.parallelism.or(chain.single.then_some(1)) {
            None => String::new(),
            Some(1) => " (one task)".to_owned(),
            Some(most) => format!(" (at most {most} tasks)"),
        };
        let _ = writeln!(text, "Chain {}{tasks}", index + 1);
        for &node in &chain.nodes {
            let _ = writeln!(text, "  #{} {}", numbers[node], describe(graph, node, &numbers));
        }
    }
    text
}

/// Operators are numbered as they are listed.
fn numbers(graph: &JobGraph) -> Vec<usize> {
    let mut numbers = vec![0; graph.nodes.len()];
    graph.chains.iter().flat_map(|chain| &chain.nodes).zip(1..).for_each(|(&node, number)| numbers[node] = number);
    numbers
}

/// What [`explain`] says of one operator.
#[derive(Clone, Debug)]
pub struct OperatorLabel {
    pub number: u32,
    pub kind: &'static str,
    /// What it does.
    pub detail: String,
    /// What it stores.
    pub state: Option<&'static str>,
}

/// One for each node of a graph that has been laid out.
pub fn label_operators(graph: &JobGraph) -> Vec<OperatorLabel> {
    let label = |(node, number): (&Node, usize)| {
        let inputs: Vec<_> = node.inputs.iter().map(|input| column_names(&graph.nodes[input.node])).collect();
        let mut parts = Parts::default();
        let (kind, state) = operator(node, &inputs, &mut parts);
        OperatorLabel { number: number as u32, kind, detail: parts.0.trim_start().to_owned(), state }
    };
    graph.nodes.iter().zip(numbers(graph)).map(label).collect()
}

/// `name=[items]` parts, of which the empty ones are left out.
#[derive(Default)]
struct Parts(String);

impl Parts {
    fn list(&mut self, name: &str, items: impl IntoIterator<Item = String>) -> &mut Self {
        let items = joined(items);
        if !items.is_empty() {
            let _ = write!(self.0, " {name}=[{items}]");
        }
        self
    }

    fn columns(&mut self, name: &str, columns: &[usize], names: &[String]) -> &mut Self {
        self.list(name, columns.iter().map(|&column| names[column].clone()))
    }

    fn order(&mut self, time: Option<Time>, order: &[SortKey], names: &[String]) -> &mut Self {
        let key = |key: &SortKey| {
            let direction = match key.order {
                SortOrder::ASCENDING => "",
                SortOrder::DESCENDING => " DESC",
                SortOrder { descending: true, .. } => " DESC NULLS FIRST",
                SortOrder { descending: false, .. } => " NULLS LAST",
            };
            format!("{}{direction}", names[key.column])
        };
        self.list("order", time.map(|time| time_text(time, names)).into_iter().chain(order.iter().map(key)))
    }

    fn table(&mut self, table: &Table) -> &mut Self {
        let shown = ["connector", "format"].into_iter().filter_map(|option| table.options.get(option).cloned());
        self.list("table", [table.name.clone()]).list("with", shown)
    }

    fn matching(&mut self, matching: &Matching, inputs: &[Vec<String>]) -> &mut Self {
        let qualified = |side: usize, prefix: &str| -> Vec<_> {
            let name =
                |name: &String| if inputs[1 - side].contains(name) { format!("{prefix}.{name}") } else { name.clone() };
            inputs[side].iter().map(name).collect()
        };
        let (left, right) = (qualified(0, "left"), qualified(1, "right"));
        let keys = matching.keys.iter().map(|key| {
            format!(
                "{} {} {}",
                left[key.left],
                if key.nulls_match { "IS NOT DISTINCT FROM" } else { "=" },
                right[key.right]
            )
        });
        self.list("kind", [join_name(matching.kind).to_owned()]).list("keys", keys);
        let both = [left, right].concat();
        self.list("where", matching.condition.iter().map(|condition| condition.to_sql(&both)));
        self.columns("select", &matching.output, &both)
    }
}

fn describe(graph: &JobGraph, index: usize, numbers: &[usize]) -> String {
    let node = &graph.nodes[index];
    let inputs: Vec<_> = node.inputs.iter().map(|input| column_names(&graph.nodes[input.node])).collect();
    let mut parts = Parts::default();
    let sources = node.inputs.iter().zip(&inputs).filter_map(|(input, names)| {
        let exchange = match &input.exchange {
            Exchange::Chained if numbers[input.node] + 1 == numbers[index] => return None,
            Exchange::Chained => String::new(),
            Exchange::Forward => " forward".to_owned(),
            Exchange::Hash(keys) if keys.is_empty() => " gather".to_owned(),
            Exchange::Hash(keys) => format!(" hash({})", joined(keys.iter().map(|&key| names[key].clone()))),
            Exchange::Broadcast => " broadcast".to_owned(),
        };
        Some(format!("#{}{exchange}", numbers[input.node]))
    });
    parts.list("from", sources);
    let (kind, state) = operator(node, &inputs, &mut parts);

    let own = column_names(node);
    if state.is_some() && !graph.settings.batch {
        parts.list("changelog", [if node.updating { "I,UB,UA,D" } else { "I" }.to_owned()]);
        let key = |key: &Vec<usize>| format!("({})", joined(key.iter().map(|&column| own[column].clone())));
        parts.list("upsert", node.upsert_keys.iter().filter(|_| node.updating).map(key));
        parts.list("state", state.map(str::to_owned));
        let ttl =
            node.inputs.iter().map(|input| input.ttl.map_or("none".to_owned(), |ttl| duration(ttl.as_millis() as i64)));
        parts.list("ttl", ttl.filter(|_| node.inputs.iter().any(|input| input.ttl.is_some())));
    }
    format!("{kind}{} id={}", parts.0, node.fingerprint)
}

/// Adds what the operator does. Gives its kind, and what it stores if it stores anything.
fn operator(node: &Node, inputs: &[Vec<String>], parts: &mut Parts) -> (&'static str, Option<&'static str>) {
    let (own, names) = (column_names(node), inputs.first().map_or(&[][..], Vec::as_slice));
    let aliased = |text: String, name: &String| if text == *name { text } else { format!("{text} AS {name}") };
    let select = |exprs: &[Expr], names: &[String], aliases: &[String]| -> Vec<_> {
        exprs.iter().zip(aliases).map(|(expr, alias)| aliased(sql(expr, names), alias)).collect()
    };
    match &node.operator {
        Operator::Source(source) => {
            let (read, computed) = own.split_at(source.columns.len());
            parts
                .table(&source.table)
                .list("columns", read.to_vec())
                .list("computed", select(&source.computed, &own, computed));
            parts.list("watermark", source.watermark.iter().map(|watermark| sql(&watermark.expr, &own)));
            parts.list(
                "idle",
                source
                    .watermark
                    .iter()
                    .filter_map(|watermark| Some(duration(watermark.idle_timeout?.as_millis() as i64))),
            );
            parts.list("limit", source.limit.map(|limit| limit.to_string()));
            parts.list("dead-letters", source.dead_letters().map(|table| table.name.clone()));
            ("Source", Some("positions"))
        }
        Operator::Values(rows) => {
            parts.list("columns", own).list("rows", [rows.len().to_string()]);
            ("Values", None)
        }
        Operator::Calc(calc) => {
            parts.list("where", calc.filter.iter().map(|filter| sql(filter, names)));
            parts.list("select", select(&calc.projections, names, &own));
            ("Calc", None)
        }
        Operator::Union => ("Union", None),
        Operator::Replicate => ("Replicate", None),
        Operator::Expand(rows) => {
            parts.list("each", rows.iter().map(|row| format!("({})", joined(row.iter().map(|expr| sql(expr, names))))));
            ("Expand", None)
        }
        Operator::Unnest(unnest) => {
            parts.columns("collection", &[unnest.collection], names).list("select", own);
            (if unnest.outer { "OuterUnnest" } else { "Unnest" }, None)
        }
        Operator::Aggregate(aggregate) => {
            let window = aggregate.window.map(|window| match window {
                Windowing::Assign(window) => window_text(window, names),
                Windowing::Attached(window) => attached_text(window, names),
            });
            parts.columns("keys", &aggregate.keys, names).list("window", window);
            if aggregate.phase == Phase::Local {
                return ("LocalAggregate", None);
            }
            let calls = aggregate.calls.iter().zip(&own[aggregate.keys.len()..]);
            parts.list("calls", calls.map(|(call, alias)| aliased(call_text(call, names), alias)));
            (if aggregate.window.is_some() { "WindowAggregate" } else { "GroupAggregate" }, Some("accumulators"))
        }
        Operator::MarkDistinct(mark) => {
            parts.columns("keys", &mark.keys, names).columns("values", &mark.args, names);
            parts.list("window", mark.window.map(|window| window_text(window, names)));
            let flag = |(filter, flag): (&Option<usize>, &String)| {
                filter.map_or_else(|| flag.clone(), |filter| format!("{flag} FILTER {}", names[filter]))
            };
            parts.list("marks", mark.filters.iter().zip(&own[names.len()..]).map(flag));
            ("MarkDistinct", Some("values seen"))
        }
        Operator::FiringAggregate(aggregate) => {
            parts.columns("keys", &aggregate.keys, names).list("window", [cut_text(aggregate.cut, names)]);
            let early = aggregate.firing.early.map(|early| match early {
                Early::Clock(delay) => format!("after {}", duration(delay)),
                Early::EventTime(every) => format!("every {} of event time", duration(every)),
            });
            let (delay, lateness) = (aggregate.firing.late_delay, aggregate.firing.lateness);
            let late = (lateness > 0).then(|| format!("after {}, for {}", duration(delay), duration(lateness)));
            let calls = aggregate.calls.iter().zip(&own[aggregate.keys.len()..]);
            parts.list("early", early).list("late", late);
            parts.list("calls", calls.map(|(call, alias)| aliased(call_text(call, names), alias)));
            ("FiringAggregate", Some("accumulators, timers"))
        }
        Operator::MarkLate(mark) => {
            parts.columns("keys", &mark.keys, names).list("window", [cut_text(mark.cut, names)]);
            ("MarkLate", mark.cut.is_sessions().then_some("bounds of sessions"))
        }
        Operator::Anchor(anchor) => {
            parts.columns("keys", &anchor.partition, names).columns("order", &[anchor.time], names);
            parts.list("timeout", anchor.timeout.map(duration));
            ("Anchor", Some("an anchor per key, waiting rows"))
        }
        Operator::WindowAssign(window) => {
            parts.list("window", [window_text(*window, names)]);
            ("WindowAssign", None)
        }
        Operator::Session(session) => {
            parts
                .columns("keys", &session.partition, names)
                .order(Some(session.time), &[], names)
                .list("gap", [duration(session.gap)]);
            ("Session", Some("rows of open sessions"))
        }
        Operator::Over(over) | Operator::Lead(over) => {
            parts.columns("keys", &over.partition, names).order(over.time, &over.order, names);
            let calls = over.calls.iter().zip(&own[names.len()..]);
            parts.list("calls", calls.map(|(call, alias)| aliased(over_text(call, names), alias)));
            (if matches!(node.operator, Operator::Lead(_)) { "Lead" } else { "Over" }, Some("rows in frames"))
        }
        Operator::Join(join) => {
            parts.matching(&join.matching, inputs);
            parts.list("window", join.windows.map(|windows| attached_text(windows[0], names)));
            if join.windows.is_some() {
                ("WindowJoin", Some("rows of open windows"))
            } else {
                ("Join", Some("all rows"))
            }
        }
        Operator::IntervalJoin(join) => {
            let [left, right] = [0, 1].map(|side| time_text(join.times[side], &inputs[side]));
            let bounds = format!("{} <= {left} - {right} <= {}", duration(join.lower), duration(join.upper));
            parts.matching(&join.matching, inputs).list("bounds", [bounds]);
            ("IntervalJoin", Some("rows within bounds"))
        }
        Operator::TemporalJoin(join) => {
            parts.matching(&join.matching, inputs).columns("as-of", &join.times[..1], names);
            ("TemporalJoin", Some("waiting rows, versions"))
        }
        Operator::LookupJoin(join) => {
            let (dimension, table) = (&join.dimension, &join.dimension.table);
            let found: Vec<_> = dimension.columns.iter().map(|(_, field)| field.name.clone()).collect();
            let key = |(&key, &own): (&usize, &usize)| format!("{} = {}", table.columns[key].name, names[own]);
            parts.table(table).list("kind", [if join.outer { "left" } else { "inner" }.to_owned()]);
            parts.list("keys", dimension.keys.iter().zip(&join.keys).map(key));
            let told_apart = |name: &String| if names.contains(name) { format!("right.{name}") } else { name.clone() };
            let both: Vec<_> = found.iter().map(told_apart).chain(names.to_vec()).collect();
            parts.list("where", join.condition.iter().map(|test| sql(test, &both)));
            parts.columns("keep", &join.keep, names).list("add", select(&join.values, &found, &own[join.keep.len()..]));
            let retry =
                |retry: LookupRetry| format!("{} x {}", retry.attempts, duration(retry.delay.as_millis() as i64));
            parts.list("retry", join.retry.map(retry));
            let state = match (join.remembers, join.retry) {
                (true, Some(_)) => Some("joined rows, waiting rows"),
                (true, None) => Some("joined rows"),
                (false, retry) => retry.map(|_| "waiting rows"),
            };
            ("LookupJoin", state)
        }
        Operator::TopN(top) => {
            parts.columns("keys", &top.partition, names).order(None, &top.order, names);
            let last = top.last_column.map_or(top.last.to_string(), |column| names[column].clone());
            let alias = own.get(names.len()).map_or(String::new(), |alias| format!(" AS {alias}"));
            parts.list("rank", [format!("{} {} to {last}{alias}", rank_name(top.function), top.first)]);
            parts.list("window", top.window.map(|window| attached_text(window, names)));
            (if top.window.is_some() { "WindowTopN" } else { "TopN" }, Some("ranked rows"))
        }
        Operator::Deduplicate(first) => {
            let kept = if first.every_version {
                "every version"
            } else if first.keep_last {
                "last"
            } else {
                "first"
            };
            parts
                .columns("keys", &first.keys, names)
                .order(Some(first.time), &[], names)
                .list("keep", [kept.to_owned()]);
            ("Deduplicate", Some("a row per key"))
        }
        Operator::Sort(sort) => {
            parts
                .order(sort.time, &sort.order, names)
                .list("offset", (sort.offset > 0).then(|| sort.offset.to_string()));
            parts.list("limit", sort.limit.map(|limit| limit.to_string()));
            ("Sort", Some("waiting rows"))
        }
        Operator::MatchRecognize(pattern) => {
            parts.columns("keys", &pattern.partition, names).order(Some(pattern.time), &pattern.order, names);
            let step = |place: usize| {
                let step = pattern.pattern[place];
                pattern.variables[step.variable].name.clone() + &quantifier_text(step.min, step.max, step.greedy)
            };
            parts.list("pattern", [pattern_text(&pattern.whole_pattern(), &step)]);
            parts.list("within", pattern.within.map(duration));
            parts.list("select", own);
            ("MatchRecognize", Some("partial matches"))
        }
        Operator::Normalize { keys } => {
            parts.columns("keys", keys, names);
            ("Normalize", Some("a row per key"))
        }
        Operator::Materialize { keys } => {
            parts.columns("keys", keys, names);
            ("Materialize", Some("live rows"))
        }
        Operator::Sink(Sink::Table(table)) => {
            parts.table(table);
            (if table.options.contains_key(Table::OVERWRITE) { "Overwrite" } else { "Sink" }, Some("pending commits"))
        }
        Operator::Sink(Sink::Client) => {
            parts.list("columns", own);
            ("Result", None)
        }
    }
}

fn column_names(node: &Node) -> Vec<String> {
    node.schema.iter().map(|field| field.name.clone()).collect()
}

pub(super) fn sql(expr: &Expr, names: &[String]) -> String {
    let without_message = &mut |part: &Expr| Some(with_args(part, part.args_of("$CHECK")?[..1].to_vec()));
    expr.as_column().map_or_else(|| expr.replace(without_message).to_sql(names), |column| names[column].clone())
}

fn joined(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

fn duration(millis: i64) -> String {
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s")];
    let (length, unit) = units.into_iter().find(|(length, _)| millis != 0 && millis % length == 0).unwrap_or((1, "ms"));
    format!("{} {unit}", millis / length)
}

fn time_text(time: Time, names: &[String]) -> String {
    match time {
        Time::Event(column) => names[column].clone(),
        Time::Processing => "PROCTIME()".to_owned(),
    }
}

fn window_text(window: Window, names: &[String]) -> String {
    let length = |length: i64, in_months: bool| if in_months { format!("{length} mo") } else { duration(length) };
    let size = length(window.shape.size(), window.months.is_some());
    let step = length(window.shape.step(), window.months.is_some_and(|months| months.step));
    let (name, mut parts) = match window.shape {
        WindowShape::Tumble { .. } => ("TUMBLE", vec![size]),
        WindowShape::Hop { .. } => ("HOP", vec![step, size]),
        WindowShape::Cumulate { .. } => ("CUMULATE", vec![step, size]),
    };
    let offsets = [(window.offset, false), (window.months.map_or(0, |months| months.offset), true)];
    parts.extend(
        offsets.iter().filter(|offset| offset.0 != 0).map(|&(by, months)| format!("offset {}", length(by, months))),
    );
    parts.extend(window.anchor.map(|anchor| format!("from {}", names[anchor])));
    format!("{name}({}, {})", time_text(window.time, names), joined(parts))
}

fn cut_text(cut: Cut, names: &[String]) -> String {
    match cut {
        Cut::Fixed(window) => window_text(window, names),
        Cut::Attached { window, .. } => attached_text(window, names),
        Cut::Sessions { gap, time, .. } => format!("SESSION({}, {})", time_text(time, names), duration(gap)),
    }
}

fn attached_text(window: AttachedWindow, names: &[String]) -> String {
    format!("{} to {}", names[window.start], names[window.end])
}
