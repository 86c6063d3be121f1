//! The equations of the row ledger that are checked once a job's tasks are done.

use std::sync::Arc;

use redeal_common::{Fault, Result};
use redeal_sql::WritePlan;

use super::execution::Execution;
use super::output::is_change_data;
use crate::blocking::blocking;

/// Fails if a row was lost or doubled between a split and a file that the job wrote, or its result.
pub(super) fn check_stages(execution: &Execution) -> Result<()> {
    if Fault::NoLedgerCheck.planted().is_some() {
        return Ok(());
    }
    let ledger = execution.ledger();
    ledger.check_inputs()?;
    for shuffle in execution.shuffles() {
        ledger.check_shuffle(shuffle)?;
    }
    match (execution.router(), execution.writer()) {
        (Some(router), Some(writer)) => ledger.check_write(router, writer),
        (None, Some(writer)) => ledger.check_footers(writer),
        (_, None) => Ok(()),
    }
}

/// Fails if the files that a job removes hold a row that the job has neither removed nor kept.
pub(super) async fn check_removal(execution: &Execution, write: &WritePlan) -> Result<()> {
    if Fault::NoLedgerCheck.planted().is_some() {
        return Ok(());
    }
    let commit = Arc::clone(&write.commit);
    let removed_rows = execution.removed_rows.clone();
    let files = blocking(move || commit.removed_files(&removed_rows)).await?;
    let finder = execution.finder();
    // The rows of a plain write are all new, and no stage counts them as such.
    if finder.is_none() && files.rows == 0 {
        return Ok(());
    }
    let rows_removed = execution.removed_rows.count();
    let ledger = execution.ledger();
    if execution.writes_change_data() {
        let feed = execution.files.iter().filter(|file| is_change_data(file));
        return ledger.check_removal_with_feed(
            files,
            rows_removed,
            feed.map(|file| file.rows).sum(),
        );
    }
    ledger.check_removal(files, rows_removed, finder)
}
