//! Hive's transactional tables, of Hive 3 and later, which redeal only reads.
//!
//! Each write to a table has a *write id*, and the metastore knows which of those have committed. A
//! write adds folders to a partition, and a compaction adds folders that stand for many others:
//!
//! | Name | Holds |
//! |---|---|
//! | `base_7` | All rows up to the write 7 |
//! | `delta_8_8_0000` | The rows that the first statement of the write 8 has inserted |
//! | `delete_delta_8_8_0000` | The ids of the rows that it has deleted |
//! | `delta_8_12`, `delete_delta_8_12` | The same for several writes |
//! | Any other | The *original* files, from before the table was transactional |
//!
//! An insert-only table has no deletes, and plain files of any format. A full ACID table has ORC
//! files of events, which hold each row's id. The rows of its plain files have ids that follow from
//! their positions.
//!
//! The planner chooses the folders. Each task finds the deleted rows of its own splits.

mod deletes;
mod folders;
mod overlays;
mod table;

pub(crate) use deletes::Acid;
pub(crate) use table::AcidTable;

/// The format's name in stored jobs.
const NAME: &str = "hive-acid";
