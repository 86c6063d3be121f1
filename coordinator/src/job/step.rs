//! Keeps the warehouse's record of a statement that has a job key.

use std::time::Duration;

use redeal_client::EndState;
use redeal_common::{Error, ErrorKind, Phase, Result};
use redeal_table::{CatalogChange, Warehouse};

use super::driver::Driver;
use crate::blocking::blocking;

const GATE_POLL: Duration = Duration::from_millis(20);

impl Driver {
    /// Makes the change that is a statement's whole work.
    pub async fn commit_catalog_change(
        &self,
        change: CatalogChange,
        transaction: Option<String>,
    ) -> Result<()> {
        let Some(step) = self.step.clone() else {
            self.change_catalog(change).await?;
            // Only a job that the first release has planned has a key and no step.
            if let Some(transaction) = transaction {
                let warehouse = Warehouse::new(self.context.config.warehouse.clone());
                let marked = blocking(move || warehouse.mark_made(&transaction)).await;
                marked.map_err(|error| not_recorded(&error))?;
            }
            return Ok(());
        };
        let begin = {
            let step = step.clone();
            let change = change.clone();
            move || step.begin(&change)
        };
        blocking(begin).await?;
        let made = self.change_catalog(change).await;
        if matches!(&made, Err(error) if error.kind == ErrorKind::Conflict) {
            blocking(move || step.abandon()).await?;
        }
        made
    }

    /// Says whether a run with the same key has finished the statement while this job was at work.
    ///
    /// The commit would find that out too, unless the other run has gone on to drop the table. It
    /// is therefore left to decide if the record cannot be read.
    pub async fn is_finished_by_another_run(&self) -> bool {
        let Some(step) = self.step.clone() else {
            return false;
        };
        let finished = blocking(move || step.is_finished()).await;
        finished.unwrap_or_else(|error| {
            tracing::warn!(job = %self.job.id, "cannot read the record of the job's key: {error}");
            false
        })
    }

    /// Records that the job's statement has finished, before its client can start the next.
    pub async fn record_step(&mut self) -> Result<()> {
        // The job to which this one is attached is still at work, and makes the record itself.
        let Some(mut step) = self.step.take().filter(|_| self.attached_to.is_none()) else {
            return Ok(());
        };
        while Phase::Record.is_held(step.record.ordinal) {
            tokio::time::sleep(GATE_POLL).await;
        }
        step.record.table_version = self.report.version;
        let needs_record = step.needs_record;
        let is_skipped = self.report.state == EndState::Skipped;
        let record = move || {
            if is_skipped {
                step.mark_rerun()?;
            }
            step.finish()
        };
        match blocking(record).await {
            Ok(()) => Ok(()),
            Err(error) if needs_record => Err(not_recorded(&error)),
            Err(error) => {
                self.job.notify(format!(
                    "warning: the warehouse has no record of this statement, \
                     so a rerun cannot check that its table is as it left it: {error}"
                ));
                Ok(())
            }
        }
    }
}

fn not_recorded(cause: &Error) -> Error {
    Error::new(
        ErrorKind::CommitUnknown,
        format!("the statement has done its work, but that is not recorded under its key: {cause}"),
    )
    .with_hint("run the script again with the same key")
}
