//! The end of a job that changes something: its commit, or its change to the catalog.

use redeal_client::EndState;
use redeal_common::{Error, ErrorKind, Result};
use redeal_proto::required;
use redeal_sql::{WritePlan, vacuumed_files};
use redeal_table::{CatalogChange, CommitOutcome, Committed, JobOutput, Warehouse};

use super::delivery::{Delivery, Rows};
use super::driver::Driver;
use super::execution::Execution;
use super::handle::Phase;
use super::output::{Provenance, job_output};
use crate::blocking::blocking;

impl Driver {
    /// Commits a job that is stored as committing. `resumed` says that an earlier leader began
    /// this.
    pub async fn commit(
        &mut self,
        write: WritePlan,
        execution: Execution,
        provenance: &Provenance,
        resumed: bool,
    ) -> Result<()> {
        self.job.enter(Phase::Committing);
        if !resumed && self.is_finished_by_another_run().await {
            self.may_delete_files = true;
            self.report.state = EndState::Skipped;
            return Ok(());
        }
        let rows_changed = execution.rows_changed();
        let (outcome, output) = match job_output(&write, execution, provenance, resumed) {
            Ok(output) => {
                let access = self.context.access.clone();
                let handle = write.commit;
                let _turn = self.context.turns.commit(handle.folder()).await;
                let commit = move || (handle.commit(&output, &access), Some(output));
                match tokio::task::spawn_blocking(commit).await {
                    Ok(ended) => ended,
                    Err(panic) => (
                        CommitOutcome::InDoubt(Error::new(ErrorKind::CommitUnknown, panic)),
                        None,
                    ),
                }
            }
            Err(error) if resumed => (
                CommitOutcome::InDoubt(Error::in_doubt(self.job.id, error)),
                None,
            ),
            Err(error) => (CommitOutcome::Rejected(error), None),
        };

        // A leader of another build may judge a conflict more kindly, and may yet commit.
        let outcome = match outcome {
            CommitOutcome::Rejected(error)
                if self.is_of_another_build() && error.kind == ErrorKind::Conflict =>
            {
                CommitOutcome::InDoubt(error)
            }
            outcome => outcome,
        };
        self.may_delete_files = outcome.frees_files();
        match outcome {
            CommitOutcome::Committed(committed) => {
                self.report_commit(committed, &required(output, "output")?)
                    .await?;
                self.report.rows_affected = rows_changed.unwrap_or(self.report.rows_written);
            }
            CommitOutcome::AlreadyDone(version) => {
                self.report.state = EndState::Skipped;
                self.report.version = Some(version);
            }
            CommitOutcome::Rejected(error) | CommitOutcome::InDoubt(error) => return Err(error),
        }
        match write.naming {
            Some(naming) => self.name_new_table(naming).await,
            None => Ok(()),
        }
    }

    /// Notes the commit in the job's report, and gives the client what followed it.
    async fn report_commit(&mut self, committed: Committed, output: &JobOutput) -> Result<()> {
        self.report.state = EndState::Committed;
        self.report.version = committed.version;
        self.report.output_digest = Some(output.receipt.output_digest.clone());
        self.report.rows_written = output.added.iter().map(|file| file.rows).sum();
        self.report.files_written = output.added.len();
        self.report.rows_removed = output.removed_rows.count();
        self.report.files_written += committed.relisted.files_added;
        self.report.rows_written += committed.relisted.rows_added;
        self.report.rows_removed += committed.relisted.rows_removed;
        self.report.follow_up = committed.follow_up;
        self.job.detail().keep_receipt(output.receipt.clone());
        for warning in committed.warnings {
            self.job.notify(warning);
        }
        if let Some(deleted) = committed.vacuumed {
            let rows = Rows::Answer(vacuumed_files(&deleted?)?);
            Delivery::new(&self.context, &self.job, rows).run().await?;
        }
        Ok(())
    }

    /// The table exists by now, whatever becomes of its name.
    async fn name_new_table(&self, naming: CatalogChange) -> Result<()> {
        self.change_catalog(naming).await.map_err(|error| {
            Error::new(
                ErrorKind::CommitUnknown,
                format!("the table was created at its LOCATION, but may lack its name: {error}"),
            )
        })
    }

    pub async fn change_catalog(&self, change: CatalogChange) -> Result<()> {
        let warehouse = Warehouse::new(self.context.config.warehouse.clone());
        let what = change.to_string();
        let is_of_server = matches!(change, CatalogChange::Metastore(_) | CatalogChange::Rest(_));
        let made = blocking(move || warehouse.make(&change)).await;
        made.map_err(|error| match error.kind {
            ErrorKind::Conflict => error,
            ErrorKind::Invalid if is_of_server => error,
            _ => Error::new(
                ErrorKind::CommitUnknown,
                format!("the job may have failed to {what}: {error}"),
            )
            .with_hint("SHOW TABLES and SHOW DATABASES tell what there is now"),
        })
    }
}
