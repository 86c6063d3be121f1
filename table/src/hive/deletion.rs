//! Files that are listed before a table lets go of them, and deleted afterwards.
//!
//! Whoever deletes them may come late, when the folder is in use again. So only the listed files
//! go, and only if they have not been written since.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use redeal_common::Result;
use redeal_storage::{Access, Location, delete_files, files_below};
use serde::{Deserialize, Serialize};

/// Some of the files in a folder, as they were at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Deletion {
    folder: String,
    /// When each file was last written, by its path.
    files: BTreeMap<String, i64>,
}

impl Deletion {
    /// Lists the files in a folder, at any depth, except for those at or below `spared`.
    pub fn of(folder: &Location, spared: &[Location]) -> Result<Self> {
        let mut files = BTreeMap::new();
        for (file, written) in files_below(folder)? {
            if spared.iter().all(|spared| file.below(spared).is_none()) {
                files.insert(file.text()?, written);
            }
        }
        Ok(Self {
            folder: folder.text()?,
            files,
        })
    }

    /// Deletes the files, and the folders below `top` that are left empty.
    pub fn carry_out(&self, top: &Location, access: &Access) -> Result<()> {
        let folder = Location::from_text(&self.folder)?;
        access.check(&folder)?;
        // A log or a trace is only text in the table's folder, and may name nothing outside it.
        if folder.resolved().below(&top.resolved()).is_none() {
            return Ok(());
        }
        let mut due = Vec::new();
        for (file, written) in files_below(&folder)? {
            if self.files.get(&file.to_string()) == Some(&written) {
                due.push(file);
            }
        }
        delete_files(top, &due)?;
        if folder != *top {
            remove_empty_folders(&folder);
        }
        Ok(())
    }
}

/// Removes each folder at or below a local one that holds no file. One that stays is only litter.
pub(super) fn remove_empty_folders(folder: &Location) {
    fn remove(folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                remove(&entry.path());
            }
        }
        let _ = fs::remove_dir(folder);
    }
    if let Location::Local(folder) = folder {
        remove(folder);
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn only_the_listed_files_go_and_only_if_they_are_unchanged() {
        let sandbox = tempfile::tempdir().unwrap();
        let top = Location::Local(sandbox.path().into());
        let folder = top.join("p=1");
        for name in ["old", "deep/old", "rewritten", "spared/old"] {
            folder.join(name).write("x".into()).unwrap();
        }
        let deletion = Deletion::of(&folder, &[folder.join("spared")]).unwrap();
        folder.join("new").write("x".into()).unwrap();
        let rewritten = fs::File::open(sandbox.path().join("p=1/rewritten")).unwrap();
        let later = SystemTime::now() + Duration::from_secs(1);
        rewritten.set_modified(later).unwrap();

        let access = Access::everywhere();
        deletion
            .carry_out(&top.join("another table"), &access)
            .unwrap();
        assert_eq!(folder.names().unwrap().len(), 5);
        deletion.carry_out(&top, &access).unwrap();
        let mut left = folder.names().unwrap();
        left.sort();
        assert_eq!(left, ["new", "rewritten", "spared"]);
    }
}
