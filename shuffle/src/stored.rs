//! A task's blocks as one object in the shuffle store: the length of the index in eight bytes, the
//! index, and the bodies in its order. The object's name holds the digest of the index, and the
//! index holds the checksum of each body, so every byte that is read is checked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use prost::Message;
use redeal_common::{Error, Result, TaskId};
use redeal_proto::{Block, BlockIndex, BlockRequest};
use redeal_storage::{ShuffleStore, StoredOutput};

use crate::BlockSet;
use crate::index::{Entry, Index};

const LENGTH_BYTES: u64 = 8;
/// This much of an object's start is read at once, which covers the index of most.
const HEAD_BYTES: u64 = 64 << 10;
/// The indexes that a worker remembers have at most this many blocks in all.
const MAX_REMEMBERED_BLOCKS: usize = 250_000;

/// Puts a task's blocks into the store. It blocks, and heeds its thread's cancellation.
pub fn upload(blocks: &BlockSet, task: TaskId, store: &ShuffleStore) -> Result<()> {
    let entries = &blocks.index.0;
    let index = BlockIndex {
        headers: entries.iter().map(|block| block.header).collect(),
        sizes: entries.iter().map(|block| block.size).collect(),
    };
    let mut head = Vec::from((index.encoded_len() as u64).to_le_bytes());
    head.extend(index.encode_to_vec());
    let size = head.len() as u64 + index.sizes.iter().sum::<u64>();

    let body_of = |block: Block| {
        if !block.is_intact() {
            return Err(Error::worker_fault("a block does not match its checksum"));
        }
        Ok(block.body)
    };
    let bodies = blocks.runs(0..entries.len()).into_iter().flat_map(|run| {
        match blocks.read(run.clone(), blocks.buffers_for(run)) {
            Ok(blocks) => blocks.into_iter().map(body_of).collect(),
            Err(error) => vec![Err(error)],
        }
    });
    let object = store.output(task, blocks.digest().prefix());
    object.write([Ok(head.into())].into_iter().chain(bodies), size)
}

/// An index in which each block's place is its offset in the object.
type Offsets = Index<u64>;

/// Reads blocks from the store, and remembers the indexes of their objects.
#[derive(Default)]
pub(crate) struct StoreReader(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    indexes: HashMap<(TaskId, u64), Arc<Offsets>>,
    blocks: usize,
}

impl StoreReader {
    /// Reads the blocks that a request wants of one task. It blocks, and heeds its thread's
    /// cancellation.
    pub fn read(
        &self,
        store: &ShuffleStore,
        task: TaskId,
        digest: u64,
        request: &BlockRequest,
    ) -> Result<Vec<Block>> {
        let object = store.output(task, digest);
        let known = self.remembered().indexes.get(&(task, digest)).cloned();
        let index = match known {
            Some(index) => index,
            None => Arc::new(read_index(&object, digest)?),
        };
        let blocks = read_blocks(&object, &index.0[index.positions(request, task.index)]);
        // The digest does not cover the sizes, so an index that led to a failure may be the cause.
        let mut remembered = self.remembered();
        if blocks.is_ok() {
            remembered.add((task, digest), index);
        } else {
            remembered.indexes.remove(&(task, digest));
        }
        blocks
    }

    fn remembered(&self) -> MutexGuard<'_, Remembered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Remembered {
    fn add(&mut self, key: (TaskId, u64), index: Arc<Offsets>) {
        if self.blocks > MAX_REMEMBERED_BLOCKS {
            *self = Self::default();
        }
        let blocks = index.0.len() + 1;
        if self.indexes.insert(key, index).is_none() {
            self.blocks += blocks;
        }
    }
}

fn read_index(object: &StoredOutput, digest: u64) -> Result<Offsets> {
    let mut head = object.read(0..HEAD_BYTES)?;
    let length = head.first_chunk().map(|length| u64::from_le_bytes(*length));
    let length = length.and_then(|length| u32::try_from(length).ok());
    let mut offset = LENGTH_BYTES + u64::from(length.ok_or_else(|| object.damaged())?);
    if offset > head.len() as u64 {
        head = object.read(0..offset)?;
    }
    let encoded = head.get(LENGTH_BYTES as usize..offset as usize);
    let stored = encoded.and_then(|encoded| BlockIndex::decode(encoded).ok());
    let stored = stored.ok_or_else(|| object.damaged())?;

    let mut index = Index(Vec::new());
    for (header, size) in stored.headers.into_iter().zip(stored.sizes) {
        index.0.push(Entry {
            header,
            size,
            place: offset,
        });
        offset = offset.checked_add(size).ok_or_else(|| object.damaged())?;
    }
    if index.digest().prefix() != digest {
        return Err(object.damaged());
    }
    Ok(index)
}

/// Reads neighbouring blocks in one request.
fn read_blocks(object: &StoredOutput, entries: &[Entry<u64>]) -> Result<Vec<Block>> {
    let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
        return Ok(Vec::new());
    };
    let bytes = object.read(first.place..last.place + last.size)?;
    let block = |entry: &Entry<u64>| {
        let start = (entry.place - first.place) as usize;
        let block = Block {
            header: entry.header,
            body: bytes.slice_ref(bytes.get(start..start + entry.size as usize)?),
        };
        block.is_intact().then_some(block)
    };
    let blocks: Option<_> = entries.iter().map(block).collect();
    blocks.ok_or_else(|| object.damaged())
}

#[cfg(test)]
mod tests {
    use redeal_common::{ErrorKind, JobId};
    use redeal_storage::{Location, files_below};

    use super::*;
    use crate::Scratch;

    #[test]
    fn a_damaged_object_gives_an_error_or_the_very_blocks() {
        let folder = tempfile::TempDir::new().unwrap();
        let root = Location::Local(folder.path().into());
        let store = ShuffleStore::new(&root, &root);
        let task = TaskId {
            job: JobId(1),
            stage: 2,
            index: 3,
        };
        let mut set = BlockSet::new(Scratch::for_test());
        for bucket in 0..6 {
            let body = vec![bucket as u8; 20].into();
            set.append(Block::new(3, bucket, 1, body)).unwrap();
        }
        upload(&set, task, &store).unwrap();
        let request = BlockRequest {
            first_bucket: 2,
            end_bucket: 4,
            ..BlockRequest::default()
        };
        let read = || {
            let blocks = StoreReader::default().read(&store, task, set.digest().prefix(), &request);
            blocks.map(|blocks| Vec::from_iter(blocks.iter().map(|block| block.body.to_vec())))
        };
        let expected = vec![vec![2; 20], vec![3; 20]];
        assert_eq!(read(), Ok(expected.clone()));

        let (object, _) = files_below(&root).unwrap().remove(0);
        let sound = object.read().unwrap().unwrap().to_vec();
        for bytes in redeal_common::fuzz::mutant_bytes(vec![sound], 2000) {
            std::fs::write(object.to_string(), bytes).unwrap();
            match read() {
                Ok(bodies) => assert_eq!(bodies, expected),
                Err(error) => assert_eq!(error.kind, ErrorKind::Data, "{error}"),
            }
        }
    }
}
