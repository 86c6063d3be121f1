//! Hudi tables of versions 6, 8 and 9, which redeal only reads.
//!
//! Each write has an *instant*, which is its start time as text, and the *timeline* in `.hoodie`
//! says which instants are complete. The rows of a partition are divided among *file groups*. A
//! group's latest *slice* is its newest base file and the logs that came after it.
//!
//! The planner reads the timeline, lists the table and chooses the slices. A slice with logs is one
//! split, and its task merges the logs with the base file.

mod cloning;
mod commit;
mod config;
mod file_names;
mod history;
mod log_blocks;
mod merge;
mod merge_rules;
mod partitions;
mod round;
mod schema;
mod slices;
mod table;
mod timeline;

pub(crate) use merge::Hudi;
pub(crate) use table::{HudiTable, View};

/// The word before the path of a Hudi table, and the format's name in stored jobs.
pub(crate) const NAME: &str = "hudi";
const METADATA_FOLDER: &str = ".hoodie";
