//! Keeps clients that have stopped reading their results from filling the queue of jobs.
//!
//! A result waits for its client for as long as there is room. Once the queue is full, a new job
//! takes the place of the query that has waited longest.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use redeal_common::Error;
use tokio_util::sync::CancellationToken;

use super::handle::{JobHandle, Phase};

/// A query keeps its place if its client has taken rows within this time.
const GRACE: Duration = Duration::from_secs(10);

/// Records whether a job is waiting for its client to take rows.
#[derive(Default)]
pub(crate) struct ClientWait {
    since: Mutex<Option<Instant>>,
    evicted: CancellationToken,
}

/// The job counts as waiting for its client until this guard is dropped.
pub(super) struct Waiting<'a>(&'a ClientWait);

impl ClientWait {
    fn since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn begin(&self) -> Waiting<'_> {
        *self.since() = Some(Instant::now());
        Waiting(self)
    }

    /// Waits until the job has lost its place, and returns the error that it ends with.
    pub(super) async fn evicted(&self) -> Error {
        self.evicted.cancelled().await;
        // Not a cancellation, which pyarrow raises in its program as a `KeyboardInterrupt`.
        Error::transient(
            "the query was ended, since its client had stopped reading and the queue was full",
        )
        .with_hint("read the result sooner, or start the coordinator with a larger --max-jobs")
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        *self.0.since() = None;
    }
}

/// Ends the query whose client has taken no rows for longest. Returns false if every job is at
/// work, or has waited only briefly.
pub(super) fn evict_longest_waiting<'a>(jobs: impl Iterator<Item = &'a Arc<JobHandle>>) -> bool {
    let longest = jobs
        // A job that has committed, as a `VACUUM` with files to list has, must not end as failed.
        .filter(|job| job.status.borrow().phase != Phase::Committing)
        .filter(|job| !job.client_wait.evicted.is_cancelled())
        .filter_map(|job| Some((job.client_wait.since().as_ref()?.elapsed(), job)))
        .filter(|(waited, _)| *waited >= GRACE)
        .max_by_key(|(waited, _)| *waited);
    if let Some((_, job)) = longest {
        job.client_wait.evicted.cancel();
    }
    longest.is_some()
}
