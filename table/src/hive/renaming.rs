//! Gives a table or a view another name.
//!
//! The metastore itself moves the folder of a managed table to that of the new name, and repoints
//! the table's partitions. An external table stays where it is.
//!
//! The metastore does not move a table without partitions that points into a folder of redeal's.
//! redeal copies that folder, renames and repoints the table in one call, and deletes the old
//! folder.

use redeal_common::{Error, Result, unsupported};
use redeal_storage::{Access, JOBS_FOLDER, Location, for_each_file, table_root};
use serde::{Deserialize, Serialize};

use super::change::{Action, MetastoreChange};
use super::client::Handle;
use super::copy::copy_file;
use super::drop_trace::DropTrace;
use super::entry::{Birth, FORMER_NAMES, MetastoreEntry, parse_location};
use super::field_ids::{DATABASE, LOCATION, TABLE_NAME};
use super::mutation::{Call, Mutation};
use super::neighbours::Neighbours;
use super::types;
use super::vacuum::name_of_job_folder;
use crate::files::files_in;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Renaming {
    birth: Birth,
    pub to: Handle,
    /// The move of a managed table's folder.
    folders: Option<Move>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Move {
    /// The table's folder under its old name.
    from: String,
    /// The folder of the new name, as the metastore spells it.
    to: String,
    /// The folder of redeal's that the table points to, if redeal must copy it.
    copied: Option<String>,
}

impl MetastoreChange {
    /// Renames a table or a view. Refuses to move a folder that another table uses.
    pub(crate) fn rename(
        from: &Handle,
        entry: &MetastoreEntry,
        to: Handle,
        access: &Access,
    ) -> Result<Self> {
        if from.metastore.is_glue() {
            return Err(unsupported("renaming in Glue, which has no such call,"));
        }
        types::plain(&to.table)?;
        let mut folders = None;
        if !entry.is_view() {
            let root = table_root(&entry.location()?);
            access.check(&root)?;
            if entry.is_managed() {
                folders = Some(Move::plan(from, entry, &root, &to, access)?);
            }
        }
        let birth = entry.birth();
        Ok(Self::new(
            from,
            access,
            Action::Rename(Renaming { birth, to, folders }),
        ))
    }
}

impl Move {
    fn plan(
        from: &Handle,
        entry: &MetastoreEntry,
        root: &Location,
        to: &Handle,
        access: &Access,
    ) -> Result<Self> {
        let no_location = || Error::invalid(format!("the database of {to} has no location"));
        let spelled = to.default_folder()?.ok_or_else(no_location)?;
        let folder = parse_location(&spelled)?;
        access.check(&folder)?;
        let neighbours = Neighbours::of(from)?;
        if let Some(user) = neighbours.user_of(root) {
            return Err(Error::invalid(format!(
                "renaming {from} would move {root}, which {user} uses too"
            )));
        }
        let location = entry.location()?;
        let usual = from.default_folder()?;
        let is_usual = usual.is_some_and(|usual| parse_location(&usual).as_ref() == Ok(root));
        let is_copied = is_usual && location != *root;
        if is_copied {
            let has_files = folder.names()?.iter().any(|name| name != JOBS_FOLDER)
                && !DropTrace::is_due_in(&folder, &from.metastore, access)?;
            if has_files || neighbours.user_of(&folder).is_some() {
                return Err(Error::invalid(format!(
                    "cannot move {from} to {folder}, which is in use"
                )));
            }
        }
        Ok(Self {
            from: root.text()?,
            to: spelled,
            copied: is_copied.then(|| location.to_string()),
        })
    }

    /// Returns the location of the copy of the table's folder, as the metastore is told of it.
    fn copy_location(&self, copied: &str) -> String {
        let name = name_of_job_folder(copied).unwrap_or_default();
        format!("{}/{JOBS_FOLDER}/{name}", self.to)
    }

    fn copy(&self, copied: &str, access: &Access) -> Result<()> {
        let from = Location::from_text(copied)?;
        let to = parse_location(&self.copy_location(copied))?;
        access.check(&to)?;
        // Some readers fail on a folder that is not there, and a bucket has no empty ones.
        to.join("_SUCCESS").write("".into())?;
        for_each_file(&files_in(&from, access)?, |file| {
            let original = Location::from_text(&file.path)?;
            let path = original.below(&from).unwrap_or_default().join("/");
            copy_file(&original, file.size, &to.join(&path))
        })?;
        Ok(())
    }
}

impl Renaming {
    pub fn make(&self, change: &MetastoreChange, access: &Access) -> Result<()> {
        let from = &change.handle;
        let metastore = &from.metastore;
        if let Some(entry) = self.entry_of(from)? {
            change.settle_log(&entry, access)?;
            if let Some(folders) = &self.folders {
                DropTrace::finish(&parse_location(&folders.to)?, metastore, access)?;
                if let Some(copied) = &folders.copied {
                    DropTrace::leave(from, &entry, &Location::from_text(&folders.from)?)?;
                    folders.copy(copied, access)?;
                }
            }
        }
        // The first call renames, and the second corrects Spark's path if that is needed.
        for _ in 0..2 {
            change.converge(|| self.next_call(change))?;
        }
        match &self.folders {
            Some(folders) => {
                DropTrace::finish(&Location::from_text(&folders.from)?, metastore, access)
            }
            None => Ok(()),
        }
    }

    pub fn next_call(&self, change: &MetastoreChange) -> Result<Option<Call>> {
        let from = &change.handle;
        if let Some(entry) = self.entry_of(from)? {
            if self.to.entry()?.is_some() {
                return Err(change.conflict(&format!("{} was created meanwhile", self.to)));
            }
            let copied = self
                .folders
                .as_ref()
                .and_then(|folders| folders.copied.as_ref());
            if copied
                .is_some_and(|copied| entry.location().ok() != Location::from_text(copied).ok())
            {
                return Err(change.conflict("it was written to meanwhile"));
            }
            let renamed = self.renamed(from, entry);
            return Ok(Some(from.call_for(Mutation::AlterTable(renamed))));
        }
        let Some(entry) = self.entry_of(&self.to)? else {
            return Err(change.conflict("it was dropped or replaced meanwhile"));
        };
        // The metastore leaves a managed table where it is, unless that is the folder of its old
        // name.
        let location = entry.storage().text(LOCATION);
        if self.folders.is_none() || entry.location().ok() == parse_location(&location).ok() {
            return Ok(None);
        }
        Ok(Some(
            self.to.call_for(Mutation::AlterTable(entry.at(&location))),
        ))
    }

    /// Returns the entry under a name, if it is that of the table which is renamed.
    fn entry_of(&self, handle: &Handle) -> Result<Option<MetastoreEntry>> {
        Ok(handle.entry()?.filter(|entry| entry.birth() == self.birth))
    }

    fn renamed(&self, from: &Handle, entry: MetastoreEntry) -> MetastoreEntry {
        let entry = entry
            .with(DATABASE, &*self.to.database)
            .with(TABLE_NAME, &*self.to.table);
        match &self.folders {
            Some(folders) if let Some(copied) = &folders.copied => {
                entry.at(&folders.copy_location(copied))
            }
            // Spark's path names the new folder. The metastore moves nothing if the location does.
            Some(folders) => {
                let location = entry.storage().text(LOCATION);
                let moved = entry.at(&folders.to);
                let storage = moved.storage().with(LOCATION, &*location);
                moved.with_storage(storage)
            }
            None if entry.is_view() => entry,
            None => {
                let mut names = Vec::from_iter(entry.parameter(FORMER_NAMES));
                if !names
                    .iter()
                    .any(|known| known.split(',').any(|name| name == from.logged_name()))
                {
                    names.push(from.logged_name());
                }
                entry.with_parameter(FORMER_NAMES, &names.join(","))
            }
        }
    }
}
