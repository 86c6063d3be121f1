//! Checks a snapshot's files against its manifests.

use std::sync::Arc;

use redeal_common::Result;
use redeal_storage::for_each_file;

use super::deletes::count_deleted;
use super::job_keys::RECEIPT;
use super::listing::{Listing, entry_of};
use super::vacuum::Vacuum;
use crate::interface::{Finding, Problem, ScanFile, Verification, verify_file, verify_receipt};

pub(super) fn verify(listing: &Listing) -> Result<Verification> {
    let all = listing.whole()?;
    let check = |file: &ScanFile| {
        verify_file(file, || {
            let reading = all.reading_of(file);
            count_deleted(file, reading)?;
            // Without a digest, only decoding a file shows whether it is damaged.
            if !file.has_digest() {
                reading.decode_all(file.pinned())?;
            }
            Ok(())
        })
    };
    let mut findings = Vec::from_iter(for_each_file(&all.files, check)?.into_iter().flatten());
    findings.extend(check_receipt(listing)?);
    for file in Vacuum::strays(&listing.metadata, &listing.access)? {
        findings.push(Finding {
            problem: Problem::Stray,
            path: file.to_string(),
            detail: "no snapshot holds it; unless a job is still writing it, VACUUM will delete it"
                .into(),
        });
    }
    Ok(Verification {
        files: Arc::clone(all),
        findings,
    })
}

fn check_receipt(listing: &Listing) -> Result<Option<Finding>> {
    let Some(snapshot) = &listing.snapshot else {
        return Ok(None);
    };
    let all = listing.whole()?;
    // The receipt's digest covers the partitions of the spec that was the default one then.
    for file in &all.files {
        let entry = entry_of(file)?;
        if entry.snapshot_id == listing.snapshot_id()
            && entry.partition.spec_id != listing.metadata.default_spec_id
        {
            return Ok(None);
        }
    }
    let receipt = serde_json::from_str(snapshot.says(RECEIPT).unwrap_or_default());
    let list = snapshot.manifest_list.clone().unwrap_or_default();
    Ok(verify_receipt(&receipt.unwrap_or_default(), all, list))
}
