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
use redeal_common::{AttemptId, Digest, Error, Hasher, Result};
use redeal_proto::{Block, BlockHeader, BlockRequest, BlockServer, BlockStream, BucketSize};
use tempfile::{NamedTempFile, TempPath};

use crate::Batches;
use crate::codec::decode;
use crate::packed::Packed;
use crate::scratch::Scratch;

enum Place {
    Memory(Bytes),
    Disk { offset: u64 },
}

struct StoredBlock {
    header: BlockHeader,
    size: u64,
    place: Place,
}

/// The blocks of one map task, or of one spill: an index, and one data file for those that memory
/// had no room for.
pub struct BlockSet {
    scratch: Arc<Scratch>,
    index: Vec<StoredBlock>,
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
            index: Vec::new(),
            reserved: 0,
            path: None,
            writer: None,
            disk_bytes: 0,
        }
    }

    pub(crate) fn append(&mut self, Block { header, body }: Block) -> Result<()> {
        let size = body.len() as u64;
        let place = if self.scratch.reserve(size) {
            self.reserved += size;
            Place::Memory(body)
        } else {
            let offset = self.disk_bytes;
            self.write(&body)
                .map_err(|error| self.failed("write to", &error))?;
            Place::Disk { offset }
        };
        self.index.push(StoredBlock {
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
        self.index.sort_by_key(|block| block.header.bucket);
    }

    /// Returns the bytes of the blocks that went to disk.
    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }

    /// Returns a digest of which rows went to which bucket, and in what order.
    pub fn digest(&self) -> Digest {
        let mut digest = Hasher::default();
        for StoredBlock { header, .. } in &self.index {
            digest
                .number(header.bucket.into())
                .number(header.rows)
                .number(header.checksum);
        }
        digest.finish()
    }

    /// Returns the size of each bucket that has rows.
    pub fn sizes(&self) -> BTreeMap<u32, BucketSize> {
        let mut sizes = BTreeMap::<u32, BucketSize>::new();
        for block in &self.index {
            let size = sizes.entry(block.header.bucket).or_default();
            size.rows += block.header.rows;
            size.bytes += block.size;
        }
        sizes
    }

    /// Returns the positions in the index of the blocks that a request asks for.
    fn positions(&self, request: &BlockRequest) -> Range<usize> {
        let first_of = |bucket| {
            self.index
                .partition_point(|block| block.header.bucket < bucket)
        };
        let first = first_of(request.first_bucket);
        let count = first_of(request.end_bucket).saturating_sub(first);
        let parts = request.parts.max(1) as usize;
        let bound = |part: usize| first + count.min(count * part / parts);
        let end = bound(request.part as usize + 1);
        let start = bound(request.part as usize)
            .saturating_add(request.skip_blocks as usize)
            .min(end);
        let mut bytes = 0;
        let last = self.index[start..end].iter().position(|block| {
            bytes += block.size;
            request.max_bytes > 0 && bytes >= request.max_bytes
        });
        start..last.map_or(end, |last| start + last + 1)
    }

    fn blocks(self: &Arc<Self>, request: &BlockRequest) -> BlockStream {
        let positions = self.positions(request);
        let set = Arc::clone(self);
        stream::iter(positions)
            .then(move |at| Arc::clone(&set).read(at))
            .boxed()
    }

    async fn read(self: Arc<Self>, at: usize) -> Result<Block> {
        let StoredBlock {
            header,
            size,
            ref place,
        } = self.index[at];
        let offset = match place {
            Place::Memory(body) => {
                return Ok(Block {
                    header,
                    body: body.clone(),
                });
            }
            Place::Disk { offset } => *offset,
        };
        // The buffer is not allocated on the blocking thread: there may be dozens of those, and
        // the allocator keeps memory for each.
        let mut body = vec![0; size as usize];
        let read = move || {
            let file = self
                .path
                .as_ref()
                .map_or(Err(io::ErrorKind::NotFound.into()), File::open);
            file.and_then(|file| file.read_exact_at(&mut body, offset))
                .map_err(|error| self.failed("read from", &error))?;
            Ok(Block {
                header,
                body: body.into(),
            })
        };
        tokio::task::spawn_blocking(read)
            .await
            .map_err(Error::internal)?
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
        self.blocks(&request).map(rows).boxed()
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
    pub fn insert(&self, attempt: AttemptId, blocks: BlockSet) {
        self.held().insert(attempt, Arc::new(blocks));
    }

    /// Drops the blocks of each attempt for which `keep` is false.
    pub fn retain(&self, keep: impl Fn(&AttemptId) -> bool) {
        let dropped: Vec<_> = self
            .held()
            .extract_if(|attempt, _| !keep(attempt))
            .collect();
        // Freeing gigabytes, or deleting their files, must not hold up heartbeats.
        tokio::task::spawn_blocking(move || drop(dropped));
    }
}

impl BlockServer for BlockStore {
    fn blocks(&self, request: &BlockRequest) -> BlockStream {
        let held = self.held();
        let blocks = |attempt: AttemptId| {
            let set = held.get(&attempt).ok_or_else(|| {
                Error::transient(format!("the output of {} is not here", attempt.task))
            });
            set.map(|set| set.blocks(request))
        };
        stream::iter(
            request
                .maps
                .iter()
                .map(|map| blocks((*map).into()))
                .collect::<Vec<_>>(),
        )
        .try_flatten()
        .boxed()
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
            assert_eq!(set.positions(&request), expected, "{request:?}");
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
        store.insert(Attempt::default().into(), set);
        let ask = |part, parts| BlockRequest {
            maps: vec![Attempt::default()],
            first_bucket: 1,
            end_bucket: 3,
            part,
            parts,
            compress: false,
            skip_blocks: 1,
            max_bytes: 10,
        };
        let samples = [ask(1, 2), ask(u32::MAX, u32::MAX)].map(|request| request.encode_to_vec());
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
