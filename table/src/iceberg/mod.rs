//! Iceberg tables. redeal reads the versions 1 to 3, and writes version 2 by copy-on-write.
//!
//! A *metadata file* lists the table's schemas, partition specs and snapshots. A snapshot's
//! *manifest list* names its manifests, and each *manifest* lists data files or delete files of one
//! spec. A file's *sequence number* says which deletes came after it. A *pointer*, which a catalog
//! holds, says which metadata is the current one.
//!
//! The planner opens only the manifests that a scan's filters leave, and tells each data file its
//! deletes. A task finds the deleted rows of its own splits.
//!
//! A table has no partition columns here, only derived partitions. Its files hold every column,
//! whatever spec they were written with, and their partitions serve as bounds on those columns.

mod avro;
mod columns;
mod commit;
mod creation;
mod delete_index;
mod deletes;
mod evolution;
mod history;
mod job_keys;
mod listing;
mod manifest_writer;
mod manifests;
mod metadata;
mod metrics;
mod name_mapping;
mod partitions;
mod pointer;
mod properties;
mod pruning;
mod rest;
mod schema;
mod spec;
mod statistics;
mod table;
mod updates;
mod vacuum;
mod values;
mod verify;
mod write;

pub(crate) use creation::{Birthplace, begin_creation, stand_in};
pub(crate) use deletes::Iceberg;
pub(crate) use pointer::Pointer;
pub use rest::RestChange;
pub(crate) use rest::{RestEndpoint, RestTable};
pub(crate) use table::IcebergTable;

/// The word before the path of an Iceberg table, and the format's name in stored jobs.
pub(crate) const NAME: &str = "iceberg";
