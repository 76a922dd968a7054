//! The `kafka` and `upsert-kafka` connectors, on librdkafka.

mod client;
mod decode;
mod encode;
mod feed;
mod fetcher;
mod options;
mod outbox;
mod properties;
mod range;
mod records;
mod security;
mod shape;
mod sink;
mod source;
mod spool;
mod topics;
mod transactions;
mod watcher;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use freshet_data::Result;
use freshet_plan::{SinkTraits, SourceTraits, Table};

use self::properties::Properties;
use self::range::Range;
use self::shape::Shape;
use self::sink::Delivery;
use self::topics::Topics;
use crate::options::{Options, Use};
use crate::registry::{Connector, ConnectorSpec, Readable, Setting, Writable};
use crate::{PathPolicy, Sink, SinkId, Source, Wanted};

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "kafka",
    uses: &[Use::Source, Use::Sink],
    options: &[options::SHARED, options::PLAIN],
    configure: |table, options| configure(table, options, false),
};

pub(crate) const UPSERT: ConnectorSpec = ConnectorSpec {
    name: "upsert-kafka",
    uses: &[Use::Source, Use::Sink, Use::Lookup],
    options: &[options::SHARED, options::UPSERT],
    configure: |table, options| configure(table, options, true),
};

#[derive(Clone)]
struct KafkaTable {
    topics: Topics,
    properties: Properties,
    shape: Shape,
    /// As in Flink, a fault in the options of one direction does not keep a table from being used in the other.
    range: Result<Range>,
    delivery: Result<Delivery>,
    discovery: Option<Duration>,
    skip_deleted: bool,
}

fn configure(table: &Table, options: &Options<'_>, upsert: bool) -> Result<Box<dyn Connector>> {
    let topics = Topics::new(options)?;
    let properties = Properties::new(table, options)?;
    let shape = Shape::new(table, options, upsert)?;
    Ok(Box::new(KafkaTable {
        range: Range::new(options, upsert, &topics, &properties),
        delivery: Delivery::new(options, &shape),
        discovery: options.duration("scan.topic-partition-discovery.interval")?.filter(|every| !every.is_zero()),
        skip_deleted: options.flag("scan.skip-deleted-records")?,
        topics,
        properties,
        shape,
    }))
}

impl Connector for KafkaTable {
    fn as_source(&self) -> Option<&dyn Readable> {
        Some(self)
    }

    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(self)
    }

    fn can_be_followed(&self) -> bool {
        self.shape.upsert
    }
}

impl Readable for KafkaTable {
    fn traits(&self) -> Result<SourceTraits> {
        Ok(SourceTraits {
            changelog: self.shape.changelog(),
            bounded: self.range.clone()?.is_bounded(),
            // A key's changes are in one partition, which one reader takes in order.
            single_reader: false,
            metadata: self.shape.readable_metadata(),
        })
    }

    fn estimate_rows(&self, _paths: &PathPolicy) -> Option<u64> {
        None
    }

    fn source(&self, wanted: Wanted<'_>, setting: Setting) -> Result<Arc<dyn Source>> {
        Ok(Arc::new(source::KafkaSource::new(self.clone(), wanted.columns, setting)?))
    }

    /// By default a wrong address would be tried for as long as the whole preview lasts.
    fn for_preview(&self, options: &mut BTreeMap<String, String>) -> Option<&'static str> {
        options.entry("properties.default.api.timeout.ms".into()).or_insert("15000".into());
        None
    }
}

impl Writable for KafkaTable {
    fn traits(&self) -> Result<SinkTraits> {
        let deferral = self.delivery.clone()?.deferral;
        let metadata = shape::writable_metadata(self.topics.only().is_none());
        Ok(SinkTraits { metadata, deferral, ..SinkTraits::taking(self.shape.changelog()) })
    }

    fn sink(&self, id: SinkId, setting: Setting) -> Result<Arc<dyn Sink>> {
        Ok(Arc::new(sink::KafkaSink::new(self.clone(), id, setting)?))
    }
}
