//! Finds all that a script could show, and plans the one that is asked for.

use std::collections::BTreeMap;
use std::rc::Rc;

use freshet_api::{PastedRows, PreviewPlan, Shown};
use freshet_data::{Error, Result, Span};
use freshet_plan::{JobGraph, Operator, Sink};
use freshet_sql::{Outcome, Rows, Session};

use super::harmless::{self, Pasted};

enum Output {
    /// A table or a view, as it is named in its statement.
    Created(String, Span),
    /// A job, and one of its sinks.
    Sink(Rc<JobGraph>, usize),
    Shown(Rows),
}

/// The graph is `None` for an answer that needs no job. If it is an error, another output may still work.
pub fn plan(
    mut session: Session,
    sql: &str,
    wanted: Option<usize>,
    rows: &BTreeMap<String, PastedRows>,
) -> Result<(PreviewPlan, Result<Option<JobGraph>>)> {
    let (mut outputs, mut usual) = (Vec::new(), None);
    for statement in freshet_sql::split(sql)? {
        let first = outputs.len();
        match session.execute(&statement)? {
            Outcome::Done => {
                let created = |(kind, name)| (format!("CREATE {kind} {name}"), Output::Created(name, statement.span()));
                outputs.extend(statement.creates().map(created));
                continue;
            }
            Outcome::Rows(rows) => {
                let verb = statement.text().split(|c: char| !c.is_alphabetic()).next().unwrap_or_default();
                outputs.push((verb.to_uppercase(), Output::Shown(rows)));
            }
            Outcome::Job(graph) => outputs.extend(sinks(graph)),
        }
        usual = Some(first);
    }
    let known = if rows.is_empty() { Vec::new() } else { session.listing()?.objects };
    let pasted = rows.iter().map(|(name, rows)| Ok((name.as_str(), Pasted::new(&known, name, rows)?)));
    let pasted = pasted.collect::<Result<BTreeMap<_, _>>>()?;
    let mut select_all = |name: &str, span| {
        let statement = freshet_sql::split(&format!("SELECT * FROM {name}"))?.remove(0);
        // The error's own span is in text that the user never wrote.
        let placed = |error: Error| {
            error.hint().into_iter().fold(Error::new(error.kind(), error.message()).at(span), Error::with_hint)
        };
        match session.execute(&statement).map_err(placed)? {
            Outcome::Job(graph) => Ok(sinks(graph).remove(0).1),
            _ => Err(Error::internal("a SELECT gave no job")),
        }
    };
    let mut is_readable =
        |at: &usize| matches!(&outputs[*at].1, Output::Created(name, span) if select_all(name, *span).is_ok());
    let output = wanted.or(usual).or_else(|| (0..outputs.len()).rfind(&mut is_readable)).unwrap_or_default();
    if outputs.is_empty() {
        return Err(
            Error::invalid("there is nothing to preview").with_hint("write a SELECT, an INSERT, or a table or a view")
        );
    } else if output >= outputs.len() {
        return Err(Error::invalid(format!("the script has only {} to show", outputs.len())));
    }
    let mut plan = PreviewPlan {
        outputs: outputs.iter().map(|(name, _)| name.clone()).collect(),
        output,
        ..PreviewPlan::default()
    };
    let chosen = match outputs.swap_remove(output).1 {
        Output::Created(name, span) => select_all(&name, span),
        other => Ok(other),
    };
    let graph = chosen.and_then(|chosen| match chosen {
        Output::Sink(graph, sink) => harmless::graph(&graph, sink, &pasted, &mut plan).map(Some),
        Output::Shown(Rows { columns, rows }) => {
            plan.shown = Some(Shown { columns, rows });
            Ok(None)
        }
        Output::Created(..) => unreachable!("it has been planned"),
    });
    Ok((plan, graph))
}

/// A table of late rows comes after the others.
fn sinks(graph: JobGraph) -> Vec<(String, Output)> {
    let graph = Rc::new(graph);
    let named = graph.nodes.iter().enumerate().filter_map(|(at, node)| match &node.operator {
        Operator::Sink(Sink::Client) => Some(("SELECT".to_owned(), at)),
        Operator::Sink(Sink::Table(table)) => Some((format!("INSERT INTO {}", table.name), at)),
        _ => None,
    });
    named.map(|(name, at)| (name, Output::Sink(graph.clone(), at))).collect()
}
