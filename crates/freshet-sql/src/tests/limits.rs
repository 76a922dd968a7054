//! Large input is compiled, in time that is near linear, and input past a limit is refused.

use super::{job, run, session};
use crate::{MAX_SCRIPT_BYTES, split};

fn list(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

fn width(script: &str) -> usize {
    let graph = job(script);
    graph.nodes[graph.nodes[graph.nodes.len() - 1].inputs[0].node].schema.len()
}

fn refusal(script: &str) -> String {
    run(&mut session(), script).unwrap_err().message().to_owned()
}

#[test]
fn long_lists_compile() {
    assert_eq!(width(&format!("SELECT id FROM orders WHERE id IN ({})", list(50_000, ",", |n| n.to_string()))), 1);
    assert_eq!(width(&format!("SELECT id FROM orders WHERE {}", list(5_000, " OR ", |n| format!("id = {n}")))), 1);
    assert_eq!(width(&format!("VALUES {}", list(5_000, ",", |n| format!("({n}, 'a')")))), 2);
    assert_eq!(width(&list(1_200, " UNION ALL ", |n| format!("SELECT {n}"))), 1);
}

#[test]
fn wide_tables_compile() {
    let table = format!("CREATE TABLE w ({}) WITH ('connector' = 'test');", list(1000, ",", |n| format!("c{n} INT")));
    assert_eq!(width(&format!("{table} SELECT * FROM w a JOIN w b USING (c0)")), 1999);
    assert_eq!(
        width(&format!("{table} SELECT {} FROM w GROUP BY c0", list(1000, ",", |n| format!("SUM(c{n})")))),
        1000
    );
}

/// Each view uses the one before it twice, so that unfolding the chain would never end.
#[test]
fn chains_of_views_compile() {
    for body in ["SELECT id + id AS id FROM @", "SELECT a.id FROM @ a JOIN @ b ON a.id = b.id"] {
        let views = list(60, "", |n| format!("CREATE VIEW v{} AS {};", n + 1, body.replace('@', &format!("v{n}"))));
        assert_eq!(width(&format!("CREATE VIEW v0 AS SELECT id FROM orders; {views} SELECT * FROM v60")), 1);
    }
}

#[test]
fn nesting_compiles_up_to_its_limit() {
    assert_eq!(width(&format!("SELECT id{} FROM orders", " + id".repeat(490))), 1);
    assert_eq!(width(&format!("SELECT {}id{} FROM orders", "ABS(".repeat(490), ")".repeat(490))), 1);
    assert_eq!(width(&format!("{}SELECT 1{}", "SELECT * FROM (".repeat(200), ")".repeat(200))), 1);
}

#[test]
fn nesting_past_its_limit_is_refused() {
    let chains = [" + 1", " IS NULL", "[1]", " IN (1)", " BETWEEN 1 AND 2"]
        .map(|link| format!("SELECT 1{}", link.repeat(5_000)));
    let nests = ["(", "NOT ", "- ", "ABS(", "CASE WHEN ", "* FROM (SELECT "]
        .map(|open| format!("SELECT {}", open.repeat(5_000)));
    for script in chains.iter().chain(&nests) {
        assert_eq!(refusal(script), "this is nested more than 500 levels deep", "{}", &script[..40]);
    }
    let arrays = format!("CREATE TABLE t (a {}", "ARRAY<".repeat(5_000));
    assert_eq!(refusal(&arrays), "this type is nested more than 32 levels deep");
    let operations = list(2_000, " EXCEPT ", |n| format!("SELECT {n}"));
    assert_eq!(refusal(&operations), "the query has more than 1000 steps, one after another");
}

#[test]
fn what_would_expand_without_end_is_refused() {
    let cases = format!("SELECT {}id{} FROM orders", "CASE ".repeat(40), " WHEN 1,2,3,4,5,6,7,8 THEN 1 END".repeat(40));
    assert_eq!(refusal(&cases), "this expands to more than can be planned, which is 1000000 parts");
    let cube = format!("SELECT 1 FROM orders GROUP BY CUBE ({})", list(70, ",", |n| format!("id + {n}")));
    assert_eq!(refusal(&cube), "this makes more than 4096 grouping sets");
    assert!(split(&" ".repeat(MAX_SCRIPT_BYTES + 1)).is_err());
}

#[test]
fn a_new_view_sees_what_has_changed_under_those_before_it() {
    let chain = "CREATE VIEW a AS SELECT 1 AS x; CREATE VIEW b AS SELECT x FROM a; CREATE VIEW c AS SELECT x FROM b;";
    for change in ["CREATE TEMPORARY VIEW a", "CREATE OR REPLACE VIEW a", "ALTER VIEW a"] {
        assert_eq!(
            width(&format!("{chain} {change} AS SELECT TRUE AS x; CREATE VIEW d AS SELECT NOT x FROM c; TABLE d")),
            1
        );
    }
}

#[test]
fn a_script_that_has_used_its_allowance_is_refused_once() {
    use std::time::Duration;

    let comment = "x".repeat(400_000);
    let wide = format!("CREATE TABLE wide (n INT) WITH ('connector' = 'test', 'note' = '{comment}')");
    let refusals = |time, script: &str| {
        let mut session = super::session();
        super::run(&mut session, &wide).unwrap();
        let mut session = session.with_allowance(time, 1 << 20);
        let statements = crate::split(script).unwrap();
        Vec::from_iter(statements.iter().filter_map(|statement| session.execute(statement).err()))
    };
    for repeated in ["SHOW CREATE TABLE wide;", "SELECT * FROM wide;", "CREATE TABLE copy# LIKE wide;"] {
        let script: String = (0..5).map(|number| repeated.replace('#', &number.to_string())).collect();
        let [first, second] = &refusals(Duration::MAX, &script)[..] else { panic!("{repeated}") };
        assert!(first == second && first.message().contains("limit of 1 MiB"), "{first}");
    }
    assert!(refusals(Duration::ZERO, "SELECT 1")[0].message().contains("longer than the limit"));
}
