//! Finds the rows of a partition that has been dropped with its files left in place.
//!
//! Hive keeps a partition's rows in its usual folder, so scripts drop an external table or a
//! partition and expect to find the same rows when they add it again. Once redeal has written the
//! partition, those rows are in a folder of redeal's, and the usual folder has older ones or none.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, Result};
use redeal_storage::{Location, written_at};

use super::entry::MetastoreEntry;
use super::log::{Exchange, State, Version};
use super::table::{HiveTable, WHOLE};

/// What the log in a table's folder says of the partitions that were last in redeal's folders. The
/// versions of earlier tables in that folder count too.
pub(super) struct FormerFolders {
    by_name: BTreeMap<String, Former>,
    /// The folders that a `VACUUM` has announced for deletion.
    vacuumed: BTreeSet<String>,
}

struct Former {
    /// The partition as redeal last wrote it.
    last: State,
    /// When redeal did so.
    written_ms: i64,
    /// The listing of the usual folder, if the partition was there before redeal replaced it.
    usual_listing: Option<String>,
}

/// Where the rows of a partition are, if it is added at its usual folder.
pub(super) enum Rows {
    /// The rows are in the usual folder, if there are any.
    InUsualFolder,
    /// The rows are at this location, which is spelled for the metastore.
    At(String),
    /// The usual folder holds rows that redeal has replaced, so it cannot be taken as it is.
    Outdated(Error),
}

impl HiveTable {
    pub(super) fn former_folders(&self) -> Result<FormerFolders> {
        let log = self.log();
        self.access.check_all_in(log.folder())?;
        let versions = if self.entry.has_writable_format() {
            log.versions()?
        } else {
            Vec::new()
        };
        let mut by_name = BTreeMap::new();
        for version in &versions {
            for exchange in version.exchanges() {
                let earlier = by_name.remove(&exchange.name);
                if let Some(former) = self.former_after(version, exchange, earlier) {
                    by_name.insert(exchange.name.clone(), former);
                }
            }
        }
        Ok(FormerFolders {
            by_name,
            vacuumed: self.folders(&versions).announced,
        })
    }

    fn former_after(
        &self,
        version: &Version,
        exchange: &Exchange,
        earlier: Option<Former>,
    ) -> Option<Former> {
        let Exchange { name, old, new, .. } = exchange;
        let Some(new) = new else {
            let was_there = |former: &Former| {
                old.as_ref()
                    .is_some_and(|old| old.location == former.last.location)
            };
            return earlier
                .filter(|former| was_there(former) && version.intent.keeps_files_of(name));
        };
        let usual = self.source.location.join(name);
        let is_usual =
            |old: &&State| Location::from_text(&old.location).is_ok_and(|own| own == usual);
        let usual_listing = old.as_ref().filter(is_usual).map(|old| old.listing.clone());
        self.is_own_folder(&new.location).then(|| Former {
            last: new.clone(),
            written_ms: version.intent.timestamp,
            usual_listing: usual_listing.or(earlier.and_then(|former| former.usual_listing)),
        })
    }

    /// Returns this new table's entry, pointed at the rows that an earlier table in its folder had.
    /// A table with partitions gets those back one by one.
    pub fn entry_with_former_rows(&self) -> Result<MetastoreEntry> {
        let entry = self.entry.clone();
        if self.is_partitioned() {
            return Ok(entry);
        }
        match self.former_folders()?.rows_of(self, WHOLE, &entry)? {
            Rows::InUsualFolder => Ok(entry),
            Rows::At(location) => Ok(entry.at(&location)),
            Rows::Outdated(error) => Err(error),
        }
    }
}

impl FormerFolders {
    /// Finds the rows of a partition, given the entry that points it at its usual folder.
    pub fn rows_of(&self, table: &HiveTable, name: &str, usual: &MetastoreEntry) -> Result<Rows> {
        let folder = usual.location()?;
        let Some(former) = self.by_name.get(name) else {
            return Ok(Rows::InUsualFolder);
        };
        // Whoever has deleted the usual folder meant the partition's rows to go.
        if !exists(&folder)? {
            return Ok(Rows::InUsualFolder);
        }
        let listed = table.list(name, usual)?;
        let mut old_files = 0;
        for file in &listed.files {
            let written = written_at(&Location::from_text(&file.path)?)?;
            old_files += usize::from(written <= Some(former.written_ms));
        }
        let is_as_left = match &former.usual_listing {
            Some(listing) if !listed.files.is_empty() => *listing == listed.state.listing,
            _ => old_files == listed.files.len(),
        };

        let last = &former.last;
        let now = table.state(name, &last.entry)?;
        let is_intact = !self.vacuumed.contains(&last.location)
            && (now.has_files() || now.listing == last.listing);
        if is_as_left && is_intact {
            table.statement.notices.push(format!(
                "{} gets the rows that redeal last wrote for it, which are in {}",
                table.describe(name),
                last.location
            ));
            return Ok(Rows::At(last.entry.location_text()));
        }
        if listed.files.is_empty() || (!is_as_left && old_files == 0) {
            return Ok(Rows::InUsualFolder);
        }
        let cause = format!(
            "{folder} holds files that redeal has replaced by those in {}",
            last.location
        );
        Ok(Rows::Outdated(Error::invalid(cause).with_hint(
            "delete the outdated files, or move the ones that should count to another LOCATION",
        )))
    }
}

/// Says whether there is a folder at a location. In a bucket, that takes an object below it.
pub(super) fn exists(folder: &Location) -> Result<bool> {
    match folder {
        Location::Local(path) => path
            .try_exists()
            .map_err(|error| Error::io(format!("read {folder}"), &error)),
        Location::Object { .. } => Ok(!folder.names()?.is_empty()),
    }
}
