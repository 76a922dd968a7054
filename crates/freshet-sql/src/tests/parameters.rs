//! Named parameters: each must plan as the literal that a person would have written in its place.

use expect_test::expect;

use super::{run, session};
use crate::{Outcome, Parameters, Session, explain, parameter_names, redact};

const DAYS: &str = "
    CREATE TABLE days (name STRING, n INT, small TINYINT, price DECIMAL(8, 2), ts TIMESTAMP(3), at TIMESTAMP_LTZ(3),
        ok BOOLEAN, tags MAP<STRING, INT>, dt DATE) PARTITIONED BY (dt) WITH ('connector' = 'test');
    CREATE TABLE daily (dt DATE, small TINYINT) WITH ('connector' = 'test');
    CREATE FUNCTION later(d DATE, n INT) RETURN TIMESTAMPADD(DAY, n, d);
    SET 'execution.runtime-mode' = 'batch';
";

fn parameters(values: &[(&str, &str)]) -> Parameters {
    Parameters::new(values.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()).unwrap()
}

fn given(values: &[(&str, &str)]) -> Session {
    let mut session = session().with_parameters(parameters(values));
    run(&mut session, DAYS).unwrap();
    session
}

/// Without the ids of operators, which depend on the types of literals.
fn plan(values: &[(&str, &str)], sql: &str) -> String {
    match run(&mut given(values), sql) {
        Ok(Outcome::Job(graph)) => {
            let plan = explain(&graph);
            let is_id = |word: &&str| word.starts_with("id=");
            Vec::from_iter(plan.split_whitespace().filter(|word| !is_id(word))).join(" ")
        }
        Ok(Outcome::Rows(rows)) => format!("{:?}", rows.rows),
        other => panic!("{sql}: {other:?}"),
    }
}

#[test]
fn a_value_takes_the_type_of_its_place() {
    for (sql, value, literal) in [
        ("SELECT n FROM days WHERE dt = :p", "2027-01-04", "DATE '2027-01-04'"),
        ("SELECT n FROM days WHERE dt = :p - INTERVAL '1' DAY", "2027-01-04", "DATE '2027-01-04'"),
        ("SELECT n FROM days WHERE ts >= :p", "2027-01-04", "TIMESTAMP '2027-01-04 00:00:00'"),
        ("SELECT n FROM days WHERE :p < at", "2027-01-04T09:30:00.5", "TIMESTAMP '2027-01-04 09:30:00.5'"),
        ("SELECT n FROM days WHERE name = :p", "007", "'007'"),
        ("SELECT n FROM days WHERE n = :p", "007", "7"),
        ("SELECT n FROM days WHERE n > :p", "1.5", "1.5"),
        ("SELECT n FROM days WHERE price BETWEEN :p AND 9", "-0.25", "-0.25"),
        ("SELECT n FROM days WHERE n IN (1, :p)", "2", "2"),
        ("SELECT n FROM days WHERE :p IN (SELECT n FROM days)", "2", "2"),
        ("SELECT n FROM days WHERE :p AND ok = :p", "TRUE", "TRUE"),
        ("SELECT n FROM days WHERE name LIKE :p", "1%", "'1%'"),
        ("SELECT n * :p, -:p, ROUND(price, :p), SUBSTRING(name, :p) FROM days", "1", "1"),
        ("SELECT COALESCE(n, :p), CASE WHEN ok THEN :p ELSE n END, CASE n WHEN :p THEN 1 END FROM days", "3", "3"),
        ("SELECT tags[:p] FROM days", "12", "'12'"),
        ("SELECT later(:p, n) FROM days", "2027-01-04", "DATE '2027-01-04'"),
        ("SELECT DATE_FORMAT(:p, 'yyyyMMdd'), n FROM days", "2027-01-04", "TIMESTAMP '2027-01-04 00:00:00'"),
        ("SELECT YEAR(:p), TIMESTAMPDIFF(DAY, :p, dt) FROM days", "2027-01-04", "DATE '2027-01-04'"),
        ("SELECT DATE :p, dt FROM days", "2027-01-04", "'2027-01-04'"),
        ("SELECT n FROM days ORDER BY n LIMIT :p OFFSET :p", "5", "5"),
        ("SELECT n FROM days ORDER BY n FETCH FIRST :p ROWS ONLY", "5", "5"),
        ("SELECT * FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL :p MINUTE)", "5", "'5'"),
        ("SELECT LAG(n, :p) OVER (ORDER BY ts) FROM days", "2", "2"),
        ("INSERT INTO daily SELECT :p, small FROM days", "2027-01-04", "DATE '2027-01-04'"),
        ("INSERT INTO daily SELECT *, :p FROM (SELECT dt FROM days)", "7", "CAST(7 AS TINYINT)"),
        ("INSERT INTO days PARTITION (dt = :p) (n) VALUES (1)", "2027-01-04", "DATE '2027-01-04'"),
        ("CREATE TABLE t (n INT) WITH ('path' = :p); SHOW CREATE TABLE t", "it's", "'it''s'"),
        ("SET 'pipeline.name' = :p; SET", "a; b", "'a; b'"),
        ("SELECT n FROM days /*+ OPTIONS('connector' = :p) */", "test", "'test'"),
    ] {
        assert_eq!(plan(&[("p", value)], sql), plan(&[], &sql.replace(":p", literal)), "{sql}");
    }
}

#[test]
fn a_value_is_never_read_as_sql() {
    for value in ["x'; DROP TABLE days; --", "*/ :q `a` \" \\ \u{1} é\n", ""] {
        let sql = "SELECT n FROM days WHERE name = :from";
        let literal = format!("'{}'", value.replace('\'', "''"));
        assert_eq!(plan(&[("from", value)], sql), plan(&[], &sql.replace(":from", &literal)));
    }
    // A number would be the position of a column.
    assert!(run(&mut given(&[("p", "9")]), "SELECT n FROM days ORDER BY :p").is_ok());
}

#[test]
fn other_colons_are_left_alone() {
    for (sql, names) in [
        ("SELECT JSON_OBJECT('a':b, 'c' :d, e:f, UPPER(g) :h, CASE WHEN i THEN j END :k)", ""),
        ("SELECT JSON_OBJECT(:a:b, 'c': :d, 'e' VALUE :f, KEY :g VALUE :h, 'i': j || :k)", "a d f g h k"),
        ("SELECT JSON_OBJECTAGG(a :b), JSON_OBJECT('c': CASE WHEN :d THEN :e END), f(g, :h)", "d e h"),
        ("SELECT ':a', `:b`, c::INT, :1 -- :d\n /* :e */ FROM t /*+ OPTIONS('f:g' = :h) */", "h"),
        ("SET fs.default = s3://host:port/a", ""),
    ] {
        assert_eq!(Vec::from_iter(parameter_names(sql)).join(" "), names, "{sql}");
    }
    let sql = "SELECT JSON_OBJECT('a':name, 'b' :name, 'c': :name) FROM days";
    assert_eq!(plan(&[("name", "x")], sql), plan(&[], &sql.replace(": :name", ": 'x'")));
}

#[test]
fn mistakes_say_where_and_what_to_try() {
    let mut lines = Vec::new();
    for (values, sql) in [
        (&[][..], "SELECT n FROM days WHERE dt = :day"),
        (&[("dya", "1")], "SELECT n FROM days WHERE dt = :day"),
        (&[("day", "4 Jan")], "SELECT n FROM days WHERE dt = :day"),
        (&[("n", "1; --")], "SELECT n FROM days LIMIT :n"),
        (&[("day", "1"), ("days", "1")], "SELECT :day"),
        (&[("day", "1"), ("region", "1")], "SELECT :day"),
        (&[("day", "1")], "SELECT ':day'"),
    ] {
        let error = parameters(values).check_used([sql]).and_then(|()| run(&mut given(values), sql)).unwrap_err();
        lines.push(format!("[{}] {error}\n", error.span().map_or("", |span| &sql[span.start..span.end])));
    }
    expect![[r#"
        [:day] the parameter "day" has no value (hint: give it one with --param day=VALUE, or in the request's parameters)
        [:day] the parameter "day" has no value (hint: one was given for "dya")
        [:day] the parameter "day" must be a date such as 2027-01-04 here, but is "4 Jan"
        [:n] the parameter "n" must be a number here, but is "1; --"
        [] the script has no parameter "days" (hint: did you mean "day"?)
        [] the script has no parameter "region" (hint: it has :day)
        [] the script has no parameter "day" (hint: write :day where its value belongs, outside any quotes)
    "#]].assert_eq(&lines.concat());
    let large = parameters(&[("p", &"x".repeat(1 << 20))]);
    assert!(large.check_used([":p, ".repeat(9).as_str()]).unwrap_err().message().contains("8 MiB"));
}

#[test]
fn passwords_are_not_recorded() {
    let sql = "CREATE TABLE t (n INT) WITH ('password' = :pw, 'url' = :url, 'path' = :path, 'a' = :api_key)";
    let values = parameters(&[("pw", "hunter2"), ("url", "pg://ann:hunter2@db"), ("path", "/a"), ("api_key", "k")]);
    let shown = Vec::from_iter(values.shown([sql]).into_values());
    assert_eq!(shown, ["******", "/a", "******", "pg://ann:******@db"]);
    assert_eq!(redact(sql), sql);
}

#[test]
fn an_option_is_not_named_by_a_parameter() {
    for sql in [
        "CREATE TABLE t (n INT) WITH ('connector' = 'test', :k = 'hunter2')",
        "SET :k = 'hunter2'",
        "ALTER TABLE days SET (:k = 'hunter2')",
        "SELECT n FROM days /*+ OPTIONS(:k = 'hunter2') */",
    ] {
        let error = run(&mut given(&[("k", "password")]), sql).unwrap_err();
        assert_eq!(error.message(), "a parameter cannot be an option's name", "{sql}");
    }
}

#[test]
fn a_value_that_was_hidden_is_not_run_as_stars() {
    let shown = crate::Parameters::new([("token".into(), "a".into())].into()).unwrap().shown([]);
    let error = run(&mut given(&[("token", &shown["token"])]), "SELECT :token").unwrap_err();
    assert_eq!(error.message(), "the parameter \"token\" has stars in place of its value");
}
