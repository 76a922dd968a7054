//! The `prometheus` sink.

use super::*;
use crate::kafka::Cluster;
use crate::support::{Process, Signal, freshet, run_script};

/// Waits until the series of queries are exactly these, with the labels that the leader adds left out.
#[track_caller]
fn expect(leader: &str, expected: &[&str]) -> Scrape {
    let mut expected = expected.to_vec();
    expected.sort_unstable();
    Scrape::wait(leader, |scrape| {
        let added = regex::Regex::new(r#",?(job_name="job"|table="\w+")"#).unwrap();
        let shown = |(series, value): (&str, f64)| {
            Some(format!("{} {value}", added.replace_all(series.strip_prefix("sql_")?, "").replace("{,", "{")))
        };
        let mut series: Vec<_> = scrape.series().filter_map(shown).collect();
        series.sort();
        series == expected
    })
}

#[test]
fn gauges_follow_the_result_through_a_rescale_a_crash_a_new_leader_and_an_upgrade() {
    let (mut rig, kafka) = (Rig::start(2, &[2, 2]), Cluster::strict());
    let [first, second] = [0, 1].map(|index| coordinator(&rig, index).to_owned());
    kafka.create("orders", 1);
    let script = |column: &str, value: &str| {
        let orders = "orders (region STRING, amount DECIMAL(6, 2))";
        format!(
            "{CHECKPOINTS} {}
             CREATE TABLE small (region STRING, amount DECIMAL(8, 2){column}) WITH ('connector' = 'prometheus');
             CREATE TABLE once (answer INT) WITH ('connector' = 'prometheus', 'metric-name' = 'fixed');
             EXECUTE STATEMENT SET BEGIN
               INSERT INTO small SELECT region, SUM(amount){value} FROM orders GROUP BY region HAVING COUNT(*) < 3;
               INSERT INTO once VALUES (42);
             END;",
            kafka.table(orders, "topic=orders format=csv scan.startup.mode=earliest-offset")
        )
    };
    let send = |lines| kafka.send("orders", 0, lines);
    let (fixed, asia) = ("fixed_answer{} 42", r#"small_amount{region="asia"} 7"#);
    rig.client.submit("job", &script("", ""), &["--parallelism", "3"]).succeeded();
    send("eu,1.25\nus,2\neu,1.25\nasia,7\nnull,\n");
    expect(&first, &[fixed, asia, r#"small_amount{region="eu"} 2.5"#, r#"small_amount{region="us"} 2"#]);

    rig.client.run(&["rescale", "job", "--parallelism", "2"]).succeeded();
    rig.wait_for_checkpoint("job", 2);
    send("eu,1\n");
    expect(&first, &[fixed, asia, r#"small_amount{region="us"} 2"#]);

    let busy = rig.wait_for_checkpoint("job", 2)["workers"][0].clone();
    rig.workers.retain(|(address, _)| busy != *address);
    send("us,3\n");
    expect(&first, &[fixed, asia, r#"small_amount{region="us"} 5"#]);

    rig.coordinators[0].signal(Signal::TERM);
    send("us,1\n");
    expect(&second, &[fixed, asia]);

    let edited = script(", big BOOLEAN", ", SUM(amount) > 5");
    Process::with_input(&mut rig.client.command(&["upgrade", "job", "-"]), &edited).finish().succeeded();
    send("mars,9\n");
    let upgraded = [fixed, asia, r#"small_amount{region="mars"} 9"#, r#"small_big{region="mars"} 1"#];
    expect(&second, &upgraded);
    rig.client.run(&["stop", "job"]).succeeded();
    expect(&second, &[]);
    rig.client.run(&["start", "job"]).succeeded();
    expect(&second, &upgraded);
}

#[test]
fn labels_stay_text_and_rows_that_share_them_are_one_gauge() {
    let (rig, kafka) = (Rig::start(1, &[3]), Cluster::strict());
    let leader = coordinator(&rig, 0);
    kafka.create("readings", 1);
    let script = format!(
        "{CHECKPOINTS} {}
         CREATE TABLE levels (name STRING, v DOUBLE) WITH ('connector' = 'prometheus');
         INSERT INTO levels SELECT name, MAX(v) / MAX(d) FROM readings GROUP BY name, id HAVING COUNT(*) = 1;",
        kafka.table(
            "readings (name STRING, id INT, v DOUBLE, d DOUBLE)",
            "topic=readings format=json scan.startup.mode=earliest-offset"
        )
    );
    rig.client.submit("job", &script, &[]).succeeded();
    let send = |name: Value, id: u32, v: f64, d: f64| {
        kafka.send("readings", 0, &format!("{}\n", serde_json::json!({ "name": name, "id": id, "v": v, "d": d })));
    };
    send("a\"} 1\nfreshet_leader{x=\"\\é".into(), 1, 1.0, 0.0);
    send(Value::Null, 1, 0.0, 0.0);
    send("shared".into(), 1, 1.0, 1.0);
    let (awkward, nameless) = (r#"levels_v{name="a\"} 1\nfreshet_leader{x=\"\\é"} inf"#, "levels_v{} NaN");
    expect(leader, &[awkward, nameless, r#"levels_v{name="shared"} 1"#]);
    send("shared".into(), 2, 2.0, 1.0);
    expect(leader, &[awkward, nameless, r#"levels_v{name="shared"} 2"#]);
    // The second row leaves the result, and the first is still in it.
    send("shared".into(), 2, 2.0, 1.0);
    expect(leader, &[awkward, nameless, r#"levels_v{name="shared"} 1"#]);
    rig.client.run(&["rescale", "job", "--parallelism", "1"]).succeeded();
    rig.wait_for_checkpoint("job", 1);
    super::prometheus::assert_well_formed(&expect(leader, &[awkward, nameless, r#"levels_v{name="shared"} 1"#]));
}

#[test]
fn a_table_past_its_limits_fails_the_job_and_run_says_that_nothing_is_shown() {
    let folder = tempfile::tempdir().unwrap();
    let script = |rows: u32, label: &str| {
        format!(
            "CREATE TABLE ids (id INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000',
               'fields.id.kind' = 'sequence', 'fields.id.start' = '1', 'fields.id.end' = '{rows}');
             CREATE TABLE shown (name STRING, a INT, b INT) WITH ('connector' = 'prometheus');
             INSERT INTO shown SELECT {label} || CAST(id AS STRING), id, id FROM ids;"
        )
    };
    let most = run_script(folder.path(), &script(5000, "''"), &[]).succeeded();
    assert!(most.stderr.contains("the gauges of table \"shown\" are shown nowhere"), "{}", most.stderr);
    let long = run_script(folder.path(), &script(1000, "REPEAT('x', 2000)"), &[]);
    assert!(long.code == Some(1) && long.stderr.contains("more than 2 MiB"), "{long:?}");

    let rig = Rig::start(1, &[1]);
    let failed = rig.client.submit("job", &script(5001, "''"), &["--wait"]);
    assert!(failed.stderr.contains("table \"shown\": it has more than 10000 series"), "{failed:?}");
    let scrape = Scrape::of(coordinator(&rig, 0));
    let left: Vec<_> = scrape.series().filter(|(series, _)| series.contains("job_name")).collect();
    assert_eq!(left, [(r#"freshet_job_failed{job_name="job"}"#, 1.0)]);
}

#[test]
fn check_refuses_what_cannot_be_a_gauge() {
    for (table, option, values, expected) in [
        ("`my gauges` (n INT)", "", "1", "set 'metric-name'"),
        ("t (n INT)", ", 'metric-name' = 'a{b}'", "1", "\"metric-name\" must be up to 100 ASCII letters"),
        ("t (n INT)", ", 'metric-name' = '${secret:a}'", "1", "cannot be a secret"),
        ("t (`a-b` INT)", "", "1", "column \"a-b\" has no name that Prometheus takes"),
        ("t (`__name__` STRING, n INT)", "", "'up', 1", "column \"__name__\" has no name"),
        ("t (job_name STRING, n INT)", "", "'other', 1", "reserved label"),
        ("t (k INT PRIMARY KEY NOT ENFORCED, s STRING, n INT)", "", "1, 'a', 1", "column \"s\" is neither a label nor"),
        ("t (k BYTES PRIMARY KEY NOT ENFORCED, n INT)", "", "X'00', 1", "column \"k\" cannot be a label"),
        ("t (s STRING)", "", "'a'", "needs a numeric column"),
    ] {
        let name = table.split(" (").next().unwrap();
        let script = format!(
            "CREATE TABLE {table} WITH ('connector' = 'prometheus'{option}); INSERT INTO {name} VALUES ({values});"
        );
        let checked = Process::with_input(freshet().args(["check", "-"]), &script).finish();
        assert!(checked.code == Some(2) && checked.stderr.contains(expected), "{script}\n{}", checked.stderr);
    }
}

#[test]
fn a_new_job_has_no_gauge_of_the_last_one_with_its_name() {
    let rig = Rig::start(1, &[1]);
    let tables = "CREATE TABLE ticks (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20');
        CREATE TABLE one (n INT) WITH ('connector' = 'prometheus');";
    let script = format!("{CHECKPOINTS} {tables} INSERT INTO one SELECT MAX(n * 0 + 1) FROM ticks");
    rig.client.submit("job", &script, &[]).succeeded();
    expect(coordinator(&rig, 0), &["one_n{} 1"]);
    rig.client.run(&["cancel", "job"]).succeeded();
    let _waiting =
        Process::with_input(&mut rig.client.command(&["submit", "-", "--name=job", "--parallelism=2"]), &script);
    rig.client.wait_for_status("job", |status| status["waiting"].is_string());
    expect(coordinator(&rig, 0), &[]);
}
