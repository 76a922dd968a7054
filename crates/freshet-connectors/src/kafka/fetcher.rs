//! One consumer for all of a task's partitions, and the thread that moves its records into their feeds.
//!
//! The partitions share one queue in the client and one budget here, so memory does not grow with their number. When the
//! budget is spent the thread stops polling, and the client then stops fetching. It joins no consumer group.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Duration;

use freshet_data::{Error, Result};
use parking_lot::Mutex;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Message, Offset};

use super::client::{self, Admin, Context, Partition};
use super::feed::{Budget, Decoders, Feed, RUN_BYTES};
use super::records::Records;
use super::watcher;

/// About what the client spends on a record that waits in its queue, besides its bytes.
const QUEUED_RECORD_BYTES: usize = 400;
pub const SKIP_HINT: &str = "to go on without them, set 'scan.skip-deleted-records' = 'true'";

pub struct FetchConfig {
    pub client: ClientConfig,
    pub group: Option<String>,
    pub memory: usize,
    pub patience: Duration,
    pub skip_deleted: bool,
    pub with_headers: bool,
}

/// Its threads end soon after it is dropped.
pub struct Fetcher {
    pub shared: Arc<Shared>,
    watcher: Thread,
}

pub struct Shared {
    pub config: FetchConfig,
    pub decoders: Arc<Decoders>,
    /// They are only ever added to.
    pub feeds: Mutex<Vec<Arc<Feed>>>,
    /// Partitions of deleted topics, which the client is to let go.
    pub abandoned: Mutex<Vec<Partition>>,
    pub failure: OnceLock<Error>,
    budget: Arc<Budget>,
    stopped: AtomicBool,
}

impl Fetcher {
    pub fn start(mut config: FetchConfig, decoders: Arc<Decoders>) -> Result<Self> {
        // A quarter is for runs, a quarter for their rows, and the rest for the client's queue and the fetches under way.
        let quarter = (config.memory / 4).max(RUN_BYTES);
        let queued = (quarter / 2).min(32 << 20);
        config
            .client
            // The client will not take partitions without a group's name.
            .set("group.id", config.group.as_deref().unwrap_or("freshet"))
            .set("auto.offset.reset", if config.skip_deleted { "earliest" } else { "error" })
            .set("enable.partition.eof", "true")
            .set("queued.max.messages.kbytes", (queued >> 10).to_string())
            .set("queued.min.messages", (queued / QUEUED_RECORD_BYTES).to_string())
            .set("fetch.max.bytes", (quarter / 16).clamp(1 << 20, 8 << 20).to_string());
        let budget = Arc::new(Budget::new(quarter.min(64 << 20)));
        let mut consumer: BaseConsumer<Context> = client::create(&config.client)?;
        let woken = budget.clone();
        consumer.set_nonempty_callback(move || woken.wake());
        let (feeds, abandoned, failure, stopped) = Default::default();
        let shared = Arc::new(Shared { config, decoders, feeds, abandoned, failure, budget, stopped });
        let fetcher = Self { watcher: shared.spawn("kafka-watcher", watcher::watch)?, shared };
        fetcher.shared.spawn("kafka-fetcher", move |shared| {
            shared.budget.thread.get_or_init(thread::current);
            Pump {
                shared,
                consumer: &consumer,
                feeds: BTreeMap::new(),
                known: 0,
                current: None,
                records: Records::default(),
            }
            .run()
        })?;
        Ok(fetcher)
    }

    pub fn add(&self, feed: Arc<Feed>) {
        self.shared.feeds.lock().push(feed);
        self.shared.budget.wake();
        self.watcher.unpark();
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::Relaxed);
        self.shared.budget.wake();
        self.watcher.unpark();
    }
}

impl Shared {
    pub fn is_over(&self) -> bool {
        self.stopped.load(Ordering::Relaxed) || self.failure.get().is_some()
    }

    /// The feeds that are still being fetched, and their partitions.
    pub fn unfinished(&self) -> (Vec<Arc<Feed>>, Vec<Partition>) {
        let feeds = self.feeds.lock();
        let unfinished = feeds.iter().filter(|feed| !feed.state.lock().is_complete());
        unfinished.map(|feed| (feed.clone(), feed.partition.clone())).unzip()
    }

    pub fn admin(&self, patience: Duration) -> Result<Admin> {
        let mut config = self.config.client.clone();
        config.remove("group.id");
        Admin::new(config, None, patience)
    }

    fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Self) -> Result<()> + Send + 'static) -> Result<Thread> {
        let shared = self.clone();
        let run = move || {
            let outcome = catch_unwind(AssertUnwindSafe(|| work(&shared)));
            if let Err(error) = outcome.unwrap_or_else(|_| Err(Error::internal("a Kafka client's thread panicked"))) {
                shared.failure.get_or_init(|| error);
                let wakers: Vec<_> =
                    shared.feeds.lock().iter().filter_map(|feed| feed.state.lock().waker.clone()).collect();
                wakers.into_iter().for_each(Waker::wake);
            }
        };
        let spawned = freshet_log::thread(name).spawn(run);
        Ok(spawned.map_err(|error| Error::unavailable(format!("cannot start a thread: {error}")))?.thread().clone())
    }
}

struct Pump<'a> {
    shared: &'a Shared,
    consumer: &'a BaseConsumer<Context>,
    /// By partition number, then topic.
    feeds: BTreeMap<i32, BTreeMap<String, Arc<Feed>>>,
    known: usize,
    /// Whose records are being gathered, and the first offset that it does not want.
    current: Option<(Arc<Feed>, i64)>,
    records: Records,
}

impl Pump<'_> {
    fn run(mut self) -> Result<()> {
        while !self.shared.is_over() {
            self.assign()?;
            if self.shared.budget.is_spent() || !self.gather()? {
                thread::park_timeout(Duration::from_secs(1));
            }
        }
        Ok(())
    }

    fn assign(&mut self) -> Result<()> {
        self.shared.abandoned.lock().drain(..).for_each(|partition| self.unassign(&partition));
        let new = self.shared.feeds.lock()[self.known..].to_vec();
        if new.is_empty() {
            return Ok(());
        }
        self.publish();
        (self.known, self.current) = (self.known + new.len(), None);
        let starts = new.iter().map(|feed| (&feed.partition, Offset::Offset(feed.state.lock().fetched)));
        let assigned = client::list(starts).and_then(|list| self.consumer.incremental_assign(&list));
        for feed in new {
            self.feeds.entry(feed.partition.number).or_default().insert(feed.partition.topic.clone(), feed);
        }
        assigned.map_err(|error| self.consumer.context().explain("start to read from Kafka", &error))
    }

    /// Hands over at most one run. Says whether the client may have more.
    fn gather(&mut self) -> Result<bool> {
        while self.records.size() < RUN_BYTES {
            let polled = self.consumer.poll(Duration::ZERO).or_else(|| {
                self.publish();
                // Without a timeout, a poll that only served a log line looks like an empty queue.
                self.consumer.poll(Duration::from_micros(100))
            });
            let message = match polled {
                Some(Ok(message)) => message,
                Some(Err(error)) => return self.handle(&error).map(|()| true),
                None => return Ok(false),
            };
            let (topic, number) = (message.topic(), message.partition());
            let goes_on =
                |(feed, _): &(Arc<Feed>, i64)| feed.partition.number == number && feed.partition.topic == topic;
            let switched = !self.current.as_ref().is_some_and(goes_on);
            if switched {
                self.publish();
                let feed = self.feeds.get(&number).and_then(|topics| topics.get(topic));
                self.current = feed.map(|feed| (feed.clone(), feed.state.lock().end.unwrap_or(i64::MAX)));
            }
            match &self.current {
                Some((_, end)) if message.offset() < *end => {
                    self.records.push(&message, self.shared.config.with_headers)
                }
                Some(_) => self.finish(message.offset()),
                None => {}
            }
            // What has been gathered stays for the next call.
            if switched {
                return Ok(true);
            }
        }
        self.publish();
        Ok(true)
    }

    fn publish(&mut self) {
        if let Some((feed, _)) = &self.current {
            feed.append(&self.records, &self.shared.budget, &self.shared.decoders);
        }
        self.records.clear();
    }

    /// Stops fetching the current partition, which has a record at `offset`, past its end.
    fn finish(&mut self, offset: i64) {
        self.publish();
        let Some((feed, _)) = self.current.take() else { return };
        feed.update(|state| state.pass_to(offset));
        self.unassign(&feed.partition);
    }

    /// If this fails, the partition is only fetched in vain.
    fn unassign(&self, partition: &Partition) {
        drop(client::list([(partition, Offset::Invalid)]).and_then(|list| self.consumer.incremental_unassign(&list)));
    }

    fn handle(&mut self, error: &KafkaError) -> Result<()> {
        self.publish();
        let context = self.consumer.context();
        if let KafkaError::PartitionEOF(number) = error {
            let (Some(offset), Some(topics)) = (context.end_offset(), self.feeds.get(number)) else { return Ok(()) };
            for feed in topics.values() {
                feed.update(|state| match topics.len() {
                    1 => {
                        state.pass_to(offset);
                        (state.high, state.stale) = (state.high.max(Some(offset)), false);
                    }
                    _ => state.maybe_drained |= offset > state.fetched,
                });
            }
            return Ok(());
        }
        context.check()?;
        match error.rdkafka_error_code() {
            // The client tries again, and the watcher gives up if that goes on for too long.
            Some(
                Code::AllBrokersDown
                | Code::Authentication
                | Code::BrokerTransportFailure
                | Code::OperationTimedOut
                | Code::Resolve
                | Code::SSL
                | Code::UnknownPartition
                | Code::UnknownTopic
                | Code::UnknownTopicOrPartition,
            ) => Ok(()),
            // The group is only a name here.
            Some(Code::GroupAuthorizationFailed) => Ok(()),
            Some(Code::AutoOffsetReset) => {
                Err(self.out_of_range()?.unwrap_or_else(|| context.explain("read from Kafka", error)))
            }
            // The client would go on after a batch that it cannot unpack, and its records would be lost.
            _ => Err(context.explain("read from Kafka", error)),
        }
    }

    /// Finds the partition, since the client's error does not name it.
    fn out_of_range(&self) -> Result<Option<Error>> {
        let ((feeds, partitions), admin) = (self.shared.unfinished(), self.shared.admin(self.shared.config.patience)?);
        let edges =
            admin.edges(&partitions, Offset::Beginning)?.into_iter().zip(admin.edges(&partitions, Offset::End)?);
        Ok(feeds.iter().zip(edges).find_map(|(feed, (low, high))| {
            let (partition, next) = (&feed.partition, feed.state.lock().fetched);
            if next < low {
                let message = format!("{partition}: offsets {next} to {} were deleted before they were read", low - 1);
                Some(Error::failed(message).with_hint(SKIP_HINT))
            } else {
                let error =
                    Error::failed(format!("{partition}: offset {next} is wanted, but the partition ends at {high}"));
                let hint = "if the topic was made anew, 'scan.skip-deleted-records' = 'true' reads it from its start";
                (next > high).then(|| error.with_hint(hint))
            }
        }))
    }
}
