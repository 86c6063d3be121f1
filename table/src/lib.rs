//! Tables on storage: pinning what a job reads, and committing what it wrote.
//!
//! A [`Source`] is a fixed list of Parquet files with a schema, taken from a Delta [`Snapshot`] or a plain folder.
//! Workers put new files in place through [`Staging`], and [`Commit`] makes them part of a table in one step.
//! A [`Location`] is a path or a place in a bucket. Everything here blocks, so async callers run it on a thread of its own.

mod access;
mod commit;
mod conform;
mod folder;
mod footer;
mod input;
mod location;
mod log;
mod normalize;
mod partition;
mod protocol;
mod snapshot;
mod source;
mod staging;
mod stats;
mod store;
mod target;
mod tree;
mod types;
mod whole;

pub use access::Access;
pub use commit::{Commit, NewFile, Outcome};
pub use conform::{Conversion, keeps_values_apart};
pub use folder::open_parquet;
pub use footer::{ParquetFile, read_footers};
pub use location::Location;
pub use normalize::{needs_normalizing, normalize, normalize_partition_column};
pub use partition::{Partition, PartitionFilter, Partitioning, parse_partition_values};
pub use snapshot::Snapshot;
pub use source::{DataFile, Source};
pub use staging::{StagedFile, Staging};
pub use stats::FileStats;
pub use store::redact;
pub use target::{Definition, Target};
pub use types::{TypeStyle, common_type, map_of, position_of, sql_name, storable_type, timestamp_type};
