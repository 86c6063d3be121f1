//! Runs the `redeal` binary as users do, and checks its tables with other engines.
#![cfg(test)]

mod cluster;
mod command_line;
mod commits;
mod dialect;
mod errors;
mod failover;
mod faults;
mod harness;
mod jobs;
mod object_stores;
mod public;
mod queries;
mod restate;
mod retries;
mod size;
mod sources;
mod writes;
