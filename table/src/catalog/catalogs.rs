//! The catalogs as one statement sees them. Each table is pinned once, however often it is named.

use std::any::Any;
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use arrow::datatypes::Fields;
use redeal_common::{Error, JobId, Result};
use redeal_formats::Zone;
use redeal_formats::columns::position_of;
use redeal_storage::{Access, Location};

use super::change::CatalogChange;
use super::interface::{Catalog, Creation, Identity, NewTable, Syntax};
use super::metastore::MetastoreCatalog;
use super::name::{
    DEFAULT_DATABASE, METASTORE_PREFIX, TableId, TableName, check_database_name, check_name,
};
use super::paths::Paths;
use super::pins::{PastVersions, Pins};
use super::warehouse::Warehouse;
use crate::delta;
use crate::files::{FilesTable, PlainFiles};
use crate::hive::Metastore;
use crate::interface::{
    AsOf, Capability, Notices, Redefinition, ScanFiles, Table, Target, all_partitions,
};

/// What the catalogs need to know of a statement.
pub struct CatalogsConfig<'a> {
    /// The job that the statement becomes.
    pub job: JobId,
    /// How often that job may have been started before.
    pub restarts: u32,
    /// The warehouse's folder.
    pub warehouse: Location,
    /// The Hive Metastore, if there is one.
    pub metastore: Option<Metastore>,
    /// The database that is in use.
    pub database: String,
    /// The folder from which relative paths start.
    pub working_directory: PathBuf,
    /// The folders that the statement may reach.
    pub access: Access,
    /// Where notices for the user go.
    pub notices: Notices,
    /// The session's time zone.
    pub zone: Zone,
    /// Whether the nanoseconds of timestamps in files are dropped.
    pub drops_nanoseconds: bool,
    /// For a replay, the versions that tables are read at. It is empty otherwise.
    pub past: PastVersions,
    /// Reads the options of a table's name.
    pub syntax: &'a dyn Syntax,
}

/// Finds the catalog of each name in a statement, and the table behind it.
pub struct Catalogs<'a> {
    warehouse: Warehouse,
    metastore: MetastoreCatalog,
    paths: Paths<'a>,
    database: String,
    pins: Pins,
    /// The latest version of each table that has been named, by its name in full.
    by_name: RefCell<HashMap<TableName, Arc<dyn Table>>>,
    named: RefCell<Vec<TableName>>,
}

/// What a `CONVERT TO DELTA` comes to.
pub enum Converted {
    /// The folder holds this table already.
    Already(Arc<dyn Table>),
    /// A commit makes the files a table.
    Planned {
        /// The write whose commit does so.
        target: Box<Target>,
        /// The files that the table will have.
        files: Arc<ScanFiles>,
    },
}

impl<'a> Catalogs<'a> {
    /// Opens the catalogs for one statement. Nothing is read until a name is asked for.
    pub fn new(config: CatalogsConfig<'a>) -> Self {
        Self {
            warehouse: Warehouse::new(config.warehouse),
            metastore: MetastoreCatalog::new(config.metastore, config.restarts, &config.notices),
            paths: Paths {
                syntax: config.syntax,
            },
            database: config.database,
            pins: Pins {
                job: config.job,
                access: config.access,
                working_directory: config.working_directory,
                notices: config.notices,
                zone: config.zone,
                drops_nanoseconds: config.drops_nanoseconds,
                past: config.past,
                by_location: RefCell::default(),
            },
            by_name: RefCell::default(),
            named: RefCell::default(),
        }
    }

    /// Returns the catalog of a database, and the database's name within it.
    fn route_database<'n>(&self, database: &'n str) -> Result<(&dyn Catalog, &'n str)> {
        check_database_name(database)?;
        Ok(match database.strip_prefix(METASTORE_PREFIX) {
            Some(name) => (&self.metastore, name),
            None => (&self.warehouse, database),
        })
    }

    /// Returns a table's database with its catalog's prefix, or for a path its format. While a
    /// database of the metastore is in use, a database without a prefix is the metastore's too.
    fn full_qualifier(&self, name: &TableName) -> String {
        let Some(given) = &name.qualifier else {
            return self.database.clone();
        };
        let lacks_prefix = name.format().is_none() && !given.starts_with(METASTORE_PREFIX);
        if lacks_prefix && self.database.starts_with(METASTORE_PREFIX) {
            return format!("{METASTORE_PREFIX}{given}");
        }
        given.clone()
    }

    /// Returns the catalog of a table, and the table's name within it.
    fn route<'n>(&self, name: &'n TableName) -> Result<(&dyn Catalog, TableId<'n>)> {
        let qualifier = self.full_qualifier(name);
        if name.format().is_some() {
            return Ok((
                &self.paths,
                TableId {
                    database: qualifier,
                    name,
                },
            ));
        }
        let (catalog, database) = self.route_database(&qualifier)?;
        check_name(&name.name)?;
        Ok((
            catalog,
            TableId {
                database: database.to_owned(),
                name,
            },
        ))
    }

    /// Pins the latest version of a table, whatever version its name asks for.
    pub fn latest(&self, name: &TableName) -> Result<Arc<dyn Table>> {
        match self.find(name)? {
            Some(table) => Ok(table),
            None => {
                let (catalog, id) = self.route(name)?;
                Err(catalog.missing(&id, &self.pins)?)
            }
        }
    }

    /// Does the same as [`Self::latest`], but returns `None` if there is no such table.
    pub fn find(&self, name: &TableName) -> Result<Option<Arc<dyn Table>>> {
        let in_full = TableName {
            qualifier: Some(self.full_qualifier(name)),
            name: name.name.clone(),
            options: if name.has_version() {
                Vec::new()
            } else {
                name.options.clone()
            },
        };
        if let Some(pinned) = self.by_name.borrow().get(&in_full) {
            return Ok(Some(Arc::clone(pinned)));
        }
        self.named.borrow_mut().push(name.clone());
        let (catalog, id) = self.route(name)?;
        let found = catalog.load(&id, &self.pins)?;
        if let Some(table) = &found {
            self.by_name.borrow_mut().insert(in_full, Arc::clone(table));
        }
        Ok(found)
    }

    /// Returns the names that have been looked up so far, those of missing tables too.
    pub fn named(&self) -> Vec<TableName> {
        self.named.borrow().clone()
    }

    /// See [`Catalog::identify`].
    pub fn identify(&self, name: &TableName) -> Result<Identity> {
        let (catalog, id) = self.route(name)?;
        catalog.identify(&id, &self.pins)
    }

    /// Returns the warehouse.
    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    /// Pins the version of a table that its name asks for, or else the latest.
    pub fn table(&self, name: &TableName) -> Result<Arc<dyn Table>> {
        let latest = self.latest(name)?;
        if !name.has_version() {
            return Ok(latest);
        }
        let as_of = match &name.options[..] {
            [(key, number)] if key == "versionAsOf" => AsOf::Version(number.clone()),
            [(key, text)] if key == "timestampAsOf" => AsOf::Time {
                text: text.clone(),
                time_ms: self.paths.syntax.parse_time_ms(text)?,
            },
            _ => return Err(Error::invalid("a Delta table takes no options")),
        };
        latest.as_of(&as_of, &name.to_string())
    }

    /// Returns the databases of all catalogs, by the names that a statement uses.
    pub fn databases(&self) -> Result<BTreeSet<String>> {
        let in_metastore = self.metastore.databases()?;
        let mut all = self.warehouse.databases()?;
        all.extend(
            in_metastore
                .iter()
                .map(|name| format!("{METASTORE_PREFIX}{name}")),
        );
        Ok(all)
    }

    /// Fails unless the database exists.
    pub fn check_database(&self, database: &str) -> Result<()> {
        let (catalog, name) = self.route_database(database)?;
        catalog.check_database(name)
    }

    /// Returns the names of the tables in a database, which must exist.
    pub fn tables(&self, database: &str) -> Result<BTreeSet<String>> {
        let (catalog, name) = self.route_database(database)?;
        catalog.check_database(name)?;
        catalog.tables(name)
    }

    /// See [`Catalog::create_table`].
    pub fn create_table<'c>(&'c self, name: &TableName, new: &'c NewTable) -> Result<Creation<'c>> {
        let (catalog, id) = self.route(name)?;
        catalog.create_table(&id, new, &self.pins)
    }

    /// See [`Catalog::alter_table`].
    pub fn alter_table(
        &self,
        name: &TableName,
        change: &Redefinition,
    ) -> Result<Option<CatalogChange>> {
        let (catalog, id) = self.route(name)?;
        catalog.alter_table(&id, change, &self.pins)
    }

    /// See [`Catalog::drop_table`].
    pub fn drop_table(&self, name: &TableName) -> Result<Option<CatalogChange>> {
        let (catalog, id) = self.route(name)?;
        catalog.drop_table(&id, &self.pins)
    }

    /// See [`Catalog::declared_location`].
    pub fn declared_location(&self, name: &TableName) -> Result<Option<String>> {
        let (catalog, id) = self.route(name)?;
        catalog.declared_location(&id, &self.pins)
    }

    /// Asks [`Catalog::has_made`] of a table's catalog. Without a table it asks the warehouse,
    /// where databases are created and dropped.
    pub fn has_made(&self, transaction: &str, table: Option<&TableName>) -> Result<bool> {
        match table {
            Some(name) => self.route(name)?.0.has_made(transaction),
            None => self.warehouse.has_made(transaction),
        }
    }

    /// Returns the change that creates a database in the warehouse, or `None` if it exists.
    pub fn create_database(&self, name: &str) -> Result<Option<CatalogChange>> {
        check_name(name)?;
        if TableName::is_format(name) {
            return Err(Error::invalid(format!(
                "{name} names a format, and cannot name a database"
            )));
        }
        Ok((!self.warehouse.has_database(name)?)
            .then(|| CatalogChange::CreateDatabase(name.into())))
    }

    /// Returns the change that drops an empty database of the warehouse, or `None` if there is
    /// none.
    pub fn drop_database(&self, name: &str) -> Result<Option<CatalogChange>> {
        check_name(name)?;
        if !self.warehouse.has_database(name)? {
            return Ok(None);
        }
        if name == DEFAULT_DATABASE {
            return Err(Error::invalid("the default database cannot be dropped"));
        }
        match self.warehouse.tables(name)?.first() {
            Some(table) => Err(Error::invalid(format!(
                "the database {name} still holds the table {table}"
            ))),
            None => Ok(Some(CatalogChange::DropDatabase(name.into()))),
        }
    }

    /// Decides what a `CONVERT TO DELTA` comes to. `keys` are the partition columns that it
    /// declares.
    pub fn convert(&self, name: &TableName, keys: &Fields) -> Result<Converted> {
        let table = self.latest(name)?;
        table.check_supports(Capability::Convert, &name.to_string())?;
        let as_any: &dyn Any = table.as_ref();
        let Some(FilesTable { files: plain, .. }) = as_any.downcast_ref() else {
            return Ok(Converted::Already(table));
        };
        if let Some(converted) = self.pins.open(&plain.location)? {
            return Ok(Converted::Already(converted));
        }
        if plain.is_manifest {
            return Err(Error::invalid("only a folder can be converted"));
        }
        let mut files = table.scan(&all_partitions())?;
        if !keys.is_empty() {
            let others = files
                .schema
                .fields()
                .iter()
                .filter(|field| position_of(keys, field.name()).is_none());
            let with_keys = PlainFiles {
                partition_columns: keys.iter().map(|key| key.name().clone()).collect(),
                declared: Some(others.chain(keys).cloned().collect()),
                ..plain.clone()
            };
            files = Arc::new(with_keys.open(&self.pins.access, &mut Vec::new())?);
        }
        let target = delta::begin_conversion(&files, table.properties(), &self.pins.notices)
            .map_err(|error| error.with_hint(how_to_rewrite(name, &files)))?;
        self.pins.notices.push(format!(
            "warning: once {name} is converted and changed, \
             engines that list its folder will see replaced files too"
        ));
        Ok(Converted::Planned {
            target: Box::new(target),
            files,
        })
    }
}

fn how_to_rewrite(name: &TableName, files: &ScanFiles) -> String {
    let keys = files.partitioning.names().join(", ");
    let partitioned = if keys.is_empty() {
        keys
    } else {
        format!(" PARTITIONED BY ({keys})")
    };
    format!("to rewrite the files, run CREATE TABLE new_table{partitioned} AS SELECT * FROM {name}")
}
