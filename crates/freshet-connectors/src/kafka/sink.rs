//! Writes records as they come and waits for them at each barrier, or spools them and commits them after the checkpoint.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use freshet_data::{ChangeBatch, Error, Result};
use freshet_plan::Deferral;
use parking_lot::Mutex;

use super::KafkaTable;
use super::encode::Encoder;
use super::outbox::Outbox;
use super::shape::Shape;
use super::spool::Spool;
use super::transactions::{Committer, Expired, Pending};
use crate::options::Options;
use crate::registry::Setting;
use crate::source::{load, store};
use crate::{Committable, Sink, SinkId, SinkWriter};

/// A writer spools this much for a checkpoint at full speed.
const UNPACED_BYTES: u64 = 32 << 20;
/// Beyond that it keeps to this share of the rate of its commits. The next barrier waits for a commit, so without a share
/// below 1, each spool could be larger than the last for ever.
const PACE: f64 = 0.9;

#[derive(Clone)]
pub struct Delivery {
    /// The start of transactional ids, for exactly-once delivery.
    prefix: Option<String>,
    expired: Expired,
    fixed: bool,
    pub deferral: Deferral,
}

impl Delivery {
    pub fn new(options: &Options<'_>, shape: &Shape) -> Result<Self> {
        const PREFIX: &str = "sink.transactional-id-prefix";
        let name =
            if !shape.upsert && options.is_set("sink.semantic") { "sink.semantic" } else { "sink.delivery-guarantee" };
        let exact = options.chosen(name)? == "exactly-once";
        if exact && options.is_deferred(PREFIX) {
            return Err(options.invalid(PREFIX, "is stored in checkpoints, so it cannot be a secret"));
        }
        let partitioner = if shape.upsert { "default" } else { options.chosen("sink.partitioner")? };
        if partitioner == "round-robin" && shape.key.is_some() {
            return Err(options.invalid("sink.partitioner", "cannot be 'round-robin' for records that have keys"));
        }
        let expired = [("fail", Expired::Fail), ("skip", Expired::Skip), ("repeat", Expired::Repeat)];
        Ok(Self {
            prefix: exact.then(|| options.required(PREFIX)).transpose()?.map(str::to_owned),
            expired: options.choice("sink.expired-commits", &expired)?,
            fixed: partitioner == "fixed",
            deferral: if shape.upsert && !options.is_set(name) { Deferral::Updates } else { Deferral::Never },
        })
    }
}

pub struct KafkaSink {
    table: KafkaTable,
    delivery: Delivery,
    id: SinkId,
    setting: Setting,
    /// Those of this worker's writers, by transactional id.
    committers: Mutex<HashMap<String, Arc<Mutex<Committer>>>>,
}

type Spooled<'a> = (Pending, &'a Path);

impl KafkaSink {
    pub fn new(table: KafkaTable, id: SinkId, setting: Setting) -> Result<Self> {
        Ok(Self { delivery: table.delivery.clone()?, table, id, setting, committers: Mutex::default() })
    }

    fn committer(&self, memory: usize, rate: Arc<AtomicU64>) -> Arc<Mutex<Committer>> {
        let (properties, paths) = (self.table.properties.clone(), self.setting.paths.clone());
        Arc::new(Mutex::new(Committer::new(properties, paths, memory, self.delivery.expired, rate)))
    }

    /// Takes each id's spools in order, on a thread for the id. The ids of an earlier run come before those of a later one,
    /// since a rescale moves keys between writers. `work` is told whether the id is of this worker's own.
    fn for_each(
        &self,
        committables: &[Committable],
        work: impl Fn(&mut Committer, &Spooled<'_>, bool) -> Result<()> + Sync,
    ) -> Result<()> {
        let mut runs = BTreeMap::<_, BTreeMap<String, Vec<Spooled<'_>>>>::new();
        for committable in committables {
            let pending: Pending = load(&committable.data)?;
            let spool =
                committable.attachment.as_deref().ok_or_else(|| Error::internal("a commit lacks its records"))?;
            let run = runs.entry((pending.lineage == self.id.lineage, pending.run)).or_default();
            run.entry(pending.id.clone()).or_default().push((pending, spool));
        }
        for ids in runs.into_values() {
            let (memory, work) = (self.setting.room.memory / ids.len(), &work);
            let take = |(id, mut spools): (String, Vec<Spooled<'_>>)| {
                let own = self.committers.lock().get(&id).cloned();
                let committer = own.clone().unwrap_or_else(|| self.committer(memory, Arc::default()));
                spools.sort_by_key(|(pending, _)| pending.checkpoint);
                let mut committer = committer.lock();
                spools.iter().try_for_each(|spooled| work(&mut committer, spooled, own.is_some()))
            };
            thread::scope(|scope| {
                let threads: Vec<_> =
                    ids.into_iter().map(|spools| scope.spawn(freshet_log::carry(|| take(spools)))).collect();
                let outcomes: Vec<_> = threads.into_iter().map(|thread| thread.join()).collect();
                outcomes
                    .into_iter()
                    .try_for_each(|outcome| outcome.map_err(|_| Error::internal("a Kafka commit panicked"))?)
            })?;
        }
        Ok(())
    }
}

impl Sink for KafkaSink {
    fn writer(&self, index: u32, parallelism: u32) -> Result<Box<dyn SinkWriter>> {
        let encoder = Encoder::new(&self.table, &self.setting)?;
        let (memory, fixed) = (self.setting.room.memory / parallelism as usize, self.delivery.fixed.then_some(index));
        let Some(prefix) = &self.delivery.prefix else {
            let properties = &self.table.properties;
            let outbox = Outbox::new(properties.producer(&self.setting.paths)?, properties, memory, fixed)?;
            return Ok(Box::new(DirectWriter { encoder, outbox }));
        };
        let SinkId { lineage, sink, run } = self.id;
        let (id, rate) = (format!("{prefix}-{lineage:x}-{sink:x}-{run}-{index}"), Arc::<AtomicU64>::default());
        self.committers.lock().insert(id.clone(), self.committer(memory, rate.clone()));
        let folder = self.setting.room.scratch.clone();
        Ok(Box::new(SpoolingWriter { encoder, folder, spool: None, id, lineage, run, fixed, rate }))
    }

    fn persist(&self, committables: &[Committable]) -> Result<()> {
        self.for_each(
            committables,
            |committer, (pending, _), own| if own { committer.announce(pending) } else { Ok(()) },
        )
    }

    /// It is all of recovery too: only a spool that a checkpoint names can have a transaction with records under way.
    fn commit(&self, committables: &[Committable]) -> Result<()> {
        self.for_each(committables, |committer, (pending, spool), _| committer.commit(pending, spool))
    }
}

struct DirectWriter {
    encoder: Encoder,
    outbox: Outbox,
}

impl SinkWriter for DirectWriter {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        self.outbox.check()?;
        self.encoder.encode(batch, |record| self.outbox.send(record))
    }

    fn prepare(&mut self, _checkpoint: u64) -> Result<Vec<Committable>> {
        self.outbox.drain().map(|()| Vec::new())
    }
}

struct SpoolingWriter {
    encoder: Encoder,
    folder: PathBuf,
    spool: Option<Spool>,
    id: String,
    lineage: u64,
    run: u64,
    fixed: Option<u32>,
    rate: Arc<AtomicU64>,
}

impl SinkWriter for SpoolingWriter {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        self.encoder.encode(batch, |record| match &mut self.spool {
            Some(spool) => spool.push(&record),
            none => none.insert(Spool::new(&self.folder, record.topic)?).push(&record),
        })?;
        if let Some(spool) = &self.spool {
            thread::sleep(pause(spool.bytes, spool.started.elapsed(), self.rate.load(Ordering::Relaxed)));
        }
        Ok(())
    }

    fn prepare(&mut self, checkpoint: u64) -> Result<Vec<Committable>> {
        let Some(spool) = self.spool.take() else { return Ok(Vec::new()) };
        let (id, topic, bytes) = (self.id.clone(), spool.topic.clone(), spool.bytes);
        let pending = Pending { id, lineage: self.lineage, run: self.run, checkpoint, topic, bytes, fixed: self.fixed };
        Ok(vec![Committable { data: store(&pending), attachment: Some(Arc::new(spool.finish()?)) }])
    }
}

/// How long to hold back a writer that has spooled `bytes` in `elapsed`, when commits take `rate` bytes a second.
fn pause(bytes: u64, elapsed: Duration, rate: u64) -> Duration {
    if rate == 0 {
        return Duration::ZERO;
    }
    let due = Duration::from_secs_f64(bytes.saturating_sub(UNPACED_BYTES) as f64 / (PACE * rate as f64));
    // A barrier waits for it.
    due.saturating_sub(elapsed).min(Duration::from_secs(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spools_stop_growing_when_input_is_faster_than_commits() {
        let (rate, batch, mut commit, mut sizes) = (10 << 20, 1 << 20, Duration::from_secs(1), Vec::new());
        for _ in 0..100 {
            // Input comes at fifty times the rate, for as long as the last spool's commit holds the barrier back.
            let (mut bytes, mut elapsed) = (0, Duration::ZERO);
            while elapsed < commit {
                (bytes, elapsed) = (bytes + batch, elapsed + Duration::from_millis(2));
                elapsed += pause(bytes, elapsed, rate);
            }
            commit = Duration::from_secs_f64(bytes as f64 / rate as f64);
            sizes.push(bytes);
        }
        assert_eq!(sizes[98], sizes[99]);
        assert!(sizes[99] < 11 * UNPACED_BYTES, "{sizes:?}");
    }
}
