//! Plain files behind the table interface.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use redeal_common::{Error, Result};
use redeal_formats::Format;
use redeal_storage::{Access, Location};

use super::listing::{GLOB_MARKS, PlainFiles};
use crate::interface::properties::{Properties, dropped_partitions};
use crate::interface::{
    AsOf, Capability, Declaration, Definition, Notices, PartitionFilter, ScanFile, ScanFiles, Table,
};

/// Files that a statement reads as a table. They are listed when that is first needed, and once.
pub(crate) struct FilesTable {
    pub files: PlainFiles,
    /// What a catalog says of the files, if they have a name.
    described: Option<Described>,
    access: Access,
    notices: Notices,
    listed: OnceLock<Listed>,
}

/// What `CREATE EXTERNAL TABLE` said of some files, apart from how they are read.
#[derive(Clone, Default)]
pub(crate) struct Described {
    pub options: BTreeMap<String, String>,
    pub properties: Properties,
    pub comment: Option<String>,
}

struct Listed {
    definition: Definition,
    files: Arc<ScanFiles>,
}

impl FilesTable {
    pub fn new(
        files: PlainFiles,
        described: Option<Described>,
        access: &Access,
        notices: &Notices,
    ) -> Self {
        Self {
            files,
            described,
            access: access.clone(),
            notices: notices.clone(),
            listed: OnceLock::new(),
        }
    }

    fn listed(&self) -> Result<&Listed> {
        if let Some(listed) = self.listed.get() {
            return Ok(listed);
        }
        let mut files = self.files.open(&self.access, &mut self.notices.lock())?;
        let dropped = dropped_partitions(&self.properties())?;
        if !dropped.is_empty() {
            let folder = |file: &ScanFile| files.partitioning.folder(&file.partition);
            files.files.retain(|file| !dropped.contains(&folder(file)));
        }
        Ok(self.listed.get_or_init(|| Listed {
            definition: Definition::of_files(&files),
            files: Arc::new(files),
        }))
    }
}

impl Table for FilesTable {
    fn definition(&self) -> Result<&Definition> {
        Ok(&self.listed()?.definition)
    }

    fn check_supports(&self, capability: Capability, name: &str) -> Result<()> {
        let cause = match capability {
            Capability::Refresh | Capability::Convert => return Ok(()),
            Capability::ShowProperties | Capability::ShowCreate if self.described.is_some() => {
                return Ok(());
            }
            Capability::ShowProperties | Capability::ShowCreate => {
                return Err(Error::invalid(format!(
                    "{name} names plain files, which have no stored definition or properties"
                ))
                .with_hint(format!("DESCRIBE {name} lists their columns")));
            }
            Capability::History | Capability::Restore => "have no history",
            Capability::Verify => "have no log to check them against",
            Capability::WriteManifests => "have no log to make manifests from",
            _ => "cannot be changed atomically",
        };
        Err(Error::invalid(format!(
            "{name} is not a Delta table, and plain files {cause}"
        ))
        .with_hint(format!(
            "convert it with CONVERT TO DELTA {name}, or copy it with CREATE TABLE … AS SELECT"
        )))
    }

    fn scan(&self, _: &PartitionFilter) -> Result<Arc<ScanFiles>> {
        Ok(Arc::clone(&self.listed()?.files))
    }

    fn plain_folder(&self) -> Option<(Location, Format)> {
        let files = &self.files;
        let is_one_folder = !files.is_manifest && !files.location.to_string().contains(GLOB_MARKS);
        let is_declared = self.described.is_some() && files.declared.is_some();
        let format = files.format.filter(|_| is_one_folder && is_declared)?;
        Some((files.location.clone(), format))
    }

    fn version(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn as_of(&self, _: &AsOf, name: &str) -> Result<Arc<dyn Table>> {
        Err(Error::invalid(format!(
            "{name} is not a Delta table, and has no versions"
        )))
    }

    fn properties(&self) -> Properties {
        self.described.clone().unwrap_or_default().properties
    }

    /// A named table with declared columns needs no look at any file.
    fn declaration(&self) -> Result<Declaration> {
        let (columns, partition_columns) = match (&self.described, &self.files.declared) {
            (Some(_), Some(columns)) => (columns.clone(), self.files.partition_columns.clone()),
            _ => {
                let found = self.definition()?;
                (found.schema.fields().clone(), found.partitioning.names())
            }
        };
        let described = self.described.clone().unwrap_or_default();
        Ok(Declaration {
            derived_partitions: Vec::new(),
            columns,
            partition_columns,
            is_external: true,
            format_clause: self
                .files
                .format
                .map(|format| format!("STORED AS {}", format.name().to_uppercase())),
            options: described.options,
            comment: described.comment,
        })
    }
}
