//! Ways to put finished files and folders under other names.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use redeal_common::{Error, Result};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::Location;
use crate::small_files::{new_file_in, sync_folder};
use crate::store::Object;

impl Location {
    /// Gives a file of `size` bytes a second name in the same store. The file appears there whole
    /// or not at all, and is durable on return. A file that has the name already must be its equal.
    pub fn copy_to(&self, other: &Self, size: u64) -> Result<()> {
        match (self, other) {
            (Self::Local(from), Self::Local(to)) => link_or_copy(from, to)
                .map_err(|error| Error::io(format!("copy {self} to {other}"), &error)),
            (Self::Object { bucket, key }, Self::Object { key: to, .. }) => {
                Object::new(bucket, key)?.copy_to(&Object::new(bucket, to)?, size)
            }
            _ => Err(Error::internal(format!(
                "{self} and {other} are in different stores"
            ))),
        }
    }
}

fn link_or_copy(from: &Path, to: &Path) -> io::Result<()> {
    let folder = to.parent().unwrap_or(to);
    if fs::hard_link(from, to).is_err() && !to.exists() {
        let mut draft = new_file_in(folder)?;
        io::copy(&mut File::open(from)?, draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(to)?;
    }
    sync_folder(folder)
}

/// Gives each of two folders the other's name, in one step. Not every file system can do that.
pub fn exchange_folders(one: &Path, other: &Path) -> io::Result<()> {
    Ok(renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE)?)
}
