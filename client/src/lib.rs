//! Runs statements on a redeal cluster.
//!
//! - A [`Session`] turns the pieces of a script into statements. It holds what lasts from one to
//!   the next: settings, variables, the seed, the job key and the count of jobs. It runs nothing.
//! - A [`Client`] finds the cluster's leader. The crate `redeal-embedded` makes a client whose
//!   cluster runs in this process.
//! - A [`Follower`] sends one statement, and follows its job from leader to leader.
//! - A [`Report`] says what became of a job.
//!
//! This crate prints nothing. Notices, progress and rows go to the caller's callbacks.

#![warn(missing_docs)]

mod client;
mod commits;
mod follow;
mod link;
mod random;
mod report;
mod session;

pub use client::Client;
pub use commits::EarlierCommits;
pub use follow::{Follower, JobUpdate, StartedJob};
pub use link::InProcessLeader;
pub use random::random_bits;
pub use report::{EndState, Report, Retry, StageReport, finished_without_leader};
pub use session::{
    FollowUpOrdinal, ScriptOptions, Session, SessionOptions, Step, standalone_statement,
    working_directory,
};
