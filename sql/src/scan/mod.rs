//! The leaves of a query: which files and partitions it reads, and how they are dealt to tasks.

mod order;
mod prune;
mod range;
mod read_set;
mod splits;
mod statistics;
mod table;
mod weights;

pub(crate) use prune::condition;
pub(crate) use range::Range;
pub use read_set::partition_filter;
pub(crate) use read_set::{everything, meets, partition_schema, read_set};
pub(crate) use statistics::as_number;
pub(crate) use table::{Scanned, TableScan, whole_files};
