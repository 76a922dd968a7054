//! The Kafka connectors over real sockets, with `kcat` as the other client.
//!
//! A test runs against each cluster that can show its subject: librdkafka's mock, the stricter [`Broker`], and the brokers
//! in `FRESHET_TEST_KAFKA` if that is set. There it leaves topics whose names start with `freshet-test-`.

mod broker;
mod exactly_once;
mod faults;
mod previews;
mod quiet;
mod reading;
mod security;
mod writing;

use std::env;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use freshet_data::{Field, TypeKind};
use freshet_plan::Table;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::{ClientConfig, TopicPartitionList};

pub use self::broker::{Broker, Crash, Guard};
use crate::support::{Finished, Process, run_script, start_script, wait_until};

const TIMEOUT: Duration = Duration::from_secs(60);

type Mock = MockCluster<'static, DefaultProducerContext>;

pub enum Cluster {
    Mock(Mock),
    Strict(Broker),
    Given(String),
}

impl Cluster {
    pub fn mock() -> Self {
        Self::Mock(MockCluster::new(3).unwrap())
    }

    pub fn strict() -> Self {
        Self::Strict(Broker::start(Guard::default()))
    }

    /// Those that have transactions and find offsets by time.
    pub fn complete() -> impl Iterator<Item = Self> {
        [Self::strict()].into_iter().chain(env::var("FRESHET_TEST_KAFKA").ok().map(Self::Given))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        [Self::mock()].into_iter().chain(Self::complete())
    }

    pub fn broker(&self) -> &Broker {
        let Self::Strict(broker) = self else { panic!("not the strict broker") };
        broker
    }

    pub fn address(&self) -> String {
        match self {
            Self::Mock(mock) => mock.bootstrap_servers(),
            Self::Strict(broker) => broker.address(),
            Self::Given(address) => address.clone(),
        }
    }

    pub fn config(&self) -> ClientConfig {
        ClientConfig::from_iter([("bootstrap.servers".to_owned(), self.address())])
    }

    /// Creates a topic with a new name.
    pub fn topic(&self, partitions: i32) -> String {
        let name = format!("freshet-test-{:016x}", fastrand::u64(..));
        self.create(&name, partitions);
        name
    }

    pub fn create(&self, name: &str, partitions: i32) {
        match self {
            Self::Mock(mock) => mock.create_topic(name, partitions, 1).unwrap(),
            Self::Strict(broker) => broker.set_partitions(name, partitions as usize),
            Self::Given(_) => {
                let admin: AdminClient<_> = self.config().create().unwrap();
                let topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                runtime.block_on(admin.create_topics([&topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
                let leads = |partition| admin.inner().fetch_watermarks(name, partition, TIMEOUT).is_ok();
                wait_until("the topic has leaders", || (0..partitions).all(leads));
            }
        }
    }

    fn kcat(&self, arguments: &[&str], input: &str) -> String {
        let mut command = Command::new("kcat");
        command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path))).args(["-b", &self.address()]);
        Process::with_input(command.args(arguments), input).finish().succeeded().stdout
    }

    /// Sends each line as `key|value`, or as a value. An empty part is a missing one.
    pub fn send(&self, topic: &str, partition: i32, lines: &str) {
        self.kcat(&["-P", "-t", topic, "-p", &partition.to_string(), "-K|", "-Z"], lines);
    }

    /// The committed records, a line each, in `kcat`'s `format`. Those of one partition are in order.
    pub fn read(&self, topic: &str, format: &str) -> Vec<String> {
        let format = format!("{format}\n");
        let arguments = ["-C", "-t", topic, "-e", "-q", "-Z", "-X", "fetch.wait.max.ms=10", "-f", &format];
        self.kcat(&arguments, "").lines().map(str::to_owned).collect()
    }

    /// The group's offset in each of the topic's first partitions, or a negative number.
    fn committed(&self, group: &str, topic: &str, partitions: i32) -> Vec<i64> {
        let consumer: BaseConsumer = self.config().set("group.id", group).create().unwrap();
        let mut list = TopicPartitionList::new();
        list.add_partition_range(topic, 0, partitions - 1);
        let found = consumer.committed_offsets(list, TIMEOUT).unwrap();
        found.elements().iter().map(|found| found.offset().to_raw().unwrap()).collect()
    }

    /// The statement for a table, from options as `name=value` separated by spaces. Later ones win over earlier ones and
    /// over the defaults, and an empty value takes an option away.
    pub fn table(&self, definition: &str, options: &str) -> String {
        let all = format!("connector=kafka properties.bootstrap.servers={} {options}", self.address());
        let mut pairs: std::collections::BTreeMap<_, _> =
            all.split_whitespace().map(|pair| pair.split_once('=').unwrap()).collect();
        pairs.retain(|_, value| !value.is_empty());
        let pairs: Vec<_> = pairs.iter().map(|(name, value)| format!("'{name}' = '{value}'")).collect();
        format!("CREATE TABLE {definition} WITH ({});\n", pairs.join(", "))
    }

    /// A query of the numbers in a topic.
    fn select_numbers(&self, topic: &str, options: &str) -> String {
        self.table("t (n INT)", &format!("topic={topic} format=csv {options}")) + "SELECT n FROM t;"
    }
}

/// Reads all that a topic holds, and ends.
const WHOLE: &str = "scan.startup.mode=earliest-offset scan.bounded.mode=latest-offset";
const ENDLESS: &str = "scan.startup.mode=earliest-offset";
const OFTEN: &str = "SET 'execution.checkpointing.interval' = '100ms';\n";

/// For the tests that open a connector themselves.
fn numbers_table(columns: &[&str], options: &[(&str, &str)]) -> Table {
    Table {
        name: "t".into(),
        columns: columns.iter().map(|&name| Field::new(name, TypeKind::BigInt.nullable())).collect(),
        primary_key: None,
        partition_keys: Vec::new(),
        options: options.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
    }
}

fn lines(numbers: impl IntoIterator<Item = i32>) -> String {
    numbers.into_iter().map(|number| format!("{number}\n")).collect()
}

fn run(script: &str) -> Finished {
    run_script(tempfile::tempdir().unwrap().path(), script, &[])
}

fn resume(folder: &Path, script: &str) -> Process {
    start_script(folder, script, &["--storage", "state"])
}

/// The sorted numbers that a query of them has printed in whole lines.
fn numbers(output: &str) -> Vec<i32> {
    let rows = output.split_inclusive('\n').filter_map(|line| line.strip_prefix("+I\t")?.strip_suffix('\n'));
    let mut numbers: Vec<i32> = rows.map(|number| number.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

#[track_caller]
fn wait_for_rows(process: &mut Process, count: usize) {
    wait_until("the rows have come", || process.has_exited() || process.stdout().matches('\n').count() > count);
    assert!(!process.has_exited(), "{}", process.stderr());
}

fn stop(process: Process) -> Finished {
    process.signal(crate::support::Signal::INT);
    process.finish().succeeded()
}

#[track_caller]
fn assert_fails(finished: &Finished, expected: &str) {
    assert!(matches!(finished.code, Some(1 | 2)) && finished.stderr.contains(expected), "{finished:?}");
}
