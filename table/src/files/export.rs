//! `COPY … TO`: a new folder of files, which says when it is whole.
//!
//! The job that creates the receipt owns the folder. It then writes `_manifest`, and `_SUCCESS`
//! last.
//!
//! A job with a key first leaves a hidden marker, so that a rerun can tell what the job left when
//! it died from anyone else's files. If the dead job owns the folder, the rerun finishes its
//! export. Otherwise the rerun exports anew, and removes the dead job's files once it owns the
//! folder.
//!
//! In a bucket, nothing stops a job that has lost the folder from uploading more files. Its marker
//! therefore stays until it removes that itself, so that a rerun finds what it left if it died.

use std::collections::HashSet;

use redeal_common::{Error, ErrorKind, JobId, Result};
use redeal_proto::{StoredWrite, required};
use redeal_storage::{Access, Location, Staging, files_below, is_draft};
use serde::{Deserialize, Serialize};

use super::listing::is_hidden;
use super::record::{
    HIDDEN_MANIFEST, HIDDEN_RECEIPT, MANIFEST, Owner, RECEIPT, SUCCESS, listed_files,
    manifest_text, receipt_text,
};
use crate::interface::{
    CommitHandle, CommitOutcome, Committed, Definition, FileSpec, JobOutput, Partitioning,
    PendingWrite, Repair, TableFormat, Target, WriteIntent,
};

/// A marker's name is this and the id of its job.
const MARKER_PREFIX: &str = ".redeal-export-";

/// Says that a job with a key is at work in a folder, or was when it died.
#[derive(Serialize, Deserialize)]
struct Marker {
    transaction: String,
    /// The text of the job's manifest. It is set before the job claims the folder.
    manifest: Option<String>,
}

/// What the folder of an export means for a statement.
pub enum ExportState {
    /// The statement may export to the folder.
    Vacant,
    /// The folder holds the finished export of the statement's key.
    Finished,
    /// A job with the statement's key owns the folder. This finishes its export, and removes what
    /// other jobs with the key have left there.
    Unfinished(Repair),
}

/// Looks at the folder of an export. One that holds anything but the work of this transaction, or
/// of this job before it started over, is refused.
pub fn export_state(
    folder: &Location,
    job: JobId,
    transaction: Option<&str>,
) -> Result<ExportState> {
    if matches!(folder, Location::Local(path) if path.is_file()) {
        return Err(Error::invalid(format!(
            "cannot export to {folder}: it is a file"
        )));
    }
    let names = folder.names()?;
    if names.is_empty() {
        return Ok(ExportState::Vacant);
    }
    let is_finished = names.iter().any(|name| name == SUCCESS);
    // Only an overwrite can finish what an overwrite has written.
    if !is_finished && names.iter().any(|name| name == HIDDEN_MANIFEST) {
        return Err(not_empty(folder));
    }
    let Some(transaction) = transaction else {
        let is_own = !is_finished && holds_only_files_of(folder, &[job])?;
        return is_own
            .then_some(ExportState::Vacant)
            .ok_or_else(|| not_empty(folder));
    };
    let jobs = jobs_with_key(folder, transaction)?;
    match Owner::of(folder)? {
        Some(owner) if owner.transaction.as_deref() != Some(transaction) => Err(not_empty(folder)),
        Some(_) if is_finished && !have_left_anything(folder, &jobs)? => Ok(ExportState::Finished),
        Some(owner) => {
            let repair = finish_for(owner, folder, transaction);
            Ok(ExportState::Unfinished(repair))
        }
        None if !is_finished && holds_only_files_of(folder, &jobs)? => Ok(ExportState::Vacant),
        None => Err(not_empty(folder)),
    }
}

/// Says whether the data files of a finished export are those that it wrote, all and no others.
pub fn holds_its_manifests_files(folder: &Location) -> Result<bool> {
    let Some(listed) = listed_files(folder)? else {
        return Ok(false);
    };
    let listed: HashSet<_> = listed.into_iter().collect();
    let files = files_below(folder)?.into_iter().map(|(file, _)| file);
    let is_data = |file: &Location| {
        let names = file.below(folder).unwrap_or_default();
        !names.iter().any(|name| is_hidden(name))
    };
    Ok(listed == files.filter(is_data).collect())
}

fn not_empty(folder: &Location) -> Error {
    Error::invalid(format!(
        "cannot export to {folder}: the folder is not empty"
    ))
    .with_hint("name a new or empty folder")
}

fn marker_path(folder: &Location, job: JobId) -> Location {
    folder.join(&format!("{MARKER_PREFIX}{job}"))
}

fn read_marker(folder: &Location, job: JobId) -> Result<Option<Marker>> {
    let path = marker_path(folder, job);
    let damaged = |error| Error::data(format!("{path} is damaged: {error}"));
    path.read()?
        .map(|text| serde_json::from_slice(&text).map_err(damaged))
        .transpose()
}

fn write_marker(folder: &Location, job: JobId, marker: &Marker) -> Result<()> {
    marker_path(folder, job).write(serde_json::to_vec(marker).map_err(Error::internal)?.into())
}

/// Returns the jobs with this transaction that have a marker in the folder.
fn jobs_with_key(folder: &Location, transaction: &str) -> Result<Vec<JobId>> {
    let mut jobs = Vec::new();
    for name in folder.names()? {
        if let Some(Ok(job)) = name.strip_prefix(MARKER_PREFIX).map(str::parse)
            && read_marker(folder, job)?.is_some_and(|marker| marker.transaction == transaction)
        {
            jobs.push(job);
        }
    }
    Ok(jobs)
}

/// Says whether these jobs have been at work in the folder, and wrote all that it holds. The name of
/// every file and staging folder of a job holds its id, apart from drafts of small files.
fn holds_only_files_of(folder: &Location, jobs: &[JobId]) -> Result<bool> {
    let is_theirs = |name: &String| jobs.iter().any(|job| name.contains(&job.to_string()));
    let files = file_names(folder)?;
    let have_worked = files.iter().chain(&folder.names()?).any(is_theirs);
    Ok(have_worked && files.iter().all(|name| is_draft(name) || is_theirs(name)))
}

/// Says whether jobs that have a marker in a finished export have left more than that in it. Where
/// a marker need not stay, it counts too.
fn have_left_anything(folder: &Location, jobs: &[JobId]) -> Result<bool> {
    if jobs.is_empty() || !keeps_markers_of_losers(folder) {
        return Ok(!jobs.is_empty());
    }
    let prefixes: Vec<_> = jobs.iter().map(|job| format!("part-{job}-")).collect();
    let is_theirs = |name: &String| prefixes.iter().any(|prefix| name.starts_with(prefix));
    Ok(file_names(folder)?.iter().any(is_theirs))
}

/// On a file system, taking a job's staging folder away stops it from adding files.
fn keeps_markers_of_losers(folder: &Location) -> bool {
    matches!(folder, Location::Object { .. })
}

/// Returns the last name of each file below a folder.
fn file_names(folder: &Location) -> Result<Vec<String>> {
    let files = files_below(folder)?;
    Ok(files.iter().map(|(file, _)| file.name()).collect())
}

/// Returns the work that finishes the export of the job which owns the folder. It does no harm if
/// that job is still alive, since both write the same.
fn finish_for(owner: Owner, folder: &Location, transaction: &str) -> Repair {
    let folder = folder.clone();
    let transaction = transaction.to_owned();
    Repair::new(move || {
        let job = owner.job_id.parse().map_err(|_| not_empty(&folder))?;
        // A job removes its marker only after it has written its manifest.
        let manifest = match read_marker(&folder, job)?.and_then(|marker| marker.manifest) {
            Some(manifest) => manifest,
            None => {
                let written = folder
                    .join(MANIFEST)
                    .read()?
                    .ok_or_else(|| not_empty(&folder))?;
                String::from_utf8(written.into()).map_err(Error::data)?
            }
        };
        mark_finished(&folder, job, &manifest, Some(&transaction))?;
        Ok(Some(format!(
            "finished the export that an earlier job had begun to {folder}"
        )))
    })
}

/// Ends the export of the job that owns the folder.
fn mark_finished(
    folder: &Location,
    owner: JobId,
    manifest: &str,
    transaction: Option<&str>,
) -> Result<()> {
    folder.join(MANIFEST).write(manifest.to_owned().into())?;
    // Some readers take every file in the folder, so all that the manifest lacks must go.
    Staging::new(folder, owner).close();
    remove_unlisted(folder, owner, manifest)?;
    if let Some(transaction) = transaction {
        for job in jobs_with_key(folder, transaction)? {
            if job != owner {
                Staging::new(folder, job).discard()?;
            }
            if job == owner || !keeps_markers_of_losers(folder) {
                marker_path(folder, job).remove()?;
            }
        }
    }
    folder.join(SUCCESS).write("".into())
}

/// Removes the files that the owner wrote before it started over under a leader of another build.
fn remove_unlisted(folder: &Location, owner: JobId, manifest: &str) -> Result<()> {
    let listed: HashSet<_> = manifest.lines().map(|path| folder.join(path)).collect();
    let prefix = format!("part-{owner}-");
    for (file, _) in files_below(folder)? {
        if file.name().starts_with(&prefix) && !listed.contains(&file) {
            file.remove()?;
        }
    }
    Ok(())
}

pub(super) fn lost_folder(folder: &Location) -> Error {
    Error::new(
        ErrorKind::Conflict,
        format!("another job exported to {folder} first"),
    )
}

/// Starts to plan an export to the definition's folder, which [`export_state`] has found vacant.
/// `is_json` says that the files are JSON, among which the receipt needs another name.
pub fn begin_export(definition: Definition, is_json: bool) -> Result<Target> {
    let files = FileSpec {
        folders_hold_values: true,
        ..FileSpec::plain(&definition.root)
    };
    let receipt = if is_json { HIDDEN_RECEIPT } else { RECEIPT };
    Ok(Target::new(
        definition,
        None,
        files,
        PendingExport { receipt },
    ))
}

/// The format of an export.
pub(crate) struct Export;

impl TableFormat for Export {
    fn name(&self) -> &'static str {
        "export"
    }

    fn restore_commit(&self, stored: &StoredWrite, _: &Access) -> Result<Box<dyn CommitHandle>> {
        let root = Location::from_text(&stored.root)?;
        let definition =
            Definition::restore(root, required(stored.definition.as_ref(), "definition")?)?;
        let is_hidden = stored.edit == HIDDEN_RECEIPT;
        let receipt = if is_hidden { HIDDEN_RECEIPT } else { RECEIPT };
        Ok(Box::new(ExportCommit {
            definition,
            receipt,
        }))
    }

    fn discard(&self, folder: &Location, job: JobId) {
        if let Err(error) = marker_path(folder, job).remove() {
            tracing::warn!("{error}");
        }
    }
}

struct PendingExport {
    receipt: &'static str,
}

impl PendingWrite for PendingExport {
    fn into_commit(
        self: Box<Self>,
        definition: Definition,
        _: WriteIntent,
    ) -> Result<Box<dyn CommitHandle>> {
        Ok(Box::new(ExportCommit {
            definition,
            receipt: self.receipt,
        }))
    }
}

struct ExportCommit {
    definition: Definition,
    /// The name of the receipt.
    receipt: &'static str,
}

impl ExportCommit {
    /// Claims the folder and marks it as finished. After an error the job may own the folder.
    fn finish(&self, output: &JobOutput) -> Result<CommitOutcome> {
        let folder = self.folder();
        let manifest = manifest_text(output);
        if let Some(transaction) = output.transaction.clone() {
            write_marker(
                folder,
                output.job,
                &Marker {
                    transaction,
                    manifest: Some(manifest.clone()),
                },
            )?;
        }
        let receipt = folder.join(self.receipt);
        receipt.create(receipt_text(output)?.into())?;
        let Some(owner) = Owner::in_receipt(folder, self.receipt)? else {
            return Err(Error::transient(format!(
                "{receipt} was refused, but is not there"
            )));
        };
        if owner.job_id != output.receipt.job_id {
            return Ok(CommitOutcome::Rejected(lost_folder(folder)));
        }
        // A job that exports another format claims the folder under the other name.
        for other in [RECEIPT, HIDDEN_RECEIPT] {
            if other != self.receipt && Owner::in_receipt(folder, other)?.is_some() {
                receipt.remove()?;
                return Ok(CommitOutcome::Rejected(lost_folder(folder)));
            }
        }
        mark_finished(folder, output.job, &manifest, output.transaction.as_deref())?;
        Ok(CommitOutcome::Committed(Committed::default()))
    }
}

impl CommitHandle for ExportCommit {
    fn folder(&self) -> &Location {
        &self.definition.root
    }

    fn partitioning(&self) -> &Partitioning {
        &self.definition.partitioning
    }

    fn describe(&self, table: &str, _: Option<&str>) -> String {
        format!("write the manifest of {table}")
    }

    fn open(&self, job: JobId, transaction: Option<&str>) -> Result<()> {
        let Some(transaction) = transaction else {
            return Ok(());
        };
        let folder = self.folder();
        let marker = Marker {
            transaction: transaction.into(),
            manifest: None,
        };
        write_marker(folder, job, &marker)?;
        // A job that took the folder before the marker was there will not remove this job's files.
        if Owner::of(folder)?.is_some() {
            marker_path(folder, job).remove()?;
            return Err(lost_folder(folder));
        }
        Ok(())
    }

    fn store(&self) -> Result<StoredWrite> {
        Ok(StoredWrite {
            format: Export.name().into(),
            root: self.folder().text()?,
            definition: Some(self.definition.store()),
            is_export: true,
            edit: self.receipt.into(),
            ..StoredWrite::default()
        })
    }

    fn commit(&self, output: &JobOutput, _: &Access) -> CommitOutcome {
        self.finish(output).unwrap_or_else(|cause| {
            let error = Error::new(
                ErrorKind::CommitUnknown,
                format!("the export may be unfinished: {cause}"),
            );
            CommitOutcome::InDoubt(error.with_hint(format!(
                "it is finished if {} holds {SUCCESS}",
                self.folder()
            )))
        })
    }
}
