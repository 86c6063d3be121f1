//! Gives the files that a job replaces to the writers that take over their rows.
//!
//! The files of a partition are cut into runs of about one new file each. The writer of the last run
//! also *claims* the bucket of the partition's new rows, if those are few, so that a small change
//! adds no small file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use redeal_proto::{KeptFiles, Split};
use redeal_sql::{bytes_per_writer, even_runs};
use redeal_table::RowIdSet;

use super::shares::task_bytes;

/// A writer claims a bucket only if it then has at most this many files' worth.
const MAX_FILES_WITH_CLAIM: f64 = 4.0 / 3.0;

/// The kept files of one writer, and the buckets that it claims.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct KeptShare {
    /// The positions of the files among the kept ones.
    pub files: Vec<usize>,
    /// The buckets, ascending. No bucket that lies between them has rows.
    pub buckets: Vec<u32>,
    /// About what all of those rows will take in files.
    bytes: u64,
}

impl KeptShare {
    fn add(&mut self, other: Self) {
        self.files.extend(other.files);
        self.buckets.extend(other.buckets);
        self.bytes += other.bytes;
    }
}

/// What decides how kept files are shared out.
pub(crate) struct KeptSizing<'a> {
    pub kept: &'a KeptFiles,
    pub removed_rows: &'a RowIdSet,
    pub target_file_size: u64,
    pub input_size: u64,
}

/// The files of each partition in one bucket, by their positions and with the bytes that they keep.
type Partitions<'a> = BTreeMap<Vec<&'a Option<String>>, Vec<(usize, u64)>>;

impl KeptSizing<'_> {
    /// Returns the writers' shares, the largest first. `new_bytes` says about what the new rows of
    /// each bucket will take in files.
    pub fn shares(&self, new_bytes: &BTreeMap<u32, u64>) -> Vec<KeptShare> {
        let by_bucket = self.by_bucket();
        let files = by_bucket.values().flat_map(BTreeMap::values).flatten();
        let total = files
            .map(|(_, bytes)| bytes)
            .chain(new_bytes.values())
            .sum();
        // A compaction is there to make as few files as it can.
        let limit = if self.kept.only_changed {
            bytes_per_writer(total, self.target_file_size)
        } else {
            self.target_file_size
        };
        let shared_bytes = task_bytes(total, self.input_size / 2).min(limit);

        let mut shares: Vec<KeptShare> = Vec::new();
        let mut is_open = false;
        for bucket in BTreeSet::from_iter(by_bucket.keys().chain(new_bytes.keys())) {
            let partitions = by_bucket.get(bucket).into_iter().flat_map(BTreeMap::values);
            let new = new_bytes.get(bucket).map(|bytes| KeptShare {
                files: Vec::new(),
                buckets: vec![*bucket],
                bytes: *bytes,
            });
            let runs = self.runs_of(partitions, new, limit);
            let is_claimed = runs.iter().any(|run| !run.buckets.is_empty());
            for run in runs {
                match shares.last_mut() {
                    Some(last) if is_open && last.bytes + run.bytes / 2 <= shared_bytes => {
                        last.add(run);
                    }
                    _ => shares.push(run),
                }
                is_open = true;
            }
            // A writer reads a range of buckets, which must not span one that another reads.
            is_open &= is_claimed || !new_bytes.contains_key(bucket);
        }
        shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
        shares
    }

    /// Lists the files that are replaced and still have rows.
    fn by_bucket(&self) -> BTreeMap<u32, Partitions<'_>> {
        let removed: HashMap<u32, u64> = self.removed_rows.files().collect();
        let mut by_bucket = BTreeMap::<u32, Partitions>::new();
        for (at, (file, bucket)) in self.kept.files.iter().zip(&self.kept.buckets).enumerate() {
            let removed = match removed.get(&file.file_number) {
                Some(rows) => *rows,
                None if self.kept.only_changed => continue,
                None => 0,
            };
            if let Some(bytes) = bytes_left(file, removed) {
                let partition = file.partition.iter().map(|key| &key.value).collect();
                let partitions = by_bucket.entry(*bucket).or_default();
                partitions.entry(partition).or_default().push((at, bytes));
            }
        }
        by_bucket
    }

    /// Cuts the partitions of one bucket into runs. The last runs join the `new` rows if all fit.
    fn runs_of<'p>(
        &self,
        partitions: impl Iterator<Item = &'p Vec<(usize, u64)>>,
        new: Option<KeptShare>,
        limit: u64,
    ) -> Vec<KeptShare> {
        let mut runs = Vec::new();
        let mut last_runs = Vec::new();
        for files in partitions {
            let (positions, sizes): (Vec<_>, Vec<_>) = files.iter().copied().unzip();
            runs.extend(even_runs(&sizes, limit).into_iter().map(|run| KeptShare {
                files: positions[run.clone()].to_vec(),
                buckets: Vec::new(),
                bytes: sizes[run].iter().sum(),
            }));
            last_runs.extend(runs.pop());
        }
        let kept_bytes: u64 = last_runs.iter().map(|run| run.bytes).sum();
        let most = (self.target_file_size as f64 * MAX_FILES_WITH_CLAIM) as u64;
        let fits = |new: &KeptShare| new.bytes <= limit && kept_bytes + new.bytes <= most;
        match new.filter(|new| !last_runs.is_empty() && fits(new)) {
            Some(mut joint) => {
                for run in last_runs {
                    joint.add(run);
                }
                runs.push(joint);
            }
            None => runs.extend(last_runs),
        }
        runs
    }
}

/// Estimates what a file's rows take without those that go. Returns `None` if no row is left.
fn bytes_left(file: &Split, removed: u64) -> Option<u64> {
    let Some(rows) = file.rows_in_file else {
        return Some(file.size);
    };
    let deleted = file.deletes.as_ref().map_or(0, |deletes| deletes.rows);
    let left = rows.saturating_sub(deleted + removed);
    (left > 0).then(|| (file.size as f64 * left as f64 / rows as f64) as u64)
}

#[cfg(test)]
mod tests {
    use redeal_proto::PartitionValue;

    use super::*;

    const MB: u64 = 1 << 20;

    /// Shares out files, each of a size and in the partition that has a bucket's number. Every file
    /// loses one of its 1,000 rows.
    fn share(files: &[(u32, u64)], new_bytes: &[(u32, u64)]) -> Vec<(Vec<usize>, Vec<u32>)> {
        let mut kept = KeptFiles {
            only_changed: true,
            ..KeptFiles::default()
        };
        let mut removed_rows = RowIdSet::default();
        for (file_number, (bucket, size)) in (0..).zip(files) {
            kept.buckets.push(*bucket);
            kept.files.push(Split {
                file_number,
                size: *size,
                rows_in_file: Some(1000),
                partition: vec![PartitionValue {
                    column: "p".into(),
                    value: Some(bucket.to_string()),
                }],
                ..Split::default()
            });
            removed_rows.insert(RowIdSet::first_id(file_number, 1000).unwrap());
        }
        let sizing = KeptSizing {
            kept: &kept,
            removed_rows: &removed_rows,
            target_file_size: 256 * MB,
            input_size: 64 * MB,
        };
        let shares = sizing.shares(&new_bytes.iter().copied().collect());
        let mut shares = Vec::from_iter(shares.into_iter().map(|own| (own.files, own.buckets)));
        shares.sort();
        shares
    }

    #[test]
    fn few_new_rows_join_the_last_file_of_their_partition_and_many_do_not() {
        let files = [(3, 250 * MB), (3, 250 * MB), (5, 250 * MB)];
        assert_eq!(
            share(&files, &[(3, MB), (5, 200 * MB)]),
            [(vec![0], vec![]), (vec![1], vec![3]), (vec![2], vec![])]
        );
    }

    #[test]
    fn small_partitions_share_a_writer_unless_the_bucket_of_another_lies_between() {
        let files = [(1, 1000), (2, 1000), (4, 1000)];
        assert_eq!(
            share(&files, &[(1, 10), (2, 10), (3, 10), (4, 10)]),
            [(vec![0, 1], vec![1, 2]), (vec![2], vec![4])]
        );
    }

    #[test]
    fn no_writer_has_over_two_files_worth_at_any_size() {
        for total in [1 << 30, 1 << 40, 100 << 40] {
            let files = Vec::from_iter((0..total / (100 * MB)).map(|at| (at as u32 % 7, 100 * MB)));
            let shares = share(&files, &[(0, MB)]);
            assert!(shares.iter().all(|(own, _)| own.len() <= 5), "{total}");
            let given: usize = shares.iter().map(|(own, _)| own.len()).sum();
            assert_eq!(given, files.len(), "{total}");
        }
    }
}
