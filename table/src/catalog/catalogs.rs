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
use super::imagined::{Imagined, Thing, awaiting_files};
use super::interface::{Catalog, Creation, Identity, NewTable, PartitionWork, Syntax};
use super::metastore::{self, MetastoreCatalog};
use super::name::{
    COMPUTED, DEFAULT_DATABASE, METASTORE_PREFIX, TableId, TableName, WAREHOUSE_PREFIX,
    check_database_name, check_name, without_catalog,
};
use super::paths::Paths;
use super::pins::{PastVersions, Pins};
use super::temporary;
use super::warehouse::Warehouse;
use crate::delta;
use crate::files::{FilesTable, PlainFiles};
use crate::hive::{HiveTable, Metastore};
use crate::interface::properties::DROPPED_PARTITIONS;
use crate::interface::{
    AsOf, Capability, Notices, PartitionEdit, Redefinition, ScanFiles, Table, Target,
    all_partitions,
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
    /// Whether a database's name without a prefix is the metastore's, and not the warehouse's.
    pub prefers_metastore: bool,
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
    /// Where text that names no folder for its bad records sets them aside.
    pub bad_records_folder: Option<String>,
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
    warehouse: Warehouse,
    metastore: MetastoreCatalog,
    paths: Paths<'a>,
    prefers_metastore: bool,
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
            warehouse: Warehouse::new(config.warehouse.clone()),
            metastore: MetastoreCatalog::new(
                config.metastore,
                config.warehouse,
                config.restarts,
                &config.notices,
            ),
            paths: Paths {
                syntax: config.syntax,
            },
            prefers_metastore: config.prefers_metastore,
            database: with_prefix(&config.database, config.prefers_metastore),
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
                bad_records_folder: config.bad_records_folder,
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
        Ok(match database.strip_prefix(METASTORE_PREFIX) {
            Some(name) => (&self.metastore, name),
            None => (&self.warehouse, database),
        })
    }

    /// Returns a table's database with its catalog's prefix, or for a path its format. While a
    /// database of the metastore is in use, a database without a prefix is the metastore's too.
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
        let lacks_prefix = name.format().is_none() && !given.starts_with(METASTORE_PREFIX);
        if lacks_prefix && self.database.starts_with(METASTORE_PREFIX) {
            return format!("{METASTORE_PREFIX}{given}");
        }
        given.clone()
    }

    /// Returns a name as it would be meant while another database is in use. The result means that
    /// table here too, and never a temporary one.
    pub fn as_meant_in(&self, database: &str, name: &TableName) -> TableName {
        let in_metastore = |database: &str| database.starts_with(METASTORE_PREFIX);
        let qualifier = match &name.qualifier {
            Some(given) if name.format().is_some() || given.contains('.') => return name.clone(),
            Some(given) if in_metastore(database) => format!("{METASTORE_PREFIX}{given}"),
            Some(given) => given.clone(),
            None if database == self.database && !self.temporary_tables.contains(&name.name) => {
                return name.clone();
            }
            None => database.to_owned(),
        };
        let needs_prefix = in_metastore(&self.database) && !in_metastore(&qualifier);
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
            options: Vec::new(),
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

    fn imagine_database(&self, name: &str, exists: bool) {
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
        let no_options = || Error::invalid("a Delta table takes no options");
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

    /// Returns the databases of all catalogs, by the names that a statement uses.
    pub fn databases(&self) -> Result<BTreeSet<String>> {
        let in_metastore = self.metastore.databases()?;
        if self.prefers_metastore {
            return Ok(in_metastore);
        }
        let mut all = self.warehouse.databases()?;
        all.extend(
            in_metastore
                .iter()
                .map(|name| format!("{METASTORE_PREFIX}{name}")),
        );
        Ok(all)
    }

    /// Returns the name that a statement gives to a database, with its catalog's prefix.
    pub fn full_database(&self, database: &str) -> String {
        with_prefix(database, self.prefers_metastore)
    }

    /// Says whether a table's name is the metastore's.
    pub fn is_in_metastore(&self, name: &TableName) -> bool {
        self.full_qualifier(name).starts_with(METASTORE_PREFIX)
    }

    /// Fails unless the database exists.
    pub fn check_database(&self, database: &str) -> Result<()> {
        if let Some(imagined) = self
            .imagined
            .filter(|all| all.databases.contains_key(database))
        {
            return imagined.check_database(database);
        }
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

    fn has_database(&self, name: &str) -> Result<bool> {
        match self.imagined.and_then(|all| all.databases.get(name)) {
            Some(exists) => Ok(*exists),
            None => match name.strip_prefix(METASTORE_PREFIX) {
                Some(own) => self.metastore.has_database(own),
                None => self.warehouse.has_database(name),
            },
        }
    }

    /// Returns the change that creates a database, or `None` if it exists.
    pub fn create_database(
        &self,
        name: &str,
        location: Option<&str>,
    ) -> Result<Option<CatalogChange>> {
        check_database_name(name)?;
        if TableName::is_format(without_catalog(name)) {
            return Err(Error::invalid(format!(
                "{name} names a format, and cannot name a database"
            )));
        }
        if self.has_database(name)? {
            return Ok(None);
        }
        self.imagine_database(name, true);
        if let Some(own) = name.strip_prefix(METASTORE_PREFIX) {
            return self
                .metastore
                .create_database(own, location, &self.pins)
                .map(Some);
        }
        let Some(location) = location else {
            return Ok(Some(CatalogChange::CreateDatabase(name.into())));
        };
        let location = self.pins.location(location)?.resolved();
        self.pins.access.check(&location)?;
        if self
            .imagined
            .is_some_and(|all| all.databases.contains_key(name))
        {
            // The folder may still hold the tables that the script would have dropped.
            return Ok(Some(CatalogChange::Nothing));
        }
        self.warehouse.create_database_at(name, &location).map(Some)
    }

    /// Returns the change that drops a database, or `None` if there is none. It
    /// must be empty unless the drop `cascades`.
    pub fn drop_database(&self, name: &str, cascades: bool) -> Result<Option<CatalogChange>> {
        check_database_name(name)?;
        if !self.has_database(name)? {
            return Ok(None);
        }
        let (catalog, own_name) = self.route_database(name)?;
        if own_name == DEFAULT_DATABASE {
            return Err(Error::invalid("the default database cannot be dropped"));
        }
        let is_in_metastore = name.starts_with(METASTORE_PREFIX);
        let prefix = if is_in_metastore {
            ""
        } else {
            WAREHOUSE_PREFIX
        };
        let named = |own: String| TableName {
            qualifier: Some(format!("{prefix}{name}")),
            name: own,
            options: Vec::new(),
        };
        let mut changes = Vec::new();
        let mut drop = |what: &str, own: &TableName, change: Option<CatalogChange>| {
            if change.is_some() && !cascades {
                let cause = format!("the database {name} still holds the {what} {}", own.name);
                return Err(
                    Error::invalid(cause).with_hint("to drop all that it holds, add CASCADE")
                );
            }
            changes.extend(change);
            Ok(())
        };
        for own in catalog.tables(own_name)?.into_iter().map(named) {
            match self.view(&own)? {
                Some(view) => drop(
                    "view",
                    &own,
                    Some(self.change_view(&own, Some(view), None)?),
                )?,
                None => drop("table", &own, self.drop_table(&own)?)?,
            }
        }
        for own in self.warehouse.functions(name)?.into_iter().map(named) {
            if let Some(old) = self.function(&own)? {
                drop(
                    "function",
                    &own,
                    Some(self.change_function(&own, Some(old), None)?),
                )?;
            }
        }
        self.imagine_database(name, false);
        let last = if is_in_metastore {
            self.metastore.drop_database(own_name)?
        } else {
            CatalogChange::DropDatabase(name.into())
        };
        if changes.is_empty() {
            return Ok(Some(last));
        }
        changes.push(last);
        Ok(Some(CatalogChange::Several(changes)))
    }

    /// Decides what a `CONVERT TO DELTA` comes to. `keys` are the partition columns that it
    /// declares.
    pub fn convert(&self, name: &TableName, keys: &Fields) -> Result<Converted> {
        let table = self.latest(name)?;
        table.check_supports(Capability::Convert, &name.to_string())?;
        let as_any: &dyn Any = table.as_ref();
        if let Some(listed) = as_any.downcast_ref::<HiveTable>() {
            return self.convert_in_metastore(name, listed, keys);
        }
        let Some(FilesTable { files: plain, .. }) = as_any.downcast_ref() else {
            return Ok(Converted::Already(table));
        };
        if let Some(converted) = self.pins.open(&plain.location)? {
            return Ok(Converted::Already(converted));
        }
        if table.properties().contains_key(DROPPED_PARTITIONS) {
            return Err(Error::invalid(format!(
                "the folder of {name} holds dropped partitions, which a VACUUM would then delete"
            ))
            .with_hint("remove their folders, and run MSCK REPAIR TABLE"));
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

    fn convert_in_metastore(
        &self,
        name: &TableName,
        table: &HiveTable,
        keys: &Fields,
    ) -> Result<Converted> {
        let files = Arc::new(table.files_to_convert(keys)?);
        let properties = table.definition.properties.clone();
        let target = delta::begin_conversion(&files, properties, &self.pins.notices)
            .map_err(|error| error.with_hint(how_to_rewrite(name, &files)))?;
        self.pins.notices.push(format!(
            "warning: once {name} is converted, only engines that know Delta read it rightly"
        ));
        Ok(Converted::Planned {
            target: Box::new(target),
            files,
        })
    }

    /// Returns the change that tells a table's catalog of its conversion, if the catalog needs one.
    pub fn registration_as_delta(&self, name: &TableName) -> Result<Option<CatalogChange>> {
        if !self.is_in_metastore(name) {
            return Ok(None);
        }
        let (_, id) = self.route(name)?;
        self.metastore.registration_as_delta(&id, &self.pins)
    }
}

/// Returns a database's name with the metastore's prefix, if it lacks one and is the metastore's.
fn with_prefix(database: &str, is_in_metastore: bool) -> String {
    if is_in_metastore && !database.starts_with(METASTORE_PREFIX) {
        return format!("{METASTORE_PREFIX}{database}");
    }
    database.to_owned()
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
