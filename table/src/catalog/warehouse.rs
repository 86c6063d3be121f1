//! The names in the warehouse.
//!
//! A table is either a folder in its database's folder, or an entry that says where it is.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;

use redeal_common::{Error, Result, nearest, with_near_name};
use redeal_formats::columns::position_of;
use redeal_storage::{Access, Location, for_each_file, is_draft};
use serde_json::Value;

use super::change::CatalogChange;
use super::dropping::{self, conflict};
use super::external::{ENTRY_VERSION, ExternalTable};
use super::interface::{Catalog, Creation, Identity, NewTable};
use super::name::{DEFAULT_DATABASE, TableId};
use super::paths::{create_at, needs_name_and_location, no_table_at};
use super::pins::Pins;
use super::script_run::ScriptRun;
use crate::interface::{Redefinition, Repair, Table};
use crate::registry::{format_at, path_format};

/// The folder of a database's entries. No table's name holds a dot.
const ENTRIES: &str = "_redeal.catalog";
/// The folder, among the default database's entries, that has a folder for each job key.
const JOB_KEYS: &str = "job-keys";
/// The file that makes a database exist in a bucket, which has no empty folders.
const DATABASE_MARKER: &str = "_database";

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
                self.replace_entry(database, table, old.as_deref(), new.as_deref())?;
            }
            CatalogChange::DropTable {
                database,
                table,
                id,
            } => dropping::drop_table(&self.folder(database), table, id.as_deref())?,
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
            } => !dropping::still_holds(&self.folder(database).join(table), id.as_deref())?,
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
                finished += dropping::finish_drops(&warehouse.folder(&database), &access)?;
            }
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
            _ if database == DEFAULT_DATABASE => true,
            Location::Local(folder) => folder.is_dir(),
            prefix => !prefix.names()?.is_empty(),
        })
    }

    fn folder(&self, database: &str) -> Location {
        if database == DEFAULT_DATABASE {
            self.0.clone()
        } else {
            self.0.join(&format!("{database}.db"))
        }
    }

    fn entry_path(&self, database: &str, table: &str) -> Location {
        self.folder(database)
            .join(ENTRIES)
            .join(&format!("{table}.json"))
    }

    fn read_entry(&self, database: &str, table: &str) -> Result<Option<ExternalTable>> {
        let path = self.entry_path(database, table);
        let Some(text) = path.read()? else {
            return Ok(None);
        };
        let damaged = |error| Error::data(format!("{path} is damaged: {error}"));
        let json: Value = serde_json::from_slice(&text).map_err(damaged)?;
        if json["version"].as_u64() > Some(ENTRY_VERSION.into()) {
            return Err(Error::data(format!("{path} was written by a later redeal")));
        }
        serde_json::from_value(json).map(Some).map_err(damaged)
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
            None => Ok(self.folder(&id.database).join(id.table())),
        }
    }

    fn replace_entry(
        &self,
        database: &str,
        table: &str,
        old: Option<&ExternalTable>,
        new: Option<&ExternalTable>,
    ) -> Result<()> {
        let path = self.entry_path(database, table);
        let text = serde_json::to_vec_pretty(&new)
            .map_err(Error::internal)?
            .into();
        if old.is_none() {
            path.create(text)?;
        } else if self.read_entry(database, table)?.as_ref() == old {
            match new {
                Some(_) => path.write(text)?,
                None => path.remove()?,
            }
        }
        // What is there now decides, since an earlier leader may have made the change.
        if self.read_entry(database, table)?.as_ref() != new {
            return Err(conflict(table));
        }
        Ok(())
    }

    fn remove_database(&self, database: &str) -> Result<()> {
        let folder = self.folder(database);
        folder.join(ENTRIES).join(DATABASE_MARKER).remove()?;
        // A process that was killed while it wrote an entry has left its draft.
        for name in folder.join(ENTRIES).names()? {
            if is_draft(&name) {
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
        let folder = self.folder(database);
        let mut names = folder.names()?;
        names.retain(|name| !name.contains('.'));
        let is_table = for_each_file(&names, |name| Ok(format_at(&folder.join(name))?.is_some()))?;
        let inside = names
            .into_iter()
            .zip(is_table)
            .filter_map(|(name, is_table)| is_table.then_some(name));
        let entries = folder.join(ENTRIES).names()?;
        let outside = entries
            .iter()
            .filter_map(|name| Some(name.strip_suffix(".json")?.to_owned()));
        Ok(inside.chain(outside).collect())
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
            return Ok(Some(table));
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
        if existing.is_some() || entry.is_some() {
            return Ok(Creation::Exists(existing));
        }
        self.check_database(&id.database)?;
        match &new.location {
            Some(location) => create_outside(id, pins.location(location)?.resolved(), new, pins),
            None if new.is_external => Err(needs_name_and_location()),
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
        if format_at(&root)?.is_none() {
            // Every drop first finishes those that were killed, which is all that is left to do.
            let was_killed = dropping::has_trace(&self.folder(&id.database), id.table())?;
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

    fn declared_location(&self, id: &TableId, pins: &Pins) -> Result<Option<String>> {
        Ok(self.entry(id, pins)?.map(|entry| entry.location))
    }

    fn has_made(&self, transaction: &str) -> Result<bool> {
        Ok(self.0.join(ENTRIES).join(transaction).read()?.is_some())
    }
}

/// Decides what a `CREATE TABLE` with a `LOCATION` comes to.
fn create_outside<'a>(
    id: &TableId,
    location: Location,
    new: &'a NewTable,
    pins: &'a Pins,
) -> Result<Creation<'a>> {
    pins.access.check(&location)?;
    let naming = entry_change(id, None, Some(ExternalTable::pointing_to(&location)?));
    if let Some(table) = pins.open(&location)? {
        let declared = new.declared.clone()?;
        let is_rerun = match &new.transaction {
            Some(transaction) => table.version_of_transaction(transaction)?.is_some(),
            None => false,
        };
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
        let repair = table.pending_repair(is_rerun, &id.name.to_string())?;
        return Ok(Creation::Named {
            change: naming,
            repair,
        });
    }
    let format = new.format.as_deref();
    let is_text = matches!(format, Some("csv" | "json" | "jsonfile" | "textfile"));
    if format.and_then(path_format).is_none() && (new.is_external || is_text) {
        let entry = ExternalTable::describing(&location, new, pins)?;
        return Ok(Creation::Named {
            change: entry_change(id, None, Some(entry)),
            repair: None,
        });
    }
    create_at(location, id.name, new, Some(naming), pins)
}

fn entry_change(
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
