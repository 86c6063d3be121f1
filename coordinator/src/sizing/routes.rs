//! Plans how a further pass of a write deals the rows of one *scope*: a run of buckets that is too
//! large for a writer and cannot be divided as it is.
//!
//! A sample of the scope's rows shows its large groups and partitions, and each of those gets lanes
//! of its own. The sample only has to be roughly right, since the new buckets are measured in turn.

use std::collections::BTreeMap;

use redeal_proto::{BucketSize, Lanes, RefineSink, SampledRow, group_id};

/// A file's worth of rows is dealt into this many buckets, so that writers can be given even runs.
const BUCKETS_PER_FILE: f64 = 4.0;
/// A bucket of at most this many bytes can be searched for duplicates without a spill.
const DISTINCT_BUCKET_BYTES: f64 = (32 << 20) as f64;
/// A scope is dealt into about this many buckets at most, or its blocks would be small.
const MAX_FAN_OUT: f64 = 2048.0;
/// Beyond this many buckets, their smaller blocks cost more than that spill.
const EASY_FAN_OUT: f64 = 512.0;

/// Fills in the lanes of a sink, from its `first_bucket` on.
pub(super) fn plan_routes(
    sink: &mut RefineSink,
    scope: BucketSize,
    sample: &[SampledRow],
    bytes_per_file: f64,
) {
    let finest = scope.bytes as f64 / MAX_FAN_OUT;
    let bucket_bytes = (bytes_per_file / BUCKETS_PER_FILE).max(finest);
    let lane_bytes = bucket_bytes.min(DISTINCT_BUCKET_BYTES.max(scope.bytes as f64 / EASY_FAN_OUT));
    let layout = sink.layout.as_ref();
    let is_distinct = layout.is_some_and(|layout| layout.distinct);
    let shares_files = layout.is_some_and(|layout| layout.keyed) && !sink.file_per_key;

    let mut next_bucket = sink.first_bucket;
    let mut lanes_for = |id, count: f64| {
        let lanes = Lanes {
            id,
            first_bucket: next_bucket,
            count: count.ceil().max(1.0) as u32,
        };
        next_bucket += lanes.count;
        lanes
    };
    let mut rest = scope.bytes as f64;
    let mut partitions = BTreeMap::<u64, f64>::new();
    for ((partition, key), bytes) in estimate_groups(scope, sample) {
        if bytes < bucket_bytes {
            *partitions.entry(partition).or_default() += bytes;
            continue;
        }
        // Rows that need not meet their equals keep their order, and are divided as they are read.
        let count = if is_distinct { bytes / lane_bytes } else { 1.0 };
        sink.groups.push(lanes_for(group_id(partition, key), count));
        rest -= bytes;
    }
    for (partition, bytes) in partitions {
        if shares_files && bytes >= bucket_bytes {
            sink.partitions
                .push(lanes_for(partition, bytes / bucket_bytes));
            rest -= bytes;
        }
    }
    sink.others = Some(lanes_for(0, rest / bucket_bytes));
    sink.groups.sort_by_key(|lanes| lanes.id);
}

/// Returns the bytes of each group that the sample has met, by its partition and its key.
fn estimate_groups(scope: BucketSize, sample: &[SampledRow]) -> BTreeMap<(u64, u64), f64> {
    if let Some(only) = scope.partition.zip(scope.key) {
        return BTreeMap::from([(only, scope.bytes as f64)]);
    }
    let sampled_rows: u64 = sample.iter().map(|row| row.rows).sum();
    let bytes_per_row = scope.bytes as f64 / sampled_rows.max(1) as f64;
    let mut groups = BTreeMap::new();
    for row in sample {
        *groups.entry((row.partition, row.key)).or_default() += row.rows as f64 * bytes_per_row;
    }
    groups
}
