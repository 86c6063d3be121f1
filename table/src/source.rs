use arrow::datatypes::SchemaRef;

use crate::log::FileEntry;
use crate::{Location, Partition, Partitioning};

/// The files that a job reads from one table or folder, fixed when the job is planned.
#[derive(Debug)]
pub struct Source {
    pub location: Location,
    /// The version, for a Delta table.
    pub version: Option<u64>,
    /// All columns, the partition columns among them.
    pub schema: SchemaRef,
    pub partitioning: Partitioning,
    /// In an order that depends on the data alone.
    pub files: Vec<DataFile>,
}

#[derive(Clone, Debug)]
pub struct DataFile {
    pub path: String,
    pub size: u64,
    /// Changes when the file is replaced. A Delta table never reuses a name, so its files need none.
    pub version: Option<String>,
    /// Deleted rows included. Not every writer of a Delta log states it.
    pub rows: Option<u64>,
    pub partition: Partition,
    /// How the log of its Delta table refers to the file.
    pub(crate) entry: Option<FileEntry>,
}
