//! Fetches a range of buckets from every map: bucket by bucket, and within a bucket in map order.
//!
//! The range is fetched in pieces of a bounded size. Each piece is one request to each worker, read
//! to its end at once, so that no paused stream holds a connection's window.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::stream::Peekable;
use futures::{StreamExt, TryStreamExt, stream};
use redeal_common::{Error, Result};
use redeal_proto::{Block, BlockRequest, BlockStream, Peers, ShuffleInput};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::Batches;
use crate::codec::decode;
use crate::packed::Packed;

const PIECE_BYTES: u64 = 8 << 20;
/// This many pieces are fetched ahead of the one that the task is working through.
const PIECES_AHEAD: usize = 2;

/// Reads one shuffle input of a task. Clones share their position in it.
#[derive(Clone)]
pub struct ShuffleReader {
    input: Arc<ShuffleInput>,
    schema: SchemaRef,
    blocks: Arc<Mutex<Peekable<BlockStream>>>,
}

impl ShuffleReader {
    /// Prepares to read `input`, whose rows have `schema`. The fetches run on `io`, where a task's
    /// computing cannot starve them.
    pub fn new(input: &ShuffleInput, schema: &SchemaRef, peers: Arc<Peers>, io: Handle) -> Self {
        let input = Arc::new(input.clone());
        let shared_input = Arc::clone(&input);
        let pieces = stream::iter(pieces(&input)).map(move |piece| {
            let fetch = fetch_piece(Arc::clone(&peers), Arc::clone(&shared_input), piece);
            AbortOnDropHandle::new(io.spawn(fetch))
        });
        let fetched = pieces
            .buffered(PIECES_AHEAD + 1)
            .map(|piece| piece.map_err(Error::internal)?);
        let blocks = fetched
            .map_ok(|blocks| stream::iter(blocks).map(Ok))
            .try_flatten();
        let blocks = Arc::new(Mutex::new(blocks.boxed().peekable()));
        Self {
            input,
            schema: Arc::clone(schema),
            blocks,
        }
    }

    /// Returns the buckets of the input.
    pub fn buckets(&self) -> Range<u32> {
        self.input.first_bucket..self.input.first_bucket + self.input.buckets.len() as u32
    }

    /// Returns the number of rows that the map tasks reported for a bucket.
    pub fn rows_addressed(&self, bucket: u32) -> u64 {
        self.input.buckets[(bucket - self.input.first_bucket) as usize].rows
    }

    /// Streams the rows of one bucket. Buckets must be read in ascending order, each to its end.
    pub fn bucket(&self, bucket: u32) -> Batches<Packed> {
        let next = move |reader: Self| async move {
            let in_bucket = |block: &Result<Block>| {
                block
                    .as_ref()
                    .map_or(true, |block| block.header.bucket == bucket)
            };
            let block = Pin::new(&mut *reader.blocks.lock().await)
                .next_if(in_bucket)
                .await
                .transpose()?;
            let Some(Block { header, body }) = block else {
                return Ok(None);
            };
            decode(body, header.rows, &reader.schema)
                .map(|batch| Some((batch, reader)))
                .map_err(Error::internal)
        };
        stream::try_unfold(self.clone(), next).boxed()
    }
}

/// The blocks that are fetched at once.
#[derive(Debug, PartialEq)]
struct Piece {
    buckets: Range<u32>,
    maps: Range<usize>,
    /// Each map's blocks are cut into `parts` runs, and the piece is the run with this index.
    part: u32,
    parts: u32,
}

/// Cuts an input into pieces, in the order of reading. A large bucket is cut between maps, which
/// are taken to be of one size, and then within each map.
fn pieces(input: &ShuffleInput) -> Vec<Piece> {
    let maps = input.maps.len().max(1);
    let mut pieces: Vec<Piece> = Vec::new();
    let mut filled = u64::MAX;
    for (bucket, size) in (input.first_bucket..).zip(&input.buckets) {
        if let Some(last) = pieces
            .last_mut()
            .filter(|_| filled.saturating_add(size.bytes) <= PIECE_BYTES)
        {
            last.buckets.end = bucket + 1;
            filled += size.bytes;
            continue;
        }
        let wanted = size.bytes.div_ceil(PIECE_BYTES).max(1) as usize;
        let groups = wanted.min(maps);
        let parts = wanted.div_ceil(maps) as u32;
        for group in 0..groups {
            let maps = maps * group / groups..maps * (group + 1) / groups;
            pieces.extend((0..parts).map(|part| Piece {
                buckets: bucket..bucket + 1,
                maps: maps.clone(),
                part,
                parts,
            }));
        }
        filled = size.bytes;
    }
    pieces
}

async fn fetch_piece(
    peers: Arc<Peers>,
    input: Arc<ShuffleInput>,
    piece: Piece,
) -> Result<Vec<Block>> {
    let Piece {
        buckets,
        maps,
        part,
        parts,
    } = piece;
    let mut by_worker = BTreeMap::<&str, Vec<_>>::new();
    for map in input.maps.get(maps).unwrap_or_default() {
        by_worker
            .entry(&map.address)
            .or_default()
            .extend(map.attempt);
    }
    let requests = by_worker.into_iter().map(|(address, maps)| {
        let request = BlockRequest {
            maps,
            first_bucket: buckets.start,
            end_bucket: buckets.end,
            part,
            parts,
            ..BlockRequest::default()
        };
        peers.fetch(address, request).try_collect::<Vec<_>>()
    });
    let mut blocks = futures::future::try_join_all(requests).await?.concat();
    // The sort is stable, and each worker sends a map's blocks in their order.
    blocks.sort_by_key(|block| (block.header.bucket, block.header.map));
    Ok(blocks)
}

#[cfg(test)]
mod tests {
    use redeal_proto::{BucketSize, MapOutput};

    use super::*;

    #[test]
    fn pieces_cover_each_bucket_of_each_map_once_and_in_order() {
        let buckets = [1, 0, 6, 3, 20, 0, 40]
            .map(|megabytes| BucketSize {
                rows: 1,
                bytes: megabytes << 20,
            })
            .into();
        let input = ShuffleInput {
            stage: 0,
            first_bucket: 10,
            buckets,
            maps: vec![MapOutput::default(); 4],
            slice: None,
        };
        let whole = [
            (10..13, 0..4),
            (13..14, 0..4),
            (14..15, 0..1),
            (14..15, 1..2),
            (14..15, 2..4),
            (15..16, 0..4),
        ];
        let whole = whole.map(|(buckets, maps)| Piece {
            buckets,
            maps,
            part: 0,
            parts: 1,
        });
        let halves = (0..4).flat_map(|map| {
            [0, 1].map(|half| Piece {
                buckets: 16..17,
                maps: map..map + 1,
                part: half,
                parts: 2,
            })
        });
        assert_eq!(
            pieces(&input),
            whole.into_iter().chain(halves).collect::<Vec<_>>()
        );
    }
}
