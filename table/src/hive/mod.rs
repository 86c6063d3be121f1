//! Tables in a Hive Metastore or in Glue. Their partitions are folders, which readers list.
//!
//! A job writes to a fresh folder, `_redeal/<job>` below the table's own, and then points
//! partitions there. It first puts what it is about to do in `_redeal/log`, which also orders
//! redeal's writers and is the table's history.
//!
//! A statement that writes no files, such as `ALTER TABLE`, is a [`MetastoreChange`] instead.

mod append;
mod change;
mod client;
mod clock;
mod commit;
mod conversion;
mod copy;
mod deletion;
mod drop_trace;
mod entry;
mod exchanges;
mod field_ids;
mod former_folders;
mod glue;
mod handle;
mod history;
mod iceberg_entry;
mod interface;
mod log;
mod mutation;
mod neighbours;
mod new_entry;
mod partition_changes;
mod partition_edits;
mod partition_folders;
mod read_lock;
mod redefinition;
mod renaming;
mod serde_properties;
mod spark_files;
mod spark_schema;
mod statement;
mod swap;
mod table;
mod types;
mod usual_folders;
mod vacuum;
mod view_entry;
mod wire;
mod write;
mod write_ids;
mod write_lock;

pub use change::MetastoreChange;
pub(crate) use client::Handle;
pub(crate) use client::{DEFAULT_NAME, Metastore};
pub(crate) use drop_trace::DropTrace;
pub(crate) use entry::{MetastoreEntry, parse_location};
pub(crate) use handle::Hive;
pub(crate) use iceberg_entry::Repointing;
pub(crate) use neighbours::Neighbours;
pub(crate) use new_entry::{Layout, Placement};
pub(crate) use partition_edits::Relisting;
pub use read_lock::ReadLock;
pub(crate) use redefinition::check_properties;
pub(crate) use serde_properties::{
    check_property, has_no_effect, position_option, with_hive_delimiters,
};
pub(crate) use statement::Statement;
pub(crate) use table::{HiveTable, WHOLE};
pub(crate) use view_entry::DeclaredColumn;
pub(crate) use write::begin_creation;
pub(crate) use write_ids::{Snapshot, ValidIds};
