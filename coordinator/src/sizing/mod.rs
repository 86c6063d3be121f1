//! Cuts a stage into tasks. It sees the sizes of the data alone, never the cluster, so that every
//! run of a job gets the same tasks.
//!
//! `totals` adds up what a stage's tasks report, and `measured` answers questions about the sum.
//! `shares` groups and divides the buckets for an ordinary stage. `writers` does so for a write,
//! and has `routes` plan a further pass over the buckets that no writer could take. `kept`
//! gives writers the files whose rows they take over.

mod kept;
mod measured;
mod routes;
mod shares;
mod totals;
mod writers;
#[cfg(test)]
mod writers_at_scale;

pub(crate) use kept::KeptSizing;
pub(crate) use measured::Measured;
pub(crate) use shares::{Share, growth_for_broadcast, runs_of_tasks, share_out, survivors};
pub(crate) use totals::{add_totals, totals_of};
pub(crate) use writers::{NextStage, WriteSizing, Writer};
