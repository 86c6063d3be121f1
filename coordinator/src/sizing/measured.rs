//! The sizes of a finished stage's output, and the pieces in which a task fetches its share.

use std::collections::BTreeMap;
use std::ops::Range;

use redeal_common::StageId;
use redeal_proto::{
    BucketSize, BucketTotal, InputBucket, MapOutputStats, OutputTotals, PLACES_PER_TASK, Piece,
    Places, SampledRow, ShuffleInput,
};

use super::shares::Part;

/// A reader fetches about this much at once.
const PIECE_BYTES: u64 = 8 << 20;

/// The totals of all tasks of a stage.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Measured {
    /// The buckets that have rows.
    buckets: BTreeMap<u32, Bucket>,
    pub(super) stats: MapOutputStats,
}

#[derive(Debug, PartialEq)]
struct Bucket {
    size: BucketSize,
    /// The places of the tasks from the first to the last that sent rows.
    places: Places,
    /// Some of those tasks, ascending, each with an estimate of the bytes up to its end.
    ends: Vec<(u32, u64)>,
}

impl Bucket {
    fn new(total: BucketTotal) -> Self {
        let sample = total.sampled_tasks.into_iter().zip(total.sampled_bytes);
        let mut ends: Vec<_> = sample.collect();
        ends.sort_unstable();
        let mut sum = 0;
        for (_, bytes) in &mut ends {
            sum += *bytes;
            *bytes = sum;
        }
        Self {
            size: total.size.unwrap_or_default(),
            places: Places::of_tasks(total.first_task, total.last_task),
            ends,
        }
    }

    /// Returns the place before which about `part` of `parts` of the bytes lie. Equal fractions give
    /// the same place.
    fn place_at(&self, part: u64, parts: u64) -> u64 {
        let share_of = |whole: u128| whole * u128::from(part) / u128::from(parts);
        let Places { from, to } = self.places;
        let total = self.ends.last().map_or(0, |(_, bytes)| *bytes);
        if part == 0 || part == parts || total == 0 {
            return from + share_of((to - from).into()) as u64;
        }
        let scaled = |bytes: u64| u128::from(bytes) * u128::from(PLACES_PER_TASK);
        let wanted = share_of(scaled(total));
        let at = self.ends.partition_point(|(_, end)| scaled(*end) <= wanted);
        let start = at.checked_sub(1).map_or(0, |before| self.ends[before].1);
        let (task, end) = self.ends[at];
        let within = (wanted - scaled(start)) / u128::from(end - start);
        u64::from(task) * PLACES_PER_TASK + within as u64
    }

    /// Cuts one part of the bucket into pieces.
    fn pieces(&self, bucket: u32, part: u32, parts: u32) -> impl Iterator<Item = Piece> {
        let count = (self.size.bytes / u64::from(parts))
            .div_ceil(PIECE_BYTES)
            .max(1);
        let first = u64::from(part) * count;
        let all = u64::from(parts) * count;
        let pieces = (first..first + count).map(move |at| Piece {
            first_bucket: bucket,
            end_bucket: bucket + 1,
            from: self.place_at(at, all),
            to: self.place_at(at + 1, all),
        });
        pieces.filter(|piece| piece.from < piece.to)
    }
}

impl Measured {
    pub fn new(totals: OutputTotals) -> Self {
        let mut stats = totals.stats.unwrap_or_default();
        let order = |row: &SampledRow| (row.bucket, row.partition, row.key, row.rows);
        stats.sample.sort_unstable_by_key(order);
        let buckets = totals.buckets.into_iter();
        Self {
            buckets: buckets
                .map(|(id, total)| (id, Bucket::new(total)))
                .collect(),
            stats,
        }
    }

    /// Returns the buckets of a range that have rows, with their sizes.
    pub(super) fn sizes(&self, buckets: Range<u32>) -> impl Iterator<Item = (u32, BucketSize)> {
        let buckets = self.buckets.range(buckets);
        buckets.map(|(id, bucket)| (*id, bucket.size))
    }

    pub(super) fn all_sizes(&self) -> impl Iterator<Item = (u32, BucketSize)> {
        self.sizes(0..u32::MAX)
    }

    pub fn bytes(&self) -> u64 {
        self.all_sizes().map(|(_, size)| size.bytes).sum()
    }

    pub fn rows(&self, buckets: Range<u32>) -> u64 {
        self.sizes(buckets).map(|(_, size)| size.rows).sum()
    }

    /// Returns the sampled rows of a range of buckets.
    pub(super) fn sample(&self, buckets: &Range<u32>) -> &[SampledRow] {
        let sample = &self.stats.sample;
        let first_of = |bucket| sample.partition_point(|row| row.bucket < bucket);
        &sample[first_of(buckets.start)..first_of(buckets.end)]
    }

    /// Describes some buckets of this stage to a task, or one part of a single bucket.
    pub fn input(&self, stage: StageId, buckets: Range<u32>, part: Option<Part>) -> ShuffleInput {
        let mut input = ShuffleInput {
            stage,
            is_partial: part.is_some(),
            ..ShuffleInput::default()
        };
        let (index, count) = part.map_or((0, 1), |part| (part.index, part.count));
        // The bytes of the last piece, if that holds only whole buckets.
        let mut filled = u64::MAX;
        for (&id, bucket) in self.buckets.range(buckets) {
            let BucketSize { rows, bytes, .. } = bucket.size;
            input.buckets.push(InputBucket {
                bucket: id,
                rows: rows / u64::from(count),
                bytes: bytes / u64::from(count),
            });
            match input.pieces.last_mut() {
                Some(last) if filled.saturating_add(bytes) <= PIECE_BYTES => {
                    last.end_bucket = id + 1;
                    last.from = last.from.min(bucket.places.from);
                    last.to = last.to.max(bucket.places.to);
                    filled += bytes;
                }
                _ => {
                    input.pieces.extend(bucket.pieces(id, index, count));
                    filled = bytes;
                }
            }
        }
        input
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sizing::{add_totals, totals_of};

    const MB: u64 = 1 << 20;

    /// Measures tasks that each send so many bytes to bucket 0, and 100 MB to bucket 1.
    fn measure(bytes: &[u64]) -> Measured {
        let mut sum = OutputTotals::default();
        for (task, bytes) in (0..).zip(bytes) {
            let size = |bytes| BucketSize {
                bytes,
                ..BucketSize::default()
            };
            let buckets = BTreeMap::from([(0, size(*bytes)), (1, size(100 * MB))]);
            add_totals(&mut sum, totals_of(task, buckets, None, 16 * MB));
        }
        Measured::new(sum)
    }

    #[test]
    fn the_parts_of_a_bucket_meet_and_are_even_however_its_tasks_differ() {
        let mut one_large = vec![1; 50];
        one_large[20] = 900 * MB;
        let cases = [
            ("many small tasks", vec![MB / 10; 9000]),
            ("one large task", one_large),
            (
                "growing tasks",
                Vec::from_iter((1..300).map(|task| task * MB / 50)),
            ),
        ];
        for (case, bytes) in cases {
            let measured = measure(&bytes);
            let bytes_before = |place: u64| {
                let own = |(task, bytes): (u32, &u64)| {
                    Places { from: 0, to: place }
                        .among(task, *bytes as usize)
                        .len() as u64
                };
                (0..).zip(&bytes).map(own).sum::<u64>()
            };
            let mut end = 0;
            for index in 0..7 {
                let part = Part {
                    stage: 0,
                    index,
                    count: 7,
                };
                let start = end;
                for piece in measured.input(0, 0..1, Some(part)).pieces {
                    assert_eq!(piece.from, end, "{case}");
                    assert!(
                        bytes_before(piece.to) - bytes_before(end) < 3 * PIECE_BYTES,
                        "{case}"
                    );
                    end = piece.to;
                }
                let share = (bytes_before(end) - bytes_before(start)) as f64 * 7.0;
                let share = share / bytes.iter().sum::<u64>() as f64;
                assert!((0.85..1.15).contains(&share), "{case}: {share}");
            }
            assert_eq!(end, bytes.len() as u64 * PLACES_PER_TASK, "{case}");
        }
    }
}
