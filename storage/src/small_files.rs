//! Small files that are read and written whole, wherever they lie.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use redeal_common::{Error, Result, is_out_of_descriptors};
use tempfile::NamedTempFile;

use crate::Location;
use crate::store::Object;

impl Location {
    /// Reads the whole file, or returns `None` if there is no such file.
    pub fn read(&self) -> Result<Option<Bytes>> {
        match self {
            Self::Object { bucket, key } => Object::new(bucket, key)?.read(),
            Self::Local(path) => match fs::read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                other => other
                    .map(|bytes| Some(bytes.into()))
                    .map_err(|error| Error::io(format!("read {self}"), &error)),
            },
        }
    }

    /// Writes or replaces the file. It appears whole or not at all, and is durable on return.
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

    /// Writes the file as [`Self::write`] does, unless it exists. Then nothing changes, and the
    /// result is false. An object store may also refuse the write for other reasons.
    pub fn create(&self, bytes: Bytes) -> Result<bool> {
        let path = match self {
            Self::Object { bucket, key } => return Object::new(bucket, key)?.create(bytes),
            Self::Local(path) => path,
        };
        let folder = path.parent().unwrap_or(path);
        let create = || {
            create_folder(folder)?;
            fs::hard_link(draft_in(folder, &bytes)?, path)?;
            sync_folder(folder)
        };
        match create() {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.exists() => {
                Ok(false)
            }
            Err(error) => Err(Error::io(format!("write {self}"), &error)),
        }
    }

    /// Removes a file, if it is there.
    pub fn remove(&self) -> Result<()> {
        match self {
            Self::Object { bucket, key } => Object::new(bucket, key)?.delete(),
            Self::Local(path) => match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    Err(Error::io(format!("remove {self}"), &error))
                }
                _ => Ok(()),
            },
        }
    }

    /// Returns the names of the folder's entries. A folder that does not exist has none.
    pub fn names(&self) -> Result<Vec<String>> {
        let path = match self {
            Self::Object { bucket, key } => return Object::new(bucket, key)?.names(),
            Self::Local(path) if !path.is_dir() => return Ok(Vec::new()),
            Self::Local(path) => path,
        };
        let name =
            |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        fs::read_dir(path)
            .and_then(|entries| entries.map(name).collect())
            .map_err(|error| Error::io(format!("read {self}"), &error))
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

/// Creates a hidden file with a name that no other process uses. Other users can read it as they
/// can any new file.
pub(crate) fn new_file_in(folder: &Path) -> io::Result<NamedTempFile> {
    let permissions = std::os::unix::fs::PermissionsExt::from_mode(0o666);
    tempfile::Builder::new()
        .rand_bytes(16)
        .permissions(permissions)
        .tempfile_in(folder)
}

/// Writes and syncs a hidden file in a folder. The file is removed when it is dropped.
pub fn draft_in(folder: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
    let mut draft = new_file_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    Ok(draft)
}

/// Says whether a name is that of a file from [`draft_in`], which a killed process may have left.
pub fn is_draft(name: &str) -> bool {
    name.starts_with(".tmp")
}

/// Creates a folder and its parents, durably.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().position(Path::exists).unwrap_or(0);
    fs::create_dir_all(folder)?;
    for parent in folder.ancestors().skip(1).take(missing) {
        sync_folder(parent)?;
    }
    Ok(())
}

/// Makes the names of a folder's entries durable. It waits a while for a file descriptor, because a
/// failure here leaves the outcome of a commit unknown.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    const TRIES: u32 = 100;
    const PAUSE: std::time::Duration = std::time::Duration::from_millis(100);
    for _ in 1..TRIES {
        match File::open(folder) {
            Err(error) if is_out_of_descriptors(&error) => std::thread::sleep(PAUSE),
            opened => return opened?.sync_all(),
        }
    }
    File::open(folder)?.sync_all()
}
