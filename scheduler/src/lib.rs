//! Decides which task runs where, as a pure state machine: [`Scheduler::step`] takes the time and
//! an [`Event`], and returns the [`Effect`]s that the caller must carry out. It has no clock, no
//! randomness and no I/O.
//!
//! A task is run when it is *needed* and has no live output. The last stage of a job is always
//! needed, and any other is needed while a stage that reads it has needed work left. An output is
//! live while a worker or the shuffle store holds it. Recovery is that one rule: outputs that only
//! a lost worker held stop being live, and those that somebody still needs are computed again.
//!
//! A running reader waits for a lost input, and gives up its slot only where that slot is better
//! spent on making the input. A draining worker's outputs are copied to its peers.
//!
//! A new leader starts a new scheduler, and gives it each job with its [`Accepted`] attempts.
//! Workers then join with what they still run and hold, and that is taken over as if this scheduler
//! had launched it.

#![warn(missing_docs)]

mod churn;
mod event;
mod job;
mod outputs;
mod scheduler;
mod stage;
mod waiting;
mod workers;

pub use event::{
    Accepted, Effect, Event, JobShape, Limits, Millis, Output, RetryCause, StageShape, WorkerLoss,
};
pub use scheduler::Scheduler;
pub use stage::StageProgress;
