//! What a file's footer says of its rows and their values, for the planner's estimates.

use redeal_common::Result;

use super::{Opened, Reading};
use crate::bounds::{Bound, Column};
use crate::file::{Format, PinnedFile};

/// The bounds of about this many row groups or stripes stand for those of a whole file.
const SAMPLED_GROUPS: usize = 8;

/// The rows of a file, and the ranges of some of its columns.
pub struct FileSummary {
    /// The number of rows in the file.
    pub rows: u64,
    /// For each column, its least and greatest value in some row groups. The first and the last
    /// group are among those.
    pub ranges: Vec<Vec<(Bound, Bound)>>,
}

impl Reading {
    /// Reads a file's footer. Returns `None` for a file that has none.
    pub fn summary(&self, file: PinnedFile, columns: &[Column]) -> Result<Option<FileSummary>> {
        let Opened::Columnar(columnar) = self.open_whole(file)? else {
            return Ok(None);
        };
        let fields = self
            .as_in_table(columnar.fields())
            .map_err(|error| error.at(file.path))?;
        let count = columnar.groups().len();
        let step = count.div_ceil(SAMPLED_GROUPS).max(1);
        let groups: Vec<_> = (0..count)
            .filter(|at| at % step == 0 || at + 1 == count)
            .collect();
        let ranges_of = |column: &Column| {
            let range_in = |group: &usize| columnar.bounds(*group, &fields, column)?.range;
            groups.iter().filter_map(range_in).collect()
        };
        Ok(Some(FileSummary {
            rows: columnar.rows(),
            ranges: columns.iter().map(ranges_of).collect(),
        }))
    }

    /// Says whether a bad record may be passed over, or may give a row of NULLs, where it would
    /// otherwise fail the job.
    pub fn tolerates_bad_records(&self) -> bool {
        self.format.is_none_or(Format::is_text) && self.options.may_tolerate(&self.fields)
    }
}
