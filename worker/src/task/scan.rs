//! Reads a task's splits in their order, adding partition values and leaving out deleted rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::datatypes::{Field, FieldRef, Fields, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use redeal_common::{Error, Fault, Result};
use redeal_formats::{FileRows, Reading};
use redeal_proto::{Numbers, PartitionValue, Split, required};
use redeal_shuffle::packed::{ScannedText, with_rows};
use redeal_shuffle::{BLOCK_ROWS, Batches};
use redeal_sql::{FILE_NAME, ROW_ID, decode_reading};
use redeal_storage::Location;
use redeal_table::{
    Layer, RowIdSet, RowPositions, SplitToRead, open_layers, parse_partition_values,
};

use crate::task::inputs::counted;
use crate::task::prefetch::{Fetched, Prefetcher};
use crate::task::{Task, bad_records};

/// Matching a file with its overlay takes at most the task's memory divided by this number.
const OVERLAY_MEMORY_DIVISOR: u64 = 4;

pub(crate) fn read_splits(
    task: &Arc<Task>,
    schema: &SchemaRef,
    reading: Option<Arc<Reading>>,
) -> Batches {
    let task = Arc::clone(task);
    let schema = Arc::clone(schema);
    let mut prefetcher = Prefetcher::new(Arc::clone(&task));
    let splits = stream::iter(0..task.spec.splits.len()).map(move |at| {
        let split = &task.spec.splits[at];
        task.tally(|tally| tally.splits_opened = at + 1);
        if let Some(numbers) = split.numbers {
            let rows = count_out(numbers, Arc::clone(&schema));
            return Ok(in_ledger(&task, rows, Some(numbers.count)));
        }
        let reading = reading_of(split, reading.as_ref())?;
        read_split(&task, split.clone(), prefetcher.take(at)?, reading, &schema)
    });
    splits.try_flatten().boxed()
}

/// Returns how a split's file is read, in a scan that reads most files in the `usual` way.
pub(crate) fn reading_of(split: &Split, usual: Option<&Arc<Reading>>) -> Result<Arc<Reading>> {
    let own = split.reading.clone().map(decode_reading).transpose()?;
    required(own.map(Arc::new).or(usual.cloned()), "reading")
}

/// Streams the rows of one split of a file, and enters them in the ledger.
pub(crate) fn read_split(
    task: &Arc<Task>,
    split: Split,
    fetched: Fetched,
    reading: Arc<Reading>,
    schema: &SchemaRef,
) -> Result<Batches> {
    let wanted = stored_columns(&split, schema);
    let lost = u64::from(Fault::RowGroupLost.planted().is_some());
    let to_read = SplitToRead {
        file: fetched.file,
        extent: split.extent.map(|at| at.start..at.end - lost),
        reading: &reading,
        wanted: &wanted,
        batch: task.batch_size(),
        memory: task.spec.memory / OVERLAY_MEMORY_DIVISOR,
        check_wanted: &|| task.check_wanted(),
    };
    let Some(overlay) = &split.overlay else {
        let layer = Layer {
            rows: to_read.rows(&wanted)?,
            deleted: fetched.deleted?,
        };
        return read_layer(task, split, layer, reading, schema);
    };
    let layers = open_layers(overlay, &to_read)?;
    let task = Arc::clone(task);
    let schema = Arc::clone(schema);
    let read = move |layer: Result<Layer>| {
        read_layer(&task, split.clone(), layer?, Arc::clone(&reading), &schema)
    };
    Ok(stream::iter(layers).map(read).try_flatten().boxed())
}

/// Returns the columns of a scan whose values come from a split's file.
fn stored_columns(split: &Split, schema: &SchemaRef) -> Fields {
    let is_stored = |field: &&FieldRef| {
        partition_value(split, field).is_none()
            && ![ROW_ID, FILE_NAME].contains(&field.name().as_str())
    };
    schema.fields().iter().filter(is_stored).cloned().collect()
}

fn partition_value<'a>(split: &'a Split, field: &Field) -> Option<&'a PartitionValue> {
    let mut values = split.partition.iter();
    values.find(|key| key.column.to_lowercase() == *field.name())
}

/// Streams the live rows of one layer of a split.
fn read_layer(
    task: &Arc<Task>,
    split: Split,
    layer: Layer,
    reading: Arc<Reading>,
    schema: &SchemaRef,
) -> Result<Batches> {
    let mut reader = SplitReader::open(&split, layer, schema, task)?;
    let promised = reader.promised;
    let owner = Arc::clone(task);
    let batches = std::iter::from_fn(move || {
        let batch = reader.next().transpose();
        if let Some(notice) = reader.rows.notice() {
            owner.tally(|tally| {
                tally.notice.get_or_insert(notice);
            });
        }
        if batch.is_none() {
            return bad_records::finish_split(&owner, &split, &reading, &mut reader.rows)
                .err()
                .map(Err);
        }
        batch
    });
    Ok(in_ledger(
        task,
        stream::iter(batches.fuse()).boxed(),
        promised,
    ))
}

/// Counts the rows of a split beside those that it has `promised`, if it could.
fn in_ledger(task: &Arc<Task>, rows: Batches, promised: Option<u64>) -> Batches {
    counted(task, rows, RecordBatch::num_rows, move |counts, read| {
        counts.rows_in_splits += promised.unwrap_or(read);
        counts.rows_read += read;
    })
}

/// Fails if a file has other than the rows that its table's log states.
pub(crate) fn check_rows_in_file(split: &Split, found: u64) -> Result<()> {
    match split.rows_in_file {
        Some(logged) if found != logged => Err(Error::data(format!(
            "{} has {found} rows, but its table's log says {logged}",
            split.path
        ))),
        _ => Ok(()),
    }
}

/// Generates the rows of a split that is a range of numbers.
fn count_out(numbers: Numbers, schema: SchemaRef) -> Batches {
    let batch = move |start: u64| {
        let positions = start..numbers.count.min(start.saturating_add(BLOCK_ROWS as u64));
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(
            positions.map(|position| numbers.at(position)),
        ));
        with_rows(
            Arc::clone(&schema),
            vec![Arc::clone(&ids); schema.fields().len()],
            ids.len(),
        )
        .map_err(Error::internal)
    };
    stream::iter((0..numbers.count).step_by(BLOCK_ROWS))
        .map(batch)
        .boxed()
}

/// Returns the positions of the rows within `own` that the split leaves out. `by_table` has those
/// that the file's table has deleted.
pub(crate) fn deleted_rows(
    split: &Split,
    by_table: RowPositions,
    own: Range<u64>,
) -> Result<RowPositions> {
    let mut rows = RowPositions::decode(&split.removed_rows)?;
    rows.add(split.deleted_rows.iter().copied().collect());
    if Fault::DeletesIgnored.planted().is_none() {
        rows.add(by_table);
    }
    rows.keep_within(own);
    Ok(rows)
}

struct SplitReader {
    rows: FileRows,
    schema: SchemaRef,
    /// For each column, its partition value repeated for a full batch or the batch's ids, unless it
    /// comes from the file.
    constants: Vec<Option<ArrayRef>>,
    /// The position in the file of the next row.
    position: u64,
    /// The positions of the split's deleted rows.
    deleted: RowPositions,
    ids: Option<IdColumn>,
    /// The number of rows that the split will give. A text file does not say.
    promised: Option<u64>,
    text: Arc<ScannedText>,
}

/// The column of row ids in a scan that gives them.
#[derive(Clone, Copy)]
struct IdColumn {
    /// The column's position in the scan's schema.
    position: usize,
    /// The id of the file's first row.
    first_id: i64,
}

impl SplitReader {
    fn open(split: &Split, layer: Layer, schema: &SchemaRef, task: &Task) -> Result<Self> {
        let Layer { rows, deleted } = layer;
        if let Some(span) = &rows.span {
            check_rows_in_file(split, span.rows_in_file)?;
        }
        let own = rows.span.clone().map(|span| span.rows);
        let deleted = deleted_rows(split, deleted, own.clone().unwrap_or_default())?;
        let most = own.as_ref().map_or(BLOCK_ROWS, |own| {
            BLOCK_ROWS.min((own.end - own.start) as usize)
        });
        let constant = |field: &Field, value: Option<&str>| {
            let value = parse_partition_values(field, [value])?;
            take(&value, &UInt32Array::from(vec![0; most]), None).map_err(Error::data)
        };
        let constants = schema.fields().iter().map(|field| {
            if field.name() == FILE_NAME {
                let uri = Location::from_text(&split.path)?.uri()?;
                return Ok(Some(
                    Arc::new(StringArray::new_repeated(uri, most)) as ArrayRef
                ));
            }
            partition_value(split, field)
                .map(|key| constant(field, key.value.as_deref()))
                .transpose()
        });
        let ids = match schema.index_of(ROW_ID) {
            Ok(position) => {
                let rows_in_file = rows.span.as_ref().map_or(0, |span| span.rows_in_file);
                let first_id = RowIdSet::first_id(split.file_rank, rows_in_file)?;
                Some(IdColumn { position, first_id })
            }
            Err(_) => None,
        };
        // The planner has shown that the rows which it found in a file's splits cover the file.
        let planned = split.rows.map(|rows| rows.start..rows.end).or(own.clone());
        Ok(Self {
            ids,
            constants: constants.collect::<Result<_>>()?,
            position: own.as_ref().map_or(0, |own| own.start),
            promised: planned.map(|rows| (rows.end - rows.start).saturating_sub(deleted.count())),
            rows,
            schema: Arc::clone(schema),
            deleted,
            text: Arc::clone(&task.scanned_text),
        })
    }

    fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Some(batch) = self.rows.next_batch()? else {
            return Ok(None);
        };
        let start = self.position as i64;
        let kept = self.live_rows(batch.num_rows());
        let batch = match &kept {
            Some(kept) => filter_record_batch(&batch, kept).map_err(Error::data)?,
            None => batch,
        };
        if let Some(IdColumn { position, first_id }) = self.ids {
            let positions = (start..self.position as i64).filter(|row| {
                kept.as_ref()
                    .is_none_or(|kept| kept.value((row - start) as usize))
            });
            let ids = Int64Array::from_iter_values(positions.map(|row| first_id + row));
            self.constants[position] = Some(Arc::new(ids));
        }
        self.text.clear();
        let expand = |column: &ArrayRef| self.text.expand(column).map_err(Error::data);
        let mut stored = self.rows.columns(&batch, expand)?.into_iter();
        let column = |constant: &Option<ArrayRef>| {
            constant
                .as_ref()
                .map(|all| all.slice(0, batch.num_rows()))
                .or_else(|| stored.next())
        };
        let columns = self.constants.iter().filter_map(column).collect();
        let batch = with_rows(Arc::clone(&self.schema), columns, batch.num_rows());
        batch.map(Some).map_err(Error::data)
    }

    /// Moves past the next rows, and returns a mask of those that are not deleted. Returns `None`
    /// if none of them is deleted.
    fn live_rows(&mut self, rows: usize) -> Option<BooleanArray> {
        let start = self.position;
        self.position += rows as u64;
        let mut deleted = self.deleted.within(start..self.position).peekable();
        deleted.peek()?;
        let mut kept = vec![true; rows];
        for row in deleted {
            kept[(row - start) as usize] = false;
        }
        Some(kept.into())
    }
}
