//! What the metastore tables of one statement share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::clock::ScannedPartition;
use crate::interface::Notices;

/// The partitions that scans have listed, by the name of their table and then their own.
type Scanned = BTreeMap<(String, String), ScannedPartition>;

/// The statement for which a table was opened. Clones share what it has scanned.
#[derive(Clone, Default)]
pub(crate) struct Statement {
    /// How often the statement's job may have been started before.
    pub(super) restarts: u32,
    pub(super) notices: Notices,
    with_timestamps: Arc<Mutex<Scanned>>,
}

impl Statement {
    pub fn new(restarts: u32, notices: Notices) -> Self {
        Self {
            restarts,
            notices,
            with_timestamps: Arc::default(),
        }
    }

    /// Lends the scanned partitions of the tables that have timestamps in their files.
    pub(super) fn with_timestamps(&self) -> MutexGuard<'_, Scanned> {
        self.with_timestamps
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
