//! The end of a job that changes something: its commit, and what follows that.

use redeal_common::{Error, ErrorKind, Result};
use redeal_sql::{Upkeep, WritePlan, paths};
use redeal_table::{Change, Outcome, Vacuum, Warehouse};

use crate::commit::{Provenance, commit};
use crate::coordinator::blocking;
use crate::delivery::{Delivery, Rows};
use crate::driver::Driver;
use crate::job::Phase;
use crate::report::State;
use crate::run::Run;
use crate::upkeep::after_commit;

impl Driver {
    pub async fn commit(&mut self, write: WritePlan, run: Run, provenance: Provenance, resumed: bool) -> Result<()> {
        self.job.enter(Phase::Committing);
        let (rows, files, ledger) = (run.files.iter().map(|file| file.rows).sum(), run.files.len(), run.ledger());
        let (naming, removed, root) = (write.naming.clone(), run.doomed.count(), write.target.definition.root.clone());
        let (upkeep, job, now) = (
            Upkeep::of(write.edit.properties().as_ref().unwrap_or(&write.target.definition.properties)),
            self.job.id,
            provenance.started_ms,
        );
        let (listed, retention, may_compact) = (root.clone(), write.edit.vacuum, !write.edit.keeps_rows && files > 0);
        let vacuum =
            blocking(move || retention.map(|kept| Vacuum::list(&listed, Some(job), now, kept, resumed)).transpose())
                .await?;
        let committing =
            tokio::task::spawn_blocking(move || commit(write, run.files, run.doomed, &ledger, &provenance, resumed));
        let (outcome, receipt) = committing.await.map_err(|panic| Error::new(ErrorKind::CommitUnknown, panic))??;
        if let Outcome::Committed(version) | Outcome::Skipped(version) = outcome {
            self.report.version = Some(version);
        }
        if let Outcome::Skipped(_) = outcome {
            self.report.state = State::Skipped;
        } else {
            (self.report.state, self.report.output_digest) =
                (State::Committed, receipt["output_digest"].as_str().map(str::to_owned));
            self.job.detail().keep_receipt(receipt);
            (self.report.rows_written, self.report.files_written, self.report.rows_removed) = (rows, files, removed);
        }
        if let (Outcome::Committed(version), Ok(mut upkeep)) = (outcome, upkeep) {
            upkeep.compact_to.take_if(|_| !may_compact);
            let (access, log_cutoff) = (self.leader.access.clone(), now - upkeep.log_retention);
            let (warnings, next) = tokio::task::spawn_blocking(move || after_commit(&root, version, &upkeep, &access))
                .await
                .unwrap_or_default();
            warnings.into_iter().for_each(|warning| self.job.notify(warning));
            self.report.follow_up = next;
            if let Some(vacuum) = vacuum {
                return self.vacuum(vacuum, log_cutoff).await;
            }
        }
        let Some(naming) = naming else { return Ok(()) };
        // The table holds the job's files by now, whatever becomes of its name.
        self.make(naming, None).await.map_err(|error| {
            Error::new(
                ErrorKind::CommitUnknown,
                format!("the table was created at its LOCATION, but may lack its name: {error}"),
            )
        })
    }

    pub async fn make(&self, change: Change, transaction: Option<String>) -> Result<()> {
        let (warehouse, what) = (Warehouse(self.leader.config.warehouse.clone()), change.to_string());
        blocking(move || warehouse.make(&change, transaction.as_deref())).await.map_err(|error| match error.kind {
            ErrorKind::Conflict => error,
            _ => Error::new(ErrorKind::CommitUnknown, format!("the job may have failed to {what}: {error}"))
                .with_hint("SHOW TABLES and SHOW DATABASES tell what there is now"),
        })
    }

    /// Deletes what its commit has announced, and lists it.
    async fn vacuum(&self, vacuum: Vacuum, log_cutoff: i64) -> Result<()> {
        let access = self.leader.access.clone();
        let deleted = blocking(move || {
            let due = vacuum.due(&access)?;
            vacuum.delete(&due)?;
            paths(&[due, vacuum.clean_log(log_cutoff)?].concat())
        });
        let deleted = deleted.await.map_err(|error| error.with_hint("some files may be gone; run VACUUM again"))?;
        Delivery::new(&self.leader, &self.job, Rows::Answer(deleted)).run().await
    }
}
