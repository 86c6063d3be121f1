//! Reads a task's splits in their order, matching each file's columns to the table's by name.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Field, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use redeal_common::{Error, Result};
use redeal_proto::{Numbers, Split};
use redeal_table::{Conversion, ParquetFile, parse_partition_values, position_of};

use crate::Batches;
use crate::inputs::counted;
use crate::packed::{ScannedText, with_rows};
use crate::shuffle::{BLOCK_BYTES, BLOCK_ROWS};
use crate::task::Task;

pub(crate) fn read_splits(task: &Arc<Task>, schema: &SchemaRef) -> Batches {
    let (task, schema) = (Arc::clone(task), Arc::clone(schema));
    let splits = stream::iter(0..task.spec.splits.len()).map(move |at| {
        let split = &task.spec.splits[at];
        let (promised, rows) = match split.numbers {
            Some(numbers) => (numbers.count, count_out(numbers, Arc::clone(&schema))),
            None => {
                let mut reader = SplitReader::open(split, &schema, Arc::clone(&task.scanned_text))?;
                (reader.promised, stream::iter(std::iter::from_fn(move || reader.next().transpose())).boxed())
            }
        };
        Ok::<_, Error>(counted(&task, rows, RecordBatch::num_rows, move |counts, read| {
            counts.rows_in_splits += promised;
            counts.rows_read += read;
        }))
    });
    splits.try_flatten().boxed()
}

fn count_out(numbers: Numbers, schema: SchemaRef) -> Batches {
    let batch = move |start: u64| {
        let positions = start..numbers.count.min(start.saturating_add(BLOCK_ROWS as u64));
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(positions.map(|position| numbers.at(position))));
        with_rows(Arc::clone(&schema), vec![Arc::clone(&ids); schema.fields().len()], ids.len())
            .map_err(Error::internal)
    };
    stream::iter((0..numbers.count).step_by(BLOCK_ROWS)).map(batch).boxed()
}

enum Origin {
    /// The file's column at this position among those read.
    Stored(usize),
    /// A partition value, or NULL for a column that the file lacks, repeated for a full batch.
    Constant(ArrayRef),
}

struct SplitReader {
    path: String,
    file: ParquetFile,
    reader: ParquetRecordBatchReader,
    schema: SchemaRef,
    origins: Vec<Origin>,
    /// The position in the file of the next row.
    position: u64,
    deleted: Vec<u64>,
    promised: u64,
    text: Arc<ScannedText>,
}

impl SplitReader {
    fn open(split: &Split, schema: &SchemaRef, text: Arc<ScannedText>) -> Result<Self> {
        let path = split.path.clone();
        let file = ParquetFile::open(&path, split.size, split.version.as_deref())?;
        if let Some(logged) = split.rows_in_file.filter(|logged| *logged != file.rows()) {
            return Err(Error::data(format!("{path} has {} rows, but its table's log says {logged}", file.rows())));
        }
        let metadata = file.footer.metadata();
        let groups = match (split.row_groups.first(), split.row_groups.last()) {
            (Some(first), Some(last)) => *first as usize..*last as usize + 1,
            _ => 0..metadata.num_row_groups(),
        };
        let sizes = file.row_groups();
        let rows_in =
            |groups| sizes.get(groups).map(|sizes: &[(u64, u64)]| sizes.iter().map(|(rows, _)| rows).sum::<u64>());
        let (position, rows) = rows_in(0..groups.start)
            .zip(rows_in(groups.clone()))
            .ok_or_else(|| Error::data(format!("{path} has changed")))?;
        let deleted: Vec<_> =
            split.deleted_rows.iter().copied().filter(|row| (position..position + rows).contains(row)).collect();

        let bytes: i64 = metadata.row_groups()[groups.clone()].iter().map(|group| group.total_byte_size()).sum();
        let batch_rows =
            (BLOCK_BYTES as u64 * rows / bytes.max(1) as u64).clamp(1, BLOCK_ROWS as u64).min(rows.max(1)) as usize;

        let in_file = file.footer.schema().fields();
        let key = |field: &Field| split.partition.iter().find(|key| key.column.to_lowercase() == *field.name());
        let stored = |field: &Field| position_of(in_file, field.name()).filter(|_| key(field).is_none());
        let mut roots: Vec<usize> = schema.fields().iter().filter_map(|field| stored(field)).collect();
        roots.sort_unstable();
        let origin = |field: &Field| match (stored(field), key(field)) {
            (Some(at), _) => {
                Conversion::Read.check(in_file[at].data_type(), field.data_type(), field.name())?;
                Ok(Origin::Stored(roots.partition_point(|root| *root < at)))
            }
            (None, Some(key)) => {
                let value = parse_partition_values(field, [key.value.as_deref()])?;
                take(&value, &UInt32Array::from(vec![0; batch_rows]), None).map(Origin::Constant).map_err(Error::data)
            }
            (None, None) => Ok(Origin::Constant(new_null_array(field.data_type(), batch_rows))),
        };
        let origins = schema
            .fields()
            .iter()
            .map(|field| origin(field))
            .collect::<Result<_>>()
            .map_err(|error| error.at(&path))?;

        let reader = file.reader(groups, roots, batch_rows)?;
        let promised = rows - deleted.len() as u64;
        Ok(Self { path, file, reader, schema: Arc::clone(schema), origins, position, deleted, promised, text })
    }

    fn next(&mut self) -> Result<Option<RecordBatch>> {
        match ParquetFile::guard(&self.path, || self.reader.next().transpose()) {
            Ok(Some(batch)) => self.complete(batch).map(Some).map_err(|error| error.at(&self.path)),
            // A file that was replaced under the reader explains a failure, and spoils a success.
            ended => self.file.check_unchanged().and(ended),
        }
    }

    fn complete(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let batch = self.without_deleted(batch)?;
        self.text.clear();
        let column = |(origin, field): (&Origin, &Arc<Field>)| match origin {
            Origin::Stored(at) => {
                Conversion::Read.apply(&self.text.expand(batch.column(*at)).map_err(Error::data)?, field)
            }
            Origin::Constant(values) => Ok(values.slice(0, batch.num_rows())),
        };
        let columns = self.origins.iter().zip(self.schema.fields()).map(column).collect::<Result<_>>()?;
        with_rows(Arc::clone(&self.schema), columns, batch.num_rows()).map_err(Error::data)
    }

    fn without_deleted(&mut self, batch: RecordBatch) -> Result<RecordBatch> {
        let start = self.position;
        self.position += batch.num_rows() as u64;
        let before = |position| self.deleted.partition_point(|row| *row < position);
        let deleted = &self.deleted[before(start)..before(self.position)];
        if deleted.is_empty() {
            return Ok(batch);
        }
        let mut kept = vec![true; batch.num_rows()];
        deleted.iter().for_each(|row| kept[(row - start) as usize] = false);
        filter_record_batch(&batch, &BooleanArray::from(kept)).map_err(Error::data)
    }
}
