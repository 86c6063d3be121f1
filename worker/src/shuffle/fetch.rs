//! Fetches a range of buckets from every map: bucket by bucket, and within a bucket in map order.
//!
//! The range is fetched in pieces of a bounded size. Each piece is one request to each worker, read to its end at
//! once, so that no paused stream holds a connection's window.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::stream::Peekable;
use futures::{StreamExt, TryStreamExt, stream};
use redeal_common::{Error, Result};
use redeal_proto::{Block, BlockRequest, BlockStream, MapOutput, Peers, ShuffleInput};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::codec::decode;
use crate::Batches;
use crate::inputs::counted;
use crate::task::Task;

const PIECE_BYTES: u64 = 8 << 20;
/// Fetched or being fetched, besides the piece that the task is working through.
const PIECES_AHEAD: usize = 2;

#[derive(Clone)]
pub(crate) struct Fetch {
    task: Arc<Task>,
    input: Arc<ShuffleInput>,
    schema: SchemaRef,
    blocks: Arc<Mutex<Peekable<BlockStream>>>,
}

impl Fetch {
    pub fn new(task: &Arc<Task>, input: &ShuffleInput, schema: &SchemaRef) -> Self {
        let input = Arc::new(input.clone());
        let (services, all) = (task.services.clone(), Arc::clone(&input));
        let pieces = stream::iter(pieces(&input)).map(move |(buckets, maps)| {
            let piece = fetch_piece(Arc::clone(&services.peers), buckets, all.maps[maps].to_vec());
            AbortOnDropHandle::new(services.io.spawn(piece))
        });
        let blocks =
            pieces.buffered(PIECES_AHEAD + 1).map(|piece| Ok(stream::iter(piece.map_err(Error::internal)??).map(Ok)));
        let blocks =
            Arc::new(Mutex::new(TryStreamExt::try_flatten(blocks.map(|piece: Result<_>| piece)).boxed().peekable()));
        Self { task: Arc::clone(task), input, schema: Arc::clone(schema), blocks }
    }

    pub fn buckets(&self) -> Range<u32> {
        self.input.first_bucket..self.input.first_bucket + self.input.buckets.len() as u32
    }

    /// The rows of some buckets, each bucket's passed through `step`. Buckets must be read in ascending order.
    pub fn rows(&self, buckets: Range<u32>, step: impl Fn(Batches) -> Batches + Send + 'static) -> Batches {
        let fetch = self.clone();
        stream::iter(buckets).flat_map(move |bucket| step(fetch.bucket(bucket))).boxed()
    }

    fn bucket(&self, bucket: u32) -> Batches {
        let next = move |fetch: Self| async move {
            let in_bucket = |block: &Result<Block>| block.as_ref().map_or(true, |block| block.header.bucket == bucket);
            let block = Pin::new(&mut *fetch.blocks.lock().await).next_if(in_bucket).await.transpose()?;
            let Some(Block { header, body }) = block else { return Ok(None) };
            match decode(body, &fetch.schema).map_err(Error::internal)? {
                batch if batch.num_rows() as u64 == header.rows => Ok(Some((batch, fetch))),
                _ => Err(Error::internal("a shuffle block does not have the rows that its header states")),
            }
        };
        let addressed = self.input.buckets[(bucket - self.input.first_bucket) as usize].rows;
        counted(&self.task, stream::try_unfold(self.clone(), next).boxed(), move |counts, received| {
            counts.rows_addressed += addressed;
            counts.rows_received += received;
        })
    }
}

/// Ranges of buckets and of maps, in the order of reading. A large bucket is cut by maps, taken to be of one size.
fn pieces(input: &ShuffleInput) -> Vec<(Range<u32>, Range<usize>)> {
    let maps = input.maps.len();
    let mut pieces: Vec<(Range<u32>, Range<usize>)> = Vec::new();
    let mut filled = u64::MAX;
    for (bucket, size) in (input.first_bucket..).zip(&input.buckets) {
        match pieces.last_mut() {
            Some((buckets, _)) if filled.saturating_add(size.bytes) <= PIECE_BYTES => {
                buckets.end = bucket + 1;
                filled += size.bytes;
            }
            _ => {
                let parts = (size.bytes.div_ceil(PIECE_BYTES) as usize).min(maps).max(1);
                pieces.extend(
                    (0..parts).map(|part| (bucket..bucket + 1, maps * part / parts..maps * (part + 1) / parts)),
                );
                filled = size.bytes;
            }
        }
    }
    pieces
}

async fn fetch_piece(peers: Arc<Peers>, buckets: Range<u32>, maps: Vec<MapOutput>) -> Result<Vec<Block>> {
    let mut by_worker = BTreeMap::<String, Vec<_>>::new();
    for map in maps {
        by_worker.entry(map.address).or_default().extend(map.attempt);
    }
    let requests = by_worker.into_iter().map(|(address, maps)| {
        let request = BlockRequest { maps, first_bucket: buckets.start, end_bucket: buckets.end };
        peers.fetch(&address, request).try_collect::<Vec<_>>()
    });
    let mut blocks = futures::future::try_join_all(requests).await?.concat();
    // The sort is stable, and each worker sends a map's blocks in their order.
    blocks.sort_by_key(|block| (block.header.bucket, block.header.map));
    Ok(blocks)
}

#[cfg(test)]
mod tests {
    use redeal_proto::BucketSize;

    use super::*;

    #[test]
    fn pieces_cover_each_bucket_of_each_map_once_and_in_order() {
        let buckets = [1, 0, 6, 3, 20, 0, 100].map(|megabytes| BucketSize { rows: 1, bytes: megabytes << 20 }).into();
        let input = ShuffleInput { stage: 0, first_bucket: 10, buckets, maps: vec![MapOutput::default(); 4] };
        let expected = [
            (10..13, 0..4),
            (13..14, 0..4),
            (14..15, 0..1),
            (14..15, 1..2),
            (14..15, 2..4),
            (15..16, 0..4),
            (16..17, 0..1),
            (16..17, 1..2),
            (16..17, 2..3),
            (16..17, 3..4),
        ];
        assert_eq!(pieces(&input), expected);
    }
}
