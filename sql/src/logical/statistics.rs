//! What a source of rows tells the optimizer about them.

use std::collections::HashMap;

/// The assumed size of a row in a file that does not say how many rows it has.
pub(crate) const BYTES_PER_ROW: f64 = 64.0;

/// The rows that a scan reads. The figures follow from the data alone, and may be rough.
#[derive(Default)]
pub(crate) struct Statistics {
    pub rows: f64,
    /// What is known of each column, by its position in the source.
    pub columns: HashMap<usize, ColumnStatistics>,
    /// Whether a second scan, of any columns, is sure to give the same rows and to do nothing else.
    pub is_repeatable: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ColumnStatistics {
    /// The least and the greatest value of a number, a date or a timestamp.
    pub range: Option<(f64, f64)>,
    pub distinct: Option<f64>,
    /// Whether some files or row groups have no value in common, so that a filter can skip some.
    pub is_clustered: bool,
}
