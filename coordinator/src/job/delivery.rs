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
use redeal_common::{Error, ErrorKind, Result};
use redeal_proto::job_event::Kind;
use redeal_proto::{Empty, JobEvent};

use super::cluster::Signals;
use super::context::JobContext;
use super::handle::{JobHandle, ResultReader};
use super::result::ResultBlocks;

/// A result waits this long for a client that has lost its link.
const READER_WAIT: Duration = Duration::from_secs(60);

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
                let mut result = ResultBlocks::new(self.context, self.job, self.job.id);
                while let Some(piece) = result.next_piece(signals).await? {
                    for block in piece {
                        pass.offer(block.body).await;
                    }
                }
            }
        }
        pass.send(Kind::Delivered(Empty {})).await;
        Ok(())
    }
}

fn encode(rows: &RecordBatch) -> Result<Bytes> {
    let write = || {
        let mut writer = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
        writer.write(rows)?;
        writer.into_inner()
    };
    write().map(Into::into).map_err(Error::internal)
}
