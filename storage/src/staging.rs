//! How a job's data files get into a table's folders, and out again if the job fails.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use redeal_common::{Digest, Error, Hasher, JobId, Result, TaskId};
use tempfile::TempPath;

use crate::small_files::{create_folder, new_file_in, sync_folder};
use crate::store::Object;
use crate::{Access, Location};

/// The start of the name of a job's hidden staging folder.
pub const STAGING_PREFIX: &str = ".redeal-";
/// The start of the name of the hidden folder in which a job writes what is to replace the files
/// around that folder.
pub const REPLACEMENT_PREFIX: &str = ".redeal-new-";
/// The folder in a table that holds each [`job_folder`]. Engines that list a table's folder skip a
/// name that starts with an underscore.
pub const JOBS_FOLDER: &str = "_redeal";

/// Returns a folder of the job's own, for a table whose readers take every file in a folder.
///
/// A job that starts over gets another folder, since a writer of an earlier start may wake up at
/// any time.
pub fn job_folder(root: &Location, job: JobId, restarts: u32) -> Location {
    match restarts {
        0 => root.join(&format!("{JOBS_FOLDER}/{job}")),
        _ => root.join(&format!("{JOBS_FOLDER}/{job}-{restarts}")),
    }
}

/// Returns the job whose [`job_folder`] has this name.
pub fn job_of_folder(name: &str) -> Option<JobId> {
    let (job, restarts) = name.split_once('-').unwrap_or((name, "0"));
    restarts.parse::<u32>().ok().and(job.parse().ok())
}

/// Returns the table's folder for a [`job_folder`] or a replacement, and any other location as it is.
pub fn table_root(location: &Location) -> Location {
    if location.name().starts_with(REPLACEMENT_PREFIX) {
        return location.ancestors().nth(1).unwrap_or(location.clone());
    }
    let above = location.ancestors().nth(2).unwrap_or(location.clone());
    match &location.below(&above).unwrap_or_default()[..] {
        [folder, job] if folder == JOBS_FOLDER && job_of_folder(job).is_some() => above,
        _ => location.clone(),
    }
}

/// Where one job's files are written before they take their names.
///
/// For a local table that is a hidden folder in it, which only the coordinator creates. Taking it
/// away therefore stops every attempt of the job, however late, from adding a file. For a table in
/// a bucket it is the worker's scratch.
#[derive(Clone, Debug)]
pub struct Staging {
    root: Location,
    job: JobId,
    /// Whether the files are written only to scratch, for the sake of their digests.
    pub is_dry_run: bool,
}

/// A finished file that has yet to take its name. It is removed when it is dropped.
pub struct StagedFile {
    /// The path at which the file was written.
    pub temporary: TempPath,
    /// The file's final path, relative to the table's root.
    pub name: String,
    /// The file's size in bytes.
    pub size: u64,
    /// The SHA-256 of the file's content.
    pub digest: Digest,
}

impl Staging {
    /// Describes the staging of a job that writes below `root`. Nothing is created yet.
    pub fn new(root: &Location, job: JobId) -> Self {
        Self {
            root: root.clone(),
            job,
            is_dry_run: false,
        }
    }

    fn name(&self) -> String {
        format!("{STAGING_PREFIX}{}", self.job)
    }

    /// Returns the hidden staging folder, or `None` for a table in a bucket or a dry run.
    pub fn folder(&self) -> Option<PathBuf> {
        match &self.root {
            Location::Local(root) if !self.is_dry_run => Some(root.join(self.name())),
            _ => None,
        }
    }

    /// Creates the staging folder of a local table. For a table in a bucket, checks that the store
    /// honours create-only puts.
    pub fn open(&self) -> Result<()> {
        match self.root.join(&self.name()) {
            Location::Object { bucket, key } => check_create_only(&bucket, &key),
            Location::Local(folder) => create_folder(&folder)
                .map_err(|error| Error::io(format!("write to {}", self.root), &error)),
        }
    }

    /// Creates a temporary file in the staging folder, or in `scratch` if there is no such folder.
    pub fn create_file(&self, scratch: &Path) -> Result<(File, TempPath)> {
        let folder = self.folder();
        let error = match new_file_in(folder.as_deref().unwrap_or(scratch)) {
            Ok(file) => return Ok(file.into_parts()),
            Err(error) => error,
        };
        let failure = self.failed("create a file", &error);
        if error.kind() == io::ErrorKind::NotFound && folder.is_some() {
            return Err(failure.with_hint(
                "every worker must see the warehouse at the same path as the coordinator",
            ));
        }
        Err(failure)
    }

    /// Classes a failure with a staged file. A failure in the scratch folder is the worker's fault.
    pub fn failed(&self, action: &str, error: &io::Error) -> Error {
        match self.folder() {
            Some(folder) => Error::io(format!("{action} in {}", folder.display()), error),
            None => Error::worker_fault(format!("cannot {action} in the scratch folder: {error}")),
        }
    }

    /// Returns a file's path below the table's root. The name says nothing of the attempt, so a
    /// speculative attempt of an accepted task replaces a file with its equal.
    ///
    /// In a bucket the partition's `folder` is escaped further, since Polars opens no key that a
    /// URL would escape.
    pub fn final_name(
        &self,
        folder: &str,
        task: TaskId,
        ordinal: usize,
        digest: Digest,
        extension: &str,
    ) -> String {
        const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'<').add(b'>').add(b'`').add(b'}');
        let folder = match self.root {
            Location::Local(_) => folder.to_owned(),
            Location::Object { .. } => utf8_percent_encode(folder, NOT_IN_URLS).to_string(),
        };
        format!(
            "{folder}part-{}-{:05}-{ordinal:05}-{digest}{extension}",
            task.job, task.index
        )
    }

    /// Makes a file durable: syncs it, or uploads it for as long as it is `wanted`. Returns what is
    /// left to publish.
    pub fn secure(
        &self,
        mut file: File,
        staged: StagedFile,
        wanted: impl Fn() -> Result<()>,
    ) -> Result<Option<StagedFile>> {
        if self.is_dry_run {
            return Ok(None);
        }
        let Location::Object { bucket, key } = self.root.join(&staged.name) else {
            file.sync_all()
                .map_err(|error| self.failed("sync a file", &error))?;
            return Ok(Some(staged));
        };
        file.rewind()
            .map_err(|error| self.failed("read a file", &error))?;
        let mut digest = Hasher::default();
        let mut seen = 0;
        let inspect = |part: &[u8]| {
            seen += part.len() as u64;
            digest.raw(part);
            if seen == staged.size && digest.finish() != staged.digest {
                return Err(Error::worker_fault(
                    "a staged file changed in the scratch folder",
                ));
            }
            wanted()
        };
        Object::new(&bucket, &key)?.upload(file, staged.size, inspect)?;
        Ok(None)
    }

    /// Gives synced files their final paths, and makes the names durable.
    pub fn publish(&self, files: Vec<StagedFile>, access: &Access) -> Result<()> {
        let Location::Local(root) = &self.root else {
            return Ok(());
        };
        let mut folders = BTreeSet::new();
        for StagedFile {
            temporary, name, ..
        } in files
        {
            let path = root.join(name);
            let folder = path.parent().unwrap_or(root);
            access.check(&Location::Local(folder.to_owned()))?;
            // Another job that failed may remove an empty folder at this moment, so this is worth
            // another attempt.
            let failed = |error: io::Error| match error.kind() {
                io::ErrorKind::NotFound => {
                    Error::transient(format!("cannot write {}: {error}", path.display()))
                }
                _ => Error::io(format!("write {}", path.display()), &error),
            };
            fs::metadata(&temporary)
                .and_then(|_| fs::create_dir_all(folder))
                .map_err(failed)?;
            temporary
                .persist(&path)
                .map_err(|failure| failed(failure.error))?;
            let up_to_root = folder
                .ancestors()
                .take_while(|folder| folder.starts_with(root));
            folders.extend(up_to_root.map(Path::to_owned));
        }
        for folder in &folders {
            sync_folder(folder)
                .map_err(|error| Error::io(format!("sync {}", folder.display()), &error))?;
        }
        Ok(())
    }

    /// Removes what is still staged. Files that have their final names stay.
    pub fn close(&self) {
        let Some(folder) = self.folder().filter(|folder| folder.exists()) else {
            return;
        };
        let closed = folder.with_extension("closed");
        // On a full disk there may be no room for the other name.
        let leftover = if fs::rename(&folder, &closed).is_ok() {
            &closed
        } else {
            &folder
        };
        if let Err(error) = fs::remove_dir_all(leftover) {
            tracing::warn!("cannot remove {}: {error}", folder.display());
        }
        let is_job_folder = table_root(&self.root) != self.root;
        if is_job_folder && let Some(job_folder) = folder.parent() {
            // The removal succeeds only if the job has put nothing in its folder.
            let _ = fs::remove_dir(job_folder);
        }
    }

    /// Removes every file of a job that is known not to have committed, and the folders of
    /// partitions that this leaves empty.
    pub fn discard(&self) -> Result<()> {
        self.close();
        let prefix = format!("part-{}-", self.job);
        match &self.root {
            Location::Object { bucket, key } => Object::new(bucket, key)?.delete_below(&prefix),
            Location::Local(root) => remove_files(root, &prefix)
                .map(|_| ())
                .map_err(Error::transient),
        }
    }
}

/// On a store that lets a create-only put replace an object, one of two racing commits would
/// silently be lost.
fn check_create_only(bucket: &str, key: &str) -> Result<()> {
    static TRUSTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let trusted = || TRUSTED.lock().unwrap_or_else(PoisonError::into_inner);
    if trusted().contains(bucket) {
        return Ok(());
    }
    let probe = Object::new(bucket, key)?;
    probe.put("first".into())?;
    let replaced = probe.create("second".into());
    if let Err(error) = probe.delete() {
        tracing::warn!("{error}");
    }
    if replaced? {
        return Err(Error::data(format!(
            "{bucket} ignores create-only puts, so commits to it would not be safe"
        ))
        .with_hint(
            "use a store that honours If-None-Match on PUT, and no proxy that drops that header",
        ));
    }
    trusted().insert(bucket.to_owned());
    Ok(())
}

/// Removes the files whose names start with `prefix` from a folder and its partitions' folders.
/// Returns whether there were any. Another process may be removing the same files.
fn remove_files(folder: &Path, prefix: &str) -> io::Result<bool> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
        entries => entries?,
    };
    let mut removed = false;
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(prefix) {
            match fs::remove_file(entry.path()) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => removed = true,
            }
        } else if (name.contains('=') || name == CHANGE_DATA_FOLDER)
            && entry.file_type()?.is_dir()
            && remove_files(&entry.path(), prefix)?
        {
            // This fails if the folder holds other files.
            let _ = fs::remove_dir(entry.path());
            removed = true;
        }
    }
    Ok(removed)
}

/// The folder of a change data feed's files, which hold whole rows of their table.
pub const CHANGE_DATA_FOLDER: &str = "_change_data";

/// Returns the digest in a name that [`Staging::final_name`] made for a Parquet or ORC file.
pub fn digest_in_name(path: &str) -> Option<&str> {
    let name = path.rsplit('/').next()?.strip_prefix("part-")?;
    let name = name
        .strip_suffix(".parquet")
        .or(name.strip_suffix(".orc"))?;
    name.rsplit('-').next().filter(|digest| digest.len() == 64)
}
