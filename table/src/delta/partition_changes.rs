//! Which partitions' rows the entries of a log have changed.

use std::collections::BTreeSet;

use redeal_common::Result;
use redeal_storage::for_each_file;

use super::column_mapping::logged_partitioning;
use super::header::Header;
use super::log::{self, FileAction};
use crate::interface::{Partition, PartitionChange, Partitioning};

/// Returns the changes from version `first` up to the header's.
pub(super) fn from_version(header: &Header, first: u64) -> Result<Vec<PartitionChange>> {
    let versions: Vec<_> = (first..=header.version).collect();
    let changes = for_each_file(&versions, |version| of_version(header, *version))?;
    Ok(changes.into_iter().flatten().collect())
}

fn of_version(header: &Header, version: u64) -> Result<BTreeSet<PartitionChange>> {
    let change = |partition, removes_rows| PartitionChange {
        version: Some(version),
        partition,
        removes_rows,
    };
    let Some(actions) = log::read_entry(header.root(), version)? else {
        // The entry has been cleaned from the log, so it may have done anything.
        return Ok(BTreeSet::from([change(None, true)]));
    };
    let partitioning = logged_partitioning(&header.definition);
    let mut changes = BTreeSet::new();
    for action in &actions {
        if let Some(file) = action.add.as_ref().or(action.remove.as_ref())
            && file.data_change
        {
            let partition = partition_of(&partitioning, file)?;
            changes.insert(change(partition, action.remove.is_some()));
        }
    }
    Ok(changes)
}

/// Returns `None` if the action does not state a value for each of the present partition columns.
fn partition_of(partitioning: &Partitioning, file: &FileAction) -> Result<Option<Partition>> {
    let stated = |name: &str| {
        let mut values = file.partition_values.iter().flatten();
        let (_, value) = values.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
        Some(value.as_deref())
    };
    if !partitioning
        .names()
        .iter()
        .all(|name| stated(name).is_some())
    {
        return Ok(None);
    }
    partitioning.respell(|name| stated(name)?).map(Some)
}
