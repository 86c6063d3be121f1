//! How the workers write a job's files.

use std::collections::BTreeMap;

use redeal_storage::Location;

/// What a table asks of the data files that a job writes for it.
pub struct FileSpec {
    /// The folder below which the files go, in the folders of their partitions.
    pub folder: Location,
    /// Whether the files are ORC, and not Parquet.
    pub is_orc: bool,
    /// Whether values are encoded in the older forms that Hive reads.
    pub legacy_encoding: bool,
    /// Whether readers take the values of partitions from the names of their folders.
    pub folders_hold_values: bool,
    /// The most characters that each `CHAR` or `VARCHAR` column takes, by its name.
    pub max_lengths: BTreeMap<String, u32>,
}

impl FileSpec {
    /// Asks for ordinary Parquet files below a folder.
    pub(crate) fn plain(folder: &Location) -> Self {
        Self {
            folder: folder.clone(),
            is_orc: false,
            legacy_encoding: false,
            folders_hold_values: false,
            max_lengths: BTreeMap::new(),
        }
    }
}
