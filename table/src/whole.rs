//! Small files that are read and written whole, wherever they lie.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use redeal_common::{Error, Result};
use tempfile::NamedTempFile;

use crate::Location;
use crate::store::Object;

impl Location {
    pub fn read(&self) -> Result<Option<Bytes>> {
        match self {
            Self::Object { bucket, key } => Object::new(bucket, key)?.read(),
            Self::Local(path) => match fs::read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                other => {
                    other.map(|bytes| Some(bytes.into())).map_err(|error| Error::io(format!("read {self}"), &error))
                }
            },
        }
    }

    /// The file appears whole or not at all, and is durable on return.
    pub fn write(&self, bytes: Bytes) -> Result<()> {
        let path = match self {
            Self::Object { bucket, key } => return Object::new(bucket, key)?.put(bytes),
            Self::Local(path) => path,
        };
        let folder = path.parent().unwrap_or(path);
        let write = || {
            create_folder(folder)?;
            draft_in(folder, &bytes)?.persist(path)?;
            sync_folder(folder)
        };
        write().map_err(|error| Error::io(format!("write {self}"), &error))
    }

    /// Removes a folder with all that it holds.
    pub fn remove_all(&self) -> Result<()> {
        match self {
            Self::Object { bucket, key } => Object::new(bucket, key)?.delete_below(""),
            Self::Local(path) => match fs::remove_dir_all(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    Err(Error::io(format!("remove {self}"), &error))
                }
                _ => Ok(()),
            },
        }
    }
}

/// A hidden file with a name that no other process uses, and that others can read as they can any new file.
pub(crate) fn new_file_in(folder: &Path) -> io::Result<NamedTempFile> {
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    tempfile::Builder::new().rand_bytes(16).permissions(permissions).tempfile_in(folder)
}

pub(crate) fn draft_in(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut draft = new_file_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all().map(|()| draft)
}

/// Creates a folder and its parents, durably.
pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().position(Path::exists).unwrap_or(0);
    fs::create_dir_all(folder)?;
    folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)
}

pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}
