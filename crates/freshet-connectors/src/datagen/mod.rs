//! The `datagen` connector: random values and sequences.
//!
//! Rows are numbered from 0, and split `i` of `n` makes rows `i`, `i + n` and so on, so sequences advance together in
//! all splits. The table ends with its shortest sequence, or after `number-of-rows`.

mod generator;

use std::sync::Arc;

use freshet_data::{ChangeBatch, ColumnBuilder, Result};
use freshet_expr::Zone;
use freshet_plan::{Changelog, SourceTraits, Table, TableColumn};
use serde::{Deserialize, Serialize};

use self::generator::{Draw, Generator};
use crate::options::{Options, Use, defaulted, optional};
use crate::registry::{Connector, ConnectorSpec, Readable, Setting};
use crate::source::{load, store};
use crate::{PathPolicy, Read, RowOrder, Source, Split, SplitReader, Wanted};

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "datagen",
    uses: &[Use::Source],
    options: &[&[
        defaulted("rows-per-second", "10000", "The rate, over all readers.").number().usual(),
        optional("number-of-rows", "End after this many rows.").number().usual(),
        defaulted("fields.#.kind", "random", "`random` or `sequence`.").one_of(&["random", "sequence"]),
        optional("fields.#.start", "The first value of a sequence.").number(),
        optional("fields.#.end", "The last value of a sequence.").number(),
        optional("fields.#.min", "The least random number. By default, the least of the type.").number(),
        optional("fields.#.max", "The greatest random number. By default, the greatest of the type.").number(),
        defaulted("fields.#.max-past", "0 s", "How far before the present a timestamp may lie.").duration(),
        optional("fields.#.length", "The length of a value: by default the type's, or 100; 3 for a collection.")
            .number(),
        defaulted("fields.#.var-len", "false", "Vary the length of text or bytes, from 1 up to `length`."),
        defaulted("fields.#.null-rate", "0", "The share of values that are NULL.").number(),
    ]],
    configure,
};

/// A batch of large values has fewer rows, to stay near this size.
const MAX_BATCH_BYTES: usize = 4 << 20;

#[derive(Clone)]
struct Datagen {
    generators: Vec<Arc<Generator>>,
    rows: Option<u64>,
    rate: f64,
    zone: Zone,
}

fn configure(table: &Table, options: &Options<'_>) -> Result<Box<dyn Connector>> {
    let generators = table.columns.iter().map(|field| Generator::new(options, &field.name, &field.ty).map(Arc::new));
    let generators = generators.collect::<Result<Vec<_>>>()?;
    let limit = options.number("number-of-rows", "a whole number, 0 or more", |_: &u64| true)?;
    let rate = options.number("rows-per-second", "a whole number above 0", |rate: &u64| *rate > 0)?;
    Ok(Box::new(Datagen {
        rows: generators.iter().filter_map(|generator| generator.rows).chain(limit).min(),
        generators,
        rate: rate.unwrap_or_default() as f64,
        zone: Zone::utc(),
    }))
}

impl Connector for Datagen {
    fn as_source(&self) -> Option<&dyn Readable> {
        Some(self)
    }
}

impl Readable for Datagen {
    fn traits(&self) -> Result<SourceTraits> {
        Ok(SourceTraits {
            changelog: Changelog::InsertOnly,
            bounded: self.rows.is_some(),
            single_reader: false,
            metadata: Vec::new(),
        })
    }

    fn estimate_rows(&self, _paths: &PathPolicy) -> Option<u64> {
        self.rows
    }

    fn source(&self, wanted: Wanted<'_>, setting: Setting) -> Result<Arc<dyn Source>> {
        let generators = wanted.columns.iter().filter_map(|column| match column {
            TableColumn::Physical(index) => Some(self.generators[*index].clone()),
            TableColumn::Metadata(_) => None,
        });
        Ok(Arc::new(Self { generators: generators.collect(), rows: self.rows, rate: self.rate, zone: setting.zone }))
    }
}

#[derive(Serialize, Deserialize)]
struct Position {
    next: u64,
    stride: u64,
}

impl Source for Datagen {
    fn splits(&self, parallelism: u32, _order: RowOrder) -> Result<Vec<Split>> {
        let stride = u64::from(parallelism).min(self.rows.unwrap_or(u64::MAX));
        let split =
            |next| Split { id: format!("generator {next}"), size: 1, position: store(&Position { next, stride }) };
        Ok((0..stride).map(split).collect())
    }

    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>> {
        Ok(Box::new(Reader { table: self.clone(), position: load(&split.position)?, random: fastrand::Rng::new() }))
    }

    fn rate_limit(&self) -> Option<f64> {
        Some(self.rate)
    }
}

struct Reader {
    table: Datagen,
    position: Position,
    random: fastrand::Rng,
}

impl SplitReader for Reader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let Position { next, stride } = self.position;
        let left = self.table.rows.unwrap_or(u64::MAX).saturating_sub(next).div_ceil(stride);
        let row_bytes: usize = self.table.generators.iter().map(|generator| generator.bytes).sum();
        let rows = left.min(max_rows.min(MAX_BATCH_BYTES / row_bytes.max(1) + 1) as u64);
        if rows == 0 {
            return Ok(Read::End);
        }
        let now = crate::wall_clock();
        let mut draw = Draw { random: &mut self.random, row: 0, now, local_now: self.table.zone.to_wall(now) };
        let columns = self.table.generators.iter().map(|generator| {
            let mut out = ColumnBuilder::new(&generator.layout, rows as usize);
            for index in 0..rows {
                draw.row = next + index * stride;
                generator.push(&mut draw, &mut out);
            }
            out.finish()
        });
        let batch = ChangeBatch::inserts(columns.collect::<Result<_>>()?, rows as usize);
        self.position.next = next.saturating_add(rows * stride);
        Ok(Read::Batch(batch))
    }

    fn position(&self) -> Vec<u8> {
        store(&self.position)
    }

    fn share_read(&self) -> f64 {
        self.table.rows.map_or(0.0, |rows| self.position.next as f64 / rows as f64)
    }
}
