//! What a map task finds out about a write's rows, so that the coordinator can give its writers
//! well-sized shares.

use std::collections::BTreeSet;

use redeal_common::{Error, Result};
use redeal_proto::{MAX_KEYS_WITH_OWN_FILE, MapOutputStats, RowLayout, SMALLEST_HASHES};
use redeal_shuffle::packed::Packed;

/// The first rows of a task are encoded on trial, to see how much they shrink.
const SAMPLE_ROWS: usize = 16 << 10;
const SAMPLE_BYTES: usize = 4 << 20;
/// However little the later rows of the sample add, rows are taken to cost this much of its average.
const LEAST_SHARE_OF_AVERAGE: f64 = 1.0 / 16.0;
/// The tasks of a stage report about this many row hashes in all, and each at least the second
/// number.
const HASHES_PER_STAGE: usize = 64 << 10;
const MIN_HASHES: usize = 32;

/// Collects the statistics of one map task's output as its rows are routed.
pub(crate) struct StatsCollector {
    /// The positions of the columns that files hold.
    stored: Vec<usize>,
    sample: Vec<Packed>,
    sampled_rows: usize,
    sampled_bytes: usize,
    /// The unpacked size of the stored columns of all rows.
    bytes: usize,
    keys: BTreeSet<u64>,
    /// This cache spares most rows the lookup in `keys`.
    recent_keys: [Option<u64>; 256],
    /// The smallest row hashes, up to one more than `hashes_wanted`.
    smallest: BTreeSet<u64>,
    hashes_wanted: usize,
}

impl StatsCollector {
    pub fn new(layout: &RowLayout, tasks_in_stage: u32) -> Self {
        let share = HASHES_PER_STAGE / tasks_in_stage.max(1) as usize;
        Self {
            stored: layout.stored_columns(),
            sample: Vec::new(),
            sampled_rows: 0,
            sampled_bytes: 0,
            bytes: 0,
            keys: BTreeSet::new(),
            recent_keys: [None; 256],
            hashes_wanted: share.clamp(MIN_HASHES, SMALLEST_HASHES),
            smallest: BTreeSet::new(),
        }
    }

    /// Adds a batch's size, and keeps the batch if the sample is not full.
    pub fn note_rows(&mut self, batch: &Packed) -> Result<()> {
        let stored = batch.project(&self.stored).map_err(Error::internal)?;
        let bytes = stored.logical_bytes();
        self.bytes += bytes;
        if self.sampled_rows < SAMPLE_ROWS && self.sampled_bytes < SAMPLE_BYTES && stored.rows > 0 {
            self.sampled_rows += stored.rows;
            self.sampled_bytes += bytes;
            self.sample.push(stored);
        }
        Ok(())
    }

    /// Counts the distribution keys.
    pub fn note_keys(&mut self, keys: &[u64]) {
        for key in keys {
            if self.recent_keys[usize::from(*key as u8)].replace(*key) != Some(*key)
                && self.keys.len() <= MAX_KEYS_WITH_OWN_FILE
            {
                self.keys.insert(*key);
            }
        }
    }

    /// Keeps the smallest row hashes, from which the share of duplicates follows.
    pub fn note_row_hashes(&mut self, hashes: &[u64]) {
        let most = self.hashes_wanted + 1;
        let bound =
            |smallest: &BTreeSet<u64>| smallest.last().copied().filter(|_| smallest.len() == most);
        let mut below = bound(&self.smallest).unwrap_or(u64::MAX);
        for hash in hashes {
            if *hash < below && self.smallest.insert(*hash) {
                if self.smallest.len() > most {
                    self.smallest.pop_last();
                }
                below = bound(&self.smallest).unwrap_or(u64::MAX);
            }
        }
    }

    /// Returns the bytes in a file for each unpacked byte. A file's first rows also pay for its
    /// dictionaries, so this goes by what the second half of the sample adds to the first.
    fn shrinkage(&self, encoded_size: impl Fn(&[Packed]) -> Result<u64>) -> Result<f64> {
        let mut rows_left = self.sampled_rows / 2;
        let mut first_half = Vec::new();
        for batch in &self.sample {
            let rows = batch.rows.min(rows_left);
            rows_left -= rows;
            first_half.extend((rows > 0).then(|| batch.slice(0..rows)));
        }
        let first_bytes: usize = first_half.iter().map(Packed::logical_bytes).sum();
        let whole = encoded_size(&self.sample)? as f64;
        let added = whole - encoded_size(&first_half)? as f64;
        let average = whole / self.sampled_bytes.max(1) as f64;
        let marginal = added / self.sampled_bytes.saturating_sub(first_bytes).max(1) as f64;
        Ok(marginal.clamp(average * LEAST_SHARE_OF_AVERAGE, average))
    }

    /// Returns the statistics. `encoded_size` tells how many bytes the sample takes in a data file.
    pub fn finish(self, encoded_size: impl Fn(&[Packed]) -> Result<u64>) -> Result<MapOutputStats> {
        let mut file_bytes = 0;
        if !self.sample.is_empty() {
            file_bytes = (self.bytes as f64 * self.shrinkage(encoded_size)?) as u64;
        }
        let mut smallest_hashes = Vec::from_iter(self.smallest);
        let is_cut_off = smallest_hashes.len() > self.hashes_wanted;
        Ok(MapOutputStats {
            file_bytes,
            keys: self.keys.into_iter().collect(),
            hash_bound: smallest_hashes.pop_if(|_| is_cut_off),
            smallest_hashes,
            sample: Vec::new(),
        })
    }
}
