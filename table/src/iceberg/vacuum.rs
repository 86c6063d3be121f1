//! Expires snapshots, and deletes the files that no other snapshot holds.
//!
//! redeal's own folders are listed first, then the cutoff is committed, and only then is the table
//! asked what must stay. A job whose file was listed has thus committed by then, or began after the
//! cutoff and has a young file, or will conflict.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use redeal_common::Result;
use redeal_storage::{
    Access, CLOCK_MARGIN_MS, Location, STAGING_PREFIX, delete_files, digest_in_name, files_below,
    for_each_file, written_at,
};

use super::listing::manifests_of;
use super::manifests::Manifest;
use super::metadata::{MAIN, Metadata, Reference, STATISTICS, Snapshot, location_of};
use super::properties::{check_allows_vacuum, snapshots_to_keep};
use super::updates::Update;
use crate::interface::JobOutput;

pub(super) struct Vacuum {
    /// The table before any snapshot has expired.
    before: Metadata,
    /// A snapshot expires if it has not been the current one since this time.
    pub cutoff: i64,
    /// The files that redeal has written for the table so long ago that no job can commit them.
    old_files: Vec<Location>,
}

impl Vacuum {
    /// Lists the table's files for a job that is about to commit a `VACUUM`.
    pub fn for_job(table: &Metadata, job: &JobOutput, retention: i64) -> Result<Self> {
        // The cutoff of a resumed job may be in the table already, and so other jobs may have begun
        // that will not conflict.
        let margin = if job.resumed {
            CLOCK_MARGIN_MS
        } else {
            retention.min(CLOCK_MARGIN_MS)
        };
        let mut vacuum = Self::new(table, job.started_ms - retention, margin)?;
        let own_staging = format!("{STAGING_PREFIX}{}", job.job);
        vacuum.old_files.retain(|file| file.name() != own_staging);
        Ok(vacuum)
    }

    fn new(table: &Metadata, cutoff: i64, margin: i64) -> Result<Self> {
        check_allows_vacuum(&table.properties)?;
        let is_old = |(file, written_ms)| (written_ms < cutoff - margin).then_some(file);
        Ok(Self {
            before: table.clone(),
            cutoff,
            old_files: own_files(table)?.into_iter().filter_map(is_old).collect(),
        })
    }

    /// Returns the files that a `VACUUM` which started now would delete.
    pub fn dry_run(table: &Metadata, retention: i64, access: &Access) -> Result<Vec<Location>> {
        check_folders(table, access)?;
        let cutoff = chrono::Utc::now().timestamp_millis() - retention;
        let vacuum = Self::new(table, cutoff, retention.min(CLOCK_MARGIN_MS))?;
        vacuum.due(&table.updated(&vacuum.expiry(table)?), access)
    }

    /// Returns the files that redeal has written for the table and that no snapshot holds.
    pub fn strays(table: &Metadata, access: &Access) -> Result<Vec<Location>> {
        check_folders(table, access)?;
        let mut found = own_files(table)?;
        if !found.is_empty() {
            let held = held_by(&table.snapshots, access)?;
            found.retain(|(file, _)| !held.contains(file));
        }
        Ok(found.into_iter().map(|(file, _)| file).collect())
    }

    /// Returns the update that expires a table's snapshots, if any are due.
    pub fn expiry(&self, table: &Metadata) -> Result<Vec<Update>> {
        let mut kept = HashSet::new();
        let mut heads = table.refs.clone();
        if let Some(snapshot_id) = table.current_snapshot_id {
            heads.entry(MAIN.into()).or_insert(Reference {
                snapshot_id,
                kind: "branch".into(),
                ..Reference::default()
            });
        }
        let now = chrono::Utc::now().timestamp_millis();
        let usual_count = snapshots_to_keep(&table.properties)?;
        for head in heads.values() {
            kept.insert(head.snapshot_id);
            if !head.is_branch() {
                continue;
            }
            let own_cutoff = head.max_snapshot_age_ms.map(|age| now.saturating_sub(age));
            let cutoff = own_cutoff.map_or(self.cutoff, |own| own.min(self.cutoff));
            let count = head.min_snapshots_to_keep.unwrap_or(usual_count);
            let mut kept_states = 1;
            for child in table.lineage(Some(head.snapshot_id)) {
                if kept_states >= count && child.timestamp_ms < cutoff {
                    break;
                }
                // Other engines make no snapshot for a `VACUUM` or an `ALTER TABLE`.
                kept_states += u32::from(!child.is_own_and_empty());
                kept.extend(child.parent_snapshot_id);
            }
        }
        // A snapshot that has been rolled back was in use until the next entry of the log.
        for pair in table.snapshot_log.windows(2) {
            if pair[1].timestamp_ms >= self.cutoff {
                kept.insert(pair[0].snapshot_id);
            }
        }
        let is_due =
            |own: &&Snapshot| own.timestamp_ms < self.cutoff && !kept.contains(&own.snapshot_id);
        let due = table.snapshots.iter().filter(is_due);
        // Servers before Iceberg 1.9 take one snapshot in each update.
        let remove = |own: &Snapshot| Update::RemoveSnapshots {
            snapshot_ids: vec![own.snapshot_id],
        };
        Ok(due.map(remove).collect())
    }

    /// Deletes the files that are due, given the table after the commit. Returns them.
    pub fn finish(&self, after: &Metadata, access: &Access) -> Result<Vec<Location>> {
        let due = self.due(after, access)?;
        let mut left = due.clone();
        for folder in folders_of(after)? {
            let inside = left.extract_if(.., |file| file.below(&folder).is_some());
            delete_files(&folder, &Vec::from_iter(inside))?;
        }
        Ok(due)
    }

    fn due(&self, after: &Metadata, access: &Access) -> Result<Vec<Location>> {
        let held = held_by(&after.snapshots, access)?;
        let remaining: HashSet<_> = after.snapshots.iter().map(|own| own.snapshot_id).collect();
        let mut due = BTreeSet::from_iter(self.old_files.iter().cloned());
        for path in statistics_files(&self.before).difference(&statistics_files(after)) {
            due.insert(location_of(path)?);
        }
        let mut manifests = BTreeMap::new();
        for snapshot in &self.before.snapshots {
            // Another writer may be deleting the same files.
            if !remaining.contains(&snapshot.snapshot_id)
                && let Some(list) = snapshot.manifest_list.as_deref().map(location_of)
                && let list = list?
                && access.check(&list).is_ok()
                && written_at(&list)?.is_some()
            {
                due.insert(list);
                manifests.extend(manifests_of(snapshot, access)?.into_iter().map(by_location));
            }
        }
        manifests.retain(|location, _| !held.contains(location));
        let files = for_each_file(&Vec::from_iter(manifests.values()), |manifest| {
            access.check(&manifest.location)?;
            if written_at(&manifest.location)?.is_none() {
                return Ok(Vec::new());
            }
            let entries = manifest.live_entries(access)?.into_iter();
            let files = entries.map(|entry| location_of(&entry.path));
            files.chain([Ok(manifest.location.clone())]).collect()
        })?;
        due.extend(files.into_iter().flatten());
        // A file elsewhere has been imported, and another table may still use it.
        let folders = folders_of(after)?;
        let is_own = |file: &Location| {
            let mut folders = folders.iter();
            folders.any(|folder| file.resolved().below(&folder.resolved()).is_some())
        };
        let held: HashSet<_> = held.iter().map(Location::resolved).collect();
        due.retain(|file| {
            !held.contains(&file.resolved()) && is_own(file) && access.check(file).is_ok()
        });
        Ok(due.into_iter().collect())
    }
}

/// Returns the files of statistics that other engines have computed for a table's snapshots.
fn statistics_files(table: &Metadata) -> BTreeSet<&str> {
    let lists = STATISTICS.map(|key| table.others.get(key).and_then(|own| own.as_array()));
    let files = lists.into_iter().flatten().flatten();
    let paths = files.filter_map(|file| file["statistics-path"].as_str());
    paths.collect()
}

fn by_location(manifest: Manifest) -> (Location, Manifest) {
    (manifest.location.clone(), manifest)
}

/// Returns the folders in which the table's writers put files.
fn folders_of(table: &Metadata) -> Result<Vec<Location>> {
    let folders = [
        table.data_folder(),
        table.metadata_folder(),
        table.location.clone(),
    ];
    folders.iter().map(|folder| location_of(folder)).collect()
}

/// Refuses a table whose writers would leave the allowed paths.
pub(super) fn check_folders(table: &Metadata, access: &Access) -> Result<()> {
    for folder in [table.own_data_folder(), table.metadata_folder()] {
        access.check(&location_of(&folder)?)?;
    }
    Ok(())
}

/// Lists the data files, staging folders and manifests that redeal has written for this very table,
/// each with the time at which it was last written.
fn own_files(table: &Metadata) -> Result<Vec<(Location, i64)>> {
    let mut data = files_below(&location_of(&table.own_data_folder())?)?;
    data.retain(|(file, _)| {
        let name = file.name();
        digest_in_name(&name).is_some() || name.starts_with(STAGING_PREFIX)
    });
    let mut metadata = files_below(&location_of(&table.metadata_folder())?)?;
    metadata.retain(|(file, _)| file.name().starts_with(&table.own_prefix()));
    Ok([data, metadata].concat())
}

/// Returns the manifest lists, the manifests and the files of some snapshots.
fn held_by(snapshots: &[Snapshot], access: &Access) -> Result<HashSet<Location>> {
    let mut held = HashSet::new();
    let mut manifests = BTreeMap::new();
    for snapshot in snapshots {
        manifests.extend(manifests_of(snapshot, access)?.into_iter().map(by_location));
        held.extend(
            snapshot
                .manifest_list
                .as_deref()
                .map(location_of)
                .transpose()?,
        );
    }
    let files = for_each_file(&Vec::from_iter(manifests.values()), |manifest| {
        let entries = manifest.live_entries(access)?.into_iter();
        let files = entries.map(|entry| location_of(&entry.path));
        files.collect::<Result<Vec<_>>>()
    })?;
    held.extend(files.into_iter().flatten().chain(manifests.into_keys()));
    Ok(held)
}
