//! Makes an edit mid-stream, and compares what follows with what the report promised.
//!
//! The promise is written as a query that is never edited. Every table has an `id` that counts its rows, and the edit
//! comes after [`STOP`] of them, so "covers only rows from now on" is `FILTER (WHERE id >= 60)`. From the edit on, both
//! jobs must make the same net changes: the same inserts, and retractions of the very same rows.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{Finished, run_script};

const ROWS: usize = 120;
const STOP: usize = 60;
/// The rows between one edit and the next.
const STEP: usize = 15;

pub const TABLES: &str = "
CREATE TABLE orders (
  id INT, customer INT, product STRING, price INT, cost DECIMAL(6, 2), note VARCHAR(20), ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '2' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'orders.json', 'format' = 'json');
CREATE TABLE parcels (
  id INT, customer INT, product STRING, weight INT, carrier STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts
) WITH ('connector' = 'filesystem', 'path' = 'parcels.json', 'format' = 'json');
CREATE TABLE accounts (
  customer INT, id INT, city STRING, credit INT, tier STRING, PRIMARY KEY (customer) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = 'accounts.json', 'format' = 'debezium-json');
CREATE TABLE visits (id INT, page STRING, seconds INT) WITH ('connector' = 'filesystem', 'path' = 'visits.csv', 'format' = 'csv');
CREATE TABLE labels (product STRING, label STRING) WITH ('connector' = 'filesystem', 'path' = 'labels.csv', 'format' = 'csv');
CREATE TABLE one (a STRING, b BIGINT) WITH ('connector' = 'print', 'print-identifier' = 'one');
CREATE TABLE two (a STRING, b BIGINT) WITH ('connector' = 'print', 'print-identifier' = 'two');
CREATE TABLE keyed (a STRING PRIMARY KEY NOT ENFORCED, b BIGINT) WITH ('connector' = 'print', 'print-identifier' = 'keyed');
";

pub fn write_tables(folder: &Path) {
    let mut rng = Rng::with_seed(7);
    let write = |name: &str, lines: Vec<String>| fs::write(folder.join(name), lines.join("\n") + "\n").unwrap();
    let event = |id: usize, rng: &mut Rng| {
        json!({
            "id": id, "customer": rng.u8(..8), "product": (["tea", "jam", "oil", "rye"][rng.usize(..4)]),
            "price": rng.u8(1..12), "cost": f64::from(rng.u16(..400)) / 4.0, "note": format!("n{id}"),
            "weight": rng.u8(1..9), "carrier": format!("c{}", rng.u8(..3)), "channel": format!("web{}", id % 3),
            "box": { "depth": id % 7, "size": { "width": id % 5, "height": id % 3 } }, "extras": { "tip": id % 4 },
            "ts": format!("2025-01-01 00:{:02}:{:02}", id / 60, id % 60),
        })
    };
    for name in ["orders.json", "parcels.json"] {
        write(name, (0..ROWS).map(|id| event(id, &mut rng).to_string()).collect());
    }
    write("visits.csv", (0..ROWS).map(|id| format!("{id},p{},{}", rng.u8(..5), rng.u8(..30))).collect());
    write("labels.csv", ["tea,drink", "jam,spread", "oil,fat"].map(String::from).into());

    let (mut live, mut changes, mut id) = (BTreeMap::<u8, Value>::new(), Vec::new(), 0);
    while id < ROWS {
        let customer = rng.u8(..16);
        let row = json!({
            "customer": customer, "id": id, "city": format!("city{}", rng.u8(..3)), "credit": rng.u8(..4), "tier": format!("t{}", rng.u8(..9)),
        });
        // An update is two rows, which must not lie on both sides of a stop.
        let change = match live.remove(&customer) {
            Some(old) if id % STEP == STEP - 1 || rng.u8(..4) == 0 => json!({ "op": "d", "before": old }),
            old => {
                live.insert(customer, row.clone());
                json!({ "op": if old.is_some() { "u" } else { "c" }, "before": old, "after": row })
            }
        };
        id += 1 + usize::from(change["op"] == "u");
        changes.push(change.to_string());
    }
    write("accounts.json", changes);
}

/// Runs on `storage` until each reader has read `rows` more, or to the end.
pub fn resume(
    folder: &Path,
    script: &str,
    storage: &str,
    parallelism: usize,
    rows: Option<usize>,
    more: &[&str],
) -> Finished {
    let (setting, rows) = (format!("parallelism.default={parallelism}"), rows.map(|rows| rows.to_string()));
    let mut arguments = [&["--storage", storage, "--set", &setting], more].concat();
    arguments.extend(rows.iter().flat_map(|rows| ["--stop-after-rows", rows]));
    run_script(folder, script, &arguments)
}

/// Metrics name the operators of the graph that runs, which has nodes that no planner made.
fn assert_can_be_shown(storage: &Path) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let saved = runtime.block_on(freshet_coordinator::Saved::open(storage.to_str().unwrap())).unwrap();
    let graph = freshet_upgrade::stored_graph(&saved.checkpoint).unwrap();
    assert!(freshet_sql::label_operators(&graph).iter().all(|label| label.number > 0));
}

/// The weight and the row of each change of a result, or of a printed table, whose name then starts the row.
fn changes(run: &Finished) -> Vec<(i64, String)> {
    let change = |line: &str| {
        let (kind, row) = match line.split_once("> ") {
            Some((table, change)) => (change, format!("{} {}", table.split(':').next()?, change.get(2..)?)),
            None => (line, line.get(3..)?.to_owned()),
        };
        Some((
            ["+I", "+U", "-U", "-D"]
                .iter()
                .position(|own| kind.starts_with(own))
                .map(|at| if at < 2 { 1 } else { -1 })?,
            row,
        ))
    };
    run.stdout.lines().filter_map(change).collect()
}

pub fn net_changes(run: &Finished) -> BTreeMap<String, i64> {
    let mut net = BTreeMap::new();
    changes(run).into_iter().for_each(|(weight, row)| *net.entry(row).or_default() += weight);
    net.retain(|_, weight| *weight != 0);
    net
}

/// What a table that is written by its first column holds after these runs.
fn by_key(runs: &[Finished]) -> BTreeMap<String, i64> {
    let mut table = BTreeMap::new();
    for (weight, row) in runs.iter().flat_map(changes) {
        let key = row.split(',').next().unwrap_or_default().to_owned();
        _ = if weight > 0 { table.insert(key, row) } else { table.remove(&key) };
    }
    table.into_values().map(|row| (row, 1)).collect()
}

#[derive(Default)]
pub struct Edit {
    versions: Vec<String>,
    promise: Option<String>,
    says: Vec<&'static str>,
    refusal: Option<&'static str>,
}

pub fn job(query: &str) -> Edit {
    Edit { versions: vec![format!("{TABLES}{query};")], ..Edit::default() }
}

pub fn inserts(statements: &[&str]) -> String {
    format!("EXECUTE STATEMENT SET BEGIN {}; END", statements.join("; "))
}

fn replaced(script: &str, pairs: &[(&str, &str)]) -> String {
    pairs.iter().fold(script.to_owned(), |script, (old, new)| {
        assert!(script.contains(old), "{old:?} is not in {script}");
        script.replace(old, new)
    })
}

impl Edit {
    fn last(&self) -> &str {
        self.versions.last().unwrap()
    }

    /// Adds a version, made from the last by these replacements.
    pub fn edit(mut self, pairs: &[(&str, &str)]) -> Self {
        self.versions.push(replaced(self.last(), pairs));
        self
    }

    pub fn becomes(mut self, query: &str) -> Self {
        self.versions.push(format!("{TABLES}{query};"));
        self
    }

    pub fn set(self, key: &str, value: &str) -> Self {
        self.edit(&[("CREATE TABLE orders", &format!("SET '{key}' = '{value}'; CREATE TABLE orders"))])
    }

    /// What the last version is promised to give, as replacements in it. With none, it is as if it had always run.
    pub fn gives(self, pairs: &[(&str, &str)]) -> Self {
        Self { promise: Some(replaced(self.last(), pairs)), ..self }
    }

    pub fn says(mut self, words: &'static str) -> Self {
        self.says.push(words);
        self
    }

    /// It is refused with these words. The promise is then for `--allow-state-loss`.
    pub fn refused(self, words: &'static str) -> Self {
        Self { refusal: Some(words), ..self }
    }

    /// Gives what is wrong.
    fn check(&self, folder: &Path, name: &str) -> Result<(), String> {
        let last = self.versions.len() - 1;
        let run = |script: &str, storage: &str, stage: usize, more: &[&str]| {
            let rows = (stage < last).then_some(if stage == 0 { STOP } else { STEP });
            resume(folder, script, &format!("{name}/{storage}"), [2, 3, 4][stage % 3], rows, more)
        };
        let succeeded = |run: Finished| if run.code == Some(0) { Ok(run) } else { Err(run.stderr) };
        let (mut edited, mut promised) = (Vec::new(), Vec::new());
        for (stage, script) in self.versions.iter().enumerate() {
            let refusal = self.refusal.filter(|_| stage == last);
            if let Some((words, refused)) = refusal.map(|words| (words, run(script, "edited", stage, &[])))
                && (refused.code != Some(2) || !refused.stderr.contains(words))
            {
                return Err(format!("it was not refused with {words:?}:\n{}", refused.stderr));
            }
            edited.push(succeeded(run(script, "edited", stage, refusal.map(|_| "--allow-state-loss").as_slice()))?);
            promised.push(succeeded(run(self.promise.as_deref().unwrap_or(self.last()), "promised", stage, &[]))?);
        }
        assert_can_be_shown(&folder.join(name).join("edited"));
        let report = &edited[last].stderr;
        if let Some(words) = self.says.iter().find(|words| !report.contains(**words)) {
            return Err(format!("the report does not say {words:?}:\n{report}"));
        }
        let is_keyed = self.last().contains("INTO keyed");
        let [got, wanted] =
            [&edited, &promised].map(|runs| if is_keyed { by_key(runs) } else { net_changes(&runs[last]) });
        let only_in = |own: &BTreeMap<String, i64>, other: &BTreeMap<String, i64>| {
            Vec::from_iter(
                own.iter()
                    .filter(|(row, weight)| other.get(*row) != Some(weight))
                    .take(5)
                    .map(|row| format!("{row:?}")),
            )
        };
        match wanted.is_empty() {
            true => Err("nothing is promised after the edit".into()),
            false if got == wanted => Ok(()),
            false => Err(format!("got {:?}\nfor {:?}\n{report}", only_in(&got, &wanted), only_in(&wanted, &got))),
        }
    }
}

pub fn check_all(edits: impl IntoIterator<Item = (&'static str, Edit)>) {
    let folder = tempfile::tempdir().unwrap();
    write_tables(folder.path());
    let failure = |(name, edit): (&str, Edit)| Some(format!("{name}: {}", edit.check(folder.path(), name).err()?));
    let failures: Vec<_> = edits.into_iter().filter_map(failure).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
