//! The session, from SQL text to outcomes and errors. What queries give is tested by the SQL cases in `tests/sql`.

mod errors;
mod functions;
mod limits;
mod lineage;
mod parameters;
mod shared;
mod statements;

use std::sync::Arc;

use freshet_data::{Error, Result, TypeKind};
use freshet_plan::{Changelog, Connectors, JobGraph, SinkTraits, SourceTraits, Table};

use crate::{Outcome, Session, split};

const TABLES: &str = "
    CREATE TABLE orders (id INT, item STRING, qty INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts) WITH ('connector' = 'test');
    CREATE TABLE totals (item STRING NOT NULL, total BIGINT, region STRING) PARTITIONED BY (region) WITH ('connector' = 'test');
";

/// Takes any table whose connector is `test`.
struct TestConnectors;

fn check_connector(table: &Table) -> Result<()> {
    match table.options.get("connector").map(String::as_str) {
        Some("test") => Ok(()),
        _ => Err(Error::invalid("the option \"connector\" is wrong")),
    }
}

impl Connectors for TestConnectors {
    fn source(&self, table: &Table) -> Result<SourceTraits> {
        check_connector(table)?;
        let metadata = vec![("file.name", TypeKind::STRING.not_null())];
        Ok(SourceTraits { changelog: Changelog::InsertOnly, bounded: true, single_reader: false, metadata })
    }

    fn sink(&self, table: &Table) -> Result<SinkTraits> {
        check_connector(table).map(|()| SinkTraits::taking(Changelog::Retract))
    }

    fn estimate_rows(&self, _: &Table) -> Option<u64> {
        None
    }
}

fn session() -> Session {
    let mut session = Session::new(Arc::new(TestConnectors));
    run(&mut session, TABLES).unwrap();
    session
}

/// The outcome of the last statement, or the first error.
fn run(session: &mut Session, script: &str) -> Result<Outcome> {
    split(script)?.iter().try_fold(Outcome::Done, |_, statement| session.execute(statement))
}

fn job(script: &str) -> JobGraph {
    match run(&mut session(), script) {
        Ok(Outcome::Job(graph)) => graph,
        other => panic!("expected a job, got {other:?}"),
    }
}

/// For each statement: its error and the text that it points at, or its rows.
fn transcript(script: &str) -> String {
    let mut session = session();
    let mut lines = Vec::new();
    for statement in split(script).unwrap() {
        match session.execute(&statement) {
            Err(error) => {
                let span = error.span().unwrap();
                lines.push(format!("[{}] {error}", &script[span.start..span.end]));
            }
            Ok(Outcome::Rows(table)) => {
                lines.push(format!("== {}", table.columns.join(" | ")));
                let cells = |row: &Vec<Option<String>>| {
                    row.iter().map(|cell| cell.as_deref().unwrap_or("-")).collect::<Vec<_>>().join(" | ")
                };
                lines.extend(table.rows.iter().map(cells));
            }
            Ok(Outcome::Done | Outcome::Job(_)) => {}
        }
    }
    lines.join("\n") + "\n"
}
