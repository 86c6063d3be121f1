//! Plans statements, drives the scheduler, and commits results.
//!
//! A [`Coordinator`] talks to workers and clients through streams of messages. [`serve`] puts those on the network;
//! `redeal sql` without a cluster connects them directly. Its state is in memory, so its jobs end with it.

mod cluster;
mod commit;
mod coordinator;
mod driver;
mod report;
mod run;
mod server;
mod sizing;

pub use coordinator::{Config, Coordinator};
pub use server::serve;
