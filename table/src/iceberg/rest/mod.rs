//! The client of an Iceberg REST catalog.
//!
//! An endpoint is stored with the jobs that use it, so it holds no secret. Each process takes its
//! token or its credential from its own environment.

mod change;
mod endpoint;
mod table;
mod tokens;

pub use change::RestChange;
pub(crate) use endpoint::RestEndpoint;
pub(crate) use table::RestTable;
