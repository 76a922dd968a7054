//! Any text as a script: split, redacted, parsed, bound and planned. Nothing runs, and nothing is connected to.
//!
//! No error may be internal or point outside the script. A job's graph survives its JSON form, and the checkpoint of the
//! job before it can be fitted to it.
#![no_main]

use std::sync::Arc;

use freshet_connectors::{PathPolicy, Registry};
use freshet_data::{ErrorKind, Result, SqlType};
use freshet_plan::{Connectors, JobGraph, LookupTraits, SinkTraits, SourceTraits, Table};
use freshet_sql::{Outcome, Session};

/// The real connectors, without those parts that look at a server or a folder.
struct Offline(Registry);

impl Connectors for Offline {
    fn source(&self, table: &Table) -> Result<SourceTraits> {
        self.0.source(table)
    }

    fn sink(&self, table: &Table) -> Result<SinkTraits> {
        self.0.sink(table)
    }

    fn metadata(&self, table: &Table) -> Result<Vec<(&'static str, SqlType)>> {
        self.0.metadata(table)
    }

    fn lookup(&self, table: &Table, offered: &[usize]) -> Result<LookupTraits> {
        self.0.lookup(table, offered)
    }

    fn estimate_rows(&self, _table: &Table) -> Option<u64> {
        None
    }
}

libfuzzer_sys::fuzz_target!(|script: &str| {
    assert_eq!(freshet_sql::redact(script).len(), script.len());
    let mut session = Session::new(Arc::new(Offline(Registry::new(PathPolicy::restricted(&[], &[]).unwrap()))));
    let mut earlier = None;
    for statement in freshet_sql::split(script).unwrap_or_default() {
        match session.execute(&statement) {
            Ok(Outcome::Job(graph)) => {
                freshet_sql::explain(&graph);
                JobGraph::from_json(&graph.to_json().unwrap()).unwrap();
                if let Some(checkpoint) = earlier.replace(freshet_upgrade::initial(&graph, 1).unwrap()) {
                    freshet_upgrade::fit(&checkpoint, &graph).unwrap();
                }
            }
            Ok(_) => {}
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::Internal, "{error}");
                assert!(error.span().is_some_and(|span| script.get(span.start..span.end).is_some()), "{error:?}");
            }
        }
    }
});
