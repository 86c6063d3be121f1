//! What the jobs of one term share.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use redeal_common::{Error, JobId, Result};
use redeal_proto::{Peers, Statement};
use redeal_sql::{Request, Settings};
use redeal_storage::Access;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::cluster::{Cluster, Signal, Signals};
use super::handle::{JobHandle, Phase};
use super::journal::Journal;
use super::registry::JobRegistry;
use super::turns::Turns;
use crate::config::Config;
use crate::file_budget::FileBudget;
use crate::observe::Metrics;

/// The context holds all that a job's driver needs of its leader.
pub(crate) struct JobContext {
    pub config: Arc<Config>,
    /// The paths that statements may reach.
    pub access: Access,
    /// The results of queries are fetched through these links to workers.
    pub peers: Arc<Peers>,
    pub journal: Journal,
    pub metrics: Metrics,
    pub turns: Turns,
    /// Cancelling this token ends the term.
    pub deposed: CancellationToken,
    /// This is notified when a job's shuffle output is no longer needed.
    pub job_closed: Notify,
    cluster: Mutex<Cluster>,
    jobs: Mutex<JobRegistry>,
}

impl JobContext {
    pub fn new(
        config: Arc<Config>,
        peers: Arc<Peers>,
        journal: Journal,
        metrics: Metrics,
        cluster: Cluster,
        jobs: JobRegistry,
    ) -> Self {
        let access = match &config.allowed_paths {
            Some(paths) => Access::within(paths.iter().chain([&config.warehouse]).cloned()),
            None => Access::everywhere(),
        };
        Self {
            config,
            access,
            peers,
            journal,
            metrics,
            turns: Turns::new(&FileBudget::of_this_process()),
            deposed: CancellationToken::new(),
            job_closed: Notify::new(),
            cluster: Mutex::new(cluster),
            jobs: Mutex::new(jobs),
        }
    }

    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.lock(&self.cluster, "the scheduler")
    }

    pub fn jobs(&self) -> MutexGuard<'_, JobRegistry> {
        self.lock(&self.jobs, "the registry of jobs")
    }

    /// A panic under a lock may have left its state half changed, so it ends the term. The caller
    /// still gets that state, but nothing that it does with it passes the sealed journal.
    fn lock<'a, T>(&self, state: &'a Mutex<T>, name: &str) -> MutexGuard<'a, T> {
        state.lock().unwrap_or_else(|poisoned| {
            self.abdicate(Error::internal(format!(
                "internal error: {name} has panicked"
            )));
            poisoned.into_inner()
        })
    }

    /// Ends the term because of a fault in the leader itself.
    pub fn abdicate(&self, cause: Error) {
        self.journal.seal(cause.at("the leader has stopped"));
        self.deposed.cancel();
    }

    /// Returns the settings by which a job is scheduled here. Its receipt keeps the user's own.
    pub fn effective_settings(&self, settings: &Settings) -> Settings {
        let mut settings = settings.clone();
        if !self.config.wait_for_workers {
            settings.worker_wait = Duration::ZERO;
        }
        settings
    }

    /// Turns a client's statement into a request to the planner. The caller sets the job's id.
    pub fn request(&self, statement: Statement) -> Result<Request> {
        let Config {
            warehouse,
            catalogs,
            ..
        } = &*self.config;
        Request::new(
            statement,
            warehouse.clone(),
            self.access.clone(),
            catalogs.clone(),
        )
    }

    /// Passes a job's progress on to its clients until its last stage is complete.
    pub(super) async fn wait_until_done(
        &self,
        job: &JobHandle,
        signals: &mut Signals,
    ) -> Result<()> {
        self.wait_for(job.id, job, signals).await
    }

    /// Waits for the stages that were submitted under `id`, which are the job's own or those of one
    /// of its key queries. Clients see the progress only of the former.
    pub(super) async fn wait_for(
        &self,
        id: JobId,
        job: &JobHandle,
        signals: &mut Signals,
    ) -> Result<()> {
        loop {
            let signal = job.cancel.run_until_cancelled(signals.recv()).await;
            match signal.flatten().ok_or_else(Error::cancelled)? {
                Signal::Progressed if signals.is_empty() && id == job.id => {
                    let progress = self.cluster().progress(job.id);
                    let has_run = progress
                        .stages
                        .iter()
                        .any(|stage| stage.done + stage.running > 0);
                    job.status.send_modify(|status| {
                        if has_run {
                            status.phase = Phase::Running;
                        }
                        status.progress = Some(progress);
                    });
                }
                Signal::Waiting if self.config.wait_for_workers => {
                    job.notify("waiting for a worker with room for this job's tasks".into());
                }
                Signal::Progressed | Signal::Waiting => {}
                Signal::Noticed(notice) => job.notify(notice),
                Signal::Done => return Ok(()),
                Signal::Failed(error) => return Err(error),
            }
        }
    }
}
