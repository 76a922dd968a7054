//! Batches between processes, as Arrow IPC. Nothing in this form is stored.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_buffer::Buffer;
use arrow_ipc::reader::StreamDecoder;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, Field, Schema};
use freshet_data::{ChangeBatch, ChangeKind, Error, Result};
use freshet_plan::proto;

pub fn encode_batch(batch: &ChangeBatch) -> Result<proto::Batch> {
    let fields: Vec<_> =
        batch.columns().iter().map(|column| Field::new("", column.data_type().clone(), true)).collect();
    let schema = Arc::new(Schema::new(fields));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
    let room = batch.size() + (batch.len() / 8 + 512) * (batch.columns().len() + 1);
    let mut writer = StreamWriter::try_new(Vec::with_capacity(room), &schema)?;
    writer.write(&RecordBatch::try_new_with_options(schema, batch.columns().to_vec(), &options)?)?;
    let kinds: Vec<u8> = batch.kinds().unwrap_or_default().iter().map(|&kind| kind as u8).collect();
    Ok(proto::Batch { columns: writer.into_inner()?.into(), kinds: kinds.into() })
}

pub fn decode_batch(batch: proto::Batch) -> Result<ChangeBatch> {
    let malformed = || Error::internal("a batch arrived malformed");
    let record = StreamDecoder::new().decode(&mut Buffer::from(batch.columns))?.ok_or_else(malformed)?;
    let (_, columns, len) = record.into_parts();
    if !columns.iter().all(|column| has_layout(column.data_type())) {
        return Err(malformed());
    }
    if batch.kinds.is_empty() {
        return Ok(ChangeBatch::inserts(columns, len));
    }
    let kinds: Option<Vec<_>> =
        batch.kinds.iter().map(|&kind| ChangeKind::ALL.get(usize::from(kind)).copied()).collect();
    Ok(ChangeBatch::new(columns, kinds.filter(|kinds| kinds.len() == len).ok_or_else(malformed)?))
}

fn has_layout(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        List(element) => has_layout(element.data_type()),
        Struct(fields) => fields.iter().all(|field| has_layout(field.data_type())),
        other => matches!(other, Boolean | Int64 | Float64 | Decimal128(..) | Utf8 | Binary),
    }
}

#[cfg(test)]
mod tests {
    use freshet_data::{Layout, column};

    use super::*;

    #[test]
    fn a_column_of_no_layout_is_refused() {
        let narrow = arrow_array::new_null_array(&DataType::new_list(DataType::Int32, true), 1);
        let schema = Arc::new(Schema::new(vec![Field::new("", narrow.data_type().clone(), true)]));
        let mut writer = StreamWriter::try_new(Vec::new(), &schema).unwrap();
        writer.write(&RecordBatch::try_new(schema, vec![narrow]).unwrap()).unwrap();
        let batch = proto::Batch { columns: writer.into_inner().unwrap().into(), ..proto::Batch::default() };
        assert_eq!(decode_batch(batch).unwrap_err().message(), "a batch arrived malformed");
    }

    #[test]
    fn batches_survive_the_wire() {
        let nested = Layout::List(Box::new(Layout::Struct(vec![Layout::Text, Layout::Wide])));
        let columns = vec![column::from_ints(vec![1, 2, 3, 4], None), column::nulls(&nested, 4)];
        let changes = ChangeBatch::new(columns, ChangeKind::ALL.to_vec());
        for batch in [changes.slice(1, 3), changes.slice(0, 1), changes, ChangeBatch::inserts(Vec::new(), 7)] {
            let decoded = decode_batch(encode_batch(&batch).unwrap()).unwrap();
            assert_eq!(
                (decoded.len(), decoded.kinds(), decoded.columns()),
                (batch.len(), batch.kinds(), batch.columns())
            );
        }
    }
}
