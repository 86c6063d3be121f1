//! Iceberg tables of the versions 1 to 3, which redeal only reads.
//!
//! A *metadata file* lists the table's schemas, partition specs and snapshots. A snapshot's
//! *manifest list* names its manifests, and each *manifest* lists data files or delete files of one
//! spec. A file's *sequence number* says which deletes came after it.
//!
//! The planner opens only the manifests that a scan's filters leave, and tells each data file its
//! deletes. A task finds the deleted rows of its own splits.
//!
//! A table has no partition columns here. Its files hold every column, whatever spec they were
//! written with, and their partitions serve as bounds on those columns.

mod delete_index;
mod deletes;
mod manifests;
mod metadata;
mod metrics;
mod partitions;
mod schema;
mod table;
mod values;

pub(crate) use deletes::Iceberg;
pub(crate) use metadata::{current_metadata_file, location_of};
pub(crate) use table::IcebergTable;

/// The word before the path of an Iceberg table, and the format's name in stored jobs.
pub(crate) const NAME: &str = "iceberg";
