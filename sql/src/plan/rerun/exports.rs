//! What has become of the exports that a script made before its rerun.

use std::collections::BTreeSet;

use redeal_common::{ErrorKind, JobId, Result};
use redeal_storage::Location;
use redeal_table::{
    ExportState, Repair, StepEffect, StepRecord, export_state, holds_its_manifests_files,
};

use super::guard::Disturbance;
use crate::input::ScanRecord;

/// What has become of a finished export.
pub(super) enum Export {
    Whole,
    /// The export is there, beside what another job with its key has left.
    Untidy(Repair),
    /// The folder is empty, or holds other files than were exported.
    Gone,
}

pub(super) fn find_export(record: &StepRecord, job: JobId) -> Result<Export> {
    let folder = Location::from_text(&record.place)?;
    match export_state(&folder, job, Some(&record.transaction)) {
        Ok(ExportState::Finished) if holds_its_manifests_files(&folder)? => Ok(Export::Whole),
        Ok(ExportState::Unfinished(repair)) => Ok(Export::Untidy(repair)),
        Ok(ExportState::Finished | ExportState::Vacant) => Ok(Export::Gone),
        Err(error) if error.kind == ErrorKind::Invalid => Ok(Export::Gone),
        Err(error) => Err(error),
    }
}

/// Looks for an export of the script that a statement reads, and that is no longer as it was.
pub(super) fn find_replaced_export(
    records: &[StepRecord],
    scans: &[&ScanRecord],
    job: JobId,
) -> Result<Option<Disturbance>> {
    let mut seen = BTreeSet::new();
    // Of two exports to one folder, the later is the one that should be there.
    for record in records.iter().rev() {
        // An export that the script has converted since is guarded as a table.
        let is_of_files = record.effect == StepEffect::Exports;
        let is_latest =
            (is_of_files || record.table_version.is_some()) && seen.insert(&record.place);
        if !is_of_files || !is_latest {
            continue;
        }
        let folder = Location::from_text(&record.place)?;
        let mut is_read = false;
        for scan in scans {
            let read = Location::from_text(&scan.input.location)?.resolved();
            is_read |= may_reach(&read, &folder);
        }
        if is_read && matches!(find_export(record, job)?, Export::Gone) {
            let what = format!("{folder} no longer holds the script's export");
            return Ok(Some(Disturbance::after(record, &what)));
        }
    }
    Ok(None)
}

/// Says whether a path or a glob may include files of a folder.
fn may_reach(read: &Location, folder: &Location) -> bool {
    let is_plain = |path: &Location| !path.to_string().contains(['*', '?', '[']);
    let base = read.ancestors().find(is_plain);
    read.below(folder).is_some() || base.is_some_and(|base| folder.below(&base).is_some())
}
