//! A preview of a captured table, beside a job that captures it under the same declaration.

use super::Following;
use crate::cluster::rig::Rig;
use crate::support::database::Database;

pub fn a_preview_leaves_a_capture_alone(database: &Database) {
    database.create("items", "id int PRIMARY KEY");
    database.create("copies", "id int PRIMARY KEY");
    database.run("INSERT INTO items VALUES (1), (2)");
    let items = format!("CREATE TABLE items (id INT) WITH ({});", database.cdc("items"));
    let copies = format!("CREATE TABLE copies (id INT PRIMARY KEY NOT ENFORCED) WITH ({});", database.jdbc("copies"));
    let rig = Rig::start(1, &[1]);
    let preview = || {
        let script = format!("{items} {copies} INSERT INTO copies SELECT id FROM items;");
        // MySQL's log is followed, so only a limit ends it.
        let shown = rig.client.preview(&script, &["--max-rows", "1"]).finish().succeeded();
        assert_eq!(shown.table().len(), 1);
        assert_eq!(shown.stderr.contains("replication slot"), database.is_postgres(), "{}", shown.stderr);
    };
    let traces = || {
        let slots = "SELECT slot_name::text FROM pg_replication_slots WHERE database = current_database()";
        database.is_postgres().then(|| database.run(&format!("{slots} UNION ALL SELECT oid::text FROM pg_publication")))
    };

    preview();
    assert_eq!(traces().unwrap_or_default(), [""; 0]);

    let mut job = Following::start(&format!("{items} SELECT id FROM items;"));
    job.reaches(&["1", "2"]);
    let before = traces();
    preview();
    database.run("INSERT INTO items VALUES (3)");
    job.reaches(&["1", "2", "3"]);
    assert_eq!((traces(), database.run("SELECT id FROM copies")), (before, Vec::new()));
    assert!(!job.0.stderr().contains("restarting"), "{}", job.0.stderr());
}
