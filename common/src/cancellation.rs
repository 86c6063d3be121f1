//! Stops work that blocks or computes without yielding, once nobody wants its result.
//!
//! The owner of a thread runs the work under a [`Cancellation`]. Code at any depth below calls
//! [`check_cancelled`] wherever it may loop or wait for long.
//!
//! The owner must discard the result of work that it has cancelled, even a successful one, because
//! a caller on the way up may have taken the error for another. For the same reason, work that
//! changes a table never runs under a cancellation.

use std::cell::RefCell;
use std::sync::Arc;

use crate::{Error, Result};

thread_local! {
    static CURRENT: RefCell<Cancellation> = const { RefCell::new(Cancellation(None)) };
}

/// The condition under which a thread's work is to stop.
#[derive(Clone)]
pub struct Cancellation(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Cancellation {
    /// Makes a cancellation from a test that is cheap, and that stays true once it is true.
    pub fn when(is_requested: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(is_requested)))
    }

    /// Returns this thread's cancellation, so that threads which share its work can run under it.
    pub fn current() -> Self {
        CURRENT.with_borrow(Self::clone)
    }

    /// Returns whether the work is to stop.
    pub fn is_requested(&self) -> bool {
        self.0.as_ref().is_some_and(|is_requested| is_requested())
    }

    /// Runs `work` on this thread, where [`check_cancelled`] heeds this cancellation meanwhile.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        let _restore = Restore(CURRENT.replace(self.clone()));
        work()
    }
}

/// Puts the outer cancellation back, also after a panic, since threads are reused.
struct Restore(Cancellation);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0.clone());
    }
}

/// Fails if this thread's work has been cancelled.
pub fn check_cancelled() -> Result<()> {
    if CURRENT.with_borrow(Cancellation::is_requested) {
        return Err(Error::cancelled());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cancellation_ends_with_its_work_even_if_that_panics() {
        let cancelled = Cancellation::when(|| true);
        assert_eq!(cancelled.run(check_cancelled), Err(Error::cancelled()));
        assert_eq!(check_cancelled(), Ok(()));

        let panicking = || Cancellation::when(|| true).run(|| check_cancelled().unwrap());
        assert!(std::panic::catch_unwind(panicking).is_err());
        assert_eq!(check_cancelled(), Ok(()));
    }
}
