//! The files that a scan reads.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use redeal_common::Result;
use redeal_formats::{Bound, Column, Condition, PinnedFile, Reading};
use redeal_proto::{Deletes, Overlay};
use redeal_storage::{Access, Location, digest_in_name};

use super::{Partition, Partitioning};

/// The files that a job reads from one table or folder, fixed when the job is planned.
#[derive(Clone, Debug)]
pub struct ScanFiles {
    /// Where the table or the folder is.
    pub location: Location,
    /// The table's version, if that alone decides its files.
    pub version: Option<u64>,
    /// All columns, the partition columns among them.
    pub schema: SchemaRef,
    /// The partition columns, or the hidden columns of derived partitions.
    pub partitioning: Partitioning,
    /// How the files are read, unless one has a way of its own.
    pub reading: Reading,
    /// The files, in an order that depends on the data alone, except among files with the same
    /// bytes. Stored jobs refer to positions in this list, so the order never changes.
    pub files: Vec<ScanFile>,
}

/// One data file of a table.
#[derive(Clone, Debug)]
pub struct ScanFile {
    /// The file's absolute path or URL.
    pub path: String,
    /// The file's size in bytes.
    pub size: u64,
    /// A text that changes when the file is replaced. A format that never reuses a name needs none.
    pub version: Option<String>,
    /// The number of the file's rows, deleted ones included, if it is known without opening it.
    pub rows: Option<u64>,
    /// The partition of the file's rows. It is empty for a file that was written under another
    /// partitioning, and whose rows may therefore be in several.
    pub partition: Partition,
    /// How this file is read, in a table whose partitions each have a format of their own.
    pub reading: Option<Arc<Reading>>,
    /// The other files that change this one's rows, which a worker passes to
    /// [`open_layers`](crate::open_layers).
    pub overlay: Option<Arc<Overlay>>,
    pub(crate) metadata: Option<Arc<dyn FileMetadata>>,
}

/// What a table's own records say of one of its files. [`ScanFile`] documents the methods.
pub(crate) trait FileMetadata: Any + Debug + Send + Sync {
    fn has_bounds(&self) -> bool;
    fn may_meet(&self, condition: &Condition, reading: &Reading, rows: Option<u64>) -> bool;
    fn ranges(&self, columns: &[Column], reading: &Reading) -> Vec<Option<(Bound, Bound)>>;
    /// The number of deleted rows, or `None` if the file has no deletes.
    fn deleted_rows(&self) -> Option<u64>;
    fn deletes(&self, path: &str, root: &Location, access: &Access) -> Result<Option<Deletes>>;
}

impl ScanFile {
    /// A file of which nothing is known but what a listing says.
    pub(crate) fn plain(path: String, size: u64, version: Option<String>) -> Self {
        Self {
            path,
            size,
            version,
            rows: None,
            partition: Vec::new(),
            reading: None,
            overlay: None,
            metadata: None,
        }
    }

    /// Returns the file as the readers take it.
    pub fn pinned(&self) -> PinnedFile<'_> {
        PinnedFile {
            path: &self.path,
            size: self.size,
            version: self.version.as_deref(),
        }
    }

    /// Returns the size of the other files whose rows are read with this one's. A file that has any
    /// is read whole, and its own statistics rule nothing out.
    pub fn added_bytes(&self) -> u64 {
        (self.overlay.as_ref()).map_or(0, |overlay| overlay.added_bytes)
    }

    /// Says whether the file's name holds its SHA-256, as the names of redeal's own files do.
    pub fn has_digest(&self) -> bool {
        digest_in_name(&self.path).is_some()
    }

    /// Says whether the table marks some of the file's rows as deleted.
    pub fn has_deletes(&self) -> bool {
        self.deleted_rows().is_some()
    }

    /// Says whether the table knows the bounds of the file's columns without opening it.
    pub fn has_bounds(&self) -> bool {
        self.metadata
            .as_ref()
            .is_some_and(|metadata| metadata.has_bounds())
    }

    fn deleted_rows(&self) -> Option<u64> {
        self.metadata.as_ref()?.deleted_rows()
    }
}

impl ScanFiles {
    /// Returns false only if the table's records show that no row of the file meets the condition.
    pub fn may_meet(&self, file: &ScanFile, condition: &Condition) -> bool {
        condition.is_trivial()
            || file
                .metadata
                .as_ref()
                .is_none_or(|metadata| metadata.may_meet(condition, &self.reading, file.rows))
    }

    /// Returns the least and the greatest value of each column in a file, as far as the table's
    /// records state them.
    pub fn ranges(&self, file: &ScanFile, columns: &[Column]) -> Vec<Option<(Bound, Bound)>> {
        match &file.metadata {
            Some(metadata) => metadata.ranges(columns, &self.reading),
            None => vec![None; columns.len()],
        }
    }

    /// Returns a reference to the file's deleted rows, which a worker passes to
    /// [`read_deletes`](crate::read_deletes). It refuses one that leads out of the allowed paths.
    pub fn deletes(&self, file: &ScanFile, access: &Access) -> Result<Option<Deletes>> {
        match &file.metadata {
            Some(metadata) => metadata.deletes(&file.path, &self.location, access),
            None => Ok(None),
        }
    }

    /// Counts the rows of a file that are not deleted, from the table's records or else from the
    /// file's footer. A text file has neither, and neither tells what an overlay leaves.
    pub fn live_rows(&self, file: &ScanFile) -> Result<Option<u64>> {
        if file.overlay.is_some() {
            return Ok(None);
        }
        let rows = match file.rows {
            Some(rows) => Some(rows),
            None => self.reading_of(file).rows_in(file.pinned())?,
        };
        Ok(rows.map(|rows| rows.saturating_sub(file.deleted_rows().unwrap_or(0))))
    }

    /// Says whether all rows of a file are known to be in one partition.
    pub fn is_in_one_partition(&self, file: &ScanFile) -> bool {
        file.partition.len() == self.partitioning.columns.len()
    }

    /// Says whether a file has deleted rows, or rows that belong in other partitions.
    pub fn is_outdated(&self, file: &ScanFile) -> bool {
        file.has_deletes() || file.overlay.is_some() || !self.is_in_one_partition(file)
    }

    /// Returns the positions of the files that are worth rewriting: the small ones and the outdated
    /// ones, in each partition that has `enough` of them.
    pub fn compactable(&self, target_size: u64, enough: usize) -> Vec<u32> {
        let mut candidates = BTreeMap::<&Partition, Vec<u32>>::new();
        for (at, file) in (0..).zip(&self.files) {
            if file.size < target_size / 2 || self.is_outdated(file) {
                candidates.entry(&file.partition).or_default().push(at);
            }
        }
        // An outdated file counts as one more, so it suffices where two small files do.
        let is_worth_it = |positions: &Vec<u32>| {
            let is_outdated = positions
                .iter()
                .any(|at| self.is_outdated(&self.files[*at as usize]));
            positions.len() + usize::from(is_outdated) >= enough
        };
        candidates
            .into_values()
            .filter(is_worth_it)
            .flatten()
            .collect()
    }

    /// Returns how one of the files is read.
    pub fn reading_of<'a>(&'a self, file: &'a ScanFile) -> &'a Reading {
        file.reading.as_deref().unwrap_or(&self.reading)
    }
}
