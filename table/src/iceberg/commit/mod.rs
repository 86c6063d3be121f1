//! The commit of a job to an Iceberg table.
//!
//! A job looks at the table, writes a snapshot on top of the current one, and offers it to the
//! table's pointer. Whatever else than a yes comes back, it looks again: first for its own snapshot,
//! and then for conflicts in the snapshots that others have made since it was planned.
//!
//! An offer holds only while the table is as its writer saw it. Of all the offers that a job's
//! leaders have made, at most one is therefore accepted.

mod attempts;
mod conflict;
mod reads;
mod removal;
mod snapshot;

use std::sync::Arc;

use redeal_common::{Error, RemovedFiles, Result};
use redeal_proto::StoredWrite;
use redeal_storage::{Access, Location};
use serde::{Deserialize, Serialize};

use super::listing::Listing;
use super::metadata::{Metadata, location_of};
use super::pointer::Pointer;
use super::updates::Update;
use crate::interface::{CommitHandle, CommitOutcome, JobOutput, Partitioning, RowIdSet};
pub(super) use reads::Read;
pub(super) use removal::of_earlier_spec;

/// All that is known of a commit before the job's tasks run. A leader stores it.
#[derive(Serialize, Deserialize)]
pub(super) struct Plan {
    pub pointer: Pointer,
    /// The table that the job planned against, with only that snapshot, or else the new table.
    pub base: Metadata,
    pub is_new: bool,
    /// The changes to the table's definition.
    pub updates: Vec<Update>,
    pub work: Work,
    /// What the history calls the statement.
    pub operation: String,
    /// The rows of the table that the job has read.
    pub reads: Vec<Read>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    /// The table is created without a snapshot.
    Create,
    /// The job adds files, and removes those whose rows it changes or whose partitions it replaces.
    Rows,
    /// The job writes no rows. It may drop partitions.
    Alter,
    /// The job's files hold the rows of the base's files at these positions.
    Compact(Vec<u32>),
    /// The job's files take the place of all others.
    Replace,
    Vacuum {
        retention_ms: i64,
    },
    /// The job's snapshot has the files of this one, which becomes its parent. A file that came
    /// back in any other way could be deleted by another engine's expiry.
    Restore {
        snapshot_id: i64,
    },
}

pub(super) struct IcebergCommit {
    plan: Plan,
    /// The snapshot that the job planned against.
    base: Arc<Listing>,
    /// The table's definition after the commit.
    after: Listing,
    folder: Location,
    partitioning: Partitioning,
}

impl IcebergCommit {
    /// `base` is the listing of the plan's base, if the caller has it.
    pub fn new(plan: Plan, base: Option<Arc<Listing>>, access: &Access) -> Result<Self> {
        let located = plan.base.located();
        let after = Listing::new(Arc::new(located.updated(&plan.updates)), None, None, access)?;
        let hidden = after.partitions().map(|own| own.hidden.clone());
        Ok(Self {
            folder: location_of(&located.own_data_folder())?,
            base: match base {
                Some(base) => base,
                None => Arc::new(Listing::latest(Arc::new(located), access)?),
            },
            partitioning: hidden.unwrap_or_default(),
            after,
            plan,
        })
    }

    pub fn restore(stored: &StoredWrite, access: &Access) -> Result<Self> {
        let plan = serde_json::from_str(&stored.edit).map_err(Error::internal)?;
        Self::new(plan, None, access)
    }
}

impl CommitHandle for IcebergCommit {
    fn folder(&self) -> &Location {
        &self.folder
    }

    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn describe(&self, table: &str, replaced: Option<&str>) -> String {
        match (replaced, self.plan.operation.as_str()) {
            (Some(replaced), _) => format!("replace {replaced}"),
            _ if self.plan.is_new => format!("create {table}"),
            (None, "WRITE") => format!("append to {table}"),
            (None, operation) => format!("{operation} of {table}"),
        }
    }

    fn store(&self) -> Result<StoredWrite> {
        Ok(StoredWrite {
            format: super::NAME.into(),
            root: self.folder.text()?,
            edit: serde_json::to_string(&self.plan).map_err(Error::internal)?,
            ..StoredWrite::default()
        })
    }

    fn has_files(&self) -> bool {
        !matches!(self.plan.work, Work::Create)
    }

    fn removed_files(&self, removed_rows: &RowIdSet) -> Result<RemovedFiles> {
        let files = self.rewritten_files(removed_rows)?;
        let mut rows = 0;
        if !files.is_empty() {
            rows = self.base.live_rows(&files)?.iter().sum();
        }
        Ok(RemovedFiles {
            rows,
            rows_kept_in_place: 0,
        })
    }

    fn commit(&self, output: &JobOutput, access: &Access) -> CommitOutcome {
        attempts::commit(self, output, access)
    }
}
