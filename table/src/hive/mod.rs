//! Tables in a Hive Metastore. Their partitions are folders, which readers list.
//!
//! A job writes to a fresh folder, `_redeal/<job>` below the table's own, and then points
//! partitions there. It first puts what it is about to do in `_redeal/log`, which also orders
//! redeal's writers and is the table's history.

mod client;
mod clock;
mod commit;
mod entry;
mod exchanges;
mod handle;
mod history;
mod interface;
mod log;
mod partition_changes;
mod serde_properties;
mod spark_schema;
mod statement;
mod swap;
mod table;
mod types;
mod usual_folders;
mod vacuum;
mod wire;
mod write;

pub use client::Metastore;
pub(crate) use handle::Hive;
pub(crate) use serde_properties::{
    check_property, has_no_effect, position_option, with_hive_delimiters,
};
pub(crate) use statement::Statement;
pub(crate) use table::HiveTable;
pub(crate) use write::{begin_creation, set_properties};
