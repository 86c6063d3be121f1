//! A later pass of a write's shuffle. The task reads a run of one scope's rows, which were too many
//! for one writer, and deals them into finer buckets. The rows stay packed, and keep their order.

use std::sync::Arc;

use arrow::error::ArrowError;
use redeal_common::{Error, Result};
use redeal_formats::decode_schema;
use redeal_proto::{MapOutputStats, RefineSink, RowLayout, required};
use redeal_shuffle::packed::{Column, Packed};
use redeal_sql::hash_rows;

use crate::task::buckets::{self, WriteHashes, hash_column};
use crate::task::group_stats::GroupStats;
use crate::task::inputs::{join_small_blocks, read_buckets};
use crate::task::sinks::{Assigned, partition_with};
use crate::task::{BUFFER_BYTES, Finished, Task};

/// The task has no plan to hold, so it gathers more rows where it has many buckets to fill.
const BUFFER_BYTES_PER_BUCKET: u64 = 128 << 10;

pub(crate) async fn run(task: &Arc<Task>, sink: &RefineSink) -> Result<Finished> {
    let layout = required(sink.layout.as_ref(), "layout")?;
    let others = required(sink.others, "lanes")?;
    let input = required(task.spec.inputs.first(), "input")?;
    let reader = task.shuffle_reader(input, &decode_schema(&layout.schema)?)?;
    let rows = read_buckets(task, &reader, input, &input.buckets, |rows| rows);

    let own_buckets = sink.first_bucket..others.first_bucket + others.count;
    let buffer_bytes = (own_buckets.len() as u64 * BUFFER_BYTES_PER_BUCKET).max(BUFFER_BYTES);
    let partitioner = task.partitioner_with(buffer_bytes.min(task.spec.memory / 3));
    let mut groups = GroupStats::new(task.id.task, own_buckets);
    let assign = |rows: Packed| {
        let unpack = |is_there: bool, at: usize| {
            let column = is_there.then(|| rows.unpack_column(at));
            column.transpose().map_err(Error::internal)
        };
        let keys = unpack(layout.keyed, layout.key_hash_column())?;
        let row_hashes = unpack(layout.distinct, layout.row_hash_column())?;
        let hashes = WriteHashes {
            partitions: &partition_hashes(layout, &rows).map_err(Error::internal)?,
            keys: keys.as_ref().map(hash_column),
            rows: row_hashes.as_ref().map(hash_column),
        };
        let buckets = buckets::for_refining(sink, others, &hashes);
        groups.note(&hashes, &buckets);
        Ok(Assigned { rows, buckets })
    };
    let rows = join_small_blocks(task, rows);
    let mut finished = partition_with(task, partitioner, rows, assign).await?;
    finished.output.stats = Some(MapOutputStats {
        sample: groups.finish(&mut finished.output.buckets, sink.rows_per_file),
        ..MapOutputStats::default()
    });
    Ok(finished)
}

/// Hashes each row's partition as the first pass did. Most batches have only one.
fn partition_hashes(layout: &RowLayout, rows: &Packed) -> Result<Vec<u64>, ArrowError> {
    let positions = layout.partition_columns.iter().map(|at| *at as usize);
    let partition = rows.project(&Vec::from_iter(positions))?;
    if rows.rows > 0 && partition.columns.iter().all(Column::is_constant) {
        return Ok(hash_rows(partition.first_row()?.columns(), 1)?.repeat(rows.rows));
    }
    hash_rows(partition.unpack()?.columns(), rows.rows)
}
