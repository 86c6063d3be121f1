//! Divides files among writers that read them without a shuffle, so that each writer makes files of
//! a fair size.

use std::ops::Range;

/// A partition is divided for speed alone only if it is over this share of its job.
const LARGE_SHARE: u64 = 4;
/// Even then its parts have about this many bytes, so that their files are not small.
const MIN_PART_BYTES: u64 = 16 << 20;
/// Smaller files may be mostly footers and dictionaries, so their sizes say little of their rows.
const TELLING_FILE_BYTES: u64 = 1 << 20;
/// One task would take too long to open more files than these.
const MAX_FILES_PER_WRITER: usize = 1024;

/// Returns the most bytes of one partition that a writer should get, of a job that writes `total`.
pub fn bytes_per_writer(total: u64, target_file_size: u64) -> u64 {
    (total / LARGE_SHARE)
        .max(MIN_PART_BYTES)
        .min(target_file_size)
}

/// Cuts items of these sizes into the fewest even runs of up to about `limit`. An item goes to the
/// run that its middle byte falls in.
pub fn even_runs(sizes: &[u64], limit: u64) -> Vec<Range<usize>> {
    let total = sizes.iter().sum::<u64>().max(1);
    let run_bytes = total.div_ceil(total.div_ceil(limit.max(1)));
    let mut runs: Vec<Range<usize>> = Vec::new();
    let mut before = 0;
    let mut current = 0;
    for (at, size) in sizes.iter().enumerate() {
        let number = (before + size / 2).min(total - 1) / run_bytes;
        match runs.last_mut() {
            Some(run) if number == current => run.end += 1,
            _ => runs.push(at..at + 1),
        }
        before += size;
        current = number;
    }
    runs
}

/// Says whether the files of a partition can go to writers by their sizes. If not, only a shuffle
/// can measure the rows, and spread the work of opening the files.
pub(crate) fn suit_writers(sizes: &[u64], limit: u64) -> bool {
    let total: u64 = sizes.iter().sum();
    let is_size_known = total <= limit || total >= TELLING_FILE_BYTES * sizes.len() as u64;
    let runs = even_runs(sizes, limit);
    is_size_known && runs.iter().all(|run| run.len() <= MAX_FILES_PER_WRITER)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;
    const TARGET: u64 = 256 * MB;

    #[test]
    fn no_writer_gets_much_more_or_much_less_than_a_file() {
        for total in [1 << 30, 1 << 40, 100 << 40] {
            let sizes = vec![40 * MB; (total / (40 * MB)) as usize];
            let runs = even_runs(&sizes, bytes_per_writer(total, TARGET));
            assert_eq!(runs.iter().map(Range::len).sum::<usize>(), sizes.len());
            assert!(
                runs.iter().all(|run| (6..=7).contains(&run.len())),
                "{total}"
            );
        }
    }

    #[test]
    fn a_run_is_never_empty_and_empty_files_stay_with_their_neighbours() {
        assert!(even_runs(&[], 10).is_empty());
        assert_eq!(even_runs(&[0, 5, 5, 0], 10), vec![0..4]);
        assert_eq!(even_runs(&[1, 100, 1], 10), [0..1, 1..2, 2..3]);
    }

    #[test]
    fn tiny_files_suit_writers_only_if_they_are_few_and_fit_one() {
        assert!(suit_writers(&[1000; 1000], TARGET));
        assert!(!suit_writers(&[1000; 2000], TARGET));
        assert!(!suit_writers(&[1000; 1000], 100_000));
        assert!(suit_writers(&[2 * MB; 2000], TARGET));
    }
}
