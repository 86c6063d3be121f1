//! How a job's data files get into a table's folders, and out again if the job fails.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use redeal_common::{AttemptId, Digest, Error, JobId, Result, TaskId};

use crate::log::sync_folder;

/// A hidden folder in the table where one job's files are written before they take their names.
///
/// Only the coordinator creates it. Taking it away therefore stops every attempt of the job, however late, from
/// adding a file to the table.
#[derive(Clone, Debug)]
pub struct Staging {
    root: PathBuf,
    job: JobId,
}

impl Staging {
    pub fn new(root: &Path, job: JobId) -> Self {
        Self { root: root.to_owned(), job }
    }

    pub(crate) fn folder(&self) -> PathBuf {
        self.root.join(format!(".redeal-{}", self.job))
    }

    pub fn open(&self) -> Result<()> {
        let create = || {
            let existing = self.root.ancestors().position(Path::exists).unwrap_or(0);
            fs::create_dir_all(self.folder())?;
            self.root.ancestors().skip(1).take(existing).try_for_each(sync_folder)
        };
        create().map_err(|error| Error::io(format!("write to {}", self.root.display()), &error))
    }

    pub fn create_file(&self, attempt: AttemptId, ordinal: usize) -> Result<(File, PathBuf)> {
        let path = self.folder().join(format!("{}-{}-{ordinal}.tmp", attempt.task.index, attempt.number));
        let file = File::create(&path).map_err(|error| {
            Error::io(format!("create {}", path.display()), &error)
                .with_hint("every worker must see the warehouse at the same path as the coordinator")
        })?;
        Ok((file, path))
    }

    /// The final name says nothing of the attempt, so a twin of an accepted attempt replaces a file with its equal.
    pub fn final_name(task: TaskId, ordinal: usize, digest: Digest) -> String {
        format!("part-{}-{:05}-{ordinal:05}-{digest}.parquet", task.job, task.index)
    }

    /// Gives synced files their final paths, relative to the table's root, and makes the names durable.
    pub fn publish<'a>(&self, files: impl IntoIterator<Item = (&'a Path, &'a str)>) -> Result<()> {
        let mut folders = BTreeSet::new();
        for (staged, relative) in files {
            let path = self.root.join(relative);
            let folder = path.parent().unwrap_or(&self.root);
            // Another job that failed may remove an empty folder at this moment, so this is worth another attempt.
            let failed = |error: io::Error| match error.kind() {
                io::ErrorKind::NotFound => Error::transient(format!("cannot write {}: {error}", path.display())),
                _ => Error::io(format!("write {}", path.display()), &error),
            };
            fs::metadata(staged).and_then(|_| fs::create_dir_all(folder)).map_err(failed)?;
            fs::rename(staged, &path).map_err(failed)?;
            folders.extend(folder.ancestors().take_while(|folder| folder.starts_with(&self.root)).map(Path::to_owned));
        }
        let sync = |folder: &PathBuf| {
            sync_folder(folder).map_err(|error| Error::io(format!("sync {}", folder.display()), &error))
        };
        folders.iter().try_for_each(sync)
    }

    /// Removes what is still staged. Files that have their final names stay.
    pub fn close(&self) {
        let closed = self.folder().with_extension("closed");
        if let Err(error) = fs::rename(self.folder(), &closed).and_then(|()| fs::remove_dir_all(&closed)) {
            tracing::warn!("cannot remove {}: {error}", self.folder().display());
        }
    }

    /// Removes every file of a job that is known not to have committed, and the folders that this leaves empty.
    pub fn discard(&self) {
        self.close();
        if let Err(error) = remove_files(&self.root, &format!("part-{}-", self.job)) {
            tracing::warn!("cannot remove the files of job {} from {}: {error}", self.job, self.root.display());
        }
        // These two succeed only if the table was never created.
        let _ = fs::remove_dir(crate::log::log_folder(&self.root));
        let _ = fs::remove_dir(&self.root);
    }
}

fn remove_files(folder: &Path, prefix: &str) -> io::Result<bool> {
    let mut removed = false;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(prefix) {
            fs::remove_file(entry.path())?;
            removed = true;
        } else if name.contains('=') && entry.file_type()?.is_dir() && remove_files(&entry.path(), prefix)? {
            let _ = fs::remove_dir(entry.path());
            removed = true;
        }
    }
    Ok(removed)
}

/// The digest in a name that [`Staging::final_name`] made.
pub(crate) fn digest_in_name(path: &str) -> Option<&str> {
    let name = path.rsplit('/').next()?.strip_prefix("part-")?.strip_suffix(".parquet")?;
    name.rsplit('-').next().filter(|digest| digest.len() == 64)
}
