//! The `filesystem` connector: files and folders on this machine or in an object store, in any format.

mod partition;
mod read;
mod spec;
mod store;
#[cfg(test)]
pub(crate) mod testing;
mod write;

use std::sync::Arc;
use std::time::Duration;

use encoding_rs::{Encoding, UTF_8};
use freshet_data::{Error, Field, Layout, Result};
use freshet_plan::{Changelog, SinkTraits, SourceTraits, Table};
use regex::bytes::Regex;

use self::read::FileSource;
pub(crate) use self::store::io_error;
use self::write::{FileSink, Target, Trigger, Writing};
use crate::format::{self, Container, Format, Lines};
use crate::options::{Options, Use};
use crate::registry::{Connector, ConnectorSpec, Readable, Setting, Writable};
use crate::{PathPolicy, Sink, SinkId, Source, Wanted};

pub(crate) const SPEC: ConnectorSpec = ConnectorSpec {
    name: "filesystem",
    uses: &[Use::Source, Use::Sink, Use::Lookup],
    options: &[spec::OPTIONS],
    configure,
};

#[derive(Clone)]
struct FileTable {
    name: String,
    /// A local path, or an object store's URL.
    path: String,
    columns: Vec<Field>,
    /// The columns that are kept in folder names, in the folders' order.
    partition_keys: Vec<usize>,
    /// The other columns, which the format keeps.
    stored: Vec<usize>,
    format: Arc<dyn Format>,
    /// How the names of the files that it writes end.
    extension: String,
    default_partition: String,
    pattern: Option<Regex>,
    monitor_interval: Option<Duration>,
    /// That of text files, unless it is UTF-8.
    charset: Option<&'static Encoding>,
}

struct FileConnector {
    table: FileTable,
    /// A fault in these options does not keep the table from being read.
    writing: Result<Writing>,
}

fn configure(table: &Table, options: &Options<'_>) -> Result<Box<dyn Connector>> {
    Ok(Box::new(FileConnector::new(table, options)?))
}

impl FileConnector {
    fn new(table: &Table, options: &Options<'_>) -> Result<Self> {
        let stored: Vec<_> = (0..table.columns.len()).filter(|index| !table.partition_keys.contains(index)).collect();
        if stored.is_empty() {
            return Err(Error::invalid("a filesystem table needs a physical column that is not a partition key"));
        }
        let mut keys = table.partition_keys.iter().map(|&key| &table.columns[key]);
        let unfit = |key: &&Field| matches!(key.ty.layout(), Layout::Bytes | Layout::List(_) | Layout::Struct(_));
        if let Some(key) = keys.find(unfit) {
            return Err(Error::invalid(format!("the partition key `{}` cannot be of type {}", key.name, key.ty.kind)));
        }
        let fields: Vec<_> = stored.iter().map(|&index| table.columns[index].clone()).collect();
        let (path, format) = (path(options)?, format::configure(options, "format", &fields)?);
        let format_name = options.required("format")?.trim().to_ascii_lowercase();
        if format.lines().is_none() && format.container().is_none() {
            return Err(options.invalid("format", &format!("cannot be '{format_name}', which only messages can hold")));
        }
        let monitor_interval = options.duration("source.monitor-interval")?;
        if monitor_interval.is_some_and(|interval| interval.is_zero()) || options.is_deferred("source.monitor-interval")
        {
            return Err(options.invalid("source.monitor-interval", "must be a duration above 0"));
        }
        let (in_bucket, ordered) = (store::split_url(&path).is_some(), format.changelog() != Changelog::InsertOnly);
        let named = |name: &str| Encoding::for_label_no_replacement(name.as_bytes());
        let charset = options.parsed(spec::CHARSET, "an encoding such as 'windows-1252' or 'UTF-16'", named)?;
        let charset = charset.filter(|&charset| charset != UTF_8);
        let in_utf8 = charset.map_or(Ok(()), |_| Err(options.invalid(spec::CHARSET, "is only for reading")));
        let writing = format.writable().and(in_utf8).and(Writing::new(table, options, in_bucket, ordered));
        let table = FileTable {
            name: table.name.clone(),
            path,
            columns: table.columns.clone(),
            partition_keys: table.partition_keys.clone(),
            stored,
            extension: format.container().map(|_| format!(".{format_name}")).unwrap_or_default(),
            format,
            default_partition: options.required("partition.default-name")?.to_owned(),
            pattern: options.pattern("source.path.regex-pattern")?,
            monitor_interval,
            charset,
        };
        Ok(Self { table, writing })
    }
}

/// As in Flink, what follows the scheme is taken as it is written, with no percent-decoding.
fn path(options: &Options<'_>) -> Result<String> {
    let text = options.required("path")?;
    let local = ["file://localhost/", "file:///", "file:/"].into_iter().find_map(|scheme| text.strip_prefix(scheme));
    let is_bucket = |origin: &str| {
        let name = ["s3://", "s3a://", "gs://", "az://"].into_iter().find_map(|scheme| origin.strip_prefix(scheme));
        let fits = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
        name.is_some_and(|name| !name.is_empty() && name.bytes().all(fits))
    };
    match (local, store::split_url(text)) {
        _ if options.is_deferred("path") => Ok(text.to_owned()),
        (Some(path), _) if !path.starts_with('/') => Ok(format!("/{path}")),
        (None, None) if !text.is_empty() => Ok(text.to_owned()),
        (None, Some((origin, key))) if is_bucket(origin) => match object_store::path::Path::parse(key) {
            Ok(key) => Ok(store::join(origin, key.as_ref())),
            Err(_) => Err(options.invalid("path", "cannot have an empty part, a `.` or a `..` in a bucket")),
        },
        _ => Err(options.invalid(
            "path",
            "must be a local path, or a URL that starts with file:/// or with s3://, s3a://, gs:// or az:// and a bucket",
        )),
    }
}

impl FileTable {
    fn lines(&self) -> Result<&dyn Lines> {
        self.format.lines().ok_or_else(|| Error::internal("the format has no lines"))
    }

    fn container(&self) -> Result<&dyn Container> {
        self.format.container().ok_or_else(|| Error::internal("the format has no blocks"))
    }
}

impl Connector for FileConnector {
    fn as_source(&self) -> Option<&dyn Readable> {
        Some(self)
    }

    fn as_sink(&self) -> Option<&dyn Writable> {
        Some(self)
    }
}

impl Readable for FileConnector {
    fn traits(&self) -> Result<SourceTraits> {
        let FileTable { format, monitor_interval, .. } = &self.table;
        let metadata = read::METADATA.into_iter().map(|(key, kind)| (key, kind.not_null())).chain(format.metadata());
        Ok(SourceTraits {
            changelog: format.changelog(),
            bounded: monitor_interval.is_none(),
            single_reader: format.changelog() != Changelog::InsertOnly,
            metadata: metadata.collect(),
        })
    }

    fn estimate_rows(&self, paths: &PathPolicy) -> Option<u64> {
        // A job is planned where there may be no credentials, and planning must not connect.
        if store::split_url(&self.table.path).is_some() {
            return None;
        }
        let root = std::path::absolute(&self.table.path).ok()?;
        read::estimate_rows(&self.table, &store::Local::new(Arc::new(paths.clone())), root.to_str()?).ok()
    }

    fn source(&self, wanted: Wanted<'_>, setting: Setting) -> Result<Arc<dyn Source>> {
        let (store, root) = store::open(&self.table.path, &setting)?;
        Ok(Arc::new(FileSource::new(self.table.clone(), wanted, setting, store, root)))
    }
}

impl Writable for FileConnector {
    fn traits(&self) -> Result<SinkTraits> {
        let uses_event_time = matches!(self.writing.clone()?.trigger, Some(Trigger::Watermark(_)));
        Ok(SinkTraits { uses_event_time, ..SinkTraits::taking(self.table.format.changelog()) })
    }

    fn sink(&self, id: SinkId, setting: Setting) -> Result<Arc<dyn Sink>> {
        let (table, writing) = (self.table.clone(), self.writing.clone()?);
        let (store, root) = store::open(&table.path, &setting)?;
        let clock = Arc::new(crate::wall_clock);
        Ok(Arc::new(FileSink::new(Target { table, writing, id, setting, store, root, clock })))
    }
}
