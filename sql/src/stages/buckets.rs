//! Chooses how many buckets a shuffle has, before any row is measured.
//!
//! A task makes a block for each bucket that it fills, so more buckets mean smaller blocks. Where
//! one pass cannot have enough buckets, a second divides them further.

/// Even a small shuffle has this many buckets, so that its readers can fill a few cores.
pub(super) const MIN_BUCKETS: u32 = 16;
/// A shuffle by hash that needs more buckets than this takes two passes.
pub(super) const MAX_BUCKETS_IN_ONE_PASS: u32 = 1024;
/// No estimate is trusted beyond this many buckets, which is half a petabyte by default.
const MAX_BUCKETS: u64 = 1 << 24;

/// Every task that fills the ranges of a sort reads the whole sample, which grows with their number.
pub(super) const MAX_RANGES: u32 = 4096;
pub(crate) const SAMPLES_PER_RANGE: usize = 32;

/// Enough for a few dozen distribution keys to rarely share a bucket.
const MIN_WRITE_BUCKETS: u64 = 64;
const MAX_WRITE_BUCKETS: u64 = 4096;
/// A write may make this many blocks however small they are.
const FREE_BLOCKS: u64 = 1 << 18;
/// Beyond those, a task should read this many bytes for each bucket.
const INPUT_BYTES_PER_BLOCK: u64 = 32 << 10;
/// The first pass of a write that is sure to need a second has at least this many buckets, if its
/// tasks can fill them.
const COARSE_WRITE_BUCKETS: u64 = 256;

/// Returns the number of buckets for a shuffle by hash of what so many bytes of input give.
/// `input_size` is the most that one map task reads.
pub(super) fn buckets_for(bytes: u64, input_size: u64) -> u32 {
    let needed = (bytes / (input_size / 2)).next_power_of_two();
    // Smaller buckets make evener tasks, as long as they take no second pass.
    let even = (bytes / (input_size / 8)).next_power_of_two();
    let even = even.clamp(MIN_BUCKETS.into(), MAX_BUCKETS_IN_ONE_PASS.into());
    needed.clamp(even, MAX_BUCKETS) as u32
}

/// Returns the number of ranges for a sort of what so many bytes of input give.
pub(crate) fn ranges_for(bytes: u64, input_size: u64) -> u32 {
    buckets_for(bytes, input_size).min(MAX_RANGES)
}

/// Returns the number of buckets in the first of two passes that lead to so many.
pub(super) fn coarse_buckets(buckets: u32) -> u32 {
    1 << (buckets.ilog2() / 2)
}

/// What the planner knows of a write.
pub struct WriteEstimate {
    /// The bytes that the write's scans read.
    pub bytes: u64,
    /// The tasks that read them.
    pub tasks: u64,
    /// The size at which the table's files end.
    pub target_file_size: u64,
    /// Whether the table has partition columns.
    pub is_partitioned: bool,
    /// Whether the rows of a partition are told apart, by a distribution key or by their hash.
    pub has_lanes: bool,
}

/// The buckets of a write's first pass, as `RowLayout` describes them.
#[derive(Debug, PartialEq, Eq)]
pub struct WriteBuckets {
    /// The number of groups, of which a partition hashes to one.
    pub bucket_groups: u32,
    /// The number of buckets in each group.
    pub lanes: u32,
}

impl WriteEstimate {
    /// Returns as many buckets as the tasks can fill with blocks of a fair size. A wrong estimate
    /// costs only time, since the coordinator divides any bucket that turns out too large.
    pub fn buckets(&self) -> WriteBuckets {
        let tasks = self.tasks.max(1);
        let files = self.bytes / self.target_file_size.max(1);
        let mut buckets = (FREE_BLOCKS.max(self.bytes / INPUT_BYTES_PER_BLOCK) / tasks)
            .clamp(MIN_WRITE_BUCKETS, MAX_WRITE_BUCKETS);
        if files > buckets {
            buckets = buckets.min((2 * files.isqrt()).max(COARSE_WRITE_BUCKETS));
        }
        let buckets = 1 << buckets.ilog2();
        let (bucket_groups, lanes) = match (self.is_partitioned, self.has_lanes) {
            (false, false) => (1, 1),
            (true, false) => (buckets, 1),
            // Every lane may get rows, so there are only as many as the files call for.
            (false, true) => {
                let wanted = (8 * files).next_power_of_two();
                (1, wanted.clamp(MIN_WRITE_BUCKETS, buckets.into()) as u32)
            }
            (true, true) => (coarse_buckets(buckets), buckets / coarse_buckets(buckets)),
        };
        WriteBuckets {
            bucket_groups,
            lanes,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1 << 30;
    const INPUT_SIZE: u64 = 64 << 20;

    #[test]
    fn a_shuffle_by_hash_has_no_bucket_beyond_a_task_and_no_pass_beyond_some_thousand() {
        for (bytes, expected) in [
            (0, 16),
            (GB, 128),
            (32 * GB, 1024),
            (GB << 10, 1 << 15),
            (100 * (GB << 10), 1 << 22),
        ] {
            let buckets = buckets_for(bytes, INPUT_SIZE);
            assert_eq!(buckets, expected, "{bytes} bytes");
            assert!(buckets / coarse_buckets(buckets) <= 2048, "{bytes} bytes");
        }
    }

    #[test]
    fn a_write_has_fewer_buckets_where_its_blocks_would_be_small() {
        let cases = [
            (GB, 16, 4096),
            (100 * GB, 1600, 2048),
            (GB << 10, 16_000, 256),
            (100 * (GB << 10), 1_600_000, 1024),
            (GB, 20_000, 64),
        ];
        for (bytes, tasks, expected) in cases {
            let estimate = WriteEstimate {
                bytes,
                tasks,
                target_file_size: 256 << 20,
                is_partitioned: true,
                has_lanes: true,
            };
            let WriteBuckets {
                bucket_groups,
                lanes,
            } = estimate.buckets();
            assert_eq!(
                bucket_groups * lanes,
                expected,
                "{bytes} bytes in {tasks} tasks"
            );
        }
    }
}
