//! SQL in, plan text out. `UPDATE_EXPECT=1 cargo test` rewrites the expected text; a changed id in the diff means that
//! running jobs would lose that operator's state.

mod batch;
mod identity;
mod lookups;
mod pushdown;
mod scale;
mod subqueries;
mod time;
mod tuning;
mod updates;
mod warnings;

use std::sync::Arc;

use expect_test::Expect;
use freshet_data::Result;
use freshet_plan::{Changelog, Connectors, Exchange, JobGraph, LookupTraits, SinkTraits, SourceTraits, Table};

use crate::{Outcome, Session, explain, split};

const TABLES: &str = "
    CREATE TABLE orders (id BIGINT, customer INT, region STRING, amount INT, note STRING, ts TIMESTAMP(3),
      WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) WITH ('connector' = 'inserts', 'rows' = '1000000');
    CREATE TABLE payments (order_id BIGINT, paid INT, paid_at TIMESTAMP(3), WATERMARK FOR paid_at AS paid_at)
      WITH ('connector' = 'inserts', 'rows' = '2000000');
    CREATE TABLE regions (name STRING, manager STRING) WITH ('connector' = 'inserts', 'rows' = '10');
    CREATE TABLE customers (id INT PRIMARY KEY NOT ENFORCED, name STRING, home STRING, since TIMESTAMP(3),
      WATERMARK FOR since AS since) WITH ('connector' = 'changes', 'password' = 'hunter2');
    CREATE TABLE tiers (customer INT PRIMARY KEY NOT ENFORCED, tier STRING) WITH ('connector' = 'upserts');
    CREATE TABLE log (label STRING, total BIGINT) WITH ('connector' = 'inserts');
    CREATE TABLE totals (label STRING PRIMARY KEY NOT ENFORCED, total BIGINT) WITH ('connector' = 'upserts');
";

/// A table's `connector` names its changelog, `rows` its size, and `endless` that it has no end.
struct Declared;

fn changelog(table: &Table) -> Changelog {
    match table.options["connector"].as_str() {
        "inserts" => Changelog::InsertOnly,
        "upserts" => Changelog::Upsert,
        _ => Changelog::Retract,
    }
}

impl Connectors for Declared {
    fn source(&self, table: &Table) -> Result<SourceTraits> {
        let changelog = changelog(table);
        Ok(SourceTraits {
            changelog,
            bounded: !table.options.contains_key("endless"),
            single_reader: changelog == Changelog::Retract,
            metadata: ["op_ts", "table_name"].map(|key| (key, freshet_data::TypeKind::STRING.nullable())).into(),
        })
    }

    fn sink(&self, table: &Table) -> Result<SinkTraits> {
        Ok(SinkTraits { deferral: freshet_plan::Deferral::Updates, ..SinkTraits::taking(changelog(table)) })
    }

    fn lookup(&self, _: &Table, offered: &[usize]) -> Result<LookupTraits> {
        Ok(LookupTraits { keys: offered.to_vec(), keeps_primary_key: true })
    }

    fn estimate_rows(&self, table: &Table) -> Option<u64> {
        table.options.get("rows")?.parse().ok()
    }
}

/// The job of the script's last statement.
fn try_plan(script: &str) -> Result<JobGraph> {
    let (mut session, mut last) = (Session::new(Arc::new(Declared)), Outcome::Done);
    for statement in split(&format!("{TABLES}{script}"))? {
        last = session.execute(&statement)?;
    }
    let Outcome::Job(graph) = last else { panic!("the script does not end with a job") };
    check_shape(&graph);
    Ok(graph)
}

#[track_caller]
fn plan(script: &str) -> JobGraph {
    try_plan(script).unwrap()
}

#[track_caller]
fn check_plan(script: &str, expected: Expect) {
    expected.assert_eq(&shown(&plan(script)));
}

/// The plan, with the ids of only those operators that have state.
fn shown(graph: &JobGraph) -> String {
    let line = |line: &str| {
        let stateless = line.rsplit_once(" id=").filter(|_| !line.contains(" state=["));
        format!("{}\n", stateless.map_or(line, |(start, _)| start))
    };
    explain(graph).lines().map(line).collect()
}

/// The message, and the SQL that it points at.
#[track_caller]
fn check_refusal(script: &str, expected: Expect) {
    let error = try_plan(script).expect_err("the script was accepted");
    let span = error.span().expect("the error has no place");
    expected.assert_eq(&format!("{error}\nat: {}\n", &format!("{TABLES}{script}")[span.start..span.end]));
}

/// What the runtime relies on in every graph.
fn check_shape(graph: &JobGraph) {
    let mut fingerprints: Vec<_> = graph.nodes.iter().map(|node| node.fingerprint).collect();
    fingerprints.sort();
    fingerprints.dedup();
    assert_eq!(fingerprints.len(), graph.nodes.len(), "fingerprints repeat");

    let mut chain_of = vec![None; graph.nodes.len()];
    for (number, chain) in graph.chains.iter().enumerate() {
        for (place, &node) in chain.nodes.iter().enumerate() {
            for input in &graph.nodes[node].inputs {
                let feeder = chain_of[input.node].expect("a chain comes before one that feeds it");
                assert!(input.node < node);
                assert_eq!(input.exchange == Exchange::Chained, place > 0);
                assert_eq!(feeder == number, place > 0);
            }
            assert_eq!(chain_of[node].replace(number), None);
        }
    }
    assert!(chain_of.iter().all(Option::is_some));
}
