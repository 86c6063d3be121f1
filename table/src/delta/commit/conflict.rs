//! What another writer's entry means for a job. Every leader that commits the job must judge it
//! alike.

use std::collections::HashSet;

use redeal_common::{Error, ErrorKind, Result};

use super::{Commit, Outcome, Verdict};
use crate::delta::column_mapping::logged_partitioning;
use crate::delta::history::vacuum_cutoff;
use crate::delta::log::{Action, FileAction, uri_to_path};
use crate::interface::{Partition, ScanFile, only_partitions};

impl Commit {
    /// Judges an entry that is in the log. Returns `None` if the job may go on to the next version.
    pub(super) fn verdict(&self, version: u64, entry: &[Action]) -> Option<Verdict> {
        let mut infos = entry
            .iter()
            .filter_map(|action| action.commit_info.as_ref());
        let mut keys = entry.iter().filter_map(|action| action.txn.as_ref());
        if infos.any(|info| info["redeal"]["job_id"] == self.job.to_string()) {
            Some(Verdict::Done(Outcome::Committed(version)))
        } else if keys.any(|txn| Some(&txn.app_id) == self.transaction.as_ref()) {
            Some(Verdict::Done(Outcome::Skipped(version)))
        } else {
            self.check_no_conflict(version, entry)
                .err()
                .map(Verdict::Lost)
        }
    }

    fn check_no_conflict(&self, version: u64, entry: &[Action]) -> Result<()> {
        if self.target.base.is_none() {
            return Err(self.conflict("it was created in the meantime"));
        }
        let redefines = |action: &Action| action.meta_data.is_some() || action.protocol.is_some();
        if entry.iter().any(redefines) {
            return Err(self.conflict(format!(
                "version {version} changed its schema, properties or protocol"
            )));
        }
        let changes_files = |action: &Action| action.add.is_some() || action.remove.is_some();
        if self.edit.replaces_table && entry.iter().any(changes_files) {
            return Err(self.conflict(format!(
                "version {version} changed the rows that this job replaces"
            )));
        }
        self.check_not_vacuumed(version, entry)?;
        let touched = self.touched_files()?;
        self.check_files_stay(version, entry, &touched)?;
        self.check_partitions_stay(version, entry, &touched)
    }

    /// Fails if the entry announces a `VACUUM` that may delete files which the job commits.
    fn check_not_vacuumed(&self, version: u64, entry: &[Action]) -> Result<()> {
        let is_vacuum = self.edit.vacuum.is_some();
        // A restore brings back files of any age.
        let is_restore = self.edit.metadata.is_some() || !self.edit.adopted.is_empty();
        let mut cutoffs = entry
            .iter()
            .filter_map(|action| vacuum_cutoff(action.commit_info.as_ref()?));
        if cutoffs.any(|cutoff| (self.started_ms <= cutoff && !is_vacuum) || is_restore) {
            return Err(self.conflict(format!(
                "the VACUUM of version {version} may have deleted this job's files"
            )));
        }
        Ok(())
    }

    /// Fails if the entry removes one of the files that the job changes.
    fn check_files_stay(
        &self,
        version: u64,
        entry: &[Action],
        touched: &[&ScanFile],
    ) -> Result<()> {
        if touched.is_empty() {
            return Ok(());
        }
        let root = &self.target.definition.root;
        let paths: HashSet<_> = touched.iter().map(|file| file.path.as_str()).collect();
        for file in entry.iter().filter_map(|action| action.remove.as_ref()) {
            if paths.contains(&*uri_to_path(root, &file.path)?.to_string()) {
                return Err(self.conflict(format!(
                    "version {version} changed {}, which this job changes too",
                    file.path
                )));
            }
        }
        Ok(())
    }

    /// Fails if the entry adds or removes a file in a partition that the job read or replaces.
    fn check_partitions_stay(
        &self,
        version: u64,
        entry: &[Action],
        touched: &[&ScanFile],
    ) -> Result<()> {
        let own = self.edit.reads_own_partitions.then(|| {
            let added = self.added.iter().map(|file| &file.partition);
            let removed = touched.iter().map(|file| &file.partition);
            only_partitions(added.chain(removed).cloned().collect())
        });
        let filters: Vec<_> = self.read.iter().chain(&self.replaced).chain(&own).collect();
        if filters.is_empty() {
            return Ok(());
        }
        let mut changed = Vec::new();
        for action in entry {
            if let Some(file) = action.add.as_ref().or(action.remove.as_ref()) {
                changed.push(self.partition_of(version, file)?);
            }
        }
        let partitioning = &self.target.definition.partitioning;
        for filter in filters {
            if let Some(at) = filter(&changed).iter().position(|ours| *ours) {
                return Err(self.conflict(format!(
                    "version {version} changed {}, which this job read or replaces",
                    partitioning.describe(&changed[at])
                )));
            }
        }
        Ok(())
    }

    /// Returns the partition of another writer's file. A `remove` that states none is a conflict.
    fn partition_of(&self, version: u64, file: &FileAction) -> Result<Partition> {
        if file.partition_values.is_none() {
            return Err(self.conflict(format!("version {version} removed {}", file.path)));
        }
        logged_partitioning(&self.target.definition).respell(|name| file.partition_value(name))
    }

    pub(super) fn conflict(&self, cause: impl std::fmt::Display) -> Error {
        let table = &self.target.definition.root;
        Error::new(
            ErrorKind::Conflict,
            format!("conflict with another writer of {table}: {cause}"),
        )
        .with_hint("run the statement again, to work on the table as it is now")
    }
}
