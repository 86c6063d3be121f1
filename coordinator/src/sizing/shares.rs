//! Groups the small buckets of a stage's inputs into its tasks, and divides the large ones.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use redeal_common::StageId;
use redeal_proto::Split;
use redeal_table::RowIdSet;

use super::Measured;

/// A stage aims at this many tasks, so that a small job still fills a few cores.
const TASKS_PER_STAGE: u64 = 16;
const MIN_TASK_BYTES: u64 = 128 << 10;
/// A bucket is divided once it has this many times the bytes of a task.
const SKEW_FACTOR: u64 = 2;
/// A task may read this many bytes of a broadcast for each byte of its own input.
const BROADCAST_PER_INPUT: u64 = 4;

/// The buckets that one task reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Share {
    pub buckets: Range<u32>,
    /// The bucket before which each run ends that was added as a whole.
    pub unit_ends: Vec<u32>,
    pub bytes: u64,
    /// This is set if several tasks share the one bucket.
    pub part: Option<Part>,
}

/// One task's part of a bucket of one stage. The task reads that bucket of any other stage whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    pub stage: StageId,
    pub index: u32,
    pub count: u32,
}

/// Returns the bytes that each task of a stage should get of so many in all.
pub(super) fn task_bytes(total: u64, most: u64) -> u64 {
    (total / TASKS_PER_STAGE).max(MIN_TASK_BYTES).min(most)
}

/// Returns how many times its usual input each task of a stage should take, if it also reads all of
/// `broadcast` bytes. The planner expected those to be few. If they are not, fewer and larger tasks
/// keep the stage from reading them far more often than its other input is worth.
pub(crate) fn growth_for_broadcast(broadcast: u64, input_size: u64) -> u64 {
    (broadcast / input_size.saturating_mul(BROADCAST_PER_INPUT)).max(1)
}

/// Joins a scan's tasks into runs of up to `growth`, but into no fewer than a stage aims at.
pub(crate) fn runs_of_tasks(tasks: usize, growth: u64) -> impl Iterator<Item = Range<usize>> {
    let length = growth.min(tasks as u64 / TASKS_PER_STAGE).max(1) as usize;
    let starts = (0..tasks).step_by(length);
    starts.map(move |start| start..tasks.min(start + length))
}

/// Makes shares from runs of buckets, which must come in ascending order.
pub(super) struct Packer {
    target: u64,
    /// Whether the last share may take more buckets.
    is_open: bool,
    pub shares: Vec<Share>,
}

impl Packer {
    pub fn new(target: u64) -> Self {
        Self {
            target,
            is_open: false,
            shares: Vec::new(),
        }
    }

    /// Adds a run to the last share if that has room, and otherwise starts another.
    pub fn add(&mut self, buckets: Range<u32>, bytes: u64) {
        match self.shares.last_mut() {
            Some(last) if self.is_open && last.bytes + bytes / 2 <= self.target => {
                last.buckets.end = buckets.end;
                last.unit_ends.push(buckets.end);
                last.bytes += bytes;
            }
            _ => self.add_alone(buckets, bytes),
        }
        self.is_open = true;
    }

    /// Gives a run a share of its own.
    pub fn add_alone(&mut self, buckets: Range<u32>, bytes: u64) {
        self.shares.push(Share {
            unit_ends: vec![buckets.end],
            buckets,
            bytes,
            part: None,
        });
        self.close();
    }

    /// Divides a stage's bucket among `count` shares.
    pub fn divide(&mut self, stage: StageId, bucket: u32, bytes: u64, count: u32) {
        self.shares.extend((0..count).map(|index| Share {
            buckets: bucket..bucket + 1,
            unit_ends: vec![bucket + 1],
            bytes: bytes / u64::from(count),
            part: Some(Part {
                stage,
                index,
                count,
            }),
        }));
        self.close();
    }

    /// Ends the last share. This must precede a run that no share is to read.
    pub fn close(&mut self) {
        self.is_open = false;
    }

    /// Returns the shares, or one empty share if there is none.
    fn at_least_one(mut self) -> Vec<Share> {
        if self.shares.is_empty() {
            self.shares.push(Share::default());
        }
        self.shares
    }
}

/// The bytes of one bucket over all inputs of a stage.
#[derive(Default)]
struct Load {
    bytes: u64,
    /// The most that any divisible input has, with that input.
    divisible: Option<(u64, StageId)>,
}

/// Gives tasks of up to about `most` bytes the same buckets of each input. A large bucket is divided
/// if one of the `divisible` inputs has most of it. Returns at least one share.
pub(crate) fn share_out(
    inputs: &[(StageId, &Measured)],
    divisible: &[StageId],
    most: u64,
) -> Vec<Share> {
    let mut loads = BTreeMap::<u32, Load>::new();
    for (stage, measured) in inputs {
        for (bucket, size) in measured.all_sizes() {
            let load = loads.entry(bucket).or_default();
            load.bytes += size.bytes;
            if divisible.contains(stage) {
                load.divisible = load.divisible.max(Some((size.bytes, *stage)));
            }
        }
    }
    let target = task_bytes(loads.values().map(|load| load.bytes).sum(), most);
    let mut packer = Packer::new(target);
    for (bucket, load) in loads {
        let (own, stage) = load.divisible.unwrap_or_default();
        // Each part reads the other inputs again, so none should be smaller than those.
        let part = target.max(load.bytes - own);
        if own > part * SKEW_FACTOR {
            packer.divide(stage, bucket, own, own.div_ceil(part) as u32);
        } else {
            packer.add(bucket..bucket + 1, load.bytes);
        }
    }
    packer.at_least_one()
}

/// Deals the files that lose some but not all of their rows into tasks of up to about `most` bytes,
/// as their positions. Gives at least one task.
pub(crate) fn survivors(files: &[Split], removed_rows: &RowIdSet, most: u64) -> Vec<Vec<usize>> {
    let lost: HashMap<u32, u64> = removed_rows.files().collect();
    let has_survivors = |file: &&Split| {
        lost.get(&file.file_number).is_some_and(|lost| {
            let already_deleted = file.deletes.as_ref().map_or(0, |deletes| deletes.rows);
            file.rows_in_file
                .is_none_or(|rows| rows > lost + already_deleted)
        })
    };
    let total = files.iter().filter(has_survivors).map(|file| file.size);
    let mut packer = Packer::new(task_bytes(total.sum(), most));
    for (at, file) in (0..).zip(files).filter(|(_, file)| has_survivors(file)) {
        packer.add(at..at + 1, file.size);
    }
    let positions = |share: Share| {
        share
            .unit_ends
            .iter()
            .map(|end| *end as usize - 1)
            .collect()
    };
    packer.at_least_one().into_iter().map(positions).collect()
}

#[cfg(test)]
mod tests {
    use redeal_proto::BucketSize;

    use super::*;
    use crate::sizing::totals_of;

    const MOST: u64 = 32 << 20;

    fn measure(bytes: impl Iterator<Item = u64>) -> Measured {
        let size = |bytes| BucketSize {
            bytes,
            ..BucketSize::default()
        };
        let buckets = (0..).zip(bytes.map(size));
        let buckets = buckets.filter(|(_, size)| size.bytes > 0).collect();
        Measured::new(totals_of(0, buckets, None, u64::MAX))
    }

    #[test]
    fn every_bucket_with_rows_is_in_exactly_one_task() {
        for seed in 1..200_u64 {
            let size = |bucket: u64| {
                (bucket * 7 + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15)
                    >> (30 + (bucket + seed) % 34)
            };
            let measured = measure((0..64).map(size));
            let shares = share_out(&[(0, &measured)], &[], MOST);
            for (bucket, _) in measured.all_sizes() {
                let holders = shares
                    .iter()
                    .filter(|share| share.buckets.contains(&bucket));
                assert_eq!(holders.count(), 1, "seed {seed}, bucket {bucket}");
            }
        }
    }

    #[test]
    fn a_hot_bucket_is_divided_on_its_larger_side_if_that_may_be() {
        for total in [1_u64 << 30, 1 << 40, 100 << 40] {
            let even = measure((0..1024).map(|_| 1 << 20));
            let hot = measure((0..1024).map(|bucket| if bucket == 9 { total } else { 1 << 20 }));
            let parts_of = |divisible: &[StageId]| {
                let shares = share_out(&[(3, &even), (5, &hot)], divisible, MOST);
                let parts = shares.iter().filter_map(|share| share.part);
                Vec::from_iter(parts.map(|part| part.stage))
            };
            assert!(
                parts_of(&[3, 5]) == vec![5; (total / MOST) as usize],
                "{total} bytes"
            );
            assert!(parts_of(&[3]).is_empty(), "{total} bytes");
        }
    }
}
