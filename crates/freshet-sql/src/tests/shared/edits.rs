//! What a change of the shared catalog does, and whom it affects.

use expect_test::{Expect, expect};

use super::{described, edit, run, session, shared};
use crate::{Edited, Parameters, split};

/// For each request, on the same catalog: its error, or its changes and whom they affect.
fn check_edits(requests: &[&str], expected: Expect) {
    let (shared, mut text) = (shared(), String::new());
    let mut job = session(&shared);
    run(&mut job, "INSERT INTO totals SELECT n FROM big").unwrap();
    let lineage = job.take_lineage();
    for request in requests {
        text += &format!("{request}\n");
        let parameters = Parameters::new([("p".into(), "1".into())].into()).unwrap();
        match shared.edit(session(&shared).with_parameters(parameters), &split(request).unwrap()) {
            Err(error) => text += &format!("    {error}\n"),
            Ok(Edited { changes, applied, .. }) => {
                for mut change in changes {
                    change.add_user("job", "sums", &lineage);
                    text += &format!("    {:?} {} {}\n", change.action, change.kind.name(), change.path);
                    for user in change.users {
                        text +=
                            &format!("      {} {}: {}\n", user.kind, user.name, user.affected.unwrap_or("-".into()));
                    }
                }
                text.extend(applied.into_iter().filter_map(|applied| Some(format!("    {:?}\n", applied.insert?))));
            }
        }
    }
    expected.assert_eq(&text);
}

#[test]
fn a_change_names_its_users_and_says_whom_it_affects() {
    check_edits(
        &[
            "ALTER TABLE orders ADD extra INT",
            "ALTER TABLE orders DROP note",
            "ALTER TABLE orders DROP id",
            "ALTER TABLE orders MODIFY qty SMALLINT",
            "ALTER TABLE orders SET ('topic' = 'other')",
            "ALTER TABLE orders ADD PRIMARY KEY (id) NOT ENFORCED",
            "ALTER TABLE totals ADD must INT NOT NULL",
            "ALTER TABLE totals RENAME TO sums",
            "DROP TABLE totals; CREATE TABLE totals (n INT COMMENT 'new') WITH ('connector' = 'test')",
            "DROP TABLE totals; CREATE TABLE totals (n INT) WITH ('connector' = 'test')",
            "ALTER VIEW big AS SELECT 1 AS n",
            "CREATE OR REPLACE FUNCTION twice(n INT) RETURN n + n",
            "DROP DATABASE sales CASCADE",
        ],
        expect![[r#"
            ALTER TABLE orders ADD extra INT
                Altered table orders
                  view big: -
                  job sums: -
            ALTER TABLE orders DROP note
                Altered table orders
                  view big: -
                  job sums: -
            ALTER TABLE orders DROP id
                Altered table orders
                  view big: its column "id" is dropped or renamed
                  job sums: -
            ALTER TABLE orders MODIFY qty SMALLINT
                Altered table orders
                  view big: its column "qty" changes
                  job sums: its column "qty" changes
            ALTER TABLE orders SET ('topic' = 'other')
                Altered table orders
                  view big: its option "topic" changes
                  job sums: its option "topic" changes
            ALTER TABLE orders ADD PRIMARY KEY (id) NOT ENFORCED
                Altered table orders
                  view big: its primary key changes
                  job sums: its primary key changes
            ALTER TABLE totals ADD must INT NOT NULL
                Altered table totals
                  job sums: its new column "must" is NOT NULL
            ALTER TABLE totals RENAME TO sums
                Created table sums
                Dropped table totals
                  job sums: it is dropped
            DROP TABLE totals; CREATE TABLE totals (n INT COMMENT 'new') WITH ('connector' = 'test')
                Altered table totals
                  job sums: -
            DROP TABLE totals; CREATE TABLE totals (n INT) WITH ('connector' = 'test')
            ALTER VIEW big AS SELECT 1 AS n
                Altered view big
                  job sums: it is defined anew
            CREATE OR REPLACE FUNCTION twice(n INT) RETURN n + n
                Altered function TWICE
                  view big: it is defined anew
                  table sales.shops: it is defined anew
                  function FOUR: it is defined anew
                  job sums: it is defined anew
            DROP DATABASE sales CASCADE
                Dropped database sales
                Dropped table sales.shops
        "#]],
    );
}

#[test]
fn only_what_can_stand_alone_is_shared() {
    check_edits(
        &[
            "CREATE TABLE orders (n INT)",
            "CREATE TABLE IF NOT EXISTS orders (n INT); CREATE DATABASE IF NOT EXISTS sales",
            "CREATE FUNCTION twice(n INT) RETURN n",
            "CREATE TEMPORARY VIEW orders AS SELECT 1; ALTER VIEW orders RENAME TO o; DROP TEMPORARY VIEW o",
            "CREATE TEMPORARY FUNCTION twice(n INT) RETURN n; DROP FUNCTION twice; SHOW CREATE FUNCTION twice",
            "CREATE TEMPORARY TABLE t (n INT); CREATE TABLE u LIKE t",
            "CREATE TEMPORARY VIEW t AS SELECT 1; CREATE VIEW v AS SELECT * FROM t",
            "CREATE VIEW v AS SELECT :p AS p",
            "CREATE TABLE t (n INT) WITH ('path' = :p)",
            "CREATE VIEW v AS SELECT * FROM totals /*+ OPTIONS('password' = 'x') */",
            "CREATE TABLE t (n INT) WITH ('password' = '******')",
            "ALTER TABLE orders SET ('url' = 'other')",
            "CREATE VIEW v AS SELECT * FROM big; ALTER VIEW big AS SELECT * FROM v",
            "CREATE OR REPLACE FUNCTION twice(n INT) RETURN four(n)",
            "CREATE VIEW v AS SELECT * FROM totals; DROP TABLE totals",
            "DROP DATABASE sales",
            "USE sales; DROP DATABASE default_database CASCADE",
            "CREATE TABLE copy WITH ('connector' = 'test') AS SELECT id FROM big WHERE n > :p",
            "SELECT 1",
        ],
        expect![[r#"
            CREATE TABLE orders (n INT)
                table "orders" already exists (hint: drop it first, or add IF NOT EXISTS)
            CREATE TABLE IF NOT EXISTS orders (n INT); CREATE DATABASE IF NOT EXISTS sales
            CREATE FUNCTION twice(n INT) RETURN n
                function "TWICE" already exists (hint: write CREATE OR REPLACE FUNCTION)
            CREATE TEMPORARY VIEW orders AS SELECT 1; ALTER VIEW orders RENAME TO o; DROP TEMPORARY VIEW o
            CREATE TEMPORARY FUNCTION twice(n INT) RETURN n; DROP FUNCTION twice; SHOW CREATE FUNCTION twice
            CREATE TEMPORARY TABLE t (n INT); CREATE TABLE u LIKE t
                Created table u
            CREATE TEMPORARY VIEW t AS SELECT 1; CREATE VIEW v AS SELECT * FROM t
                unknown table "t" (hint: what is shared can use only what is shared; make this TEMPORARY too)
            CREATE VIEW v AS SELECT :p AS p
                a shared definition cannot depend on the parameter "p" (hint: only an option's value may be one; write the value itself, or make this TEMPORARY)
            CREATE TABLE t (n INT) WITH ('path' = :p)
                Created table t
            CREATE VIEW v AS SELECT * FROM totals /*+ OPTIONS('password' = 'x') */
                a shared view cannot have a password in a hint (hint: give it to the table, or write '${secret:NAME}')
            CREATE TABLE t (n INT) WITH ('password' = '******')
                the option "password" has stars in place of its password (hint: write the password itself, or '${secret:NAME}')
            ALTER TABLE orders SET ('url' = 'other')
                the option "url" cannot be changed, since the shared catalog's password in "password" might then go elsewhere (hint: give "password" again as well)
            CREATE VIEW v AS SELECT * FROM big; ALTER VIEW big AS SELECT * FROM v
                in view "v": view "big" reads itself
            CREATE OR REPLACE FUNCTION twice(n INT) RETURN four(n)
                the shared function "TWICE" cannot be used: it calls itself, through another function
            CREATE VIEW v AS SELECT * FROM totals; DROP TABLE totals
                these statements leave their own view "v" unusable: in view "v": unknown table "totals"
            DROP DATABASE sales
                database "sales" is not empty (hint: add CASCADE to drop its tables and views with it)
            USE sales; DROP DATABASE default_database CASCADE
                every script starts in the default database, so it cannot be dropped
            CREATE TABLE copy WITH ('connector' = 'test') AS SELECT id FROM big WHERE n > :p
                Created table copy
                "INSERT INTO `copy` (`id`)\nSELECT id FROM big WHERE n > :p"
            SELECT 1
                this starts a job, so it cannot be among the catalog's statements (hint: submit it, or run it as a query)
        "#]],
    );
}

#[test]
fn what_a_forced_drop_spoils_is_mended_by_creating_it_again() {
    let spoilt = edit(&shared(), "DROP FUNCTION twice").unwrap().shared;
    let error = run(&mut session(&spoilt), "SELECT * FROM big").unwrap_err();
    expect![[r#"in view "big": the shared function "FOUR" cannot be used: unknown function "TWICE""#]]
        .assert_eq(error.message());
    let mended = edit(&spoilt, "CREATE FUNCTION twice(n INT) RETURN n * 2").unwrap().shared;
    assert_eq!(session(&mended).listing(), session(&shared()).listing());
}

#[test]
fn a_table_that_an_option_names_is_in_the_same_database() {
    let sql = "USE sales; CREATE TABLE bad (reason STRING) WITH ('connector' = 'test');
               ALTER TABLE shops SET ('scan.dead-letter-table' = 'bad')";
    let mut session = session(&edit(&shared(), sql).unwrap().shared);
    run(&mut session, "CREATE TABLE sales.bad (own INT); SELECT name FROM sales.shops").unwrap();
    assert!(described(&session.take_lineage()).ends_with("writes shared sales.bad\n"));
}
