//! A change to a metastore that writes no data file, as data that a leader stores and then acts on.
//!
//! Each call follows a fresh look at the metastore, which tells whether the call is still needed.
//! Making a change again therefore changes nothing more.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use redeal_common::{Error, ErrorKind, JobId, Phase, Result};
use redeal_storage::{Access, Location, table_root};
use serde::{Deserialize, Serialize};

use super::client::{Handle, Metastore, PAGE, PAUSES};
use super::drop_trace::DropTrace;
use super::entry::{Birth, CREATOR, MetastoreEntry, parse_location};
use super::log::Log;
use super::mutation::{Call, Mutation};
use super::neighbours::Neighbours;
use super::renaming::Renaming;
use super::swap::POLL;
use super::table::HiveTable;
use crate::interface::Notices;

/// A change to the databases, tables, views or partitions that a metastore lists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetastoreChange {
    /// The table that changes. For a change to a database, the table's name is empty.
    pub(super) handle: Handle,
    /// The folders that the statement may reach.
    allowed_paths: Vec<String>,
    action: Action,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Action {
    CreateDatabase {
        location: Option<String>,
    },
    DropDatabase,
    Create(MetastoreEntry),
    /// The entry gets the changes that lead from `old` to `new`.
    Alter {
        old: MetastoreEntry,
        new: MetastoreEntry,
        /// Whether the partitions get the table's new columns.
        cascades: bool,
    },
    Rename(Renaming),
    Drop {
        /// The table that is dropped, unless a statement that was killed has dropped it.
        birth: Option<Birth>,
        /// The folder that is deleted with the table.
        folder: Option<String>,
    },
    Partitions {
        birth: Birth,
        /// The entries of the new partitions, by their names.
        added: BTreeMap<String, MetastoreEntry>,
        /// Whether it is a conflict if another writer adds one of those partitions elsewhere.
        must_be_new: bool,
        /// The location of each partition that is dropped, by its name.
        dropped: BTreeMap<String, String>,
    },
}

impl MetastoreChange {
    pub(super) fn new(handle: &Handle, access: &Access, action: Action) -> Self {
        Self {
            handle: handle.clone(),
            allowed_paths: access.texts(),
            action,
        }
    }

    pub(crate) fn create_database(
        metastore: &Metastore,
        name: &str,
        location: Option<String>,
    ) -> Self {
        let action = Action::CreateDatabase { location };
        Self::new(&metastore.handle(name, ""), &Access::everywhere(), action)
    }

    pub(crate) fn drop_database(metastore: &Metastore, name: &str) -> Self {
        let handle = metastore.handle(name, "");
        Self::new(&handle, &Access::everywhere(), Action::DropDatabase)
    }

    /// Creates a table or a view, which bears the job's id so that the job knows it for its own.
    pub(crate) fn create(
        handle: &Handle,
        entry: MetastoreEntry,
        job: JobId,
        access: &Access,
    ) -> Self {
        let entry = entry.with_parameter(CREATOR, &job.to_string());
        Self::new(handle, access, Action::Create(entry))
    }

    pub(crate) fn alter(
        handle: &Handle,
        old: MetastoreEntry,
        new: MetastoreEntry,
        access: &Access,
    ) -> Self {
        let cascades = false;
        Self::new(handle, access, Action::Alter { old, new, cascades })
    }

    /// Makes a change of columns apply to the table's partitions too.
    pub(crate) fn cascade(&mut self) {
        if let Action::Alter { cascades, .. } = &mut self.action {
            *cascades = true;
        }
    }

    /// Drops a table or a view. A table's folder goes too if Hive would delete it, and if nothing
    /// else uses it. That includes redeal's `warehouse`.
    pub(crate) fn drop(
        handle: &Handle,
        entry: &MetastoreEntry,
        warehouse: &Location,
        access: &Access,
        notices: &Notices,
    ) -> Result<Self> {
        let mut folder = None;
        if !entry.is_view() {
            let root = table_root(&entry.location().map_err(|error| error.at(handle))?);
            access.check(&root)?;
            if entry.owns_files() {
                if let Some(kind) = entry.foreign_kind() {
                    return Err(Error::invalid(format!(
                        "{handle} is {kind}, which is not supported"
                    ))
                    .with_hint("drop it with Hive or Spark"));
                }
                let neighbours = Neighbours::of(handle)?;
                let holds_warehouse = warehouse.resolved().below(&root.resolved()).is_some();
                match neighbours
                    .user_of(&root)
                    .or(holds_warehouse.then_some("the warehouse"))
                {
                    Some(user) => notices.push(format!(
                        "warning: the files in {root} stay, since {user} uses that folder too"
                    )),
                    None => folder = Some(root.text()?),
                }
            }
        }
        let birth = Some(entry.birth());
        Ok(Self::new(handle, access, Action::Drop { birth, folder }))
    }

    /// Returns what is left to do of a drop that was killed after the table was gone, if anything.
    pub(crate) fn rest_of_drop(handle: &Handle, access: &Access) -> Result<Option<Self>> {
        let Some(Ok(folder)) = handle.default_folder()?.as_deref().map(parse_location) else {
            return Ok(None);
        };
        if access.check(&folder).is_err()
            || !DropTrace::is_due_in(&folder, &handle.metastore, access)?
        {
            return Ok(None);
        }
        let action = Action::Drop {
            birth: None,
            folder: Some(folder.text()?),
        };
        Ok(Some(Self::new(handle, access, action)))
    }

    /// Returns the table that the change creates or redefines, as yet without any partition.
    pub(crate) fn table_after(&self) -> Result<Option<HiveTable>> {
        let (Action::Create(new) | Action::Alter { new, .. }) = &self.action else {
            return Ok(None);
        };
        let access = Access::from_texts(&self.allowed_paths)?;
        HiveTable::unborn(self.handle.clone(), new.clone(), &access).map(Some)
    }

    /// Makes the change. After an error of the kind `Invalid` or `Conflict`, no call is in flight.
    pub(crate) fn make(&self) -> Result<()> {
        let access = &Access::from_texts(&self.allowed_paths)?;
        let handle = &self.handle;
        match &self.action {
            Action::Rename(renaming) => renaming.make(self, access),
            Action::Drop { birth, folder } => {
                let folder = folder.as_deref().map(Location::from_text).transpose()?;
                let entry = handle
                    .entry()?
                    .filter(|entry| Some(entry.birth()) == *birth);
                match (entry, folder) {
                    (Some(entry), folder) => self.drop_table(&entry, folder, access),
                    // An earlier leader or an earlier run has dropped the entry.
                    (None, Some(folder)) => DropTrace::finish(&folder, &handle.metastore, access),
                    (None, None) => Ok(()),
                }
            }
            Action::Partitions { added, dropped, .. } => {
                for _ in 0..added.len().div_ceil(PAGE) + dropped.len().div_ceil(PAGE) {
                    self.converge(|| self.next_call())?;
                }
                Ok(())
            }
            _ => self.converge(|| self.next_call()),
        }
    }

    fn drop_table(
        &self,
        entry: &MetastoreEntry,
        folder: Option<Location>,
        access: &Access,
    ) -> Result<()> {
        self.settle_log(entry, access)?;
        let Some(folder) = folder else {
            return self.converge(|| self.next_call());
        };
        let trace = DropTrace::leave(&self.handle, entry, &folder)?;
        let is_sent = Cell::new(false);
        self.converge(|| {
            let call = self.next_call()?;
            is_sent.set(call.is_some());
            Ok(call)
        })?;
        if is_sent.get() {
            return trace.delete_files(&folder, access);
        }
        // Another writer may have renamed the table, which then keeps its files.
        DropTrace::finish(&folder, &self.handle.metastore, access)
    }

    /// Says whether the metastore is as the change would leave it.
    pub(crate) fn is_made(&self) -> Result<bool> {
        match self.next_call() {
            Err(error) if error.kind == ErrorKind::Conflict => Ok(false),
            next => Ok(next?.is_none()),
        }
    }

    /// Sends the call that `look` asks for, until it succeeds or is no longer needed.
    pub(super) fn converge(&self, look: impl Fn() -> Result<Option<Call>>) -> Result<()> {
        let wait_at_gate = |calls_made| {
            while Phase::Swap.is_held(calls_made) {
                std::thread::sleep(POLL);
            }
        };
        wait_at_gate(0);
        let mut is_in_doubt = false;
        let mut tries = 0;
        while let Some(call) = look()? {
            let Err(mut failure) = self.handle.metastore.send(tries, &call) else {
                break;
            };
            is_in_doubt |= failure.kind == ErrorKind::Transient;
            let Some(pause) = PAUSES.get(tries) else {
                if !is_in_doubt {
                    failure.kind = ErrorKind::Invalid;
                }
                return Err(failure);
            };
            std::thread::sleep(*pause);
            tries += 1;
        }
        wait_at_gate(1);
        Ok(())
    }

    /// Looks at the metastore, and returns the call that the change needs next, if any.
    fn next_call(&self) -> Result<Option<Call>> {
        let handle = &self.handle;
        let database = handle.database.as_str();
        let has_database = || {
            handle
                .metastore
                .folder_of(database)
                .map(|found| found.is_some())
        };
        let mutation = match &self.action {
            Action::CreateDatabase { location } => {
                let call = Call::create_database(database, location.as_deref());
                return Ok((!has_database()?).then_some(call));
            }
            Action::DropDatabase => {
                return Ok(has_database()?.then(|| Call::drop_database(database)));
            }
            Action::Rename(renaming) => return renaming.next_call(self),
            Action::Create(new) => match handle.entry()? {
                None => Some(Mutation::Create(new.clone())),
                Some(found) if found.parameter(CREATOR) == new.parameter(CREATOR) => None,
                Some(_) => return Err(self.conflict("it was created meanwhile")),
            },
            Action::Alter { old, new, cascades } => {
                let now = self.current(&old.birth())?.into_record();
                let merged = now.clone().merged(old.record(), new.record());
                let merged = merged.ok_or_else(|| self.conflict("its definition has changed"))?;
                match MetastoreEntry::Table(merged) {
                    merged if *merged.record() == now => None,
                    merged if *cascades => Some(Mutation::AlterTableAndPartitions(merged)),
                    merged => Some(Mutation::AlterTable(merged)),
                }
            }
            Action::Drop { birth: None, .. } => None,
            Action::Drop { birth, folder } => match handle.entry()? {
                None => None,
                // The table has been dropped, and this is a later one.
                Some(found) if Some(found.birth()) != *birth => None,
                Some(found) if folder.is_some() && !found.owns_files() => {
                    return Err(self.conflict("it has become external"));
                }
                Some(_) => Some(Mutation::DropTable),
            },
            Action::Partitions {
                birth,
                added,
                must_be_new,
                dropped,
            } => {
                self.current(birth)?;
                if *must_be_new {
                    self.check_none_is_taken(added)?;
                }
                self.next_partitions(added, dropped)?
            }
        };
        Ok(mutation.map(|mutation| handle.call_for(mutation)))
    }

    /// Fails if one of the new partitions exists, and points elsewhere than the statement says.
    fn check_none_is_taken(&self, added: &BTreeMap<String, MetastoreEntry>) -> Result<()> {
        let names = Vec::from_iter(added.keys().map(String::as_str));
        for found in self.handle.partitions(&names)? {
            let is_own = |new: &MetastoreEntry| {
                new.values() == found.values() && new.location().ok() == found.location().ok()
            };
            if !added.values().any(is_own) {
                return Err(
                    self.conflict("a partition that this statement adds was added meanwhile")
                );
            }
        }
        Ok(())
    }

    /// Returns the mutation that adds or drops the next page of partitions, if any are left.
    fn next_partitions(
        &self,
        added: &BTreeMap<String, MetastoreEntry>,
        dropped: &BTreeMap<String, String>,
    ) -> Result<Option<Mutation>> {
        let listed = BTreeSet::from_iter(self.handle.partition_names()?);
        let missing = added.iter().filter(|(name, _)| !listed.contains(*name));
        let missing = Vec::from_iter(missing.take(PAGE).map(|(_, entry)| entry.clone()));
        if !missing.is_empty() {
            return Ok(Some(Mutation::Add(missing)));
        }
        let left = dropped.keys().filter(|name| listed.contains(*name));
        let left = Vec::from_iter(left.take(PAGE).map(String::as_str));
        let is_as_seen = |entry: &MetastoreEntry| {
            let location = entry.location_text();
            left.iter().any(|name| dropped[*name] == location)
        };
        if !self.handle.partitions(&left)?.iter().all(is_as_seen) {
            return Err(self.conflict("a partition that this statement drops has moved"));
        }
        let left = Vec::from_iter(left.into_iter().map(str::to_owned));
        Ok((!left.is_empty()).then_some(Mutation::Drop(left)))
    }

    /// Returns the table's entry, if the table is still the one that the statement saw.
    fn current(&self, birth: &Birth) -> Result<MetastoreEntry> {
        let entry = self.handle.entry()?.filter(|entry| entry.birth() == *birth);
        entry.ok_or_else(|| self.conflict("it was dropped or replaced meanwhile"))
    }

    /// Finishes the table's latest swap, which nobody could once the table has lost its name.
    pub(super) fn settle_log(&self, entry: &MetastoreEntry, access: &Access) -> Result<()> {
        if entry.is_view() {
            return Ok(());
        }
        let log = Log::new(&table_root(&entry.location()?));
        access.check_all_in(log.folder())?;
        match log.version(log.latest()?)? {
            Some(mut last) => last.settle(&log, &self.handle, access),
            None => Ok(()),
        }
    }

    pub(super) fn conflict(&self, cause: &str) -> Error {
        let message = format!("conflict with another writer of {}: {cause}", self.handle);
        Error::new(ErrorKind::Conflict, message)
    }
}

impl fmt::Display for MetastoreChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let handle = &self.handle;
        let catalog = &handle.metastore.name;
        let database = &handle.database;
        match &self.action {
            Action::CreateDatabase { .. } => write!(f, "create the database {catalog}.{database}"),
            Action::DropDatabase => write!(f, "drop the database {catalog}.{database}"),
            Action::Create(_) => write!(f, "define {handle}"),
            Action::Alter { .. } => write!(f, "redefine {handle}"),
            Action::Rename(renaming) => write!(f, "rename {handle} to {}", renaming.to),
            Action::Drop { folder: None, .. } => {
                write!(f, "drop the name {handle}, and delete no files")
            }
            Action::Drop { .. } => write!(f, "drop {handle} with its files"),
            Action::Partitions { added, dropped, .. } => write!(
                f,
                "add {} and drop {} partitions of {handle}",
                added.len(),
                dropped.len()
            ),
        }
    }
}
