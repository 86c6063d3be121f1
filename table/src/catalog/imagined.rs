//! The tables and views that a script would have made by now, had it run.
//!
//! `redeal check` plans statements and runs none. What each would do to a name is noted here, and
//! this catalog then answers for that name in place of its own.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, JobId, Result};
use redeal_formats::{Columns, Format, Options, Reading};
use redeal_storage::Location;

use super::change::CatalogChange;
use super::external::ExternalTable;
use super::iceberg::create_iceberg;
use super::interface::{Catalog, Creation, Identity, NewTable};
use super::name::{TableId, TableName};
use super::pins::Pins;
use super::view::{StoredFunction, View};
use super::warehouse::{create_outside, entry_change};
use crate::delta;
use crate::files::FilesTable;
use crate::iceberg::{self, Pointer};
use crate::interface::properties::Properties;
use crate::interface::{
    AsOf, Capability, Declaration, Definition, Notices, PartitionFilter, Redefinition, Revision,
    ScanFiles, Table, Target,
};

/// How the message starts for a statement that uses a [`Thing::Unknown`].
pub const DEPENDS_ON_REFUSED: &str = "it depends on a refused statement";

/// Returns the error for a statement that uses what a refused one was to create.
pub fn depends_on_refused(name: &TableName) -> Error {
    Error::invalid(format!("{DEPENDS_ON_REFUSED}, which creates {name}"))
}

/// What the statements so far would have changed.
#[derive(Clone, Debug, Default)]
pub struct Imagined {
    /// What each changed name stands for, by the name in full.
    pub(super) names: BTreeMap<String, Thing>,
    /// Whether each database that was created or dropped exists.
    pub(super) databases: BTreeMap<String, bool>,
    pub(super) functions: BTreeMap<String, Option<StoredFunction>>,
}

/// What a name would stand for.
#[derive(Clone, Debug)]
pub enum Thing {
    /// A table, which has no rows here.
    Table {
        /// What the table would be.
        definition: Box<Definition>,
        /// Whether it would be a table of plain files, whose rows cannot be changed one by one.
        is_plain: bool,
    },
    /// A name for files or for a table that are really there.
    Entry(Box<ExternalTable>),
    /// A view.
    View(Box<View>),
    /// Nothing.
    Gone,
    /// Whatever a refused statement was to create.
    Unknown,
}

impl Thing {
    /// Returns what a write makes of its table, unless it leaves the definition as it is.
    pub fn after_write(target: &Target) -> Result<Option<Self>> {
        let new = &target.definition;
        let is_plain = match &target.base {
            Some(base) => {
                let old = base.definition()?;
                if old.schema == new.schema
                    && old.properties == new.properties
                    && old.sort_order == new.sort_order
                {
                    return Ok(None);
                }
                base.check_supports(Capability::ChangeRows, "").is_err()
            }
            None => target.only_overwrites(),
        };
        Ok(Some(Self::Table {
            definition: Box::new(new.clone()),
            is_plain,
        }))
    }
}

impl Imagined {
    fn thing(&self, id: &TableId) -> &Thing {
        self.names.get(&id.database).unwrap_or(&Thing::Gone)
    }
}

/// Each [`TableId::database`] here holds the table's whole name in full.
impl Catalog for Imagined {
    fn databases(&self) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    fn tables(&self, _: &str) -> Result<BTreeSet<String>> {
        Ok(BTreeSet::new())
    }

    fn check_database(&self, database: &str) -> Result<()> {
        if self.databases.get(database) == Some(&false) {
            return Err(Error::invalid(format!(
                "the database {database} does not exist"
            )));
        }
        Ok(())
    }

    fn load(&self, id: &TableId, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
        match self.thing(id) {
            Thing::Table { definition, .. } if let Some(table) = iceberg::stand_in(definition)? => {
                Ok(Some(Arc::new(table)))
            }
            Thing::Table {
                definition,
                is_plain,
            } => Ok(Some(Arc::new(StandIn {
                definition: Definition::clone(definition),
                is_plain: *is_plain,
                files: None,
            }))),
            Thing::Entry(entry) => match pins.open(&Location::from_text(&entry.location)?)? {
                Some(table) => Ok(Some(table)),
                None => Ok(Some(Arc::new(entry.table(pins)?))),
            },
            Thing::View(_) | Thing::Gone => Ok(None),
            Thing::Unknown => Err(depends_on_refused(id.name)),
        }
    }

    fn identify(&self, id: &TableId, _: &Pins) -> Result<Identity> {
        Ok(Identity::of_definition(id.database.clone(), None))
    }

    fn missing(&self, id: &TableId, _: &Pins) -> Result<Error> {
        Ok(Error::invalid(format!(
            "the table {} does not exist",
            id.name
        )))
    }

    fn create_table<'a>(
        &self,
        id: &TableId,
        new: &'a NewTable,
        pins: &'a Pins,
    ) -> Result<Creation<'a>> {
        if !matches!(self.thing(id), Thing::Gone | Thing::Unknown) {
            return Ok(Creation::Exists(self.load(id, pins)?));
        }
        if let Some((database, _)) = id.database.rsplit_once('.') {
            self.check_database(database)?;
        }
        let is_in_warehouse = id.name.format().is_none() && id.database.matches('.').count() < 2;
        if new.is_iceberg() && !is_in_warehouse {
            return create_iceberg(Pointer::Folder(String::new()), None, new, pins);
        }
        if let Some(location) = &new.location {
            return create_outside(id, pins.location(location)?.resolved(), new, pins);
        }
        // The folder may still hold the table that the script would have dropped.
        let nowhere = pins.location(&format!("/imagined/{}", id.table()))?;
        let begin = move |columns: Fields| {
            let definition = new.definition(nowhere, columns)?;
            delta::begin_creation(definition, &new.properties, &pins.notices)
        };
        super::paths::format_for(id.name, new, pins)?;
        Ok(Creation::Write {
            begin: Box::new(begin),
            naming: None,
        })
    }

    fn drop_table(&self, id: &TableId, _: &Pins) -> Result<Option<CatalogChange>> {
        Ok((!matches!(self.thing(id), Thing::Gone)).then_some(CatalogChange::Nothing))
    }

    fn alter_table(
        &self,
        id: &TableId,
        change: &Redefinition,
        _: &Pins,
    ) -> Result<Option<CatalogChange>> {
        match self.thing(id) {
            Thing::Entry(old) if !old.is_delta => {
                let new = old.redefined(change, &id.name.to_string())?;
                Ok(Some(entry_change(id, None, Some(new))))
            }
            _ => Ok(None),
        }
    }

    fn rename(&self, _: &TableId, _: &TableId, _: &Pins) -> Result<CatalogChange> {
        Ok(CatalogChange::Nothing)
    }

    fn load_view(&self, id: &TableId, _: &Pins) -> Result<Option<View>> {
        match self.thing(id) {
            Thing::View(view) => Ok(Some(View::clone(view))),
            _ => Ok(None),
        }
    }

    fn change_view(
        &self,
        _: &TableId,
        _: Option<View>,
        _: Option<View>,
        _: &Pins,
    ) -> Result<CatalogChange> {
        Ok(CatalogChange::Nothing)
    }
}

/// A table without rows, in the place of one that does not exist yet.
struct StandIn {
    definition: Definition,
    is_plain: bool,
    /// The table of plain files that this stands for, if only its files are missing.
    files: Option<Arc<dyn Table>>,
}

/// Returns a table that is empty, and not unreadable, if its declared files have yet to arrive.
pub(super) fn awaiting_files(table: Arc<dyn Table>) -> Arc<dyn Table> {
    let as_any: &dyn Any = table.as_ref();
    let Some(FilesTable { files, .. }) = as_any.downcast_ref() else {
        return table;
    };
    let is_missing = || files.location.names().is_ok_and(|names| names.is_empty());
    let declared = files
        .declared
        .clone()
        .filter(|_| table.definition().is_err() && is_missing());
    let define =
        |columns| Definition::new(files.location.clone(), columns, &files.partition_columns);
    match declared.map(define) {
        Some(Ok(definition)) => Arc::new(StandIn {
            definition,
            is_plain: true,
            files: Some(table),
        }),
        _ => table,
    }
}

impl Table for StandIn {
    fn definition(&self) -> Result<&Definition> {
        Ok(&self.definition)
    }

    fn check_supports(&self, capability: Capability, name: &str) -> Result<()> {
        if let Some(files) = &self.files {
            return files.check_supports(capability, name);
        }
        let needs_delta = [
            Capability::ChangeRows,
            Capability::Compact,
            Capability::Restore,
        ];
        if self.is_plain && needs_delta.contains(&capability) {
            return Err(Error::invalid(format!(
                "{name} would be a table of plain files, and the statement needs a Delta table"
            )));
        }
        Ok(())
    }

    fn scan(&self, _: &PartitionFilter) -> Result<Arc<ScanFiles>> {
        Ok(Arc::new(ScanFiles {
            location: self.definition.root.clone(),
            version: Some(0),
            schema: Arc::clone(&self.definition.schema),
            partitioning: self.definition.partitioning.clone(),
            reading: Reading {
                format: Some(Format::Parquet),
                options: Options::default(),
                columns: Columns::Logged,
                fields: self.definition.schema.fields().clone(),
            },
            files: Vec::new(),
        }))
    }

    fn plain_folder(&self) -> Option<(Location, Format)> {
        self.files.as_ref()?.plain_folder()
    }

    fn version(&self) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    fn as_of(&self, _: &AsOf, _: &str) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(Self {
            definition: self.definition.clone(),
            is_plain: self.is_plain,
            files: self.files.clone(),
        }))
    }

    fn properties(&self) -> Properties {
        self.definition.properties.clone()
    }

    fn declaration(&self) -> Result<Declaration> {
        Ok(self.definition.declaration())
    }

    fn history(&self, _: usize) -> Result<Vec<Revision>> {
        Ok(Vec::new())
    }

    fn due_for_vacuum(&self, _: i64) -> Result<Vec<Location>> {
        Ok(Vec::new())
    }

    fn begin_write(self: Arc<Self>, _: JobId) -> Result<Target> {
        let mut target = delta::begin_creation(self.definition.clone(), &[], &Notices::default())?;
        target.base = Some(self);
        Ok(target)
    }

    fn begin_replacement(
        &self,
        new: Definition,
        properties: &[(String, String)],
    ) -> Result<Target> {
        delta::begin_creation(new, properties, &Notices::default())
    }
}
