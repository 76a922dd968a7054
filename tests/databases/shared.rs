//! A `jdbc` catalog in a cluster's shared catalog.

use crate::cluster::rig::Rig;
use crate::support::Process;
use crate::support::database::{Database, PASSWORD, USER};

pub fn a_shared_catalog_keeps_its_password(database: &Database) {
    database.create("people", "id INT PRIMARY KEY");
    database.run("INSERT INTO people VALUES (7)");
    let rig = Rig::start(1, &[1]);
    let shell = |sql: &str| Process::with_input(&mut rig.client.command(&["sql"]), sql).finish();
    let (url, people) = (database.url(), format!("db.{}.people", database.name));
    shell(&format!(
        "CREATE CATALOG db WITH ('type' = 'jdbc', 'base-url' = '{url}', 'username' = '{USER}', 'password' = '{PASSWORD}');
         CREATE VIEW ids AS SELECT id FROM {people};"
    ))
    .succeeded();
    assert_eq!(shell("SELECT * FROM ids;").succeeded().table(), ["7"]);
    let shown = shell(&format!("SHOW CREATE TABLE {people};")).succeeded().stdout;
    assert!(shown.contains("******") && !shown.contains(PASSWORD), "{shown}");
    for (sql, why) in [
        (format!("SELECT * FROM {people} /*+ OPTIONS('url' = '{url}2') */;"), "\"url\" cannot be changed"),
        (format!("CREATE TABLE t WITH ('url' = '{url}2') LIKE {people};"), "\"url\" cannot be changed"),
        ("DROP CATALOG db;".into(), "view \"ids\" uses catalog \"db\""),
    ] {
        let refused = shell(&sql);
        assert!(refused.code != Some(0) && refused.stderr.contains(why), "{refused:?}");
    }
}
