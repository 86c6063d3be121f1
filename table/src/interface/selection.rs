//! The files of a table that a scan's filters leave.

use std::sync::Arc;

use redeal_formats::Condition;

use super::{PartitionFilter, ScanFile, ScanFiles};

/// The files that neither their partitions nor their table's statistics rule out.
pub struct Selection {
    /// At least the wanted files, in their table's order.
    pub source: Arc<ScanFiles>,
    /// Says of each file in `source` whether it is wanted.
    pub is_wanted: Vec<bool>,
    /// The number of unwanted files that `source` lacks. Unless it is zero, a file's position in
    /// `source` is not the one by which row ids and commits know the file.
    pub left_out: usize,
}

impl Selection {
    /// Selects among these files, which keep their positions.
    pub fn among(source: Arc<ScanFiles>, filter: &PartitionFilter, condition: &Condition) -> Self {
        let files = source.files.iter();
        let partitions: Vec<_> = files.map(|file| file.partition.clone()).collect();
        let is_wanted =
            |(file, is_kept): (&ScanFile, bool)| is_kept && source.may_meet(file, condition);
        Self {
            is_wanted: source
                .files
                .iter()
                .zip(filter(&partitions))
                .map(is_wanted)
                .collect(),
            source,
            left_out: 0,
        }
    }

    /// Returns the number of files that the selection was made from.
    pub fn candidates(&self) -> usize {
        self.source.files.len() + self.left_out
    }
}
