//! Chooses the bucket of each row that a map task sends. Every such choice is made in this file.
//!
//! A bucket follows from the row's values and the task's spec alone, so a task that runs again
//! sends each row where the first attempt did. The hashes of keys and of whole rows are columns
//! that the task's plan has computed.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::UInt64Type;
use arrow::row::{Row, Rows};
use redeal_proto::RowLayout;
use redeal_sql::bucket_of_hash;

use super::Task;

/// Chooses each row's bucket for a join, an aggregate or a window, by the hash of its keys.
pub(super) fn by_hash(hashes: &[u64], buckets: u32) -> Vec<u32> {
    hashes
        .iter()
        .map(|hash| bucket_of_hash(*hash, buckets))
        .collect()
}

/// Chooses each row's bucket for a sort, by the rank of its key in a sorted sample of all keys.
pub(super) fn by_range(keys: &Rows, sample: &[Row<'_>], buckets: u32) -> Vec<u32> {
    let bucket = |key| {
        let rank = sample.partition_point(|sampled| *sampled < key);
        (rank * buckets as usize / (sample.len() + 1)) as u32
    };
    keys.iter().map(bucket).collect()
}

/// Chooses one bucket or lane for all rows of a task. Neighbouring tasks share a choice, so rows
/// keep their order.
pub(super) fn by_task(task: &Task, choices: u32) -> u32 {
    let index = u64::from(task.id.task.index);
    (index * u64::from(choices) / u64::from(task.spec.tasks_in_stage)) as u32
}

/// The hashes that decide where the rows of one batch of a write go.
pub(super) struct WriteHashes<'a> {
    /// The hash of each row's table partition.
    pub partitions: &'a [u64],
    /// The hash of each row's distribution key, if the write has one.
    pub keys: Option<&'a [u64]>,
    /// The hash of each whole row, if duplicates are dropped.
    pub rows: Option<&'a [u64]>,
}

/// Chooses each row's bucket for a write, and so the writer that gets the row.
///
/// The row's table partition picks a bucket group, which is a run of `layout.lanes` buckets. The
/// lane in that group is picked by the distribution key, or else by the row's hash, so that equal
/// rows meet. A row with neither takes `own_lane`, the lane of its task.
///
/// The lanes of keys are rotated by the partition. A large input has few bucket groups, and all of
/// its partitions would otherwise meet in the buckets of the same few keys.
pub(super) fn for_write(layout: &RowLayout, hashes: &WriteHashes<'_>, own_lane: u32) -> Vec<u32> {
    let bucket_groups = layout.bucket_groups;
    let first_buckets = hashes
        .partitions
        .iter()
        .map(|hash| bucket_of_hash(*hash, bucket_groups) * layout.lanes);
    if let Some(keys) = hashes.keys {
        let lane = |(key, partition): (&u64, &u64)| {
            // The high half of the partition's hash has picked the group.
            let offset = bucket_of_hash(partition << 32, layout.lanes);
            let lane = bucket_of_hash(*key, layout.lanes) + offset;
            lane.checked_sub(layout.lanes).unwrap_or(lane)
        };
        let lanes = keys.iter().zip(hashes.partitions).map(lane);
        return first_buckets
            .zip(lanes)
            .map(|(first, lane)| first + lane)
            .collect();
    }
    match hashes.rows {
        Some(hashes) => first_buckets
            .zip(hashes)
            .map(|(first, hash)| first + bucket_of_hash(*hash, layout.lanes))
            .collect(),
        None => first_buckets.map(|first| first + own_lane).collect(),
    }
}

/// Returns the values of a column of hashes.
pub(crate) fn hash_column(column: &ArrayRef) -> &[u64] {
    column.as_primitive::<UInt64Type>().values()
}
