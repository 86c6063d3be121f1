//! Removes the output of ended jobs from the shuffle store, however they ended and whoever led them.
//! No job waits for this, so a store that is slow or away holds none up.

use std::sync::Arc;
use std::time::Duration;

use redeal_storage::ShuffleStore;
use tokio::time::{sleep, timeout};

use super::context::JobContext;
use crate::blocking::blocking;

/// Sweeps are this far apart at least, however many jobs end.
const PAUSE: Duration = Duration::from_secs(1);
/// A sweep is repeated after this time, for the uploads that were under way when their job ended.
const SECOND_LOOK: Duration = Duration::from_secs(5);
/// An idle leader sweeps this often, for what a worker has uploaded after a long freeze.
const INTERVAL: Duration = Duration::from_secs(600);
const RETRY_PAUSE: Duration = Duration::from_secs(15);

/// Sweeps when the term starts, when a job ends, and now and then.
pub(crate) async fn keep_store_clean(context: Arc<JobContext>, store: ShuffleStore) {
    let mut next_wait = SECOND_LOOK;
    let mut is_failing = false;
    loop {
        let sweep = {
            let context = Arc::clone(&context);
            let store = store.clone();
            move || store.sweep(|job| context.cluster().execution(job).is_some())
        };
        let outcome = blocking(sweep).await;
        if let Err(error) = &outcome {
            if !is_failing {
                tracing::warn!("cannot clean the shuffle store for now: {error}");
            }
            next_wait = RETRY_PAUSE;
        }
        is_failing = outcome.is_err();
        sleep(PAUSE).await;
        next_wait = match timeout(next_wait, context.job_closed.notified()).await {
            Ok(()) => SECOND_LOOK,
            Err(_) => INTERVAL,
        };
    }
}
