//! What the commits of other writers mean for a job.
//!
//! Each snapshot since the job's base is judged by itself, so a conflict that one leader finds is
//! found by every leader that looks later.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::Arc;

use redeal_common::{Error, ErrorKind, Result};

use super::removal::{Overlap, Replaced};
use super::{IcebergCommit, Read, Work};
use crate::iceberg::delete_index::DeleteIndex;
use crate::iceberg::history::COMPACTION;
use crate::iceberg::job_keys::VACUUM_CUTOFF;
use crate::iceberg::listing::Listing;
use crate::iceberg::manifest_writer::Status;
use crate::iceberg::manifests::{Content, Entry};
use crate::iceberg::metadata::{Metadata, Snapshot};
use crate::iceberg::properties::shown;
use crate::interface::JobOutput;

/// Why a job cannot commit on top of a table.
pub(super) enum Obstacle {
    /// The table has moved on in such a way that no offer of the job's is ever accepted.
    Conflict(Error),
    /// The job must make no further offer, but an earlier one may have been accepted, or may yet.
    Unsettled(Error),
}

/// What a job depends on.
pub(super) struct Judge<'a> {
    pub commit: &'a IcebergCommit,
    pub output: &'a JobOutput,
    pub replaced: Replaced,
    /// The data files that the job removes.
    pub removed: Vec<Arc<Entry>>,
}

impl IcebergCommit {
    /// Returns `None` if the current snapshot is not known to descend from the base.
    pub(super) fn snapshots_since_base<'t>(
        &self,
        table: &'t Metadata,
    ) -> Option<Vec<&'t Snapshot>> {
        let base = self.base.snapshot_id();
        let mut since = Vec::new();
        let mut lineage = table.lineage(table.current_snapshot_id);
        let mut reached = table.current_snapshot_id;
        while reached != base {
            let snapshot = lineage.next()?;
            reached = snapshot.parent_snapshot_id;
            since.push(snapshot);
        }
        since.reverse();
        Some(since)
    }

    pub(super) fn conflict(&self, cause: impl Display) -> Error {
        let table = &self.plan.pointer;
        Error::new(
            ErrorKind::Conflict,
            format!("conflict with another writer of {table}: {cause}"),
        )
        .with_hint("run the statement again, to work on the table as it is now")
    }
}

impl Judge<'_> {
    /// Judges the table as it is now, which has the id of the job's base and lacks the job.
    pub fn obstacle(&self, now: &Listing) -> Result<Option<Obstacle>> {
        let commit = self.commit;
        let table = &now.metadata;
        let unsettled = |cause| Ok(Some(Obstacle::Unsettled(commit.conflict(cause))));
        let Some(since) = commit.snapshots_since_base(table) else {
            return unsettled("the version that this job read was rolled back, or has expired");
        };
        let base = &commit.plan.base;
        if table.current_schema_id != base.current_schema_id
            || table.default_spec_id != base.default_spec_id
            || table.default_sort_order_id != base.default_sort_order_id
        {
            let cause = "its schema, partition spec or sort order has changed";
            return Ok(Some(Obstacle::Conflict(commit.conflict(cause))));
        }
        for snapshot in since {
            if let Some(cause) = self.conflict_with(snapshot, now)? {
                let cause = format!("version {} {cause}", snapshot.version());
                return Ok(Some(Obstacle::Conflict(commit.conflict(cause))));
            }
        }
        let ids = |own: &Metadata| (own.last_column_id, own.last_partition_id);
        if shown(table) != shown(base)
            || table.format_version != base.format_version
            || table.location != base.located().location
            || ids(table) != ids(base)
        {
            return unsettled("its definition or its properties have changed");
        }
        if let Work::Restore { snapshot_id } = commit.plan.work
            && table.snapshot(snapshot_id).is_none()
        {
            return unsettled("the version to restore has expired");
        }
        Ok(None)
    }

    /// Says what a snapshot has done that is in the job's way.
    fn conflict_with(&self, snapshot: &Snapshot, now: &Listing) -> Result<Option<String>> {
        let plan = &self.commit.plan;
        if snapshot.is_restoration() {
            return Ok(Some("restored an earlier one".into()));
        }
        let cutoff = snapshot
            .says(VACUUM_CUTOFF)
            .and_then(|own| own.parse().ok());
        if cutoff.is_some_and(|cutoff: i64| self.output.started_ms <= cutoff)
            && !matches!(plan.work, Work::Vacuum { .. })
        {
            return Ok(Some(
                "is a VACUUM that may have deleted this job's files".into(),
            ));
        }
        let replaces_all = matches!(plan.work, Work::Replace);
        let is_blind = self.removed.is_empty()
            && self.output.replaced.is_none()
            && self.output.read.is_empty()
            && plan.reads.is_empty();
        if is_blind && !replaces_all {
            return Ok(None);
        }
        let changes = now.of_other(snapshot)?.changes()?;
        if let Some(path) = self.changed_file(&changes, now)? {
            return Ok(Some(format!("changed {path}, which this job changes too")));
        }
        let changes_rows = snapshot.says("operation") != Some(COMPACTION);
        let reads = Vec::from_iter(plan.reads.iter().map(Read::to_condition));
        for entry in &changes {
            let mut is_in_the_way = replaces_all
                || self.replaced.overlap(now, entry)? != Overlap::Outside
                || self.is_in_read_partition(entry, now)?;
            for condition in reads.iter().filter(|_| changes_rows) {
                is_in_the_way |= now.may_meet(entry, condition)?;
            }
            if is_in_the_way {
                let verb = match entry.status {
                    Status::Deleted => "removed",
                    _ => "added",
                };
                return Ok(Some(format!(
                    "{verb} {}, among the rows that this job read or replaces",
                    entry.path
                )));
            }
        }
        Ok(None)
    }

    /// Finds a file that the job removes, and that some changes remove or delete rows from.
    fn changed_file(&self, changes: &[Arc<Entry>], now: &Listing) -> Result<Option<&str>> {
        let mut gone = HashSet::new();
        let mut deletes = DeleteIndex::default();
        for entry in changes {
            if entry.status == Status::Deleted {
                gone.insert(&entry.path);
            } else if entry.content != Content::Data {
                deletes.add(entry, &now.metadata)?;
            }
        }
        let is_changed = |own: &&Arc<Entry>| {
            gone.contains(&own.path) || deletes.applying_to(own).next().is_some()
        };
        let changed = self.removed.iter().find(is_changed);
        Ok(changed.map(|own| own.path.as_str()))
    }

    fn is_in_read_partition(&self, entry: &Entry, now: &Listing) -> Result<bool> {
        if self.output.read.is_empty() {
            return Ok(false);
        }
        let Ok(Some(values)) = now.place(&entry.partition) else {
            return Ok(true);
        };
        let partition = [now.partitions()?.spell(&values)?];
        let mut filters = self.output.read.iter();
        Ok(filters.any(|filter| filter(&partition).contains(&true)))
    }
}
