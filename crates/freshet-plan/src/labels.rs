//! Labels, which workers have and jobs require, and how they are written: `KEY=VALUE`, with commas between them.

use std::collections::BTreeMap;

use freshet_data::{Error, Result};

const LONGEST: usize = 100;
const MOST: usize = 32;

pub type Labels = BTreeMap<String, String>;

pub fn parse_labels(text: &str) -> Result<Labels> {
    let mut labels = Labels::new();
    for label in text.split(',').map(str::trim).filter(|label| !label.is_empty()) {
        let (key, value) = label.split_once('=').ok_or_else(|| malformed(label))?;
        let (key, value) = (key.trim(), value.trim());
        if labels.insert(key.into(), value.into()).is_some_and(|other| other != value) {
            return Err(Error::invalid(format!("the label {key:?} is given two values")));
        }
    }
    check_labels(&labels).map(|()| labels)
}

pub fn check_labels(labels: &Labels) -> Result<()> {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    let is_word = |text: &str| (1..=LONGEST).contains(&text.len()) && text.chars().all(allowed);
    match labels.iter().find(|(key, value)| !is_word(key) || !is_word(value)) {
        Some((key, value)) => Err(malformed(&format!("{key}={value}"))),
        None if labels.len() > MOST => Err(Error::invalid(format!("there are more than {MOST} labels"))),
        None => Ok(()),
    }
}

pub fn write_labels<'a>(labels: impl IntoIterator<Item = (&'a String, &'a String)>) -> String {
    labels.into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

fn malformed(label: &str) -> Error {
    Error::invalid(format!("{label:?} is not a label"))
        .with_hint(format!("write KEY=VALUE, each of up to {LONGEST} letters, digits, '-', '_', '.' and '/'"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_read_as_people_write_them_or_refused() {
        assert_eq!(write_labels(&parse_labels(" zone = eu-1, disk=ssd,disk=ssd,").unwrap()), "disk=ssd,zone=eu-1");
        assert!(parse_labels("").unwrap().is_empty());
        for wrong in ["gpu", "=a", "a=", "a=b=c", "a b=c", "a=1,a=2"] {
            assert!(parse_labels(wrong).is_err(), "{wrong}");
        }
    }
}
