//! What follows a commit. None of it can undo the commit, so most failures here are only warnings.

use redeal_common::Result;
use redeal_storage::{Access, Location};

use super::kernel::write_checkpoint;
use super::properties::PostCommitSettings;
use super::snapshot::Snapshot;
use super::symlink_manifests::write_manifests;
use super::vacuum::Vacuum;
use crate::interface::Committed;

/// How many small files one partition must have before a write is followed by `OPTIMIZE`.
const AUTO_COMPACT_FILES: usize = 8;

/// Writes the manifests and the checkpoint that are due, and asks for a compaction if one is.
pub(super) fn after_commit(
    root: &Location,
    version: u64,
    settings: &PostCommitSettings,
    access: &Access,
) -> Committed {
    let mut warnings = Vec::new();
    if settings.has_manifests
        && let Err(error) = write_manifests(root, access)
    {
        warnings.push(format!(
            "warning: the manifests are stale until the next commit or GENERATE: {error}"
        ));
    }
    if version > 0
        && version.is_multiple_of(settings.checkpoint_interval)
        && let Err(error) = write_checkpoint(root, version)
    {
        warnings.push(format!("warning: {error}"));
    }
    let mut follow_up = None;
    if let Some(size) = settings.compact_to {
        match compaction_due(root, size, access) {
            Ok(statement) => follow_up = statement,
            Err(error) => warnings.push(format!("warning: the table was not compacted: {error}")),
        }
    }
    Committed {
        version: Some(version),
        warnings,
        follow_up,
        ..Committed::default()
    }
}

/// Returns the statement that compacts the table, if a partition has enough small files.
fn compaction_due(root: &Location, target_size: u64, access: &Access) -> Result<Option<String>> {
    let is_due = Snapshot::open(root, None, access)?.is_some_and(|table| {
        let files = table.source.compactable(target_size, AUTO_COMPACT_FILES);
        !files.is_empty()
    });
    Ok(is_due.then(|| format!("OPTIMIZE delta.`{}`", root.to_string().replace('`', "``"))))
}

/// Deletes what the commit of a `VACUUM` has announced, and the log from before `log_cutoff` if
/// there is one. Returns the deleted files.
pub(super) fn finish_vacuum(
    vacuum: &Vacuum,
    log_cutoff: Option<i64>,
    access: &Access,
) -> Result<Vec<Location>> {
    let delete = || -> Result<_> {
        let mut due = vacuum.due(access)?;
        vacuum.delete(&due)?;
        if let Some(log_cutoff) = log_cutoff {
            due.extend(vacuum.clean_log(log_cutoff)?);
        }
        Ok(due)
    };
    delete().map_err(|error| error.with_hint("some files may be gone; run VACUUM again"))
}
