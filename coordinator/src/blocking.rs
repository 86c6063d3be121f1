//! Keeps work that blocks off the runtime's threads.

use redeal_common::{Cancellation, Error, Result};
use tokio_util::sync::CancellationToken;

/// Runs `work` on a thread that may block. A panic becomes an internal error. The work goes on to
/// its end even if the future is dropped.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::internal)?
}

/// Runs work that only reads as [`blocking`] does, but stops it if the future is dropped.
pub(crate) async fn cancellable<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let abandoned = CancellationToken::new();
    let guard = abandoned.clone().drop_guard();
    let cancellation = Cancellation::when(move || abandoned.is_cancelled());
    let outcome = blocking(move || cancellation.run(work)).await;
    // The result may hold the cancellation, as a pinned table does.
    guard.disarm();
    outcome
}
