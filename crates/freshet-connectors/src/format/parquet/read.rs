//! Reads the row groups that start in a range of a Parquet file, and of those only the leaves that are wanted.

use std::collections::VecDeque;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{RecordBatch, UInt32Array, new_empty_array};
use arrow_cast::display::array_value_to_string;
use arrow_select::take::take_record_batch;
use freshet_data::{ChangeBatch, Error, Field, Result, column};
use freshet_expr::Zone;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::CompressionCodec;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescriptor;

use super::chunks::Chunks;
use super::conform::{conform, find, select_members};
use super::prune::Statistics;
use super::{Parquet, claims, schema};
use crate::format::convert::in_column;
use crate::format::{ByteSource, ContainerReader, Mark, container, physical};
use crate::predicate::Predicate;
use crate::registry::Setting;
use crate::{BadRecord, Wanted};

/// One read of this much of a file's end usually has the whole footer.
const TAIL_BYTES: u64 = 64 << 10;
const MAX_FOOTER_BYTES: u64 = 256 << 20;
/// Wide rows come in smaller batches.
const BATCH_BYTES: u64 = 8 << 20;

fn damaged(why: impl Display) -> Error {
    Error::failed(format!("the Parquet file is damaged: {why}"))
}

/// The library asserts some of what a file claims.
pub fn guarded<T>(read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(|_| Err(damaged("its parts contradict each other")))
}

pub fn footer(file: &dyn ByteSource) -> Result<ParquetMetaData> {
    let size = file.size();
    let tail = file.read(size.saturating_sub(TAIL_BYTES)..size)?;
    let length = match tail.last_chunk() {
        Some(&[a, b, c, d, b'P', b'A', b'R', b'1']) => u64::from(u32::from_le_bytes([a, b, c, d])),
        Some([.., b'P', b'A', b'R', b'E']) => return Err(Error::failed("encrypted Parquet files cannot be read")),
        _ => {
            let error = Error::failed("the file does not end as a Parquet file does");
            return Err(error.with_hint("it is in another format, cut short or still being written"));
        }
    };
    if length + 12 > size || length > MAX_FOOTER_BYTES {
        return Err(damaged(format_args!("it claims a footer of {length} bytes")));
    }
    let footer = match tail.len().checked_sub(8 + length as usize) {
        Some(start) => tail.slice(start..tail.len() - 8),
        None => file.read(size - 8 - length..size - 8)?,
    };
    claims::check_footer(&footer).map_err(damaged)?;
    let stored = ParquetMetaDataReader::decode_schema(&footer).map_err(damaged)?;
    let shown = SchemaDescriptor::new(schema::without_int96(&stored.root_schema_ptr()).map_err(damaged)?);
    let options = ParquetMetaDataOptions::new().with_schema(Arc::new(shown));
    ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options)).map_err(damaged)
}

fn bytes_of(chunk: &ColumnChunkMetaData, size: u64) -> Result<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok();
    let range = start.zip(u64::try_from(chunk.compressed_size()).ok()).map(|(start, length)| start..start + length);
    range.filter(|range| range.end <= size).ok_or_else(|| damaged("a column lies outside it"))
}

pub struct Reader {
    file: Arc<dyn ByteSource>,
    metadata: ArrowReaderMetadata,
    all_fields: Vec<Field>,
    fields: Vec<Field>,
    leaves: Vec<usize>,
    zone: Zone,
    memory: usize,
    /// The row groups still to read, each with the offset at which it starts.
    groups: VecDeque<(u64, usize)>,
    /// The first of those, once it is open.
    open: Option<(ParquetRecordBatchReader, Chunks)>,
    /// Rows that have been decoded and not yet taken: runs of good ones, and single bad ones with their values as text.
    rest: VecDeque<Result<ChangeBatch, (Error, String)>>,
    mark: Mark,
}

impl Reader {
    pub(super) fn open(
        format: &Parquet,
        file: Arc<dyn ByteSource>,
        range: Range<u64>,
        mark: Mark,
        wanted: Wanted<'_>,
        setting: &Setting,
    ) -> Result<Self> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::try_new(Arc::new(footer(file.as_ref())?), options).map_err(damaged)?;
        let fields: Vec<_> = physical(wanted.columns).map(|index| format.fields[index].clone()).collect();
        let (stored, mut zone) = (metadata.schema().fields(), format.zone(setting));
        let places: Vec<_> = fields.iter().map(|field| find(stored, &format.fields, &field.name)).collect();
        for (field, place) in fields.iter().zip(&places) {
            if let Some(place) = *place {
                conform(&new_empty_array(stored[place].data_type()), &field.ty.kind, &mut zone)
                    .map_err(in_column(&field.name))?;
            }
        }
        let mut leaves = Vec::new();
        select_members(stored, &format.fields, &fields, 0, &mut leaves);

        let (predicates, mut groups) = (Predicate::implied_by(wanted.filters), Vec::new());
        for (index, group) in metadata.metadata().row_groups().iter().enumerate() {
            let Some(first) = group.columns().first().filter(|_| group.num_rows() > 0) else { continue };
            let start = bytes_of(first, file.size())?.start;
            let statistics = Statistics { file: &metadata, group, fields: &fields, places: &places, zone: &zone };
            if range.contains(&start) && start >= mark.block && predicates.iter().all(|test| statistics.allow(test)) {
                groups.push((start, index));
            }
        }
        groups.sort_unstable();
        if groups.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            return Err(damaged("two row groups start at one place"));
        }
        Ok(Self {
            file,
            metadata,
            all_fields: format.fields.clone(),
            fields,
            leaves,
            zone,
            memory: setting.room.memory / 2,
            groups: groups.into(),
            open: None,
            rest: VecDeque::new(),
            mark,
        })
    }

    fn open_group(&self, index: usize) -> Result<(ParquetRecordBatchReader, Chunks)> {
        let group = self.metadata.metadata().row_group(index);
        let chunks = self.leaves.iter().map(|&leaf| group.column(leaf));
        let mut codecs = chunks.clone().map(ColumnChunkMetaData::compression_codec);
        if let Some(codec) = codecs.find(|codec| matches!(codec, CompressionCodec::BROTLI | CompressionCodec::LZO)) {
            return Err(Error::failed(format!("the file is compressed with {codec:?}, which is not supported")));
        }
        let bytes: u64 = chunks.clone().map(|chunk| u64::from(chunk.uncompressed_size() as u32)).sum();
        let rows = BATCH_BYTES / (bytes / group.num_rows() as u64).max(1);
        let ranges = chunks.map(|chunk| bytes_of(chunk, self.file.size())).collect::<Result<_>>()?;
        let chunks = Chunks::fetch(self.file.clone(), ranges, self.memory)?;
        let mut reader = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks.clone(), self.metadata.clone())
            .with_projection(ProjectionMask::leaves(self.metadata.parquet_schema(), self.leaves.iter().copied()))
            .with_row_groups(vec![index])
            .with_batch_size((rows as usize).clamp(1, ChangeBatch::TARGET_ROWS));
        if self.mark.rows > 0 {
            reader = reader.with_offset(self.mark.rows as usize);
        }
        Ok((reader.build().map_err(|error| chunks.failure().unwrap_or_else(|| damaged(error)))?, chunks))
    }

    /// The rows after the mark.
    fn decode(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(&(start, index)) = self.groups.front() {
            if self.mark.block != start {
                self.mark = Mark { block: start, rows: 0 };
            }
            let left = (self.metadata.metadata().row_group(index).num_rows() as u64).saturating_sub(self.mark.rows);
            if left == 0 {
                (self.open, _) = (None, self.groups.pop_front());
                continue;
            }
            let (reader, chunks) = match &mut self.open {
                Some(open) => open,
                None => self.open.insert(self.open_group(index)?),
            };
            let batch =
                reader.next().transpose().map_err(|error| chunks.failure().unwrap_or_else(|| damaged(error)))?;
            let batch = (batch.filter(|batch| (1..=left).contains(&(batch.num_rows() as u64))))
                .ok_or_else(|| damaged("a row group does not have the rows that it claims"))?;
            return Ok(Some(batch));
        }
        Ok(None)
    }

    /// Adds the rows to `rest`. Columns are converted whole, so a bad row is found by halving.
    fn convert(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = batch.num_rows();
        let columns = self.fields.iter().map(|Field { name, ty }| {
            match find(batch.schema_ref().fields(), &self.all_fields, name) {
                Some(place) => conform(batch.column(place), &ty.kind, &mut self.zone).map_err(in_column(name)),
                None => Ok(column::nulls(&ty.layout(), rows)),
            }
        });
        match columns.collect::<Result<_>>().and_then(|columns| container::checked(&self.fields, columns, rows)) {
            Ok(good) => self.rest.push_back(Ok(good)),
            Err(error) if rows == 1 => {
                let values = batch.columns().iter().map(|column| array_value_to_string(column, 0).unwrap_or_default());
                self.rest.push_back(Err((error, values.collect::<Vec<_>>().join(", "))));
            }
            Err(error) if batch.num_columns() == 0 => return Err(error),
            // A slice of a list would keep the elements of all the rows.
            Err(_) => {
                for half in [0..rows as u32 / 2, rows as u32 / 2..rows as u32] {
                    self.convert(&take_record_batch(batch, &UInt32Array::from_iter_values(half)).map_err(damaged)?)?;
                }
            }
        }
        Ok(())
    }
}

impl ContainerReader for Reader {
    fn sift(&mut self, max_rows: usize, bad: &mut Vec<BadRecord>) -> Result<Option<ChangeBatch>> {
        if self.rest.is_empty() {
            guarded(|| self.decode()?.map_or(Ok(()), |batch| self.convert(&batch)))?;
        }
        match self.rest.pop_front() {
            None => Ok(None),
            Some(Ok(good)) => {
                let rows = good.len().min(max_rows);
                if rows < good.len() {
                    self.rest.push_front(Ok(good.slice(rows, good.len() - rows)));
                }
                self.mark.rows += rows as u64;
                Ok(Some(good.slice(0, rows)))
            }
            Some(Err((error, values))) => {
                self.mark.rows += 1;
                let position = format!("row {} of the row group at byte {}", self.mark.rows, self.mark.block);
                bad.push(BadRecord { position, key: None, bytes: values.into(), error, ignored: false });
                Ok(Some(ChangeBatch::inserts(Vec::new(), 0)))
            }
        }
    }

    fn mark(&self) -> Mark {
        self.mark
    }
}
