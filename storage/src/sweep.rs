//! Finds and deletes the files below a folder, for `VACUUM`.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use redeal_common::{Error, Result};

use crate::store::Object;
use crate::{Location, STAGING_PREFIX, for_each_file};

/// How far a file's time may be off, since it may be rounded down and comes from another clock.
pub const CLOCK_MARGIN_MS: i64 = 300_000;

/// Returns the files and staging folders below `root` in order, each with the time at which it was
/// last written, in milliseconds since 1970.
pub fn files_below(root: &Location) -> Result<Vec<(Location, i64)>> {
    let mut found = Vec::new();
    match root {
        Location::Local(folder) => {
            walk(folder, &mut found).map_err(|error| Error::io(format!("read {root}"), &error))?
        }
        Location::Object { bucket, key } => found = objects_below(bucket, key)?,
    }
    found.sort();
    Ok(found)
}

/// Returns what [`files_below`] does for a bucket.
///
/// Some tools mark the folder `a` with an empty object `a/`. A listing gives that as `a`, which may
/// be the key of another object, so markers must be left out.
fn objects_below(bucket: &str, key: &str) -> Result<Vec<(Location, i64)>> {
    let objects = Object::new(bucket, key)?.list(usize::MAX)?;
    let mut folders = HashSet::from([key]);
    for object in &objects {
        let key: &str = object.location.as_ref();
        folders.extend(key.match_indices('/').map(|(at, _)| &key[..at]));
    }
    let mut found = Vec::new();
    for object in &objects {
        let own_key: &str = object.location.as_ref();
        let is_marker = own_key == key
            || (object.size == 0
                && (folders.contains(own_key) || Object::new(bucket, own_key)?.head()?.is_none()));
        if !is_marker {
            let file = Location::Object {
                bucket: bucket.to_owned(),
                key: own_key.to_owned(),
            };
            found.push((file, object.last_modified.timestamp_millis()));
        }
    }
    Ok(found)
}

/// Returns when a file was last written, in milliseconds since 1970, or `None` if there is no such
/// file.
pub fn written_at(file: &Location) -> Result<Option<i64>> {
    match file {
        Location::Local(path) => match fs::metadata(path) {
            Ok(metadata) => Ok(Some(written_ms(&metadata))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io(format!("read {file}"), &error)),
        },
        Location::Object { bucket, key } => {
            let object = Object::new(bucket, key)?.head()?;
            Ok(object.map(|object| object.last_modified.timestamp_millis()))
        }
    }
}

fn written_ms(metadata: &fs::Metadata) -> i64 {
    metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000
}

/// Deletes the `due` files, and the folders below `root` that this leaves empty.
pub fn delete_files(root: &Location, due: &[Location]) -> Result<()> {
    let remove = |file: &Location| {
        if matches!(file, Location::Local(path) if path.is_dir()) {
            file.remove_all()
        } else {
            file.remove()
        }
    };
    for_each_file(due, remove)?;
    for file in due {
        for folder in file.ancestors().skip(1).take_while(|folder| folder != root) {
            // The removal fails unless the folder is empty.
            if let Location::Local(path) = folder
                && fs::remove_dir(&path).is_err()
            {
                break;
            }
        }
    }
    Ok(())
}

/// Adds what [`files_below`] returns for a local folder. The walk follows no symbolic link.
///
/// A job that ends meanwhile takes its files and folders away, so what is missing is passed over.
fn walk(folder: &Path, found: &mut Vec<(Location, i64)>) -> io::Result<()> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        entries => entries?,
    };
    for entry in entries {
        let entry = entry?;
        let metadata = match entry.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            metadata => metadata?,
        };
        let is_staging = entry
            .file_name()
            .to_string_lossy()
            .starts_with(STAGING_PREFIX);
        if metadata.is_dir() && !is_staging {
            walk(&entry.path(), found)?;
        } else if !metadata.is_symlink() {
            found.push((Location::Local(entry.path()), written_ms(&metadata)));
        }
    }
    Ok(())
}
