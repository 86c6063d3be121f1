//! The catalogs as one statement sees them. Each table is pinned once, however often it is named.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use redeal_common::{Error, JobId, Result};
use redeal_formats::{BadRecordSettings, Zone};
use redeal_storage::{Access, Location};

use super::change::CatalogChange;
use super::imagined::{Imagined, Thing, awaiting_files};
use super::interface::{
    Catalog, Creation, Identity, NamedCatalog, NewTable, PartitionWork, Syntax,
};
use super::metastore::{self, MetastoreCatalog};
use super::name::{
    COMPUTED, TableId, TableName, WAREHOUSE_PREFIX, catalog_of, check_database_name, check_name,
    without_catalog,
};
use super::paths::Paths;
use super::pins::{PastVersions, Pins};
use super::rest::RestCatalog;
use super::servers::{CatalogServers, Server, no_such_catalog};
use super::temporary;
use super::warehouse::Warehouse;
use crate::delta::empty_feed;
use crate::hive::{ReadLock, Statement};
use crate::iceberg;
use crate::interface::{AsOf, Capability, ChangeFeed, Notices, PartitionEdit, Redefinition, Table};

/// What the catalogs need to know of a statement.
pub struct CatalogsConfig<'a> {
    /// The job that the statement becomes.
    pub job: JobId,
    /// How often that job may have been started before.
    pub restarts: u32,
    /// The warehouse's folder.
    pub warehouse: Location,
    /// The catalogs besides the warehouse.
    pub servers: &'a CatalogServers,
    /// The catalog of a database's name that has none, unless that is the warehouse.
    pub usual_catalog: Option<String>,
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
    /// What becomes of bad records, in text that does not say.
    pub bad_records: BadRecordSettings,
    /// For a replay, the versions that tables are read at. It is empty otherwise.
    pub past: PastVersions,
    /// The id of the statement's session.
    pub session: String,
    /// The names of that session's temporary tables.
    pub temporary_tables: BTreeSet<String>,
    /// For a check, what the statements before this one would have changed.
    pub imagined: Option<&'a Imagined>,
    /// Reads the options of a table's name.
    pub syntax: &'a dyn Syntax,
}

/// Finds the catalog of each name in a statement, and the table behind it.
pub struct Catalogs<'a> {
    pub(super) warehouse: Warehouse,
    pub(super) by_prefix: BTreeMap<String, Box<dyn NamedCatalog>>,
    statement: Statement,
    paths: Paths<'a>,
    pub(super) usual_catalog: Option<String>,
    database: String,
    /// The database of the session's temporary tables.
    temporary_database: String,
    temporary_tables: BTreeSet<String>,
    pub(super) imagined: Option<&'a Imagined>,
    /// For a check, what the next statement will see if this one is not refused.
    pub(super) next_imagined: RefCell<Option<Imagined>>,
    pub(super) pins: Pins,
    /// The latest version of each table that has been named, by its name in full.
    by_name: RefCell<HashMap<TableName, Arc<dyn Table>>>,
    named: RefCell<Vec<TableName>>,
}

impl<'a> Catalogs<'a> {
    /// Opens the catalogs for one statement. Nothing is read until a name is asked for.
    pub fn new(config: CatalogsConfig<'a>) -> Self {
        let statement = Statement::new(config.restarts, config.notices.clone());
        let open = |server: &Server| -> Box<dyn NamedCatalog> {
            match server.clone() {
                Server::Rest(endpoint) => Box::new(RestCatalog(endpoint)),
                Server::Metastore(metastore) => Box::new(MetastoreCatalog {
                    metastore,
                    warehouse: config.warehouse.clone(),
                    statement: statement.clone(),
                }),
            }
        };
        let servers = config.servers.0.iter();
        Self {
            warehouse: Warehouse::new(config.warehouse.clone()),
            by_prefix: servers
                .map(|(name, own)| (name.clone(), open(own)))
                .collect(),
            statement,
            paths: Paths {
                syntax: config.syntax,
            },
            database: with_prefix(&config.database, config.usual_catalog.as_deref()),
            usual_catalog: config.usual_catalog,
            temporary_database: temporary::database_of(&config.session),
            temporary_tables: config.temporary_tables,
            imagined: config.imagined,
            next_imagined: RefCell::new(config.imagined.cloned()),
            pins: Pins {
                job: config.job,
                access: config.access,
                working_directory: config.working_directory,
                notices: config.notices,
                zone: config.zone,
                drops_nanoseconds: config.drops_nanoseconds,
                bad_records: config.bad_records,
                past: config.past,
                by_location: RefCell::default(),
            },
            by_name: RefCell::default(),
            named: RefCell::default(),
        }
    }

    /// Returns the catalog of a database, and the database's name within it.
    pub(super) fn route_database<'n>(&self, database: &'n str) -> Result<(&dyn Catalog, &'n str)> {
        if database == self.temporary_database {
            return Ok((&self.warehouse, database));
        }
        check_database_name(database)?;
        Ok(match self.named_catalog_of(database)? {
            Some(catalog) => (catalog, without_catalog(database)),
            None => (&self.warehouse, database),
        })
    }

    /// Returns the catalog that a database's name starts with, or `None` if it has no prefix.
    pub(super) fn named_catalog_of(&self, database: &str) -> Result<Option<&dyn NamedCatalog>> {
        let find = |name| {
            self.by_prefix
                .get(name)
                .ok_or_else(|| no_such_catalog(name))
        };
        let found = catalog_of(database).map(find).transpose()?;
        Ok(found.map(AsRef::as_ref))
    }

    /// Returns a table's database with its catalog's prefix, or for a path its format. While a
    /// database of a named catalog is in use, a database without a prefix is that catalog's too.
    pub(super) fn full_qualifier(&self, name: &TableName) -> String {
        let Some(given) = &name.qualifier else {
            if self.temporary_tables.contains(&name.name) {
                return self.temporary_database.clone();
            }
            return self.database.clone();
        };
        if let Some(own) = given.strip_prefix(WAREHOUSE_PREFIX) {
            return own.to_owned();
        }
        if *given == self.temporary_database {
            return given.clone();
        }
        if name.format().is_some() {
            return given.clone();
        }
        with_prefix(given, catalog_of(&self.database))
    }

    /// Returns a name as it would be meant while another database is in use. The result means that
    /// table here too, and never a temporary one.
    pub fn as_meant_in(&self, database: &str, name: &TableName) -> TableName {
        let qualifier = match &name.qualifier {
            Some(given) if name.format().is_some() || given.contains('.') => return name.clone(),
            Some(given) => with_prefix(given, catalog_of(database)),
            None if database == self.database && !self.temporary_tables.contains(&name.name) => {
                return name.clone();
            }
            None => database.to_owned(),
        };
        let needs_prefix = catalog_of(&self.database).is_some() && catalog_of(&qualifier).is_none();
        let prefix = if needs_prefix { WAREHOUSE_PREFIX } else { "" };
        TableName {
            qualifier: Some(format!("{prefix}{qualifier}")),
            ..name.clone()
        }
    }

    /// Returns the name of a temporary table of the session, whether or not it exists.
    pub fn temporary(&self, name: &str) -> TableName {
        TableName {
            qualifier: Some(self.temporary_database.clone()),
            name: name.to_owned(),
            ..TableName::default()
        }
    }

    /// Returns a name with its catalog and its database, or a path in full.
    pub fn full_name(&self, name: &TableName) -> String {
        match name.format().map(|_| self.pins.location(&name.name)) {
            Some(Ok(location)) => location.resolved().to_string(),
            _ => format!("{}.{}", self.full_qualifier(name), name.name),
        }
    }

    pub(super) fn is_imagined(&self, name: &TableName) -> bool {
        self.imagined.is_some_and(|imagined| {
            imagined.names.contains_key(&self.full_name(name))
                || imagined.databases.contains_key(&self.full_qualifier(name))
        })
    }

    /// Notes for a check what a name stands for after this statement.
    pub fn imagine(&self, name: &TableName, thing: Thing) {
        if let Some(next) = &mut *self.next_imagined.borrow_mut() {
            next.names.insert(self.full_name(name), thing);
        }
    }

    fn imagine_entry(&self, name: &TableName, change: &CatalogChange) -> Result<()> {
        match change {
            CatalogChange::Entry { new: Some(new), .. } => {
                self.imagine(name, Thing::Entry(new.clone()));
            }
            CatalogChange::Metastore(change) if self.imagined.is_some() => {
                if let Some(thing) = metastore::thing_after(change, &self.pins)? {
                    self.imagine(name, thing);
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn imagine_database(&self, name: &str, exists: bool) {
        if let Some(next) = &mut *self.next_imagined.borrow_mut() {
            next.databases.insert(name.to_owned(), exists);
            let prefix = format!("{name}.");
            next.names.retain(|own, _| !own.starts_with(&prefix));
        }
    }

    /// Returns what the statement after this one sees in a check.
    pub fn take_imagined(&self) -> Option<Imagined> {
        self.next_imagined.take()
    }

    /// Returns the catalog that answers for a table, and the table's name within it.
    pub(super) fn route<'n>(&self, name: &'n TableName) -> Result<(&dyn Catalog, TableId<'n>)> {
        match self.imagined.filter(|_| self.is_imagined(name)) {
            Some(imagined) => {
                let database = self.full_name(name);
                Ok((imagined, TableId { database, name }))
            }
            None => self.real_route(name),
        }
    }

    /// Returns the catalog of a table, and the table's name within it.
    pub(super) fn real_route<'n>(
        &self,
        name: &'n TableName,
    ) -> Result<(&dyn Catalog, TableId<'n>)> {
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
                if catalog.load_view(&id, &self.pins)?.is_some() {
                    return Err(Error::invalid(format!(
                        "{name} is a view, and the statement needs a table"
                    )));
                }
                Err(catalog.missing(&id, &self.pins)?)
            }
        }
    }

    /// Does the same as [`Self::latest`], but returns `None` if there is no such table.
    pub fn find(&self, name: &TableName) -> Result<Option<Arc<dyn Table>>> {
        let in_full = TableName {
            qualifier: Some(self.full_qualifier(name)),
            name: name.name.clone(),
            or_path: None,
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
        let mut found = catalog.load(&id, &self.pins)?;
        if self.imagined.is_some() {
            found = found.map(awaiting_files);
        }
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

    /// Takes the lock that keeps the files which the statement has scanned from being deleted, if
    /// one of its tables needs a lock for that.
    pub fn take_read_lock(&self) -> Option<ReadLock> {
        self.statement.read_lock().take()
    }

    /// Takes over the read lock of a statement that is planned in this one's place.
    pub fn take_read_lock_of(&self, other: &Catalogs) {
        *self.statement.read_lock() = other.take_read_lock();
    }

    /// Returns the warehouse.
    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    /// Pins the version of a table that its name asks for, or else the latest.
    pub fn table(&self, name: &TableName) -> Result<Arc<dyn Table>> {
        let latest = self.latest(name)?;
        // A check cannot know which versions a table will have when the script runs.
        if !name.has_version() || self.imagined.is_some() {
            return Ok(latest);
        }
        let no_options = || Error::invalid("only plain files take options");
        let [(key, written)] = &name.options[..] else {
            return Err(no_options());
        };
        let (key, text) = match key.strip_suffix(COMPUTED) {
            Some(key) => (key, self.paths.syntax.compute(written)?),
            None => (key.as_str(), written.clone()),
        };
        let as_of = match key {
            "versionAsOf" => AsOf::Version(text),
            "timestampAsOf" => AsOf::Time {
                time_ms: self.paths.syntax.parse_time_ms(&text)?,
                text,
            },
            _ => return Err(no_options()),
        };
        latest.as_of(&as_of, &name.to_string())
    }

    /// See [`Table::change_feed`].
    pub fn change_feed(
        &self,
        name: &TableName,
        start: &AsOf,
        end: Option<&AsOf>,
    ) -> Result<ChangeFeed> {
        let table = self.latest(name)?;
        // A check cannot know which versions a table will have when the script runs.
        if self.imagined.is_some() && table.check_supports(Capability::ChangeRows, "").is_ok() {
            return Ok(empty_feed(table.definition()?));
        }
        table.change_feed(start, end, &name.to_string())
    }

    /// Returns the name of a table's catalog, unless that is the warehouse or the table has a path.
    pub fn catalog_name(&self, name: &TableName) -> Option<String> {
        catalog_of(&self.full_qualifier(name)).map(str::to_owned)
    }

    /// Returns the format of a new table whose statement names none, if its name decides it.
    pub fn usual_format(&self, name: &TableName) -> Result<Option<&'static str>> {
        if name.format() == Some(iceberg::NAME) {
            return Ok(Some(iceberg::NAME));
        }
        let catalog = self.named_catalog_of(&self.full_qualifier(name))?;
        Ok(catalog.and_then(NamedCatalog::usual_format))
    }

    /// See [`Catalog::create_table`].
    pub fn create_table<'c>(&'c self, name: &TableName, new: &'c NewTable) -> Result<Creation<'c>> {
        let (catalog, id) = self.route(name)?;
        if catalog.load_view(&id, &self.pins)?.is_some() {
            return Ok(Creation::Exists(None));
        }
        let creation = catalog.create_table(&id, new, &self.pins)?;
        if let Creation::Named { change, .. } = &creation {
            self.imagine_entry(name, change)?;
        }
        Ok(creation)
    }

    /// See [`Catalog::alter_table`].
    pub fn alter_table(
        &self,
        name: &TableName,
        change: &Redefinition,
    ) -> Result<Option<CatalogChange>> {
        let (catalog, id) = self.route(name)?;
        let change = catalog.alter_table(&id, change, &self.pins)?;
        if let Some(change) = &change {
            self.imagine_entry(name, change)?;
        }
        Ok(change)
    }

    /// Decides what an edit comes to, for a table that [lists its
    /// partitions](Table::lists_partitions).
    pub fn edit_partitions(
        &self,
        table: &dyn Table,
        edit: &PartitionEdit,
    ) -> Result<PartitionWork> {
        metastore::edit_partitions(table, edit, &self.pins)
    }

    /// See [`Catalog::drop_table`].
    pub fn drop_table(&self, name: &TableName) -> Result<Option<CatalogChange>> {
        let (catalog, id) = self.route(name)?;
        if catalog.load_view(&id, &self.pins)?.is_some() {
            return Err(Error::invalid(format!("{name} is a view")).with_hint("use DROP VIEW"));
        }
        self.imagine(name, Thing::Gone);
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
}

/// Returns a database's name with the prefix of a catalog, unless it has one.
pub(super) fn with_prefix(database: &str, catalog: Option<&str>) -> String {
    match catalog {
        Some(catalog) if catalog_of(database).is_none() => format!("{catalog}.{database}"),
        _ => database.to_owned(),
    }
}
