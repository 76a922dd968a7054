//! What every client shares: hearing librdkafka's complaints, telling which can pass, and asking the cluster questions.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use freshet_data::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl Partition {
    /// What messages call one of its records.
    pub fn at(&self, offset: i64) -> String {
        format!("{self}, offset {offset}")
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic \"{}\", partition {}", self.topic, self.number)
    }
}

/// Hears what a client reports while it is polled.
#[derive(Default)]
pub struct Context(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    complaint: Option<(Instant, String)>,
    /// The first thing that waiting will not mend.
    failure: Option<Error>,
    end_offset: Option<i64>,
}

impl Context {
    pub fn check(&self) -> Result<()> {
        self.0.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Where the partition ends whose end was polled last. The event itself has neither the offset nor the topic.
    pub fn end_offset(&self) -> Option<i64> {
        self.0.lock().end_offset.take()
    }

    /// `action` finishes the words "cannot ...".
    pub fn explain(&self, action: &str, error: &KafkaError) -> Error {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        let mut message = match error {
            KafkaError::Transaction(error) => format!("cannot {action}: {error}"),
            _ if code == Code::Unknown => format!("cannot {action}: {error}"),
            _ => format!("cannot {action}: {code}"),
        };
        let heard = self.0.lock();
        if let Some((_, complaint)) = heard.complaint.as_ref().filter(|(at, _)| at.elapsed().as_secs() < 120) {
            message += &format!("; the client last reported: {complaint}");
        }
        Error::new(if is_lasting(code) { ErrorKind::Failed } else { ErrorKind::Unavailable }, message)
    }
}

/// Whether someone has to change something before a retry can work.
fn is_lasting(code: Code) -> bool {
    use Code::*;
    matches!(
        code,
        BadCompression
            | BadMessage
            | ClusterAuthorizationFailed
            | GroupAuthorizationFailed
            | InvalidMessageSize
            | InvalidRecord
            | InvalidTimestamp
            | InvalidTopic
            | InvalidTransactionTimeout
            | LogTruncation
            | MessageBatchTooLarge
            | MessageSizeTooLarge
            | NotImplemented
            | TopicAuthorizationFailed
            | TransactionalIdAuthorizationFailed
            | UnsupportedForMessageFormat
    )
}

impl ClientContext for Context {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        match facility {
            // Records have been passed over, as `scan.skip-deleted-records` allows.
            "OFFSET" => tracing::warn!("Kafka: {message}"),
            _ => tracing::debug!("Kafka: {message}"),
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut heard = self.0.lock();
        let is_refusal = match error.rdkafka_error_code() {
            Some(Code::PartitionEOF) => {
                let offset = reason.split_once("at offset ").and_then(|(_, rest)| rest.split(' ').next());
                heard.end_offset = offset.and_then(|offset| offset.parse().ok());
                return;
            }
            Some(Code::AllBrokersDown) => return,
            // A connection that breaks during a login has the same code.
            Some(Code::Authentication) => !reason.contains("Local: "),
            Some(Code::SSL) => reason.contains("certificate"),
            _ => false,
        };
        if is_refusal {
            heard.failure.get_or_insert_with(|| Error::failed(format!("cannot connect to Kafka: {reason}")));
        }
        heard.complaint = Some((Instant::now(), reason.to_owned()));
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let (Err((error, message)), Ok(())) = (result, self.check()) {
            let error = self.explain(&format!("write to topic \"{}\"", message.topic()), error);
            self.0.lock().failure = Some(error);
        }
    }
}

pub fn create<T: FromClientConfigAndContext<Context>>(config: &ClientConfig) -> Result<T> {
    // Started by the client instead, OpenSSL would free itself at exit, under threads that may still be using it.
    openssl::init();
    config.create_with_context(Context::default()).map_err(|error| match error {
        // The error's own text has the value, which may be a password.
        KafkaError::ClientConfig(_, _, name, _) => Error::failed(format!("the Kafka client refuses its \"{name}\"")),
        other => Error::failed(format!("cannot start a Kafka client: {other}")),
    })
}

/// Repeats `attempt`, which is given its timeout, until it works or `patience` is over. `poll` serves the client's events.
pub fn ask<T>(
    context: &Context,
    poll: impl Fn(),
    action: &str,
    patience: Duration,
    attempt: impl Fn(Duration) -> KafkaResult<T>,
) -> Result<T> {
    // A refused login shows only between attempts, so the first ones are short.
    let (start, mut timeout) = (Instant::now(), Duration::from_secs(1));
    loop {
        let outcome = attempt(timeout);
        poll();
        let error = match outcome {
            Ok(answer) => return Ok(answer),
            Err(error) => context.explain(action, &error),
        };
        context.check()?;
        let left = patience.saturating_sub(start.elapsed());
        if error.kind() == ErrorKind::Failed || left.is_zero() {
            return Err(error);
        }
        thread::sleep(Duration::from_millis(100));
        timeout = (timeout * 2).min(Duration::from_secs(20)).min(left.max(Duration::from_secs(1)));
    }
}

/// Makes a call that takes no timeout, or does not keep to it. After `timeout` it is left to end by itself.
pub fn within<T: Send + 'static>(timeout: Duration, call: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, outcome) = mpsc::channel();
    freshet_log::thread("kafka-call").spawn(move || drop(sender.send(call()))).ok()?;
    outcome.recv_timeout(timeout).ok()
}

/// The topics that exist, or the one that is named if it does, with their numbers of partitions.
pub fn topics(client: &Client<Context>, name: Option<&str>, timeout: Duration) -> KafkaResult<Vec<(String, i32)>> {
    let mut topics = Vec::new();
    for topic in client.fetch_metadata(name, timeout)?.topics() {
        match topic.error().map(Code::from) {
            None => topics.push((topic.name().to_owned(), topic.partitions().len() as i32)),
            Some(code) if name.is_none() || code == Code::UnknownTopicOrPartition => {}
            Some(code) => return Err(KafkaError::MetadataFetch(code)),
        }
    }
    Ok(topics)
}

pub fn list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, Offset)>) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(&partition.topic, partition.number).set_offset(offset)?;
    }
    Ok(list)
}

/// A client that only asks. A broker answers a connection's requests in order, so one that fetches would be slow at it.
pub struct Admin {
    pub consumer: BaseConsumer<Context>,
    patience: Duration,
}

impl Admin {
    pub fn new(mut config: ClientConfig, group: Option<&str>, patience: Duration) -> Result<Self> {
        if let Some(group) = group {
            config.set("group.id", group);
        }
        Ok(Self { consumer: create(&config)?, patience })
    }

    pub fn poll(&self) {
        while self.consumer.poll(Duration::from_micros(100)).is_some() {}
    }

    fn ask<T>(&self, action: &str, attempt: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        ask(self.consumer.context(), || self.poll(), action, self.patience, attempt)
    }

    pub fn topics(&self, name: Option<&str>) -> Result<Vec<(String, i32)>> {
        let action = name.map_or("list Kafka's topics".into(), |name| format!("look up topic \"{name}\""));
        self.ask(&action, |timeout| topics(self.consumer.client(), name, timeout))
    }

    /// The first offset of each partition, or the one after its last that can be read.
    pub fn edges(&self, partitions: &[Partition], edge: Offset) -> Result<Vec<i64>> {
        let offsets = self.offsets_at(partitions, edge)?.into_iter().zip(partitions);
        let missing = |partition| Error::unavailable(format!("{partition}: the broker gave no offset"));
        offsets.map(|(offset, partition)| offset.ok_or_else(|| missing(partition))).collect()
    }

    /// The first offset at or after a time. To the protocol, the edges are times too.
    pub fn offsets_at(&self, partitions: &[Partition], time: Offset) -> Result<Vec<Option<i64>>> {
        let found = self.ask_each("list offsets", partitions, time, |list, timeout| {
            self.consumer.offsets_for_times(list, timeout)
        })?;
        Ok(found.into_iter().map(|found| found.map(|(offset, _)| offset)).collect())
    }

    /// The group's offsets, with the text that was committed with them.
    pub fn committed(&self, partitions: &[Partition]) -> Result<Vec<Option<(i64, String)>>> {
        self.ask_each("read the group's offsets", partitions, Offset::Invalid, |list, timeout| {
            self.consumer.committed_offsets(list, timeout)
        })
    }

    fn ask_each(
        &self,
        action: &str,
        partitions: &[Partition],
        offset: Offset,
        request: impl Fn(TopicPartitionList, Duration) -> KafkaResult<TopicPartitionList>,
    ) -> Result<Vec<Option<(i64, String)>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        self.ask(action, |timeout| {
            let answers = request(list(partitions.iter().map(|partition| (partition, offset)))?, timeout)?;
            // The client sorts the list.
            let answer = |partition: &Partition| {
                let found = answers.find_partition(&partition.topic, partition.number);
                let found = found.ok_or(KafkaError::OffsetFetch(Code::UnknownPartition))?;
                found.error()?;
                Ok(found.offset().to_raw().filter(|&offset| offset >= 0).map(|at| (at, found.metadata().to_owned())))
            };
            partitions.iter().map(answer).collect()
        })
    }
}
