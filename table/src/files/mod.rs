//! Plain files: folders, globs and manifests as tables that can only be read, and exports.

mod export;
mod folder_times;
mod listing;
mod manifest;
mod overwrite;
mod record;
mod stream_log;
mod table;

pub(crate) use export::Export;
pub use export::{ExportState, begin_export, export_state, holds_its_manifests_files};
pub(crate) use listing::{PlainFiles, files_in, is_hidden};
pub(crate) use overwrite::Overwrite;
pub use overwrite::{Surroundings, begin_overwrite, check_may_overwrite, overwrite_state};
pub(crate) use table::{Described, FilesTable};
