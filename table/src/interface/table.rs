//! The interface of a table.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, JobId, Result};
use redeal_formats::{Condition, Format};
use redeal_storage::Location;
use serde_json::Value;

use super::properties::Properties;
use super::{
    Declaration, Definition, Details, Partition, PartitionFilter, ScanFiles, Selection, Target,
    Verification, all_partitions,
};

/// One pinned version of a table, of any format.
///
/// No method changes anything that is stored. The methods from [`Table::history`] on need a
/// [`Capability`], which the caller checks first, so a format implements only those that it has.
/// Where a method takes a `name`, that is the table's name in the statement, for messages.
pub trait Table: Any + Send + Sync {
    /// Returns the table's columns, partitioning and the properties that redeal heeds. A table of
    /// plain files lists its files to answer.
    fn definition(&self) -> Result<&Definition>;

    /// Refuses, in the format's own words, a statement that the table cannot take.
    fn check_supports(&self, capability: Capability, name: &str) -> Result<()>;

    /// Returns at least the files of the partitions that pass the filter, in an order that depends
    /// on the data alone. Every scan of one statement sees the same files.
    fn scan(&self, filter: &PartitionFilter) -> Result<Arc<ScanFiles>>;

    /// Selects the files that [`Selection::among`] would select from [`Table::scan`]. A format may
    /// leave the others out to save memory, so a scan that needs the positions of files must not
    /// call this.
    fn select(&self, filter: &PartitionFilter, condition: &Condition) -> Result<Selection> {
        Ok(Selection::among(self.scan(filter)?, filter, condition))
    }

    /// Returns the pinned version, or `None` if the format has no versions.
    fn version(&self) -> Result<Option<u64>>;

    /// Pins an earlier version of the table.
    fn as_of(&self, as_of: &AsOf, name: &str) -> Result<Arc<dyn Table>>;

    /// Returns all of the table's properties, as `SHOW TBLPROPERTIES` lists them.
    fn properties(&self) -> Properties;

    /// Returns the changes to rows from one version to another, or else to the pinned one.
    fn change_feed(&self, _start: &AsOf, _end: Option<&AsOf>, name: &str) -> Result<ChangeFeed> {
        Err(Error::invalid(format!(
            "{name} is not a Delta table, so it has no change data feed"
        )))
    }

    /// Returns what `DEEP CLONE` makes of the table, or `None` if it cannot clone this format.
    fn cloning(&self) -> Result<Option<Cloning>> {
        Ok(None)
    }

    /// Returns the table as `CREATE TABLE` would declare it.
    fn declaration(&self) -> Result<Declaration>;

    /// Returns what `DESCRIBE DETAIL` says of the table's format.
    fn details(&self) -> Result<Details> {
        Ok(Details::default())
    }

    /// Returns the table's partitions.
    fn partitions(&self) -> Result<BTreeSet<Partition>> {
        let all = self.scan(&all_partitions())?;
        Ok(all
            .files
            .iter()
            .map(|file| file.partition.clone())
            .collect())
    }

    /// Returns the folder and the format of a named table of plain files whose columns are declared.
    fn plain_folder(&self) -> Option<(Location, Format)> {
        None
    }

    /// Says whether the table's catalog lists its partitions, so that statements add and drop them
    /// there. The partitions of any other table follow from its files.
    fn lists_partitions(&self) -> bool {
        false
    }

    /// Returns the text that stands for NULL in the STRING columns of the table's files, where a
    /// scan may give that text itself. A reader of CSV does so if the text is in quotes.
    fn null_text(&self) -> Option<String> {
        None
    }

    /// Returns up to `limit` commits, the newest first.
    fn history(&self, _limit: usize) -> Result<Vec<Revision>> {
        Err(lacks(Capability::History))
    }

    /// Returns the commit that made the pinned version, for a replay of its job.
    fn revision(&self) -> Result<Revision> {
        Err(lacks(Capability::Verify))
    }

    /// Checks the version's files against what the table says of them.
    fn verify(&self) -> Result<Verification> {
        Err(lacks(Capability::Verify))
    }

    /// Returns the files that a `VACUUM` with this retention would delete now.
    fn due_for_vacuum(&self, _retention_ms: i64) -> Result<Vec<Location>> {
        Err(lacks(Capability::Vacuum))
    }

    /// Returns the work of `GENERATE symlink_format_manifest`.
    fn regenerate_manifests(&self, _name: &str) -> Result<Repair> {
        Err(lacks(Capability::WriteManifests))
    }

    /// Returns the version that committed this transaction, if one has.
    fn version_of_transaction(&self, _id: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    /// Returns the changes to rows that this version and the later ones have made. A format that
    /// implements [`Table::version_of_transaction`] implements this too.
    fn changes_from(&self, _version: u64) -> Result<Vec<PartitionChange>> {
        Err(lacks(Capability::History))
    }

    /// Returns what a job that died has left undone, which must be done before the next write is
    /// planned. `is_rerun` says that the statement's own transaction has been committed.
    fn pending_repair(&self, _is_rerun: bool, _name: &str) -> Result<Option<Repair>> {
        Ok(None)
    }

    /// Starts to plan a write of this job on top of the pinned version.
    fn begin_write(self: Arc<Self>, _job: JobId) -> Result<Target> {
        Err(lacks(Capability::Overwrite))
    }

    /// Starts to plan a write that gives the table another definition and other rows in one commit,
    /// and keeps its history.
    fn begin_replacement(
        &self,
        _new: Definition,
        _properties: &[(String, String)],
    ) -> Result<Target> {
        Err(lacks(Capability::ChangeRows))
    }
}

fn lacks(capability: Capability) -> Error {
    Error::internal(format!(
        "a table was not asked whether it supports {capability:?}"
    ))
}

/// Something that a statement asks of a table, beyond reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capability {
    /// `INSERT INTO`, with or without `REPLACE WHERE`.
    Insert,
    /// `INSERT OVERWRITE`.
    Overwrite,
    /// `DELETE`, `UPDATE`, `MERGE` and `DEDUPLICATE`.
    ChangeRows,
    /// `ALTER TABLE` as a commit, and writes that add columns.
    Alter,
    /// `REFRESH`, and the statements that tell a catalog of new partitions.
    Refresh,
    /// `OPTIMIZE` and `REORG`.
    Compact,
    /// `VACUUM`.
    Vacuum,
    /// `RESTORE`.
    Restore,
    /// `GENERATE symlink_format_manifest`.
    WriteManifests,
    /// `CONVERT TO DELTA`. Only plain files and Delta tables may accept it.
    Convert,
    /// `DESCRIBE HISTORY`.
    History,
    /// `VERIFY`.
    Verify,
    /// `SHOW TBLPROPERTIES`.
    ShowProperties,
    /// `SHOW CREATE TABLE`.
    ShowCreate,
}

/// The rows that some versions of a table have inserted, updated and deleted.
pub struct ChangeFeed {
    /// The table's columns, and then those that describe a change.
    pub columns: Fields,
    /// The files that hold the rows. Each part has all of the columns, and partitions of its own.
    pub parts: Vec<ScanFiles>,
}

/// How a Delta table that is cloned from another table differs from a copy of its rows.
#[derive(Default)]
pub struct Cloning {
    /// The columns that only serve the other table's format.
    pub left_out: Vec<String>,
    /// The properties that give the clone the other table's behaviour.
    pub properties: Properties,
    /// What the user should know of the clone.
    pub notices: Vec<String>,
}

/// The earlier version of a table that a statement asks for.
pub enum AsOf {
    /// A version by its number, as the statement wrote it.
    Version(String),
    /// The latest version at a time.
    Time {
        /// The time as the statement wrote it.
        text: String,
        /// The time in milliseconds since 1970.
        time_ms: i64,
    },
}

/// One commit in a table's history. Another engine's commit may lack any of the details.
pub struct Revision {
    /// The version that the commit made.
    pub version: u64,
    /// The time of the commit, in milliseconds since 1970.
    pub time_ms: Option<i64>,
    /// The kind of commit, such as `WRITE`.
    pub operation: Option<String>,
    /// The operation's parameters, as JSON.
    pub parameters: Option<String>,
    /// The operation's figures, such as `numOutputRows`, as JSON.
    pub metrics: Option<String>,
    /// The engine that committed, with its version.
    pub engine: Option<String>,
    /// The version that the job planned against, unless it created the table.
    pub base: Option<u64>,
    /// The job's [`Receipt`](super::Receipt), unparsed, since a later redeal may have written it.
    pub receipt: Option<Value>,
}

/// A change to the rows of one partition. A compaction is none.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartitionChange {
    /// The version that made the change, or `None` if a writer that keeps no versions made it last.
    pub version: Option<u64>,
    /// The partition, or `None` if it could be any.
    pub partition: Option<Partition>,
    /// Whether the change may have removed rows, and not only added some.
    pub removes_rows: bool,
}

/// Work on a table that is no commit, and that may be done any number of times.
///
/// Planning changes nothing, so it hands such work to the job's driver.
pub struct Repair(Box<dyn FnOnce() -> Result<Option<String>> + Send>);

impl Repair {
    pub(crate) fn new(work: impl FnOnce() -> Result<Option<String>> + Send + 'static) -> Self {
        Self(Box::new(work))
    }

    /// Returns the work that does this and then more. Only the later notice is kept.
    pub fn then(self, next: Self) -> Self {
        Self::new(move || {
            let notice = self.run()?;
            Ok(next.run()?.or(notice))
        })
    }

    /// Does the work. Returns a notice for the user, if there is anything to tell.
    pub fn run(self) -> Result<Option<String>> {
        (self.0)()
    }
}
