//! Which of Hive's transactions and writes a reader may see.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

/// What had committed when a statement pinned an ACID table.
pub(crate) struct Snapshot {
    /// The metastore's transactions. A compaction's folders are named after one.
    pub transactions: ValidIds,
    /// The table's writes, which it numbers on its own.
    pub writes: ValidIds,
}

/// The ids of the committed transactions or writes: all up to the highest, with some exceptions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ValidIds {
    pub highest: i64,
    open: BTreeSet<i64>,
    aborted: BTreeSet<i64>,
}

impl ValidIds {
    /// `is_aborted` has one bit for each of the exceptions, from the lowest bit of its first byte.
    pub fn new(highest: i64, exceptions: &[i64], is_aborted: &[u8]) -> Self {
        let mut ids = Self {
            highest,
            ..Self::default()
        };
        for (at, id) in exceptions.iter().enumerate() {
            let byte = is_aborted.get(at / 8).unwrap_or(&0);
            if byte >> (at % 8) & 1 == 1 {
                ids.aborted.insert(*id);
            } else {
                ids.open.insert(*id);
            }
        }
        ids
    }

    pub fn has(&self, id: i64) -> bool {
        id <= self.highest && !self.open.contains(&id) && !self.aborted.contains(&id)
    }

    pub fn has_any(&self, range: &RangeInclusive<i64>) -> bool {
        (*range.start()..=self.highest.min(*range.end())).any(|id| self.has(id))
    }

    /// Says whether each id of a range has either committed or been aborted.
    pub fn are_settled(&self, range: &RangeInclusive<i64>) -> bool {
        *range.end() <= self.highest && self.open.range(range.clone()).next().is_none()
    }

    /// Returns a shorter list that says the same of the ids in a range.
    pub fn within(&self, range: &RangeInclusive<i64>) -> Self {
        Self {
            highest: self.highest.min(*range.end()),
            open: self.open.range(range.clone()).copied().collect(),
            aborted: self.aborted.range(range.clone()).copied().collect(),
        }
    }
}

/// This is the form in which the metastore takes a list of transactions.
impl fmt::Display for ValidIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |ids: &BTreeSet<i64>| Vec::from_iter(ids.iter().map(i64::to_string)).join(",");
        let lowest_open = self.open.first().unwrap_or(&i64::MAX);
        let open = list(&self.open);
        write!(
            f,
            "{}:{lowest_open}:{open}:{}",
            self.highest,
            list(&self.aborted)
        )
    }
}
