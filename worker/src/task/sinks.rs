//! The sinks of map tasks. Each packs the plan's rows, has [`buckets`] choose where they go, and
//! gives them to the partitioner.

use std::pin::Pin;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::{filter_record_batch, is_not_null};
use arrow::datatypes::{Fields, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use redeal_common::{Error, Result};
use redeal_formats::{Conversion, decode_schema};
use redeal_proto::{
    GatherSink, HashSink, RangeSink, RouteSink, RowLayout, ShuffleKey, TaskOutput, group_id,
    required,
};
use redeal_shuffle::packed::Packed;
use redeal_shuffle::{Batches, Partitioner};
use redeal_sql::hash_rows;
use redeal_table::normalize_partition_column;
use xxhash_rust::xxh3::xxh3_64;

use crate::task::buckets::{self, WriteHashes, hash_column};
use crate::task::frequent_keys::FrequentKeys;
use crate::task::group_stats::GroupStats;
use crate::task::map_output_stats::StatsCollector;
use crate::task::ranges::Ranges;
use crate::task::{Finished, Task};

/// A batch of rows, and the bucket of each.
pub(super) struct Assigned {
    pub rows: Packed,
    pub buckets: Vec<u32>,
}

/// Partitions rows by the hash in their last column, and drops that column.
pub(crate) async fn hash(task: &Task, rows: Batches, sink: &HashSink) -> Result<Finished> {
    let own_bucket = buckets::by_task(task, sink.buckets);
    let mut frequent = FrequentKeys::new(&sink.keys);
    let mut finished = partition_rows(task, rows, |mut batch| {
        let last = batch.num_columns() - 1;
        if sink.drops_unmatchable && batch.column(last).null_count() > 0 {
            batch = is_not_null(batch.column(last))
                .and_then(|kept| filter_record_batch(&batch, &kept))
                .map_err(Error::data)?;
        }
        let hashes = batch.remove_column(last);
        let hashes: &UInt64Array = hashes.as_primitive();
        let hash_of = |row| hashes.is_valid(row).then(|| hashes.value(row));
        frequent.note(batch.columns(), hashes.len(), hash_of);
        Ok(Assigned {
            rows: task.scanned_text.pack(&batch),
            buckets: buckets::by_hash(hashes, sink.buckets, own_bucket),
        })
    })
    .await?;
    finished.output.frequent_keys = frequent.finish();
    Ok(finished)
}

/// Partitions rows into ranges of the sort keys in their last columns, and drops those columns.
pub(crate) async fn range(task: &Arc<Task>, rows: Batches, sink: &RangeSink) -> Result<Finished> {
    let mut rows = rows.peekable();
    let keys: Fields = match Pin::new(&mut rows).peek().await {
        Some(Ok(first)) => first.schema().fields()[first.num_columns() - sink.order.len()..].into(),
        _ => {
            return partition_rows(task, rows.boxed(), |_| {
                Err(Error::internal("rows came after the last"))
            })
            .await;
        }
    };
    let ranges = Ranges::of_sample(task, sink.sample, &keys, &sink.order, sink.buckets).await?;
    let named = (0..)
        .zip(&sink.order)
        .filter(|(_, key)| !key.name.is_empty());
    let shown_keys = Vec::from_iter(named.map(|(at, key)| ShuffleKey {
        name: key.name.clone(),
        column: Some(at),
    }));
    let mut frequent = FrequentKeys::new(&shown_keys);
    let mut finished = partition_rows(task, rows.boxed(), |batch| {
        let own = batch.num_columns() - keys.len();
        let keys = ranges.keys_of(&batch.columns()[own..])?;
        let hash_of = |row| Some(xxh3_64(keys.row(row).data()));
        frequent.note(&batch.columns()[own..], batch.num_rows(), hash_of);

        let rows = batch
            .project(&Vec::from_iter(0..own))
            .map_err(Error::internal)?;
        Ok(Assigned {
            rows: task.scanned_text.pack(&rows),
            buckets: buckets::by_range(&keys, &ranges),
        })
    })
    .await?;
    finished.output.frequent_keys = frequent.finish();
    Ok(finished)
}

/// Keeps all rows in one bucket, in order.
pub(crate) async fn gather(task: &Task, rows: Batches, sink: &GatherSink) -> Result<Finished> {
    partition_rows(task, rows, |batch| {
        let packed = if sink.plain {
            Packed::as_it_is(&batch)
        } else {
            task.scanned_text.pack(&batch)
        };
        Ok(Assigned {
            rows: packed,
            buckets: vec![0; batch.num_rows()],
        })
    })
    .await
}

/// Converts rows to a table's types, partitions them for its writers, and reports their statistics.
/// `encoded_size` tells how many bytes a sample of the rows takes in a data file.
pub(crate) async fn route(
    task: &Arc<Task>,
    rows: Batches,
    sink: &RouteSink,
    encoded_size: impl Fn(&[Packed]) -> Result<u64>,
) -> Result<Finished> {
    let layout = required(sink.layout.as_ref(), "layout")?;
    let schema = decode_schema(&layout.schema)?;
    let mut ranges = None;
    if let Some(sample) = sink.sample {
        let keys = &schema.fields()[layout.table_columns as usize..];
        ranges = Some(Ranges::of_sample(task, sample, keys, &layout.order, layout.lanes).await?);
    }
    let mut router = Router {
        task,
        layout,
        schema,
        ranges,
        stats: StatsCollector::new(layout, task.spec.tasks_in_stage),
        groups: GroupStats::new(task.id.task, 0..layout.buckets()),
        frequent: FrequentKeys::new(&sink.keys),
    };
    let mut finished = partition_rows(task, rows, |batch| router.route(&batch)).await?;
    let mut stats = router.stats.finish(encoded_size)?;
    let files = stats.file_bytes.max(1) as f64 / sink.target_file_size as f64;
    let rows_per_file = (router.groups.rows() as f64 / files) as u64;
    stats.sample = (router.groups).finish(&mut finished.output.buckets, rows_per_file);
    finished.output.stats = Some(stats);
    finished.output.frequent_keys = router.frequent.finish();
    Ok(finished)
}

/// Drains a task's rows into shuffle blocks. `assign` packs each batch and chooses its buckets.
pub(super) async fn partition_rows(
    task: &Task,
    rows: Batches,
    assign: impl FnMut(RecordBatch) -> Result<Assigned>,
) -> Result<Finished> {
    partition_with(task, task.partitioner(), rows, assign).await
}

/// Does the same with a partitioner of the caller's, and batches of any form.
pub(super) async fn partition_with<B>(
    task: &Task,
    mut partitioner: Partitioner,
    mut rows: Batches<B>,
    mut assign: impl FnMut(B) -> Result<Assigned>,
) -> Result<Finished> {
    // The blocks are counted apart from this, so the ledger also covers the partitioner.
    let mut rows_sent = 0;
    while let Some(batch) = rows.try_next().await? {
        task.check_wanted()?;
        let assigned = assign(batch)?;
        rows_sent += assigned.rows.rows as u64;
        partitioner.push(assigned.rows, &assigned.buckets)?;
    }
    let blocks = partitioner.finish()?;
    let digest = blocks.digest();
    task.tally(|tally| tally.counts.rows_sent = rows_sent);
    Ok(Finished {
        output: TaskOutput {
            digest: digest.0.to_vec().into(),
            blocks_digest: digest.prefix(),
            blocks: blocks.count(),
            buckets: blocks.sizes(),
            ..TaskOutput::default()
        },
        blocks: Some(blocks),
    })
}

/// Prepares the batches of a write for the shuffle.
struct Router<'a> {
    task: &'a Task,
    layout: &'a RowLayout,
    schema: SchemaRef,
    /// The layout's lanes, if they are ranges of its sort keys.
    ranges: Option<Ranges>,
    stats: StatsCollector,
    groups: GroupStats,
    frequent: FrequentKeys<'a>,
}

/// Returns a batch's columns, with the table's own converted to the types that it stores. `schema`
/// is that of the layout.
pub(crate) fn as_stored(
    batch: &RecordBatch,
    layout: &RowLayout,
    schema: &Schema,
) -> Result<Vec<ArrayRef>> {
    let mut columns = batch.columns().to_vec();
    for (at, field) in (0..layout.table_columns).zip(schema.fields()) {
        let column = &mut columns[at as usize];
        *column = Conversion::Store.apply(column, field)?;
        if layout.partition_columns.contains(&at) {
            // This may turn an empty string into a NULL that the column does not allow.
            *column = Conversion::Store.apply(
                &normalize_partition_column(column).map_err(Error::data)?,
                field,
            )?;
        }
    }
    Ok(columns)
}

impl Router<'_> {
    fn route(&mut self, batch: &RecordBatch) -> Result<Assigned> {
        let layout = self.layout;
        let mut columns = as_stored(batch, layout, &self.schema)?;
        let partition: Vec<_> = layout
            .partition_columns
            .iter()
            .map(|at| Arc::clone(&columns[*at as usize]))
            .collect();
        let partitions = hash_rows(&partition, batch.num_rows()).map_err(Error::data)?;
        let hashes = WriteHashes {
            partitions: &partitions,
            keys: layout
                .keyed
                .then(|| hash_column(&columns[layout.key_hash_column()])),
            rows: layout
                .distinct
                .then(|| hash_column(&columns[layout.row_hash_column()])),
        };
        let buckets = match &self.ranges {
            Some(ranges) => {
                let keys = ranges.keys_of(&columns[layout.table_columns as usize..])?;
                buckets::by_range(&keys, ranges)
            }
            None => buckets::for_write(layout, &hashes),
        };
        self.groups.note(&hashes, &buckets);
        let group_of = |row| Some(group_id(partitions[row], hashes.key(row)));
        self.frequent.note(&columns, batch.num_rows(), group_of);
        self.stats.note_keys(hashes.keys.unwrap_or_default());
        self.stats.note_row_hashes(hashes.rows.unwrap_or_default());
        if let Some(hashes) = hashes.rows.filter(|_| !layout.keeps_whole_hash) {
            // The high half has chosen the bucket. The low half is enough to find candidates in it.
            let halves =
                UInt64Array::from_iter_values(hashes.iter().map(|hash| hash & u64::from(u32::MAX)));
            columns[layout.row_hash_column()] = Arc::new(halves);
        }
        let routed =
            RecordBatch::try_new(Arc::clone(&self.schema), columns).map_err(Error::internal)?;
        let rows = self.task.scanned_text.pack(&routed);
        self.stats.note_rows(&rows)?;
        Ok(Assigned { rows, buckets })
    }
}
