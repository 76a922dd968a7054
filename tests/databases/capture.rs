//! Snapshots and logs.

use fastrand::Rng;

use super::direct::Tap;
use super::jdbc::rows;
use super::{Following, query};
use crate::support::database::{Database, Engine};
use crate::support::wait_until;

const COLUMNS: &str = "id int PRIMARY KEY, name varchar(9), amount int";

/// Changes values and keys on both sides of any point that a snapshot has reached. No two rows come to share an id.
fn change(table: &str, rng: &mut Rng, fresh: &mut usize) -> String {
    let some = format!("id % 13 = {} AND amount % 3 = {}", rng.u32(..13), rng.u32(..3));
    match rng.u32(..5) {
        0 => format!("UPDATE {table} SET amount = amount + 1 WHERE {some}"),
        1 => format!("UPDATE {table} SET id = -1 - id WHERE {some}"),
        2 => format!("UPDATE {table} SET name = '{}' WHERE {some}", ["A", "b", "É", "z", "_"][rng.usize(..5)]),
        3 => format!("DELETE FROM {table} WHERE {some}"),
        _ => format!("INSERT INTO {table} VALUES {}", rows(std::mem::replace(fresh, *fresh + 9)..*fresh)),
    }
}

pub fn a_restore_anywhere_has_no_gap_or_repeat(database: &Database) {
    let key_column = ", 'scan.incremental.snapshot.chunk.key-column' = 'amount'";
    for (seed, (name, key, options)) in (1..).zip([
        ("by_number", ", PRIMARY KEY (id)", ""),
        ("by_text", ", PRIMARY KEY (name, id)", ""),
        ("keyless", "", key_column),
    ]) {
        let (mut rng, mut fresh, mut session) = (Rng::with_seed(seed), 1200, database.connect().unwrap());
        let tables = [format!("{name}_1"), format!("{name}_2")];
        for (table, ids) in tables.iter().zip([0..600, 600..fresh]) {
            database.create(table, &format!("id int, name varchar(9), amount int NOT NULL{key}"));
            session.run(&format!("INSERT INTO {table} VALUES {}", rows(ids)));
        }
        let mut tap = Tap::new(&(database.cdc(&format!("{name}_[12]")) + options));
        // It stays open over the start of a view. MySQL's views wait for that.
        let mut slow = database.connect().unwrap();
        for step in 0..24 {
            let is_open = database.engine != Engine::Mysql && step % 3 == 1;
            let table = &tables[rng.usize(..2)];
            let statements: Vec<_> = (0..4).map(|_| change(table, &mut rng, &mut fresh)).collect();
            if step == 16 {
                session.run(&format!("UPDATE {table} SET amount = amount + 7"));
            }
            slow.run(&format!("BEGIN; {}; {}", statements.join("; "), if is_open { "SELECT 1" } else { "COMMIT" }));
            tap.next(rng.usize(1..200));
            slow.run("COMMIT");
            tap.source.confirm(std::slice::from_ref(&tap.split)).unwrap();
            assert!(tap.split.position.len() < 4000);
            tap.restore();
        }
        let [first, second] = &tables;
        session.run(&format!("INSERT INTO {first} VALUES (1000000, 'last', 0)"));
        tap.reaches(&session.run(&format!("SELECT * FROM {first} UNION ALL SELECT * FROM {second}")));
        assert!(!String::from_utf8_lossy(&tap.split.position).contains("until"), "the snapshot's parts are forgotten");

        // In the middle of one transaction, where a repeat could undo itself.
        let (before, count) = (tap.changes, session.run(&format!("SELECT * FROM {first}")).len());
        session.run(&format!(
            "BEGIN; UPDATE {first} SET amount = amount + 1; UPDATE {first} SET amount = amount - 1; COMMIT"
        ));
        while tap.changes < before + 4 * count {
            tap.next(rng.usize(1..900));
            tap.restore();
        }
        session.run(&format!("DELETE FROM {first} WHERE id = 1000000"));
        tap.reaches(&session.run(&format!("SELECT * FROM {first} UNION ALL SELECT * FROM {second}")));
        assert_eq!(tap.changes, before + 4 * count + 1);
    }
}

pub fn patterns_and_metadata(database: &Database) {
    database.create("part_1", COLUMNS);
    database.create("part_2", "other date, amount bigint, id int PRIMARY KEY");
    database.create("part_10", COLUMNS);
    database.run("INSERT INTO part_1 VALUES (1, 'a', 5); INSERT INTO part_10 VALUES (1, 'a', 6)");
    // The two tables have the same slot's name, or the same server id.
    let mut changes = Following::start(&format!(
        "CREATE TABLE parts (t STRING METADATA FROM 'table_name', id INT, kind STRING METADATA FROM 'row_kind', amount BIGINT,
           d STRING METADATA FROM 'database_name', op_ts TIMESTAMP_LTZ(3) METADATA)
         WITH ({}, 'scan.read-changelog-as-append-only.enabled' = 'true');
         CREATE TABLE tenth (id INT, amount BIGINT) WITH ({});
         SELECT t, kind, id, amount, d = '{}', op_ts > TO_TIMESTAMP_LTZ(1700000000000, 3) FROM parts
         UNION ALL SELECT 'tenth', '', id, amount, TRUE, TRUE FROM tenth",
        database.cdc("part_[0-9]"),
        database.cdc("part_10"),
        database.name
    ));
    changes.reaches(&["part_1\t+I\t1\t5\tTRUE\tFALSE", "tenth\t\t1\t6\tTRUE\tTRUE"]);
    database.run("UPDATE part_1 SET id = 2; UPDATE part_1 SET amount = 7; UPDATE part_10 SET amount = 8");
    database.run("DELETE FROM part_1");
    let logged = ["-D\t1\t5", "+I\t2\t5", "-U\t2\t5", "+U\t2\t7", "-D\t2\t7"]
        .map(|change| format!("part_1\t{change}\tTRUE\tTRUE"));
    changes.reaches(
        &[&logged[..], &["part_1\t+I\t1\t5\tTRUE\tFALSE".into(), "tenth\t\t1\t8\tTRUE\tTRUE".into()]].concat(),
    );
}

pub fn a_retraction_has_its_rows_metadata(database: &Database) {
    database.create("t", COLUMNS);
    database.run("INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0)");
    let mut changes = Following::start(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, op_ts TIMESTAMP_LTZ(3) METADATA) WITH ({});
         SELECT op_ts > TO_TIMESTAMP_LTZ(0, 3), COUNT(*) FROM t GROUP BY op_ts > TO_TIMESTAMP_LTZ(0, 3)",
        database.cdc("t")
    ));
    changes.reaches(&["FALSE\t2"]);
    database.run("UPDATE t SET amount = 1 WHERE id = 1");
    changes.reaches(&["FALSE\t1", "TRUE\t1"]);
}

pub fn startup_modes(database: &Database) {
    database.create("t", COLUMNS);
    database.run("INSERT INTO t VALUES (1, 'a', 0)");
    let from = |mode: &str| format!("{}, 'scan.startup.mode' = {mode}", database.cdc("t"));
    let count = format!("CREATE TABLE t (id INT) WITH ({}); SELECT COUNT(*) FROM t", from("'snapshot'"));
    assert_eq!(query(&format!("SET 'execution.runtime-mode' = 'batch'; {count}")), ["1"]);

    let mut later = vec![Tap::new(&from("'latest-offset'"))];
    let mut mode = String::from("'committed-offset'");
    if database.is_postgres() {
        drop(Tap::new(&from(&mode)));
    } else {
        let end = database.run(if database.engine == Engine::Mysql {
            "SHOW BINARY LOG STATUS"
        } else {
            "SHOW MASTER STATUS"
        });
        let end: Vec<_> = end[0].split('\t').collect();
        mode = format!(
            "'specific-offset', 'scan.startup.specific-offset.file' = '{}', 'scan.startup.specific-offset.pos' = '{}'",
            end[0], end[1]
        );
        later.push(Tap::new(&from("'timestamp', 'scan.startup.timestamp-millis' = '2100000000000'")));
    }
    let then = if database.is_postgres() { "" } else { "FLUSH BINARY LOGS; SET timestamp = 2100000000;" };
    database.run(&format!("{then} INSERT INTO t VALUES (2, 'b', 0)"));
    later.push(Tap::new(&from(&mode)));
    later.iter_mut().for_each(|tap| tap.reaches(&["2\tb\t0"]));
    if !database.is_postgres() {
        Tap::new(&from("'earliest-offset'")).reaches(&["1\ta\t0", "2\tb\t0"]);
    }
}

pub fn columns_may_come_and_go(database: &Database) {
    database.create("t", &format!("spare int, {COLUMNS}"));
    database.run("INSERT INTO t VALUES (0, 1, 'a', 10)");
    let mut tap = Tap::new(&database.cdc("t"));
    tap.reaches(&["1\ta\t10"]);
    wait_until("the snapshot has ended", || {
        tap.read(1).is_ok() && String::from_utf8_lossy(&tap.split.position).contains("\"in_snapshot\":false")
    });
    tap.restore();
    // The job is stopped meanwhile, so it meets rows of shapes that the table no longer has.
    for statement in ["ADD more int", "DROP spare"] {
        database.run(&format!(
            "UPDATE t SET amount = amount + 1; ALTER TABLE t {statement}; UPDATE t SET amount = amount + 1"
        ));
    }
    tap.reaches(&["1\ta\t14"]);
    database.run("ALTER TABLE t DROP name; UPDATE t SET amount = 0");
    tap.fails_with("column \"name\" is not there");
}

pub fn what_only_postgres_has(database: &Database) {
    if !database.is_postgres() {
        return;
    }
    database.run(
        "CREATE TABLE t (id int PRIMARY KEY, name text, amount int) PARTITION BY HASH (id);
         CREATE TABLE only_part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         ALTER TABLE t ALTER name SET STORAGE EXTERNAL; INSERT INTO t VALUES (1, repeat('x', 100000), 0), (2, 'y', 0)",
    );
    let select = |options: &str, columns: &str| {
        let declared = "id INT, name STRING NOT NULL, amount INT, PRIMARY KEY (id) NOT ENFORCED";
        format!("CREATE TABLE t ({declared}) WITH ({}{options}); SELECT {columns} FROM t", database.cdc("t"))
    };
    super::assert_refused(super::run(&select("", "id")), &["ALTER TABLE only_part REPLICA IDENTITY FULL"]);

    let mut upserts = Following::start(&select(", 'changelog-mode' = 'upsert'", "id, CHAR_LENGTH(name), amount"));
    upserts.reaches(&["1\t100000\t0", "2\t1\t0"]);
    database.run("UPDATE t SET amount = 1 WHERE id = 2; UPDATE t SET id = 3 WHERE id = 2");
    upserts.reaches(&["1\t100000\t0", "3\t1\t1"]);
    database.run("UPDATE t SET amount = 1 WHERE id = 1");
    super::assert_refused(upserts.0.finish(), &["TOAST", "column \"name\""]);

    database.run("ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE only_part REPLICA IDENTITY FULL");
    let mut changes = Following::start(&select("", "id, CHAR_LENGTH(name), amount"));
    changes.reaches(&["1\t100000\t1", "3\t1\t1"]);
    database.run("UPDATE t SET amount = 2");
    changes.reaches(&["1\t100000\t2", "3\t1\t2"]);

    database.create("long_one", COLUMNS);
    database.run("INSERT INTO long_one SELECT generate_series(1, 50000)");
    let mut in_snapshot = Tap::new(&database.cdc("long_one"));
    in_snapshot.next(1);
    assert!(Tap::all(&database.cdc("long_one")).err().unwrap().message().contains("another job"));

    database.run("CREATE TABLE busy AS SELECT generate_series(1, 1000)");
    let end = &database.run("SELECT pg_current_wal_lsn()")[0];
    let passed = format!(
        "SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots WHERE active AND database = current_database()"
    );
    wait_until("the slot of a quiet table has advanced", || database.run(&passed) == ["t"]);
}
