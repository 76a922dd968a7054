//! The part of a lineage that concerns one table, view, function or column.

use std::collections::{BTreeMap, BTreeSet};

use freshet_data::{Error, Result};

use super::{Lineage, Source, Used};
use crate::catalog::DEFAULT;
use crate::catalog::text::short_name;

#[derive(Debug, PartialEq, Eq)]
pub struct Subject {
    name: Vec<String>,
    column: Option<String>,
}

/// Cuts at the dots that are not in back quotes.
fn parts(text: &str) -> Vec<String> {
    let mut quoted = false;
    let parts = text.split(|character| {
        quoted ^= character == '`';
        character == '.' && !quoted
    });
    let unquoted = |part: &str| part.strip_circumfix('`', '`').map(|name| name.replace("``", "`"));
    parts.map(|part| unquoted(part.trim()).unwrap_or_else(|| part.trim().into())).collect()
}

impl Subject {
    /// What `text` names among the `known` full names, each with columns that it has. `a.b` is a table of the database
    /// `a` if there is one, and else a column.
    pub fn find<'a>(text: &str, known: impl Iterator<Item = (Vec<String>, Vec<&'a str>)>) -> Result<Self> {
        let mut columns: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        known.for_each(|(name, more)| columns.entry(name).or_default().extend(more));
        let table = |parts: &[String]| {
            let usual = DEFAULT.get(..3_usize.checked_sub(parts.len())?)?.iter().map(ToString::to_string);
            columns.get_key_value(&Vec::from_iter(usual.chain(parts.iter().cloned())))
        };
        let mut parts = parts(text);
        let function = || columns.get_key_value(&Vec::from_iter(parts.iter().map(|part| part.to_uppercase())));
        if let Some((name, _)) = table(&parts).or_else(function) {
            return Ok(Self { name: name.clone(), column: None });
        }
        let column = parts.pop().unwrap_or_default();
        match table(&parts) {
            Some((name, has)) if has.contains(column.as_str()) => Ok(Self { name: name.clone(), column: Some(column) }),
            Some((name, has)) => {
                let error = Error::invalid(format!("no column \"{column}\" of \"{}\" is known", short_name(name)));
                Err(error.suggest(&column, has.iter().copied()))
            }
            None => {
                let names = Vec::from_iter(columns.keys().map(|name| short_name(name)));
                let names = names.iter().map(String::as_str);
                let error = Error::invalid(format!("neither the catalog nor any job has \"{text}\""));
                Err(error.suggest(&parts.join("."), names.clone()).suggest(text, names))
            }
        }
    }

    fn is(&self, used: &Used) -> bool {
        used.name == self.name || used.shared_name() == Some(&self.name)
    }

    fn is_column(&self, table: &Used, column: &String) -> bool {
        self.is(table) && self.column.as_ref() == Some(column)
    }
}

impl Lineage {
    /// Each table, with the columns of it that are used; then each view and function.
    fn uses(&self) -> impl Iterator<Item = (&Used, Vec<&str>)> {
        let reads = self.reads.iter().map(|read| (&read.table, read.columns.iter().map(String::as_str).collect()));
        let writes =
            self.writes.iter().map(|to| (&to.table, to.columns.iter().map(|(name, _)| name.as_str()).collect()));
        reads.chain(writes).chain(self.views.iter().chain(&self.functions).map(|used| (used, Vec::new())))
    }

    /// For [`Subject::find`].
    pub fn names(&self) -> impl Iterator<Item = (Vec<String>, Vec<&str>)> {
        self.uses().map(|(used, columns)| (used.name.clone(), columns))
    }

    /// Columns are followed through views to tables, so a view's column stands for the view.
    pub fn has(&self, subject: &Subject) -> bool {
        let has_column = |columns: &[&str]| subject.column.as_deref().is_none_or(|column| columns.contains(&column));
        self.uses().any(|(used, columns)| subject.is(used) && (has_column(&columns) || self.views.contains(used)))
    }

    /// For a table's column, only the written columns that are it or come from it, and the conditions that go with them.
    #[must_use]
    pub fn about(&self, subject: &Subject) -> Self {
        let mut part = self.clone();
        if subject.column.is_none() || self.views.iter().any(|view| subject.is(view)) {
            return part;
        }
        let is_it = |source: &Source| subject.is_column(&self.reads[source.read].table, &source.column);
        part.writes.retain_mut(|write| {
            let is_written = write.columns.iter().any(|(name, _)| subject.is_column(&write.table, name));
            write.columns.retain(|(name, sources)| subject.is_column(&write.table, name) || sources.iter().any(is_it));
            write.conditions.retain(|(source, _)| is_written || is_it(source));
            !write.columns.is_empty() || !write.conditions.is_empty()
        });
        part
    }
}
