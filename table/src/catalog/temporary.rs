//! Temporary tables, which are Delta tables in a folder of their session's own.
//!
//! That folder counts as a database of the warehouse, under a name that no statement can write.

use redeal_common::Result;
use redeal_storage::{Location, files_below};

use crate::interface::properties::DAY_MS;

/// The folder of the sessions' folders. No table's name holds a dot.
const FOLDER: &str = "_redeal.temporary";
/// A session that has written nothing for this long is taken to be dead.
const LIFETIME_MS: i64 = 7 * DAY_MS;

/// Returns the database of a session's tables. A client chooses the id, so only its letters and
/// digits count.
pub(super) fn database_of(session: &str) -> String {
    let id: String = session
        .chars()
        .filter(char::is_ascii_alphanumeric)
        .collect();
    format!("{FOLDER}/s{id}")
}

pub(super) fn is_temporary(database: &str) -> bool {
    let id = database
        .strip_prefix(FOLDER)
        .and_then(|id| id.strip_prefix('/'));
    id.is_some_and(|id| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// Deletes the tables that dead sessions have left in a warehouse. Returns how many sessions that
/// were.
pub(super) fn sweep(warehouse: &Location, now_ms: i64) -> Result<usize> {
    let all = warehouse.join(FOLDER);
    let mut swept = 0;
    for name in all.names()? {
        let session = all.join(&name);
        let files = files_below(&session)?;
        let last_written = files.iter().map(|(_, time)| *time).max();
        if last_written.is_some_and(|time| time < now_ms - LIFETIME_MS) {
            session.remove_all()?;
            swept += 1;
        }
    }
    Ok(swept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_session_that_has_been_silent_for_a_week_is_swept() {
        let folder = tempfile::tempdir().unwrap();
        let warehouse = Location::Local(folder.path().to_owned());
        let file = warehouse.join(&database_of("1")).join("t/part");
        file.write("x".into()).unwrap();
        let now = chrono::Utc::now().timestamp_millis();
        assert_eq!(sweep(&warehouse, now + 6 * DAY_MS), Ok(0));
        assert!(file.read().unwrap().is_some());
        assert_eq!(sweep(&warehouse, now + 8 * DAY_MS), Ok(1));
        assert!(file.read().unwrap().is_none());
    }

    #[test]
    fn no_id_leads_out_of_the_folder() {
        assert_eq!(database_of("../../t"), "_redeal.temporary/st");
        assert!(!is_temporary("_redeal.temporary/../t"));
    }
}
