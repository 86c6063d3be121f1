//! Which partitions' rows have changed since a version of a table's log.

use std::collections::BTreeMap;

use redeal_common::Result;

use super::log::State;
use super::table::HiveTable;
use crate::interface::PartitionChange;

impl HiveTable {
    /// Returns redeal's changes from version `first` on. Another engine keeps no log, so its change
    /// is found only in a partition that is no longer as one of those versions left it.
    pub(super) fn partition_changes(&self, first: u64) -> Result<Vec<PartitionChange>> {
        let change = |version, name: &str, removes_rows| -> Result<_> {
            let partition = if self.is_partitioned() {
                self.values_in(name)?
            } else {
                Vec::new()
            };
            Ok(PartitionChange {
                version,
                partition: Some(partition),
                removes_rows,
            })
        };
        let versions = self.own_versions()?;
        let mut changes = Vec::new();
        let mut left = BTreeMap::new();
        for version in versions.iter().filter(|version| version.number >= first) {
            for exchange in version.exchanges() {
                let removes_rows = !exchange.is_append;
                changes.push(change(Some(version.number), &exchange.name, removes_rows)?);
                left.insert(exchange.name.as_str(), exchange.new.as_ref());
            }
        }

        let entries = self.entries(&Vec::from_iter(left.keys().copied()))?;
        let files_of = |state: &State| (state.location.clone(), state.listing.clone());
        for (name, as_left) in left {
            let now = entries.get(name).map(|entry| self.state(name, entry));
            if now.transpose()?.as_ref().map(files_of) != as_left.map(files_of) {
                changes.push(change(None, name, true)?);
            }
        }
        Ok(changes)
    }
}
