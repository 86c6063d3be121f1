//! The receipt that is stored with each commit, from which `VERIFY` runs the job again.
//!
//! Tables keep receipts for good, so no field is ever renamed or changes its meaning.

use std::collections::BTreeMap;

use redeal_common::{Digest, Error, Hasher, Result, TaskCounts};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Partition;

/// The version of the receipts that this build writes, and the latest that it reads.
pub const RECEIPT_VERSION: u32 = 1;
const OUTPUT_DIGEST_VERSION: u32 = 1;

/// What a job was given, and what it gave.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The version of this format.
    pub receipt_version: u32,
    /// The id of the job.
    pub job_id: String,
    /// The job's SQL. A `DELETE` is stored without its literals.
    pub statement: String,
    /// The key that was passed with `--job-key`.
    pub job_key: Option<String>,
    /// The statement's position in its script.
    pub ordinal: u32,
    /// The folder from which the statement's relative paths start.
    pub working_directory: String,
    /// The seed of the job's random functions.
    pub seed: u64,
    /// The settings in force, with the job's time pinned.
    pub settings: BTreeMap<String, String>,
    /// The views, functions and variables that the statement used, as they were then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub definitions: Option<Value>,
    /// The id of the build that ran the job.
    pub build: String,
    /// The version of the hash that routed the job's rows.
    #[serde(default)]
    pub row_hash_version: u32,
    /// What each of the job's scans read.
    pub inputs: Vec<InputSnapshot>,
    /// The row counts of each stage.
    pub ledger: Vec<TaskCounts>,
    /// How many rows the job removed one by one. The rows of replaced partitions do not count.
    #[serde(default)]
    pub rows_removed: u64,
    /// How many records of its input the job set aside.
    #[serde(default)]
    pub bad_records: u64,
    /// The [`output_digest`] of the files that the job wrote.
    pub output_digest: String,
}

impl Receipt {
    /// Returns the receipt as a table stores it.
    pub fn to_json(&self) -> Result<Value> {
        serde_json::to_value(self).map_err(Error::internal)
    }

    /// Reads the receipt of a commit. The error says why the commit has none that can be used.
    pub fn from_json(stored: Option<&Value>) -> Result<Self> {
        let version = stored.and_then(|stored| stored["receipt_version"].as_u64());
        let Some((stored, version)) = stored.zip(version) else {
            return Err(Error::data(
                "the version has no receipt, so another engine wrote it",
            ));
        };
        if version > RECEIPT_VERSION.into() {
            return Err(Error::data("a later redeal wrote it"));
        }
        Self::deserialize(stored)
            .map_err(|error| Error::data(format!("its receipt is damaged: {error}")))
    }
}

/// What one scan of a job read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputSnapshot {
    /// Where the table or the files are.
    pub location: String,
    /// The table's version, if that alone decides its files.
    pub version: Option<u64>,
    /// How many files the scan read, in whole or in part.
    pub files_read: usize,
    /// How many listed files the scan's filters ruled out.
    pub files_pruned: usize,
    /// The total size of the files that were read.
    pub bytes: u64,
    /// A digest of the paths, sizes and versions of the files that were read.
    pub listing_digest: String,
}

/// Returns a digest of a job's files. It covers their partition values and their bytes, and neither
/// their names nor their order.
pub fn output_digest(mut files: Vec<(Partition, Digest)>) -> String {
    files.sort_by(|a, b| (&a.0, a.1.0).cmp(&(&b.0, b.1.0)));
    let mut digest = Hasher::default();
    for (partition, file) in files {
        digest.number(partition.len() as u64);
        for value in &partition {
            // The empty string is never a partition value, so it can stand for NULL.
            digest.field(value.as_deref().unwrap_or_default());
        }
        digest.raw(&file.0);
    }
    format!("v{OUTPUT_DIGEST_VERSION}:{}", digest.finish())
}
