//! Deletes the folder that a managed table leaves, so that a kill leaves no rows for the next table
//! of its name.
//!
//! The files are first listed in a *trace* in that folder. Then the metastore lets go of the table,
//! and then the files and the trace are deleted. Anyone who finds a trace whose table is gone may
//! finish the work.

use redeal_common::{Error, Phase, Result};
use redeal_storage::{Access, Location};
use serde::{Deserialize, Serialize};

use super::client::{Handle, Metastore};
use super::deletion::{Deletion, remove_empty_folders};
use super::entry::{Birth, MetastoreEntry};
use super::neighbours::Neighbours;
use super::swap::POLL;
use crate::interface::Repair;

const FILE_NAME: &str = "_redeal_dropped.json";

/// The files that go with a table, and the table that they belong to.
#[derive(Serialize, Deserialize)]
pub(crate) struct DropTrace {
    database: String,
    table: String,
    birth: Birth,
    deletion: Deletion,
}

impl DropTrace {
    /// Lists what is in a table's folder, and puts the trace there.
    pub(super) fn leave(
        handle: &Handle,
        entry: &MetastoreEntry,
        folder: &Location,
    ) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let trace = Self {
            database: handle.database.clone(),
            table: handle.table.clone(),
            birth: entry.birth(),
            deletion: Deletion::of(folder, std::slice::from_ref(&path))?,
        };
        path.write(serde_json::to_vec(&trace).map_err(Error::internal)?.into())?;
        Ok(trace)
    }

    /// Reads the trace in a folder, if there is one and its table is gone.
    fn due_in(folder: &Location, metastore: &Metastore, access: &Access) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        access.check(&path)?;
        let Some(text) = path.read()? else {
            return Ok(None);
        };
        let trace: Self = serde_json::from_slice(&text)
            .map_err(|error| Error::data(format!("{path} is damaged: {error}")))?;
        let entry = metastore.handle(&trace.database, &trace.table).entry()?;
        let is_gone = entry.is_none_or(|entry| entry.birth() != trace.birth);
        Ok(is_gone.then_some(trace))
    }

    /// Says whether a folder holds the files of a table that has been dropped.
    pub fn is_due_in(folder: &Location, metastore: &Metastore, access: &Access) -> Result<bool> {
        Ok(Self::due_in(folder, metastore, access)?.is_some())
    }

    /// Deletes what a dropped table has left in a folder. The files stay if another table has come
    /// to use them.
    pub(super) fn finish(folder: &Location, metastore: &Metastore, access: &Access) -> Result<()> {
        let Some(trace) = Self::due_in(folder, metastore, access)? else {
            return Ok(());
        };
        // No table has the empty name, so a new table of the dropped one's name counts too.
        let neighbours = Neighbours::of(&metastore.handle(&trace.database, ""))?;
        if neighbours.user_of(folder).is_some() {
            return folder.join(FILE_NAME).remove();
        }
        trace.delete_files(folder, access)
    }

    /// Deletes the listed files and the trace. The caller knows that the table is gone, and that no
    /// other uses its folder.
    pub(super) fn delete_files(&self, folder: &Location, access: &Access) -> Result<()> {
        while Phase::Drop.is_held(0) {
            std::thread::sleep(POLL);
        }
        self.deletion.carry_out(folder, access)?;
        folder.join(FILE_NAME).remove()?;
        remove_empty_folders(folder);
        Ok(())
    }

    /// Returns the work that finishes a drop which was killed, if a folder has the trace of one.
    pub fn repair(
        folder: &Location,
        metastore: &Metastore,
        access: &Access,
    ) -> Result<Option<Repair>> {
        if !Self::is_due_in(folder, metastore, access)? {
            return Ok(None);
        }
        let folder = folder.clone();
        let metastore = metastore.clone();
        let access = access.clone();
        Ok(Some(Repair::new(move || {
            Self::finish(&folder, &metastore, &access)?;
            Ok(Some(format!(
                "finished the DROP TABLE that had left files in {folder}"
            )))
        })))
    }
}
