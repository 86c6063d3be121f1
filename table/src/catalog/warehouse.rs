//! The names in the warehouse.
//!
//! A table is either a folder in its database's folder, or an entry that says where it is.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use redeal_common::{Error, Result, nearest, with_near_name};
use redeal_formats::columns::position_of;
use redeal_storage::{Access, Location, for_each_file, is_draft};
use serde::{Deserialize, Serialize};

use super::change::CatalogChange;
use super::external::ExternalTable;
use super::guests::GUEST;
use super::interface::{Catalog, Creation, Identity, NewTable};
use super::name::{DEFAULT_DATABASE, TableId, TableName};
use super::paths::{create_at, holds_other_files, needs_name_and_location, no_table_at};
use super::pins::Pins;
use super::script_run::ScriptRun;
use super::temporary::{self, is_temporary};
use super::view::{StoredFunction, View};
use super::{dropping, entries, renaming};
use crate::interface::{Redefinition, Repair, Table};
use crate::registry::{format_at, path_format};

/// The folder of a database's entries. No table's name holds a dot.
const ENTRIES: &str = "_redeal.catalog";
/// The folder, among the default database's entries, that has a folder for each job key.
const JOB_KEYS: &str = "job-keys";
/// The file that makes a database exist in a bucket, which has no empty folders.
const DATABASE_MARKER: &str = "_database";

/// The file that says where a database's tables are, if it was created with a `LOCATION`.
const DATABASE_LOCATION: &str = "_location";
/// The endings of the entries of a table, a view and a function.
const TABLE: &str = ".json";
const VIEW: &str = ".view";
const FUNCTION: &str = ".function";

/// The entry of a database that has a `LOCATION`.
#[derive(PartialEq, Serialize, Deserialize)]
struct DatabaseLocation {
    location: String,
}

/// The catalog that lives in the warehouse's own folder.
#[derive(Clone, Debug)]
pub struct Warehouse(Location);

impl Warehouse {
    /// Opens the catalog in this folder, which need not exist yet.
    pub fn new(root: Location) -> Self {
        Self(root)
    }

    /// Makes a change.
    pub fn make(&self, change: &CatalogChange) -> Result<()> {
        match change {
            CatalogChange::Nothing => {}
            CatalogChange::Metastore(change) => change.make()?,
            CatalogChange::Rest(change) => change.make()?,
            CatalogChange::CreateDatabase(database) => {
                self.folder(database)
                    .join(ENTRIES)
                    .join(DATABASE_MARKER)
                    .write("".into())?;
            }
            CatalogChange::DropDatabase(database) => self.remove_database(database)?,
            CatalogChange::Entry {
                database,
                table,
                old,
                new,
            } => {
                if let Some(entry) = new.as_deref().filter(|entry| entry.was_created_here) {
                    self.mark_if_guest(entry)?;
                }
                let path = self.entry_path(database, table, TABLE);
                entries::replace(&path, table, old.as_deref(), new.as_deref())?;
            }
            CatalogChange::DropTable {
                database,
                table,
                id,
            } => {
                let folder = self.tables_folder(database)?;
                dropping::drop_table(&folder, table, id.as_deref())?;
                if let (true, Location::Local(session)) = (is_temporary(database), folder) {
                    // This succeeds once the session's last table is gone.
                    let _ = fs::remove_dir(session);
                }
            }
            CatalogChange::CreateDatabaseAt { name, location } => {
                let location = location.clone();
                let path = self.entry_path(name, DATABASE_LOCATION, "");
                entries::replace(&path, name, None, Some(&DatabaseLocation { location }))?;
            }
            CatalogChange::MoveTable { name, from, to, id } => {
                let from = Location::from_text(from)?;
                renaming::move_table(&from, &Location::from_text(to)?, id, name)?;
            }
            CatalogChange::View {
                database,
                name,
                old,
                new,
            } => {
                let path = self.entry_path(database, name, VIEW);
                entries::replace(&path, name, old.as_ref(), new.as_ref())?;
            }
            CatalogChange::Function {
                database,
                name,
                old,
                new,
            } => {
                let path = self.entry_path(database, name, FUNCTION);
                entries::replace(&path, name, old.as_ref(), new.as_ref())?;
            }
            CatalogChange::Several(changes) => {
                for change in changes {
                    self.make(change)?;
                }
            }
        }
        Ok(())
    }

    /// Marks a change as made in the first release's way, for a job that that release planned.
    pub fn mark_made(&self, transaction: &str) -> Result<()> {
        self.0.join(ENTRIES).join(transaction).write("".into())
    }

    /// Says whether the warehouse is as a change would leave it.
    pub fn reflects(&self, change: &CatalogChange) -> Result<bool> {
        Ok(match change {
            CatalogChange::Nothing => true,
            CatalogChange::Metastore(change) => change.is_made()?,
            CatalogChange::Rest(change) => change.is_made()?,
            CatalogChange::CreateDatabase(database) => self.has_database(database)?,
            CatalogChange::DropDatabase(database) => !self.has_database(database)?,
            CatalogChange::Entry {
                database,
                table,
                new,
                ..
            } => self.read_entry(database, table)?.as_ref() == new.as_deref(),
            CatalogChange::DropTable {
                database,
                table,
                id,
            } => !dropping::still_holds(&self.tables_folder(database)?.join(table), id.as_deref())?,
            CatalogChange::CreateDatabaseAt { name, .. } => self.has_database(name)?,
            CatalogChange::MoveTable { to, id, .. } => {
                renaming::has_arrived(&Location::from_text(to)?, id)?
            }
            CatalogChange::View {
                database,
                name,
                new,
                ..
            } => entries::read(&self.entry_path(database, name, VIEW))? == *new,
            CatalogChange::Function {
                database,
                name,
                new,
                ..
            } => self.function(database, name)? == *new,
            CatalogChange::Several(changes) => match changes.last() {
                Some(last) => self.reflects(last)?,
                None => true,
            },
        })
    }

    /// Lists what has finished under a job key.
    pub fn script_run(&self, job_key: &str) -> Result<ScriptRun> {
        ScriptRun::open(&self.0.join(ENTRIES).join(JOB_KEYS), job_key)
    }

    /// Returns the work that deletes what killed drops have left in any database. A failure is only
    /// a warning, lest one file that cannot be deleted stop every later drop.
    pub fn finish_drops(&self, access: &Access) -> Repair {
        let warehouse = self.clone();
        let access = access.clone();
        let finish = move || -> Result<usize> {
            let mut finished = 0;
            for database in warehouse.databases()? {
                finished += dropping::finish_drops(&warehouse.tables_folder(&database)?, &access)?;
            }
            temporary::sweep(&warehouse.0, chrono::Utc::now().timestamp_millis())?;
            Ok(finished)
        };
        Repair::new(move || {
            Ok(match finish() {
                Ok(0) => None,
                Ok(_) => Some("deleted the files that an unfinished DROP TABLE had left".into()),
                Err(error) => Some(format!(
                    "warning: the files of dropped tables may remain: {error}"
                )),
            })
        })
    }

    pub(super) fn has_database(&self, database: &str) -> Result<bool> {
        Ok(match self.folder(database) {
            _ if database == DEFAULT_DATABASE || is_temporary(database) => true,
            Location::Local(folder) => folder.is_dir(),
            prefix => !prefix.names()?.is_empty(),
        })
    }

    fn folder(&self, database: &str) -> Location {
        if database == DEFAULT_DATABASE {
            self.0.clone()
        } else if is_temporary(database) {
            self.0.join(database)
        } else {
            self.0.join(&format!("{database}.db"))
        }
    }

    /// Returns the folder of a database's tables. Its entries stay in the warehouse in any case.
    pub(super) fn tables_folder(&self, database: &str) -> Result<Location> {
        if database == DEFAULT_DATABASE || is_temporary(database) {
            return Ok(self.folder(database));
        }
        match entries::read(&self.entry_path(database, DATABASE_LOCATION, ""))? {
            Some(DatabaseLocation { location }) => Location::from_text(&location),
            None => Ok(self.folder(database)),
        }
    }

    pub(super) fn entry_path(&self, database: &str, name: &str, ending: &str) -> Location {
        self.folder(database)
            .join(ENTRIES)
            .join(&format!("{name}{ending}"))
    }

    /// Lists the names that have an entry with this ending.
    fn entry_names(&self, database: &str, ending: &str) -> Result<BTreeSet<String>> {
        let files = self.folder(database).join(ENTRIES).names()?;
        let names = files.iter().filter_map(|name| name.strip_suffix(ending));
        Ok(names.map(str::to_owned).collect())
    }

    fn read_entry(&self, database: &str, table: &str) -> Result<Option<ExternalTable>> {
        entries::read(&self.entry_path(database, table, TABLE))
    }

    pub(super) fn function(&self, database: &str, name: &str) -> Result<Option<StoredFunction>> {
        entries::read(&self.entry_path(database, name, FUNCTION))
    }

    pub(super) fn functions(&self, database: &str) -> Result<BTreeSet<String>> {
        self.entry_names(database, FUNCTION)
    }

    /// Returns the change that creates a database with a `LOCATION`.
    pub(super) fn create_database_at(&self, name: &str, at: &Location) -> Result<CatalogChange> {
        if *at == self.folder(name).resolved() {
            return Ok(CatalogChange::CreateDatabase(name.into()));
        }
        // `DROP TABLE` would delete those tables, as it does every table of the database's own.
        let is_table = |child: &String| Ok(format_at(&at.join(child))?.is_some());
        let has_tables = for_each_file(&at.names()?, is_table)?.contains(&true);
        if has_tables || format_at(at)?.is_some() || self.0.resolved().below(at).is_some() {
            return Err(Error::invalid(format!(
                "{at} holds tables or the warehouse, and cannot become a database's folder"
            ))
            .with_hint("to name a table there, use CREATE TABLE … LOCATION"));
        }
        Ok(CatalogChange::CreateDatabaseAt {
            name: name.into(),
            location: at.text()?,
        })
    }

    /// Reads a table's entry. In a replay, a table that the job created has none yet.
    fn entry(&self, id: &TableId, pins: &Pins) -> Result<Option<ExternalTable>> {
        let is_later = |entry: &ExternalTable| {
            Location::from_text(&entry.location).is_ok_and(|root| pins.is_yet_to_come(&root))
        };
        Ok(self
            .read_entry(&id.database, id.table())?
            .filter(|entry| !is_later(entry)))
    }

    /// Returns where a table with this entry, or without any, is or would be.
    fn root(&self, id: &TableId, entry: Option<&ExternalTable>) -> Result<Location> {
        match entry {
            Some(entry) => Location::from_text(&entry.location),
            None => Ok(self.tables_folder(&id.database)?.join(id.table())),
        }
    }

    /// Refuses a database whose folder would not be empty once the `tables` are dropped.
    pub(super) fn check_holds_only(&self, database: &str, tables: &BTreeSet<&str>) -> Result<()> {
        let folder = self.folder(database);
        let is_other = |name: &String| !name.starts_with(['.', '_']) && !tables.contains(&**name);
        match folder.names()?.into_iter().filter(is_other).min() {
            Some(name) => Err(Error::invalid(format!(
                "cannot drop the database {database}: {} is not one of its own tables",
                folder.join(&name)
            ))
            .with_hint("move or delete it first")),
            None => Ok(()),
        }
    }

    fn remove_database(&self, database: &str) -> Result<()> {
        let folder = self.folder(database);
        folder.join(ENTRIES).join(DATABASE_MARKER).remove()?;
        folder.join(ENTRIES).join(DATABASE_LOCATION).remove()?;
        // A process that was killed while it wrote an entry has left its draft.
        for name in folder.join(ENTRIES).names()? {
            if is_draft(&name) || name.ends_with(GUEST) {
                folder.join(ENTRIES).join(&name).remove()?;
            }
        }
        if let Location::Local(folder) = folder {
            let _ = fs::remove_dir(folder.join(ENTRIES));
            if let Err(error) = fs::remove_dir(&folder)
                && folder.exists()
            {
                return Err(Error::io(format!("remove {}", folder.display()), &error));
            }
        }
        Ok(())
    }
}

impl Catalog for Warehouse {
    fn databases(&self) -> Result<BTreeSet<String>> {
        let folders = self.0.names()?;
        let names = folders.iter().filter_map(|name| name.strip_suffix(".db"));
        Ok(names.chain([DEFAULT_DATABASE]).map(str::to_owned).collect())
    }

    fn tables(&self, database: &str) -> Result<BTreeSet<String>> {
        let folder = self.tables_folder(database)?;
        let mut names = folder.names()?;
        names.retain(|name| !name.contains('.'));
        for marked in self.entry_names(database, GUEST)? {
            if self.is_guest(database, &marked)? {
                names.retain(|name| *name != marked);
            }
        }
        let is_table = for_each_file(&names, |name| Ok(format_at(&folder.join(name))?.is_some()))?;
        let inside = names
            .into_iter()
            .zip(is_table)
            .filter_map(|(name, is_table)| is_table.then_some(name));
        let outside = self.entry_names(database, TABLE)?;
        Ok(inside.chain(outside).chain(self.views(database)?).collect())
    }

    fn check_database(&self, database: &str) -> Result<()> {
        if self.has_database(database)? {
            return Ok(());
        }
        let error = Error::invalid(format!("the database {database} does not exist"))
            .with_hint(format!("to make it, run CREATE DATABASE {database}"));
        Err(with_near_name(error, nearest(database, self.databases()?)))
    }

    fn load(&self, id: &TableId, pins: &Pins) -> Result<Option<Arc<dyn Table>>> {
        let entry = self.entry(id, pins)?;
        if let Some(table) = pins.open(&self.root(id, entry.as_ref())?)? {
            let is_guest = entry.is_none() && self.is_guest(&id.database, id.table())?;
            return Ok((!is_guest).then_some(table));
        }
        match entry {
            Some(entry) if !entry.is_delta => Ok(Some(Arc::new(entry.table(pins)?))),
            _ => Ok(None),
        }
    }

    fn identify(&self, id: &TableId, pins: &Pins) -> Result<Identity> {
        let root = self.root(id, self.entry(id, pins)?.as_ref())?;
        Ok(Identity {
            full_name: format!("{}.{}", id.database, id.table()),
            is_in_warehouse: true,
            ..Identity::of_path(&root)
        })
    }

    fn missing(&self, id: &TableId, pins: &Pins) -> Result<Error> {
        let root = self.root(id, self.entry(id, pins)?.as_ref())?;
        // The hint is not worth an error of its own.
        let known = self.tables(&id.database).unwrap_or_default();
        let near = nearest(id.table(), known).filter(|near| near != id.table());
        Ok(with_near_name(no_table_at(id.name, &root), near))
    }

    fn create_table<'a>(
        &self,
        id: &TableId,
        new: &'a NewTable,
        pins: &'a Pins,
    ) -> Result<Creation<'a>> {
        let entry = self.entry(id, pins)?;
        let root = self.root(id, entry.as_ref())?;
        let existing = pins.open(&root)?;
        let has_guest = existing.is_some() && self.is_guest(&id.database, id.table())?;
        if (existing.is_some() && !has_guest) || entry.is_some() {
            return Ok(Creation::Exists(existing));
        }
        self.check_database(&id.database)?;
        match &new.location {
            Some(location) => create_outside(id, pins.location(location)?.resolved(), new, pins),
            None if new.is_external => Err(needs_name_and_location()),
            None if has_guest => Err(Error::invalid(format!(
                "cannot create {}: {root} holds a table that was given that LOCATION",
                id.name
            ))
            .with_hint("choose another name, or name that table with CREATE TABLE … LOCATION")),
            None => create_at(root, id.name, new, None, pins),
        }
    }

    /// A table in the warehouse can be dropped even if its log can no longer be read.
    fn drop_table(&self, id: &TableId, pins: &Pins) -> Result<Option<CatalogChange>> {
        if let Some(entry) = self.entry(id, pins)? {
            return Ok(Some(entry_change(id, Some(entry), None)));
        }
        let root = self.root(id, None)?;
        pins.access.check(&root)?;
        if self.is_guest(&id.database, id.table())? {
            return Ok(None);
        }
        if format_at(&root)?.is_none() {
            // Every drop first finishes those that were killed, which is all that is left to do.
            let was_killed = dropping::has_trace(&self.tables_folder(&id.database)?, id.table())?;
            return Ok(was_killed.then_some(CatalogChange::Nothing));
        }
        Ok(Some(CatalogChange::DropTable {
            database: id.database.clone(),
            table: id.table().to_owned(),
            id: dropping::id_of(&root)?,
        }))
    }

    fn alter_table(
        &self,
        id: &TableId,
        change: &Redefinition,
        pins: &Pins,
    ) -> Result<Option<CatalogChange>> {
        let Some(old) = self.entry(id, pins)? else {
            return Ok(None);
        };
        if old.is_delta || pins.open(&self.root(id, Some(&old))?)?.is_some() {
            return Ok(None);
        }
        let new = old.redefined(change, &id.name.to_string())?;
        Ok(Some(entry_change(id, Some(old), Some(new))))
    }

    fn rename(&self, from: &TableId, to: &TableId, pins: &Pins) -> Result<CatalogChange> {
        // The new name comes first, so that a kill loses neither.
        if let Some(view) = self.load_view(from, pins)? {
            return Ok(CatalogChange::Several(vec![
                self.change_view(to, None, Some(view.clone()), pins)?,
                self.change_view(from, Some(view), None, pins)?,
            ]));
        }
        if let Some(entry) = self.entry(from, pins)? {
            return Ok(CatalogChange::Several(vec![
                entry_change(to, None, Some(entry.clone())),
                entry_change(from, Some(entry), None),
            ]));
        }
        let old = self.root(from, None)?;
        let new = self.root(to, None)?;
        pins.access.check(&new)?;
        let missing = || no_table_at(from.name, &old);
        renaming::check_can_move(pins.open(&old)?.ok_or_else(missing)?.as_ref(), &old, &new)?;
        Ok(CatalogChange::MoveTable {
            name: to.name.to_string(),
            from: old.text()?,
            to: new.text()?,
            id: dropping::id_of(&old)?.ok_or_else(missing)?,
        })
    }

    fn views(&self, database: &str) -> Result<BTreeSet<String>> {
        self.entry_names(database, VIEW)
    }

    fn load_view(&self, id: &TableId, _: &Pins) -> Result<Option<View>> {
        entries::read(&self.entry_path(&id.database, id.table(), VIEW))
    }

    fn change_view(
        &self,
        id: &TableId,
        old: Option<View>,
        new: Option<View>,
        _: &Pins,
    ) -> Result<CatalogChange> {
        Ok(CatalogChange::View {
            database: id.database.clone(),
            name: id.table().to_owned(),
            old: old.map(Box::new),
            new: new.map(Box::new),
        })
    }

    fn declared_location(&self, id: &TableId, pins: &Pins) -> Result<Option<String>> {
        Ok(self.entry(id, pins)?.map(|entry| entry.location))
    }

    fn has_made(&self, transaction: &str) -> Result<bool> {
        Ok(self.0.join(ENTRIES).join(transaction).read()?.is_some())
    }
}

/// Decides what a `CREATE TABLE` with a `LOCATION` comes to.
pub(super) fn create_outside<'a>(
    id: &TableId,
    location: Location,
    new: &'a NewTable,
    pins: &'a Pins,
) -> Result<Creation<'a>> {
    pins.access.check(&location)?;
    let existing = pins.open(&location)?;
    let is_created_here = match &existing {
        Some(table) => is_rerun(table.as_ref(), new)?,
        None => true,
    };
    let entry = ExternalTable::pointing_to(&location, is_created_here)?;
    let naming = entry_change(id, None, Some(entry));
    if let Some(table) = existing {
        return name_existing(table.as_ref(), &location, id.name, new, naming);
    }
    let format = new.format.as_deref();
    let is_text = matches!(format, Some("csv" | "json" | "jsonfile" | "textfile"));
    // Spark needs no `EXTERNAL` to name the files that are at a location already.
    let may_name_files = format.is_some() && !new.has_query;
    if format.and_then(path_format).is_none()
        && (new.is_external || is_text || (may_name_files && holds_other_files(&location)?))
    {
        let entry = ExternalTable::describing(&location, new, pins)?;
        return Ok(Creation::Named {
            change: entry_change(id, None, Some(entry)),
            repair: None,
        });
    }
    create_at(location, id.name, new, Some(naming), pins)
}

/// Decides what a `CREATE TABLE` comes to whose location holds a table already.
pub(super) fn name_existing<'a>(
    table: &dyn Table,
    location: &Location,
    name: &TableName,
    new: &NewTable,
    naming: CatalogChange,
) -> Result<Creation<'a>> {
    let declared = new.declared.clone()?;
    let is_rerun = is_rerun(table, new)?;
    let known = table.definition()?.schema.fields();
    let has_declared_columns = declared.iter().all(|field| {
        position_of(known, field.name())
            .is_some_and(|at| known[at].data_type().equals_datatype(field.data_type()))
    });
    if !is_rerun && (new.has_query || !has_declared_columns) {
        return Err(
            Error::invalid(format!("{location} already holds another table"))
                .with_hint("to give that table a name, leave out the columns and the query"),
        );
    }
    let repair = table.pending_repair(is_rerun, &name.to_string())?;
    Ok(Creation::Named {
        change: naming,
        repair,
    })
}

/// Says whether an earlier run of the statement has created the table.
fn is_rerun(table: &dyn Table, new: &NewTable) -> Result<bool> {
    match &new.transaction {
        Some(transaction) => Ok(table.version_of_transaction(transaction)?.is_some()),
        None => Ok(false),
    }
}

pub(super) fn entry_change(
    id: &TableId,
    old: Option<ExternalTable>,
    new: Option<ExternalTable>,
) -> CatalogChange {
    CatalogChange::Entry {
        database: id.database.clone(),
        table: id.table().to_owned(),
        old: old.map(Box::new),
        new: new.map(Box::new),
    }
}
