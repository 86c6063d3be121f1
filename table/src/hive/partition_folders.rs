//! Finds the folders in a table's folder that are named like its partitions.

use redeal_common::Result;
use redeal_storage::{Location, for_each_file};

use super::table::HiveTable;
use crate::interface::{NULL_FOLDER, parse_folder};

/// A folder with one `key=value` level for each partition column.
pub(super) struct PartitionFolder {
    pub location: Location,
    /// The values in the folder's path, as the metastore spells them.
    pub values: Vec<String>,
}

impl HiveTable {
    /// Lists the partitions' folders, level by level. Folders with other names are passed over.
    pub(super) fn partition_folders(&self) -> Result<Vec<PartitionFolder>> {
        let mut level = vec![PartitionFolder {
            location: self.source.location.clone(),
            values: Vec::new(),
        }];
        for column in &self.source.partitioning.columns {
            let below = for_each_file(&level, |folder| self.folders_in(folder, column.name()))?;
            level = below.into_iter().flatten().collect();
        }
        Ok(level)
    }

    fn folders_in(&self, above: &PartitionFolder, column: &str) -> Result<Vec<PartitionFolder>> {
        let mut names = above.location.names()?;
        names.sort();
        let mut found = Vec::new();
        for name in names {
            let Some((key, value)) = parse_folder(&name) else {
                continue;
            };
            let location = above.location.join(&name);
            if !key.eq_ignore_ascii_case(column) || !is_folder(&location)? {
                continue;
            }
            self.access.check(&location)?;
            let mut values = above.values.clone();
            values.push(value.unwrap_or(NULL_FOLDER.into()));
            found.push(PartitionFolder { location, values });
        }
        Ok(found)
    }
}

fn is_folder(location: &Location) -> Result<bool> {
    match location {
        Location::Local(path) => Ok(path.is_dir()),
        Location::Object { .. } => Ok(!location.names()?.is_empty()),
    }
}
