//! What a write does to each partition, once its files and what it read have been checked.

use std::collections::{BTreeMap, BTreeSet};

use redeal_common::{Error, Result};
use redeal_storage::{Access, Location, for_each_file};

use super::append::{self, PartitionFiles};
use super::commit::Swap;
use super::entry::MetastoreEntry;
use super::log::{Exchange, State, Version};
use super::table::HiveTable;
use super::wire::Pairs;
use crate::files::files_in;
use crate::interface::{JobOutput, Partition, RowCounts, check_row_counts};

impl Swap {
    /// Returns an exchange for each partition that the job replaces or adds rows to. `top` is the
    /// job's folder, and `others` are the versions that were put since the job was planned.
    pub(super) fn exchanges(
        &self,
        table: &HiveTable,
        job: &JobOutput,
        top: &Location,
        others: &[Version],
    ) -> Result<Vec<Exchange>> {
        let mut written = BTreeMap::<_, Vec<_>>::new();
        for file in &job.added {
            written.entry(&file.partition).or_default().push(file);
        }
        let replaced = job.replaced.clone().unwrap_or_default();
        let mut changed = replaced.clone();
        changed.extend(written.keys().copied().cloned());
        let names = Vec::from_iter(metastore_names(table, &changed)?);
        let (overwritten, appended): (Vec<_>, Vec<_>) = names
            .iter()
            .partition(|(partition, _)| replaced.contains(*partition));

        let replaced_names = overwritten.iter().map(|(_, name)| name.as_str());
        let mut states = self.unchanged(table, job, replaced_names.collect(), others)?;
        // Rows are added to a partition that the job has not read as that partition is now.
        let appended = appended.iter().map(|(_, name)| name.as_str());
        let unread = Vec::from_iter(appended.filter(|name| !states.contains_key(*name)));
        states.extend(table.states(&unread)?);
        check_folder(job, top, &table.access)?;

        let files_of = |partition| written.get(partition).map_or(&[][..], Vec::as_slice);
        if job.row_count_guard {
            let counts = for_each_file(&overwritten, |(partition, name)| {
                let old = states.get(name).filter(|old| !old.listing.is_empty());
                let after = files_of(*partition).iter().map(|file| file.rows).sum();
                let before = old.map_or(Ok(0), |old| table.rows_in(name, &old.entry))?;
                Ok(((*partition).clone(), RowCounts { before, after }))
            })?;
            check_row_counts(&table.source.partitioning, counts.into_iter().collect())?;
        }
        for_each_file(&names, |(partition, name)| {
            let old = states.get(name);
            let is_append = !replaced.contains(*partition);
            let mut new = PartitionFiles::written(table, top, partition, files_of(*partition))?;
            if let Some(old) = old.filter(|_| is_append) {
                new = append::with_old_files(table, job.job, top, name, old, new)?;
            }
            let entry = self.entry_for(table, partition, &new)?;
            Ok(Exchange {
                name: name.clone(),
                old: old.cloned(),
                new: Some(table.state(name, &entry)?),
                files: new.files,
                is_append,
            })
        })
    }

    /// Returns the states of the partitions that the job read or replaces. Fails if one of them has
    /// changed since the job was planned.
    fn unchanged<'a>(
        &'a self,
        table: &'a HiveTable,
        job: &JobOutput,
        mut names: BTreeSet<&'a str>,
        others: &[Version],
    ) -> Result<BTreeMap<String, State>> {
        names.extend(self.read.keys().map(String::as_str));
        for filter in &job.read {
            names.extend(table.names_in(filter)?);
        }
        let states = table.states(&Vec::from_iter(names.iter().copied()))?;
        let swapped: BTreeSet<_> = others
            .iter()
            .flat_map(Version::exchanges)
            .map(|exchange| exchange.name.as_str())
            .collect();
        let is_unchanged = |name: &str| {
            let seen = self.read.get(name).or(self.watched.get(name));
            match (states.get(name), seen) {
                (None, _) => !self.names.contains(name),
                (Some(state), Some(seen)) => state.fingerprint() == *seen,
                (Some(state), None) => {
                    let altered = state
                        .entry
                        .parameter("transient_lastDdlTime")
                        .and_then(|seconds| seconds.parse::<i64>().ok());
                    self.names.contains(name)
                        && !swapped.contains(name)
                        && altered <= Some(job.started_ms / 1000)
                }
            }
        };
        match names.iter().find(|name| !is_unchanged(name)) {
            Some(name) => Err(self.conflict(format!(
                "{} has changed, which this job read or replaces",
                table.describe(name)
            ))),
            None => Ok(states),
        }
    }

    /// Returns the entry that points a partition at its new files.
    fn entry_for(
        &self,
        table: &HiveTable,
        partition: &Partition,
        PartitionFiles { folder, files }: &PartitionFiles,
    ) -> Result<MetastoreEntry> {
        let total_size: u64 = files.iter().map(|(_, size, _)| size).sum();
        let total_rows: u64 = files.iter().map(|(_, _, rows)| rows).sum();
        let statistics = Pairs::from([
            ("numFiles".into(), files.len().to_string()),
            ("totalSize".into(), total_size.to_string()),
            ("numRows".into(), total_rows.to_string()),
            (
                "COLUMN_STATS_ACCURATE".into(),
                r#"{"BASIC_STATS":"true"}"#.into(),
            ),
        ]);
        let entry = if table.is_partitioned() {
            let values = table.spelled(partition);
            table.entry.new_partition(&self.handle, &values)
        } else {
            table.entry.clone()
        };
        let location = table.spell_location(folder)?;
        Ok(entry.at(&location).with_parameters(&statistics))
    }
}

impl HiveTable {
    /// Returns the present states of the named partitions that exist.
    pub(super) fn states(&self, names: &[&str]) -> Result<BTreeMap<String, State>> {
        let entries = Vec::from_iter(self.entries(names)?);
        let states = for_each_file(&entries, |(name, entry)| {
            Ok((name.clone(), self.state(name, entry)?))
        })?;
        Ok(states.into_iter().collect())
    }

    /// Returns a folder as the metastore is told of it.
    pub(super) fn spell_location(&self, folder: &Location) -> Result<String> {
        if let Location::Local(_) = folder {
            return Ok(format!("file:{}", folder.text()?.trim_end_matches('/')));
        }
        // The table's own spelling of its scheme is the one that its readers know.
        match self.source.location {
            Location::Local(_) => folder.text(),
            Location::Object { .. } => folder.text_like(&self.entry.location_text()),
        }
    }
}

/// Returns the name that each of the partitions has in the metastore, or will get there.
pub(super) fn metastore_names<'a>(
    table: &'a HiveTable,
    partitions: &'a BTreeSet<Partition>,
) -> Result<BTreeMap<&'a Partition, String>> {
    let mut names = BTreeMap::new();
    for (name, partition) in table.names()? {
        if !partitions.contains(partition) {
            continue;
        }
        if let Some(other) = names.insert(partition, name.clone()) {
            return Err(Error::data(format!(
                "the partitions {other} and {name} have the same values"
            ))
            .with_hint("drop one of them"));
        }
    }
    for partition in partitions {
        names
            .entry(partition)
            .or_insert_with(|| table.name_of(&table.spelled(partition)));
    }
    Ok(names)
}

/// Readers take every file in a folder, so the job's must hold exactly those that were accepted.
fn check_folder(job: &JobOutput, folder: &Location, access: &Access) -> Result<()> {
    let mut accepted: BTreeMap<_, _> = job
        .added
        .iter()
        .map(|file| (folder.join(&file.path).to_string(), file.size))
        .collect();
    for file in files_in(folder, access)? {
        match accepted.remove(&file.path) {
            Some(size) if size == file.size => {}
            // An attempt of an earlier build wrote this file, before the job started over.
            None if file.has_digest() && file.path.contains(&format!("/part-{}-", job.job)) => {
                Location::from_text(&file.path)?.remove()?
            }
            _ => {
                return Err(Error::data(format!(
                    "{} is not a file that the job wrote",
                    file.path
                )));
            }
        }
    }
    match accepted.pop_first() {
        Some((path, _)) => Err(Error::data(format!("{path} was written, but is gone"))),
        None => Ok(()),
    }
}
