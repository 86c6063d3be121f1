//! Rows that an operator sets aside, in memory while they are few and otherwise on scratch.

use std::fs::File;
use std::io::{self, BufWriter, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::Result;
use redeal_sql::to_datafusion;

use crate::task::Task;
use crate::task::widening::bytes_of;

/// Batches that are read or computed as they are asked for.
pub(super) type BatchIterator = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Collects batches. It moves them to a file once their logical size passes a limit, so every
/// attempt spills at the same row.
pub(super) struct Spool {
    task: Arc<Task>,
    schema: SchemaRef,
    limit: usize,
    held: Vec<RecordBatch>,
    held_bytes: usize,
    file: Option<StreamWriter<BufWriter<File>>>,
}

impl Spool {
    /// Starts a spool that keeps up to `limit` bytes in memory.
    pub fn new(task: &Arc<Task>, schema: &SchemaRef, limit: usize) -> Self {
        Self {
            task: Arc::clone(task),
            schema: Arc::clone(schema),
            limit,
            held: Vec::new(),
            held_bytes: 0,
            file: None,
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.task.check_wanted().map_err(to_datafusion)?;
        self.held_bytes += bytes_of(batch.columns())?;
        self.held.push(batch);
        if self.file.is_none() && self.held_bytes > self.limit {
            let file = tempfile::tempfile_in(self.task.services.scratch.folder())?;
            self.file = Some(StreamWriter::try_new_buffered(file, &self.schema)?);
        }
        if let Some(file) = &mut self.file {
            for batch in self.held.drain(..) {
                file.write(&batch)?;
            }
            let bytes = std::mem::take(&mut self.held_bytes);
            self.task.tally(|tally| tally.spill_bytes += bytes as u64);
        }
        Ok(())
    }

    pub fn has_spilled(&self) -> bool {
        self.file.is_some()
    }

    /// Returns the batches so far, and leaves the spool empty.
    pub fn take(&mut self) -> Result<Spooled> {
        self.held_bytes = 0;
        let Some(writer) = self.file.take() else {
            return Ok(Spooled::InMemory(std::mem::take(&mut self.held)));
        };
        let file = writer.into_inner()?.into_inner();
        let file = file.map_err(io::IntoInnerError::into_error)?;
        Ok(Spooled::OnScratch(Arc::new(file)))
    }
}

/// The batches of a spool. Any number of readers may go through them, each at its own pace.
pub(super) enum Spooled {
    InMemory(Vec<RecordBatch>),
    OnScratch(Arc<File>),
}

impl Spooled {
    /// Reads the batches in their order, for as long as the task is wanted.
    pub fn read(&self, task: &Arc<Task>) -> Result<BatchIterator> {
        let batches: BatchIterator = match self {
            Self::InMemory(batches) => Box::new(batches.clone().into_iter().map(Ok)),
            Self::OnScratch(file) => {
                let file = FileCursor {
                    file: Arc::clone(file),
                    offset: 0,
                };
                Box::new(StreamReader::try_new_buffered(file, None)?.map(|batch| Ok(batch?)))
            }
        };
        let task = Arc::clone(task);
        Ok(Box::new(batches.map(move |batch| {
            task.check_wanted().map_err(to_datafusion)?;
            batch
        })))
    }
}

/// Reads a file from an offset of its own.
struct FileCursor {
    file: Arc<File>,
    offset: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.file.read_at(buffer, self.offset)?;
        self.offset += bytes as u64;
        Ok(bytes)
    }
}
