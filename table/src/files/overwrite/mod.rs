//! `INSERT OVERWRITE DIRECTORY`: an export that takes the place of all that a folder holds.
//!
//! The job writes a whole export, the *replacement*, into a hidden folder inside the old one. Until
//! its commit it changes nothing else. The commit then does one of two things:
//!
//! - On a file system, `exchange.rs` gives the replacement the folder's name in one step.
//! - In a bucket, or where that fails, `in_place.rs` replaces the files one by one.
//!
//! Either way the replacements of other jobs go with the old files. A job that has died thus leaves
//! nothing for long, and of two that race, the later finds its files gone and fails.
//!
//! `guard.rs` decides which folders may be overwritten at all.

mod exchange;
mod guard;
mod in_place;

use std::time::Duration;

use redeal_common::{Error, ErrorKind, JobId, Phase, Result};
use redeal_proto::StoredWrite;
use redeal_storage::{
    Access, Location, Node, REPLACEMENT_PREFIX, Staging, for_each_file, table_root,
};

use super::export::{ExportState, lost_folder};
use super::record::{HIDDEN_MANIFEST, HIDDEN_RECEIPT, Owner, SUCCESS, manifest_text, receipt_text};
use crate::interface::{
    CommitHandle, CommitOutcome, Committed, Definition, FileSpec, JobOutput, Partitioning,
    PendingWrite, Repair, TableFormat, Target, WriteIntent,
};
pub use guard::{Surroundings, check_may_overwrite};
use in_place::Intent;
pub(super) use in_place::names_to_leave_out;

/// The end of the name of a replacement for whose sake its folder was made.
const IN_NEW_FOLDER: &str = "-first";
const GATE_POLL: Duration = Duration::from_millis(20);

/// What has come of an attempt to put a replacement in place.
enum Replaced {
    Done,
    /// Another job has removed the replacement.
    Lost,
}

/// Looks at the folder of an overwrite, for what earlier jobs have done there.
pub fn overwrite_state(
    folder: &Location,
    transaction: Option<&str>,
    access: &Access,
) -> Result<ExportState> {
    if matches!(folder, Location::Local(path) if path.is_file()) {
        return Err(Error::invalid(format!(
            "cannot overwrite {folder}: it is a file"
        )));
    }
    let owned = folder.clone();
    if let Some(intent) = Intent::read(folder)? {
        return Ok(ExportState::Unfinished(Repair::new(move || {
            intent.carry_out(&owned)?;
            Ok(Some(format!(
                "finished the export that an earlier job had begun to {owned}"
            )))
        })));
    }
    let has_key =
        |owner: &Owner| transaction.is_some() && owner.transaction.as_deref() == transaction;
    let Some(owner) = Owner::in_receipt(folder, HIDDEN_RECEIPT)?.filter(has_key) else {
        return Ok(ExportState::Vacant);
    };
    let leftovers = leftovers(folder, &owner.job_id, access)?;
    if leftovers.is_empty() {
        return Ok(ExportState::Finished);
    }
    Ok(ExportState::Unfinished(Repair::new(move || {
        leftovers.iter().try_for_each(Location::remove_all)?;
        Ok(None)
    })))
}

/// Returns the hidden folders that a job has left in and beside a folder.
fn leftovers(folder: &Location, job: &str, access: &Access) -> Result<Vec<Location>> {
    let prefix = format!("{REPLACEMENT_PREFIX}{job}");
    let mut names = folder.names()?;
    names.retain(|name| name.starts_with(&prefix));
    let mut found: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
    if let Some(siblings) = exchange::Siblings::of(folder, access) {
        found.extend(siblings.list(job).into_iter().map(Location::Local));
    }
    Ok(found)
}

/// Starts to plan an overwrite of the definition's folder, which [`check_may_overwrite`] has allowed.
///
/// A job that starts over gets another replacement, since a writer of an earlier start may wake up
/// at any time.
pub fn begin_overwrite(definition: Definition, job: JobId, restarts: u32) -> Result<Target> {
    let folder = &definition.root;
    let is_new = matches!(folder, Location::Local(path) if !path.exists());
    let end = if is_new { IN_NEW_FOLDER } else { "" };
    let commit =
        OverwriteCommit::new(folder.join(&format!("{REPLACEMENT_PREFIX}{job}-{restarts}{end}")));
    let files = FileSpec::plain(&commit.replacement);
    Ok(Target::new(definition, None, files, commit))
}

/// The format of an export that overwrites its folder.
pub(crate) struct Overwrite;

impl TableFormat for Overwrite {
    fn name(&self) -> &'static str {
        "overwrite"
    }

    fn restore_commit(&self, stored: &StoredWrite, _: &Access) -> Result<Box<dyn CommitHandle>> {
        let replacement = Location::from_text(&stored.root)?;
        Ok(Box::new(OverwriteCommit::new(replacement)))
    }

    fn discard(&self, replacement: &Location, job: JobId) {
        let name = replacement.name();
        if !name.starts_with(&format!("{REPLACEMENT_PREFIX}{job}")) {
            return;
        }
        if let Err(error) = replacement.remove_all() {
            tracing::warn!("{error}");
        }
        if name.ends_with(IN_NEW_FOLDER)
            && let Location::Local(folder) = table_root(replacement)
        {
            // This fails if anyone else has put something there.
            let _ = std::fs::remove_dir(folder);
        }
    }
}

struct OverwriteCommit {
    overwritten: Location,
    replacement: Location,
    partitioning: Partitioning,
}

impl OverwriteCommit {
    fn new(replacement: Location) -> Self {
        Self {
            overwritten: table_root(&replacement),
            replacement,
            partitioning: Partitioning::default(),
        }
    }

    /// Says whether the folder holds this job's export, as it does after an earlier leader's commit.
    fn is_done(&self, output: &JobOutput) -> Result<bool> {
        if let Some(intent) = Intent::read(&self.overwritten)? {
            intent.carry_out(&self.overwritten)?;
        }
        is_export_of(&self.overwritten, output)
    }

    /// Makes the replacement a whole export, if it is still there. No reader sees any change.
    fn prepare(&self, output: &JobOutput) -> Result<()> {
        guard::check_content(&self.overwritten)?;
        Staging::new(&self.replacement, output.job).close();
        if holds_files_of(&self.replacement, output)? {
            let write = |name, text: String| self.replacement.join(name).write(text.into());
            write(HIDDEN_MANIFEST, manifest_text(output))?;
            write(SUCCESS, String::new())?;
            write(HIDDEN_RECEIPT, receipt_text(output)?)?;
        }
        Ok(())
    }

    fn replace(&self, output: &JobOutput, access: &Access) -> Result<CommitOutcome> {
        if output.resumed && self.is_done(output)? {
            return Ok(self.committed(output, access));
        }
        while Phase::Commit.is_held(0) {
            std::thread::sleep(GATE_POLL);
        }
        match self.is_done(output).and_then(|_| self.prepare(output)) {
            // An earlier leader may yet commit, so only the first can be sure of a failure.
            Err(error) if !output.resumed => return Ok(CommitOutcome::Rejected(error)),
            prepared => prepared?,
        }
        let exchanged = match (
            exchange::Siblings::of(&self.overwritten, access),
            &self.replacement,
        ) {
            (Some(siblings), Location::Local(replacement)) => {
                siblings.exchange(replacement, output)?
            }
            _ => None,
        };
        let replaced = match exchanged {
            Some(replaced) => replaced,
            None => Intent::new(&self.replacement, output).commit(&self.overwritten)?,
        };
        match replaced {
            Replaced::Done => Ok(self.committed(output, access)),
            Replaced::Lost if is_export_of(&self.overwritten, output)? => {
                Ok(self.committed(output, access))
            }
            Replaced::Lost if output.resumed => Err(lost_folder(&self.overwritten)),
            Replaced::Lost => Ok(CommitOutcome::Rejected(lost_folder(&self.overwritten))),
        }
    }

    /// Removes the old export from where the commit has put it.
    fn committed(&self, output: &JobOutput, access: &Access) -> CommitOutcome {
        let tidy = || {
            if let Some(siblings) = exchange::Siblings::of(&self.overwritten, access) {
                siblings.sweep(output.job)?;
            }
            self.replacement.remove_all()
        };
        let warning = |error| format!("warning: hidden files of the old export remain: {error}");
        CommitOutcome::Committed(Committed {
            warnings: tidy().err().map(warning).into_iter().collect(),
            ..Committed::default()
        })
    }
}

/// Says whether a folder has the receipt of a job.
fn is_export_of(folder: &Location, output: &JobOutput) -> Result<bool> {
    let owner = Owner::in_receipt(folder, HIDDEN_RECEIPT)?;
    Ok(owner.is_some_and(|owner| owner.job_id == output.receipt.job_id))
}

/// Says whether a folder has all data files of a job.
fn holds_files_of(folder: &Location, output: &JobOutput) -> Result<bool> {
    let found = for_each_file(&output.added, |file| {
        let found = Node::of_file(&folder.join(&file.path))?;
        Ok(found.is_some_and(|(size, _)| size == file.size))
    })?;
    Ok(!found.contains(&false))
}

impl PendingWrite for OverwriteCommit {
    fn into_commit(
        self: Box<Self>,
        _: Definition,
        _: WriteIntent,
    ) -> Result<Box<dyn CommitHandle>> {
        Ok(self)
    }
}

impl CommitHandle for OverwriteCommit {
    fn folder(&self) -> &Location {
        &self.replacement
    }

    fn partitioning(&self) -> &Partitioning {
        &self.partitioning
    }

    fn describe(&self, table: &str, _: Option<&str>) -> String {
        format!("replace the files in {table}")
    }

    fn store(&self) -> Result<StoredWrite> {
        Ok(StoredWrite {
            format: Overwrite.name().into(),
            root: self.replacement.text()?,
            ..StoredWrite::default()
        })
    }

    fn commit(&self, output: &JobOutput, access: &Access) -> CommitOutcome {
        self.replace(output, access).unwrap_or_else(|cause| {
            let message = format!(
                "the export to {} may be unfinished: {cause}",
                self.overwritten
            );
            let error = Error::new(ErrorKind::CommitUnknown, message);
            CommitOutcome::InDoubt(error.with_hint("run the statement again"))
        })
    }
}
