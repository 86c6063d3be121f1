//! A metastore table behind the table interface.

use std::collections::BTreeSet;
use std::sync::Arc;

use redeal_common::{Error, JobId, Result, unsupported};
use redeal_formats::Format;
use redeal_storage::Location;

use super::spark_files;
use super::table::HiveTable;
use super::write::begin_write;
use crate::interface::properties::Properties;
use crate::interface::{
    AsOf, Capability, Declaration, Definition, Partition, PartitionChange, PartitionFilter, Repair,
    Revision, ScanFiles, Table, Target, Verification,
};

impl Table for HiveTable {
    fn definition(&self) -> Result<&Definition> {
        Ok(&self.definition)
    }

    fn check_supports(&self, capability: Capability, name: &str) -> Result<()> {
        match capability {
            Capability::History | Capability::ShowProperties | Capability::Refresh => Ok(()),
            Capability::Convert => self.check_convertible(),
            Capability::Insert
            | Capability::Overwrite
            | Capability::Vacuum
            | Capability::Restore => self.check_writable(),
            Capability::Verify => self.revision().map(|_| ()),
            Capability::ShowCreate => Err(unsupported("SHOW CREATE TABLE in a metastore")
                .with_hint("DESCRIBE gives the columns")),
            Capability::ChangeRows
            | Capability::Alter
            | Capability::Compact
            | Capability::WriteManifests => Err(Error::invalid(format!(
                "{name} is plain files in a metastore, \
                 where only whole partitions can be replaced safely"
            ))
            .with_hint("use INSERT OVERWRITE with the rows that should stay, or CONVERT TO DELTA")),
        }
    }

    fn scan(&self, filter: &PartitionFilter) -> Result<Arc<ScanFiles>> {
        self.files_in(filter).map(Arc::new)
    }

    fn lists_partitions(&self) -> bool {
        true
    }

    fn null_text(&self) -> Option<String> {
        let is_csv = self.entry.spark_text_format() == Some(Format::Csv);
        is_csv.then(|| spark_files::null_text(&self.entry.serde_parameters()))
    }

    fn version(&self) -> Result<Option<u64>> {
        self.pinned_version().map(Some)
    }

    fn as_of(&self, as_of: &AsOf, name: &str) -> Result<Arc<dyn Table>> {
        let (version, asked) = match as_of {
            AsOf::Version(number) => (number.parse().ok(), number),
            AsOf::Time { text, time_ms } => {
                let revisions = self.revisions()?;
                let latest = revisions
                    .iter()
                    .find(|revision| revision.time_ms <= Some(*time_ms));
                (latest.map(|revision| revision.version), text)
            }
        };
        let version = version
            .ok_or_else(|| Error::invalid(format!("{name} has no version as of {asked}")))?;
        Ok(Arc::new(self.at_version(version)?))
    }

    fn properties(&self) -> Properties {
        self.entry.parameters()
    }

    fn declaration(&self) -> Result<Declaration> {
        Ok(self.definition.declaration())
    }

    /// The metastore names the partitions, empty ones too, so no folder is listed.
    fn partitions(&self) -> Result<BTreeSet<Partition>> {
        Ok(self.partition_values()?.into_iter().collect())
    }

    fn history(&self, limit: usize) -> Result<Vec<Revision>> {
        Ok(self.revisions()?.into_iter().take(limit).collect())
    }

    fn revision(&self) -> Result<Revision> {
        let version = self.pinned_version()?;
        let found = self
            .revisions()?
            .into_iter()
            .find(|revision| revision.version <= version);
        found.ok_or_else(|| {
            Error::data("there is nothing to verify: redeal has not written to the table")
        })
    }

    fn verify(&self) -> Result<Verification> {
        self.verify_own_folders()
    }

    fn due_for_vacuum(&self, retention_ms: i64) -> Result<Vec<Location>> {
        self.due(chrono::Utc::now().timestamp_millis() - retention_ms)
    }

    fn version_of_transaction(&self, id: &str) -> Result<Option<u64>> {
        // A commit checks the versions after the pinned one, so this must decide on all up to it.
        let pinned = self.pinned_version()?;
        for version in self.own_versions()? {
            if version.intent.transaction.as_deref() != Some(id) {
                continue;
            }
            if version.is_whole() {
                return Ok(Some(version.number));
            }
            if version.ending.is_none() && version.number <= pinned {
                return Err(Error::transient(format!(
                    "another job with this key is committing to {}",
                    self.handle
                ))
                .with_hint("run the statement again"));
            }
        }
        Ok(None)
    }

    fn changes_from(&self, version: u64) -> Result<Vec<PartitionChange>> {
        self.partition_changes(version)
    }

    fn pending_repair(&self, _: bool, name: &str) -> Result<Option<Repair>> {
        self.unfinished_swap(name)
    }

    fn begin_write(self: Arc<Self>, job: JobId) -> Result<Target> {
        begin_write(self, job)
    }
}
