//! Deletes redeal's own files from its own folders, once no partition has pointed there for the
//! retention.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, JobId, Result};
use redeal_storage::{
    CLOCK_MARGIN_MS, JOBS_FOLDER, Location, delete_files, files_below, job_of_folder,
};

use super::commit::{Swap, Work};
use super::log::Version;
use super::table::HiveTable;
use super::usual_folders;

/// What a table's log says of redeal's own folders.
struct Folders {
    /// Each folder, with the time at which it went out of use if the log says so.
    unused_since: BTreeMap<String, Option<i64>>,
    /// The folders that some `VACUUM` has announced for deletion, and may still be deleting.
    announced: BTreeSet<String>,
}

impl HiveTable {
    /// Returns the swap of a `VACUUM` with this retention in milliseconds.
    pub fn vacuuming(&self, retention: i64) -> Result<Swap> {
        let mut swap = self.swap(None)?;
        swap.work = Work::Vacuum(retention);
        Ok(swap)
    }

    /// Returns the job in whose folder a location lies, and that folder.
    fn job_of(&self, location: &Location) -> Option<(JobId, Location)> {
        let jobs = self.source.location.join(JOBS_FOLDER);
        let names = location.below(&jobs)?;
        let name = names.first()?;
        Some((job_of_folder(name)?, jobs.join(name)))
    }

    pub(super) fn is_own_folder(&self, folder: &str) -> bool {
        Location::from_text(folder).is_ok_and(|folder| self.job_of(&folder).is_some())
    }

    /// Replays versions, to find when each of redeal's folders went out of use.
    fn folders(&self, versions: &[Version]) -> Folders {
        let mut unused_since = BTreeMap::new();
        let mut announced = BTreeSet::new();
        for version in versions {
            let intent = &version.intent;
            let made = BTreeSet::from_iter(version.exchanges().map(|exchange| &exchange.name));
            for exchange in &intent.exchanges {
                if made.contains(&exchange.name) {
                    if let Some(old) = &exchange.old {
                        unused_since.insert(old.location.clone(), Some(intent.timestamp));
                    }
                    if let Some(new) = &exchange.new {
                        unused_since.insert(new.location.clone(), None);
                    }
                } else if let Some(new) = &exchange.new {
                    // Until its version has ended, the exchange may still be made.
                    let since = version.ending.as_ref().map(|_| intent.timestamp);
                    unused_since.entry(new.location.clone()).or_insert(since);
                }
            }
            for folder in &intent.released {
                unused_since.insert(folder.clone(), Some(intent.timestamp));
            }
            for (folder, since) in &unused_since {
                if since.is_some() && *since <= intent.cutoff {
                    announced.insert(folder.clone());
                }
            }
        }
        unused_since.retain(|folder, _| self.is_own_folder(folder));
        announced.retain(|folder| self.is_own_folder(folder));
        Folders {
            unused_since,
            announced,
        }
    }

    pub(super) fn announced_for_deletion(&self) -> Result<BTreeSet<String>> {
        Ok(self.folders(&self.own_versions()?).announced)
    }

    /// Returns the folder to which each partition points now. Any partition may have been renamed,
    /// or pointed to a folder of redeal's.
    fn locations(&self) -> Result<BTreeMap<String, Location>> {
        let entries = self.entries(&Vec::from_iter(self.names()?.keys().map(String::as_str)))?;
        let mut locations = BTreeMap::new();
        for (name, entry) in entries {
            match entry.location() {
                Ok(location) => {
                    locations.insert(name, location.resolved());
                }
                // The location may be another spelling of a folder that would be deleted.
                Err(error) if entry.location_text().contains(JOBS_FOLDER) => {
                    let place = self.describe(&name);
                    return Err(Error::data(format!("{place}: {}", error.message)));
                }
                Err(_) => {}
            }
        }
        Ok(locations)
    }

    fn in_use(&self) -> Result<BTreeSet<Location>> {
        Ok(self.locations()?.into_values().collect())
    }

    /// Returns the folders of redeal's that another writer has taken out of use. Their retention
    /// starts when a `VACUUM` notices them.
    pub(super) fn newly_released(&self) -> Result<Vec<String>> {
        let in_use = self.in_use()?;
        let folders = self.folders(&self.own_versions()?).unused_since;
        let is_unused = |folder: &String| {
            Location::from_text(folder).is_ok_and(|folder| !in_use.contains(&folder.resolved()))
        };
        Ok(folders
            .into_iter()
            .filter(|(folder, since)| since.is_none() && is_unused(folder))
            .map(|(folder, _)| folder)
            .collect())
    }

    /// Returns the files that may be deleted at a cutoff, according to the log and the metastore as
    /// they are now.
    pub fn due(&self, cutoff: i64) -> Result<Vec<Location>> {
        // The folder is listed first. A job whose file is found has by then put its intent, or has
        // a young file, or will conflict.
        let found = files_below(&self.source.location.join(JOBS_FOLDER))?;
        let all = self.log().versions()?;
        // An earlier start of a job that has committed has a folder that no intent names.
        let mut logged = BTreeSet::new();
        for exchange in all.iter().flat_map(|version| &version.intent.exchanges) {
            if let Some(new) = &exchange.new {
                logged.extend(name_of_job_folder(&new.location).map(str::to_owned));
            }
        }
        let own_versions = Vec::from_iter(all.into_iter().filter(|version| version.is_of(self)));
        let folders = self.folders(&own_versions).unused_since;
        let in_use = self.in_use()?;
        let mut due = Vec::new();
        for (file, written) in found {
            let Some((job, top)) = self.job_of(&file) else {
                continue;
            };
            let Some(folder) = file.ancestors().nth(1) else {
                continue;
            };
            let is_old = match folders.get(&folder.to_string()) {
                Some(since) => since.is_some_and(|since| since <= cutoff),
                None => {
                    let is_logged = |name: &str| logged.contains(name);
                    !name_of_job_folder(&top.to_string()).is_some_and(is_logged)
                        && written < cutoff - CLOCK_MARGIN_MS
                }
            };
            let mut within = file
                .ancestors()
                .take_while(|folder| folder.below(&top).is_some());
            if is_written_by(job, &file)
                && is_old
                && !within.any(|folder| in_use.contains(&folder.resolved()))
            {
                due.push(file);
            }
        }
        Ok(due)
    }

    /// Carries out the `VACUUM` of a version, and returns what it has deleted.
    pub(super) fn vacuum(&self, version: &Version) -> Result<Vec<Location>> {
        let due = self.due(version.intent.cutoff.unwrap_or(i64::MIN / 2))?;
        delete_files(&self.source.location, &due)?;
        // A partition's usual folder may have been deleted, or an earlier build may have made none.
        let mut moved = self.locations()?;
        moved.retain(|_, location| name_of_job_folder(&location.to_string()).is_some());
        let moved = Vec::from_iter(moved.keys().map(String::as_str));
        usual_folders::keep(&self.source.location, &moved, &self.access)?;
        Ok(due)
    }
}

/// Returns the name of the job's folder on a path, however the table's own folder is spelled.
fn name_of_job_folder(path: &str) -> Option<&str> {
    let (_, rest) = path.rsplit_once(&format!("/{JOBS_FOLDER}/"))?;
    rest.split('/').next()
}

/// Says whether a file in a job's folder has a name that the job gives to its own.
fn is_written_by(job: JobId, file: &Location) -> bool {
    let path = file.to_string();
    let name = path.rsplit('/').next().unwrap_or_default();
    name.starts_with(&format!("part-{job}-")) || name == "_SUCCESS" || name.starts_with(".redeal-")
}
