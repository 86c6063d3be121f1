//! One snapshot of an Iceberg table behind the table interface.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use redeal_common::{Error, JobId, Result, unsupported};
use redeal_formats::Condition;
use redeal_storage::{Access, Location};

use super::commit::of_earlier_spec;
use super::listing::Listing;
use super::metadata::{Metadata, current_metadata_file, is_compressed, stem_of};
use super::pointer::Pointer;
use super::properties::{self, unwritable_version};
use super::vacuum::Vacuum;
use super::{NAME, creation, history, verify, write};
use crate::interface::properties::Properties;
use crate::interface::{
    AsOf, Capability, Declaration, Definition, Details, Partition, PartitionChange,
    PartitionFilter, Revision, ScanFiles, Selection, Table, Target, Verification,
};

/// The key of a schema's metadata that marks the definition of an Iceberg table.
pub(super) const MARK: &str = "iceberg";
const ONE_VERSION: &str = "it names one version of the table";

pub(crate) struct IcebergTable {
    pub(super) listing: Arc<Listing>,
    /// The table's pointer, or else why it takes no commit.
    pointer: Result<Pointer, &'static str>,
    definition: Definition,
}

/// Returns the definition of the table that a listing is of.
pub(super) fn definition_of(listing: &Listing) -> Definition {
    let metadata = &listing.metadata;
    let columns = &listing.columns;
    let schema = Schema::new(columns.clone()).with_metadata([(MARK.into(), "".into())].into());
    // A write refuses a spec or an order that redeal cannot compute, and a read needs neither.
    let derived = listing.partitions().map(|own| own.derived.clone());
    let order = metadata.default_sort_order().map(|own| own.terms(columns));
    Definition {
        schema: Arc::new(schema),
        derived_partitions: derived.unwrap_or_default(),
        sort_order: order.and_then(Result::ok).unwrap_or_default(),
        properties: properties::for_planner(metadata),
        comment: metadata.properties.get("comment").cloned(),
        ..Definition::of_files(&listing.source)
    }
}

impl IcebergTable {
    /// Pins the current snapshot of the table to which a pointer leads.
    pub fn open(pointer: Pointer, access: &Access) -> Result<Option<Self>> {
        match pointer.load(access)? {
            Some(current) => Self::latest(current.metadata, Ok(pointer), access).map(Some),
            None => Ok(None),
        }
    }

    /// Does the same for the table that a statement means by a folder or by a metadata file.
    pub fn at(path: &Location, access: &Access) -> Result<Option<Self>> {
        if stem_of(&path.name()).is_some() {
            return Self::latest(Metadata::read(path, access)?, Err(ONE_VERSION), access).map(Some);
        }
        let Some(file) = current_metadata_file(path, access)? else {
            return Ok(None);
        };
        let pointer = Pointer::Folder(path.resolved().text()?);
        let mut table = Self::latest(Metadata::read(&file, access)?, Ok(pointer), access)?;
        if table.definition.root.resolved() != path.resolved() {
            table.pointer = Err("it is a copy, whose metadata states another folder");
        } else if is_compressed(&file) {
            table.pointer = Err(
                "its writer compresses metadata files, and so gives them other names than redeal would",
            );
        }
        Ok(Some(table))
    }

    pub(super) fn latest(
        metadata: Metadata,
        pointer: Result<Pointer, &'static str>,
        access: &Access,
    ) -> Result<Self> {
        let listing = Listing::latest(Arc::new(metadata), access)?;
        Ok(Self::of(listing, pointer))
    }

    fn of(listing: Listing, pointer: Result<Pointer, &'static str>) -> Self {
        Self {
            definition: definition_of(&listing),
            listing: Arc::new(listing),
            pointer,
        }
    }

    /// Pins the table as a job saw it that was planned against this version.
    pub fn as_planned_against(&self, version: u64) -> Result<Self> {
        let listing = history::as_planned_against(&self.listing, version)?;
        Ok(Self::of(listing, self.pointer.clone()))
    }

    fn pointer(&self, name: &str) -> Result<&Pointer> {
        let version = self.listing.metadata.format_version;
        if version != 2 {
            return Err(unwritable_version(version));
        }
        self.pointer.as_ref().map_err(|cause| {
            Error::invalid(format!("{name} can only be read by this path: {cause}"))
                .with_hint("name the table in its catalog, or else by its own folder")
        })
    }
}

impl Table for IcebergTable {
    fn definition(&self) -> Result<&Definition> {
        Ok(&self.definition)
    }

    fn check_supports(&self, capability: Capability, name: &str) -> Result<()> {
        use Capability::*;
        match capability {
            ShowProperties | ShowCreate | Refresh | History | Verify => Ok(()),
            Insert | Overwrite | ChangeRows | Alter | Compact | Vacuum | Restore => {
                self.pointer(name).map(drop)
            }
            WriteManifests => Err(unsupported("a symlink manifest of an Iceberg table")),
            Convert => Err(unsupported("converting an Iceberg table")
                .with_hint("copy it to a Delta table with CREATE TABLE … AS SELECT")),
        }
    }

    fn scan(&self, _: &PartitionFilter) -> Result<Arc<ScanFiles>> {
        self.listing.whole().cloned()
    }

    fn select(&self, _: &PartitionFilter, condition: &Condition) -> Result<Selection> {
        let (source, left_out) = self.listing.select(condition)?;
        Ok(Selection {
            is_wanted: vec![true; source.files.len()],
            source: Arc::new(source),
            left_out,
        })
    }

    fn version(&self) -> Result<Option<u64>> {
        Ok(self.listing.source.version)
    }

    fn as_of(&self, as_of: &AsOf, name: &str) -> Result<Arc<dyn Table>> {
        let listing = history::as_of(&self.listing, as_of, name)?;
        Ok(Arc::new(Self::of(listing, Err(ONE_VERSION))))
    }

    fn properties(&self) -> Properties {
        properties::shown(&self.listing.metadata)
    }

    fn declaration(&self) -> Result<Declaration> {
        Ok(Declaration {
            format_clause: Some(format!("USING {NAME}")),
            ..self.definition.declaration()
        })
    }

    fn details(&self) -> Result<Details> {
        Ok(Details {
            format: Some(NAME.into()),
            id: self.listing.metadata.table_uuid.clone(),
            knows_its_location: true,
            ..Details::default()
        })
    }

    fn partitions(&self) -> Result<BTreeSet<Partition>> {
        self.listing.partitions()?;
        let all = self.listing.whole()?;
        match all.files.iter().find(|own| !all.is_in_one_partition(own)) {
            Some(file) => Err(of_earlier_spec(&file.path)),
            None => Ok(all.files.iter().map(|own| own.partition.clone()).collect()),
        }
    }

    fn history(&self, limit: usize) -> Result<Vec<Revision>> {
        Ok(history::revisions(&self.listing.metadata, limit))
    }

    fn revision(&self) -> Result<Revision> {
        history::revision_to_replay(&self.listing)
    }

    fn verify(&self) -> Result<Verification> {
        verify::verify(&self.listing)
    }

    fn due_for_vacuum(&self, retention_ms: i64) -> Result<Vec<Location>> {
        Vacuum::dry_run(&self.listing.metadata, retention_ms, &self.listing.access)
    }

    fn version_of_transaction(&self, id: &str) -> Result<Option<u64>> {
        Ok(self.listing.metadata.version_of_transaction(id))
    }

    fn changes_from(&self, version: u64) -> Result<Vec<PartitionChange>> {
        history::changes_from(&self.listing, version)
    }

    fn begin_write(self: Arc<Self>, _: JobId) -> Result<Target> {
        let pointer = self.pointer("the table")?.clone();
        write::begin_change(self, pointer)
    }

    fn begin_replacement(
        &self,
        new: Definition,
        properties: &[(String, String)],
    ) -> Result<Target> {
        let pointer = self.pointer("the table")?.clone();
        creation::begin_replacement(&self.listing, pointer, &new, properties)
    }
}
