//! Runs tasks: reads splits and shuffle blocks, runs a stage's plan, and writes shuffle blocks or
//! Parquet files.
//!
//! What a task writes is a function of its spec and its inputs. Nothing here may let timing, the
//! transport or the state of the worker decide the order of rows, the boundaries of a batch or the
//! point of a spill.

#![warn(missing_docs)]

mod attempts;
mod outputs;
mod resources;
mod runner;
mod session;
mod slots;
mod task;
mod worker;
mod write;

pub use session::Attach;
pub use worker::{Config, Worker};
#[doc(hidden)]
pub use write::parquet::encode_for_benchmark;
