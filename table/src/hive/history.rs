//! What a table's log is good for afterwards: history, earlier versions, undo and verification.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use redeal_common::{Error, Result};
use redeal_storage::{Location, for_each_file};
use serde_json::json;

use super::commit::{Swap, Work};
use super::exchanges::metastore_names;
use super::log::{Exchange, State, Version};
use super::table::HiveTable;
use crate::Partition;
use crate::files::files_in;
use crate::interface::{
    Finding, Problem, Revision, ScanFile, ScanFiles, Verification, verify_file,
};

/// What redeal has done to a partition since some version. `None` stands for no partition.
struct Change {
    /// The partition as it was at that version.
    then: Option<State>,
    /// The partition as redeal's latest exchange left it.
    left: Option<State>,
}

impl HiveTable {
    /// Returns the version that the table is read at. The first call pins the latest.
    pub(super) fn pinned_version(&self) -> Result<u64> {
        if let Some(version) = self.version.get() {
            return Ok(*version);
        }
        let latest = self.log().latest()?;
        Ok(*self.version.get_or_init(|| latest))
    }

    /// Returns the versions in the log that belong to this table, in ascending order.
    pub(super) fn own_versions(&self) -> Result<Vec<Version>> {
        self.access.check_all_in(self.log().folder())?;
        let mut versions = self.log().versions()?;
        versions.retain(|version| version.is_of(self));
        Ok(versions)
    }

    /// Returns the table's commits, the newest first. Jobs that changed nothing are left out.
    pub(super) fn revisions(&self) -> Result<Vec<Revision>> {
        let revision = |version: Version| {
            let state = match &version.ending {
                None => "unfinished",
                Some(_) if version.is_whole() => "committed",
                Some(ending) if ending.has_changed_table => "partial",
                Some(_) => return None,
            };
            let intent = version.intent;
            let partitions = Vec::from_iter(intent.exchanges.iter().map(|exchange| &exchange.name));
            let build = intent.receipt["build"].as_str().unwrap_or_default();
            Some(Revision {
                metrics: None,
                version: version.number,
                time_ms: Some(intent.timestamp),
                parameters: Some(json!({"state": state, "partitions": partitions}).to_string()),
                engine: Some(format!("redeal/{build}")),
                base: (intent.operation == "WRITE").then_some(intent.read_version),
                operation: Some(intent.operation),
                receipt: Some(intent.receipt),
            })
        };
        Ok(self
            .own_versions()?
            .into_iter()
            .rev()
            .filter_map(revision)
            .collect())
    }

    /// Returns what redeal has done since a version, by the names of the partitions.
    fn changes_after(&self, version: u64) -> Result<BTreeMap<String, Change>> {
        let versions = self.own_versions()?;
        let mut changes = BTreeMap::new();
        let later = || versions.iter().filter(|later| later.number > version);
        if version > self.log().latest()? || later().any(|later| later.intent.create.is_some()) {
            return Err(
                Error::invalid(format!("{} has no version {version}", self.handle)).with_hint(
                    format!("DESCRIBE HISTORY {} lists its versions", self.handle),
                ),
            );
        }
        if let Some(open) = later().find(|later| later.ending.is_none()) {
            return Err(Error::transient(format!(
                "version {} of {} is unfinished",
                open.number, self.handle
            )));
        }
        for Exchange { name, old, new, .. } in later().flat_map(Version::exchanges) {
            let change = changes.entry(name.clone()).or_insert_with(|| Change {
                then: old.clone(),
                left: None,
            });
            change.left.clone_from(new);
        }
        Ok(changes)
    }

    /// Returns the table without what redeal has done since a version. Changes by other writers
    /// have no versions, so they stay.
    pub fn at_version(&self, version: u64) -> Result<Self> {
        let table = Self::of(self.handle.clone(), self.entry.clone(), &self.access)?;
        let mut table = table.within(&self.statement);
        table.past = self
            .changes_after(version)?
            .into_iter()
            .map(|(name, change)| (name, change.then))
            .collect();
        table.version = version.into();
        Ok(table)
    }

    /// Returns the swap that undoes what redeal has done since a version, to the given partitions or
    /// to all.
    pub fn restoring(&self, version: u64, only: Option<&BTreeSet<Partition>>) -> Result<Swap> {
        let mut changes = Vec::from_iter(self.changes_after(version)?);
        let then = self.at_version(version)?;
        if let Some(partitions) = only {
            let mut chosen = BTreeSet::new();
            for table in [self, &then] {
                chosen.extend(metastore_names(table, partitions)?.into_values());
            }
            changes.retain(|(name, _)| chosen.contains(name));
        }
        let names = Vec::from_iter(changes.iter().map(|(name, _)| name.as_str()));
        let now = self.entries(&names)?;
        let vacuumed = self.announced_for_deletion()?;
        let exchange = |(name, Change { then: old, left }): &(String, Change)| {
            let current = now
                .get(name)
                .map(|entry| self.state(name, entry))
                .transpose()?;
            if current.as_ref().map(|state| &state.location)
                != left.as_ref().map(|state| &state.location)
            {
                return Err(Error::data(format!(
                    "another writer has since changed {}",
                    self.describe(name)
                )));
            }
            if let Some(old) = old
                && (vacuumed.contains(&old.location)
                    || then.state(name, &old.entry)?.listing != old.listing)
            {
                return Err(Error::data(format!("{} has been vacuumed", old.location)));
            }
            Ok(Exchange {
                name: name.clone(),
                old: current,
                new: old.clone(),
                files: Vec::new(),
                is_append: false,
            })
        };
        let exchanges = for_each_file(&changes, exchange)
            .map_err(|error| error.at(format!("cannot restore version {version}")))?;
        let mut swap = self.swap(None)?;
        swap.work = Work::Restore(exchanges);
        Ok(swap)
    }

    /// Checks each partition that is in a folder of redeal's.
    pub(super) fn verify_own_folders(&self) -> Result<Verification> {
        let versions = self.own_versions()?;
        let written = versions
            .iter()
            .flat_map(Version::exchanges)
            .filter_map(|exchange| Some((exchange.new.as_ref()?, exchange)));
        // An exchange that points a partition back at a folder does not list the folder's files.
        let written: BTreeMap<_, _> = written
            .filter(|(new, exchange)| !exchange.files.is_empty() || !new.has_files())
            .map(|(new, exchange)| (&new.location, exchange))
            .filter(|(folder, _)| self.is_own_folder(folder))
            .collect();
        let names: BTreeSet<_> = written
            .values()
            .map(|exchange| exchange.name.as_str())
            .collect();
        let mut files = Vec::new();
        let mut findings = Vec::new();
        for entry in self.entries(&Vec::from_iter(names))?.into_values() {
            let Ok(folder) = entry.location() else {
                continue;
            };
            let Some(exchange) = written.get(&folder.to_string()) else {
                continue;
            };
            let expected = exchange.files.iter().map(|(path, size, rows)| ScanFile {
                rows: Some(*rows),
                ..ScanFile::plain(path.clone(), *size, None)
            });
            files.extend(expected);
            // The files of a folder that is gone are reported one by one.
            if matches!(&folder, Location::Local(path) if !path.exists()) {
                continue;
            }
            for file in files_in(&folder, &self.access)? {
                if exchange.files.iter().all(|(path, ..)| *path != file.path) {
                    let detail =
                        "redeal did not write it, but readers take it for part of the table";
                    findings.push(Finding {
                        problem: Problem::Added,
                        path: file.path,
                        detail: detail.into(),
                    });
                }
            }
        }
        let check = |file: &ScanFile| {
            self.access.check(&Location::from_text(&file.path)?)?;
            verify_file(file, || Ok(()))
        };
        findings.extend(for_each_file(&files, check)?.into_iter().flatten());
        Ok(Verification {
            files: Arc::new(ScanFiles {
                files,
                ..ScanFiles::clone(&self.source)
            }),
            findings,
        })
    }
}
