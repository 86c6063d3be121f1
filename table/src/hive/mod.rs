//! Tables in a Hive Metastore. Their partitions are folders, which readers list.
//!
//! A job writes to a fresh folder, `_redeal/<job>` below the table's own, and then points
//! partitions there. It first puts what it is about to do in `_redeal/log`, which also orders
//! redeal's writers and is the table's history.

mod client;
mod commit;
mod entry;
mod exchanges;
mod handle;
mod history;
mod interface;
mod log;
mod partition_changes;
mod swap;
mod table;
mod types;
mod vacuum;
mod wire;
mod write;

pub use client::Metastore;
pub(crate) use handle::Hive;
pub(crate) use table::HiveTable;
pub(crate) use write::{begin_creation, set_properties};
