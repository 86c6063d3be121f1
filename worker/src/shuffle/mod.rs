//! Shuffle blocks: dealing rows into them, keeping them, serving them and fetching them.

mod codec;
mod dealer;
mod fetch;
mod flight;
mod store;

use arrow::array::RecordBatch;

pub(crate) use codec::{Encoding, with_rows};
pub(crate) use dealer::Dealer;
pub(crate) use fetch::Fetch;
pub(crate) use flight::serve_flight;
pub(crate) use store::{BlockSet, Outputs};

/// A batch or block has at most this many rows, and about this many bytes unless a single row has more.
pub(crate) const BLOCK_ROWS: usize = 8192;
pub(crate) const BLOCK_BYTES: usize = 2 << 20;

/// The size of the rows themselves, whatever allocations they are slices of. Spill points are decided on this.
pub(crate) fn logical_bytes(batch: &RecordBatch) -> usize {
    let size = |column: &arrow::array::ArrayRef| {
        column.to_data().get_slice_memory_size().unwrap_or_else(|_| column.get_buffer_memory_size())
    };
    batch.columns().iter().map(size).sum()
}
