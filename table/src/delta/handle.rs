//! The commit handle of a Delta table.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use redeal_common::{Error, ErrorKind, RemovedFiles, Result};
use redeal_proto::{BaseVersion, StoredWrite, required};
use redeal_storage::{Access, Location};

use super::commit::{Commit, Outcome, TableChange};
use super::edit::Edit;
use super::post_commit::{after_commit, finish_vacuum};
use super::properties::PostCommitSettings;
use super::removed_files;
use super::snapshot::Snapshot;
use super::vacuum::Vacuum;
use crate::interface::{
    CommitHandle, CommitOutcome, Committed, Definition, JobOutput, Partition, Partitioning,
    RowCounts, RowIdSet, check_row_counts, only_partitions,
};

pub(super) struct DeltaCommit {
    /// What the table will be after the commit.
    pub definition: Definition,
    /// The version that the job planned against, or `None` if the job creates the table.
    pub base: Option<Arc<Snapshot>>,
    /// What the log calls the commit, unless it is a plain write or creates the table.
    pub operation: Option<String>,
    pub edit: Edit,
}

impl DeltaCommit {
    /// Reads a stored handle, and opens the version that its job planned against again.
    pub fn restore(stored: &StoredWrite, access: &Access) -> Result<Self> {
        let root = Location::from_text(&stored.root)?;
        let base = stored
            .base
            .as_ref()
            .map(|base| reopen(&root, base, access))
            .transpose()?;
        let definition = match &stored.definition {
            Some(definition) => Definition::restore(root, definition)?,
            None => {
                let base = required(base.as_ref(), "target")?;
                base.check_writable()?;
                base.definition.clone()
            }
        };
        let edit = if stored.edit.is_empty() {
            Edit::default()
        } else {
            serde_json::from_str(&stored.edit).map_err(Error::internal)?
        };
        Ok(Self {
            definition,
            base,
            operation: stored.operation.clone(),
            edit,
        })
    }

    fn table_change(&self) -> TableChange {
        TableChange {
            definition: self.definition.clone(),
            base: self.base.clone(),
        }
    }

    /// The counts are those of the planned version. A commit since then that changed them is a
    /// conflict.
    fn guard_row_counts(&self, output: &JobOutput) -> Result<()> {
        let (Some(base), Some(replaced)) = (&self.base, &output.replaced) else {
            return Ok(());
        };
        let mut counts = BTreeMap::<Partition, RowCounts>::new();
        for old in &base.source.files {
            if replaced.contains(&old.partition) {
                let rows = base.live_rows(old)?;
                counts.entry(old.partition.clone()).or_default().before += rows;
            }
        }
        for new in &output.added {
            counts.entry(new.partition.clone()).or_default().after += new.rows;
        }
        check_row_counts(&self.definition.partitioning, counts)
    }

    /// Does all that comes before the first put. A `VACUUM` lists the table's folder.
    fn prepare(&self, output: &JobOutput) -> Result<(Commit, Option<Vacuum>)> {
        if output.row_count_guard {
            self.guard_row_counts(output)?;
        }
        let list = |retention_ms| Vacuum::for_job(self.folder(), output, retention_ms);
        let vacuum = self.edit.vacuum.map(list).transpose()?;
        let commit = Commit {
            job: output.job,
            started_ms: output.started_ms,
            target: self.table_change(),
            operation: self.operation.clone(),
            added: output.added.clone(),
            change_data: output.change_data.clone(),
            edit: self.edit.clone(),
            removed_rows: output.removed_rows.clone(),
            row_changes: output.row_changes,
            replaced: output.replaced.clone().map(only_partitions),
            read: output.read.clone(),
            transaction: output.transaction.clone(),
            receipt: output.receipt.to_json()?,
            resumed: output.resumed,
        };
        Ok((commit, vacuum))
    }

    fn follow_commit(
        &self,
        version: u64,
        output: &JobOutput,
        vacuum: Option<Vacuum>,
        access: &Access,
    ) -> Committed {
        let properties = self.edit.properties_after(&self.definition);
        let mut settings = match properties.and_then(|all| PostCommitSettings::of(&all)) {
            Ok(settings) => settings,
            // Planning checks the properties, but an earlier release may have planned the job.
            Err(error) => {
                return Committed {
                    version: Some(version),
                    warnings: vec![format!(
                        "warning: no manifest or checkpoint was written: {error}"
                    )],
                    vacuumed: vacuum.map(|_| Err(error)),
                    ..Committed::default()
                };
            }
        };
        // Only new rows can make a compaction due. This also keeps one from following another.
        if self.edit.keeps_rows || output.added.is_empty() {
            settings.compact_to = None;
        }
        // The kernel may panic while it writes a checkpoint, and that must not hide the commit.
        let follow = AssertUnwindSafe(|| after_commit(self.folder(), version, &settings, access));
        let mut committed = catch_unwind(follow).unwrap_or_else(|panic| Committed {
            version: Some(version),
            warnings: vec![format!("warning: {}", Error::from_panic(panic.as_ref()))],
            ..Committed::default()
        });
        committed.relisted = self.edit.relisted;
        let log_cutoff = settings
            .log_retention_ms
            .map(|retention_ms| output.started_ms - retention_ms);
        committed.vacuumed = vacuum.map(|vacuum| finish_vacuum(&vacuum, log_cutoff, access));
        committed
    }
}

fn reopen(root: &Location, base: &BaseVersion, access: &Access) -> Result<Arc<Snapshot>> {
    match Snapshot::open(root, Some(base.version), access)? {
        Some(snapshot) if snapshot.id == base.table_id => Ok(Arc::new(snapshot)),
        _ => Err(Error::new(
            ErrorKind::Conflict,
            format!("{root} was dropped or replaced by another table"),
        )),
    }
}

impl CommitHandle for DeltaCommit {
    fn folder(&self) -> &Location {
        &self.definition.root
    }

    fn partitioning(&self) -> &Partitioning {
        &self.definition.partitioning
    }

    fn describe(&self, table: &str, replaced: Option<&str>) -> String {
        match (replaced, &self.operation) {
            (Some(replaced), _) => format!("replace {replaced}"),
            (None, Some(operation)) => format!("{operation} of {table}"),
            (None, None) if self.base.is_none() => format!("create {table}"),
            (None, None) => format!("append to {table}"),
        }
    }

    fn store(&self) -> Result<StoredWrite> {
        Ok(StoredWrite {
            format: super::NAME.into(),
            root: self.folder().text()?,
            base: self.base.as_ref().map(|base| BaseVersion {
                table_id: base.id.clone(),
                version: base.version,
            }),
            definition: self
                .table_change()
                .is_redefined()
                .then(|| self.definition.store()),
            operation: self.operation.clone(),
            edit: serde_json::to_string(&self.edit).map_err(Error::internal)?,
            ..StoredWrite::default()
        })
    }

    fn removed_files(&self, removed_rows: &RowIdSet) -> Result<RemovedFiles> {
        match &self.base {
            Some(base) => removed_files::count(base, &self.edit, removed_rows),
            None => Ok(RemovedFiles::default()),
        }
    }

    fn commit(&self, output: &JobOutput, access: &Access) -> CommitOutcome {
        let (commit, vacuum) = match self.prepare(output) {
            Ok(prepared) => prepared,
            Err(error) if output.resumed => {
                return CommitOutcome::InDoubt(Error::in_doubt(output.job, error));
            }
            Err(error) => return CommitOutcome::Rejected(error),
        };
        match commit.run() {
            Ok(Outcome::Committed(version)) => {
                CommitOutcome::Committed(self.follow_commit(version, output, vacuum, access))
            }
            Ok(Outcome::Skipped(version)) => CommitOutcome::AlreadyDone(version),
            Err(error) => CommitOutcome::of_failure(error),
        }
    }
}
