//! Deletes redeal's own files from its own folders, once no partition has pointed there for the
//! retention. In a managed table it also deletes the files of other engines that redeal has
//! replaced.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, JobId, Result};
use redeal_storage::{
    CLOCK_MARGIN_MS, JOBS_FOLDER, Location, delete_files, files_below, job_of_folder,
};

use super::append::is_copy_by;
use super::commit::{Swap, Work};
use super::log::Version;
use super::neighbours::Neighbours;
use super::table::HiveTable;
use super::usual_folders;

/// What a table's log says of redeal's own folders.
pub(super) struct Folders {
    /// Each folder, with the time at which it went out of use if the log says so.
    unused_since: BTreeMap<String, Option<i64>>,
    /// The folders that some `VACUUM` has announced for deletion, and may still be deleting.
    pub announced: BTreeSet<String>,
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

    /// Says whether a folder is one that Hive would have emptied when its files were replaced, and
    /// that is not redeal's.
    pub(super) fn owns_foreign_folder(&self, folder: &str) -> bool {
        let is_inside = |folder: Location| folder.below(&self.source.location).is_some();
        self.entry.owns_files()
            && !self.is_own_folder(folder)
            && Location::from_text(folder).is_ok_and(is_inside)
    }

    /// Replays versions, to find when each of redeal's folders went out of use.
    pub(super) fn folders(&self, versions: &[Version]) -> Folders {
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
        let is_deletable =
            |folder: &str| self.is_own_folder(folder) || self.owns_foreign_folder(folder);
        unused_since.retain(|folder, _| is_deletable(folder));
        announced.retain(|folder| is_deletable(folder));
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
    pub(super) fn locations(&self) -> Result<BTreeMap<String, Location>> {
        let mut locations = BTreeMap::new();
        for (name, entry) in self.all_entries()? {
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
        // Even a job that has committed may have folders that no intent names: those of an earlier
        // start, and those whose files it has gathered with a partition's old ones.
        let mut logged = BTreeSet::new();
        for exchange in all.iter().flat_map(|version| &version.intent.exchanges) {
            if let Some(new) = &exchange.new {
                logged.extend(path_below_jobs(&new.location).map(str::to_owned));
            }
        }
        let own_versions = Vec::from_iter(all.into_iter().filter(|version| version.is_of(self)));
        let folders = self.folders(&own_versions).unused_since;
        let in_use = self.in_use()?;
        // A hard link is as old as the file that it copies, so a folder's youngest file tells its
        // age.
        let mut youngest = BTreeMap::new();
        for (file, written) in &found {
            let time = youngest.entry(file.ancestors().nth(1)).or_insert(*written);
            *time = (*written).max(*time);
        }
        let mut due = self.due_foreign_files(&own_versions, &folders, &in_use, cutoff)?;
        for (file, mut written) in found {
            let Some((job, top)) = self.job_of(&file) else {
                continue;
            };
            let Some(folder) = file.ancestors().nth(1) else {
                continue;
            };
            if is_copy_by(job, &file) {
                written = youngest[&Some(folder.clone())];
            }
            let is_old = match folders.get(&folder.to_string()) {
                Some(since) => since.is_some_and(|since| since <= cutoff),
                None => {
                    let is_logged = |name: &str| logged.contains(name);
                    !path_below_jobs(&folder.to_string()).is_some_and(is_logged)
                        && written < cutoff - CLOCK_MARGIN_MS
                }
            };
            let mut within = file
                .ancestors()
                .take_while(|folder| folder.below(&top).is_some());
            if (is_written_by(job, &file) || is_copy_by(job, &file))
                && is_old
                && !within.any(|folder| in_use.contains(&folder.resolved()))
            {
                due.push(file);
            }
        }
        Ok(due)
    }

    /// Returns the files that other engines wrote to a managed table, and that redeal replaced
    /// before a cutoff. A folder counts only if it is as redeal left it, and if nothing else uses
    /// it.
    fn due_foreign_files(
        &self,
        versions: &[Version],
        unused_since: &BTreeMap<String, Option<i64>>,
        in_use: &BTreeSet<Location>,
        cutoff: i64,
    ) -> Result<Vec<Location>> {
        let mut left = BTreeMap::new();
        for exchange in versions.iter().flat_map(Version::exchanges) {
            if let (Some(old), Some(_)) = (&exchange.old, &exchange.new)
                && self.owns_foreign_folder(&old.location)
                && let Some(Some(since)) = unused_since.get(&old.location)
                && *since <= cutoff
            {
                left.insert(&old.location, (&exchange.name, old));
            }
        }
        let mut neighbours = None;
        let mut due = Vec::new();
        for (name, old) in left.into_values() {
            let folder = Location::from_text(&old.location)?.resolved();
            let is_used =
                |used: &Location| used.below(&folder).is_some() && self.job_of(used).is_none();
            if !old.has_files()
                || in_use.iter().any(is_used)
                || self.state(name, &old.entry)?.listing != old.listing
            {
                continue;
            }
            let neighbours = match &mut neighbours {
                Some(known) => known,
                None => neighbours.insert(Neighbours::of(&self.handle)?),
            };
            if neighbours.user_of(&folder).is_none() {
                for file in self.list(name, &old.entry)?.files {
                    due.push(Location::from_text(&file.path)?);
                }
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

/// Returns a path from its job's folder on, however the table's own folder is spelled.
fn path_below_jobs(path: &str) -> Option<&str> {
    let (_, rest) = path.rsplit_once(&format!("/{JOBS_FOLDER}/"))?;
    Some(rest.trim_end_matches('/'))
}

/// Returns the name of the job's folder on a path.
pub(super) fn name_of_job_folder(path: &str) -> Option<&str> {
    path_below_jobs(path)?.split('/').next()
}

/// Says whether a file in a job's folder has a name that the job gives to its own.
fn is_written_by(job: JobId, file: &Location) -> bool {
    let path = file.to_string();
    let name = path.rsplit('/').next().unwrap_or_default();
    name.starts_with(&format!("part-{job}-")) || name == "_SUCCESS" || name.starts_with(".redeal-")
}
