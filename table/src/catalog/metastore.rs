//! The names in a Hive Metastore.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;

use redeal_common::{Error, Result, nearest, with_near_name};
use redeal_storage::Location;

use super::change::CatalogChange;
use super::imagined::Thing;
use super::interface::{Catalog, Creation, Identity, NewTable, PartitionWork};
use super::metastore_creation::{Newcomer, spell_location};
use super::metastore_views::{entry_of_view, read_view};
use super::name::{METASTORE_PREFIX, TableId};
use super::paths::{no_hudi_table_at, no_table_at};
use super::pins::Pins;
use super::view::View;
use crate::acid::AcidTable;
use crate::hive::{
    Handle, HiveTable, Metastore, MetastoreChange, MetastoreEntry, Relisting, Statement,
    parse_location,
};
use crate::hudi::View as HudiView;
use crate::iceberg::{IcebergTable, location_of};
use crate::interface::{Notices, PartitionEdit, Redefinition, Table};

/// The metastore that the coordinator was given, if it was given one.
pub(super) struct MetastoreCatalog {
    metastore: Option<Metastore>,
    /// The folder of redeal's own warehouse, which no dropped table takes with it.
    warehouse: Location,
    pub statement: Statement,
}

impl MetastoreCatalog {
    /// Opens the catalog for one statement, whose job may have been started `restarts` times before.
    pub fn new(
        metastore: Option<Metastore>,
        warehouse: Location,
        restarts: u32,
        notices: &Notices,
    ) -> Self {
        Self {
            metastore,
            warehouse,
            statement: Statement::new(restarts, notices.clone()),
        }
    }

    fn client(&self) -> Result<&Metastore> {
        self.metastore.as_ref().ok_or_else(|| {
            Error::invalid("a name that starts with hive. needs a metastore")
                .with_hint("pass --metastore thrift://HOST:PORT; on a cluster, to the coordinator")
        })
    }

    fn handle(&self, id: &TableId) -> Result<Handle> {
        Ok(self.client()?.handle(&id.database, id.table()))
    }

    /// Fetches a table's entry, unless the name is free or a view's.
    fn table_entry(&self, id: &TableId) -> Result<Option<MetastoreEntry>> {
        Ok(self.handle(id)?.entry()?.filter(|entry| !entry.is_view()))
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
        let handle = self.handle(id)?;
        if entry.is_acid() {
            let listed = HiveTable::of_any_kind(handle, entry.clone(), &pins.access)?;
            let table = AcidTable::new(listed.within(&self.statement), pins.job, &pins.notices)?;
            return Ok(Some(Arc::new(table)));
        }
        if entry.is_iceberg() {
            let path = entry
                .parameters()
                .remove("metadata_location")
                .ok_or_else(|| {
                    Error::invalid(format!(
                        "{handle} is an Iceberg table whose entry has no metadata_location"
                    ))
                    .with_hint("name the table by its path, as in iceberg.`path`")
                })?;
            let table = IcebergTable::open(&location_of(&path)?, &pins.access)?;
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
        let handle = self.handle(id)?;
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
        Ok(self.handle(id)?.entry()?.filter(MetastoreEntry::is_view))
    }

    fn dropping(
        &self,
        handle: &Handle,
        entry: &MetastoreEntry,
        pins: &Pins,
    ) -> Result<MetastoreChange> {
        MetastoreChange::drop(handle, entry, &self.warehouse, &pins.access, &pins.notices)
    }

    pub fn has_database(&self, name: &str) -> Result<bool> {
        Ok(self.client()?.folder_of(name)?.is_some())
    }

    /// Returns the change that creates a database. Without a location, the metastore chooses one.
    pub fn create_database(
        &self,
        name: &str,
        location: Option<&str>,
        pins: &Pins,
    ) -> Result<CatalogChange> {
        let location = location
            .map(|given| spell_location(given, pins))
            .transpose()?;
        if let Some(location) = &location {
            pins.access.check(&parse_location(location)?)?;
        }
        Ok(MetastoreChange::create_database(self.client()?, name, location).into())
    }

    /// Returns the change that drops a database which is empty by then.
    pub fn drop_database(&self, name: &str) -> Result<CatalogChange> {
        Ok(MetastoreChange::drop_database(self.client()?, name).into())
    }

    /// Returns the change that tells Spark of a table's Delta log, unless its entry does that.
    pub fn registration_as_delta(
        &self,
        id: &TableId,
        pins: &Pins,
    ) -> Result<Option<CatalogChange>> {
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
        match &self.metastore {
            Some(client) => Ok(client.databases()?.into_iter().collect()),
            None => Ok(BTreeSet::new()),
        }
    }

    fn tables(&self, database: &str) -> Result<BTreeSet<String>> {
        Ok(self.client()?.tables(database)?.into_iter().collect())
    }

    fn check_database(&self, database: &str) -> Result<()> {
        match self.client()?.folder_of(database)? {
            Some(_) => Ok(()),
            None => Err(Error::invalid(format!(
                "the database {METASTORE_PREFIX}{database} does not exist"
            ))),
        }
    }

    fn load(&self, id: &TableId, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
        let Some(entry) = self.table_entry(id)? else {
            return Ok(None);
        };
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
            "{METASTORE_PREFIX}{}.{} at {}",
            id.database,
            id.table(),
            self.client()?.addresses().join(",")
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
        let error = Error::invalid(format!(
            "the table {METASTORE_PREFIX}{}.{} does not exist",
            id.database,
            id.table()
        ));
        Ok(with_near_name(
            error,
            nearest(id.table(), self.client()?.tables(&id.database)?),
        ))
    }

    fn create_table<'a>(
        &self,
        id: &TableId,
        new: &'a NewTable,
        pins: &'a Pins,
    ) -> Result<Creation<'a>> {
        if let Some(entry) = self.table_entry(id)? {
            if entry.is_acid() || entry.is_hudi() || entry.is_iceberg() {
                return Ok(Creation::Exists(None));
            }
            if let Some(entry) = self.as_pinned(id, entry, pins)? {
                return Ok(Creation::Exists(table_of(entry, pins)?));
            }
        }
        self.check_database(&id.database)?;
        Newcomer::new(self.handle(id)?, new, pins, self.statement.clone())?.creation(id.name)
    }

    fn drop_table(&self, id: &TableId, pins: &Pins) -> Result<Option<CatalogChange>> {
        let handle = self.handle(id)?;
        let change = match handle.entry()? {
            None => MetastoreChange::rest_of_drop(&handle, &pins.access)?,
            Some(entry) => Some(self.dropping(&handle, &entry, pins)?),
        };
        Ok(change.map(CatalogChange::from))
    }

    fn alter_table(
        &self,
        id: &TableId,
        change: &Redefinition,
        pins: &Pins,
    ) -> Result<Option<CatalogChange>> {
        match self.entry(id, pins)? {
            Some(table) if !table.is_delta => Ok(Some(table.redefinition(change)?.into())),
            _ => Ok(None),
        }
    }

    fn rename(&self, from: &TableId, to: &TableId, pins: &Pins) -> Result<CatalogChange> {
        let handle = self.handle(from)?;
        let Some(entry) = handle.entry()? else {
            return Err(self.missing(from, pins)?);
        };
        Ok(MetastoreChange::rename(&handle, &entry, self.handle(to)?, &pins.access)?.into())
    }

    fn views(&self, database: &str) -> Result<BTreeSet<String>> {
        Ok(self.client()?.views(database)?.into_iter().collect())
    }

    fn load_view(&self, id: &TableId, _: &Pins) -> Result<Option<View>> {
        let handle = self.handle(id)?;
        Ok(self.view_entry(id)?.map(|entry| read_view(&handle, &entry)))
    }

    fn change_view(
        &self,
        id: &TableId,
        old: Option<View>,
        new: Option<View>,
        pins: &Pins,
    ) -> Result<CatalogChange> {
        let handle = self.handle(id)?;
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
