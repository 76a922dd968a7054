//! The shared catalog: what scripts see of it.

mod edits;
mod stored;

use std::sync::Arc;

use expect_test::{Expect, expect};
use freshet_data::Result;

use super::lineage::described;
use super::{TestConnectors, run};
use crate::{Edited, Outcome, Session, SharedCatalog, split};

const SHARED: &str = "
    CREATE FUNCTION twice(n INT) RETURN n * 2;
    CREATE FUNCTION four(n INT) RETURN twice(twice(n));
    CREATE TABLE orders (id INT, qty INT, note STRING) WITH ('connector' = 'test', 'url' = 'db', 'password' = 'hunter2');
    CREATE TABLE totals (n INT) WITH ('connector' = 'test');
    CREATE VIEW big AS SELECT id, four(qty) AS n FROM orders;
    CREATE DATABASE sales;
    CREATE TABLE sales.shops (name STRING, size INT, doubled AS twice(size)) WITH ('connector' = 'test');
";

fn session(shared: &SharedCatalog) -> Session {
    Session::new(Arc::new(TestConnectors)).with_shared(shared)
}

fn edit(shared: &SharedCatalog, sql: &str) -> Result<Edited> {
    shared.edit(session(shared), &split(sql)?)
}

fn shared() -> SharedCatalog {
    edit(&SharedCatalog::default(), SHARED).unwrap().shared
}

/// For each script, in a session of its own: its error, or its last rows, or its lineage.
fn check_scripts(scripts: &[&str], expected: Expect) {
    let (shared, mut text) = (shared(), String::new());
    let before = session(&shared).listing().unwrap();
    for script in scripts {
        let mut session = session(&shared);
        let outcome = match run(&mut session, script) {
            Err(error) => error.span().map(|span| format!("[{}] {error}", &script[span.start..span.end])).unwrap(),
            Ok(Outcome::Rows(rows)) => Vec::from_iter(rows.rows.into_iter().flatten().flatten()).join(" "),
            Ok(_) => described(&session.take_lineage()).trim_end().replace('\n', "; "),
        };
        text += &format!("{script}\n    {outcome}\n");
    }
    assert!(!text.contains("hunter2"), "{text}");
    assert_eq!(session(&shared).listing().unwrap(), before);
    expected.assert_eq(&text);
}

#[test]
fn a_script_shadows_what_is_shared_and_changes_none_of_it() {
    check_scripts(
        &[
            "SELECT qty FROM orders",
            "CREATE TABLE orders (own INT) WITH ('connector' = 'test'); SELECT * FROM orders",
            "CREATE TABLE IF NOT EXISTS orders (own INT) WITH ('connector' = 'test'); SELECT * FROM orders",
            "CREATE VIEW orders AS SELECT n FROM big; CREATE FUNCTION twice(s STRING) RETURN s; SELECT * FROM orders",
            "CREATE VIEW old AS SELECT * FROM big; CREATE VIEW big AS SELECT 1 AS one; DESCRIBE big",
            "CREATE FUNCTION twice(s STRING) RETURN s; SELECT doubled, twice(name) FROM sales.shops",
            "CREATE TABLE orders (a INT); CREATE TABLE orders (b INT)",
            "DROP TABLE orders; SELECT id FROM big",
            "DROP TABLE orders; SELECT * FROM orders",
            "CREATE TEMPORARY VIEW orders AS SELECT 1; DROP TEMPORARY VIEW orders; SELECT id FROM orders",
            "ALTER TABLE totals ADD more INT; INSERT INTO totals VALUES (1, 2)",
            "ALTER TABLE totals RENAME TO sums; SHOW TABLES",
            "DROP FUNCTION four; SHOW USER FUNCTIONS",
            "CREATE DATABASE sales; CREATE TABLE sales.own (n INT); SHOW TABLES FROM sales",
            "DROP DATABASE sales; CREATE DATABASE sales; SELECT * FROM sales.shops",
        ],
        expect![[r#"
            SELECT qty FROM orders
                reads shared orders: qty
            CREATE TABLE orders (own INT) WITH ('connector' = 'test'); SELECT * FROM orders
                reads orders: own
            CREATE TABLE IF NOT EXISTS orders (own INT) WITH ('connector' = 'test'); SELECT * FROM orders
                reads orders: own
            CREATE VIEW orders AS SELECT n FROM big; CREATE FUNCTION twice(s STRING) RETURN s; SELECT * FROM orders
                reads shared orders: qty; uses shared big; uses orders; uses shared FOUR; uses shared TWICE
            CREATE VIEW old AS SELECT * FROM big; CREATE VIEW big AS SELECT 1 AS one; DESCRIBE big
                one INT FALSE
            CREATE FUNCTION twice(s STRING) RETURN s; SELECT doubled, twice(name) FROM sales.shops
                reads shared sales.shops: doubled name size; uses TWICE; uses shared TWICE
            CREATE TABLE orders (a INT); CREATE TABLE orders (b INT)
                [orders] table "orders" already exists (hint: drop it first, or add IF NOT EXISTS)
            DROP TABLE orders; SELECT id FROM big
                reads shared orders: id; uses shared big; uses shared FOUR; uses shared TWICE
            DROP TABLE orders; SELECT * FROM orders
                [orders] unknown table "orders"
            CREATE TEMPORARY VIEW orders AS SELECT 1; DROP TEMPORARY VIEW orders; SELECT id FROM orders
                reads shared orders: id
            ALTER TABLE totals ADD more INT; INSERT INTO totals VALUES (1, 2)
                writes totals like totals;   n <-;   more <-
            ALTER TABLE totals RENAME TO sums; SHOW TABLES
                big orders sums
            DROP FUNCTION four; SHOW USER FUNCTIONS
                TWICE
            CREATE DATABASE sales; CREATE TABLE sales.own (n INT); SHOW TABLES FROM sales
                own shops
            DROP DATABASE sales; CREATE DATABASE sales; SELECT * FROM sales.shops
                [sales.shops] unknown table "shops"
        "#]],
    );
}

#[test]
fn a_stored_password_is_neither_shown_nor_sent_elsewhere() {
    check_scripts(
        &[
            "SHOW CREATE TABLE orders",
            "SELECT id FROM orders /*+ OPTIONS('url' = 'other') */",
            "INSERT INTO orders /*+ OPTIONS('properties.security.protocol' = 'PLAINTEXT') */ (id) VALUES 1",
            "SELECT id FROM orders /*+ OPTIONS('sink.partition-commit.webhook.url' = 'other') */",
            "CREATE TABLE copy WITH ('url' = 'other') LIKE orders",
            "CREATE TABLE copy LIKE orders; ALTER TABLE copy SET ('url' = 'other')",
            "ALTER TABLE orders RENAME TO copy; ALTER TABLE copy RESET ('url')",
            "SELECT id FROM orders /*+ OPTIONS('url' = 'db', 'scan.rate-limit' = '5', 'value.json.x' = 'y') */",
            "CREATE TABLE copy WITH ('url' = 'other', 'password' = 'mine') LIKE orders; SELECT id FROM copy",
            "CREATE TABLE copy WITH ('connector' = 'test') LIKE orders (EXCLUDING OPTIONS); SELECT id FROM copy",
        ],
        expect![[r#"
            SHOW CREATE TABLE orders
                CREATE TABLE `default_catalog`.`default_database`.`orders` (
              `id` INT,
              `qty` INT,
              `note` STRING
            )
            WITH (
              'connector' = 'test',
              'password' = '******',
              'url' = 'db'
            )

            SELECT id FROM orders /*+ OPTIONS('url' = 'other') */
                ['url'] the option "url" cannot be changed, since the shared catalog's password in "password" might then go elsewhere (hint: give "password" again as well)
            INSERT INTO orders /*+ OPTIONS('properties.security.protocol' = 'PLAINTEXT') */ (id) VALUES 1
                ['properties.security.protocol'] the option "properties.security.protocol" cannot be changed, since the shared catalog's password in "password" might then go elsewhere (hint: give "password" again as well)
            SELECT id FROM orders /*+ OPTIONS('sink.partition-commit.webhook.url' = 'other') */
                ['sink.partition-commit.webhook.url'] the option "sink.partition-commit.webhook.url" cannot be changed, since the shared catalog's password in "password" might then go elsewhere (hint: give "password" again as well)
            CREATE TABLE copy WITH ('url' = 'other') LIKE orders
                ['url'] the option "url" cannot be changed, since the shared catalog's password in "password" might then go elsewhere (hint: give "password" again as well)
            CREATE TABLE copy LIKE orders; ALTER TABLE copy SET ('url' = 'other')
                ['url'] the option "url" cannot be changed, since the shared catalog's password in "password" might then go elsewhere (hint: give "password" again as well)
            ALTER TABLE orders RENAME TO copy; ALTER TABLE copy RESET ('url')
                [ALTER TABLE copy RESET ('url')] the option "url" cannot be changed, since the shared catalog's password in "password" might then go elsewhere (hint: give "password" again as well)
            SELECT id FROM orders /*+ OPTIONS('url' = 'db', 'scan.rate-limit' = '5', 'value.json.x' = 'y') */
                reads shared orders: id
            CREATE TABLE copy WITH ('url' = 'other', 'password' = 'mine') LIKE orders; SELECT id FROM copy
                reads copy like orders: id
            CREATE TABLE copy WITH ('connector' = 'test') LIKE orders (EXCLUDING OPTIONS); SELECT id FROM copy
                reads copy like orders: id
        "#]],
    );
    assert!(!format!("{:?}", session(&shared()).listing().unwrap()).contains("hunter2"));
}

#[test]
fn only_an_error_about_a_name_of_the_catalog_is_worth_asking_a_cluster() {
    for (sql, expected) in [
        ("SELECT * FROM a.b", true),
        ("INSERT INTO a VALUES 1", true),
        ("USE CATALOG a", true),
        ("SELECT f(1)", true),
        ("SELECT f(id) OVER (ORDER BY ts) FROM orders", true),
        ("SELECT * FROM orders, LATERAL TABLE(f(id))", true),
        ("SELECT x.id FROM orders", false),
        ("SELECT x FROM orders", false),
    ] {
        let statement = &split(sql).unwrap()[0];
        assert_eq!(statement.lacks_name(&super::session().execute(statement).unwrap_err()), expected, "{sql}");
    }
}
