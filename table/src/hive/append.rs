//! Adds rows to a partition that has files.
//!
//! Readers list a partition's folder, so files that were added to it one by one would show them a
//! part of a job. The old and the new files are therefore gathered in a *joint folder*, to which
//! the partition is then pointed as in an overwrite.
//!
//! A joint folder's name follows from the old files and from the job's own folder, and so does all
//! that it holds. A leader that comes late thus writes either the same files again, or a folder to
//! which nothing points.

use std::collections::BTreeSet;

use redeal_common::{Error, Hasher, JobId, Result};
use redeal_storage::{
    JOBS_FOLDER, Location, delete_files, digest_in_name, for_each_file, job_folder, table_root,
};

use super::copy::copy_file;
use super::log::{State, Version};
use super::table::HiveTable;
use super::vacuum::name_of_job_folder;
use crate::files::files_in;
use crate::interface::{JobOutput, NewFile, Partition};

/// A joint folder is named like that of a job which has started over at least this often.
const FIRST_JOINT_NUMBER: u32 = 1 << 31;

/// The folder to which a partition is about to point.
pub(super) struct PartitionFiles {
    pub folder: Location,
    /// The folder's files, each as its path, its size and its number of rows.
    pub files: Vec<(String, u64, u64)>,
}

impl PartitionFiles {
    /// Returns the files that the workers have written for a partition, below the job's folder
    /// `top`.
    pub fn written(
        table: &HiveTable,
        top: &Location,
        partition: &Partition,
        files: &[&NewFile],
    ) -> Result<Self> {
        let folder = match files.first() {
            Some(file) => top
                .join(&file.path)
                .ancestors()
                .nth(1)
                .unwrap_or(top.clone()),
            None => {
                let folder = top.join(&table.source.partitioning.folder(partition));
                // Some readers fail on a folder that is not there, and a bucket has no empty ones.
                folder.join("_SUCCESS").write("".into())?;
                folder
            }
        };
        let listed = |file: &&NewFile| Ok((top.join(&file.path).text()?, file.size, file.rows));
        let files = files.iter().map(listed).collect::<Result<_>>()?;
        Ok(Self { folder, files })
    }
}

/// Returns a folder that holds both the `old` files of a partition and the `new` ones.
pub(super) fn with_old_files(
    table: &HiveTable,
    job: JobId,
    top: &Location,
    name: &str,
    old: &State,
    new: PartitionFiles,
) -> Result<PartitionFiles> {
    // This fails for a folder that is gone, which may be on a disk that is not mounted. If the
    // files have changed since `old` was listed, the swap finds that out.
    let listed = table.list(name, &old.entry)?;
    if listed.files.is_empty() {
        return Ok(new);
    }
    check_is_stored_as_table(table, old).map_err(|error| error.at(table.describe(name)))?;
    let digest = Hasher::default()
        .field(top.to_string())
        .field(listed.state.fingerprint())
        .finish();
    let [a, b, c, d, ..] = digest.0;
    let number = u32::from_be_bytes([a, b, c, d]) | FIRST_JOINT_NUMBER;
    let mut folder = job_folder(&table.source.location, job, number);
    for level in new.folder.below(top).unwrap_or_default() {
        folder = folder.join(&level);
    }
    table.access.check(&folder)?;

    // The new files go first, since their age keeps a `VACUUM` from the copies.
    let mut files = for_each_file(&new.files, |(path, size, rows)| {
        let copy = folder.join(path.rsplit('/').next().unwrap_or(path));
        copy_file(&Location::from_text(path)?, *size, &copy)?;
        Ok((copy.text()?, *size, *rows))
    })?;
    let reading = table.reading(&old.entry)?;
    let extension = if table.entry.is_orc() {
        "orc"
    } else {
        "parquet"
    };
    let numbered = Vec::from_iter(listed.files.iter().enumerate());
    files.extend(for_each_file(&numbered, |(at, file)| {
        let rows = reading.rows_in(file.pinned())?.unwrap_or_default();
        let digest = digest_in_name(&file.path).map_or(String::new(), |own| format!("-{own}"));
        let copy = folder.join(&format!("{}{at:08}{digest}.{extension}", copy_prefix(job)));
        copy_file(&Location::from_text(&file.path)?, file.size, &copy)?;
        Ok((copy.text()?, file.size, rows))
    })?);

    let found = files_in(&folder, &table.access)?;
    let found = BTreeSet::from_iter(found.iter().map(|file| (&file.path, file.size)));
    if found != files.iter().map(|(path, size, _)| (path, *size)).collect() {
        return Err(Error::data(format!(
            "{folder} holds other files than those that were copied there"
        )));
    }
    Ok(PartitionFiles { folder, files })
}

/// Refuses a partition whose files would be read differently beside the new ones.
fn check_is_stored_as_table(table: &HiveTable, old: &State) -> Result<()> {
    let own = table.reading(&old.entry)?;
    let usual = table.reading(&table.entry)?;
    let cause = if own.format != usual.format && table.entry.is_orc() {
        "its files are not ORC, as new ones would be"
    } else if own.format != usual.format {
        "its files are not Parquet, as new ones would be"
    } else if own.options.given() != usual.options.given() {
        "its properties differ from the table's"
    } else if !table.entry.declared().starts_with(&old.entry.declared()) {
        "its columns have other names or types than the table's"
    } else {
        return Ok(());
    };
    Err(Error::data(format!("cannot add rows: {cause}"))
        .with_hint("first rewrite the partition with INSERT OVERWRITE"))
}

/// Returns how the name of each old file's copy starts. The first release deletes no such file.
fn copy_prefix(job: JobId) -> String {
    format!("part-kept-{job}-")
}

/// Says whether a file is a job's copy of an old file.
pub(super) fn is_copy_by(job: JobId, file: &Location) -> bool {
    let path = file.to_string();
    let name = path.rsplit('/').next().unwrap_or_default();
    name.starts_with(&copy_prefix(job))
}

/// Removes what a committed job has written and its version does not use: the originals of the new
/// files in joint folders, and the joint folders of races that it lost. A failure is only logged.
pub(super) fn remove_spare_files(job: &JobOutput, top: &Location, version: &Version) {
    let exchanges = &version.intent.exchanges;
    if !exchanges.iter().any(|exchange| exchange.is_append) {
        return;
    }
    let used = exchanges.iter().flat_map(|exchange| &exchange.files);
    let used = BTreeSet::from_iter(used.map(|(path, ..)| path.as_str()));
    let written = job.added.iter().map(|file| top.join(&file.path));
    let spare = Vec::from_iter(written.filter(|file| !used.contains(file.to_string().as_str())));
    if let Err(error) = delete_files(top, &spare) {
        tracing::warn!("cannot remove the spare files of job {}: {error}", job.job);
    }
    let in_use = BTreeSet::from_iter(used.into_iter().filter_map(name_of_job_folder));
    remove_joint_folders(top, job.job, |name| !in_use.contains(name));
}

/// Removes the joint folders of a job whose names pass a test. A failure is only logged.
pub(super) fn remove_joint_folders(top: &Location, job: JobId, is_due: impl Fn(&str) -> bool) {
    let root = table_root(top);
    if root == *top {
        return;
    }
    let jobs = root.join(JOBS_FOLDER);
    let prefix = format!("{job}-");
    let remove = || -> Result<()> {
        for name in jobs.names()? {
            let number = name
                .strip_prefix(&prefix)
                .and_then(|rest| rest.parse().ok());
            if number >= Some(FIRST_JOINT_NUMBER) && is_due(&name) {
                jobs.join(&name).remove_all()?;
            }
        }
        Ok(())
    };
    if let Err(error) = remove() {
        tracing::warn!("cannot remove the copies that job {job} has made: {error}");
    }
}
