//! Checks a version's files against its log.

use redeal_common::Result;
use redeal_storage::for_each_file;

use super::history::{Version, versions};
use super::log::entry_path;
use super::snapshot::Snapshot;
use super::vacuum::Vacuum;
use crate::interface::{Finding, Problem, ScanFile, verify_file, verify_receipt};

pub(super) fn verify(snapshot: &Snapshot) -> Result<Vec<Finding>> {
    let check = |file: &ScanFile| {
        verify_file(file, || {
            snapshot.deleted_rows(file)?;
            // Without a digest, only decoding a file shows whether it is damaged.
            if !file.has_digest() {
                snapshot.source.reading.decode_all(file.pinned())?;
            }
            Ok(())
        })
    };
    let damaged = for_each_file(&snapshot.source.files, check)?;
    let strays = Vacuum::strays(snapshot.root(), &snapshot.access)?;
    let mut findings: Vec<_> = damaged.into_iter().flatten().collect();
    findings.extend(check_receipt(snapshot)?);
    findings.extend(strays.into_iter().map(|file| Finding {
        problem: Problem::Stray,
        path: file.to_string(),
        detail:
            "no version holds it; unless a job is still writing it, VACUUM will delete it".into(),
    }));
    Ok(findings)
}

/// Checks that the version's entry still adds the files that its job wrote.
fn check_receipt(snapshot: &Snapshot) -> Result<Option<Finding>> {
    let root = snapshot.root();
    if !versions(root)?.contains(&snapshot.version) {
        return Ok(None);
    }
    let receipt = Version::read(root, snapshot.version)?.info["redeal"].take();
    let entry = entry_path(root, snapshot.version).to_string();
    Ok(verify_receipt(&receipt, &snapshot.source, entry))
}
