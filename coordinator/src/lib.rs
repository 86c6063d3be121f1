//! Plans statements, drives the scheduler, and commits results.
//!
//! A [`Leader`] talks to workers and clients through streams of messages. `redeal sql` without a
//! cluster connects them directly. [`serve`] puts a [`Coordinator`] on the network, where it leads
//! alone, or by turns with others that share its state in etcd.
//!
//! The folders are layers. Each imports only from the rows below it:
//!
//! | Layer | Purpose |
//! |---|---|
//! | `api/` | Serves gRPC, Flight SQL and HTTP |
//! | `leadership/` | Wins the election, stores the journal in etcd, and leads for one term |
//! | `job/` | Takes each job from its statement to its report |
//! | `sizing/`, `observe/` | Cut stages into tasks; keep metrics, timelines and job details |
//! | `config.rs`, `clock.rs`, `blocking.rs`, `file_budget.rs` | Serve every layer |
//!
//! A job never sees its leader. What it needs of one is the `JobContext`, which the leader holds.

#![warn(missing_docs)]

mod api;
mod blocking;
mod clock;
mod config;
mod file_budget;
mod job;
mod leadership;
mod observe;
mod sizing;

pub use api::{serve, worker_as_json};
pub use config::Config;
pub use leadership::{Coordinator, EtcdAccess, Leader};
