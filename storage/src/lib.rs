//! Files and folders, on a file system or in a bucket. This crate knows no table or file format.
//!
//! A [`Location`] says where something is, and [`Access`] says where SQL may reach. A [`Tree`] is
//! a listing to walk through. Workers put a job's new files in place through [`Staging`]. Every
//! call blocks, so async callers run it on a thread of its own.

#![warn(missing_docs)]

mod access;
mod bucket;
mod copies;
mod location;
mod parallel;
mod runtime;
mod shuffle_store;
mod small_files;
mod staging;
pub mod store;
mod sweep;
mod tree;

pub use access::Access;
pub use copies::exchange_folders;
pub use location::{Location, path_to_uri, unescape};
pub use parallel::{footers_at_once, for_each_file, for_each_footer};
pub use runtime::SharedRuntime;
pub use shuffle_store::{ShuffleStore, StoredOutput};
pub use small_files::{create_folder, draft_in, is_draft, sync_folder};
pub use staging::{
    CHANGE_DATA_FOLDER, JOBS_FOLDER, REPLACEMENT_PREFIX, STAGING_PREFIX, StagedFile, Staging,
    digest_in_name, job_folder, job_of_folder, table_root,
};
pub use store::redact;
pub use sweep::{CLOCK_MARGIN_MS, delete_files, files_below, written_at};
pub use tree::{Node, Tree, version_of};
