//! Gives the files of a table with row tracking their row ids.
//!
//! Each new file gets the ids after the table's highest. A row that a job copies or updates gets a
//! new id, which the protocol allows, and the commit then says so.

use redeal_common::{Error, Result};
use serde_json::{Value, json};

use super::Commit;
use crate::delta::header::Header;
use crate::delta::log::{self, Action, DomainMetadata, FileAction};

const DOMAIN: &str = "delta.rowTracking";
const HIGHEST_ID: &str = "rowIdHighWaterMark";
/// The tag of a commit that says whether all rows have kept their ids.
pub(super) const PRESERVED: &str = "delta.rowTracking.preserved";

impl Commit {
    /// Gives ids to the files that have none, as they are added by this version. Returns the action
    /// that records the highest id, if that has grown.
    pub(super) fn assign_row_ids(
        &self,
        version: u64,
        added: &mut [FileAction],
    ) -> Result<Option<Action>> {
        let base = self.target.base.as_deref();
        let Some(base) = base.filter(|base| base.assigns_row_ids()) else {
            return Ok(None);
        };
        for file in added.iter_mut() {
            file.default_row_commit_version
                .get_or_insert(version as i64);
        }
        if added.iter().all(|file| file.base_row_id.is_some()) {
            return Ok(None);
        }
        let mut highest = highest_id_before(version, base)?;
        for file in added.iter_mut().filter(|file| file.base_row_id.is_none()) {
            file.base_row_id = Some(highest + 1);
            highest += rows_of(file)?;
        }
        Ok(Some(Action {
            domain_metadata: Some(DomainMetadata {
                domain: DOMAIN.into(),
                configuration: json!({HIGHEST_ID: highest}).to_string(),
                removed: false,
            }),
            ..Action::default()
        }))
    }

    /// Says whether no row that stays in the table is written anew.
    pub(super) fn preserves_row_ids(&self) -> bool {
        let is_plain_write = self.operation.is_none() && self.removed_rows.count() == 0;
        self.added.is_empty() || is_plain_write || self.edit.replaces_table
    }
}

/// Other writers may have taken ids since the version that the job planned against.
fn highest_id_before(version: u64, base: &Header) -> Result<i64> {
    let mut highest = base.highest_row_id()?.unwrap_or(-1);
    for number in base.version + 1..version {
        let entry = log::read_entry(base.root(), number)?;
        let entry = entry.ok_or_else(|| log::cleaned(base.root(), number))?;
        let domains = entry.into_iter().filter_map(|own| own.domain_metadata);
        for domain in domains.filter(|own| own.domain == DOMAIN && !own.removed) {
            let stated = number_in(&domain.configuration, HIGHEST_ID);
            let lacking = || Error::data(format!("version {number} states no {HIGHEST_ID}"));
            highest = highest.max(stated.ok_or_else(lacking)?);
        }
    }
    Ok(highest)
}

fn rows_of(file: &FileAction) -> Result<i64> {
    let rows = (file.stats.as_deref()).and_then(|stats| number_in(stats, "numRecords"));
    rows.ok_or_else(|| {
        Error::data(format!(
            "the log does not count the rows of {}, so they cannot get row ids",
            file.path
        ))
    })
}

fn number_in(json: &str, key: &str) -> Option<i64> {
    serde_json::from_str::<Value>(json).ok()?[key].as_i64()
}
