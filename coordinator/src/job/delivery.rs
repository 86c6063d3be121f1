//! Brings a query's result to its client, exactly once, while workers, links and leaders come and
//! go.
//!
//! Output that is lost is computed again. As that gives the same blocks, delivery resumes where it
//! stopped.
//!
//! All results of a worker share one connection, and a stream that is left unread holds a part of
//! its window. So a result is fetched in pieces, and each piece is read to its end before the
//! client is offered any of it. A client that stops reading holds up only its own query.

use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamWriter;
use bytes::Bytes;
use futures::TryStreamExt;
use redeal_common::{Error, ErrorKind, Result, StageId, TaskId};
use redeal_proto::job_event::Kind;
use redeal_proto::{Block, BlockRequest, Empty, JobEvent};
use redeal_scheduler::Event;

use super::cluster::Signals;
use super::context::JobContext;
use super::handle::{JobHandle, ResultReader};

/// A result waits this long for a client that has lost its link.
const READER_WAIT: Duration = Duration::from_secs(60);
/// A piece of a result ends with the block at which it reaches this size.
const PIECE_BYTES: u64 = 1 << 20;

pub(crate) enum Rows {
    /// The coordinator has these rows itself.
    Answer(RecordBatch),
    /// The rows are the blocks of the job's last stage, under these column names.
    Result(SchemaRef, Signals),
}

pub(crate) struct Delivery<'a> {
    context: &'a JobContext,
    job: &'a JobHandle,
    rows: Rows,
}

/// A pass sends the result from its start, over one link.
struct Pass<'a> {
    job: &'a JobHandle,
    reader: ResultReader,
    position: u64,
}

impl Pass<'_> {
    async fn offer(&mut self, rows: Bytes) {
        self.position += 1;
        if self.position > self.reader.seen {
            self.send(Kind::Rows(rows)).await;
        }
    }

    /// Sends an event. If the client is gone, this waits until the pass is dropped.
    async fn send(&self, kind: Kind) {
        let event = JobEvent { kind: Some(kind) };
        let _waiting = self.job.client_wait.begin();
        if self.reader.events.send(event).await.is_err() {
            std::future::pending().await
        }
    }
}

impl<'a> Delivery<'a> {
    pub fn new(context: &'a JobContext, job: &'a JobHandle, rows: Rows) -> Self {
        Self { context, job, rows }
    }

    /// Succeeds only once the client has confirmed that it has every row.
    pub async fn run(mut self) -> Result<()> {
        let job = self.job;
        let mut readers = job.reader.subscribe();
        loop {
            let reader = readers.borrow_and_update().clone();
            let pass = async {
                if let Some(reader) = reader.clone() {
                    let events = reader.events.clone();
                    tokio::select! {
                        sent = self.send(Pass { job, reader, position: 0 }) => sent?,
                        () = events.closed() => {}
                    }
                }
                let _waiting = job.client_wait.begin();
                if let Some(reader) = reader {
                    reader.events.closed().await;
                }
                tokio::time::sleep(READER_WAIT).await;
                Err(Error::new(
                    ErrorKind::Cancelled,
                    "the query was cancelled, since no client took its result",
                ))
            };
            tokio::select! {
                biased;
                () = job.confirmed.cancelled() => return Ok(()),
                () = job.cancel.cancelled() => return Err(Error::cancelled()),
                error = job.client_wait.evicted() => return Err(error),
                _ = readers.changed() => {}
                failed = pass => return failed,
            }
        }
    }

    async fn send(&mut self, mut pass: Pass<'_>) -> Result<()> {
        match &mut self.rows {
            Rows::Answer(rows) => pass.offer(encode(rows)?).await,
            Rows::Result(columns, signals) => {
                pass.offer(encode(&RecordBatch::new_empty(columns.clone()))?)
                    .await;
                send_blocks(self.context, self.job, signals, &mut pass).await?;
            }
        }
        pass.send(Kind::Delivered(Empty {})).await;
        Ok(())
    }
}

async fn send_blocks(
    context: &JobContext,
    job: &JobHandle,
    signals: &mut Signals,
    pass: &mut Pass<'_>,
) -> Result<()> {
    let stages = context.cluster().progress(job.id).stages;
    let stage = stages.len().saturating_sub(1) as StageId;
    let tasks = stages.last().and_then(|stage| stage.tasks);
    let mut task = 0;
    // This many blocks of the current task have been offered.
    let mut delivered = 0;
    while Some(task) != tasks {
        let live = context.cluster().holder_of(TaskId {
            job: job.id,
            stage,
            index: task,
        });
        let Some((attempt, address)) = live else {
            context.wait_until_done(job, signals).await?;
            continue;
        };
        let request = BlockRequest {
            maps: vec![attempt.into()],
            end_bucket: 1,
            skip_blocks: delivered,
            max_bytes: PIECE_BYTES,
            ..BlockRequest::default()
        };
        let piece: Vec<Block> = match context.peers.fetch(&address, request).try_collect().await {
            Ok(piece) => piece,
            Err(error) => {
                tracing::warn!(job = %job.id, stage, task, "{error}");
                context.cluster().step(Event::ResultUnreadable { attempt });
                continue;
            }
        };
        let bytes: u64 = piece.iter().map(|block| block.body.len() as u64).sum();
        for block in piece {
            pass.offer(block.body).await;
            delivered += 1;
        }
        // Only the end of the task's output cuts a piece short.
        if bytes < PIECE_BYTES {
            task += 1;
            delivered = 0;
        }
    }
    Ok(())
}

fn encode(rows: &RecordBatch) -> Result<Bytes> {
    let write = || {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(rows)?;
        writer.into_inner()
    };
    write().map(Into::into).map_err(Error::internal)
}
