//! Prints what a cluster says of its jobs and workers, as JSON for programs or as a table of the same fields.

use comfy_table::{Table, presets};
use serde_json::Value;

use super::Client;
use crate::diagnostic::Failure;
use crate::output::{plain, write};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}

pub async fn status(client: &Client, name: &str, format: Format) -> Result<(), Failure> {
    print_fields(format, &client.get(["jobs", name]).await?)
}

pub fn print_fields(format: Format, object: &Value) -> Result<(), Failure> {
    let fields = object.as_object().into_iter().flatten().filter(|(_, value)| !cell(value).is_empty());
    print(format, object, fields.map(|(field, value)| vec![field.replace('_', " "), cell(value)]))
}

pub async fn jobs(client: &Client, format: Format) -> Result<(), Failure> {
    let columns = ["name", "state", "team", "parallelism", "restarts", "rows_read", "last_checkpoint", "submitted_at"];
    print_list(format, &columns, client.get(["jobs"]).await?)
}

pub async fn workers(client: &Client, format: Format) -> Result<(), Failure> {
    print_list(
        format,
        &["address", "slots", "free_slots", "draining", "labels", "jobs"],
        client.get(["workers"]).await?,
    )
}

pub async fn checkpoints(client: &Client, name: &str, format: Format) -> Result<(), Failure> {
    let columns = ["id", "kind", "completed_at", "duration_ms", "bytes", "url"];
    print_list(format, &columns, client.get(["jobs", name, "checkpoints"]).await?)
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => plain(text),
        Value::Array(values) => values.iter().map(cell).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => cell(&fields.iter().map(|(name, value)| format!("{name}: {}", cell(value))).collect()),
        other => other.to_string(),
    }
}

pub fn print_list(format: Format, columns: &[&str], list: Vec<Value>) -> Result<(), Failure> {
    let header = columns.iter().map(|column| column.replace('_', " ").to_uppercase()).collect();
    let rows: Vec<_> = list.iter().map(|row| columns.iter().map(|&column| cell(&row[column])).collect()).collect();
    print(format, &list.into(), [header].into_iter().chain(rows))
}

fn print(format: Format, json: &Value, rows: impl Iterator<Item = Vec<String>>) -> Result<(), Failure> {
    if format == Format::Json {
        return write(format!("{json:#}\n").as_bytes());
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    write(format!("{}\n", table.trim_fmt()).as_bytes())
}
