//! A write to a metastore table while it is being planned.

use std::sync::Arc;

use redeal_common::{Error, JobId, Result};
use redeal_storage::{Location, job_folder};

use super::handle::HiveCommit;
use super::table::HiveTable;
use crate::interface::{
    CommitHandle, Definition, FileSpec, Footers, PendingWrite, Repair, Table, Target, WriteIntent,
    all_partitions, only_partitions,
};

struct HiveWrite {
    table: Arc<HiveTable>,
    /// The job's own folder, to which partitions will point.
    folder: Location,
}

/// Starts the write that creates a table which the metastore does not have yet.
pub(crate) fn begin_creation(table: HiveTable, job: JobId) -> Result<Target> {
    table.check_writable()?;
    begin_write(Arc::new(table), job)
}

pub(super) fn begin_write(table: Arc<HiveTable>, job: JobId) -> Result<Target> {
    let folder = job_folder(&table.definition.root, job, table.statement.restarts);
    table.access.check(&folder)?;
    table.definition.check()?;
    let files = FileSpec {
        folder: folder.clone(),
        is_orc: table.entry.is_orc(),
        legacy_encoding: true,
        folders_hold_values: false,
        max_lengths: table.entry.max_lengths(),
    };
    let base = (!table.is_new).then(|| Arc::clone(&table) as Arc<dyn Table>);
    Ok(Target::new(
        table.definition.clone(),
        base,
        files,
        HiveWrite { table, folder },
    ))
}

impl PendingWrite for HiveWrite {
    fn into_commit(
        self: Box<Self>,
        definition: Definition,
        intent: WriteIntent,
    ) -> Result<Box<dyn CommitHandle>> {
        let table = &self.table;
        let (operation, swap) = match intent {
            WriteIntent::Create => ("CREATE TABLE", table.swap(None)?),
            WriteIntent::Insert { only_partition } => {
                let candidates = match only_partition {
                    Some(partition) => only_partitions([partition].into()),
                    None => all_partitions(),
                };
                let operation = if table.is_new {
                    "CREATE TABLE AS SELECT"
                } else {
                    "WRITE"
                };
                (operation, table.swap(Some(&candidates))?)
            }
            WriteIntent::Vacuum { retention_ms } => ("VACUUM", table.vacuuming(retention_ms)?),
            WriteIntent::Restore {
                version,
                partitions,
            } => ("RESTORE", table.restoring(version, partitions.as_ref())?),
            WriteIntent::ChangeRows { .. }
            | WriteIntent::Alter { .. }
            | WriteIntent::Compact { .. } => {
                return Err(Error::internal(
                    "a metastore table takes only whole partitions",
                ));
            }
        };
        Ok(Box::new(HiveCommit {
            files: Definition {
                root: self.folder,
                ..definition
            },
            operation: operation.into(),
            swap,
        }))
    }

    fn footers(&self, session_zone: &str) -> Result<Footers> {
        self.table.footers(session_zone)
    }

    fn only_overwrites(&self) -> bool {
        true
    }

    fn pending_repair(&self, name: &str) -> Result<Option<Repair>> {
        self.table.unfinished_swap(name)
    }
}
