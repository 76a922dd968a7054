//! Tests of the formats' faces, with no connector around them.

mod avro;
mod containers;
mod messages;
mod parquet;
mod peers;
mod protobuf;
mod registry;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use fastrand::Rng;
use freshet_data::Scalar;
use parking_lot::Mutex;

use super::*;
use crate::Room;
use crate::format::{self, ByteSource, Container, Encoded, Format, Mark};
use crate::options::{TableOptions, optional};
use crate::registry::Setting;

type Columns<'a> = &'a [(&'a str, TypeKind)];

/// A format with its options, which are given without their prefix.
struct Subject {
    format: Arc<dyn Format>,
    fields: Vec<Field>,
    /// The columns that are read.
    wanted: Vec<usize>,
    setting: Setting,
}

impl Subject {
    #[track_caller]
    fn new(name: &str, columns: Columns<'_>, options: Pairs<'_>) -> Self {
        Self::of(name, fields(columns), options).unwrap()
    }

    fn of(name: &str, fields: Vec<Field>, options: Pairs<'_>) -> Result<Self> {
        let values = options.iter().map(|(key, value)| (format!("value.{name}.{key}"), value.to_string()));
        let values = values.chain([("value.format".to_owned(), name.to_owned())]).collect();
        let table = TableOptions::resolved(&values);
        let format = format::configure(
            &table.declare("", const { &[&[optional("value.format", "")]] }),
            "value.format",
            &fields,
        )?;
        table.refuse_unknown()?;
        let room = Room { scratch: std::env::temp_dir(), memory: 1 << 20 };
        let setting = Setting {
            paths: PathPolicy::unrestricted().into(),
            environment: Environment::default(),
            zone: Zone::utc(),
            room,
        };
        Ok(Self { format, wanted: (0..fields.len()).collect(), fields, setting })
    }

    fn only(self, wanted: &[usize]) -> Self {
        Self { wanted: wanted.to_vec(), ..self }
    }

    fn in_zone(mut self, zone: &str) -> Self {
        self.setting.zone = Zone::new(zone).unwrap();
        self
    }

    fn columns(&self) -> Vec<TableColumn> {
        self.wanted.iter().copied().map(TableColumn::Physical).collect()
    }

    fn show(&self, batch: &ChangeBatch) -> Vec<String> {
        show(batch, &self.wanted.iter().map(|&index| self.fields[index].ty.kind.clone()).collect::<Vec<_>>())
    }

    /// Rows from their JSON.
    #[track_caller]
    fn rows(&self, json: &[&str]) -> ChangeBatch {
        let decoded = Self::of("json", self.fields.clone(), &[]).unwrap().decode(json).unwrap();
        assert!(decoded.bad.is_empty(), "{:?}", decoded.bad);
        decoded.batch
    }

    fn random_rows(&self, rows: usize, random: &mut Rng) -> ChangeBatch {
        let column = |field: &Field| {
            let values: Vec<_> = (0..rows).map(|_| round_trip::value(&field.ty.kind, random)).collect();
            Scalar::column(&field.ty.layout(), &values).unwrap()
        };
        ChangeBatch::inserts(self.fields.iter().map(column).collect(), rows)
    }

    fn decode(&self, messages: &[impl AsRef<[u8]>]) -> Result<format::DecodedMessages> {
        let mut decoder = self.format.messages().unwrap().decoder(&self.columns(), &self.setting)?;
        decoder.decode(&messages.iter().map(AsRef::as_ref).collect::<Vec<_>>())
    }

    /// For each message, its rows with `; ` between, or `bad: ` or `ignored: ` and why.
    #[track_caller]
    fn outcomes(&self, messages: &[impl AsRef<[u8]>]) -> Vec<String> {
        let (decoded, mut outcomes) = (self.decode(messages).unwrap(), vec![Vec::new(); messages.len()]);
        assert!(decoded.origins.len() == decoded.batch.len() && decoded.origins.is_sorted());
        for (row, origin) in self.show(&decoded.batch).into_iter().zip(decoded.origins) {
            outcomes[origin as usize].push(row);
        }
        for bad in decoded.bad {
            outcomes[bad.index].push(format!(
                "{}: {}",
                if bad.ignored { "ignored" } else { "bad" },
                bad.error.message()
            ));
        }
        outcomes.iter().map(|rows| rows.join("; ")).collect()
    }

    fn encode(&self, batch: &ChangeBatch) -> Result<Vec<Vec<u8>>> {
        let mut out = Encoded::default();
        self.format.messages().unwrap().encoder(Some("a/b-value"), &self.setting)?.encode(batch, &mut out)?;
        Ok((0..batch.len()).map(|row| out.get(row).unwrap_or(b"missing").to_vec()).collect())
    }

    fn container(&self) -> &dyn Container {
        self.format.container().unwrap()
    }

    /// A file with a block for each batch.
    fn write(&self, batches: &[ChangeBatch]) -> Result<Arc<File>> {
        let out = Shared::default();
        let mut writer = self.container().writer(Box::new(out.clone()), &self.setting)?;
        for batch in batches {
            writer.write(batch)?;
            writer.flush()?;
        }
        writer.finish()?;
        Ok(out.file())
    }

    fn scan(&self, file: &Arc<File>, range: Range<u64>, filters: &[freshet_expr::Expr]) -> Result<Vec<ChangeBatch>> {
        let wanted = Wanted { columns: &self.columns(), filters, limit: None };
        let mut reader = self.container().reader(file.clone(), range, Mark::default(), wanted, &self.setting)?;
        std::iter::from_fn(|| reader.read(4096).transpose()).take(1000).collect()
    }

    fn read(&self, file: &Arc<File>) -> Result<Vec<String>> {
        Ok(self.scan(file, 0..file.size(), &[])?.iter().flat_map(|batch| self.show(batch)).collect())
    }
}

#[derive(Debug)]
struct File {
    bytes: Bytes,
    /// How many more bytes it gives before it is out of reach.
    budget: AtomicU64,
}

impl File {
    fn new(bytes: impl Into<Bytes>) -> Arc<Self> {
        Arc::new(Self { bytes: bytes.into(), budget: u64::MAX.into() })
    }

    fn bytes_read(&self, read: impl FnOnce()) -> u64 {
        let before = self.budget.load(Ordering::Relaxed);
        read();
        before - self.budget.load(Ordering::Relaxed)
    }
}

impl ByteSource for File {
    fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let spend = |budget: u64| budget.checked_sub(range.end - range.start);
        self.budget
            .try_update(Ordering::Relaxed, Ordering::Relaxed, spend)
            .map_err(|_| Error::unavailable("out of reach"))?;
        Ok(self.bytes.slice(range.start as usize..range.end as usize))
    }
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Vec<u8>>>);

impl Shared {
    fn file(&self) -> Arc<File> {
        File::new(self.0.lock().clone())
    }
}

impl std::io::Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Every kind of type, and each scalar inside each kind of nesting.
fn all_types() -> Vec<(&'static str, TypeKind)> {
    let mut scalars = round_trip::scalars();
    scalars.retain(|(name, _)| !name.contains(' '));
    let nested = [("rows", array(row(&scalars))), ("deep", row(&[("inner", row(&[("map", map(array(TEXT)))]))]))];
    [scalars, nested.into()].concat()
}

/// Changes, drops or adds a few bytes, or cuts the end off.
fn damage(bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..random.u8(1..3) {
        let (at, byte) = (random.usize(..=bytes.len()), random.choice(*b"\"\\,[]{}\n\r\0\x01\x7f\x80\xff").unwrap());
        match random.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, byte),
            _ if at == bytes.len() => bytes.push(byte),
            2 => drop(bytes.remove(at)),
            3 | 4 => bytes[at] = random.u8(..),
            _ => bytes[at] = byte,
        }
    }
    bytes
}

/// Among damaged copies of each other, messages give what they give alone.
fn assert_isolated(subject: &Subject, messages: &[Vec<u8>], random: &mut Rng) {
    let mixed: Vec<_> = messages
        .iter()
        .flat_map(|message| [damage(message, random), damage(message, random), message.clone()])
        .collect();
    let alone: Vec<_> = mixed.iter().flat_map(|message| subject.outcomes(&[message])).collect();
    for ((together, alone), message) in subject.outcomes(&mixed).iter().zip(&alone).zip(&mixed) {
        assert_eq!(together, alone, "{}", message.escape_ascii());
    }
    assert!(alone.iter().any(|outcome| outcome.starts_with("bad") || outcome.contains("ignored")));
}

#[track_caller]
fn assert_starts(found: &[String], expected: &[&str]) {
    let matches = |(found, expected): (&String, &&str)| {
        if expected.contains(": ") { found.starts_with(expected) } else { found == expected }
    };
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(matches),
        "{found:#?}\nis not\n{expected:#?}"
    );
}
