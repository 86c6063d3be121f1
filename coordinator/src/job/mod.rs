//! The life of a job, from its admission to its report.
//!
//! The [`JobRegistry`] admits a job and makes its `JobHandle`, which clients watch. A [`Driver`]
//! plans the job, hands its `Execution` to the [`Cluster`], and then commits or delivers the
//! result. Each step goes into the [`Journal`] before it is acted on, and the next leader resumes
//! the job from the [`History`] that those records add up to.

mod bad_records;
mod client_wait;
mod cluster;
mod commit;
mod context;
mod delivery;
mod driver;
mod dry_run;
mod execution;
mod handle;
mod history;
mod journal;
mod ledger;
mod locations;
mod output;
mod planning;
mod registry;
mod result;
mod resume;
mod step;
mod sweeper;
mod turns;

pub(crate) use cluster::Cluster;
pub(crate) use context::JobContext;
pub(crate) use driver::Driver;
pub(crate) use history::History;
pub(crate) use journal::{Journal, JournalItem, JournalReader, Stall};
pub(crate) use registry::{JobRegistry, Lookup};
pub(crate) use sweeper::keep_store_clean;
