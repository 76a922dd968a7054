//! The `print` connector: a line for each change, as Flink prints it. A restore may repeat lines.

use std::io::{self, Write};
use std::sync::Arc;

use freshet_data::{ChangeBatch, Error, Field, Result};
use freshet_plan::{Changelog, SinkTraits, Table};

use crate::format::java;
use crate::options::{Options, Use, defaulted, optional};
use crate::registry::{Connector, ConnectorSpec, Setting, Writable};
use crate::{Committable, Sink, SinkId, SinkWriter};

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "print",
    uses: &[Use::Sink],
    options: &[&[
        optional("print-identifier", "Text that starts each line.").usual(),
        defaulted("standard-error", "false", "Print to standard error."),
    ]],
    configure,
};

#[derive(Clone)]
struct Print {
    fields: Vec<Field>,
    prefix: String,
    standard_error: bool,
}

fn configure(table: &Table, options: &Options<'_>) -> Result<Box<dyn Connector>> {
    Ok(Box::new(Print {
        fields: table.columns.clone(),
        prefix: options.text("print-identifier").unwrap_or_default().to_owned(),
        standard_error: options.flag("standard-error")?,
    }))
}

impl Connector for Print {
    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(self)
    }
}

impl Writable for Print {
    fn traits(&self) -> Result<SinkTraits> {
        Ok(SinkTraits::taking(Changelog::Retract))
    }

    fn sink(&self, _id: SinkId, _setting: Setting) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Sink for Print {
    fn writer(&self, index: u32, parallelism: u32) -> Result<Box<dyn SinkWriter>> {
        let prefix = match (self.prefix.as_str(), parallelism) {
            ("", 1) => String::new(),
            ("", _) => format!("{}> ", index + 1),
            (identifier, 1) => format!("{identifier}> "),
            (identifier, _) => format!("{identifier}:{}> ", index + 1),
        };
        Ok(Box::new(Self { prefix, ..self.clone() }))
    }
}

impl SinkWriter for Print {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        let values = java::fields(batch.columns(), &self.fields);
        let mut lines = Vec::new();
        for row in 0..batch.len() {
            lines.extend_from_slice(self.prefix.as_bytes());
            lines.extend_from_slice(batch.kind(row).symbol().as_bytes());
            values(row, &mut lines);
            lines.push(b'\n');
        }
        // One write holds the stream's lock, so the lines of parallel writers do not mix.
        let written = if self.standard_error { io::stderr().write_all(&lines) } else { io::stdout().write_all(&lines) };
        written.map_err(|error| Error::failed(format!("cannot print: {error}")))
    }

    fn prepare(&mut self, _checkpoint: u64) -> Result<Vec<Committable>> {
        Ok(Vec::new())
    }
}
