//! Warnings of state that grows without limit.

use super::*;

const STREAMS: &str = "
    CREATE TABLE clicks (id BIGINT, page STRING, ok BOOLEAN, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
      WITH ('connector' = 'inserts', 'endless' = 'true');
    CREATE TABLE buys (id BIGINT, price INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
      WITH ('connector' = 'inserts', 'endless' = 'true');
    CREATE TABLE prices (id BIGINT PRIMARY KEY NOT ENFORCED, price INT)
      WITH ('connector' = 'upserts', 'endless' = 'true');
";
const TTL: &str = "SET 'table.exec.state.ttl' = '1 h';";

/// Each warning of the last statement, and the SQL that it points at.
fn warnings(script: &str) -> Vec<(String, String)> {
    let (mut session, script) = (Session::new(Arc::new(Declared)), format!("{TABLES}{STREAMS}{script}"));
    for statement in split(&script).unwrap() {
        session.execute(&statement).unwrap_or_else(|error| panic!("{}: {error}", statement.text()));
    }
    let place = |warning: &freshet_data::Error| warning.span().map(|span| script[span.start..span.end].to_owned());
    session.warnings().iter().map(|warning| (warning.to_string(), place(warning).unwrap())).collect()
}

fn pattern(rest: &str) -> String {
    format!(
        "SELECT * FROM clicks MATCH_RECOGNIZE (PARTITION BY id ORDER BY ts MEASURES B.page AS page {rest}
         DEFINE A AS A.ok, B AS NOT B.ok)"
    )
}

fn ranked(over: &str, last: u32) -> String {
    format!("SELECT id, page FROM (SELECT *, ROW_NUMBER() OVER ({over}) AS n FROM clicks) WHERE n <= {last}")
}

#[test]
fn state_that_nothing_limits_is_warned_of_unless_it_expires() {
    for (query, says, place) in [
        ("SELECT * FROM clicks c JOIN buys b ON c.id = b.id", "join keeps every row of both inputs", "c.id = b.id"),
        ("SELECT page, COUNT(*) FROM clicks GROUP BY page", "a row for every value of page", "SELECT"),
        ("SELECT DISTINCT id FROM clicks", "DISTINCT keeps a row for every value of id", "SELECT"),
        ("SELECT COUNT(DISTINCT id) FROM clicks", "every value of id", "SELECT"),
        ("SELECT page, COUNT(DISTINCT id) FROM clicks GROUP BY page", "every value of page", "SELECT"),
        ("SELECT ok, LISTAGG(page) FROM clicks GROUP BY ok", "every value given to LISTAGG", "SELECT"),
        ("SELECT MAX(price) FROM prices", "every value given to MAX(price)", "SELECT"),
        (ranked("PARTITION BY id ORDER BY ts", 1).as_str(), "deduplication keeps a row for every value of id", "OVER"),
        (
            ranked("PARTITION BY id ORDER BY page", 3).as_str(),
            "Top-N keeps the leading rows for every value of id",
            "OVER",
        ),
        ("SELECT SUM(price) OVER (PARTITION BY id ORDER BY ts) FROM buys", "OVER keeps state", "OVER"),
    ] {
        let found = warnings(query);
        assert!(matches!(&found[..], [(text, at)] if text.contains(says) && at.contains(place)), "{query}: {found:?}");
        assert!(found[0].0.contains("table.exec.state.ttl"), "{found:?}");
        assert_eq!(warnings(&format!("{TTL}{query}")), [], "{query}");
    }
}

#[test]
fn a_pattern_needs_within() {
    let found = warnings(&pattern("PATTERN (A B)"));
    assert!(matches!(&found[..], [(text, _)] if text.contains("WITHIN")), "{found:?}");
    assert_eq!(warnings(&pattern("PATTERN (A B) WITHIN INTERVAL '1' MINUTE")), []);
}

#[test]
fn a_hint_limits_only_the_input_that_it_names() {
    let join = |hint: &str| warnings(&format!("SELECT /*+ {hint} */ * FROM clicks c JOIN buys b ON c.id = b.id"));
    assert!(join("STATE_TTL('c' = '1 h')")[0].0.contains("its right input, and table \"buys\""));
    assert_eq!(join("STATE_TTL('c' = '1 h', 'b' = '1 h')"), []);
}

#[test]
fn limited_state_is_not_warned_of() {
    for query in [
        "SELECT id, page FROM clicks WHERE ok",
        "SELECT COUNT(*), MAX(id), APPROX_COUNT_DISTINCT(page) FROM clicks",
        "SELECT ok, id % 10, HOUR(ts), IF(id > 5, 'a', 'b'), COUNT(*) FROM clicks
         GROUP BY ok, id % 10, HOUR(ts), IF(id > 5, 'a', 'b')",
        "SELECT n, COUNT(*) FROM (SELECT ok, COUNT(*) AS n FROM clicks GROUP BY ok) GROUP BY n",
        "SELECT page, COUNT(*) FROM (SELECT * FROM clicks LIMIT 10) GROUP BY page",
        "SELECT page, COUNT(DISTINCT id) FROM TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
         GROUP BY page, window_start, window_end",
        "SELECT c.id FROM clicks c JOIN buys b ON c.id = b.id AND b.ts BETWEEN c.ts AND c.ts + INTERVAL '1' HOUR",
        "SELECT manager, COUNT(*) FROM clicks JOIN regions ON page = name GROUP BY manager",
        "SELECT SUM(price) OVER (PARTITION BY id ORDER BY ts RANGE INTERVAL '1' HOUR PRECEDING) FROM buys",
        ranked("ORDER BY page", 10).as_str(),
        "SELECT * FROM prices",
        "SELECT region, COUNT(*) FROM orders JOIN payments ON id = order_id GROUP BY region",
        "SET 'execution.runtime-mode' = 'batch'; SELECT DISTINCT id FROM orders",
        "SELECT DISTINCT id FROM clicks; SET 'pipeline.name' = 'only the last statement counts'",
    ] {
        assert_eq!(warnings(query), [], "{query}");
    }
}
