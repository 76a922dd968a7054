//! Each mistake is reported once, at its place, in the user's words.

use expect_test::expect;

use super::{run, session, transcript};
use crate::split;

#[test]
fn mistakes_of_syntax() {
    let script = "SELEC 1;
        SELECT id, FROM orders;
        SELECT 'é', (id + 1 FROM orders;
        SELECT * FROM (SELECT * FROM (SELECT id FROM orders GROUP id) a) b;
        SELECT * FROM orders WHERE id IN (SELECT id FROM orders WHERE);
        SELECT \"id\" FROM orders;
        SELECT id::STRING FROM orders;
        SELECT CAST(id AS INTGER) FROM orders;
        SELECT CASE WHEN id > 1 THEN 2 FROM orders;
        SELECT DATE '2023-02-30';
        SELECT * FROM orders o /*+ OPTIONS('a' = 'b') */;
        CREATE TABLE t (order INT);
        CREATE TABLE t (a INT b INT);
        CREATE TABLE t (a INT PRIMARY KEY);
        CREATE TABEL t (a INT);
        SELECT 'never closed";
    expect![[r#"
        [SELEC] expected a statement, found "SELEC" (hint: did you mean "SELECT"?)
        [FROM] expected a column name or an expression, found "FROM"
        [FROM] expected "," or ")", found "FROM"
        [GROUP] expected ")", found "GROUP"
        [)] expected a column name or an expression, found ")"
        ["] double quotes have no meaning in Flink SQL (hint: write text in 'single quotes', and names in `back quotes`)
        [::] expected the end of the statement, found "::"
        [INTGER] unknown type "INTGER" (hint: did you mean "INTEGER"?)
        [FROM] expected WHEN or ELSE or END, found "FROM"
        [DATE '2023-02-30'] '2023-02-30' is not a valid DATE (hint: write it like DATE '2026-03-01')
        [OPTIONS] a hint belongs right after SELECT or a table's name
        [order] expected a name, found "order" (hint: a reserved word is a name only in back quotes: `order`)
        [b] expected "," or ")", found "b"
        [PRIMARY KEY] a primary key cannot be enforced, since the data is kept elsewhere (hint: add NOT ENFORCED)
        [TABEL] expected TABLE or VIEW or DATABASE or CATALOG, found "TABEL" (hint: did you mean "TABLE"?)
        ['] this quote is never closed
    "#]]
    .assert_eq(&transcript(script));
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let script = "CREATE FUNCTION f AS 'com.example.F';
        CREATE TABLE t (v VARIANT);
        WITH RECURSIVE t AS (SELECT 1) SELECT * FROM t;
        SELECT DISTINCT ON (id) id FROM orders;
        SELECT * FROM orders a ANTI JOIN orders b ON a.id = b.id;
        SELECT * FROM orders TABLESAMPLE BERNOULLI (1);
        SELECT id FROM orders ORDER BY ts FETCH FIRST 3 ROWS WITH TIES;
        SELECT LISTAGG(item ORDER BY ts) FROM orders;
        SELECT {fn UCASE(item)} FROM orders;
        SELECT * FROM ML_PREDICT(TABLE orders, DESCRIPTOR(id));
        SELECT * FROM orders MATCH_RECOGNIZE (ORDER BY ts MEASURES A.id AS a ALL ROWS PER MATCH PATTERN (A) DEFINE A AS TRUE);
        SELECT * FROM orders MATCH_RECOGNIZE (ORDER BY ts MEASURES A.id AS a PATTERN (PERMUTE(A, B)) DEFINE A AS TRUE);";
    expect![[r#"
        [CREATE FUNCTION f AS 'com.example.F'] a function in Java is not supported (hint: write the function in SQL, or compile it to WebAssembly: see docs/user-functions.md)
        [VARIANT] the type VARIANT is not supported
        [WITH RECURSIVE] WITH RECURSIVE is not supported
        [SELECT] DISTINCT ON is not supported
        [orders] this kind of join is not supported (hint: use EXISTS or NOT EXISTS)
        [orders] TABLESAMPLE is not supported
        [3] WITH TIES is not supported
        [LISTAGG(item ORDER BY ts)] ORDER BY inside a call other than a group's ARRAY_AGG is not supported
        [{] {fn ...} is not supported (hint: call the function without the braces)
        [ML_PREDICT] ML_PREDICT is not supported
        [ALL ROWS PER MATCH] ALL ROWS PER MATCH is not supported
        [PERMUTE] PERMUTE is not supported
    "#]]
    .assert_eq(&transcript(script));
}

#[test]
fn mistakes_of_meaning() {
    let script = "\u{feff}SELECT itme FROM orders;\r
        SELECT 'é' || o.qyt FROM orders o;\r
        SELECT * FROM ordres;
        SELECT UPER(item) FROM orders;
        SELECT item FROM orders, totals;
        SELECT 1 + (ts IS NOT NULL) + 2 FROM orders;
        SELECT item, qty FROM orders GROUP BY item;
        SELECT qty * 2 AS twice FROM orders WHERE twice > 1;
        SELECT id FROM orders WHERE SUM(qty) > 1;
        SELECT id FROM orders UNION ALL SELECT item FROM orders;
        SELECT * FROM TUMBLE(TABLE orders, DESCRIPTOR(tss), INTERVAL '1' HOUR);
        SELECT * FROM HOP(DATA => TABLE orders, TIMECOL => DESCRIPTOR(ts), SIZE => INTERVAL '1' HOUR);
        SELECT * FROM orders /*+ OPTIONS('connector' = 'other') */;
        INSERT INTO totals SELECT item, ts, 'eu' FROM orders;
        INSERT INTO totals SELECT item FROM orders;
        INSERT INTO totals (total) SELECT qty FROM orders;
        CREATE TABLE m (name STRING METADATA FROM 'file.nme') WITH ('connector' = 'test');
        SELECT * FROM m;
        ALTER TABLE orders DROP ts;
        CREATE VIEW a AS SELECT id FROM orders;
        CREATE VIEW b AS SELECT id FROM a;
        ALTER VIEW a AS SELECT id FROM b;
        DROP TABLE orders;
        SELECT * FROM b;";
    expect![[r#"
        [itme] unknown column "itme" (hint: did you mean "item"?)
        [qyt] unknown column "qyt" (hint: did you mean "qty"?)
        [ordres] unknown table "ordres" (hint: did you mean "orders"?)
        [UPER] unknown function "UPER" (hint: did you mean "UPPER"?)
        [item] column "item" is ambiguous (hint: put its table's name before it, or give the columns different names)
        [1 + (ts IS NOT NULL)] the operator + cannot be applied to (INT, BOOLEAN) (hint: it is used as a + b)
        [qty] column "qty" is neither grouped nor aggregated (hint: add it to GROUP BY, or use an aggregate such as MAX(qty))
        [twice] unknown column "twice" (hint: names given with AS are not known here; repeat the expression)
        [SUM(qty)] the aggregate SUM cannot be used in WHERE (hint: use HAVING)
        [SELECT] column 1 is STRING here, but INT before (hint: CAST them to one type)
        [tss] unknown column "tss" (hint: did you mean "ts"?)
        [HOP] HOP needs the argument SLIDE
        ['connector'] the option "connector" is wrong
        [ts] column "total": a value of type TIMESTAMP(3) does not fit a column of type BIGINT (hint: convert it with CAST(... AS BIGINT))
        [SELECT] the query has 1 column, but "totals" takes 3 (hint: it takes item, total, region)
        [totals] column "item" is NOT NULL, and gets no value
        [name] the table's connector has no metadata "file.nme" (hint: did you mean "file.name"?)
        [ts] column "ts" is used by the watermark
        [a] in view "b": view "a" reads itself
        [b] in view "a": unknown table "orders"
    "#]].assert_eq(&transcript(script));
}

#[test]
fn mistakes_in_settings() {
    let script = "SET 'table.exec.mini-batch.enabeld' = 'true';
        SET 'table.exec.state.ttl' = 'a while';
        SET 'execution.runtime-mode' = 'fast';
        SET 'parallelism.default' = '0';
        SET 'table.sql-dialect' = 'hive';
        RESET 'paralelism.default';";
    expect![[r#"
        ['table.exec.mini-batch.enabeld'] unknown setting "table.exec.mini-batch.enabeld" (hint: did you mean "table.exec.mini-batch.enabled"?)
        ['table.exec.state.ttl'] setting "table.exec.state.ttl": 'a while' is not a duration (hint: write a whole number and a unit, such as '500 ms', '10 s', '5 min', '2 h' or '1 d')
        ['execution.runtime-mode'] setting "execution.runtime-mode": 'fast' is not one of 'STREAMING', 'BATCH'
        ['parallelism.default'] setting "parallelism.default": '0' is not a whole number from 1 to 256
        ['table.sql-dialect'] setting "table.sql-dialect" would change results, and is not supported (hint: leave it out, or set it to 'default')
        ['paralelism.default'] unknown setting "paralelism.default" (hint: did you mean "parallelism.default"?)
    "#]].assert_eq(&transcript(script));
}

#[test]
fn a_place_in_an_earlier_script_is_not_taken_for_one_in_this() {
    let mut session = session();
    run(&mut session, "CREATE TABLE t (a INT) WITH ('connector' = 'other')").unwrap();
    let statements =
        split("-- a comment that is longer than the whole of the earlier script\nSELECT * FROM t").unwrap();
    assert_eq!(session.execute(&statements[0]).unwrap_err().span(), Some(statements[0].span()));
}

#[test]
fn secrets_are_never_shown() {
    let shown = transcript(
        "CREATE TABLE t (a INT) WITH ('connector' = 'test', 'properties.sasl.jaas.config' = 'hunter2');
        CREATE VIEW v AS SELECT * FROM t /*+ OPTIONS('password' = 'hunter2') */;
        SET 's3.secret-key' = 'hunter2';
        SHOW CREATE TABLE t; SHOW CREATE VIEW v; SET; EXPLAIN SELECT * FROM v;",
    );
    assert!(!shown.contains("hunter2") && shown.matches("******").count() == 3, "{shown}");
    let error = run(&mut session(), "CREATE TABLE t (a INT) WITH ('password' 'hunter2')").unwrap_err();
    assert_eq!(error.to_string(), "expected \"=\", found a string");
}

/// Every statement that is cut short, or has a word dropped or replaced, is compiled or refused as the user's mistake.
#[test]
fn damaged_statements_never_break_the_compiler() {
    let statements = [
        "WITH w ( a , b ) AS ( VALUES 1 , 2 UNION SELECT 1 ) SELECT DISTINCT a , CASE b WHEN 1 , 2 THEN - 1 END FROM w ORDER BY 1 LIMIT 2",
        "SELECT item , GROUPING ( qty ) , SUM ( DISTINCT id ) FILTER ( WHERE id IN ( 1 , 2 ) ) FROM orders GROUP BY item , CUBE ( qty ) HAVING TRUE",
        "SELECT * FROM orders o LEFT JOIN totals t USING ( item ) , UNNEST ( ARRAY [ id ] ) AS u ( n ) WHERE EXISTS ( SELECT t . total )",
        "SELECT LAG ( id , 1 , 0 ) OVER w , SUM ( id ) OVER ( w RANGE INTERVAL '1' HOUR PRECEDING ) FROM orders WINDOW w AS ( ORDER BY ts )",
        "SELECT * FROM TABLE ( SESSION ( TABLE orders /*+ OPTIONS ( 'a' = 'b' ) */ PARTITION BY item , DESCRIPTOR ( ts ) , INTERVAL '1' HOUR ) )",
        "SELECT * FROM orders MATCH_RECOGNIZE ( ORDER BY ts MEASURES LAST ( A . id , 1 ) AS n PATTERN ( A { 1 , 2 } B ) DEFINE B AS COUNT ( * ) > 1 ) m",
        "CREATE TABLE t ( a ROW < b INT > NOT NULL , c AS a . b , PRIMARY KEY ( a ) NOT ENFORCED ) WITH ( 'k' = 'v' ) LIKE orders ( EXCLUDING ALL )",
        "INSERT INTO totals PARTITION ( region = 'eu' ) ( item ) SELECT TRIM ( BOTH 'x' FROM item ) FROM orders",
    ];
    let spare = ["", "(", ")", ",", "*", "NULL", "ts", "()", "SELECT", "0", "'é'", "VALUES", "MATCH_RECOGNIZE"];
    let mut random = fastrand::Rng::with_seed(1);
    let session = session();
    for statement in statements {
        let words: Vec<_> = statement.split(' ').collect();
        for index in 0..words.len() {
            let replaced = |word| [&words[..index], &[word], &words[index + 1..]].concat().join(" ");
            for script in [words[..index].join(" "), replaced(""), replaced(spare[random.usize(..spare.len())])] {
                if let Err(error) = run(&mut session.clone(), &script) {
                    assert_eq!(error.kind(), freshet_data::ErrorKind::Invalid, "{script}: {error}");
                    assert!(error.span().is_some_and(|span| script.get(span.start..span.end).is_some()), "{script}");
                }
            }
        }
    }
}
