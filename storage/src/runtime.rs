//! Threads that carry the asynchronous requests of callers that block.

use std::sync::{Mutex, OnceLock, PoisonError};

use redeal_common::{Error, Result};
use tokio::runtime::{Builder, Runtime};

/// A runtime that starts on first use and lasts as long as the process. Each runtime holds threads
/// and file descriptors, so all jobs share one.
pub struct SharedRuntime {
    thread_name: &'static str,
    runtime: OnceLock<Runtime>,
    starting: Mutex<()>,
}

impl SharedRuntime {
    /// Describes a runtime, and starts nothing.
    pub const fn new(thread_name: &'static str) -> Self {
        Self {
            thread_name,
            runtime: OnceLock::new(),
            starting: Mutex::new(()),
        }
    }

    /// Returns the runtime. A start that fails, as for a lack of file descriptors, is tried again
    /// by the next call.
    pub fn get(&self) -> Result<&Runtime> {
        let _alone = self.starting.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = self.runtime.get() {
            return Ok(runtime);
        }
        let runtime = Builder::new_multi_thread()
            .thread_name(self.thread_name)
            .enable_all()
            .build()
            .map_err(|error| Error::io("start the threads for reading and writing", &error))?;
        Ok(self.runtime.get_or_init(|| runtime))
    }
}
