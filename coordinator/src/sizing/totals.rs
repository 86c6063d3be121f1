//! Adds up what the tasks of a stage report about their output. The sum is the same in whatever
//! order they finish, and it holds no figure for each pair of task and bucket.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use redeal_proto::{
    BucketSize, BucketTotal, MAX_KEYS_WITH_OWN_FILE, MapOutputStats, OutputTotals, SMALLEST_HASHES,
};

/// About this many of a task's buckets keep a record of the task's part in them, or more if a record
/// would otherwise stand for too many bytes.
const RECORDS_PER_TASK: u64 = 16;

/// Turns one task's report into totals. No record in them stands for more than `grain` bytes,
/// unless it is exact.
pub(crate) fn totals_of(
    task: u32,
    buckets: BTreeMap<u32, BucketSize>,
    stats: Option<MapOutputStats>,
    grain: u64,
) -> OutputTotals {
    let bytes: u64 = buckets.values().map(|size| size.bytes).sum();
    let grain = grain.min(bytes / RECORDS_PER_TASK).max(1);
    let total = |(bucket, size): (u32, BucketSize)| {
        let mut total = BucketTotal {
            size: Some(size),
            first_task: task,
            last_task: task,
            ..BucketTotal::default()
        };
        if size.bytes as f64 > grain as f64 * threshold(task, bucket) {
            total.sampled_tasks.push(task);
            total.sampled_bytes.push(size.bytes.max(grain));
        }
        (bucket, total)
    };
    OutputTotals {
        buckets: buckets.into_iter().map(total).collect(),
        stats,
    }
}

/// Returns a number from 0 to 1. Those of one bucket are spread evenly over any run of tasks, which
/// makes the sample of that bucket far evener than chance would.
fn threshold(task: u32, bucket: u32) -> f64 {
    const GOLDEN_STEP: u32 = 0x9e37_79b9;
    const OTHER_STEP: u32 = 0x6a09_e667;
    let position = (task.wrapping_mul(GOLDEN_STEP)).wrapping_add(bucket.wrapping_mul(OTHER_STEP));
    f64::from(position) / (f64::from(u32::MAX) + 1.0)
}

/// Adds the totals of some tasks to those of others.
pub(crate) fn add_totals(sum: &mut OutputTotals, more: OutputTotals) {
    for (bucket, total) in more.buckets {
        match sum.buckets.entry(bucket) {
            Entry::Vacant(entry) => _ = entry.insert(total),
            Entry::Occupied(mut entry) => add_bucket(entry.get_mut(), total),
        }
    }
    if let Some(stats) = more.stats {
        add_stats(sum.stats.get_or_insert_default(), stats);
    }
}

fn add_bucket(sum: &mut BucketTotal, more: BucketTotal) {
    let sizes = sum.size.zip(more.size);
    sum.size = sizes.map(|(one, other)| joined(one, other));
    sum.first_task = sum.first_task.min(more.first_task);
    sum.last_task = sum.last_task.max(more.last_task);
    sum.sampled_tasks.extend(more.sampled_tasks);
    sum.sampled_bytes.extend(more.sampled_bytes);
}

/// Returns the size of two sets of rows together.
pub(super) fn joined(one: BucketSize, other: BucketSize) -> BucketSize {
    BucketSize {
        rows: one.rows + other.rows,
        bytes: one.bytes + other.bytes,
        partition: one.partition.filter(|_| one.partition == other.partition),
        key: one.key.filter(|_| one.key == other.key),
    }
}

fn add_stats(sum: &mut MapOutputStats, more: MapOutputStats) {
    sum.file_bytes += more.file_bytes;
    sum.sample.extend(more.sample);
    if sum.keys.len() <= MAX_KEYS_WITH_OWN_FILE {
        sum.keys.extend(more.keys);
        sum.keys.sort_unstable();
        sum.keys.dedup();
    }

    // Both sides have listed all of their hashes only up to the lower of their bounds.
    let bound = sum.hash_bound.into_iter().chain(more.hash_bound).min();
    let hashes = &mut sum.smallest_hashes;
    hashes.extend(more.smallest_hashes);
    hashes.retain(|hash| bound.is_none_or(|bound| *hash < bound));
    hashes.sort();
    hashes.dedup();
    sum.hash_bound = hashes.get(SMALLEST_HASHES).copied().or(bound);
    hashes.truncate(SMALLEST_HASHES);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sizing::Measured;

    #[test]
    fn the_sum_is_the_same_in_any_order_and_any_grouping() {
        let of_task = |task: u32| {
            let size = |bucket: u32| BucketSize {
                rows: 1,
                bytes: u64::from(1 + task * bucket % 97),
                partition: Some(u64::from(task * bucket % 2)),
                key: Some(7),
            };
            let hashes = (0..100).map(|at| u64::from(at * 50 + task % 40));
            let stats = MapOutputStats {
                smallest_hashes: hashes.collect(),
                hash_bound: Some(5000 + u64::from(task)),
                ..MapOutputStats::default()
            };
            let buckets = (0..50).map(|bucket| (bucket, size(bucket))).collect();
            totals_of(task, buckets, Some(stats), 1000)
        };
        let sum = |tasks: Vec<u32>, group: usize| {
            let mut all = OutputTotals::default();
            for tasks in tasks.chunks(group) {
                let mut part = OutputTotals::default();
                for task in tasks {
                    add_totals(&mut part, of_task(*task));
                }
                add_totals(&mut all, part);
            }
            Measured::new(all)
        };
        let shuffled = (0..101).map(|task| task * 37 % 101).collect();
        assert_eq!(sum((0..101).collect(), 1), sum(shuffled, 8));
    }
}
