//! Sizes writes of up to 100 TB. The rows are a model: each group is an amount of bytes, which every
//! pass deals by the rule that workers follow, and samples as they do.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use redeal_proto::{
    BucketSize, BucketTotal, Lanes, MapOutputStats, OutputTotals, RefineSink, RowLayout,
    SAMPLES_PER_FILE, SampledRow, group_id,
};
use redeal_sql::{WriteEstimate, bucket_of_hash};

use super::totals::joined;
use super::{Measured, NextStage, Share, WriteSizing};

const GB: u64 = 1 << 30;
const TB: u64 = 1 << 40;
const FILE: u64 = 256 << 20;
const INPUT_SIZE: u64 = 64 << 20;

/// Some rows of one group. Each takes one byte, in a block and in a file.
#[derive(Clone, Copy)]
struct Rows {
    partition: u64,
    key: u64,
    bytes: u64,
}

type Buckets = BTreeMap<u32, Vec<Rows>>;

#[derive(Clone, Copy, Debug)]
struct Write {
    bytes: u64,
    partitions: u64,
    /// A write with no keys has no `DISTRIBUTE BY`.
    keys: u64,
    distinct: bool,
    /// The first group has nine tenths of the rows.
    is_skewed: bool,
    /// The first pass has sampled no row.
    lacks_sample: bool,
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Deals rows over some lanes: by a hash that they share, or evenly by their own hashes.
fn deal(buckets: &mut Buckets, rows: Rows, lanes: Lanes, by: Option<u64>) {
    if let Some(hash) = by {
        let bucket = lanes.first_bucket + bucket_of_hash(hash, lanes.count);
        return buckets.entry(bucket).or_default().push(rows);
    }
    let before =
        |lane: u32| (u128::from(rows.bytes) * u128::from(lane) / u128::from(lanes.count)) as u64;
    for lane in 0..lanes.count {
        let bytes = before(lane + 1) - before(lane);
        let bucket = buckets.entry(lanes.first_bucket + lane).or_default();
        bucket.push(Rows { bytes, ..rows });
    }
}

fn first_pass(write: Write, layout: &RowLayout) -> Buckets {
    let groups = write.partitions * write.keys.max(1);
    let mut buckets = Buckets::new();
    for group in 0..groups {
        let rows = Rows {
            partition: hash(group % write.partitions),
            key: if layout.keyed {
                hash(!(group / write.partitions))
            } else {
                0
            },
            bytes: match group {
                _ if !write.is_skewed => write.bytes / groups,
                0 => write.bytes / 10 * 9,
                _ => write.bytes / 10 / groups,
            },
        };
        let lanes = Lanes {
            id: 0,
            first_bucket: bucket_of_hash(rows.partition, layout.bucket_groups) * layout.lanes,
            count: layout.lanes,
        };
        let by = layout.keyed.then(|| hash((rows.partition, rows.key)));
        deal(&mut buckets, rows, lanes, by);
    }
    buckets
}

fn refine(sink: &RefineSink, rows: Rows, distinct: bool, buckets: &mut Buckets) {
    let find = |all: &[Lanes], id| {
        let found = all.binary_search_by_key(&id, |lanes| lanes.id);
        found.ok().map(|at| all[at])
    };
    let group = group_id(rows.partition, rows.key);
    let (lanes, by) = match (
        find(&sink.groups, group),
        find(&sink.partitions, rows.partition),
    ) {
        (Some(lanes), _) => (lanes, (!distinct).then_some(0)),
        (_, Some(lanes)) => (lanes, Some(rows.key)),
        _ if sink.file_per_key => (sink.others.unwrap(), Some(group)),
        _ => (sink.others.unwrap(), Some(rows.partition)),
    };
    deal(buckets, rows, lanes, by.map(|by| hash((by, sink.salt))));
}

fn measure(buckets: &Buckets, keys: u64) -> Measured {
    let step = FILE / SAMPLES_PER_FILE;
    let mut stats = MapOutputStats {
        keys: (0..keys).collect(),
        ..MapOutputStats::default()
    };
    let mut totals = OutputTotals::default();
    for (&bucket, groups) in buckets {
        for (piece, rows) in groups.iter().enumerate() {
            let Rows {
                partition,
                key,
                bytes,
            } = *rows;
            stats.file_bytes += bytes;
            // The count is off by up to twice the deviation that chance would give. A group may have
            // many pieces in one bucket, and each has its own chance.
            let expected = bytes as f64 / step as f64;
            let chance = |topic| hash((bucket, piece, topic)) as f64 / u64::MAX as f64;
            let error = expected.sqrt().min(expected / 2.0) * (4.0 * chance(0) - 2.0);
            let rows = (expected + error + chance(1)) as u64 * step;
            if rows > 0 {
                stats.sample.push(SampledRow {
                    bucket,
                    partition,
                    key,
                    rows,
                });
            }
        }
        let sizes = groups.iter().map(|rows| BucketSize {
            rows: rows.bytes,
            bytes: rows.bytes,
            partition: Some(rows.partition),
            key: Some(rows.key),
        });
        let total = BucketTotal {
            size: sizes.reduce(joined),
            ..BucketTotal::default()
        };
        totals.buckets.insert(bucket, total);
    }
    totals.stats = Some(stats);
    Measured::new(totals)
}

fn rows_of<'a>(buckets: &'a Buckets, share: &Share) -> impl Iterator<Item = &'a Rows> + use<'a> {
    buckets
        .range(share.buckets.clone())
        .flat_map(|(_, rows)| rows)
}

/// Sizes the write, checks its writers, and returns how often each row is shuffled on average.
fn size(write: Write) -> f64 {
    let estimate = WriteEstimate {
        bytes: write.bytes,
        tasks: write.bytes / INPUT_SIZE,
        target_file_size: FILE,
        is_partitioned: write.partitions > 1,
        has_lanes: write.keys > 0 || write.distinct,
    };
    let layout = RowLayout {
        keyed: write.keys > 0,
        distinct: write.distinct,
        bucket_groups: estimate.buckets().bucket_groups,
        lanes: estimate.buckets().lanes,
        ..RowLayout::default()
    };
    let mut passes = vec![first_pass(write, &layout)];
    let mut measured = measure(&passes[0], write.keys);
    if write.lacks_sample {
        measured.stats.sample.clear();
    }
    let total = measured.bytes();
    let mut shuffled = total;
    let mut sizing = WriteSizing::new(layout, FILE, INPUT_SIZE, &measured);
    while let NextStage::Refine(scopes) = sizing.advance(passes.len() as u32 - 1, &measured) {
        let mut finer = Buckets::new();
        for (sink, shares) in scopes {
            let is_first = |share: &&Share| share.part.is_none_or(|part| part.index == 0);
            for share in shares.iter().filter(is_first) {
                for rows in rows_of(passes.last().unwrap(), share) {
                    refine(&sink, *rows, write.distinct, &mut finer);
                }
            }
        }
        measured = measure(&finer, 0);
        shuffled += measured.bytes();
        passes.push(finer);
    }

    let mut fetched = 0;
    // The bytes of each group, and its writers.
    let mut groups = BTreeMap::<_, (u64, Vec<usize>)>::new();
    for (at, writer) in sizing.into_writers().iter().enumerate() {
        let parts = writer.share.part.map_or(1, |part| u64::from(part.count));
        assert!(parts == 1 || !write.distinct, "{write:?} parts equal rows");
        let mut own = 0;
        for rows in rows_of(&passes[writer.stage as usize], &writer.share) {
            own += rows.bytes / parts;
            let (bytes, writers) = groups.entry((rows.partition, rows.key)).or_default();
            *bytes += rows.bytes / parts;
            writers.push(at);
        }
        assert!(own <= 2 * FILE + 1, "{write:?} gives a writer {own} bytes");
        fetched += own;
    }
    let times = fetched as f64 / total as f64;
    assert!(
        (0.9999..=1.0).contains(&times),
        "{write:?} fetches rows {times} times"
    );
    // A partition without keys may be split for speed, if it is over a quarter of the job.
    let fits = if write.keys > 0 {
        FILE
    } else {
        FILE.min(total / 4)
    };
    for (bytes, mut writers) in groups.into_values() {
        writers.dedup();
        assert!(
            bytes > fits || writers.len() == 1,
            "{write:?} splits {bytes} bytes"
        );
    }
    shuffled as f64 / total as f64
}

fn size_all(bytes: u64, shapes: &[(u64, u64)], most_shuffles: f64) {
    for &(partitions, keys) in shapes {
        for distinct in [false, true] {
            let write = Write {
                bytes,
                partitions,
                keys,
                distinct,
                is_skewed: false,
                lacks_sample: false,
            };
            let shuffles = size(write);
            println!("{write:?}: {shuffles:.2} shuffles");
            assert!(shuffles <= most_shuffles, "{write:?}: {shuffles} shuffles");
        }
    }
}

/// The numbers of partitions and keys.
const FEW: [(u64, u64); 6] = [(1, 0), (1, 1), (1, 11), (100, 0), (100, 1), (100, 11)];

#[test]
fn a_gigabyte() {
    size_all(GB, &FEW, 2.0);
    size_all(GB, &[(3, 5000), (10_000, 1)], 2.0);
}

#[test]
fn a_terabyte() {
    size_all(TB, &FEW, 2.0);
    size_all(TB, &[(3, 5000), (3000, 11)], 2.1);
}

#[test]
fn a_hundred_terabytes() {
    size_all(100 * TB, &[(30_000, 1)], 3.0);
}

#[test]
fn a_hot_group_among_many() {
    for (partitions, keys) in [(1, 11), (1, 5000), (1000, 0), (1000, 11)] {
        for distinct in [false, true] {
            let write = Write {
                bytes: 100 * GB,
                partitions,
                keys,
                distinct,
                is_skewed: true,
                lacks_sample: false,
            };
            assert!(size(write) <= 2.0, "{write:?}");
        }
    }
}

#[test]
fn a_hot_group_that_the_sample_misses_is_still_divided() {
    let write = Write {
        bytes: 10 * GB,
        partitions: 30_000,
        keys: 0,
        distinct: false,
        is_skewed: true,
        lacks_sample: true,
    };
    assert!(size(write) <= 3.0);
}

#[test]
#[ignore = "takes some minutes"]
fn every_size_and_shape() {
    for bytes in [GB, 100 * GB, 10 * TB, 100 * TB] {
        size_all(bytes, &FEW, 3.0);
        size_all(bytes, &[(100_000, 0), (100_000, 1), (100_000, 11)], 3.0);
    }
}
