//! What cannot work says why, and fails for good only where a retry cannot help.

use super::direct::Tap;
use super::{Following, assert_refused, query, run};
use crate::support::database::{Database, Engine, PASSWORD, Server, USER};
use crate::support::{start_script, wait_until};

const COLUMNS: &str = "id int PRIMARY KEY, name varchar(3), amount int";

pub fn tables_that_do_not_match(database: &Database) {
    database.create("orders", COLUMNS);
    let script = |columns: &str, options: &str, statement: &str| {
        run(&format!("CREATE TABLE t ({columns}) WITH ({options}); {statement}"))
    };
    let (jdbc, faults) = (
        database.jdbc("orders"),
        ["column \"nmae\" is not there; did you mean \"name\"", "column \"amount\" is declared DATE"],
    );
    let wrong = "id INT, nmae STRING, amount DATE";
    assert_refused(script(wrong, &jdbc, "SELECT id FROM t"), &faults);
    assert_refused(script(wrong, &database.cdc("orders"), "SELECT id FROM t"), &faults);
    assert_refused(script(wrong, &jdbc, "INSERT INTO t (id) SELECT 1 WHERE FALSE"), &faults);
    assert_refused(script("id INT", &database.jdbc("order"), "SELECT * FROM t"), &["did you mean \"orders\""]);
    assert_refused(script("id INT", &jdbc.replace(PASSWORD, "another-password"), "SELECT * FROM t"), &[USER]);
    let keyed = |key| format!("id INT, name STRING, PRIMARY KEY ({key}) NOT ENFORCED");
    assert_refused(
        script(&keyed("name"), &jdbc, "INSERT INTO t VALUES (1, 'a')"),
        &["no primary key or unique index on (name)"],
    );
    assert_refused(script(&keyed("id"), &jdbc, "INSERT INTO t VALUES (1, 'a'), (2, 'long')"), &["too long"]);
    assert!(database.run("SELECT * FROM orders WHERE id = 2").is_empty());
}

pub fn tls_checks_the_server(database: &Database) {
    database.create("t", COLUMNS);
    database.run(match database.engine {
        Engine::Postgres => "CREATE VIEW secure AS SELECT ssl::int AS id FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        _ => "CREATE VIEW secure AS SELECT 1 AS id",
    });
    let folder = database.folder.display();
    let scan = |parameters: &str| {
        let options = database.jdbc("secure").replace(&database.url(), &format!("{}?{parameters}", database.url()));
        format!("CREATE TABLE t (id INT) WITH ({options}); SELECT * FROM t")
    };
    assert_eq!(query(&scan("sslmode=disable")), [if database.is_postgres() { "0" } else { "1" }]);
    if !database.is_postgres() {
        database.run(&format!("ALTER USER {USER} REQUIRE SSL"));
        assert_refused(run(&scan("useSSL=false")), &["denied"]);
    }
    for parameters in ["", "sslMode=REQUIRED", &format!("sslmode=verify-full&sslrootcert={folder}/ca.pem")] {
        assert_eq!(query(&scan(parameters)), ["1"]);
    }
    assert_refused(run(&scan("sslmode=verify-full")), &["certificate"]);
    assert_refused(run(&scan(&format!("sslmode=verify-ca&sslrootcert={folder}/other.pem"))), &["certificate"]);

    let tls = format!("'jdbc.properties.sslmode' = 'verify-full', 'debezium.database.sslrootcert' = '{folder}/ca.pem'");
    database.run("INSERT INTO t VALUES (1, 'a', 0)");
    let mut changes =
        Following::start(&format!("CREATE TABLE t (id INT) WITH ({}, {tls}); SELECT * FROM t", database.cdc("t")));
    changes.reaches(&["1"]);
    database.run("UPDATE t SET id = 2");
    changes.reaches(&["2"]);
    if database.is_postgres() {
        assert_eq!(
            database.run("RESET ROLE; SELECT DISTINCT ssl FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)"),
            ["t"]
        );
    }
}

/// A capture of a new table with one row, which it has read from the log.
pub fn following(database: &Database, table: &str, options: &str) -> Tap {
    database.create(table, COLUMNS);
    let mut tap = Tap::new(&format!("{}, 'scan.startup.mode' = 'latest-offset'{options}", database.cdc(table)));
    database.run(&format!("INSERT INTO {table} VALUES (1, 'a', 0)"));
    tap.reaches(&["1\ta\t0"]);
    tap
}

pub fn changes_without_rows(database: &Database) {
    let own: &[_] = match database.engine {
        Engine::Postgres => &[
            ("ALTER TABLE @ REPLICA IDENTITY DEFAULT; DELETE FROM @", "REPLICA IDENTITY"),
            ("DROP TABLE @", "was dropped"),
            ("ALTER TABLE @ RENAME TO renamed; DELETE FROM renamed", "renamed"),
        ],
        _ => &[
            ("SET binlog_row_image = MINIMAL; DELETE FROM @", "binlog_row_image"),
            ("SET binlog_format = STATEMENT; DELETE FROM @ WHERE id = 1", "as a statement"),
            ("XA START 'x'; DELETE FROM @; XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'", "XA transaction"),
            ("RENAME TABLE @ TO renamed", "renamed"),
            ("DROP TABLE @", "DROP TABLE removed rows"),
        ],
    };
    for (index, (statements, expected)) in own.iter().chain(&[("TRUNCATE @", "TRUNCATE removed rows")]).enumerate() {
        let mut tap = following(database, &format!("t{index}"), "");
        database.run(&statements.replace('@', &format!("t{index}")));
        tap.fails_with(expected);
    }
    let mut tap = following(database, "kept", ", 'debezium.skipped.operations' = 't'");
    database.run("TRUNCATE kept; INSERT INTO kept VALUES (2, 'b', 0)");
    tap.reaches(&["1\ta\t0", "2\tb\t0"]);
}

pub fn a_lost_log(database: &Database) {
    let mut tap = following(database, "t", "");
    tap.restore();
    if database.is_postgres() {
        let slot = "FROM pg_replication_slots WHERE database = current_database()";
        wait_until("the slot is free", || database.run(&format!("SELECT active {slot}")) == ["f"]);
        database.run("DELETE FROM t");
        database.run(&format!("SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn()) {slot}"));
        tap.fails_with("has been moved past this checkpoint");
        database.run(&format!("SELECT pg_drop_replication_slot(slot_name) {slot}"));
        return tap.fails_with("was dropped");
    }
    let logs = || database.run("SHOW BINARY LOGS");
    database.run("FLUSH BINARY LOGS");
    let newest = logs().pop().unwrap().split('\t').next().unwrap().to_owned();
    wait_until("the old files are purged", || {
        database.run(&format!("PURGE BINARY LOGS TO '{newest}'"));
        logs().len() == 1
    });
    tap.fails_with("if it was purged");
}

pub fn a_server_that_is_not_set_up(database: &Database) {
    database.create("t", COLUMNS);
    database.create("keyless", "id int, name text, amount int");
    let refusal = |table| Tap::all(&database.cdc(table)).err().unwrap().to_string();
    assert!(refusal("keyless").contains("has no primary key"));
    database.create(
        "child",
        "id int PRIMARY KEY, name text, amount int, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE",
    );
    if database.engine == Engine::Mariadb {
        assert!(refusal("child").contains("ON DELETE CASCADE"));
        database.run(&format!("CREATE TABLE history ({COLUMNS}) WITH SYSTEM VERSIONING"));
        assert!(refusal("history").contains("system-versioned"));
    } else {
        database.run("INSERT INTO t VALUES (1, 'a', 0); INSERT INTO child SELECT * FROM t");
        let mut tap = Tap::new(&database.cdc("child"));
        tap.reaches(&["1\ta\t0"]);
        database.run("DELETE FROM t");
        tap.reaches(&[""; 0]);
    }
    let faults: &[_] = match database.engine {
        Engine::Postgres => &[(
            "RESET ROLE; ALTER ROLE job NOREPLICATION",
            "RESET ROLE; ALTER ROLE job REPLICATION",
            "needs REPLICATION",
        )],
        _ => &[
            (
                "SET GLOBAL binlog_format = MIXED",
                "SET GLOBAL binlog_format = ROW",
                "binlog_format is 'MIXED', and must be 'ROW'",
            ),
            ("SET GLOBAL binlog_row_image = NOBLOB", "SET GLOBAL binlog_row_image = FULL", "binlog_row_image"),
            ("REVOKE REPLICATION CLIENT ON *.* FROM job", "GRANT REPLICATION CLIENT ON *.* TO job", "run GRANT"),
        ],
    };
    for (spoil, mend, expected) in faults {
        database.run(spoil);
        let error = refusal("t");
        database.run(mend);
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_job_waits_for_a_database_that_is_down() {
    let mut server = Server::new(Engine::Postgres);
    let database = server.create_database("shop");
    database.create("t", COLUMNS);
    server.stop(false);
    let table = |options| format!("CREATE TABLE t (id INT) WITH ({options});");
    let job = start_script(&std::env::temp_dir(), &(table(database.jdbc("t")) + "INSERT INTO t VALUES (1), (2)"), &[]);
    wait_until("the job has reported the server", || job.stderr().contains(&format!(":{}", server.port)));
    server.start(&["--wal_level=replica"]);
    job.finish().succeeded();
    assert_eq!(database.run("SELECT id FROM t"), ["1", "2"]);
    assert_refused(run(&(table(database.cdc("t")) + "SELECT * FROM t")), &["wal_level is replica", "ALTER SYSTEM"]);
}
