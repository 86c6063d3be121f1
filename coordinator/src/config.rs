//! The configuration of a coordinator.

use std::time::Duration;

use redeal_storage::{Location, ShuffleStore};
use redeal_table::CatalogServers;

use crate::file_budget::FileBudget;

/// The configuration that a coordinator keeps for all of its terms.
pub struct Config {
    /// The folder that holds the tables.
    pub warehouse: Location,
    /// SQL may reach these paths besides the warehouse. With `None` it may reach everything.
    pub allowed_paths: Option<Vec<Location>>,
    /// The catalogs whose tables are named `<catalog>.<db>.<table>`.
    pub catalogs: CatalogServers,
    /// Where the output of tasks outlives their workers.
    pub shuffle_store: Option<ShuffleStore>,
    /// The id of this build. A worker of another build gets no tasks.
    pub build: String,
    /// This is false where no other worker can ever join, so that a job which fits no worker fails
    /// at once.
    pub wait_for_workers: bool,
    /// The most jobs that wait or run at once.
    pub max_jobs: usize,
    /// The silence after which a worker is taken for lost.
    pub worker_timeout: Duration,
    /// The URL of this coordinator's pages, for its clients.
    pub pages: Option<String>,
}

impl Config {
    /// Returns the configuration of a coordinator that only this process submits jobs to.
    pub fn private(warehouse: Location, build: String) -> Self {
        let worker_timeout =
            Duration::from_millis(redeal_scheduler::Limits::default().heartbeat_timeout);
        Self {
            warehouse,
            allowed_paths: None,
            catalogs: CatalogServers::default(),
            shuffle_store: None,
            build,
            wait_for_workers: false,
            max_jobs: usize::MAX,
            worker_timeout,
            pages: None,
        }
    }

    /// Lowers the number of jobs to what the process's limit on open files allows.
    pub(crate) fn within_file_limit(mut self) -> Self {
        let most = FileBudget::of_this_process().jobs;
        // A private coordinator has no bound, and only one client.
        if (most + 1..usize::MAX).contains(&self.max_jobs) {
            tracing::warn!(
                "the limit on open files allows only {most} jobs at once; for --max-jobs {}, raise \
                 the hard limit, `ulimit -Hn`",
                self.max_jobs
            );
            self.max_jobs = most;
        }
        self
    }
}
