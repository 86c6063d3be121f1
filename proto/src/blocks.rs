//! Shuffle blocks, and fetching them from the worker that holds them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{FlightData, Ticket};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use redeal_common::{AttemptId, Error, ErrorKind, Result};
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::pace::{Pace, Transfer};
use crate::{
    Attempt, Authorized, BlockHeader, BlockRequest, MAX_MESSAGE_BYTES, Security, channel, describe,
};

const MAX_LZ4_RATIO: usize = 256;

/// A block holds some rows of one bucket of one map task.
#[derive(Clone, Debug)]
pub struct Block {
    /// The header says whose rows these are, and holds the checksum.
    pub header: BlockHeader,
    /// The rows, as an Arrow IPC stream.
    pub body: Bytes,
}

impl Block {
    /// Creates a block of a map task's bucket, and computes its checksum.
    pub fn new(map: u32, bucket: u32, rows: u64, body: Bytes) -> Self {
        let mut block = Self {
            header: BlockHeader {
                map,
                bucket,
                rows,
                ..BlockHeader::default()
            },
            body,
        };
        block.header.checksum = block.checksum();
        block
    }

    /// The checksum covers the header too, so that a block cannot pass for another.
    fn checksum(&self) -> u64 {
        let BlockHeader {
            map, bucket, rows, ..
        } = self.header;
        xxh3_64_with_seed(
            &self.body,
            (u64::from(map) << 32 | u64::from(bucket)) ^ rows.rotate_left(12),
        )
    }

    /// Compresses the body for a slow link, if that makes it smaller. Most blocks are packed
    /// numbers and plain text, and only the text shrinks.
    #[must_use]
    pub fn compressed(self) -> Self {
        match lz4_flex::compress(&self.body) {
            body if body.len() < self.body.len() => Self {
                header: BlockHeader {
                    stored_bytes: Some(self.body.len() as u64),
                    ..self.header
                },
                body: body.into(),
            },
            _ => self,
        }
    }

    /// Undoes [`Self::compressed`].
    fn as_stored(mut header: BlockHeader, body: Bytes) -> Result<Self> {
        let Some(size) = header.stored_bytes.take() else {
            return Ok(Self { header, body });
        };
        let size = (size as usize).min(body.len().saturating_mul(MAX_LZ4_RATIO));
        Ok(Self {
            header,
            body: lz4_flex::decompress(&body, size)
                .map_err(Error::transient)?
                .into(),
        })
    }

    /// Returns whether the header and the body match the checksum.
    pub fn is_intact(&self) -> bool {
        !self.header.is_left_out && self.checksum() == self.header.checksum
    }
}

impl From<Block> for FlightData {
    fn from(block: Block) -> Self {
        Self {
            app_metadata: block.header.encode_to_vec().into(),
            data_body: block.body,
            ..Self::default()
        }
    }
}

/// A stream of blocks from one worker.
pub type BlockStream = BoxStream<'static, Result<Block>>;

/// A block server holds the output of map tasks.
pub trait BlockServer: Send + Sync {
    /// Streams the blocks of each requested map in turn, by bucket and then in the order in which
    /// they were made. An [`ErrorKind::InputLost`] names the one map whose output is missing.
    fn blocks(&self, request: &BlockRequest) -> BlockStream;
}

/// Reaches the workers of a cluster, over one pooled connection each. The one in this process is
/// called directly.
pub struct Peers {
    security: Security,
    local: Option<(String, Arc<dyn BlockServer>)>,
    pool: Mutex<HashMap<String, Peer>>,
}

#[derive(Clone)]
struct Peer {
    client: FlightServiceClient<Authorized>,
    /// Cancelling this token ends all fetches from the peer.
    lost: CancellationToken,
    pace: Arc<Pace>,
}

/// The state of one request to a remote worker.
struct Download {
    messages: BoxStream<'static, Result<FlightData>>,
    lost: CancellationToken,
    transfer: Transfer,
}

impl Download {
    async fn next_block(mut self) -> Result<Option<(Block, Self)>> {
        let next = self.messages.try_next();
        let Some(message) = self.lost.run_until_cancelled(next).await else {
            return Err(Error::transient("it has fallen silent"));
        };
        let Some(data) = message? else {
            return Ok(None);
        };
        let header = BlockHeader::decode(data.app_metadata).map_err(Error::transient)?;
        self.transfer.received(data.data_body.len());
        let block = Block::as_stored(header, data.data_body)?;
        Ok(Some((block, self)))
    }
}

impl Peers {
    /// Creates an empty pool. `local` is the address and the server of this process's worker.
    pub fn new(security: Security, local: Option<(String, Arc<dyn BlockServer>)>) -> Self {
        Self {
            security,
            local,
            pool: Mutex::default(),
        }
    }

    /// Fails the fetches from a worker that is frozen or cut off, which would otherwise wait for
    /// their pings.
    pub fn give_up_on(&self, address: &str) {
        if let Some(peer) = self.pool().remove(address) {
            peer.lost.cancel();
        }
    }

    fn pool(&self) -> MutexGuard<'_, HashMap<String, Peer>> {
        self.pool.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Streams the blocks, each checked against its checksum. Any failure is an
    /// [`ErrorKind::InputLost`].
    pub fn fetch(self: &Arc<Self>, address: &str, request: BlockRequest) -> BlockStream {
        let blocks = match &self.local {
            Some((own, server)) if own == address => server.blocks(&request),
            _ => self.fetch_remote(address, &request),
        };
        let peers = Arc::clone(self);
        let address = address.to_owned();
        let is_for_copy = request.is_for_copy;
        let lost = move |only: Option<u32>, cause: &str| {
            // Workers come and go, so only connections that work are kept.
            peers.pool().remove(&address);
            let only = only.filter(|only| request.maps.iter().any(|map| map.task == *only));
            let maps = request
                .maps
                .iter()
                .filter(|map| only.is_none_or(|only| map.task == only));
            let kind = ErrorKind::InputLost(maps.copied().map(AttemptId::from).collect());
            Error::new(
                kind,
                format!("cannot fetch shuffle output from {address}: {cause}"),
            )
        };
        let check = move |block: Result<Block>| match block {
            Ok(block) if block.header.is_left_out && is_for_copy => Ok(block),
            Ok(block) if block.is_intact() => Ok(block),
            Ok(block) => Err(lost(
                Some(block.header.map),
                "a block does not match its checksum",
            )),
            Err(error) => {
                let missing = match &error.kind {
                    ErrorKind::InputLost(maps) => maps.first().map(|map| map.task.index),
                    _ => None,
                };
                Err(lost(missing, &error.message))
            }
        };
        blocks.map(check).boxed()
    }

    fn fetch_remote(&self, address: &str, request: &BlockRequest) -> BlockStream {
        let Peer {
            mut client,
            lost,
            pace,
        } = match self.peer(address) {
            Ok(peer) => peer,
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let request = BlockRequest {
            compress: request.compress || pace.is_slow(),
            ..request.clone()
        };
        let ticket = Ticket::new(request.encode_to_vec());
        let failed = |status: Status| match Attempt::decode(status.details()) {
            Ok(map) if status.code() == Code::NotFound && !status.details().is_empty() => {
                Error::new(ErrorKind::InputLost(vec![map.into()]), describe(&status))
            }
            _ => Error::transient(describe(&status)),
        };
        let open = async move {
            let response = client.do_get(ticket).await.map_err(failed)?;
            Ok::<_, Error>(response.into_inner().map_err(failed))
        };
        let download = Download {
            messages: stream::once(open).try_flatten().boxed(),
            lost,
            transfer: pace.start(),
        };
        stream::try_unfold(download, Download::next_block).boxed()
    }

    fn peer(&self, address: &str) -> Result<Peer> {
        let mut pool = self.pool();
        if let Some(peer) = pool.get(address) {
            return Ok(peer.clone());
        }
        let client = FlightServiceClient::new(channel(address, &self.security)?)
            .max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(pool
            .entry(address.to_owned())
            .or_insert(Peer {
                client,
                lost: CancellationToken::new(),
                pace: Pace::of(address),
            })
            .clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixed(Vec<Block>);

    impl BlockServer for Fixed {
        fn blocks(&self, _: &BlockRequest) -> BlockStream {
            stream::iter(self.0.clone()).map(Ok).boxed()
        }
    }

    #[tokio::test]
    async fn a_damaged_block_is_lost_input_of_its_own_map() {
        let good = Block::new(1, 5, 2, Bytes::from_static(b"ab"));
        let swapped_bytes = Block {
            body: Bytes::from_static(b"ba"),
            ..good.clone()
        };
        let other_bucket = Block {
            header: BlockHeader {
                bucket: 4,
                ..good.header
            },
            ..good.clone()
        };
        let maps: Vec<_> = (0..3)
            .map(|task| Attempt {
                job: 1,
                stage: 0,
                task,
                number: 1,
            })
            .collect();
        for bad in [swapped_bytes, other_bucket] {
            let local = Arc::new(Fixed(vec![good.clone(), bad]));
            let peers = Arc::new(Peers::new(
                Security::default(),
                Some(("here".into(), local)),
            ));
            let request = BlockRequest {
                maps: maps.clone(),
                first_bucket: 0,
                end_bucket: 9,
                ..BlockRequest::default()
            };
            let fetched: Vec<_> = peers.fetch("here", request).collect().await;
            assert!(fetched[0].is_ok());
            assert_eq!(
                fetched[1].as_ref().unwrap_err().kind,
                ErrorKind::InputLost(vec![maps[1].into()])
            );
        }
    }

    #[test]
    fn fuzzed_messages_never_pass_for_other_blocks() {
        let sound = Block::new(3, 70, 900, b"some rows, ".repeat(20).into());
        let on_wire = |block: Block| {
            [
                block.header.encode_length_delimited_to_vec(),
                block.body.into(),
            ]
            .concat()
        };
        for message in redeal_common::fuzz::mutant_bytes(
            vec![on_wire(sound.clone()), on_wire(sound.clone().compressed())],
            5000,
        ) {
            let mut rest = Bytes::from(message);
            let block = BlockHeader::decode_length_delimited(&mut rest)
                .ok()
                .and_then(|header| Block::as_stored(header, rest).ok());
            if let Some(block) = block.filter(Block::is_intact) {
                assert_eq!((block.header, &block.body), (sound.header, &sound.body));
            }
        }
    }
}
