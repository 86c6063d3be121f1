//! Reading a file together with the files that change its rows.

use std::ops::Range;

use arrow::datatypes::Fields;
use redeal_common::Result;
use redeal_formats::{BatchSize, FileRows, OpenFile, Reading};

use super::RowPositions;

/// A split that a task is about to read.
pub struct SplitToRead<'a> {
    /// The split's file.
    pub file: OpenFile,
    /// The part of that file, or `None` for all of it.
    pub extent: Option<Range<u64>>,
    /// How the table's files are read.
    pub reading: &'a Reading,
    /// The columns that the task reads.
    pub wanted: &'a Fields,
    /// The limits of a batch.
    pub batch: BatchSize,
    /// The most bytes that may be held to match rows with their changes. It changes no result.
    pub memory: u64,
    /// Fails once the task is cancelled. Work that gives no rows for a while calls it often.
    pub check_wanted: &'a dyn Fn() -> Result<()>,
}

impl SplitToRead<'_> {
    /// Opens some columns of the split's own rows.
    pub fn rows(&self, wanted: &Fields) -> Result<FileRows> {
        let extent = self.extent.clone();
        (self.reading).rows_of(self.file.clone(), extent, wanted, self.batch)
    }
}

/// The rows of a file or of a block, of which some may be left out.
pub struct Layer {
    /// The reader of the rows.
    pub rows: FileRows,
    /// The positions of the rows that the table no longer holds.
    pub deleted: RowPositions,
}

/// The layers that make up a split, in their order. Each is opened when it is reached.
pub type Layers = Box<dyn Iterator<Item = Result<Layer>> + Send>;
