//! Bounds how many jobs work on files at once. The others wait for their turn, in order.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use redeal_storage::{Location, table_root};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::file_budget::FileBudget;

/// Commits to one table race for its next version, and one that loses too often gives up. A few at
/// once still let a long `VACUUM` hold up no other.
const COMMITS_PER_TABLE: usize = 4;

/// The turns of one leader's jobs. Planning has its own, so that it never holds up a commit.
pub(crate) struct Turns {
    planning: Arc<Semaphore>,
    querying: Arc<Semaphore>,
    finishing: Arc<Semaphore>,
    tables: Mutex<HashMap<Location, Weak<Semaphore>>>,
}

/// A job has its turn until this value is dropped.
pub(crate) struct Turn {
    _permits: Vec<OwnedSemaphorePermit>,
}

impl Turn {
    async fn at(queues: impl IntoIterator<Item = Arc<Semaphore>>) -> Self {
        let mut permits = Vec::new();
        for queue in queues {
            // Only a closed semaphore refuses, and none is ever closed.
            permits.extend(queue.acquire_owned().await.ok());
        }
        Self { _permits: permits }
    }
}

impl Turns {
    pub fn new(budget: &FileBudget) -> Self {
        Self {
            planning: Arc::new(Semaphore::new(budget.steps)),
            querying: Arc::new(Semaphore::new(budget.steps)),
            finishing: Arc::new(Semaphore::new(budget.steps)),
            tables: Mutex::default(),
        }
    }

    /// Waits for a turn to plan a job, or to prepare its table.
    pub async fn plan(&self) -> Turn {
        Turn::at([Arc::clone(&self.planning)]).await
    }

    /// Waits for a turn to go on planning a job that waits for workers meanwhile. The job then gives
    /// up its turn to plan, so that a busy cluster holds up no statement that needs no worker.
    pub async fn plan_with_queries(&self) -> Turn {
        Turn::at([Arc::clone(&self.querying)]).await
    }

    /// Waits for a turn to commit a job whose files are in this folder.
    pub async fn commit(&self, folder: &Location) -> Turn {
        Turn::at([self.queue_of(folder), Arc::clone(&self.finishing)]).await
    }

    /// Waits for a turn to clean up after a job.
    pub async fn clean_up(&self) -> Turn {
        Turn::at([Arc::clone(&self.finishing)]).await
    }

    fn queue_of(&self, folder: &Location) -> Arc<Semaphore> {
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        tables.retain(|_, queue| queue.strong_count() > 0);
        let known = tables.entry(table_root(folder)).or_default();
        known.upgrade().unwrap_or_else(|| {
            let queue = Arc::new(Semaphore::new(COMMITS_PER_TABLE));
            *known = Arc::downgrade(&queue);
            queue
        })
    }
}
