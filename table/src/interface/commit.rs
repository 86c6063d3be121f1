//! The commit of a planned write.
//!
//! A [`CommitHandle`] is data. A leader stores it with the job's plan, so that any later leader can
//! commit the job, even one whose commit has begun. Committing a job again never changes the table
//! a second time.

use std::collections::BTreeSet;

use redeal_common::{Error, ErrorKind, JobId, RemovedFiles, Result};
use redeal_proto::StoredWrite;
use redeal_storage::{Access, Location};
use serde::{Deserialize, Serialize};

use super::{Partition, PartitionFilter, Partitioning, Receipt, RowIdSet};

/// The name of the receipt in the folder of an export, by which a `VACUUM` knows such a folder.
pub(crate) const EXPORT_RECEIPT: &str = "_receipt.json";

/// All that a table's format needs to commit one job, apart from what the job's tasks report.
pub trait CommitHandle: Send + Sync {
    /// Returns the folder below which the job's files are written.
    fn folder(&self) -> &Location;

    /// Returns the table's partition columns.
    fn partitioning(&self) -> &Partitioning;

    /// Describes the commit for `EXPLAIN`. `replaced` names the partitions of an overwrite.
    fn describe(&self, table: &str, replaced: Option<&str>) -> String;

    /// Returns the format's part of the job's stored plan, from which
    /// [`restore_commit`](crate::restore_commit) makes the handle again.
    fn store(&self) -> Result<StoredWrite>;

    /// Says whether the job needs its [`Self::folder`]. A new table's may not be known yet.
    fn has_files(&self) -> bool {
        true
    }

    /// Does what must be done before the job's first task runs. It may be called more than once.
    fn open(&self, _job: JobId, _transaction: Option<&str>) -> Result<()> {
        Ok(())
    }

    /// Counts, for the ledger, the rows of the files that the commit compacts or removes some rows
    /// from. The files of partitions that are replaced whole do not count.
    fn removed_files(&self, _removed_rows: &RowIdSet) -> Result<RemovedFiles> {
        Ok(RemovedFiles::default())
    }

    /// Makes the job's output part of the table in one step, and then does what follows a commit.
    fn commit(&self, output: &JobOutput, access: &Access) -> CommitOutcome;
}

/// How a commit has ended.
pub enum CommitOutcome {
    /// The table holds the job's files.
    Committed(Committed),
    /// Another job with the same key committed first, as this version.
    AlreadyDone(u64),
    /// It is certain that the job did not commit, and that it never will.
    Rejected(Error),
    /// The table may refer to the job's files, now or later. The error says what is known.
    InDoubt(Error),
}

impl CommitOutcome {
    /// Says whether the job's files may be deleted. Once a commit has begun, nothing else does.
    pub fn frees_files(&self) -> bool {
        match self {
            Self::Rejected(_) | Self::AlreadyDone(_) => true,
            Self::Committed(_) | Self::InDoubt(_) => false,
        }
    }

    /// Classes an error by its kind. Only [`ErrorKind::CommitUnknown`] leaves a doubt.
    pub fn of_failure(error: Error) -> Self {
        if error.kind == ErrorKind::CommitUnknown {
            Self::InDoubt(error)
        } else {
            Self::Rejected(error)
        }
    }
}

/// What has become of a request that a catalog point to a table's new metadata.
pub(crate) enum Offer {
    Accepted,
    /// The request is no longer under way. A later look shows whether it had an effect.
    Refused(Error),
    /// The request may have had its effect, or may yet.
    Unanswered(Error),
}

/// A commit that has taken place, with the results of what followed it.
#[derive(Default)]
pub struct Committed {
    /// The table's new version. An export has none.
    pub version: Option<u64>,
    /// What went wrong after the commit, without undoing it.
    pub warnings: Vec<String>,
    /// A statement that the table wants run next, such as a compaction.
    pub follow_up: Option<String>,
    /// For a `VACUUM`, the files that it deleted, or the error that stopped it.
    pub vacuumed: Option<Result<Vec<Location>>>,
    /// What the commit did with files that the job did not write.
    pub relisted: Relisted,
}

/// The existing files that a `CONVERT TO DELTA` or a `RESTORE` puts into a table or takes out.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Relisted {
    /// The number of files that join the table.
    pub files_added: usize,
    /// The number of live rows in those files.
    pub rows_added: u64,
    /// The number of live rows in the files that leave the table.
    pub rows_removed: u64,
}

/// What a job's tasks have produced, and what the job depends on.
pub struct JobOutput {
    /// The job's id, by which it recognises its own commit.
    pub job: JobId,
    /// When the job began, in milliseconds since 1970. None of its files is older.
    pub started_ms: i64,
    /// The files that the job wrote.
    pub added: Vec<NewFile>,
    /// The files that the job wrote for the table's change data feed.
    pub change_data: Vec<NewFile>,
    /// The rows that the job removes from the base version.
    pub removed_rows: RowIdSet,
    /// What the job does to single rows, if it has looked for changes.
    pub row_changes: Option<RowChanges>,
    /// For an overwrite, the partitions whose files are removed.
    pub replaced: Option<BTreeSet<Partition>>,
    /// The partitions of the table that the job read. Another writer's change to one is a conflict.
    pub read: Vec<PartitionFilter>,
    /// Whether an overwrite is refused if it leaves a partition with fewer rows.
    pub row_count_guard: bool,
    /// The id of the job's key. A table takes at most one commit with it.
    pub transaction: Option<String>,
    /// The receipt that is stored with the commit.
    pub receipt: Receipt,
    /// Whether an earlier leader began this commit. That leader may have finished it, or may yet.
    pub resumed: bool,
}

/// How many rows a statement such as `MERGE` changes.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowChanges {
    /// The new rows that take the place of no stored row.
    pub inserted: u64,
    /// The new rows that take the place of one.
    pub updated: u64,
    /// The stored rows whose place no row takes.
    pub deleted: u64,
}

/// A data file that a job wrote.
#[derive(Clone, Debug)]
pub struct NewFile {
    /// The file's path below the [`CommitHandle::folder`].
    pub path: String,
    /// The partition of the file's rows.
    pub partition: Partition,
    /// The file's size in bytes.
    pub size: u64,
    /// The number of the file's rows.
    pub rows: u64,
    /// The bounds and NULL counts of the file's columns, as JSON.
    pub stats: String,
}
