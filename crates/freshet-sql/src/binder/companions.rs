//! The tables that options and settings name: those that take bad records and late rows, and a source's standby.

use freshet_data::{Error, Result, Span};
use freshet_plan::{
    BAD_RECORDS_OPTION, BadRecords, Changelog, DEAD_LETTER_OPTION, STANDBY_OPTION, STANDBY_POSITIONS_OPTION, Standby,
    Table, dead_letter_columns,
};

use super::Binder;
use super::table::at_option;
use crate::catalog::is_stored;
use crate::syntax::ast::{Name, Path};
use crate::syntax::command::{Options, TableDefinition};

impl Binder<'_> {
    pub(super) fn bad_records(&mut self, options: &Options, span: Span) -> Result<BadRecords> {
        let Some((name, place)) = options.get(DEAD_LETTER_OPTION) else {
            let skips = says(options, BAD_RECORDS_OPTION, "skip");
            return Ok(if skips { BadRecords::Skip } else { BadRecords::Fail });
        };
        let table = self.named_sink(name, *place, span)?;
        dead_letter_columns(&table).map_err(|error| error.at(*place))?;
        Ok(BadRecords::Keep(table.into()))
    }

    pub fn late_rows_table(&mut self, span: Span) -> Result<Option<Table>> {
        let table = self.settings.late_rows_name.as_ref().map(|name| self.named_sink(name, span, span));
        table.transpose().map_err(|error| error.context("setting \"freshet.late-rows-table\""))
    }

    /// The table that is named at `place`, to be written to.
    fn named_sink(&mut self, name: &str, place: Span, span: Span) -> Result<Table> {
        let path = path_in_option(name, place);
        let (definition, used) = self.catalog.used_table(&path)?;
        self.uses.side_output(used, &definition);
        let table = self.schema(&path.last().text, &definition)?.table;
        self.connectors.sink(&table).map_err(|error| at_option(error, &definition.options, span))?;
        Ok(table)
    }

    /// `traits` are those of `table`, which was made from `definition`.
    pub(super) fn standby(
        &mut self,
        table: &Table,
        definition: &TableDefinition,
        span: Span,
    ) -> Result<Option<Standby>> {
        for name in self.settings.standby_tables.iter().flatten() {
            // The setting is the script's, even if `span` is in a shared view.
            let place = if is_stored(span) { Span::default() } else { span };
            let named = self.catalog.table(&path_in_option(name, place)).and_then(|named| {
                let missing = || Error::invalid(format!("table \"{name}\" has no \"{STANDBY_OPTION}\"")).at(span);
                named.options.get(STANDBY_OPTION).map(drop).ok_or_else(missing)
            });
            named.map_err(|error| error.context("setting \"freshet.standby-tables\""))?;
        }
        let Some((name, place)) = definition.options.get(STANDBY_OPTION) else { return Ok(None) };
        let path = path_in_option(name, *place);
        let (other_definition, used) = self.catalog.used_table(&path)?;
        self.uses.standby(used, &other_definition);
        let options = self.schema(&path.last().text, &other_definition)?.table.options;
        let traits = self.connectors.source(table).map_err(|error| at_option(error, &definition.options, span))?;
        let other = Table { options, ..table.clone() };
        let other_traits =
            self.connectors.source(&other).map_err(|error| at_option(error, &other_definition.options, span))?;

        let refuse = |why: &str| {
            Err(Error::invalid(format!("\"{name}\" cannot stand by for \"{}\": {why}", table.name)).at(*place))
        };
        let same_positions = says(&definition.options, STANDBY_POSITIONS_OPTION, "same");
        let metadata_differs = traits.metadata != other_traits.metadata;
        if other.options.get("connector") != table.options.get("connector") {
            return refuse("it has another connector");
        } else if (traits.changelog, traits.bounded) != (other_traits.changelog, other_traits.bounded)
            || metadata_differs
        {
            return refuse("both must end or both go on, with the same kinds of change and the same metadata");
        } else if traits.changelog == Changelog::Retract && !same_positions && !self.settings.cdc_events_duplicate {
            return refuse(
                "a change that is read twice or skipped would make results wrong, so the positions must be 'same'",
            );
        }
        let is_named = |name: &String| path_in_option(name, span).last().text == table.name;
        let chosen = self.settings.standby_tables.as_ref().map(|names| names.iter().any(is_named));
        Ok(Some(Standby { options: other.options, same_positions, chosen }))
    }
}

fn says(options: &Options, key: &str, value: &str) -> bool {
    options.get(key).is_some_and(|(given, _)| given.trim().eq_ignore_ascii_case(value))
}

/// The table that an option's value names, as in `db.orders`.
pub fn path_in_option(value: &str, span: Span) -> Path {
    Path(value.split('.').map(|part| Name { text: part.trim().trim_matches('`').into(), span }).collect())
}
