//! Chooses the bucket of each row that a map task sends. Every such choice is made in this file.
//!
//! A bucket follows from the row's values and the task's spec alone, so a task that runs again
//! sends each row where the first attempt did. The hashes of keys and of whole rows are columns
//! that the task's plan has computed.

use arrow::array::{ArrayRef, AsArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use arrow::row::{Row, Rows};
use redeal_proto::{Lanes, RefineSink, RowLayout, group_id};
use redeal_sql::bucket_of_hash;

use super::Task;
use super::ranges::Ranges;

/// Chooses each row's bucket for a join, an aggregate or a window, by the hash of its keys. A row
/// without a hash can match no other, and takes `own_bucket`.
pub(super) fn by_hash(hashes: &UInt64Array, buckets: u32, own_bucket: u32) -> Vec<u32> {
    let bucket = |hash: Option<u64>| hash.map_or(own_bucket, |hash| bucket_of_hash(hash, buckets));
    hashes.iter().map(bucket).collect()
}

/// Chooses each row's bucket for a sort, by the range that its key lies in.
pub(super) fn by_range(keys: &Rows, ranges: &Ranges) -> Vec<u32> {
    let bucket = |key: Row| ranges.ends.partition_point(|end| **end < *key.data()) as u32;
    keys.iter().map(bucket).collect()
}

/// Chooses one bucket for all rows of a task. Neighbouring tasks share a choice, so rows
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

impl WriteHashes<'_> {
    /// Returns the hash of a row's distribution key, which is 0 if the write has none.
    #[inline]
    pub fn key(&self, row: usize) -> u64 {
        self.keys.map_or(0, |keys| keys[row])
    }
}

/// Chooses each row's bucket for a write, and so the writer or the second pass that gets the row.
///
/// The row's table partition picks a bucket group, which is a run of `layout.lanes` buckets. The
/// lane in that group is picked by the distribution key, or else by the row's hash, so that equal
/// rows meet. A write with neither has only one lane.
///
/// The lanes of keys are rotated by the partition. The partitions of a bucket group would
/// otherwise meet in the buckets of the same few keys.
pub(super) fn for_write(layout: &RowLayout, hashes: &WriteHashes<'_>) -> Vec<u32> {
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
        None => first_buckets.collect(),
    }
}

/// Chooses each row's bucket in a later pass of a write. Equal rows still meet, and so do the rows
/// of any group that has a single lane or none.
pub(super) fn for_refining(sink: &RefineSink, others: Lanes, hashes: &WriteHashes<'_>) -> Vec<u32> {
    let find = |all: &[Lanes], id: u64| {
        let found = all.binary_search_by_key(&id, |lanes| lanes.id);
        found.ok().map(|at| all[at])
    };
    let bucket = |(row, partition): (usize, &u64)| {
        let key = hashes.key(row);
        let group = group_id(*partition, key);
        let (lanes, hash) = if let Some(lanes) = find(&sink.groups, group) {
            (lanes, hashes.rows.map_or(0, |hashes| hashes[row]))
        } else if let Some(lanes) = find(&sink.partitions, *partition) {
            (lanes, key)
        } else if sink.file_per_key {
            (others, group)
        } else {
            (others, *partition)
        };
        lanes.first_bucket + bucket_of_hash(remix(hash, sink.salt), lanes.count)
    };
    hashes.partitions.iter().enumerate().map(bucket).collect()
}

/// Returns another hash for each salt, so that rows which have shared a bucket can be told apart.
#[inline]
pub(super) fn remix(hash: u64, salt: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (hash ^ salt.wrapping_add(1).wrapping_mul(ODD)).wrapping_mul(ODD);
    let mixed = (mixed ^ (mixed >> 32)).wrapping_mul(ODD);
    mixed ^ (mixed >> 29)
}

/// Returns the values of a column of hashes.
pub(crate) fn hash_column(column: &ArrayRef) -> &[u64] {
    column.as_primitive::<UInt64Type>().values()
}
