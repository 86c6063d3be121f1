//! Delta tables.
//!
//! delta_kernel replays the log into a `Snapshot`. redeal writes log entries itself, in
//! `commit/`, because the conflict rules are part of its promise.

mod commit;
mod confined;
mod data_skipping;
mod deletion_vector;
mod edit;
mod executor;
mod handle;
mod history;
mod kernel;
mod live_files;
mod log;
mod obstacles;
mod partition_changes;
mod partition_values;
mod post_commit;
mod properties;
mod protocol;
mod removed_files;
pub(crate) mod schema;
mod snapshot;
mod symlink_manifests;
mod table;
mod tombstones;
mod vacuum;
mod verify;
mod write;

pub(crate) use log::{LOG_FOLDER, exists};
pub(crate) use table::Delta;
pub(crate) use write::begin_conversion;

/// The format's name in stored jobs, and before a path in SQL.
const NAME: &str = "delta";
