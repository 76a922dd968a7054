//! Makes any sink that writes at once write after checkpoints instead: a writer keeps its changes in a file, which is
//! given to the sink's own writer once its checkpoint is complete.
//!
//! A restore need not make the same passing results as the run before it. Written at once, those would stay for good.
//! Applying a file twice does no harm to a table with a key, since nothing later is applied until it has been.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use freshet_data::{ChangeBatch, ChangeKind, Error, Field, Result, decode_rows, encode_rows};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64;

use crate::source::{load, store};
use crate::{Committable, Sink, SinkWriter};

/// It is held during a commit, which holds the job back to the store's rate.
type Applier = Arc<Mutex<Box<dyn SinkWriter>>>;

pub(crate) struct Deferred {
    direct: Arc<dyn Sink>,
    columns: Vec<Field>,
    scratch: PathBuf,
    /// One for each of this worker's writers, by its number.
    appliers: Mutex<BTreeMap<u32, Applier>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Pending {
    writer: u32,
    /// A hash of them.
    columns: u64,
}

fn spool_error(error: std::io::Error) -> Error {
    Error::unavailable(format!("cannot use the file of a sink's pending changes: {error}"))
}

impl Deferred {
    pub fn new(direct: Arc<dyn Sink>, columns: Vec<Field>, scratch: PathBuf) -> Self {
        Self { direct, columns, scratch, appliers: Mutex::default() }
    }

    fn columns_hash(&self) -> u64 {
        xxh3_64(&store(&self.columns))
    }

    /// A file has each batch's size, and then the kind, length and bytes of each of its rows.
    fn apply(&self, committables: &[&Committable], applier: &mut dyn SinkWriter) -> Result<()> {
        let (layouts, mut bytes): (Vec<_>, _) =
            (self.columns.iter().map(|field| field.ty.layout()).collect(), Vec::new());
        for Committable { data, attachment } in committables {
            let fits = load::<Pending>(data)?.columns == self.columns_hash();
            let path = attachment.as_deref().filter(|_| fits);
            let path = path.ok_or_else(|| Error::failed("the checkpoint has pending changes with other columns"))?;
            let mut file = BufReader::new(File::open(path).map_err(spool_error)?);
            while !file.fill_buf().map_err(spool_error)?.is_empty() {
                let mut size = [0; 8];
                file.read_exact(&mut size).map_err(spool_error)?;
                bytes.resize(u64::from_le_bytes(size) as usize, 0);
                file.read_exact(&mut bytes).map_err(spool_error)?;
                let (mut rest, mut kinds, mut rows) = (bytes.as_slice(), Vec::new(), Vec::new());
                while let Some((&[kind, a, b, c, d], after)) = rest.split_first_chunk() {
                    let row;
                    (row, rest) = after.split_at(u32::from_le_bytes([a, b, c, d]) as usize);
                    kinds.push(ChangeKind::ALL[usize::from(kind)]);
                    rows.push(row);
                }
                applier.write(&ChangeBatch::new(decode_rows(&mut rows, &layouts)?, kinds))?;
            }
        }
        applier.prepare(0).map(drop)
    }
}

impl Sink for Deferred {
    fn writer(&self, index: u32, parallelism: u32) -> Result<Box<dyn SinkWriter>> {
        let applier = Arc::new(Mutex::new(self.direct.writer(index, parallelism)?));
        self.appliers.lock().insert(index, applier.clone());
        let pending = Pending { writer: index, columns: self.columns_hash() };
        Ok(Box::new(Spool { applier, pending, scratch: self.scratch.clone(), file: None }))
    }

    /// Writers share no key, so their files are applied side by side.
    fn commit(&self, committables: &[Committable]) -> Result<()> {
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for committable in committables {
            shares.entry(load::<Pending>(&committable.data)?.writer).or_default().push(committable);
        }
        let apply = |writer: u32, share: Vec<&Committable>| {
            let applier = self.appliers.lock().get(&writer).cloned();
            self.apply(
                &share,
                applier.ok_or_else(|| Error::internal("a commit is of another worker's writer"))?.lock().as_mut(),
            )
        };
        thread::scope(|scope| {
            let threads: Vec<_> = shares
                .into_iter()
                .map(|(writer, share)| scope.spawn(freshet_log::carry(move || apply(writer, share))))
                .collect();
            let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
            outcomes.into_iter().try_for_each(|outcome| outcome.map_err(|_| Error::internal("a commit panicked"))?)
        })
    }

    fn recover(&self, restored: &[Committable]) -> Result<()> {
        if restored.is_empty() {
            return Ok(());
        }
        self.apply(&Vec::from_iter(restored), self.direct.writer(0, 1)?.as_mut())
    }
}

struct Spool {
    applier: Applier,
    pending: Pending,
    scratch: PathBuf,
    file: Option<BufWriter<NamedTempFile>>,
}

impl SinkWriter for Spool {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        self.applier.lock().flush()?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(NamedTempFile::new_in(&self.scratch).map_err(spool_error)?)),
        };
        let mut bytes = Vec::new();
        for (index, row) in encode_rows(batch.columns(), batch.len()).iter().enumerate() {
            bytes.push(batch.kind(index) as u8);
            bytes.extend((row.len() as u32).to_le_bytes());
            bytes.extend_from_slice(row);
        }
        file.write_all(&(bytes.len() as u64).to_le_bytes()).and_then(|()| file.write_all(&bytes)).map_err(spool_error)
    }

    fn flush(&mut self) -> Result<()> {
        self.applier.try_lock().map_or(Ok(()), |mut applier| applier.flush())
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Vec<Committable>> {
        // A table that does not match is reported before a checkpoint holds rows for it.
        self.applier.lock().prepare(checkpoint)?;
        let Some(file) = self.file.take() else { return Ok(Vec::new()) };
        let path = file.into_inner().map_err(|error| spool_error(error.into_error()))?.into_temp_path();
        Ok(vec![Committable { data: store(&self.pending), attachment: Some(Arc::new(path)) }])
    }
}
