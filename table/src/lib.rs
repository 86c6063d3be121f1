//! Catalogs and tables: pinning what a job reads, and committing what it wrote.
//!
//! A [`Catalog`] names tables, and a [`Table`] is one pinned version of one. A statement reaches
//! both through [`Catalogs`]. To write, the planner asks a table for a [`Target`], plans the job's
//! stages, and turns the target into a [`CommitHandle`]. The coordinator stores the handle, and
//! commits with it once the tasks are done. The [`CommitOutcome`] alone decides whether the job's
//! files may be deleted.
//!
//! Each folder uses only those above it in this list:
//!
//! | Folder | Holds |
//! |---|---|
//! | `interface/` | The traits, and the types that they take and return |
//! | `delta/` | Delta tables |
//! | `files/` | Plain files as a table, and exports |
//! | `hive/` | Tables of plain files in a Hive Metastore or in Glue |
//! | `acid/` | Hive's transactional tables, which are only read |
//! | `hudi/` | Hudi tables, which are only read |
//! | `iceberg/` | Iceberg tables, and the client of a REST catalog |
//! | `registry.rs` | The list of table formats |
//! | `catalog/` | The warehouse, metastores, REST catalogs and paths |
//!
//! No other crate learns which format a table has. Every call blocks, so async callers run it on a
//! thread of its own.

#![warn(missing_docs)]

mod acid;
mod catalog;
mod delta;
mod files;
mod hive;
mod hudi;
mod iceberg;
mod interface;
mod registry;

pub use catalog::*;
pub use files::{
    ExportState, Surroundings, begin_export, begin_overwrite, check_may_overwrite, export_state,
    holds_its_manifests_files, overwrite_state,
};
pub use hive::ReadLock;
pub use interface::*;
pub use registry::{
    check_outside_tables, discard_files, open_layers, read_deletes, restore_commit, table_around,
};
