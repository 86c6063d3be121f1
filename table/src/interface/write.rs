//! A write while it is being planned.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, Result};
use redeal_formats::Condition;
use redeal_proto::FooterMarks;

use super::{CommitHandle, Definition, FileSpec, Partition, Redefinition, Repair, RowRules, Table};

/// The table that a job writes to, while the job's stages are planned.
pub struct Target {
    /// What the table will be after the commit. A write that adds columns changes it.
    pub definition: Definition,
    /// The version that the job plans against, or `None` if the job creates the table.
    pub base: Option<Arc<dyn Table>>,
    /// Where and how the workers write the job's files.
    pub files: FileSpec,
    format: Box<dyn PendingWrite>,
}

/// What a job's commit does to its table.
pub enum WriteIntent {
    /// The commit creates a table, and the job writes no rows.
    Create,
    /// The commit adds the job's files, and may replace partitions with them.
    Insert {
        /// The one partition that gets rows, if the statement names it in full.
        only_partition: Option<Partition>,
    },
    /// The commit adds the job's files, and removes the rows whose ids the job has reported.
    ChangeRows {
        /// The commit's name in the history, unless it counts as a plain write.
        operation: Option<&'static str>,
        /// Whether the job depends on each partition in which it adds or removes rows. Its tasks
        /// report the other partitions that it depends on.
        reads_own_partitions: bool,
    },
    /// The commit changes the definition or drops partitions, and the job writes no rows.
    Alter {
        /// The commit's name in the history.
        operation: &'static str,
    },
    /// The commit replaces some files by the job's, which hold the same rows.
    Compact {
        /// The positions of the old files among those of the base version.
        files: Vec<u32>,
        /// The commit's name in the history.
        operation: &'static str,
    },
    /// The commit announces a cutoff, and then the files that went out of use before it are
    /// deleted.
    Vacuum {
        /// How long before now the cutoff is.
        retention_ms: i64,
    },
    /// The commit makes the table what it was in an earlier version.
    Restore {
        /// The number of that version.
        version: u64,
        /// The partitions that are restored, unless the whole table is.
        partitions: Option<BTreeSet<Partition>>,
    },
}

/// A format's side of a [`Target`]. The target documents the methods.
pub(crate) trait PendingWrite {
    fn into_commit(
        self: Box<Self>,
        definition: Definition,
        intent: WriteIntent,
    ) -> Result<Box<dyn CommitHandle>>;

    fn footers(&self, _session_zone: &str) -> Result<Footers> {
        Ok(Footers::default())
    }

    fn as_in_files(&self, _definition: &Definition, _columns: &Fields) -> Option<Fields> {
        None
    }

    fn depend_on_rows(&mut self, _conditions: &[Condition]) -> bool {
        false
    }

    fn only_overwrites(&self) -> bool {
        false
    }

    fn records_deletes(&self, _definition: &Definition) -> bool {
        false
    }

    fn has_change_feed(&self, _definition: &Definition) -> bool {
        false
    }

    fn fits_text(&self) -> bool {
        false
    }

    fn row_rules(&self) -> Result<RowRules> {
        Ok(RowRules::default())
    }

    fn check_may_remove(&self, _definition: &Definition) -> Result<()> {
        Ok(())
    }

    fn pending_repair(&self, _name: &str) -> Result<Option<Repair>> {
        Ok(None)
    }

    fn redefine(&self, _definition: &mut Definition, _change: &Redefinition) -> Result<()> {
        Err(Error::internal("the table's format cannot be altered"))
    }
}

impl Target {
    pub(crate) fn new(
        definition: Definition,
        base: Option<Arc<dyn Table>>,
        files: FileSpec,
        format: impl PendingWrite + 'static,
    ) -> Self {
        Self {
            definition,
            base,
            files,
            format: Box::new(format),
        }
    }

    /// Returns what the footers of the job's files must say. The job's scans must have been planned,
    /// since the marks may follow the files that it reads.
    pub fn footers(&self, session_zone: &str) -> Result<Footers> {
        self.format.footers(session_zone)
    }

    /// Returns the columns of new rows with the names and the ids that the table's files give them,
    /// or `None` if the files hold them as they are.
    pub fn as_in_files(&self, columns: &Fields) -> Option<Fields> {
        self.format.as_in_files(&self.definition, columns)
    }

    /// Makes the commit depend on the table's rows that may meet any of the conditions. Returns
    /// false if the format finds conflicts by partitions, and not by rows.
    pub fn depend_on_rows(&mut self, conditions: &[Condition]) -> bool {
        self.format.depend_on_rows(conditions)
    }

    /// Says whether the table takes rows only by replacing partitions, even when it is created.
    pub fn only_overwrites(&self) -> bool {
        self.format.only_overwrites()
    }

    /// Says whether the commit records removed rows by their ids. If it does not, the job must
    /// write the other rows of their files again.
    pub fn records_deletes(&self) -> bool {
        self.format.records_deletes(&self.definition)
    }

    /// Says whether a job that changes rows in place must also write them as change data.
    pub fn has_change_feed(&self) -> bool {
        self.format.has_change_feed(&self.definition)
    }

    /// Says whether the files hold a `CHAR` padded to its length, and no text with spaces beyond
    /// the length of its column.
    pub fn fits_text(&self) -> bool {
        self.format.fits_text()
    }

    /// Returns what the table demands of the rows that a job adds.
    pub fn row_rules(&self) -> Result<RowRules> {
        self.format.row_rules()
    }

    /// Refuses to remove rows from a table that may only grow.
    pub fn check_may_remove(&self) -> Result<()> {
        self.format.check_may_remove(&self.definition)
    }

    /// Returns what an earlier job has left undone at the place of a new table.
    pub fn pending_repair(&self, name: &str) -> Result<Option<Repair>> {
        self.format.pending_repair(name)
    }

    /// Changes the table's columns or properties, as far as its format allows.
    pub fn redefine(&mut self, change: &Redefinition) -> Result<()> {
        self.format.redefine(&mut self.definition, change)
    }

    /// Ends the planning of the write. The job's scans must have been planned, since a format may
    /// note what they saw.
    pub fn into_commit(self, intent: WriteIntent) -> Result<Box<dyn CommitHandle>> {
        self.format.into_commit(self.definition, intent)
    }
}

/// What the footers of a job's files say.
#[derive(Default)]
pub struct Footers {
    /// The marks by the folders of partitions. The empty folder stands for every other partition.
    pub marks: BTreeMap<String, FooterMarks>,
    /// Whether rows come from files that are marked with the hybrid calendar. The new files are not,
    /// so some readers would take an old date for another.
    pub drop_a_calendar: bool,
}
