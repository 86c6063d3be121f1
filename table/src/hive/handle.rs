//! The commit handle of a metastore table.

use redeal_common::{Error, JobId, Result};
use redeal_proto::{StoredWrite, required};
use redeal_storage::{Access, Location};

use super::append;
use super::commit::{Attempt, Swap};
use crate::interface::{
    CommitHandle, CommitOutcome, Definition, JobOutput, Partitioning, TableFormat,
};

/// The format of a metastore's tables of plain files.
pub(crate) struct Hive;

impl TableFormat for Hive {
    fn name(&self) -> &'static str {
        "hive"
    }

    fn restore_commit(&self, stored: &StoredWrite, _: &Access) -> Result<Box<dyn CommitHandle>> {
        let folder = Location::from_text(&stored.root)?;
        let swap = required(stored.swap.as_ref(), "swap")?;
        Ok(Box::new(HiveCommit {
            files: Definition::restore(
                folder,
                required(stored.definition.as_ref(), "definition")?,
            )?,
            operation: stored.operation.clone().unwrap_or_default(),
            swap: serde_json::from_str(swap).map_err(Error::internal)?,
        }))
    }

    fn discard(&self, folder: &Location, job: JobId) {
        append::remove_joint_folders(folder, job, |_| true);
    }
}

pub(super) struct HiveCommit {
    /// The table's definition, with the job's own folder as its root.
    pub files: Definition,
    /// What the table's history calls the commit.
    pub operation: String,
    pub swap: Swap,
}

impl CommitHandle for HiveCommit {
    fn folder(&self) -> &Location {
        &self.files.root
    }

    fn partitioning(&self) -> &Partitioning {
        &self.files.partitioning
    }

    fn describe(&self, table: &str, replaced: Option<&str>) -> String {
        match replaced {
            Some(replaced) => format!("repoint {replaced}"),
            None => format!("{} of {table}", self.operation),
        }
    }

    fn store(&self) -> Result<StoredWrite> {
        Ok(StoredWrite {
            format: Hive.name().into(),
            root: self.folder().text()?,
            definition: Some(self.files.store()),
            operation: Some(self.operation.clone()),
            swap: Some(serde_json::to_string(&self.swap).map_err(Error::internal)?),
            ..StoredWrite::default()
        })
    }

    fn commit(&self, output: &JobOutput, access: &Access) -> CommitOutcome {
        Attempt::new(&self.swap, output, self.folder(), &self.operation).run(access)
    }
}
