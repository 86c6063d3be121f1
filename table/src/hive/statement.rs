//! What the metastore tables of one statement share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::clock::ScannedPartition;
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
}

impl Statement {
    pub fn new(restarts: u32, notices: Notices) -> Self {
        Self {
            restarts,
            notices,
            with_times: Arc::default(),
        }
    }

    /// Lends the scanned partitions of the tables that have dates or timestamps in their files.
    pub(super) fn with_times(&self) -> MutexGuard<'_, Scanned> {
        self.with_times
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
