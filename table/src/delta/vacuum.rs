//! Deletes the files that no retained version holds and no job can still commit.
//!
//! The folder is listed first, then the cutoff is committed, and only then is the log asked what
//! must stay. A job whose file was listed has thus committed by then, or began after the cutoff and
//! has a young file, or will conflict.

use std::collections::{BTreeSet, HashSet};

use redeal_common::{Error, JobId, Result};
use redeal_storage::{
    Access, CHANGE_DATA_FOLDER, CLOCK_MARGIN_MS, Location, STAGING_PREFIX, delete_files,
    files_below, for_each_file,
};

use super::history::{Version, versions};
use super::log::{LOG_FOLDER, vector_of};
use super::snapshot::Snapshot;
use super::tombstones::stored_files;
use crate::interface::{EXPORT_RECEIPT, JobOutput};

/// A listing of a table's folder, from which a `VACUUM` picks the files to delete.
pub struct Vacuum {
    root: Location,
    found: Vec<Candidate>,
    /// A file that left the table before this time is due.
    cutoff: i64,
    /// A file that no version has held is due if it was written before this time.
    orphan_cutoff: i64,
}

/// A file or a staging folder that a `VACUUM` may consider.
struct Candidate {
    location: Location,
    /// When it was last written, in milliseconds since 1970.
    written_ms: i64,
    /// Whether it lies in the folder of an export. Then it is no orphan of the table's.
    is_exported: bool,
}

/// The data files, deletion vectors and files of change data that the log knows of.
#[derive(Default)]
struct LoggedFiles {
    /// The files of the versions that are retained.
    kept: HashSet<Location>,
    /// The files that left the table before the cutoff.
    expired: HashSet<Location>,
}

impl Vacuum {
    /// Lists the table's folder for a job that is about to commit a `VACUUM`.
    pub fn for_job(root: &Location, job: &JobOutput, retention: i64) -> Result<Self> {
        // The cutoff of a resumed job may be in the log already, and so other jobs may have begun
        // that will not conflict.
        let margin = if job.resumed {
            CLOCK_MARGIN_MS
        } else {
            retention.min(CLOCK_MARGIN_MS)
        };
        let cutoff = job.started_ms - retention;
        Ok(Self {
            root: root.clone(),
            found: candidates(root, Some(job.job))?,
            cutoff,
            orphan_cutoff: cutoff - margin,
        })
    }

    /// Lists the table's folder, to tell what a `VACUUM` that started `now` would delete.
    pub fn for_dry_run(root: &Location, now: i64, retention: i64) -> Result<Self> {
        let cutoff = now - retention;
        Ok(Self {
            root: root.clone(),
            found: candidates(root, None)?,
            cutoff,
            orphan_cutoff: cutoff - retention.min(CLOCK_MARGIN_MS),
        })
    }

    /// Returns the listed files that may be deleted, according to the log as it is now.
    pub fn due(&self, access: &Access) -> Result<Vec<Location>> {
        let latest = open_latest(&self.root, access)?;
        // The table may have taken on a feature, and with it files that redeal knows nothing of.
        latest.check_writable()?;
        let LoggedFiles { kept, expired } = LoggedFiles::of(&latest, self.cutoff)?;
        let is_due = |file: &&Candidate| {
            let is_old_orphan = !file.is_exported && file.written_ms < self.orphan_cutoff;
            !kept.contains(&file.location) && (expired.contains(&file.location) || is_old_orphan)
        };
        let due = self.found.iter().filter(is_due);
        Ok(due.map(|file| file.location.clone()).collect())
    }

    /// Returns the files in a table's folder that the log does not know of, whatever their age.
    pub(crate) fn strays(root: &Location, access: &Access) -> Result<Vec<Location>> {
        let found = candidates(root, None)?;
        let known = LoggedFiles::of(&open_latest(root, access)?, i64::MIN)?.kept;
        let is_stray = |file: &Candidate| !file.is_exported && !known.contains(&file.location);
        let strays = found.into_iter().filter(is_stray);
        Ok(strays.map(|file| file.location).collect())
    }

    pub fn delete(&self, due: &[Location]) -> Result<()> {
        delete_files(&self.root, due)
    }

    /// Finds the latest checkpoint that is older than both `before` and the cutoff, and deletes the
    /// log's files of earlier versions. Returns the files that it deleted.
    pub fn clean_log(&self, before: i64) -> Result<Vec<Location>> {
        let folder = self.root.join(LOG_FOLDER);
        let before = before.min(self.cutoff);
        let mut names = folder.names()?;
        names.sort();
        // Hadoop keeps the checksum of a file under its name, with a dot before it.
        let number = |name: &str| name.trim_start_matches('.').get(..20)?.parse::<u64>().ok();
        // A checkpoint in several parts may be unfinished, so only single files count.
        let checkpoints = names
            .iter()
            .rev()
            .filter(|name| name.get(20..) == Some(".checkpoint.parquet"))
            .filter_map(|name| number(name));
        let mut first_kept = 0;
        for at in checkpoints {
            let has_entry = names.binary_search(&format!("{at:020}.json")).is_ok();
            if has_entry && Version::read(&self.root, at)?.time < before {
                first_kept = at;
                break;
            }
        }
        let due: Vec<_> = names
            .iter()
            .filter(|name| number(name).is_some_and(|at| at < first_kept))
            .map(|name| folder.join(name))
            .collect();
        // The oldest files go first, so that the log never has a gap.
        for file in &due {
            file.remove()?;
        }
        Ok(due)
    }
}

impl LoggedFiles {
    fn of(latest: &Snapshot, cutoff: i64) -> Result<Self> {
        let root = latest.root();
        let mut logged = Self::default();
        for file in &latest.source.files {
            let path = Location::from_text(&file.path)?;
            logged
                .kept
                .extend(stored_files(root, path, vector_of(file))?);
        }
        let versions = versions(root)?;
        let mut tombstones = for_each_file(&versions, |number| {
            Ok(Version::read(root, *number)?.tombstones())
        })?;
        if versions.first() != Some(&0) {
            tombstones.push(latest.tombstones_in_checkpoint()?);
        }
        for tombstone in tombstones.into_iter().flatten() {
            if tombstone.removed_at < cutoff {
                logged.expired.extend(tombstone.files(root)?);
            } else {
                logged.kept.extend(tombstone.files(root)?);
            }
        }
        Ok(logged)
    }
}

fn open_latest(root: &Location, access: &Access) -> Result<Snapshot> {
    Snapshot::open(root, None, access)?
        .ok_or_else(|| Error::data(format!("{root} has been dropped")))
}

/// Lists the files and staging folders that a `VACUUM` may consider. That leaves out hidden files,
/// tables inside this one, and the staging folder of the `VACUUM`'s own job.
fn candidates(root: &Location, own_job: Option<JobId>) -> Result<Vec<Candidate>> {
    let found = files_below(root)?;
    let names_of = |file: &Location| {
        file.below(root)
            .ok_or_else(|| Error::internal(format!("{file} is not in {root}")))
    };
    let mut inner_tables = BTreeSet::new();
    let mut exports = BTreeSet::new();
    for (file, _) in &found {
        let names = names_of(file)?;
        if let Some(at @ 1..) = names.iter().position(|name| name == LOG_FOLDER) {
            inner_tables.insert(names[..at].to_vec());
        }
        if let [folder @ .., name] = &names[..]
            && name == EXPORT_RECEIPT
            && !folder.is_empty()
        {
            exports.insert(folder.to_vec());
        }
    }

    let own_staging = own_job.map(|job| format!("{STAGING_PREFIX}{job}"));
    let is_hidden =
        |name: &String| name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
    let mut candidates = Vec::new();
    for (location, written_ms) in found {
        let names = names_of(&location)?;
        let is_in_one_of = |folders: &BTreeSet<Vec<String>>| {
            (1..names.len()).any(|depth| folders.contains(&names[..depth]))
        };
        let is_candidate = match &names[..] {
            [name] if name.starts_with(STAGING_PREFIX) => Some(name) != own_staging.as_ref(),
            [folder, rest @ ..] if folder == CHANGE_DATA_FOLDER => !rest.iter().any(is_hidden),
            all => !all.iter().any(is_hidden) && !is_in_one_of(&inner_tables),
        };
        if is_candidate {
            candidates.push(Candidate {
                location,
                written_ms,
                is_exported: is_in_one_of(&exports),
            });
        }
    }
    Ok(candidates)
}
