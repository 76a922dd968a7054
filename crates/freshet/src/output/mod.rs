//! Prints results on standard output: as a table, or as a line for each change.

mod changes;
mod table;

use std::io::{self, IsTerminal, Write};
use std::sync::{Arc, Weak};
use std::time::Duration;

use freshet_data::{ChangeBatch, Error, Field, Layout, Result, Scalar, TypeKind};
use freshet_expr::Zone;
use freshet_plan::JobGraph;
use freshet_sql::Rows;
use parking_lot::Mutex;

use self::table::Table;
use crate::diagnostic::Failure;
use crate::runner::Results;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum OutputFormat {
    Table,
    Tsv,
    Json,
    Csv,
}

impl Default for OutputFormat {
    fn default() -> Self {
        if io::stdout().is_terminal() { Self::Table } else { Self::Tsv }
    }
}

/// Writes to standard output, at once.
pub fn write(bytes: &[u8]) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::OutputClosed,
        _ => Error::failed(format!("cannot write the results: {error}")).into(),
    })
}

/// For what is printed on the way to a change. That must still be made, or the exit status would say that it was.
pub fn even_if_closed(printed: Result<(), Failure>) -> Result<(), Failure> {
    printed.or_else(|failure| if matches!(failure, Failure::OutputClosed) { Ok(()) } else { Err(failure) })
}

/// Prints the answer to a `SHOW`, `DESCRIBE` or `EXPLAIN`.
pub fn print_rows(format: OutputFormat, rows: &Rows) -> Result<(), Failure> {
    if let (OutputFormat::Table, [row]) = (format, &rows.rows[..])
        && let [Some(text)] = &row[..]
        && text.contains('\n')
    {
        return write(format!("{}\n", text.trim_end()).as_bytes());
    }
    let column = |index: usize| {
        let values: Vec<_> =
            rows.rows.iter().map(|row| row[index].clone().map_or(Scalar::Null, Scalar::Text)).collect();
        Scalar::column(&Layout::Text, &values)
    };
    let batch = ChangeBatch::inserts((0..rows.columns.len()).map(column).collect::<Result<_>>()?, rows.rows.len());
    let fields = rows.columns.iter().map(|name| Field::new(name, TypeKind::STRING.nullable())).collect();
    let mut view = View::new(format, fields, Zone::utc());
    view.push(&batch)?;
    view.finish(true)
}

/// Prints the result of a job, if it has one.
#[derive(Default)]
pub struct Printer(Option<Arc<Mutex<View>>>);

impl Printer {
    pub fn for_job(format: OutputFormat, graph: &JobGraph) -> Result<Self> {
        let time_zone = &graph.settings.environment.time_zone;
        graph.result().map_or(Ok(Self(None)), |fields| Self::new(format, fields.to_vec(), time_zone))
    }

    pub fn new(format: OutputFormat, fields: Vec<Field>, time_zone: &str) -> Result<Self> {
        let view = Arc::new(Mutex::new(View::new(format, fields, Zone::new(time_zone)?)));
        if format == OutputFormat::Table && io::stdout().is_terminal() {
            let view = Arc::downgrade(&view);
            std::thread::spawn(move || keep_drawing(&view));
        }
        Ok(Self(Some(view)))
    }

    pub fn results(&self) -> Results {
        let view = self.0.clone();
        Arc::new(move |batch| {
            let Some(view) = &view else { return Ok(()) };
            let mut view = view.lock();
            view.failure = view.failure.take().or_else(|| view.push(&batch).err());
            if view.failure.is_some() { Err(Error::failed("the results cannot be written")) } else { Ok(()) }
        })
    }

    /// `complete` is false if the job failed or never ran, so that an empty result would mislead. Returns whether the
    /// job has a result. An error here is the cause of the job's own.
    pub fn finish(self, complete: bool) -> Result<bool, Failure> {
        self.0.map_or(Ok(false), |view| view.lock().finish(complete).map(|()| true))
    }
}

fn keep_drawing(view: &Weak<Mutex<View>>) {
    loop {
        std::thread::sleep(REDRAW_INTERVAL);
        let Some(view) = view.upgrade() else { return };
        let mut view = view.lock();
        let Some(table) = &mut view.table else { return };
        if let Err(failure) = write(table.frame().as_bytes()) {
            view.failure = Some(failure);
            return;
        }
    }
}

struct View {
    format: OutputFormat,
    fields: Vec<Field>,
    zone: Zone,
    /// For [`OutputFormat::Table`], until it is finished.
    table: Option<Table>,
    /// What is still to be written. At first, the header.
    lines: Vec<u8>,
    failure: Option<Failure>,
}

impl View {
    fn new(format: OutputFormat, fields: Vec<Field>, zone: Zone) -> Self {
        let table = (format == OutputFormat::Table).then(|| Table::new(&fields));
        Self { lines: changes::header(format, &fields), format, fields, zone, table, failure: None }
    }

    fn push(&mut self, batch: &ChangeBatch) -> Result<(), Failure> {
        match (self.format, &mut self.table) {
            (_, Some(table)) => table.apply(batch, &self.zone),
            (OutputFormat::Json, _) => freshet_connectors::write_json_rows(&self.fields, batch, &mut self.lines)?,
            (format, _) => changes::lines(format, &self.fields, batch, &self.zone, &mut self.lines),
        }
        let written = write(&self.lines);
        self.lines.clear();
        written
    }

    fn finish(&mut self, complete: bool) -> Result<(), Failure> {
        let table = self.table.take();
        match (self.failure.take(), table) {
            (Some(failure), _) => Err(failure),
            (None, Some(table)) => write(table.finish(complete).as_bytes()),
            (None, None) if complete => write(&self.lines),
            (None, None) => Ok(()),
        }
    }
}

/// An error or a key may quote a row, whose control characters must not reach the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}
