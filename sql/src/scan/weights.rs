//! The weight of a file in a scan, which is the size of the columns that the scan reads of it.
//!
//! A large scan that leaves columns out learns their share from the footers of a few files. Which
//! files those are follows from the data alone. Any other scan weighs files by their sizes.

use arrow::datatypes::Fields;
use redeal_common::Result;
use redeal_formats::ColumnShare;
use redeal_storage::for_each_file;
use redeal_table::{ScanFile, ScanFiles};

use super::order::RankedFile;

/// A scan is sampled if its files would fill more than this many tasks.
const LARGE_SCAN_TASKS: u64 = 16;
const SAMPLES: u64 = 8;
/// A file weighs at least this share of its size, which bounds the harm of a misleading sample.
const MIN_SHARE: f64 = 1.0 / 64.0;
/// A row weighs at least this many bytes, since it costs work however well it is compressed.
const MIN_ROW_BYTES: f64 = 4.0;

/// Weighs the files of one scan.
pub(super) struct Weights<'a> {
    source: &'a ScanFiles,
    sample: Option<Sample>,
}

/// The averages of the sampled files.
#[derive(Clone, Copy)]
struct Sample {
    /// The share of the bytes that the scan reads.
    share: f64,
    rows_per_byte: f64,
}

impl<'a> Weights<'a> {
    /// Weighs files by their sizes.
    pub fn whole(source: &'a ScanFiles) -> Self {
        Self {
            source,
            sample: None,
        }
    }

    /// Weighs files by the columns that are `read`, if the scan is large enough to pay for a sample.
    pub fn of_columns(
        source: &'a ScanFiles,
        files: &[RankedFile],
        read: &Fields,
        input_size: u64,
    ) -> Result<Self> {
        let columnar: Vec<_> = files
            .iter()
            .map(|ranked| ranked.file)
            .filter(|file| !source.reading_of(file).lacks_footers())
            .collect();
        let sizes: Vec<_> = columnar.iter().map(|file| file.size).collect();
        if sizes.iter().sum::<u64>() <= input_size.saturating_mul(LARGE_SCAN_TASKS) {
            return Ok(Self::whole(source));
        }
        let picks = evenly_spaced(&sizes);
        let repeats: Vec<_> = picks.chunk_by(|a, b| a == b).collect();
        let found = for_each_file(&repeats, |same| {
            let file = columnar[same[0]];
            source.reading_of(file).column_share(file.pinned(), read)
        })?;

        let mut sample = Sample {
            share: 0.0,
            rows_per_byte: 0.0,
        };
        for (same, found) in repeats.iter().zip(found) {
            // A file that turns out to be text is read whole, and any other file may be text too.
            let Some(ColumnShare { share, rows }) = found else {
                return Ok(Self::whole(source));
            };
            let part = same.len() as f64 / SAMPLES as f64;
            sample.share += part * share;
            sample.rows_per_byte += part * rows as f64 / sizes[same[0]] as f64;
        }
        Ok(Self {
            source,
            sample: Some(sample),
        })
    }

    /// Returns the weight of so many bytes of a file.
    pub fn weigh(&self, file: &ScanFile, bytes: u64) -> u64 {
        (bytes as f64 * self.share_of(file)).ceil() as u64
    }

    /// Returns how many bytes of a file have this weight.
    pub fn bytes_weighing(&self, file: &ScanFile, weight: u64) -> u64 {
        (weight as f64 / self.share_of(file)) as u64
    }

    /// Returns the rows of a file as its table states them, or else as the sample suggests.
    fn rows_of(&self, file: &ScanFile) -> Option<u64> {
        let sampled = || Some((self.sample?.rows_per_byte * file.size as f64).round() as u64);
        file.rows.or_else(sampled)
    }

    fn share_of(&self, file: &ScanFile) -> f64 {
        match self.sample {
            Some(sample) if !self.source.reading_of(file).lacks_footers() => {
                bounded_share(sample.share, file.size, self.rows_of(file).unwrap_or(0))
            }
            _ => 1.0,
        }
    }
}

/// Returns the share of a file that counts, given the share that the sample suggests.
fn bounded_share(sampled: f64, size: u64, rows: u64) -> f64 {
    let for_rows = rows as f64 * MIN_ROW_BYTES / size.max(1) as f64;
    sampled.max(for_rows).clamp(MIN_SHARE, 1.0)
}

/// Returns the positions of the files that hold [`SAMPLES`] evenly spaced bytes, in order. A file is
/// thus picked in proportion to its size, and a large one may be picked more than once.
fn evenly_spaced(sizes: &[u64]) -> Vec<usize> {
    let step = sizes.iter().sum::<u64>() / SAMPLES;
    let mut bytes = (0..SAMPLES).map(|at| at * step + step / 2).peekable();
    let mut picks = Vec::new();
    let mut end = 0;
    for (at, size) in sizes.iter().enumerate() {
        end += size;
        while bytes.next_if(|byte| *byte < end).is_some() {
            picks.push(at);
        }
    }
    picks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_sampled_in_proportion_to_their_sizes() {
        for total in [1_u64 << 30, 1 << 40, 100 << 40] {
            assert_eq!(
                evenly_spaced(&[total / 16; 16]),
                [1, 3, 5, 7, 9, 11, 13, 15]
            );
            let uneven = [0, 1, total / 4, 1, total / 4 * 3];
            assert_eq!(evenly_spaced(&uneven), [2, 2, 4, 4, 4, 4, 4, 4]);
        }
    }

    #[test]
    fn a_share_is_bounded_whatever_the_sample_says() {
        for (sampled, rows, share) in [
            (0.25, 1, 0.25),
            (0.0, 1, MIN_SHARE),
            (0.0, 125, 0.5),
            (0.0, 1_000_000, 1.0),
        ] {
            assert_eq!(bounded_share(sampled, 1000, rows), share, "{rows} rows");
        }
    }
}
