//! Definitions as SQL again.

use freshet_data::Span;
use freshet_plan::secret::shown;

use super::{DEFAULT, Key, Object, View};
use crate::syntax::ast::Name;
use crate::syntax::command::{Column, ColumnKind, Options, TableDefinition};
use crate::syntax::needs_quotes;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// With secrets hidden.
    Show,
    /// So that reading it gives the same definition.
    Store,
}

pub fn quoted(text: &str, quote: &str) -> String {
    format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2)))
}

pub fn full_name(name: &[String]) -> String {
    name.iter().map(|part| quoted(part, "`")).collect::<Vec<_>>().join(".")
}

/// The shortest way to write the full name of a catalog, database, table, view or function in a new session.
pub fn short_name(name: &[String]) -> String {
    let usual = name.iter().zip(DEFAULT).take(name.len().saturating_sub(1));
    let usual = usual.take_while(|(part, usual)| part.as_str() == *usual).count();
    let part = |part: &String| if needs_quotes(part) { quoted(part, "`") } else { part.clone() };
    name[usual..].iter().map(part).collect::<Vec<_>>().join(".")
}

/// The `CREATE` statement of a table or a view.
pub fn create(key: &Key, object: &Object, temporary: bool, purpose: Purpose) -> String {
    let (kind, rest) = match object {
        Object::Table(table) => ("TABLE", table_text(table, purpose)),
        Object::View(view) => ("VIEW", view_text(view)),
    };
    format!("CREATE {}{kind} {} {rest}", if temporary { "TEMPORARY " } else { "" }, full_name(key))
}

/// `WITH (...)`, or nothing if there are none.
pub fn options(options: &Options, purpose: Purpose) -> String {
    let option = |(key, (value, _)): (&String, &(String, Span))| {
        let value = if purpose == Purpose::Show { shown(key, value) } else { value.clone() };
        format!("{} = {}", quoted(key, "'"), quoted(&value, "'"))
    };
    if options.is_empty() { String::new() } else { format!("WITH {}", block(options.iter().map(option))) }
}

fn names(names: &[Name]) -> String {
    names.iter().map(|name| quoted(&name.text, "`")).collect::<Vec<_>>().join(", ")
}

fn block(lines: impl IntoIterator<Item = String>) -> String {
    format!("(\n  {}\n)\n", lines.into_iter().collect::<Vec<_>>().join(",\n  "))
}

fn comment(comment: Option<&String>) -> Option<String> {
    comment.map(|text| format!("COMMENT {}", quoted(text, "'")))
}

pub fn extras(kind: &ColumnKind) -> Option<String> {
    match kind {
        ColumnKind::Physical(_) => None,
        ColumnKind::Computed(expr) => Some(format!("AS {}", expr.text)),
        ColumnKind::Metadata { key, is_virtual, .. } => {
            let from = key.as_ref().map(|key| format!(" FROM {}", quoted(key, "'"))).unwrap_or_default();
            Some(format!("METADATA{from}{}", if *is_virtual { " VIRTUAL" } else { "" }))
        }
    }
}

fn table_text(table: &TableDefinition, purpose: Purpose) -> String {
    let column = |column: &Column| {
        let ty = match &column.kind {
            ColumnKind::Physical(ty) | ColumnKind::Metadata { ty, .. } => Some(ty.to_string()),
            ColumnKind::Computed(_) => None,
        };
        let parts = [Some(quoted(&column.name.text, "`")), ty, extras(&column.kind), comment(column.comment.as_ref())];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    let watermark = table
        .watermark
        .iter()
        .map(|mark| format!("WATERMARK FOR {} AS {}", quoted(&mark.column.text, "`"), mark.expr.text));
    let key = table.primary_key.iter().map(|key| {
        // A key without a name of its own is named after its columns, also when they are renamed later.
        let name = if purpose == Purpose::Show { Some(key.constraint_name()) } else { key.name.clone() };
        let name = name.map(|name| format!("CONSTRAINT {} ", quoted(&name, "`"))).unwrap_or_default();
        format!("{name}PRIMARY KEY ({}) NOT ENFORCED", names(&key.columns))
    });
    let mut text = block(table.columns.iter().map(column).chain(watermark).chain(key));
    text.extend(comment(table.comment.as_ref()).map(|comment| comment + "\n"));
    if !table.partition_keys.is_empty() {
        text += &format!("PARTITIONED BY ({})\n", names(&table.partition_keys));
    }
    text + &options(&table.options, purpose)
}

fn view_text(view: &View) -> String {
    let mut text = block(view.columns.iter().map(|column| quoted(&column.name, "`")));
    text.extend(comment(view.comment.as_ref()).map(|comment| comment + "\n"));
    // A hint in the query may hold a password.
    text + &format!("AS {}\n", crate::redact(&view.query.text))
}
