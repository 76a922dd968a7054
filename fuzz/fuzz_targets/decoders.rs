//! Any bytes as a file and as messages of one of the tables in `tables.sql`, or as a value in MySQL's binlog.
//!
//! No error may be internal. A file gives the same rows when it is resumed after each of them, and a message gives the
//! same among others as alone.
#![no_main]

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;

use freshet_connectors::fuzz::{self, MessageReader};
use freshet_connectors::{PathPolicy, Read, Registry, RowOrder, Source, Wanted};
use freshet_data::{ChangeBatch, ChangeKind, ErrorKind, Result, encode_rows};
use freshet_plan::TableColumn;
use freshet_sql::{Outcome, Session};
use tempfile::TempDir;

/// A few bytes of Parquet or Avro can stand for any number of rows.
const MOST_ROWS: usize = 500;

type Row = (ChangeKind, Vec<u8>);

struct Subject {
    file: Option<(PathBuf, Arc<dyn Source>)>,
    messages: Option<MessageReader>,
}

thread_local! {
    static SUBJECTS: RefCell<(Vec<Subject>, TempDir)> = RefCell::new(subjects());
}

fn subjects() -> (Vec<Subject>, TempDir) {
    let script = include_str!("../tables.sql").replace("$REPOSITORY", concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let (registry, folder) = (Registry::new(PathPolicy::unrestricted()), TempDir::new().unwrap());
    let (mut session, mut subjects) = (Session::new(Arc::new(registry.clone())), Vec::new());
    for statement in freshet_sql::split(&script).unwrap() {
        session.execute(&statement).unwrap();
        let ["CREATE", "TABLE", name, ..] = statement.text().split(' ').collect::<Vec<_>>()[..] else { continue };
        let query = freshet_sql::split(&format!("SELECT * FROM {name}")).unwrap();
        let Outcome::Job(graph) = session.execute(&query[0]).unwrap() else { panic!("a query is a job") };
        let (mut table, path) = (graph.sources().next().unwrap().1.table.clone(), folder.path().join(name));
        let columns: Vec<_> = (0..table.columns.len()).map(TableColumn::Physical).collect();
        let file = (table.options["connector"] == "filesystem").then(|| {
            table.options.insert("path".into(), path.display().to_string());
            let wanted = Wanted { columns: &columns, ..Wanted::default() };
            (path, registry.open_source(&table, wanted, &graph.settings.environment).unwrap())
        });
        subjects.push(Subject { file, messages: fuzz::message_reader(&table, &columns).unwrap() });
    }
    (subjects, folder)
}

fn rows(batch: &ChangeBatch) -> Vec<Row> {
    let encoded = encode_rows(batch.columns(), batch.len());
    encoded.iter().enumerate().map(|(row, bytes)| (batch.kind(row), bytes.to_vec())).collect()
}

/// The rows, and the number of bad records. `None` if there are too many.
fn read_file(source: &dyn Source, resumed: bool) -> Result<Option<(Vec<Row>, usize)>> {
    let (mut all, mut bad) = (Vec::new(), 0);
    for mut split in source.splits(1, RowOrder::Matters)? {
        let mut reader = source.open(&split)?;
        loop {
            let read = reader.read(if resumed { 1 } else { MOST_ROWS })?;
            bad += reader.take_bad_records().len();
            match read {
                Read::Batch(batch) => all.extend(rows(&batch)),
                Read::End => break,
                _ => {}
            }
            if all.len() + bad > MOST_ROWS {
                return Ok(None);
            }
            if resumed {
                split.position = reader.position();
                reader = source.open(&split)?;
            }
        }
    }
    Ok(Some((all, bad)))
}

fn feed(subject: &mut Subject, bytes: &[u8]) {
    if let Some((path, source)) = &subject.file {
        std::fs::write(path, bytes).unwrap();
        match read_file(source.as_ref(), false) {
            Ok(Some(whole)) if whole.0.len() + whole.1 < 20 => {
                assert_eq!(read_file(source.as_ref(), true), Ok(Some(whole)));
            }
            Ok(_) => {}
            Err(error) => assert_ne!(error.kind(), ErrorKind::Internal, "{error}"),
        }
    }
    if let Some(read) = &mut subject.messages {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        let messages = [first, bytes, second];
        let alone: Vec<_> = messages.iter().flat_map(|message| rows(&read(&[message]).unwrap())).collect();
        assert_eq!(rows(&read(&messages).unwrap()), alone);
    }
}

libfuzzer_sys::fuzz_target!(
    // The Parquet library's assertions are caught and reported as damage. Any panic that escapes still aborts.
    init: drop(std::panic::take_hook()),
    |input: &[u8]| {
        let Some((&choice, bytes)) = input.split_first() else { return };
        SUBJECTS.with_borrow_mut(|(subjects, _)| match subjects.get_mut(usize::from(choice)) {
            Some(subject) => feed(subject, bytes),
            None => fuzz::binlog_value(choice, bytes),
        });
    }
);
