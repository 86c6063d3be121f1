//! How the log spells the partition values of a new file.
//!
//! Only a TIMESTAMP has a choice. With a final `Z` it is the same instant for every reader. Without
//! one, Spark reads it in the zone of its session, and other readers in UTC. So a new file gets the
//! `Z`, unless it joins files that lack it. Otherwise a compaction would move rows for Spark.

use std::collections::{BTreeMap, HashSet};

use arrow::datatypes::{DataType, FieldRef};

use super::log::logged;
use crate::interface::{Partition, Partitioning, ScanFile};

/// A file's partition values by column, as the log holds them.
pub(super) type PartitionValues = BTreeMap<String, Option<String>>;

/// Spells partition values for the files that join a version.
pub(super) struct Speller<'a> {
    partitioning: &'a Partitioning,
    /// The partitions that have a file whose timestamp states no zone.
    without_zone: HashSet<&'a Partition>,
    /// Whether the timestamp of any file states its zone.
    has_zones: bool,
}

impl<'a> Speller<'a> {
    pub fn joining(partitioning: &'a Partitioning, files: &'a [ScanFile]) -> Self {
        let mut speller = Self {
            partitioning,
            without_zone: HashSet::new(),
            has_zones: false,
        };
        for column in partitioning.columns.iter().filter(|key| is_instant(key)) {
            for file in files {
                match logged(file).and_then(|file| file.partition_value(column.name())) {
                    None | Some("") => {}
                    Some(time) if states_zone(time) => speller.has_zones = true,
                    Some(_) => {
                        speller.without_zone.insert(&file.partition);
                    }
                }
            }
        }
        speller
    }

    pub fn spell(&self, partition: &Partition) -> PartitionValues {
        let adds_zone = if self.has_zones {
            !self.without_zone.contains(partition)
        } else {
            self.without_zone.is_empty()
        };
        let mut values = PartitionValues::new();
        for (column, value) in self.partitioning.columns.iter().zip(partition) {
            let value = match value {
                Some(time) if adds_zone && is_instant(column) => {
                    Some(format!("{}Z", time.replace(' ', "T")))
                }
                other => other.clone(),
            };
            values.insert(column.name().clone(), value);
        }
        values
    }
}

fn is_instant(column: &FieldRef) -> bool {
    matches!(column.data_type(), DataType::Timestamp(_, Some(_)))
}

/// Says whether anything but digits follows the hour of a timestamp.
fn states_zone(time: &str) -> bool {
    time.split_once(':')
        .is_some_and(|(_, rest)| rest.contains(|c: char| !c.is_ascii_digit() && !":.".contains(c)))
}
