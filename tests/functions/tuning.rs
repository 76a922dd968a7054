//! Parallelism, chaining and TTL for single operators, none of which may change a result.

use fastrand::Rng;

use super::{EVENTS, assert_fails, events, table, table_of};
use crate::cluster::rig::{Rig, SLOW};
use crate::recovery::assert_exact;
use crate::support::{Process, freshet, run_script};

/// Most have an operator with keys that is planned without an exchange of its own.
const QUERIES: &[&str] = &[
    "SELECT k, MAX(n) FROM (SELECT k, SUM(v) + 1 AS n FROM events GROUP BY k HAVING COUNT(*) > 1) GROUP BY k",
    "SELECT MOD(n, 3), SUM(n) FROM (SELECT v, COUNT(*) AS n FROM events GROUP BY v) GROUP BY MOD(n, 3)",
    "SELECT a.v, n, m FROM (SELECT v, COUNT(*) * 2 AS n FROM events GROUP BY v) a
       LEFT JOIN (SELECT v, MAX(id) AS m FROM events WHERE k > 0 GROUP BY v) b ON a.v = b.v",
    "SELECT k, window_end, COUNT(DISTINCT v), MAX(s) FROM TUMBLE(
       (SELECT k, v, ts, SUM(v) OVER (PARTITION BY k ORDER BY ts) AS s FROM events), DESCRIPTOR(ts), INTERVAL '20' SECOND)
     GROUP BY k, window_start, window_end",
    "SELECT v, SUM(n) FROM (SELECT v, COUNT(*) AS n FROM events GROUP BY v UNION ALL SELECT v, SUM(k) FROM events GROUP BY v)
     GROUP BY v",
    "SELECT SUM(x * y) FROM (VALUES (1, 2), (3, 4), (5, 6), (7, 8)) t (x, y) WHERE x > 1",
    "SET 'execution.runtime-mode' = 'batch';
     SELECT id, name FROM events JOIN (VALUES (1, 'a'), (2, 'b')) t (k, name) USING (k) ORDER BY id LIMIT 20",
];

fn ids(plan: &str) -> Vec<&str> {
    plan.lines().filter_map(|line| Some(line.rsplit_once(" id=")?.1)).collect()
}

#[test]
fn any_tuning_that_is_accepted_keeps_the_result_even_across_a_restore() {
    let folder = events(80);
    let explain =
        |script: &str| Process::with_input(freshet().current_dir(&folder).args(["explain", "-"]), script).finish();
    for (query, seed) in QUERIES.iter().zip(0..) {
        let (script, mut rng) = (format!("{EVENTS}{query}"), Rng::with_seed(seed));
        let (plan, expected) = (explain(&script).succeeded().stdout, table(folder.path(), &script));
        let mut tuned = || {
            let choices =
                ["parallelism' = '1", "parallelism' = '2", "parallelism' = '3", "chain' = 'false", "ttl' = '1 d"];
            let set = |id: &&str| format!("SET 'freshet.operator.{id}.{}';\n", choices[rng.usize(..choices.len())]);
            let mut settings: Vec<_> = ids(&plan).iter().map(set).collect();
            loop {
                let tuned = settings.concat() + &script;
                let refusal = explain(&tuned).stderr;
                let Some((_, id)) = refusal.split_once("error: operator ") else { return tuned };
                let refused = settings.iter().position(|setting| setting.contains(&id[..16]));
                settings.remove(refused.expect(&refusal));
            }
        };
        let storage = tempfile::tempdir().unwrap();
        let storage = format!("--storage={}", storage.path().display());
        let run = |script: &str, more: &str| {
            run_script(folder.path(), script, &[&storage, "--set=parallelism.default=4", more]).succeeded()
        };
        let (first, second) = (tuned(), tuned());
        let runs = [run(&first, "--stop-after-rows=30"), run(&second, "--set=freshet.batch-rows=3")];
        assert_eq!(table_of(&runs), expected, "{first}\n{second}");
    }
}

#[test]
fn a_running_job_is_tuned_and_stays_exact() {
    let rig = Rig::start(1, &[1, 1, 1]);
    rig.client.submit("job", &rig.script("job", SLOW), &[]).succeeded();
    rig.wait_for_checkpoint("job", 3);
    let plan = || rig.client.run(&["tune", "job"]).succeeded().stdout;
    let before = plan();
    let id = |kind: &str| ids(before.lines().find(|line| line.contains(kind)).unwrap())[0];
    let tune = |settings: &[String]| Process::spawn(rig.client.command(&["tune", "job"]).args(settings)).finish();

    assert_fails(tune(&[format!("{}.ttl=1h", id(" WindowAggregate "))]), 2, "cannot have this TTL");
    // This leaves a worker with no task.
    tune(&[format!("{}.parallelism=2", id(" WindowAggregate ")), format!("{}.parallelism=1", id(" Source "))])
        .succeeded();
    tune(&[format!("{}.chain=false", id(" Sink "))]).succeeded();
    rig.wait_for_checkpoint("job", 3);
    let after = plan();
    assert!(
        after.contains("(at most 2 tasks)") && after.contains("(one task)") && after.contains(" forward]"),
        "{after}"
    );
    assert!(rig.client.run(&["diff", "job"]).succeeded().stdout.contains(".chain' = 'false';"));

    rig.client.run(&["rollback", "job", "--to=1"]).succeeded();
    assert_eq!(plan(), before);
    rig.finish("job");
    assert_exact(rig.folder(), "job");
}

#[test]
fn an_upgrade_keeps_what_was_tuned_until_its_script_says_otherwise() {
    let rig = Rig::start(1, &[1]);
    let script = "SET 'execution.checkpointing.interval' = '200 ms';
        CREATE TABLE numbers (k INT, v INT) WITH ('connector' = 'datagen', 'rows-per-second' = '20');
        CREATE TABLE nowhere (k INT, v INT) WITH ('connector' = 'blackhole');
        INSERT INTO nowhere SELECT k, MAX(v) FROM numbers WHERE v > 1 GROUP BY k";
    rig.client.submit("job", script, &[]).succeeded();
    rig.wait_for_checkpoint("job", 1);
    let aggregate = || {
        let plan = rig.client.run(&["tune", "job"]).succeeded().stdout;
        plan.lines().find(|line| line.contains(" GroupAggregate ")).unwrap().to_owned()
    };
    let upgrade = |script: &str| {
        let upgraded = Process::with_input(&mut rig.client.command(&["upgrade", "job", "-"]), script).finish();
        let upgraded = upgraded.succeeded();
        upgraded.stdout + &upgraded.stderr
    };
    let before = aggregate();
    rig.client.run(&["tune", "job", &format!("{}.ttl=36 h", ids(&before)[0])]).succeeded();

    let said = upgrade(&script.replace("v > 1", "v > 2"));
    let after = aggregate();
    assert!(
        ids(&after) != ids(&before) && after.contains("ttl") && !said.contains("no longer expires"),
        "{after}\n{said}"
    );
    let sql = rig.client.run(&["history", "job", "3"]).succeeded().stdout;
    assert!(sql.contains(&format!("{}.ttl' = '36 h'", ids(&after)[0])), "{sql}");

    let said = upgrade(&format!("SET 'table.exec.state.ttl' = '2 h'; {script}"));
    assert!(said.contains("ttl=36 h no longer applies") && said.contains("after INTERVAL '2' HOUR"), "{said}");
}
