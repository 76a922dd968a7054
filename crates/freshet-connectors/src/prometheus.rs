//! The `prometheus` connector: a table whose rows are gauges on the leader's `/metrics`.
//!
//! One writer holds the whole table, and each checkpoint keeps a copy, which is what the leader shows. Every name starts
//! with [`NAMESPACE`], so no query can pass for Freshet or for another exporter.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::Array;
use freshet_data::column::{self, View};
use freshet_data::{ChangeBatch, Column, Error, Field, Result, TypeKind};
use freshet_plan::proto::gauge_row::{Label, Value};
use freshet_plan::proto::{GaugeRow, Gauges};
use freshet_plan::{Changelog, SinkTraits, Table};

use crate::options::{Options, Use, optional};
use crate::registry::{Connector, ConnectorSpec, Setting, Writable};
use crate::{Committable, Sink, SinkId, SinkWriter, payload};

const NAMESPACE: &str = "sql_";
/// Rows times value columns.
const MOST_SERIES: usize = 10_000;
/// Of the names and values of all its series' labels, which bounds both a checkpoint and a scrape.
const MOST_BYTES: usize = 2 << 20;
const LONGEST_NAME: usize = 100;
/// The labels that the leader adds, those that Prometheus adds, and those that it takes for parts of a histogram.
const RESERVED: [&str; 6] = ["job_name", "table", "job", "instance", "le", "quantile"];

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: Table::GAUGES,
    uses: &[Use::Sink],
    options: &[&[optional(
        "metric-name",
        "The `NAME` in each gauge's `sql_NAME_COLUMN`; by default the table's name.",
    )]],
    configure,
};

#[derive(Clone)]
struct Prometheus {
    /// Without rows.
    heading: Gauges,
    fields: Vec<Field>,
    labels: Vec<usize>,
    values: Vec<usize>,
}

type Labels = Vec<Option<String>>;

struct Writer {
    table: Prometheus,
    rows: BTreeMap<Labels, Vec<Value>>,
    /// Of the labels of one series of each row.
    bytes: usize,
}

fn is_name(name: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.bytes().all(allowed)
        && name.len() <= LONGEST_NAME
}

fn configure(table: &Table, options: &Options<'_>) -> Result<Box<dyn Connector>> {
    let rule = format!("up to {LONGEST_NAME} ASCII letters, digits and '_', starting with a letter");
    if options.is_deferred("metric-name") {
        return Err(options.invalid("metric-name", "is shown to every viewer, so it cannot be a secret"));
    }
    let name = options.parsed("metric-name", &rule, |name| is_name(name).then_some(name))?.unwrap_or(&table.name);
    if !is_name(name) {
        return Err(Error::invalid(format!("the table's name, \"{name}\", cannot be part of a metric's"))
            .with_hint(format!("set 'metric-name' to {rule}")));
    }
    let labels = table.gauge_labels();
    let values: Vec<_> = (0..table.columns.len()).filter(|column| !labels.contains(column)).collect();
    for (column, Field { name, ty }) in table.columns.iter().enumerate() {
        let (why, hint) = match labels.contains(&column) {
            _ if !is_name(name) => ("has no name that Prometheus takes", format!("use {rule}")),
            true if RESERVED.contains(&name.as_str()) => ("has the name of a reserved label", "rename it".into()),
            true if ty.kind.is_nested() || ty.kind.is_binary() => ("cannot be a label", "cast it to STRING".into()),
            false if !ty.kind.is_numeric() && ty.kind != TypeKind::Boolean => (
                "is neither a label nor a number",
                "add it to the primary key, cast it to a number, or leave it out".into(),
            ),
            _ => continue,
        };
        return Err(Error::invalid(format!("column \"{name}\" {why}")).with_hint(hint));
    }
    if values.is_empty() {
        return Err(Error::invalid("a table of gauges needs a numeric column outside its primary key"));
    }
    let names = |columns: &[usize]| columns.iter().map(|&column| table.columns[column].name.clone()).collect();
    let heading = Gauges {
        table: table.name.clone(),
        prefix: format!("{NAMESPACE}{name}_"),
        labels: names(&labels),
        columns: names(&values),
        rows: Vec::new(),
    };
    Ok(Box::new(Prometheus { heading, fields: table.columns.clone(), labels, values }))
}

impl Connector for Prometheus {
    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(self)
    }
}

impl Writable for Prometheus {
    fn traits(&self) -> Result<SinkTraits> {
        Ok(SinkTraits::taking(Changelog::Upsert))
    }

    fn sink(&self, _id: SinkId, _setting: Setting) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Sink for Prometheus {
    fn writer(&self, _index: u32, parallelism: u32) -> Result<Box<dyn SinkWriter>> {
        if parallelism > 1 {
            return Err(Error::internal("a table of gauges was given more than one writer"));
        }
        Ok(Box::new(Writer { table: self.clone(), rows: BTreeMap::new(), bytes: 0 }))
    }
}

impl Writer {
    fn size(&self, labels: &Labels) -> usize {
        self.table.heading.labels.iter().chain(labels.iter().flatten()).map(String::len).sum()
    }

    fn put(&mut self, labels: Labels, values: Vec<Value>) {
        let size = self.size(&labels);
        self.bytes += self.rows.insert(labels, values).map_or(size, |_| 0);
    }

    fn check_limits(&self) -> Result<()> {
        let columns = self.table.values.len();
        let passed = if self.rows.len() * columns > MOST_SERIES {
            format!("it has more than {MOST_SERIES} series (rows times value columns)")
        } else if self.bytes * columns > MOST_BYTES {
            format!("the labels of its series take more than {} MiB", MOST_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(Error::failed(passed).with_hint(
            "a row is shown until it is deleted: group by fewer columns, keep ids and times out of labels, or keep the top N",
        ))
    }
}

fn number(values: &Column, kind: &TypeKind, row: usize) -> Value {
    let number = values.is_valid(row).then(|| match (column::view(values), kind) {
        (View::Bool(values), _) => f64::from(values.value(row)),
        (View::Int(values), _) => values.value(row) as f64,
        (View::Wide(values), &TypeKind::Decimal { scale, .. }) => values.value(row) as f64 / 10f64.powi(scale.into()),
        _ => column::floats(values).value(row),
    });
    Value { bits: number.map(f64::to_bits) }
}

impl SinkWriter for Writer {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        let text =
            |&at: &usize| (batch.column(at), payload::texts(batch.column(at), &self.table.fields[at].ty.kind, ""));
        let texts: Vec<_> = self.table.labels.iter().map(text).collect();
        for row in 0..batch.len() {
            let labels: Labels = texts
                .iter()
                .map(|(column, texts)| column.is_valid(row).then(|| String::from_utf8_lossy(texts.get(row)).into()))
                .collect();
            if !batch.kind(row).is_retraction() {
                let value = |&at: &usize| number(batch.column(at), &self.table.fields[at].ty.kind, row);
                let values = self.table.values.iter().map(value).collect();
                self.put(labels, values);
            } else if self.rows.remove(&labels).is_some() {
                self.bytes -= self.size(&labels);
            }
        }
        self.check_limits()
    }

    fn gauges(&self) -> Option<Gauges> {
        let row = |(labels, values): (&Labels, &Vec<Value>)| GaugeRow {
            labels: labels.iter().map(|text| Label { text: text.clone() }).collect(),
            values: values.clone(),
        };
        Some(Gauges { rows: self.rows.iter().map(row).collect(), ..self.table.heading.clone() })
    }

    /// After an upgrade, columns are matched by name. With other labels, no old row means anything.
    fn restore_gauges(&mut self, old: &Gauges) {
        let places = |names: &[String], old: &[String]| -> Vec<_> {
            names.iter().map(|name| old.iter().position(|other| other == name)).collect()
        };
        let labels: Option<Vec<_>> = places(&self.table.heading.labels, &old.labels).into_iter().collect();
        let Some(labels) = labels.filter(|labels| labels.len() == old.labels.len()) else { return };
        let values = places(&self.table.heading.columns, &old.columns);
        for row in &old.rows {
            self.put(
                labels.iter().map(|&at| row.labels.get(at)?.text.clone()).collect(),
                values.iter().map(|at| at.and_then(|at| row.values.get(at)).copied().unwrap_or_default()).collect(),
            );
        }
    }

    fn prepare(&mut self, _checkpoint: u64) -> Result<Vec<Committable>> {
        Ok(Vec::new())
    }
}
