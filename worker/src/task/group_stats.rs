//! Finds out which groups the buckets of a write hold. A *group* is the rows of one distribution key
//! in one partition.
//!
//! A bucket with a single group may be shared among writers as it is, so that is found exactly. For
//! any other bucket a sample of rows is enough, since it only guides a second pass.

use std::collections::BTreeMap;
use std::ops::Range;

use redeal_common::TaskId;
use redeal_proto::{BucketSize, SAMPLES_PER_FILE, SampledRow};

use super::buckets::{WriteHashes, remix};

/// The sample is halved whenever it reaches this size.
const MAX_SAMPLED: usize = 2048;

/// The hashes of the first row of a bucket, and the bits in which those of any other differ.
#[derive(Clone, Copy)]
struct Members {
    partition: u64,
    key: u64,
    other_partitions: u64,
    other_keys: u64,
}

/// Watches the rows that one task sends toward a table's writers.
pub(super) struct GroupStats {
    first_bucket: u32,
    members: Vec<Option<Members>>,
    /// One row from each run of `stride` rows.
    sample: Vec<SampledRow>,
    stride: u64,
    rows: u64,
    seed: u64,
}

impl GroupStats {
    pub fn new(task: TaskId, buckets: Range<u32>) -> Self {
        Self {
            first_bucket: buckets.start,
            members: vec![None; buckets.len()],
            sample: Vec::new(),
            stride: 1,
            rows: 0,
            seed: u64::from(task.stage) << 32 | u64::from(task.index),
        }
    }

    /// Returns the number of rows so far.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn note(&mut self, hashes: &WriteHashes<'_>, buckets: &[u32]) {
        for (row, (partition, bucket)) in hashes.partitions.iter().zip(buckets).enumerate() {
            let key = hashes.key(row);
            let members = &mut self.members[(bucket - self.first_bucket) as usize];
            let members = members.get_or_insert(Members {
                partition: *partition,
                key,
                other_partitions: 0,
                other_keys: 0,
            });
            members.other_partitions |= members.partition ^ partition;
            members.other_keys |= members.key ^ key;
        }
        while let Some(row) = (self.next_sampled().checked_sub(self.rows))
            .map(|row| row as usize)
            .filter(|row| *row < buckets.len())
        {
            self.sample.push(SampledRow {
                bucket: buckets[row],
                partition: hashes.partitions[row],
                key: hashes.key(row),
                rows: 0,
            });
            if self.sample.len() == MAX_SAMPLED {
                self.halve_sample();
            }
        }
        self.rows += buckets.len() as u64;
    }

    /// Returns a number that looks random, and is the same in every attempt of the task.
    fn draw(&self, topic: u64) -> u64 {
        remix(remix(topic, self.seed), self.stride)
    }

    /// Returns the position of the next row to sample. It varies within its run, since rows often
    /// repeat a pattern.
    fn next_sampled(&self) -> u64 {
        let start = self.sample.len() as u64 * self.stride;
        start + self.draw(start) % self.stride
    }

    fn halve_sample(&mut self) {
        let pairs = (0..).zip(self.sample.chunks_exact(2));
        let chosen = pairs.map(|(at, pair): (u64, _)| pair[(self.draw(!at) % 2) as usize]);
        self.sample = chosen.collect();
        self.stride *= 2;
    }

    /// Notes in each size whether its bucket has one partition and one key, and returns the sample,
    /// thinned to what files of this many rows call for.
    pub fn finish(
        self,
        sizes: &mut BTreeMap<u32, BucketSize>,
        rows_per_file: u64,
    ) -> Vec<SampledRow> {
        for (bucket, size) in sizes {
            if let Some(members) = self.members[(bucket - self.first_bucket) as usize] {
                size.partition = (members.other_partitions == 0).then_some(members.partition);
                size.key = (members.other_keys == 0).then_some(members.key);
            }
        }
        let step = (rows_per_file / SAMPLES_PER_FILE).max(self.stride);
        let mut rows = BTreeMap::<_, u64>::new();
        for start in (0..self.rows).step_by(step as usize) {
            let position = start + self.draw(start ^ (1 << 63)) % step;
            if let Some(row) = self.sample.get((position / self.stride) as usize) {
                *rows
                    .entry((row.bucket, row.partition, row.key))
                    .or_default() += step;
            }
        }
        let sampled = |((bucket, partition, key), rows)| SampledRow {
            bucket,
            partition,
            key,
            rows,
        };
        rows.into_iter().map(sampled).collect()
    }
}

#[cfg(test)]
mod tests {
    use redeal_common::JobId;

    use super::*;

    /// Every eighth row has the key 1 and goes to bucket 1. The others share bucket 0.
    fn sample_of(index: u32, rows: u64, rows_per_file: u64) -> Vec<SampledRow> {
        let task = TaskId {
            job: JobId(0),
            stage: 0,
            index,
        };
        let mut stats = GroupStats::new(task, 0..2);
        let keys: Vec<_> = (0..rows).map(|row| row % 8).collect();
        for keys in keys.chunks(1000) {
            let hashes = WriteHashes {
                partitions: &vec![5; keys.len()],
                keys: Some(keys),
                rows: None,
            };
            stats.note(
                &hashes,
                &Vec::from_iter(keys.iter().map(|key| u32::from(*key == 1))),
            );
        }
        let mut sizes = BTreeMap::from([0, 1].map(|bucket| (bucket, BucketSize::default())));
        let sample = stats.finish(&mut sizes, rows_per_file);
        let sole = sizes.values().map(|size| (size.partition, size.key));
        assert!(sole.eq([(Some(5), None), (Some(5), Some(1))]));
        sample
    }

    #[test]
    fn the_sample_gives_each_key_its_share_whatever_the_size_of_the_tasks() {
        for (tasks, rows) in [(1, 800_000), (40, 20_000), (8000, 100)] {
            let sample = (0..tasks).flat_map(|task| sample_of(task, rows, 8000));
            let found: u64 = sample.filter(|row| row.key == 1).map(|row| row.rows).sum();
            assert!((80_000..120_000).contains(&found), "{tasks} tasks: {found}");
        }
    }
}
