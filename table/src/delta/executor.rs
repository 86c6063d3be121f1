//! Runs delta_kernel's reads and writes. The kernel's own executors either start a runtime for each
//! snapshot, or cannot be called from a task's thread.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use delta_kernel::{
    CancellationToken, CancellationTokenRef, CancelledFuture, KernelError, KernelResult,
};
use delta_kernel_default_engine::executor::TaskExecutor;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use redeal_common::{Cancellation, Result};
use redeal_storage::SharedRuntime;
use tokio::runtime::{EnterGuard, Handle, RuntimeFlavor};

const CANCELLATION_POLL: Duration = Duration::from_millis(50);

/// An executor on the one runtime that all Delta tables share.
pub(super) struct SharedExecutor(Handle);

impl SharedExecutor {
    pub fn new() -> Result<Self> {
        // Parsing a large log would hold up the requests on the object stores' runtime.
        static RUNTIME: SharedRuntime = SharedRuntime::new("delta");
        Ok(Self(RUNTIME.get()?.handle().clone()))
    }
}

impl TaskExecutor for SharedExecutor {
    type Guard<'a> = EnterGuard<'a>;

    /// A panic of the task goes on in the caller, which turns it into its job's error.
    fn block_on<T>(&self, task: T) -> T::Output
    where
        T: Future + Send + 'static,
        T::Output: Send + 'static,
    {
        let (sender, answer) = std::sync::mpsc::channel();
        self.0.spawn(async move {
            // The caller waits for the answer, so the send cannot fail.
            let _ = sender.send(AssertUnwindSafe(task).catch_unwind().await);
        });
        // The kernel reads while it writes a checkpoint, and so calls this from the runtime's own
        // threads. Such a thread must hand its other tasks on before it blocks.
        let shares_its_thread = Handle::try_current()
            .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread);
        let answer = if shares_its_thread {
            tokio::task::block_in_place(|| answer.recv())
        } else {
            answer.recv()
        };
        match answer {
            Ok(Ok(output)) => output,
            Ok(Err(panic)) => resume_unwind(panic),
            Err(closed) => resume_unwind(Box::new(closed.to_string())),
        }
    }

    fn spawn<F>(&self, task: F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.0.spawn(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> BoxFuture<'_, KernelResult<R>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let running = self.0.spawn_blocking(task);
        running.map_err(KernelError::join_failure).boxed()
    }

    fn enter(&self) -> EnterGuard<'_> {
        self.0.enter()
    }
}

/// Returns the token by which the kernel stops reading once this thread's work is cancelled.
pub(super) fn cancellation_token() -> CancellationTokenRef {
    Arc::new(Token(Cancellation::current()))
}

struct Token(Cancellation);

impl CancellationToken for Token {
    fn is_cancelled(&self) -> bool {
        self.0.is_requested()
    }

    fn cancelled_future(&self) -> CancelledFuture<'_> {
        Box::pin(async {
            while !self.is_cancelled() {
                tokio::time::sleep(CANCELLATION_POLL).await;
            }
        })
    }
}
