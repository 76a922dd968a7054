//! Rows can change while the log says nothing. A capture then fails, and goes on after changes that only look like that.

use super::direct::Tap;
use super::refusals::following;
use crate::support::database::{Database, Engine};
use crate::support::wait_until;

pub fn an_alter_that_changes_values_is_noticed(database: &Database) {
    let (harmless, rewriting) = match database.engine {
        Engine::Postgres => (
            ["ALTER TABLE t ALTER amount TYPE bigint", "VACUUM FULL t", "ALTER TABLE t ALTER name SET NOT NULL"],
            Some(("ALTER TABLE @ ALTER amount TYPE int USING amount + 1", "rewrote column \"amount\"")),
        ),
        _ => {
            (["ALTER TABLE t MODIFY amount bigint", "ALTER TABLE t FORCE", "ALTER TABLE t CHANGE name name text"], None)
        }
    };
    let mut tap = following(database, "t", "");
    for (amount, statement) in (1..).zip(harmless) {
        database.run(statement);
        database.run(&format!("UPDATE t SET amount = {amount}"));
        tap.reaches(&[format!("1\ta\t{amount}")]);
    }
    let replacing = ("ALTER TABLE @ DROP amount; ALTER TABLE @ ADD amount int", "column \"amount\"");
    for (index, (statements, expected)) in rewriting.into_iter().chain([replacing]).enumerate() {
        let mut tap = following(database, &format!("t{index}"), "");
        tap.restore();
        database.run(&format!("{statements}; DELETE FROM @").replace('@', &format!("t{index}")));
        tap.fails_with(expected);
        assert_eq!(tap.rows(), ["1\ta\t0"]);
    }

    database.create("prices", "id int PRIMARY KEY, price decimal(10, 2)");
    database.run("INSERT INTO prices VALUES (1, 1.26)");
    let table = format!("CREATE TABLE t (id INT, price DECIMAL(10, 2)) WITH ({})", database.cdc("prices"));
    let mut prices = super::Following::start(&format!("{table}; SELECT * FROM t"));
    prices.reaches(&["1\t1.26"]);
    let retype = if database.is_postgres() { "ALTER price TYPE" } else { "MODIFY price" };
    database.run(&format!("ALTER TABLE prices {retype} decimal(10, 1)"));
    super::assert_refused(prices.0.finish(), &["ALTER TABLE rewrote column \"price\""]);
}

pub fn partitions_that_come_and_go_are_noticed(database: &Database) {
    if !database.is_postgres() {
        return;
    }
    let partition = |name: &str, id| {
        format!("CREATE TABLE {name} PARTITION OF @ FOR VALUES IN ({id}); ALTER TABLE {name} REPLICA IDENTITY FULL")
    };
    let cases = [
        ("ALTER TABLE @ DETACH PARTITION @_1", "dropped or detached"),
        ("TRUNCATE @_1", "TRUNCATE removed the rows of a partition"),
        ("ALTER TABLE @ ATTACH PARTITION @_full FOR VALUES IN (3)", "had rows was attached"),
    ];
    for (index, (statement, expected)) in cases.into_iter().enumerate() {
        let run = |statements: &str| database.run(&statements.replace('@', &format!("t{index}")));
        run("CREATE TABLE @ (id int PRIMARY KEY, name text, amount int) PARTITION BY LIST (id)");
        run("ALTER TABLE @ REPLICA IDENTITY FULL; CREATE TABLE @_full (LIKE @); INSERT INTO @_full VALUES (3, 'c', 0)");
        run(&format!("{}; INSERT INTO @ VALUES (1, 'a', 0)", partition("@_1", 1)));
        let mut tap = Tap::new(&database.cdc(&format!("t{index}")));
        tap.reaches(&["1\ta\t0"]);
        run("VACUUM FULL @_1");
        run(&format!("{}; INSERT INTO @ VALUES (2, 'b', 0)", partition("@_2", 2)));
        tap.reaches(&["1\ta\t0", "2\tb\t0"]);
        tap.restore();
        run(statement);
        tap.fails_with(expected);
    }

    let mut tap = following(database, "quiet", ", 'debezium.publication.name' = 'named'");
    database.run("ALTER PUBLICATION named SET (publish = 'insert, update, delete')");
    tap.fails_with("truncates");
}

pub fn a_replica_that_logs_nothing_is_refused(database: &Database) {
    // MySQL's replicas log what they apply by default.
    if database.engine != Engine::Mariadb {
        return;
    }
    database.create("t", "id int PRIMARY KEY, name text, amount int");
    let port = &database.run("SELECT @@port")[0];
    database.run(&format!("CHANGE MASTER TO master_host = '127.0.0.1', master_port = {port}; START SLAVE SQL_THREAD"));
    wait_until("it is a replica", || database.run("SHOW GLOBAL STATUS LIKE 'Slaves_running'") == ["Slaves_running\t1"]);
    let refusal = Tap::all(&database.cdc("t")).err();
    database.run("STOP SLAVE; RESET SLAVE ALL");
    assert!(refusal.unwrap().message().contains("log_slave_updates must be 'ON'"));
}
