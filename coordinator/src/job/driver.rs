//! Takes one job from its statement, or from where the last leader left it, to its report.
//!
//! Each step is stored before it is acted on. Files are deleted only after the job's end is stored,
//! which a deposed leader cannot do.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use redeal_client::{EndState, Report};
use redeal_common::{Error, Fault, Result};
use redeal_proto::record::Kind as Record;
use redeal_proto::{Admission, Empty, Ending, Finished, JobRef};
use redeal_sql::{Action, JobPlan, Plan, Planned, Repairs, Request, WritePlan};
use redeal_storage::{Location, Staging};
use redeal_table::{ReadLock, Repair, Step, discard_files};

use super::bad_records::BadRecords;
use super::cluster::Signals;
use super::context::JobContext;
use super::delivery::{Delivery, Rows};
use super::dry_run::settings_for;
use super::execution::Execution;
use super::handle::{JobHandle, Phase};
use super::ledger;
use super::output::{Provenance, partition_of};
use super::planning;
use super::resume::Resumed;
use crate::blocking::blocking;
use crate::clock::wall_clock_ms;
use crate::observe::finish_report;

/// How long a failed job's tasks get to stop before its files are removed from a bucket, where
/// nothing fences them.
const STOP_WAIT: Duration = Duration::from_secs(10);
const STOP_POLL: Duration = Duration::from_millis(20);

/// The task that takes one job to its end.
pub(crate) struct Driver {
    pub context: Arc<JobContext>,
    pub job: Arc<JobHandle>,
    pub admission: Admission,
    pub report: Report,
    /// The folder below which the job may have put files.
    pub table_root: Option<String>,
    /// Whether it is certain that no table refers to the job's files, or ever will. That holds
    /// until the job is stored as committing. From then on only
    /// [`CommitOutcome::frees_files`](redeal_table::CommitOutcome::frees_files) can say so.
    pub may_delete_files: bool,
    /// The running job with the same key, whose outcome the client should wait for.
    pub attached_to: Option<JobRef>,
    /// What the warehouse records once the job's statement has finished under its key.
    pub step: Option<Step>,
    /// The lock that keeps the files which the job reads from being deleted.
    pub read_lock: Option<ReadLock>,
    pub start: Start,
}

/// The point from which a driver takes its job.
#[derive(Default)]
pub(crate) enum Start {
    /// The job has yet to be planned.
    #[default]
    Statement,
    /// An earlier leader planned the job.
    Resumed(Box<Resumed>),
    /// The job cannot be taken over from an earlier leader.
    Failed(Error),
    /// An earlier leader stored the job's end, but may not have cleaned up after it.
    Ended(Ending),
}

/// Where a planned job stands.
pub(crate) enum Work {
    /// The scheduler has it.
    Running(Signals),
    /// An earlier leader began its commit.
    Committing(Box<Execution>),
}

impl Driver {
    pub fn new(context: &Arc<JobContext>, job: Arc<JobHandle>, admission: Admission) -> Self {
        context
            .journal
            .record(job.id, || Record::Admitted(admission.clone()));
        Self::unrecorded(context, job, admission)
    }

    pub fn unrecorded(
        context: &Arc<JobContext>,
        job: Arc<JobHandle>,
        admission: Admission,
    ) -> Self {
        let mut report = Report::new(job.id);
        report.started_ms = admission.started_ms;
        report.seed = admission
            .statement
            .as_ref()
            .and_then(|statement| statement.seed)
            .unwrap_or_default();
        Self {
            context: Arc::clone(context),
            job,
            admission,
            report,
            table_root: None,
            may_delete_files: true,
            attached_to: None,
            step: None,
            read_lock: None,
            start: Start::Statement,
        }
    }

    pub async fn drive(mut self) {
        self.context.journal.stored().await;
        tracing::info!(job = %self.job.id, "job started");
        self.job
            .status
            .send_modify(|status| status.phase = status.phase.max(Phase::Planning));
        let work = match std::mem::take(&mut self.start) {
            Start::Statement => self.plan_and_run().boxed(),
            Start::Resumed(resumed) => self.finish_resumed(*resumed).boxed(),
            Start::Failed(error) => std::future::ready(Err(error)).boxed(),
            Start::Ended(ending) => return self.clean_up(ending).await,
        };
        let outcome = AssertUnwindSafe(work).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|panic| Err(self.error_of_panic(panic.as_ref())));
        let outcome = match outcome {
            Ok(()) => self.record_step().await,
            failed => failed,
        };
        self.close();
        self.report.wall_ms = (wall_clock_ms() - self.admission.started_ms).max(0) as u64;
        let ending = Ending {
            finished: Some(Finished {
                attached_to: self.attached_to,
                ..finish_report(&mut self.report, outcome)
            }),
            table_root: self.table_root.take(),
            discard: self.may_delete_files,
        };
        self.context
            .journal
            .record(self.job.id, || Record::Ended(ending.clone()));
        self.context.journal.stored().await;
        self.context.metrics.count_job(&self.report);
        let Report {
            state,
            table,
            version,
            error,
            wall_ms,
            ..
        } = &self.report;
        tracing::info!(
            job = %self.job.id,
            state = state.name(),
            table,
            version,
            error,
            wall_ms,
            "job ended"
        );
        self.clean_up(ending).await;
    }

    /// A driver's panic fails only its own job, unless it has poisoned one of the leader's locks.
    fn error_of_panic(&self, panic: &(dyn std::any::Any + Send)) -> Error {
        let error = Error::from_panic(panic);
        if self.may_delete_files {
            error
        } else {
            Error::in_doubt(self.job.id, error)
        }
    }

    /// Removes the job's staging folder, and its files if its stored end says so.
    async fn clean_up(&mut self, ending: Ending) {
        let job = self.job.id;
        self.release_read_lock().await;
        if let Some(Ok(folder)) = ending.table_root.as_deref().map(Location::from_text) {
            let staging = Staging::new(&folder, job);
            if ending.discard && staging.folder().is_none() {
                self.wait_for_tasks_to_stop().await;
            }
            let remove = move || {
                if ending.discard {
                    discard_files(&folder, job);
                } else {
                    staging.close();
                }
            };
            // A file that is left is only waste, which VACUUM deletes.
            let _turn = self.context.turns.clean_up().await;
            if let Err(panic) = tokio::task::spawn_blocking(remove).await {
                tracing::warn!(%job, "the job's files may be left behind: {panic}");
            }
        }
        self.context
            .jobs()
            .end(&self.job, ending.finished.unwrap_or_default());
    }

    async fn release_read_lock(&mut self) {
        if let Some(lock) = self.read_lock.take()
            && let Err(panic) = tokio::task::spawn_blocking(|| lock.release()).await
        {
            tracing::warn!(job = %self.job.id, "the job's read lock may be left behind: {panic}");
        }
    }

    async fn wait_for_tasks_to_stop(&self) {
        let since = Instant::now();
        while since.elapsed() < STOP_WAIT && self.context.cluster().runs_anything_of(self.job.id) {
            tokio::time::sleep(STOP_POLL).await;
        }
    }

    /// Says whether a leader of another build planned the job.
    pub fn is_of_another_build(&self) -> bool {
        self.admission.build != self.context.config.build
    }

    pub fn request(&self) -> Result<Request> {
        Ok(Request {
            job: self.job.id,
            restarts: self.report.leader_changes,
            ..self
                .context
                .request(self.admission.statement.clone().unwrap_or_default())?
        })
    }

    /// Does a step of planning, and drops it if the job is cancelled.
    async fn until_cancelled<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        let done = self.job.cancel.run_until_cancelled(step).await;
        done.ok_or_else(Error::cancelled)?
    }

    async fn repair(&self, repair: Repair) -> Result<()> {
        let in_turn = async {
            let _turn = self.context.turns.plan().await;
            blocking(move || repair.run()).await
        };
        if let Some(notice) = self.until_cancelled(in_turn).await? {
            self.job.notify(notice);
        }
        Ok(())
    }

    /// Plans the statement. If its table needs a repair first, it does that and plans again.
    async fn plan(&self, request: &Request) -> Result<Planned> {
        let plan = |repairs| {
            self.until_cancelled(planning::plan(&self.context, &self.job, request, repairs))
        };
        let planned = plan(Repairs::Allowed).await?;
        let Plan::RepairFirst(repair) = planned.plan else {
            return Ok(planned);
        };
        self.repair(repair).await?;
        plan(Repairs::Forbidden).await
    }

    async fn plan_and_run(&mut self) -> Result<()> {
        let request = self.request()?;
        let Planned {
            plan,
            notices,
            cleanup,
            step,
            read_lock,
        } = self.plan(&request).await?;
        self.step = step;
        self.release_read_lock().await;
        self.read_lock = read_lock;
        for notice in notices {
            self.job.notify(notice);
        }
        if let Some(cleanup) = cleanup {
            self.repair(cleanup).await?;
        }
        match plan {
            Plan::Job(plan) => self.run(*plan, request).await,
            Plan::Answer(Some(rows)) => {
                Delivery::new(&self.context, &self.job, Rows::Answer(rows))
                    .run()
                    .await
            }
            Plan::Answer(None) => Ok(()),
            Plan::Skipped { table, version } => {
                self.report.state = EndState::Skipped;
                self.report.table = table;
                self.report.version = version;
                Ok(())
            }
            Plan::Repair(repair) => self.repair(repair).await,
            Plan::RepairFirst(_) => Err(Error::internal("a table was to be repaired twice")),
        }
    }

    /// Stores a job's plan, hands the job to the scheduler, and takes it to its end.
    async fn run(&mut self, plan: JobPlan, request: Request) -> Result<()> {
        let id = self.job.id;
        if let Action::Write(write) = &plan.action {
            self.report.table = Some(write.table.clone());
        }
        if let Action::Write(write) = &plan.action
            && write.commit.has_files()
        {
            let folder = write.commit.folder();
            if let Some(transaction) = write.transaction.clone()
                && let Some(other) = self.context.jobs().claim(id, folder, transaction)
            {
                self.report.state = EndState::Skipped;
                self.attached_to = Some(JobRef { job: other.0 });
                return Ok(());
            }
            let staging = Staging::new(folder, id);
            let commit = Arc::clone(&write.commit);
            let transaction = write.transaction.clone();
            let _turn = self.context.turns.plan().await;
            blocking(move || {
                commit.open(id, transaction.as_deref())?;
                staging.open()
            })
            .await?;
            self.table_root = Some(folder.to_string());
        }
        if self.context.journal.is_durable() {
            let stored = plan.store(self.step.as_ref(), self.read_lock.as_mut())?;
            self.context.journal.record(id, || Record::Planned(stored));
        }
        let purpose = match &plan.action {
            Action::DryRun(purpose) => Some(purpose),
            _ => None,
        };
        let settings = self
            .context
            .effective_settings(&settings_for(purpose, &request.settings)?);
        let execution = Execution::new(plan.stages, plan.key, settings);
        let work = Work::Running(self.context.cluster().submit(id, execution, Vec::new()));
        self.job.enter(Phase::Queued);
        let provenance =
            Provenance::new(id, &self.admission, request, plan.inputs, plan.definitions);
        self.execute(plan.action, work, provenance).await
    }

    /// Takes a planned job from where it stands to the end of its action.
    pub async fn execute(
        &mut self,
        action: Action,
        work: Work,
        provenance: Provenance,
    ) -> Result<()> {
        self.report.files_read = provenance.inputs.iter().map(|input| input.files_read).sum();
        self.report.files_pruned = provenance
            .inputs
            .iter()
            .map(|input| input.files_pruned)
            .sum();
        match (action, work) {
            (Action::Query(columns), Work::Running(mut signals)) => {
                self.context
                    .wait_until_done(&self.job, &mut signals)
                    .await?;
                self.context.journal.stored().await;
                let bad_records = (self.context.cluster().execution(self.job.id))
                    .map(|execution| execution.bad_records.clone());
                self.keep(bad_records.unwrap_or_default()).await?;
                Delivery::new(&self.context, &self.job, Rows::Result(columns, signals))
                    .run()
                    .await?;
                self.close()
                    .map_or(Ok(()), |execution| ledger::check_stages(&execution))
            }
            (Action::Write(write), Work::Running(signals)) => {
                let execution = self
                    .finish_tasks(signals, Some(&write), &provenance)
                    .await?;
                self.commit(*write, execution, &provenance, false).await
            }
            (Action::Write(write), Work::Committing(execution)) => {
                self.commit(*write, *execution, &provenance, true).await
            }
            (Action::Change(change), work) => {
                if let Work::Running(signals) = work {
                    self.finish_tasks(signals, None, &provenance).await?;
                }
                self.job.enter(Phase::Committing);
                self.commit_catalog_change(change, provenance.request.transaction())
                    .await?;
                self.report.state = EndState::Committed;
                Ok(())
            }
            (Action::DryRun(purpose), work) => {
                self.finish_dry_run(purpose, work, &provenance).await
            }
            (Action::Query(_), Work::Committing(_)) => {
                Err(Error::internal("a query has nothing to commit"))
            }
        }
    }

    /// Waits for the job's tasks, and checks their ledger. On success the job is stored as
    /// committing, and can no longer be cancelled.
    pub async fn finish_tasks(
        &mut self,
        mut signals: Signals,
        write: Option<&WritePlan>,
        provenance: &Provenance,
    ) -> Result<Execution> {
        self.context
            .wait_until_done(&self.job, &mut signals)
            .await?;
        let execution = self
            .close()
            .ok_or_else(|| Error::internal("the job was closed twice"))?;
        if let Some(text) = Fault::DriverPanic.planted() {
            assert!(!self.job.sql.contains(&text), "a planted fault");
        }
        ledger::check_stages(&execution)?;
        if let Some(write) = write {
            ledger::check_removal(&execution, write).await?;
            write.check_written(
                &execution.files.iter().map(partition_of).collect::<Vec<_>>(),
                &provenance.request.settings.timezone,
            )?;
            self.keep(execution.bad_records.clone()).await?;
        }
        if self.job.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        self.may_delete_files = false;
        self.context
            .journal
            .record(self.job.id, || Record::Committing(Empty {}));
        self.context.journal.stored().await;
        Ok(execution)
    }

    /// Writes the job's bad records. That comes before its commit and before its first row is
    /// delivered, so that no record is missing from a result without being kept.
    async fn keep(&self, bad_records: BadRecords) -> Result<()> {
        if bad_records.count() == 0 {
            return Ok(());
        }
        let access = self.context.access.clone();
        for notice in blocking(move || bad_records.write(&access)).await? {
            self.job.notify(notice);
        }
        Ok(())
    }

    /// Takes the job from the scheduler, if that still has it.
    fn close(&mut self) -> Option<Execution> {
        let execution = self.context.cluster().close(self.job.id)?;
        self.context.job_closed.notify_one();
        execution.describe(&mut self.report);
        *self.job.detail() = execution.detail();
        Some(execution)
    }
}
