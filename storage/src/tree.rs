//! Files and folders to walk through: those of the file system, or those of one listing of a
//! bucket.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use redeal_common::{Error, Result, check_cancelled};

use crate::Location;
use crate::store::Object;

/// Returns a text that changes when a local file is replaced.
pub fn version_of(metadata: &fs::Metadata) -> String {
    format!("{}.{:09}", metadata.mtime(), metadata.mtime_nsec())
}

/// A file or a folder in a [`Tree`].
#[derive(Clone)]
pub enum Node {
    /// A regular file or an object.
    File {
        /// The file's size in bytes.
        size: u64,
        /// The file's modification time or ETag.
        version: Option<String>,
    },
    /// A folder, or a prefix of objects.
    Folder,
}

impl Node {
    /// Returns the size and the version of a file, or `None` if there is no such file.
    pub fn of_file(location: &Location) -> Result<Option<(u64, Option<String>)>> {
        match location {
            Location::Object { bucket, key } => Ok(Object::new(bucket, key)?
                .head()?
                .map(|found| (found.size, found.e_tag))),
            Location::Local(path) => match fs::metadata(path) {
                Ok(found) => Ok(found
                    .is_file()
                    .then(|| (found.len(), Some(version_of(&found))))),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(error) => Err(Error::io(format!("read {location}"), &error)),
            },
        }
    }
}

/// One listing of a bucket. For local locations the tree is empty, and asks the file system on each
/// call.
#[derive(Default)]
pub struct Tree {
    files: BTreeMap<Location, Node>,
    folders: BTreeMap<Location, BTreeSet<String>>,
}

impl Tree {
    /// Lists what is at and below a location.
    pub fn at(top: &Location) -> Result<Self> {
        let mut tree = Self::default();
        let Location::Object { bucket, key } = top else {
            return Ok(tree);
        };
        let prefix = Object::new(bucket, key)?;
        let mut objects = prefix.list(usize::MAX)?;
        // The marker `a/` of a folder is listed as `a`, which may be the key of another object.
        let is_marked = objects.iter().any(|object| object.location.as_ref() == key);
        objects.retain(|object| object.location.as_ref() != key);
        if objects.is_empty() && !key.is_empty() {
            objects.extend(prefix.head()?);
        }
        if objects.is_empty() && is_marked {
            tree.folders.insert(top.clone(), BTreeSet::new());
        }
        for object in objects {
            check_cancelled()?;
            let file = Location::Object {
                bucket: bucket.clone(),
                key: object.location.into(),
            };
            let names = file.below(top).unwrap_or_default();
            for (folder, name) in file.ancestors().skip(1).zip(names.into_iter().rev()) {
                tree.folders.entry(folder).or_default().insert(name);
            }
            tree.files.insert(
                file,
                Node::File {
                    size: object.size,
                    version: object.e_tag,
                },
            );
        }
        Ok(tree)
    }

    /// Returns the file or folder at a location. Fails if there is neither.
    pub fn node(&self, location: &Location) -> Result<Node> {
        check_cancelled()?;
        let unreadable = |error| Error::io(format!("read {location}"), &error);
        let Location::Local(path) = location else {
            let folder = self.folders.get(location).map(|_| Node::Folder);
            return folder
                .or(self.files.get(location).cloned())
                .ok_or_else(|| unreadable(io::ErrorKind::NotFound.into()));
        };
        match fs::metadata(path).map_err(unreadable)? {
            found if found.is_dir() => Ok(Node::Folder),
            found if found.is_file() => Ok(Node::File {
                size: found.len(),
                version: Some(version_of(&found)),
            }),
            _ => Err(Error::data(format!("{location} is not a regular file"))),
        }
    }

    /// Says whether a location is a folder that can be looked at.
    pub fn is_folder(&self, location: &Location) -> bool {
        matches!(self.node(location), Ok(Node::Folder))
    }

    /// Returns the names of a folder's entries.
    pub fn names_in(&self, folder: &Location) -> Result<Vec<String>> {
        check_cancelled()?;
        let Location::Local(path) = folder else {
            let names = self.folders.get(folder).into_iter().flatten();
            return Ok(names.cloned().collect());
        };
        let entries = fs::read_dir(path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let entries: Vec<std::ffi::OsString> =
            entries.map_err(|error| Error::io(format!("read {folder}"), &error))?;
        let not_text = |name| {
            Error::data(format!(
                "the path {} is not UTF-8",
                path.join(name).display()
            ))
        };
        entries
            .into_iter()
            .map(|name| name.into_string().map_err(not_text))
            .collect()
    }

    /// Returns the files and folders below `base` that a glob matches, in order.
    pub fn matches(&self, base: &Location, pattern: &str) -> Result<Vec<Location>> {
        let pattern = format!("{}/{pattern}", glob::Pattern::escape(&base.text()?));
        let mut matches: Vec<Location> = match base {
            Location::Local(_) => {
                let paths = glob::glob(&pattern).map_err(Error::invalid)?;
                let found = |path: glob::GlobResult| {
                    check_cancelled()?;
                    path.map(Location::Local).map_err(Error::data)
                };
                paths.map(found).collect::<Result<_>>()?
            }
            Location::Object { .. } => {
                let pattern = glob::Pattern::new(&pattern).map_err(Error::invalid)?;
                let options = glob::MatchOptions {
                    require_literal_separator: true,
                    ..glob::MatchOptions::new()
                };
                let all = self.files.keys().chain(self.folders.keys());
                all.filter(|location| pattern.matches_with(&location.to_string(), options))
                    .cloned()
                    .collect()
            }
        };
        matches.sort_by_cached_key(|location| location.below(base));
        Ok(matches)
    }
}
