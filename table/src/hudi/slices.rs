//! Chooses the latest slice of each file group in a partition.
//!
//! While a write is in the timeline, its own list of files counts: a file that it lacks is the work
//! of a failed task, and one that the folder lacks is an error. For an archived write there is only
//! the folder.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, Result};
use redeal_storage::Location;

use super::file_names::FileName;
use super::timeline::{Archive, GroupRecord};
use crate::files::is_hidden;

/// The files that make up a file group now, by their names.
pub(super) struct Slice<'a> {
    pub base: Option<DataFile>,
    /// The logs, in the order in which they apply.
    pub logs: Vec<DataFile>,
    pub record: &'a GroupRecord,
}

pub(super) struct DataFile {
    pub name: String,
    pub parsed: FileName,
}

static UNRECORDED: GroupRecord = GroupRecord {
    is_replaced: false,
    completions: BTreeMap::new(),
    files: BTreeMap::new(),
};

/// Returns the slices of a folder that has these files. Each still has all of its group's logs, for
/// [`Slice::keep_current_logs`] to choose from.
pub(super) fn latest_slices<'a>(
    folder: &Location,
    listed: &[String],
    records: Option<&'a BTreeMap<String, GroupRecord>>,
    archive: &Archive,
) -> Result<Vec<Slice<'a>>> {
    let recorded = records.into_iter().flatten();
    let recorded = recorded.flat_map(|(_, record)| record.files.keys());
    let mut groups = BTreeMap::<String, Vec<DataFile>>::new();
    for name in BTreeSet::from_iter(listed.iter().chain(recorded)) {
        let Some(parsed) = FileName::parse(name) else {
            if is_hidden(name) {
                continue;
            }
            return Err(Error::data(format!(
                "{} is not named as Hudi names its files",
                folder.join(name)
            )));
        };
        let name = name.clone();
        let files = groups.entry(parsed.group.clone()).or_default();
        files.push(DataFile { name, parsed });
    }

    let mut slices = Vec::new();
    for (id, files) in groups {
        let record = records.and_then(|all| all.get(&id)).unwrap_or(&UNRECORDED);
        if record.is_replaced {
            continue;
        }
        let is_log = |file: &DataFile| file.parsed.log_number.is_some();
        let (mut logs, bases): (Vec<_>, Vec<_>) = files.into_iter().partition(is_log);
        let is_committed = |file: &DataFile| {
            record.files.contains_key(&file.name) || archive.holds(&file.parsed.instant)
        };
        let bases = bases.into_iter().filter(is_committed);
        // Of two attempts at one file, the later has the greater token.
        let base = bases.max_by_key(|file| (file.parsed.instant.clone(), attempt_of(file)));
        logs.sort_by_key(|log| {
            let name = &log.parsed;
            (name.instant.clone(), name.log_number, name.token.clone())
        });
        slices.push(Slice { base, logs, record });
    }
    Ok(slices)
}

fn attempt_of(file: &DataFile) -> Vec<Option<u64>> {
    let numbers = file.parsed.token.split('-');
    numbers.map(|number| number.parse().ok()).collect()
}

impl Slice<'_> {
    fn base_instant(&self) -> &str {
        self.base.as_ref().map_or("", |base| &base.parsed.instant)
    }

    /// Returns the instants of the archived logs that began before the base file did. Only their
    /// completion times tell whether the base file holds their changes.
    pub fn instants_in_doubt(&self, archive: &Archive) -> impl Iterator<Item = String> {
        let instants = self.logs.iter().map(|log| log.parsed.instant.clone());
        instants.filter(|instant| **instant < *self.base_instant() && archive.holds(instant))
    }

    /// Leaves out the logs whose changes the base file holds. From version 8 on, `archived` has the
    /// completion times of [`Self::instants_in_doubt`], and the logs of unfinished writes go too.
    pub fn keep_current_logs(
        &mut self,
        archive: &Archive,
        archived: Option<&BTreeMap<String, String>>,
    ) {
        let base_instant = self.base_instant().to_owned();
        self.logs.retain(|log| {
            let instant = &log.parsed.instant;
            let Some(archived) = archived else {
                return *instant >= base_instant;
            };
            let completion = match self.record.completions.get(instant) {
                Some(completion) => completion,
                None if archive.holds(instant) => archived.get(instant).unwrap_or(instant),
                None => return false,
            };
            *completion >= base_instant
        });
    }
}
