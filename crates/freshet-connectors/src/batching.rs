//! The sink of a store that takes upserts and deletes in bulk. By itself it delivers at least once.
//!
//! Each writer hands its rows to a task of its own, which writes all that it holds once there are enough rows, once the
//! oldest has waited for the interval, and at a barrier. Rows that arrive during a write make up the next, so writes
//! grow with the load. With a key, a write holds only the last change of each.
//! Invariant: a writer has one write under way at most, so the changes of a key never overtake each other.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use foldhash::{HashSet, HashSetExt};
use freshet_data::{ChangeBatch, Error, ErrorKind, Result, encode_rows};
use freshet_plan::{Changelog, Deferral, SinkTraits, Table};
use futures::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::options::{OptionSpec, Options, defaulted, optional};
use crate::runtime::RUNTIME;
use crate::{Committable, Sink, SinkWriter};

const MAX_ROWS: &str = "sink.buffer-flush.max-rows";
const INTERVAL: &str = "sink.buffer-flush.interval";
const MAX_RETRIES: &str = "sink.max-retries";
const GUARANTEE: &str = "sink.delivery-guarantee";
/// Whatever the options say, this much is written without waiting for more.
const MAX_BYTES: usize = 16 << 20;
/// How many batches may wait behind a write before the job is held back.
const WAITING_BATCHES: usize = 8;

/// The options that [`Batching::new`] reads, with a connector's own defaults.
pub(crate) const fn options(max_rows: &'static str, interval: &'static str) -> [OptionSpec; 4] {
    [
        defaulted(MAX_ROWS, max_rows, "Write as soon as this many rows wait. `0` turns this off.").number(),
        defaulted(INTERVAL, interval, "Write when a row has waited this long. `0` turns this off.").duration(),
        defaulted(MAX_RETRIES, "3", "How often a write is tried again before the job restarts.").number(),
        optional(
            GUARANTEE,
            "`at-least-once` or `exactly-once`. By default [updates wait for their checkpoint](connectors.md#updating-sinks).",
        ).one_of(&["at-least-once", "exactly-once"]),
    ]
}

/// One writer's way to the store. Its calls run on the [`RUNTIME`], one at a time, and must time out by themselves.
/// Both are tried again while they are unavailable.
pub(crate) trait Target: Send {
    /// Comes first, even if there will be no rows.
    fn check(&mut self) -> BoxFuture<'_, Result<()>>;

    /// One of the two may be empty, and no key is in both. Rows keep their order. Without a key there are no deletes.
    fn write<'a>(&'a mut self, upserts: &'a ChangeBatch, deletes: &'a ChangeBatch) -> BoxFuture<'a, Result<()>>;
}

#[derive(Clone)]
pub(crate) struct Batching {
    key: Option<Vec<usize>>,
    max_rows: usize,
    interval: Option<Duration>,
    retries: usize,
    deferral: Deferral,
}

impl Batching {
    pub fn new(table: &Table, options: &Options<'_>) -> Result<Self> {
        let count = |name| options.number(name, "a whole number, 0 or more", |_: &usize| true);
        let deferral = match options.is_set(GUARANTEE) {
            true => {
                options.choice(GUARANTEE, &[("at-least-once", Deferral::Never), ("exactly-once", Deferral::Always)])?
            }
            false => Deferral::Updates,
        };
        if deferral == Deferral::Always && table.primary_key.is_none() {
            return Err(
                options.invalid(GUARANTEE, "can be 'exactly-once' only where rows are written by a PRIMARY KEY")
            );
        }
        Ok(Self {
            deferral,
            key: table.primary_key.clone(),
            max_rows: count(MAX_ROWS)?.filter(|rows| *rows > 0).unwrap_or(usize::MAX),
            interval: options.duration(INTERVAL)?.filter(|interval| !interval.is_zero()),
            retries: count(MAX_RETRIES)?.unwrap_or_default(),
        })
    }

    /// Takes the values of options that a connector has other names for, where those are given.
    pub fn overridden(self, max_rows: Option<usize>, interval: Option<Duration>) -> Self {
        Self { max_rows: max_rows.unwrap_or(self.max_rows), interval: interval.or(self.interval), ..self }
    }

    pub fn traits(&self) -> SinkTraits {
        let changelog = if self.key.is_some() { Changelog::Upsert } else { Changelog::InsertOnly };
        SinkTraits { deferral: self.deferral, ..SinkTraits::taking(changelog) }
    }

    /// `target` is called once for each writer.
    pub fn sink(&self, target: impl Fn() -> Box<dyn Target> + Send + Sync + 'static) -> Arc<dyn Sink> {
        Arc::new(BatchingSink { batching: self.clone(), target: Box::new(target) })
    }

    async fn run(self, mut target: Box<dyn Target>, mut orders: mpsc::Receiver<Order>) -> Result<()> {
        self.retry(&mut *target, None).await?;
        while let Some(first) = orders.recv().await {
            let deadline = self.interval.map(|interval| Instant::now() + interval);
            let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
            let mut order = Some(first);
            while let Some(Order::Write(batch)) = &order {
                (rows, bytes) = (rows + batch.len(), bytes + batch.size());
                batches.push(batch.clone());
                order = match deadline {
                    _ if bytes >= MAX_BYTES => None,
                    _ if rows >= self.max_rows
                        && batches.len() > WAITING_BATCHES
                        && rows >= ChangeBatch::TARGET_ROWS =>
                    {
                        None
                    }
                    _ if rows >= self.max_rows => orders.try_recv().ok(),
                    Some(deadline) if deadline <= Instant::now() => None,
                    Some(deadline) => timeout_at(deadline, orders.recv()).await.ok().flatten(),
                    None => orders.recv().await,
                };
            }
            if rows > 0 {
                self.retry(&mut *target, Some(&self.last_changes(&batches)?)).await?;
            }
            if let Some(Order::Drain(done)) = order {
                let _ = done.send(());
            }
        }
        Ok(())
    }

    /// The upserts and the deletes that `batches` come to.
    fn last_changes(&self, batches: &[ChangeBatch]) -> Result<[ChangeBatch; 2]> {
        let all = ChangeBatch::concat(batches)?;
        let Some(key) = &self.key else { return Ok([all.clone(), all.slice(0, 0)]) };
        let keys = encode_rows(&all.select(key), all.len());
        let mut seen = HashSet::with_capacity(all.len());
        let mut last: Vec<_> = (0..all.len() as u32).rev().filter(|&row| seen.insert(keys.get(row as usize))).collect();
        last.reverse();
        let (deletes, upserts) = last.iter().partition(|&&row| all.kind(row as usize).is_retraction());
        Ok([all.take(upserts)?, all.take(deletes)?])
    }

    /// Writes `changes`, or without any checks the target.
    async fn retry(&self, target: &mut dyn Target, changes: Option<&[ChangeBatch; 2]>) -> Result<()> {
        let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(200)).with_jitter();
        let mut pauses = pauses.with_max_delay(Duration::from_secs(5)).with_max_times(self.retries).build();
        loop {
            let result = match changes {
                Some([upserts, deletes]) => target.write(upserts, deletes).await,
                None => target.check().await,
            };
            match (result, pauses.next()) {
                (Err(error), Some(pause)) if error.kind() == ErrorKind::Unavailable => {
                    tracing::warn!("a sink will try again: {error}");
                    tokio::time::sleep(pause).await;
                }
                (result, _) => return result,
            }
        }
    }
}

enum Order {
    Write(ChangeBatch),
    /// Write all that came before, and say so.
    Drain(oneshot::Sender<()>),
}

struct BatchingSink {
    batching: Batching,
    target: Box<dyn Fn() -> Box<dyn Target> + Send + Sync>,
}

impl Sink for BatchingSink {
    fn writer(&self, _index: u32, _parallelism: u32) -> Result<Box<dyn SinkWriter>> {
        let (orders, receiver) = mpsc::channel(WAITING_BATCHES);
        let task = RUNTIME.spawn(self.batching.clone().run((self.target)(), receiver));
        Ok(Box::new(Writer { orders, task, failure: None }))
    }

    fn recover(&self, restored: &[Committable]) -> Result<()> {
        if restored.is_empty() {
            return Ok(());
        }
        Err(Error::failed("the checkpoint has changes that are yet to be written")
            .with_hint(format!("set '{GUARANTEE}' = 'exactly-once' until they have been")))
    }
}

struct Writer {
    orders: mpsc::Sender<Order>,
    task: JoinHandle<Result<()>>,
    failure: Option<Error>,
}

impl Writer {
    /// Why the task has ended.
    fn failure(&mut self) -> Error {
        let ended = || match RUNTIME.block_on(&mut self.task) {
            Ok(Err(error)) => error,
            _ => Error::internal("a sink's writer stopped"),
        };
        self.failure.get_or_insert_with(ended).clone()
    }
}

impl SinkWriter for Writer {
    fn write(&mut self, batch: &ChangeBatch) -> Result<()> {
        self.orders.blocking_send(Order::Write(batch.clone())).map_err(|_| self.failure())
    }

    fn flush(&mut self) -> Result<()> {
        if self.orders.is_closed() { Err(self.failure()) } else { Ok(()) }
    }

    fn prepare(&mut self, _checkpoint: u64) -> Result<Vec<Committable>> {
        let (done, written) = oneshot::channel();
        let drained = self.orders.blocking_send(Order::Drain(done)).is_ok() && written.blocking_recv().is_ok();
        if drained { Ok(Vec::new()) } else { Err(self.failure()) }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use freshet_data::{ChangeKind, column};
    use parking_lot::Mutex;

    use super::*;

    /// Rows of a key and a value. Every third write fails after its deletes.
    struct Store(Arc<Mutex<BTreeMap<i64, i64>>>, usize);

    impl Target for Store {
        fn check(&mut self) -> BoxFuture<'_, Result<()>> {
            Box::pin(async { Ok(()) })
        }

        fn write<'a>(&'a mut self, upserts: &'a ChangeBatch, deletes: &'a ChangeBatch) -> BoxFuture<'a, Result<()>> {
            Box::pin(async move {
                let values = |batch: &'a ChangeBatch, at| column::ints(batch.column(at)).values().iter().copied();
                self.0.lock().retain(|key, _| !values(deletes, 0).any(|deleted| deleted == *key));
                self.1 += 1;
                if self.1.is_multiple_of(3) {
                    return Err(Error::unavailable("down"));
                }
                // Backwards, so that two changes of one key would show.
                self.0.lock().extend(values(upserts, 0).zip(values(upserts, 1)).rev());
                Ok(())
            })
        }
    }

    fn change(key: i64, value: i64, kind: ChangeKind) -> ChangeBatch {
        ChangeBatch::new([key, value].map(|number| column::from_ints(vec![number], None)).into(), vec![kind])
    }

    fn open(interval: Option<Duration>, store: &Arc<Mutex<BTreeMap<i64, i64>>>) -> Box<dyn SinkWriter> {
        let (batching, store) = (
            Batching { key: Some(vec![0]), max_rows: 50, interval, retries: 1, deferral: Deferral::Never },
            store.clone(),
        );
        batching.sink(move || Box::new(Store(store.clone(), 0))).writer(0, 1).unwrap()
    }

    #[test]
    fn a_barrier_leaves_the_last_change_of_each_key() {
        let (store, mut model, mut rng) = (Arc::default(), BTreeMap::new(), fastrand::Rng::with_seed(1));
        let mut writer = open(None, &store);
        for value in 1..=280 {
            let (key, kind) = (rng.i64(0..9), ChangeKind::ALL[rng.usize(..4)]);
            let _ = if kind.is_retraction() { model.remove(&key) } else { model.insert(key, value) };
            writer.write(&change(key, value, kind)).unwrap();
            if value % 70 == 0 {
                writer.prepare(0).unwrap();
                assert_eq!(*store.lock(), model);
            }
        }
    }

    #[test]
    fn a_row_is_written_after_the_interval_with_no_further_call() {
        let (store, start) = (Arc::default(), std::time::Instant::now());
        let mut writer = open(Some(Duration::from_millis(5)), &store);
        writer.write(&change(1, 2, ChangeKind::Insert)).unwrap();
        while store.lock().get(&1) != Some(&2) {
            assert!(start.elapsed() < Duration::from_secs(120));
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
