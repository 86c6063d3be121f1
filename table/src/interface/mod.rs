//! What every table format implements, and the types that it shares with the rest of the engine.

mod commit;
mod definition;
mod derived;
mod details;
mod evolution;
mod file_spec;
mod format;
mod guard;
mod normalize;
mod notices;
mod overlay;
mod partition;
mod partition_edit;
pub mod properties;
mod read_only;
mod receipt;
mod row_ids;
mod row_positions;
mod row_rules;
mod scan;
mod selection;
mod table;
mod transform;
mod verify;
mod write;

pub use commit::{
    CommitHandle, CommitOutcome, Committed, JobOutput, NewFile, Relisted, RowChanges,
};
pub(crate) use commit::{EXPORT_RECEIPT, Offer};
pub use definition::{Declaration, Definition};
pub use derived::{DerivedPartition, from_hidden, hidden_type, shown_name, to_hidden};
pub use details::*;
pub use evolution::{ColumnRules, Evolution, Redefinition, with_fields_of};
pub use file_spec::*;
pub(crate) use format::{PathFormat, TableFormat};
pub(crate) use guard::{RowCounts, check_row_counts};
pub use normalize::normalize_partition_column;
pub use notices::Notices;
pub use overlay::{Layer, Layers, SplitToRead};
pub(crate) use partition::{NULL_FOLDER, escape, parse_folder};
pub use partition::{
    Partition, PartitionFilter, Partitioning, all_partitions, only_partitions,
    parse_partition_values,
};
pub use partition_edit::{NewPartition, PartitionEdit};
pub(crate) use read_only::{check_only_reads, lacks_versions, only_reads};
pub use receipt::{InputSnapshot, RECEIPT_VERSION, Receipt, output_digest};
pub use row_ids::RowIdSet;
pub use row_positions::RowPositions;
pub(crate) use row_rules::mentions;
pub use row_rules::{RowCondition, RowRules};
pub(crate) use scan::FileMetadata;
pub use scan::{ScanFile, ScanFiles};
pub use selection::Selection;
pub use table::{AsOf, Capability, ChangeFeed, Cloning, PartitionChange, Repair, Revision, Table};
pub use transform::{SortTerm, Term, Transform};
pub(crate) use transform::{bucket_of, decimal_bytes, first_characters};
pub use verify::{Finding, Problem, Verification};
pub(crate) use verify::{verify_file, verify_receipt};
pub(crate) use write::PendingWrite;
pub use write::{Footers, Target, WriteIntent};
