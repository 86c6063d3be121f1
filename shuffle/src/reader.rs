//! Reads some buckets of another stage's output: bucket by bucket, and each in the order of the tasks
//! that sent its rows.
//!
//! The buckets are fetched in pieces of a bounded size. Each piece is one request to each worker,
//! read to its end at once, so that no paused stream holds a connection's window.

use std::pin::Pin;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::stream::Peekable;
use futures::{StreamExt, TryStreamExt, stream};
use redeal_common::{Error, JobId, Result};
use redeal_proto::{Block, BlockStream, ShuffleInput, required};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::Batches;
use crate::codec::decode;
use crate::fetch::{FetchState, Fetcher, Source};
use crate::packed::Packed;

/// This many pieces are fetched ahead of the one that the task is working through.
const PIECES_AHEAD: usize = 2;

/// Reads one shuffle input of a task. Clones share their position in it.
#[derive(Clone)]
pub struct ShuffleReader {
    schema: SchemaRef,
    blocks: Arc<Mutex<Peekable<BlockStream>>>,
}

impl ShuffleReader {
    /// Prepares to read `input`, whose rows have `schema`. `state` shows what holds the reader up.
    pub fn new(
        job: JobId,
        input: &ShuffleInput,
        schema: &SchemaRef,
        fetcher: Arc<Fetcher>,
        state: Arc<FetchState>,
    ) -> Result<Self> {
        let source = Arc::new(Source {
            table: required(fetcher.directory.table(job, input.stage), "locations")?,
            fetcher,
            state,
            job,
            stage: input.stage,
        });
        let pieces = stream::iter(input.pieces.clone()).map(move |piece| {
            let fetch = Arc::clone(&source).fetch(piece);
            AbortOnDropHandle::new(source.fetcher.io.spawn(fetch))
        });
        let fetched = pieces
            .buffered(PIECES_AHEAD + 1)
            .map(|piece| piece.map_err(Error::internal)?);
        let blocks = fetched
            .map_ok(|blocks| stream::iter(blocks).map(Ok))
            .try_flatten();
        Ok(Self {
            schema: Arc::clone(schema),
            blocks: Arc::new(Mutex::new(blocks.boxed().peekable())),
        })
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
