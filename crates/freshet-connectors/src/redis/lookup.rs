//! Fetches a batch of keys in one pipeline. A row exists if any of its values does.

use freshet_data::{Column, Result, column};
use freshet_expr::Zone;
use futures::future::BoxFuture;
use redis::{Pipeline, Value};

use super::server::Server;
use super::{Redis, Shape};
use crate::format::excerpt;
use crate::format::parse::{Parser, Texts};
use crate::lookup::{Found, Lookup};
use crate::payload::Reader;
use crate::registry::Setting;

pub(super) struct Reading {
    table: Redis,
    server: Server,
    /// The table's columns that the join asks by, in its order.
    asked: Vec<usize>,
    columns: Vec<usize>,
    /// The places in [`Redis::values`] of those columns that are not keys.
    wanted: Vec<usize>,
    reader: Option<Reader>,
    zone: Zone,
}

/// One value of each row that was found.
struct Cells<'a> {
    rows: &'a [&'a [Value]],
    place: usize,
}

impl Texts for Cells<'_> {
    const BLANK_IS_NULL: bool = true;

    fn len(&self) -> usize {
        self.rows.len()
    }

    fn text(&mut self, row: usize) -> Option<&[u8]> {
        bytes(self.rows[row].get(self.place)?)
    }

    fn offset(&self, row: usize) -> usize {
        row
    }
}

fn bytes(value: &Value) -> Option<&[u8]> {
    if let Value::BulkString(bytes) = value { Some(bytes) } else { None }
}

impl Reading {
    pub fn new(table: Redis, asked: &[usize], columns: &[usize], setting: &Setting) -> Result<Self> {
        let wanted: Vec<_> = columns.iter().filter_map(|column| table.values.binary_search(column).ok()).collect();
        Ok(Self {
            server: table.address.server(setting)?,
            asked: asked.into(),
            columns: columns.into(),
            reader: table.format.as_ref().map(|format| format.reader(&wanted, setting)).transpose()?,
            wanted,
            zone: setting.zone.clone(),
            table,
        })
    }

    async fn find(&self, keys: Vec<Column>) -> Result<Found> {
        let table = &self.table;
        let key = |column: &usize| self.asked.iter().position(|asked| asked == column).map(|at| keys[at].clone());
        let names = table.names(&table.keys.iter().filter_map(key).collect::<Vec<_>>());
        let mut pipeline = Pipeline::new();
        match table.shape {
            // MGET takes a key of another type for a missing one, but STRLEN refuses it.
            Shape::String => {
                pipeline.cmd("STRLEN").arg(names[0].get(0)).ignore().cmd("MGET");
                names[0].iter().for_each(|name| _ = pipeline.arg(name));
            }
            Shape::Field => {
                names[0]
                    .iter()
                    .zip(names[1].iter())
                    .for_each(|(name, field)| _ = pipeline.cmd("HGET").arg(name).arg(field));
            }
            Shape::Hash => {
                let fields: Vec<_> = table.values.iter().map(|&column| table.fields[column].name.as_str()).collect();
                names[0].iter().for_each(|name| _ = pipeline.cmd("HMGET").arg(name).arg(&fields));
            }
        }
        let replies = self.server.run(&pipeline).await?;
        let replies = match (table.shape, &replies[..]) {
            (Shape::String, [Value::Array(values)]) => values,
            _ => &replies,
        };
        let rows = replies
            .iter()
            .map(|reply| if let Value::Array(values) = reply { values } else { std::slice::from_ref(reply) });
        let (mut found, rows): (Vec<u32>, Vec<&[Value]>) = (0..names[0].len() as u32)
            .zip(rows)
            .filter(|(_, row)| row.iter().any(|value| bytes(value).is_some()))
            .unzip();

        let place = |row: usize| format!("the key {}", excerpt(names[0].get(found[row] as usize)));
        let values = match &self.reader {
            Some(reader) => {
                let (batch, origins) =
                    reader.read(&rows.iter().filter_map(|row| bytes(&row[0])).collect::<Vec<_>>(), place)?;
                found = origins.iter().map(|&origin| found[origin as usize]).collect();
                batch.columns().to_vec()
            }
            None => {
                let mut parser = Parser::new(false, self.zone.clone());
                let parse = |&wanted: &usize| {
                    let field = &table.fields[table.values[wanted]];
                    let parsed = parser.column(&field.ty.kind, &mut Cells { rows: &rows, place: wanted });
                    parsed.map_err(|bad| bad.error.context(format!("{}, column \"{}\"", place(bad.offset), field.name)))
                };
                self.wanted.iter().map(parse).collect::<Result<_>>()?
            }
        };
        let (mut values, rows) = (values.into_iter(), found.clone().into());
        let column = |column: &usize| match key(column) {
            Some(key) => column::take_all(&[key], &rows).map(|mut taken| taken.pop()).transpose(),
            None => values.next().map(Ok),
        };
        Ok(Found { columns: self.columns.iter().filter_map(column).collect::<Result<_>>()?, keys: found })
    }
}

impl Lookup for Reading {
    fn check(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.server.check())
    }

    /// The server does nothing else during one command.
    fn max_keys(&self) -> usize {
        1024
    }

    fn has_timeout(&self) -> bool {
        true
    }

    fn fetch(&self, keys: Vec<Column>) -> BoxFuture<'_, Result<Found>> {
        Box::pin(self.find(keys))
    }
}
