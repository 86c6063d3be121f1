//! Takes over a job from an earlier leader.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use redeal_common::{Error, ErrorKind, JobId, Result};
use redeal_proto::record::Kind as Record;
use redeal_proto::{
    Admission, Empty, StoredPlan, StoredWrite, digest_from, required, stored_plan, stored_write,
};
use redeal_sql::{Action, Stage};
use redeal_storage::Location;
use redeal_table::ReadLock;

use super::context::JobContext;
use super::driver::{Driver, Start, Work};
use super::dry_run::settings_for;
use super::execution::Execution;
use super::handle::Phase;
use super::history::History;
use super::output::Provenance;
use crate::blocking::blocking;

pub(crate) struct Resumed {
    action: stored_plan::Action,
    work: Work,
    provenance: Provenance,
}

impl Driver {
    /// Hands a running job to the scheduler before it returns, and does nothing that waits.
    pub fn resume(context: &Arc<JobContext>, id: JobId, history: Result<History>) -> Self {
        let admission = history
            .as_ref()
            .map(|history| history.admission.clone())
            .unwrap_or_default();
        let job = context.jobs().open(id, &admission);
        let mut driver = Self::unrecorded(context, job, admission);
        let committing = history.as_ref().map_or(true, |history| history.committing);
        driver.may_delete_files = !committing;
        // A panic over one job's records would otherwise end each coordinator that comes to lead.
        let restore = |history| {
            catch_unwind(AssertUnwindSafe(|| driver.restore(history)))
                .unwrap_or_else(|panic| Err(Error::from_panic(panic.as_ref())))
        };
        driver.start = history.and_then(restore).unwrap_or_else(|error| {
            let error = error.at("cannot resume the job");
            Start::Failed(if committing {
                Error::in_doubt(id, error)
            } else {
                error
            })
        });
        driver
    }

    fn restore(&mut self, history: History) -> Result<Start> {
        let History {
            admission,
            plan,
            accepted,
            mut uploaded,
            retries,
            leader_changes,
            committing,
            ending,
        } = history;
        let read_lock = plan.as_ref().and_then(|plan| plan.read_lock.as_deref());
        self.read_lock = read_lock.map(ReadLock::restore).transpose()?;
        if let Some(ending) = ending {
            return Ok(Start::Ended(ending));
        }
        let id = self.job.id;
        let journal = &self.context.journal;
        let build = &self.context.config.build;
        journal.record(id, || Record::Resumed(Empty {}));
        self.report.leader_changes = leader_changes + 1;
        if let Some(stored_plan::Action::Write(write)) =
            plan.as_ref().and_then(|plan| plan.action.as_ref())
        {
            self.report.table = Some(write.table.clone());
            self.table_root = Some(write.root.clone());
            let folder = Location::from_text(&write.root)?;
            if let Some(transaction) = write.transaction.clone() {
                self.context.jobs().claim(id, &folder, transaction);
            }
        }
        if admission.build != *build && !committing {
            if plan.is_some() && self.table_root.is_none() {
                return Err(Error::transient(format!(
                    "the leader is now of build {build}, whose rows might differ"
                ))
                .with_hint("run the query again"));
            }
            self.job.notify(format!(
                "the job starts over, since the leader is now of build {build}"
            ));
            self.admission = Admission {
                build: build.clone(),
                ..admission
            };
            journal.record(id, || Record::Admitted(self.admission.clone()));
            return Ok(Start::Statement);
        }
        let Some(StoredPlan {
            stages,
            key,
            inputs,
            action,
            step,
            definitions,
            read_lock: _,
        }) = plan
        else {
            return Ok(Start::Statement);
        };

        let step = step.map(|json| serde_json::from_str(&json));
        self.step = step.transpose().map_err(Error::internal)?;
        let request = self.request()?;
        let stages = stages
            .into_iter()
            .map(Stage::restore)
            .collect::<Result<_>>()?;
        let purpose = match &action {
            Some(stored_plan::Action::DryRun(json)) => {
                Some(serde_json::from_str(json).map_err(Error::internal)?)
            }
            _ => None,
        };
        let settings = self
            .context
            .effective_settings(&settings_for(purpose.as_ref(), &request.settings)?);
        let mut execution = Execution::new(stages, digest_from(&key)?, settings);
        execution.retries = retries;
        let inputs = serde_json::from_str(&inputs).map_err(Error::internal)?;
        let action = required(action, "action")?;
        let provenance = Provenance::new(id, &admission, request, inputs, definitions);
        self.job.enter(if committing {
            Phase::Committing
        } else {
            Phase::Running
        });
        let work = if committing {
            execution.replay_finished(accepted)?;
            execution.describe(&mut self.report);
            Work::Committing(Box::new(execution))
        } else {
            if self.context.config.shuffle_store.is_none() {
                uploaded.clear();
            }
            let accepted = execution.replay(accepted, &uploaded)?;
            Work::Running(self.context.cluster().submit(id, execution, accepted))
        };
        Ok(Start::Resumed(Box::new(Resumed {
            action,
            work,
            provenance,
        })))
    }

    /// Takes a job that an earlier leader planned to its end.
    pub async fn finish_resumed(&mut self, resumed: Resumed) -> Result<()> {
        let Resumed {
            mut action,
            work,
            provenance,
        } = resumed;
        let id = self.job.id;
        let is_foreign = self.is_of_another_build();
        if is_foreign && let stored_plan::Action::Write(write) = &mut action {
            read_everything(write);
        }
        let access = self.context.access.clone();
        let turn = self.context.turns.plan().await;
        let restored = blocking(move || Action::restore(action, &access)).await;
        drop(turn);
        let action = match restored {
            Ok(action) => action,
            Err(error) if matches!(work, Work::Committing(_)) => {
                return Err(Error::in_doubt(id, error));
            }
            Err(error) => return Err(error),
        };
        match self.execute(action, work, provenance).await {
            // The earlier leader may judge another writer's commit more kindly, so a conflict does
            // not prove that the job lost.
            Err(error) if is_foreign && error.kind == ErrorKind::Conflict => {
                Err(Error::in_doubt(id, error))
            }
            outcome => outcome,
        }
    }
}

/// Makes each of a job's scans count as reading the whole table, since the predicates of another
/// build cannot be trusted to mean the same.
fn read_everything(write: &mut StoredWrite) {
    let chosen = match &mut write.overwrite {
        Some(stored_write::Overwrite::Chosen(chosen)) => chosen.condition.as_mut(),
        _ => None,
    };
    for read in write.read.iter_mut().chain(chosen) {
        read.predicates.clear();
    }
}
