//! Changes to the list of a table's partitions.

use std::collections::BTreeSet;

use super::{Partition, Partitioning, parse_folder};

/// What a statement does to the partitions of a table whose catalog lists them.
pub enum PartitionEdit {
    /// `ADD PARTITION`.
    Add {
        /// The partitions that the statement names.
        partitions: Vec<NewPartition>,
        /// Whether a partition that exists is passed over, and is no error.
        if_not_exists: bool,
    },
    /// `MSCK REPAIR TABLE` or `RECOVER PARTITIONS`.
    Sync {
        /// Whether each folder that has no partition gets one.
        adds: bool,
        /// Whether each partition that has no folder is dropped.
        drops: bool,
    },
    /// `DROP PARTITION` of these partitions.
    Drop(BTreeSet<Partition>),
    /// `TRUNCATE`, after which these partitions exist and have no rows.
    Truncate(BTreeSet<Partition>),
}

/// A partition that `ADD PARTITION` names.
pub struct NewPartition {
    /// The partition's values.
    pub values: Partition,
    /// The `LOCATION`, as it was written.
    pub location: Option<String>,
}

impl Partitioning {
    /// Returns the partition that these `key=value` folders stand for, from the outermost on, or
    /// `None` if they are no partition's.
    pub fn of_folders(&self, names: &[String]) -> Option<Partition> {
        let levels = names.iter().map(|name| parse_folder(name));
        let levels: Vec<_> = levels.collect::<Option<_>>()?;
        let level_of = |column: &str| {
            levels
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(column))
        };
        let is_complete = levels.len() == self.columns.len()
            && self
                .columns
                .iter()
                .all(|column| level_of(column.name()).is_some());
        let partition = self.respell(|column| level_of(column)?.1.as_deref());
        partition.ok().filter(|_| is_complete)
    }
}
