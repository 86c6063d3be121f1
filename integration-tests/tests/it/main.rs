//! Runs the `redeal` binary as users do, and checks its tables with other engines.
#![cfg(test)]

mod chaos;
mod cluster;
mod command_line;
mod errors;
mod harness;
mod queries;
mod restate;
mod sources;
mod writes;
