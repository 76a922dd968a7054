//! The `parquet` format.
//!
//! The library can neither write `INT96` from Arrow nor read it without overflow. Its values are encoded exactly as 12
//! fixed bytes are, so the library is shown a schema that has those in its place.

mod chunks;
mod claims;
mod conform;
mod prune;
mod read;
mod schema;
mod write;

use std::ops::Range;
use std::sync::Arc;

use freshet_data::{Error, Field, Result, TypeKind};
use freshet_expr::Zone;
use parquet::basic::{Compression, GzipLevel, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};

use self::write::Design;
use super::convert::{Unit, check_types};
use super::{ByteSource, Container, ContainerReader, ContainerWriter, Format, FormatSpec, Mark, Output, container};
use crate::Wanted;
use crate::options::{Carrier, Options, Use, defaulted, ignored};
use crate::registry::Setting;

pub const SPEC: FormatSpec = FormatSpec {
    name: "parquet",
    carrier: Some(Carrier::Files),
    options: &[&[
        defaulted("compression", "SNAPPY", "`SNAPPY`, `ZSTD`, `GZIP`, `LZ4`, `LZ4_RAW` or `UNCOMPRESSED`.")
            .one_of(&["SNAPPY", "ZSTD", "GZIP", "LZ4", "LZ4_RAW", "UNCOMPRESSED"])
            .only(Use::Sink),
        defaulted("compression.codec.zstd.level", "3", "From 1 to 22.").number().only(Use::Sink),
        defaulted("utc-timezone", "false", "Convert between instants and wall times in UTC, not the session's zone."),
        defaulted("write.int64.timestamp", "false", "Write timestamps as `INT64`, not `INT96`.").only(Use::Sink),
        defaulted("timestamp.time.unit", "micros", "What an `INT64` timestamp counts: `millis`, `micros` or `nanos`.")
            .one_of(&["millis", "micros", "nanos"])
            .only(Use::Sink),
        defaulted("block.size", "128 MB", "End a row group at this size.").size().only(Use::Sink),
        defaulted("block.row.count.limit", "1048576", "End a row group at this many rows.").number().only(Use::Sink),
        defaulted("page.size", "1 MB", "End a page at this size.").size().only(Use::Sink),
        defaulted("page.row.count.limit", "20000", "End a page at this many rows.").number().only(Use::Sink),
        defaulted("enable.dictionary", "true", "Encode a column with a dictionary if its values repeat.")
            .only(Use::Sink),
        defaulted("dictionary.page.size", "1 MB", "The largest dictionary.").size().only(Use::Sink),
        defaulted("bloom.filter.enabled", "false", "Write a Bloom filter for each column of each row group.")
            .only(Use::Sink),
        defaulted("writer.version", "v1", "`v1` or `v2`, also spelled `PARQUET_1_0` and `PARQUET_2_0`.")
            .one_of(&["v1", "v2", "PARQUET_1_0", "PARQUET_2_0"])
            .only(Use::Sink),
        ignored("batch-size", "No effect."),
        ignored("writer.max-padding", "No effect."),
        ignored("validation", "No effect."),
    ]],
    configure,
};

struct Parquet {
    fields: Vec<Field>,
    utc: bool,
    design: Arc<Design>,
}

fn configure(fields: &[Field], options: &Options<'_>) -> Result<Arc<dyn Format>> {
    check_types("parquet", fields, |kind| !matches!(kind, TypeKind::Row(fields) if fields.is_empty()))?;
    let count = |name| {
        let count = options.number(name, "a whole number above 0", |count: &usize| *count > 0)?;
        Ok::<_, Error>(count.unwrap_or(1))
    };
    let size = |name| Ok::<_, Error>(options.size(name)?.unwrap_or_default().clamp(1, i32::MAX as u64) as usize);
    let level = options.parsed("compression.codec.zstd.level", "from 1 to 22", |text| {
        ZstdLevel::try_new(text.trim().parse().ok()?).ok()
    })?;
    let codecs = [
        ("SNAPPY", Compression::SNAPPY),
        ("ZSTD", Compression::ZSTD(level.unwrap_or_default())),
        ("GZIP", Compression::GZIP(GzipLevel::default())),
        ("LZ4", Compression::LZ4),
        ("LZ4_RAW", Compression::LZ4_RAW),
        ("UNCOMPRESSED", Compression::UNCOMPRESSED),
    ];
    let (v1, v2) = (WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0);
    let versions = [("v1", v1), ("v2", v2), ("PARQUET_1_0", v1), ("PARQUET_2_0", v2)];
    let properties = WriterProperties::builder()
        .set_compression(options.choice("compression", &codecs)?)
        .set_writer_version(options.choice("writer.version", &versions)?)
        .set_data_page_size_limit(size("page.size")?)
        .set_data_page_row_count_limit(count("page.row.count.limit")?)
        .set_dictionary_enabled(options.flag("enable.dictionary")?)
        .set_dictionary_page_size_limit(size("dictionary.page.size")?)
        .set_bloom_filter_enabled(options.flag("bloom.filter.enabled")?)
        // An index of pages would stay in memory until the file ends, where no flush can free it.
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let units = [Unit::Millis, Unit::Micros, Unit::Nanos].map(|unit| (unit.name(), unit));
    let unit = options.choice("timestamp.time.unit", &units)?;
    let unit = options.flag("write.int64.timestamp")?.then_some(unit);
    let design = Design::new(fields, unit, properties, size("block.size")?, count("block.row.count.limit")?)?;
    Ok(Arc::new(Parquet { fields: fields.to_vec(), utc: options.flag("utc-timezone")?, design: Arc::new(design) }))
}

impl Parquet {
    /// Where the wall time of an instant is taken.
    fn zone(&self, setting: &Setting) -> Zone {
        if self.utc { Zone::utc() } else { setting.zone.clone() }
    }
}

impl Format for Parquet {
    fn container(&self) -> Option<&dyn Container> {
        Some(self)
    }
}

impl Container for Parquet {
    fn reader(
        &self,
        file: Arc<dyn ByteSource>,
        range: Range<u64>,
        mark: Mark,
        wanted: Wanted<'_>,
        setting: &Setting,
    ) -> Result<Box<dyn ContainerReader>> {
        Ok(Box::new(read::guarded(|| read::Reader::open(self, file, range, mark, wanted, setting))?))
    }

    fn count_rows(&self, file: Arc<dyn ByteSource>) -> Result<u64> {
        read::guarded(|| Ok(read::footer(file.as_ref())?.file_metadata().num_rows().max(0) as u64))
    }

    fn writer(&self, out: Output, setting: &Setting) -> Result<Box<dyn ContainerWriter>> {
        Ok(Box::new(write::Writer::new(self.design.clone(), out, self.zone(setting))?))
    }

    fn merge(&self, files: &[Arc<dyn ByteSource>], out: Output, setting: &Setting) -> Result<()> {
        container::rewrite(self, self.fields.len(), files, out, setting)
    }
}
