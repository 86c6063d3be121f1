//! Keeps blocks. Whether one is in memory or on disk never shows in its bytes or its order.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::datatypes::SchemaRef;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use redeal_common::{AttemptId, Digest, Error, ErrorKind, Result};
use redeal_proto::{Block, BlockRequest, BlockServer, BlockStream, BucketSize};
use tempfile::{NamedTempFile, TempPath};

use crate::Batches;
use crate::codec::decode;
use crate::index::{Entry, Index};
use crate::packed::Packed;
use crate::scratch::Scratch;

/// Blocks are read from disk in runs of about this size, since each read has a fixed cost.
const RUN_BYTES: u64 = 2 << 20;

pub(crate) enum Place {
    Memory(Bytes),
    Disk {
        offset: u64,
    },
    /// The set is a copy, and the block's readers had finished when it was made.
    LeftOut,
}

/// The blocks of one map task, or of one spill: an index, and one data file for those that memory
/// had no room for.
pub struct BlockSet {
    scratch: Arc<Scratch>,
    pub(crate) index: Index<Place>,
    reserved: u64,
    path: Option<TempPath>,
    /// The file is closed once the set is complete, since a worker may hold more sets than it can
    /// have open files.
    writer: Option<File>,
    disk_bytes: u64,
}

impl BlockSet {
    pub(crate) fn new(scratch: Arc<Scratch>) -> Self {
        Self {
            scratch,
            index: Index(Vec::new()),
            reserved: 0,
            path: None,
            writer: None,
            disk_bytes: 0,
        }
    }

    /// Gathers a copy of another worker's set from all of its blocks.
    pub async fn copy_of(blocks: BlockStream, scratch: Arc<Scratch>) -> Result<Self> {
        const BLOCKS_AT_ONCE: usize = 16;
        let mut set = Self::new(scratch);
        let mut runs = blocks.try_ready_chunks(BLOCKS_AT_ONCE);
        while let Some(run) = runs.try_next().await.map_err(|failure| failure.1)? {
            let append = move || {
                for block in run {
                    set.append_copy(block)?;
                }
                Ok::<_, Error>(set)
            };
            let appended = tokio::task::spawn_blocking(append).await;
            set = appended.map_err(Error::internal)??;
        }
        set.seal();
        Ok(set)
    }

    pub(crate) fn append(&mut self, block: Block) -> Result<()> {
        self.append_with(block, std::convert::identity)
    }

    /// Appends a block that has come over a link. Its body is a slice of a larger buffer, which the
    /// budget would not count.
    fn append_copy(&mut self, block: Block) -> Result<()> {
        self.append_with(block, |body| Bytes::copy_from_slice(&body))
    }

    fn append_with(
        &mut self,
        Block { header, body }: Block,
        to_keep: fn(Bytes) -> Bytes,
    ) -> Result<()> {
        let size = body.len() as u64;
        let place = if header.is_left_out {
            Place::LeftOut
        } else if self.scratch.reserve(size) {
            self.reserved += size;
            Place::Memory(to_keep(body))
        } else {
            let offset = self.disk_bytes;
            self.write(&body)
                .map_err(|error| self.failed("write to", &error))?;
            Place::Disk { offset }
        };
        self.index.0.push(Entry {
            header,
            size,
            place,
        });
        Ok(())
    }

    fn write(&mut self, body: &[u8]) -> io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            None => {
                let (writer, path) = NamedTempFile::new_in(self.scratch.folder())?.into_parts();
                self.path = Some(path);
                self.writer.insert(writer)
            }
        };
        self.disk_bytes += body.len() as u64;
        writer.write_all(body)
    }

    /// Another worker has another scratch folder, so any failure here is worth another attempt.
    fn failed(&self, action: &str, error: &io::Error) -> Error {
        Error::worker_fault(format!(
            "cannot {action} the scratch folder {}: {error}",
            self.scratch.folder().display()
        ))
    }

    /// Ends the appending. The sort is stable, so each bucket's blocks keep their order.
    pub(crate) fn seal(&mut self) {
        self.writer = None;
        self.index.0.sort_by_key(|block| block.header.bucket);
        self.index.0.shrink_to_fit();
    }

    /// Returns the bytes of the blocks that went to disk.
    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }

    /// Returns a digest of which rows went to which bucket, and in what order.
    pub fn digest(&self) -> Digest {
        self.index.digest()
    }

    /// Returns the size of each bucket that has rows.
    pub fn sizes(&self) -> BTreeMap<u32, BucketSize> {
        self.index.sizes()
    }

    /// Returns the number of blocks.
    pub fn count(&self) -> u64 {
        self.index.0.len() as u64
    }

    /// Returns whether the set has the bodies of all of its blocks.
    pub fn is_whole(&self) -> bool {
        !self.index.0.iter().any(|block| block.header.is_left_out)
    }

    /// Cuts some positions of the index into the runs that are read at once.
    pub(crate) fn runs(&self, positions: impl IntoIterator<Item = usize>) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        let mut bytes = 0;
        for at in positions {
            match runs.last_mut() {
                Some(run) if bytes < RUN_BYTES && run.end == at => run.end += 1,
                _ => {
                    runs.push(at..at + 1);
                    bytes = 0;
                }
            }
            bytes += self.index.0[at].size;
        }
        runs
    }

    /// Streams the blocks that a request wants of this task, or returns `None` if a reader wants one
    /// that has been left out.
    fn blocks(self: &Arc<Self>, request: &BlockRequest, task: u32) -> Option<BlockStream> {
        let is_left_out = |at: &usize| {
            let header = self.index.0[*at].header;
            let spent = request.spent_buckets.range(..=header.bucket).next_back();
            header.is_left_out || spent.is_some_and(|(_, end)| header.bucket < *end)
        };
        let positions = self.index.positions(request, task);
        let (left_out, wanted): (Vec<_>, Vec<_>) = positions.partition(is_left_out);
        if !left_out.is_empty() && !request.is_for_copy {
            return None;
        }
        let without_body = |at: usize| {
            let mut header = self.index.0[at].header;
            header.is_left_out = true;
            let body = Bytes::new();
            Ok(Block { header, body })
        };
        let headers: Vec<_> = left_out.into_iter().map(without_body).collect();
        let set = Arc::clone(self);
        let blocks = stream::iter(self.runs(wanted))
            .then(move |run| Arc::clone(&set).read_apart(run))
            .map_ok(|blocks| stream::iter(blocks).map(Ok))
            .try_flatten();
        Some(blocks.chain(stream::iter(headers)).boxed())
    }

    /// Reads a run of blocks, on another thread if any is on disk.
    async fn read_apart(self: Arc<Self>, run: Range<usize>) -> Result<Vec<Block>> {
        // The buffers are not allocated on the blocking thread: there may be dozens of those, and
        // the allocator keeps memory for each.
        let buffers = self.buffers_for(run.clone());
        if buffers.is_empty() {
            return self.read(run, buffers);
        }
        tokio::task::spawn_blocking(move || self.read(run, buffers))
            .await
            .map_err(Error::internal)?
    }

    /// Returns a buffer for each block of a run that is on disk.
    pub(crate) fn buffers_for(&self, run: Range<usize>) -> Vec<Vec<u8>> {
        let blocks = self.index.0[run].iter();
        let on_disk = blocks.filter(|block| matches!(block.place, Place::Disk { .. }));
        on_disk.map(|block| vec![0; block.size as usize]).collect()
    }

    /// Reads a run of blocks, with the buffers that [`Self::buffers_for`] gave.
    pub(crate) fn read(&self, run: Range<usize>, buffers: Vec<Vec<u8>>) -> Result<Vec<Block>> {
        let read = || {
            let path = self.path.as_ref().filter(|_| !buffers.is_empty());
            let file = path.map(File::open).transpose()?;
            let mut buffers = buffers.into_iter();
            let mut blocks = Vec::new();
            for Entry { header, place, .. } in &self.index.0[run] {
                let body = match place {
                    Place::Memory(body) => body.clone(),
                    Place::LeftOut => return Err(io::ErrorKind::NotFound.into()),
                    Place::Disk { offset } => {
                        let (file, mut body) =
                            (file.as_ref().zip(buffers.next())).ok_or(io::ErrorKind::NotFound)?;
                        file.read_exact_at(&mut body, *offset)?;
                        body.into()
                    }
                };
                blocks.push(Block {
                    header: *header,
                    body,
                });
            }
            Ok(blocks)
        };
        read().map_err(|error| self.failed("read from", &error))
    }

    /// Reads back one bucket of a task's own spill.
    pub fn rows(self: &Arc<Self>, bucket: u32, schema: &SchemaRef) -> Batches<Packed> {
        let schema = Arc::clone(schema);
        let rows = move |block: Result<Block>| match block? {
            block if block.is_intact() => {
                decode(block.body, block.header.rows, &schema).map_err(Error::internal)
            }
            _ => Err(Error::worker_fault(
                "a spilled block does not match its checksum",
            )),
        };
        let request = BlockRequest {
            first_bucket: bucket,
            end_bucket: bucket + 1,
            ..BlockRequest::default()
        };
        // A spill is no copy, so nothing has been left out of it.
        stream::iter(self.blocks(&request, 0))
            .flatten()
            .map(rows)
            .boxed()
    }
}

impl Drop for BlockSet {
    fn drop(&mut self) {
        self.scratch.release(self.reserved);
    }
}

/// The store holds the output of the map attempts that a worker has finished.
#[derive(Default)]
pub struct BlockStore(Mutex<HashMap<AttemptId, Arc<BlockSet>>>);

impl BlockStore {
    fn held(&self) -> MutexGuard<'_, HashMap<AttemptId, Arc<BlockSet>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Offers an attempt's blocks to readers.
    pub fn insert(&self, attempt: AttemptId, blocks: Arc<BlockSet>) {
        self.held().insert(attempt, blocks);
    }

    /// Drops the blocks of these attempts.
    pub fn remove(&self, attempts: &[AttemptId]) {
        let mut held = self.held();
        let dropped: Vec<_> = attempts.iter().filter_map(|id| held.remove(id)).collect();
        // Freeing gigabytes, or deleting their files, must not hold up heartbeats.
        tokio::task::spawn_blocking(move || drop(dropped));
    }
}

impl BlockServer for BlockStore {
    fn blocks(&self, request: &BlockRequest) -> BlockStream {
        let held = self.held();
        let blocks = |attempt: AttemptId| {
            let set = held.get(&attempt);
            let blocks = set.and_then(|set| set.blocks(request, attempt.task.index));
            blocks.ok_or_else(|| {
                let message = format!("the output of {} is not here", attempt.task);
                Error::new(ErrorKind::InputLost(vec![attempt]), message)
            })
        };
        let maps = request.maps.iter().map(|map| blocks((*map).into()));
        stream::iter(maps.collect::<Vec<_>>()).try_flatten().boxed()
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use redeal_proto::Attempt;

    use super::*;

    #[test]
    fn a_bounded_request_ends_with_the_block_that_reaches_its_bound() {
        let mut set = BlockSet::new(Scratch::for_test());
        for size in [10, 10, 100, 10] {
            set.append(Block::new(0, 0, 1, vec![0; size].into()))
                .unwrap();
        }
        let cases = [
            (0, 0, 0..4),
            (0, 20, 0..2),
            (0, 21, 0..3),
            (2, 20, 2..3),
            (3, 20, 3..4),
            (4, 20, 4..4),
            (u64::MAX, 20, 4..4),
        ];
        for (skip_blocks, max_bytes, expected) in cases {
            let request = BlockRequest {
                end_bucket: 1,
                skip_blocks,
                max_bytes,
                ..BlockRequest::default()
            };
            assert_eq!(set.index.positions(&request, 0), expected, "{request:?}");
        }
    }

    #[tokio::test]
    async fn a_copy_without_its_spent_buckets_has_the_same_digest_and_never_passes_for_whole() {
        let mut set = BlockSet::new(Scratch::for_test());
        for block in 0..12 {
            let body = vec![block as u8; 9].into();
            set.append(Block::new(0, block % 6, 1, body)).unwrap();
        }
        set.seal();
        let digest = set.digest();
        let mut set = Arc::new(set);
        for spent in [(1, 3), (4, 5)] {
            let request = BlockRequest {
                end_bucket: u32::MAX,
                is_for_copy: true,
                spent_buckets: [spent].into(),
                ..BlockRequest::default()
            };
            let copy = BlockSet::copy_of(set.blocks(&request, 0).unwrap(), Scratch::for_test());
            set = Arc::new(copy.await.unwrap());
            assert!(set.digest() == digest && !set.is_whole());
        }
        for bucket in 0..6 {
            let request = BlockRequest {
                first_bucket: bucket,
                end_bucket: bucket + 1,
                ..BlockRequest::default()
            };
            let Some(blocks) = set.blocks(&request, 0) else {
                assert!([1, 2, 4].contains(&bucket));
                continue;
            };
            let firsts: Vec<_> = blocks.map(|block| block.unwrap().body[0]).collect().await;
            assert_eq!(firsts, [bucket as u8, bucket as u8 + 6]);
        }
    }

    #[tokio::test]
    async fn fuzzed_tickets_get_only_whole_blocks_of_their_buckets() {
        let mut set = BlockSet::new(Scratch::for_test());
        let store = BlockStore::default();
        for block in 0..9 {
            set.append(Block::new(0, block * 7 % 4, 1, vec![block as u8; 9].into()))
                .unwrap();
        }
        set.seal();
        store.insert(Attempt::default().into(), Arc::new(set));
        let ask = |from, to| BlockRequest {
            maps: vec![Attempt::default()],
            first_bucket: 1,
            end_bucket: 3,
            from,
            to,
            skip_blocks: 1,
            max_bytes: 10,
            ..BlockRequest::default()
        };
        let samples =
            [ask(9000, 60_000), ask(u64::MAX, u64::MAX)].map(|request| request.encode_to_vec());
        let tickets = redeal_common::fuzz::mutant_bytes(samples.into(), 3000);
        for request in tickets.filter_map(|ticket| BlockRequest::decode(&ticket[..]).ok()) {
            for block in store
                .blocks(&request)
                .try_collect::<Vec<_>>()
                .await
                .unwrap_or_default()
            {
                assert!(
                    block.is_intact()
                        && (request.first_bucket..request.end_bucket)
                            .contains(&block.header.bucket)
                );
            }
        }
    }
}
