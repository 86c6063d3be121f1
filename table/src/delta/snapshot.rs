//! One version of a Delta table with all of its files, replayed by delta_kernel.

use std::ops::Deref;
use std::sync::Arc;

use redeal_common::{Error, Result};
use redeal_storage::{Access, Location};

use super::deletion_vector::read_vector;
use super::header::Header;
use super::log::vector_of;
use crate::interface::{RowPositions, ScanFile, ScanFiles};

/// A [`Header`] with every file of its version. Row ids and commits name files by their positions
/// here.
pub(crate) struct Snapshot {
    header: Arc<Header>,
    pub source: Arc<ScanFiles>,
}

impl Deref for Snapshot {
    type Target = Header;

    fn deref(&self) -> &Header {
        &self.header
    }
}

impl Snapshot {
    /// Opens the table at `root`, at a version or else at its latest. Returns `None` if nothing has
    /// been committed there.
    pub fn open(root: &Location, version: Option<u64>, access: &Access) -> Result<Option<Self>> {
        let header = Header::open(root, version, access)?;
        header
            .map(|header| Self::list(Arc::new(header)))
            .transpose()
    }

    /// Lists the files of a version.
    pub fn list(header: Arc<Header>) -> Result<Self> {
        let mut all = Vec::new();
        header.list(|files| all.extend(files))?;
        Ok(Self::of(header, all))
    }

    /// Makes the snapshot from all files that [`Header::list`] has given.
    pub fn of(header: Arc<Header>, all: Vec<ScanFile>) -> Self {
        Self {
            source: header.with_files(all),
            header,
        }
    }

    /// Counts the rows of a file that are not deleted.
    pub fn live_rows(&self, file: &ScanFile) -> Result<u64> {
        let rows = self.source.live_rows(file)?;
        rows.ok_or_else(|| Error::data(format!("{} does not state its rows", file.path)))
    }

    /// Reads the positions that the file's deletion vector removes.
    pub fn deleted_rows(&self, file: &ScanFile) -> Result<RowPositions> {
        let Some(vector) = vector_of(file) else {
            return Ok(RowPositions::default());
        };
        vector.check_access(self.root(), &self.access)?;
        read_vector(vector, &file.path, self.root(), self.engine.as_ref())
    }
}
