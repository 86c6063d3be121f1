//! How a table remembers the jobs that have committed to it.
//!
//! A snapshot's summary names its job and that job's key. Snapshots expire, so a property lists the
//! latest keys as well. It stays short enough for a metastore, into which other engines copy it.

use redeal_common::{Hasher, JobId};

use super::metadata::{Metadata, Snapshot};
use crate::interface::properties::Properties;

// The keys of a snapshot's summary.
pub(super) const JOB: &str = "redeal.job-id";
pub(super) const TRANSACTION: &str = "redeal.transaction";
pub(super) const RECEIPT: &str = "redeal.receipt";
pub(super) const OPERATION: &str = "redeal.operation";
pub(super) const VACUUM_CUTOFF: &str = "redeal.vacuum-cutoff-ms";

/// The property that names the job which created the table.
const CREATOR: &str = "redeal.createdBy";
/// The property that lists `digest:version` for each key, the oldest first.
const LATEST_KEYS: &str = "redeal.jobKeys";
const MAX_KEYS: usize = 128;

pub(super) fn is_own_property(key: &str) -> bool {
    [CREATOR, LATEST_KEYS].contains(&key)
}

/// Returns the id of a job's snapshot, which is the same for every leader that commits the job.
pub(super) fn snapshot_id_of(job: JobId) -> i64 {
    let digest = Hasher::default().field(job.to_string()).finish();
    (digest.prefix() >> 1).cast_signed()
}

fn digest_of(transaction: &str) -> String {
    let digest = Hasher::default().field(transaction).finish();
    hex::encode(&digest.0[..10])
}

impl Metadata {
    /// Returns the id of the job that created the table, if that was one of redeal's.
    pub fn creator(&self) -> Option<&str> {
        self.properties.get(CREATOR).map(String::as_str)
    }

    /// Returns the version that a job has committed.
    pub fn version_of_job(&self, job: JobId) -> Option<u64> {
        let job = job.to_string();
        let is_creator = self.creator() == Some(&job);
        self.version_that_says(JOB, &job)
            .or(is_creator.then_some(0))
    }

    pub fn version_of_transaction(&self, transaction: &str) -> Option<u64> {
        let listed = || {
            let start = digest_of(transaction) + ":";
            let mut keys = self.latest_keys();
            keys.find_map(|key| key.strip_prefix(&start)?.parse().ok())
        };
        (self.version_that_says(TRANSACTION, transaction)).or_else(listed)
    }

    fn version_that_says(&self, key: &str, value: &str) -> Option<u64> {
        let mut snapshots = self.snapshots.iter();
        let found = snapshots.find(|snapshot| snapshot.says(key) == Some(value));
        found.map(Snapshot::version)
    }

    fn latest_keys(&self) -> impl Iterator<Item = &str> {
        let list = self.properties.get(LATEST_KEYS).into_iter();
        list.flat_map(|list| list.split(','))
    }

    /// Returns the properties that a job sets as it commits a version.
    pub fn marks_of_commit(
        &self,
        creator: Option<JobId>,
        transaction: Option<&str>,
        version: u64,
    ) -> Properties {
        let mut marks = Properties::new();
        if let Some(job) = creator {
            marks.insert(CREATOR.into(), job.to_string());
        }
        if let Some(transaction) = transaction {
            let own = format!("{}:{version}", digest_of(transaction));
            let keys = Vec::from_iter(self.latest_keys().chain([own.as_str()]));
            let latest = &keys[keys.len().saturating_sub(MAX_KEYS)..];
            marks.insert(LATEST_KEYS.into(), latest.join(","));
        }
        marks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_keys_outlive_their_snapshots_and_fit_a_metastore() {
        let mut table = Metadata::default();
        for version in 1_000_000..1_000_200 {
            let marks = table.marks_of_commit(None, Some(&format!("key {version}")), version);
            table.properties.extend(marks);
        }
        assert_eq!(table.version_of_transaction("key 1000072"), Some(1_000_072));
        assert_eq!(table.version_of_transaction("key 1000071"), None);
        assert!(table.properties[LATEST_KEYS].len() < 4000);
    }
}
