//! When a partition is due to be committed, and the time that its folder's name stands for.

use freshet_data::{Error, Result, Scalar};
use freshet_expr::{Environment, Expr, Zone, call, literal};

use super::ledger::Due;
use crate::filesystem::partition;

/// With the delay, in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Clock(i64),
    Watermark(i64),
    /// A table without partitions is complete only when its input is.
    End,
}

impl Trigger {
    /// For a partition that gets its first rows `now`.
    pub fn due(self, folder: &str, time: &PartitionTime, default_name: &str, now: i64) -> Result<Due> {
        let never = Due::Watermark(i64::MAX);
        match self {
            // Another machine's clock decides, and may be behind this one's.
            Self::Clock(0) => Ok(Due::Clock(i64::MIN)),
            Self::Clock(delay) => Ok(Due::Clock(now + delay)),
            Self::Watermark(delay) => match time.of(folder) {
                Ok(time) => Ok(Due::Watermark(time.saturating_add(delay))),
                Err(_) if time.values(folder).any(|(_, value)| value == default_name) => Ok(never),
                Err(error) => Err(error),
            },
            Self::End => Ok(never),
        }
    }
}

#[derive(Clone)]
pub struct PartitionTime {
    pub keys: Vec<String>,
    pub pattern: Option<String>,
    pub formatter: Option<Expr>,
    pub zone: Zone,
}

impl PartitionTime {
    /// Each key that `folder` has, with its value.
    pub fn values<'a>(&'a self, folder: &'a str) -> impl Iterator<Item = (&'a str, String)> {
        self.keys
            .iter()
            .filter_map(move |key| Some((key.as_str(), String::from_utf8_lossy_owned(partition::value(folder, key)?))))
    }

    /// In milliseconds since 1970.
    pub fn of(&self, folder: &str) -> Result<i64> {
        let values: Vec<_> = self.values(folder).collect();
        let text = match &self.pattern {
            Some(pattern) => fill(pattern, &values),
            None => values.first().map(|(_, value)| value.clone()).unwrap_or_default(),
        };
        let arguments = [literal::string(&text)].into_iter().chain(self.formatter.clone()).collect();
        match call("TO_TIMESTAMP", arguments)?.fold(&Environment::default()).as_literal() {
            Some(&Scalar::Int(wall)) => Ok(self.zone.clone().to_instant(wall)),
            _ => Err(Error::failed(format!("partition {folder}: cannot read \"{text}\" as its time")).with_hint(
                "set 'partition.time-extractor.timestamp-pattern' and 'partition.time-extractor.timestamp-formatter'",
            )),
        }
    }
}

/// Replaces each `$key`, by the longest key that fits. A value stays text, whatever it holds.
fn fill(pattern: &str, values: &[(&str, String)]) -> String {
    let mut parts = pattern.split('$');
    let mut text = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match values.iter().filter(|(key, _)| part.starts_with(key)).max_by_key(|(key, _)| key.len()) {
            Some((key, value)) => text.extend([value, &part[key.len()..]]),
            None => text.extend(["$", part]),
        }
    }
    text
}
