//! What a finished job hands to its commit: its files, what they replace, and its receipt.

use std::collections::BTreeSet;

use redeal_common::{Error, JobId, Result};
use redeal_proto::{Admission, WrittenFile, digest_from};
use redeal_sql::{Overwrite, ROW_HASH_VERSION, Request, WritePlan, partition_filter, recorded};
use redeal_storage::CHANGE_DATA_FOLDER;
use redeal_table::{
    InputSnapshot, JobOutput, NewFile, Partition, RECEIPT_VERSION, Receipt, only_partitions,
    output_digest,
};

use super::execution::Execution;

/// What it takes to run a job again.
pub(crate) struct Provenance {
    job: JobId,
    started_ms: i64,
    pub request: Request,
    pub inputs: Vec<InputSnapshot>,
    /// See [`JobPlan::definitions`](redeal_sql::JobPlan::definitions).
    definitions: Option<String>,
    build: String,
}

impl Provenance {
    pub fn new(
        job: JobId,
        admission: &Admission,
        request: Request,
        inputs: Vec<InputSnapshot>,
        definitions: Option<String>,
    ) -> Self {
        Self {
            job,
            started_ms: admission.started_ms,
            request,
            inputs,
            definitions,
            build: admission.build.clone(),
        }
    }

    fn receipt(&self, execution: &Execution) -> Result<Receipt> {
        let request = &self.request;
        let settings = request.settings.values().into_iter();
        let definitions = self.definitions.as_deref().map(serde_json::from_str);
        Ok(Receipt {
            receipt_version: RECEIPT_VERSION,
            job_id: self.job.to_string(),
            statement: recorded(&request.sql),
            job_key: request.job_key.clone(),
            ordinal: request.ordinal,
            working_directory: request.working_directory.to_string_lossy().into_owned(),
            seed: request.seed,
            settings: settings
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
            definitions: definitions.transpose().map_err(Error::internal)?,
            build: self.build.clone(),
            row_hash_version: ROW_HASH_VERSION,
            inputs: self.inputs.clone(),
            ledger: execution.ledger().totals(),
            rows_removed: execution.removed_rows.count(),
            bad_records: execution.bad_records.count(),
            output_digest: digest_of(&execution.files)?,
        })
    }
}

/// Gathers what the job's tasks have produced. `resumed` says that an earlier leader began the
/// commit.
pub(crate) fn job_output(
    write: &WritePlan,
    execution: Execution,
    provenance: &Provenance,
    resumed: bool,
) -> Result<JobOutput> {
    let receipt = provenance.receipt(&execution)?;
    let row_changes = execution.row_changes();
    let mut files = execution.files;
    files.sort_by_cached_key(|file| (partition_of(file), file.digest.clone()));

    let (change_data, files): (Vec<_>, Vec<_>) = files.into_iter().partition(is_change_data);

    let mut read: Vec<_> = write.read.iter().collect();
    let replaced = write.overwrite.as_ref().map(|overwrite| match overwrite {
        Overwrite::Static(partition) => BTreeSet::from([partition.clone()]),
        Overwrite::Dynamic => files.iter().map(partition_of).collect(),
        Overwrite::Where(_, partitions) => partitions.iter().cloned().collect(),
    });
    if let Some(Overwrite::Where(condition, _)) = &write.overwrite {
        // Another writer may fill a partition that meets the condition and had no files.
        read.push(condition);
    }
    let timezone = &provenance.request.settings.timezone;
    let mut read = read
        .into_iter()
        .map(|read| partition_filter(read, timezone))
        .collect::<Result<Vec<_>>>()?;
    if !execution.partitions_read.is_empty() {
        read.push(only_partitions(execution.partitions_read));
    }

    let new_file = |file: WrittenFile| NewFile {
        partition: partition_of(&file),
        path: file.path,
        size: file.size,
        rows: file.rows,
        stats: file.stats,
    };
    Ok(JobOutput {
        job: provenance.job,
        started_ms: provenance.started_ms,
        added: files.into_iter().map(new_file).collect(),
        change_data: change_data.into_iter().map(new_file).collect(),
        removed_rows: execution.removed_rows,
        row_changes,
        replaced,
        read,
        row_count_guard: write.row_count_guard,
        transaction: write.transaction.clone(),
        receipt,
        resumed,
    })
}

/// The folder of a partition has `=` in its name, so no other file's path starts in this way.
pub(crate) fn is_change_data(file: &WrittenFile) -> bool {
    file.path.split('/').next() == Some(CHANGE_DATA_FOLDER)
}

pub(crate) fn partition_of(file: &WrittenFile) -> Partition {
    file.partition.iter().map(|key| key.value.clone()).collect()
}

/// Returns the digest of the table's own files among those that a job has written.
pub(crate) fn digest_of(files: &[WrittenFile]) -> Result<String> {
    let files = files
        .iter()
        .filter(|file| !is_change_data(file))
        .map(|file| Ok((partition_of(file), digest_from(&file.digest)?)));
    files.collect::<Result<_>>().map(output_digest)
}
