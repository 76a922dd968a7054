//! What the fuzz targets cannot reach through a [`Registry`] without a server.

use freshet_data::{ChangeBatch, Result};
use freshet_expr::Environment;
use freshet_plan::{Table, TableColumn};

pub use crate::cdc::fuzz_binlog_value as binlog_value;
use crate::options::TableOptions;
use crate::{PathPolicy, Registry, filesystem, format};

/// Gives the rows of the good ones among some messages.
pub type MessageReader = Box<dyn FnMut(&[&[u8]]) -> Result<ChangeBatch>>;

/// `None` if the table's `format` has no messages.
pub fn message_reader(table: &Table, columns: &[TableColumn]) -> Result<Option<MessageReader>> {
    let options = TableOptions::resolved(&table.options);
    let format = format::configure(&options.declare("", filesystem::SPEC.options), "format", &table.columns)?;
    let Some(messages) = format.messages() else { return Ok(None) };
    let setting = Registry::new(PathPolicy::unrestricted()).setting(&Environment::default())?;
    let mut decoder = messages.decoder(columns, &setting)?;
    Ok(Some(Box::new(move |messages: &[&[u8]]| Ok(decoder.decode(messages)?.batch))))
}
