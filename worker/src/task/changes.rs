//! The sink of a stage that finds changes. It keeps the new rows, and reports the ids of the
//! removed rows and the partitions in which an incoming row lost.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::{filter_record_batch, or};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use arrow::error::ArrowError;
use arrow::row::{OwnedRow, RowConverter, Rows, SortField};
use redeal_common::{Error, Hasher, Result};
use redeal_proto::change_sink::Rule;
use redeal_proto::{ChangeSink, PartitionValue, PartitionValues};
use redeal_shuffle::Batches;
use redeal_table::{Partition, Partitioning, RowIdSet};

use crate::task::sinks::{Assigned, partition_rows};
use crate::task::{Finished, Task};

/// Sends the new rows on, all in one bucket. The task's digest covers the removed rows too.
pub(crate) async fn run(task: &Task, rows: Batches, sink: &ChangeSink) -> Result<Finished> {
    let mut filter = ChangeFilter {
        sink,
        removed_rows: RowIdSet::default(),
        partitions_read: BTreeSet::new(),
        rows_inserted: 0,
        rows_updated: 0,
        removes: Vec::new(),
        run: None,
    };
    let mut finished = partition_rows(task, rows, |batch| {
        let kept = filter.apply(&batch)?;
        Ok(Assigned {
            rows: task.scanned_text.pack(&kept),
            buckets: vec![0; kept.num_rows()],
        })
    })
    .await?;
    let output = &mut finished.output;
    output.removed_rows = filter.removed_rows.encode();
    output.partitions_read = filter.partitions_read.into_iter().map(reported).collect();
    output.rows_inserted = filter.rows_inserted;
    output.rows_updated = filter.rows_updated;
    let digest = Hasher::default()
        .raw(&output.digest)
        .raw(&output.removed_rows)
        .finish();
    output.digest = digest.0.to_vec().into();
    Ok(finished)
}

/// Returns a partition as a task reports it. The commit knows the names of the columns.
fn reported(partition: Partition) -> PartitionValues {
    let unnamed = |value| PartitionValue {
        column: String::new(),
        value,
    };
    PartitionValues {
        values: partition.into_iter().map(unnamed).collect(),
    }
}

/// Encodes the rows of some columns so that they can be compared.
fn comparable(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns
        .iter()
        .map(|column| SortField::new(column.data_type().clone()));
    let converter = RowConverter::new(fields.collect()).map_err(Error::data)?;
    converter.convert_columns(columns).map_err(Error::data)
}

/// Returns the rows that change something, each followed by what it does.
fn marked_changes(
    rows: &RecordBatch,
    adds: BooleanArray,
    removes: BooleanArray,
) -> Result<RecordBatch, ArrowError> {
    let changes = or(&adds, &removes)?;
    let mut fields = rows.schema().fields().to_vec();
    let mut columns = rows.columns().to_vec();
    for (name, marks) in [("adds", adds), ("removes", removes)] {
        fields.push(Arc::new(Field::new(name, DataType::Boolean, true)));
        columns.push(Arc::new(marks));
    }
    let marked = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
    filter_record_batch(&marked, &changes)
}

/// Separates a stream of changes into new rows and the ids of removed rows.
struct ChangeFilter<'a> {
    sink: &'a ChangeSink,
    removed_rows: RowIdSet,
    /// The partitions in which a stored row beat an incoming one.
    partitions_read: BTreeSet<Partition>,
    /// The number of new rows that take the place of no stored row.
    rows_inserted: u64,
    /// The number of the other new rows.
    rows_updated: u64,
    /// For each row of the current batch, whether it is the first to remove its stored row.
    removes: Vec<bool>,
    /// The key of the run that the last batch ended in, and whether its first row was kept.
    run: Option<(OwnedRow, bool)>,
}

impl ChangeFilter<'_> {
    /// Returns the batch's new rows, and notes the rows that it removes.
    fn apply(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.sink.columns as usize;
        let [ids, wanted, rest @ ..] = &batch.columns()[columns..] else {
            return Err(Error::internal("changes lack columns"));
        };
        let ids = ids.as_primitive::<Int64Type>();
        let wanted = wanted.as_boolean();
        self.removes.clear();
        self.removes.resize(ids.len(), false);
        let kept = if self.sink.rule() == Rule::Runs {
            self.note_partitions_of_losers(batch, wanted)?;
            self.keep_first_of_runs(ids, wanted, rest)?
        } else {
            self.remove_each(ids, rest)?;
            wanted.clone()
        };
        let inserted = (0..ids.len()).filter(|row| kept.value(*row) && ids.is_null(*row));
        let inserted = inserted.count();
        self.rows_inserted += inserted as u64;
        self.rows_updated += (kept.true_count() - inserted) as u64;
        let rows = batch
            .project(&Vec::from_iter(0..columns))
            .map_err(Error::internal)?;
        if self.sink.feeds {
            let removes = BooleanArray::from(std::mem::take(&mut self.removes));
            return marked_changes(&rows, kept, removes).map_err(Error::internal);
        }
        filter_record_batch(&rows, &kept).map_err(Error::internal)
    }

    /// Notes the partition of each incoming row that is not wanted. A stored row decided that, so
    /// the job depends on the partition although it may change nothing in it.
    fn note_partitions_of_losers(
        &mut self,
        batch: &RecordBatch,
        wanted: &BooleanArray,
    ) -> Result<()> {
        if wanted.true_count() == wanted.len() {
            return Ok(());
        }
        let positions = self.sink.partition_columns.iter().map(|at| *at as usize);
        let keys = batch
            .project(&Vec::from_iter(positions))
            .map_err(Error::internal)?;
        if keys.num_columns() == 0 {
            self.partitions_read.insert(Partition::new());
            return Ok(());
        }
        let partitioning = Partitioning {
            columns: keys.schema().fields().to_vec(),
        };
        let values = comparable(keys.columns())?;
        let mut seen = HashSet::new();
        for (row, is_wanted) in wanted.iter().enumerate() {
            if is_wanted != Some(true) && seen.insert(values.row(row)) {
                self.partitions_read
                    .insert(partitioning.of_row(keys.columns(), row)?);
            }
        }
        Ok(())
    }

    /// Removes the row that has this id in the plan. Returns false if it was removed already.
    fn remove(&mut self, id: i64) -> bool {
        let number = |rank| self.sink.file_numbers.get(&rank).copied().unwrap_or(rank);
        let id = RowIdSet::renumbered(id, number);
        self.removed_rows.insert(id)
    }

    /// Returns which rows are kept under [`Rule::Runs`]. A run of equal keys wins if its first row
    /// is wanted. That row is then kept, and all ids of the run are removed.
    fn keep_first_of_runs(
        &mut self,
        ids: &Int64Array,
        wanted: &BooleanArray,
        keys: &[ArrayRef],
    ) -> Result<BooleanArray> {
        let keys = comparable(keys)?;
        let before = self.run.take();
        let mut run = before.as_ref().map(|(key, wins)| (key.row(), *wins));
        let mut kept = Vec::new();
        for (row, key) in keys.iter().enumerate() {
            let is_first = run.is_none_or(|(known, _)| known != key);
            let wins = run
                .filter(|_| !is_first)
                .map_or(wanted.value(row), |(_, wins)| wins);
            if wins && ids.is_valid(row) {
                self.removes[row] = self.remove(ids.value(row));
            }
            run = Some((key, wins));
            kept.push(is_first && wins);
        }
        self.run = run.map(|(key, wins)| (key.owned(), wins));
        Ok(BooleanArray::from(kept))
    }

    /// Removes every id. Under [`Rule::Once`] a repeated id is an error, in which the first column
    /// of `rest` names the row.
    fn remove_each(&mut self, ids: &Int64Array, rest: &[ArrayRef]) -> Result<()> {
        for (row, id) in ids.iter().enumerate() {
            let Some(id) = id else { continue };
            let is_new = self.remove(id);
            self.removes[row] = is_new;
            if !is_new && self.sink.rule() == Rule::Once {
                let key = rest[0].as_string::<i32>().value(row);
                return Err(Error::data(format!(
                    "MERGE would change the target row{key} by more than one source row"
                ))
                .with_hint("leave one source row for each key"));
            }
        }
        Ok(())
    }
}
