//! A table's versions, as far as its log still has them.

use redeal_common::Result;
use redeal_storage::{Location, written_at};
use serde_json::Value;

use super::log::{self, Action, LOG_FOLDER};
use super::tombstones::Tombstone;
use crate::interface::Revision;

/// One entry of a table's log.
pub struct Version {
    pub number: u64,
    /// The entry's `commitInfo`, or null if its writer left that out.
    pub info: Value,
    /// The time of the commit in milliseconds since 1970. If the entry states none, it is the time
    /// at which the entry was written.
    pub time: i64,
    pub(super) actions: Vec<Action>,
}

/// Returns the numbers of the entries that the log still has, in ascending order.
pub fn versions(root: &Location) -> Result<Vec<u64>> {
    let names = root.join(LOG_FOLDER).names()?;
    let mut numbers: Vec<u64> = names
        .iter()
        .filter_map(|name| name.strip_suffix(".json")?.parse().ok())
        .collect();
    numbers.sort_unstable();
    Ok(numbers)
}

impl Version {
    pub fn read(root: &Location, number: u64) -> Result<Self> {
        let gone = || log::cleaned(root, number);
        let mut actions = log::read_entry(root, number)?.ok_or_else(gone)?;
        let info = actions
            .iter_mut()
            .find_map(|action| action.commit_info.take())
            .unwrap_or_default();
        let time = match stated_time(&info) {
            Some(time) => time,
            None => written_at(&log::entry_path(root, number))?.ok_or_else(gone)?,
        };
        Ok(Self {
            number,
            info,
            time,
            actions,
        })
    }

    /// Returns the latest version that was committed at or before a time, which is given in
    /// milliseconds since 1970.
    pub fn at(root: &Location, time: i64) -> Result<Option<u64>> {
        for number in versions(root)?.into_iter().rev() {
            if Self::read(root, number)?.time <= time {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    pub fn revision(&self) -> Revision {
        let text = |key: &str| {
            let value = self.info.get(key)?;
            Some(
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
            )
        };
        Revision {
            version: self.number,
            time_ms: Some(self.time),
            operation: text("operation"),
            parameters: text("operationParameters"),
            metrics: text("operationMetrics"),
            engine: text("engineInfo"),
            base: self.info["readVersion"].as_u64(),
            receipt: self.info.get("redeal").cloned(),
        }
    }

    /// Returns each file that the version removed, with the latest time that the entry gives for
    /// the removal. A file of change data belongs to its version alone, so it counts as removed.
    pub(super) fn tombstones(&self) -> Vec<Tombstone> {
        let removed = self
            .actions
            .iter()
            .filter_map(|action| action.remove.as_ref().or(action.cdc.as_ref()));
        let tombstones = removed.map(|file| {
            let stated = file.deletion_timestamp.max(stated_time(&self.info));
            Tombstone {
                path: file.path.clone(),
                vector: file.deletion_vector.clone(),
                removed_at: stated.unwrap_or(self.time),
            }
        });
        tombstones.collect()
    }
}

fn stated_time(info: &Value) -> Option<i64> {
    info["inCommitTimestamp"]
        .as_i64()
        .or(info["timestamp"].as_i64())
}

/// Returns the cutoff of the `VACUUM` that a `commitInfo` announces, if it announces one. The
/// `VACUUM` then deletes the files that no version holds and that are older than the cutoff.
pub(crate) fn vacuum_cutoff(info: &Value) -> Option<i64> {
    let parameter = |name| {
        let value: &Value = &info["operationParameters"][name];
        value.as_i64().or_else(|| value.as_str()?.parse().ok())
    };
    let retention =
        parameter("specifiedRetentionMillis").or_else(|| parameter("defaultRetentionMillis"));
    if info["operation"] != "VACUUM START" {
        return None;
    }
    info["timestamp"].as_i64()?.checked_sub(retention?)
}
