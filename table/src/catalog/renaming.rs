//! Gives a table in the warehouse another name, by one rename of its folder.

use std::{fs, io};

use redeal_common::{Error, Result, unsupported};
use redeal_storage::{Location, create_folder, sync_folder};

use super::dropping::{conflict, id_of};
use crate::interface::Table;

/// Refuses a table that would not be whole in another folder.
pub(super) fn check_can_move(table: &dyn Table, from: &Location, to: &Location) -> Result<()> {
    let copy = "to copy its rows in one commit, use CREATE OR REPLACE TABLE … AS SELECT";
    if !matches!((from, to), (Location::Local(_), Location::Local(_))) {
        return Err(
            unsupported("renaming a table in a bucket, unless it has a LOCATION,").with_hint(copy),
        );
    }
    if table.details()?.knows_its_location {
        return Err(
            unsupported("renaming a table whose manifests or log hold its full path")
                .with_hint(copy),
        );
    }
    if !to.names()?.is_empty() {
        return Err(Error::invalid(format!("{to} holds other files")));
    }
    Ok(())
}

pub(super) fn has_arrived(to: &Location, id: &str) -> Result<bool> {
    Ok(id_of(to)?.as_deref() == Some(id))
}

/// Moves the table with this id, unless an earlier leader has.
pub(super) fn move_table(from: &Location, to: &Location, id: &str, name: &str) -> Result<()> {
    let (Location::Local(source), Location::Local(target)) = (from, to) else {
        return Err(Error::internal("a table in a bucket was to be moved"));
    };
    if has_arrived(to, id)? {
        return Ok(());
    }
    if !has_arrived(from, id)? {
        return Err(conflict(name));
    }
    let rename = || {
        let parents = [source, target].into_iter().filter_map(|own| own.parent());
        for parent in parents.clone() {
            create_folder(parent)?;
        }
        fs::rename(source, target)?;
        parents.into_iter().try_for_each(sync_folder)
    };
    match rename() {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Err(conflict(name)),
        renamed => renamed.map_err(|error| Error::io(format!("move {from} to {to}"), &error)),
    }
}
