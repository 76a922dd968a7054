//! What is stored of a shared catalog opens as the same catalog.

use std::sync::Arc;

use fastrand::Rng;

use super::{TestConnectors, edit, run, session, shared};
use crate::{Definition, Session, SharedCatalog};

fn stored(shared: &SharedCatalog) -> String {
    serde_json::to_string(&Vec::from_iter(shared.definitions())).unwrap()
}

fn open(json: &str) -> SharedCatalog {
    SharedCatalog::open(&serde_json::from_str::<Vec<Arc<Definition>>>(json).unwrap(), Arc::new(TestConnectors)).unwrap()
}

fn random_statement(rng: &mut Rng) -> String {
    let mut any = |choices: &[&'static str]| *rng.choice(choices).unwrap();
    let tables = ["t", "`like`", "`a``.b`", "d.t", "c.`default`.t"];
    let (table, other) = (any(&tables), any(&tables));
    let (view, read) = (any(&["v", "w", "d.v"]), any(&["t", "`like`", "d.t", "v", "w"]));
    let (column, renamed) = (any(&["n", "x", "`é y`", "`primary`"]), any(&["x", "z"]));
    let ty = any(&[
        "INT NOT NULL",
        "DECIMAL(7, 2)",
        "CHAR",
        "TIME(6)",
        "TIMESTAMP WITH LOCAL TIME ZONE",
        "INTERVAL DAY TO SECOND",
        "MAP<STRING NOT NULL, ARRAY<ROW<`a``> b` BYTES>>>",
        "INT MULTISET NOT NULL",
        "STRING METADATA FROM 'file.name' VIRTUAL",
        "AS n + 1 -- one more\n + 2",
    ]);
    let text = any(&["'it''s; -- :p'", "'\\'", "'a\nb */'", "''"]);
    let key = any(&["", ", PRIMARY KEY (n) NOT ENFORCED", ", CONSTRAINT `k ``` PRIMARY KEY (n) NOT ENFORCED"]);
    let (function, body) = (any(&["f", "g"]), any(&["n + 1", "CAST('x' || CAST(n AS STRING) AS INT)"]));
    match rng.usize(..20) {
        0..=3 => format!(
            "CREATE TABLE {table} (n INT, {renamed} {ty} COMMENT {text}, ts TIMESTAMP(3), WATERMARK FOR ts AS ts{key})
             COMMENT {text} PARTITIONED BY (ts) WITH ('connector' = 'test', {text} = {text})"
        ),
        4 => format!("CREATE TABLE {table} WITH ('topic' = {text}) LIKE {other} (EXCLUDING WATERMARKS)"),
        5 | 6 => format!("ALTER TABLE {table} ADD {column} {ty} FIRST"),
        7 => format!("ALTER TABLE {table} DROP {column}"),
        8 => format!("ALTER TABLE {table} RENAME {column} TO {renamed}"),
        9 => format!("ALTER TABLE {table} RENAME TO {other}"),
        10 => format!("DROP TABLE {table}"),
        11 | 12 => format!("CREATE OR REPLACE VIEW {view} COMMENT {text} AS SELECT * FROM {read} /* all */ -- of it"),
        13 => format!("CREATE VIEW {view} (a, `b c`) AS SELECT n + 1, {function}(n) FROM {read}"),
        14 => format!("DROP VIEW {view}"),
        15 => format!("CREATE OR REPLACE FUNCTION {function}(n INT) RETURN {body}"),
        16 => format!("DROP FUNCTION {function}"),
        17 => "CREATE DATABASE d".into(),
        18 => "CREATE CATALOG c WITH ('type' = 'generic_in_memory')".into(),
        _ => rng.choice(["DROP DATABASE d CASCADE", "DROP DATABASE d", "DROP CATALOG c"]).unwrap().into(),
    }
}

/// The model is a plain session, which keeps what it has parsed and never writes SQL.
#[test]
fn after_random_ddl_the_catalog_is_what_a_session_has_and_opens_the_same() {
    // What they use is told apart by whether it is shared.
    let described = |session: &Session| {
        let mut listing = session.listing().unwrap();
        listing.objects.iter_mut().for_each(|object| object.uses = Default::default());
        let errors = listing.objects.iter_mut().filter_map(|object| object.error.as_mut());
        errors.for_each(|error| *error = freshet_data::Error::invalid(error.message()));
        listing
    };
    let mut changes = 0;
    for seed in 0..20 {
        let (mut rng, mut shared) = (Rng::with_seed(seed), SharedCatalog::default());
        let mut model = Session::new(Arc::new(TestConnectors));
        for _ in 0..60 {
            let sql = random_statement(&mut rng);
            let (edited, expected) = (edit(&shared, &sql), run(&mut model, &sql));
            assert_eq!(edited.is_ok(), expected.is_ok(), "seed {seed}: {sql}: {:?}, {expected:?}", edited.err());
            let Ok(edited) = edited else { continue };
            (shared, changes) = (edited.shared, changes + edited.changes.len());
            assert_eq!(described(&session(&shared)), described(&model), "seed {seed}: {sql}");
            let again = open(&stored(&shared));
            assert_eq!(session(&again).listing(), session(&shared).listing(), "seed {seed}: {sql}");
        }
    }
    assert!(changes > 300, "only {changes} changes were made");
}

#[test]
fn a_function_keeps_the_settings_that_it_was_made_under() {
    let sql =
        "CREATE FUNCTION strict(s STRING) RETURN CAST(s AS CHAR(2)); SET 'table.exec.legacy-cast-behaviour' = 'ENABLED';
               CREATE FUNCTION lenient(s STRING) RETURN CAST(s AS CHAR(2))";
    let mut session = session(&open(&stored(&edit(&SharedCatalog::default(), sql).unwrap().shared)));
    run(&mut session, "CREATE VIEW v AS SELECT strict('1'), lenient('1')").unwrap();
    let columns = session.listing().unwrap().objects.remove(0).columns;
    assert_eq!(
        Vec::from_iter(columns.iter().map(|column| column.ty.as_ref().unwrap().kind.to_string())),
        ["CHAR(2)", "STRING"]
    );
}

#[test]
fn a_definition_that_cannot_be_read_spoils_no_other_and_can_be_dropped() {
    let shared = open(&stored(&shared()).replace("`n` INT", "`n` FUTURE"));
    let error = run(&mut session(&shared), "SELECT * FROM totals").unwrap_err();
    assert_eq!(error.message(), "the shared table \"totals\" cannot be used: unknown type \"FUTURE\"");
    run(&mut session(&shared), "SELECT * FROM big").unwrap();
    assert!(stored(&edit(&shared, "DROP VIEW big").unwrap().shared).contains("FUTURE"));
    assert!(edit(&shared, "CREATE TABLE totals (n INT)").is_err());
    assert!(!stored(&edit(&shared, "DROP TABLE totals").unwrap().shared).contains("FUTURE"));
}
