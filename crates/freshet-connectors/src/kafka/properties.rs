//! A table's `properties.*`, which are those of Kafka's Java client, as librdkafka's.
//!
//! Only a name that is listed here reaches librdkafka, since some of its own load libraries, run commands or open files.
//! No message shows a value.

use std::collections::BTreeMap;
use std::time::Duration;

use freshet_data::{Error, Result};
use freshet_plan::Table;
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use super::security;
use crate::PathPolicy;
use crate::options::Options;

/// Those that librdkafka takes as they are.
const PASSED: &str = "allow.auto.create.topics batch.size bootstrap.servers check.crcs client.dns.lookup client.id \
    client.rack compression.type delivery.timeout.ms enable.idempotence fetch.min.bytes isolation.level linger.ms \
    max.partition.fetch.bytes reconnect.backoff.max.ms reconnect.backoff.ms retry.backoff.max.ms retry.backoff.ms \
    socket.connection.setup.timeout.ms";
const RENAMED: [(&str, &str); 2] =
    [("fetch.max.wait.ms", "fetch.wait.max.ms"), ("max.request.size", "message.max.bytes")];
const OWN: &str = "auto.offset.reset commit.offsets.on.checkpoint default.api.timeout.ms group.id";
/// Those that tune the Java client, or a consumer group's membership, which is not used. `acks` is always `all`: with
/// less, records could be lost, and a retry could overtake later ones of the same key.
const IGNORED: &str = "acks auto.commit.interval.ms buffer.memory client.id.prefix connections.max.idle.ms \
    enable.auto.commit enable.metrics.push exclude.internal.topics fetch.max.bytes flink.partition-discovery.interval-millis \
    group.instance.id group.protocol heartbeat.interval.ms key.deserializer key.serializer max.block.ms \
    max.in.flight.requests.per.connection max.poll.interval.ms max.poll.records metadata.max.age.ms metadata.max.idle.ms \
    flink.disable-metrics metric.reporters metrics.num.samples metrics.recording.level metrics.sample.window.ms \
    partition.assignment.strategy partition.discovery.interval.ms receive.buffer.bytes register.consumer.metrics \
    register.producer.metrics request.timeout.ms retries sasl.kerberos.service.name send.buffer.bytes \
    session.timeout.ms socket.connection.setup.timeout.max.ms ssl.enabled.protocols ssl.keystore.type ssl.protocol \
    ssl.truststore.type transaction.timeout.ms value.deserializer value.serializer zookeeper.connect";

/// Where `group-offsets` starts without a usable offset.
#[derive(Clone, Copy)]
pub enum Reset {
    Earliest,
    Latest,
}

#[derive(Clone)]
pub struct Properties {
    /// By their Java names.
    values: BTreeMap<String, String>,
    pub group: Option<String>,
    pub reset: Option<Reset>,
    pub commits_offsets: bool,
    /// How long the cluster may fail to answer.
    pub patience: Duration,
}

impl Properties {
    pub fn new(table: &Table, options: &Options<'_>) -> Result<Self> {
        const ANY: &str = "properties.#";
        options.required("properties.bootstrap.servers")?;
        let (mut values, mut complete) = (BTreeMap::new(), true);
        for name in table.options.keys().filter_map(|key| key.strip_prefix("properties.")) {
            check_name(name)?;
            let option = options.of_column(name);
            let value = option.required(ANY)?;
            if option.is_deferred(ANY) {
                complete = false;
                continue;
            }
            if let Some(native) = native_name(name) {
                ClientConfig::new().set(native, value.trim()).create_native_config().map_err(|error| match error {
                    KafkaError::ClientConfig(_, why, ..) => invalid(name, &format!("is refused: {why}")),
                    _ => invalid(name, "has a character that cannot be sent"),
                })?;
            }
            values.insert(name.to_owned(), value.to_owned());
        }
        if complete {
            security::configure_login(&values, &mut ClientConfig::new())?;
        }
        let reset =
            options.of_column("auto.offset.reset").parsed(ANY, "'earliest', 'latest' or 'none'", |text| match text
                .trim()
                .to_ascii_lowercase()
                .as_str()
            {
                "earliest" => Some(Some(Reset::Earliest)),
                "latest" => Some(Some(Reset::Latest)),
                "none" => Some(None),
                _ => None,
            })?;
        let commits = options.of_column("commit.offsets.on.checkpoint").number(ANY, "'true' or 'false'", |_| true)?;
        let in_range = |millis: &u64| (1000..=900_000).contains(millis);
        let patience = options.of_column("default.api.timeout.ms").number(ANY, "from 1000 to 900000", in_range)?;
        Ok(Self {
            values,
            group: options.of_column("group.id").text(ANY).filter(|name| !name.is_empty()).map(str::to_owned),
            reset: reset.flatten(),
            commits_offsets: commits.unwrap_or(true),
            patience: Duration::from_millis(patience.unwrap_or(60_000)),
        })
    }

    /// Reads the files that the properties name.
    fn config(&self, defaults: &[(&str, &str)], paths: &PathPolicy) -> Result<ClientConfig> {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning);
        let shared = [
            ("client.id", "freshet"),
            ("enable.metrics.push", "false"),
            ("reconnect.backoff.max.ms", "1000"),
            ("socket.keepalive.enable", "true"),
        ];
        for &(name, value) in shared.iter().chain(defaults) {
            config.set(name, value);
        }
        for (name, value) in &self.values {
            if let Some(native) = native_name(name) {
                config.set(native, value.trim());
            }
        }
        security::configure_login(&self.values, &mut config)?;
        security::configure_tls(&self.values, paths, &mut config)?;
        Ok(config)
    }

    pub fn consumer(&self, paths: &PathPolicy) -> Result<ClientConfig> {
        let defaults = [
            ("check.crcs", "true"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            // A fetch that waits for quiet partitions delays the next one, which may be for busy ones.
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "5"),
            // It bounds how long a commit waits for the group's coordinator.
            ("session.timeout.ms", "10000"),
        ];
        let mut config = self.config(&defaults, paths)?;
        // A misspelt topic must not be created by reading it.
        config.remove("allow.auto.create.topics").remove("message.max.bytes");
        Ok(config)
    }

    pub fn producer(&self, paths: &PathPolicy) -> Result<ClientConfig> {
        let (timeout, largest) = (self.patience.as_millis().to_string(), self.largest_record().to_string());
        let defaults = [
            ("delivery.report.only.error", "true"),
            ("delivery.timeout.ms", &timeout),
            ("enable.idempotence", "true"),
            ("message.max.bytes", &largest),
            ("partitioner", "murmur2_random"),
        ];
        let mut config = self.config(&defaults, paths)?;
        // The client would otherwise have a million requests under way, and one that is retried would be overtaken.
        if config.get("enable.idempotence").is_some_and(|value| !matches!(&*value.to_lowercase(), "true" | "t" | "1")) {
            config.set("max.in.flight.requests.per.connection", "1");
        }
        Ok(config)
    }

    pub fn largest_record(&self) -> usize {
        self.values.get("max.request.size").and_then(|bytes| bytes.trim().parse().ok()).unwrap_or(1 << 20)
    }
}

fn native_name(name: &str) -> Option<&'static str> {
    let renamed = RENAMED.iter().find(|(java, _)| *java == name).map(|&(_, native)| native);
    renamed.or_else(|| PASSED.split_whitespace().find(|&passed| passed == name))
}

fn check_name(name: &str) -> Result<()> {
    let lists = [PASSED, OWN, IGNORED, security::NAMES];
    let known = || lists.iter().flat_map(|names| names.split_whitespace()).chain(RENAMED.map(|(java, _)| java));
    if known().any(|known| known == name) {
        Ok(())
    } else if name.ends_with(".class") || name.ends_with(".classes") || name == "config.providers" {
        Err(invalid(name, "names a Java class, which Freshet cannot load"))
    } else if name == "transactional.id" {
        Err(invalid(name, "is chosen by Freshet").with_hint("set \"sink.transactional-id-prefix\""))
    } else {
        Err(invalid(name, "is not a client property that Freshet supports").suggest(name, known()))
    }
}

pub fn invalid(name: &str, why: &str) -> Error {
    Error::invalid(format!("the option \"properties.{name}\" {why}"))
}
