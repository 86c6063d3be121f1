//! Replaces a local folder in one step.
//!
//! The replacement moves out to become a hidden *sibling* of the folder, and the two exchange their
//! names. Whoever acts on a sibling first renames it to a name that nobody else uses. So two leaders
//! cannot both make the exchange, which would undo it, and no half-deleted folder is exchanged.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use redeal_common::{Error, Hasher, JobId, Phase, Result};
use redeal_storage::{Access, Location, exchange_folders, sync_folder};
use uuid::Uuid;

use super::{GATE_POLL, Replaced, holds_files_of, is_export_of};
use crate::interface::JobOutput;

/// The hidden folders beside a folder that is overwritten.
pub(super) struct Siblings {
    folder: PathBuf,
    parent: PathBuf,
    /// The start of each sibling's name. The id of a job follows it.
    prefix: String,
}

impl Siblings {
    /// Returns `None` if the folder is in a bucket, or if SQL may not reach what lies beside it.
    pub fn of(folder: &Location, access: &Access) -> Option<Self> {
        let Location::Local(path) = folder else {
            return None;
        };
        let parent = path.parent()?.to_owned();
        access.check(&Location::Local(parent.clone())).ok()?;
        let name = Hasher::default().field(folder.name()).finish().prefix();
        Some(Self {
            folder: path.clone(),
            parent,
            prefix: format!(".redeal-swap-{name:016x}-"),
        })
    }

    /// Lists the siblings of a job, or of all jobs for the empty id. A parent that cannot be listed
    /// has none.
    pub fn list(&self, job: &str) -> Vec<PathBuf> {
        let prefix = format!("{}{job}", self.prefix);
        let names = Location::Local(self.parent.clone()).names();
        let own = names
            .into_iter()
            .flatten()
            .filter(|name| name.starts_with(&prefix));
        own.map(|name| self.parent.join(name)).collect()
    }

    /// Makes a folder a sibling that only the caller acts on. Returns `None` if it is gone.
    fn claim(&self, folder: &Path, job: JobId) -> io::Result<Option<PathBuf>> {
        let name = format!("{}{job}-{}", self.prefix, Uuid::new_v4().simple());
        let claimed = self.parent.join(name);
        match fs::rename(folder, &claimed) {
            Ok(()) => Ok(Some(claimed)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Puts a job's replacement in the place of the folder, from where it was written or from where
    /// an earlier leader has moved it. Returns `None` if the file system cannot do that. The
    /// replacement is then where it was written.
    pub fn exchange(&self, replacement: &Path, output: &JobOutput) -> Result<Option<Replaced>> {
        let failed = |error| Error::io(format!("replace {}", self.folder.display()), &error);
        let moved = iter::once_with(|| self.list(&output.job.to_string())).flatten();
        for candidate in iter::once(replacement.to_owned()).chain(moved) {
            let claimed = match self.claim(&candidate, output.job) {
                Ok(Some(claimed)) => claimed,
                Ok(None) => continue,
                // The folder is a mount point, or its parent is not ours to write.
                Err(_) if candidate == replacement => return Ok(None),
                Err(error) => return Err(failed(error)),
            };
            // After an exchange, a sibling holds the old export.
            let content = Location::Local(claimed.clone());
            if !is_export_of(&content, output)? || !holds_files_of(&content, output)? {
                continue;
            }
            self.copy_permissions(&claimed);
            hold(0);
            if exchange_folders(&claimed, &self.folder).is_err() {
                return match fs::rename(&claimed, replacement) {
                    Ok(()) => Ok(None),
                    Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(Replaced::Lost)),
                    Err(error) => Err(failed(error)),
                };
            }
            sync_folder(&self.parent).map_err(failed)?;
            hold(1);
            return Ok(Some(Replaced::Done));
        }
        Ok(Some(Replaced::Lost))
    }

    /// Lets those use the new folder who could use the old one, as far as this process may.
    fn copy_permissions(&self, new: &Path) {
        use std::os::unix::fs::{MetadataExt, chown};
        if let Ok(old) = fs::metadata(&self.folder) {
            let _ = chown(new, None, Some(old.gid()));
            let _ = fs::set_permissions(new, old.permissions());
            let _ = chown(new, Some(old.uid()), None);
        }
    }

    /// Removes all siblings, whichever job has left them.
    pub fn sweep(&self, job: JobId) -> Result<()> {
        for sibling in self.list("") {
            let claimed = self.claim(&sibling, job);
            let failed = |error| Error::io(format!("remove {}", sibling.display()), &error);
            if let Some(claimed) = claimed.map_err(failed)? {
                Location::Local(claimed).remove_all()?;
            }
        }
        Ok(())
    }
}

/// Waits while a test holds a commit that has made so many changes.
pub(super) fn hold(changes: u32) {
    while Phase::Swap.is_held(changes) {
        std::thread::sleep(GATE_POLL);
    }
}
