//! Random histories of a few small tables. Values come from small ranges, so that keys meet and rows repeat.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

pub const NAMES: [&str; 4] = ["keyed", "other_keyed", "bag", "log"];
/// Tables of inserts with one more column, the event time `ts`. SQLite has it in milliseconds.
pub const EVENTS: [&str; 2] = ["clicks", "visits"];
const COLUMNS: &str = "k INT, v INT, w INT, s STRING";
const MOST_ROWS: usize = 8;

/// The rows that each of [`NAMES`] ends with, and those of [`EVENTS`].
pub struct Tables {
    rows: Vec<Vec<Value>>,
    events: Vec<Vec<Value>>,
}

impl Tables {
    /// Writes each table's changes to `NAME.changes`, and the rows that they leave to `NAME.rows`.
    pub fn write(folder: &Path, rng: &mut Rng) -> Self {
        let lines = |values: &[Value]| values.iter().map(|value| format!("{value}\n")).collect::<String>();
        let table = |name: &&str| {
            let (rows, changes) = history(name, rng);
            fs::write(folder.join(format!("{name}.changes")), lines(&changes)).unwrap();
            fs::write(folder.join(format!("{name}.rows")), lines(&rows)).unwrap();
            rows
        };
        let rows = NAMES.iter().map(table).collect();
        let timed = |name: &&str| {
            let rows = events(rng);
            fs::write(folder.join(format!("{name}.rows")), lines(&rows)).unwrap();
            rows
        };
        Self { rows, events: EVENTS.iter().map(timed).collect() }
    }

    pub fn changelogs(&self) -> String {
        let define = |name: &&str| match *name {
            "log" => definition(name, "", "rows", "json"),
            "bag" => definition(name, "", "changes", "debezium-json"),
            _ => definition(name, ", PRIMARY KEY (k) NOT ENFORCED", "changes", "debezium-json"),
        };
        NAMES.iter().map(define).chain(event_definitions()).collect()
    }

    pub fn snapshots(&self) -> String {
        NAMES.iter().map(|name| definition(name, "", "rows", "json")).chain(event_definitions()).collect()
    }

    pub fn for_sqlite(&self) -> String {
        let mut script = String::new();
        for (name, rows) in NAMES.iter().zip(&self.rows).chain(EVENTS.iter().zip(&self.events)) {
            let is_timed = EVENTS.contains(name);
            let columns = COLUMNS.replace("STRING", if is_timed { "TEXT, ts INT" } else { "TEXT" });
            script += &format!("CREATE TABLE {name} ({columns});\n");
            for row in rows {
                let values =
                    ["k", "v", "w", "s", "millis"].iter().filter_map(|column| Some(row.get(column)?.to_string()));
                script += &format!(
                    "INSERT INTO {name} VALUES ({});\n",
                    values.collect::<Vec<_>>().join(", ").replace('"', "'")
                );
            }
        }
        script
    }
}

fn definition(name: &str, more: &str, file: &str, format: &str) -> String {
    let options = format!("'connector' = 'filesystem', 'path' = '{name}.{file}', 'format' = '{format}'");
    format!("CREATE TABLE {name} ({COLUMNS}{more}) WITH ({options});\n")
}

fn event_definitions() -> [String; 2] {
    let time = ", ts TIMESTAMP(3), WATERMARK FOR ts AS ts - INTERVAL '4' SECOND";
    let latest = "QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY ts DESC) = 1";
    let view = |name| format!("CREATE VIEW latest_{name} AS SELECT * FROM {name} {latest};\n");
    EVENTS.map(|name| definition(name, time, "rows", "json") + &view(name))
}

fn random_row(rng: &mut Rng) -> Value {
    let [k, v, w] = [5, 5, 3].map(|end| {
        let value = rng.i64(0..end);
        (rng.u8(..6) > 0).then_some(value)
    });
    let s = [Some("a"), Some("b"), Some("c"), None][rng.usize(..4)];
    json!({ "k": k, "v": v, "w": w, "s": s })
}

/// Rows at different whole seconds, out of order by less than the watermark's delay, so that none is late.
fn events(rng: &mut Rng) -> Vec<Value> {
    let mut seconds: Vec<i64> = (20..60).filter(|_| rng.bool()).collect();
    seconds.sort_by_cached_key(|second| second + rng.i64(0..4));
    let event = |second: i64| {
        let mut row = random_row(rng);
        (row["ts"], row["millis"]) = (json!(format!("1970-01-01 00:00:{second}")), json!(second * 1000));
        row
    };
    seconds.into_iter().map(event).collect()
}

/// The rows that are left, and the changes that led there.
fn history(name: &str, rng: &mut Rng) -> (Vec<Value>, Vec<Value>) {
    let (mut rows, mut changes): (Vec<Value>, _) = (Vec::new(), Vec::new());
    let is_keyed = name.ends_with("keyed");
    for _ in 0..rng.usize(..40) {
        let mut row = random_row(rng);
        if is_keyed {
            row["k"] = json!(rng.i64(0..8));
        }
        let same_key = rows.iter().position(|old| is_keyed && old["k"] == row["k"]);
        let changed = same_key.or_else(|| (rng.usize(..MOST_ROWS) < rows.len()).then(|| rng.usize(..rows.len())));
        changes.push(match changed {
            None => {
                rows.push(row.clone());
                json!({ "op": "c", "after": row })
            }
            Some(index) if rng.u8(..4) == 0 => json!({ "op": "d", "before": rows.remove(index) }),
            Some(index) => {
                json!({ "op": "u", "before": std::mem::replace(&mut rows[index], row.clone()), "after": row })
            }
        });
    }
    (rows, changes)
}
