//! Moves rows from the tasks of one stage to those of the next.
//!
//! A map task [packs](packed) its rows, and gives them to a [`Partitioner`] with the bucket that it
//! has chosen for each. The partitioner encodes them as blocks into a [`BlockSet`], which lies in
//! the worker's [`Scratch`]. A finished set enters the [`BlockStore`], and [`serve_flight`] offers
//! it to other workers. A task of the next stage fetches its buckets with a [`ShuffleReader`].
//!
//! The reader finds each output through the worker's [`Directory`]. If one is lost, the reader keeps
//! its place until the leader names another: a worker that has made or copied the output, or the
//! shuffle store, to which [`upload`] has sent it.
//!
//! Rows arrive bucket by bucket, in map order, and in the order in which each map task sent them.
//! Where a block lies and how it travels never shows in its rows.

#![warn(missing_docs)]

mod batches;
mod bits;
mod codec;
mod dense;
mod directory;
mod fetch;
mod flight;
mod index;
pub mod packed;
mod partitioner;
mod reader;
mod scratch;
mod store;
mod stored;

pub use batches::{BLOCK_BYTES, BLOCK_ROWS, Batches};
pub use codec::Density;
pub use directory::Directory;
pub use fetch::{FetchState, Fetcher};
pub use flight::serve_flight;
pub use partitioner::{Partitioner, PartitionerConfig};
pub use reader::ShuffleReader;
pub use scratch::Scratch;
pub use store::{BlockSet, BlockStore};
pub use stored::upload;
