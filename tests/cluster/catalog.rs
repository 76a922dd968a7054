//! The shared catalog, lineage and parameters, as the shell, scripts and the API see them.

use std::fs;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::api::{call, post};
use super::rig::Rig;
use crate::support::cluster::{Client, coordinator};
use crate::support::{Finished, Process, Signal, committed_lines, copy_folder, repository, run_script, wait_until};

const SHARED: &str = "
    CREATE FUNCTION net(gross INT) RETURN gross - 1;
    CREATE TABLE orders (item STRING, qty INT, shop INT, note STRING)
      WITH ('connector' = 'datagen', 'rows-per-second' = '20', 'fields.qty.min' = '1', 'fields.qty.max' = '9');
    CREATE VIEW sold AS SELECT item, net(qty) AS n, shop FROM orders;
    CREATE DATABASE reports;
    CREATE TABLE reports.totals (item STRING, total BIGINT) WITH ('connector' = 'blackhole');
";

const JOB: &str = "SET 'execution.checkpointing.interval' = '200 ms';
    INSERT INTO reports.totals SELECT item, SUM(n) FROM sold WHERE shop > :least GROUP BY item";

const LINEAGE: &str = "\
  reads orders: item, qty, shop
  uses view sold
  uses function NET
  writes reports.totals
    item <- orders.item
    total <- orders.qty
    filter by orders.shop
";

fn with_input(client: &Client, arguments: &[&str], input: &str) -> Finished {
    Process::with_input(&mut client.command(arguments), input).finish()
}

fn shell(rig: &Rig, input: &str) -> Finished {
    with_input(&rig.client, &["sql"], input)
}

fn lineage(rig: &Rig, arguments: &[&str]) -> String {
    rig.client.run(&[&["lineage"], arguments].concat()).succeeded().stdout
}

#[track_caller]
fn assert_says(finished: &Finished, code: i32, phrases: &[&str]) {
    let says_all = phrases.iter().all(|phrase| finished.stderr.contains(phrase));
    assert!(finished.code == Some(code) && says_all, "{finished:?}");
}

#[test]
fn jobs_share_it_and_guard_what_they_use_through_a_change_of_leader() {
    let mut rig = Rig::start(2, &[2]);
    shell(&rig, SHARED).succeeded();
    rig.client.submit("sums", JOB, &["--param", "least=5", "--parallelism=1"]).succeeded();
    rig.wait_for_checkpoint("sums", 1);
    let (leader, standby) = rig.client.coordinators.split_once(',').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
    let adding = json!({"script": {"sql": "ALTER TABLE orders ADD extra INT"}, "request_id": "once"});
    rig.client.coordinators = leader;
    let added = post(&rig, "catalog/statements", adding.clone());
    let users =
        json!([{"kind": "view", "name": "sold", "affected": null}, {"kind": "job", "name": "sums", "affected": null}]);
    assert_eq!((added.0, &added.1[0]["changes"][0]["used_by"]), (200, &users));
    let before = call(&rig, "GET", "catalog", "");

    rig.coordinators.remove(0).signal(Signal::KILL);
    rig.client.coordinators = standby;
    rig.wait_for_checkpoint("sums", 1);
    assert_eq!(post(&rig, "catalog/statements", adding), added, "its answer might have been lost");
    assert_eq!(call(&rig, "GET", "catalog", ""), before);
    assert_eq!(lineage(&rig, &["--job", "sums"]), format!("job sums (running)\n  {LINEAGE}"));
    let about = lineage(&rig, &["orders.qty"]);
    assert!(about.ends_with("writes reports.totals\n    total <- orders.qty\nshared views: sold\n"), "{about}");
    assert_says(&rig.client.run(&["lineage", "orders.qyt"]), 2, &["did you mean \"qty\""]);

    assert_says(&shell(&rig, "ALTER TABLE orders DROP note;"), 0, &["job \"sums\"", "not affected"]);
    assert_says(&shell(&rig, "ALTER TABLE orders DROP qty;"), 2, &["option \"fields.qty.max\""]);
    assert_says(&shell(&rig, "ALTER TABLE orders DROP shop;"), 1, &["job \"sums\"", "view \"sold\"", "catalog.force"]);
    rig.client.run(&["stop", "sums"]).succeeded();
    assert_says(&shell(&rig, "DROP DATABASE reports CASCADE;"), 1, &["job \"sums\" uses table \"reports.totals\""]);
    let forced = "SET 'freshet.catalog.force' = 'true'; DROP FUNCTION net;";
    assert_says(&shell(&rig, forced), 0, &["job \"sums\"", "it is dropped"]);
    assert_says(&shell(&rig, "SELECT * FROM sold;"), 2, &["in view \"sold\": unknown function \"NET\""]);
    rig.client.run(&["start", "sums"]).succeeded();
    rig.wait_for_checkpoint("sums", 1);
    rig.client.run(&["cancel", "sums"]).succeeded();
    shell(&rig, "DROP DATABASE reports CASCADE;").succeeded();
}

#[test]
fn a_table_with_a_mistake_in_its_options_is_not_shared() {
    let rig = Rig::start(1, &[]);
    let misspelt = "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', 'rows-per-secnod' = '1');";
    assert_says(&shell(&rig, misspelt), 2, &["did you mean \"rows-per-second\"", "^^^"]);
    shell(&rig, &(misspelt.replace("secnod", "second") + "CREATE TABLE pattern (n INT);")).succeeded();
    assert_says(&shell(&rig, "ALTER TABLE t SET ('rows-per-second' = 'fast');"), 2, &["rows-per-second"]);
}

#[test]
fn of_a_submission_and_a_drop_of_its_table_only_one_succeeds() {
    let rig = Rig::start(1, &[]);
    // It takes long enough to plan for the drop to come in between.
    let list = Vec::from_iter((0..10_000).map(|n| n.to_string())).join(", ");
    for round in 0..4 {
        let ddl = |sql: String| post(&rig, "catalog/statements", json!({"script": {"sql": sql}})).0;
        assert_eq!(ddl(format!("CREATE TABLE t{round} (n INT) WITH ('connector' = 'datagen')")), 200);
        let sql =
            format!("CREATE TABLE s WITH ('connector' = 'blackhole') AS SELECT n FROM t{round} WHERE n IN ({list})");
        let job = json!({"name": format!("job{round}"), "script": {"sql": sql}});
        let mut answers = std::thread::scope(|scope| {
            let submitted = scope.spawn(|| post(&rig, "jobs", job).0);
            (0..round).for_each(|_| drop(call(&rig, "GET", "jobs", "")));
            [ddl(format!("DROP TABLE t{round}")), submitted.join().unwrap()]
        });
        answers.sort_unstable();
        assert!(matches!(answers, [200, 400 | 409]), "{answers:?}");
    }
}

#[test]
fn lineage_and_parameters_follow_a_jobs_versions() {
    let rig = Rig::start(1, &[1]);
    shell(&rig, SHARED).succeeded();
    assert_says(&rig.client.submit("sums", JOB, &[]), 2, &["\"least\" has no value", "^^^^^^"]);
    assert_says(
        &rig.client.submit("sums", JOB, &["--param=least=1", "--param=lest=2"]),
        2,
        &["did you mean \"least\""],
    );
    rig.client.submit("sums", JOB, &["--param=least=5"]).succeeded();
    rig.wait_for_checkpoint("sums", 1);
    let edited = JOB.replace("sold WHERE shop", "(SELECT item, qty - 1 AS n FROM orders) WHERE n");
    with_input(&rig.client, &["upgrade", "sums", "-", "--param=least=6", "--allow-state-loss"], &edited).succeeded();
    let diff = rig.client.run(&["diff", "sums"]).succeeded().stdout;
    assert!(diff.contains("--- Parameter: least = \"5\"\n+-- Parameter: least = \"6\"\n"), "{diff}");
    assert_eq!(lineage(&rig, &["sold"]), "");
    rig.client.run(&["rollback", "sums", "--allow-state-loss"]).succeeded();
    assert!(lineage(&rig, &["sold"]).ends_with(LINEAGE));
}

#[test]
fn only_the_shells_lasting_ddl_changes_it() {
    let rig = Rig::start(1, &[2]);
    let file = |name: &str| {
        format!("'connector' = 'filesystem', 'format' = 'csv', 'path' = '{}'", rig.folder().join(name).display())
    };
    let input = format!(
        "CREATE DATABASE d; USE d; CREATE TEMPORARY VIEW three AS SELECT * FROM (VALUES 1, 2, 3) AS t (n);
         SET 'pipeline.name' = :name;
         CREATE TABLE numbers WITH ({}) AS SELECT n FROM three WHERE n > :n;
         SHOW TABLES;",
        file("numbers")
    );
    let shown = with_input(&rig.client, &["sql", "--param=n=1", "--param=name=fill"], &input).succeeded();
    assert_eq!(shown.table(), ["numbers", "three"]);
    rig.client.wait_for_status("fill", |status| status["state"] == "finished");
    assert!(lineage(&rig, &["d.numbers"]).contains("writes d.numbers\n"));

    let own = format!(
        "USE d; DROP TABLE numbers; CREATE TABLE numbers (s STRING) WITH ({}); INSERT INTO numbers VALUES :s",
        file("own")
    );
    rig.client.submit("own", &own, &["--wait", "--param=s=x'); DROP TABLE numbers; --"]).succeeded();
    assert_eq!(committed_lines(&rig.folder().join("own")), ["\"x'); DROP TABLE numbers; --\""]);
    assert_eq!(shell(&rig, "SELECT * FROM d.numbers;").succeeded().table(), ["2", "3"]);

    let outdated = "CREATE TEMPORARY VIEW v AS SELECT * FROM d.numbers;\nDROP TABLE d.numbers;\nSELECT 1;\nSELECT 2;\n";
    let outdated = shell(&rig, outdated);
    assert_says(&outdated, 2, &["is forgotten: CREATE TEMPORARY VIEW v"]);
    assert_eq!(outdated.table(), ["2"]);
}

#[test]
fn a_request_is_whole_or_nothing_and_requests_take_turns() {
    let rig = Rig::start(1, &[]);
    let run = |sql: &str, dry_run: bool| {
        post(&rig, "catalog/statements", json!({"script": {"sql": sql}, "dry_run": dry_run}))
    };
    assert_eq!(run("CREATE TABLE t (n INT); CREATE VIEW v AS SELECT m FROM t", false).0, 400);
    assert_eq!(run("CREATE TABLE t (n INT)", true).0, 200);
    assert_eq!(run("CREATE TABLE t (n INT)", false).1[0]["version"], 1);
    std::thread::scope(|scope| {
        for number in 0..8 {
            scope.spawn(move || assert_eq!(run(&format!("ALTER TABLE t ADD c{number} INT"), false).0, 200));
        }
    });
    let catalog = &call(&rig, "GET", "catalog", "").1[0];
    assert_eq!((&catalog["version"], catalog["tables"][0]["columns"].as_array().unwrap().len()), (&json!(9), 9));
}

#[test]
fn a_stored_password_is_never_shown() {
    // No job runs, since there is no worker.
    let rig = Rig::start(1, &[]);
    let options =
        "'connector' = 'jdbc', 'url' = 'jdbc:postgresql://127.0.0.1:1/db', 'table-name' = 't', 'username' = 'ann'";
    let create = format!("CREATE TABLE people (id INT) WITH ({options}, 'password' = 'correct-horse');");
    let copy =
        format!("CREATE TABLE own (id INT) WITH ({options}, 'password' = :pw); INSERT INTO own SELECT * FROM people");
    let mut said = vec![shell(&rig, &create).succeeded(), shell(&rig, &create)];
    said.push(rig.client.submit("copy", &copy, &["--param=pw=correct-horse"]).succeeded());
    said.push(shell(&rig, "SHOW CREATE TABLE people; DESCRIBE people; EXPLAIN SELECT * FROM people;").succeeded());
    said.push(shell(&rig, "SELECT * FROM people /*+ OPTIONS('url' = 'jdbc:postgresql://127.0.0.1:2/db') */;"));
    assert_says(&said[4], 2, &["\"url\" cannot be changed"]);
    let routes = ["catalog", "lineage", "audit", "jobs/copy/versions/1", "jobs/copy/logs"];
    let answers: Vec<_> = routes.map(|route| call(&rig, "GET", route, "")).into();
    assert!(answers.iter().all(|(status, _)| *status == 200), "{answers:?}");
    assert_eq!(answers[0].1[0]["tables"][0]["options"]["password"], "******");
    assert!(answers[2].1[0].to_string().contains("created table people"));
    let all = format!("{said:?} {answers:?} {}", rig.coordinators[0].stderr());
    assert!(!all.contains("correct-horse"), "{all}");
}

#[test]
fn check_asks_the_cluster_only_for_a_name_that_a_script_lacks() {
    let rig = Rig::start(1, &[]);
    shell(&rig, SHARED).succeeded();
    with_input(&rig.client, &["check", "-", "--param=least=1"], JOB).succeeded();
    assert!(with_input(&rig.client, &["explain", "-"], "SELECT n FROM sold").succeeded().stdout.contains("orders"));
    assert_says(&with_input(&rig.client, &["check", "-"], "SELECT qyt FROM orders"), 2, &["did you mean \"qty\""]);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let silent = Client { coordinators: listener.local_addr().unwrap().to_string() };
    for (script, code) in [("CREATE VIEW v AS SELECT 1 AS n; SELECT n FROM v", 0), ("SELECT t.n FROM (VALUES 1)", 2)] {
        assert_eq!(with_input(&silent, &["check", "-"], script).code, Some(code));
    }
    assert!(listener.accept().is_err(), "it connected");
}

#[test]
fn run_takes_parameters() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.csv"), "2027-01-03,1\n2027-01-04,2\n2027-01-04,3\n").unwrap();
    let script = "SET 'execution.runtime-mode' = :mode;
        CREATE TABLE sales (dt DATE, n INT) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = :path);
        CREATE TABLE daily (n INT, dt DATE) PARTITIONED BY (dt) WITH ('connector' = 'filesystem', 'format' = 'csv', 'path' = 'out');
        INSERT OVERWRITE daily PARTITION (dt = :day) SELECT SUM(n) * :factor FROM sales WHERE dt = :day";
    let values = ["--param=mode=batch", "--param=path=in.csv", "--param=day=2027-01-04", "--param=factor=10"];
    run_script(folder.path(), script, &values).succeeded();
    assert_eq!(committed_lines(&folder.path().join("out/dt=2027-01-04")), ["50"]);
}

/// Each folder of `tests/upgrade/catalogs` is the storage of a cluster that an earlier build ran. `FIXTURE=NAME` makes
/// this test write that folder first. Once a release has written a folder, it is never written again.
#[test]
fn every_committed_catalog_opens() {
    let fixtures = repository().join("tests/upgrade/catalogs");
    let stop = |rig: &mut Rig| {
        rig.coordinators[0].signal(Signal::TERM);
        rig.coordinators.remove(0).finish();
    };
    if let Ok(name) = std::env::var("FIXTURE") {
        let mut rig = Rig::start(1, &[]);
        let more =
            "CREATE CATALOG other WITH ('type' = 'generic_in_memory', 'default-database' = 'first'); USE CATALOG other;
            SET 'table.exec.legacy-cast-behaviour' = 'ENABLED'; CREATE FUNCTION number(s STRING) RETURN CAST(s AS INT);
            CREATE VIEW texts (s) AS VALUES '7', 'x'; CREATE VIEW numbers AS SELECT number(s) AS n FROM texts;";
        let (status, _) =
            post(&rig, "catalog/statements", json!({"script": {"sql": SHARED.to_owned() + more}, "request_id": "1"}));
        assert_eq!(status, 200);
        rig.client.submit("sums", JOB, &["--param=least=5", "--parallelism=1"]).succeeded();
        stop(&mut rig);
        for kept in ["lease", "jobs", "documents/catalog"] {
            copy_folder(&rig.storage().join(kept), &fixtures.join(&name).join(kept));
        }
    }
    let folders: Vec<_> = fs::read_dir(&fixtures).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!folders.is_empty());
    for fixture in folders {
        let mut rig = Rig::start(1, &[]);
        stop(&mut rig);
        fs::remove_dir_all(rig.storage()).unwrap();
        copy_folder(&fixture, &rig.storage());
        rig.coordinators
            .push(Process::spawn(&mut coordinator(rig.storage().to_str().unwrap(), &rig.client.coordinators)));
        wait_until("there is a leader", || rig.client.json(&["jobs"]).is_some());
        rig.add_worker(2);
        assert_eq!(shell(&rig, "USE CATALOG other; SELECT * FROM numbers;").succeeded().table(), ["7", "\\N"]);
        assert!(lineage(&rig, &["sold"]).ends_with(LINEAGE));
        let version: Value = call(&rig, "GET", "jobs/sums/versions/1", "").1.remove(0);
        assert_eq!(version["parameters"], json!({"least": "5"}));
        with_input(&rig.client, &["check", "-", "--param=least=1"], JOB).succeeded();
    }
}
