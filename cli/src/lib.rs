//! The `redeal` command. Its interface is its flags, its SQL and its output, which the manual
//! describes.
//!
//! It is a library only so that the integration tests can build a binary in which faults can be
//! planted.

#![warn(missing_docs)]

mod args;
mod check;
mod connect;
mod demo;
mod history;
mod inspect;
mod memory;
mod outcome;
mod output;
mod ping;
mod pipe;
mod place;
mod progress;
mod prompt;
mod runner;
mod servers;
mod signals;
mod sql;
mod start;
mod timestamps;
mod verify;
mod version;

pub use start::main;
