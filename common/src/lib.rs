//! The vocabulary that redeal's crates share: ids, digests, failure classes and the row ledger. It
//! does no I/O.
//!
//! The `redeal-*` crates are parts of the `redeal` binary, and have no stable interface of their
//! own.

#![warn(missing_docs)]

mod bad_records;
mod cancellation;
mod digest;
mod error;
mod fault;
#[cfg(feature = "faults")]
pub mod fuzz;
mod hints;
mod ids;
mod ledger;
mod open_files;
mod units;

pub use bad_records::{BadRecord, check_bad_record_bytes, check_bad_record_count};
pub use cancellation::{Cancellation, check_cancelled};
pub use digest::{Digest, Hasher};
pub use error::{Error, ErrorKind, Result, is_out_of_descriptors};
pub use fault::{Fault, Phase};
pub use hints::{nearest, unsupported, with_near_name};
pub use ids::{AttemptId, JobId, StageId, TaskId, WorkerId};
pub use ledger::{FileCover, Ledger, RemovedFiles, Shuffle, TaskCounts};
pub use open_files::open_file_limit;
pub use units::{parse_duration, parse_flag, parse_size};
