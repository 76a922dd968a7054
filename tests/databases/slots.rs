//! What becomes of PostgreSQL's replication slots and publications when their jobs end.

use freshet_connectors::{PathPolicy, Registry, Wanted};
use freshet_plan::Operator;
use freshet_sql::{Outcome, Session};

use super::{Following, assert_refused, query, run};
use crate::cluster::rig::Rig;
use crate::support::database::Database;
use crate::support::{Process, Signal, freshet, run_script, wait_until};

const APPENDS: &str = ", 'scan.read-changelog-as-append-only.enabled' = 'true'";

/// Makes the table, and gives a function that declares it with further options.
fn items(database: &Database) -> impl Fn(&str) -> String {
    database.create("items", "id int PRIMARY KEY");
    database.run("INSERT INTO items VALUES (1), (2)");
    let options = database.cdc("items");
    move |more| format!("CREATE TABLE items (id INT) WITH ({options}{more});")
}

/// How many slots and publications there are.
fn traces(database: &Database) -> String {
    let slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()";
    database.run(&format!("SELECT ({slots}) || ' ' || (SELECT count(*) FROM pg_publication)")).concat()
}

pub fn a_run_without_a_storage_drops_its_slot_however_it_ends(database: &Database) {
    if !database.is_postgres() {
        return;
    }
    let items = items(database);
    let select = |more: &str, query: &str| format!("{} SELECT {query};", items(more));
    let interrupt = |process: Process| {
        process.signal(Signal::INT);
        process.finish().succeeded()
    };

    let mut following = Following::start(&select("", "id FROM items"));
    following.reaches(&["1", "2"]);
    assert_eq!(traces(database), "1 1");
    interrupt(following.0);
    assert_eq!(traces(database), "0 0", "after Ctrl-C");

    assert_refused(run(&select("", "1 / (id - 2) FROM items")), &["zero"]);
    assert_eq!(traces(database), "0 0", "after a failure");

    assert_eq!(query(&select(APPENDS, "id FROM items LIMIT 1")), ["1"]);
    assert_eq!(traces(database), "0 0", "after a LIMIT");

    let missing = format!("CREATE TABLE missing (id INT) WITH ({});", database.cdc("missing"));
    assert_refused(run(&(missing + &select("", "id FROM items UNION ALL SELECT id FROM missing"))), &["has no table"]);
    assert_eq!(traces(database), "0 0", "after another table could not be listed");

    // An open transaction keeps the slot from being complete.
    let mut blocker = database.connect().unwrap();
    blocker.run("BEGIN; SELECT txid_current()");
    let shell = Process::with_input(freshet().arg("sql"), &select("", "id FROM items"));
    wait_until("the slot is being made", || traces(database) == "1 1");
    shell.signal(Signal::INT);
    blocker.run("COMMIT");
    shell.finish().succeeded();
    assert_eq!(traces(database), "0 0", "after Ctrl-C in the shell, while the slot was being made");

    database.run("CREATE PUBLICATION theirs FOR TABLE items");
    assert_refused(run(&select(", 'debezium.publication.name' = 'theirs'", "1 / (id - 2) FROM items")), &["zero"]);
    assert_eq!(traces(database), "0 1", "a publication that is named stays");

    // A job with a storage keeps its slot, which a query of the same table does not replace.
    let folder = tempfile::tempdir().unwrap();
    let script = select("", "id FROM items");
    let resume = |rows| run_script(folder.path(), &script, &["--storage=state", "--stop-after-rows", rows]).succeeded();
    assert_eq!(resume("2").table(), ["1", "2"]);
    database.run("INSERT INTO items VALUES (3)");
    assert_refused(run(&select("", "1 / (id - 2) FROM items")), &["zero"]);
    assert_eq!(traces(database), "1 2");
    let stopped = resume("1");
    assert_eq!(stopped.table(), ["3"]);
    assert!(stopped.stderr.contains("leaves the replication slot"), "{stopped:?}");
}

pub fn queries_drop_their_slots_and_named_jobs_keep_their_own(database: &Database) {
    if !database.is_postgres() {
        return;
    }
    let (items, rig) = (items(database)(""), Rig::start(1, &[4]));
    let insert = format!(
        "SET 'execution.checkpointing.interval' = '200 ms'; {items}
         CREATE TABLE nowhere (id INT) WITH ('connector' = 'blackhole'); INSERT INTO nowhere SELECT id FROM items"
    );
    rig.client.submit("copy", &insert, &["--parallelism=1"]).succeeded();
    rig.wait_for_checkpoint("copy", 1);

    let select =
        format!("SET 'parallelism.default' = '1'; {} SELECT id FROM items;", items.replace("TABLE", "TEMPORARY TABLE"));
    let mut following = Following(Process::with_input(&mut rig.client.command(&["sql"]), &select));
    following.reaches(&["1", "2"]);
    assert_eq!(traces(database), "2 2");
    let mut another = Following(Process::with_input(&mut rig.client.command(&["sql"]), &select));
    another.reaches(&["1", "2"]);
    assert_eq!(traces(database), "3 3");
    drop((following, another));
    wait_until("the queries' slots have gone", || traces(database) == "1 1");

    assert_refused(rig.client.submit("broken", &format!("{items} SELECT 1 / (id - 2) FROM items"), &[]), &["zero"]);
    wait_until("the failed query's slot has gone", || traces(database) == "1 1");

    let said = rig.client.run(&["cancel", "copy"]).succeeded().stderr;
    let slot = database.run("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()").concat();
    assert!(said.contains(&format!("leaves the replication slot \"{slot}\"")), "{said}");
    let checkpoints = rig.client.json(&["checkpoints", "copy"]).unwrap();
    database.run("INSERT INTO items VALUES (3)");
    rig.client.submit("other", &insert, &["--parallelism=1"]).succeeded();
    rig.wait_for_checkpoint("other", 1);
    assert_eq!(traces(database), "2 2", "another job of the same script leaves it alone");
    rig.client.run(&["restore", "copy", "--from", checkpoints[0]["url"].as_str().unwrap()]).succeeded();
    rig.client.wait_for_status("copy", |status| status["rows_read"] == 3);
}

pub fn a_slot_that_another_job_has_made_anew_is_not_dropped(database: &Database) {
    if !database.is_postgres() {
        return;
    }
    let registry = Registry::new(PathPolicy::unrestricted());
    let mut session = Session::new(std::sync::Arc::new(registry.clone()));
    let statements = freshet_sql::split(&(items(database)("") + "SELECT id FROM items")).unwrap();
    let outcome = statements.iter().map(|statement| session.execute(statement).unwrap()).reduce(|_, last| last);
    let Some(Outcome::Job(graph)) = outcome else { panic!("it is a query") };
    let Operator::Source(scan) = &graph.nodes[0].operator else { panic!("it starts with its source") };
    let wanted = Wanted { columns: &scan.columns, ..Wanted::default() };
    let source = registry.open_source(&scan.table, wanted, &graph.settings.environment).unwrap();
    let holder = source.holder().unwrap();

    let [first, second] = [(); 2].map(|()| holder.hold(None).unwrap().0);
    holder.release(&first).unwrap();
    assert_eq!(traces(database), "1 1");
    for _ in 0..2 {
        holder.release(&second).unwrap();
        assert_eq!(traces(database), "0 0");
    }
}
