//! What the metastore tables of one statement share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use redeal_common::{Error, JobId, Result, unsupported};

use super::client::Handle;
use super::clock::ScannedPartition;
use super::read_lock::ReadLock;
use crate::interface::Notices;

/// The name of a partition's table, and then its own.
pub(super) type PartitionKey = (String, String);
/// The partitions that scans have listed.
pub(super) type Scanned = BTreeMap<PartitionKey, ScannedPartition>;

/// The statement for which a table was opened. Clones share what it has scanned.
#[derive(Clone, Default)]
pub(crate) struct Statement {
    /// How often the statement's job may have been started before.
    pub(super) restarts: u32,
    pub(super) notices: Notices,
    with_times: Arc<Mutex<Scanned>>,
    /// The transaction in which ACID tables are read, once a scan has needed it.
    read_lock: Arc<Mutex<Option<ReadLock>>>,
}

impl Statement {
    pub fn new(restarts: u32, notices: Notices) -> Self {
        Self {
            restarts,
            notices,
            ..Self::default()
        }
    }

    /// Does something in the statement's transaction, which is opened for its first ACID table.
    pub fn with_read_lock<T>(
        &self,
        job: JobId,
        table: &Handle,
        act: impl FnOnce(&ReadLock) -> Result<T>,
    ) -> Result<T> {
        let mut held = self.read_lock();
        if held.is_none() {
            *held = ReadLock::open(&table.metastore, job)?;
        }
        let lock = held.as_ref().ok_or_else(|| {
            Error::invalid(format!(
                "{table} is a Hive ACID table, and reading one needs a metastore of Hive 3 or later"
            ))
        })?;
        if !lock.is_in(&table.metastore) {
            return Err(unsupported(
                "reading the ACID tables of two metastores in one statement",
            ));
        }
        act(lock)
    }

    /// Lends the lock that the statement's scans have taken.
    pub fn read_lock(&self) -> MutexGuard<'_, Option<ReadLock>> {
        self.read_lock
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Lends the scanned partitions of the tables that have dates or timestamps in their files.
    pub(super) fn with_times(&self) -> MutexGuard<'_, Scanned> {
        self.with_times
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
