//! The names in a Hive Metastore or in Glue.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use redeal_common::{Error, Result, nearest, with_near_name};
use redeal_storage::Location;

use super::change::CatalogChange;
use super::iceberg::note_files_stay;
use super::imagined::Thing;
use super::interface::{Catalog, Creation, Identity, NamedCatalog, NewTable, PartitionWork};
use super::metastore_creation::Newcomer;
use super::metastore_views::{entry_of_view, read_view};
use super::name::TableId;
use super::paths::{no_hudi_table_at, no_table_at};
use super::pins::Pins;
use super::view::View;
use crate::acid::AcidTable;
use crate::hive::{
    Handle, HiveTable, Metastore, MetastoreChange, MetastoreEntry, Relisting, Statement,
};
use crate::hudi::View as HudiView;
use crate::iceberg::Pointer;
use crate::interface::{PartitionEdit, Redefinition, Table};

/// A Hive Metastore or Glue, as one statement sees it.
pub(super) struct MetastoreCatalog {
    pub metastore: Metastore,
    /// The folder of redeal's own warehouse, which no dropped table takes with it.
    pub warehouse: Location,
    pub statement: Statement,
}

impl MetastoreCatalog {
    fn handle(&self, id: &TableId) -> Handle {
        self.metastore.handle(&id.database, id.table())
    }

    /// Fetches a table's entry, unless the name is free or a view's.
    fn table_entry(&self, id: &TableId) -> Result<Option<MetastoreEntry>> {
        Ok(self.handle(id).entry()?.filter(|entry| !entry.is_view()))
    }

    /// Fetches the entry of a table of plain files or of a Delta table. Refuses any other kind.
    fn entry(&self, id: &TableId, pins: &Pins) -> Result<Option<HiveTable>> {
        match self.table_entry(id)? {
            Some(entry) => self.as_pinned(id, entry, pins),
            None => Ok(None),
        }
    }

    /// Returns the table of an entry, if that is of a kind which redeal only reads.
    fn read_only(
        &self,
        id: &TableId,
        entry: &MetastoreEntry,
        pins: &Pins,
    ) -> Result<Option<Arc<dyn Table>>> {
        let handle = self.handle(id);
        if entry.is_acid() {
            let listed = HiveTable::of_any_kind(handle, entry.clone(), &pins.access)?;
            let table = AcidTable::new(listed.within(&self.statement), pins.job, &pins.notices)?;
            return Ok(Some(Arc::new(table)));
        }
        if !entry.is_hudi() {
            return Ok(None);
        }
        let root = entry.location().map_err(|error| error.at(&handle))?;
        let view = if entry.is_read_optimized() {
            HudiView::ReadOptimized
        } else {
            HudiView::Snapshot
        };
        let table = pins.open_hudi(&root, view)?;
        table
            .ok_or_else(|| no_hudi_table_at(id.name, &root))
            .map(Some)
    }

    /// Returns the table of an entry. In a replay, the table is as it was when the job ran.
    fn as_pinned(
        &self,
        id: &TableId,
        entry: MetastoreEntry,
        pins: &Pins,
    ) -> Result<Option<HiveTable>> {
        let handle = self.handle(id);
        let now = HiveTable::of(handle, entry, &pins.access)?.within(&self.statement);
        let root = &now.definition.root;
        if pins.is_yet_to_come(root) || pins.is_yet_to_come(&root.resolved()) {
            return Ok(None);
        }
        match pins.past.get(root) {
            Some(Some(version)) if !now.is_delta => now.at_version(*version).map(Some),
            _ => Ok(Some(now)),
        }
    }

    /// Fetches the entry of a name, if the name is a view's.
    fn view_entry(&self, id: &TableId) -> Result<Option<MetastoreEntry>> {
        Ok(self.handle(id).entry()?.filter(MetastoreEntry::is_view))
    }

    fn dropping(
        &self,
        handle: &Handle,
        entry: &MetastoreEntry,
        pins: &Pins,
    ) -> Result<MetastoreChange> {
        MetastoreChange::drop(handle, entry, &self.warehouse, &pins.access, &pins.notices)
    }
}

impl NamedCatalog for MetastoreCatalog {
    fn has_database(&self, name: &str) -> Result<bool> {
        Ok(self.metastore.folder_of(name)?.is_some())
    }

    fn create_database(&self, name: &str, location: Option<String>) -> CatalogChange {
        MetastoreChange::create_database(&self.metastore, name, location).into()
    }

    fn drop_database(&self, name: &str) -> CatalogChange {
        MetastoreChange::drop_database(&self.metastore, name).into()
    }

    fn registration_as_delta(&self, id: &TableId, pins: &Pins) -> Result<Option<CatalogChange>> {
        match self.entry(id, pins)? {
            Some(table) => Ok(table.registration_as_delta()?.map(CatalogChange::from)),
            None => Ok(None),
        }
    }
}

/// Returns the table that a change would create or redefine, for a check.
pub(super) fn thing_after(change: &MetastoreChange, pins: &Pins) -> Result<Option<Thing>> {
    let Some(entry) = change.table_after()? else {
        return Ok(None);
    };
    let is_plain = !entry.is_delta;
    let Some(table) = table_of(entry, pins)? else {
        return Ok(None);
    };
    let definition = Box::new(table.definition()?.clone());
    Ok(Some(Thing::Table {
        definition,
        is_plain,
    }))
}

/// Decides what an edit comes to, for a table that [lists its partitions](Table::lists_partitions).
pub(super) fn edit_partitions(
    table: &dyn Table,
    edit: &PartitionEdit,
    pins: &Pins,
) -> Result<PartitionWork> {
    let as_any: &dyn Any = table;
    let table: &HiveTable = as_any
        .downcast_ref()
        .ok_or_else(|| Error::internal("no catalog lists the table's partitions"))?;
    Ok(match table.edit_partitions(edit, pins.job)? {
        Relisting::Nothing => PartitionWork::Nothing,
        Relisting::Change(change) => PartitionWork::Change((*change).into()),
        Relisting::Commit(commit) => PartitionWork::Commit(commit),
    })
}

/// Returns the table that an entry stands for. For some formats the entry gives only the location.
fn table_of(entry: HiveTable, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
    if entry.is_delta {
        return pins.open(&entry.definition.root);
    }
    Ok(Some(Arc::new(entry)))
}

impl Catalog for MetastoreCatalog {
    fn databases(&self) -> Result<BTreeSet<String>> {
        Ok(self.metastore.databases()?.into_iter().collect())
    }

    fn tables(&self, database: &str) -> Result<BTreeSet<String>> {
        Ok(self.metastore.tables(database)?.into_iter().collect())
    }

    fn check_database(&self, database: &str) -> Result<()> {
        match self.metastore.folder_of(database)? {
            Some(_) => Ok(()),
            None => Err(Error::invalid(format!(
                "the database {}.{database} does not exist",
                self.metastore.name
            ))),
        }
    }

    fn load(&self, id: &TableId, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
        let Some(entry) = self.table_entry(id)? else {
            return Ok(None);
        };
        if entry.is_iceberg() {
            return pins.open_iceberg(Pointer::Metastore(self.handle(id)));
        }
        if let Some(table) = self.read_only(id, &entry, pins)? {
            return Ok(Some(table));
        }
        match self.as_pinned(id, entry, pins)? {
            Some(entry) => table_of(entry, pins),
            None => Ok(None),
        }
    }

    fn identify(&self, id: &TableId, _: &Pins) -> Result<Identity> {
        let full_name = format!(
            "{} at {}",
            self.handle(id).logged_name(),
            self.metastore.addresses().join(",")
        );
        Ok(Identity {
            place: full_name.clone(),
            full_name,
            is_in_warehouse: false,
        })
    }

    fn missing(&self, id: &TableId, pins: &Pins) -> Result<Error> {
        if let Some(entry) = self.entry(id, pins)? {
            return Ok(no_table_at(id.name, &entry.definition.root));
        }
        self.check_database(&id.database)?;
        let error = Error::invalid(format!("the table {} does not exist", self.handle(id)));
        Ok(with_near_name(
            error,
            nearest(id.table(), self.metastore.tables(&id.database)?),
        ))
    }

    fn create_table<'a>(
        &self,
        id: &TableId,
        new: &'a NewTable,
        pins: &'a Pins,
    ) -> Result<Creation<'a>> {
        if let Some(entry) = self.table_entry(id)? {
            if entry.is_acid() || entry.is_hudi() {
                return Ok(Creation::Exists(None));
            }
            if entry.is_iceberg() {
                if let Some(table) = self.load(id, pins)? {
                    return Ok(Creation::Exists(Some(table)));
                }
            } else if let Some(entry) = self.as_pinned(id, entry, pins)? {
                return Ok(Creation::Exists(table_of(entry, pins)?));
            }
        }
        self.check_database(&id.database)?;
        Newcomer::new(self.handle(id), new, pins, self.statement.clone())?.creation(id.name)
    }

    fn drop_table(&self, id: &TableId, pins: &Pins) -> Result<Option<CatalogChange>> {
        let handle = self.handle(id);
        let change = match handle.entry()? {
            None => MetastoreChange::rest_of_drop(&handle, &pins.access)?,
            Some(entry) => {
                if entry.is_iceberg() {
                    note_files_stay(&handle, pins);
                }
                Some(self.dropping(&handle, &entry, pins)?)
            }
        };
        Ok(change.map(CatalogChange::from))
    }

    fn alter_table(
        &self,
        id: &TableId,
        change: &Redefinition,
        pins: &Pins,
    ) -> Result<Option<CatalogChange>> {
        let entry = self.table_entry(id)?.filter(|entry| !entry.is_iceberg());
        let table = entry.map(|entry| self.as_pinned(id, entry, pins));
        match table.transpose()?.flatten() {
            Some(table) if !table.is_delta => Ok(Some(table.redefinition(change)?.into())),
            _ => Ok(None),
        }
    }

    fn rename(&self, from: &TableId, to: &TableId, pins: &Pins) -> Result<CatalogChange> {
        let handle = self.handle(from);
        let Some(entry) = handle.entry()? else {
            return Err(self.missing(from, pins)?);
        };
        Ok(MetastoreChange::rename(&handle, &entry, self.handle(to), &pins.access)?.into())
    }

    fn views(&self, database: &str) -> Result<BTreeSet<String>> {
        Ok(self.metastore.views(database)?.into_iter().collect())
    }

    fn load_view(&self, id: &TableId, _: &Pins) -> Result<Option<View>> {
        let handle = self.handle(id);
        Ok(self.view_entry(id)?.map(|entry| read_view(&handle, &entry)))
    }

    fn change_view(
        &self,
        id: &TableId,
        old: Option<View>,
        new: Option<View>,
        pins: &Pins,
    ) -> Result<CatalogChange> {
        let handle = self.handle(id);
        let access = &pins.access;
        let old = self.view_entry(id)?.filter(|_| old.is_some());
        let new = new.map(|view| entry_of_view(&handle, old.as_ref(), &view));
        let change = match (old, new.transpose()?) {
            (None, None) => return Ok(CatalogChange::Nothing),
            (None, Some(new)) => MetastoreChange::create(&handle, new, pins.job, access),
            (Some(old), Some(new)) => MetastoreChange::alter(&handle, old, new, access),
            (Some(old), None) => self.dropping(&handle, &old, pins)?,
        };
        Ok(change.into())
    }
}
