//! Bounds on which the coordinator and its workers must agree.

/// Up to this many distribution keys get a file each in a partition. More share files.
pub const MAX_KEYS_WITH_OWN_FILE: usize = 128;

/// This many of the smallest row hashes tell the number of distinct rows to within about 3%.
pub const SMALLEST_HASHES: usize = 1024;

/// Plans, file lists and single rows may all be far larger than gRPC's default limit of 4 MiB.
pub const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

/// The tasks of a write sample this many of their rows for each file that those would fill.
pub const SAMPLES_PER_FILE: u64 = 16;

/// The operators of a task that writes files, which has no plan. Each value is a position among its
/// branch's operators.
#[derive(Clone, Copy)]
pub enum WriterStep {
    /// The rows are sorted, if the write has sort keys.
    Sort,
    /// Duplicates are dropped, if the write is to do that.
    DropDuplicates,
    /// The shuffle's blocks are fetched.
    Read,
    /// The rows of kept files are decoded, if the write has any.
    Decode,
    /// Row groups of those files are copied.
    Copy,
}
