//! Delta tables.
//!
//! delta_kernel reads the `Header` of a version, and replays the log when its files are needed. A
//! `Snapshot` is a header with all of them. redeal writes log entries itself, in
//! `commit/`, because the conflict rules are part of its promise.

mod change_feed;
mod column_mapping;
mod commit;
mod confined;
mod data_skipping;
mod deletion_vector;
mod edit;
mod executor;
mod handle;
mod header;
mod history;
mod kernel;
mod listing;
mod live_files;
mod log;
mod obstacles;
mod partition_changes;
mod partition_values;
mod post_commit;
mod properties;
mod protocol;
mod removed_files;
mod row_rules;
pub(crate) mod schema;
mod snapshot;
mod symlink_manifests;
mod table;
mod tombstones;
mod vacuum;
mod verify;
mod write;

pub(crate) use change_feed::empty_feed;
pub(crate) use log::{LOG_FOLDER, exists};
pub(crate) use table::Delta;
pub(crate) use write::{begin_conversion, begin_creation};

/// The format's name in stored jobs, and before a path in SQL.
const NAME: &str = "delta";
